"""Functions whose derivatives would cancel, overflow or be undefined if taken from their formulas.

Each is a composite, so that `passes/derivatives/rules/` can give it a better rule.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

import ml_dtypes

from zymase import hlo
from zymase.hlo import Value
from zymase.hlo.composites.stacking import elementwise

BESSEL = "@zymase.bessel"
COSINE = "@zymase.direction_cosine"
CUSP = "@zymase.cusp"
HYPOT = "@zymase.hypot"
LORENTZIAN = "@zymase.lorentzian"
ONE_MINUS_SQUARE = "@zymase.one_minus_square"
ROOT = "@zymase.root"
SECH_SQUARED = "@zymase.sech_squared"

_ASYMPTOTIC_FROM = 25


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = hlo.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


@elementwise(CUSP)
def cusp(x: Value) -> Value:
    """Zero, with a slope of NaN: the slope at a kink, which has a convention but no derivative."""
    return hlo.zeros_like(x)


@elementwise(ROOT)
def root(x: Value) -> Value:
    """The square root in a norm. Its slope at 0 is 0."""
    return hlo.sqrt(x)


@elementwise(HYPOT)
def hypot(x: Value, y: Value) -> Value:
    # Scaling by a power of two is exact, and keeps the squares in range.
    eighth = ml_dtypes.finfo(x.dtype).maxexp // 8
    large, shrink = 2.0 ** (3 * eighth), 2.0 ** (-5 * eighth)
    size = hlo.maximum(hlo.abs_(x), hlo.abs_(y))
    scale = hlo.select(size < 1 / large, 1 / shrink, hlo.full_like(x, 1))
    scale = hlo.select(size > large, shrink, scale)
    a, b = x * scale, y * scale
    is_infinite = hlo.eq(hlo.abs_(x), math.inf) | hlo.eq(hlo.abs_(y), math.inf)
    return hlo.select(is_infinite, math.inf, hlo.sqrt(a * a + b * b) / scale)


@elementwise(COSINE)
def direction_cosine(x: Value, y: Value) -> Value:
    return x / hypot(x, y)


@elementwise(LORENTZIAN)
def lorentzian(x: Value) -> Value:
    return 1 / (1 + x * x)


@elementwise(ONE_MINUS_SQUARE)
def one_minus_square(x: Value) -> Value:
    return (1 - x) * (1 + x)


@elementwise(SECH_SQUARED)
def sech_squared(x: Value) -> Value:
    tail = hlo.exponential(-2 * hlo.abs_(x))
    return 4 * tail / ((1 + tail) * (1 + tail))


@elementwise(BESSEL)
def bessel(x: Value, *, order: int, derivative: int, scaled: bool) -> Value:
    """A derivative of I0 or I1, or of that times `exp(-abs(x))`.

    Both series are differentiated term by term in exact arithmetic, so no order costs more.
    """
    size = hlo.abs_(x)
    is_near = size < _ASYMPTOTIC_FROM
    near, far = hlo.minimum(size, _ASYMPTOTIC_FROM), hlo.maximum(size, _ASYMPTOTIC_FROM)
    power, asymptotic = _bessel_series(order, derivative, scaled)
    is_odd = (order + derivative) % 2
    beyond = polynomial(1 / far, asymptotic) / hlo.sqrt(2 * math.pi * far)
    if scaled:
        within = polynomial(near * 0.125, power) * hlo.exponential(-2 * near)
    else:
        within = polynomial(near * near * 0.015625, power[is_odd::2])
        within = within * near * 0.125 if is_odd else within
        growth = hlo.exponential(0.5 * far)
        beyond = hlo.select(hlo.eq(far, math.inf), math.nan, beyond * growth * growth)
    found = hlo.select(is_near, within, beyond)
    if not is_odd:
        return found
    return found * hlo.sign(x) if scaled and not order else hlo.select(x < 0, -found, found)


@functools.cache
def _bessel_series(order: int, derivative: int, scaled: bool) -> tuple[list[float], list[float]]:
    """Coefficients in `x / 8` and in `1 / x`.

    The scaled power series is Kummer's, that of `exp(x) I(x)`, whose terms have one sign.
    """
    count = (130 if scaled else 90) + derivative
    power, asymptotic = [Fraction(0)] * count, [Fraction(1)]
    term = Fraction(1, 2**order)
    for k in range((count - order) // (1 if scaled else 2)):
        power[order + k * (1 if scaled else 2)] = term
        if scaled:
            term *= Fraction(2 * (order + k) + 1, (2 * order + 1 + k) * (k + 1))
        else:
            term /= 4 * (k + 1) * (k + 1 + order)
    for k in range(1, 26):
        asymptotic.append(asymptotic[-1] * Fraction((2 * k - 1) ** 2 - 4 * order, 8 * k))
    for _ in range(derivative):
        power = [(k + 1) * power[k + 1] - 2 * scaled * power[k] for k in range(len(power) - 1)]
        lower = [Fraction(0), *(-(k + Fraction(1, 2)) * c for k, c in enumerate(asymptotic))]
        padded = [*asymptotic, Fraction(0)]
        asymptotic = [b if scaled else a + b for a, b in zip(padded, lower, strict=True)]
    return [float(c * 8**k) for k, c in enumerate(power)], list(map(float, asymptotic))
