"""How the items of a `TracedList` are stored: each number or array in them has columns."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase import hlo, tracing
from zymase.errors import TraceError, located
from zymase.hlo import TensorType, Value
from zymase.objects import PYTHON_NUMBERS, Kind, kind_of
from zymase.tracing import TracedArray, TracedScalar
from zymase.tracing.arrays.mixed import TAGS, Union
from zymase.tracing.regions.guesses import Guess
from zymase.tracing.sizes.lists import Lists

_CLASSES = {tag: cls for cls, tag in TAGS.items()}


class Group(NamedTuple):
    """A tuple, or a list or dict that nothing else holds."""

    cls: type
    keys: tuple[Any, ...]
    parts: tuple[Any, ...]


Form = Group | Union | TensorType
"""What all the items of a list have in common."""


def refusal(problem: str) -> TraceError:
    return located(TraceError(f"a list whose length is traced {problem}"))


def form_of(item: Any, known: Form | None, is_nested: bool = False) -> Form:
    """A form that holds `item`, and all that `known` does."""
    cls = type(item)
    found: Form | None = None
    is_fresh = cls in (list, dict) and item is Lists.current().fresh and not is_nested
    if isinstance(item, TracedScalar) or kind_of(item) in Kind.NUMBER | Kind.SCALAR:
        zeros = [kind(0) for kind in known.classes] if type(known) is Union else []
        found = Union.of([*zeros, item])._replace(int_bits=64)
    elif cls in (TracedArray, np.ndarray):
        hlo.dims.require_exact(tracing.shape_of(item), cause="a list whose length is traced")
        found = TensorType(tracing.shape_of(item), item.dtype)
    elif is_fresh or (issubclass(cls, tuple) and not hasattr(item, "__dict__")):
        keys = tuple(item if cls is dict else range(len(item)))
        olds = known.parts if type(known) is Group and known.keys == keys else [None] * len(keys)
        found = Group(
            cls, keys, tuple(form_of(item[k], x, True) for k, x in zip(keys, olds, strict=True))
        )
    if found is None:
        raise refusal(f"holds only numbers, arrays and tuples of them, not a {cls.__name__}")
    fixed = 0 if type(found) is Union else 2
    if known is not None and (type(known), known[:fixed]) != (type(found), found[:fixed]):
        raise refusal("needs items of one structure, shape and dtype")
    return found


def _dtypes(union: Union) -> list[hlo.DType]:
    return union.dtypes if len(union.classes) > 1 else union.dtypes[:1]


def row_types(form: Form | None) -> list[TensorType]:
    if type(form) is Group:
        return [tensor for part in form.parts for tensor in row_types(part)]
    if type(form) is Union:
        return [TensorType((), dtype) for dtype in _dtypes(form)]
    return [] if form is None else [form]  # type: ignore[list-item]


def starts_of(parts: Sequence[Any]) -> list[int]:
    """The first column of each part of a group."""
    return [0, *itertools.accumulate(len(row_types(part)) for part in parts[:-1])]


def row_of(item: Any, form: Form) -> list[Value]:
    if type(form) is Group:
        return [
            x
            for key, part in zip(form.keys, form.parts, strict=True)
            for x in row_of(item[key], part)
        ]
    return (
        form.values(item)[: len(_dtypes(form))] if type(form) is Union else [tracing.value_of(item)]
    )


def arrays_in(item: Any) -> Iterator[TracedArray]:
    if isinstance(item, tuple | list | dict):
        for part in item.values() if type(item) is dict else item:
            yield from arrays_in(part)
    elif type(item) is TracedArray:
        yield item


def _grouped(form: Group, parts: Sequence[Any]) -> Any:
    if form.cls is dict:
        return dict(zip(form.keys, parts, strict=True))
    return list(parts) if form.cls is list else tuple.__new__(form.cls, parts)


def item_of(row: Iterator[Value], form: Form) -> Any:
    if type(form) is Group:
        if form.cls in (list, dict):  # A change to it would be lost.
            raise refusal(f"cannot hand out the {form.cls.__name__}s in it. Use tuples.")
        return _grouped(form, [item_of(row, part) for part in form.parts])
    if type(form) is Union:
        return form.holding([next(row) for _ in _dtypes(form)])
    return tracing.new_array(next(row))


def real_items(columns: Iterator[Any], form: Form, count: int) -> list[Any]:
    """From real columns, which may be on a device."""
    if type(form) is Group:
        parts = [real_items(columns, part, count) for part in form.parts]
        return [_grouped(form, [part[i] for part in parts]) for i in range(count)]
    if type(form) is not Union:
        column = next(columns)
        return [
            column[i, ...].copy() if type(column) is np.ndarray else column[i, ...]
            for i in range(count)
        ]
    slots = {dtype: np.asarray(next(columns))[:count] for dtype in form.slots[: len(_dtypes(form))]}
    if len(form.classes) == 1:
        (numbers,) = slots.values()
        return numbers.tolist() if form.classes[0] in PYTHON_NUMBERS else list(numbers)
    classes = [_CLASSES[tag] for tag in np.asarray(next(columns))[:count].tolist()]
    return [cls(slots[np.dtype(cls)][i]) for i, cls in enumerate(classes)]


def array_of(columns: Iterator[TracedArray], form: Form) -> Any:
    """What NumPy makes of the items, given columns that hold just those."""
    if type(form) is Group:
        if form.cls is dict or not form.parts:
            raise refusal("becomes an array only if its items do")
        return np.stack([array_of(columns, part) for part in form.parts], 1)
    if type(form) is not Union or len(form.classes) == 1:
        return next(columns).copy()
    slots, tags = {dtype: next(columns) for dtype in form.slots}, next(columns)
    are_at = {cls: np.equal(tags, TAGS[cls]) for cls in form.classes}
    # The classes that are present decide the dtype. Most often all of them are.
    present = {cls: tracing.value_of(np.any(mask)) for cls, mask in are_at.items()}
    cases: dict[hlo.DType, Value] = {}
    for count in range(len(present), 0, -1):
        for chosen in itertools.combinations(present, count):
            holds = hlo.constant(True)
            for cls, is_present in present.items():
                holds &= is_present if cls in chosen else ~is_present
            dtype = np.result_type(*map(np.dtype, chosen))
            cases[dtype] = cases[dtype] | holds if dtype in cases else holds
    guess = Guess("the dtype of a list's array depends on its items", "Give them one class.")
    dtype = [*reversed(cases)][guess.settle([*reversed(cases.values())])]
    array = (
        slots[form.common].real.astype(dtype)
        if dtype.kind != "c"
        else slots[form.common].astype(dtype)
    )
    for cls, mask in are_at.items():
        if not form.shares(np.dtype(cls)) and np.can_cast(cls, dtype):
            array = np.where(mask, slots[np.dtype(cls)].astype(dtype), array)
    return array
