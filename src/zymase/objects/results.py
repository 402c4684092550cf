"""Containers for the objects that a function makes and hands out, so that each call has its own."""

import copyreg
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from zymase.libraries import is_library_file
from zymase.objects.atoms import is_immutable
from zymase.objects.containers import BOUND_METHOD, Container, Items, Key, Record
from zymase.objects.reads import Absent
from zymase.objects.scopes import cell_value

_CONTENTS, _OWNER = Key("slot", "cell_contents"), Key("slot", "function")
_COPIED_NAMES = ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__")


class _NewCell(Container):
    def items(self, obj: Any) -> Items:
        return {} if (value := cell_value(obj)) is Absent else {_CONTENTS: value}

    def create(self, like: object, items: Items) -> Any:
        return types.CellType()

    def update(self, obj: Any, changed: Items, removed: Iterable[Key] = ()) -> None:
        if changed:
            obj.cell_contents = changed[_CONTENTS]


class _CellOf(Container):
    """A variable that was there before the call, in the closure of one of the call's functions."""

    mutable = False

    def __init__(self, function: types.FunctionType, position: int) -> None:
        self._function: object = function
        self._position = position

    def items(self, obj: object) -> Items:
        function, self._function = self._function, None  # The walk asks once. Keep nothing alive.
        return {_OWNER: function}

    def create(self, like: object, items: Items) -> Any:
        return items[_OWNER].__closure__[self._position]


def _function(like: Any, closure: Any, defaults: Any, keywords: Any, attributes: Any) -> object:
    new = types.FunctionType(like.__code__, like.__globals__, None, defaults, closure)
    new.__kwdefaults__, new.__dict__ = keywords, attributes
    for name in _COPIED_NAMES:
        setattr(new, name, getattr(like, name))
    return new


class Pickled(Container):
    """An object of Python's or of a library that says how to make it again, as iterators do."""

    mutable = False

    def __init__(self, make: Any, args: object, state: object = None) -> None:
        self._make, self._parts = make, {Key("slot", "args"): args, Key("slot", "state"): state}

    def items(self, obj: object) -> Items:
        return self._parts

    def create(self, like: object, items: Items) -> Any:
        args, state = items.values()
        new = self._make(*args)
        if state is not None and hasattr(new, "__setstate__"):
            new.__setstate__(state)
        elif state is not None:
            vars(new).update(state)
        return new


_NEW_CELL = _NewCell()
_FUNCTION = Record(_function, "__closure__", "__defaults__", "__kwdefaults__", "__dict__")
_VIEWS: dict[type, Container] = {
    type({}.keys()): Record(lambda _, mapping: mapping.keys(), "mapping"),
    object: Record(lambda _: object()),
}


class Results:
    """Says how to make again what is neither plain data nor among the `old` objects, by id."""

    def __init__(self, old: Mapping[int, Any]) -> None:
        self._old = old
        functions = (x for x in old.values() if type(x) is types.FunctionType)
        self._old_cells = {
            id(cell): (function, position)
            for function in functions
            for position, cell in enumerate(function.__closure__ or ())
        }
        self.are_repeatable = True
        """False once there was an object with a state that we cannot copy, such as a generator."""

    def container_of(self, obj: Any) -> Container | None:
        kind = type(obj)
        if id(obj) in self._old or is_immutable(obj) or hasattr(kind, "_opaque_to_walks"):
            return None
        if kind is types.CellType:
            return _CellOf(*self._old_cells[id(obj)]) if id(obj) in self._old_cells else _NEW_CELL
        if kind is types.FunctionType:
            code = obj.__code__
            is_made = "<" in code.co_qualname and not is_library_file(code.co_filename)
            return _FUNCTION if is_made else None
        if kind in (types.BuiltinMethodType, types.MethodWrapperType):
            is_bound = obj.__self__ is not None and not is_immutable(obj.__self__)
            return BOUND_METHOD if is_bound else None
        if kind in _VIEWS or callable(obj) or _is_a_librarys_own(obj):
            return _VIEWS.get(kind)
        try:
            reduce = copyreg.dispatch_table.get(kind)
            recipe = reduce(obj) if reduce else obj.__reduce_ex__(4)
        except Exception:
            self.are_repeatable = False
            return None
        if isinstance(recipe, str) or _is_a_marker(obj, recipe):
            return None
        self.are_repeatable &= not any(recipe[3:])
        return None if any(recipe[3:]) else Pickled(*recipe[:3])


def _is_a_librarys_own(obj: object) -> bool:
    """Whether the module of its class holds it, as NumPy holds its global random generator."""
    module = sys.modules.get(type(obj).__module__)
    return any(x is obj for x in getattr(module, "__dict__", {}).values())


def _is_a_marker(obj: object, recipe: tuple[Any, ...]) -> bool:
    """Whether it has no state, so that only its identity can matter."""
    return recipe[1] == (type(obj),) and not any(part is not None for part in recipe[2:])
