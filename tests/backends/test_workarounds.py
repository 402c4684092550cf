"""Valid StableHLO on which XLA alone gives a wrong result, or aborts the process."""

import itertools
import types

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.ir.modules import build, run, runner

from zymase import backends, hlo

HLO = types.SimpleNamespace(
    sqrt=hlo.sqrt, exp=hlo.exponential, log=hlo.log, abs=hlo.abs_, floor=hlo.floor,
    astype=hlo.convert, broadcast_to=hlo.broadcast_to, asarray=hlo.constant,
)  # fmt: skip

EXACT = {
    "x / 49": lambda m, x, y, z, s: x / 49,
    "x / scalar": lambda m, x, y, z, s: m.floor(x / s),
    "table / scalar": lambda m, x, y, z, s: m.asarray(np.arange(99).astype(x.dtype)) / s,
    "x / 4": lambda m, x, y, z, s: x / 4,
    "(x + c) - c": lambda m, x, y, z, s: (x + 4e4) - 4e4,
    "(c - x) - c": lambda m, x, y, z, s: (4e4 - x) - 4e4,
    "(x * c) * d": lambda m, x, y, z, s: (x * 1e3) * 1e-3,
    "(x * s) * s": lambda m, x, y, z, s: (x * s) * s,
    "x / (y / z)": lambda m, x, y, z, s: x / (y / z),
    "(x / y) / z": lambda m, x, y, z, s: (x / y) / z,
    "x / sqrt(y)": lambda m, x, y, z, s: x / m.sqrt(y),
    "sqrt(x * x)": lambda m, x, y, z, s: m.sqrt(x * x),
    "x / 4 + y / 4": lambda m, x, y, z, s: x * 0.25 + y * 0.25,
    "x * x - y * y": lambda m, x, y, z, s: x * x - y * y,
    "x * mask": lambda m, x, y, z, s: x * m.astype(y > 0, x.dtype),
    "x * 0": lambda m, x, y, z, s: x * 0,
    "x + 0": lambda m, x, y, z, s: x + 0,
    "x - -0": lambda m, x, y, z, s: x - -0.0,
    "(x + y) - y": lambda m, x, y, z, s: (x + y) - y,
    "abs(x) >= 0": lambda m, x, y, z, s: m.abs(x) >= 0,
    "x * x >= 0": lambda m, x, y, z, s: x * x >= 0,
}
TO_ROUNDING = {
    "log(exp(x))": lambda m, x, y: m.log(m.exp(x)),
    "exp(x) * exp(y)": lambda m, x, y: m.exp(x) * m.exp(y),
    "exp(x) / exp(y)": lambda m, x, y: m.exp(x) / m.exp(y),
    "log(x ** y)": lambda m, x, y: m.log(x**y),
    "exp(x) ** y": lambda m, x, y: m.exp(x) ** y,
}


def grid(values, dtype, count):
    return [a.ravel() for a in np.meshgrid(*[np.array(values).astype(dtype)] * count)]


def compiled_and_plain(formulas, *arrays):
    found = run(build(lambda *xs: [f(HLO, *xs) for f in formulas.values()], *arrays), *arrays)
    with np.errstate(all="ignore"):
        return [
            (name, x, f(np, *arrays)) for x, (name, f) in zip(found, formulas.items(), strict=True)
        ]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_arithmetic_is_not_rearranged(dtype):
    info = np.finfo(dtype)
    large = float(info.max) ** 0.6
    values = [0, -0.0, 1, -2, 49, 0.1, 1e-3, large, 1 / large, info.max / 1.5, np.inf, np.nan]
    for name, found, expected in compiled_and_plain(EXACT, *grid(values, dtype, 3), dtype(49)):
        found, expected = found.astype(float), expected.astype(float)
        if name in ("x / (y / z)", "(x / y) / z"):  # XLA flushes a subnormal quotient to zero.
            x, y, z = grid(values, dtype, 3)
            ordinary = np.all([v != dtype(info.max / 1.5) for v in (x, y, z)], axis=0)
            with np.errstate(all="ignore"):
                inner = abs(y / z if name.startswith("x") else x / y)
            keep = ordinary & ~((inner > 0) & (inner < info.tiny))
            found, expected = found[keep], expected[keep]
        normal = ~((expected != 0) & (abs(expected) < info.tiny))
        np.testing.assert_array_equal(found[normal], expected[normal], err_msg=name)
        zero = expected == 0
        assert (np.signbit(found[zero]) == np.signbit(expected[zero])).all(), name


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_quotients_and_roots_are_rounded_correctly(dtype):
    x, y = np.random.default_rng(0).uniform(1, 200, (2, 256, 256)).astype(dtype)

    def body(x, y):
        largest = hlo.broadcast_in_dim(hlo.reduce_max(x, [1]), x.shape, [0])
        return [x / y, 1 / y, hlo.sqrt(y), x / largest]

    expected = [x / y, 1 / y, np.sqrt(y), x / x.max(1, keepdims=True)]
    np.testing.assert_array_equal(run(build(body, x, y), x, y), expected)


def test_a_large_constant_absorbs_a_small_number():
    assert run(build(lambda x: (x + 1e17) - 1e17, 1.0), 1.0) == [0]


def test_integer_constants_may_be_divided_by_zero():
    def body():
        x, y = hlo.constant([5, 7]), hlo.constant([0, 2])
        return [x / y, hlo.remainder(x, y)]

    np.testing.assert_array_equal(run(build(body)), [[-1, 3], [5, 1]])


def test_exponentials_overflow_as_in_numpy():
    arrays = grid([0, 2, -1, 800, -800, np.inf], float, 2)
    for name, found, expected in compiled_and_plain(TO_ROUNDING, *arrays):
        np.testing.assert_allclose(found, expected, rtol=1e-12, err_msg=name)


def test_bfloat16_is_rounded_after_each_op():
    x, y = np.array([[1, 3], [256, 512]], ml_dtypes.bfloat16)
    (found,) = run(build(lambda a, b: hlo.convert(a + b, "f4") - hlo.convert(b, "f4"), x, y), x, y)
    np.testing.assert_array_equal(found, (x + y).astype("f4") - y.astype("f4"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_keep_nan(dtype):
    x = np.ones((4, 5000), dtype)
    x[1, 3] = np.nan

    def body(a):
        reductions = [hlo.reduce_max(a, [1]), hlo.reduce_min(a, [0]), hlo.reduce_max(a, [0, 1])]
        return [*reductions, hlo.maximum(a, 0), hlo.minimum(2, a), hlo.clamp(0, a, 1)]

    for found, expected in zip(
        run(build(body, x), x), [x.max(1), x.min(0), x.max(), x, x, x], strict=True
    ):
        np.testing.assert_array_equal(found, expected)


def test_sums_of_products():
    rng = np.random.default_rng(0)
    m, x = rng.random((3, 3), np.float32), rng.random((20000, 3), np.float32)
    a, b = rng.random((2, 2, 1, 3, 2, 6, 8, 10), np.float32)

    def body(m, x, a, b):
        product = hlo.matmul(m, hlo.transpose(x, (1, 0)))
        return [hlo.reduce_sum(product * product, [0]), hlo.reduce_sum(a * b, [3])]

    squares, products = run(build(body, m, x, a, b), m, x, a, b)
    np.testing.assert_allclose(squares, ((m @ x.T) ** 2).sum(0), rtol=1e-5)
    np.testing.assert_allclose(products, (a * b).sum(3), rtol=1e-5)


SOURCES = {
    "shifted": (lambda y, i: hlo.slice_axis(y, 0, 0, 4), lambda y: y[:4]),
    "dynamic": (lambda y, i: hlo.dynamic_slice(y, [i - 1, 0], (4, 4)) + 1, lambda y: y[:4] + 1),
    "reversed": (lambda y, i: hlo.reverse(hlo.slice_axis(y, 0, 1, 5), [0]), lambda y: y[:0:-1]),
    "turned": (lambda y, i: hlo.transpose(hlo.slice_axis(y, 0, 1, 5), (1, 0)), lambda y: y[1:].T),
    "flat": (
        lambda y, i: hlo.reshape(hlo.slice_axis(hlo.reshape(y, (20,)), 0, 1, 17), (4, 4)),
        lambda y: y.ravel()[1:17].reshape(4, 4),
    ),
    "same place": (lambda y, i: hlo.dynamic_slice(y, [i, 0], (4, 4)) * 2, lambda y: y[1:] * 2),
}


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_a_write_may_read_its_destination(source, in_loop):
    read, plain_read = SOURCES[source]

    def write(y, start):
        y = hlo.reshape(y, (5, 4))
        return hlo.reshape(hlo.dynamic_update_slice(y, read(y, start), [start, 0]), (1, 5, 4))

    def body(x, i):
        if not in_loop:
            return [write(x * 3, i), write(x * 3, hlo.constant(1))]
        start = [hlo.constant(0), hlo.reshape(x * 3, (1, 5, 4))]
        return hlo.while_(lambda n, y: n < i, lambda n, y: [n + 1, write(y, n + 1)], start)[1:]

    x = np.arange(1.0, 21).reshape(5, 4)
    expected = x * 3
    expected[1:] = plain_read(expected)
    for found in run(build(body, x, 1), x, 1):
        np.testing.assert_array_equal(found[0], expected)


def test_a_scatter_may_read_its_destination():
    def body(x, rows):
        y = x * 3
        update = hlo.reverse(hlo.slice_axis(y, 0, 1, 2), [1])
        dims = hlo.ScatterDims((1,), (0,), (), (), (0,), 1)
        return hlo.reshape(hlo.scatter(y, rows, update, dims, lambda old, new: new), (1, 2, 4))

    x, rows = np.arange(8.0).reshape(2, 4), np.array([1])
    (found,) = run(build(body, x, rows), x, rows)
    np.testing.assert_array_equal(found[0], [3 * x[0], 3 * x[1, ::-1]])


@pytest.mark.parametrize(
    ("indices", "index_map", "written"),
    [(np.array([[100]], np.int8), (0,), 100), (np.zeros((1, 0), int), (), 0)],
)
def test_a_scatter_with_narrow_or_empty_indices_writes(indices, index_map, written):
    dims = hlo.ScatterDims((), (0,), (), (), index_map, 1)
    args = np.zeros(260), indices, np.ones(1)
    (found,) = run(build(lambda *xs: hlo.scatter(*xs, dims, hlo.add), *args), *args)
    np.testing.assert_array_equal(found, np.arange(260) == written)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_each_of_nested_slices_clamps_its_start(dtype):
    def body(x, i, j):
        window = hlo.dynamic_slice(x, [i], [40])
        written = hlo.dynamic_update_slice(window, hlo.full((2,), -1, x.dtype), [j])
        return [hlo.dynamic_slice(window, [j], [2]), hlo.dynamic_update_slice(x, written, [i])]

    x = np.arange(150.0)
    program = runner(build(body, x, dtype(0), dtype(0)))
    for i, j in np.array([(120, 0), (1, 70), (-3, 2), (4, -1), (105, 30)]).astype(dtype):
        start = min(max(int(i), 0), 110) + min(max(int(j), 0), 38)
        read, written = program(x, i, j)
        np.testing.assert_array_equal(read, x[start : start + 2])
        np.testing.assert_array_equal(np.flatnonzero(written != x), [start, start + 1])


def padded(x, low, high, interior):
    wide = np.zeros(len(x) + (len(x) - 1) * interior + 20, x.dtype)
    wide[10 : -10 : interior + 1] = x
    return wide[10 - low : len(wide) - 10 + high]


def test_pads_with_negative_edges():
    x = np.arange(1.0, 6)
    cases = list(itertools.product([(-3, 1, 0), (-1, -2, 1), (2, -3, 2), (1, 1, 1)], repeat=2))

    def pad(y, edges):
        return hlo.pad(y, 0, *([n] for n in edges))

    found = run(build(lambda y: [pad(pad(y, a), b) for a, b in cases], x), x)
    for result, (a, b) in zip(found, cases, strict=True):
        np.testing.assert_array_equal(result, padded(padded(x, *a), *b))


@pytest.mark.parametrize("length", [5, 5000])
def test_windows_with_negative_padding_and_base_dilation(length):
    x = np.arange(1, length + 1, dtype=np.float32)
    cases = list(itertools.product([(0, 0), (-1, 0), (2, -1), (1, 2)], [1, 2], [1, 2], [1, 2]))

    def window_sum(y, padding, dilation, size, stride):
        window = {"window_dimensions": (size,), "window_strides": (stride,)}
        window |= {"padding": (padding,), "base_dilations": (dilation,)}
        return hlo.reduce_window([y], [0], lambda a, b: [a + b], **window)[0]

    found = run(build(lambda y: [window_sum(y, *case) for case in cases], x), x)
    for result, (padding, dilation, size, stride) in zip(found, cases, strict=True):
        windows = sliding_window_view(padded(x, *padding, dilation - 1), size)
        np.testing.assert_array_equal(result, windows[::stride].sum(1))


def test_a_constant_window_is_reduced_in_row_major_order():
    def append(a_scale, a_digits, b_scale, b_digits):
        return [a_scale * b_scale, a_digits * b_scale + b_digits]

    def body():
        operands = [hlo.constant(np.full((2, 2), 10)), hlo.constant([[1, 2], [3, 4]])]
        return hlo.reduce_window(operands, [1, 0], append, window_dimensions=(2, 2))[1]

    assert run(build(body)) == [1234]


@pytest.mark.parametrize(("size", "folds"), [(100, True), (100_000, False)])
def test_xla_does_not_fold_large_constants(size, folds):
    table = np.sin(np.arange(size))
    function = build(lambda x: x * hlo.sort([hlo.constant(table)], 0, lambda a, b: a < b)[0], 2.0)
    options = backends.compiler_options(function, backends.Target("cpu", (0, 12, 1)))
    assert ("constant_folding" not in options["xla_disable_hlo_passes"]) == folds
    np.testing.assert_array_equal(run(function, 2.0), [2 * np.sort(table)])


def test_complex_numbers_are_ordered_lexicographically():
    z = np.array([1 + 1j, 1 - 1j, 1, 2 - 5j, 9j, complex(3, np.nan)])
    x, y = (np.array(grid) for grid in np.meshgrid(z, z))
    found = run(build(lambda x, y: [hlo.maximum(x, y), hlo.minimum(x, y), x < y], x, y), x, y)
    np.testing.assert_array_equal(found[:2], [np.maximum(x, y), np.minimum(x, y)])
    np.testing.assert_array_equal(found[2][:-1, :-1], x[:-1, :-1] < y[:-1, :-1])


@pytest.mark.parametrize("index", [-1, 2])
def test_a_scatter_out_of_range_leaves_a_dynamic_slice_alone(index):
    def body(x, start, indices, update):
        dims = hlo.ScatterDims((), (0,), (), (), (0,), 1)
        return hlo.scatter(hlo.dynamic_slice(x, [start], [2]), indices, update, dims, hlo.add)

    arrays = np.arange(8.0), np.int64(2), np.array([[index]]), np.array([99.0])
    np.testing.assert_array_equal(run(build(body, *arrays), *arrays), [[2, 3]])
