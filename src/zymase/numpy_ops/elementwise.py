"""Elementwise functions that are no ufuncs, such as `np.round`, `np.isclose` and `np.packbits`."""

import functools
import math
import operator
from typing import Any, Literal

import ml_dtypes
import numpy as np

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.hlo.composites import slopes
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import converted, into_out
from zymase.numpy_ops.common.dummies import tiny_dummy
from zymase.numpy_ops.manipulation.reshaping import on_axis
from zymase.numpy_ops.ufuncs.calls import broadcast_shape, widened
from zymase.tracing import (
    TracedArray,
    as_array,
    as_python_number,
    assign,
    dtype_of,
    implements,
    is_weak,
    new_array,
    shape_of,
    sizes,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import AnyArray, Operand, Out

BitOrder = Literal["big", "little"]


def _operand(x: Operand) -> Any:
    """`x` as something with NumPy's operators. A Python number stays weak."""
    return x if is_weak(x) else as_array(x)


@implements(np.round, np.around, np.ndarray.round)
def _round(a: Operand, decimals: int = 0, out: Out = None) -> Any:
    a, decimals = as_array(a), operator.index(decimals)
    dtype = np.round(tiny_dummy(a), decimals).dtype
    if hlo.is_complex(dtype):
        parts = (value_of(_round(part, decimals)) for part in (a.real, a.imag))
        return into_out(wrap(hlo.complex_(*parts), [a]), out)
    result: AnyArray = a
    factor = math.prod([10.0] * abs(decimals))
    if decimals < 0:
        result = np.rint(a / factor) * factor
    elif not hlo.is_integer(dtype):
        result = np.rint(a * factor) / factor if decimals else np.rint(a)
    return into_out(converted(result, dtype), out)


@implements(np.fix)
def _fix(x: Operand, out: hlo.Array | None = None) -> AnyArray:
    return np.trunc(as_array(x), out=out)


@implements(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(a: TracedArray, out: hlo.Array | None = None, /) -> AnyArray:
    return np.conjugate(a, out) if hlo.is_complex(a.dtype) else into_out(a, out, "unsafe")


@implements(np.nan_to_num)
def _nan_to_num(
    x: Operand,
    copy: bool = True,
    nan: Operand = 0.0,
    posinf: Operand | None = None,
    neginf: Operand | None = None,
) -> AnyArray:
    x = as_array(x)
    result = x.copy("K") if static(copy) or not isinstance(x, np.ndarray) else x
    result = result if isinstance(result, np.ndarray) else result[...]
    if hlo.is_inexact(x.dtype):
        largest = float(ml_dtypes.finfo(x.dtype).max)
        fills = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
        for part in (result.real, result.imag) if hlo.is_complex(x.dtype) else (result,):
            masks = np.isnan(part), part == np.inf, part == -np.inf
            for mask, fill in zip(masks, fills, strict=True):
                assign(part, np.where(mask, converted(fill, part.dtype), part))
    return result if result.ndim else result[()]


@implements(np.isclose)
def _isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> TracedArray:
    a, b, rtol, atol = map(_operand, (a, b, rtol, atol))
    if not hlo.is_inexact(dtype_of(b)):
        b = b + 0.0
    close = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | np.equal(a, b)
    return as_array(close | (np.isnan(a) & np.isnan(b)) if static(equal_nan) else close)


@implements(np.allclose)
def _allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Any:
    return as_python_number(np.all(_isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def _array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> Any:
    first, second = shape_of(a1), shape_of(a2)
    alike = [
        n == m or sizes.as_number(n) == sizes.as_number(m)
        for n, m in zip(first, second, strict=False)
    ]
    if len(first) != len(second) or any(x is False for x in alike):
        return False
    a1, a2 = (wrap(hlo.resize(value_of(a), first)) for a in (a1, a2))
    same = (a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if static(equal_nan) else a1 == a2
    return as_python_number(functools.reduce(operator.and_, alike, np.all(same)))


@implements(np.array_equiv)
def _array_equiv(a1: Operand, a2: Operand) -> Any:
    try:
        shape = broadcast_shape(a1, a2)
    except ValueError:
        return False
    return _array_equal(np.broadcast_to(as_array(a1), shape), np.broadcast_to(as_array(a2), shape))


@implements(np.sinc)
def _sinc(x: Operand) -> TracedArray:
    x = converted(x, dtype_of(x) if hlo.is_inexact(dtype_of(x)) else float)
    angle = widened(value_of(x)) * math.pi
    # Near 0 the derivatives of the quotient cancel to nothing, and those of the series do not.
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)]
    series = slopes.polynomial(angle * angle, terms)
    value = hlo.select(hlo.abs_(angle) < 0.5, series, hlo.sine(angle) / angle)
    return wrap(hlo.convert(value, x.dtype), [x])


with np.errstate(all="ignore"):
    _I0_KEEPS_RANGE = bool(np.isfinite(np.i0(710.0)))  # Before NumPy 2.6 it overflows with `exp`.


@implements(np.i0)
def _i0(x: Operand) -> TracedArray:
    dtype = np.i0(tiny_dummy(x)).dtype
    wide = widened(value_of(x, dtype))
    value = slopes.bessel(hlo.convert(wide, np.float64), order=0, derivative=0, scaled=False)
    growth = hlo.exponential(hlo.abs_(wide) * (0.5 if _I0_KEEPS_RANGE else 1))
    overflows = ~hlo.is_finite(growth) & (hlo.is_finite(wide) | _I0_KEEPS_RANGE)
    value = hlo.select(overflows, growth, hlo.convert(value, wide.dtype))
    return new_array(hlo.convert(value, dtype))


@implements(np.iscomplex)
def _iscomplex(x: Operand) -> Any:
    return np.imag(wrap(value_of(x))) != 0


@variants(np.isposinf, given=np.inf)
@variants(np.isneginf, given=-np.inf)
def _is_infinity(infinity: float, /, x: Operand, out: hlo.Array | None = None) -> AnyArray:
    np.isposinf(tiny_dummy(x))
    return np.equal(as_array(x), infinity, out=out)


@implements(np.real_if_close)
def _real_if_close(a: Operand, tol: Operand = 100) -> AnyArray:
    if hlo.is_complex(dtype_of(a)):
        raise UnsupportedError(
            "the dtype of np.real_if_close depends on the values of a complex array. Use np.real."
        )
    return a if isinstance(a, np.ndarray) else new_array(value_of(a))


def _bit_axis(a: Any, axis: int | None, bitorder: str) -> tuple[Any, int, hlo.Array]:
    """`a` with `axis` last, that axis, and the place in a byte of each of eight bits."""
    a, axis = on_axis(a, axis)
    places = np.arange(8, dtype=np.uint8)
    return np.moveaxis(a, axis, -1), axis, places if bitorder.startswith("l") else places[::-1]


def _resized(bits: AnyArray, length: int) -> Any:
    padding = np.zeros((*bits.shape[:-1], max(length - bits.shape[-1], 0)), bits.dtype)
    return np.concatenate([bits[..., :length], padding], -1)


@implements(np.packbits)
def _packbits(a: Operand, /, axis: int | None = None, bitorder: BitOrder = "big") -> Any:
    np.packbits(tiny_dummy(a), static(axis), bitorder=bitorder)
    a, axis, places = _bit_axis(a, axis, bitorder)
    count = -(-a.shape[-1] // 8)
    bits = _resized(a != 0, 8 * count).reshape(*a.shape[:-1], count, 8)
    return np.moveaxis((bits << places).sum(-1, np.uint8), -1, axis).copy()


@implements(np.unpackbits)
def _unpackbits(
    a: Operand, /, axis: int | None = None, count: int | None = None, bitorder: BitOrder = "big"
) -> Any:
    np.unpackbits(tiny_dummy(a), static(axis), bitorder=bitorder)
    a, axis, places = _bit_axis(a, axis, bitorder)
    total = 8 * a.shape[-1]
    count = total if count is None else operator.index(count)
    if count < -total:
        raise ValueError("-count larger than number of elements")
    bits = ((a[..., None] >> places) & 1).reshape(*a.shape[:-1], total)
    return np.moveaxis(_resized(bits, total + count if count < 0 else count), -1, axis).copy()
