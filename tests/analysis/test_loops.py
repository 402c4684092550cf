"""What the analysis says of a loop, against running that loop in Python."""

import itertools
import math
import operator

import numpy as np
import pytest
from support.ir.modules import build

from zymase import hlo
from zymase.analysis.loops import LoopAnalysis, most_steps

TESTS = [operator.lt, operator.le, operator.gt, operator.ge]
ENDS = [(-128, -126), (-5, 3), (4, 4), (20, 23), (125, 127)]


def counters_seen(start, stride, goes_on, limit, is_tested_after):
    """The counter at each step of a loop in int8, or None if it never ends."""
    seen = []
    while (is_tested_after and not seen) or goes_on(start, limit):
        if len(seen) > 256:
            return None
        seen.append(start)
        start = (start + stride + 128) % 256 - 128
    return seen


def loop_of(body, *arrays):
    return next(op for op in build(body, *arrays).body.ops if op.kind == "while")


def analysed(starts, stride, goes_on, limits, is_tested_after):
    def body(start, limit):
        start, limit = (hlo.clamp(a, x, b) for x, (a, b) in [(start, starts), (limit, limits)])

        def step(i, stop, flag):
            after = i + stride if stride > 0 else i - -stride
            return [after, stop, goes_on(after, stop)]

        def condition(i, stop, flag):
            return flag if is_tested_after else goes_on(i, stop)

        return hlo.while_(condition, step, [start, limit, hlo.constant(True)])

    loop = loop_of(body, np.int8(0), np.int8(0))
    return LoopAnalysis(loop.operands, *loop.regions)


@pytest.mark.parametrize("is_tested_after", [False, True])
@pytest.mark.parametrize("goes_on", TESTS)
def test_counts_and_ranges_hold_for_every_start_and_limit(goes_on, is_tested_after):
    bounded = 0
    for starts, limits, stride in itertools.product(ENDS, ENDS, [-7, -1, 1, 2, 100]):
        loop = analysed(starts, stride, goes_on, limits, is_tested_after)
        assert (loop.strides, loop.variant) == ({0: stride}, [True, False, True])
        pairs = itertools.product(*(range(low, high + 1) for low, high in (starts, limits)))
        runs = [counters_seen(a, stride, goes_on, b, is_tested_after) for a, b in pairs]
        if loop.bound is not None:
            bounded += 1
            counts = set(map(len, runs))
            assert loop.bound == max(counts)
            assert loop.exact_count == (loop.bound if len(counts) == 1 else None)
            low, high = loop.range_inside(0)
            assert all(low <= i <= high for seen in runs for i in seen)
    assert bounded > 20


@pytest.mark.parametrize(
    ("condition", "steps"),
    [
        (lambda i, x, n: i < 10, 4),
        (lambda i, x, n: hlo.constant(9) >= i, 4),
        (lambda i, x, n: (x > 0) & (i < hlo.minimum(n, 30)) & (i < 100), 10),
        (lambda i, x, n: (x > 0) | (i < 10), math.inf),
        (lambda i, x, n: i < n, math.inf),
        (lambda i, x, n: i > -1, math.inf),
        (lambda i, x, n: hlo.ne(i, 10), math.inf),
    ],
)
def test_only_a_counter_that_nears_its_limit_bounds_a_loop(condition, steps):
    def body(x, n):
        start = [hlo.constant(0), x]
        return hlo.while_(lambda i, x: condition(i, x, n), lambda i, x: [3 + i, x - 1], start)

    assert most_steps(loop_of(body, 1.0, 0)) == steps


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_limit_bounds_only_the_loop_that_it_was_given_to(order):
    def nest(limit):
        def step(i, n):
            hlo.repeat(n, lambda j: [], [])
            return [i + 1, n]

        return hlo.while_(lambda i, n: i < 3, step, [hlo.constant(0), limit])

    def body(n):
        shared = hlo.build(nest, [n.type])
        return [*shared(hlo.clamp(0, n, 5)), *shared(n)]

    loops = [op for op in build(body, 0).body.ops if op.kind == "while"]
    steps = {}
    for i in order:
        inner = next(op for op in loops[i].regions[1].ops if op.kind == "while")
        steps[i] = most_steps(loops[i]), most_steps(inner)
    assert steps == {0: (3, 5), 1: (3, math.inf)}
