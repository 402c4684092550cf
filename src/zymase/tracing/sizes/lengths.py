"""Between the Python ints that the user's code has, and the lengths of axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from zymase import hlo
from zymase.analysis.value_numbering import origin
from zymase.hlo import Dim, Shape, Value, dims
from zymase.tracing.arrays.array import TracedArray, is_unknown
from zymase.tracing.arrays.host_numbers import HostNumber, host_result, length_of
from zymase.tracing.arrays.methods import ArrayMethods
from zymase.tracing.arrays.operands import static, value_of
from zymase.tracing.arrays.scalars import as_count
from zymase.tracing.checks import check
from zymase.tracing.counters import range_of, trip_count_of
from zymase.tracing.host import HostCalls
from zymase.tracing.host.knowledge import stack_here
from zymase.tracing.sizes.symbols import Sizes, holds, in_bucket, of_value, on_host, remembered
from zymase.tracing.trace import current_trace

_MOST_BYTES = 2**27
"""A bound that allows more is far from what a run needs, as a rule."""
_DEPTH = 12
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "convert": lambda n: n,
    "reshape": lambda n: n,
}


def as_number(length: Any) -> Any:
    """A length as a Python int: traced, or one that changes from call to call."""
    if type(length) is not Dim:
        return length

    def make() -> Any:
        slot = on_host(length)
        return as_count(hlo.constant(length)) if slot is None else HostNumber(slot)

    return remembered((as_number, length), make)  # Tuples compare their items by identity first.


ArrayMethods._as_number = staticmethod(as_number)


def is_from_lengths(number: object) -> bool:
    """Whether it is a variable length, or a number that the host computes from one."""
    if type(number) is HostNumber and number._is_live:
        return number._slot.number in current_trace().host.lengths
    return type(number) is Dim


def visible_length(number: Any) -> Any:
    """An integer in terms of lengths and of the counters of loops. None if it is no such sum."""
    if type(number) is HostNumber:
        host = current_trace().host
        return length_of(host, number._slot) if number._is_live else number._concrete()
    if is_unknown(number):
        return _in_lengths(value_of(number), _DEPTH) if number.dtype == hlo.INDEX else None
    return number if type(number) is Dim else operator.index(static(number))


def _in_lengths(number: Value, depth: int) -> Any:
    x = origin(number)
    if x.dtype != hlo.INDEX or x.size != 1 or not depth:
        return None
    if x.splat is not None:
        return int(x.splat)
    if trip_count_of(x) and (bounds := range_of(x)):
        high = min(bounds.high, dims.UNBOUNDED)
        return of_value(x, high, by_step=True)
    if x.op is None or x.op.kind not in (hlo.SIZE, *_ARITHMETIC):
        return None
    if x.op.kind == hlo.SIZE:
        return x.op.host if current_trace().knows(x.op.host) else None
    parts = [_in_lengths(operand, depth - 1) for operand in x.op.operands]
    return None if any(part is None for part in parts) else _ARITHMETIC[x.op.kind](*parts)


def _negative() -> ValueError:
    return ValueError("negative dimensions are not allowed")


def as_length(number: Any, row_bytes: int = 8) -> Any:
    """The length of an axis that is to have so many elements, each of `row_bytes`."""
    if isinstance(number, TracedArray) and (number.shape or number.dtype.kind not in "iu"):
        operator.index(np.zeros(2 * number.shape[:1], number.dtype)[()])  # NumPy's own error
    length = visible_length(number)
    if length is None:
        return _on_host(number) if type(number) is HostNumber else _on_device(number, row_bytes)
    is_natural = holds(length, operator.ge, 0)
    if is_natural is False:
        raise _negative()
    if is_natural is None:
        check(hlo.constant(length) < 0, _negative)
    length = dims.maximum(length, 0)
    is_modest = dims.highest(length) * row_bytes <= _MOST_BYTES
    if is_modest or all(symbol.origins for symbol in dims.symbols_in(length)):
        return length
    return of_value(hlo.constant(length), None, row_bytes)


def _on_host(number: HostNumber) -> Any:
    """A number that has changed gets a bucket, as the axis of an argument does."""
    sizes, host, stack = Sizes.current(), current_trace().host, stack_here("size")
    slot = number._slot
    has_changed = slot.number in host.changed or slot.number in host.lengths
    is_fixed = stack in HostCalls.current().knowledge.exact or not has_changed or slot.example < 2
    if sizes.bucket is None or is_fixed:
        if (length := operator.index(number)) < 0:
            raise _negative()
        return length
    symbol = in_bucket(host_result(int, [number])._slot, stack)
    host.memo[length_of, slot.number] = dim = symbol.dim
    host.lengths[slot.number] = symbol.symbols | host.lengths.get(slot.number, frozenset())
    return dim


def _on_device(number: TracedArray, row_bytes: int) -> Any:
    count = value_of(number, hlo.INDEX)
    if _only_from_arguments(count):
        static(number)  # The next plan has the host compute it.
    check(count < 0, _negative)
    bounds = range_of(count)
    is_modest = bounds is not None and bounds.high * row_bytes <= _MOST_BYTES
    return of_value(count, max(bounds.high, 0) if bounds and is_modest else None, row_bytes)


def _only_from_arguments(number: Value) -> bool:
    """Whether only scalars that the call passes decide it."""
    pending, root = [number], current_trace().root.builder.function.body
    for value in map(origin, pending):  # It grows meanwhile.
        is_own = (
            value.op.regions or value.op.kind == hlo.SIZE if value.op else value.block is not root
        )
        if is_own or value.shape or len(pending) > 100 or (value.op and value.op.has_effect):
            return False
        pending += value.op.operands if value.op else ()
    return Sizes.current().has_traced_scalars


def as_lengths(shape: Any, itemsize: int = 8) -> Shape:
    """A `shape=` argument."""
    if not isinstance(shape, list | tuple):
        shape = list(shape) if np.ndim(shape) else [shape]
    fixed = math.prod(n for n in shape if type(n) is int)
    return tuple(as_length(n, max(fixed, 1) * itemsize) for n in shape)
