"""`MixedScalar`: a number whose class depends on the path that the program took.

After `n = v if v > 200 else 1`, `n` is a `uint8` or a Python int, and what `n + 300` does depends
on which. So `n` is a tagged union: a *tag* that says which class it has, and a *slot* for each
dtype. `zymase.tracing.regions.variants` does an operation once for each class.

A slot is *shared* if it holds the number, converted, whichever class that has. An operation that
converts every class to one dtype reads only that slot. Most do, and then the tag and the other
slots are dead code.
"""

from __future__ import annotations

import dis
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import hlo
from zymase.errors import offset_in
from zymase.hlo import DType, Value
from zymase.libraries import is_traced_file
from zymase.objects import PYTHON_NUMBERS
from zymase.tracing.arrays.methods import COMPARISONS, Method, call, stand_ins
from zymase.tracing.arrays.operands import cast, value_of, wrap
from zymase.tracing.arrays.scalars import (
    COUNT_BITS,
    PYTHON_TYPES,
    TracedScalar,
    bits_of,
    check_storable,
    is_weak,
    python_number,
)
from zymase.tracing.checks import only_if

TAG = np.dtype(np.int32)


def _width(cls: type) -> tuple[int, int, bool, str]:
    dtype = np.dtype(cls)
    rank = hlo.is_complex(dtype) + hlo.is_inexact(dtype) + (dtype != hlo.BOOL)
    return rank, dtype.itemsize, cls not in PYTHON_NUMBERS, dtype.name


_CLASSES = sorted({*PYTHON_NUMBERS, *(dtype.type for dtype in hlo.ELEMENT_NAMES)}, key=_width)
TAGS = {cls: tag for tag, cls in enumerate(_CLASSES)}
"""Wider classes have higher tags."""


def classes_of(x: Any) -> tuple[type, ...]:
    if type(x) is MixedScalar:
        return x._union.classes
    return (x.__class__ if is_weak(x) else x.dtype.type,)


class Union(NamedTuple):
    """The classes that a number may have, from narrow to wide."""

    classes: tuple[type, ...]
    int_bits: int
    """See `bits_of`. It holds if the number is a Python int."""

    @classmethod
    def of(cls, numbers: Sequence[Any]) -> Union:
        found = {_standard(kind) for x in numbers for kind in classes_of(x)}
        ints = [x._union.int_bits if type(x) is MixedScalar else bits_of(x) for x in _ints(numbers)]
        bits = COUNT_BITS if max(ints, default=0) <= COUNT_BITS else 64
        return cls(tuple(sorted(found, key=TAGS.__getitem__)), bits)

    @property
    def common(self) -> DType:
        """The dtype of the number where it can have only one, as in the result of `vmap`."""
        dtype = np.result_type(*(c() if c in PYTHON_NUMBERS else c for c in self.classes))
        is_narrow = int in self.classes and hlo.is_integer(dtype) and dtype != np.uint64
        return hlo.INDEX if is_narrow else dtype

    @property
    def slots(self) -> list[DType]:
        return list(dict.fromkeys([self.common, *map(np.dtype, self.classes)]))

    def shares(self, dtype: DType) -> bool:
        drops_a_part = hlo.is_complex(self.common) and not hlo.is_complex(dtype)
        return dtype == self.common or (hlo.is_inexact(dtype) and not drops_a_part)

    def parts(self, x: Any) -> list[Any]:
        """For each slot and then for the tag, a number that gives its value, or 0."""
        is_mixed = type(x) is MixedScalar
        own = {np.dtype(c): x._slots[np.dtype(c)] if is_mixed else x for c in classes_of(x)}
        slots = [x if self.shares(dtype) else own.get(dtype, 0) for dtype in self.slots]
        return [*slots, x._tag if is_mixed else TAGS[_standard(*classes_of(x))]]

    @property
    def dtypes(self) -> list[DType]:
        """Of the parts."""
        return [*self.slots, TAG]

    def values(self, x: Any) -> list[Value]:
        return list(map(value_of, self.parts(x), self.dtypes))

    def holding(self, values: Sequence[Value]) -> Any:
        """The number that has these parts."""
        if len(self.classes) > 1:
            return MixedScalar(self, values)
        is_python = self.classes[0] in PYTHON_NUMBERS
        return python_number(values[0], self.int_bits) if is_python else wrap(values[0])


def _standard(cls: type) -> type:
    """`np.longlong` is another class than `np.int64`, for the same dtype."""
    return cls if cls in TAGS else np.dtype(np.dtype(cls).name).type


def _ints(numbers: Iterable[Any]) -> list[Any]:
    return [x for x in numbers if int in classes_of(x)]


class PerVariant(NamedTuple):
    """Asks `call` to apply a Python function once for each class of its operands."""

    function: Callable[..., object]


def per_variant(function: Callable[..., object], *operands: object) -> Any:
    if not any(type(x) is MixedScalar for x in stand_ins(operands)):
        return function(*operands)
    return call(PerVariant(function), operands)  # type: ignore[arg-type]


def _method(function: Callable[..., object]) -> Any:
    return lambda *operands: per_variant(function, *operands)


class MixedScalar(TracedScalar):
    """To code that does not know this class, it is a scalar of the common dtype."""

    __slots__ = ("_is_carried", "_slots", "_tag", "_union")
    _priority = 3
    _is_mixed = _converts_itself = True

    def __init__(self, union: Union, values: Sequence[Value]) -> None:
        *slots, self._tag = map(wrap, values)
        super().__init__(slots[0]._buffer, all(c in PYTHON_NUMBERS for c in union.classes))
        self._union, self._slots = union, dict(zip(union.slots, slots, strict=True))
        self._is_carried = False
        """Whether its class may change from one step of a loop to the next."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        frame = sys._getframe(1)
        code = frame.f_code
        is_asked = dis.opname[code.co_code[offset_in(frame)]] in ("MATCH_CLASS", "LOAD_ATTR")
        if is_asked and (
            is_traced_file(code.co_filename) or code.co_filename == functools.__file__
        ):
            return per_variant(operator.attrgetter("__class__"), self)
        return PYTHON_TYPES[self.dtype.kind] if self._weak else self.dtype.type

    @property
    def dtype(self) -> Any:
        if is_traced_file(sys._getframe(1).f_code.co_filename):
            return per_variant(operator.attrgetter("dtype"), self)
        return self._dtype

    @property
    def itemsize(self) -> Any:
        if is_traced_file(sys._getframe(1).f_code.co_filename):
            return per_variant(operator.attrgetter("itemsize"), self)
        return self._dtype.itemsize

    def __index__(self) -> int:
        found: int = per_variant(operator.index, self)
        return found

    def _has_class(self, cls: type) -> Value:
        return hlo.eq(self._tag._read(), TAGS[cls])

    def _read_as(self, dtype: DType) -> Value:
        union = self._union
        if dtype in self._slots and union.shares(dtype):
            return self._slots[dtype]._read()
        is_widened = all(np.can_cast(cls, self.dtype) for cls in union.classes)
        if is_widened and not (hlo.is_integer(dtype) and hlo.is_inexact(self.dtype)):
            return cast(self._read(), dtype)
        *others, last = union.classes
        value = cast(self._slots[np.dtype(last)]._read(), dtype)
        for cls in (cls for cls in others if np.dtype(cls) != np.dtype(last)):
            own = cast(self._slots[np.dtype(cls)]._read(), dtype)
            value = hlo.select(self._has_class(cls), own, value)
        return value

    def _narrowed(self, union: Union) -> Any:
        """The same number, which is known to have one of these classes."""
        if union.classes == self._union.classes:
            return self
        slots = [
            self._slots[dtype]._read()
            if not union.shares(dtype) or all(np.dtype(c) == dtype for c in union.classes)
            else self._read_as(dtype)
            for dtype in union.slots
        ]
        return union.holding([*slots, self._tag._read()])

    def _check_storable(self, dtype: DType, as_element: bool) -> None:
        for cls in self._union.classes:
            with only_if(self._has_class(cls)):
                check_storable(Variant(self, cls), dtype, as_element)

    def _operate(self, name: str, ufunc: Method, *operands: Any) -> Any:
        if not all(type(x) is MixedScalar or isinstance(x, _NOT_NUMPYS) for x in operands):
            return call(ufunc, operands)
        if name in COMPARISONS and self.dtype == np.float64:  # So that one slot serves all.
            operands = tuple(float(x) if _is_small_int(x) else x for x in operands)
        function = divmod if name == "divmod" else getattr(operator, f"__{name}__")
        return per_variant(function, *operands)

    __round__ = _method(round)
    __floor__ = _method(math.floor)
    __ceil__ = _method(math.ceil)
    real = property(_method(operator.attrgetter("real")))
    imag = property(_method(operator.attrgetter("imag")))
    conjugate = _method(operator.methodcaller("conjugate"))


_NOT_NUMPYS = (int, float, complex, list, tuple)


def _is_small_int(x: object) -> bool:
    return type(x) is int and bits_of(x) <= COUNT_BITS


class Variant(TracedScalar):
    """A mixed scalar, taken to have one of its classes.

    It means something only if the number has that class, unless it `stands_for_all`.
    """

    __slots__ = ("_stands_for_all", "_whole")
    _converts_itself = True

    def __init__(self, whole: MixedScalar, cls: type, stands_for_all: bool = False) -> None:
        dtype = np.dtype(cls)
        slot = wrap(whole._read_as(dtype)) if stands_for_all else whole._slots[dtype]
        super().__init__(slot._buffer, cls in PYTHON_NUMBERS)
        self._whole, self._stands_for_all = whole, stands_for_all
        self._bits = whole._union.int_bits if cls is int and not stands_for_all else 64

    def _read_as(self, dtype: DType) -> Value:
        if dtype == self.dtype:
            return self._read()
        is_shared = dtype in self._whole._slots and self._whole._union.shares(dtype)
        is_whole = is_shared or self._stands_for_all
        return self._whole._read_as(dtype) if is_whole else cast(self._read(), dtype)

    def _check_storable(self, dtype: DType, as_element: bool) -> None:
        check = self._whole._check_storable if self._stands_for_all else super()._check_storable
        check(dtype, as_element)


def chosen(condition: Value, if_true: Any, if_false: Any, common: Value | None = None) -> Any:
    """One of two numbers. `common` is its value in their common dtype, if that is at hand."""
    union = Union.of([if_true, if_false])
    select = functools.partial(hlo.select, condition)
    values = list(map(select, union.values(if_true), union.values(if_false)))
    return union.holding(values if common is None else [common, *values[1:]])


def from_columns(numbers: Sequence[Any], pick: Callable[[Any], Any]) -> list[Any]:
    """The numbers that `pick` takes from an array of these, each with its own class."""
    union = Union.of(numbers)
    columns = list(zip(zip(*map(union.parts, numbers), strict=True), union.dtypes, strict=True))
    needed = columns if len(union.classes) > 1 else columns[:1]
    picked = [pick(wrap(value_of(list(column), dtype))) for column, dtype in needed]
    return [union.holding(list(map(value_of, parts))) for parts in zip(*picked, strict=True)]
