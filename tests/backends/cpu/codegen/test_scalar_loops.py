"""Random nests of scalar statements, whose steps may or may not depend on each other."""

import random

import numpy as np
import pytest
from support import processors
from support.programs.control import function_of

import zymase as zy

pytestmark = processors.MARKS
N = 23


def source_of(seed, has_floats):
    draws = random.Random(seed)

    def pick(*options):
        return draws.choice(options)

    def place(names):
        i, j = (pick(*["{}"] * 5, "{} - 1", "{} + 1", "-{}", "k[{}]", "n", "3") for _ in "ij")
        i, j = i.format(pick(*names)), j.format(names[-1])
        return pick(f"a[{j}]", f"b[{j}]", f"m[{i}, {j}]", f"m[{j}, {i}]")

    def statement(names):
        x, y, z = (pick(*[place(names)] * 6, "s", "t", names[-1]) for _ in "xyz")
        value = pick(x, f"{x} + {y}", f"{x} - 2 * {y}", f"max({x}, {y})")
        if has_floats:  # Each op rounds correctly, and no value can become NaN.
            slow = f"np.sqrt(abs({x})) / (1 + abs({y}))"
            value = pick(value, slow, slow, f"0.5 * s + {x}", f"{slow} / (2 + abs(s))")
        if pick(*[False] * 7, True):
            i, j = pick(*names), pick(*names, "n", f"{names[-1]} - 1")
            column = pick(f"m[:, {i}]", f"m[:, {i}]", f"m[{i}]")
            return (
                f"{column}[{pick(':', 'n:', f':{j}')}] -= {pick(x, 's')}"
                if pick(0, 1)
                else f"{column} += m[:, {j}] - a"
            )
        line = f"{pick(*[place(names)] * 4, 's', 't')} {pick('=', '=', '+=', '-=')} {value}"
        return pick(*[line] * 5, f"if {z} > 0: {line}")

    def loop(names):
        ranges = [f"{N - 1}", f"1, {N - 1}", "n", f"n, {N - 1}", "n, 0, -1", f"0, {N - 1}, 2"]
        ranges += [names[0], f"{names[0]} + 1, {N - 1}"] * (len(names) > 1)
        lines = [[statement(names)] for _ in range(pick(1, 1, 2, 3))]
        if len(names) == 1 and pick(True, False):
            lines[pick(0, -1)] = loop("ij")
        return [f"for {names[-1]} in range({pick(*ranges)}):"] + [
            f"    {line}" for part in lines for line in part
        ]

    lines = ["s, t = a[0], b[0]", *loop("i"), "return s, t"]
    return "\n    ".join(["def f(a, b, m, k, n):", *lines]) + "\n"


def check(seed):
    """Every sum keeps its order, so floats agree to the bit too."""
    rng, source = np.random.default_rng(seed), source_of(seed, has_floats := seed % 5 < 3)
    arrays = [rng.integers(-9, 10, shape) for shape in (N, N, (N, N), N)]
    arrays[:3] = [x + rng.random(x.shape) if has_floats else x for x in arrays[:3]]
    width, f = processors.WIDTHS[seed % len(processors.WIDTHS)], function_of(source)
    with (
        processors.generating(width, 3),
        processors.low_thresholds(*["threads", "loops"] * (seed % 2)),
    ):
        compiled = zy.compile(f)
        for n in map(np.int64, (0, 5, N - 2)):
            own, others = ([x.copy() for x in arrays] for _ in range(2))
            with np.errstate(over="ignore"):
                expected = f(*others, n)
            np.testing.assert_equal([compiled(*own, n), own], [expected, others], source)


@pytest.mark.parametrize("seed", range(30))
def test_a_nest_does_what_python_does(seed):
    check(seed)
