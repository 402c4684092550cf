"""Random programs of nested branches, loops and exits, as the source of a function `f(x, n)`."""

import itertools
import linecache
import math

import numpy as np
from hypothesis import strategies as st

_numbers = itertools.count()

# Every update is bounded, so that no program overflows or turns chaotic.
UPDATES = [
    "a = np.sin(a + b)",
    "b = np.tanh(b * x[{i}] + a)",
    "a, b = b, a",
    "u = np.cos(u) * a",
    "u[{i}] = np.sin(a) + u[{i} - 1] / 2",
    "u[1:] += np.tanh(u[:-1]) / 4",
    "x[{i}] *= math.cos(b)",
    "row += a / 8",
    "k += 1",
    "k = (k + {i}) % 7",
    "box.total += np.sin(u[{i}])",
    "box.count += 1",
    "a = max(a, u[{i}]) if b > 0.1 else min(a / 2, b)",
    "b = helper(u, a)",
    "b = sum(x[j] for j in range({i})) / 4 + b / 2",
]
CONDITIONS = [
    "a > 0.13",
    "b < u[{i}] - 0.07",
    "k % 2 == 0",
    "-0.41 < a < 0.37",
    "n > 1 and x[{i}] > 0.03",
    "not (b > 0.21 or k > 2)",
    "box.count < 2",
    "{i} != 1",
]
LOOPS = [
    "for {v} in range(2):",
    "for {v} in range(n):",
    "for {v} in range({i}, 3):",
    "for {v} in range(n, 0, -2):",
    "for {v}, c in enumerate(x[:2]):",
]


def helper(u, limit):
    for value in u:
        if value > limit + 0.11:
            u[0] /= 2
            return np.sin(value)
    return limit / 2


@st.composite
def blocks(draw, depth, counters):
    def filled(templates, **names):
        index = draw(st.sampled_from([*(f"({c} % 4)" for c in (*counters, "k")), "2"]))
        return draw(st.sampled_from(templates)).format(i=index, **names)

    def inner(*more):
        return ["    " + line for line in draw(blocks(depth - 1, (*counters, *more)))]

    lines = []
    for _ in range(draw(st.integers(1, 3))):
        kind = draw(st.sampled_from(["update", "exit"] + ["if", "for", "while"] * (depth > 0)))
        counter = f"i{depth}"
        if kind == "exit":
            exits = ["return a + u.sum()"] + ["break", "continue"] * bool(counters)
            lines += [f"if {filled(CONDITIONS)}:", f"    {filled(exits)}"]
        elif kind == "if":
            lines += [f"if {filled(CONDITIONS)}:", *inner()]
            if draw(st.booleans()):
                lines += [f"elif {filled(CONDITIONS)}:", *inner()]
        elif kind == "for":
            lines += [filled(LOOPS, v=counter), *inner(counter)]
        elif kind == "while":
            head = f"while {counter} < 3 and ({filled(CONDITIONS)}):"
            lines += [f"{counter} = 0", head, f"    {counter} += 1", *inner(counter)]
        if kind in ("if", "for", "while") and draw(st.integers(0, 3)) == 0:
            lines += ["else:", f"    {filled(UPDATES)}"]
        lines.append(filled(UPDATES))
    return lines


class Box:
    def __init__(self):
        self.total, self.count = 0.0, 0


def programs(depth):
    def source(lines):
        start = ["a, b, k, u, box = x[0], x[1], 0, x * 0.5, Box()", "row = x[2:]"]
        end = ["return a * b + np.sum(u * x) + box.total + k + box.count"]
        return "def f(x, n):\n" + "".join(f"    {line}\n" for line in start + lines + end)

    return blocks(depth, ()).map(source)


def function_of(source):
    """Defined as a notebook would define it, so that its source can be found."""
    file, names = f"<cell {next(_numbers)}>", {"np": np, "math": math, "helper": helper, "Box": Box}
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    exec(compile(source, file, "exec"), names)
    return names["f"]
