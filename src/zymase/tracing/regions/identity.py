"""Which older array the result of a region is, on the path that was taken.

After `if c: x = -x`, the variable holds a phi, which is a new array. In Python it is still the old
one when `c` is false, and a caller who gets it back can tell. So the region also gives a number,
which says which old array the phi is, or 0 for none. Nothing reads that number unless the phi
leaves the call, and the caller can reach the old array too.

Two phis of one region may be one new array, as after `best = x`. The later then counts the earlier
among its old arrays. One that views the other, as after `best = x[i]`, hands on its offset too.
A longer chain of views is not followed. Python then decides the branch, and a loop gives a copy.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from zymase import hlo
from zymase.hlo import DType, Shape, TensorType, Value
from zymase.tracing.arrays.array import TracedArray
from zymase.tracing.arrays.operands import wrap
from zymase.tracing.layout import Layout
from zymase.tracing.regions.forks import Side
from zymase.tracing.regions.join import Phi
from zymase.tracing.trace import Buffer, Trace, TraceLocal, current_trace

NUMBER = TensorType((), np.dtype(np.int32))
OFFSET = TensorType((), hlo.INDEX)


class Candidate:
    """An array that a phi may be. It keeps no buffer alive."""

    def __init__(self, x: TracedArray, number: int) -> None:
        self.number, self.memory = number, weakref.ref(x._buffer)
        self.layout, self.dtype, self.writeable = x._layout, x._dtype, x._writeable
        self.is_whole, choice = is_whole(x), Choices.current().of_buffer.get(x._buffer)
        self.choice = choice if self.is_whole else None
        """If it is a phi itself."""
        self.is_part_of_a_phi = choice is not None and not self.is_whole

    @property
    def buffer(self) -> Buffer | None:
        return self.memory()


class Choice(NamedTuple):
    number: Value
    candidates: list[Candidate]
    trace: Trace
    side: Side | None
    is_exact: bool = True
    """False if the phi may also be a part of another array, with no number for that."""

    def leave_to_python(self) -> None:
        if self.side is not None:
            self.side.specialize()

    def is_exact_among(self, is_kept: Callable[[Candidate], bool], is_shared: bool) -> bool:
        """`is_shared`: whether the phi may share a dropped array's memory with another one."""
        return self.is_exact and not any(
            not x.choice.is_exact
            if x.choice
            else x.is_part_of_a_phi or (is_shared and not x.is_whole)
            for x in self._behind(is_kept)
            if not is_kept(x)
        )

    def memories_beside(self, is_kept: Callable[[Candidate], bool]) -> set[object]:
        return {x.memory for x in self._behind(is_kept) if not is_kept(x)}

    def among(self, is_kept: Callable[[Candidate], bool]) -> list[Candidate]:
        """The candidates to keep, also from behind the phis that are not."""
        return [x for x in self._behind(is_kept) if is_kept(x)]

    def number_among(self, is_kept: Callable[[Candidate], bool]) -> Value:
        """A candidate is older than its phi, so one pass from new to old resolves any chain."""
        number = self.number
        for x in itertools.filterfalse(is_kept, self._behind(is_kept)):
            is_phi = x.choice and current_trace().is_within(x.choice.trace)
            older = x.choice.number if x.choice and is_phi else 0
            number = hlo.select(hlo.eq(number, x.number), older, number)
        return number

    def _behind(self, is_kept: Callable[[Candidate], bool]) -> list[Candidate]:
        found, seen = list(self.candidates), set(self.candidates)
        for x in found:  # It grows meanwhile.
            if x.choice and not is_kept(x):
                found += [older for older in x.choice.candidates if older not in seen]
                seen.update(x.choice.candidates)
        return sorted(found, key=lambda x: -x.number)


class Part(NamedTuple):
    """One phi as a view of another."""

    part: int
    whole: int
    strides: Shape
    whole_strides: Shape

    def holds(self, x: object, whole: object) -> bool:
        if type(x) is not TracedArray or type(whole) is not TracedArray:
            return False
        is_view = x._buffer is whole._buffer and is_whole(whole) and not is_whole(x)
        found = x._layout.strides, whole._layout.strides
        return is_view and x._dtype == whole._dtype and found == (self.strides, self.whole_strides)

    def offset(self, phis: Sequence[Phi], path: int) -> Value:
        """In bytes. It is -1 on a path where this is no such view."""
        x = phis[self.part].sources[path]
        if not self.holds(x, phis[self.whole].sources[path]):
            return hlo.constant(-1, hlo.INDEX)
        offset = hlo.constant(x._layout.offset, hlo.INDEX)
        for start, stride in x._layout.shifts:
            offset += hlo.convert(start.read(), hlo.INDEX) * stride
        return offset


def parts_among(
    phis: Sequence[Phi], orders: Sequence[Shape | None], links: Iterable[tuple[int, int]]
) -> dict[int, Part]:
    parts = {}
    for j, i in (pair for link in links for pair in (link, link[::-1])):
        x, (shape, dtype, _) = phis[j].sources[-1], phis[i].leaf_type.type
        if type(x) is TracedArray and x._dtype == dtype == phis[j].leaf_type.type.dtype:
            part = Part(
                j, i, x._layout.strides, Layout.dense(shape, dtype.itemsize, orders[i]).strides
            )
            if part.holds(x, phis[i].sources[-1]):
                parts[j] = part
    return parts


class Choices(TraceLocal):
    def __init__(self) -> None:
        self.of_buffer: weakref.WeakKeyDictionary[Buffer, Choice] = weakref.WeakKeyDictionary()
        self._known: weakref.WeakKeyDictionary[Buffer, dict[tuple[Layout, DType], Candidate]]
        self._known = weakref.WeakKeyDictionary()
        self._numbers = itertools.count(1)

    def candidates(self, sources: Iterable[object], outer: Trace) -> list[Candidate]:
        """The arrays of the trace round a region that these results of its paths may be."""
        found: list[Candidate] = []
        for x in sources:
            source = self._source(x, outer)
            if type(source) is Choice:
                found += source.among(_is_in(outer))
            elif type(source) is Candidate:
                found.append(source)
        return list(dict.fromkeys(found))

    def number(self, x: object, outer: Trace) -> Value:
        source = self._source(x, outer)
        if isinstance(source, Choice):
            return source.number_among(_is_in(outer))
        return hlo.constant(source.number if source else 0, NUMBER.dtype)

    def note_part(self, x: TracedArray, whole: TracedArray, strides: Shape, offset: Value) -> None:
        """Unless `offset` is negative or `x` is an older array, it is this view of `whole`."""
        layout = Layout(x.shape, strides)._replace(shifts=((wrap(offset)._buffer, 1),))
        view = self.candidate(TracedArray(whole._buffer, layout, x._dtype))
        choice = self.of_buffer[x._buffer]
        number = hlo.select((offset >= 0) & hlo.eq(choice.number, 0), view.number, choice.number)
        self.of_buffer[x._buffer] = choice._replace(
            number=number, candidates=[*choice.candidates, view]
        )

    def are_exact(self, sources: Iterable[object], outer: Trace, is_shared: bool) -> bool:
        """Whether the candidates of these are all the arrays whose memory they may have."""
        for x in (x for x in sources if type(x) is TracedArray):
            source = self._source(x, outer)
            if type(source) is Choice and not source.is_exact_among(_is_in(outer), is_shared):
                return False
            is_outer = outer.is_within(x._buffer.trace)
            if source is None and not is_whole(x) and (is_outer or is_shared or x._buffer.aliases):
                return False
        return True

    def are_one(self, a: TracedArray, b: TracedArray, outer: Trace | None = None) -> Value:
        """For two whole arrays. What is older than a region in `outer` is not looked into."""
        is_kept = _is_in(outer) if outer else lambda _: False
        return hlo.eq(self._origin(a, is_kept), self._origin(b, is_kept))

    def _origin(self, x: TracedArray, is_kept: Callable[[Candidate], bool]) -> Value:
        """The number of the oldest array that `x` is."""
        own = self.candidate(x)
        number = hlo.constant(own.number, NUMBER.dtype)
        for old in [own, *(own.choice._behind(is_kept) if own.choice else ())]:
            if not is_kept(old) and old.choice and current_trace().is_within(old.choice.trace):
                is_older = hlo.eq(number, old.number) & (old.choice.number > 0)
                number = hlo.select(is_older, old.choice.number, number)
        return number

    def _source(self, x: object, outer: Trace) -> Candidate | Choice | None:
        if type(x) is not TracedArray:
            return None
        if not outer.is_within(x._buffer.trace):
            choice = self.of_buffer.get(x._buffer) if is_whole(x) else None
            return choice if choice and choice.trace is x._buffer.trace else None
        if not all(outer.is_within(start.trace) for start, _ in x._layout.shifts):
            return None
        return self.candidate(x) if outer.knows(x._layout[:3]) else None

    def candidate(self, x: TracedArray) -> Candidate:
        known = self._known.setdefault(x._buffer, {})
        if (x._layout, x._dtype) not in known:
            known[x._layout, x._dtype] = Candidate(x, next(self._numbers))
        return known[x._layout, x._dtype]


def _is_in(outer: Trace) -> Callable[[Candidate], bool]:
    return lambda x: (buffer := x.buffer) is not None and outer.is_within(buffer.trace)


def is_whole(x: TracedArray) -> bool:
    return (x._layout, x._dtype) == (x._buffer.layout, x._buffer.dtype)
