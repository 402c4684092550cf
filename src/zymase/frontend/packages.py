"""Calls into installed packages. They are traced, and if that fails, made on the host."""

from collections.abc import Callable
from typing import Any

from zymase.errors import line_of, user_line
from zymase.frontend.reads import Reader
from zymase.libraries import home_of, is_installed
from zymase.objects import Reads
from zymase.tracing import Caller, Retrace, RolledLoops, TraceLocal, host, is_differentiating
from zymase.tracing.host import HostCalls, Knowledge
from zymase.tracing.host.knowledge import Site
from zymase.tracing.registry import name_of

_MOST_FUNCTIONS = 60
"""A call that gets no traced value and runs more functions than this is not worth tracing."""


class PackageCalls(TraceLocal):
    def __init__(self) -> None:
        self.failed: tuple[Site, BaseException] | None = None
        """The outermost call that an exception has left."""
        self.outermost: tuple[Site, object, int] | None = None
        """The open call, its arguments, and how many functions had run before it."""
        self.depth = 0
        self.needs_derivative = False
        """Whether that call was being differentiated, so that a host call is of little use."""

    def on_host(self, knowledge: Knowledge, error: BaseException) -> Knowledge:
        """With the call that raised `error` as a host call, unless the user's code is at fault."""
        failed, self.failed = self.failed, None
        if failed is None or failed[1] not in (error, error.__context__, error.__cause__):
            return knowledge
        if (line := line_of(failed[1])) is None or not is_installed(line.file):
            return knowledge
        cause = str(error).partition("\n")[0]
        return _with(knowledge, failed[0], f"tracing it fails at {line.file}:{line.line}: {cause}")


def _with(knowledge: Knowledge, site: Site, why: str) -> Knowledge:
    return knowledge.replace(packages_on_host={**knowledge.packages_on_host, site: why})


def _has_run(site: Site, calls: HostCalls) -> bool:
    """Whether a program has run as far as a trap inside this call."""
    stacks: list[Any] = [key[0] for key in calls.knowledge.expected]
    return any(frame[:2] == site[1] for stack in stacks for frame in stack[1:])


def package_call(
    function: Callable[..., object],
    traced: Callable[[], Callable[..., object]],
    /,
    *args: object,
    **kwargs: object,
) -> Any:
    """`traced()` gives what to call in the place of `function`, if that is to be traced."""
    calls, state = HostCalls.current(), PackageCalls.current()
    if home_of(function).partition(".")[0] == Caller.current().package:
        return traced()(*args, **kwargs)  # To its author, it is the user's own code.
    site = (name_of(function), user_line())
    if why := calls.knowledge.packages_on_host.get(site):
        return host.call(function, args, kwargs, why=why)
    count = len(Reader.current().functions)
    if not state.depth and calls.will_run:
        state.outermost = (site, (function, args, kwargs), count)
    elif state.outermost and count - state.outermost[2] > _MOST_FUNCTIONS:
        (outer, given, _), state.outermost = state.outermost, None
        if not host.holds_live_value(given):
            knowledge = _with(calls.knowledge, outer, "it is too large to trace.")
            raise Retrace(RolledLoops.current().plan, host=knowledge, reads=Reads(), groups=())
    state.depth, emitted = state.depth + 1, calls.emitted
    try:
        return traced()(*args, **kwargs)
    except Exception as error:
        would_repeat = calls.has_effects and calls.emitted > emitted and _has_run(site, calls)
        state.failed = None if would_repeat else (site, error)
        state.needs_derivative = is_differentiating.get()
        raise
    finally:
        state.depth -= 1
        state.outermost = state.outermost if state.depth else None
