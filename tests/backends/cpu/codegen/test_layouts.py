"""Short rows, windows, transposed arguments and shared passes. Whole numbers keep sums exact."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import processors

import zymase as zy

pytestmark = processors.MARKS


def whole_numbers(*shape, dtype=float):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def assert_as_in_numpy(function, *args):
    own, others = ([x.copy("K") for x in args] for _ in range(2))
    found = zy.compile(lambda *xs: function(*xs))(*own)
    np.testing.assert_equal((found, own), (function(*others), others))


def on_points(p, m):
    first, last = p[:, 0], p[:, -1]
    columns = [first * last + k for k in range(p.shape[1])]
    results = p * m[0], p @ m, np.stack(columns, -1), p[::-1] + 1, p[:, ::-1] * 2, p.T.copy()
    p[:, 0], p[:, -1] = last + 1, first * 2
    p[1:] += p[:-1] * m[1]
    return *results, p > m[0], first[last > 0], np.flatnonzero(first)


@pytest.mark.parametrize("width", processors.WIDTHS)
@pytest.mark.parametrize(
    ("columns", "dtype"), [(2, "c8"), (2, "f4"), (3, "f8"), (3, "i1"), (4, "i4"), (5, "f8")]
)
def test_points_in_short_rows(width, columns, dtype):
    with processors.generating(width, cores=3), processors.low_thresholds("threads"):
        shapes = (203, columns), (columns, columns)
        assert_as_in_numpy(on_points, *(whole_numbers(*x, dtype=dtype) for x in shapes))


def test_windows_and_stacks_of_slices():
    def f(x):
        windows = sliding_window_view(x * 2, 7, 1)
        uneven = np.stack([x[0], x[1], x[3]]), np.stack([x[2], x[1] + 1, x[0]], 1)
        stack = np.stack([x[5], x[3], x[1]])
        x[3] = 9
        return windows.max(-1), windows[:, ::3] @ x[0, :7], stack, *uneven

    assert_as_in_numpy(f, whole_numbers(6, 53))


def test_a_stack_of_windows_takes_no_memory():
    f = zy.compile(lambda x: sliding_window_view(x, 30).max(1))
    assert " 0 temporary" in f.explain(np.ones(10_000))


@pytest.mark.parametrize("width", processors.WIDTHS)
def test_reductions_that_share_a_pass(width):
    def f(x, m):
        found = [x.min(), x.max(), x[x > 0].sum(), np.count_nonzero(x), (x > found_at(x)).sum()]
        found += [m.sum(0), m.max(0), (m * m).sum(0), m.sum(1) - m.min(1), (m + 1j) @ (m[0] - 1j)]
        x[5] = 50
        return *found, x.max(), x.sum()

    def found_at(x):
        return x.max() - 1

    with processors.generating(width, cores=3), processors.low_thresholds("reductions"):
        assert_as_in_numpy(f, whole_numbers(1001), whole_numbers(67, 45))


@pytest.mark.parametrize("last", [np.negative, np.sort])
@pytest.mark.parametrize("order", [*itertools.permutations(range(3))][1:])
def test_transposed_arguments(order, last):
    def f(a, b):
        b[1:] += a[:-1]
        return last(a * b), a[1, 2], b.ravel("K")[:9].copy()

    a = whole_numbers(17, 18, 19).transpose(order)
    assert_as_in_numpy(f, a, a + 1)


def test_a_failed_call_leaves_a_transposed_argument_alone():
    @zy.compile
    def f(a, i):
        a += 1
        return a[i]

    a = whole_numbers(30, 20).T
    with pytest.raises(IndexError):
        f(a, np.int64(20))
    np.testing.assert_array_equal(a, whole_numbers(30, 20).T)


@pytest.mark.parametrize("n", [2, 3, 6])
def test_a_large_stack_of_small_matrices(n):
    a, b = np.random.default_rng(0).normal(size=(2, 300, n, n))

    def f(a, b):
        return np.linalg.det(a), a @ np.linalg.solve(a, b), np.linalg.slogdet(a)

    compiled = zy.compile(f)
    for found, expected in zip(compiled(a, b), f(a, b), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
    assert "lapack" not in compiled.explain()
    a[7] = 1
    with pytest.raises(np.linalg.LinAlgError):
        compiled(a, b)


def test_many_steps_on_a_large_state_run_by_blocks():
    def f(x, rate):
        peak = x.copy()
        for step in range(200):
            x = rate * x * (1 - x)
            peak = np.maximum(peak, x - step)
        return x, peak

    rng = np.random.default_rng(0)
    with processors.generating(cores=3):
        assert_as_in_numpy(f, rng.random((301, 499)), 3 + rng.random(499))


@pytest.mark.parametrize("width", processors.WIDTHS)
@pytest.mark.parametrize("rows", [900, 901, 903])
def test_long_rows_are_folded_several_at_a_time(width, rows):
    def folds(a, x, y):
        y += a @ x
        y[::-1] *= a.max(1)
        a[:, 0] = a.sum(1)
        return (a[None] * x[:2, None, None]).min(2), a[1:] @ x - y[1:]

    with processors.generating(width, cores=3), processors.low_thresholds("threads"):
        assert_as_in_numpy(folds, whole_numbers(rows, 301), whole_numbers(301), whole_numbers(rows))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2"])
def test_sums_of_narrow_integers_do_not_overflow(dtype):
    def sums(x):
        return x.sum(), x.sum(0), x.sum(1), x[:, :127].sum(1), x[:, :128].sum(), x.sum(dtype="i2")

    ends = (True,) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    compiled = zy.compile(sums)
    for x in (np.full((67, 33_001), end, dtype) for end in ends):
        np.testing.assert_equal(compiled(x), sums(x))


def test_few_rows_times_a_large_matrix():
    assert_as_in_numpy(
        np.matmul, whole_numbers(8, 1031, dtype="f4"), whole_numbers(1031, 530, dtype="f4")
    )
