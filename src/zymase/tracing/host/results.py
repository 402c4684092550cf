"""What a trace assumes about the result of a host call, and how a real result is described."""

from __future__ import annotations

import dataclasses
import enum
import sys
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase.hlo import Array, TensorType
from zymase.objects import Kind, is_immutable, kind_of, same_atom
from zymase.tracing.host.copies import Change
from zymase.tracing.leaves import LeafType

HANDLE = TensorType((), np.dtype(np.float64))
"""The number of an object that stays on the host. As a float, it stops a derivative with an error
where an integer would give a silent zero."""
_MOST_PARTS = 256
"""A longer list stays on the host as one object."""
_NUMBERS = Kind.NUMBER | Kind.SCALAR


class Level(enum.IntEnum):
    """How much the traced code needs to know about a result."""

    NOTHING = 0
    TYPE = 1
    IN_PLACE = 2
    """Its type, but an array that its library still holds stays there, since the code writes it."""
    DISCRETE = 3
    """Also its value, unless it is a float or an array."""
    VALUE = 4


class Data(NamedTuple):
    """A number or an array, which goes to the device."""

    leaf: LeafType
    is_shared: bool
    """Whether its library still holds it, and so would miss a write to our copy."""


class Opaque(NamedTuple):
    """An object that stays on the host."""

    cls: type


class Parts(NamedTuple):
    """A tuple, or a list or a dict that nothing else holds."""

    cls: type
    keys: Sequence[object] | None
    parts: Sequence[Spec]

    def holding(self, items: list[object]) -> object:
        pairs = items if self.keys is None else zip(self.keys, items, strict=True)
        return getattr(self.cls, "_make", self.cls)(pairs)


class Fixed:
    """This very value, which the trace takes as a constant."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is Fixed and same_atom(self.value, other.value)


class Raised:
    """No result, but an exception that the traced code handles."""

    def __init__(self, error: BaseException, details: Sequence[float] = ()) -> None:
        self.error, self.details = error, details

    def __eq__(self, other: object) -> bool:
        return type(other) is Raised and self._signature() == other._signature()

    def _signature(self) -> tuple[object, ...]:
        return type(self.error), str(self.error), repr((self.error.args, self.details))


@dataclasses.dataclass
class Released:
    """What the journal keeps of a result that the program has let go of."""

    cls: type


Spec = Data | Opaque | Parts | Fixed | Raised


class Expectation(NamedTuple):
    result: Spec | None
    """None where any result will do."""
    writes: tuple[int, ...] = ()
    """The operands that the call may change."""
    changes: tuple[Change, ...] = ()


def described(
    x: Any,
    level: Level,
    shared: Collection[int],
    results: list[Array | float],
    keep: Callable[[object], float],
) -> Spec:
    """The description of `x`. What the program gets of it is appended to `results`."""
    kind = kind_of(x)
    if type(x) is Released:
        results.append(keep(x))
        return Opaque(x.cls)
    is_data = kind in _NUMBERS | Kind.ARRAY and (kind is not Kind.INT or -(2**63) <= x < 2**63)
    is_shared = id(x) in shared
    is_data = is_data and not (is_shared and level >= Level.IN_PLACE) and type(x) is not np.memmap
    if is_data and not _is_fixed(x, kind, level):
        results.append(array := np.asarray(x))
        leaf = TensorType(array.shape, array.dtype.newbyteorder("="))
        return Data(LeafType(leaf, Kind.NUMBER if kind in Kind.NUMBER else kind), is_shared)
    if is_data:
        return Fixed(np.array(x) if kind is Kind.ARRAY else x)
    if _has_parts(x) and not is_shared:
        parts = tuple(described(part, level, shared, results, keep) for part in _parts(x))
        return Parts(type(x), tuple(x) if type(x) is dict else None, parts)
    is_code = isinstance(x, type | types.ModuleType)
    if x is None or is_code or (level >= Level.DISCRETE and (is_immutable(x) or callable(x))):
        return Fixed(x)
    results.append(keep(x))
    return Opaque(type(x))


def _is_fixed(x: Any, kind: Kind, level: Level) -> bool:
    if level is Level.DISCRETE and kind is not Kind.ARRAY:
        return np.asarray(x).dtype.kind in "biu"
    return level is Level.VALUE


def _has_parts(x: Any) -> bool:
    is_tuple = type(x) is tuple or (isinstance(x, tuple) and hasattr(x, "_make"))
    is_plain = is_tuple or type(x) is list or (type(x) is dict and all(map(is_immutable, x)))
    return is_plain and len(x) <= _MOST_PARTS


def _parts(x: Any) -> Collection[object]:
    return x.values() if type(x) is dict else x


def is_compiled(x: object, shared: Collection[int]) -> bool:
    """Whether work on `x` belongs to the trace. Work on anything else may stay on the host."""
    is_own_container = _has_parts(x) and id(x) not in shared and not is_immutable(x)
    return type(x) is np.ndarray or is_own_container or isinstance(x, type | types.ModuleType)


def is_value(x: object) -> bool:
    """Whether computing `x` again gives something just as good."""
    return (
        is_immutable(x)
        or type(x) is np.ndarray
        or (_has_parts(x) and all(map(is_value, _parts(x))))
    )


def shared_parts(holder: Collection[object]) -> Iterator[int]:
    """The ids of the arrays, lists and dicts in `holder` that something else holds too."""
    for count, x in zip(_reference_counts(holder), holder, strict=True):
        is_mutable = isinstance(x, np.ndarray | list | dict)
        if is_mutable and (count > _ALONE or (isinstance(x, np.ndarray) and _is_lent(x))):
            yield id(x)
        elif _has_parts(x):
            yield from shared_parts(_parts(x))


def _is_lent(array: Array) -> bool:
    """Whether it is a view of memory that is held elsewhere."""
    if array.base is None:
        return False
    (count,) = _reference_counts([array.base])
    return count > _ALONE + 1 or not isinstance(array.base, np.ndarray) or _is_lent(array.base)


def _reference_counts(holder: Collection[object]) -> list[int]:
    return list(map(sys.getrefcount, holder))


(_ALONE,) = _reference_counts([object()])
