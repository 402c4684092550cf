"""Objects that are no data themselves, but through which code reads data."""

import configparser
import contextvars
import enum
import functools
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from zymase.objects.containers import BOUND_METHOD, Container, Items, Key, container_of, solid_base
from zymase.objects.kinds import Kind, kind_of


class ReadOnly(Container):
    """It is never copied or written, so what it holds must stay the same objects in a trace."""

    mutable = False
    by_name = True

    def __init__(self, parts: Callable[[Any], Mapping[Any, Any]], how: str = "slot") -> None:
        self._parts, self._how = parts, how

    def items(self, obj: object) -> Items:
        return {Key(self._how, name): value for name, value in self._parts(obj).items()}

    def create(self, like: object, items: Items) -> Any:
        return like


def _attributes(*names: str) -> ReadOnly:
    return ReadOnly(lambda obj: {name: getattr(obj, name) for name in names})


def _behind(proxy: Any) -> dict[str, Any]:
    try:
        return {"__repr__.__self__": proxy.__repr__.__self__}
    except (ReferenceError, AttributeError):  # It is dead, or stands for a class.
        return {}


def _state_of_a_tensor(tensor: Any) -> dict[str, Any]:
    try:
        contents = tensor.numpy(force=True).tobytes()
    except (TypeError, RuntimeError):  # NumPy lacks its dtype or its layout.
        return {"_version": None if tensor.is_inference() else str(tensor._version)}
    return {"numpy()": contents, "shape": str(tensor.shape)}


_TENSOR = ReadOnly(_state_of_a_tensor)
"""One of PyTorch's, whose values a trace can only take as constants."""
COSTLY = (_TENSOR,)
"""They are large, and may change all the time while the code has no use for them."""
_BOUND = _attributes("__self__", "__name__")
_ELEMENTS = ReadOnly(lambda array: dict(np.ndenumerate(array)), "item")
_BY_CLASS: dict[type, ReadOnly] = {
    property: _attributes("fget", "fset"),
    staticmethod: _attributes("__func__"),
    classmethod: _attributes("__func__"),
    functools.cached_property: _attributes("func"),
    functools.partialmethod: _attributes("func", "args", "keywords"),
    functools.singledispatchmethod: _attributes("dispatcher"),
    type(functools.cache(len)): _attributes("__wrapped__"),
    type({}.keys()): ReadOnly(lambda keys: dict(enumerate(keys)), "item"),
    memoryview: ReadOnly(lambda view: {"tobytes()": view.tobytes(), "shape": view.shape}),
    np.random.SeedSequence: _attributes("n_children_spawned"),
    np.flatiter: _attributes("base"),
    weakref.ref: ReadOnly(lambda reference: {"__call__()": reference()}),
    **dict.fromkeys(weakref.ProxyTypes, ReadOnly(_behind)),
    weakref.WeakKeyDictionary: _attributes("data"),
    contextvars.ContextVar: ReadOnly(lambda variable: {"get()": variable.get(None)}),
    threading.local: _attributes("__dict__"),
    configparser.ConfigParser: _attributes("_sections", "_defaults"),
    configparser.SectionProxy: _attributes("parser", "name"),
}


def _value_and_class(obj: object) -> dict[str, Any]:
    if isinstance(obj, enum.Enum):
        own = {name: x for name, x in vars(obj).items() if not name.startswith("_")}
        return {"__class__": type(obj), "_value_": obj._value_, **own}
    value = solid_base(type(obj)).__getnewargs__(obj)  # type: ignore[attr-defined]
    return {"__class__": type(obj), "value": value, "__dict__": getattr(obj, "__dict__", None)}


VALUE_OF_USERS_CLASS = ReadOnly(_value_and_class)
"""A member of an enum, or a number or a string of a subclass, whose methods may read anything."""


def read_only_view(obj: Any) -> Container | None:
    kind = type(obj)
    if kind in (types.BuiltinMethodType, types.MethodWrapperType):
        owner = obj.__self__
        if kind_of(owner) is Kind.FOREIGN or getattr(container_of(owner), "mutable", False):
            return BOUND_METHOD
        return _BOUND if isinstance(owner, np.ndarray) else None
    if kind is np.ndarray:
        return _ELEMENTS if obj.dtype == object else None
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _TENSOR
    return _BY_CLASS.get(threading.local if issubclass(kind, threading.local) else kind)
