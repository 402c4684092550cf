"""Which positions along an axis hold elements."""

from __future__ import annotations

import numpy as np

from zymase import hlo
from zymase.analysis.value_numbering import ValueNumbering
from zymase.hlo import Value
from zymase.numpy_ops.common.selection import Points
from zymase.numpy_ops.common.traced_slices import clipped, step_of
from zymase.tracing import check, new_array, value_of


class Extent:
    """The elements, in order, lie where `mask` is set. If they lie together, `first` is given."""

    def __init__(self, mask: Value, count: Value | None = None, first: Value | None = None) -> None:
        if count is None:
            count = hlo.reduce_sum(hlo.convert(mask, hlo.INDEX), [0])
        self.size = mask.size
        # Arrays and not values, so that they follow an array out of an inner trace.
        self._mask, self._count = new_array(mask), new_array(count)
        self._first = None if first is None else new_array(first)

    @classmethod
    def whole(cls, size: int) -> Extent:
        count, first = hlo.constant(size, hlo.INDEX), hlo.constant(0, hlo.INDEX)
        return cls(hlo.full((size,), True, bool), count, first)

    @property
    def mask(self) -> Value:
        return self._mask._read()

    @property
    def count(self) -> Value:
        return self._count._read()

    @property
    def first(self) -> Value | None:
        return None if self._first is None else self._first._read()

    def is_same(self, other: Extent) -> bool:
        numbering = ValueNumbering()
        return self is other or numbering.of(self.mask) == numbering.of(other.mask)

    def ranks(self) -> Value:
        """For each position that holds an element, how many elements come before it."""
        if (first := self.first) is None:
            return value_of(np.cumsum(self._mask), hlo.INDEX) - 1
        return hlo.iota((self.size,), 0) - first

    def positions(self, ranks: Value) -> Value:
        """Where the elements of these ranks lie. A rank that no element has gives any position."""
        if (first := self.first) is not None:
            return self._inside(ranks + first)
        if not self.size or not ranks.size:
            return hlo.zeros_like(ranks)
        own = hlo.select(self.mask, hlo.iota((self.size,), 0), 0)
        by_rank = Points((0,), [self._inside(self.ranks())], own.shape, 0)
        table = by_rank.scatter(hlo.zeros_like(own), own, hlo.maximum)
        return Points((0,), [self._inside(ranks)], ranks.shape, 0).gather(table)

    def _inside(self, positions: Value) -> Value:
        return hlo.clamp(0, positions, max(self.size - 1, 0))

    def flipped(self) -> Extent:
        count, first = self.count, self.first
        return Extent(hlo.reverse(self.mask, [0]), count, first and self.size - first - count)

    def sliced(self, entry: slice) -> Extent:
        """What a slice keeps. For a negative step, that is along the reversed axis."""
        step = step_of(entry)
        source = self.flipped() if step < 0 else self
        if entry.start is None and entry.stop is None and abs(step) == 1:
            return source
        skipped, count = clipped(entry, self.count)
        offsets = source.ranks() - skipped
        mask = source.mask & (offsets >= 0) & (offsets < count * abs(step))
        if abs(step) > 1:
            return Extent(mask & hlo.eq(hlo.remainder(offsets, abs(step)), 0), count)
        return Extent(mask, count, source.first and source.first + skipped)

    def compacted(self) -> Extent:
        """As many elements, at the front."""
        count = self.count
        return Extent(hlo.iota((self.size,), 0) < count, count, hlo.constant(0, hlo.INDEX))

    def moved(self, x: Value, axis: int, target: Extent, broadcasts: bool) -> Value:
        """`x`, which has this extent along `axis`, with its elements where `target` has them."""
        ranks, count = target.ranks(), self.count
        differs = hlo.ne(count, target.count)
        if broadcasts:
            ranks = hlo.select(hlo.eq(count, 1), hlo.zeros_like(ranks), ranks)
            differs &= hlo.ne(count, 1)
        check(differs, _length_error, count, target.count)
        if not x.size or not target.size:
            return hlo.full((*x.shape[:axis], target.size, *x.shape[axis + 1 :]), 0, x.dtype)
        return Points((axis,), [self.positions(ranks)], ranks.shape, axis).gather(x)


def _length_error(given: int, needed: int) -> ValueError:
    return ValueError(
        f"an operand has {given} elements along an axis where another has {needed}. "
        "Select from both with the same mask or slice."
    )
