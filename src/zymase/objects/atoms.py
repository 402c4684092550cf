"""Values that a walk does not look into, when two count as the same, and their contents."""

import array
import copy
import datetime
import enum
import numbers
import operator
import pathlib
import pickle
import random
import re
import struct
import types
import uuid
from typing import Any

import numpy as np

BUFFERS = (bytearray, array.array, np.ndarray, np.void)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
_IMMUTABLE = (
    *(numbers.Number, str, bytes, np.bool_, np.dtype, enum.Enum, range, re.Pattern, type),
    *(
        types.NoneType,
        types.EllipsisType,
        types.NotImplementedType,
        types.ModuleType,
        pathlib.PurePath,
    ),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, np.datetime64),
    uuid.UUID,
)
_VALUES = (*_IMMUTABLE, tuple, slice, operator.attrgetter, operator.itemgetter, types.GenericAlias)
_EQUAL_ONLY_IF_SAME = frozenset(
    {int, bool, str, bytes, bytearray, types.BuiltinMethodType, types.MethodWrapperType}
)
_BITS = struct.Struct("d").pack


def is_immutable(x: object) -> bool:
    """Whether no call can change `x`. Classes and modules count as constants."""
    if issubclass(type(x), tuple | frozenset):
        return all(map(is_immutable, x))  # type: ignore[call-overload]
    return issubclass(type(x), _IMMUTABLE)


def atom_copy(value: object) -> Any:
    """What to keep for a later `same_atom`."""
    return copy.copy(value) if issubclass(type(value), BUFFERS) else value


def same_atom(a: Any, b: Any) -> bool:
    """Whether they are one object, or values of one class with the same bits.

    Equal is not enough: 1, 1.0 and True all differ, and so do 0.0 and -0.0, and one instant in two
    time zones.
    """
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    if kind in _EQUAL_ONLY_IF_SAME:
        return bool(a == b)
    if kind is float:
        return _BITS(a) == _BITS(b)
    if kind is tuple:
        return len(a) == len(b) and all(map(same_atom, a, b))
    if issubclass(kind, np.ndarray | np.generic):
        masks = [np.ma.getmask(x).tobytes() for x in (a, b)] if kind is np.ma.MaskedArray else "=="
        alike = same_atom(a.dtype, b.dtype) and (a.shape, masks[0]) == (b.shape, masks[1])
        return bool(alike and np.asarray(a).tobytes() == np.asarray(b).tobytes())
    if kind is frozenset:
        members = {x: x for x in b}
        return a == b and all(same_atom(x, members[x]) for x in a)
    if kind is types.MethodType:
        return a.__func__ is b.__func__ and a.__self__ is b.__self__
    parts = _parts_of_value(a)
    return parts is not None and _same_parts(parts, _parts_of_value(b))


def _parts_of_value(x: Any) -> object:
    """All that makes up `x`. None unless it is a value, whose identity does not matter."""
    kind = type(x)
    if kind is complex:
        return x.real, x.imag
    if kind is re.Pattern:
        return x.pattern, x.flags
    if kind is array.array:
        return x.typecode, x.tobytes()
    if issubclass(kind, np.dtype) and x.isbuiltin == 1:
        return x.char
    options = getattr(kind, "__dataclass_params__", None)
    is_value = issubclass(kind, _VALUES) or (options and options.frozen and options.eq)
    if not is_value or issubclass(kind, type | types.ModuleType | enum.Enum):
        return None
    try:
        return x.__reduce_ex__(4)
    except Exception:
        return None


def _same_parts(a: Any, b: Any) -> bool:
    if type(a) is type(b) is dict:  # The attributes of a value.
        return a.keys() == b.keys() and all(_same_parts(a[name], b[name]) for name in a)
    if type(a) is type(b) and type(a) in (tuple, list):
        return len(a) == len(b) and all(map(_same_parts, a, b))
    return same_atom(a, b)


class Snapshot:
    """The contents of an atom that can be written: a buffer or a random generator."""

    def __init__(self, obj: object) -> None:
        self._obj: Any = obj
        self.is_generator = issubclass(type(obj), _GENERATORS)
        self._contents: Any = generator_state(obj) if self.is_generator else copy.copy(obj)

    @staticmethod
    def can_take(obj: object) -> bool:
        return issubclass(type(obj), BUFFERS + _GENERATORS) and type(obj) is not random.SystemRandom

    def differs(self) -> bool:
        if self.is_generator:
            return pickle.dumps(generator_state(self._obj)) != pickle.dumps(self._contents)
        return not same_atom(self._obj, self._contents)

    def restore(self) -> None:
        obj = self._obj
        if self.is_generator:
            set_generator_state(obj, self._contents)
        elif isinstance(obj, np.void):
            for field in obj.dtype.names or ():
                obj[field] = self._contents[field]
        else:
            obj[... if isinstance(obj, np.ndarray) else slice(None)] = self._contents


def generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.__getstate__()
    return getattr(generator, "bit_generator", generator).state


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.__setstate__(state)
    else:
        getattr(generator, "bit_generator", generator).state = state
