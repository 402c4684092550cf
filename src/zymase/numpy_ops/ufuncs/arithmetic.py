"""Ufuncs of arithmetic: sums, products, quotients, remainders and powers."""

from __future__ import annotations

import numpy as np

from zymase import hlo
from zymase.hlo import Value
from zymase.hlo.composites.slopes import hypot
from zymase.hlo.composites.special import first_of
from zymase.numpy_ops.ufuncs.calls import kernel
from zymase.numpy_ops.ufuncs.floats import copysign, isinf, parts, zero_signed_as
from zymase.numpy_ops.ufuncs.transcendental import sqrt
from zymase.tracing import check

_LONGEST_PRODUCT = 16
"""The rounding error of a power made of products grows with its exponent."""

kernel(np.add, widen=False)(lambda x, y: x | y if x.dtype == hlo.BOOL else x + y)
kernel(np.multiply, widen=False)(lambda x, y: x & y if x.dtype == hlo.BOOL else x * y)
kernel(np.subtract, widen=False)(hlo.subtract)
kernel(np.negative, widen=False)(hlo.negate)
kernel(np.positive, widen=False)(lambda x: x)
kernel(np.conjugate, widen=False)(hlo.conj)
kernel(np.square, widen=False)(lambda x: x * x)


@kernel(np.divide, widen=False)
def _divide(x: Value, y: Value) -> Value:
    """NumPy takes no notice of the signs of a complex zero."""
    return x / (hlo.select(hlo.eq(y, 0), 0, y) if hlo.is_complex(y.dtype) else y)


@kernel(np.absolute, np.fabs, widen=False)
def absolute(x: Value) -> Value:
    if hlo.is_complex(x.dtype):
        return hypot(hlo.real(x), hlo.imag(x))
    return x if x.dtype.kind in "bu" else hlo.abs_(x)


kernel(np.bitwise_count)(lambda x: hlo.popcnt(absolute(x)))


@kernel(np.sign, widen=False)
def _sign(x: Value) -> Value:
    if x.dtype.kind == "u":
        return hlo.minimum(x, 1)
    if not hlo.is_complex(x.dtype):
        return hlo.select(hlo.eq(x, 0), 0, hlo.sign(x))
    a, b = parts(x)
    on_axis = hlo.complex_(*(hlo.select(isinf(part), hlo.sign(part), 0) for part in (a, b)))
    return hlo.select(isinf(a) ^ isinf(b), on_axis, hlo.sign(x))


@kernel(np.reciprocal, widen=False)
def _reciprocal(x: Value) -> Value:
    return _truncated(hlo.full_like(x, 1), x)[0] if hlo.is_integer(x.dtype) else 1 / x


def _truncated(x: Value, y: Value) -> tuple[Value, Value]:
    """C's quotient and remainder of integers, but both 0 where the divisor is."""
    if y.splat is not None and y.splat != 0:
        return x / y, hlo.remainder(x, y)
    by_zero = hlo.eq(y, 0)
    return hlo.select(by_zero, 0, x / y), hlo.select(by_zero, 0, hlo.remainder(x, y))


@kernel(np.fmod)
def _fmod(x: Value, y: Value) -> Value:
    return _truncated(x, y)[1] if hlo.is_integer(x.dtype) else hlo.remainder(x, y)


@kernel(np.divmod)
def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    if x.dtype.kind == "u":
        return _truncated(x, y)
    rest = _fmod(x, y)
    overshot = hlo.ne(rest, 0) & ((rest < 0) ^ (y < 0))
    remainder = hlo.select(overshot, rest + y, rest)
    if hlo.is_integer(x.dtype):
        return _truncated(x, y)[0] - hlo.convert(overshot, x.dtype), remainder
    quotient = hlo.round_nearest_even((x - rest) / y) - hlo.convert(overshot, x.dtype)
    plain = hlo.stop_gradient(x / y)
    quotient = hlo.select(hlo.eq(y, 0), plain, copysign(quotient, plain))
    return quotient, zero_signed_as(remainder, y)


kernel(np.floor_divide)(lambda x, y: _divmod(x, y)[0])
kernel(np.remainder)(lambda x, y: _divmod(x, y)[1])


@kernel(np.gcd)
def _gcd(x: Value, y: Value) -> Value:
    def unfinished(a: Value, b: Value) -> Value:
        return hlo.reduce_any(hlo.ne(b, 0), range(b.ndim))

    def step(a: Value, b: Value) -> list[Value]:
        return [hlo.select(hlo.eq(b, 0), a, b), _fmod(a, b)]

    start = [hlo.convert(absolute(v), f"u{x.dtype.itemsize}") for v in (x, y)]
    return hlo.convert(hlo.while_(unfinished, step, start)[0], x.dtype)


@kernel(np.lcm)
def _lcm(x: Value, y: Value) -> Value:
    return _truncated(absolute(x), _gcd(x, y))[0] * absolute(y)


def _product_of(x: Value, count: int) -> Value:
    if count < 2:
        return x if count else hlo.full_like(x, 1)
    half = _product_of(x, count // 2)
    return half * half * x if count % 2 else half * half


def _by_squaring(x: Value, exponent: Value, bits: int) -> Value:
    result = hlo.full_like(x, 1)
    for bit in range(bits):
        chosen = hlo.ne(hlo.shift_right_logical(exponent, bit) & 1, 0)
        result, x = hlo.select(chosen, result * x, result), x * x
    return result


def _negative_power() -> Exception:
    return ValueError("Integers to negative integer powers are not allowed.")


def _integer_power(x: Value, y: Value) -> Value:
    if y.splat is not None:
        if y.splat < 0 and y.size:
            raise _negative_power()
        return _product_of(x, int(y.splat))
    if y.dtype.kind == "i":
        check(y < 0, _negative_power)
    return _by_squaring(x, y, 8 * y.dtype.itemsize)


def _complex_power(x: Value, y: Value) -> Value:
    """XLA's own overflows on the way to results that are in range."""
    vanishing = hlo.select(hlo.real(y) > 0, hlo.zeros_like(x), complex(np.nan, np.nan))
    whole = [(hlo.eq(y, n), _product_of(x, n)) for n in range(3)]  # These have derivatives at 0.
    of_zero = first_of(*whole, otherwise=vanishing)
    return hlo.select(hlo.eq(x, 0), of_zero, hlo.exponential(y * hlo.log(x)))


@kernel(np.power, np.float_power)
def _power(x: Value, y: Value) -> Value:
    if hlo.is_integer(x.dtype):
        return _integer_power(x, y)
    exponent = y.splat
    if exponent is not None and exponent in range(-_LONGEST_PRODUCT, _LONGEST_PRODUCT + 1):
        count = int(exponent.real)
        return _product_of(1 / x if count < 0 else x, abs(count))
    if exponent == 0.5:
        return sqrt(x)
    return _complex_power(x, y) if hlo.is_complex(x.dtype) else x**y


kernel(np.hypot)(hypot)
