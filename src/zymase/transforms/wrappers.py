"""The base of the transforms that are objects, and not compiled functions."""

import functools
import types
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, Self, SupportsIndex, TypeVar, overload

from zymase.jitting.compiled import global_name, require_function

_P = ParamSpec("_P")
_Rest = ParamSpec("_Rest")
_T = TypeVar("_T")
_Self = TypeVar("_Self")
_R = TypeVar("_R")


class Wrapper(Generic[_P, _T]):
    """Takes the place of `fun`: it has its name, binds as a method, and pickles."""

    def __init__(self, fun: Callable[_P, _T]) -> None:
        require_function(fun)
        functools.update_wrapper(self, fun, updated=())
        self.fun = fun

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        raise NotImplementedError

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Wrapper[Concatenate[_Self, _Rest], _R]", instance: _Self, owner: type | None = None
    ) -> Callable[_Rest, _R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return global_name(self) or super().__reduce_ex__(protocol)
