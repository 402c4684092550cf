"""Values and derivatives where the obvious formula is wrong, and errors that NumPy lacks."""

import numpy as np
import pytest
import scipy.special as sp

import zymase as zy

NAN, INF = np.nan, np.inf
LN2 = np.log(2)
GAPS = [1.0, NAN, 4.0, 2.0]

GRADIENTS = {
    "logaddexp at a tie": (lambda x: np.logaddexp(*x), [3.0, 3.0], [0.5, 0.5]),
    "logaddexp far apart": (lambda x: np.logaddexp(*x), [-INF, 1e3], [0, 1]),
    "logaddexp2 at a tie": (lambda x: np.logaddexp2(*x), [3.0, 3.0], [0.5, 0.5]),
    "logaddexp.reduce": (np.logaddexp.reduce, [1.0, -INF, 1.0], [0.5, 0, 0.5]),
    "hypot at 0": (lambda x: np.hypot(*x), [0.0, 0.0], [0, 0]),
    "hypot on an axis": (lambda x: np.hypot(*x), [0.0, -2.0], [0, -1]),
    "hypot of huge sides": (lambda x: np.hypot(*x), [3e300, 4e300], [0.6, 0.8]),
    "hypot of tiny sides": (lambda x: np.hypot(*x), [3e-300, 4e-300], [0.6, 0.8]),
    "constant powers at 0": (lambda x: x[0] ** 0 + x[1] ** 1 + x[2] ** 2, [0.0] * 3, [0, 1, 0]),
    "an array of powers at 0": (lambda x: ([4, 5, 6] * x ** np.arange(3.0)).sum(), [0.0], [5]),
    "an odd power below 0": (lambda x: (x**3 + x**-1).sum(), [-2.0], [11.75]),
    "logarithms at powers": (
        lambda x: np.log2(x[0]) + np.log10(x[1]),
        [8.0, 1e3],
        [1 / (8 * LN2), 1e-3 / np.log(10)],
    ),
    "remainder at 0": (
        lambda x: x[0] % 2 + x[1] % -2 + np.modf(x[2])[0],
        [4.0, 4.0, -1.0],
        [1] * 3,
    ),
    "frexp": (lambda x: np.frexp(x)[0].sum(), [12.0], [1 / 16]),
    "prod with a zero": (np.prod, [3.0, 0.0, 5.0], [0, 15, 0]),
    "cumprod with a zero": (lambda x: np.cumprod(x).sum(), [3.0, 0.0, 5.0], [1, 18, 0]),
    "max with ties": (np.max, [2.0, 2.0, 1.0, 2.0], [1 / 3, 1 / 3, 0, 1 / 3]),
    "nanmax with ties": (np.nanmax, [2.0, 2.0, NAN, 2.0], [1 / 3, 1 / 3, 0, 1 / 3]),
    "fmax": (lambda x: np.fmax(*x), [NAN, 1.0], [0, 1]),
    "std of equal values": (np.std, [1.0, 1.0], [0, 0]),
    "nansum": (lambda x: np.nansum(x * x), GAPS, [2, 0, 8, 4]),
    "nanprod": (np.nanprod, GAPS, [8, 0, 2, 4]),
    "nanmean": (np.nanmean, GAPS, [1 / 3, 0, 1 / 3, 1 / 3]),
    "nanvar": (np.nanvar, GAPS, [-8 / 9, 0, 10 / 9, -2 / 9]),
    "nanstd": (np.nanstd, [1.0, NAN, 3.0], [-0.5, 0, 0.5]),
    "nanstd beside an empty row": (
        lambda x: np.nansum(np.nanstd(x, 1)),
        [[1.0, 3.0], [NAN, NAN]],
        [[-0.5, 0.5], [0, 0]],
    ),
    "nanmedian": (np.nanmedian, GAPS, [0, 0, 0, 1]),
    "nanquantile": (lambda x: np.nanquantile(x, 0.75), GAPS, [0, 0, 0.5, 0.5]),
    "nan_to_num": (lambda x: np.nan_to_num(x, posinf=1).sum(), [NAN, INF, 1.0], [0, 0, 1]),
    "where=": (
        lambda x: np.log(x, out=np.zeros(3), where=x > 0).sum(),
        [0.0, -1.0, 2.0],
        [0, 0, 0.5],
    ),
    "interp on its samples": (
        lambda x: np.interp(x, [0, 1, 2], [0, 2, 8]).sum(),
        [0.0, 2.0, 3.0],
        [2, 6, 0],
    ),
    "vander at 0": (lambda x: np.vander(x, 3).sum(), [0.0], [1]),
}

CURVATURES = {
    "logaddexp at a tie": (lambda t: np.logaddexp(t, 0.0), 0.25),
    "logaddexp2 at a tie": (lambda t: np.logaddexp2(t, 0.0), LN2 / 4),
    "hypot on an axis": (lambda t: np.hypot(t, 2.0), 0.5),
    "sinc": (np.sinc, -(np.pi**2) / 3),
    "i0": (np.i0, 0.5),
    "powers": (lambda t: t**0 + t**1 + t**2 + t**3, 2),
    "log2 at a power": (lambda t: np.log2(t + 2), -1 / (4 * LN2)),
    "var of equal values": (lambda t: np.var([t, 0.0]), 0.5),
}


def each(table):
    return pytest.mark.parametrize("entry", table.values(), ids=table)


@each(GRADIENTS)
def test_gradient_in_both_modes(entry):
    f, x, expected = entry
    x, expected = np.array(x), np.array(expected)
    direction = np.arange(1.0, x.size + 1).reshape(x.shape)
    gradient, slope = zy.jit(lambda x: (zy.grad(f)(x), zy.jvp(f, (x,), (direction,))[1]))(x)
    np.testing.assert_allclose(gradient, expected, rtol=1e-13)
    np.testing.assert_allclose(slope, np.sum(expected * direction), rtol=1e-13, atol=1e-15)


@each(CURVATURES)
def test_second_derivative_at_zero(entry):
    f, expected = entry
    np.testing.assert_allclose(zy.grad(zy.grad(f))(np.float64(0)), expected, rtol=1e-13)


@pytest.mark.parametrize(("dtype", "twos", "tens"), [("f4", 126, 10), ("f8", 1022, 22)])
def test_logarithms_and_roots_of_exact_powers_are_exact(dtype, twos, tens):
    def f(binary, decimal, cubes):
        return np.log2(binary), np.log10(decimal), np.cbrt(cubes), np.exp2(np.log2(binary))

    k, m, n = np.arange(-twos, twos, dtype=dtype), np.arange(tens + 1), np.arange(-99, 99)
    expected = k, m, n, np.exp2(k)
    found = zy.jit(f)(np.exp2(k), (10.0**m).astype(dtype), (n**3).astype(dtype))
    for pair in zip(found, expected, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_functions_keep_their_digits_over_the_whole_range(dtype):
    functions = (np.sinh, np.cosh, np.sin, np.cos)
    functions += () if dtype == "c16" else (np.log1p, np.arctanh, np.expm1, np.tanh, np.cbrt)
    sizes = np.r_[np.geomspace(1e-12, np.log(np.finfo(dtype).max), 500), np.linspace(0, 1, 500)]
    x = (np.r_[sizes, -sizes] * (1 + 0.5j if dtype == "c16" else 1)).astype(dtype)
    found = zy.jit(lambda x: [f(x) for f in functions])(x)
    with np.errstate(all="ignore"):
        for f, values in zip(functions, found, strict=True):
            np.testing.assert_allclose(values, f(x), 10 * np.finfo(dtype).eps, err_msg=f.__name__)


@pytest.mark.parametrize(
    ("f", "error", "advice"),
    [
        (lambda x: np.histogram(x, "auto"), zy.UnsupportedError, "number of bins"),
        (lambda x: np.polymul(x, x), zy.TraceError, "np.convolve"),
        (lambda x: np.add.reduceat(x, x), zy.TraceError, "indices of reduceat"),
        (lambda x: np.real_if_close(x + 0j), zy.UnsupportedError, "np.real"),
        (lambda x: np.add(x, 1, dtype=object), zy.UnsupportedError, "object"),
        (lambda x: x + np.ones(2), ValueError, r"shapes \(3,\) \(2,\)"),
        (lambda x: x ** (x - 1), ValueError, "negative integer powers"),
    ],
)
def test_errors_name_the_cause_and_the_line(f, error, advice):
    with pytest.raises(error, match=advice) as caught:
        zy.jit(f, strict=True)(np.arange(3))
    assert f"{__file__}:{f.__code__.co_firstlineno}" in str(caught.value)


def test_numbers_that_change_between_calls_stay_weak():
    def f(x, n, q):
        return x + n, x < 100 * n, np.clip(x, -100 * n, n), x**n, np.quantile(x, q), x.std(ddof=n)

    compiled, x = zy.jit(f), np.arange(5, dtype=np.int8)
    for n, q in (1, 0.1), (2, 0.4), (3, 0.9):
        for found, expected in zip(compiled(x, n, q), f(x, n, q), strict=True):
            np.testing.assert_allclose(found, expected, strict=True)
    assert compiled.cache_info().compiles == 2
    with pytest.raises(OverflowError):
        compiled(x, 200, 0.5)


@pytest.mark.parametrize("length", [32_768, 50_001])
def test_the_first_extreme_of_a_long_array(length):
    both = zy.compile(lambda x: (x.argmax(), np.argmin(-x[None], 1)))
    for places in [0], [8191, 8192], [length - 8192, length - 1], [length - 1], [20_000, 30_000]:
        for peak in 1.0, np.nan:
            x = np.zeros(length)
            x[5] = np.inf if np.isnan(peak) else 0.5
            x[places] = peak
            first, same = both(x)
            assert first == places[0] and same.tolist() == places[:1]


@pytest.mark.parametrize(
    "function",
    [lambda x: np.interp(x, x, np.where(x > 1, np.inf, x)), lambda x: sp.logsumexp(x, b=0 * x)],
    ids=["interp", "logsumexp"],
)
def test_errstate_ignores_what_an_implementation_computes_and_drops(function):
    def f(x):
        with np.errstate(divide="raise", invalid="raise"):
            return function(x)

    x = np.array([1.0, 2.0, 3.0])
    np.testing.assert_allclose(zy.compile(f)(x), f(x))


@pytest.mark.parametrize("function", [np.diff, lambda x: np.polyval(x, 0.0)])
def test_errstate_reaches_into_numpys_own_source(function):
    def f(x):
        with np.errstate(invalid="raise"):
            return function(x)

    for call in (f, zy.compile(f)):
        with pytest.raises(FloatingPointError, match="invalid value"):
            call(np.full(3, np.inf))
