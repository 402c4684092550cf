"""`np.reshape`, `np.transpose`, `np.broadcast_to` and their kin: views, if possible."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import TraceError
from zymase.hlo import Shape
from zymase.numpy_ops.common.arguments import axis_index, axis_tuple, refuse_none
from zymase.numpy_ops.common.dummies import dummy, dummy_of_shape
from zymase.tracing import (
    TracedArray,
    TracedScalar,
    as_array,
    implements,
    is_unknown,
    new_array,
    shape_of,
    sizes,
    static,
    view,
    wrap,
)
from zymase.tracing.arrays.annotations import Axes, Operand, Order, ShapeLike
from zymase.tracing.arrays.views import Broadcast, Reshape, Step, Transpose
from zymase.tracing.layout import result_order


def _rearranged(a: Operand, *steps: Step) -> TracedArray:
    """A view of `a`, except that a scalar stays one while it has no axes."""
    array = as_array(a)
    result = view(array, *steps)
    return wrap(result._read()) if isinstance(array, TracedScalar) and not result.ndim else result


def order_letter(order: Any) -> str:
    order = "C" if order is None else order
    np.empty(0).ravel(order)  # NumPy's own error
    return str(order.decode() if isinstance(order, bytes) else order).upper()


def kept_order(a: TracedArray) -> str:
    """What the order "A" stands for."""
    return "F" if a.flags.f_contiguous and not a.flags.c_contiguous else "C"


def axes_in_order(a: TracedArray, order: str | None) -> Shape:
    """The axes of `a` from slowest to fastest, for an `order=` argument."""
    letter = order_letter(order)
    if letter == "K" and not (a.flags.c_contiguous or a.flags.f_contiguous):
        return a._layout.memory_order
    return dense_order(a.ndim, kept_order(a) if letter in "AK" else letter)


def _reading_order(a: TracedArray, order: str | None) -> Shape:
    """Like `axes_in_order`, but NumPy's iterator leaves a broadcast axis where it is."""
    if a._buffer.layout_doubt and order_letter(order) in "AK":
        raise TraceError(a._buffer.layout_doubt)
    if order_letter(order) == "K":
        return result_order(a.shape, [a._layout]) or tuple(range(a.ndim))
    return axes_in_order(a, order)


def dense_order(ndim: int, order: str | None) -> Shape:
    return tuple(range(ndim))[:: -1 if order_letter(order) == "F" else 1]


def _long(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]


def _view_or_copy(a: TracedArray, copy: TracedArray) -> TracedArray:
    """Where the path decides which NumPy gives. Once one is written, the other is refused."""
    copy._buffer.link(a._buffer, a._buffer.layout_doubt or "")
    return copy


def _new_shape(a: TracedArray, shape: Any, order: Any) -> Shape:
    items = list(shape) if isinstance(shape, list | tuple) or np.ndim(shape) else [shape]
    if not hlo.dims.is_variable(a.shape):
        return tuple(dummy(a).reshape(static(shape), order=order).shape)
    items = [n if is_unknown(n) or sizes.is_from_lengths(n) else operator.index(n) for n in items]
    free = [type(n) is int and n < 0 for n in items]
    np.empty(1).reshape([-1 if is_free else 1 for is_free in free], order=order)  # NumPy's errors
    lengths = [1 if is_free else sizes.as_length(n) for n, is_free in zip(items, free, strict=True)]
    if any(free):
        refuse_none(math.prod(lengths), "cannot reshape an array into an unknown length and a 0")
        lengths[free.index(True)] = a.size // math.prod(lengths)
    sizes.common(a.size, math.prod(lengths), _cannot_reshape)
    return tuple(lengths)


def _cannot_reshape(size: int, wanted: int) -> ValueError:
    return ValueError(f"cannot reshape array of size {size} into a shape of size {wanted}")


@implements(np.reshape)
def reshape(
    a: Operand, /, shape: ShapeLike, order: Any = "C", *, copy: bool | None = None
) -> TracedArray:
    a = as_array(a)
    shape = _new_shape(a, shape, order)
    if a._buffer.layout_doubt and order_letter(order) == "A":
        raise TraceError(a._buffer.layout_doubt)
    if {"A": kept_order(a)}.get(letter := order_letter(order), letter) == "F":
        return transpose(reshape(transpose(a), shape[::-1], copy=copy))
    if a._buffer.layout_doubt and not copy and a.ndim > 1 and _long(shape) != _long(a.shape):
        return _view_or_copy(a, new_array(hlo.reshape(a._read(), shape)))
    if not copy and a._layout.reshaped(shape, a.itemsize) is not None:
        return _rearranged(a, Reshape(shape))
    if copy is not None and not copy:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return new_array(hlo.reshape(a._read(), shape))


@implements(np.ndarray.reshape)
def reshape_method(
    a: TracedArray, first: Any, /, *rest: int, order: Order = "C", copy: bool | None = None
) -> TracedArray:
    return reshape(a, (first, *rest) if rest else first, order, copy=copy)


@implements(np.ravel, np.ndarray.ravel)
def ravel(a: Operand, order: Order = "C") -> TracedArray:
    a = as_array(a)
    ordered = view(a, Transpose(_reading_order(a, order)))
    if a._buffer.layout_doubt:
        return _view_or_copy(a, flatten(ordered))
    return view(ordered, Reshape((a.size,))) if ordered.flags.c_contiguous else flatten(ordered)


def on_axis(a: Operand, axis: int | None) -> tuple[TracedArray, int]:
    """`a` and an axis of it. For None, that is the one axis of the flattened array."""
    a = ravel(a) if axis is None else as_array(a)
    a = a if a.ndim else ravel(a)
    return a, 0 if axis is None else axis_index(axis, a.ndim)


@implements(np.ndarray.flatten)
def flatten(a: TracedArray, order: Order = "C") -> TracedArray:
    return new_array(hlo.reshape(hlo.transpose(a._read(), _reading_order(a, order)), (a.size,)))


@implements(np.transpose)
def transpose(a: Operand, axes: Sequence[int] | None = None) -> TracedArray:
    a = as_array(a)
    if axes is None:
        return _rearranged(a, Transpose(tuple(reversed(range(a.ndim)))))
    dummy(a).transpose(static(axes))
    return _rearranged(a, Transpose(axis_tuple(axes, a.ndim)))


@implements(np.ndarray.transpose)
def transpose_method(a: TracedArray, *axes: Any) -> TracedArray:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Operand, axis1: int, axis2: int) -> TracedArray:
    a = as_array(a)
    first, second = axis_index(axis1, a.ndim), axis_index(axis2, a.ndim)
    return transpose(a, [{first: second, second: first}.get(n, n) for n in range(a.ndim)])


@implements(np.moveaxis)
def moveaxis(
    a: Operand, source: int | Sequence[int], destination: int | Sequence[int]
) -> TracedArray:
    """NumPy shows where the axes go, on a dummy whose lengths count them."""
    a = as_array(a)
    counting = dummy_of_shape(range(a.ndim))
    return transpose(a, np.moveaxis(counting, *static((source, destination))).shape)


@implements(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Operand, axis: Axes = None) -> TracedArray:
    shape, axis = shape_of(a), static(axis)
    dummy(a).squeeze(axis)  # NumPy's own errors
    axes = range(len(shape)) if axis is None or not shape else axis_tuple(axis, len(shape))
    hlo.dims.require_exact([shape[n] for n in axes if hlo.dims.lowest(shape[n]) < 2])
    return _rearranged(a, Reshape(tuple(m for n, m in enumerate(shape) if m != 1 or n not in axes)))


@implements(np.expand_dims)
def expand_dims(a: Operand, axis: int | Sequence[int]) -> TracedArray:
    are_new = np.expand_dims(dummy_of_shape([0] * len(shape_of(a))), static(axis)).shape
    lengths = iter(shape_of(a))
    return view(as_array(a), Reshape(tuple(1 if is_new else next(lengths) for is_new in are_new)))


@implements(np.broadcast_to)
def broadcast_to(array: Operand, shape: ShapeLike, subok: bool = False) -> TracedArray:
    given, shape = shape_of(array), sizes.as_lengths(shape)
    pairs = zip(reversed(given), reversed(shape), strict=False)
    if len(given) > len(shape) or any(n not in (1, length) for n, length in pairs):
        hlo.dims.require_exact(given, shape)
        np.broadcast_to(dummy(array), shape)  # NumPy's own error
    return view(as_array(array), Broadcast(shape), writeable=False)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Operand, subok: bool = False) -> tuple[TracedArray, ...]:
    arrays = [view(a) if isinstance(a, TracedScalar) else a for a in map(as_array, args)]
    shape = sizes.broadcast_lengths(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape else broadcast_to(a, shape) for a in arrays)
