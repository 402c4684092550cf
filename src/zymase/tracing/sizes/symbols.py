"""Defines the symbols of variable lengths, and learns by running what a trace cannot know of them.

A length has a bound if it comes from a mask or a slice. Any other gets a *capacity*, which is a
guess behind a trap: a run that needs more stops, and the next trace makes room. A length that some
code needs exactly is learned in the same way, and is then a plain int behind a trap.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from zymase import hlo
from zymase.analysis.value_numbering import ValueNumbering
from zymase.errors import TraceError, line_of, located, user_line
from zymase.hlo import Dim, Symbol, Value, dims
from zymase.tracing.arrays.host_numbers import length_of
from zymase.tracing.host import HostCalls, Knowledge, Level, Suspended
from zymase.tracing.host.knowledge import Stack, stack_here
from zymase.tracing.host.results import Expectation, Fixed
from zymase.tracing.host_program import Slot
from zymase.tracing.layout import Layout
from zymase.tracing.retrace import Retrace, RolledLoops
from zymase.tracing.trace import TOO_LARGE, Buffer, State, Trace, TraceLocal, Work, current_trace

_FIRST_BYTES, _FIRST_CAPACITY = 2**16, 1024
_CHEAP_BYTES, _COSTLY_BYTES = 2**22, 2**28
_GROWTH, _LEAST_GROWTH = 1.5, 1.125


class Sizes(TraceLocal):
    def __init__(self) -> None:
        self.slots: dict[Symbol, Slot] = {}
        """Those of the symbols whose values the host knows before the run."""
        self.bucketed: list[Symbol] = []
        """Those among them that are lengths of axes."""
        self.bucket: Callable[[Hashable, int], int] | None = None
        """Given its origin and its value, the capacity for a length that has changed between
        calls. None fixes such lengths."""
        self.lasting: list[Symbol] = []
        """The symbols of values that are computed once in a call."""
        self.merges_shapes = False
        """Whether an array may change its shape in the loop that is being rolled."""
        self.has_differing_shapes = False
        self.has_traced_scalars = False
        """Whether the call passes NumPy scalars, which another plan would leave to the host."""
        self.numbering = ValueNumbering()


def _traces() -> Iterator[Trace]:
    trace: Trace | None = current_trace()
    while trace is not None:
        yield trace
        trace = trace.parent


def remembered(key: Hashable, make: Callable[[], Any]) -> Any:
    """`make()`, unless this trace or one round it has made that."""
    for trace in _traces():
        if key in trace.memo:
            return trace.memo[key]
    return current_trace().memo.setdefault(key, make())


def _define(trace: Trace, symbol: Symbol, value: Value) -> None:
    trace.sizes[symbol] = buffer = Buffer(State(value), hlo.INDEX, Layout((), ()))
    trace.own(buffer)


def of_slot(slot: Slot, symbol: Symbol) -> Dim:
    """Let a symbol stand for a slot. The trace holds while that stays within its bounds."""
    root, sizes = current_trace().root, Sizes.current()
    host, low, high = root.host, symbol.low, symbol.high
    host.pin(host.compute(lambda n: low <= n <= high, slot))
    _define(root, symbol, host.argument(slot))
    host.lengths[slot.number], host.memo[length_of, slot.number] = symbol.symbols, symbol.dim
    sizes.slots[symbol] = slot
    dim: Dim = symbol.dim
    return dim


def in_bucket(slot: Slot, origin: Hashable) -> Symbol:
    """For a length of 2 or more. So no code has to ask whether it is empty, or broadcasts."""
    sizes = Sizes.current()
    assert sizes.bucket is not None
    capacity = sizes.bucket(origin, slot.example)
    sizes.bucketed.append(symbol := Symbol(2, capacity, [origin], example=slot.example))
    of_slot(slot, symbol)
    return symbol


def on_host(length: Any) -> Slot | None:
    """The slot for a length that the host can compute."""
    slots, host = Sizes.current().slots, current_trace().host
    if not slots.keys() >= (symbols := dims.symbols_in(length)):
        return None
    if (key := (on_host, length)) not in host.memo:
        order = list(symbols)

        def evaluate(*numbers: int) -> Any:
            return dims.evaluated(length, dict(zip(order, numbers, strict=True)).__getitem__)

        slot = host.memo[key] = host.compute(evaluate, *(slots[symbol] for symbol in order))
        host.memo[length_of, slot.number] = length
    found: Slot = host.memo[key]
    return found


def holds(a: Any, compare: Callable[[Any, Any], Any], b: Any) -> bool | None:
    """Compare lengths by their bounds, or else by a guard. None if only the device knows."""
    low, high = dims.lowest(a - b), dims.highest(a - b)
    answers = {bool(compare(n, 0)) for n in (low, high, min(max(low, 0), high))}
    if len(answers) == 1:
        return answers.pop()
    if (slot := on_host(a - b)) is None:
        return None
    host = current_trace().host
    return bool(host.pin(host.compute(compare, slot, 0)))


def of_value(
    count: Value, high: Any = None, row_bytes: int = 8, name: str = "size", by_step: bool = False
) -> Any:
    """The length that a number on the device stands for. It must lie between 0 and `high`.

    Without `high` it gets a capacity, for elements of `row_bytes`. One that changes `by_step` of a
    loop cannot be learned.
    """
    if count.splat is not None or high == 0:
        return 0 if high == 0 else max(int(count.splat), 0)

    def define() -> Any:
        trace, stack = current_trace(), stack_here(name)
        if stack in HostCalls.current().knowledge.exact and not by_step:
            return _learned(count, stack, math.inf if high is None else dims.highest(high))
        calls, most = HostCalls.current(), high
        if high is None or stack in calls.knowledge.capacities:
            most = capacity_for(stack, row_bytes)
            most = most if high is None else min(most, dims.highest(high))
            hlo.check(count > most, functools.partial(outgrown, stack, row_bytes, _GROWTH), count)
        symbol = Symbol(0, most, [] if by_step else [stack])
        _define(trace, symbol, hlo.clamp(0, count, most))  # The run goes on after a failed check.
        Sizes.current().lasting += [symbol] * trace.runs_once
        if most is high and calls.will_run and not by_step:
            Work.current().loose.add(symbol)
        return symbol.dim

    return remembered((of_value, Sizes.current().numbering.of(count)), define)


def first_capacity(row_bytes: int) -> int:
    return max(min(_FIRST_CAPACITY, _FIRST_BYTES // max(row_bytes, 1)), 4)


def capacity_for(stack: Stack, row_bytes: int, first: int | None = None) -> int:
    calls = HostCalls.current()
    if not calls.will_run:
        problem = "this length depends on traced values and has no bound, which a module needs"
        raise located(TraceError(f"{problem}. Make an array of the largest size, and slice that."))
    first = first or first_capacity(row_bytes)
    return max(calls.knowledge.capacities.get(stack, 0), first)


def outgrown(stack: Stack, row_bytes: int, growth: float, needed: int) -> BaseException:
    """What a run raises if it needs more than a capacity. Little memory may grow by `growth`."""
    nbytes = needed * row_bytes
    try:
        np.empty(nbytes, np.uint8)  # It touches no page.
    except (MemoryError, ValueError):
        return MemoryError(f"an array of {nbytes / 2**30:,.1f} GiB does not fit into the memory")
    growth = growth if nbytes * growth <= _CHEAP_BYTES else _GROWTH
    room = math.ceil(needed * (growth if nbytes < _COSTLY_BYTES else _LEAST_GROWTH))
    step = 1 << max(room.bit_length() - 4, 0)  # Similar sizes then share an executable.
    error = TraceError("a length has outgrown its capacity, and this call cannot be traced again")
    return Retrace(None, error, capacities={stack: -(-room // step) * step})


def assumed(name: str, error: hlo.ErrorMaker) -> hlo.ErrorMaker | None:
    """For a length that code guesses to be fixed: what its check must raise where that is wrong.

    None once it has been wrong. A module that leaves us can only raise the `error`.
    """
    calls, stack = HostCalls.current(), stack_here(name)
    if stack in calls.knowledge.capacities:
        return None
    return (
        (lambda *xs: Retrace(None, error(*xs), capacities={stack: 0})) if calls.will_run else error
    )


def _learned(count: Value, stack: Stack, most: float) -> int:
    calls, loops = HostCalls.current(), RolledLoops.current()
    need = calls.knowledge.exact[stack]
    problem = f"this length depends on traced values, and {need} needs it exactly"
    if not calls.will_run:
        raise located(TraceError(f"{problem}. Keep the full shape, with np.where(mask, x, y)."))
    calls.counts[stack] += 1
    key = (stack, Level.DISCRETE, calls.counts[stack])
    expected, blame = calls.expectation(key, None, steers=False), loops.blame
    reason = f"{need} needs the exact length of an array that is made at {user_line()}"
    error = f"{problem}, so it must not change within a loop or a `vmap`. Keep the full shape."

    def trap(found: int) -> Retrace:
        seen = Expectation(Fixed(found))
        return Retrace(
            None, TraceError(error), key=key, seen=seen, polymorphic=blame, reason=reason
        )

    calls.emitted += 1
    length: Any = expected and type(expected.result) is Fixed and expected.result.value
    if expected is None or length > most:  # A guess from another array may not fit this one.
        hlo.check(hlo.constant(True), trap, count)
        calls.has_traps = True
        raise Suspended("a length")
    hlo.check(hlo.ne(count, length), trap, count)
    calls.assumed[key], calls.has_guesses = expected, True
    return operator.index(length)


def with_exact(knowledge: Knowledge, need: hlo.NeedsExactSize) -> Knowledge:
    """For the next trace. It is no different if nothing can be done."""
    if need.cause is TOO_LARGE:
        stacks = dict.fromkeys((x for symbol in need.symbols for x in symbol.origins), 0)
        return knowledge.replace(capacities={**stacks, **knowledge.capacities})
    cause = need.cause if type(need.cause) is str else "an operation"
    origins = (origin for symbol in need.symbols for origin in symbol.origins)
    return knowledge.replace(exact={**dict.fromkeys(origins, cause), **knowledge.exact})


def refusal(need: hlo.NeedsExactSize) -> BaseException:
    """The error for a length that can neither stay variable nor be fixed."""
    if isinstance(need.cause, BaseException):
        return need.cause
    names = sorted(symbol.name for symbol in need.symbols if symbol.is_named)
    what = f"the axis {names[0]!r}" if names else "a length that changes from step to step"
    advice = "Give it a fixed size." if names else "Keep the full shape, with np.where(mask, x, y)."
    error = TraceError(f"{need.cause or 'this code'} needs an exact length, not {what}. {advice}")
    return located(error.with_traceback(need.__traceback__), line_of(need))
