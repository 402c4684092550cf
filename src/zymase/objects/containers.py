"""How each kind of container is read, written and copied."""

import argparse
import builtins
import collections
import contextlib
import enum
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from zymase.libraries import is_library_file


class Key(NamedTuple):
    """A place in a container."""

    how: str
    """"item", "attr" (in `__dict__`), "slot", "cell" (of a closure), "global" or "import"."""
    name: Any

    def __str__(self) -> str:
        if self.how == "item":
            return f"[{self.name!r}]"
        return f".{self.name}" if self.how in ("attr", "slot") else f" -> {self.name}"


Items = dict[Key, Any]


class Container:
    """An ordinary instance. Its own `__setattr__` and `__init__` never run."""

    mutable = True
    by_name = False
    """Whether code reaches it in ways that a copy would not be on."""

    def items(self, obj: object) -> Items:
        attributes = {} if _is_own_dict(obj) else getattr(obj, "__dict__", {})
        found = {Key("attr", name): value for name, value in attributes.items()}
        for name in slots_of(type(obj)):
            try:
                found[Key("slot", name)] = object.__getattribute__(obj, name)
            except AttributeError:
                continue
        return found

    def create(self, like: object, items: Items) -> Any:
        """A new container of `like`'s class. A mutable one starts empty, and gets no items here."""
        base: Any = solid_base(type(like))
        return base.__new__(type(like))

    def update(self, obj: object, changed: Items, removed: Iterable[Key] = ()) -> None:
        for key in removed:
            if key.how == "attr":
                del obj.__dict__[key.name]
            elif key.how == "slot":
                object.__delattr__(obj, key.name)
        for key, value in changed.items():
            if key.how == "attr":
                obj.__dict__[key.name] = value
            elif key.how == "slot":
                object.__setattr__(obj, key.name, value)


def _is_own_dict(obj: object) -> bool:
    """After `self.__dict__ = self`, which makes a dict's items its attributes."""
    return getattr(obj, "__dict__", None) is obj


class _Sequence(Container):
    """A list or a deque."""

    def items(self, obj: object) -> Items:
        elements = enumerate(solid_base(type(obj)).__iter__(obj))  # type: ignore[attr-defined]
        return {Key("item", i): value for i, value in elements} | super().items(obj)

    def create(self, like: object, items: Items) -> Any:
        new = super().create(like, items)
        if isinstance(like, collections.deque):
            collections.deque.__init__(new, (), like.maxlen)
        return new

    def update(self, obj: object, changed: Items, removed: Iterable[Key] = ()) -> None:
        base: Any = solid_base(type(obj))
        super().update(obj, changed, removed)
        for key in removed:
            if key.how == "item":
                base.pop(obj)
        for key, value in changed.items():
            if key.how == "item" and key.name < base.__len__(obj):
                base.__setitem__(obj, key.name, value)
            elif key.how == "item":
                base.append(obj, value)


class _Dict(Container):
    def items(self, obj: object) -> Items:
        entries = solid_base(type(obj)).items(obj)  # type: ignore[attr-defined]
        found = {Key("item", name): value for name, value in entries} | super().items(obj)
        if isinstance(obj, collections.defaultdict):
            found[Key("slot", "default_factory")] = obj.default_factory
        return found

    def create(self, like: object, items: Items) -> Any:
        new = super().create(like, items)
        if _is_own_dict(like):
            object.__setattr__(new, "__dict__", new)
        return new

    def update(self, obj: object, changed: Items, removed: Iterable[Key] = ()) -> None:
        base: Any = solid_base(type(obj))
        super().update(obj, changed, removed)
        for key in removed:
            if key.how == "item":
                base.__delitem__(obj, key.name)
        for key, value in changed.items():
            if key.how == "item":
                base.__setitem__(obj, key.name, value)


class _Set(Container):
    def items(self, obj: Any) -> Items:
        return {Key("item", member): None for member in set.__iter__(obj)} | super().items(obj)

    def update(self, obj: Any, changed: Items, removed: Iterable[Key] = ()) -> None:
        super().update(obj, changed, removed)
        set.difference_update(obj, [key.name for key in removed if key.how == "item"])
        set.update(obj, [key.name for key in changed if key.how == "item"])


class _Tuple(_Sequence):
    mutable = False

    def create(self, like: Any, items: Items) -> Any:
        new = tuple.__new__(type(like), [v for key, v in items.items() if key.how == "item"])
        Container.update(self, new, items)
        return new


class _FrozenMapping(Container):
    mutable = False

    def items(self, obj: Any) -> Items:
        return {Key("item", name): value for name, value in obj.items()}

    def create(self, like: Any, items: Items) -> Any:
        return type(like)({key.name: value for key, value in items.items()})


class Record(Container):
    """An immutable object that `make` builds from the attributes `names`."""

    mutable = False

    def __init__(self, make: Callable[..., object], *names: str) -> None:
        self._make, self._names = make, names

    def items(self, obj: object) -> Items:
        return {Key("slot", name): getattr(obj, name) for name in self._names}

    def create(self, like: Any, items: Items) -> Any:
        return self._make(like, *items.values())


def _partial(like: object, function: Callable[..., object], *arguments: object) -> object:
    """The dict of keywords may be filled only later, so it must not be copied now."""
    new = functools.partial(function)
    new.__setstate__((function, *arguments, dict(vars(like))))  # type: ignore[attr-defined]
    return new


def _bound(_: object, owner: Any, name: str) -> object:
    """A stand-in may have its own way to give a method."""
    return getattr(type(owner), "_zymase_method", getattr)(owner, name)


OBJECT = Container()
BOUND_METHOD = Record(_bound, "__self__", "__name__")
"""One that is written in C, such as `items.append`."""
RECORDS: dict[type, Container] = {
    types.MethodType: Record(lambda _, f, obj: types.MethodType(f, obj), "__func__", "__self__"),
    functools.partial: Record(_partial, "func", "args", "keywords"),
    slice: Record(lambda _, *bounds: slice(*bounds), "start", "stop", "step"),
    types.MappingProxyType: _FrozenMapping(),
    getattr(builtins, "frozendict", types.MappingProxyType): _FrozenMapping(),  # Since Python 3.15.
    type({}.values()): Record(lambda _, mapping: mapping.values(), "mapping"),
    type({}.items()): Record(lambda _, mapping: mapping.items(), "mapping"),
}
"""By exact class. Higher layers add their own."""

_BY_BASE: dict[type, Container] = {
    object: OBJECT,
    types.SimpleNamespace: OBJECT,
    tuple: _Tuple(),
    set: _Set(),
    **dict.fromkeys((list, collections.deque), _Sequence()),
    **dict.fromkeys((dict, collections.OrderedDict, collections.defaultdict), _Dict()),
}
_DATA_CLASSES_OF_PYTHON = (
    argparse.Namespace,
    collections.ChainMap,
    collections.UserDict,
    collections.UserList,
    contextlib.ExitStack,
)


def _per_class(function: Any) -> Any:
    """Cache by class, without keeping classes alive."""
    cache: weakref.WeakKeyDictionary[type, Any] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def cached(cls: type) -> Any:
        if cls not in cache:
            cache[cls] = function(cls)
        return cache[cls]

    return cached


def _is_written_in_python(cls: type) -> bool:
    heap_type, immutable_type = 1 << 9, 1 << 8
    if not cls.__flags__ & heap_type or cls.__flags__ & immutable_type:
        return False
    return not isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType) and not isinstance(
        vars(cls).get("__init__"), types.WrapperDescriptorType
    )


def solid_base(cls: type) -> type:
    """The first class in the MRO that is not written in Python. It decides what is stored."""
    if cls in _BY_BASE:
        return cls
    return next(base for base in cls.__mro__ if not _is_written_in_python(base))


@_per_class
def slots_of(cls: type) -> tuple[str, ...]:
    return tuple(
        name
        for base in cls.__mro__
        if _is_written_in_python(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
        and inspect.getattr_static(cls, name) is member  # A subclass may hide it.
    )


def home_package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


@_per_class
def _container_of_class(cls: type) -> Container | None:
    container = _BY_BASE.get(solid_base(cls))
    if container is not OBJECT or cls is types.SimpleNamespace:
        return container
    if issubclass(cls, enum.Enum) or getattr(cls, "_opaque_to_walks", False):
        return None
    # Loggers, paths, locks and the like hold no data of the computation.
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    is_pythons = home_package(cls) in sys.stdlib_module_names and is_library_file(
        file or "<frozen "
    )
    if cls is object or (is_pythons and cls.__module__ not in ("types", "abc", "builtins")):
        return OBJECT if issubclass(cls, _DATA_CLASSES_OF_PYTHON) else None
    return OBJECT


def container_of(obj: object) -> Container | None:
    """How to walk `obj` as data, or None if it is an atom."""
    cls = type(obj)
    return RECORDS.get(cls) or _container_of_class(cls)
