"""Lengths that must agree, or broadcast, where only a run can tell whether they do."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import ArgumentError, located
from zymase.hlo import DType, Shape, Value, dims
from zymase.tracing.arrays.annotations import Operand
from zymase.tracing.arrays.operands import cast, destination, shape_text, value_of
from zymase.tracing.arrays.scalars import check_storable
from zymase.tracing.checks import check
from zymase.tracing.sizes.symbols import holds, of_value, remembered


def _refuse_named(a: Any, b: Any) -> None:
    """A module has no checks, so its axes must agree for whatever lengths they have."""
    symbols = dims.symbols_in([a, b])
    plain = [symbol.dim for symbol in symbols if symbol.is_named]
    if all(type(n) is int or n in plain for n in (a, b)):
        problem = f"an axis of length {a} meets one of length {b}, which may differ"
        raise located(ArgumentError(f"{problem}. Give the two one name, or one fixed length."))


def common(a: Any, b: Any, error: Callable[[int, int], Exception]) -> Any:
    """The simpler of two lengths that must be equal."""
    are_equal = holds(a, operator.eq, b)
    if are_equal is False:
        raise error(a, b)
    if are_equal is None:
        _refuse_named(a, b)
        x, y = (hlo.constant(n, hlo.INDEX) for n in (a, b))
        check(hlo.ne(x, y), error, x, y)
    return b if type(b) is int else a


def conformed(x: Value, axis: int, length: Any) -> Value:
    """`x`, whose length along an axis is known to be this one."""
    return hlo.resize(x, hlo.resized(x.shape, axis, length))


def _broadcast_length(a: Any, b: Any) -> Any:
    if a == b or b == 1 or a == 1:
        return b if a == 1 else a
    if not dims.is_variable([a, b]):
        raise ValueError("shape mismatch: objects cannot be broadcast to a single shape")
    for one, other in (a, b), (b, a):
        if type(one) is int:
            return one
        if holds(other, operator.eq, 1) is not None and holds(one, operator.eq, 1):
            return other
    for one in (a, b):
        if holds(one, operator.eq, 1) is False:
            return one

    def either() -> Any:
        _refuse_named(a, b)
        x, y = hlo.constant(a), hlo.constant(b)
        return of_value(hlo.select(hlo.eq(x, 1), y, x), dims.maximum(a, b))

    return remembered((_broadcast_length, frozenset([a, b])), either)


def broadcast_lengths(*shapes: Sequence[int]) -> Shape:
    """`np.broadcast_shapes`. For variable lengths, `broadcast` checks that they fit."""
    if not any(map(dims.is_variable, shapes)):
        return np.broadcast_shapes(*shapes)
    axes = range(-max(map(len, shapes)), 0)
    columns = ([shape[axis] for shape in shapes if len(shape) >= -axis] for axis in axes)
    return tuple(functools.reduce(_broadcast_length, dict.fromkeys(column)) for column in columns)


def _mismatch(given: int, needed: int) -> ValueError:
    return ValueError(
        f"operands could not be broadcast together: one has {given} elements along an axis where "
        f"another has {needed}"
    )


def broadcast(
    x: Value, shape: Sequence[int], error: Callable[[int, int], Exception] = _mismatch
) -> Value:
    """`hlo.broadcast_to`, for a variable length that may turn out to be 1."""
    for axis, (given, needed) in enumerate(zip(x.shape, shape[len(shape) - x.ndim :], strict=True)):
        if given in (needed, 1):
            continue
        is_one = holds(given, operator.eq, 1)
        if is_one is False:
            common(given, needed, error)
            x = conformed(x, axis, needed)
            continue
        first = conformed(x, axis, 1)
        if is_one is None:
            _refuse_named(given, needed)
            n, m = (hlo.constant(length, hlo.INDEX) for length in (given, needed))
            check(hlo.ne(n, m) & hlo.ne(n, 1), error, n, m)
            same = conformed(x, axis, needed)
            first = hlo.select(hlo.eq(n, 1), hlo.broadcast_to(first, same.shape), same)
        x = first
    return hlo.broadcast_to(x, shape)


def fitted(source: Operand | Value, shape: Shape, dtype: DType) -> Value:
    """`source`, which may be an hlo value, cast and broadcast as an assignment does it."""
    check_storable(source, dtype)
    value = cast(source, dtype) if isinstance(source, Value) else value_of(source, dtype)
    given = value.shape
    while len(given) > len(shape) and given[0] == 1:
        given = given[1:]
    sizes = zip(reversed(given), reversed(shape), strict=False)
    misfits = (n not in (1, full) and not dims.is_variable([n, full]) for n, full in sizes)
    if len(given) > len(shape) or any(misfits):
        shapes = f"from shape {shape_text(value.shape)} into shape {shape_text(shape)}"
        raise located(ValueError(f"could not broadcast input array {shapes}"))
    return broadcast(hlo.reshape(value, given), shape)


def assign(target: object, source: Operand | Value) -> None:
    """`target[...] = source`: casts, broadcasts and writes. `source` may be an hlo value."""
    array = destination(target)
    array._write(fitted(source, array.shape, array.dtype))
