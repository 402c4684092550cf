"""Ops that read or write at run-time indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import GatherDims, Op, ScatterDims, Shape, Value
from zymase.passes.batching.lanes import (
    copy_batched,
    expand,
    expand_all,
    is_batched,
    shifted,
    which_batched,
)
from zymase.passes.batching.registry import rule


def _with_lanes(dims: Sequence[Any], operand: bool, indices: bool) -> tuple[Any, ...]:
    """A gather's or a scatter's dimension numbers, given which of these two are batched.

    The lanes are an axis of the window if only the operand has them, of the indices if only those
    have them, and a batching dimension if both do.
    """
    window, collapsed, operand_batching, indices_batching, index_map, index_vector_dim = dims
    window = shifted(window) if indices else (0, *shifted(window))
    if operand:
        collapsed, operand_batching, index_map = map(
            shifted, (collapsed, operand_batching, index_map)
        )
    if indices:
        indices_batching, index_vector_dim = shifted(indices_batching), index_vector_dim + 1
    if operand and indices:
        operand_batching, indices_batching = (0, *operand_batching), (0, *indices_batching)
    return window, collapsed, operand_batching, indices_batching, index_map, index_vector_dim


@rule("gather")
def _gather(op: Op, inputs: list[Value], size: int) -> list[Value]:
    operand, indices = which_batched(inputs, op.inputs)
    sizes = op.attrs["slice_sizes"]
    return copy_batched(
        op,
        inputs,
        size,
        dimension_numbers=GatherDims(*_with_lanes(op.attrs["dimension_numbers"], operand, indices)),
        slice_sizes=(1 if indices else size, *sizes) if operand else sizes,
        indices_are_sorted=False,
    )


@rule("scatter")
def _scatter(op: Op, inputs: list[Value], size: int) -> list[Value] | None:
    count, end = len(op.results), len(op.operands)
    batched = which_batched(inputs, op.inputs)
    if any(batched[end:]):
        return None
    expanded = [
        x if position == count else expand(x, source, size)
        for position, (x, source) in enumerate(zip(inputs, op.operands, strict=False))
    ]
    dims = _with_lanes(op.attrs["scatter_dimension_numbers"], True, batched[count])
    return copy_batched(
        op,
        expanded + inputs[end:],
        size,
        scatter_dimension_numbers=ScatterDims(*dims),
        indices_are_sorted=False,
    )


def _start_vectors(starts: Sequence[Value], shape: Shape, window: Shape, size: int) -> Value:
    """A row of starts for each lane, clamped so that the window lies inside `shape`."""
    columns = []
    for start, length, extent in zip(starts, shape, window, strict=True):
        if start.dtype == np.uint64:
            start = hlo.minimum(start, length)
        clamped = hlo.clamp(0, hlo.convert(start, hlo.INDEX), length - extent)
        columns.append(hlo.broadcast_in_dim(clamped, (size, 1), range(start.ndim)))
    return hlo.concatenate(columns, 1)


def _window_at_starts(rank: int, batched_operand: bool) -> tuple[Any, ...]:
    axes = tuple(range(rank))
    return _with_lanes((axes, (), (), (), axes, 0), batched_operand, True)


@rule("dynamic_slice")
def _dynamic_slice(op: Op, inputs: list[Value], size: int) -> list[Value]:
    (x, *starts), source, sizes = inputs, op.inputs[0], op.result.shape
    if not any(start.ndim for start in starts):
        return [hlo.dynamic_slice(x, [0, *starts], (size, *sizes))]
    batched = is_batched(x, source)
    indices = _start_vectors(starts, source.shape, sizes, size)
    dims = GatherDims(*_window_at_starts(source.ndim, batched))
    return [hlo.gather(x, indices, dims, (1, *sizes) if batched else sizes)]


@rule("dynamic_update_slice")
def _dynamic_update_slice(op: Op, inputs: list[Value], size: int) -> list[Value]:
    (x, update), starts = expand_all(inputs[:2], op.inputs[:2], size), inputs[2:]
    if not any(start.ndim for start in starts):
        return [hlo.dynamic_update_slice(x, update, [0, *starts])]
    indices = _start_vectors(starts, x.shape[1:], update.shape[1:], size)
    dims = ScatterDims(*_window_at_starts(x.ndim - 1, True))
    return [hlo.scatter(x, indices, update, dims, lambda old, new: new, unique_indices=True)]
