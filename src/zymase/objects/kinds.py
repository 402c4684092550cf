"""What kind of thing an object is. A walk is told which kinds are its leaves."""

import enum
import random
import types
import weakref

import numpy as np

from zymase.dtypes import compiles
from zymase.libraries import is_foreign_class


class Kind(enum.Flag):
    """An object has one kind, and sets of kinds are joined with `|` and tested with `in`.

    A class of ours gives the kind of its instances in the attribute `_zymase_kind`.
    """

    NONE = 0
    BOOL = enum.auto()
    INT = enum.auto()
    INT_SUBCLASS = enum.auto()
    FLOAT = enum.auto()
    """Python's, real or complex."""
    SCALAR = enum.auto()
    """NumPy's, of a dtype that compiles. So are the next two."""
    ARRAY = enum.auto()
    ARRAY_SUBCLASS = enum.auto()
    OTHER_ARRAY = enum.auto()
    """One of NumPy's whose dtype does not compile."""
    FOREIGN_ARRAY = enum.auto()
    """One of PyTorch's or JAX's, or any other that has DLPack."""
    GENERATOR = enum.auto()
    """A random generator of NumPy's or Python's."""
    SAMPLER = enum.auto()
    """A bit generator, or a generator's bound method such as `rng.normal`."""
    DEVICE_SCALAR = enum.auto()
    DEVICE_ARRAY = enum.auto()
    TRACED_INT = enum.auto()
    """Stands for a Python int or bool."""
    TRACED_SCALAR = enum.auto()
    """Stands for any other number."""
    TRACED_ARRAY = enum.auto()
    TRACED_GENERATOR = enum.auto()
    FOREIGN = enum.auto()
    """An iterator, or a library's object whose state we cannot see, such as a file."""
    HOST = enum.auto()
    """Stands for an object that only the running call has."""
    PLACEHOLDER = enum.auto()
    """Marks where a leaf was, in a structure that outlives its values."""
    OTHER = enum.auto()

    NUMBER = BOOL | INT | FLOAT
    INTEGER = BOOL | INT | INT_SUBCLASS | TRACED_INT
    DEVICE = DEVICE_SCALAR | DEVICE_ARRAY
    TRACED = TRACED_INT | TRACED_SCALAR | TRACED_ARRAY
    RANDOM = GENERATOR | SAMPLER
    ANY_ARRAY = ARRAY | ARRAY_SUBCLASS | DEVICE_ARRAY | TRACED_ARRAY
    DATA = ANY_ARRAY | FLOAT | SCALAR | DEVICE_SCALAR | TRACED_SCALAR | PLACEHOLDER
    """What the transforms work on. Python's ints and bools are seldom data."""
    NOT_NUMERIC = RANDOM | TRACED_GENERATOR | FOREIGN | HOST | PLACEHOLDER | OTHER
    MUTABLE = ANY_ARRAY | OTHER_ARRAY | FOREIGN_ARRAY | NOT_NUMERIC
    """Their identity matters: two references to one of these are not like two equal ones."""


PYTHON_NUMBERS = {bool: Kind.BOOL, int: Kind.INT, float: Kind.FLOAT, complex: Kind.FLOAT}
_BY_CLASS = PYTHON_NUMBERS | dict.fromkeys((str, type(None), tuple, list, dict), Kind.OTHER)


def kind_of(x: object) -> Kind:
    """By the real class, whatever `x.__class__` claims."""
    cls = type(x)
    if cls in _BY_CLASS:
        return _BY_CLASS[cls]
    if issubclass(cls, np.ndarray | np.generic):
        is_array = issubclass(cls, np.ndarray)
        if not compiles(x.dtype):  # type: ignore[attr-defined]
            return Kind.OTHER_ARRAY if is_array else Kind.OTHER
        if not is_array:
            return Kind.SCALAR
        return Kind.ARRAY if cls in (np.ndarray, np.memmap) else Kind.ARRAY_SUBCLASS
    if hasattr(cls, "_zymase_kind"):
        return x._zymase_kind  # type: ignore[attr-defined, no-any-return]
    if issubclass(cls, int):
        return Kind.INT_SUBCLASS
    if cls is random.Random or issubclass(cls, np.random.Generator | np.random.RandomState):
        return Kind.GENERATOR
    if cls in (types.MethodType, types.BuiltinMethodType):
        is_random = kind_of(x.__self__) in Kind.RANDOM  # type: ignore[attr-defined]
        return Kind.SAMPLER if is_random else Kind.OTHER
    if issubclass(cls, np.random.BitGenerator):
        return Kind.SAMPLER
    if hasattr(cls, "__dlpack__"):
        return Kind.FOREIGN_ARRAY
    is_iterator = type(getattr(cls, "__next__", None)) is types.WrapperDescriptorType
    if cls in weakref.ProxyTypes:  # It has every method.
        return Kind.OTHER
    return Kind.FOREIGN if is_iterator or is_foreign_class(cls) else Kind.OTHER
