"""Sees which attributes of the caller's instances a trace uses. The others need no guard.

For the length of a trace their classes get a `__getattribute__` and a `__setattr__`, which also see
what libraries and C code read. Whoever asks for `__dict__`, as a copy does, has read them all.
"""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from zymase.errors import user_line
from zymase.objects.containers import Container, Items, Key, slots_of

_HOOKED = ("__getattribute__", "__setattr__")
_READ_ALL = frozenset({"__dict__", "__getstate__", "__reduce__", "__reduce_ex__"})
_lock = threading.Lock()
_users: collections.Counter[type] = collections.Counter()
_observers: list[Mapping[int, set[str]]] = []


class Instance(Container):
    """One that keeps all its state in `__dict__`. A snapshot of it does not count as a read."""

    def items(self, obj: object) -> Items:
        return {Key("attr", name): value for name, value in _dict_of(obj).items()}

    def update(self, obj: object, changed: Items, removed: Iterable[Key] = ()) -> None:
        for key in removed:
            del _dict_of(obj)[key.name]
        _dict_of(obj).update({key.name: value for key, value in changed.items()})


INSTANCE = Instance()


def _dict_of(obj: object) -> dict[str, Any]:
    return object.__getattribute__(obj, "__dict__")  # type: ignore[no-any-return]


def can_observe(cls: Any) -> bool:
    def is_usual(name: str) -> bool:
        method = getattr(cls, name)
        return method is getattr(object, name) or is_hook(method)

    is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    has_only_dict = cls.__dictoffset__ != 0 and not slots_of(cls)
    return has_only_dict and is_usual(_HOOKED[0]) and (is_frozen or is_usual(_HOOKED[1]))


def _hook(cls: type, method: str) -> Callable[..., object]:
    def observe(self: object, name: str, *value: object) -> object:
        for observer in tuple(_observers):
            if (used := observer.get(id(self))) is not None:
                used.add(name)
        try:
            return getattr(super(cls, self), method)(name, *value)
        except AttributeError as error:
            if error.__traceback__ and error.__traceback__.tb_next is None:
                vars(error)["source_line"] = user_line()  # It is no fault of ours.
            raise

    return observe


_HOOK_CODE = _hook(object, "").__code__


def is_hook(x: object) -> bool:
    return type(x) is type(_hook) and x.__code__ is _HOOK_CODE


def own_size(obj: object) -> int:
    """`len(vars(obj))`, whether or not another thread is observing."""
    return len(vars(obj)) - sum(is_hook(vars(obj).get(name)) for name in _HOOKED)


def are_all(used: set[str]) -> bool:
    return not _READ_ALL.isdisjoint(used)


@contextlib.contextmanager
def observing(instances: Iterable[object]) -> Iterator[Mapping[int, set[str]]]:
    """Gives the names that are used, by the id of the instance."""
    classes = {id(x): type(x) for x in instances}
    used: dict[int, set[str]] = {number: set() for number in classes}
    counted = []
    try:
        with _lock:
            _observers.append(used)
            for cls in set(classes.values()):
                _users[cls] += 1
                counted.append(cls)
                for name in (name for name in _HOOKED if name not in vars(cls)):
                    type.__setattr__(cls, name, _hook(cls, name))
        yield used
    finally:
        with _lock:
            _observers[:] = [other for other in _observers if other is not used]
            for cls in counted:
                _users[cls] -= 1
                if not _users[cls]:
                    del _users[cls]
                    for name in (name for name in _HOOKED if is_hook(vars(cls).get(name))):
                        type.__delattr__(cls, name)
