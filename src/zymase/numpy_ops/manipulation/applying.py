"""`np.apply_along_axis`, `np.fromiter` and others that run the user's code, traced at each call."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from zymase.numpy_ops.common.arguments import axis_index
from zymase.tracing import implements, is_traced, shape_of, static, traced_call
from zymase.tracing.arrays.annotations import DTypeArg, Operand


@implements(np.apply_along_axis, calls_back=True)
def apply_along_axis(
    func1d: Callable[..., Operand], axis: int, arr: Operand, *args: object, **kwargs: object
) -> Any:
    a = traced_call(np.asarray, arr)
    axis = axis_index(axis, a.ndim)
    vectors = np.moveaxis(a, axis, -1)
    lead = vectors.shape[:-1]
    if 0 in lead:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    calls = (func1d(vectors[(*index, ...)], *args, **kwargs) for index in np.ndindex(lead))
    first = traced_call(np.array, next(calls))
    rows = [first, *(np.full_like(first, result) for result in calls)]
    stacked = np.stack(rows).reshape(lead + first.shape)
    return np.moveaxis(stacked, range(len(lead), stacked.ndim), range(axis, axis + first.ndim))


@implements(np.fromiter, calls_back=True)
def fromiter(iter: Iterable[Any], dtype: DTypeArg, count: int = -1, *, like: object = None) -> Any:
    count = static(count)
    items = list(itertools.islice(iter, None if count < 0 else count))
    if len(items) < count:
        raise ValueError(
            f"iterator too short: Expected {count} but iterator had only {len(items)} items."
        )
    if not is_traced(items):
        return traced_call(np.array, np.fromiter(items, dtype))
    if len(shape_of(items)) != 1 + np.dtype(dtype).ndim:
        raise ValueError("setting an array element with a sequence.")
    return traced_call(np.array, items, np.dtype(dtype).base)
