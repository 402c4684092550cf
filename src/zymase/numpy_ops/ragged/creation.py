"""New arrays whose length a rolled loop's counter decides, as in `np.zeros(i)`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.numpy_ops.common.counters import range_of
from zymase.numpy_ops.common.traced_slices import fixed_distance
from zymase.numpy_ops.ragged.array import RaggedArray
from zymase.numpy_ops.ragged.extent import Extent
from zymase.tracing import (
    TracedArray,
    check,
    dtype_of,
    is_unknown,
    register,
    shape_of,
    traced_call,
    value_of,
)
from zymase.tracing.arrays.annotations import DTypeArg, Operand
from zymase.tracing.arrays.methods import Method, call

_MOST_ELEMENTS = 2**24


def _is_integer(n: object) -> bool:
    numbers = TracedArray, int, np.integer
    return isinstance(n, numbers) and not shape_of(n) and hlo.is_integer(dtype_of(n))


def _capacity(lengths: Sequence[Any]) -> tuple[list[Any], list[Extent | None]] | None:
    """The largest shape that these lengths allow, and the extents. None if there is no telling."""
    if not any(map(is_unknown, lengths)) or not all(map(_is_integer, lengths)):
        return None
    counts = [value_of(n, hlo.INDEX) for n in lengths]
    pairs = zip(lengths, counts, strict=True)
    ranges = [range_of(x) if is_unknown(n) else None for n, x in pairs]
    sizes = [max(r.high, 0) if r else int(n) for r, n in zip(ranges, lengths, strict=True)]
    if math.prod(sizes) > _MOST_ELEMENTS:
        return None
    extents: list[Extent | None] = []
    for bounds, size, count in zip(ranges, sizes, counts, strict=True):
        if bounds:
            check(count < 0, lambda: ValueError("negative dimensions are not allowed"))
            count, first = hlo.maximum(count, 0), hlo.constant(0, hlo.INDEX)
        extents.append(Extent(hlo.iota((size,), 0) < count, count, first) if bounds else None)
    return sizes, extents


def _filled(function: Method, shape: Any = None, *args: Any, **kwargs: Any) -> Any:
    capacity = _capacity(shape if type(shape) in (tuple, list) else [shape])
    fill = [*args, kwargs.get("fill_value")][0] if function is np.full else None
    if capacity is None or shape_of(0 if fill is None else fill):
        return None
    return RaggedArray(traced_call(function, capacity[0], *args, **kwargs), capacity[1])


def _diagonal(function: Method, n: object = None, *args: object, **kwargs: object) -> Any:
    capacity = None if args or "M" in kwargs else _capacity([n])
    return capacity and RaggedArray(traced_call(function, *capacity[0], **kwargs), capacity[1] * 2)


def _arange(function: Method, *ends: Operand, dtype: DTypeArg = None, **others: object) -> Any:
    if others or not 1 <= len(ends) <= 3 or not all(map(_is_integer, ends)):
        return None
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    if type(step) is not int or not step or not any(map(is_unknown, ends)):
        return None
    if fixed_distance(start, stop) is not None:
        return None
    first, last = (traced_call(np.int64, x) for x in (start, stop))
    distance = last - first if step > 0 else first - last
    capacity = _capacity([(np.maximum(distance, 0) + (abs(step) - 1)) // abs(step)])
    if capacity is None:
        return None
    numbers = traced_call(function, capacity[0][0]) * step + first
    return RaggedArray(numbers if dtype is None else numbers.astype(dtype), capacity[1])


def _replace(make: Method, *functions: Method) -> None:
    def create(function: Method, /, *args: object, **kwargs: object) -> object:
        made = make(function, *args, **kwargs)
        return call(function, args, kwargs, TracedArray) if made is None else made

    for function in functions:
        register(function, replacement=functools.partial(create, function))


_replace(_filled, np.zeros, np.ones, np.empty, np.full)
_replace(_diagonal, np.eye, np.identity)
_replace(_arange, np.arange)
