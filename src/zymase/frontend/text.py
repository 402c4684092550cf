"""Strings made of traced values: f-strings, `%`, `str` and its kin, and the methods of `str`."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from zymase import tracing
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.tracing import HostObject, TracedScalar, host, is_unknown

_CONVERSIONS: dict[str, Callable[[object], object]] = {"s": str, "r": repr, "a": ascii}


def _field(value: object, conversion: str, spec: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion else value, spec)


def _concatenated(*parts: str) -> str:
    return "".join(parts)


@intrinsic
def field(value: object, conversion: str, spec: object) -> Any:
    """`{value!conversion:spec}` in an f-string."""
    return host.text(_field, value, conversion, spec)


@intrinsic
def joined(*parts: object) -> Any:
    return parts[0] if len(parts) == 1 else host.text(_concatenated, *parts)


@intrinsic
def modulo(left: Any, right: object) -> Any:
    return host.text(operator.mod, left, right) if type(left) is str else left % right


@intrinsic
def repeated(left: Any, right: Any) -> Any:
    """`"#" * n`."""
    is_count = any(isinstance(x, TracedScalar) and is_unknown(x) for x in (left, right))
    return host.text(operator.mul, left, right) if is_count else left * right


def text_method(method: Any, /, *args: Any, **kwargs: object) -> Any:
    if method.__name__ == "join" and args and type(args[0]) is not HostObject:
        args = (list(args[0]), *args[1:])
    if type(method.__self__) is str and method.__name__ in ("format", "format_map", "join"):
        return host.text(method, *args, **kwargs)
    if any(map(host.needs_the_run, (*args, *kwargs.values()))):
        return host.call(method, args, kwargs, is_pure=True)
    return method(*args, **kwargs)


for _function in (str, repr, ascii, format, str.format):
    tracing.register(_function, replacement=functools.partial(host.text, _function))
