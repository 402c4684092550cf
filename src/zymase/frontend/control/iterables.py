"""What a `for` loop runs over, as a count and a function of the position."""

import dataclasses
import functools
import gc
import itertools
import operator
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from zymase import hlo, tracing
from zymase.frontend.control.lists import TracedList
from zymase.frontend.control.operators import are_numbers, indexable
from zymase.frontend.rewrite.source import is_converted
from zymase.tracing import Count, HostObject, TracedArray, host, is_unknown, regions

ENDLESS = 2**62
LONG_LIST = 32
CANNOT_STOP = "a traced condition cannot stop a loop over an iterator. Loop over a list or a range."
PLAIN_ITERATORS: Any = (
    *(zip, enumerate, reversed, type(reversed([])), type(reversed(range(0))), itertools.pairwise),
    *(itertools.product, itertools.permutations, itertools.combinations),
    itertools.combinations_with_replacement,
)
"""They only arrange the items that they are given."""


@dataclasses.dataclass(eq=False)
class Indexed:
    """`count` may be traced. `item` takes a Python int or a traced one.

    If a list is behind it, the loop may change its length, and `recount` gives the present count.
    """

    count: Count
    item: Callable[[Count], Any]
    recount: Callable[[], Count] | None = None
    is_traced: bool = False
    bars: Sequence[HostObject] = ()
    """The progress bars that must keep up with a loop over it."""

    def with_bars(self, bars: Iterable[HostObject]) -> Self:
        return dataclasses.replace(self, bars=(*self.bars, *bars))

    def __iter__(self) -> Iterator[Any]:
        items = self._items()
        for bar in self.bars:
            items = host.Cursor(bar).in_step(items)
        return items

    def _items(self) -> Iterator[Any]:
        if self.recount is None:
            return map(self.item, range(self.count))
        recount = self.recount
        return map(self.item, itertools.takewhile(lambda i: i < recount(), itertools.count()))


def indexed(items: Any, shortest_list: int = LONG_LIST, takes_bars: bool = False) -> Indexed | None:
    if type(items) is Indexed:
        return items if takes_bars or not items.bars else None
    if type(items) is HostObject and takes_bars:
        inner = indexed(items._items, shortest_list, takes_bars)
        return inner and inner.with_bars([items])
    if type(items) in (list, tuple) and len(items) >= shortest_list and are_numbers(items):
        recount = functools.partial(len, items) if type(items) is list else None
        return Indexed(len(items), lambda i: indexable(items)[i], recount)
    if type(items) is TracedList:
        return Indexed(items._length(), items.__getitem__, items._length, True)
    if type(items) is range and max(map(abs, (items.start, items.stop))) < ENDLESS:
        return progression(items.start, items.step, len(items))
    if type(items) in (TracedArray, np.ndarray) and items.ndim and items.dtype in hlo.ELEMENT_NAMES:
        return Indexed(
            items.shape[0],
            lambda i: tracing.call(operator.getitem, (items, i)),
            None,
            is_unknown(items),
        )
    return None


def progression(start: Count, step: Count, count: Count) -> Indexed:
    def item(position: Count) -> Any:
        if not any(map(is_unknown, (start, step, position))):
            return start + position * step
        first, stride, i = (tracing.value_of(x, hlo.INDEX) for x in (start, step, position))
        if any(type(n) is int and abs(n) >= 2**32 for n in (start, step)):
            return tracing.as_python_number(tracing.wrap(first + i * stride))
        return tracing.as_count(first + i * stride)

    return Indexed(count, item)


def is_held(iterator: Iterator[object]) -> bool:
    return not _held().isdisjoint(map(id, _sources(iterator)))


def may_be_endless(iterator: Iterator[object]) -> bool:
    """Or may run code of the user's. A `zip` ends with its shortest part."""
    hints = [(x, operator.length_hint(x, ENDLESS)) for x in _sources(iterator)]
    is_zipped = any(type(x) is zip for x, _ in hints)
    if is_zipped and any(hint < ENDLESS / 2 for _, hint in hints):
        return False
    return any(hint > ENDLESS / 2 and not isinstance(x, PLAIN_ITERATORS) for x, hint in hints)


def _held() -> set[int]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return regions.held_by(frame for frame in frames if is_converted(frame.f_code))


def _sources(iterator: Iterator[object]) -> list[Any]:
    """It, and the iterators that it draws from."""
    found = [iterator]
    for outer in found:  # It grows meanwhile.
        parts = (x for r in gc.get_referents(outer) for x in (r if type(r) is tuple else [r]))
        found += [x for x in parts if hasattr(type(x), "__next__") and x not in found]
    return found
