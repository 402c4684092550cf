"""Which calls of libraries become host calls, and with what promises."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from zymase.errors import Error, TraceError, UnsupportedError, line_of, located, user_line
from zymase.libraries import home_of
from zymase.objects import Graph, Kind, Transaction
from zymase.tracing.arrays.array import TracedArray, is_unknown
from zymase.tracing.arrays.methods import stand_ins
from zymase.tracing.arrays.scalars import is_weak
from zymase.tracing.host.arguments import needs_the_run
from zymase.tracing.host.calls import call, probe_for_writes
from zymase.tracing.host.journal import Journal
from zymase.tracing.host.knowledge import HostCalls, Origin
from zymase.tracing.host.objects import JOURNAL, HostObject
from zymase.tracing.host.results import Level
from zymase.tracing.registry import name_of, route_of
from zymase.tracing.retrace import RolledLoops
from zymase.tracing.trace import Caller, current_trace

_SINKS = {
    "builtins": {"print"},
    "logging": {"critical", "debug", "error", "exception", "info", "log", "warning"},
    "numpy": {"save", "savetxt", "savez", "savez_compressed", "tofile"},
    "pprint": {"pp", "pprint"},
}
_CLOCKS = ("monotonic", "perf_counter", "process_time", "time")
_RESULTS = {**dict.fromkeys(_CLOCKS, float), **{f"{clock}_ns": int for clock in _CLOCKS}}


def effect(function: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """A call that must be made each time."""
    package, name = home_of(function).partition(".")[0], getattr(function, "__name__", "")
    returns = _RESULTS.get(name) if package == "time" else None
    return call(function, args, kwargs, returns=returns, is_sink=name in _SINKS.get(package, ()))


def method(owner: HostObject, name: str, /, *args: object, **kwargs: object) -> Any:
    if type(owner._original) in (list, deque) and name == "clear":
        return call(owner._original.__class__.clear, [owner, *args], kwargs, is_sink=True)
    if type(owner._original) in (list, deque) and name in ("append", "extend"):
        return _added(owner, name, *args, **kwargs)
    owner._inspect()
    is_sink = name in _SINKS.get(home_of(owner._cls), ())
    is_text = owner._cls is str and name in _FROM_TEXT_TO_TEXT
    return call(
        owner,
        args,
        kwargs,
        method=name,
        returns=str if is_text else None,
        is_pure=True,
        is_sink=is_sink,
    )


_FROM_TEXT_TO_TEXT = {
    "center",
    "format",
    "join",
    "ljust",
    "lower",
    "replace",
    "rjust",
    "strip",
    "upper",
}


def in_place_of_compiling(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    refusal: Error | None = None,
) -> Any:
    """A pure call that we could not trace."""
    reason = route_of(function).refusal
    refusal = refusal or UnsupportedError(
        f"{name_of(function)} cannot take traced values: {reason}"
    )
    if HostCalls.current().library_depth:
        raise refusal
    unknown = list(filter(is_unknown, stand_ins((*args, *kwargs.values()))))
    if RolledLoops.current().open and unknown and all(map(is_weak, unknown)):
        raise refusal  # In Python, the loop would have real numbers.
    calls = HostCalls.current()
    if (origins := _origins_of(unknown)) and all(origin.runs_once for origin in origins):
        # They may be sizes, say. As constants they would leave nothing to be traced.
        knowledge = calls.knowledge.needing([origin.key[0] for origin in origins], Level.DISCRETE)
        if knowledge != calls.knowledge and calls.will_run:
            calls.retrace(knowledge)
    if calls.is_strict and (unknown or not any(objects_in((*args, *kwargs.values())))):
        raise located(refusal)
    why = str(refusal).partition("\n  at ")[0].split("cannot take traced values: ", 1)[-1]
    may_draw = home_of(function).startswith("scipy.")
    return call(function, args, kwargs, is_pure=not may_draw, why=why)


def _origins_of(arrays: Sequence[TracedArray]) -> list[Origin]:
    """The host calls that these integers are computed from. None, if they need anything else."""
    results, found = HostCalls.current().results, []
    pending = [x._read() for x in arrays]
    for value in pending:  # It grows meanwhile.
        if value in results and value.dtype.kind in "biu" and not value.shape:
            found.append(results[value])
        elif value in results or value.op is None or value.op.regions:
            return []
        else:
            pending += [x for x in value.op.operands if x not in pending]
    return found


def attempt(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    trace: Callable[[], object],
) -> Any:
    """`trace()`, which runs a library's function on stand-ins. If that fails in it, a host call."""
    calls, name = HostCalls.current(), name_of(function)
    if calls.library_depth:
        return trace()
    if (site := (name, user_line())) in calls.knowledge.untraceable:
        return in_place_of_compiling(function, args, kwargs)
    try:
        return trace()
    except Exception as error:  # If it is the real function's, the host call raises it again.
        is_users_fault = line_of(error) is not None
        is_refused = isinstance(error, TraceError | SystemError)  # C code may garble the error.
        has_live = is_refused or any(map(needs_the_run, (*args, *kwargs.values())))
        if not has_live or (is_users_fault and not isinstance(error, SystemError)):
            raise
    calls.retrace(calls.knowledge.replace(untraceable={**calls.knowledge.untraceable, site: ""}))


def objects_in(items: Iterable[object]) -> Iterator[bool]:
    """One True for each host object among a call's arguments."""
    for x in items:
        if type(x) is HostObject:
            yield True
        elif type(x) in (list, tuple):
            yield from objects_in(x)  # type: ignore[arg-type]
        elif type(x) is slice:
            yield from objects_in((x.start, x.stop, x.step))


def as_operand(x: Any, beside: Sequence[object]) -> Any:
    """What NumPy's functions can make of `x`. A host object remains only if they cannot take it."""
    if type(x) is slice:
        return slice(*as_operand((x.start, x.stop, x.step), beside))
    if type(x) in (list, tuple) and any(objects_in(x)):
        return type(x)(as_operand(item, beside) for item in x)
    if type(x) is not HostObject:
        return x
    x._need()
    is_plain_array = x._cls in (list, tuple, np.ndarray, np.memmap) or (
        hasattr(x._cls, "__array__") and not hasattr(x._cls, "__array_ufunc__")
    )
    if is_plain_array and any(map(is_unknown, stand_ins(beside))):
        return call(np.asarray, [x], level=Level.TYPE, is_pure=True)
    return x


def keep_on_host(items: list[object] | ContextVar[object]) -> None:
    """If the caller holds it, trace again with a stand-in, which changes it by host calls."""
    calls, original = HostCalls.current(), Caller.current().original(items)
    knowledge = calls.knowledge
    if type(items) is ContextVar and id(items) in Caller.current().visible:
        original = items
    if original is None or not calls.will_run or id(original) in knowledge.in_trace:
        return
    if id(original) in knowledge.on_host:  # Something that we cannot swap holds it.
        calls.retrace(knowledge.replace(in_trace=knowledge.in_trace | {id(original)}))
    calls.retrace(knowledge.replace(on_host=knowledge.on_host | {id(original)}))


def _callers(x: object) -> HostObject:
    """For the host, the caller's own object of which `x` is the stand-in or the copy."""
    caller = Caller.current()
    return HostObject._of_input(caller.original(x), lambda: caller.as_input(x))


def _added(owner: HostObject, name: str, item: Any, /) -> None:
    """The list gets a copy. Where that could be told from the real item, it is traced after all."""
    item = item if name == "append" or type(item) is HostObject else list(item)
    caller = Caller.current()
    own = Graph(item, lambda x: type(x) is not HostObject and caller.original(x) is not None)
    if own.leaves:
        item = own.rebuild([_callers(leaf.obj) for leaf in own.leaves])
    graph = Graph(item, Kind.TRACED | Kind.HOST | Kind.FOREIGN)
    arrays = [leaf.obj for leaf in graph.leaves if type(leaf.obj) is TracedArray]
    calls, buffers = HostCalls.current(), [x._buffer for x in arrays]
    is_shared = any(buffer in caller.buffers or buffer in calls.appended for buffer in buffers)
    if is_shared and current_trace().runs_once:
        owner._inspect()
    calls.appended.update(buffers)
    probes, transaction = list(map(probe_for_writes, arrays)), Transaction(graph)

    is_array = type(item) is TracedArray and name == "append" and owner._cls is list
    is_noted = is_array and current_trace().parent is None

    def finish(returned: Any) -> None:
        is_returned = not is_noted and any(buffer in returned for buffer in buffers)
        if is_returned or any(probe() for probe in probes) or transaction.edits():
            owner._inspect()

    HostCalls.current().finishers.append(finish)
    if is_noted:
        calls.listed.append(item)
        number = len(calls.listed) - 1
        call(Journal.append, [JOURNAL, number, owner, item], name="list.append", is_sink=True)
    else:
        call(getattr(owner._cls, name), [owner, item], is_sink=True)
