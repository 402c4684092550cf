"""What `array[key]` selects, for reading and writing.

An index is applied in two stages, as in NumPy. Slices, integers and new axes (basic indexing) make
a view. Index arrays and masks (advanced indexing) then choose `Points` in that view, which a gather
reads and a scatter writes. Indexing a dummy first raises NumPy's errors.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from zymase import hlo
from zymase.hlo import Array, Shape, Value
from zymase.hlo.composites.cumulative import cumulative
from zymase.numpy_ops.common.arguments import try_static
from zymase.numpy_ops.common.dummies import dummy, zero_like
from zymase.numpy_ops.common.traced_slices import Span, span_of, steps_to
from zymase.tracing import (
    ArrayMethods,
    HostNumber,
    TracedArray,
    as_array,
    check,
    dtype_of,
    fitted,
    is_traced,
    is_unknown,
    known,
    new_array,
    shape_of,
    sizes,
    value_of,
    view,
    wrap,
)
from zymase.tracing.arrays.annotations import AnyArray, Operand
from zymase.tracing.arrays.host_numbers import host_result
from zymase.tracing.arrays.scalars import check_storable
from zymase.tracing.arrays.views import Reshape

Positions = Array | Value
"""Indices along one axis that are in range: an array if they are known."""
_MOST_RUNS = 4


def out_of_bounds(index: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def positions_in(index: Any, axis: int, length: int) -> Positions:
    """Wrap negative indices. Those that NumPy has not seen raise IndexError if out of range."""
    if type(index) is HostNumber:
        number, count = host_result(operator.index, (index,)), sizes.as_number(length)
        if not is_unknown(count):
            if not -count <= number < count:
                raise out_of_bounds(number, axis, count)
            return value_of(number % count, hlo.INDEX)
    contents = None if type(index) is hlo.Dim else known(index)
    if contents is not None and isinstance(length, hlo.Dim):
        is_one = not contents.shape and contents.dtype.kind in "iu"
        n = int(contents) if is_one else 0
        if is_one and sizes.holds(length, operator.gt, n if n >= 0 else ~n):
            return np.asarray(n) if n >= 0 else hlo.constant(length + n)
        contents = None
    if contents is None:
        return checked_positions(value_of(index, hlo.INDEX), axis, hlo.constant(length, hlo.INDEX))
    if contents.dtype == object:
        contents = np.array(operator.index(index))
    return np.asarray(contents.astype(hlo.INDEX) % max(length, 1))


def checked_positions(index: Value, axis: int, length: Value) -> Value:
    outside, none = (index < -length) | (index >= length), hlo.lowest(hlo.INDEX)
    example = hlo.select(outside, hlo.maximum(index, none + 1), none) if index.ndim else index
    example = hlo.reduce_max(example, range(index.ndim))  # One pass tells both whether and which.
    failed = hlo.ne(example, none) if index.ndim else outside
    check(failed, lambda i, n: out_of_bounds(i, axis, n), example, length)
    return hlo.clamp(0, hlo.select(index < 0, index + length, index), hlo.maximum(length - 1, 0))


class Points(NamedTuple):
    """What index arrays choose: for each of `axes`, positions that broadcast to `shape`."""

    axes: Shape
    positions: Sequence[Positions]
    shape: Shape
    start: int
    """Where the axes of `shape` lie in the result."""
    are_masked: bool = False
    """Whether one traced mask has chosen them. The one position then runs over all of `axes`."""

    def _flat(self, base: Value) -> tuple["Points", Value]:
        """For a mask: the same points, in the base with its axes merged."""
        first, last = self.axes[0], self.axes[-1]
        merged = math.prod(base.shape[first : last + 1])
        flat = hlo.reshape(base, (*base.shape[:first], merged, *base.shape[last + 1 :]))
        return self._replace(axes=(first,)), flat

    def _indices(self) -> Value:
        values = (p if isinstance(p, Value) else hlo.constant(p) for p in self.positions)
        columns = [hlo.broadcast_to(value, self.shape) for value in values]
        return hlo.concatenate([hlo.reshape(c, (*self.shape, 1)) for c in columns], -1)

    def _window_axes(self, base: Value) -> Shape:
        rank = base.ndim - len(self.axes) + len(self.shape)
        return hlo.other_axes(rank, range(self.start, self.start + len(self.shape)))

    def gather(self, base: Value) -> Value:
        if len(self.axes) > len(self.positions):
            points, flat = self._flat(base)
            return points.gather(flat)
        (axis, *others), positions = self.axes, self.positions[0]
        if not others and not isinstance(positions, Value) and self.shape == (positions.size,):
            runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1)[:_MOST_RUNS] + 1)
            if len(runs) <= _MOST_RUNS:  # Slices fuse with what follows, and transpose to pads.
                parts = [hlo.slice_axis(base, axis, run[0], run[-1] + 1) for run in runs]
                return hlo.move_axis(hlo.concatenate(parts, axis), axis, self.start)
        windows = self._window_axes(base)
        dims = hlo.GatherDims(windows, self.axes, (), (), self.axes, len(self.shape))
        sizes = [1 if axis in self.axes else n for axis, n in enumerate(base.shape)]
        return hlo.gather(base, self._indices(), dims, sizes)

    def scatter(
        self, base: Value, updates: Value, combine: hlo.Combine, indices: Value | None = None
    ) -> Value:
        """`indices`, if given, take the place of the positions, and do not repeat."""
        if len(self.axes) > len(self.positions):
            points, flat = self._flat(base)
            return hlo.reshape(points.scatter(flat, updates, combine, indices), base.shape)
        windows = self._window_axes(base)
        dims = hlo.ScatterDims(windows, self.axes, (), (), self.axes, len(self.shape))
        if indices is None:
            return hlo.scatter(base, self._indices(), updates, dims, combine)
        return hlo.scatter(base, indices, updates, dims, combine, unique_indices=True)

    def overwrite(self, base: Value, updates: Value) -> Value:
        """Of the writes to one element the last wins, an order that scatter does not promise."""
        indices, last = self._indices(), self._is_last(base.shape)
        if last is not None:
            # A scatter skips what is out of range. Each lost write gets its own place there.
            beyond = ~hlo.reshape(hlo.iota((last.size,), 0), last.shape)
            spread = (hlo.broadcast_in_dim(v, indices.shape, range(v.ndim)) for v in (last, beyond))
            indices = hlo.select(next(spread), indices, next(spread))
        return self.scatter(base, updates, lambda _, update: update, indices)

    def _is_last(self, base_shape: Shape) -> Value | None:
        """Whether no later point is the same one. None if that is so for all."""
        lengths, count = [base_shape[axis] for axis in self.axes], math.prod(self.shape)
        if count == 1 or self.are_masked:
            return None
        fixed: Any = [p for p in self.positions if not isinstance(p, Value)]
        if len(fixed) == len(lengths):
            flat = np.broadcast_to(np.ravel_multi_index(fixed, lengths), self.shape)
            from_end = np.unique(flat.ravel()[::-1], return_index=True)[1]
            last = np.isin(np.arange(count), count - 1 - from_end).reshape(self.shape)
            return None if last.all() else hlo.constant(last)
        serials = hlo.reshape(hlo.iota((count,), 0), self.shape)
        # Comparing all pairs may cost less than a table.
        if hlo.dims.estimate(count) ** 2 < hlo.dims.estimate(math.prod(lengths)):
            return hlo.eq(self._latest_by_pairs(serials), serials)
        cells = self._replace(axes=tuple(range(len(lengths))), start=0)
        latest = cells.scatter(hlo.full(tuple(lengths), -1, hlo.INDEX), serials, hlo.maximum)
        return hlo.eq(cells.gather(latest), serials)

    def _latest_by_pairs(self, serials: Value) -> Value:
        """For each point, the highest serial number among the points that are the same one."""
        count, rank = serials.size, len(self.axes)
        rows = hlo.reshape(self._indices(), (count, rank))
        pairs = [hlo.broadcast_in_dim(rows, (count, count, rank), (axis, 2)) for axis in (0, 1)]
        others = hlo.broadcast_to(hlo.reshape(serials, (count,)), (count, count))
        latest = hlo.reduce_max(hlo.select(hlo.reduce_all(hlo.eq(*pairs), [2]), others, -1), [1])
        return hlo.reshape(latest, self.shape)


class Selection(NamedTuple):
    """The elements `array[key]`, which have `shape`."""

    view: TracedArray
    """What slices, integers and new axes leave."""
    points: Points | None
    shape: Shape
    kind: str
    """What NumPy gives: "view", "copy" or "scalar"."""

    def read(self) -> Value:
        if self.points is None:
            return self.view._read()
        if 0 in self.shape:
            return hlo.full(self.shape, 0, self.view.dtype)
        return self.points.gather(self.view._read())

    def result(self) -> TracedArray:
        if self.kind == "view":
            return self.view
        if self.kind == "scalar":
            return wrap(self.read())
        order = self.view._layout.memory_order
        if (points := self.points) is not None:  # NumPy puts their axes first in memory.
            chosen = range(points.start, points.start + len(points.shape))
            rest = hlo.other_axes(self.view.ndim, points.axes)
            places = dict(zip(rest, hlo.other_axes(len(self.shape), chosen), strict=True))
            order = (*chosen, *(places[axis] for axis in order if axis in places))
        return new_array(self.read(), order)

    def assign(self, source: Operand | Value) -> None:
        """`array[key] = source`. `source` may be an hlo value."""
        if self.kind == "scalar" and not isinstance(source, Value) and shape_of(source):
            raise ValueError("setting an array element with a sequence.")
        if self.points is None and isinstance(source, np.generic):
            check_storable(source, self.view.dtype, as_element=True)
        new = fitted(source, self.shape, self.view.dtype)
        if self.points is None:
            self.view._write(new)
        else:
            self._update(self.points.overwrite, new)

    def accumulate(self, updates: Value, combine: hlo.Combine) -> None:
        """Replace each element with `combine(old, update)`, once for each time that it is chosen.

        `updates` has this selection's shape and dtype. They are applied in no fixed order.
        """
        if (points := self.points) is None:
            self.view._write(combine(self.read(), updates))
        else:
            self._update(lambda base, new: points.scatter(base, new, combine), updates)

    def _update(self, update: Callable[[Value, Value], Value], new: Value) -> None:
        base = self.view._read()
        self.view._write(update(base, new) if new.size else base)


def entries_of(key: object) -> list[Any]:
    """The parts of an index, with a sequence that holds traced values as one array."""
    entries = key if isinstance(key, tuple) else (key,)
    return [as_array(e) if is_traced(e) and type(e) is not slice else e for e in entries]


def is_mask(entry: object) -> TypeGuard[Operand]:
    kinds = np.ndarray, np.generic, bool, list, tuple, ArrayMethods
    return isinstance(entry, kinds) and dtype_of(entry) == hlo.BOOL


def along(axis: int, entry: object) -> tuple[Any, ...]:
    """The index that applies `entry` to one axis."""
    return (*[slice(None)] * axis, entry)


def neighbours(a: AnyArray, axis: int) -> tuple[AnyArray, AnyArray]:
    """`a[:-1]` and `a[1:]` along an axis."""
    return a[along(axis, slice(-1))], a[along(axis, slice(1, None))]


def is_basic(entry: object) -> bool:
    return entry is None or entry is ... or type(entry) is slice


def with_axes(entries: Sequence[object], ndim: int) -> Iterator[tuple[Any, range]]:
    """Each entry of an index, with the axes of the array that it uses up."""
    counts = [0 if e is None or e is ... else np.ndim(e) if is_mask(e) else 1 for e in entries]
    axis, spare = 0, ndim - sum(counts)
    if spare < 0:
        problem = f"array is {ndim}-dimensional, but {sum(counts)} were indexed"
        raise IndexError(f"too many indices for array: {problem}")
    for entry, count in zip(entries, counts, strict=True):
        if entry is ...:
            count, spare = spare, 0
        yield entry, range(axis, axis + count)
        axis += count


def _dummy_index(entry: Any, is_variable: bool) -> Any:
    """A real index that NumPy takes or refuses as it would `entry`, given one that is in range."""
    if type(entry) is slice:
        return slice(None)
    if type(entry) is hlo.Dim:
        return 0
    if not isinstance(entry, TracedArray):
        is_position = is_variable and not is_basic(entry) and not is_mask(entry)
        return zero_like(entry) if is_position and np.size(entry) else entry
    contents = known(entry)
    return zero_like(entry) if contents is None or is_variable else contents


def nonzero_in(mask: Value) -> Value:
    """The flat positions at which a traced mask is true."""
    flat = hlo.reshape(mask, (mask.size,))
    ones = hlo.convert(flat, hlo.INDEX)
    count = sizes.of_value(hlo.reduce_sum(ones, [0]), flat.size)
    if type(count) is hlo.Dim:
        return hlo.nonzero(flat, count)
    return hlo.positions_by_rank(flat, cumulative(ones, 0, "add") - 1, count)


def coordinates(flat: Value, shape: Shape) -> list[Value]:
    """For flat positions in an array of this shape, those along each axis."""
    found = []
    for length in shape[:0:-1]:
        found.append(hlo.remainder(flat, length))
        flat = flat / length
    return [flat, *found[::-1]]


def _wrong_mask(given: int, needed: int) -> IndexError:
    problem = f"size of axis is {needed} but size of corresponding boolean axis is {given}"
    return IndexError(f"boolean index did not match indexed array: {problem}")


def _as_mask(entry: Operand, lengths: Sequence[int]) -> Any:
    """A mask with the lengths of its axes: a real one if that is known, and else a traced one."""
    given = shape_of(entry)
    if not hlo.dims.is_variable((*given, *lengths)):
        contents = try_static(entry)
        return entry if contents is None else contents
    for n, length in zip(given, lengths, strict=True):
        sizes.common(n, length, _wrong_mask)
    return new_array(hlo.resize(value_of(entry), lengths))


def select(array: TracedArray, key: object) -> Selection:
    """Analyse an index."""
    entries, dummies = [], []
    for entry, axes in with_axes(entries_of(key), array.ndim):
        lengths = [array.shape[axis] for axis in axes]
        entries.append(_as_mask(entry, lengths) if is_mask(entry) else entry)
        dummies.append(_dummy_index(entries[-1], hlo.dims.is_variable(lengths)))
    arrays = [x for x in entries if not is_basic(x) and (is_mask(x) or shape_of(x))]
    is_variable = any(
        is_unknown(x) if is_mask(x) else hlo.dims.is_variable(shape_of(x)) for x in arrays
    )
    for n, x in enumerate(dummies) if is_variable and len(arrays) > 1 else ():
        if not is_basic(x) and np.ndim(x):  # Their lengths are compared when the function runs.
            dummies[n] = (
                np.zeros_like(x) if is_mask(x) else np.zeros((1,) * np.ndim(x), dtype_of(x))
            )
    expected = dummy(array)[tuple(dummies)]
    spans = [Span(0, n) for n in array.shape]
    shape: list[int] = []
    places: list[int] = []  # Of each entry, in `shape`.
    chosen: dict[int, Positions] = {}
    for entry, axes in with_axes([*entries, ...], array.ndim):
        places.append(len(shape))
        lengths = [array.shape[axis] for axis in axes]
        if entry is None:
            shape.append(1)
        elif entry is ...:
            shape += lengths
        elif type(entry) is slice:
            spans[axes[0]] = span = span_of(entry, lengths[0])
            shape.append(span.length)
        elif is_mask(entry) and is_unknown(entry):
            flat = nonzero_in(value_of(entry))
            found = (
                [flat] * max(len(lengths), 1)
                if len(arrays) == 1
                else coordinates(flat, entry.shape)
            )
            chosen.update(enumerate(found, len(shape)))
            shape += lengths or [1]
        elif is_mask(entry):
            chosen.update(enumerate(np.nonzero(np.atleast_1d(entry)), len(shape)))
            shape += lengths or [1]
        elif shape_of(entry):
            chosen[len(shape)] = positions_in(entry, axes[0], lengths[0])
            shape += lengths
        else:
            position = positions_in(entry, axes[0], lengths[0])
            spans[axes[0]] = Span(position if isinstance(position, Value) else int(position), 1)
    basic = view(array, *steps_to(spans), Reshape(tuple(shape)))
    if chosen:
        are_masked = len(arrays) == 1 and is_mask(arrays[0]) and is_unknown(arrays[0])
        return _with_points(basic, chosen, entries, places, are_masked)
    copies = any(isinstance(entry, np.ndarray) for entry in entries)
    kind = "scalar" if not isinstance(expected, np.ndarray) else "copy" if copies else "view"
    return Selection(basic, None, basic.shape, kind)


def _with_points(
    basic: TracedArray,
    chosen: dict[int, Positions],
    entries: Sequence[object],
    places: Sequence[int],
    are_masked: bool,
) -> Selection:
    """The index arrays' axes take their place if they stand together, and else come first."""
    advanced = [n for n, entry in enumerate(entries) if not is_basic(entry)]
    start = places[advanced[0]] if advanced[-1] - advanced[0] < len(advanced) else 0
    common = sizes.broadcast_lengths(*(positions.shape for positions in chosen.values()))
    rest = [n for axis, n in enumerate(basic.shape) if axis not in chosen]
    positions = list(chosen.values())[: 1 if are_masked else None]
    if any(hlo.dims.is_variable(x.shape) for x in positions):
        values = (x if isinstance(x, Value) else hlo.constant(x) for x in positions)
        positions = [sizes.broadcast(x, common, _mismatch) for x in values]
    points = Points(tuple(chosen), positions, common, start, are_masked)
    return Selection(basic, points, (*rest[:start], *common, *rest[start:]), "copy")


def _mismatch(given: int, needed: int) -> IndexError:
    problem = f"indexing arrays of lengths {given} and {needed} could not be broadcast together"
    return IndexError(f"shape mismatch: {problem}")


def gather_last(rows: Operand, positions: Operand) -> TracedArray:
    """From each row, which is the last axis, the elements at `positions`, without a check.

    A single row takes positions of any shape. Several take a row of positions, or one for each.
    """
    x, indices = value_of(rows), value_of(positions, hlo.INDEX)
    batch = tuple(range(x.ndim - 1))
    if batch:
        indices = hlo.broadcast_to(indices, (*x.shape[:-1], indices.shape[-1]))
    if indices.size == 0:
        return wrap(hlo.full(indices.shape, 0, x.dtype))
    dims = hlo.GatherDims((), (len(batch),), batch, batch, (len(batch),), indices.ndim)
    return wrap(hlo.gather(x, indices, dims, (1,) * x.ndim))
