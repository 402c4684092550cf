"""Where the elements of a padded axis lie, and how to move them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from zymase import hlo
from zymase.analysis.value_numbering import ValueNumbering
from zymase.hlo import Shape, Symbol, Value, dims
from zymase.hlo.composites.cumulative import cumulative


class Extent(NamedTuple):
    """`length` elements, in order, among `size` positions."""

    length: Any
    size: Any
    first: Any = 0
    """If they lie together, where they start: an int or a value. Else None."""
    chosen: Value | None = None
    """Else, the positions that they have."""
    is_uniform: bool = False
    """Whether they are all the same, and one position holds that."""

    @property
    def is_at_front(self) -> bool:
        return type(self.first) is int and self.first == 0 and not self.is_uniform


class Padded(NamedTuple):
    value: Value
    extents: tuple[Extent | None, ...]
    """None for an axis without padding."""

    def extent(self, axis: int) -> Extent:
        length = self.value.shape[axis]
        return self.extents[axis] or Extent(length, length)

    def along(self, axis: int, value: Value, extent: Extent | None) -> Padded:
        return Padded(value, hlo.resized(self.extents, axis, extent))


def unpadded(value: Value) -> Padded:
    return Padded(value, (None,) * value.ndim)


_OPERATIONS = {"max": hlo.maximum, "min": hlo.minimum, "div": hlo.divide}


class Extents:
    """The operations on padded arrays, given the value of each symbol that is being taken out."""

    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self.symbols = frozenset(symbols)
        self._numbering = ValueNumbering()

    def value_of_symbol(self, symbol: Symbol) -> Value:
        raise NotImplementedError

    def varies(self, *lengths: object) -> bool:
        return not self.symbols.isdisjoint(dims.symbols_in(lengths))

    def number(self, length: Any) -> Any:
        """A length as an int or a value."""

        def value_of(symbol: Symbol) -> Value:
            is_ours = symbol in self.symbols
            return self.value_of_symbol(symbol) if is_ours else hlo.constant(symbol.dim)

        return dims.evaluated(length, value_of, _OPERATIONS)

    def at_front(self, length: Any) -> Extent:
        """The extent that an axis has between regions, and in the function's results."""
        size = dims.upper_bound(length, self.symbols)
        return Extent(length, dims.maximum(size, 1) if self.varies(length) else size)

    def usual(self, shape: Shape) -> tuple[Extent | None, ...]:
        return tuple(self.at_front(n) if self.varies(n) else None for n in shape)

    def filled_with(self, scalar: Value, shape: Shape) -> Padded:
        extents = tuple(Extent(n, 1, is_uniform=True) if self.varies(n) else None for n in shape)
        return Padded(hlo.broadcast_to(scalar, sizes_of(shape, extents)), extents)

    def mask(self, extent: Extent) -> Value:
        if extent.chosen is not None:
            return extent.chosen
        ranks, count = self.ranks(extent), self.number(extent.length)
        is_before_end: Value = ranks < count
        return is_before_end if extent.is_at_front else (ranks >= 0) & is_before_end

    def ranks(self, extent: Extent) -> Value:
        """For each position that holds an element, how many elements come before it."""
        if extent.chosen is not None:
            return cumulative(hlo.convert(extent.chosen, hlo.INDEX), 0, "add") - 1
        positions = hlo.iota((extent.size,), 0)
        return positions if extent.is_at_front else positions - extent.first

    def valid(self, shape: Shape, extents: Mapping[int, Extent]) -> Value:
        masks = (hlo.broadcast_in_dim(self.mask(e), shape, [axis]) for axis, e in extents.items())
        return functools.reduce(hlo.and_, masks)

    def masked(self, x: Padded, fill: Any, axes: Iterable[int] | None = None) -> Padded:
        """With `fill` in the padding of these axes, by default of all."""
        chosen = [
            axis for axis in (range(x.value.ndim) if axes is None else axes) if x.extents[axis]
        ]
        if not chosen:
            return x
        x = self.spread(x, chosen)
        valid = self.valid(x.value.shape, {axis: x.extent(axis) for axis in chosen})
        return x._replace(value=hlo.select(valid, x.value, fill))

    def spread(self, x: Padded, axes: Iterable[int]) -> Padded:
        """With a position for each element along these axes."""
        return self.compact(x, [axis for axis in axes if x.extent(axis).is_uniform])

    def compact(self, x: Padded, axes: Iterable[int]) -> Padded:
        for axis in axes:
            if (extent := x.extents[axis]) and not extent.is_at_front:
                x = self.moved(x, axis, self.at_front(extent.length))
        return x

    def as_usual(self, x: Padded) -> Value:
        for axis, extent in enumerate(x.extents):
            x = self.moved(x, axis, self.at_front(extent.length)) if extent else x
        return x.value

    def aligned(self, *places: tuple[Padded, int]) -> list[Padded]:
        """These arrays, with one extent along one axis of each."""
        extents = [x.extent(axis) for x, axis in places]
        if len({extent.length for extent in extents}) > 1:
            raise hlo.NeedsExactSize([extent.length for extent in extents])
        if not any(x.extents[axis] for x, axis in places):
            return [x for x, _ in places]
        # What is uniform, or only counts, takes on any extent for free.
        costs = [(e.is_uniform, _counts(x, a)) for e, (x, a) in zip(extents, places, strict=True)]
        target = extents[costs.index(min(costs))]
        return [self.moved(x, axis, target) for x, axis in places]

    def all_aligned(self, arrays: Sequence[Padded], axes: Iterable[int]) -> list[Padded]:
        arrays = list(arrays)
        for axis in axes:
            arrays = self.aligned(*((x, axis) for x in arrays))
        return arrays

    def moved(self, x: Padded, axis: int, target: Extent) -> Padded:
        """`x`, with its elements along an axis where `target` has them."""
        source, value = x.extent(axis), x.value
        shape = hlo.resized(value.shape, axis, target.size)
        if source.is_uniform:
            value = hlo.broadcast_to(value, shape)
        elif self._are_same(source, target):
            pass
        elif 0 in value.shape or 0 in shape:
            value = hlo.full(shape, 0, value.dtype)
        elif _counts(x, axis):
            value = hlo.broadcast_in_dim(
                hlo.convert(self.ranks(target), value.dtype), shape, [axis]
            )
        elif type(source.first) is int and type(target.first) is int:
            value = _shifted(value, axis, target.first - source.first, target.size)
        elif source.first is not None and _is_whole(target) and _fits(target.size, source.size):
            value = hlo.dynamic_slice_axis(value, axis, source.first, target.size)
        else:
            others = hlo.other_axes(value.ndim, [axis])
            gathered = hlo.GatherDims(others, (axis,), (), (), (axis,), 1)
            window = hlo.resized(value.shape, axis, 1)
            value = hlo.gather(value, self._positions(source, target), gathered, window)
        return x.along(
            axis, value, None if _is_whole(target) and not self.varies(target) else target
        )

    def _positions(self, source: Extent, target: Extent) -> Value:
        """For each position of the target, that of the source. A gather keeps them in range."""
        if source.chosen is None:
            return hlo.add(self.ranks(target), source.first)
        if target.is_at_front:
            return hlo.positions_by_rank(source.chosen, self.ranks(source), target.size)
        table = hlo.positions_by_rank(source.chosen, self.ranks(source), source.size)
        return hlo.gather(table, self.ranks(target), hlo.GatherDims((), (0,), (), (), (0,), 1), [1])

    def _are_same(self, a: Extent, b: Extent) -> bool:
        def number(x: Any) -> Any:
            return (self._numbering.of(x),) if isinstance(x, Value) else x

        return a.size == b.size and all(
            number(x) == number(y) for x, y in zip(a[2:], b[2:], strict=True)
        )

    def part(self, extent: Extent, start: Any, length: Any, step: int = 1) -> Extent:
        """That of `length` elements from the one of rank `start`, which stay where they are."""
        if extent.chosen is None and step == 1:
            return Extent(
                length, extent.size, start if extent.is_at_front else extent.first + start
            )
        offsets = self.ranks(extent) - start
        chosen = (offsets >= 0) & (offsets < self.number(length * step))
        chosen = chosen if step == 1 else chosen & hlo.eq(hlo.remainder(offsets, step), 0)
        return Extent(length, extent.size, None, chosen & self.mask(extent))


def sizes_of(shape: Shape, extents: Sequence[Extent | None]) -> Shape:
    return tuple(e.size if e else n for n, e in zip(shape, extents, strict=True))


def _is_whole(extent: Extent) -> bool:
    return extent.is_at_front and extent.length == extent.size


def _fits(part: Any, whole: Any) -> bool:
    return dims.lowest(whole - part) >= 0


def _counts(x: Padded, axis: int) -> bool:
    """Whether each element is its own rank along the axis."""
    op = x.value.made_by("iota")
    return bool(op and op.attrs["iota_dimension"] == axis and x.extent(axis).is_at_front)


def _shifted(x: Value, axis: int, distance: int, size: Any) -> Value:
    def edges(width: Any) -> Shape:
        return hlo.resized((0,) * x.ndim, axis, width)

    if distance < 0:
        x = hlo.slice_axis(x, axis, dims.minimum(-distance, x.shape[axis]), x.shape[axis])
    else:
        x = hlo.pad(x, 0, edges(distance), edges(0))
    return hlo.resize(x, hlo.resized(x.shape, axis, size))
