"""Joining and splitting: `np.concatenate`, `np.stack`, `np.block`, `np.insert`, `np.split`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import axis_index
from zymase.numpy_ops.common.dummies import dummy, tiny_dummy, zero_like
from zymase.numpy_ops.common.selection import along
from zymase.numpy_ops.manipulation.conversion import array
from zymase.numpy_ops.manipulation.reshaping import expand_dims, kept_order, moveaxis, on_axis
from zymase.tracing import (
    TracedArray,
    as_array,
    assign,
    destination,
    implements,
    is_traced,
    is_weak,
    known,
    layout_of,
    new_array,
    result_type,
    shape_of,
    static,
    traced_call,
    value_of,
)
from zymase.tracing.arrays.annotations import Casting, DTypeArg, Operand, Operands, Out
from zymase.tracing.arrays.operands import fitted

Splitter = Callable[..., Sequence[hlo.Array]]


def _members(arrays: Operands) -> list[Operand]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError('arrays to join must be passed as a "sequence" type such as list or tuple.')
    return list(arrays)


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
    parts, axis = _members(arrays), static(axis)
    shape = np.concatenate([dummy(part) for part in parts], axis).shape
    if out is not None:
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
    parts = _members(arrays)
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
    everything = np.arange(a.shape[axis])
    if is_traced(obj) and not shape_of(obj) and hlo.is_integer(obj.dtype) and known(obj) is None:
        return a[along(axis, everything[:-1] + (everything[:-1] >= as_array(everything)[obj]))]
    return a[along(axis, np.delete(everything, static(obj)))].copy(kept_order(a))


@implements(np.insert)
def insert(arr: Operand, obj: object, values: Operand, axis: int | None = None) -> Any:
    a, axis = on_axis(arr, axis)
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
def _split(
    function: Splitter, /, ary: Operand, indices_or_sections: Operand, axis: int = 0
) -> object:
    a, cuts = as_array(ary), static(indices_or_sections)
    dummies = function(dummy(a), cuts, static(axis))
    axis = axis_index(axis, a.ndim)
    if np.ndim(cuts) == 0:
        cuts = np.cumsum([piece.shape[axis] for piece in dummies])[:-1]
    return [a[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]
