"""Compare random programs and their gradients with NumPy, at each vector width of this machine."""

import argparse
import contextlib
import faulthandler
import gc
import os
import sys
import time
from pathlib import Path


def main():
    os.environ |= {"ZYMASE_CACHE_DIR": "off", "JAX_PLATFORMS": "cpu"}
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support import guard_pages, kernel_campaign, processors

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("--ops", type=int, default=4, help="the most draws of an op at the top")
    parser.add_argument("--widths", type=int, nargs="+", default=processors.WIDTHS)
    parser.add_argument("--guard-pages", action="store_true")
    options = parser.parse_args()
    gc.freeze()
    gc.set_threshold(100_000)
    faulthandler.enable()
    start, failures, end = time.perf_counter(), 0, options.first_seed + options.count
    with guard_pages.guard_pages() if options.guard_pages else contextlib.nullcontext():
        for first in range(options.first_seed, end, 200):
            seeds = range(first, min(first + 200, end))
            for failed, width, error in kernel_campaign.campaign(
                seeds, options.widths, options.ops
            ):
                failures += 1
                print(f"seeds {failed} at {width} bytes: {error!r:.300}")
            seconds = time.perf_counter() - start
            print(f"{failures} failures below seed {seeds.stop}, {seconds:.0f} s", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
