"""Python's operators that no protocol can override, or that lists and tuples would decide."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import TraceError, located
from zymase.frontend.control.conditions import if_
from zymase.frontend.control.lists import TracedList
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.objects import Kind, kind_of
from zymase.tracing import Function, HostObject, TracedArray, TracedScalar, host, is_unknown, truth
from zymase.tracing.arrays.annotations import Numeric
from zymase.tracing.arrays.host_numbers import host_result, is_host_operand
from zymase.tracing.arrays.mixed import Union, chosen, from_columns
from zymase.tracing.regions import Copies

_MOST_ASSIGNED = 256
"""The longest list to which a traced index can assign. Each item takes an op."""
_COMPARISONS = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
}


@intrinsic
def and_(value: object, *rest: Callable[[], object]) -> Any:
    return if_(truth(value), lambda: and_(rest[0](), *rest[1:]), lambda: value) if rest else value


@intrinsic
def or_(value: object, *rest: Callable[[], object]) -> Any:
    return if_(truth(value), lambda: value, lambda: or_(rest[0](), *rest[1:])) if rest else value


@intrinsic
def chain(
    left: object,
    compare: Callable[[object, object], object],
    operand: Callable[[], object],
    *rest: Any,
) -> Any:
    right = operand()
    return and_(compare(left, right), *([lambda: chain(right, *rest)] if rest else []))


def _refuse_merged(a: object, b: object) -> None:
    """Before comparing by identity: a copy that stands for several objects is none of them."""
    merged = Copies.current().originals
    if a is not b and type(a) is type(b) and (id(a) in merged or id(b) in merged):
        message = "which object this is depends on a traced condition. Keep its index instead."
        raise located(TraceError(message))


@intrinsic
def is_(a: object, b: object) -> Any:
    if a is not b and HostObject in (type(a), type(b)):
        return _is_on_host(a, b)
    if a is not b and tracing.MixedScalar in (type(a), type(b)) and b is not None:
        return tracing.per_variant(is_, a, b)
    _refuse_merged(a, b)
    if a is b or not (isinstance(a, TracedArray) or isinstance(b, TracedArray)):
        return a is b
    if a.__class__ is b.__class__ and a.__class__ in (bool, np.bool_):
        return truth(a == b)
    if a.__class__ is b.__class__ is float and (a is np.nan or b is np.nan):
        raise located(TraceError("a traced float has no identity. Test it with np.isnan."))
    if type(a) is TracedArray and type(b) is TracedArray and _may_be_one(a, b):
        message = "whether these are one array depends on a traced condition. Keep a flag instead."
        raise located(TraceError(message))
    return False


def _may_be_one(a: TracedArray, b: TracedArray) -> bool:
    if a._buffer is b._buffer:
        return a.shape == b.shape and bool(a._layout.shifts or b._layout.shifts)
    return a._buffer.may_alias(b._buffer)


def _is_on_host(a: Any, b: Any) -> Any:
    classes = {x._cls if type(x) is HostObject else x.__class__ for x in (a, b)}
    if None not in classes and len(classes) > 1:
        return False
    for x, other in (a, b), (b, a):
        if type(x) is HostObject:
            x._need() if isinstance(other, TracedArray) else x._inspect(only_asks=True)
    return host.call(operator.is_, [a, b], name="is", returns=bool, is_pure=True)


@intrinsic
def in_(item: object, items: Any) -> Any:
    if HostObject in (type(item), type(items)) and not isinstance(items, TracedArray):
        for x in (x for x in (item, items) if type(x) is HostObject):
            x._inspect(only_asks=True)
        among = list(items) if type(items) is dict else items
        return host.call(operator.contains, [among, item], name="in", returns=bool, is_pure=True)
    if type(items) is TracedList:
        return items._has(item)
    if is_unknown(items) or (is_unknown(item) and isinstance(items, np.ndarray)):
        return truth(np.any(items == item))
    listed = type(items) in (list, tuple, set, frozenset)
    if (listed or type(items) is dict) and hasattr(item, "__dict__"):
        for x in items:
            _refuse_merged(item, x)
    if listed and holds_unknown((item, *items)):
        matches = (x is item or truth(compare("Eq", x, item)) for x in items)
        return functools.reduce(operator.or_, matches, False)
    if type(items) is range and is_unknown(item):
        low, high = sorted((items[0], items[-1])) if items else (0, -1)
        inside = (item >= low) & (item <= high)
        return truth(inside & ((item - items.start) % items.step == 0))
    return item in items


def holds_unknown(x: Any) -> bool:
    return any(map(holds_unknown, x)) if type(x) in (list, tuple) else is_unknown(x)


@intrinsic
def compare(name: str, a: Any, b: Any) -> Any:
    """A comparison, by the name of its node. Two tuples or two lists may hold traced values."""
    if name in ("Eq", "NotEq") and type(a).__eq__ is vars(object)["__eq__"]:
        _refuse_merged(a, b)
    if type(a) not in (list, tuple) or type(b) is not type(a) or not holds_unknown((a, b)):
        return _COMPARISONS[name](a, b)
    if not (a and b) or (name in ("Eq", "NotEq") and len(a) != len(b)):
        return _COMPARISONS[name](len(a), len(b))
    return if_(
        a[0] is b[0] or truth(compare("Eq", a[0], b[0])),
        lambda: truth(compare(name, a[1:], b[1:])),
        lambda: name != "Eq" and truth(compare(name, a[0], b[0])),
    )


def extreme_of_two(original: Function, best: Numeric, x: Numeric) -> Any:
    """`min` or `max` of two numbers. A NaN stays only if it comes first; a tie shares its slope."""
    if not (is_unknown(best) or is_unknown(x)):
        both = (best, x)
        return host_result(original, both) if all(map(is_host_operand, both)) else original(both)
    beats, of_pair = (operator.le, np.minimum) if original is min else (operator.ge, np.maximum)
    union = Union.of([best, x])
    old, new = (tracing.wrap(tracing.value_of(each, union.common)) for each in (best, x))
    found = tracing.value_of(np.where(truth(beats(new, old)), of_pair(old, new), old))
    if len(union.classes) == 1:
        return union.holding([found])
    wins = truth(x < best if original is min else x > best)
    return chosen(tracing.value_of(wins), x, best, found)


@intrinsic
def indexable(x: Any) -> Any:
    """What stands before `[i]`. A list takes a traced `i` too."""
    return _Table(x) if type(x) in (list, tuple) else tracing.route_of(x).indexable or x


@intrinsic
def assignable(x: object) -> object:
    """What stands before `[i] =`."""
    return _Table(x) if type(x) is list and tracing.active_trace() else x


@intrinsic
def viewable(x: object) -> Any:
    """What stands before `[...]` or `[None]`, which make a new array of a NumPy scalar."""
    is_plain_scalar = issubclass(type(x), np.number | np.bool_)
    return tracing.traced_call(np.array, x) if is_plain_scalar else x


class _Table:
    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> Any:
        items = self._items
        if type(index) is tracing.MixedScalar and hlo.is_inexact(index.dtype):
            return tracing.per_variant(self.__getitem__, index)
        is_traced = _is_traced_index(index)
        if not (is_traced and are_numbers(items)):
            is_chosen = is_traced and items and _may_choose(index)
            return _chosen(items, index) if is_chosen else items[index]
        if index.__class__ is bool:
            index = tracing.as_python_number(index, int)
        return from_columns(items, lambda column: [column[index]])[0]

    def __setitem__(self, index: Any, value: object) -> None:
        items: Any = self._items
        is_traced = _is_traced_index(index) and 0 < len(items) <= _MOST_ASSIGNED
        if is_traced and are_numbers([value, *items]) and _may_choose(index):
            position = tracing.value_of(_position(items, index))
            items[:] = [chosen(hlo.eq(position, i), value, old) for i, old in enumerate(items)]
        else:
            items[index] = value


def _is_traced_index(index: Any) -> bool:
    return is_unknown(index) and not index.shape and index.dtype.kind in "iub"


def _position(items: Sequence[object], index: TracedScalar) -> Any:
    """Checks the range, and counts a negative index back."""
    return tracing.wrap(hlo.constant(np.arange(len(items))))[index.item() + 0]


def _may_choose(index: TracedScalar) -> bool:
    """Not if a loop's counter gives the index, and that loop could as well be unrolled."""
    if not tracing.RolledLoops.current().open:
        return True
    pending, inputs = [tracing.value_of(index)], tracing.current_trace().root.builder.function.body
    for value in pending:  # It grows meanwhile.
        if value.shape or not hlo.is_integer(value.dtype) or value in inputs.args:
            return True
        pending += [x for x in (value.op.operands if value.op else ()) if x not in pending]
    return False


def _chosen(items: Sequence[object], index: TracedScalar) -> Any:
    """`items[index]` as branches, which merge the items."""
    position = _position(items, index)

    def among(start: int, stop: int) -> Any:
        if stop - start == 1:
            return items[start]
        middle = (start + stop) // 2
        below = truth(position < middle)
        return if_(below, lambda: among(start, middle), lambda: among(middle, stop))

    return among(0, len(items))


def are_numbers(items: Sequence[object]) -> bool:
    """Whether there are some, and the device can hold each."""
    return bool(items) and all(
        (isinstance(x, TracedScalar) or kind_of(x) in Kind.NUMBER | Kind.SCALAR)
        and (type(x) is not int or abs(x) < 2**63)
        for x in items
    )
