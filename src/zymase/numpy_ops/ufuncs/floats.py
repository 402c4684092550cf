"""Ufuncs on the representation of floats: signs, classes, exponents and neighbours."""

import ml_dtypes
import numpy as np

from zymase import hlo
from zymase.hlo import Value
from zymase.numpy_ops.ufuncs.calls import kernel


def bits_of(x: Value) -> Value:
    return hlo.bitcast_convert(x, f"i{x.dtype.itemsize}")


def parts(x: Value) -> tuple[Value, Value]:
    return hlo.real(x), hlo.imag(x)


@kernel(np.isnan, widen=False)
def isnan(x: Value) -> Value:
    return hlo.is_nan(x) if hlo.is_inexact(x.dtype) else hlo.full(x.shape, False, bool)


@kernel(np.isinf, widen=False)
def isinf(x: Value) -> Value:
    if hlo.is_complex(x.dtype):
        return isinf(hlo.real(x)) | isinf(hlo.imag(x))
    return hlo.eq(hlo.abs_(x), np.inf) if hlo.is_float(x.dtype) else hlo.full(x.shape, False, bool)


@kernel(np.isfinite, widen=False)
def isfinite(x: Value) -> Value:
    if hlo.is_complex(x.dtype):
        return isfinite(hlo.real(x)) & isfinite(hlo.imag(x))
    return hlo.is_finite(x) if hlo.is_float(x.dtype) else hlo.full(x.shape, True, bool)


@kernel(np.signbit, widen=False)
def signbit(x: Value) -> Value:
    return bits_of(x) < 0


@kernel(np.copysign, widen=False)
def copysign(x: Value, y: Value) -> Value:
    return hlo.select(signbit(x) ^ signbit(y), -x, x)


@kernel(np.nextafter, widen=False)
def _nextafter(x: Value, y: Value) -> Value:
    return hlo.chlo("next_after", x, y)


@kernel(np.spacing, widen=False)
def _spacing(x: Value) -> Value:
    x = hlo.stop_gradient(x)
    away = hlo.full_like(x, np.inf)
    if x.dtype != np.float16:  # NumPy's float16 alone always steps upward.
        away = hlo.select(x < 0, -away, away)
    return hlo.select(hlo.is_finite(x), _nextafter(x, away) - x, np.nan)


def _power_of_two(exponent: Value, like: Value) -> Value:
    info = ml_dtypes.finfo(like.dtype)
    biased = hlo.convert(exponent, f"i{like.dtype.itemsize}") + (info.maxexp - 1)
    return hlo.bitcast_convert(hlo.shift_left(biased, info.nmant), like.dtype)


@kernel(np.ldexp)
def _ldexp(x: Value, exponent: Value) -> Value:
    # Three normal factors reach from the smallest float to the largest.
    reach = ml_dtypes.finfo(x.dtype).maxexp - 2
    for _ in range(3):
        step = hlo.clamp(-reach, exponent, reach)
        x, exponent = x * _power_of_two(step, x), exponent - step
    return x


@kernel(np.frexp)
def frexp(x: Value) -> tuple[Value, Value]:
    info = ml_dtypes.finfo(x.dtype)
    biased = hlo.shift_right_logical(bits_of(hlo.abs_(x)), info.nmant)
    exponent = hlo.select(hlo.is_finite(x) & hlo.ne(x, 0), biased - (info.maxexp - 2), 0)
    return _ldexp(x, -exponent), exponent


@kernel(np.trunc, widen=False)
def trunc(x: Value) -> Value:
    return hlo.select(x < 0, hlo.ceil(x), hlo.floor(x)) if hlo.is_float(x.dtype) else x


kernel(np.floor, widen=False)(lambda x: hlo.floor(x) if hlo.is_float(x.dtype) else x)
kernel(np.ceil, widen=False)(lambda x: hlo.ceil(x) if hlo.is_float(x.dtype) else x)


@kernel(np.rint)
def _rint(x: Value) -> Value:
    if hlo.is_complex(x.dtype):
        return hlo.complex_(*map(_rint, parts(x)))
    return hlo.round_nearest_even(x)


def zero_signed_as(x: Value, sign: Value) -> Value:
    """`x`, with the sign of `sign` where it is 0. Unlike `copysign`, its slope is always 1."""
    return hlo.select(signbit(sign), -(-x + 0), x + 0)


@kernel(np.modf)
def _modf(x: Value) -> tuple[Value, Value]:
    whole = trunc(x)
    return zero_signed_as(hlo.select(isinf(x), 0, x - whole), x), whole
