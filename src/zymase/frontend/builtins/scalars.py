"""Python's built-in functions on traced scalars, which no protocol lets us see."""

import functools
from typing import Any

from zymase import tracing
from zymase.errors import UnsupportedError, located, user_line
from zymase.frontend.control.lists import TracedList
from zymase.tracing import (
    Function,
    HostNumber,
    HostObject,
    MixedScalar,
    TracedArray,
    host,
    is_unknown,
    register,
    truth,
)
from zymase.tracing.arrays.annotations import Numeric
from zymase.tracing.arrays.host_numbers import host_result, is_host_operand
from zymase.tracing.arrays.scalars import as_int

_RESULTS: dict[object, type] = {callable: bool, hasattr: bool, len: int}


def replace(original: Function, traced: Function) -> Function:
    """`traced` takes the calls that have an argument which only the device knows."""

    def replacement(*args: object, **kwargs: object) -> Any:
        if any(host.objects_in((*args, *kwargs.values()))):
            return _on_host(original, *args, **kwargs)
        if any(map(is_unknown, (*args, *kwargs.values()))):
            tracing.current_trace().builder.line = user_line()
            return traced(*args, **kwargs)
        if any(type(x) is HostNumber for x in args) and all(map(is_host_operand, args)):
            return host_result(functools.partial(original, **kwargs), args)
        return original(*args, **kwargs)

    register(original, replacement=replacement)
    return replacement


def _on_host(function: Function, /, *args: object, **kwargs: object) -> Any:
    for x in args:
        if type(x) is HostObject:
            x._need() if any(map(is_unknown, args)) else x._inspect(function in (bool, len))
    returns = _RESULTS.get(function, function if isinstance(function, type) else None)
    return host.call(function, args, kwargs, returns=returns, is_pure=True)


def _or_on_host(original: Function, replacement: Function) -> None:
    """For a built-in that asks something about its first argument."""

    def ask(*args: object, **kwargs: object) -> Any:
        is_hosted = args and type(args[0]) is HostObject
        return _on_host(original, *args, **kwargs) if is_hosted else replacement(*args, **kwargs)

    register(original, replacement=ask)


def scalar(x: object, kind: type) -> Any:
    """`kind(x)`, for a Python number type."""
    if not is_unknown(x):
        return tracing.as_python_number(x, kind) if type(x) is HostNumber else kind(x)
    if x.shape:
        raise located(TypeError("only 0-dimensional arrays can be converted to Python scalars"))
    if x.dtype.kind == "c" and kind is not complex:
        raise located(TypeError(f"cannot convert a complex number to {kind.__name__}. Take .real."))
    return as_int(x) if kind is int else tracing.as_python_number(x, kind)


def _pow(base: Numeric, exp: Numeric, mod: object = None) -> Any:
    if mod is not None:
        message = "pow() with a modulus cannot take traced values. Square and multiply in a loop."
        raise located(UnsupportedError(message))
    return base**exp


def _type(*args: object, **kwargs: object) -> Any:
    if len(args) == 1 and type(args[0]) is HostObject:
        return args[0]._class()
    if len(args) == 1 and type(args[0]) is MixedScalar:
        return tracing.per_variant(_type, *args)
    is_stand_in = len(args) == 1 and isinstance(args[0], TracedArray | TracedList)
    return args[0].__class__ if is_stand_in else type(*args, **kwargs)


def _len(x: Any) -> Any:
    if type(x) is TracedList:
        return x._length()
    return x.shape[0] if type(x) is TracedArray and x.ndim else len(x)


def _isinstance(x: object, classes: Any, /) -> Any:
    if type(x) is MixedScalar:
        return tracing.per_variant(lambda variant: isinstance(variant, classes), x)
    return isinstance(x, classes)


def _hasattr(x: object, name: str) -> Any:
    """A stand-in has what an instance of its class has: no `__dict__`, say, or `__call__`."""
    if type(x) is MixedScalar:
        return tracing.per_variant(_hasattr, x, name)
    if isinstance(x, TracedArray):
        return any(name in vars(base) for base in x.__class__.__mro__)
    return hasattr(x, name)


def _getattr(x: object, name: str, *default: object) -> Any:
    if type(x) is MixedScalar and default:
        return tracing.per_variant(lambda variant: _getattr(variant, name, *default), x)
    is_lacking = default and isinstance(x, TracedArray) and not _hasattr(x, name)
    return default[0] if is_lacking else getattr(x, name, *default)


register(isinstance, replacement=_isinstance)
register(type, replacement=_type)
_or_on_host(callable, callable)
_or_on_host(hasattr, _hasattr)
_or_on_host(getattr, _getattr)
_or_on_host(len, _len)
register(id, replacement=lambda x: tracing.Caller.current().identify(x))
replace(bool, truth)
replace(pow, _pow)
replace(int, lambda x: scalar(x, int))
replace(float, lambda x: scalar(x, float))
replace(complex, lambda real=0, imag=0: scalar(real, complex) + 1j * scalar(imag, complex))
