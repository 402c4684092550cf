"""Indexing that gives or takes an array whose length is traced, and `np.nonzero`."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import hlo
from zymase.hlo import Shape, Value
from zymase.numpy_ops.common.dummies import dummy_of_shape, dummy_zeros, tiny_dummy
from zymase.numpy_ops.common.selection import (
    Selection,
    checked_positions,
    entries_of,
    is_basic,
    is_mask,
    select,
    with_axes,
)
from zymase.numpy_ops.common.traced_slices import has_traced_length, step_of
from zymase.numpy_ops.manipulation.reshaping import moveaxis
from zymase.numpy_ops.ragged.array import (
    Extents,
    RaggedArray,
    conformed,
    filled,
    merged,
    parts_of,
    ragged,
    refuse,
    rule,
    unified,
    valid,
)
from zymase.numpy_ops.ragged.extent import Extent
from zymase.tracing import (
    TracedArray,
    as_array,
    destination,
    dtype_of,
    implements,
    is_traced,
    is_unknown,
    leave_out,
    new_array,
    result_type,
    shape_of,
    traced_call,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import AnyArray, Operand
from zymase.tracing.arrays.methods import Method


class _Flattened(NamedTuple):
    """All that one mask could select: a view, with the axes under the mask merged."""

    view: TracedArray
    shape: Shape

    def result(self) -> TracedArray:
        return new_array(hlo.reshape(self.view._read(), self.shape))

    def assign(self, new: Value) -> None:
        self.view._write(hlo.reshape(new, self.view.shape))


class _Entry(NamedTuple):
    """Part of an index into the full extent. A slice brings the extent of its axis."""

    index: Any
    extent: Extent | None = None


def gives_traced_shape(array: TracedArray, entries: Sequence[object]) -> bool:
    if not is_traced(entries):
        return False
    return any(
        has_traced_length(entry, array.shape[axes[0]])
        if type(entry) is slice
        else _is_traced_mask(entry)
        for entry, axes in with_axes(entries, array.ndim)
    )


def _is_traced_mask(entry: object) -> bool:
    return is_unknown(entry) and is_mask(entry)


def _entries(shape: Shape, extents: Extents, key: object) -> list[_Entry]:
    """The index as it applies to the full extent, with a slice for each axis that it leaves."""
    entries = []
    for entry, axes in with_axes([*entries_of(key), ...], len(shape)):
        if entry is None or entry is ...:
            entries += [_Entry(entry), *(_Entry(slice(None), extents[axis]) for axis in axes)]
        elif type(entry) is slice:
            entries.append(_slice_entry(entry, shape[axes[0]], extents[axes[0]]))
        elif is_mask(entry):
            entries.append(_Entry(_mask(entry, axes, shape, extents)))
        else:
            extent = extents[axes[0]]
            entries.append(_Entry(_positions(entry, axes[0], extent) if extent else entry))
    del entries[-1 - len(axes)]  # The added ellipsis, which would keep an element an array.
    return entries


def _slice_entry(entry: slice, size: int, extent: Extent | None) -> _Entry:
    if extent is None and not has_traced_length(entry, size):
        return _Entry(entry)
    everything = slice(None, None, 1 if step_of(entry) > 0 else -1)
    return _Entry(everything, (extent or Extent.whole(size)).sliced(entry))


def _mask(mask: Operand, axes: range, shape: Shape, extents: Extents) -> Any:
    lengths = shape[axes.start : axes.stop]
    mask = conformed(mask, lengths, extents[axes.start : axes.stop], range(len(axes)))
    dummy_of_shape(lengths)[dummy_zeros(mask := filled(mask, False))]  # NumPy's own error
    return mask


def _positions(index: Operand, axis: int, extent: Extent) -> AnyArray:
    if not hlo.is_integer(dtype_of(index)):
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    ranks, extents = value_of(filled(index, 0), hlo.INDEX), parts_of(index)[1]
    is_used = hlo.reduce_any(valid(ranks.shape, extents), range(ranks.ndim))
    ranks = checked_positions(ranks, axis, hlo.select(is_used, extent.count, 1))
    return ragged(wrap(extent.positions(ranks)), extents)


def _selected(array: Operand, key: object) -> tuple[Selection | _Flattened, Extents]:
    """What the index could select at most, and the extents of what it does."""
    full, extents = parts_of(array)
    full = as_array(full)
    entries = _entries(full.shape, extents, key)
    arrays = [i for i, _ in entries if not is_basic(i) and (is_mask(i) or np.ndim(i))]
    if len(arrays) == 1 and _is_traced_mask(arrays[0]):
        return _under_mask(full, entries, arrays[0])
    if any(type(index) is RaggedArray or _is_traced_mask(index) for index in arrays):
        return _at_points(full, entries)
    selection = select(full, tuple(entry.index for entry in entries))
    return selection, _sliced_extents(selection, entries)


def _sliced_extents(selection: Selection, entries: Sequence[_Entry]) -> list[Extent | None]:
    found = {axis: e for axis, (_, e) in zip(selection.places, entries, strict=False) if e}
    return [found.get(axis) for axis in range(len(selection.shape))]


def _under_mask(
    full: TracedArray, entries: Sequence[_Entry], mask: TracedArray
) -> tuple[_Flattened, Extents]:
    """One mask needs no gather: its elements stay where they are."""
    selection = select(
        full, tuple(dummy_zeros(mask) if e.index is mask else e.index for e in entries)
    )
    assert selection.points is not None
    axes, start = selection.points.axes, selection.points.start
    view = moveaxis(selection.view, axes, range(start, start + len(axes)))
    shape = (*selection.shape[:start], mask.size, *selection.shape[start + 1 :])
    extents = _sliced_extents(selection, entries)
    extents[start] = Extent(hlo.reshape(mask._read(), (mask.size,)))
    return _Flattened(view, shape), extents


def _at_points(full: TracedArray, given: Sequence[_Entry]) -> tuple[Selection, Extents]:
    entries: list[_Entry] = []
    for entry in given:
        index = entry.index
        entries += map(_Entry, traced_call(np.nonzero, index)) if is_mask(index) else [entry]
    indices, common = unified([entry.index for entry in entries if not is_basic(entry.index)])
    key = [e.index if is_basic(e.index) else filled(indices.pop(0), 0) for e in entries]
    selection = select(full, tuple(key))
    points, extents = selection.points, _sliced_extents(selection, entries)
    assert points is not None
    chosen = [common.get(axis) for axis in range(-len(points.shape), 0)]
    extents[points.start : points.start + len(chosen)] = chosen
    return selection._replace(points=points._replace(active=valid(points.shape, chosen))), extents


def read(array: Operand, key: object) -> AnyArray:
    selection, extents = _selected(array, key)
    return ragged(selection.result(), extents)


def write(array: Operand, key: object, source: Operand) -> None:
    destination(parts_of(array)[0])
    selection, extents = _selected(array, key)
    selection.assign(merged(selection.result(), extents, source))


rule(operator.getitem)(lambda _, *args: read(*args))
rule(operator.setitem)(lambda _, *args: write(*args))


@rule(np.ufunc.at)
def _at(function: Method, ufunc: np.ufunc, a: AnyArray, key: object, *operands: Operand) -> None:
    """What does not count goes to the first element, as an operand that changes nothing."""
    indices = entries_of(key)
    neutral = 0 if ufunc in (np.add, np.subtract) else 1 if ufunc is np.multiply else None
    is_plain = any(is_basic(index) or is_mask(index) for index in indices)
    if neutral is None or is_plain or type(a) is RaggedArray or len(indices) != a.ndim:
        refuse(f"be given to {ufunc.__name__}.at like this")
    (*indices, b), common = unified([*indices, *operands])
    keys = [filled(index, 0) for index in indices]
    shape = np.broadcast_shapes(*map(shape_of, keys))
    counts = new_array(valid(shape, [common.get(axis) for axis in range(-len(shape), 0)]))
    b = np.where(counts, as_array(filled(b, neutral)).astype(result_type(a, b)), bool(neutral))
    traced_call(function, ufunc, a, tuple(keys), b)


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Operand) -> tuple[Any, ...]:
    np.nonzero(tiny_dummy(a))  # NumPy's own error
    shape = shape_of(a)
    extent, flat = Extent(hlo.reshape(value_of(a, bool), (math.prod(shape),))), (math.prod(shape),)
    return tuple(
        RaggedArray(new_array(hlo.reshape(hlo.iota(shape, axis), flat)), [extent])
        for axis in range(len(shape))
    )


@implements(np.flatnonzero)
def flatnonzero(a: Operand) -> Any:
    return nonzero(as_array(a).ravel())[0]


@implements(np.argwhere)
def argwhere(a: Operand) -> AnyArray:
    coordinates = nonzero(np.atleast_1d(as_array(a)))
    columns = np.stack([column.full for column in coordinates], -1)[:, : np.ndim(a)]
    return RaggedArray(as_array(columns), [*coordinates[0].extents, None])


leave_out(
    "the size of its result depends on the values. Work with masks, or use zymase.callback.",
    *(np.unique, np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values),
    *(np.intersect1d, np.union1d, np.setdiff1d, np.setxor1d, np.trim_zeros),
)
