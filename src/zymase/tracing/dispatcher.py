"""Routes a NumPy call: to NumPy if all that it reads is known, else to our implementation."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import TraceError, UnsupportedError, located, user_line
from zymase.libraries import Trait, has_effects, has_trait
from zymase.tracing import host
from zymase.tracing.arrays.array import TracedArray, original_of, read_only
from zymase.tracing.arrays.host_numbers import HostNumber, host_result, is_host_operand
from zymase.tracing.arrays.methods import ArrayMethods, Method, call, replace_stand_ins, stand_ins
from zymase.tracing.arrays.mixed import MixedScalar
from zymase.tracing.arrays.operands import known_array, static
from zymase.tracing.host import HostCalls
from zymase.tracing.layout import Layout, real_view
from zymase.tracing.registry import implementation_of, name_of, route_of
from zymase.tracing.sizes.lists import Lists
from zymase.tracing.trace import Work, active_trace

_COST_OF_A_NUMPY_CALL = 0.01
"""Relative to tracing and compiling one."""


def traced_call(function: Method, /, *args: object, **kwargs: object) -> Any:
    """Call a NumPy function so that the trace sees it, whatever its arguments are."""
    if active_trace() is None:
        return function(*args, **kwargs)
    if type(function) is np.vectorize:
        function, args = np.vectorize.__call__, (function, *args)
    if replacement := route_of(function).replacement:
        return replacement(*args, **kwargs)
    if Lists.current().are_traced and function is not np.block:
        args, kwargs = _with_arrays(args), {name: _with_arrays(x) for name, x in kwargs.items()}
    return call(function, args, kwargs, TracedArray)


def _with_arrays(x: Any) -> Any:
    """In the place of the lists whose lengths are traced."""
    if type(x) in (list, tuple):
        return type(x)(map(_with_arrays, x))
    return x._zymase_array() if hasattr(type(x), "_zymase_array") else x


@TracedArray._handles_calls
def _on_traced_arrays(
    function: Method, args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    """To a thread that is not tracing, a stand-in acts as the array that it stands for."""
    found = stand_ins((*args, *kwargs.values()))
    if active_trace():
        is_mixed = any(type(x) is TracedArray and x._assumption for x in found)
        return (MixedScalar._dispatch if is_mixed else dispatch)(function, args, kwargs)
    if any(original_of(x) is not x for x in found):
        real = functools.partial(replace_stand_ins, replace=original_of)
        return call(function, real(args), real(dict(kwargs)))
    return dispatch(function, args, kwargs)


def dispatch(function: Method, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    trace = active_trace()
    line = user_line()
    if trace is not None:
        trace.builder.line = line
    if isinstance(kwargs.get("like"), TracedArray):
        kwargs = {name: value for name, value in kwargs.items() if name != "like"}
    try:
        if trace is not None and has_effects(function):
            return host.effect(function, args, kwargs)
        if trace is not None and HostCalls.current().has_objects:
            args = [host.as_operand(x, args) for x in args]
            kwargs = {name: host.as_operand(x, args) for name, x in kwargs.items()}
            if any(host.objects_in((*args, *kwargs.values()))):
                return host.call(function, args, kwargs, is_pure=True)
        found = list(stand_ins((*args, *kwargs.values())))
        if trace is not None and route_of(function).calls_back:
            return _run_implementation(function, args, kwargs, found)
        if all(not isinstance(x, TracedArray) or x._contents() is not None for x in found):
            run = functools.partial(_run_numpy, function, args, kwargs, found)
            calls_back = trace is not None and any(map(_is_code, (*args, *kwargs.values())))
            result = host.attempt(function, args, kwargs, run) if calls_back else run()
            if result is not NotImplemented:
                Work.current().calls += _COST_OF_A_NUMPY_CALL
                return result
        elif type(function) is np.ufunc and not kwargs and all(map(is_host_operand, args)):
            return host_result(function, args)
        if trace is None:
            return function(*static(args), **static(dict(kwargs)))
        Work.current().calls += 1
        try:
            if type(function) is np.ufunc:
                _refuse_labelled_arrays(args)
            return _run_implementation(function, args, kwargs, found)
        except UnsupportedError as refusal:
            if not route_of(function).may_run_on_host:
                raise
            return host.in_place_of_compiling(function, args, kwargs, refusal)
    except Exception as error:
        raise located(error, line)  # noqa: B904 (it is the same exception)


def _is_code(x: object) -> bool:
    """Whether a library could call it, and so come by traced values that it was not given."""
    return callable(x) and not isinstance(x, type | np.ufunc)


def _run_implementation(
    function: Method, args: Sequence[object], kwargs: Mapping[str, object], found: Sequence[Any]
) -> Any:
    implementation = implementation_of(function)
    if implementation is None:
        numbers = [x for x in found if type(x) is HostNumber]
        if numbers and all(type(x) is HostNumber or x._contents() is not None for x in found):
            pinned = functools.partial(replace_stand_ins, replace=_pin_number)
            return dispatch(function, pinned(args), pinned(dict(kwargs)))
        if has_trait(name := name_of(function), Trait.TRACED) and not name.startswith("scipy."):
            return function(*args, **kwargs)
        for x in (x for x in found if isinstance(x, TracedArray) and not x.shape):
            with contextlib.suppress(TraceError):
                static(x)  # A variable length can be learned.
        reason = route_of(function).refusal
        raise UnsupportedError(f"{name_of(function)} cannot take traced values: {reason}")
    shapes = [x._layout.shape for x in found if type(x) is TracedArray]
    variable = [shape for shape in shapes if hlo.dims.is_variable(shape)]
    if variable and not (route_of(function).takes_variable_sizes or _is_elementwise(function)):
        raise hlo.NeedsExactSize(variable, cause=name_of(function))
    try:
        return implementation(*args, **kwargs)
    except hlo.NeedsExactSize as need:
        need.cause = need.cause or name_of(function)
        raise
    except Exception as error:
        if isinstance(error, TypeError):
            _refuse_parameters(function, implementation, args, kwargs)
        if variable and not isinstance(error, UnsupportedError | MemoryError):
            # Lengths that only look different may be the cause. Exact ones give NumPy's answer.
            raise hlo.NeedsExactSize(variable, cause=error) from None
        raise


def _is_elementwise(function: Method) -> bool:
    return type(function) is np.ufunc and function.signature is None


def _refuse_labelled_arrays(operands: Sequence[object]) -> None:
    """NumPy would give one of their class, which aligns, skips NaN or carries units."""
    for kind in map(type, operands):
        if getattr(kind, "__array_ufunc__", None) and not issubclass(
            kind, np.ndarray | ArrayMethods
        ):
            problem = f"{kind.__name__} cannot meet a traced value"
            raise UnsupportedError(f"{problem}. Convert it with np.asarray.")


def _pin_number(x: object) -> Any:
    return x._concrete() if type(x) is HostNumber else x


def _refuse_parameters(
    function: Method, implementation: Method, args: Sequence[object], kwargs: Mapping[str, object]
) -> None:
    """Raise if NumPy takes these parameters and the implementation does not."""
    try:
        inspect.signature(implementation).bind(*args, **kwargs)
    except TypeError as ours:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as theirs:
            raise TypeError(f"{name_of(function)}() {theirs}") from None
        except ValueError:  # NumPy gives no signature for some C functions.
            pass
        raise UnsupportedError(
            f"{name_of(function)} does not take this argument with traced values ({ours}). "
            "Leave it out."
        ) from None


def _run_numpy(
    function: Method, args: Sequence[object], kwargs: Mapping[str, object], found: Sequence[object]
) -> Any:
    """NumPy's result on known contents, or NotImplemented if it makes a write that we must see."""
    tracing = active_trace() is not None
    handed: dict[int, Any] = {}
    for x in found:
        if not isinstance(x, TracedArray):
            handed[id(x)] = np.asarray(x)
        else:
            direct = x._writeable and (x._buffer.is_scratch or not tracing)
            handed[id(x)] = x._known if direct else read_only(x._contents())  # type: ignore[arg-type]
    guarded = [x for x in found if isinstance(x, TracedArray) and handed[id(x)] is not x._known]
    if function is np.ufunc.at and any(args[1] is x for x in guarded):  # It ignores the flag.
        return NotImplemented
    if function is np.ndarray.setflags and tracing:  # The stand-in keeps the flag.
        return NotImplemented
    real = functools.partial(replace_stand_ins, replace=lambda x: handed[id(x)])
    try:
        result = function(*real(args), **real(dict(kwargs)))
    except ValueError as error:
        refused = "read-only" in str(error) or "not acceptable" in str(error)
        if refused and any(x._writeable for x in guarded):
            return NotImplemented
        raise
    if not tracing:
        return next((x for x in found if handed[id(x)] is result), result)
    if function in (np.empty, np.empty_like, np.ndarray) and result.base is None:
        # Stale memory would end up in the module, and make each trace differ.
        result[...] = None if result.dtype == object else np.zeros((), result.dtype)
    plain = [x for x in (*args, *kwargs.values(), *_outs(kwargs)) if type(x) is np.ndarray]
    wrapped = _wrap_result(result, found, handed, plain)
    if hasattr(result, "__dict__") and hasattr(result, "__weakref__"):
        _note_borrower(result, found)
    for x in guarded:
        # A view reads no contents, so it leaves a captured array free to change.
        if not (isinstance(wrapped, TracedArray) and wrapped._buffer is x._buffer):
            x._buffer.observed = True
    return wrapped


def _note_borrower(result: object, found: Sequence[object]) -> None:
    held = [x for x in vars(result).values() if type(x) is np.ndarray]
    for buffer in (x._buffer for x in found if isinstance(x, TracedArray)):
        if any(np.may_share_memory(x, buffer.state.known) for x in held):
            buffer.borrowers = [*buffer.borrowers, weakref.ref(result)]


def _outs(kwargs: Mapping[str, object]) -> Sequence[Any]:
    out = kwargs.get("out")
    return out if type(out) is tuple else ()


def _wrap_result(
    result: object,
    found: Sequence[object],
    handed: Mapping[int, hlo.Array],
    plain: Sequence[hlo.Array],
) -> Any:
    if isinstance(result, list | tuple) and any(type(item) is np.ndarray for item in result):
        items = [_wrap_result(item, found, handed, plain) for item in result]
        return getattr(type(result), "_make", type(result))(items)
    if type(result) is not np.ndarray or result.dtype not in hlo.ELEMENT_NAMES:
        return result
    for x in found:
        if isinstance(x, TracedArray):
            if handed[id(x)] is result:
                return x
            memory = x._buffer.state.known
            if memory is not None and np.may_share_memory(result, memory):
                return _view_of_known(x, memory, result, handed[id(x)])
    if not result.size and all(getattr(x, "_writeable", True) for x in found):
        return known_array(np.empty_like(result))  # A view of nothing, whose flag we cleared.
    if _is_borrowed(result) or any(result is x or np.may_share_memory(result, x) for x in plain):
        return result  # A write to it must reach the memory's owner, so only NumPy may make one.
    if Layout.of(result).may_overlap_itself(result.itemsize):
        result.flags.writeable = False
    return known_array(result)


def _is_borrowed(array: hlo.Array) -> bool:
    """Whether it is a writable view of another object, as `np.frombuffer` makes."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return array.flags.writeable and owner is not None and type(owner).__name__ != "PyCapsule"


def _view_of_known(x: TracedArray, memory: hlo.Array, result: hlo.Array, handed: hlo.Array) -> Any:
    layout = Layout.of(result, memory)
    writeable = result.flags.writeable
    if x._writeable and not handed.flags.writeable:  # It was we who cleared the flag.
        writeable = not layout.may_overlap_itself(result.itemsize)
        result = real_view(memory, layout, result.dtype, writeable)
    return TracedArray(x._buffer, layout, result.dtype, None, result, writeable)
