"""`np.unique`, the operations on sets, and `np.trim_zeros`. Their lengths depend on the values."""

import math
from typing import Any

import numpy as np

from zymase import hlo
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import arange_of, axes_or_all
from zymase.numpy_ops.common.dummies import tiny_dummy
from zymase.numpy_ops.common.selection import along, gather_last
from zymase.numpy_ops.manipulation.reshaping import moveaxis
from zymase.tracing import as_array, implements, new_array, sizes, static, value_of
from zymase.tracing.arrays.annotations import Operand, Routine


def _starts_of_runs(ordered: Any, equal_nan: bool) -> Any:
    """Which of some sorted rows differ from the one before."""
    x = value_of(ordered)
    edge = hlo.resized((0,) * x.ndim, 0, 1)
    before = new_array(hlo.pad(x, 0, edge, [-n for n in edge]))
    differs = ordered != before
    if equal_nan and hlo.is_inexact(x.dtype):
        differs &= ~(np.isnan(ordered) & np.isnan(before))
    return np.any(differs, tuple(range(1, x.ndim))) | (arange_of(x.shape[0]) == 0)


@implements(np.unique)
def unique(
    ar: Operand,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,  # Without it, any order will do.
) -> Any:
    """Of equal elements, the first gets the derivative."""
    a, axis = as_array(ar), static(axis)
    np.unique(tiny_dummy(a), axis=axis)  # NumPy's own errors
    rows: Any
    order: Any
    if axis is None or a.ndim == 1:
        rows = a.flatten()
        order = np.argsort(rows) if return_index or return_inverse else None
        ordered = np.sort(rows) if order is None else gather_last(rows, order)
    else:
        rows, equal_nan = moveaxis(a, axis, 0), False
        keys = rows.reshape(rows.shape[0], math.prod(rows.shape[1:])).T[::-1]
        order = np.lexsort(keys) if len(keys) else arange_of(rows.shape[0])
        ordered = rows[order]
    is_first = _starts_of_runs(ordered, static(equal_nan))
    results = [np.moveaxis(ordered[is_first], 0, axis or 0)]
    if return_index:
        results.append(order[is_first])
    if return_inverse:
        inverse = np.zeros_like(order)
        np.add.at(inverse, order, np.cumsum(is_first) - 1)
        results.append(inverse.reshape(a.shape) if axis is None else inverse)
    if return_counts:
        starts = np.flatnonzero(is_first)
        ends = hlo.pad(value_of(starts), is_first.size, [-1], [1])
        results.append(new_array(ends) - starts)
    return tuple(results) if len(results) > 1 else results[0]


@variants(np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values)
def _named(function: Routine, x: Operand) -> Any:
    like = function(np.zeros(1))
    fields = getattr(like, "_fields", ())
    wanted = (name in fields for name in ("indices", "inverse_indices", "counts"))
    found = unique(x, *wanted, equal_nan=False)
    return type(like)(*found) if fields else found


def _as_set(x: Operand, assume_unique: bool) -> Any:
    return as_array(x).flatten() if static(assume_unique) else unique(x)


@implements(np.union1d)
def _union(ar1: Operand, ar2: Operand) -> Any:
    return unique(np.concatenate([as_array(ar1), as_array(ar2)], None))


@implements(np.intersect1d)
def _intersection(
    ar1: Operand, ar2: Operand, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    if not static(return_indices):
        both = np.sort(np.concatenate([_as_set(x, assume_unique) for x in (ar1, ar2)]))
        return both[~_starts_of_runs(both, False)]
    (a, where_a), (b, where_b) = unique(ar1, True), unique(ar2, True)
    both, places = np.concatenate([a, b]), np.concatenate([where_a, where_b])
    order = np.argsort(both)
    seconds = np.flatnonzero(~_starts_of_runs(both[order], False))
    return both[order[seconds - 1]], places[order[seconds - 1]], places[order[seconds]]


@implements(np.setdiff1d)
def _difference(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Any:
    kept = _as_set(ar1, assume_unique)
    return kept[np.isin(kept, as_array(ar2), invert=True)]


@implements(np.setxor1d)
def _symmetric_difference(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Any:
    both = np.sort(np.concatenate([_as_set(x, assume_unique) for x in (ar1, ar2)]))
    is_first = _starts_of_runs(both, False)
    return both[is_first & new_array(hlo.pad(value_of(is_first), True, [-1], [1]))]


@implements(np.trim_zeros)
def _trim_zeros(filt: Operand, trim: Any = "fb", axis: Any = None) -> Any:
    a, axis = as_array(filt), static(axis)
    np.trim_zeros(tiny_dummy(a), trim, axis)  # NumPy's own errors
    is_set, trimmed = np.not_equal(a, 0), a
    for n in axes_or_all(axis, a.ndim):
        is_used, ranks = np.any(is_set, hlo.other_axes(a.ndim, [n])), arange_of(a.shape[n])
        stop = np.max(np.where(is_used, ranks + 1, 0), initial=0)
        start = np.min(np.where(is_used, ranks, sizes.as_number(a.shape[n])), initial=2**62)
        ends = start if "f" in trim.lower() else None, stop if "b" in trim.lower() else None
        trimmed = trimmed[along(n, slice(*ends))]
    return trimmed if isinstance(filt, np.ndarray) else type(filt)(trimmed)  # type: ignore[call-arg]
