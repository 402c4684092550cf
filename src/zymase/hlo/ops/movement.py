"""Ops that move elements without computing on them. One that would change nothing is skipped."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from zymase.hlo.attributes import GatherDims, ScatterDims
from zymase.hlo.builder import Region, emit
from zymase.hlo.dims import Dim, estimate, is_variable, lowest, maximum
from zymase.hlo.graph import Op, Operand, Value
from zymase.hlo.ops.elementwise import constant, convert, full
from zymase.hlo.types import INDEX, Shape, TensorType

_T = TypeVar("_T")
PAD_KEYS = ("edge_padding_low", "edge_padding_high", "interior_padding")
SLICE_KEYS = ("start_indices", "limit_indices", "strides")


def _ints(numbers: Iterable[int]) -> Shape:
    return tuple([n if isinstance(n, Dim) else int(n) for n in numbers])


def _shaped(x: Value, shape: Iterable[int]) -> list[TensorType]:
    return [TensorType(_ints(shape), x.dtype)]


def as_scalar(x: Operand, like: Value) -> Value:
    return x if isinstance(x, Value) else constant(x, like.dtype)


def scalar_type(x: Value) -> TensorType:
    return TensorType((), x.dtype)


def other_axes(rank: int, *taken: Iterable[int]) -> Shape:
    """The axes below `rank` that none of `taken` holds, in order."""
    used = {axis for axes in taken for axis in axes}
    return tuple(axis for axis in range(rank) if axis not in used)


def resized(items: tuple[_T, ...], axis: int, *new: _T) -> tuple[_T, ...]:
    """A shape or a window, with any number of `new` entries in the place of one axis."""
    return (*items[:axis], *new, *items[axis + 1 :])


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, length in enumerate(shape) if length != 1]


def kept_axes(old: Shape, new: Shape) -> dict[int, int] | None:
    """Where each long axis goes, if a reshape only adds and drops axes of length 1."""
    if [n for n in old if n != 1] != [n for n in new if n != 1]:
        return None
    return dict(zip(long_axes(old), long_axes(new), strict=True))


def is_small_part(part_size: int, size: int) -> bool:
    """Whether moving just a part of an array is faster than a fused pass over all of it."""
    return 0 < 8 * estimate(part_size) <= estimate(size)


def inverse_permutation(permutation: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = _ints(shape)
    size = math.prod(shape)  # Variable sizes may be equal although they look different.
    assert size == x.size or is_variable([size, x.size]), f"cannot reshape {x.type} to {shape}"
    return x if shape == x.shape else emit("reshape", [x], _shaped(x, shape)).result


def transpose(x: Value, permutation: Iterable[int]) -> Value:
    permutation = _ints(permutation)
    if permutation == tuple(range(x.ndim)):
        return x
    types = _shaped(x, (x.shape[axis] for axis in permutation))
    return emit("transpose", [x], types, {"permutation": permutation}).result


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, order)


def broadcast_in_dim(x: Value, shape: Iterable[int], dimensions: Iterable[int]) -> Value:
    shape, dimensions = _ints(shape), _ints(dimensions)
    if shape == x.shape and dimensions == tuple(range(x.ndim)):
        return x
    attrs = {"broadcast_dimensions": dimensions}
    return emit("broadcast_in_dim", [x], _shaped(x, shape), attrs).result


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    """Broadcast as NumPy does, with the last axes aligned."""
    return broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))


def _count(start: int, limit: int, stride: int) -> int:
    if not is_variable([start, limit]):
        return len(range(start, limit, stride))
    return limit - start if stride == 1 else maximum(limit - start + stride - 1, 0) // stride


def slice_(
    x: Value, starts: Iterable[int], limits: Iterable[int], strides: Iterable[int] | None = None
) -> Value:
    starts, limits = _ints(starts), _ints(limits)
    strides = (1,) * x.ndim if strides is None else _ints(strides)
    shape = tuple(map(_count, starts, limits, strides))
    if shape == x.shape:
        return x
    attrs = {"start_indices": starts, "limit_indices": limits, "strides": strides}
    return emit("slice", [x], _shaped(x, shape), attrs).result


def slice_axis(x: Value, axis: int, start: int, limit: int, stride: int = 1) -> Value:
    starts, limits, strides = [0] * x.ndim, list(x.shape), [1] * x.ndim
    starts[axis], limits[axis], strides[axis] = start, limit, stride
    return slice_(x, starts, limits, strides)


def reverse(x: Value, dimensions: Iterable[int]) -> Value:
    dimensions = _ints(axis for axis in dimensions if x.shape[axis] not in (0, 1))
    return emit("reverse", [x], [x.type], {"dimensions": dimensions}).result if dimensions else x


def pad(
    x: Value,
    fill: Operand,
    low: Iterable[int],
    high: Iterable[int],
    interior: Iterable[int] | None = None,
) -> Value:
    low, high = _ints(low), _ints(high)
    interior = (0,) * x.ndim if interior is None else _ints(interior)
    if not any(low + high + interior):
        return x
    shape = (
        before + n + (gap and maximum(n - 1, 0) * gap) + after
        for n, before, after, gap in zip(x.shape, low, high, interior, strict=True)
    )
    attrs = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": interior}
    return emit("pad", [x, as_scalar(fill, x)], _shaped(x, shape), attrs).result


def edge_padding(op: Op) -> tuple[Shape, Shape] | None:
    """The widths before and after each axis, for a `pad` that neither crops nor adds gaps."""
    low, high, gaps = (op.attrs[key] for key in PAD_KEYS)
    return None if any(gaps) or any(lowest(n) < 0 for n in low + high) else (low, high)


def concatenate(parts: Sequence[Value], dimension: int) -> Value:
    first, *rest = parts  # MLIR aborts the process on an empty list.
    if not rest:
        return first
    axis = int(dimension) % first.ndim
    shape = resized(first.shape, axis, sum(part.shape[axis] for part in parts))
    return emit("concatenate", parts, _shaped(first, shape), {"dimension": axis}).result


def _start_indices(starts: Sequence[Value | int]) -> list[Value]:
    dtypes = {start.dtype for start in starts if isinstance(start, Value)}
    dtype = dtypes.pop() if len(dtypes) == 1 else INDEX
    if not all(isinstance(start, Value) or start == 0 for start in starts):
        dtype = INDEX
    return [convert(s, dtype) if isinstance(s, Value) else constant(s, dtype) for s in starts]


def dynamic_slice(x: Value, starts: Sequence[Value | int], sizes: Iterable[int]) -> Value:
    sizes = _ints(sizes)
    if sizes == x.shape:
        return x
    operands = [x, *_start_indices(starts)]
    return emit("dynamic_slice", operands, _shaped(x, sizes), {"slice_sizes": sizes}).result


def dynamic_slice_axis(x: Value, axis: int, start: Value, length: int) -> Value:
    starts = [start if each == axis else 0 for each in range(x.ndim)]
    return dynamic_slice(x, starts, resized(x.shape, axis, length))


def dynamic_index(x: Value, index: Value, axis: int = 0) -> Value:
    """`x` at a scalar index along one axis, which is dropped."""
    axis %= x.ndim
    return reshape(dynamic_slice_axis(x, axis, index, 1), resized(x.shape, axis))


def dynamic_update_index(x: Value, index: Value, row: Value) -> Value:
    """`x` after `x[index] = row`."""
    return dynamic_update_slice(x, reshape(row, (1, *row.shape)), [index, *[0] * row.ndim])


def blank_stack(like: Value | TensorType, height: int) -> Value:
    return full((height, *like.shape), 0, like.dtype)


def with_rows(stacks: Sequence[Value], index: Value, rows: Sequence[Value]) -> list[Value]:
    """Each stack after `stack[index] = row`."""
    return [dynamic_update_index(x, index, row) for x, row in zip(stacks, rows, strict=True)]


def dynamic_update_slice(x: Value, update: Value, starts: Sequence[Value | int]) -> Value:
    if update.shape == x.shape:
        return update
    return emit("dynamic_update_slice", [x, update, *_start_indices(starts)], [x.type]).result


def gather(x: Value, indices: Value, dims: GatherDims, slice_sizes: Iterable[int]) -> Value:
    slice_sizes = _ints(slice_sizes)
    kept = other_axes(x.ndim, dims.collapsed_slice_dims, dims.operand_batching_dims)
    shape = [n for axis, n in enumerate(indices.shape) if axis != dims.index_vector_dim]
    for position, axis in zip(dims.offset_dims, kept, strict=True):
        shape.insert(position, slice_sizes[axis])
    attrs = {"dimension_numbers": dims, "slice_sizes": slice_sizes}
    return emit("gather", [x, indices], _shaped(x, shape), attrs).result


def scatter(
    x: Value,
    indices: Value,
    updates: Value,
    dims: ScatterDims,
    combine: Callable[[Value, Value], Value],
    *,
    unique_indices: bool = False,
) -> Value:
    """Scatter into one operand. `combine(old, update)` gives the new element."""
    body = Region([scalar_type(x)] * 2, lambda old, update: [combine(old, update)])
    attrs = {"scatter_dimension_numbers": dims, "unique_indices": unique_indices}
    return emit("scatter", [x, indices, updates], [x.type], attrs, [body]).result
