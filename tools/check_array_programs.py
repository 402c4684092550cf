"""Compare many random programs of views and writes with NumPy, and go on after a failure."""

import argparse
import random
import sys
from pathlib import Path

BATCH = 25


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=int)
    parser.add_argument("--first-seed", type=int, default=0, help=f"a seed gives {BATCH} programs")
    parser.add_argument("--gradients-every", type=int, default=1, metavar="SEEDS")
    options = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.programs import arrays
    from support.quick_code import start_quick_code

    start_quick_code()
    passed = differentiated = failures = 0
    for seed in range(options.first_seed, options.first_seed + options.programs // BATCH):
        source = random.Random(seed)
        programs = [arrays.write_program(source) for _ in range(BATCH)]
        try:
            arrays.check_together(arrays.check_effects, programs)
            if seed % options.gradients_every == 0:
                arrays.check_together(arrays.check_gradients, programs)
                differentiated += BATCH
            passed += BATCH
        except Exception as error:
            failures += 1
            print(error)
        counts = f"{passed} programs agree, {differentiated} in their gradients too"
        print(f"seed {seed}: {counts}; {failures} failures", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
