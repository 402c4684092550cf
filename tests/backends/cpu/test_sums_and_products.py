import numpy as np
import pytest
from support.ir.modules import build, run

from zymase import hlo


def integers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((16, 32, 32, 6), (0, 1, 2)),
        ((100, 37, 37, 1), (2, 0, 1)),
        ((5, 14, 70, 24), (1, 2)),
        ((37, 41, 43), (0, 1)),
    ],
)
def test_sums_over_leading_axes(shape, axes):
    x = integers(*shape)
    function = build(lambda x: hlo.reduce([x], [0], axes, lambda a, b: [a + b]), x)
    np.testing.assert_array_equal(run(function, x)[0], x.sum(axes), strict=True)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((4096, 40), (1,)),
        ((3, 5003), (1,)),
        ((6, 100, 7, 30), (0, 2, 3)),
        ((20011, 3), (0, 1)),
        ((3, 40, 700), (1, 2)),
        ((4099, 5), (0,)),
        ((1, 3000, 1, 12), (0, 1)),
        ((500, 40, 3), (0, 2)),
        ((3, 2048, 6), (1,)),
    ],
)
def test_long_reductions_take_each_element_and_the_start_once(shape, axes):
    x = integers(*shape)
    x.flat[x.size // 3] = np.nan
    whole = integers(*shape).astype(np.int32)

    def body(x, whole):
        return [
            *hlo.reduce([x], [5], axes, lambda a, b: [a + b]),
            hlo.reduce_max(x, axes),
            hlo.reduce_sum(whole, axes),
        ]

    expected = x.sum(axes, initial=5), x.max(axes), whole.sum(axes, np.int32)
    for found, wish in zip(run(build(body, x, whole), x, whole), expected, strict=True):
        np.testing.assert_array_equal(found, wish, strict=True)


@pytest.mark.parametrize(("shape", "axis"), [((3_000_017,), 0), ((2_000_000, 2), 0)])
def test_a_long_sum_keeps_its_digits(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    (total,) = run(build(lambda x: hlo.reduce_sum(x, [axis]), x), x)
    np.testing.assert_allclose(total, x.sum(axis, np.float64), rtol=2e-5)


def test_a_long_sum_of_halves_does_not_stall():
    x = np.ones(8192, np.float16)
    assert run(build(lambda x: hlo.reduce_sum(x, [0]), x), x)[0] == 8192


@pytest.mark.parametrize(
    ("left", "right", "dims", "subscripts"),
    [
        ((4, 64, 300), (4, 64, 120), ((), (), (0, 1), (0, 1)), "abi,abj->ij"),
        ((4, 64, 120), (4, 64, 300), ((), (), (0, 1), (0, 1)), "abi,abj->ij"),
        ((4, 64, 120), (64, 4, 300), ((), (), (0, 1), (1, 0)), "abi,baj->ij"),
        ((3, 130, 90), (3, 130, 20), ((0,), (0,), (1,), (1,)), "bki,bkj->bij"),
        ((2, 5, 200), (30, 7, 200), ((), (), (2,), (2,)), "abk,cdk->abcd"),
        ((2, 9, 200), (2, 170, 200), ((0,), (0,), (2,), (2,)), "bik,bjk->bij"),
    ],
)
def test_products_in_any_arrangement(left, right, dims, subscripts):
    x, y = integers(*left), integers(*right)
    function = build(lambda x, y: hlo.dot_general(x, y, hlo.DotDims(*dims)), x, y)
    np.testing.assert_array_equal(run(function, x, y)[0], np.einsum(subscripts, x, y), strict=True)


@pytest.mark.parametrize("columns", [(1000, 10), (10, 1000)])
def test_a_narrow_product(columns):
    x, y = (integers(50, n) for n in columns)
    function = build(lambda x, y: hlo.dot_general(x, y, hlo.DotDims((), (), (0,), (0,))), x, y)
    np.testing.assert_array_equal(run(function, x, y)[0], x.T @ y, strict=True)
