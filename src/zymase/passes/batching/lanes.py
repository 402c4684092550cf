"""Operations on the lane axis, for rules."""

from collections.abc import Iterable, Sequence
from typing import Any

from zymase import hlo
from zymase.hlo import Op, Shape, TensorType, Value


def is_batched(value: Value, source: Value) -> bool:
    return value.ndim > source.ndim


def which_batched(values: Sequence[Value], sources: Sequence[Value]) -> list[bool]:
    return [is_batched(*pair) for pair in zip(values, sources, strict=True)]


def batched_type(source: Value, size: int) -> TensorType:
    return TensorType((size, *source.shape), source.dtype)


def shifted(axes: Iterable[int]) -> Shape:
    """Where the source's axes are in a batched value."""
    return tuple(axis + 1 for axis in axes)


def expand(value: Value, source: Value, size: int) -> Value:
    """The value batched, by repeating it if it was not."""
    return hlo.broadcast_to(value, (size, *source.shape))


def expand_all(values: Sequence[Value], sources: Sequence[Value], size: int) -> list[Value]:
    return [expand(*pair, size) for pair in zip(values, sources, strict=True)]


def copy_batched(op: Op, inputs: Sequence[Value], size: int, **changed_attrs: Any) -> list[Value]:
    """Emit `op` on `inputs` with every result batched."""
    types = [batched_type(result, size) for result in op.results]
    return hlo.copy(op, inputs, types, **changed_attrs).results


def copy_expanded(
    op: Op, inputs: Sequence[Value], size: int, count: int | None = None, **changed_attrs: Any
) -> list[Value] | None:
    """`copy_batched` with the first `count` operands (by default all) expanded.

    The other inputs (initial values, captures) must be the same in every lane, else gives None.
    """
    count = len(op.operands) if count is None else count
    if any(which_batched(inputs[count:], op.inputs[count:])):
        return None
    expanded = expand_all(inputs[:count], op.inputs[:count], size)
    return copy_batched(op, [*expanded, *inputs[count:]], size, **changed_attrs)


def per_lane(x: Value, shape: Shape) -> Value:
    """Broadcast one scalar for each lane to a batched shape."""
    return hlo.broadcast_in_dim(x, shape, [0])


def fold(x: Value, axis: int, groups: int = 1) -> Value:
    """Merge the lanes into the source's `axis`, ordered by group, then lane, then element."""
    size, *shape = x.shape
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    split = hlo.reshape(x, (size, *before, groups, length // groups, *after))
    return hlo.reshape(hlo.move_axis(split, 0, axis + 1), (*before, size * length, *after))


def folded_type(source: Value, axis: int, size: int) -> TensorType:
    return TensorType(hlo.resized(source.shape, axis, source.shape[axis] * size), source.dtype)


def unfold(x: Value, axis: int, size: int, groups: int = 1) -> Value:
    """The inverse of `fold`."""
    before, length, after = x.shape[:axis], x.shape[axis] // size, x.shape[axis + 1 :]
    split = hlo.reshape(x, (*before, groups, size, length // groups, *after))
    return hlo.reshape(hlo.move_axis(split, axis + 1, 0), (size, *before, length, *after))
