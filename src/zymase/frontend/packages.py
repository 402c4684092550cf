"""Calls into installed packages. They are traced, and if that fails, made on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from zymase.errors import line_of, user_line
from zymase.frontend.reads import Reader
from zymase.libraries import home_of, is_installed
from zymase.objects import Reads
from zymase.tracing import Caller, Retrace, RolledLoops, TraceLocal, Work, host, is_differentiating
from zymase.tracing.host import HostCalls, Knowledge
from zymase.tracing.host.knowledge import Site
from zymase.tracing.registry import name_of

# Past these limits, one host call serves better than tracing, unless a derivative needs the trace.
_MOST_FUNCTIONS = 60
"""For a call that gets no traced value."""
_MOST_FUNCTIONS_BEFORE_A_TRAP = 15
"""Each trap costs another trace, and a call with so many layers tends to have many."""
_MOST_WORK = 10_000


class _Open(NamedTuple):
    """The outermost call into a package."""

    site: Site
    given: object
    functions: int
    """How many had run before it."""
    work: float

    def has_run_over(self, functions: int) -> bool:
        return len(Reader.current().functions) - self.functions > functions


class PackageCalls(TraceLocal):
    def __init__(self) -> None:
        self.failed: tuple[Site, BaseException] | None = None
        """The outermost call that an exception has left."""
        self.outermost: _Open | None = None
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


def _may_move(site: Site) -> bool:
    calls = HostCalls.current()
    return not (is_differentiating.get() or calls.is_strict or _has_run(site, calls))


def _leave_to_the_host(site: Site, why: str) -> NoReturn:
    knowledge = _with(HostCalls.current().knowledge, site, why)
    raise Retrace(RolledLoops.current().plan, host=knowledge, reads=Reads(), groups=())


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
    work = Work.current().calls
    if not state.depth and calls.will_run:
        count = len(Reader.current().functions)
        state.outermost = _Open(site, (function, args, kwargs), count, work)
    elif call := state.outermost:
        if work - call.work > _MOST_WORK and _may_move(call.site):
            _leave_to_the_host(call.site, "it is too large to trace. Pass strict=True to insist.")
        if call.given and call.has_run_over(_MOST_FUNCTIONS):
            if not host.holds_live_value(call.given):
                _leave_to_the_host(call.site, "it is too large to trace.")
            state.outermost = call._replace(given=None)
    state.depth, emitted = state.depth + 1, calls.emitted
    try:
        return traced()(*args, **kwargs)
    except host.Suspended as trap:
        call = state.outermost
        if call and call.has_run_over(_MOST_FUNCTIONS_BEFORE_A_TRAP) and _may_move(call.site):
            _leave_to_the_host(call.site, f"it calls {trap}, which cannot be traced.")
        raise
    except Exception as error:
        would_repeat = calls.has_effects and calls.emitted > emitted and _has_run(site, calls)
        state.failed = None if would_repeat else (site, error)
        state.needs_derivative = is_differentiating.get()
        raise
    finally:
        state.depth -= 1
        state.outermost = state.outermost if state.depth else None
