"""Arithmetic is NumPy's to the bit, and the elementary functions are within a few ulps."""

import mpmath
import numpy as np
import pytest
from scipy import special
from support import processors

import zymase as zy

pytestmark = processors.MARKS
FUNCTIONS = {
    np.exp: mpmath.exp,
    np.expm1: mpmath.expm1,
    np.log: mpmath.log,
    np.log1p: mpmath.log1p,
    np.sin: mpmath.sin,
    np.cos: mpmath.cos,
    np.tanh: mpmath.tanh,
    np.tan: mpmath.tan,
    np.sinh: mpmath.sinh,
    np.cosh: mpmath.cosh,
    np.arcsin: mpmath.asin,
    np.arccos: mpmath.acos,
    np.arctan: mpmath.atan,
    np.arcsinh: mpmath.asinh,
    np.arccosh: mpmath.acosh,
    np.exp2: lambda x: 2**x,
    np.log2: lambda x: mpmath.log(x, 2),
    np.log10: mpmath.log10,
    np.cbrt: lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    special.erf: mpmath.erf,
    special.erfc: mpmath.erfc,
}
MOST_ULPS = 4


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 1, info.max, np.inf, np.nan]
    return np.array([*sizes, *(-x for x in sizes)], dtype)


def of_any_size(dtype, count, seed=0):
    size = np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(count * size), dtype).copy()


def assert_same_bits(found, expected):
    found, expected = (np.where(np.isnan(x), np.nan, x) for x in (np.asarray(found), expected))
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(*(x.view(f"u{x.itemsize}") for x in (found, expected)))


def assert_within_ulps(found, exact, inputs):
    """`exact` is wider. What rounds to zero, to infinity or to NaN must do so here too."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(found.dtype)
        gap = np.spacing(np.minimum(abs(rounded), np.finfo(found.dtype).max / 2))
        ulps = abs(found - exact) / gap
    is_special = ~np.isfinite(rounded) | (exact == 0)
    assert_same_bits(found[is_special], rounded[is_special])
    is_off = ~is_special & ~(ulps <= MOST_ULPS)
    assert not is_off.any(), (inputs[is_off], ulps[is_off])


def formulas(a, b, c):
    return a * b + c, c - a * b, a * b - b * c, a / b + c, np.sqrt(a) * b, a * 0.25, a / 3, a + 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("way", ["direct", "on the device", "beside XLA", "on threads"])
def test_arithmetic_is_neither_contracted_nor_flushed(way, dtype):
    count, rng = 200_003 if way == "on threads" else 1003, np.random.default_rng(0)
    a, b = rng.normal(size=(2, count)).astype(dtype)
    a[::3] *= np.finfo(dtype).tiny
    c = -a * b
    for x, values in zip((a, b, c), np.meshgrid(*[specials(dtype)] * 2, 1), strict=True):
        x[: values.size] = values.ravel()

    def f(a, b, c):
        return formulas(a, b, c), np.sort(np.arange(5) * (a[:5] > 0)) if way == "beside XLA" else 0

    with processors.generating(cores=3):
        found, _ = zy.compile(f)(*zy.to_device((a, b, c)) if way == "on the device" else (a, b, c))
    with np.errstate(all="ignore"):
        for pair in zip(found, formulas(a, b, c), strict=True):
            assert_same_bits(*pair)


def arguments(dtype, count):
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    edges = np.log([info.max, info.tiny, info.smallest_subnormal]).astype(float)
    parts = [
        *(rng.uniform(-n, n, count) for n in (1, 4, 30, 750, 2e6)),
        *(edge + rng.uniform(-1, 1, count // 4) for edge in edges),
        rng.integers(1, 600_000, count) * (np.pi / 2),
        1 + rng.normal(size=count) * 1e-4,
    ]
    return np.concatenate([specials(dtype), of_any_size(dtype, count), *parts], dtype=dtype)


def compiled_at(width, function, *args):
    with processors.generating(width):
        return zy.compile(lambda *xs: function(*xs))(*args)


@pytest.mark.parametrize("width", processors.WIDTHS)
def test_float32_functions_are_close_to_those_of_float64(width):
    x = arguments(np.float32, 5000)
    found = compiled_at(width, lambda x: [f(x) for f in FUNCTIONS], x)
    for f, y in zip(FUNCTIONS, found, strict=True):
        with np.errstate(all="ignore"):
            assert_within_ulps(y, f(x.astype(float)), x)


@pytest.mark.parametrize("width", processors.WIDTHS)
def test_float64_functions_are_close_to_mpmaths(width):
    x = arguments(np.float64, 40)
    found = compiled_at(width, lambda x: [f(x) for f in FUNCTIONS], x)
    for (f, precise), y in zip(FUNCTIONS.items(), found, strict=True):
        with np.errstate(all="ignore"), mpmath.workprec(80):
            exact = f(x)
            is_plain = np.isfinite(exact) & np.isfinite(x) & (x != 0)
            is_plain &= (abs(x) < 1e3) | (f not in (np.exp, np.expm1, np.exp2, special.erfc))
            exact[is_plain] = [float(precise(mpmath.mpf(z))) for z in x[is_plain]]
        assert_within_ulps(y, exact, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_are_close_to_numpys(dtype):
    rng, fixed = np.random.default_rng(0), [-2, -1.5, -1, -0.5, 0, 1, 1.5, 2, 3, 4, 2.5]
    x = np.concatenate([specials(dtype), of_any_size(dtype, 99), rng.normal(size=99)], dtype=dtype)
    x = np.where(np.isnan(x), np.nan, x)  # C's pow treats a signalling NaN in its own way.
    y = np.concatenate([specials(dtype), fixed, 9 * rng.normal(size=20)], dtype=dtype)
    found = zy.compile(lambda x, y: [x[:, None] ** y, *(np.power(x, n) for n in fixed)])(x, y)
    with np.errstate(all="ignore"):
        wide = x.astype(float)[:, None] ** np.concatenate([y, fixed])
    assert_within_ulps(np.column_stack(found), wide, np.broadcast_to(x[:, None], wide.shape))


@pytest.mark.parametrize("width", processors.WIDTHS)
def test_powers_of_any_size_are_within_an_ulp(width):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(0.5, 2, 600), np.exp(rng.uniform(-700, 700, 200))])
    y = rng.uniform(-700, 700, x.size) / np.log(x)
    with mpmath.workprec(80):
        exact = np.array([float(mpmath.power(*pair)) for pair in zip(x, y, strict=True)])
    np.testing.assert_array_max_ulp(compiled_at(width, np.power, x, y), exact, 1)


@pytest.mark.parametrize("width", processors.WIDTHS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_roots_and_logarithms_that_a_float_holds_are_exact(dtype, width):
    info = np.finfo(dtype)
    triples = [(a, n, a**n) for a in range(-200, 200) for n in range(60)]
    a, n, powers = np.array([x for x in triples if abs(x[2]) <= 2 << info.nmant], dtype).T
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = np.arange(int(np.log10(info.tiny)), int(np.log10(info.max)) + 1)

    def f(a, n, twos, tens):
        return a**n, (a * a) ** (n / 2), np.cbrt(a * a * a), np.exp2(twos), np.log10(tens)

    found = compiled_at(width, f, a, n, dtype(twos), np.array([f"1e{k}" for k in tens], dtype))
    for pair in zip(found, (powers, abs(powers), a, np.ldexp(dtype(1), twos), tens), strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("width", processors.WIDTHS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_angles_are_close_to_numpys(dtype, width):
    normal = np.random.default_rng(0).normal(size=200)
    x = np.concatenate([specials(dtype), of_any_size(dtype, 99), normal], dtype=dtype)
    y, x = (z.ravel() for z in np.meshgrid(x, x))
    with np.errstate(all="ignore"):
        exact = np.arctan2(y.astype(np.longdouble), x.astype(np.longdouble))
    assert_within_ulps(compiled_at(width, np.arctan2, y, x), exact, x)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_functions_have_numpys_special_values(dtype):
    parts = [0.0, -0.0, 0.5, -2, 80, -80, np.inf, -np.inf, np.nan]
    z = np.array([complex(a, b) for a in parts for b in parts], dtype)

    def f(z):
        return abs(z), np.exp(z), z[:, None] / z

    with np.errstate(all="ignore"):
        for found, expected in zip(zy.compile(f)(z), f(z), strict=True):
            for part in np.real, np.imag:
                rtol = MOST_ULPS * np.finfo(dtype).eps
                np.testing.assert_allclose(part(found), part(expected), rtol=rtol)
