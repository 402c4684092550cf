"""Reductions of arrays whose length is traced."""

import functools
import inspect
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import DType
from zymase.numpy_ops.common.arguments import axes_or_all, axis_index, axis_tuple
from zymase.numpy_ops.ragged.array import (
    RaggedArray,
    broadcastable,
    conformed,
    filled,
    ragged,
    refuse,
    rule,
    unified,
    valid,
)
from zymase.tracing import TracedArray, check, new_array, static, traced_call
from zymase.tracing.arrays.annotations import AnyArray, Axes, DTypeArg, Operand
from zymase.tracing.arrays.methods import Method


class Reduction:
    """A call of a reducing function or method, taken apart."""

    def __init__(self, function: Method, *args: object, **kwargs: object) -> None:
        self.function = getattr(np, function.__name__, function)
        given = inspect.signature(self.function).bind(*args, **kwargs).arguments
        (_, self.array), *options = given.items()
        self.options = dict(options)
        if type(self.array) is not RaggedArray or self.options.get("out") is not None:
            refuse(f"be given to {function.__name__} like this")
        axis, rank = self.options.get("axis"), self.array.ndim
        self.axes = axes_or_all(axis, rank)
        self.reduced = [e if n in self.axes else None for n, e in enumerate(self.array.extents)]

    def result(self, filler: complex, function: Method | None = None, **changed: object) -> Any:
        full = (function or self.function)(filled(self.array, filler), **self.options | changed)
        return self.with_extents(full)

    def with_extents(self, full: TracedArray) -> AnyArray:
        keeps = static(self.options.get("keepdims", False))
        kept = [
            None if axis in self.axes else extent
            for axis, extent in enumerate(self.array.extents)
            if keeps or axis not in self.axes
        ]
        return ragged(full, [*[None] * (full.ndim - len(kept)), *kept])

    def counted(self) -> Any:
        """The `where=` that leaves out what does not count."""
        a = self.array
        where = broadcastable(self.options.get("where", True), a.full.shape, a.extents)
        return new_array(valid(a.full.shape, self.reduced)) & filled(where, True)

    def require_elements(self) -> None:
        name = self.function.__name__
        for extent in filter(None, self.reduced):
            message = f"zero-size array to reduction operation {name} which has no identity"
            check(hlo.eq(extent.count, 0), functools.partial(ValueError, message))


def _named(names: str) -> list[Any]:
    """NumPy's functions of these names, and the methods."""
    return [getattr(x, n) for n in names.split() for x in (np, np.ndarray) if hasattr(x, n)]


@rule(*_named("sum prod any all mean std var nansum nanprod nanmean nanstd nanvar"))
def _where(function: Method, *args: object, **kwargs: object) -> Any:
    call = Reduction(function, *args, **kwargs)
    return call.result(1, where=call.counted())


def _neutral(name: str, dtype: DType) -> Any:
    """The value that never wins in the function of this name."""
    if name.startswith("nan") and hlo.is_inexact(dtype):
        return np.nan
    return hlo.lowest(dtype) if name.endswith("max") else hlo.highest(dtype)


@rule(*_named("max min amax amin nanmax nanmin"))
def _extreme(function: Method, *args: object, **kwargs: object) -> Any:
    call = Reduction(function, *args, **kwargs)
    if call.options.get("initial") is None:
        call.require_elements()
    where = {"where": call.counted()} if "where" in call.options else {}
    return call.result(_neutral(function.__name__, call.array.dtype), **where)


@rule(np.ptp)
def _ptp(_: Method, a: RaggedArray, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _compacted(a: RaggedArray, axis: int) -> Any:
    """`a` with its elements at the front of an axis."""
    extents = [e.compacted() if e and n == axis else e for n, e in enumerate(a.extents)]
    return conformed(a, a.full.shape, extents)


@rule(*_named("argmax argmin"))
def _position(function: Method, *args: object, **kwargs: object) -> Any:
    call = Reduction(function, *args, **kwargs)
    call.require_elements()
    if len(call.axes) > 1:
        if call.options.get("keepdims"):
            refuse(f"be given to {function.__name__} like this")
        return call.function(call.array.flatten())
    call.array = _compacted(call.array, call.axes[0])
    return call.result(_neutral(function.__name__, call.array.dtype))


@rule(np.count_nonzero, np.linalg.norm, np.linalg.vector_norm)
def _ignoring_zeros(function: Method, *args: object, **kwargs: object) -> Any:
    call = Reduction(function, *args, **kwargs)
    order = static(call.options.get("ord"))
    if order is not None and type(order) is not str and order < 0:
        refuse("be given to a norm of negative order")
    return call.result(0)


@rule(np.median, np.quantile, np.percentile, np.nanmedian, np.nanquantile, np.nanpercentile)
def _quantile(function: Method, *args: object, **kwargs: object) -> Any:
    call = Reduction(function, *args, **kwargs)
    if not hlo.is_inexact(call.array.dtype):
        if call.options.get("method", "linear") != "linear":
            refuse(f"be given to {function.__name__} with this method unless it holds floats")
        call.array = call.array.astype(float)
    name = function.__name__
    if name.startswith("nan"):
        return call.result(np.nan)
    over = {key: call.options[key] for key in ("axis", "keepdims") if key in call.options}
    has_nan = np.any(np.isnan(call.array), **over)
    return np.where(has_nan, np.nan, call.result(np.nan, getattr(np, f"nan{name}")))[()]


@rule(np.average)
def _average(
    function: Method,
    a: Any,
    axis: Axes = None,
    weights: Operand | None = None,
    *,
    keepdims: Any = False,
) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    rank = np.ndim(a)
    labels = range(rank) if np.ndim(weights) == rank or axis is None else axis_tuple(axis, rank)
    (a, weights), _ = unified([a, weights], [range(rank), labels], range(rank))
    if type(a) is not RaggedArray:
        return np.average(a, axis, weights, keepdims=keepdims)
    call = Reduction(np.average, a, axis, keepdims=keepdims)
    if any(extent and axis not in call.axes for axis, extent in enumerate(a.extents)):
        refuse("be given to a weighted average that keeps the traced axis", a)
    return call.result(0, weights=filled(weights, 0))


@rule(*_named("cumsum cumprod"))
def _running(
    function: Method, a: RaggedArray, axis: int | None = None, dtype: DTypeArg = None
) -> AnyArray:
    a = a.flatten() if axis is None else a
    neutral = function.__name__ == "cumprod"
    return RaggedArray(traced_call(function, filled(a, neutral), axis, dtype), a.extents)


@rule(np.sort)
def _sort(function: Method, a: RaggedArray, axis: int = -1) -> AnyArray:
    axis = axis_index(axis, a.ndim)
    a = _compacted(a, axis)
    last = np.nan if hlo.is_inexact(a.dtype) else hlo.highest(a.dtype)
    return RaggedArray(function(filled(a, last), axis), a.extents)
