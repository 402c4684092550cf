"""Prints Markdown tables of times and ratios, for each suite."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import os
import pkgutil
import platform
import re
from pathlib import Path

from benchmarks import pages
from benchmarks.race import NoSuchRow, Options

PEERS = ("torch", "numba")
OPTIONAL_SIDES = ("numpy", "numba", "numba-parallel", "jax", "torch", "torch.compile")

# A suite is a function of `Options` that prints its tables. It is imported only if it is run.
SUITES = {
    "training": "benchmarks.suites:training",
    "convnets": "benchmarks.suites:convnets",
    "held-out": "benchmarks.suites:held_out",
    "networks": "benchmarks.networks.suite:suite",
    "kernels": "benchmarks.kernels.suite:suite",
    "loops": "benchmarks.loops:suite",
    "adjoints": "benchmarks.adjoints.suite:suite",
    "calls": "benchmarks.calls:suite",
    "disk-cache": "benchmarks.disk_cache:suite",
    "scaling": "benchmarks.scaling:suite",
    "sizes": "benchmarks.sizes:suite",
    "solvers": "benchmarks.solvers:suite",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--seconds", type=float, default=3, help="time to spend on each workload")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="draw the ratios there too")
    parser.add_argument(
        "--write", type=Path, metavar="PAGE", help="replace the tables and plots of a Markdown page"
    )
    parser.add_argument(
        "--only", type=_words, default=[], metavar="A,B", help="rows, by names or parts of names"
    )
    parser.add_argument(
        "--without",
        type=_words,
        default=[],
        metavar="A,B",
        help=f"sides to leave out of the kernels and the networks: {', '.join(OPTIONAL_SIDES)}",
    )
    given = parser.parse_args()
    if unknown := set(given.without) - set(OPTIONAL_SIDES):
        parser.error(f"no side is named {min(unknown)}; choose from {', '.join(OPTIONAL_SIDES)}")
    if given.only and given.write:
        parser.error("--write replaces whole tables, so it cannot go with --only")
    if unknown := set(given.suites) - set(SUITES):
        parser.error(f"no suite is named {min(unknown)}; choose from {', '.join(SUITES)}")

    os.environ["ZYMASE_CACHE_DIR"] = "off"  # The peers compile afresh too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # They share the GPU.
    if given.device == "gpu":
        os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # Full float32 like ours, not TF32.
    import zymase

    try:
        device = zymase.devices(given.device)[0]
    except zymase.Error as error:
        parser.error(str(error))
    installed = [name for name in ("jaxlib", "numpy", *PEERS) if importlib.util.find_spec(name)]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in installed)
    setting = f"Python {platform.python_version()}, {versions}; {_hardware(device)}."
    if missing := [name for name in PEERS if name not in installed]:
        setting += f" Left out, since not installed: {', '.join(missing)}."
    if given.without:
        setting += f" Not measured: {', '.join(given.without)}."
    if hasattr(os, "getloadavg") and os.getloadavg()[0] > 1.5 * os.cpu_count():
        setting += " Other jobs kept the machine busy, so the figures are rough."
    print(setting, "A ratio above 1 means that zymase is faster, or needs less.", sep="\n")

    plots = pages.plots_folder(given.write) if given.write else given.plots
    if plots and not importlib.util.find_spec("matplotlib"):
        print("No plots are drawn, since matplotlib is not installed.")
        plots = None
    if plots:
        plots.mkdir(parents=True, exist_ok=True)
    options = Options(given.seconds, given.device, plots, given.only, given.without)
    for name in given.suites or SUITES:
        with pages.pasted(given.write, name, setting) if given.write else contextlib.nullcontext():
            try:
                pkgutil.resolve_name(SUITES[name])(options)
            except NoSuchRow as error:
                parser.error(f"in {name}, {error}")


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.lower().split(",")]


def _hardware(device) -> str:
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    model = re.search(r"^model name\s*: (.*)", described, re.M)
    processor = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    if " avx2" in described:
        processor += ", with AVX-512" if " avx512f" in described else ", with AVX2"
    is_cpu = device.platform == "cpu"
    return processor if is_cpu else f"{device._handle.device_kind}, and {processor}"


if __name__ == "__main__":
    main()
