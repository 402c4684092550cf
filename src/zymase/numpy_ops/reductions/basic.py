"""`np.sum`, `prod`, `max`, `min`, `any`, `all`, `argmax`, `argmin`, `cumsum` and their kin."""

from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Value
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import NO_VALUE, axis_index, into_out, refuse_none
from zymase.numpy_ops.manipulation.reshaping import on_axis
from zymase.numpy_ops.ufuncs.floats import isnan
from zymase.numpy_ops.ufuncs.methods import accumulate, axes_of, flattened, reduce, reduced
from zymase.tracing import as_array, implements, new_array, shape_of, static, value_of, wrap
from zymase.tracing.arrays.annotations import Axes, DTypeArg, Mask, Operand, Out

_BLOCK = 8192


@variants(np.sum, np.ndarray.sum, given=np.add)
@variants(np.prod, np.ndarray.prod, given=np.multiply)
def _total(
    ufunc: np.ufunc,
    /,
    a: Operand,
    axis: Axes = None,
    dtype: DTypeArg = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Operand = NO_VALUE,
    where: Mask = True,
) -> Any:
    return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


@variants(np.max, np.amax, np.ndarray.max, given=np.maximum)
@variants(np.min, np.amin, np.ndarray.min, given=np.minimum)
def _extreme(
    ufunc: np.ufunc,
    /,
    a: Operand,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Operand = NO_VALUE,
    where: Mask = True,
) -> Any:
    return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _minmax(
    a: Operand,
    axis: Axes = None,
    out: tuple[Out, Out] | None = None,
    keepdims: bool = False,
    initial: Operand = NO_VALUE,
    where: Mask = True,
) -> tuple[Any, ...]:
    initials = initial if isinstance(initial, tuple) else (initial, initial)
    halves = zip((np.minimum, np.maximum), out or (None, None), initials, strict=True)
    return tuple(
        _extreme(ufunc, a, axis, to, keepdims, first, where) for ufunc, to, first in halves
    )


if hasattr(np, "minmax"):  # Since NumPy 2.6.
    implements(np.minmax)(_minmax)


@variants(np.any, np.ndarray.any, given=np.logical_or)
@variants(np.all, np.ndarray.all, given=np.logical_and)
def _truth(
    ufunc: np.ufunc,
    /,
    a: Operand,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: Mask = True,
) -> Any:
    return reduce(ufunc, a, axis, bool, out, keepdims, NO_VALUE, where)


@variants(np.argmax, np.ndarray.argmax, given=np.maximum)
@variants(np.argmin, np.ndarray.argmin, given=np.minimum)
def _position(
    ufunc: np.ufunc,
    /,
    a: Operand,
    axis: int | None = None,
    out: Out = None,
    *,
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    axes = axes_of(axis if axis is None else axis_index(axis, max(a.ndim, 1)), a.ndim)
    rows = flattened(value_of(a), axes)
    refuse_none(rows.shape[-1], f"attempt to get arg{ufunc.__name__[:3]} of an empty sequence")
    if type(rows.size) is int and rows.size == rows.shape[-1] >= 4 * _BLOCK:
        flat = hlo.reshape(rows, (rows.size,))
        first = hlo.reshape(_first_by_blocks(ufunc, flat), rows.shape[:-1])
    else:
        first = _first_extreme(ufunc, rows)
    return into_out(reduced(first, new_array(value_of(a)), axes, keepdims), out)


def _extremes(ufunc: np.ufunc, rows: Value) -> Value:
    return value_of(reduce(ufunc, wrap(rows), -1, keepdims=True))


def _first_extreme(ufunc: np.ufunc, rows: Value) -> Value:
    """Two plain reductions vectorise, where one over pairs does not."""
    length, last = rows.shape[-1], rows.ndim - 1
    found = hlo.eq(rows, hlo.broadcast_to(_extremes(ufunc, rows), rows.shape)) | isnan(rows)
    positions = hlo.iota(
        rows.shape, last, np.int32 if hlo.dims.highest(length) < 2**31 else np.int64
    )
    return hlo.convert(hlo.reduce_min(hlo.select(found, positions, length - 1), [last]), np.intp)


def _first_by_blocks(ufunc: np.ufunc, x: Value) -> Value:
    """One pass finds the block, and only that is searched. The last overlaps the one before."""
    count, last = (x.size - 1) // _BLOCK, x.size - _BLOCK
    blocks = hlo.reshape(hlo.slice_(x, [0], [count * _BLOCK]), (count, _BLOCK))
    bests = hlo.reshape(_extremes(ufunc, blocks), (count,))
    bests = hlo.concatenate([bests, _extremes(ufunc, hlo.slice_(x, [last], [x.size]))], 0)
    start = hlo.minimum(_first_extreme(ufunc, bests) * _BLOCK, last)
    return start + _first_extreme(ufunc, hlo.dynamic_slice(x, [start], [_BLOCK]))


@variants(np.cumsum, np.ndarray.cumsum, given=np.add)
@variants(np.cumprod, np.ndarray.cumprod, given=np.multiply)
def _running(
    ufunc: np.ufunc, /, a: Operand, axis: int | None = None, dtype: DTypeArg = None, out: Out = None
) -> Any:
    return accumulate(ufunc, *on_axis(a, axis), dtype, out)


@variants(np.cumulative_sum, given=np.add)
@variants(np.cumulative_prod, given=np.multiply)
def _running_from_identity(
    ufunc: np.ufunc,
    x: Operand,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeArg = None,
    out: Out = None,
    include_initial: bool = False,
) -> Any:
    if axis is None and len(shape_of(x)) > 1:
        raise ValueError(
            "For arrays which have more than one dimension ``axis`` argument is required."
        )
    if not static(include_initial):
        return _running(ufunc, x, axis, dtype, out)
    value = value_of(_running(ufunc, x, axis, dtype))
    low = np.arange(value.ndim) == axis_index(0 if axis is None else axis, value.ndim)
    return into_out(wrap(hlo.pad(value, ufunc.identity, low, [0] * value.ndim)), out, "unsafe")


@implements(np.ptp)
def _ptp(
    a: Operand, axis: Axes = None, out: hlo.Array | None = None, keepdims: bool = False
) -> Any:
    high, low = (_extreme(ufunc, a, axis, None, keepdims) for ufunc in (np.maximum, np.minimum))
    return np.subtract(high, low, out=out)


@implements(np.count_nonzero)
def _count_nonzero(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return _total(np.add, wrap(value_of(a, bool), [a]), axis, np.intp, None, keepdims)
