"""Tracing again, with what the last attempt has shown.

Much cannot be known before code is traced, or even before it runs: whether a loop can be rolled,
whether a number must be fixed, which arguments share memory. So code is first traced under the most
hopeful *plan*. An attempt that fails is undone, and the next has a plan that knows better. Whoever
finds out what the plan should say raises `Retrace`, in the trace or from a check at run time. For
any other error, the plan's owner may have a more cautious plan to fall back on. No plan is tried
twice, so the attempts end.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from zymase.errors import SourceLine, TraceError, located
from zymase.hlo import Block, Op, Value
from zymase.tracing.trace import TraceLocal

_P = TypeVar("_P")
_T = TypeVar("_T")
_WORTH_UNROLLING = 20_000
"""The most work to spend on unrolling a loop that may not be the cause of an error."""


class Retrace(BaseException):
    """Asks for another attempt, in which these fields of `plan` have new values.

    It is no `Exception`, so that it gets past the user's handlers to the driver of that plan.
    `error` is what the user gets if nothing can be traced again.
    """

    journal: Any = None
    """If it comes from a run, what that has done on the host."""

    def __init__(self, plan: object, error: BaseException | None = None, /, **learned: Any) -> None:
        self.plan, self.learned = plan, learned
        self.error = error or TraceError(f"tracing again with {learned} does not help")

    def applied(self, plan: _P) -> _P:
        return dataclasses.replace(plan, **self.learned)  # type: ignore[type-var]


def retrying(
    attempt: Callable[[_P], _T],
    plan: _P,
    fall_back: Callable[[_P, Exception], _P],
    reports_first: bool = False,
) -> _T:
    """`attempt(plan)`, under the first plan that works.

    `fall_back` gives the plan to try after an error, or the same plan to give up. The error that is
    then raised is the last one, unless this `reports_first`.
    """
    tried: list[_P] = []
    first: list[Exception] = []
    try:
        while plan not in tried:
            tried.append(plan)
            try:
                return attempt(plan)
            except Retrace as retrace:
                if retrace.plan is not plan:
                    raise
                if (plan := retrace.applied(plan)) in tried:
                    raise retrace.error from None
            except Exception as error:
                plan = fall_back(plan, error)
                if plan in tried and not first:
                    raise
                first = first or [error] * reports_first
        raise first[0]
    finally:
        first.clear()  # Its traceback holds this frame, and the arrays of the failed attempt.


def without_retry(failure: BaseException) -> BaseException:
    """The error to raise for a failed check, where the program cannot be traced again."""
    if isinstance(failure, Retrace):
        return located(failure.error, getattr(failure, "source_line", None))
    return failure


class RolledLoops(TraceLocal):
    """The loops that were rolled by choice. If that leads to an error, Python runs them instead."""

    def __init__(self) -> None:
        self.plan: object = None
        """That of the whole trace. Its field `unrolled` is the one to change."""
        self.unrolled: frozenset[SourceLine] = frozenset()
        self.work: dict[SourceLine, float] = {}
        """What it would take to unroll each."""
        self.open = 0
        """How many are being traced now."""
        self.lines: list[SourceLine] = []
        """Theirs."""
        self._needed: tuple[BaseException, Value] | None = None

    def needs(self, value: Value, error: TraceError) -> TraceError:
        """Note that `error` is for want of this value."""
        self._needed = (error, value)
        return error

    def blame(self, error: BaseException) -> BaseException:
        """A `Retrace` without the loops that may have caused `error`. With none, `error`."""
        suspects = {line for line, work in self.work.items() if work < _WORTH_UNROLLING}
        if self._needed is not None and self._needed[0] is error:
            suspects = set(self.work).intersection(_loops_behind(self._needed[1]))
        if suspects <= self.unrolled or isinstance(error, Retrace):
            return error
        return Retrace(self.plan, error, unrolled=self.unrolled | suspects)

    def forget_values(self) -> None:
        """Checks keep this object for `blame`, and must not keep the trace with it."""
        self._needed = None


def _loops_behind(value: Value) -> set[SourceLine | None]:
    """The lines of the loops that compute `value` from constants. Empty if it needs an input."""
    loops: dict[Block, Op] = {}
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        op, block = value.op, value.block
        if op is not None and op.name == "while":
            loops[op.regions[1]] = op
            sources = _carry(op, op.results.index(value))
        elif op is not None and op.name == "case":
            position = op.results.index(value)
            sources = [*op.operands, *(region.results[position] for region in op.regions)]
        elif op is not None:
            sources = list(op.inputs)
        elif block in loops:
            sources = _carry(loops[block], block.args.index(value))
        else:
            from_end = len(block.args) - block.args.index(value)
            if from_end > len(block.function.captures):
                return set()
            sources = [block.function.captures[-from_end]]
        pending += [source for source in sources if source not in seen]
        seen.update(sources)
    return {op.line for op in loops.values()}


def _carry(loop: Op, position: int) -> list[Value]:
    return [loop.operands[position], loop.regions[1].results[position]]
