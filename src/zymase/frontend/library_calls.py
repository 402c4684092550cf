"""Calls of SciPy's Python with traced values. They are traced, and if that fails, made on the host.

Such a library is pure, so unlike an installed package it needs no guards on what it reads, and a
call without traced values simply runs. Where its code is C or Fortran, or would give a poor
derivative, we trace a *port* of ours in its place.

The outermost call is traced whole or not at all: whatever fails inside it makes it one host call,
which then gives the library's own result or error.
"""

import functools
import inspect
import traceback
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from zymase import hlo, tracing
from zymase.errors import Error, TraceError, UnsupportedError, located, user_line
from zymase.frontend.indirect_calls import functions_to_blame, without_tripwire
from zymase.frontend.rewrite.source import converted, is_converted
from zymase.libraries import Trait, has_trait, home_of, is_traced_library
from zymase.objects import Graph, Kind, Scopes
from zymase.tracing import (
    Caller,
    Retrace,
    RolledLoops,
    TracedArray,
    host,
    is_differentiating,
    route_of,
)
from zymase.tracing.host import HostCalls, Knowledge
from zymase.tracing.host.knowledge import Site
from zymase.tracing.regions.last_resort import LastResort
from zymase.tracing.registry import DEFAULT_ROUTE, name_of, routes
from zymase.tracing.sizes import Sizes

Function = Callable[..., Any]
_DISPATCHER: Any = type(np.sum)
_STAND_INS = Kind.TRACED | Kind.HOST
_SOLVERS = ("scipy.optimize", "scipy.integrate", "scipy.differentiate", "scipy._lib._elementwise")
_UNKNOWN_SOLVER = (
    "the derivative of a solution is not that of the solver's steps. Use zymase.custom_root."
)


def is_traceable(function: object) -> bool:
    """NumPy's Python is traced too, where a host call would not do."""
    home = home_of(function)
    if type(function) is types.BuiltinMethodType and _unbound(function, ())[0] is not function:
        return True
    if home.startswith("numpy.polynomial"):
        return route_of(function).implementation is None and is_differentiating.get()
    if home.partition(".")[0] == "numpy" and type(function) in (types.FunctionType, _DISPATCHER):
        route, is_inside = route_of(function), HostCalls.current().library_depth > 0
        is_wanted = is_differentiating.get() and route.refusal == DEFAULT_ROUTE.refusal
        return route.implementation is None and (is_inside or is_wanted)
    return home.startswith(("scipy.", "uarray")) and not isinstance(function, np.ufunc)


class _Reach:
    """The stand-ins that a call can get at."""

    def __init__(self, function: object, given: object, is_inside: bool) -> None:
        parts = Graph(given, _STAND_INS, escapes=True)
        code = [n.obj for n in parts.nodes if _is_foreign(n.obj) and not n.in_library_object]
        self.stand_ins = [leaf.obj for leaf in parts.leaves]
        if (code or route_of(function).port) and not is_inside:
            reached = Graph(given, _STAND_INS, scopes=Caller.current().scopes())
            self.stand_ins += [leaf.obj for leaf in reached.leaves]
        self.has_users_code = any(map(Scopes.is_users_function, code))
        self.is_held = any(leaf.in_library_object for leaf in parts.leaves)
        """Whether one is inside a library's object, where the dispatcher would not see it."""
        # A closure or a new instance may hold a known array that gets traced values later.
        is_maker = isinstance(function, type) or getattr(function, "__name__", "") == "__init__"
        may_hide = is_inside and bool(code or (self.stand_ins and is_maker))
        self.is_live = self.is_held or may_hide or any(map(_is_live, self.stand_ins))
        if home_of(function).startswith("numpy") and not is_inside:  # The dispatcher learns sizes.
            arrays = (x for x in self.stand_ins if isinstance(x, TracedArray))
            self.is_live &= any(hlo.is_inexact(x.dtype) for x in arrays)


def library_call(
    function: Function, plain: Function, construct: Function, /, *args: object, **kwargs: object
) -> Any:
    """`plain` makes the call without tracing any source, and `construct` makes an instance."""
    is_implemented = tracing.implementation_of(function)  # This loads the ports too.
    own, given = _unbound(function, args)
    port, calls = route_of(own).port, HostCalls.current()
    if port is None and (is_implemented or tracing.implementation_of(own)):
        return plain(*args, **kwargs)
    reach = _Reach(own, (given, kwargs), is_inside := calls.library_depth > 0)
    untraced = _on_host(function) if reach.is_held else plain
    is_opaque = _is_solver(own, given, kwargs) or (reach.has_users_code and not is_inside)
    if reach.is_live and not port and _is_solver(own, given, kwargs) and not is_inside:
        return _on_host(function, _UNKNOWN_SOLVER)(*args, **kwargs)
    if not reach.is_live or not (source := port or (not is_opaque and _source_of(own, construct))):
        return untraced(*args, **kwargs)
    if is_inside or not route_of(own).may_run_on_host:
        return source(*given, **kwargs)
    site = (name_of(own), user_line())
    if why := calls.knowledge.untraceable.get(site):
        return _on_host(function, why)(*args, **kwargs)
    if why is not None or any(type(x) is tracing.HostObject for x in reach.stand_ins):
        return untraced(*args, **kwargs)
    hlo.dims.require_exact([tracing.layout_of(x).shape for x in reach.stand_ins], cause=site[0])
    return _outermost(site, functools.partial(source, *given, **kwargs), port is not None)


def _outermost(site: Site, trace: Callable[[], object], is_port: bool) -> Any:
    calls = HostCalls.current()
    calls.library_sites.add(site)
    calls.library_depth += 1
    try:
        return trace()
    except Exception as error:
        _trace_again(site, error, may_concede=not is_port and is_differentiating.get())
    finally:
        calls.library_depth -= 1


def _trace_again(site: Site, error: Exception, may_concede: bool) -> NoReturn:
    calls, loops = HostCalls.current(), RolledLoops.current()
    knowledge = calls.knowledge
    known = getattr(loops.plan, "converted", None)
    if known is not None and (functions := functions_to_blame(error) - known):
        raise Retrace(loops.plan, converted=known | functions)
    if Sizes.current().has_differing_shapes and not knowledge.merges_shapes:
        calls.retrace(knowledge.replace(merges_shapes=True))
    if loops.open:  # In Python, the loop would have real numbers.
        raise located(TraceError(f"{site[0]} cannot be traced: {_why(error)}"))
    if may_concede and not isinstance(error, UnsupportedError):
        conceded = LastResort.current().conceding(knowledge, tracing.explained(error))
        if conceded != knowledge:
            calls.retrace(conceded)
    calls.retrace(knowledge.replace(untraceable={**knowledge.untraceable, site: _why(error)}))


def _why(error: BaseException) -> str:
    cause = str(error).partition("\n  at ")[0].partition("\n")[0]
    cause = cause if isinstance(error, Error) else f"{type(error).__name__}: {cause}"
    lines = _library_lines(error)
    return f"tracing it fails at {lines[-1]}: {cause}" if lines else cause


def _library_lines(error: BaseException) -> list[str]:
    files = ((frame.f_code.co_filename, n) for frame, n in traceback.walk_tb(error.__traceback__))
    return [f"{file}:{n}" for file, n in files if is_traced_library(file)]


def without_libraries(calls: HostCalls, error: BaseException) -> Knowledge:
    """After an error in a property or an operator of an object that a traced call has made."""
    sites = dict.fromkeys(calls.library_sites if _library_lines(error) else (), _why(error))
    return calls.knowledge.replace(untraceable={**sites, **calls.knowledge.untraceable})


def ported_methods() -> list[types.FunctionType]:
    """Python calls such a method unseen, as for an operator. So each needs a tripwire."""
    tracing.implementation_of(None)
    ported = (route.function for route in routes() if route.port)
    return [f for f in ported if type(f) is types.FunctionType and "." in f.__qualname__]


def _on_host(function: Function, why: str | None = None) -> Function:
    def call(*args: object, **kwargs: object) -> Any:
        refusal = UnsupportedError(f"{name_of(function)} cannot take traced values: {why}")
        return host.in_place_of_compiling(function, args, kwargs, refusal if why else None)

    return call


def _is_solver(function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    """The derivative of its steps is not that of its solution. For a bisection it is zero."""
    takes_code = any(callable(x) and not isinstance(x, type) for x in (*args, *kwargs.values()))
    return takes_code and home_of(function).startswith(_SOLVERS)


def _is_live(x: object) -> bool:
    """A float that has changed would cost a trace for each value, if the call ran now."""
    if type(x) is tracing.HostNumber:
        return x.dtype.kind in "fc"
    return not isinstance(x, TracedArray) or tracing.is_unknown(x)


def _is_foreign(x: object) -> bool:
    """Whether it is a function that may reach traced values other than its arguments."""
    return type(x) is types.FunctionType and (
        Scopes.is_users_function(x) or is_converted(x.__code__)
    )


def _unbound(function: Any, args: Sequence[object]) -> tuple[Any, Sequence[object]]:
    if route_of(function).port:
        return function, args
    if type(function) is types.MethodType:
        return function.__func__, (function.__self__, *args)
    if type(function) is types.BuiltinMethodType:
        descriptor = getattr(type(function.__self__), function.__name__, None)
        return (
            (descriptor, (function.__self__, *args))
            if route_of(descriptor).port
            else (function, args)
        )
    method = None if isinstance(function, type) else getattr(type(function), "__call__", None)  # noqa: B004
    return (method, (function, *args)) if type(method) is types.FunctionType else (function, args)


def _source_of(function: Any, construct: Function) -> Function | None:
    function = inspect.unwrap(function) if type(function) is _DISPATCHER else function
    if not has_trait(home := home_of(function), Trait.TRACED) and not home.startswith("numpy."):
        return None
    if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
        return function  # A record of results.
    if isinstance(function, type):
        is_python = type(function.__init__) is types.FunctionType  # type: ignore[misc]
        return functools.partial(construct, function) if is_python else None
    return converted(without_tripwire(function)) if type(function) is types.FunctionType else None
