"""For each op, the axes along which a part of its result needs only a part of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from zymase import hlo
from zymase.hlo import Op, Value

Part = int | str | None
"""What one block has of an array: a slice along this axis, a partial result that is to be combined
by this op, or the whole."""


class Link(NamedTuple):
    operands: tuple[Part, ...]
    result: int | str


def links(op: Op) -> list[Link]:
    """From the outermost axis of the result."""
    if len(op.results) != 1 or op.has_effect:
        return []

    def is_long(x: Value, part: Part) -> bool:
        return not isinstance(part, int) or x.shape[part] > 1

    return [
        link
        for link in _links(op)
        if is_long(op.result, link.result) and all(map(is_long, op.operands, link.operands))
    ]


def _links(op: Op) -> Iterator[Link]:
    attrs, shape = op.attrs, op.result.shape
    match op.kind:
        case "broadcast_in_dim":
            dims, old = attrs["broadcast_dimensions"], op.operands[0].shape
            own = {axis: i for i, axis in enumerate(dims) if old[i] > 1}
            yield from (Link((own.get(axis),), axis) for axis in range(len(shape)))
        case "transpose":
            yield from (Link((old,), axis) for axis, old in enumerate(attrs["permutation"]))
        case "reshape":
            old = op.operands[0].shape
            starts = {math.prod(old[:i]): i for i in hlo.long_axes(old)}
            for axis, n in enumerate(shape):
                i = starts.get(math.prod(shape[:axis]))
                if i is not None and max(n, old[i]) % min(n, old[i]) == 0:
                    yield Link((i,), axis)
        case "reduce":
            kept = hlo.other_axes(op.operands[0].ndim, attrs["dimensions"])
            yield from (Link((old, None), axis) for axis, old in enumerate(kept))
            combiner = hlo.combiner_of(op.regions[0])
            if combiner in _IDEMPOTENT or (combiner == "add" and op.operands[1].splat == 0):
                yield from (Link((old, None), combiner) for old in attrs["dimensions"])
        case "dot_general":
            yield from _of_a_product(op)
        case "convolution":
            dims = attrs["dimension_numbers"]
            if attrs["batch_group_count"] == 1:
                yield Link((dims.input_batch_dimension, None), dims.output_batch_dimension)
            if attrs["feature_group_count"] == 1:
                yield Link(
                    (dims.input_feature_dimension, dims.kernel_input_feature_dimension), "add"
                )
        case "gather":
            window, _, batching, own, _, vector = attrs["dimension_numbers"]
            for i, axis in enumerate(hlo.other_axes(len(shape), window)):
                i += i >= vector
                yield Link((batching[own.index(i)] if i in own else None, i), axis)
        case "scatter":
            window, _, batching, own, _, vector = attrs["scatter_dimension_numbers"]
            points = hlo.other_axes(op.operands[2].ndim, window)
            for axis, i in zip(batching, own, strict=True):
                yield Link((axis, i, points[i - (i > vector)]), axis)
        case _:
            for axis in range(len(shape)):
                if _leaves_alone(op, axis):
                    yield Link(tuple(axis if x.ndim else None for x in op.operands), axis)


_IDEMPOTENT = ("maximum", "minimum", "and", "or")


def _of_a_product(op: Op) -> Iterator[Link]:
    left_batch, right_batch, left_summed, right_summed = op.attrs["dot_dimension_numbers"]
    left, right = op.operands
    pairs: list[tuple[Part, Part]] = [*zip(left_batch, right_batch, strict=True)]
    pairs += [(i, None) for i in hlo.other_axes(left.ndim, left_batch, left_summed)]
    pairs += [(None, i) for i in hlo.other_axes(right.ndim, right_batch, right_summed)]
    yield from (Link(pair, axis) for axis, pair in enumerate(pairs))
    yield from (Link(pair, "add") for pair in zip(left_summed, right_summed, strict=True))


def _leaves_alone(op: Op, axis: int) -> bool:
    attrs, length = op.attrs, op.result.shape[axis]
    if any(x.ndim and (x.ndim != op.result.ndim or x.shape[axis] != length) for x in op.operands):
        return False
    match op.kind:
        case "constant":
            return op.result.splat is not None
        case "reverse":
            return axis not in attrs["dimensions"]
        case "pad":
            return not any(attrs[key][axis] for key in hlo.PAD_KEYS)
        case "reduce_window" | "select_and_scatter":
            return attrs["window_dimensions"][axis] == 1 and not any(attrs["padding"][axis])
    others = ("iota", "slice", "concatenate", "dynamic_slice", "dynamic_update_slice")
    return op.kind in hlo.ELEMENTWISE or op.kind in others


def emit_part(
    op: Op, link: Link, operands: Sequence[Value], length: int, start: Callable[[], Value]
) -> Value:
    """The op on parts of its operands. Its result has `length` places from `start()`."""
    if isinstance(axis := link.result, str):
        return hlo.copy(op, operands).result
    tensor = op.result.type._replace(shape=hlo.resized(op.result.shape, axis, length))
    if op.kind == "constant":
        return hlo.full(tensor.shape, op.result.splat, tensor.dtype)
    if op.kind == "iota" and op.attrs["iota_dimension"] == axis:
        places = hlo.iota(tensor.shape, axis) + hlo.broadcast_to(start(), tensor.shape)
        return hlo.convert(places, tensor.dtype)
    key = {"slice": "limit_indices", "dynamic_slice": "slice_sizes"}.get(op.kind)
    changed = {key: hlo.resized(tuple(op.attrs[key]), axis, length)} if key else {}
    return hlo.copy(op, operands, [tensor], None, **changed).result
