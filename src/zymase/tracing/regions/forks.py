"""Branches that Python takes after all, because no merge of their sides would be faithful.

A trace can be specialised on the direction of a branch that runs once. It assumes one side, as if
the condition were a constant, and a check guards that. If the check fails, it is a trap: the call
starts again, with a trace for the other side. Each such branch can double the traces of a
function, so it is done only where nothing else is faithful.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from zymase import hlo
from zymase.errors import TraceError, located, user_line
from zymase.hlo import Value
from zymase.tracing.host import HostCalls, Level, Suspended
from zymase.tracing.host.knowledge import Key, Stack, stack_here
from zymase.tracing.host.results import Expectation, Fixed
from zymase.tracing.retrace import Retrace
from zymase.tracing.trace import TraceLocal, current_trace

MOST_DECISIONS = 250
"""At one place in the code. Each stands for a step of a loop, which XLA must compile."""


class Forks(TraceLocal):
    def __init__(self) -> None:
        self.counts: Counter[Stack] = Counter()
        self.outermost: Side | None = None
        """The side being traced of the one open branch that runs once, unless a loop is in it."""


def can_trap() -> bool:
    """Whether the code here runs once, and a trap could report from it."""
    trace = current_trace()
    builder = hlo.current_builder()
    if builder.block is not builder.function.body:  # In a loop of a NumPy function's own.
        return False
    return trace.runs_once and not trace.batched and HostCalls.current().will_run


def key_here(name: str) -> Key | None:
    """What names this point of the run in every trace. None unless it `can_trap`."""
    if not can_trap():
        return None
    stack = stack_here(name)
    counts = Forks.current().counts
    counts[stack] += 1
    return stack, Level.DISCRETE, counts[stack]


def trap(key: Key, seen: Expectation, reason: str) -> Retrace:
    error = TraceError(f"{reason}, and this call cannot be traced again. Use np.where instead.")
    return Retrace(None, error, key=key, seen=seen, polymorphic=lambda x: x, reason=reason)


def _turned(key: Key, direction: bool) -> Retrace:
    return trap(key, Expectation(Fixed(direction)), "a branch that cannot be merged has turned")


def direction(key: Key, condition: Value) -> bool | None:
    """The side that Python must take, if the branch is known to need that."""
    return decided(key, condition) if is_specialized(key) else None


def is_specialized(key: Key) -> bool:
    knowledge = HostCalls.current().knowledge
    return key in knowledge.expected or (key[0], "always") in knowledge.levels


def decided(key: Key, condition: Value, guesses: bool = True) -> bool:
    """The condition as a constant, learned by running. With `guesses`, it is false until then."""
    calls = HostCalls.current()
    if (key[2] or 0) > MOST_DECISIONS:
        message = (
            "Python must run this loop step by step, since its condition decides what cannot be "
            f"traced, and it takes over {MOST_DECISIONS:,} steps. Keep only numbers and arrays in "
            "it, and write it with `while` or over a range."
        )
        raise located(TraceError(message))
    expected = calls.expectation(key, Expectation(Fixed(False)) if guesses else None, steers=True)
    calls.emitted += 1
    with hlo.at_line(user_line()):
        if expected is None:
            hlo.check(
                hlo.constant(True),
                lambda found: _turned(key, bool(found)),
                hlo.convert(condition, int),
            )
            calls.has_traps = True
            raise Suspended("a condition")
        assumed = expected.result == Fixed(True)
        hlo.check(~condition if assumed else condition, lambda: _turned(key, not assumed))
    calls.assumed[key], calls.has_guesses = expected, True
    return assumed


class Side(NamedTuple):
    """One side of a branch that the trace could be specialised on."""

    key: Key
    direction: bool

    def specialize(self, is_likely: bool = True) -> NoReturn:
        """Trace again, with Python deciding this branch each time that the code comes to it."""
        calls, (stack, level, _) = HostCalls.current(), self.key
        guess = Expectation(Fixed(self.direction == is_likely))
        knowledge = calls.knowledge.having_seen({(stack, level, None): guess})
        calls.retrace(knowledge.needing([(stack, "always")], level))

    def trap(self) -> Retrace:
        """For a check in this side to raise. Python then decides this one run of the branch."""
        return _turned(self.key, self.direction)


@contextlib.contextmanager
def inside(side: Side | None) -> Iterator[None]:
    forks = Forks.current()
    outer, forks.outermost = forks.outermost, side
    try:
        yield
    finally:
        forks.outermost = outer


def leave_to_python(error: BaseException) -> NoReturn:
    """For what no region can express: specialise or unroll the regions round it, or else raise."""
    side = Forks.current().outermost
    if side is not None:
        side.specialize()
    raise error
