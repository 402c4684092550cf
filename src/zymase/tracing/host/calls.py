"""Emits host calls."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from zymase import hlo
from zymase.errors import Error, TraceError, UnsupportedError, located, user_line
from zymase.hlo import Array, TensorType, Value
from zymase.libraries import is_foreign_class
from zymase.objects import Absent, Kind, kind_of, same_atom
from zymase.tracing.arrays.array import TracedArray
from zymase.tracing.arrays.methods import NO_KEYWORDS, replace_stand_ins
from zymase.tracing.arrays.operands import known_array, static, wrap
from zymase.tracing.checks import Handlers
from zymase.tracing.diagnosis import explained
from zymase.tracing.host.arguments import Freezer, copied_error, holds_live_value
from zymase.tracing.host.copies import Change, Part
from zymase.tracing.host.journal import Journal
from zymase.tracing.host.knowledge import HostCalls, Origin, Suspended, users_frames
from zymase.tracing.host.objects import Frozen, HostObject
from zymase.tracing.host.results import (
    HANDLE,
    Data,
    Expectation,
    Fixed,
    Level,
    Opaque,
    Parts,
    Raised,
    Spec,
)
from zymase.tracing.host.sites import Site
from zymase.tracing.leaves import LeafType
from zymase.tracing.registry import name_of
from zymase.tracing.retrace import RolledLoops
from zymase.tracing.trace import Caller, Work, active_trace, current_trace

ThawedCall = Callable[[Journal, Iterator[Array]], list[Any]]
"""Gives the callee, its arguments and its keywords."""
_WORK_OF_A_CALLBACK = 4
_NUMBERS = {
    kind: Data(LeafType(TensorType((), np.dtype(kind)), Kind.NUMBER), False)
    for kind in (bool, int, float, complex)
}


def hosted(x: Any) -> Any:
    """`x`, or its stand-in if it is a library's object whose state we cannot see."""
    if active_trace() is None or not is_foreign_class(type(x)) or kind_of(x) is not Kind.FOREIGN:
        return x
    thaw = Freezer().add(x)
    return HostObject(
        Frozen((), lambda journal, _: journal.noted(thaw(journal, _))), type(x), (), x
    )


def call(
    function: Any,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] = NO_KEYWORDS,
    *,
    method: str | None = None,
    name: str | None = None,
    returns: type | None = None,
    level: Level = Level.NOTHING,
    is_pure: bool = False,
    is_sink: bool = False,
    is_removable: bool = False,
    is_expected: bool = False,
    why: str | None = None,
) -> Any:
    """Have Python make this call when the program gets here. Returns what stands for its result.

    Args:
        method: if given, `function` is the object that has it.
        returns: the class of the result, where that is certain.
        level: how much the caller needs to know about the result.
        is_pure: whether it has no effect, provided that no argument is an object that can change.
        is_sink: whether it only shows its arguments, as `print` does.
        is_removable: whether it may be left out if nothing uses its result.
        is_expected: whether it runs on the host by design, and so deserves no warning.
        why: for a call that stands in for compiled code, why that is missing and what to do.
    """
    trace, calls = active_trace(), HostCalls.current()
    if trace is None:
        return _call_now(function, method, args, kwargs)
    name, line = name or _name_of(function, method), user_line()
    freezer = Freezer()
    thaw = _frozen_call(freezer, function, args, kwargs, method)
    if not (calls.will_run or is_sink) and trace.runs_once and not _needs_the_device(freezer):
        calls.ran_now = True
        return _call_now(function, method, args, kwargs)
    origin = calls.origin(name, line, freezer.depends_on_data, trace.runs_once)
    stack, known_level, count = origin.key
    # A float that is computed must not become a constant: its derivative would be a silent zero.
    highest = Level.DISCRETE if origin.takes_data else Level.VALUE
    origin.key = (stack, min(max(level, known_level), highest), count)
    made_in_region = (
        x
        for each in freezer.host_objects
        for x in each._frozen.operands
        if not x._buffer.trace.runs_once
    )
    varies = freezer.takes_data or any(True for _ in made_in_region)
    if origin.key[1] >= Level.DISCRETE and varies and RolledLoops.current().open:
        raise located(TraceError(f"it needs the result of {name}, which changes"))
    is_quiet = is_sink or is_removable or returns is str or (is_expected and not calls.is_strict)
    if freezer.takes_data and not is_quiet:
        origin.on_first_use = functools.partial(_report, origin, why, calls.is_strict)

    if (handled := _being_handled()) is not None or freezer.writes:
        thaw, method = _with_method(thaw, method), None
        thaw = freezer.with_writes(thaw if handled is None else _handling(handled, freezer, thaw))
        is_pure = is_pure and not freezer.host_objects
    site = Site(origin, thaw, method)
    site.is_sink, site.may_be_pure = is_sink, is_pure and not freezer.may_change
    site.on_any_thread = (
        function is print
        or function is list.append
        or function is Journal.append
        or is_removable
        or (site.may_be_pure and not freezer.host_objects)
    )
    site.handled, site.polymorphic = Handlers.current().handled(), RolledLoops.current().blame
    if not is_sink:
        _watch(site, freezer)
    if not is_sink and not site.may_be_pure:
        trace.host.draws_late = True  # It may draw from the generators that the function uses.
        site.generators = trace.host.generators
    calls.has_effects |= not site.may_be_pure or method is not None
    site.expected = _expectation(origin, site, returns)
    site.is_removable = is_removable and site.expected == Expectation(None)
    site.is_shown, site.why = not is_removable, why
    calls.assumed[origin.key] = site.expected
    if site.expected is None:
        origin.use()
        _suspend(site, freezer)
    return _emit(site, origin, freezer, returns)


def _expectation(origin: Origin, site: Site, returns: type | None) -> Expectation | None:
    level, usual = origin.key[1], None
    if returns in _NUMBERS and level <= Level.TYPE:
        usual = Expectation(_NUMBERS[returns])
    elif not level:
        usual = Expectation(None)
    may_be_caught = bool(Handlers.current().enclosing) and not site.is_sink
    return HostCalls.current().expectation(origin.key, usual, may_be_caught)


def _frozen_call(
    freezer: Freezer,
    function: object,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    method: str | None,
) -> ThawedCall:
    is_plain = (
        method is None and not hasattr(function, "__self__") and not holds_live_value(function)
    )
    callee = (lambda *_: function) if is_plain else freezer.add(function)
    positional, named, names = freezer.all_of(args), freezer.all_of([*kwargs.values()]), [*kwargs]
    return lambda journal, arrays: [
        callee(journal, arrays),
        positional(journal, arrays),
        dict(zip(names, named(journal, arrays), strict=True)),
    ]


def _with_method(thaw: ThawedCall, method: str | None) -> ThawedCall:
    def thawed(journal: Journal, arrays: Iterator[Array]) -> list[Any]:
        owner, *rest = thaw(journal, arrays)
        return [owner if method is None else functools.partial(_method_of, owner, method), *rest]

    return thawed


def _method_of(owner: object, name: str, /, *args: object, **kwargs: object) -> object:
    return getattr(owner, name)(*args, **kwargs)


def _being_handled() -> BaseException | None:
    """The exception in whose `except` the traced code is. `logging.exception` asks for it."""
    error = sys.exception()
    if not isinstance(error, Exception) or isinstance(explained(error), Error):
        return None
    return error if error.__traceback__ and error.__traceback__.tb_frame in users_frames() else None


def _handling(error: BaseException, freezer: Freezer, thaw: ThawedCall) -> ThawedCall:
    thaw_error = freezer.add(error)

    def thawed(journal: Journal, arrays: Iterator[Array]) -> list[Any]:
        function, *rest = thaw(journal, arrays)
        return [functools.partial(_in_handler, thaw_error(journal, arrays), function), *rest]

    return thawed


def _in_handler(error: BaseException, function: Any, /, *args: object, **kwargs: object) -> object:
    try:
        raise error
    except Exception:
        return function(*args, **kwargs)


def _name_of(function: object, method: str | None) -> str:
    if method is None:
        return name_of(function).removeprefix("builtins.")
    kind = function._cls if type(function) is HostObject else type(function)
    return f"{kind.__name__}.{method}" if kind else f"the method {method}"


def _needs_the_device(freezer: Freezer) -> bool:
    return freezer.takes_data or any(x._original is Absent for x in freezer.host_objects)


def _call_now(
    function: Any, method: str | None, args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    """Outside a trace, or for a module in which all that is no argument is a constant."""

    def real(x: object) -> Any:
        if type(x) is not HostObject:
            return replace_stand_ins(x, static)
        return x._concrete("a value") if x._original is Absent else x._original

    function = real(function) if method is None else getattr(real(function), method)
    result = function(*map(real, args), **{name: real(x) for name, x in kwargs.items()})
    is_array = type(result) is np.ndarray and result.dtype in hlo.ELEMENT_NAMES
    return known_array(np.array(result)) if is_array and active_trace() else result


def _report(origin: Origin, why: str | None, is_strict: bool) -> None:
    calls = HostCalls.current()
    why = (
        why or "we cannot trace it. Write it with NumPy functions, or call it with zymase.callback."
    )
    if is_strict:
        message = f"{origin.name} cannot take traced values: {why}"
        raise located(UnsupportedError(message), origin.line)
    calls.warnings[origin.name, origin.line] = (
        f"{origin.name} runs on the host on every call, and has no derivative: {why}"
    )


def _watch(site: Site, freezer: Freezer) -> None:
    """Have the site notice if the callee changes its copies, or keeps one that goes stale."""
    site.arrays, site.structures = list(freezer.arrays), list(freezer.structures)
    site.shared = freezer.shared
    probes = {i: probe_for_writes(x) for i, x in freezer.arrays.items()}
    inputs = Caller.current().buffers
    callers = [i for i, x in freezer.arrays.items() if x._buffer in inputs]
    uses = {i: (x._buffer, x._buffer.uses) for i, x in freezer.arrays.items()}

    def finish(returned: Collection[object]) -> None:
        site.used_later = [
            i for i, (b, count) in uses.items() if b.uses > count or b in returned or i in callers
        ]
        writes = site.expected.writes if site.expected else ()
        site.written_later = [i for i, probe in probes.items() if i not in writes and probe()]

    HostCalls.current().finishers.append(finish)


def probe_for_writes(x: TracedArray) -> Callable[[], bool]:
    """A test of whether the memory of `x` has been written since now."""
    buffer, known = x._buffer, x._buffer.state.known
    version, contents = buffer.version, np.array(known) if buffer.is_scratch else None
    return lambda: (
        buffer.version != version or (contents is not None and not same_atom(known, contents))
    )


def _callback(site: Site, freezer: Freezer, types: Sequence[TensorType]) -> list[Value]:
    trace, calls = current_trace(), HostCalls.current()
    states = (x._state for x in freezer.host_objects if x._state is not None)
    operands = [*freezer.operands, *(x for x in states if trace.is_within(x._buffer.trace))]
    calls.latest = None if site.is_removable else (trace, site.releases)
    calls.emitted += 1
    Work.current().calls += _WORK_OF_A_CALLBACK
    with hlo.at_line(user_line()):
        lanes = [] if site.is_removable else trace.lane_numbers()  # Each lane makes its own call.
        return hlo.callback(site, [*(x._read() for x in operands), *lanes], types)


def _suspend(site: Site, freezer: Freezer) -> NoReturn:
    calls = HostCalls.current()
    if not calls.will_run:
        message = (
            f"the result of {site.name} is known only by running, so it cannot be part of a module "
            "that is exported. Write it with NumPy functions, or call it with zymase.callback."
        )
        raise located(UnsupportedError(message))
    _callback(site, freezer, [])
    calls.has_traps = True
    raise Suspended(site.name)


def _emit(site: Site, origin: Origin, freezer: Freezer, returns: type | None) -> Any:
    assert site.expected is not None
    spec, writes, changes = site.expected
    types = [] if site.is_sink else [HANDLE] if spec is None else list(_types(spec))
    count = len(types)
    types += [each for change in changes for _, item in change.items for each in _types(item)]
    written = [freezer.arrays[i] for i in writes]
    values = _callback(site, freezer, types + [LeafType.of(x).type for x in written])
    for array, value in zip(written, values[len(types) :], strict=True):
        origin.use()
        array._write(value)
    _apply(changes, freezer, iter(values[count:]), origin)
    if type(spec) is Raised:
        raise copied_error(spec.error)
    if site.is_sink:
        return None
    if spec is not None and type(spec) is not Opaque:
        origin.is_inspected = True
        if spec != Fixed(None):
            origin.use()
        return _stand_in(spec, iter(values), origin)
    if any(hlo.is_inexact(x.dtype) for x in freezer.operands) and not site.may_be_pure:
        for x in freezer.host_objects:
            x._state = None if x._cls is str else wrap(values[0])
    result = HostObject._of_handle(values[0], spec.cls if spec else returns, [origin])
    result._trace = current_trace()
    return result


def _apply(
    changes: Sequence[Change], freezer: Freezer, values: Iterator[Value], origin: Origin
) -> None:
    structures = list(freezer.structures.items())

    def stand_in(x: Any) -> object:
        return (
            structures[x.argument][1][x.node] if type(x) is Part else _stand_in(x, values, origin)
        )

    for (argument, index), removed, items in changes:
        origin.use()
        origin.is_inspected = True
        node = structures[argument][0].nodes[index]
        node.update(node.obj, {key: stand_in(x) for key, x in items}, removed)


def _types(spec: Spec) -> Iterator[TensorType]:
    if type(spec) is Parts:
        for part in spec.parts:
            yield from _types(part)
    elif type(spec) is Data or type(spec) is Opaque:
        yield spec.leaf.type if type(spec) is Data else HANDLE


def _stand_in(spec: Spec, values: Iterator[Value], origin: Origin) -> object:
    if type(spec) is Parts:
        return spec.holding([_stand_in(part, values, origin) for part in spec.parts])
    if type(spec) is Opaque:
        return HostObject._of_handle(next(values), spec.cls, [origin])
    if type(spec) is Fixed:
        return known_array(spec.value.copy()) if type(spec.value) is np.ndarray else spec.value
    assert type(spec) is Data
    leaf = spec.leaf.holding(value := next(values))
    HostCalls.current().results[value] = origin
    if spec.is_shared:
        HostCalls.current().finishers.append(
            functools.partial(_keep_writes, origin, probe_for_writes(leaf))
        )
    return leaf


def _keep_writes(origin: Origin, is_written: Callable[[], bool], _: object) -> None:
    """A write to our copy would not reach the library's array. So let the host make it."""
    calls = HostCalls.current()
    if is_written():
        calls.retrace(calls.knowledge.needing([origin.key[0]], Level.IN_PLACE))


def text(function: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    """A call that only makes a string. It is put off until another host call takes that."""
    trace, calls = active_trace(), HostCalls.current()
    if trace is None or not any(map(holds_live_value, (*args, *kwargs.values()))):
        return function(*args, **kwargs)
    freezer = Freezer()
    thaw = _frozen_call(freezer, function, args, kwargs, None)
    origin = calls.origin("text", user_line(), freezer.depends_on_data, trace.runs_once)
    is_needed = origin.key[1] >= Level.DISCRETE
    if is_needed and not freezer.takes_data and not freezer.host_objects:
        return _call_now(function, None, args, kwargs)  # It adds guards on the values.
    is_due = Handlers.current().on_host or Handlers.current().enclosing  # Options, or an error.
    if is_needed or is_due or any(x._cls is not str for x in freezer.host_objects):
        calls.origins.pop()
        calls.counts[origin.key[0]] -= 1
        return call(
            function, args, kwargs, name="text", returns=str, is_pure=True, is_removable=True
        )

    def made(journal: Journal, arrays: Iterator[Array]) -> object:
        callee, given, named = thaw(journal, arrays)
        return callee(*given, **named)

    sources = freezer.host_objects if freezer.needs_journal else ()
    return HostObject(
        Frozen(freezer.operands, made, sources or [None] * freezer.needs_journal), str, [origin]
    )
