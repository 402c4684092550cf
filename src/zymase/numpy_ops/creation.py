"""New arrays from traced values: `np.full`, the `*_like` functions, ranges and grids."""

import operator
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Shape
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import mask_of, require
from zymase.numpy_ops.common.dummies import as_shape, zero_like
from zymase.numpy_ops.common.traced_slices import fixed_distance
from zymase.numpy_ops.manipulation.conversion import asarray, device_dtype, require_cpu
from zymase.numpy_ops.manipulation.reshaping import (
    axes_in_order,
    dense_order,
    kept_order,
    order_letter,
)
from zymase.tracing import (
    HostNumber,
    TracedArray,
    as_array,
    assign,
    destination,
    dtype_of,
    implements,
    is_unknown,
    is_weak,
    known_array,
    leave_out,
    new_array,
    result_type,
    shape_of,
    static,
    traced_call,
    value_of,
)
from zymase.tracing.arrays.annotations import Casting, DTypeArg, Operand, Order, ShapeLike
from zymase.tracing.arrays.host_numbers import host_result
from zymase.tracing.arrays.operands import fitted
from zymase.tracing.arrays.scalars import check_storable


def _filled(shape: Shape, order: Shape, fill_value: Operand, dtype: DTypeArg) -> TracedArray:
    """Its contents stay known if `fill_value` is."""
    memory = np.zeros([shape[axis] for axis in order], device_dtype(dtype))
    result = known_array(memory.transpose(hlo.inverse_permutation(order)))
    if type(fill_value) is not int or fill_value:
        traced_call(np.copyto, result, fill_value, casting="unsafe")
    return result


@implements(np.full)
def full(
    shape: ShapeLike,
    fill_value: Operand,
    dtype: DTypeArg = None,
    order: Any = "C",
    *,
    device: Any = None,
    like: object = None,
) -> TracedArray:
    np.empty(0, order=order, device=device)  # NumPy's own errors
    shape = as_shape(shape)
    dtype = dtype_of(fill_value) if dtype is None else dtype
    return _filled(shape, dense_order(len(shape), order), fill_value, dtype)


@implements(np.full_like)
def full_like(
    a: Operand,
    fill_value: Operand,
    dtype: DTypeArg = None,
    order: Order = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: object = None,
) -> TracedArray:
    require_cpu(device)
    a = as_array(a)
    shape = a.shape if shape is None else as_shape(shape)
    dtype, letter = a.dtype if dtype is None else dtype, order_letter(order or "K")
    if len(shape) == a.ndim:
        return _filled(shape, axes_in_order(a, letter), fill_value, dtype)
    return full(shape, fill_value, dtype, {"A": kept_order(a), "K": "C"}.get(letter, letter))


@variants(np.zeros_like, np.empty_like, given=0)
@variants(np.ones_like, given=1)
def _constant_like(fill_value: int, /, a: Operand, *args: Any, **kwargs: Any) -> TracedArray:
    return full_like(a, fill_value, *args, **kwargs)


@implements(np.copyto)
def copyto(
    dst: Operand, src: Operand, casting: Casting = "same_kind", where: Operand = True
) -> None:
    target = destination(dst)
    if casting != "unsafe":  # NumPy's own error
        zero = zero_like(src) if is_weak(src) else np.zeros((), dtype_of(src))
        np.copyto(np.empty((), target.dtype), zero, casting)
    is_cast = is_weak(src) and isinstance(src, float) and hlo.is_integer(target.dtype)
    new = fitted(value_of(src) if is_cast else src, target.shape, target.dtype)
    mask = mask_of(where, target.shape)
    assign(target, new if mask is None else hlo.select(mask, new, target._read()))


@implements(np.ndarray.fill)
def fill(a: TracedArray, value: Operand, /) -> None:
    if shape_of(value):
        raise ValueError("setting an array element with a sequence.")
    if isinstance(value, np.generic):
        check_storable(value, a.dtype, as_element=True)
    assign(a, value)


@implements(np.arange)
def arange(
    start: Operand = 0,
    stop: Operand | None = None,
    step: Operand = 1,
    dtype: DTypeArg = None,
    *,
    device: object = None,
) -> Any:
    """Integers from a traced start, as in `np.arange(i, i + n)`."""
    ends, step = (0, start) if stop is None else (start, stop), static(step, "a step")
    distance = None
    if all(hlo.is_integer(dtype_of(x)) for x in (*ends, step)):
        if any(map(is_unknown, ends)):
            distance = fixed_distance(*ends)
        else:
            numbers = [x if type(x) is HostNumber else static(x) for x in ends]
            distance = host_result(lambda a, b: int(b) - int(a), numbers, pinned=True)
    if distance is None:
        fixed = static(ends, "an end of np.arange, which sets its length")
        return traced_call(np.arange, *fixed, step, dtype, device=device)
    steps = traced_call(np.arange, 0, distance, step, device=device)
    return (steps + ends[0]).astype(steps.dtype if dtype is None else dtype)


@implements(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeArg = None,
    axis: int = 0,
    *,
    device: object = None,
) -> Any:
    require_cpu(device)
    count, inexact = operator.index(num), result_type(start, stop, 0.0)
    if count < 0:
        raise ValueError(f"Number of samples, {count}, must be non-negative.")
    first, last = asarray(start, inexact), asarray(stop, inexact)
    gap, gaps = last - first, count - 1 if endpoint else count
    step = gap / gaps if gaps > 0 else gap
    counts = new_array(hlo.convert(hlo.iota((count, *[1] * gap.ndim), 0), inexact))
    points = counts * step + first
    if endpoint and count > 1:
        points[-1] = last
    if dtype is not None:
        points = (np.floor(points) if hlo.is_integer(np.dtype(dtype)) else points).astype(dtype)
    points = np.moveaxis(points, 0, axis)
    return (points, step if gaps > 0 else np.nan) if retstep else points


@implements(np.geomspace)
def geomspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeArg = None,
    axis: int = 0,
) -> Any:
    inexact = np.result_type(dtype_of(start), dtype_of(stop), np.dtype(dtype), 0.0)
    first, last = asarray(start, inexact), asarray(stop, inexact)
    require(np.logical_and(first, last), ValueError, "Geometric sequence cannot include zero")
    sign = np.sign(first)  # Turned to the positive axis, a sequence has real logarithms.
    points = np.logspace(np.log10(first / sign), np.log10(last / sign), num, endpoint) * sign
    points[:1] = first
    if endpoint and len(points) > 1:
        points[-1] = last
    return np.moveaxis(points, 0, axis).astype(inexact if dtype is None else dtype)


@implements(type(np.mgrid).__getitem__)
def grid(self: Any, key: Any) -> Any:
    """`np.mgrid` and `np.ogrid`. A traced bound needs a count, as in `0:width:50j`."""

    def points(entry: slice) -> Any:
        start, step = 0 if entry.start is None else entry.start, static(entry.step)
        if isinstance(step, complex):
            return traced_call(np.linspace, start, entry.stop, int(abs(step)))
        return traced_call(np.arange, start, entry.stop, 1 if step is None else step)

    if type(key) is slice:
        return points(key)
    axes = list(map(points, key))
    axes = [x.astype(result_type(*axes)) for x in axes]
    grids = np.meshgrid(*axes, sparse=self.sparse, indexing="ij")
    return tuple(grids) if self.sparse else np.stack(grids)


leave_out(
    "the size of its result would depend on their values. Pass Python numbers.",
    *(np.zeros, np.ones, np.empty, np.ndarray, np.eye, np.identity, np.indices, np.tri),
    *(np.diag_indices, np.tril_indices, np.triu_indices, np.mask_indices),
)
leave_out("np.matrix is not supported. Use arrays, and `@` for products.", np.asmatrix, np.bmat)
