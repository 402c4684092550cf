"""Comparisons of integers that the enclosing loops and branches decide."""

import numpy as np
import pytest
from support.ir.loops import counted
from support.ir.modules import build, runner

from zymase import hlo
from zymase.passes.simplify import simplify


def checks_left(condition):
    """Of one check in `for i in range(n): for j in range(i + 1, 10)`, where n is at most 10."""

    def body(n, unknown):
        def inner(i, j, total):
            hlo.check(condition(i, j, unknown), IndexError)
            return [total + j]

        def outer(i, total):
            return counted(10, lambda j, total: inner(i, j, total), [total], i + 1)

        return counted(hlo.minimum(n, 10), outer, [n])

    return sum(op.kind == hlo.CHECK for op in simplify(build(body, 0, 0)).body.walk())


@pytest.mark.parametrize(
    ("never", "sometimes"),
    [
        (lambda i, j, k: j >= 10, lambda i, j, k: j >= 9),
        (lambda i, j, k: j - i - 1 < 0, lambda i, j, k: j - i - 2 < 0),
        (lambda i, j, k: 2 * i - j > 8, lambda i, j, k: 2 * i - j > 6),
        (lambda i, j, k: (i + j) / 2 >= j, lambda i, j, k: (i + j + 1) / 2 >= j),
        (lambda i, j, k: (k & 7) > 7, lambda i, j, k: (k & 7) > 6),
        (lambda i, j, k: hlo.remainder(k, 5) < -4, lambda i, j, k: hlo.remainder(k, 5) < 0),
        (lambda i, j, k: hlo.minimum(k, i) >= j, lambda i, j, k: hlo.maximum(k, i) >= j),
        (lambda i, j, k: i + 1 < i, lambda i, j, k: k + 1 < k),
        (
            lambda i, j, k: hlo.convert(j * 14, np.int8) < 0,
            lambda i, j, k: hlo.convert(j * 15, np.int8) < 0,
        ),
    ],
)
def test_only_a_check_that_cannot_fail_is_dropped(never, sometimes):
    assert (checks_left(never), checks_left(sometimes)) == (0, 1)


OPERATIONS = [
    *(hlo.add, hlo.subtract, hlo.multiply, hlo.minimum, hlo.maximum, hlo.and_, hlo.or_, hlo.xor),
    lambda x, y: x / 3,
    lambda x, y: hlo.remainder(x, 4),
    lambda x, y: hlo.abs_(x),
    lambda x, y: hlo.clamp(x, y, x + 2),
    lambda x, y: hlo.select(x < y, x + 1, y),
    lambda x, y: hlo.shift_right_arithmetic(x, y & 3),
    lambda x, y: hlo.shift_left(x, y & 63),
    lambda x, y: hlo.convert(hlo.convert(x * 20, np.int8), hlo.INDEX),
    lambda x, y: hlo.reduce_max(hlo.iota((3,), 0) * x - y, [0]),
]
DIRECTIONS = ["LT", "LE", "GT", "GE", "EQ", "NE"]


def random_block(rng, values, digest, depth):
    """Emits loops, branches and arithmetic, and folds each comparison into the digest."""
    values = list(values)

    def pick():
        return values[-min(rng.geometric(0.3), len(values))] + int(rng.integers(-1, 2))

    def test():
        return hlo.compare(pick(), pick(), DIRECTIONS[rng.integers(6)])

    def inner(digest, *more):
        return [random_block(rng, [*values, *more], digest, depth - 1)]

    for _ in range(3):
        values.append(OPERATIONS[rng.integers(len(OPERATIONS))](pick(), pick()))
        digest = digest * 3 + hlo.convert(test(), hlo.INDEX)
    if depth and rng.random() < 0.4:
        both = [hlo.and_, hlo.or_][rng.integers(2)](test(), test())
        return hlo.case(both, [lambda: inner(digest)] * 2, [digest.type])[0]
    if depth:
        start, stop = (hlo.clamp(-3, pick(), 6) for _ in range(2))
        return counted(stop, lambda i, digest: inner(digest, i), [digest], start)[0]
    return digest


def check_random_nests(seed):
    def body(x, y):
        rng = np.random.default_rng(seed)
        return [random_block(rng, [x, hlo.remainder(y, 5), hlo.constant(2)], x, 3) for _ in "abc"]

    function = build(body, 0, 0)
    plain, simplified = runner(function), runner(hlo.verify(simplify(function), "the test"))
    for x in (-(2**63), -4, -1, 0, 1, 2, 3, 7, 2**63 - 1):
        for y in range(-4, 5):
            assert simplified(x, y) == plain(x, y)


@pytest.mark.parametrize("seed", range(2))
def test_random_nests_give_the_same_with_and_without_the_pass(seed):
    check_random_nests(seed)
