import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import resource
import numpy as np, zymase as zy
from support.quick_code import start_quick_code

start_quick_code()

def function(number):
    table = np.full(25_000, float(number))
    return lambda x: x * number + table[: len(x)]

for number in range(1, 2001):
    x = np.ones(1 + number)
    if number % 4:
        zy.jit(function(number))(x)
    else:
        zy.jvp(function(number), (x,), (x,))  # These traces have no owner whose end frees them.
    if number in (1200, 2000):
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.slow
def test_2000_functions_fill_the_caches_and_then_take_no_more_memory():
    command, tests = [sys.executable, "-c", SCRIPT], Path(__file__).parents[1]
    done = subprocess.run(command, cwd=tests, capture_output=True, check=True)
    full, final = map(int, done.stdout.split())
    assert final < 1.05 * full
