"""Medians, quantiles and percentiles, also those that skip NaN.

The reduced axes are merged into a last one, whose rows are sorted. Each method turns `q` into a
rank, and takes the element there or interpolates between the two beside it. NaN sorts last, so
skipping it only lowers the count from which the ranks are computed.
"""

import operator
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Shape
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import (
    NO_VALUE,
    axes_or_all,
    converted,
    into_out,
    raise_if,
    refuse_none,
)
from zymase.numpy_ops.common.selection import gather_last
from zymase.numpy_ops.reductions.statistics import weights_for
from zymase.numpy_ops.ufuncs.calls import wide_dtype
from zymase.numpy_ops.ufuncs.methods import flattened
from zymase.tracing import (
    TracedArray,
    as_array,
    dtype_of,
    is_traced,
    is_weak,
    shape_of,
    sizes,
    static,
    traced_call,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import AnyArray, Axes, DTypeArg, Operand, Out, Routine

_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
"""The alpha and beta of Hyndman and Fan's continuous methods."""

_RANKS = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
"""For the methods that pick one of `n` sorted elements, which."""


def _rows(a: Operand, axes: Shape) -> TracedArray:
    return wrap(flattened(value_of(a), axes))


def _count(rows: TracedArray, skip_nan: bool) -> Any:
    """How many elements of each row count. Sorting puts the others last."""
    if skip_nan and hlo.is_inexact(rows.dtype):
        return np.maximum(np.sum(~np.isnan(rows), -1, keepdims=True), 1)
    return (
        traced_call(np.array, [sizes.as_number(rows.shape[-1])])
        if hlo.dims.is_variable(rows.shape[-1:])
        else np.array([rows.shape[-1]])
    )


def _at(ordered: AnyArray, rank: AnyArray, count: AnyArray | int) -> TracedArray:
    return gather_last(ordered, np.clip(rank, 0, count - 1).astype(np.intp))


def _propagate_nan(result: AnyArray, rows: TracedArray, skip_nan: bool) -> Any:
    if skip_nan or not hlo.is_inexact(rows.dtype):
        return result
    return np.where(np.any(np.isnan(rows), -1, keepdims=True), np.nan, result)


def _result_shape(a: TracedArray, axes: Shape, keepdims: bool) -> list[int]:
    keep = keepdims is not NO_VALUE and static(keepdims)
    return [1 if i in axes else n for i, n in enumerate(a.shape) if keep or i not in axes]


@variants(np.median, given=False)
@variants(np.nanmedian, given=True)
def _median(
    skip_nan: bool,
    /,
    a: Operand,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,  # It is a permission, which we need not use.
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    axes = axes_or_all(axis, a.ndim)
    rows = _rows(a, axes)
    middle = rows
    if rows.size:
        ordered, count = np.sort(rows), _count(rows, skip_nan)
        low, high = (_at(ordered, rank, count) for rank in ((count - 1) // 2, count // 2))
        both = np.mean(np.concatenate([low, high], -1), -1, keepdims=True)
        middle = _propagate_nan(np.where(count % 2, low, both), rows, skip_nan)
        if hlo.dims.is_variable(rows.shape[-1:]):
            middle = as_array(np.where(_count(rows, False) > 0, middle, np.nan))
    result = np.reshape(np.mean(middle, -1), _result_shape(a, axes, keepdims))
    return into_out(wrap(value_of(result)), out, "unsafe")


def _interpolated(
    ordered: AnyArray, count: AnyArray, q: AnyArray, method: str, dtype: DTypeArg
) -> Any:
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        rank = count * q + (alpha + q * (1 - alpha - beta)) - 1
    else:
        rank = count * q - 1 if method == "averaged_inverted_cdf" else (count - 1) * q
    below = np.floor(rank)
    share = rank - below
    if method == "averaged_inverted_cdf":
        share = np.where(share == 0, 0.5, 1.0)
    elif method == "midpoint":
        share = np.where(share == 0, 0.0, 0.5)
    low, high = (converted(_at(ordered, below + i, count), dtype) for i in (0, 1))
    share = converted(share, dtype)
    return np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))


def _weighted(rows: TracedArray, weights: AnyArray, q: AnyArray, skip_nan: bool) -> TracedArray:
    raise_if(weights < 0, "Weights must be non-negative.")
    order = np.argsort(rows)
    if skip_nan:
        weights = np.where(np.isnan(rows), 0, weights)
    totals = np.cumsum(gather_last(weights, order), -1, float)
    whole = totals[..., -1:]
    has_values = ~np.all(np.isnan(rows), -1, keepdims=True)
    is_usable = np.isfinite(whole) & (whole > 0)
    raise_if(has_values & ~is_usable, "Weights included NaN, inf or were all zero.")
    shares = converted(totals / whole, np.result_type(q.dtype, 0.0))[..., None, :]
    rank = np.sum((shares < q[:, None]) | (shares == 0), -1)
    return _at(gather_last(rows, order), rank, rows.shape[-1])


@variants(np.quantile, np.percentile, np.nanquantile, np.nanpercentile)
def _quantile(
    function: Routine,
    /,
    a: Operand,
    q: Any,
    axis: Axes = None,
    out: hlo.Array | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Operand | None = None,
) -> Any:
    a, skip_nan = as_array(a), function in (np.nanquantile, np.nanpercentile)
    zero = q.__class__(0) if is_weak(q) else np.zeros(shape_of(q), dtype_of(q))
    unit = None if weights is None else np.ones(1)
    dtype = function(np.zeros(1, a.dtype), zero, method=method, weights=unit).dtype
    axes, scale = axes_or_all(axis, a.ndim), 100 if "percentile" in function.__name__ else 1
    shape = (*shape_of(q), *_result_shape(a, axes, keepdims))
    q = q if is_traced(q) and not shape_of(q) else as_array(q) if is_traced(q) else np.asarray(q)
    raise_if(np.logical_not((q >= 0) & (q <= scale)), f"q must be in the range [0, {scale}]")
    q, rows = np.reshape(q / scale if scale > 1 else q, -1), _rows(a, axes)
    if skip_nan and hlo.dims.is_variable(a.shape) and not sizes.holds(a.size, operator.gt, 0):
        hlo.dims.require_exact(a.shape)  # Without elements, the result has another shape.
    if skip_nan and a.size == 0:
        return np.nanmean(a, axis, out=out, keepdims=keepdims)
    refuse_none(rows.shape[-1], "cannot take a quantile of no elements", IndexError)
    ordered, count = np.sort(rows), _count(rows, skip_nan)
    if weights is not None:
        weights = _rows(np.broadcast_to(weights_for(a, weights, axis), a.shape), axes)
        result = _weighted(rows, weights, q, skip_nan)
    elif method in _RANKS or (method == "linear" and q.dtype.kind in "iub"):
        result = _at(ordered, _RANKS.get(method, _RANKS["lower"])(count, q), count)
    else:
        result = _interpolated(ordered, count, q, method, wide_dtype(np.result_type(dtype, 0.0)))
    result = np.moveaxis(_propagate_nan(result, rows, skip_nan), -1, 0).reshape(shape)
    return into_out(wrap(value_of(result, dtype)), out, "unsafe")
