"""Affine forms against the values that they stand for, and their bounds against all points."""

import itertools

import numpy as np
import pytest
from support.ir.modules import build

from zymase.analysis.affine import Affine, Constraints, as_affine, new_unknown
from zymase.analysis.intervals import Range


def random_sum(rng, leaves, depth=4):
    if not depth:
        return leaves[rng.integers(len(leaves))]
    x, y = (random_sum(rng, leaves, depth - 1) for _ in "xy")
    k = int(rng.integers(-3, 4))
    return [x + y, x - y, k * x + y, -x, x * k, k - y][rng.integers(6)]


@pytest.mark.parametrize("seed", range(20))
def test_a_form_gives_the_value_that_python_computes(seed):
    block = build(lambda *xs: random_sum(np.random.default_rng(seed), xs), 0, 0, 0).body
    form = as_affine((block.results[0], 1))
    assert 0 not in form.factors.values()
    for point in itertools.product([-2, 0, 5], repeat=3):
        given = dict(zip(block.args, point, strict=True))
        found = form.constant + sum(given[x] * factor for x, factor in form.factors.items())
        assert found == random_sum(np.random.default_rng(seed), point)


def test_a_product_of_unknowns_is_one_unknown_wherever_it_is_computed():
    a, b, c = build(lambda i, j: [2 * (i * j) + 5, i * j - 1, i * i], 0, 0).body.results
    same, other = as_affine((a, 1), (b, -2)), as_affine((a, 1), (c, -2))
    assert (same.constant, same.factors, len(other.factors)) == (7, {}, 2)


@pytest.mark.parametrize("seed", range(20))
def test_bounds_hold_at_every_point_that_meets_the_constraints(seed):
    rng, unknowns = np.random.default_rng(seed), [new_unknown(Range(-4, 6)) for _ in range(3)]
    points = np.array([(1, *point) for point in itertools.product(range(-4, 7), repeat=3)])

    def draw():
        row = rng.integers(-3, 4, 4).tolist()
        return row, sum((x * k for x, k in zip(unknowns, row[1:], strict=True)), Affine(row[0]))

    given = Constraints({})
    for row, form in (draw() for _ in range(3)):
        given, points = given.with_nonnegative(form), points[points @ row >= 0]
    for row, form in (draw() for _ in range(20)):
        low, high = given.bounds(form)
        assert ((low <= points @ row) & (points @ row <= high)).all()


def test_terms_cancel_under_a_constraint():
    i, j = (new_unknown(Range(0, 100)) for _ in "ij")
    assert Constraints({}).with_nonnegative(i - j - 1).bounds(j - i) == (-100, -1)
