"""Joining and splitting: `np.concatenate`, `np.stack`, `np.block`, `np.insert`, `np.split`."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import TraceError, UnsupportedError
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import arange_of, axis_index, raise_if, refuse_none
from zymase.numpy_ops.common.dummies import dummy, tiny_dummy, zero_like
from zymase.numpy_ops.common.selection import along
from zymase.numpy_ops.from_source import routed_copy
from zymase.numpy_ops.manipulation.conversion import array
from zymase.numpy_ops.manipulation.reshaping import expand_dims, kept_order, moveaxis, on_axis
from zymase.tracing import (
    TracedArray,
    as_array,
    assign,
    destination,
    dtype_of,
    fitted,
    implements,
    is_unknown,
    is_weak,
    layout_of,
    new_array,
    result_type,
    shape_of,
    sizes,
    stand_ins,
    static,
    traced_call,
    value_of,
)
from zymase.tracing.arrays.annotations import Casting, DTypeArg, Operand, Operands, Out

Splitter = Callable[..., Sequence[hlo.Array]]


def _members(arrays: Operands) -> list[Operand]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError('arrays to join must be passed as a "sequence" type such as list or tuple.')
    return list(arrays)


def _mismatch(given: int, needed: int) -> ValueError:
    problem = f"one has size {given} along an axis where another has size {needed}"
    return ValueError(f"the arrays to join must match, but {problem}")


def _matched(parts: list[Operand], skipped: int | None) -> list[Operand]:
    """With one spelling for each variable length, on every axis but one."""
    shapes = [shape_of(part) for part in parts]
    if not any(map(hlo.dims.is_variable, shapes)) or len(set(map(len, shapes))) > 1:
        return parts
    values = [value_of(part) for part in parts]
    rank = len(shapes[0])
    for axis in hlo.other_axes(rank, [] if skipped is None else [axis_index(skipped, rank)]):
        lengths = dict.fromkeys(shape[axis] for shape in shapes)
        length = functools.reduce(lambda a, b: sizes.common(a, b, _mismatch), lengths)
        values = [sizes.conformed(value, axis, length) for value in values]
    pairs = zip(parts, shapes, values, strict=True)
    return [part if value.shape == shape else new_array(value) for part, shape, value in pairs]


def _joined_rows(rows: TracedArray, axis: int | None) -> TracedArray:
    if axis is None:
        return rows
    n = axis_index(axis, rows.ndim - 1)
    shape = hlo.resized(rows.shape[1:], n, rows.shape[0] * rows.shape[n + 1])
    return new_array(hlo.reshape(hlo.move_axis(rows._read(), 0, n), shape))


@variants(np.vstack, np.hstack, np.column_stack)
def _stacked(function: Any, /, tup: Any, **options: Any) -> Any:
    """NumPy's source takes the rows of an array one by one."""
    if type(tup) is not TracedArray or not tup.size:
        return routed_copy(function)(tup, **options)
    rows: Any = tup if tup.ndim > 1 else tup[:, None]
    if rows.ndim == 2 and function is not np.hstack:
        rows = rows[:, None] if function is np.vstack else rows[:, :, None]
    return concatenate(rows, int(function is not np.vstack and rows.ndim > 2), **options)


@implements(np.concatenate)
def concatenate(
    arrays: Operands,
    /,
    axis: int | None = 0,
    out: Out = None,
    *,
    dtype: DTypeArg = None,
    casting: Casting = "same_kind",
) -> TracedArray:
    if isinstance(arrays, TracedArray) and arrays.ndim > 1 and arrays.size and out is None:
        refuse_none(arrays.shape[0], "need at least one array to concatenate")
        arrays = [_joined_rows(arrays, static(axis))]
    parts, axis = _members(arrays), static(axis)
    parts = parts if axis is None else _matched(parts, axis)
    shape = np.concatenate([dummy(part) for part in parts], axis).shape
    if out is not None:
        hlo.dims.require_exact([*map(shape_of, (out, *parts))])
        if dtype is not None:
            raise TypeError("concatenate() only takes `out` or `dtype` as an argument, not both.")
        if destination(out).shape != shape:
            raise ValueError("Output array is the wrong shape")
        dtype = out.dtype
    dummies = [zero_like(part) if is_weak(part) else tiny_dummy(part) for part in parts]
    expected = np.concatenate(dummies, axis, dtype=dtype, casting=casting)
    values = [value_of(part, expected.dtype) for part in parts]
    if axis is None:
        values, axis = [hlo.reshape(value, (value.size,)) for value in values], 0
    joined = hlo.concatenate(values, axis_index(axis, len(shape)))
    if out is None:
        return new_array(joined, layout_of(expected).memory_order)
    assign(out, joined)
    return destination(out)


@implements(np.append)
def _append(arr: Operand, values: Operand, axis: int | None = None) -> Any:
    if axis is None:
        arr, values, axis = traced_call(np.ravel, arr), traced_call(np.ravel, values), 0
    return traced_call(np.concatenate, (arr, values), axis)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, out: Out = None, **options: Any) -> TracedArray:
    if isinstance(arrays, TracedArray) and arrays.size and out is None and not options:
        return as_array(np.moveaxis(arrays[...], 0, static(axis)).copy())
    parts = _matched(_members(arrays), None)
    np.stack([dummy(part) for part in parts], static(axis))
    return concatenate([expand_dims(part, axis) for part in parts], axis, out, **options)


@implements(np.block)
def block(arrays: Operand) -> TracedArray:
    def dummies(item: Any) -> Any:
        return type(item)(map(dummies, item)) if type(item) in (list, tuple) else dummy(item)

    rank = np.block(dummies(arrays)).ndim

    def joined(item: Any) -> tuple[TracedArray, int]:
        """The block, and how deep its lists nest."""
        if type(item) is not list:
            return array(item, ndmin=rank), 0
        parts, depths = zip(*map(joined, item), strict=True)
        return concatenate(parts, -1 - depths[0]), depths[0] + 1

    return joined(arrays)[0]


@implements(type(np.r_).__getitem__)
def join_items(joiner: Any, key: object) -> TracedArray:
    """`np.r_[...]` and `np.c_[...]`."""
    items: Sequence[Any] = key if type(key) is tuple else (key,)
    directive = items[:1] if type(items[0]) is str else ()
    if directive in (("r",), ("c",)):
        raise UnsupportedError("np.matrix cannot hold traced values. Leave out the 'r' or 'c'.")
    items = [np.r_[static(x)] if type(x) is slice else x for x in items[len(directive) :]]
    dtype = result_type(*items)
    parts = []
    for item in items:
        # NumPy shows where the item's axes go, on an array whose lengths count them from 2.
        moved = joiner[(*directive, np.empty(range(2, 2 + len(shape_of(item))), bool))].shape
        part = array(item, dtype).transpose([n - 2 for n in moved if n > 1])
        parts.append(expand_dims(part, [axis for axis, n in enumerate(moved) if n == 1]))
    return concatenate(parts, int(directive[0].split(",")[0]) if directive else joiner.axis)


@implements(np.delete)
def delete(arr: Operand, obj: Any, axis: int | None = None) -> Any:
    a, axis = on_axis(arr, axis)
    length, is_one = a.shape[axis], type(obj) is not slice and not shape_of(obj)
    if type(length) is int and (fixed := _fixed(obj)) is not None:
        return a[along(axis, np.delete(np.arange(length), fixed))].copy(kept_order(a))
    if is_one and hlo.is_integer(dtype_of(obj)):
        ranks = arange_of(hlo.dims.maximum(length - 1, 0))
        return a[along(axis, ranks + (ranks >= arange_of(length)[obj]))].copy(kept_order(a))
    is_kept = arange_of(length) >= 0
    is_kept[np.zeros(0, int) if isinstance(obj, list | tuple) and not obj else obj] = False
    return a[along(axis, is_kept)].copy(kept_order(a))


def _fixed(index: Any) -> Any:
    """The real index, or None if only the device knows it."""
    with contextlib.suppress(TraceError):
        return (
            None
            if any(is_unknown(x) and not x.shape for x in stand_ins([index]))
            else static(index)
        )
    return None


def _inserted_at_one(a: TracedArray, place: Any, values: Operand, axis: int) -> Any:
    length = sizes.as_number(a.shape[axis])
    raise_if((place < -length) | (place > length), "the index is out of bounds", IndexError)
    values = moveaxis(array(values, a.dtype, ndmin=a.ndim), 0, axis)
    count = values.shape[axis]
    added = new_array(fitted(values, hlo.resized(a.shape, axis, count), a.dtype))
    joined, start = concatenate([a, added], axis), np.where(place < 0, place + length, place)
    n = arange_of(joined.shape[axis])
    order = np.where(n < start, n, np.where(n < start + count, n - start + length, n - count))
    return joined[along(axis, order)].copy(kept_order(a))


@implements(np.insert)
def insert(arr: Operand, obj: Any, values: Operand, axis: int | None = None) -> Any:
    a, axis = on_axis(arr, axis)
    is_one = type(obj) is not slice and not shape_of(obj) and hlo.is_integer(dtype_of(obj))
    if is_one and (hlo.dims.is_variable((*a.shape, *shape_of(values))) or is_unknown(obj)):
        return _inserted_at_one(a, as_array(obj), values, axis)
    hlo.dims.require_exact(a.shape, shape_of(values))
    size, obj = a.shape[axis], static(obj, "a place to insert at")
    values = array(values, a.dtype, ndmin=a.ndim)
    count = len(np.insert(np.arange(size), obj, 0)) - size
    if count == 1:  # All the values go to the one place.
        is_scalar = type(obj) is not slice and np.ndim(obj) == 0
        values = moveaxis(values, 0, axis) if is_scalar else values
        count = values.shape[axis]
    added = new_array(fitted(values, (*a.shape[:axis], count, *a.shape[axis + 1 :]), a.dtype))
    order = np.insert(np.arange(size), obj, np.arange(size, size + count))
    return concatenate([a, added], axis)[along(axis, order)].copy(kept_order(a))


@variants(np.split, np.array_split)
def _split(function: Splitter, /, ary: Operand, indices_or_sections: Any, axis: int = 0) -> object:
    a, cuts = as_array(ary), indices_or_sections
    fixed = _fixed(cuts) if shape_of(cuts) else static(cuts)
    cuts = cuts if fixed is None else fixed
    dummies = function(dummy(a), [] if fixed is None else fixed, static(axis))
    axis = axis_index(axis, a.ndim)
    if np.ndim(cuts) == 0:
        hlo.dims.require_exact(a.shape[axis])
        cuts = np.cumsum([piece.shape[axis] for piece in dummies])[:-1]
    return [a[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]
