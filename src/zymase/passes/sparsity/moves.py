"""StableHLO's ops that move elements, on NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Array, Op, Shape


def _broadcast(op: Op, x: Array) -> Array:
    axes, shape = op.attrs["broadcast_dimensions"], op.result.shape
    placed = np.transpose(x, np.argsort(axes)) if x.ndim > 1 else x
    lengths = dict(zip(axes, x.shape, strict=True))
    return np.broadcast_to(placed.reshape([lengths.get(a, 1) for a in range(len(shape))]), shape)


def padded(x: Array, fill: Any, low: Shape, high: Shape, interior: Shape) -> Array:
    spans = [max(n + (n - 1) * gap, 0) for n, gap in zip(x.shape, interior, strict=True)]
    edges = [*zip(low, spans, high, strict=True)]
    whole = np.full([max(a, 0) + n + max(b, 0) for a, n, b in edges], fill, x.dtype)
    steps = zip(edges, interior, strict=True)
    whole[tuple(slice(max(a, 0), max(a, 0) + n, gap + 1) for (a, n, _), gap in steps)] = x
    return whole[tuple(slice(max(-a, 0), max(-a, 0) + a + n + b) for a, n, b in edges)]


def _window(shape: Shape, sizes: Shape, starts: Sequence[Any]) -> tuple[slice, ...]:
    firsts = (min(max(int(i), 0), n - k) for i, n, k in zip(starts, shape, sizes, strict=True))
    return tuple(slice(i, i + k) for i, k in zip(firsts, sizes, strict=True))


def _update(op: Op, x: Array, update: Array, *starts: Array) -> Array:
    new = np.array(x)
    new[_window(x.shape, update.shape, starts)] = update
    return new


def places(
    indices: Array, dims: Sequence[Any], shape: Shape, operand: Shape, clamps_to: Shape | None
) -> list[Array]:
    """For each element of a gather's result or of a scatter's updates, its index in the operand."""
    window_axes, dropped, batching, index_batching, index_map, vector_axis = dims
    vectors = (
        indices[..., None] if vector_axis == indices.ndim else np.moveaxis(indices, vector_axis, -1)
    )
    grid, batch_axes = np.indices(shape, sparse=True), hlo.other_axes(len(shape), window_axes)
    found: list[Any] = [np.zeros((), np.int64)] * len(operand)
    for slot, axis in enumerate(index_map):
        start = np.expand_dims(vectors[..., slot], tuple(window_axes)).astype(np.int64)
        found[axis] = start if clamps_to is None else start.clip(0, operand[axis] - clamps_to[axis])
    for axis, own in zip(batching, index_batching, strict=True):
        found[axis] = grid[batch_axes[own - (own > vector_axis)]]
    for axis, own in zip(hlo.other_axes(len(operand), dropped, batching), window_axes, strict=True):
        found[axis] = found[axis] + grid[own]
    return [np.broadcast_to(x, shape) for x in found]


def _gather(op: Op, x: Array, indices: Array) -> Array:
    dims, sizes = op.attrs["dimension_numbers"], op.attrs["slice_sizes"]
    return np.broadcast_to(
        x[tuple(places(indices, dims, op.result.shape, x.shape, sizes))], op.result.shape
    )


MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda op, *xs: np.concatenate(xs, op.attrs["dimension"]),
    "dynamic_slice": lambda op, x, *starts: x[_window(x.shape, op.result.shape, starts)].copy(),
    "dynamic_update_slice": _update,
    "gather": _gather,
    "pad": lambda op, x, fill: padded(x, fill, *(op.attrs[key] for key in hlo.PAD_KEYS)),
    "reshape": lambda op, x: x.reshape(op.result.shape),
    "reverse": lambda op, x: np.flip(x, op.attrs["dimensions"]),
    "select": lambda op, chooses, x, y: np.where(chooses, x, y),
    "slice": lambda op, x: x[tuple(map(slice, *(op.attrs[key] for key in hlo.SLICE_KEYS)))],
    "transpose": lambda op, x: np.transpose(x, op.attrs["permutation"]),
}


def windows(
    x: Array, sizes: Shape, strides: Shape, padding: Any, base: Shape, gaps: Shape
) -> Array:
    """Its axes are the positions of a window, and then the window's own."""
    low, high = zip(*padding, strict=True) if padding else ((), ())
    whole = padded(x, 0, low, high, tuple(n - 1 for n in base))
    spans = [(n - 1) * gap + 1 for n, gap in zip(sizes, gaps, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(whole, spans)
    return view[tuple(slice(None, None, step) for step in (*strides, *gaps))]
