"""What Python's operators, attributes, `with` and `for` do to a `HostObject`."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from zymase.errors import Error, located
from zymase.libraries import is_library_file
from zymase.objects import BOUND_METHOD, RECORDS, Absent, Kind, kind_of
from zymase.tracing.arrays.methods import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from zymase.tracing.diagnosis import explained
from zymase.tracing.host.calls import call, text
from zymase.tracing.host.objects import JOURNAL, HostObject
from zymase.tracing.host.results import Level
from zymase.tracing.host.routing import as_operand, method
from zymase.tracing.text import TextMarkers
from zymase.tracing.trace import Caller, active_trace, current_trace

_ARRAYS = Kind.TRACED | Kind.DEVICE | Kind.ANY_ARRAY
_ARITHMETIC = {
    getattr(operator, f"__{prefix}{name}__", divmod)
    for name in (*BINARY_OPERATORS, *COMPARISONS)
    for prefix in ("", "i")
}


def _operation(function: Callable[..., object], **options: Any) -> Callable[..., Any]:
    def operate(*operands: Any) -> Any:
        if any(texts := [type(x) is HostObject and x._learned is not None for x in operands]):
            operands = tuple(x._learned if t else x for x, t in zip(operands, texts, strict=True))
            if not any(type(x) is HostObject or kind_of(x) in _ARRAYS for x in operands):
                return function(*operands)
        if function in _ARITHMETIC and any(kind_of(x) in _ARRAYS for x in operands):
            kept = function.__name__.startswith("i")  # The target of `+=` and its kin.
            operands = (*operands[:kept], *(as_operand(x, operands) for x in operands[kept:]))
            if not any(type(x) is HostObject for x in operands):
                return function(*operands)
        for x in operands:
            if type(x) is HostObject:
                x._inspect(only_asks=function in (bool, len))
        is_text = all(type(x) is str or (type(x) is HostObject and x._cls is str) for x in operands)
        if is_text and function in (operator.__add__, operator.__iadd__):
            return text(function, *operands)
        return call(function, operands, name=function.__name__, is_pure=True, **options)

    return operate


def _reflected(operate: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: operate(other, self)


def _getattr(self: HostObject, name: str) -> Any:
    if active_trace() is None and self._original is not Absent:  # Another thread has come by it.
        return getattr(self._original, name)
    file = sys._getframe(1).f_code.co_filename
    if is_library_file(file) and (file != contextlib.__file__ or name.startswith("_")):
        if not name.startswith("_") and self._cls is None:
            self._need()
        raise AttributeError(name)
    self._inspect()
    return call(getattr, (self, name), name=f".{name}", is_pure=True)


class _Method:
    """What stands for a bound method of an object that has a stand-in."""

    def __init__(self, owner: HostObject, name: str) -> None:
        self.__self__, self.__name__ = owner, name

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if active_trace() is None:
            return getattr(self.__self__._concrete("a value"), self.__name__)(*args, **kwargs)
        return method(self.__self__, self.__name__, *args, **kwargs)


RECORDS[_Method] = BOUND_METHOD


def _setattr(self: HostObject, name: str, value: object) -> None:
    if name in HostObject.__slots__:
        return object.__setattr__(self, name, value)
    _operation(setattr)(self, name, value)
    return None


def _truth(self: HostObject) -> Any:
    has_no_test = not any(hasattr(self._cls, name) for name in ("__bool__", "__len__"))
    return True if self._cls and has_no_test else _operation(bool, returns=bool)(self)


def _len(self: HostObject) -> Any:
    """`list` asks for it as a hint, and takes a TypeError for none."""
    self._need_if_unknown()
    if self._cls and not hasattr(self._cls, "__len__"):
        raise located(TypeError(f"object of type '{self._cls.__name__}' has no len()"))
    return _operation(len, level=Level.DISCRETE)(self)


def _iter(self: HostObject) -> Iterator[Any]:
    if active_trace() is None:
        return iter(self._concrete("a sequence"))  # type: ignore[no-any-return]
    self._need()
    cursor = Cursor(self)
    return cursor.in_python() if self._items is None else cursor.in_step(self._items)


class Cursor:
    """A loop over a host object."""

    _opaque_to_walks = True

    def __init__(self, items: HostObject) -> None:
        self._reader = call(_Reader, [items], name="iter", returns=_Reader)

    def advance(self, **options: Any) -> Any:
        """Whether there is another item."""
        return call(_Reader.advance, [self._reader], name="next", returns=bool, **options)

    def item(self) -> Any:
        return call(_Reader.take, [self._reader], name="the item")

    def in_python(self) -> Iterator[Any]:
        while self.advance(level=Level.DISCRETE):
            yield self.item()

    def in_step(self, items: Iterable[object]) -> Iterator[Any]:
        """For a progress bar, which only has to keep up with the real `items`."""
        for item in items:
            self.advance(is_sink=True)
            yield item
        self.advance(is_sink=True)


class _Reader:
    def __init__(self, items: Iterable[object]) -> None:
        self._iterator, self._taken = iter(items), list[object]()

    def advance(self) -> bool:
        self._taken = list(itertools.islice(self._iterator, 1))
        return bool(self._taken)

    def take(self) -> object:
        return self._taken.pop()


def _enter(self: HostObject) -> Any:
    if active_trace() is None:
        return self._concrete("a context manager").__enter__()
    self._inspect()
    entered = call(_entered, [JOURNAL, self], name=".__enter__")
    if type(entered) is HostObject:
        entered._items = self._items
    return entered


def _entered(journal: Any, manager: Any) -> object:
    if not hasattr(type(manager), "__enter__"):
        raise TypeError(
            f"'{type(manager).__name__}' object does not support the context manager protocol"
        )
    entered = type(manager).__enter__(manager)
    journal.managers.append(manager)
    return entered


def _exit(self: HostObject, kind: object, error: BaseException | None, frames: object) -> Any:
    if active_trace() is None:
        return self._concrete("a context manager").__exit__(kind, error, frames)
    if error is None:
        return call(_exited, [JOURNAL, self, None], name=".__exit__", is_sink=True)
    if not isinstance(error, Exception | SystemExit) or isinstance(explained(error), Error):
        return False  # The trace ends here. If the run does too, the journal exits.
    return call(_exited, [JOURNAL, self, error], name=".__exit__", level=Level.DISCRETE)


def _exited(journal: Any, manager: Any, error: BaseException | None) -> bool:
    journal.managers.pop(max(i for i, x in enumerate(journal.managers) if x is manager))
    return bool(type(manager).__exit__(manager, error and type(error), error, None))


def _format(self: HostObject, write: Callable[[object], str]) -> str:
    """For code that is not rewritten, which must get a real string."""
    if active_trace() is None and self._original is not Absent:
        return write(self._original)
    return TextMarkers.of(self, write, f"<{self._described()}>")


def real_text(x: HostObject) -> str:
    """The trace then holds for this very string."""
    if x._learned is not None:
        return x._learned
    x._need(Level.DISCRETE)
    found: str = call(str, [x], name="text", level=Level.DISCRETE, is_pure=True, is_removable=True)
    x._learned = found if current_trace().runs_once else None
    return found


def _hash(self: HostObject) -> int:
    return hash(_zymase_key(self))


def _zymase_key(self: HostObject) -> object:
    if self._learned is not None or (self._cls is str and active_trace()):
        return real_text(self)
    if self._original is Absent or active_trace() is None:
        return self._concrete("a key of a dict or a set")
    Caller.current().identify(self)  # The trace then holds for this very object.
    return self._original


def _array(self: HostObject, *args: object, **kwargs: object) -> Any:
    self._need()
    return np.asarray(self._concrete("a plain NumPy array"))


def _install() -> None:
    binary = {
        name: _operation(divmod if name == "divmod" else getattr(operator, f"__{name}__"))
        for name in (*BINARY_OPERATORS, *COMPARISONS)
    }
    in_place = (f"i{name}" for name in BINARY_OPERATORS if name != "divmod")
    others = (*in_place, *UNARY_OPERATORS, "getitem", "setitem", "delitem")
    methods: dict[str, Any] = {
        **binary,
        **{f"r{name}": _reflected(binary[name]) for name in BINARY_OPERATORS},
        **{name: _operation(getattr(operator, f"__{name}__")) for name in others},
        **{
            f.__name__: _operation(f)
            for f in (round, math.floor, math.ceil, math.trunc, next, delattr)
        },
        # Python takes only the real thing from these.
        **{
            f.__name__: _operation(f, level=Level.DISCRETE)
            for f in (bool, int, operator.index, operator.contains)
        },
        **{f.__name__: _operation(f, level=Level.VALUE) for f in (float, complex)},
        "call": lambda self, *args, **kwargs: method(self, "__call__", *args, **kwargs),
        "fspath": lambda self: self._concrete("a path"),
        "str": lambda self: _format(self, str),
        "repr": lambda self: _format(self, repr),
        "format": lambda self, spec: _format(self, lambda x: format(x, spec)),
        "copy": _operation(copy.copy),
        "deepcopy": lambda self, memo: _operation(copy.deepcopy)(self),
        **{
            f.__name__[1:]: f
            for f in (_getattr, _setattr, _len, _iter, _enter, _exit, _hash, _array)
        },
    }
    for name, member in methods.items():
        setattr(HostObject, f"__{name}__", member)
    for function in (_truth, _zymase_key):
        setattr(HostObject, function.__name__, function)
    type.__setattr__(HostObject, "_zymase_method", _Method)


_install()
