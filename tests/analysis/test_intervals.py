"""Bounds on an op's result hold for every pair of operands within theirs."""

import itertools

import numpy as np
import pytest
from support.ir.modules import build, run

from zymase import hlo
from zymase.analysis.intervals import Range, assume_range, range_of

OPERATIONS = [
    *(hlo.add, hlo.subtract, hlo.multiply, hlo.divide, hlo.remainder, hlo.minimum, hlo.maximum),
    *(hlo.and_, hlo.or_, hlo.xor, hlo.shift_left, hlo.shift_right_logical),
    hlo.shift_right_arithmetic,
    lambda x, y: hlo.power(x, y & 3),
    lambda x, y: (hlo.abs_(x) if x.dtype.kind == "i" else x) - hlo.negate(y),
    lambda x, y: hlo.clamp(y, x, 9),
    lambda x, y: hlo.select(x < y, x, y + 1),
    lambda x, y: hlo.convert(hlo.convert(x, np.int8) + 100, np.uint8),
    lambda x, y: ~((x < y) ^ (x > 3)),
]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_every_result_lies_within_its_bounds(dtype):
    def body(x, y):
        return [operation(x, y) for operation in OPERATIONS]

    every = np.arange(256).astype(dtype)
    x, y = np.meshgrid(every, every)
    results = run(build(body, x, y), x, y)
    ends = [end for end in (-128, -7, -1, 0, 1, 2, 7, 11, 127, 255) if end in every.tolist()]
    ranges = [Range(*pair) for pair in itertools.combinations_with_replacement(ends, 2)]
    rng = np.random.default_rng(0)
    for _ in range(150):
        a, b = (ranges[i] for i in rng.integers(len(ranges), size=2))
        block = build(body, x, y).body
        assume_range(block.args[0], a)
        assume_range(block.args[1], b)
        inside = (x >= a.low) & (x <= a.high) & (y >= b.low) & (y <= b.high)
        for value, found in zip(block.results, results, strict=True):
            reached = Range(int(found[inside].min()), int(found[inside].max()))
            assert range_of(value).holds(reached), (value, a, b)


def test_bounds_are_tight_until_a_result_may_wrap_round():
    def body(x):
        small = hlo.clamp(-3, x, 10)
        return [2 * small + 1, 13 * small, hlo.convert(small, np.float32)]

    results = build(body, np.int8(0)).body.results
    assert list(map(range_of, results)) == [(-5, 21), (-128, 127), None]
