"""The methods of ufuncs: `reduce`, `accumulate`, `reduceat`, `outer` and `at`.

A ufunc whose operands may be combined in any order has a neutral element, and reduces with
StableHLO's `reduce`, which XLA runs in parallel. That element also replaces what `where` leaves
out. Any other, such as `np.subtract`, runs in a loop from left to right.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import DType, Shape, Value
from zymase.hlo.composites.cumulative import COMBINERS, cumulative
from zymase.numpy_ops.common.arguments import (
    NO_VALUE,
    axis_tuple,
    into_out,
    mask_of,
    only_output,
    refuse_none,
)
from zymase.numpy_ops.common.dummies import unit_dummy
from zymase.numpy_ops.common.selection import select
from zymase.numpy_ops.ufuncs.calls import kernel_of, operand_as, widened
from zymase.tracing import (
    TracedArray,
    as_array,
    assign,
    cast,
    destination,
    dtype_of,
    fitted,
    implements,
    is_weak,
    layout_of,
    new_array,
    shape_of,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import Axes, DTypeArg, Mask, Operand, Out

_EXTREMES = (np.maximum, np.minimum)
_IN_ANY_ORDER = (np.add, np.multiply, *_EXTREMES, np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def axes_of(axis: Axes, ndim: int) -> Shape:
    """The axes that a reduction's `axis` names, in order."""
    axis = static(axis)
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if isinstance(axis, list):
        raise TypeError("'list' object cannot be interpreted as an integer")
    return tuple(sorted(axis_tuple(axis, ndim)))


def reduced(value: Value, source: Operand, axes: Shape, keepdims: bool) -> TracedArray:
    """The result of reducing `source` over `axes`, in the memory order that NumPy gives it."""
    shape = shape_of(source)
    kept = hlo.other_axes(len(shape), axes)
    if keepdims is not NO_VALUE and static(keepdims):
        value = hlo.reshape(value, (n if axis in kept else 1 for axis, n in enumerate(shape)))
        kept = tuple(range(len(shape)))
    if value.ndim < 2:
        return wrap(value)
    return new_array(value, [kept.index(a) for a in layout_of(source).memory_order if a in kept])


def flattened(x: Value, axes: Shape) -> Value:
    """`x` with these axes merged into a last one."""
    kept = hlo.other_axes(x.ndim, axes)
    shape = (*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes))
    return hlo.reshape(hlo.transpose(x, (*kept, *axes)), shape)


def _combiner(ufunc: np.ufunc) -> hlo.Combine:
    apply = kernel_of(ufunc)
    return lambda x, y: hlo.convert(apply(x, y), x.dtype)


def _neutral(ufunc: np.ufunc, dtype: DType) -> Any:
    """The element that changes nothing, if the ufunc may combine its operands in any order."""
    if ufunc in (np.fmax, np.fmin) and hlo.is_inexact(dtype):
        return np.nan
    if ufunc in (np.maximum, np.fmax):
        return hlo.lowest(dtype)
    if ufunc in (np.minimum, np.fmin):
        return hlo.highest(dtype)
    if ufunc.identity is None or ufunc is np.gcd:  # A reduction's body cannot hold its loop.
        return None
    return np.array(ufunc.identity).astype(dtype)


def _operand(ufunc: np.ufunc, x: TracedArray, dtype: DTypeArg, out: Out) -> tuple[Value, DType]:
    """What to combine, and the dtype of the result."""
    out = only_output(out)
    loop = ufunc.resolve_dtypes(
        (None if out is None else out.dtype, x.dtype, None),
        signature=(None if dtype is None else np.dtype(dtype), None, None),
        casting="unsafe",
        reduction=True,
    )
    return value_of(x, loop[1]), loop[0]


def _in_sequence(
    combine: hlo.Combine, start: Value, rows: Value, mask: Value | None, keep: bool
) -> Value:
    """Combine along the last axis from left to right. With `keep`, give every partial result."""
    length, corner = rows.shape[-1], [0] * start.ndim
    if length == 0:
        return rows if keep else start

    def column(x: Value, index: Value) -> Value:
        return hlo.reshape(hlo.dynamic_slice(x, [*corner, index], (*start.shape, 1)), start.shape)

    def step(index: Value, total: Value, *history: Value) -> list[Value]:
        new = combine(total, column(rows, index))
        new = new if mask is None else hlo.select(column(mask, index), new, total)
        update = hlo.reshape(new, (*start.shape, 1))
        kept = [hlo.dynamic_update_slice(past, update, [*corner, index]) for past in history]
        return [index + 1, new, *kept]

    history = [hlo.full(rows.shape, 0, start.dtype)] if keep else []
    carry = [hlo.constant(0, hlo.INDEX), start, *history]
    return hlo.while_(lambda index, *_: index < length, step, carry)[-1]


def _split_first(rows: Value, dtype: DType) -> tuple[Value, Value]:
    first = hlo.reshape(hlo.slice_axis(rows, -1, 0, 1), rows.shape[:-1])
    return hlo.convert(first, dtype), hlo.slice_axis(rows, -1, 1, rows.shape[-1])


def _reduce(
    ufunc: np.ufunc, x: Value, dtype: DType, axes: Shape, start: Value | None, mask: Value | None
) -> Value:
    combine, neutral = _combiner(ufunc), _neutral(ufunc, dtype)
    if neutral is None:
        rows = flattened(x, axes)
        if start is None and ufunc.identity is not None:
            start = hlo.constant(ufunc.identity, dtype)
        if start is None:
            start, rows = _split_first(rows, dtype)
        start = hlo.broadcast_to(start, rows.shape[:-1])
        return _in_sequence(combine, start, rows, mask and flattened(mask, axes), keep=False)
    x = hlo.convert(x, dtype)
    if ufunc.identity is not None:
        x = widened(x)
    if mask is not None:
        x = hlo.select(mask, x, neutral)
    if axes:
        (x,) = hlo.reduce([x], [neutral], axes, lambda a, b: [combine(a, b)])
    if start is not None:
        x = combine(hlo.broadcast_to(hlo.convert(start, x.dtype), x.shape), x)
    return hlo.convert(x, dtype)


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    /,
    array: Operand,
    axis: Axes = 0,
    dtype: DTypeArg = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Operand = NO_VALUE,
    where: Mask = True,
) -> Any:
    array = as_array(array)
    mask = mask_of(where, array.shape)
    has_start = initial is not NO_VALUE and initial is not None
    if has_start and shape_of(initial):
        raise ValueError("`initial` must be a scalar")
    first, all_true = 1 if has_start else initial, True if mask is None else np.array(True)
    ufunc.reduce(unit_dummy(array), static(axis), dtype, initial=first, where=all_true)
    axes = axes_of(axis, array.ndim)
    if ufunc.identity is None and not has_start:
        problem = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        refuse_none(math.prod(array.shape[n] for n in axes), problem)
    x, result_dtype = _operand(ufunc, array, dtype, out)
    start = operand_as(initial, result_dtype) if has_start else None
    value = _reduce(ufunc, x, result_dtype, axes, start, mask)
    return into_out(reduced(value, array, axes, keepdims), out, "unsafe")


def _accumulate(ufunc: np.ufunc, x: Value, dtype: DType, axis: int) -> Value:
    name = ufunc.__name__
    if dtype == hlo.BOOL:
        name = "maximum" if ufunc in (np.add, np.logical_or, np.bitwise_or) else name
        name = "minimum" if ufunc in (np.multiply, np.logical_and, np.bitwise_and) else name
    if name in COMBINERS and (ufunc.identity is not None or not hlo.is_complex(dtype)):
        return hlo.convert(cumulative(widened(hlo.convert(x, dtype)), axis, name), dtype)
    hlo.dims.require_exact(x.shape[axis])
    if x.size == 0:
        return hlo.convert(x, dtype)
    first, rest = _split_first(hlo.move_axis(x, axis, -1), dtype)
    later = hlo.convert(_in_sequence(_combiner(ufunc), first, rest, None, keep=True), dtype)
    first = hlo.reshape(first, (*first.shape, 1))
    return hlo.move_axis(hlo.concatenate([first, later], -1), -1, axis)


@implements(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, /, array: Operand, axis: int = 0, dtype: DTypeArg = None, out: Out = None
) -> Any:
    array = as_array(array)
    ufunc.accumulate(unit_dummy(array), static(axis), dtype)
    (axis,) = axes_of(axis, array.ndim)
    value = _accumulate(ufunc, *_operand(ufunc, array, dtype, out), axis)
    return into_out(wrap(value, [array]), out, "unsafe")


@implements(np.ufunc.reduceat)
def reduceat(
    ufunc: np.ufunc,
    /,
    array: Operand,
    indices: Operand,
    axis: int = 0,
    dtype: DTypeArg = None,
    out: Out = None,
) -> Any:
    array, indices = as_array(array), static(indices, "the indices of reduceat")
    ufunc.reduceat(unit_dummy(array), np.zeros(0, int), static(axis), dtype)
    (axis,) = axes_of(axis, array.ndim)
    length = array.shape[axis]
    starts = np.add.reduceat(np.ones(length, int), indices), np.asarray(indices, int)
    x, result_dtype = _operand(ufunc, array, dtype, out)
    value = _reduce_segments(ufunc, hlo.move_axis(x, axis, 0), result_dtype, *starts)
    return into_out(wrap(hlo.move_axis(value, 0, axis)), out, "unsafe")


def _reduce_segments(
    ufunc: np.ufunc, x: Value, dtype: DType, lengths: hlo.Array, starts: hlo.Array
) -> Value:
    """Segments of one length are reduced together, so many short ones cost few ops."""
    groups = [hlo.full((0, *x.shape[1:]), 0, dtype)]
    for length in np.unique(lengths):
        block = _rows(x, starts[lengths == length, None] + np.arange(length))
        if length == 1:
            groups.append(hlo.convert(hlo.reshape(block, (block.shape[0], *x.shape[1:])), dtype))
        else:
            groups.append(_reduce(ufunc, block, dtype, (1,), None, None))
    return _rows(hlo.concatenate(groups, 0), np.argsort(np.argsort(lengths, kind="stable")))


def _rows(x: Value, positions: hlo.Array) -> Value:
    return value_of(wrap(x)[positions])


_OUTER_KEEPS_NUMBERS_WEAK = np.add.outer(1, np.int8(1)).dtype == np.int8  # Since NumPy 2.6.


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Operand, b: Operand, /, **keywords: object) -> Any:
    if ufunc.nin != 2:
        raise ValueError("outer product only supported for binary functions")
    shape = shape_of(a) + (1,) * len(shape_of(b))
    if not (_OUTER_KEEPS_NUMBERS_WEAK and is_weak(a)):
        a = new_array(hlo.reshape(value_of(a), shape))
    if not (_OUTER_KEEPS_NUMBERS_WEAK and is_weak(b)):
        b = new_array(value_of(b))
    return ufunc(a, b, **keywords)


def _commutes_with_cast(ufunc: np.ufunc, loop: DType, target: DType) -> bool:
    """Whether casting the operand first gives, to rounding, what casting each result does."""
    wraps = hlo.is_integer(loop) and hlo.is_integer(target) and ufunc not in _EXTREMES
    return loop == target or wraps or (hlo.is_float(loop) and hlo.is_float(target))


@implements(np.ufunc.at)
def _at(ufunc: np.ufunc, a: Operand, indices: Operand, b: Operand | None = None, /) -> None:
    """A scatter where the order of the updates does not matter, and else a loop over them."""
    if ufunc.nout != 1 or ufunc.nin != (1 if b is None else 2):
        raise ValueError(f"{ufunc.__name__}.at needs a ufunc of one result, and all its operands")
    a, others = destination(a), [] if b is None else [b]
    loop = ufunc.resolve_dtypes((a.dtype, *map(dtype_of, others), None), casting="unsafe")
    selection = select(a, indices)
    updates = [fitted(x, selection.shape, loop[1]) for x in others]
    if ufunc is np.subtract and loop[0].kind != "b":
        ufunc, updates = np.add, [-updates[0]]
    apply = kernel_of(ufunc)
    if ufunc in _IN_ANY_ORDER and _commutes_with_cast(ufunc, loop[0], a.dtype):
        selection.accumulate(hlo.convert(updates[0], a.dtype), apply)
        return
    numbered = new_array(hlo.reshape(hlo.iota((a.size,), 0), a.shape))
    columns = [hlo.reshape(x, (x.size,)) for x in (select(numbered, indices).read(), *updates)]
    count = columns[0].size

    def step(i: Value, flat: Value) -> list[Value]:
        position, *operands = (hlo.dynamic_slice(x, [i], (1,)) for x in columns)
        corner = [hlo.reshape(position, ())]
        new = apply(hlo.convert(hlo.dynamic_slice(flat, corner, (1,)), loop[0]), *operands)
        new = cast(hlo.convert(new, loop[-1]), a.dtype)
        return [i + 1, hlo.dynamic_update_slice(flat, new, corner)]

    if count:
        start = [hlo.constant(0, hlo.INDEX), hlo.reshape(value_of(a), (a.size,))]
        assign(a, hlo.reshape(hlo.while_(lambda i, _: i < count, step, start)[1], a.shape))
