"""Programs that reach a hazard of lazy arrays, in-place writes or swapped buffers."""

import numpy as np
import pytest
from support import kernel_campaign, processors
from support.ir import reference
from support.ir.modules import build
from support.programs.kernels import Case

import zymase as zy
from zymase import hlo

pytestmark = processors.MARKS


def whole_numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(float)


def assert_as_in_numpy(function, *args):
    own = [x.copy() for x in args]
    np.testing.assert_equal(
        zy.compile(function)(*own), function(*(others := [x.copy() for x in args]))
    )
    np.testing.assert_equal(own, others)


def assert_as_evaluated(body, *arrays, **options):
    function = build(body, *arrays)
    kernel_campaign.check(Case(function, arrays, reference.evaluate(function, arrays)), **options)


def test_an_operand_that_depends_on_an_inner_loop_is_packed_at_each_step():
    def f(x, w, n):
        total = np.zeros((20, 20))
        for i in range(n):
            scale = 1.0
            for _ in range(i + 1):
                scale = scale * 2 + 1
            total += x @ (w * scale)
        return total

    assert_as_in_numpy(f, whole_numbers(20, 20), whole_numbers(20, 20, seed=1), np.int64(3))


@pytest.mark.parametrize("is_on_host", [True, False])
@pytest.mark.parametrize("steps", [0, 1, 2, 3])
def test_written_arguments_may_trade_places(steps, is_on_host):
    def rotate(*xs):
        return hlo.repeat(steps, lambda _, a, b, c: [b, c, a + 1], xs)

    def exchange(*xs):
        return hlo.repeat(steps, lambda _, a, b: [b, a], xs)

    arrays = [whole_numbers(100, seed=i) for i in range(3)]
    assert_as_evaluated(rotate, *arrays, donates=True, is_on_host=is_on_host)
    assert_as_evaluated(exchange, *arrays[1:], donates=True, is_on_host=is_on_host)


def test_two_grids_that_trade_places_are_both_written_back():
    def f(a, b):
        old, new = a.copy(), b.copy()
        for _ in range(101):
            new[1:-1] = (old[:-2] + old[2:]) / 2
            old, new = new, old
        a[:], b[:] = old, new

    assert_as_in_numpy(f, whole_numbers(100), whole_numbers(100, seed=1))


@pytest.mark.parametrize("shape", [(9, 7), (40, 40)])
def test_a_reduction_may_give_the_indices_into_another(shape):
    def f(x, k, w):
        sums = (w * np.concatenate([x[:, -1:], k[:, 1:]], axis=1)).sum(axis=1)
        return np.take(sums, (k * w).max(axis=1), mode="clip")

    x, k, w = (whole_numbers(*each, seed=i) for i, each in enumerate([shape, shape, shape[1:]]))
    assert_as_in_numpy(f, x.astype(int), k.astype(int), w.astype(int))


@pytest.mark.parametrize("length", [1, 5])
def test_a_reduction_starts_from_its_initial_value(length):
    def f(x):
        return x.sum(1, initial=5), x.max(1, initial=2), np.signbit((x * 0).sum(1))

    assert_as_in_numpy(f, whole_numbers(9, length))


def test_a_write_may_change_nothing():
    def in_place(x):
        return hlo.dynamic_update_slice(x, hlo.slice_axis(x, 0, 1, 6), [1, 0])

    assert_as_evaluated(in_place, whole_numbers(20, 5), donates=True)


def test_an_exponent_may_come_from_an_earlier_kernel():
    def body(x):
        three, attrs = hlo.constant(3), {"broadcast_dimensions": ()}
        n = hlo.emit("broadcast_in_dim", [three], [x.type], attrs).result
        return hlo.power(hlo.sort([x + n], 0, lambda a, b: a < b)[0], n)

    assert_as_evaluated(body, whole_numbers(37).astype(int))
