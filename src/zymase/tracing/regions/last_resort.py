"""Code that no one trace can express, and that Python therefore decides on each call.

A branch may leave a variable with two shapes, or call something that fails on traced values. When
no other plan helps, the error is put down to the outermost traced branch or loop round it, or to
the one that it speaks of. The next trace leaves that *decision* to Python: it learns the condition
by running, and traces only the path that is taken (see `forks`). A bool or an int that the code
cannot do without is learned in the same way. Each outcome costs a trace, so the user is warned.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeVar

from zymase.errors import ArgumentError, SourceLine, TraceError, located, user_line
from zymase.tracing import host
from zymase.tracing.arrays.array import TracedArray
from zymase.tracing.arrays.operands import value_of
from zymase.tracing.arrays.scalars import Condition
from zymase.tracing.host import HostCalls, Knowledge, Level
from zymase.tracing.host.knowledge import Stack, stack_here
from zymase.tracing.regions import forks
from zymase.tracing.retrace import Retrace
from zymase.tracing.trace import TraceLocal, current_trace

_T = TypeVar("_T")
_MOST_LINES = _MOST_TURNS = 16
_MOST_TIMES = 200  # Under `forks.MOST_DECISIONS`, whose error would not give the cause.


class Decision(NamedTuple):
    kind: Literal["branch", "first step", "loop", "value"]
    line: SourceLine | None


class LastResort(TraceLocal):
    def __init__(self) -> None:
        self.open: Decision | None = None
        """That of the outermost region being traced, if Python could make it."""
        self.failed: tuple[BaseException, Decision] | None = None
        self.named: dict[str, Decision] = {}
        """By the words that errors use for a region, the decision that would do away with it."""
        self.counts: Counter[Decision] = Counter()
        self.turns: Counter[Decision] = Counter()
        self.outcomes: dict[Stack, object] = {}
        self.is_exhausted = False

    def name(self, words: str) -> None:
        if self.open:
            self.named[words] = self.open

    def conceding(self, knowledge: Knowledge, error: BaseException) -> Knowledge:
        """With the decision that `error` is due to, if there is one, left to Python."""
        failed, self.failed = self.failed, None
        found = [decision for words, decision in self.named.items() if words in str(error)]
        if failed and failed[0] in (error, error.__context__, error.__cause__):
            found.append(failed[1])
        conceded = knowledge.conceded
        found = [x for x in found if x not in conceded]
        is_hopeless = self.is_exhausted or isinstance(error, ArgumentError | MemoryError)
        if not found or is_hopeless or len(conceded) >= _MOST_LINES:
            return knowledge
        return knowledge.conceding(found[0], error)


def at_run_time() -> Callable[[BaseException], BaseException]:
    """What a run should raise for an error that Python, deciding the open region, would avoid."""
    decision = LastResort.current().open
    if decision is not None and decision.kind == "first step":
        decision = decision._replace(kind="loop")
    if decision is None or decision in HostCalls.current().knowledge.conceded:
        return lambda error: error
    return lambda error: (
        error if isinstance(error, Retrace) else Retrace(None, error, conceded=decision)
    )


def _may_concede() -> bool:
    calls = HostCalls.current()
    return calls.will_run and not calls.is_strict and not current_trace().batched


@contextlib.contextmanager
def _answering_for(decision: Decision) -> Iterator[None]:
    state = LastResort.current()
    if state.open or not (forks.can_trap() and _may_concede()):
        yield
        return
    state.open = decision
    try:
        yield
    except Exception as error:
        state.failed = (error, decision)
        raise
    finally:
        state.open = None


def traced_branch() -> contextlib.AbstractContextManager[None]:
    return _answering_for(Decision("branch", user_line()))


def traced_loop(steps: int) -> contextlib.AbstractContextManager[None]:
    """Python has decided so many of its steps."""
    return _answering_for(Decision("loop" if steps else "first step", user_line()))


def _reason(decision: Decision) -> str | None:
    """Why Python makes this decision, if it does."""
    reason = HostCalls.current().knowledge.conceded.get(decision)
    return reason if reason is not None and _may_concede() else None


def _counted(decision: Decision, reason: str, outcome: _T) -> _T:
    """An outcome that is not the last one again has cost this call a trace."""
    state, stack = LastResort.current(), stack_here(decision.kind)
    state.counts[decision] += 1
    state.turns[decision] += state.outcomes.get(stack) != outcome
    state.outcomes[stack] = outcome
    if state.counts[decision] > _MOST_TIMES or state.turns[decision] > _MOST_TURNS:
        state.is_exhausted = True
        limit = (
            f"Python can decide this {_MOST_TIMES} times in one call, with {_MOST_TURNS} "
            "changes of outcome, and this call needs more."
        )
        raise located(TraceError(f"{reason}\n{limit}"), decision.line)
    return outcome


def _learned(decision: Decision, condition: Condition) -> bool | None:
    if (reason := _reason(decision)) is None or (
        key := forks.key_here(f"conceded {decision.kind}")
    ) is None:
        return None
    what = "branch" if decision.kind == "branch" else "loop"
    HostCalls.current().warnings[f"the {what}", decision.line] = (
        f"Python decides this {what} on the host, and each outcome takes a trace, because: {reason}"
    )
    return _counted(decision, reason, forks.decided(key, value_of(condition), guesses=False))


def direction(condition: Condition) -> bool | None:
    """The side that Python takes of the branch at the user's line. None if it is traced."""
    return _learned(Decision("branch", user_line()), condition)


def goes_on(condition: Condition, steps: int) -> bool | None:
    """Whether Python runs another step of the loop at the user's line. None if it is traced."""
    whole = Decision("loop", user_line())
    if steps or _reason(whole) is not None:
        return _learned(whole, condition)
    return _learned(whole._replace(kind="first step"), condition)


def _real_number(x: TracedArray, kind: type, refusal: TraceError) -> Any:
    decision = Decision("value", user_line())
    if (reason := _reason(decision)) is not None:
        why = f"each value takes a trace, because: {reason}"
        found = host.call(kind, [x], level=Level.DISCRETE, is_pure=True, why=why)
        return _counted(decision, reason, found)
    if forks.can_trap() and _may_concede():
        LastResort.current().failed = (refusal, decision)
    raise refusal


TracedArray._when_refused = _real_number
