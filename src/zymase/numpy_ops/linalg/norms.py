"""`np.linalg`: norms and condition numbers. The gradient of a norm at 0 is 0."""

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from zymase import hlo
from zymase.hlo import Shape, Value
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites import slopes, solves
from zymase.numpy_ops.common.arguments import axes_or_all
from zymase.numpy_ops.common.dummies import unit_dummy
from zymase.numpy_ops.linalg.solves import matrices, rounded
from zymase.numpy_ops.linalg.spectra import svd_of
from zymase.tracing import TracedArray, dtype_of, implements, shape_of, static, value_of, wrap
from zymase.tracing.arrays.annotations import Axes, Operand, Routine


def _extreme(sizes: Value, axes: Shape, *, largest: bool) -> Value:
    if largest and sizes.size == 0:
        return hlo.reduce_sum(sizes, axes)
    if any(hlo.dims.lowest(sizes.shape[axis]) == 0 for axis in axes):
        hlo.dims.require_exact(() if largest else sizes.shape)
        return hlo.maximum(hlo.reduce_max(sizes, axes), 0)
    return (hlo.reduce_max if largest else hlo.reduce_min)(sizes, axes)


def _vector_norm_of(x: Value, order: float | None, axes: Shape) -> Value:
    if order is None or order == 2:
        total = hlo.reduce_sum(mx.real_part(hlo.conj(x) * x), axes)
        return slopes.root(total)
    sizes = hlo.abs_(x)
    if abs(order) == math.inf:
        return _extreme(sizes, axes, largest=order > 0)
    if order in (0, 1):
        return hlo.reduce_sum(sizes if order else hlo.convert(hlo.ne(x, 0), sizes.dtype), axes)
    total = hlo.reduce_sum(sizes ** float(order), axes)
    norm = total ** (1 / float(order))
    return hlo.select(hlo.eq(norm, 0), slopes.root(total) if order > 1 else 0, norm)


def _matrix_norm_of(x: Value, order: Any, axes: Shape) -> Value:
    if order in (None, "fro", "f"):
        return _vector_norm_of(x, 2, axes)
    x = hlo.transpose(x, (*hlo.other_axes(x.ndim, axes), *axes))
    if order in ("nuc", 2, -2):
        hlo.dims.require_exact(x.shape)
        (s,) = svd_of(hlo.convert(x, np.promote_types(x.dtype, np.float64)))
        sizes = hlo.select(hlo.eq(s, 0), 0, s)
    else:
        sizes = (mx.column_sums if abs(order) == 1 else mx.sum_last)(hlo.abs_(x))
    if order == "nuc":
        return mx.sum_last(sizes)
    return _extreme(sizes, (sizes.ndim - 1,), largest=order > 0)


def _norm_as(
    function: Routine, x: Operand, order: float | str | None, axes: Axes, keepdims: bool
) -> TracedArray:
    """NumPy's `function`, called on a dummy, raises its own errors and tells the dtype."""
    shape, (order, axes, keepdims) = shape_of(x), static((order, axes, keepdims))
    dtype = function(unit_dummy(x), ord=order, axis=axes).dtype
    axes = axes_or_all(axes, len(shape))
    value = value_of(x, np.result_type(dtype_of(x), dtype, np.float32))
    is_matrix = len(axes) == 2 and function is not np.linalg.vector_norm
    norm = (_matrix_norm_of if is_matrix else _vector_norm_of)(value, order, axes)
    kept = [1 if axis in axes else n for axis, n in enumerate(shape)]
    return wrap(hlo.convert(hlo.reshape(norm, kept) if keepdims else norm, dtype))


@implements(np.linalg.norm)
def _norm(
    x: Operand, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> TracedArray:
    return _norm_as(np.linalg.norm, x, ord, axis, keepdims)


@implements(np.linalg.vector_norm)
def _vector_norm(
    x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> TracedArray:
    return _norm_as(np.linalg.vector_norm, x, ord, axis, keepdims)


@implements(np.linalg.cond)
def _cond(x: Operand, p: float | str | None = None) -> TracedArray:
    p = static(p)
    by_singular_values = p in (None, 2, -2)
    a, dtype = matrices(x, square=not by_singular_values)
    n = min(a.shape[-2:])
    if n == 0:
        raise LinAlgError("cond is not defined on empty arrays")
    if by_singular_values:
        (s,) = svd_of(a)
        first, last = (mx.sum_last(mx.columns(s, i, i + 1)) for i in (0, n - 1))
        ratio = last / first if p == -2 else first / last
    else:
        factored = solves.factor(a)
        norms = [_norm(wrap(m), p, (-2, -1)) for m in (a, solves.inverse(factored))]
        ratio = hlo.select(factored.is_singular, math.inf, value_of(norms[0] * norms[1]))
    overflowed = hlo.is_nan(ratio) & ~mx.any_element(hlo.is_nan(a))
    return rounded(hlo.select(overflowed, math.inf, ratio), dtype)
