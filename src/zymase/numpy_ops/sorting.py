"""`np.sort`, `np.searchsorted`, `np.isin` and their kin. Sorts are stable, and put NaN last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from zymase import hlo
from zymase.hlo import Value
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import NO_VALUE, as_vector, axis_index, converted, raise_if
from zymase.numpy_ops.common.dummies import tiny_dummy
from zymase.numpy_ops.common.selection import gather_last
from zymase.numpy_ops.manipulation.reshaping import on_axis
from zymase.numpy_ops.ufuncs.floats import parts
from zymase.tracing import (
    TracedArray,
    as_array,
    assign,
    dtype_of,
    implements,
    known,
    new_array,
    shape_of,
    sizes,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import AnyArray, Operand, Operands, Routine

_LONGEST_SCAN = 16
"""Up to this many sorted elements, comparing with each is faster than bisecting."""


def _precedes(x: Value, y: Value, descending: bool = False) -> Value:
    if hlo.is_complex(x.dtype):
        pairs = list(zip(parts(x), parts(y), strict=True))
        flags = [tuple(map(hlo.is_nan, pair)) for pair in pairs]
        return _precedes_by_keys([*flags, *(pair[::-1] if descending else pair for pair in pairs)])
    ordered = x > y if descending else x < y
    return ordered | (hlo.is_nan(y) & ~hlo.is_nan(x)) if hlo.is_float(x.dtype) else ordered


def _precedes_by_keys(pairs: Sequence[Sequence[Value]]) -> Value:
    """The first pair that is no tie decides."""
    (x, y), *rest = pairs
    first = _precedes(x, y)
    return first | (~_precedes(y, x) & _precedes_by_keys(rest)) if rest else first


@variants(np.sort, given=False)
@variants(np.argsort, np.ndarray.argsort, given=True)
def _sorted(
    positions: bool,
    /,
    a: Operand,
    axis: int | None = -1,
    kind: str | None = None,
    order: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = NO_VALUE,
) -> AnyArray:
    a = as_array(a)
    newer = {} if descending is NO_VALUE else {"descending": static(descending)}
    function: Routine = np.argsort if positions else np.sort
    function(tiny_dummy(a), static(axis), kind, order, stable=stable, **newer)
    a, axis = on_axis(a, axis)
    x = value_of(a)
    operands = [x, hlo.iota(x.shape, axis, np.intp)] if positions else [x]
    result = hlo.sort(operands, axis, lambda x, y, *_: _precedes(x, y, any(newer.values())))[-1]
    return wrap(result, [] if positions else [a])


@variants(np.partition, given=False)
@variants(np.argpartition, np.ndarray.argpartition, given=True)
def _partitioned(
    positions: bool,
    /,
    a: Operand,
    kth: Any,
    axis: int | None = -1,
    kind: str = NO_VALUE,
    order: str | None = None,
    descending: bool = NO_VALUE,
) -> AnyArray:
    """A sorted array is partitioned at every position."""
    a = as_array(a)
    function: Routine = np.argpartition if positions else np.partition
    options = {"kind": kind, "order": order, "descending": descending}
    given = {name: static(x) for name, x in options.items() if x is not NO_VALUE}
    function(tiny_dummy(a), np.zeros_like(tiny_dummy(kth)), static(axis), **given)
    result = _sorted(positions, a, axis, descending=descending)
    if result.size:
        length, kth = (
            sizes.as_number(result.shape[axis or 0]),
            kth if np.ndim(kth) == 0 else as_array(kth),
        )
        is_outside = ((kth < -length) | (kth >= length)) & (length > 0)
        raise_if(is_outside, f"kth is out of bounds for {result.shape[axis or 0]} elements")
    return result


@variants(np.ndarray.sort, given=_sorted)
@variants(np.ndarray.partition, given=_partitioned)
def _in_place(arranged: Routine, a: TracedArray, /, *args: object, **keywords: object) -> None:
    result = arranged(False, a, *args, **keywords)
    if result.shape != a.shape:
        raise TypeError("an array cannot be sorted in place along the axis None")
    if not a.flags.writeable:
        raise ValueError("sort array is read-only")
    assign(a, result)


@implements(np.lexsort)
def _lexsort(keys: Operands, axis: int = -1) -> TracedArray:
    values = [value_of(key) for key in keys][::-1]
    if not values:
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    shape = values[0].shape
    if any(value.shape != shape for value in values):
        raise ValueError("all keys need to be the same shape")
    if not shape:
        return wrap(hlo.constant(0, np.intp))
    axis = axis_index(axis, len(shape))

    def precedes(*elements: Value) -> Value:
        return _precedes_by_keys([elements[2 * i : 2 * i + 2] for i in range(len(values))])

    return wrap(hlo.sort([*values, hlo.iota(shape, axis, np.intp)], axis, precedes)[-1])


def _insertion_points(ordered: Value, wanted: Value, right: bool) -> Value:
    def is_passed(element: Value, x: Value) -> Value:
        return ~_precedes(x, element) if right else _precedes(element, x)

    length = ordered.size
    if hlo.dims.highest(length) <= _LONGEST_SCAN:
        shape = (length, *wanted.shape)
        pairs = hlo.broadcast_in_dim(ordered, shape, [0]), hlo.broadcast_to(wanted, shape)
        return hlo.reduce_sum(hlo.convert(is_passed(*pairs), np.intp), [0])
    count = hlo.full(wanted.shape, 0, np.intp)
    dims = hlo.GatherDims((), (0,), (), (), (0,), wanted.ndim)

    def halve(step: Value, count: Value) -> list[Value]:
        further = hlo.minimum(count + step, length)
        passed = is_passed(hlo.gather(ordered, further - 1, dims, (1,)), wanted)
        return [step / 2, hlo.select(passed, further, count)]

    first_step = hlo.constant(1 << (hlo.dims.highest(length).bit_length() - 1), np.intp)
    return hlo.while_(lambda step, _: step > 0, halve, [first_step, count])[1]


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(
    a: Operand, v: Operand, side: Literal["left", "right"] = "left", sorter: Operand | None = None
) -> TracedArray:
    np.searchsorted(tiny_dummy(a), 0, side)
    if sorter is not None:
        sorter = as_array(sorter)
        if not hlo.is_integer(sorter.dtype):
            raise TypeError("sorter must only contain integers")
        if sorter.shape != shape_of(a):
            raise ValueError("sorter.size must equal a.size")
        raise_if((sorter < 0) | (sorter >= len(sorter)), "Sorter index out of range.")
        a = gather_last(a, sorter)
    dtype = np.result_type(dtype_of(a), dtype_of(v))
    return wrap(_insertion_points(value_of(a, dtype), value_of(v, dtype), side == "right"))


@implements(np.digitize)
def _digitize(x: Operand, bins: Operand, right: bool = False) -> TracedArray:
    np.digitize(tiny_dummy(x), tiny_dummy(bins))
    bins = as_vector(bins) if (contents := known(bins)) is None else contents
    falls, rises = np.any(bins[1:] < bins[:-1]), np.any(bins[1:] > bins[:-1])
    raise_if(falls & rises, "bins must be monotonically increasing or decreasing")
    found = searchsorted(np.where(falls, bins[::-1], bins), x, "left" if static(right) else "right")
    return converted(np.where(falls, bins.shape[0] - found, found), np.intp)


@implements(np.isin)
def _isin(
    element: Operand,
    test_elements: Operand,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> TracedArray:
    """`assume_unique` and `kind` choose among algorithms that have one result."""
    np.isin(tiny_dummy(element), tiny_dummy(test_elements), kind=kind)
    element, candidates = as_array(element), as_array(test_elements).reshape(-1)
    if hlo.dims.highest(candidates.size) <= _LONGEST_SCAN:
        found = np.any(element[..., None] == candidates, -1)
    else:
        candidates = np.sort(candidates)
        are_integers = hlo.is_integer(element.dtype) and hlo.is_integer(candidates.dtype)
        wanted = converted(element, candidates.dtype) if are_integers else element
        found = gather_last(candidates, searchsorted(candidates, wanted)) == element
        found = found & (sizes.as_number(candidates.size) > 0)
    return new_array(value_of(~found if static(invert) else found))
