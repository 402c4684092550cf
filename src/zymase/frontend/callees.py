"""Decides what a call in traced code really calls."""

import abc
import contextlib
import dataclasses
import functools
import itertools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from zymase import tracing
from zymase.frontend.bars import bar_maker
from zymase.frontend.indirect_calls import without_tripwire
from zymase.frontend.interception import is_aside, unforwarded
from zymase.frontend.library_calls import is_traceable, library_call
from zymase.frontend.packages import package_call
from zymase.frontend.reads import CACHED, Reader, by_computed_name, cached_call
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.frontend.rewrite.source import converted, is_converted
from zymase.frontend.text import text_method
from zymase.libraries import (
    Trait,
    file_of_module,
    has_effects,
    has_trait,
    home_of,
    is_installed,
)
from zymase.objects import Scopes
from zymase.tracing import HostObject, host

_SCALAR_TO_ARRAY = ("reshape", "ravel", "flatten", "repeat")


@intrinsic
def callee(function: Any) -> Any:
    """The user's code rewritten, a library's function through the dispatcher, or `function`."""
    if tracing.active_trace() is None:
        return function
    if (wrapped := unforwarded(function)) is not function and is_traceable(wrapped):
        function = wrapped
    kind = type(function)
    if kind is HostObject:
        return function
    replacement = tracing.route_of(function).replacement
    if kind is types.BuiltinFunctionType and function in (getattr, hasattr, setattr, delattr):
        return functools.partial(by_computed_name, replacement or function)
    if replacement:
        return replacement
    if kind is types.BuiltinMethodType and type(owner := function.__self__) in (list, tuple, deque):
        if function.__name__ in ("append", "extend", "clear"):
            host.keep_on_host(owner)
        replacement = tracing.route_of(getattr(type(owner), function.__name__)).replacement
        return functools.partial(replacement, owner) if replacement else function
    if kind is types.FunctionType and Scopes.is_users_function(own := without_tripwire(function)):
        if is_installed(own.__code__.co_filename):
            return functools.partial(package_call, function, lambda: _rewritten(own))
        return _rewritten(own)
    if kind is CACHED and _is_users(function):
        return functools.partial(cached_call, function)
    if kind is operator.methodcaller:
        return functools.partial(_method_called, function)
    if kind is types.MethodType and (
        _is_users(function.__func__) or function.__func__ is contextlib.ExitStack.callback
    ):
        return types.MethodType(callee(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if kind in (type, abc.ABCMeta) and Scopes.is_users_class(function):
        construct = functools.partial(_construct, function)
        if is_installed(file_of_module(function.__module__)):
            return functools.partial(package_call, function, lambda: construct)
        return construct
    if Scopes.is_users_class(kind) and not issubclass(kind, type):
        method = next((vars(c)["__call__"] for c in kind.__mro__ if "__call__" in vars(c)), None)
        is_plain = type(method) is types.FunctionType
        return types.MethodType(callee(method), function) if is_plain else function
    if type(owner := getattr(function, "__self__", None)) is HostObject:
        return functools.partial(host.method, owner, function.__name__)
    if kind is types.BuiltinMethodType and type(owner) in (str, bytes):
        return functools.partial(text_method, function)
    if bar := bar_maker(function):
        return bar
    if kind is types.FunctionType and is_converted(function.__code__):
        return function
    if has_effects(own := _without_tripwire(function)):
        effect = functools.partial(_effect, function)
        tracing.implementation_of(own)  # This loads the ports.
        if tracing.route_of(own).port:
            return functools.partial(library_call, function, effect, _construct)
        return effect
    if is_traceable(own):
        return functools.partial(library_call, function, _untraced(own), _construct)
    return _untraced(own)


def _effect(function: object, /, *args: object, **kwargs: object) -> Any:
    return host.effect(function, args, kwargs)


def _without_tripwire(function: Any) -> Any:
    if type(function) is types.MethodType and type(function.__func__) is types.FunctionType:
        return types.MethodType(without_tripwire(function.__func__), function.__self__)
    return without_tripwire(function) if type(function) is types.FunctionType else function


def _untraced(function: Any) -> Any:
    """What to call for a library's function, if its source is not rewritten."""
    if dispatched := _dispatched(function):
        return dispatched
    home = home_of(function)
    if has_trait(home, Trait.PURE) and not has_trait(home, Trait.STRUCTURAL):
        may_trace = has_trait(home, Trait.DISPATCHED) or has_trait(home, Trait.TRACED)
        return functools.partial(_pure_call, function, may_trace)
    return function


def _method_called(caller: Callable[[object], object], owner: object) -> Any:
    class Proxy:
        def __getattribute__(self, name: str) -> Any:
            return callee(getattr(receiver(owner), name))

    return caller(Proxy())


def _is_users(function: Any) -> bool:
    if type(function) is CACHED:
        function = function.__wrapped__
    is_plain = type(function) is types.FunctionType
    return is_plain and Scopes.is_users_function(without_tripwire(function))


def _pure_call(
    function: Callable[..., object], may_trace: bool, /, *args: object, **kwargs: object
) -> Any:
    """A library's, which we can make now unless an argument is known only when the program runs."""
    if not any(map(host.needs_the_run, (*args, *kwargs.values()))):
        return function(*args, **kwargs)
    if may_trace and not any(host.objects_in((*args, *kwargs.values()))):
        return host.attempt(function, args, kwargs, lambda: function(*args, **kwargs))
    return host.in_place_of_compiling(function, args, kwargs)


class _Methods:
    """Stands before the dot in `x.name(...)`, which is then one host call and not two."""

    def __init__(self, owner: HostObject) -> None:
        self._owner = owner

    def __getattribute__(self, name: str) -> Any:
        return functools.partial(host.method, object.__getattribute__(self, "_owner"), name)


@intrinsic
def receiver(x: object) -> object:
    return _Methods(x) if type(x) is HostObject and tracing.active_trace() else x


def _rewritten(function: types.FunctionType) -> Callable[..., object]:
    Reader.current().note_call(function)
    return converted(function)


def tripped(function: types.FunctionType) -> Callable[..., object]:
    """What runs when Python or a library calls a function that has a tripwire."""
    is_traced = tracing.active_trace() is not None and not is_aside(sys._getframe(1))
    return callee(function) if is_traced else without_tripwire(function)


def _dispatched(function: Any) -> Callable[..., Any] | None:
    """Through the dispatcher, if no protocol would report this call: `from numpy import zeros`."""
    if type(function) is types.BuiltinMethodType:
        owner = function.__self__
        makes_array = isinstance(owner, np.generic) and function.__name__ in _SCALAR_TO_ARRAY
        if type(owner) in (np.ufunc, np.ndarray) or makes_array:
            return functools.partial(
                tracing.traced_call, getattr(type(owner), function.__name__), owner
            )
        if owner is not None and type(owner) is not types.ModuleType:
            return None
    elif isinstance(function, types.MethodType):
        if not str(function.__module__).startswith("scipy.stats."):
            return None
        return functools.partial(tracing.traced_call, function.__func__, function.__self__)
    kind = type(function)
    if kind is types.FunctionType:  # These differ for a decorator's wrapper.
        homes = [function.__globals__.get("__name__"), function.__module__]
    else:
        is_named = issubclass(kind, type | types.BuiltinFunctionType) or "cython" in kind.__name__
        homes = [(function if is_named else kind).__module__]
    is_dispatched = all(has_trait(home, Trait.DISPATCHED) for home in homes)
    if is_dispatched and kind.__hash__ is not None:
        return functools.partial(tracing.traced_call, function)
    return None


def _construct(cls: Any, /, *args: object, **kwargs: object) -> Any:
    if type(cls.__init__) is not types.FunctionType or cls.__new__ is not object.__new__:
        return cls(*args, **kwargs)
    instance = object.__new__(cls)
    code = cls.__init__.__code__
    if hasattr(cls, "__dataclass_fields__") and code.co_filename == "<string>":
        given = code.co_varnames[1 : len(args) + 1]
        for field in dataclasses.fields(cls):  # `__init__` has no source in which to see the calls.
            make = field.default_factory
            is_seen = not callable(make) or not (has_effects(make) or _is_users(make))
            if field.init and not is_seen and field.name not in (*given, *kwargs):
                kwargs[field.name] = callee(make)()
    callee(cls.__init__)(instance, *args, **kwargs)
    return instance


def _called(function: object, /, *args: object, **kwargs: object) -> Any:
    return callee(function)(*args, **kwargs)


def _calling_back(original: Callable[..., object], position: int) -> None:
    """Let `original` call its argument at this position as rewritten code would."""

    def replacement(*args: object, **kwargs: object) -> Any:
        given = list(args)
        if len(args) > position and callable(function := args[position]):
            given[position] = functools.partial(_called, function)
        return original(*given, **kwargs)

    tracing.register(original, replacement=replacement)


for _function in (
    *(map, filter, functools.reduce, itertools.starmap),
    *(itertools.filterfalse, itertools.takewhile, itertools.dropwhile),
):
    _calling_back(_function, 0)
_calling_back(contextlib.ExitStack.callback, 1)
_calling_back(itertools.groupby, 1)
_calling_back(itertools.accumulate, 1)
