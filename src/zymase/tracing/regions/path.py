"""One run of a region's code."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from zymase import hlo
from zymase.errors import TraceError, located
from zymase.hlo import TensorType, Value
from zymase.tracing import sizes
from zymase.tracing.host import HostCalls, Suspended, is_the_programs_own, raise_at_run_time
from zymase.tracing.regions.environment import Environment, Place
from zymase.tracing.regions.handling import diversion, let_python_catch
from zymase.tracing.trace import Buffer, State, Trace, TraceLocal

_SPARE_FRAMES = 120


class _Escaped(TraceLocal):
    error: BaseException | None = None
    """The latest to leave a region. The region round that one cannot tell if it would arise."""


class Path:
    """The state before the region, or, after `run`, the state in which one run left things."""

    def __init__(self) -> None:
        self.trace: Trace | None = None
        self.edits: dict[Place, Any] = {}
        self.result: Any = None
        self.exit: str | None = None
        """How the run surely ended: "raise", "return", or "jump" (`break` or `continue`)."""
        self._counts: Counter[Hashable] = Counter()

    @classmethod
    def run(
        cls, env: Environment, code: Callable[..., object], arg_types: Sequence[TensorType] = ()
    ) -> Path:
        _refuse_endless_nesting()
        self = cls()
        self.trace = trace = Trace(runs_once=False)
        trace.stays_open = True
        calls = HostCalls.current()  # Each run of the code must count its host calls alike.
        outer = calls.counts
        calls.counts = self._counts = outer.copy()
        try:
            with trace:
                try:
                    self.result = code(*map(trace.builder.argument, arg_types))
                except Suspended:
                    self.exit = "raise"
                except (Exception, SystemExit) as error:
                    let_python_catch(error)
                    escaped = _Escaped.current()
                    if error is escaped.error or not is_the_programs_own(error, not arg_types):
                        escaped.error = error
                        raise
                    raise_at_run_time(error, divert=diversion())
                    self.exit = "raise"
                finally:
                    self.edits = env.roll_back()
        except hlo.NeedsExactSize as need:
            trace.end()
            raise _unless_by_step(need, trace) from None
        except BaseException:
            trace.end()
            raise
        finally:
            calls.counts = outer
        return self

    def get(self, place: Place) -> Any:
        return self.edits.get(place, place.initial)

    @property
    def states(self) -> dict[Buffer, State]:
        """Of the outer buffers that the run changed."""
        return self.trace.final_states if self.trace else {}

    def finish(self, results: Callable[[], Sequence[Value]]) -> hlo.Function:
        """Keep this run, as a closure with these results."""
        assert self.trace is not None
        with self.trace:
            try:
                function = self.trace.function(results())
            except hlo.NeedsExactSize as need:
                raise _unless_by_step(need, self.trace) from None
        HostCalls.current().counts |= self._counts
        return function

    def end(self) -> None:
        if self.trace is not None:
            self.trace.end()


def _unless_by_step(need: hlo.NeedsExactSize, trace: Trace) -> BaseException:
    """No trace can learn a length that changes from step to step. Python may run the loop."""
    is_hopeless = any(not symbol.origins for symbol in need.symbols & trace.sizes.keys())
    return sizes.refusal(need) if is_hopeless else need


def _refuse_endless_nesting() -> None:
    """Before Python's own limit, which could strike in the middle of our clean-up."""
    try:
        sys._getframe(sys.getrecursionlimit() - _SPARE_FRAMES)
    except ValueError:
        return
    message = (
        "traced conditions are nested too deeply. Both sides of each are traced, so none can end "
        "a recursion: use a loop, or a depth that Python knows."
    )
    raise located(TraceError(message))
