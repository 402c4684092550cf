"""Random programs, with thresholds so low that the CPU's passes rewrite all that they can."""

import numpy as np
import pytest
from support.ir.lowering import lowered_ops
from support.ir.modules import build, run
from support.programs.modules import random_module

from zymase import hlo
from zymase.backends.cpu.codegen import lowering
from zymase.backends.cpu.codegen.ops import products, reductions
from zymase.backends.cpu.loops import hoisting

SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 14))]


@pytest.mark.parametrize("seed", SEEDS)
def test_storing_more_arrays_changes_no_bit(monkeypatch, seed):
    monkeypatch.setattr(lowering, "_LARGEST_EXPRESSION", 3)
    function, arrays, expected = random_module(100 + seed, steps=40)
    for found, wish in zip(run(function, *arrays), expected, strict=True):
        np.testing.assert_array_equal(found, wish, strict=True)


def random_recurrence(seed, count):
    """A loop of products, sums and row writes. All values are small integers, so sums are exact."""

    def body(xs, w, limit):
        def step(i, *state):
            rng = np.random.default_rng(seed)
            hidden, *totals, stack = state
            rows = [
                hidden,
                hlo.dynamic_index(xs, i),
                hlo.dynamic_index(xs, count - 1 - i),
                hlo.dynamic_index(stack, i - 1),
            ]

            def pick(options):
                return options[rng.integers(len(options))]

            for _ in range(4):
                dims = hlo.DotDims((), (), (1,), (pick([0, 1]),))
                product = hlo.dot_general(pick(rows), pick([w, w, w, totals[1]]), dims)
                rows.append(hlo.clamp(-2, product + pick(rows[:3]), 2))
                term = hlo.dot_general(pick(rows), pick(rows), hlo.DotDims((), (), (0,), (0,)))
                totals[pick([0, 0, 1])] += pick([term, hlo.transpose(term, (1, 0)), -term])
            return [i + 1, rows[-1], *totals, hlo.dynamic_update_index(stack, i, pick(rows))]

        stop = hlo.clamp(0, limit, count) if seed % 2 else count
        return hlo.while_(
            lambda i, *_: i < stop, step, [hlo.constant(0), hlo.dynamic_index(xs, 0), w, -w, xs]
        )

    rng = np.random.default_rng(seed)
    arrays = [rng.integers(-2, 3, shape).astype(float) for shape in [(count, 3, 5), (5, 5)]]
    arrays.append(np.array(rng.integers(count + 2)))
    return build(body, *arrays), arrays


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_give_the_same_with_their_products_taken_out(monkeypatch, seed):
    function, arrays = random_recurrence(seed, count=9 + seed)
    expected = run(function, *arrays)
    monkeypatch.setattr(hoisting, "_MIN_MATRIX", 1)
    monkeypatch.setattr(hoisting, "_FULL_ROWS", 21)
    monkeypatch.setattr(products, "_TINY", 1)
    assert seed or len(lowered_ops(function, "while")) > 1
    for found, wish in zip(run(function, *arrays), expected, strict=True):
        np.testing.assert_array_equal(found, wish, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_sums_in_steps_are_numpys(monkeypatch, seed):
    monkeypatch.setattr(reductions, "_BLOCK_BYTES", 64)
    rng = np.random.default_rng(seed)
    x = rng.integers(-9, 9, rng.choice([1, 2, 5, 12, 23, 48], 4)).astype(np.float32)
    choices = [tuple(np.flatnonzero(rng.random(4) < 0.6).tolist()) for _ in range(5)]
    function = build(lambda x: [hlo.reduce_sum(x, axes) for axes in choices], x)
    for found, axes in zip(run(function, x), choices, strict=True):
        np.testing.assert_array_equal(found, x.sum(axes))
