"""Elementwise functions, rearrangements and products of arrays whose length is traced."""

import functools
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.numpy_ops.common.arguments import axis_index
from zymase.numpy_ops.common.dummies import dummy_of_shape
from zymase.numpy_ops.linalg import einsum
from zymase.numpy_ops.ragged.array import (
    Labels,
    RaggedArray,
    broadcastable,
    filled,
    merged,
    parts_of,
    ragged,
    refuse,
    rule,
    unified,
    valid,
)
from zymase.numpy_ops.ragged.extent import Extent
from zymase.numpy_ops.ragged.indexing import flatnonzero
from zymase.tracing import (
    TracedArray,
    assign,
    destination,
    implementation_of,
    new_array,
    shape_of,
    static,
    traced_call,
)
from zymase.tracing.arrays.annotations import Casting, DTypeArg, Operand, Operands
from zymase.tracing.arrays.methods import Method

_INPUTS: dict[Any, int] = {
    **dict.fromkeys((np.where, np.clip, np.ndarray.clip), 3),
    **dict.fromkeys((np.round, np.around, np.ndarray.round, np.angle), 2),
    **dict.fromkeys((np.isposinf, np.isneginf, np.sinc, np.ndarray.conj, np.ndarray.conjugate), 1),
    np.isclose: 5,
}
"""For elementwise functions other than ufuncs, how many arguments come before `out`."""


@rule(np.ufunc, *_INPUTS)
def _elementwise(function: Any, *args: Any, out: object = None, **kwargs: Any) -> Any:
    """What does not count is made 1, on which no function fails a check."""
    if function is np.where and len(args) == 1:
        return _nonzero(np.nonzero, *args)
    count = _INPUTS.get(function) or function.nin
    outs = [x for x in (*args[count:], *(out if type(out) is tuple else (out,))) if x is not None]
    args, operands = args[:count], [*args[:count], *kwargs.values()]

    def run(operands: Operands, **out: object) -> Any:
        fulls = [filled(x, 1) for x in operands]
        keywords = dict(zip(kwargs, fulls[len(args) :], strict=True))
        return traced_call(function, *fulls[: len(args)], **keywords, **out)

    if len(outs) > 1:
        refuse(f"be given to {function.__name__} with several outputs")
    if outs:
        full, extents = parts_of(outs[0])
        operands = [broadcastable(x, destination(full).shape, extents) for x in operands]
        result = run(operands, out=filled(outs[0], 1).copy())
        assign(full, merged(full, extents, ragged(result, extents)))
        return outs[0]
    operands, common = unified(operands)

    def with_extents(x: TracedArray) -> Any:
        return ragged(x, [common.get(axis) for axis in range(-x.ndim, 0)])

    result = run(operands)
    return tuple(map(with_extents, result)) if type(result) is tuple else with_extents(result)


@rule(np.ndarray.astype, np.astype, np.ndarray.copy, np.copy, np.real, np.imag)
@rule(np.array, np.asarray, np.asanyarray, np.float32, np.float64)
@rule(np.zeros_like, np.ones_like, np.empty_like, np.full_like)
def _same_shape(function: Method, a: Operand, *args: Any, **kwargs: Any) -> Any:
    others = [x for x in (*args, *kwargs.values()) if not isinstance(x, type)]
    if type(a) is not RaggedArray or "shape" in kwargs or any(map(shape_of, others)):
        refuse(f"be given to {function.__name__} like this")
    result = traced_call(function, a.full, *args, **kwargs)
    extents = [*[None] * (result.ndim - a.ndim), *a.extents]
    return a if result is a.full else RaggedArray(result, extents)


@rule(np.nan_to_num)
def _nan_to_num(
    function: Method, x: RaggedArray, copy: bool = True, *args: object, **kwargs: object
) -> Any:
    result = x.copy() if copy else x
    result[...] = RaggedArray(function(filled(x, 0), True, *args, **kwargs), x.extents)
    return result


@rule(np.ndarray.fill)
def _fill(_: Method, a: RaggedArray, value: Operand) -> None:
    a[...] = value


@rule(np.shape, np.ndim, np.size)
def _attribute(function: Method, a: RaggedArray, axis: int | None = None) -> Any:
    return getattr(a, function.__name__) if axis is None else a.shape[axis]


@rule(np.result_type, np.iscomplexobj, np.isrealobj, np.isscalar, np.iterable)
def _inquiry(function: Method, *args: object) -> Any:
    return traced_call(function, *(x.full if type(x) is RaggedArray else x for x in args))


@rule(np.transpose, np.ndarray.transpose, np.matrix_transpose)
@rule(np.swapaxes, np.ndarray.swapaxes, np.moveaxis)
def _permuted(function: Method, a: RaggedArray, *args: object, **kwargs: object) -> RaggedArray:
    order = function(dummy_of_shape(range(a.ndim)), *static(args), **static(kwargs)).shape
    return RaggedArray(a.full.transpose(order), [a.extents[axis] for axis in order])


@rule(np.expand_dims)
def _expand_dims(_: Method, a: RaggedArray, axis: int | Sequence[int]) -> Any:
    lengths = np.expand_dims(dummy_of_shape([0] * a.ndim), static(axis)).shape
    return a[tuple(None if n else slice(None) for n in lengths)]


@rule(np.ravel, np.ndarray.ravel, np.ndarray.flatten)
def _ravel(function: Method, a: RaggedArray) -> Any:
    """Whether NumPy's `ravel` is a view depends on the lengths. This one is a read-only copy."""
    flat = a.full.flatten()
    flat.flags.writeable = function is np.ndarray.flatten
    if a.ndim == 1:
        return RaggedArray(flat, a.extents)
    return RaggedArray(flat, [Extent(hlo.reshape(valid(a.full.shape, a.extents), flat.shape))])


@rule(np.nonzero, np.ndarray.nonzero, np.flatnonzero)
def _nonzero(function: Method, a: RaggedArray) -> Any:
    if a.ndim != 1:
        refuse(f"be given to {function.__name__} with several axes", a)
    (extent,) = a.extents
    assert extent is not None
    found = RaggedArray(new_array(extent.ranks()), flatnonzero(filled(a, 0)).extents)
    return found if function is np.flatnonzero else (found,)


@rule(np.take, np.ndarray.take, np.ix_, np.flip, np.diff, np.append)
@rule(np.atleast_1d, np.atleast_2d, np.vstack, np.hstack, np.column_stack)
def _as_for_fixed_shapes(function: Method, *args: object, **kwargs: object) -> Any:
    """These only index, and call functions that have a rule."""
    implementation = implementation_of(function)
    assert implementation is not None
    return implementation(*args, **kwargs)


@rule(np.concatenate)
def _concatenate(
    function: Method,
    arrays: Operands,
    axis: int = 0,
    *,
    dtype: DTypeArg = None,
    casting: Casting = "same_kind",
) -> Any:
    rank = np.ndim(arrays[0])
    axis = axis_index(axis, rank)
    labels = [[(n,) if a == axis else a for a in range(rank)] for n in range(len(arrays))]
    parts, common = unified(arrays, labels, range(rank))
    fulls = [parts_of(part)[0] for part in parts]
    own = [common.get((n,)) for n in range(len(arrays))]
    masks = [(e or Extent.whole(shape_of(x)[axis])).mask for e, x in zip(own, fulls, strict=True)]
    common[axis] = Extent(hlo.concatenate(masks, 0)) if any(own) else None
    joined = traced_call(function, fulls, axis, dtype=dtype, casting=casting)
    return ragged(joined, [common.get(a) for a in range(rank)])


@rule(np.outer)
def _outer(_: Method, a: Operand, b: Operand) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


def _product(
    compute: Method,
    operands: Operands,
    labels: Sequence[Labels],
    output: Labels,
    strict: Collection[Hashable] = (),
) -> Any:
    """Zeros take the place of what does not count, in every factor: 0 * inf would be NaN."""
    operands, common = unified(operands, labels, strict)
    return ragged(compute(*(filled(x, 0) for x in operands)), [common.get(name) for name in output])


@rule(np.matmul, np.dot, np.ndarray.dot, np.inner, np.vdot)
def _dot(function: Method, a: Operand, b: Operand) -> Any:
    if function is np.vdot:
        a, b = np.ravel(a), np.ravel(b)
    first, second = np.ndim(a), np.ndim(b)
    if function is not np.matmul and not (first and second):
        return np.multiply(a, b)
    stacks = function is np.matmul
    rows = [*range(2 - first, 0), "row"][: first - 1]
    columns = [*(n if stacks else (n,) for n in range(2 - second, 0)), "column"][: second - 1]
    inner = len(columns) if function is np.inner else max(second - 2, 0)
    labels = [[*rows, "k"], [*columns[:inner], "k", *columns[inner:]]]
    batch = range(2 - max(first, second), 0)
    output = [*batch, *rows[-1:], *columns[-1:]] if stacks else [*rows, *columns]
    return _product(functools.partial(traced_call, function), (a, b), labels, output, ["k"])


@rule(np.einsum)
def _einsum(function: Method, *args: object, optimize: bool | str = False) -> Any:
    operands, inputs, output = einsum.parse(args)
    if len(operands) == 1 and set(output) == set(inputs[0]):
        refuse("be viewed through np.einsum")
    return _product(lambda *xs: function(*einsum.with_operands(args, xs)), operands, inputs, output)
