"""`np.bincount` and the histograms, which count into bins."""

import builtins
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import TraceError, UnsupportedError
from zymase.numpy_ops.common.arguments import converted, raise_if, try_static
from zymase.numpy_ops.common.dummies import tiny_dummy
from zymase.numpy_ops.common.selection import gather_last
from zymase.numpy_ops.sorting import searchsorted
from zymase.tracing import (
    TracedArray,
    as_array,
    check,
    current_trace,
    dtype_of,
    implements,
    known,
    result_type,
    shape_of,
    sizes,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import AnyArray, DTypeArg, Numeric, Operand
from zymase.tracing.host import HostCalls

Limits = Sequence[Numeric] | None


def _totals(
    positions: Operand, weights: Operand | None, length: int, dtype: DTypeArg
) -> TracedArray:
    """The sum of the weights at each position. Those out of range are dropped."""
    indices = value_of(positions, hlo.INDEX)
    updates = hlo.broadcast_to(value_of(1 if weights is None else weights, dtype), indices.shape)
    totals = hlo.full((length,), 0, dtype)
    if indices.size and length:
        dims = hlo.ScatterDims((), (0,), (), (), (0,), indices.ndim)
        totals = hlo.scatter(totals, indices, updates, dims, hlo.add)
    return wrap(totals)


def _tell_apart_from_empty(length: int) -> None:
    """Without elements, `np.bincount` gives integers whatever the weights are."""
    can_retrace = HostCalls.current().will_run and current_trace().runs_once
    if can_retrace and hlo.dims.is_variable([length]) and hlo.dims.lowest(length) == 0:
        is_empty = sizes.assumed("weights", lambda: TraceError("np.bincount got no elements"))
        if is_empty is None:
            raise hlo.NeedsExactSize(length)
        check(hlo.eq(hlo.constant(length), 0), is_empty)


@implements(np.bincount)
def _bincount(x: Operand, /, weights: Operand | None = None, minlength: int = 0) -> TracedArray:
    length = operator.index(minlength)
    dummy = None if weights is None else tiny_dummy(weights)
    dtype = np.bincount(tiny_dummy(x), dummy, min(length, 0)).dtype
    if weights is not None and shape_of(weights) != shape_of(x):
        raise ValueError("The weights and list don't have the same length.")
    if weights is not None:
        _tell_apart_from_empty(shape_of(x)[0])
    if (contents := try_static(x)) is not None:
        length = len(np.bincount(contents, minlength=length))
    else:
        x = converted(x, np.intp)
        raise_if(x < 0, "'list' argument must have no negative elements")
        message = f"a value lies beyond minlength={length}, which a module must not exceed"
        if length and (is_beyond := sizes.assumed("bins", lambda: TraceError(message))):
            check(value_of(np.any(x >= length)), is_beyond)
        else:
            length = sizes.as_length(np.max(x, initial=length - 1) + 1)
    return _totals(x, weights, length, dtype)


def _outer_edges(a: TracedArray, limits: Limits) -> tuple[Any, Any]:
    first: Any
    last: Any
    if limits is None and isinstance(a.size, hlo.Dim):
        has_any = sizes.as_number(a.size) > 0
        first = np.where(has_any, a.min(initial=hlo.highest(a.dtype)), 0)[()]
        last = np.where(has_any, a.max(initial=hlo.lowest(a.dtype)), 1)[()]
    elif limits is None:
        first, last = (a.min(), a.max()) if a.size else (0, 1)
    else:
        first, last = limits
        raise_if(first > last, "max must be larger than min in range parameter.")
    raise_if(np.logical_not(np.isfinite(first) & np.isfinite(last)), "the range is not finite")
    return first, last


def _even_edges(first: Operand, last: Operand, count: int) -> Any:
    """`np.linspace` to the last bit, since data often lie exactly on edges."""
    dtype = result_type(first, last, 0.0)
    first, last = converted(first, dtype), converted(last, dtype)
    margin = converted(first == last, dtype) * 0.5
    first, last = first - margin, last + margin
    # A product is rounded before it is subtracted. One that is added may be fused.
    edges = first - np.arange(count, dtype=dtype) * ((first - last) / count)
    return np.concatenate([edges, last[None]])


def _edges(a: TracedArray, bins: Any, limits: Limits, in_dtype_of_data: bool) -> TracedArray:
    if isinstance(bins, str):
        raise UnsupportedError(
            f"bins={bins!r} makes the number of bins depend on traced values. "
            "Pass a number of bins, or their edges."
        )
    if len(shape_of(bins)) > 1:
        raise ValueError("`bins` must be 1d, when an array")
    if shape_of(bins):
        edges = as_array(bins)
        given: Any = edges if known(bins) is None else known(bins)
        raise_if(given[:-1] > given[1:], "`bins` must increase monotonically, when an array")
        return edges
    count = operator.index(bins)
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    first, last = _outer_edges(a, limits)
    edges = _even_edges(first, last, count)
    if in_dtype_of_data:
        edges = converted(edges, np.result_type(result_type(first, last, a), 0.0))
        message = f"Too many bins for data range. Cannot create {count} finite-sized bins."
        raise_if(edges[:-1] >= edges[1:], message)
    return edges


def _bin_of(x: TracedArray, edges: AnyArray) -> AnyArray:
    """The last bin includes its end. What is in no bin gets -1 or the number of bins."""
    found = searchsorted(edges, x, "right") - 1
    return np.where(x == edges[-1], len(edges) - 2, found)


def _even_bin_of(x: TracedArray, edges: AnyArray) -> AnyArray:
    """`_bin_of` without a search: rounding leaves an estimate off by one at most."""
    count, x = len(edges) - 1, converted(x, edges.dtype)
    first, last = converted(edges[0], float), converted(edges[-1], float)
    guess = np.minimum(np.fmax((x - first) / (last - first) * count, 0), count - 1).astype(np.intp)
    found = guess - (x < gather_last(edges, guess)) + (x >= gather_last(edges, guess + 1))
    return np.where((x >= first) & (x <= last), np.minimum(found, count - 1), -1)


def _samples(a: Operand, weights: Operand | None) -> TracedArray:
    if weights is not None and shape_of(weights) != shape_of(a):
        raise ValueError("weights should have the same shape as a.")
    return converted(a, np.uint8) if dtype_of(a) == hlo.BOOL else as_array(a)


@implements(np.histogram_bin_edges)
def _histogram_bin_edges(
    a: Operand, bins: Operand = 10, range: Limits = None, weights: Operand | None = None
) -> TracedArray:
    return _edges(_samples(a, weights), bins, range, in_dtype_of_data=True)


@implements(np.histogram)
def _histogram(
    a: Operand,
    bins: Operand = 10,
    range: Limits = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> Any:
    a = _samples(a, weights)
    edges = _edges(a, bins, range, in_dtype_of_data=True)
    positions = _bin_of(a, edges) if shape_of(bins) else _even_bin_of(a, edges)
    dtype = np.dtype(np.intp) if weights is None else dtype_of(weights)
    wide = np.result_type(dtype, float if hlo.is_inexact(dtype) else dtype, np.uint8)
    counts = converted(_totals(positions, weights, len(edges) - 1, wide), dtype)
    if static(density):
        return counts / converted(edges[1:] - edges[:-1], float) / counts.sum(), edges
    return counts, edges


@implements(np.histogramdd)
def _histogramdd(
    sample: Operand,
    bins: Any = 10,
    range: Sequence[Limits] | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> Any:
    is_table = isinstance(sample, np.ndarray) and sample.ndim == 2
    sample = as_array(sample)
    if sample.ndim > 2:
        raise ValueError(f"the sample must have one or two axes, not the shape {sample.shape}")
    columns = list(sample.T if is_table else sample if sample.ndim == 2 else sample.reshape(1, -1))
    all_bins = list(bins) if _is_sequence(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else list(range)
    if not len(all_bins) == len(ranges) == len(columns):
        raise ValueError("bins and range must have one entry for each dimension of the sample.")
    edges = [
        _edges(_samples(x, weights), count, limits, in_dtype_of_data=False)
        for x, count, limits in zip(columns, all_bins, ranges, strict=True)
    ]
    shape = tuple(len(e) - 1 for e in edges)
    flat: Any = 0
    for x, own_edges, length in zip(columns, edges, shape, strict=True):
        position = _bin_of(x, own_edges)
        is_outside = (flat < 0) | (position < 0) | (position >= length)
        flat = np.where(is_outside, -1, flat * length + position)
    counts = _totals(flat, weights, math.prod(shape), float).reshape(shape)
    if static(density):
        counts = counts / counts.sum()
        for axis, own in enumerate(edges):
            counts = counts / (own[1:] - own[:-1]).reshape(-1, *[1] * (len(shape) - axis - 1))
    return counts, edges


def _is_sequence(bins: Any) -> bool:
    return isinstance(bins, list | tuple | builtins.range) or bool(shape_of(bins))


@implements(np.histogram2d)
def _histogram2d(
    x: AnyArray,
    y: AnyArray,
    bins: Any = 10,
    range: Sequence[Limits] | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> Any:
    if len(x) != len(y):
        raise ValueError("x and y must have the same length.")
    if _is_sequence(bins) and len(bins) not in (1, 2):
        bins = [bins, bins]
    counts, edges = _histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
