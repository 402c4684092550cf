"""`sum`, `min`, `max`, `any`, `all` and `sorted`, whose items, keys and filters may be traced.

The rewriter turns a comprehension that one of these consumes into calls of `Fold.over`,
`Fold.when` and `Fold.take`. They run as a `for` and an `if` do, so they can be rolled.
"""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from zymase import tracing
from zymase.errors import TraceError, located
from zymase.frontend.builtins.scalars import scalar
from zymase.frontend.callees import callee
from zymase.frontend.control.conditions import if_, not_, require
from zymase.frontend.control.lists import TracedList, made
from zymase.frontend.control.loops import for_, search
from zymase.frontend.control.operators import compare, extreme_of_two, holds_unknown
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.tracing import (
    Condition,
    Function,
    TracedArray,
    TracedScalar,
    is_unknown,
    register,
    route_of,
    truth,
)
from zymase.tracing.arrays.host_numbers import is_host_operand
from zymase.tracing.arrays.mixed import from_columns
from zymase.tracing.regions import DEAD, Maybe

_NO_DEFAULT: Any = object()
_MAY_BE_NONE = (
    "the result is None if a traced search finds nothing. Test it with `is None`, or give a "
    "number as the default."
)

_MOST_IN_ORDER = 16
"""A longer array is summed by XLA, in an order that may round differently."""


def _is_number(x: object) -> bool:
    return isinstance(x, TracedScalar) or is_host_operand(x)


class Fold:
    """Regions merge its attributes like any others."""

    may_stop = False

    def __init__(self) -> None:
        self.decided: Any = False
        self.waiting: list[Any] = []
        self.accepts_none = False
        self._home = id(tracing.active_trace())

    def accept_none(self) -> None:
        """The result goes into a variable that can hold a `Maybe`."""
        self.accepts_none = True

    def take(self, item: Any) -> None:
        raise NotImplementedError

    def result(self) -> Any:
        raise NotImplementedError

    def take_from_list(self, item: object) -> None:
        """A list is complete before it is used, and making its later items may change this one."""
        if not self.waiting and all(map(_is_number, item if type(item) is tuple else [item])):
            self.take(item)
        elif id(tracing.active_trace()) == self._home:
            self.waiting.append(item)
        else:
            message = (
                "this list keeps arrays or objects under a traced condition or in a traced loop. "
                "Drop its square brackets, so that each item is used as it is made."
            )
            raise located(TraceError(message))

    def take_settled(self, item: object) -> None:
        """An item of a list that making the later ones cannot change."""
        self.take_from_list(item) if self.may_stop else self.take(item)

    def when(self, condition: Condition, then: Callable[[], object]) -> None:
        if_(condition, then, lambda: None)

    def over(self, items: Iterable[object], step: Callable[[object], object] | None = None) -> None:
        decided = False

        def body(item: object) -> None:
            nonlocal decided
            self.take(item) if step is None else step(item)
            decided = self.decided

        stops = ["decided"] if self.may_stop else []
        if isinstance(items, Iterator) and type(items) is not tracing.HostObject:
            search(items, body, stops)
        else:
            for_(items, body, stops)

    def finish(self) -> Any:
        for item in self.waiting:
            self.take(item)
        return self.result()

    def found_or(
        self,
        found: Condition,
        item: object,
        defaults: Sequence[object],
        error: Callable[[], Exception],
    ) -> Any:
        if self.accepts_none and defaults and defaults[0] is None and is_unknown(found):
            tracing.Deletions.current().why_none = _MAY_BE_NONE
            return Maybe(found, item)
        return _found_or(found, item, defaults, error)


class _Listing(Fold):
    def __init__(self) -> None:
        super().__init__()
        self.items = made([])

    def take(self, item: Any) -> None:
        self.items.append(item)


@intrinsic
def filtered(feed: Callable[[Fold], object]) -> Any:
    """A list comprehension that has an `if`."""
    feed(state := _Listing())
    return state.items


class _Sum(Fold):
    def __init__(self, start: Any = 0) -> None:
        super().__init__()
        self.total, self.lost = start, 0.0

    def take(self, item: Any) -> None:
        before, self.total = self.total, self.total + item
        if type(before) is type(item) is float and sys.version_info >= (3, 12):  # As its `sum`.
            large, small = (before, item) if abs(before) >= abs(item) else (item, before)
            self.lost += (large - self.total) + small if math.isfinite(self.total) else 0.0

    def result(self) -> Any:
        return self.total if type(self.lost) is float and not self.lost else self.total + self.lost


class _ExactSum(Fold):
    """Exact while no item is traced."""

    def __init__(self) -> None:
        super().__init__()
        self.known: tuple[float, ...] = ()
        self.traced: Any = 0.0

    def take(self, item: Any) -> None:
        if isinstance(item, TracedArray) or not tracing.current_trace().runs_once:
            self.traced = self.traced + scalar(item, float)
        else:
            self.known += (item,)

    def result(self) -> Any:
        return math.fsum(self.known) + self.traced


class _Product(Fold):
    def __init__(self, *, start: Any = 1) -> None:
        super().__init__()
        self.total = start

    def take(self, item: Any) -> None:
        self.total = self.total * item

    def result(self) -> Any:
        return self.total


class _Length(_Sum):
    def take_from_list(self, item: object) -> None:
        self.take(1)

    take_settled = take_from_list


class _First(Fold):
    may_stop = True

    def __init__(self, *defaults: object) -> None:
        super().__init__()
        self.defaults = defaults
        self.first: Any = DEAD

    def take(self, item: Any) -> None:
        self.first, self.decided = item, True

    def result(self) -> Any:
        return self.found_or(self.decided, self.first, self.defaults, StopIteration)


def _found_or(
    found: Condition, item: object, defaults: Sequence[object], error: Callable[[], Exception]
) -> Any:
    if defaults:
        return if_(found, lambda: item, lambda: defaults[0])
    require(found, error)
    return item


class _Quantifier(Fold):
    may_stop = True

    def __init__(self, decisive: bool, /) -> None:
        super().__init__()
        self.decisive = decisive
        self.seen: Any = False

    def take(self, item: Any) -> None:
        self.take_from_list(item)
        self.decided = self.seen

    def take_from_list(self, item: object) -> None:
        decides = truth(item) if self.decisive else not_(item)
        self.seen = True if decides is True or self.seen is True else self.seen | decides

    def result(self) -> Any:
        return self.seen if self.decisive else not_(self.seen)


class _Extreme(Fold):
    def __init__(
        self, original: Function, /, *, key: Function | None = None, default: object = _NO_DEFAULT
    ):
        super().__init__()
        self.original, self.key = original, key
        self.defaults: Any = () if default is _NO_DEFAULT else (default,)
        self.found: Any = False
        self.best: Any = DEAD
        self.score: Any = DEAD

    def take(self, item: Any) -> None:
        score = item if self.key is None else callee(self.key)(item)

        def replace() -> None:
            self.best, self.score, self.found = item, score, True

        def keep_better() -> None:
            if self.key is None and _is_number(item) and _is_number(self.best):
                self.best = self.score = extreme_of_two(self.original, self.best, item)
            else:
                beats = compare("Lt" if self.original is min else "Gt", score, self.score)
                self.when(truth(beats), replace)
            self.found = True

        if_(self.found, keep_better, replace)

    def result(self) -> Any:
        return self.found_or(self.found, self.best, self.defaults, partial(_empty, self.original))


def _empty(original: Function) -> ValueError:
    return ValueError(f"{original.__name__}() iterable argument is empty")


@intrinsic
def is_fold(function: object) -> bool:
    return route_of(function).fold is not None and tracing.active_trace() is not None


@intrinsic
def fold(
    function: object, feed: Callable[[Fold], object], /, *args: object, **kwargs: object
) -> Any:
    """`function(items, *args, **kwargs)`, where `feed` hands over the items."""
    start = route_of(function).fold
    assert start is not None
    state = start(*args, **kwargs)
    feed(state)
    return state.finish()


def _of_items(
    function: Function, items: Iterable[object], /, *args: object, **kwargs: object
) -> Any:
    """`function`, called with something other than a comprehension."""
    is_plain = type(items) in (list, tuple, range, np.ndarray) and "key" not in kwargs
    if is_plain and not any(isinstance(x, TracedArray) or holds_unknown(x) for x in items):
        return function(items, *args, **kwargs)
    return fold(function, lambda state: state.over(items), *args, **kwargs)


def _is_vector(x: object) -> bool:
    return is_unknown(x) and x.ndim == 1 and tracing.shape_of(x) != (0,)


def _sum(items: Any, /, start: Any = 0) -> Any:
    if type(items) is TracedList:
        return _of_items(sum, items, start)
    if not (_is_vector(items) or (is_unknown(items) and items.ndim and items.shape[0])):
        return sum(items, start)
    if type(count := tracing.shape_of(items)[0]) is int and count <= _MOST_IN_ORDER:
        return sum(items, start)
    return start + np.sum(items, axis=0, dtype=tracing.result_type(items, start))


def _prod(items: Any, /, *, start: Any = 1) -> Any:
    return start * np.prod(items) if _is_vector(items) else math.prod(items, start=start)


def _fsum(items: Any, /) -> Any:
    if _is_vector(items):
        return scalar(np.sum(items, dtype=float), float)
    return _of_items(math.fsum, items)


def _quantified(original: Function, of_array: Function, items: Iterable[object], /) -> Any:
    return truth(of_array(items)) if _is_vector(items) else _of_items(original, items)


def _extreme(original: Function, of_array: Function, /, *args: object, **kwargs: object) -> Any:
    if not args or (len(args) > 1 and "default" in kwargs):
        return original(*args, **kwargs)
    items: Any = args[0] if len(args) == 1 else args
    if _is_vector(items) and kwargs.get("key") is None:
        defaults = [kwargs["default"]] if "default" in kwargs else []
        has_items = truth(items.shape[0] > 0)
        if not defaults:
            require(has_items, lambda: _empty(original))
        return if_(
            has_items if defaults else True,
            lambda: of_array(np.where(items != items, items[0], items)),
            lambda: defaults[0],
        )
    return _of_items(original, items, **kwargs)


def _sorted(iterable: Any, /, *, key: Function | None = None, reverse: bool = False) -> list[Any]:
    if type(iterable) is TracedList:
        (ordered := iterable.copy()).sort(key=key, reverse=reverse)
        return ordered  # type: ignore[return-value]
    items = list(iterable)
    keys = items if key is None else list(map(callee(key), items))
    if not holds_unknown(keys):
        return [items[i] for i in sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)]
    if all(map(_is_number, (*keys, *items))):
        scores = tracing.wrap(tracing.value_of(keys))
        order = np.argsort(scores[::-1] if reverse else scores, stable=True)
        return from_columns(items, lambda xs: xs[::-1][order][::-1] if reverse else xs[order])
    pairs = list(zip(keys, items, strict=True))
    for end in range(1, len(pairs)):
        for i in range(end, 0, -1):
            pairs[i - 1 : i + 1] = _in_order(pairs[i - 1], pairs[i], reverse)
    return [item for _, item in pairs]


def _in_order(a: Sequence[object], b: Sequence[object], reverse: bool) -> Any:
    swapped = truth(compare("Gt" if reverse else "Lt", b[0], a[0]))
    return if_(swapped, lambda: (b, a), lambda: (a, b))


def _sort(items: list[object], /, **options: Any) -> None:
    items[:] = _sorted(items, **options)


def _index(items: Sequence[object], item: object, /, *bounds: int) -> Any:
    if bounds or not holds_unknown((item, *items)):
        return items.index(item, *bounds)
    found: Any = False
    position = len(items)
    for i, x in reversed(list(enumerate(items))):
        matches = x is item or truth(compare("Eq", x, item))
        position, found = matches * i + not_(matches) * position, found | matches
    return _found_or(found, position, (), lambda: ValueError("the value is not in the list"))


register(len, fold=_Length)
register(next, fold=_First)
register(math.prod, fold=_Product, replacement=_prod)
register(sum, fold=_Sum, replacement=_sum)
register(math.fsum, fold=_ExactSum, replacement=_fsum)
register(any, fold=partial(_Quantifier, True), replacement=partial(_quantified, any, np.any))
register(all, fold=partial(_Quantifier, False), replacement=partial(_quantified, all, np.all))
register(min, fold=partial(_Extreme, min), replacement=partial(_extreme, min, np.min))
register(max, fold=partial(_Extreme, max), replacement=partial(_extreme, max, np.max))
register(sorted, replacement=_sorted)
register(list.sort, replacement=_sort)
register(list.index, tuple.index, replacement=_index)
