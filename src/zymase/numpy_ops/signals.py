"""Sampled signals: `np.gradient`, `np.unwrap`, `np.interp`, `np.convolve`."""

import functools
from typing import Any, Literal

import numpy as np

from zymase import hlo
from zymase.hlo import Value
from zymase.numpy_ops.common.arguments import (
    as_vector,
    axes_or_all,
    axis_index,
    converted,
    raise_if,
    refuse_none,
)
from zymase.numpy_ops.common.dummies import tiny_dummy
from zymase.numpy_ops.common.selection import along, gather_last
from zymase.numpy_ops.sorting import searchsorted
from zymase.numpy_ops.ufuncs.calls import widened
from zymase.tracing import (
    TracedArray,
    as_array,
    dtype_of,
    implements,
    result_type,
    shape_of,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import AnyArray, Axes, Numeric, Operand

Mode = Literal["full", "same", "valid"]
_MOST_SHIFTS = 32
"""A kernel up to this long is applied as shifted products, which fuse into one loop."""


@implements(np.ediff1d)
def _ediff1d(ary: Operand, to_end: Operand | None = None, to_begin: Operand | None = None) -> Any:
    flat = as_array(ary).reshape(-1)
    given = to_begin, flat[1:] - flat[:-1], to_end
    pieces = [as_array(piece).reshape(-1) for piece in given if piece is not None]
    return np.concatenate(pieces, dtype=flat.dtype, casting="same_kind")


def _slopes(f: AnyArray, spacing: Numeric, edge_order: int) -> Any:
    """The gradient along the last axis."""
    length = f.shape[-1]
    if length <= edge_order:
        raise ValueError(f"a gradient of edge_order {edge_order} needs {edge_order + 1} elements")
    if shape_of(spacing) not in ((), (length,)):
        raise ValueError("distances must be scalars, or 1d and as long as their dimension")
    if shape_of(spacing):
        steps: Any = np.diff(
            converted(spacing, None if hlo.is_inexact(dtype_of(spacing)) else float)
        )
        before, after = steps[:-1], steps[1:]
        ends = (steps[0], steps[1:2]), (steps[-1], steps[-2:-1])
        rates = np.diff(f) / steps
        inner = (rates[..., :-1] * after + rates[..., 1:] * before) / (before + after)
    else:
        ends = (1, 1), (1, 1)
        rates = np.diff(f) / spacing
        inner = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
    first, last = rates[..., :1], rates[..., -1:]
    if edge_order == 2:  # The slope of the parabola through three points, at the outermost.
        first, last = (
            rate + (rate - next_rate) * (step / (step + next_step))
            for rate, next_rate, (step, next_step) in zip(
                (first, last), (rates[..., 1:2], rates[..., -2:-1]), ends, strict=True
            )
        )
    return converted(np.concatenate([first, inner, last], -1), f.dtype)


@implements(np.gradient)
def _gradient(f: Any, *varargs: Numeric, axis: Axes = None, edge_order: int = 1) -> Any:
    f, edge_order = as_array(f), static(edge_order)
    axes = axes_or_all(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not shape_of(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    if f.dtype == hlo.BOOL:
        raise TypeError("numpy boolean subtract, the `-` operator, is not supported")
    f = converted(f, float) if hlo.is_integer(f.dtype) else f
    results = tuple(
        wrap(value_of(np.moveaxis(_slopes(np.moveaxis(f, i, -1), dx, edge_order), -1, i)), [f])
        for i, dx in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


@implements(np.unwrap)
def _unwrap(
    p: Operand, discont: Numeric | None = None, axis: int = -1, *, period: Numeric = 2 * np.pi
) -> AnyArray:
    p = as_array(p)
    steps, axis = np.diff(p, axis=axis), axis_index(axis, p.ndim)
    dtype = result_type(steps, period)
    half = period // 2 if hlo.is_integer(dtype) else period / 2
    wrapped = np.mod(steps + half, period) - half
    wrapped = np.where((wrapped == -half) & (2 * half == period) & (steps > 0), half, wrapped)
    is_small = abs(steps) < (period / 2 if discont is None else discont)
    later = p[along(axis, slice(1, None))] + np.cumsum(np.where(is_small, 0, wrapped - steps), axis)
    return np.concatenate([p[along(axis, slice(0, 1))], later], axis, dtype=dtype, casting="unsafe")


@implements(np.interp)
def _interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Operand | None = None,
    right: Operand | None = None,
    period: Numeric | None = None,
) -> TracedArray:
    dtype = np.interp(tiny_dummy(x), tiny_dummy(xp), tiny_dummy(fp)).dtype
    if shape_of(xp) != shape_of(fp):
        raise ValueError("fp and xp are not of the same length.")
    x, xp, fp = converted(x, float), converted(xp, float), converted(fp, dtype)
    if not xp.size:
        return converted(x, dtype)
    if hlo.dims.lowest(xp.size) == 0:
        refuse_none(xp.size - hlo.dims.minimum(x.size, 1) + 1, "array of sample points is empty")
    if period is not None:
        raise_if(period == 0, "period must be a non-zero value")
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp, fp = x % period, gather_last(xp % period, order), gather_last(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    result = _between(x, xp, fp) if xp.size != 1 else fp[0]
    result = np.where(x < xp[0], fp[0] if left is None else left, result)
    return converted(np.where(x > xp[-1], fp[-1] if right is None else right, result), dtype)


def _between(x: TracedArray, xp: AnyArray, fp: AnyArray) -> AnyArray:
    index = np.clip(searchsorted(xp, x, "right") - 1, 0, hlo.dims.maximum(xp.size - 2, 0))
    x0, x1, f0, f1 = (gather_last(table, index + i) for table in (xp, fp) for i in (0, 1))
    slope = (f1 - f0) / np.where(x0 == x1, 1, x1 - x0)
    from_start, from_end = f0 + slope * (x - x0), f1 + slope * (x - x1)
    result = np.where((x == x1) | np.isnan(from_start), from_end, from_start)
    # Beside an infinite or NaN sample, a point on a sample or on a level stretch keeps its value.
    level = np.where((x == x0) | ((f0 == f1) & ~np.isnan(x)), f0, result)
    is_undefined = np.isnan(result) | ((x == x0) & np.isinf(slope))
    return np.where(is_undefined, np.where(x == x1, f1, level), result)


def _slide(signal: Value, taps: Value, padding: tuple[int, int]) -> Value:
    """The dot product of `taps` with each window of the padded signal."""
    if taps.size > _MOST_SHIFTS:
        dims = hlo.ConvDims(0, 2, (1,), 1, 2, (0,), 0, 2, (1,))
        operands = hlo.reshape(signal, (1, signal.size, 1)), hlo.reshape(taps, (taps.size, 1, 1))
        result = hlo.convolution(*operands, dims, padding=(padding,))
        return hlo.reshape(result, (result.size,))
    before, after = padding
    terms = []
    for i in range(taps.size):  # Padding the products keeps an infinite tap from meeting zeros.
        low, high = before - i, after - (taps.size - 1 - i)
        part = hlo.slice_axis(signal, 0, max(-low, 0), signal.size - max(-high, 0))
        tap = hlo.reshape(hlo.slice_axis(taps, 0, i, i + 1), ())
        terms.append(hlo.pad(part * tap, 0, [max(low, 0)], [max(high, 0)]))
    return functools.reduce(hlo.add, terms)


def _sliding_products(a: Operand, v: Operand, mode: Mode, convolve: bool) -> TracedArray:
    dtype = (np.convolve if convolve else np.correlate)(tiny_dummy(a), tiny_dummy(v), mode).dtype
    working = np.int32 if dtype == hlo.BOOL else dtype
    signal, taps = (widened(value_of(as_vector(x), working)) for x in (a, v))
    taps = taps if convolve else hlo.conj(taps)
    swapped = taps.size > signal.size
    signal, taps = (taps, signal) if swapped else (signal, taps)
    reach = taps.size - 1
    paddings = {1: (0, 0), 2: (taps.size // 2, reach // 2), 3: (reach, reach)}
    padding = paddings[len(np.correlate([0, 0], [0, 0], mode))]  # NumPy has many spellings.
    result = _slide(signal, hlo.reverse(taps, [0]) if convolve else taps, padding)
    result = hlo.reverse(result, [0]) if swapped and not convolve else result
    return wrap(hlo.convert(result, dtype))


@implements(np.convolve)
def convolve(a: Operand, v: Operand, mode: Mode = "full") -> TracedArray:
    return _sliding_products(a, v, mode, convolve=True)


@implements(np.correlate)
def _correlate(a: Operand, v: Operand, mode: Mode = "valid") -> TracedArray:
    return _sliding_products(a, v, mode, convolve=False)
