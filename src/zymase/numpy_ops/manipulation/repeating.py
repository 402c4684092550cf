"""`np.tile`, `np.repeat`, `np.resize` and `np.roll`."""

import math
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.hlo.composites.cumulative import cumulative
from zymase.numpy_ops.common.arguments import axis_tuple, raise_if, try_static
from zymase.numpy_ops.common.dummies import as_shape
from zymase.numpy_ops.common.selection import along
from zymase.numpy_ops.manipulation.reshaping import axes_in_order, on_axis, ravel
from zymase.tracing import (
    TracedArray,
    as_array,
    dtype_of,
    implements,
    known,
    leave_out,
    new_array,
    shape_of,
    sizes,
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
    a, counts = as_array(A), sizes.as_lengths(reps, hlo.dims.estimate(math.prod(shape_of(A))) * 8)
    rank = max(a.ndim, len(counts))
    ones = (1,) * rank
    x = hlo.reshape(a._read(), ones[a.ndim :] + a.shape)
    return _repeated(x, ones[len(counts) :] + counts, ones)


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Operand, repeats: Operand, axis: int | None = None) -> Any:
    (a, axis), given = on_axis(a, axis), shape_of(repeats)
    np.repeat(np.zeros(1), np.zeros((1,) * len(given), dtype_of(repeats)) if given != (0,) else 0)
    length, ones = a.shape[axis], (1,) * a.ndim
    if math.prod(given) == 1:
        count: Any = repeats
        count = count[0] if given else count
        count = sizes.as_length(
            count if isinstance(count, TracedArray) else int(count),
            a.nbytes if type(a.size) is int else 8,
        )
        return _repeated(a._read(), ones, hlo.resized(ones, axis, count))
    if type(length) is int and (fixed := try_static(repeats)) is not None:
        return a[along(axis, np.repeat(np.arange(length), fixed))].copy()
    counts = new_array(sizes.broadcast(value_of(repeats, hlo.INDEX), [length]))
    raise_if(counts < 0, "repeats may not contain negative values.")
    others = math.prod(hlo.resized(a.shape, axis))
    total = sizes.as_length(np.maximum(counts.sum(), 0), hlo.dims.estimate(others) * a.itemsize)
    # Each element's copies end where the next one's begin. What ends at the total is out of range.
    ends, numbers = value_of(np.cumsum(counts)), hlo.ScatterDims((), (0,), (), (), (0,), 1)
    steps = hlo.full((total,), 0, hlo.INDEX)
    steps = hlo.scatter(steps, ends, hlo.full_like(ends, 1), numbers, hlo.add) if total else steps
    return a[along(axis, new_array(cumulative(steps, 0, "add")))].copy()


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
    if contents is not None and (type(size) is int or abs(contents) <= hlo.dims.lowest(size)):
        cut = (
            -int(contents) % size
            if type(size) is int
            else size * bool(contents > 0) - int(contents)
        )
        parts = [hlo.slice_axis(x, axis, *ends) for ends in ((cut, size), (0, cut))]
        return hlo.concatenate(parts, axis)
    start = size - hlo.remainder(hlo.remainder(value_of(shift, hlo.INDEX), size) + size, size)
    starts = [start if n == axis else 0 for n in range(x.ndim)]
    return hlo.dynamic_slice(hlo.concatenate([x, x], axis), starts, x.shape)
