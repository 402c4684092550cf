"""Diagonals, triangles and sliding windows: views and arrays that couple two axes."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib import stride_tricks

from zymase import hlo, tracing
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import axes_or_all, axis_index
from zymase.numpy_ops.common.dummies import dummy, dummy_zeros
from zymase.numpy_ops.common.selection import along
from zymase.numpy_ops.manipulation.conversion import array
from zymase.numpy_ops.manipulation.repeating import resize
from zymase.numpy_ops.manipulation.reshaping import ravel
from zymase.tracing import (
    TracedArray,
    as_array,
    assign,
    destination,
    implements,
    new_array,
    static,
    value_of,
    view,
)
from zymase.tracing.arrays.annotations import AnyArray, Axes, Operand, ShapeLike
from zymase.tracing.arrays.operands import placed
from zymase.tracing.arrays.strided import Restride
from zymase.tracing.arrays.views import Transpose


def diagonal_view(
    a: TracedArray, moves: Sequence[Sequence[int]], writeable: bool = True
) -> TracedArray:
    """The view that has an axis for each group of axes of `a`, along their diagonal."""
    if all(len(move) == 1 for move in moves):
        return view(a, Transpose(tuple(axis for (axis,) in moves)), writeable=writeable)
    shape = tuple(functools.reduce(hlo.dims.minimum, (a.shape[n] for n in move)) for move in moves)
    return view(a, Restride(shape, tuple(map(tuple, moves))), writeable=writeable)


@implements(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> TracedArray:
    a, offset = as_array(a), operator.index(offset)
    dummy(a).diagonal(offset, *static((axis1, axis2)))
    rows, columns = axis_index(axis1, a.ndim), axis_index(axis2, a.ndim)
    shifted = a[along(columns if offset > 0 else rows, slice(abs(offset), None))]
    others = [(axis,) for axis in hlo.other_axes(a.ndim, (rows, columns))]
    return diagonal_view(shifted, [*others, (rows, columns)], writeable=False)


@implements(np.trace, np.ndarray.trace)
def trace(
    a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


def _above_diagonal(shape: hlo.Shape) -> hlo.Value:
    """How far each element of a stack of matrices lies to the right of the diagonal."""
    return hlo.iota(shape, len(shape) - 1) - hlo.iota(shape, len(shape) - 2)


@implements(np.diag)
def diag(v: Operand, k: int = 0) -> TracedArray:
    v, k = as_array(v), operator.index(k)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    shape = (v.size + abs(k),) * 2
    columns = hlo.broadcast_to(hlo.pad(v._read(), 0, [max(k, 0)], [max(-k, 0)]), shape)
    return new_array(hlo.select(hlo.eq(_above_diagonal(shape), k), columns, 0))


@implements(np.diagflat)
def diagflat(v: Operand, k: int = 0) -> TracedArray:
    return diag(ravel(v), k)


@variants(np.triu, given="GE")
@variants(np.tril, given="LE")
def _triangle(direction: str, /, m: Operand, k: Operand = 0) -> TracedArray:
    x = value_of(m)
    if not x.ndim:
        raise TypeError("a triangle needs an array with at least one axis")
    x = hlo.broadcast_to(x, x.shape * 2) if x.ndim == 1 else x
    kept = hlo.compare(_above_diagonal(x.shape), value_of(k, hlo.INDEX), direction)
    return new_array(hlo.select(kept, x, 0))


@implements(np.fill_diagonal)
def fill_diagonal(a: AnyArray, val: Operand, wrap: bool = False) -> None:
    a, values = destination(a), ravel(array(val, a.dtype))
    np.fill_diagonal(dummy(a), dummy(0))
    hlo.dims.require_exact(values.shape, a.shape if wrap or a.ndim > 2 else ())
    if not values.size:
        return
    if wrap and a.ndim == 2:
        a.flat[:: a.shape[1] + 1] = values
    else:
        target = diagonal_view(a, [range(a.ndim)])
        assign(target, values if values.size == 1 else resize(values, target.size))


@implements(stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Operand,
    window_shape: ShapeLike,
    axis: Axes = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> TracedArray:
    a = as_array(x)
    shape = stride_tricks.sliding_window_view(dummy_zeros(a), *static((window_shape, axis))).shape
    axes = axes_or_all(axis, a.ndim, repeats=True)
    return view(
        a, Restride(shape, tuple((n,) for n in (*range(a.ndim), *axes))), writeable=writeable
    )


@implements(stride_tricks.as_strided)
def as_strided(
    x: Operand,
    shape: ShapeLike | None = None,
    strides: ShapeLike | None = None,
    subok: bool = False,
    writeable: bool = True,
) -> TracedArray:
    a = view(as_array(x))
    if strides is None and not a.flags.c_contiguous:
        strides = a.strides
    expected = stride_tricks.as_strided(np.empty(a.shape, a.dtype), *static((shape, strides)))
    layout = a._layout._replace(shape=expected.shape, strides=expected.strides)
    result = placed(a, layout, a.dtype, None, writeable)
    result._chain()  # Refuses, here and now, a view that leaves the array's memory.
    return result


# The host would get a copy, and read outside that.
tracing.register(stride_tricks.as_strided, may_run_on_host=False)
