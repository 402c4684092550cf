"""Dummies: real arrays that resemble a traced one, but hold next to no data.

NumPy's own function, called on a dummy, raises NumPy's errors for bad arguments and shows the
shape, dtype or memory order of the result. A call whose result is dropped is there for the errors.
An axis of variable length has two elements in a dummy.
"""

import math
from typing import Any

import numpy as np

from zymase.hlo import Array, Dim, Shape
from zymase.tracing import Layout, dtype_of, is_weak, layout_of, shape_of, static
from zymase.tracing.arrays.annotations import AnyArray, Operand, ShapeLike

_NO_BYTES = np.dtype([])


def _fixed_shape(x: Operand) -> Shape:
    return tuple(2 if isinstance(n, Dim) else n for n in shape_of(x))


def dummy(x: Operand) -> Array:
    """An array of the shape of `x` whose elements take no memory, so that copies are free."""
    return dummy_of_shape(_fixed_shape(x))


def dummy_of_shape(shape: ShapeLike) -> Array:
    return np.empty(static(shape), _NO_BYTES)


def as_shape(shape: ShapeLike) -> Shape:
    return tuple(dummy_of_shape(shape).shape)


def dummy_zeros(x: Operand) -> Array:
    """Zeros of the shape and dtype of `x`, all in one element's memory."""
    return np.broadcast_to(np.zeros((), dtype_of(x)), _fixed_shape(x))


def zero_like(x: Any) -> AnyArray:
    """Zeros of the kind of `x`: an array, a NumPy scalar or a Python number."""
    return x.__class__(0) if is_weak(x) or isinstance(x, np.generic) else dummy_zeros(x)


def tiny_dummy(x: Operand) -> Array:
    """An array of at most two elements an axis, with the dtype and memory order of `x`."""
    layout = layout_of(x) if isinstance(x, np.ndarray) else Layout.dense(shape_of(x), 1)
    shape, dtype = tuple(min(n, 2) for n in _fixed_shape(x)), dtype_of(x)
    strides = Layout.dense(shape, dtype.itemsize, layout.memory_order).strides
    return np.ndarray(shape, dtype, np.zeros(math.prod(shape), dtype), strides=strides)


def unit_dummy(x: Operand) -> Array:
    """At most one element, with the rank, dtype and emptiness of `x`."""
    return np.ones([min(n, 1) for n in _fixed_shape(x)], dtype_of(x))
