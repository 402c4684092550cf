"""How rewritten code reads a variable that may hold a `Maybe`."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from zymase import tracing
from zymase.errors import TraceError, located
from zymase.frontend.control.conditions import if_, not_, require
from zymase.frontend.control.operators import is_
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.objects import cells_of
from zymase.tracing import is_unknown, truth
from zymase.tracing.regions import Maybe, Variables


@intrinsic
def may_be_none(variables: types.FunctionType) -> None:
    """Allow that for the variables in this function's closure."""
    Variables.current().optional |= {id(cell): cell for cell in cells_of(variables).values()}


@intrinsic
def is_none(x: object) -> Any:
    return not_(x.present) if type(x) is Maybe else is_(x, None)


@intrinsic
def is_true(x: object, name: str) -> Any:
    return if_(truth(x.present), lambda: truth(x.value), lambda: False) if type(x) is Maybe else x


@intrinsic
def present(x: object, name: str) -> Any:
    if type(x) is not Maybe:
        return x
    if not is_unknown(x.present):
        return x.value if x.present else None
    message = f"`{name}` is None here, where compiled code needs its value. Test for None first."
    require(x.present, lambda: TraceError(message))
    return x.value


@intrinsic
def shown(x: object, name: str) -> Any:
    if type(x) is not Maybe or not is_unknown(x.present):
        return present(x, name)
    return tracing.host.call(_or_none, x, name=name, is_pure=True, is_removable=True)


def _or_none(is_present: bool, value: object) -> object:
    return value if is_present else None


@intrinsic
def returned(x: object, name: str) -> Any:
    """Only a caller that tests for None can take a `Maybe`."""
    if type(x) is not Maybe or not is_unknown(x.present):
        return present(x, name)
    caller = sys._getframe(2)
    is_accepted = caller.f_code is accepting_none.__code__ and _is_python(
        caller.f_locals["function"]
    )
    if not is_accepted:
        raise located(TraceError(tracing.Deletions.current().why_none))
    return x


def _is_python(function: object) -> bool:
    """Other callables leave no frame, and may keep the results of what they call, as `map` does."""
    if type(function) is functools.partial:
        return _is_python(function.func)
    return type(function) in (types.FunctionType, types.MethodType)


@intrinsic
def accepting_none(function: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    return function(*args, **kwargs)
