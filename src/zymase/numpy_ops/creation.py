"""New arrays from traced values: `np.full`, the `*_like` functions, ranges and grids."""

import math
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.hlo import Shape
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import arange_of, mask_of, raise_if, require
from zymase.numpy_ops.common.dummies import zero_like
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
    as_python_number,
    assign,
    destination,
    dtype_of,
    fitted,
    implements,
    is_unknown,
    is_weak,
    known_array,
    leave_out,
    new_array,
    result_type,
    shape_of,
    sizes,
    static,
    traced_call,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import Casting, DTypeArg, Operand, Order, Routine, ShapeLike
from zymase.tracing.arrays.host_numbers import host_result
from zymase.tracing.arrays.scalars import check_storable


def _filled(shape: Shape, order: Shape, fill_value: Operand, dtype: DTypeArg) -> TracedArray:
    """Its contents stay known if `fill_value` is."""
    if hlo.dims.is_variable(shape):
        result = new_array(hlo.full(shape, 0, device_dtype(dtype)), order)
    else:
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
    dtype = dtype_of(fill_value) if dtype is None else dtype
    shape = sizes.as_lengths(shape, np.dtype(dtype).itemsize)
    return _filled(shape, dense_order(len(shape), order), fill_value, dtype)


@variants(np.zeros, np.empty, np.ones)
def _constant(
    function: Routine, /, shape: ShapeLike, dtype: DTypeArg = None, *args: Any, **kwargs: Any
) -> Any:
    shape = sizes.as_lengths(shape, np.dtype(dtype).itemsize)
    if not hlo.dims.is_variable(shape):  # NumPy makes it, in any dtype.
        return traced_call(function, shape, dtype, *args, **kwargs)
    return full(shape, int(function is np.ones), np.dtype(dtype), *args, **kwargs)


@variants(np.eye, given=np.equal)
@variants(np.tri, given=np.less_equal)
def _band(
    compare: np.ufunc, /, N: Any, M: Any = None, k: Any = 0, dtype: DTypeArg = float, **others: Any
) -> Any:
    rows = sizes.as_length(N, 2**10)
    columns = rows if M is None else sizes.as_length(M, 2**10)
    if not hlo.dims.is_variable([rows, columns]) and not is_unknown(k):
        function = np.eye if compare is np.equal else np.tri
        return traced_call(function, rows, columns, static(k), dtype, **others)
    band = compare(arange_of(columns) - arange_of(rows)[:, None], k)
    return band.astype(np.dtype(dtype), others.get("order", "C"))


@implements(np.identity)
def _identity(n: Any, dtype: DTypeArg = None) -> Any:
    return _band(np.equal, n, dtype=dtype)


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
    shape = a.shape if shape is None else sizes.as_lengths(shape)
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
    ends: Any = (0, start, step) if stop is None else (start, stop, step)
    first, last, stride = (x[()] if isinstance(x, np.ndarray) else x for x in ends)
    return _range(first, last, stride, dtype, device)


def _range(start: Any, stop: Any, step: Any, dtype: Any, device: Any) -> Any:
    zeros: Any = zero_like(start), zero_like(stop), zero_like(step) + 1
    dtype = np.arange(*zeros, dtype=dtype, device=device).dtype
    raise_if(step == 0, "division by zero", ZeroDivisionError)
    length = _count_of_range(start, stop, step)
    if type(length) is int and not any(isinstance(x, TracedArray) for x in (start, step)):
        steps = length - 0.5 if hlo.is_inexact(dtype_of(step + start)) else length
        return traced_call(np.arange, start, start + steps * step, step, dtype)
    # NumPy takes the difference of the first two elements as the step.
    first, second = (value_of(x, dtype) for x in (start, start + step))
    ranks = hlo.convert(hlo.iota((length,), 0), dtype)
    is_unit = type(start) is type(step) is int and (start, step) == (0, 1)
    return new_array(ranks if is_unit else ranks * (second - first) + first)


def _count_of_range(start: Any, stop: Any, step: Any) -> Any:
    numbers = (start, stop, step)
    if any(hlo.is_complex(dtype_of(x)) for x in numbers):
        raise UnsupportedError("np.arange cannot take traced complex numbers. Use np.linspace.")
    are_ints = all(dtype_of(x).kind in "iub" for x in numbers)
    if are_ints and not isinstance(step, TracedArray):
        distance = fixed_distance(start, stop) if any(map(is_unknown, numbers)) else None
        if distance is None and all(
            is_unknown(x) or type(x) is not HostNumber or sizes.is_from_lengths(x) for x in numbers
        ):
            first, last = map(sizes.visible_length, (start, stop))
            distance = None if first is None or last is None else last - first
        if distance is not None:
            covered = hlo.dims.maximum(distance if step > 0 else -distance, 0)
            return sizes.as_length((covered + abs(int(step)) - 1) // abs(int(step)))
    if not any(map(is_unknown, numbers)):
        given = [x if type(x) is HostNumber else static(x) for x in numbers]
        is_moving = type(start) is HostNumber and not sizes.is_from_lengths(start)
        count = host_result(lambda a, b, c: max(math.ceil((b - a) / c), 0), given, pinned=is_moving)
        return sizes.as_length(count)
    if are_ints:
        start, stop, step = (wrap(value_of(x, hlo.INDEX)) for x in numbers)
        return sizes.as_length(np.maximum(-((start - stop) // step), 0))
    count = np.ceil(wrap(hlo.stop_gradient(value_of((stop - start) / step, float))))
    raise_if(np.isnan(count) | (np.abs(count) >= 2**62), "np.arange cannot compute this length")
    return sizes.as_length(np.maximum(count, 0).astype(int))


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
    length, inexact = sizes.as_length(num), result_type(start, stop, 0.0)
    first, last = asarray(start, inexact), asarray(stop, inexact)
    count = sizes.as_number(length)
    gap, gaps = last - first, count - 1 if endpoint else count
    ranks = arange_of(length).reshape(length, *[1] * gap.ndim)
    step = gap / (max(gaps, 1) if type(gaps) is int else as_python_number(np.maximum(gaps, 1)))
    points = ranks.astype(inexact) * step + first
    if endpoint and type(count) is not int:
        points = np.where((ranks == gaps) & (ranks > 0), last, points)
    elif endpoint and count > 1:
        points[-1] = last
    if dtype is not None:
        points = (np.floor(points) if hlo.is_integer(np.dtype(dtype)) else points).astype(dtype)
    points = np.moveaxis(points, 0, axis)
    if retstep and type(gaps) is not int:
        return points, np.where(gaps > 0, step, np.nan)[()]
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
    *(np.ndarray, np.indices, np.diag_indices, np.tril_indices, np.triu_indices, np.mask_indices),
)
leave_out("np.matrix is not supported. Use arrays, and `@` for products.", np.asmatrix, np.bmat)
