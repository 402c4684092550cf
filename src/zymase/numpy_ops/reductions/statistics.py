"""Means, variances and covariances, with `np.nanmean`, `np.nanvar` and `np.nanstd`."""

import math
import warnings
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import DType
from zymase.hlo.composites import slopes
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import (
    NO_VALUE,
    axis_tuple,
    converted,
    into_out,
    mask_of,
    raise_if,
)
from zymase.numpy_ops.common.dummies import dummy_zeros
from zymase.numpy_ops.ufuncs.calls import wide_dtype
from zymase.numpy_ops.ufuncs.methods import axes_of
from zymase.tracing import (
    TracedArray,
    as_array,
    implements,
    shape_of,
    sizes,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import (
    AnyArray,
    Axes,
    DTypeArg,
    Mask,
    Numeric,
    Operand,
    Out,
    Routine,
)


def _count(a: TracedArray, axis: Axes, keepdims: bool, where: Mask) -> Any:
    """How many elements go into each result."""
    mask = mask_of(where, a.shape)
    if mask is None:
        return sizes.as_number(math.prod(a.shape[i] for i in axes_of(axis, a.ndim)))
    return np.sum(wrap(mask), axis, keepdims=keepdims)


def _mean_dtype(a: TracedArray, dtype: DTypeArg) -> DType:
    return np.dtype((a.dtype if hlo.is_inexact(a.dtype) else float) if dtype is None else dtype)


def _per_element(total: AnyArray, count: Operand) -> AnyArray:
    if hlo.is_inexact(total.dtype):
        count = converted(count, hlo.real_dtype(total.dtype))
    return converted(total / count, total.dtype)


@variants(np.mean, np.ndarray.mean, given=False)
@variants(np.nanmean, given=True)
def _mean(
    skip_nan: bool,
    /,
    a: Operand,
    axis: Axes = None,
    dtype: DTypeArg = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: Mask = True,
) -> Any:
    a = as_array(a)
    where = _not_nan(a, where, dtype) if skip_nan else where
    dtype, count = _mean_dtype(a, dtype), _count(a, axis, keepdims, where)
    if type(count) is int and count == 0:
        warnings.warn("Mean of empty slice", RuntimeWarning, stacklevel=2)
    total = np.sum(a, axis, wide_dtype(dtype), keepdims=keepdims, where=where)
    return into_out(converted(_per_element(total, count), dtype), out, "unsafe")


@variants(np.var, np.ndarray.var, np.nanvar, np.std, np.ndarray.std, np.nanstd)
def _variance(
    function: Routine,
    /,
    a: Operand,
    axis: Axes = None,
    dtype: DTypeArg = None,
    out: Out = None,
    ddof: Numeric = 0,
    keepdims: bool = False,
    *,
    where: Mask = True,
    mean: Operand | None = None,
    correction: Numeric = NO_VALUE,
) -> Any:
    if correction is not NO_VALUE:
        raise_if(ddof != 0, "ddof and correction can't be provided simultaneously.")
        ddof = correction
    a, skip_nan = as_array(a), function in (np.nanvar, np.nanstd)
    where = _not_nan(a, where, dtype) if skip_nan else where
    if mean is None or mean is NO_VALUE:
        mean = np.mean(a, axis, wide_dtype(_mean_dtype(a, dtype)), keepdims=True, where=where)
    deviation = a - mean
    squares = deviation.real**2
    if hlo.is_complex(deviation.dtype):
        squares = squares + deviation.imag**2
    if dtype is None:
        is_half = wide_dtype(a.dtype) != a.dtype and squares.dtype.itemsize <= 4
        dtype = a.dtype if is_half else squares.dtype
    total = np.sum(squares, axis, wide_dtype(np.dtype(dtype)), keepdims=keepdims, where=where)
    freedom = np.maximum(_count(a, axis, keepdims, where) - ddof, 0)
    result = _per_element(total, freedom)
    if skip_nan and hlo.is_inexact(a.dtype):
        result = np.where(freedom > 0, result, np.nan)
    if function.__name__.endswith("std"):  # Like a norm, it has slope 0 at 0.
        result = (
            wrap(slopes.root(value_of(result))) if result.dtype.kind != "c" else np.sqrt(result)
        )
    return into_out(converted(result, dtype), out, "unsafe")


def _not_nan(a: TracedArray, where: Mask, dtype: DTypeArg = None) -> Any:
    """`where`, without the elements that are NaN."""
    if not hlo.is_inexact(a.dtype):
        return where
    if dtype is not None and not hlo.is_inexact(np.dtype(dtype)):
        raise TypeError("If a is inexact, then dtype must be inexact")
    mask = mask_of(where, a.shape)
    return ~np.isnan(a) if mask is None else ~np.isnan(a) & wrap(mask)


def weights_for(a: TracedArray, weights: Operand, axis: Axes) -> AnyArray:
    """`weights`, which has the shape of `a` or of its axes `axis`, with as many axes as `a`."""
    weights = as_array(weights)
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = axis_tuple(axis, a.ndim)
    if weights.shape != tuple(a.shape[i] for i in axes):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    return np.expand_dims(weights.transpose(np.argsort(axes)), hlo.other_axes(a.ndim, axes))


@implements(np.average)
def _average(
    a: Operand,
    axis: Axes = None,
    weights: Operand | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    axis = axis if axis is None else axis_tuple(axis, a.ndim)
    if weights is None:
        average = _mean(False, a, axis, keepdims=keepdims)
        if average.size == 0 and type(average.size) is int:
            raise ZeroDivisionError("division by zero")
        total: Any = _count(a, axis, keepdims, True) * 1.0
    else:
        weights = weights_for(a, weights, axis)
        dtype = np.result_type(_mean_dtype(a, None), weights.dtype)
        total = np.sum(weights, axis, dtype, keepdims=keepdims)
        raise_if(total == 0, "Weights sum to zero, can't be normalized", ZeroDivisionError)
        average = np.sum(np.multiply(a, weights, dtype=dtype), axis, keepdims=keepdims) / total
    if not static(returned):
        return average
    return average, converted(np.broadcast_to(total, average.shape), average.dtype)


def _variables(x: Operand, rowvar: bool, keeps_one_row: bool) -> Any:
    x = as_array(x)
    if x.ndim > 2:
        raise ValueError(f"the variables have more than 2 dimensions: {x.shape}")
    if x.ndim < 2:
        return x.reshape(1, x.size)
    return x if static(rowvar) or (keeps_one_row and len(x) == 1) else x.T


def _sample_weights(weights: Operand, name: str, count: int) -> TracedArray:
    if shape_of(weights) != (count,):
        raise RuntimeError(f"{name} must have shape ({count},), not {shape_of(weights)}")
    weights = converted(weights, float)
    if name == "fweights":
        raise_if(weights != np.rint(weights), "fweights must be integer", TypeError)
    raise_if(weights < 0, f"{name} cannot be negative")
    return weights


@implements(np.cov)
def _cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Numeric | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
    *,
    dtype: DTypeArg = None,
) -> AnyArray:
    if ddof is None:
        ddof = 0 if static(bias) else 1
    raise_if(ddof % 1 != 0, "ddof must be integer")
    groups = [_variables(m, rowvar, keeps_one_row=False)]
    if len(groups[0]) == 0:
        return as_array(np.empty((0, 0)))
    if y is not None:
        groups.append(_variables(y, rowvar, keeps_one_row=True))
    dtype = np.result_type(*map(dummy_zeros, groups), float) if dtype is None else dtype
    x: Any = np.concatenate([converted(group, dtype) for group in groups])
    length, weights = x.shape[1], None
    count = sizes.as_number(length)
    if fweights is not None:
        weights = _sample_weights(fweights, "fweights", length)
    if aweights is not None:
        aweights = _sample_weights(aweights, "aweights", length)
        weights = aweights if weights is None else weights * aweights
    x = converted(x - _average(x, 1, weights, keepdims=True), dtype)
    if weights is None:
        freedom, weighted = count - ddof, x
    else:
        total, weighted = weights.sum(), x * weights
        freedom = total - ddof * (1 if aweights is None else (weights * aweights).sum() / total)
    products = x @ weighted.T.conj()
    return np.squeeze(_per_element(products, np.maximum(freedom, 0)))


@implements(np.corrcoef)
def _corrcoef(
    x: Operand, y: Operand | None = None, rowvar: bool = True, *, dtype: DTypeArg = None
) -> Any:
    c = _cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = np.sqrt(c[np.diag_indices(len(c))].real)
    c = c / deviations[:, None] / deviations
    for part in (c.real, c.imag) if hlo.is_complex(c.dtype) else (c,):
        # Only rounding takes it out of range, so the derivative is that of the plain quotient.
        excess = hlo.stop_gradient(value_of(part - np.clip(part, -1, 1)))
        part -= wrap(excess)
    return c
