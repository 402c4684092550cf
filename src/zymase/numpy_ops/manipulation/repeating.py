"""`np.tile`, `np.repeat`, `np.resize` and `np.roll`."""

import math
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.numpy_ops.common.arguments import axis_tuple
from zymase.numpy_ops.common.dummies import as_shape, dummy_of_shape
from zymase.numpy_ops.common.selection import along
from zymase.numpy_ops.manipulation.reshaping import axes_in_order, on_axis, ravel
from zymase.tracing import (
    TracedArray,
    as_array,
    implements,
    known,
    leave_out,
    new_array,
    shape_of,
    static,
    value_of,
)
from zymase.tracing.arrays.annotations import Axes, Operand, ShapeLike


def _repeated(x: hlo.Value, outer: hlo.Shape, inner: hlo.Shape) -> TracedArray:
    """Along each axis, `outer` copies of the array in which each element is there `inner` times."""
    counts = list(zip(outer, x.shape, inner, strict=True))
    spread = hlo.broadcast_in_dim(x, [n for axis in counts for n in axis], range(1, 3 * x.ndim, 3))
    return new_array(hlo.reshape(spread, map(math.prod, counts)))


@implements(np.tile)
def tile(A: Operand, reps: ShapeLike) -> TracedArray:
    a, counts = as_array(A), as_shape(reps)
    rank = max(a.ndim, len(counts))
    ones = (1,) * rank
    x = hlo.reshape(a._read(), ones[a.ndim :] + a.shape)
    return _repeated(x, ones[len(counts) :] + counts, ones)


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Operand, repeats: Operand, axis: int | None = None) -> Any:
    (a, axis), repeats = on_axis(a, axis), static(repeats, "a number of repeats")
    if np.size(repeats) != 1:
        return a[along(axis, np.repeat(np.arange(a.shape[axis]), repeats))].copy()
    ones = (1,) * a.ndim
    return _repeated(a._read(), ones, dummy_of_shape(ones).repeat(repeats, axis).shape)


@implements(np.resize)
def resize(a: Operand, new_shape: ShapeLike) -> Any:
    flat, shape = ravel(a), as_shape(new_shape)
    size = math.prod(shape)
    if not flat.size:
        return np.zeros_like(flat, shape=shape)
    return tile(flat, -(-size // flat.size))[:size].reshape(shape)


leave_out("it reallocates memory. Use np.resize, which returns a new array.", np.ndarray.resize)
tracing.register(np.ndarray.resize, may_run_on_host=False)


@implements(np.roll)
def roll(a: Operand, shift: Any, axis: Axes = None) -> TracedArray:
    a = as_array(a)
    if axis is None:
        return new_array(hlo.reshape(roll(ravel(a), shift, 0)._read(), a.shape))
    if len(shape_of(shift)) > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    shifts = list(shift) if shape_of(shift) else [shift]
    axes, x = axis_tuple(axis, a.ndim, repeats=True), a._read()
    for number, rolled in np.broadcast(np.arange(len(shifts)), np.array(axes, int)):
        x = _rolled(x, shifts[number], int(rolled)) if x.size else x
    return new_array(x, axes_in_order(a, "K"))


def _rolled(x: hlo.Value, shift: Operand, axis: int) -> hlo.Value:
    size, contents = x.shape[axis], known(shift)
    if contents is not None:
        cut = -int(contents) % size
        parts = [hlo.slice_axis(x, axis, *ends) for ends in ((cut, size), (0, cut))]
        return hlo.concatenate(parts, axis)
    start = size - hlo.remainder(hlo.remainder(value_of(shift, hlo.INDEX), size) + size, size)
    starts = [start if n == axis else 0 for n in range(x.ndim)]
    return hlo.dynamic_slice(hlo.concatenate([x, x], axis), starts, x.shape)
