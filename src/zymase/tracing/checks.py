"""Errors that only the running program can find, such as an index that is out of range."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from zymase import hlo
from zymase.errors import SourceLine, TraceError
from zymase.tracing.trace import TraceLocal, current_trace


class Handlers(TraceLocal):
    """The `try` statements round the code that is being traced."""

    def __init__(self) -> None:
        self.enclosing: list[Callable[[], Any]] = []
        """For each, a function that gives the classes which it catches."""
        self.cleanups = 0
        """The `finally` clauses and the `with` statements."""
        self.on_host = 0
        """Those among them that a failed run leaves by itself."""
        self.check: Callable[[hlo.Value, hlo.ErrorMaker, Sequence[hlo.Value]], None] | None = None
        """What emits a check inside any of them."""

    def handled(self) -> tuple[Any, ...]:
        """The exceptions on which code would run. Only outside regions can that be cleaning up."""
        return (Exception,) if self.cleanups and current_trace().runs_once else self.caught()

    def caught(self) -> tuple[Any, ...]:
        return tuple(classes() for classes in self.enclosing)


class FloatErrors(TraceLocal):
    """What it takes to say where a NaN arose, under `np.errstate`."""

    def __init__(self) -> None:
        self.raised: Sequence[str] = ()
        """The kinds that the caller wants raised."""
        self.ignored: dict[SourceLine | None, set[str]] = {}
        """Those among them that the function turns off, by line."""
        self.step: hlo.Value | int | None = None
        """Of the innermost loop."""

    @contextlib.contextmanager
    def in_step(self, step: hlo.Value | int | None) -> Iterator[None]:
        outer, self.step = self.step, step
        try:
            yield
        finally:
            self.step = outer


class _Mask(TraceLocal):
    value: hlo.Value | None = None


@contextlib.contextmanager
def only_if(condition: hlo.Value) -> Iterator[hlo.Value]:
    """For code that always runs, but whose checks count only if `condition` holds."""
    mask = _Mask.current()
    outer = mask.value
    mask.value = inner = condition if outer is None else outer & condition
    try:
        yield inner
    finally:
        mask.value = outer


def check(failed: hlo.Value, make_error: hlo.ErrorMaker, *details: hlo.Value) -> None:
    """`hlo.check`, unless the function was compiled with `checks=False`."""
    if not current_trace().checks:
        return
    if (mask := _Mask.current().value) is not None:
        failed &= mask
    handlers = Handlers.current()
    if handlers.check and (handlers.enclosing or handlers.cleanups):
        handlers.check(failed, make_error, details)
    else:
        hlo.check(failed, make_error, *details)


def uncatchable(error: BaseException, when: str) -> TraceError:
    explanation = TraceError(
        f"{type(error).__name__} is raised {when}, where no `except` can catch it. "
        "Test for the cause with `if` instead."
    )
    explanation.__cause__ = error
    return explanation
