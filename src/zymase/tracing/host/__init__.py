"""Calls that Python makes at their place in the running program: effects, and what we cannot trace.

Tracing does not make such a call. It emits a callback, and gives the code a `HostObject` for the
result. That may go into further host calls as it is. If the code needs to know more about it, such
as its shape, we learn that by running: the callback becomes a *trap*, which stops the program and
reports what it got. The next trace assumes that, and its callback traps again if a later call gives
something else. A `Journal` keeps what each host call gave, so that no attempt repeats an effect.
"""

from zymase.tracing.host.arguments import Freezer, holds_live_value, needs_the_run
from zymase.tracing.host.calls import call, hosted, text
from zymase.tracing.host.failures import (
    is_the_programs_own,
    raise_at_run_time,
    raise_from_inner_trace,
)
from zymase.tracing.host.journal import Journal
from zymase.tracing.host.knowledge import HostCalls, Knowledge, Suspended
from zymase.tracing.host.merging import handle_of, merged_object
from zymase.tracing.host.objects import HostObject, Thaw
from zymase.tracing.host.protocols import Cursor, real_text
from zymase.tracing.host.results import HANDLE, Level
from zymase.tracing.host.routing import (
    as_operand,
    attempt,
    effect,
    in_place_of_compiling,
    keep_on_host,
    method,
    objects_in,
)
from zymase.tracing.host.sites import Once
