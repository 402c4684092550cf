"""Errors that arise at run time, where the traced code has a handler or must clean up.

Python's handlers run only while tracing. So a failure that one would see is a trap. In a region,
it has the next trace leave that region to Python. Outside regions, it has the next trace raise the
error, behind a guard that the check still fails in the same way.
"""

import math
from collections.abc import Callable, Sequence

from zymase import hlo
from zymase.errors import Error, line_of, located, user_line
from zymase.hlo import Value
from zymase.tracing.checks import Handlers, uncatchable
from zymase.tracing.diagnosis import explained
from zymase.tracing.host import HostCalls
from zymase.tracing.host.arguments import copied_error
from zymase.tracing.host.knowledge import Key, users_frames
from zymase.tracing.host.results import Expectation, Raised
from zymase.tracing.regions import last_resort
from zymase.tracing.regions.forks import Forks, key_here, leave_to_python, trap
from zymase.tracing.retrace import Retrace, RolledLoops

_REASON = "an error that the code handles has come or gone"
_SKIPPED = "  It arose in a traced loop or under vmap, where no `finally` or `__exit__` can see it."


def handled_check(failed: Value, make_error: hlo.ErrorMaker, details: Sequence[Value]) -> None:
    """`hlo.check`, inside a `try` or a `with`."""
    key, calls = key_here("check"), HostCalls.current()
    divert = diversion(key)
    expected = calls.knowledge.expected.get(key, Expectation(None)) if key else Expectation(None)
    if key:
        calls.assumed[key] = expected
    if key is None or type(raised := expected.result) is not Raised:
        hlo.check(failed, lambda *found: divert(make_error(*found), *found), *details)
        return
    size = math.prod(failed.shape)
    positions = hlo.reshape(hlo.iota((size,), 0, hlo.INDEX), failed.shape)
    first = hlo.reduce_min(hlo.select(failed, positions, size), range(failed.ndim))
    hlo.check(hlo.eq(first, size), lambda: trap(key, Expectation(None), _REASON))
    differs = hlo.full(failed.shape, len(details) != len(raised.details), bool)
    for x, old in zip(details, raised.details, strict=False):
        differs |= hlo.ne(x, old) if old == old else ~hlo.is_nan(x)
    is_first = hlo.eq(positions, hlo.broadcast_to(first, failed.shape))
    hlo.check(is_first & differs, lambda *found: divert(make_error(*found), *found), *details)
    calls.has_guesses, calls.emitted = True, calls.emitted + 1
    error = copied_error(raised.error)
    vars(error)["source_line"] = line = user_line()
    error.add_note(f"  at {line}")  # A handler must get Python's own message.
    raise error


def diversion(key: Key | None = None) -> Callable[..., BaseException]:
    """Gives what the run should raise for an error from here, and for its check's details."""
    handlers, loops, side = Handlers.current(), RolledLoops.current(), Forks.current().outermost
    caught, concede = handlers.caught(), last_resort.at_run_time()
    cleans_up = handlers.cleanups > (0 if key else handlers.on_host)

    def divert(error: BaseException, *details: float) -> BaseException:
        is_caught = isinstance(error, caught) and not isinstance(error, Retrace)
        if not is_caught and (not cleans_up or isinstance(error, Error | Retrace)):
            return error
        if key and not isinstance(error, Error):
            return trap(key, Expectation(Raised(error, details)), _REASON)
        if side and not isinstance(error, Error):
            return side.trap()
        if not is_caught:
            error.add_note(_SKIPPED)
        return concede(loops.blame(uncatchable(error, "at run time") if is_caught else error))

    return divert


def let_python_catch(error: BaseException) -> None:
    """For an error from a path. A handler outside would run whatever the condition is."""
    if isinstance(explained(error), Error):
        return
    side = Forks.current().outermost
    is_caught = isinstance(error, (StopIteration, *Handlers.current().caught()))
    if side and (is_caught or _may_end_a_sequence(error)):
        side.specialize(is_likely=False)
    if is_caught:
        leave_to_python(located(uncatchable(error, "under a traced condition"), line_of(error)))


def _may_end_a_sequence(error: BaseException) -> bool:
    """Python iterates over an object without `__iter__` by counting up to an IndexError."""
    return isinstance(error, IndexError) and any(
        type(frame.f_locals.get(name)) is int
        for frame in users_frames()
        if frame.f_code.co_name == "__getitem__"
        for name in frame.f_code.co_varnames[1:2]
    )
