"""Sweeps elementwise functions against mpmath, and prints those that are over 20 ulps off."""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import accuracy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=[*accuracy.CASES])
parser.add_argument("--points", type=int, default=200)
options = parser.parse_args()
failures = 0
for name in options.names:
    for dtype in np.float32, np.float64:
        for order, (error, *case) in accuracy.worst_errors(name, dtype, options.points, 1).items():
            if error > accuracy.LIMIT and (name, order) not in accuracy.EXCEPTIONS:
                failures += 1
                print(f"{name} {dtype.__name__} by {order}: {error:.3g} at", *case, flush=True)
print(f"{failures} derivatives of {len(options.names)} functions are over the limit.")
sys.exit(failures > 0)
