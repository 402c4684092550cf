"""Functions of arrays of traced length that follow from simpler ones."""

import functools
import inspect
from typing import Any

import numpy as np

from zymase.numpy_ops.common.arguments import axis_index
from zymase.numpy_ops.common.selection import neighbours
from zymase.numpy_ops.ragged.array import (
    RaggedArray,
    filled,
    parts_of,
    ragged,
    refuse,
    rule,
    unified,
)
from zymase.numpy_ops.ragged.reductions import Reduction
from zymase.tracing import as_array, static, traced_call
from zymase.tracing.arrays.annotations import AnyArray, Axes, Numeric, Operand, Operands
from zymase.tracing.arrays.methods import Method

_ELEMENTWISE_IN: dict[Any, str] = {
    **dict.fromkeys((np.interp, np.polyval, np.digitize, np.i0), "x"),
    np.isin: "element",
    np.searchsorted: "v",
}


def _array(x: Operand) -> AnyArray:
    return x if type(x) is RaggedArray else as_array(x)


@rule(*_ELEMENTWISE_IN)
def _elementwise_in_one(function: Method, *args: object, **kwargs: object) -> AnyArray:
    call, name = inspect.signature(function).bind(*args, **kwargs), _ELEMENTWISE_IN[function]
    if [key for key, x in call.arguments.items() if type(x) is RaggedArray] != [name]:
        refuse(f"be given to {function.__name__} other than as `{name}`")
    extents = call.arguments[name].extents
    call.arguments[name] = filled(call.arguments[name], 1)
    return RaggedArray(traced_call(function, *call.args, **call.kwargs), extents)


@rule(np.allclose)
def _allclose(_: Method, *args: Any, **kwargs: Any) -> Any:
    return np.isclose(*args, **kwargs).all().item()


@rule(np.stack)
def _stack(_: Method, arrays: Operands, axis: int = 0) -> AnyArray:
    return np.concatenate([np.expand_dims(_array(x), axis) for x in arrays], axis)


@rule(np.reshape, np.ndarray.reshape)
def _reshape(function: Method, a: RaggedArray, *sizes: object) -> Any:
    """Only to a vector with axes of length 1 round it, as in `reshape(-1, 1)`."""
    shape = np.ravel(static(sizes)).tolist()
    if sorted(shape) != [-1, *[1] * (len(shape) - 1)]:
        refuse("be reshaped, other than as in reshape(-1, 1)", a)
    return (a if a.ndim == 1 else a.ravel())[tuple(None if n == 1 else slice(None) for n in shape)]


@rule(np.trapezoid)
def _trapezoid(
    _: Method, y: Operand, x: Operand | None = None, dx: Numeric = 1.0, axis: int = -1
) -> Any:
    if x is not None:
        dx = np.diff(_array(x), axis=-1 if np.ndim(x) == 1 else axis)
        after = np.ndim(y) - 1 - axis_index(axis, np.ndim(y)) if np.ndim(x) == 1 else 0
        dx = dx[(..., *[None] * after)]
    left, right = neighbours(_array(y), axis_index(axis, np.ndim(y)))
    return np.sum(dx * (left + right) / 2.0, axis)


@rule(np.cross)
def _cross(function: Method, a: Operand, b: Operand) -> AnyArray:
    operands, common = unified([a, b])
    if common.get(-1):
        refuse("be the vectors of np.cross")
    result = traced_call(function, *(filled(x, 0) for x in operands))
    first = -max(len(parts_of(x)[1]) for x in operands)
    return ragged(result, [common.get(first + axis) for axis in range(result.ndim)])


def _weighted(x: Operand, weights: Operand | None) -> tuple[Any, Any]:
    """The elements and weights at their full extent. What does not count weighs nothing."""
    (x, weights), _ = unified([x, np.ones_like(x, np.intp) if weights is None else weights])
    return filled(x, 0), filled(weights, 0)


@rule(np.bincount)
def _bincount(
    function: Method, x: Operand, /, weights: Operand | None = None, minlength: int = 0
) -> Any:
    counts = traced_call(function, *_weighted(x, weights), minlength)
    return counts.astype(np.intp) if weights is None else counts


@rule(np.histogram)
def _histogram(
    function: Method,
    a: Operand,
    bins: Operand = 10,
    range: Operands | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> Any:
    if range is None and np.ndim(bins) == 0:
        is_empty = np.size(a) == 0
        low, high = np.min(a, initial=np.max(filled(a, 0))), np.max(a, initial=np.min(filled(a, 0)))
        range = np.where(is_empty, 0, low)[()], np.where(is_empty, 1, high)[()]
    full, weights = _weighted(a, weights)
    return traced_call(function, full, bins, range, density, weights)


@rule(np.cov)
def _cov(
    _: Method, m: AnyArray, *, rowvar: bool = True, bias: bool = False, ddof: Numeric | None = None
) -> Any:
    if m.ndim > 2:
        raise ValueError("m has more than 2 dimensions")
    rows = m[None] if m.ndim == 1 else m if static(rowvar) else m.T
    rows = rows.astype(np.result_type(rows, np.float64))
    centred = rows - rows.mean(1, keepdims=True)
    freedom = rows.shape[1] - (int(not static(bias)) if ddof is None else ddof)
    return np.squeeze(centred @ centred.T.conj() / np.maximum(freedom, 0))


@rule("scipy.special.softmax")
def _softmax(_: Method, x: Operand, axis: Axes = None) -> Any:
    terms = np.exp(x - np.max(x, axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


@rule("scipy.special.logsumexp")
def _logsumexp(function: Method, a: AnyArray, axis: Axes = None, *, keepdims: bool = False) -> Any:
    call = Reduction(np.sum, a * 1.0, axis, keepdims=keepdims)
    return call.result(-np.inf, functools.partial(traced_call, function))


@rule(np.ufunc.outer)
def _outer(_: Method, ufunc: np.ufunc, a: Operand, b: Operand) -> Any:
    return ufunc(_array(a)[(..., *[None] * np.ndim(b))], b)
