"""Ufuncs of roots, exponentials, logarithms and trigonometry."""

import functools
import math
from collections.abc import Callable

import numpy as np

from zymase import hlo
from zymase.hlo import Value
from zymase.hlo.composites.cumulative import COMBINERS
from zymase.hlo.composites.stacking import surrogate
from zymase.numpy_ops.ufuncs.calls import kernel
from zymase.numpy_ops.ufuncs.floats import bits_of, isinf, parts, signbit

_LOG10_OF_2 = 0.301025390625, 4.605038981195214e-06
"""In parts. The first has an exact product with any exponent."""

for _ufunc, _op in (
    (np.exp, hlo.exponential),
    (np.expm1, hlo.exponential_minus_one),
    (np.log, hlo.log),
    (np.log1p, hlo.log_plus_one),
    (np.tan, hlo.tan),
    (np.tanh, hlo.tanh),
    (np.arctan2, hlo.atan2),
):
    kernel(_ufunc, widen=False)(_op)


def _hyperbolic(name: str, x: Value) -> Value:
    """CHLO's formulas lose digits as a complex operand shrinks."""
    if not hlo.is_complex(x.dtype):
        return hlo.chlo(name, x)
    (a, b), other = parts(x), "cosh" if name == "sinh" else "sinh"
    real, factor = hlo.chlo(name, a) * hlo.cosine(b), hlo.chlo(other, a)
    return hlo.complex_(real, hlo.select(isinf(factor) & hlo.eq(b, 0), b, factor * hlo.sine(b)))


def _swapped(z: Value) -> Value:
    return hlo.complex_(hlo.imag(z), hlo.real(z))


kernel(np.sinh)(functools.partial(_hyperbolic, "sinh"))
kernel(np.cosh)(functools.partial(_hyperbolic, "cosh"))


@kernel(np.sin, widen=False)
def _sin(x: Value) -> Value:
    return _swapped(_hyperbolic("sinh", _swapped(x))) if hlo.is_complex(x.dtype) else hlo.sine(x)


@kernel(np.cos, widen=False)
def _cos(x: Value) -> Value:
    return hlo.conj(_hyperbolic("cosh", _swapped(x))) if hlo.is_complex(x.dtype) else hlo.cosine(x)


def _across_cut(op: Callable[[Value], Value], is_upright: bool, z: Value) -> Value:
    """XLA ignores the sign of a zero part, which says on which side of a branch cut `z` lies."""
    if not hlo.is_complex(z.dtype):
        return op(z)
    is_mirrored = signbit(hlo.real(z) if is_upright else hlo.imag(z))

    def mirror(w: Value) -> Value:
        return hlo.select(is_mirrored, -hlo.conj(w) if is_upright else hlo.conj(w), w)

    return mirror(op(mirror(z)))


sqrt = kernel(np.sqrt, widen=False)(functools.partial(_across_cut, hlo.sqrt, False))
for _name in ("asin", "acos", "atan", "asinh", "acosh"):
    _op = functools.partial(hlo.chlo, _name)
    kernel(getattr(np, _name))(functools.partial(_across_cut, _op, _name in ("atan", "asinh")))


@kernel(np.arctanh)
def _arctanh(x: Value) -> Value:
    if hlo.is_complex(x.dtype):
        return _across_cut(functools.partial(hlo.chlo, "atanh"), False, x)
    value = 0.5 * (hlo.log_plus_one(x) - hlo.log_plus_one(-x))  # Lowering mends these, not CHLO's.
    return surrogate(value, hlo.chlo("atanh", x))


kernel(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
kernel(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
kernel(np.logaddexp)(COMBINERS["logaddexp"][0])


@kernel(np.cbrt)
def _cbrt(x: Value) -> Value:
    """A Newton step makes the roots of whole cubes exact."""
    root = hlo.cbrt(x)
    correction = (x / (root * root) - root) / 3
    return hlo.select(hlo.is_finite(correction), root + correction, root)


@kernel(np.exp2)
def _exp2(x: Value) -> Value:
    if hlo.is_complex(x.dtype):
        return hlo.exponential(_scaled(x, math.log(2)))
    return hlo.power(2, x)


def _scaled(z: Value, factor: float) -> Value:
    """A complex product would turn an infinite part into NaN."""
    return hlo.complex_(hlo.real(z) * factor, hlo.imag(z) * factor)


def _logarithm(base: int, x: Value) -> Value:
    """Exact at the powers of the base, where code often takes a floor or a ceiling."""
    factor = 1 / math.log(base)
    if hlo.is_complex(x.dtype):
        return _scaled(hlo.log(x), factor)
    mantissa, exponent = _about_one(hlo.stop_gradient(x))
    rest = hlo.log(mantissa) * factor
    if base == 10:
        high, low = _LOG10_OF_2
        rest, exponent = rest + exponent * low, exponent * high
    return surrogate(exponent + rest, hlo.log(x) * factor)


def _about_one(x: Value) -> tuple[Value, Value]:
    """`x` as `m * 2**e`, with `m` between the roots of a half and of two if it can be."""
    info, is_regular = np.finfo(x.dtype), (x > 0) & (x < math.inf)
    root = int(np.array(math.sqrt(0.5), x.dtype).view(f"i{x.dtype.itemsize}"))
    is_tiny = x < info.tiny
    moved = bits_of(hlo.select(is_tiny, x * 2.0**64, x)) - root
    mantissa = hlo.bitcast_convert((moved & 2**info.nmant - 1) + root, x.dtype)
    exponent = hlo.convert(
        hlo.convert(hlo.shift_right_arithmetic(moved, info.nmant), np.int32), x.dtype
    )
    exponent = hlo.select(is_tiny, exponent - 64, exponent)
    return hlo.select(is_regular, mantissa, x), hlo.select(is_regular, exponent, 0)


kernel(np.log2)(functools.partial(_logarithm, 2))
kernel(np.log10)(functools.partial(_logarithm, 10))


@kernel(np.logaddexp2)
def _logaddexp2(x: Value, y: Value) -> Value:
    high = hlo.stop_gradient(hlo.maximum(x, y))
    high = hlo.select(hlo.is_finite(high), high, 0)
    gaps = [(v - high) * math.log(2) for v in (x, y)]
    return high + COMBINERS["logaddexp"][0](*gaps) / math.log(2)
