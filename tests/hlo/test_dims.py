"""Arithmetic on variable lengths, against the same arithmetic on their values."""

import itertools
import operator
import random

import pytest

from zymase.hlo import NeedsExactSize, Symbol, dims

N, M = Symbol(0, 6, []), Symbol(2, 5, [])
VALUES = [{N: n, M: m} for n, m in itertools.product(range(7), range(2, 6))]
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.maximum, max),
    (dims.minimum, min),
    (lambda a, b: dims.maximum(a, 0) // 3, lambda a, b: max(a, 0) // 3),
]


def expression(rng, depth):
    """A length, and its value for each entry of VALUES."""
    if depth == 0:
        leaf = rng.choice([N, M, N, M, 1, 2, 3])
        return getattr(leaf, "dim", leaf), [values.get(leaf, leaf) for values in VALUES]
    (a, xs), (b, ys) = (expression(rng, rng.randrange(depth)) for _ in "ab")
    ours, plain = rng.choice(OPERATIONS)
    return ours(a, b), [*map(plain, xs, ys)]


def test_values_and_bounds():
    rng = random.Random(0)
    for _ in range(1500):
        length, expected = expression(rng, 4)
        assert [dims.substituted(length, values) for values in VALUES] == expected, length
        assert dims.lowest(length) <= min(expected) and max(expected) <= dims.highest(length)
        bound = dims.upper_bound(length, [N])
        assert N not in dims.symbols_in(bound)
        assert all(dims.substituted(bound, v) >= x for v, x in zip(VALUES, expected, strict=True))


def test_a_comparison_is_decided_by_the_bounds_or_not_at_all():
    assert M.dim > 1 and N.dim < N.dim + M.dim and (N.dim + 1) * 2 - N.dim * 2 == 2
    with pytest.raises(NeedsExactSize):
        bool(N.dim < M.dim)
