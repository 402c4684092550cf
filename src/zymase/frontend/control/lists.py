"""`TracedList`: a list whose length is traced, so that a loop which appends to it stays rolled.

It is a set of arrays with a row for each item, and a count. The arrays have a capacity. Code in
loops with known counts reserves the room that it needs, and any other gets a guess behind a check.
What the list cannot do raises an error, after which the function is traced with real lists again.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.analysis.loops import exact_value
from zymase.frontend.control import columns
from zymase.frontend.control.columns import Form, refusal
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.hlo import Value
from zymase.objects import RECORDS, Record
from zymase.tracing import Condition, Count, State, TracedArray, sizes, value_of
from zymase.tracing.arrays.mixed import Union
from zymase.tracing.host import HostCalls
from zymase.tracing.host.knowledge import Stack, stack_here
from zymase.tracing.regions.guesses import Guess
from zymase.tracing.sizes.lists import Lists

_GROWTH = 16
_MOST_RESERVED_BYTES = 2**28
_WRITTEN = (
    "an array is in a list whose length is traced, and is then written\n"
    "Append a copy, and do not write to the arrays that the list gives."
)


@intrinsic
def made(items: Any) -> Any:
    """What an expression that may be a new list gives to an assignment."""
    if type(items) is not list or tracing.active_trace() is None:
        return items
    knowledge, place = HostCalls.current().knowledge, stack_here("list")
    if place not in knowledge.growing or knowledge.plain_lists:
        Lists.current().places[id(items)] = place
        return items
    new = TracedList._empty(place)
    new.extend(items)
    return new


@intrinsic
def fresh(item: object) -> object:
    """A list or a dict that is written out in a call of `append`."""
    Lists.current().fresh = item
    return item


class _Kind:
    """What the lists of one place have in common."""

    _opaque_to_walks = True

    def __init__(self, place: Stack, form: Form | None, capacity: int) -> None:
        self.place, self.form, self.capacity = place, form, capacity
        self.row_bytes = sum(tensor.nbytes for tensor in columns.row_types(form))

    def reserve(self, rows: int | None, by: Stack) -> None:
        lists, calls = Lists.current(), HostCalls.current()
        if rows is None or rows * self.row_bytes > _MOST_RESERVED_BYTES:
            rows = sizes.first_capacity(self.row_bytes)
        if self.place not in lists.reserved:
            calls.finishers.append(lambda _: self.make_room(sum(reserved.values())))
        reserved = lists.reserved.setdefault(self.place, {})
        reserved[by] = max(rows, reserved.get(by, 0))

    def make_room(self, rows: int) -> None:
        """Trace again if that takes more, also for the other lists."""
        calls = HostCalls.current()
        if rows > self.capacity:
            known = calls.knowledge.capacities
            needs = {place: sum(x.values()) for place, x in Lists.current().reserved.items()}
            needs[self.place] = max(rows, needs.get(self.place, 0))
            more = {place: max(n, known.get(place, 0)) for place, n in needs.items()}
            calls.retrace(calls.knowledge.replace(capacities={**known, **more}))


class TracedList:
    __slots__ = ("_columns", "_count", "_kind")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, kind: _Kind, count: TracedArray, arrays: Sequence[TracedArray]) -> None:
        self._kind, self._count, self._columns = kind, count, tuple(arrays)

    @classmethod
    def _empty(cls, place: Stack) -> TracedList:
        knowledge, trace = HostCalls.current().knowledge, tracing.current_trace()
        Lists.current().are_traced = True
        form, capacity = knowledge.growing[place], knowledge.capacities.get(place, 1)
        kind = trace.root.memo.setdefault((_Kind, place), _Kind(place, form, capacity))
        blanks = (hlo.blank_stack(row, capacity) for row in columns.row_types(form))
        zero = tracing.new_array(hlo.constant(0, hlo.INDEX))
        return cls(kind, zero, [*map(tracing.new_array, blanks)])

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def _length(self) -> Count:
        """An int if the counts of loops decide it."""
        value = self._count._read()
        length = exact_value(value)
        return tracing.as_count(value) if length is None else length

    def _axis(self) -> Any:
        """The length, as that of an axis."""
        if type(length := self._length()) is not int:
            return sizes.of_value(value_of(length), self._kind.capacity, name="length of a list")
        self._kind.make_room(length)
        return length

    def _set(self, length: Count | TracedArray | None, values: Iterable[Value] = ()) -> None:
        for column, value in zip(self._columns, values, strict=False):
            column._buffer.replace(State(value))  # A write would spoil the arrays that it holds.
        if length is not None:
            self._count._write(value_of(length, hlo.INDEX))

    def _filled(self) -> list[TracedArray]:
        length = self._axis()
        return [tracing.new_array(sizes.conformed(x._read(), 0, length)) for x in self._columns]

    def _holding(self, arrays: Sequence[TracedArray], length: Any) -> TracedList:
        """A new list of this kind, from columns that hold just its items."""
        padded = [sizes.conformed(x._read(), 0, self._kind.capacity) for x in arrays]
        count = tracing.new_array(hlo.constant(length, hlo.INDEX))
        new = TracedList(self._kind, count, [*map(tracing.new_array, padded)])
        for old, column in zip(self._columns, new._columns, strict=True):
            for buffer in (old._buffer, *old._buffer.aliases) if old._buffer.aliases else ():
                column._buffer.link(buffer, _WRITTEN)
        return new

    def _take_over(self, other: TracedList) -> None:
        self._set(other._length(), [column._read() for column in other._columns])

    def _link(self, item: object) -> None:
        """The list has a copy, so it must not be read once the array is written."""
        for array in columns.arrays_in(item):
            for column in self._columns:
                column._buffer.link(array._buffer, _WRITTEN)

    def _row(self, item: object) -> list[Value]:
        kind, calls = self._kind, HostCalls.current()
        if (form := columns.form_of(item, kind.form)) != kind.form:
            growing = {**calls.knowledge.growing, kind.place: form}
            calls.retrace(calls.knowledge.replace(growing=growing))
        self._link(item)
        return columns.row_of(item, form)

    def _grow(self, most: int | None, length: Count) -> None:
        """Make sure of room for `length` items, where this code adds at most `most`."""
        kind, steps = self._kind, [most, *Lists.current().steps]
        if type(length) is int:
            kind.reserve(length, None)
        else:
            kind.reserve(None if None in steps else math.prod(steps), stack_here("append"))  # type: ignore[arg-type]
        outgrown = functools.partial(sizes.outgrown, kind.place, kind.row_bytes, _GROWTH)
        needed = value_of(length, hlo.INDEX)
        hlo.check(needed > kind.capacity, outgrown, needed)

    def _position(self, index: Any, problem: str = "list index out of range") -> Value:
        if tracing.shape_of(index) or tracing.dtype_of(index).kind not in "iub":
            raise TypeError(
                f"list indices must be integers or slices, not {index.__class__.__name__}"
            )
        length, given = self._count._read(), value_of(index, hlo.INDEX)
        position = hlo.select(given < 0, given + length, given)
        tracing.check((position < 0) | (position >= length), lambda: IndexError(problem))
        return position

    def _at(self, position: Value) -> Any:
        if self._kind.form is None:
            raise refusal("is read before anything was appended to it")
        row = (hlo.dynamic_index(column._read(), position) for column in self._columns)
        self._link(item := columns.item_of(row, self._kind.form))
        return item

    def _store(self, position: Value, row: Sequence[Value]) -> list[Value]:
        return hlo.with_rows([column._read() for column in self._columns], position, row)

    def _shifted(self, position: Value, distance: int) -> list[Value]:
        """The columns, with the rows from `position` on moved by one."""
        moved = []
        for x in (column._read() for column in self._columns):
            low = hlo.resized((0,) * x.ndim, 0, distance)
            others = hlo.pad(x, 0, low, [-n for n in low])
            moved.append(hlo.select(hlo.iota(x.shape, 0) >= position, others, x))
        return moved

    def append(self, item: object) -> None:
        row, length = self._row(item), self._length()
        longer = length + 1 if type(length) is int else tracing.as_count(self._count._read() + 1)
        self._grow(1, longer)
        self._set(longer, self._store(value_of(length, hlo.INDEX), row))

    def extend(self, items: Iterable[object]) -> None:
        from_frontend: Any = TracedList._for_each
        from_frontend(items.copy() if items is self else items, self.append)

    _for_each: Any
    """`for_`, which a later file supplies."""

    def insert(self, index: Any, item: object) -> None:
        row, length, given = self._row(item), self._count._read(), value_of(index, hlo.INDEX)
        position = hlo.clamp(0, hlo.select(given < 0, given + length, given), length)
        self._grow(1, self._length() + 1)
        self._set(self._length() + 1, hlo.with_rows(self._shifted(position, 1), position, row))

    def pop(self, index: Any = -1) -> Any:
        position = self._position(index, "pop index out of range")
        item, is_last = self._at(position), type(index) is int and index == -1
        self._set(
            tracing.wrap(self._count._read() - 1), [] if is_last else self._shifted(position, -1)
        )
        return item

    def clear(self) -> None:
        self._set(0)

    def copy(self) -> TracedList:
        return self._holding(self._filled(), self._axis())

    def reverse(self) -> None:
        self._take_over(self[::-1])

    def _numbers(self) -> Any:
        """The items as a vector in which they compare as they do in Python, or None."""
        return self._filled()[0] if type(self._kind.form) is Union else None

    def sort(self, *, key: Any = None, reverse: bool = False) -> None:
        form = self._kind.form
        parts = form.parts if type(form) is columns.Group and form.cls is not dict else [form]
        if key is not None or any(type(part) is not Union for part in parts):
            raise refusal("can be sorted only by its numbers, with no key")
        arrays = self._filled()
        keys = tuple(arrays[i][:: -1 if reverse else 1] for i in columns.starts_of(parts)[::-1])
        order = (arrays[0].shape[0] - 1 - np.lexsort(keys))[::-1] if reverse else np.lexsort(keys)
        self._take_over(self._holding([x[order] for x in arrays], self._axis()))

    def _matches(self, item: Any) -> Any:
        form, arrays = self._kind.form, self._filled()
        parts, wanted = (form.parts, item) if type(form) is columns.Group else ([form], [item])
        is_alike = type(form) is not columns.Group or (
            form.cls is type(item) is tuple and len(parts) == len(item)
        )
        if not is_alike or any(type(part) is not Union for part in parts):
            raise refusal("can be searched only for a number, or a tuple of them")
        firsts = [arrays[start] for start in columns.starts_of(parts)]
        return functools.reduce(operator.and_, map(operator.eq, firsts, wanted))

    def _has(self, item: object) -> Condition:
        return self._kind.form is not None and tracing.truth(np.any(self._matches(item)))

    def index(self, item: object) -> Any:
        matches = self._matches(item)
        tracing.check(
            value_of(~np.any(matches)), lambda: ValueError("the value is not in the list")
        )
        return tracing.as_count(value_of(np.argmax(np.append(matches, True)), hlo.INDEX))

    def count(self, item: object) -> Any:
        return tracing.as_count(value_of(np.count_nonzero(self._matches(item)), hlo.INDEX))

    def remove(self, item: object) -> None:
        self.pop(self.index(item))

    def _zymase_truth(self) -> Condition:
        return tracing.truth(self._length() > 0)

    def _zymase_array(self) -> Any:
        form, length = self._kind.form, self._axis()
        if form is None or length == 0:
            return tracing.traced_call(np.zeros, 0)
        array = columns.array_of(iter(self._filled()), form)
        if type(length) is not int and (array.ndim > 1 or array.dtype != float):
            guess = Guess("the array of an empty list has another shape or dtype", "Test for that.")
            is_empty = hlo.eq(hlo.constant(length), 0)
            if guess.settle([is_empty, ~is_empty]) == 0:
                return tracing.traced_call(np.zeros, 0)
        return array

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not slice:
            return self._at(self._position(index))
        ranks = tracing.new_array(hlo.iota((self._axis(),), 0))[index]
        return self._holding([x[index] for x in self._filled()], tracing.shape_of(ranks)[0])

    def __setitem__(self, index: Any, item: object) -> None:
        if type(index) is slice:
            raise refusal("cannot be assigned to by a slice")
        position = self._position(index, "list assignment index out of range")
        self._set(None, self._store(position, self._row(item)))

    def __delitem__(self, index: Any) -> None:
        if type(index) is slice:
            raise refusal("cannot lose a slice")
        self.pop(index)

    def __add__(self, other: Any) -> Any:
        return self.copy().__iadd__(other) if isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        return TracedList._empty(self._kind.place).__iadd__(other).__iadd__(self)

    def __iadd__(self, items: Any) -> TracedList:
        self.extend(items)
        return self

    def __len__(self) -> int:
        return operator.index(self._axis())

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < len(self):
            yield self[position]
            position += 1

    def __bool__(self) -> bool:
        return bool(self._zymase_truth())

    def __contains__(self, item: object) -> bool:
        return bool(self._has(item))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list) and [*self] == [*other]

    def __array__(self, *args: object, **kwargs: object) -> Any:
        return np.asarray(self._zymase_array(), *args, **kwargs)  # type: ignore[call-overload]

    def __repr__(self) -> str:
        return tracing.TextMarkers.of(self.copy(), repr, "a list whose length is traced")

    __copy__ = copy


def _rebuilt(_: object, kind: _Kind, count: Any, arrays: Sequence[Any]) -> Any:
    """With real arrays it is a real list."""
    if count is None or count.shape or any(x is None for x in arrays):
        raise refusal("cannot be an argument or a result of this transform")
    if isinstance(count, TracedArray) or kind.form is None:
        return TracedList(kind, count, arrays) if isinstance(count, TracedArray) else []
    return columns.real_items(iter(arrays), kind.form, int(count))


RECORDS[TracedList] = Record(_rebuilt, "_kind", "_count", "_columns")
