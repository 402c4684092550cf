"""`np.take`, `np.put`, `np.choose`, `np.compress` and their kin, and conversions of indices."""

import math
from typing import Any, Literal

import numpy as np

from zymase import hlo
from zymase.numpy_ops.common.arguments import arange_of, axis_index, into_out, require
from zymase.numpy_ops.common.dummies import as_shape, tiny_dummy
from zymase.numpy_ops.common.selection import along
from zymase.numpy_ops.creation import copyto
from zymase.numpy_ops.manipulation.conversion import array
from zymase.numpy_ops.manipulation.repeating import resize
from zymase.numpy_ops.manipulation.reshaping import broadcast_arrays, dense_order, on_axis, ravel
from zymase.tracing import (
    Layout,
    TracedArray,
    as_array,
    assign,
    destination,
    dtype_of,
    implements,
    is_traced,
    result_type,
    shape_of,
    sizes,
    traced_call,
)
from zymase.tracing.arrays.annotations import AnyArray, Operand, Operands, Out, ShapeLike


def _as_indices(indices: Operand) -> AnyArray:
    if is_traced(indices):
        indices = as_array(indices)
    elif not isinstance(indices, np.ndarray):
        return np.asarray(indices, hlo.INDEX)
    return indices.astype(hlo.INDEX, casting="same_kind")


def _in_mode(indices: Operand, size: int, mode: Any) -> AnyArray:
    """Bring indices into range as a `mode=` argument says."""
    np.take([0], 0, mode=mode)  # NumPy's own error
    indices = _as_indices(indices)
    if size and mode in ("wrap", 1):
        return indices % size
    return np.clip(indices, 0, size - 1) if size and mode in ("clip", 0) else indices


@implements(np.take, np.ndarray.take)
def take(
    a: Operand, indices: Operand, axis: int | None = None, out: Out = None, mode: str = "raise"
) -> Any:
    a, axis = on_axis(a, axis)
    return into_out(a[along(axis, _in_mode(indices, a.shape[axis], mode))].copy(), out, "unsafe")


def _index_along(arr: TracedArray, indices: Operand, axis: int | None) -> tuple[Any, ...]:
    if not hlo.is_integer(dtype_of(indices)):
        raise IndexError("`indices` must be an integer array")
    if len(shape_of(indices)) != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    ranks = (np.arange(n) if type(n) is int else arange_of(n) for n in arr.shape)
    key = [x.reshape(hlo.resized((1,) * arr.ndim, n, x.size)) for n, x in enumerate(ranks)]
    key[axis_index(axis or 0, arr.ndim)] = indices
    return tuple(key)


@implements(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Any:
    a = ravel(arr) if axis is None else as_array(arr)
    return a[_index_along(a, indices, axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: AnyArray, indices: Operand, values: Operand, axis: int | None) -> None:
    a = ravel(destination(arr)) if axis is None else destination(arr)
    a[_index_along(a, indices, axis)] = values


@implements(np.put, np.ndarray.put)
def put(a: AnyArray, ind: Operand, v: Operand, mode: str = "raise") -> None:
    flat = destination(a).flatten()
    indices, values = _in_mode(ind, a.size, mode).ravel(), array(v, a.dtype)
    if values.size:
        flat[indices] = resize(values, indices.size)
        assign(a, flat.reshape(a.shape))


def _flat_mask(mask: Operand, a: TracedArray, name: str) -> TracedArray:
    if math.prod(shape_of(mask)) != a.size:
        raise ValueError(f"{name}: mask and data must be the same size")
    return ravel(array(mask, bool))


def _cast_safely(values: Operand, dtype: hlo.DType) -> TracedArray:
    if isinstance(values, np.ndarray):
        return ravel(as_array(values).astype(dtype, casting="safe"))
    return ravel(array(values, dtype))


@implements(np.putmask)
def putmask(a: AnyArray, /, mask: Operand, values: Operand) -> None:
    mask, values = _flat_mask(mask, destination(a), "putmask"), _cast_safely(values, a.dtype)
    if values.size:
        copyto(a, resize(values, a.shape), where=mask.reshape(a.shape))


@implements(np.place)
def place(arr: AnyArray, mask: Operand, vals: Operand) -> None:
    mask, values = _flat_mask(mask, destination(arr), "place"), _cast_safely(vals, arr.dtype)
    if not values.size:
        return require(~mask, ValueError, "Cannot insert from an empty array!")
    spread = take(values, np.cumsum(mask) - 1, mode="wrap")
    copyto(arr, spread.reshape(arr.shape), where=mask.reshape(arr.shape))


@implements(np.choose)
def choose(a: Operand, choices: Operands, out: Out = None, mode: str = "raise") -> Any:
    choices = list(choices)
    dtype, count = result_type(*choices), len(choices)
    index = _in_mode(a, count, mode)
    index, *options = broadcast_arrays(index, *(array(c, dtype) for c in choices))
    if mode in ("raise", 2):
        require((index >= 0) & (index < count), ValueError, "invalid entry in choice array")
    result = options[0][()]
    for number, option in enumerate(options[1:], 1):
        result = np.where(np.equal(index, number), option, result)[()]
    return into_out(result.copy(), out, "unsafe")


@implements(np.ndarray.choose)
def choose_method(a: Operand, *choices: Any, **options: Any) -> Any:
    return choose(a, choices[0] if len(choices) == 1 else choices, **options)


@implements(np.compress)
def compress(condition: Operand, a: Operand, axis: int | None = None, out: Out = None) -> Any:
    if len(shape_of(condition)) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, traced_call(np.flatnonzero, condition), axis, out)


@implements(np.ndarray.compress)
def compress_method(
    a: Operand, condition: Operand, axis: int | None = None, out: Out = None
) -> Any:
    return compress(condition, a, axis, out)


@implements(np.extract)
def extract(condition: Operand, arr: Operand) -> Any:
    return ravel(arr)[traced_call(np.flatnonzero, condition)]


@implements(np.unravel_index)
def unravel_index(
    indices: Operand, shape: ShapeLike, order: Literal["C", "F"] = "C"
) -> tuple[Any, ...]:
    shape = sizes.as_lengths(shape)
    np.unravel_index(tiny_dummy(indices), [min(hlo.dims.highest(n), 2) for n in shape], order)
    rest, size = _as_indices(indices)[()], math.prod(shape)
    message = f"index is out of bounds for array with size {size}"
    require((rest >= 0) & (rest < size), ValueError, message)
    strides = Layout.dense(shape, 1, dense_order(len(shape), order)).strides
    return tuple(rest // stride % n for stride, n in zip(strides, shape, strict=True))


@implements(np.ravel_multi_index)
def ravel_multi_index(
    multi_index: Operands, dims: ShapeLike, mode: Any = "raise", order: Literal["C", "F"] = "C"
) -> Any:
    indices, dims = list(multi_index), as_shape(dims)
    np.ravel_multi_index([tiny_dummy(index) for index in indices], dims, mode, order)
    modes = mode if isinstance(mode, tuple | list) else [mode] * len(dims)
    flat: Any = 0
    for axis in dense_order(len(dims), order):
        size = dims[axis]
        index = as_array(_in_mode(indices[axis], size, modes[axis]))
        require((index >= 0) & (index < size), ValueError, "invalid entry in coordinates array")
        flat = flat * size + index
    return flat


@implements(np.ix_)
def ix_(*args: Operand) -> tuple[Any, ...]:
    if any(len(shape_of(x)) != 1 for x in args):
        raise ValueError("Cross index must be 1 dimensional")
    grids = []
    for axis, x in enumerate(args):
        x = traced_call(np.flatnonzero if dtype_of(x) == hlo.BOOL else np.asarray, x)
        grids.append(x[tuple(slice(None) if n == axis else None for n in range(len(args)))])
    return tuple(grids)
