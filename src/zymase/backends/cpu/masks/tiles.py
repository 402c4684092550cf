"""Computes a stretch of an array without the rest, and loops over such stretches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from zymase import hlo
from zymase.backends.cpu.masks.spans import Span, operand_axis
from zymase.hlo import Op, Shape, Value, resized

_DEPTH = 40


class Tile:
    """`length` positions from `start`, which lie on the axis. Those before `first` were done."""

    def __init__(self, home: hlo.Block, start: Value, first: Value, length: int) -> None:
        self._home, self.start, self._first, self.length = home, start, first, length
        self._parts: dict[tuple[Value, int, Value], Value] = {}
        self._is_written = False
        writes = (op for op in home.ops if op.kind in ("dynamic_update_slice", "scatter", "while"))
        self._overwritten = {x for op in writes for x in op.operands[: len(op.results)]}
        """XLA would have to keep a copy of these, if the loop read them."""

    def is_new(self, shape: Shape, axis: int) -> Value:
        return hlo.iota(shape, axis) >= self._first - self.start

    def replace(self, x: Value, axis: int, part: Value, written: Value) -> None:
        """Take `part` for this tile of `x`, since the loop writes to `written`."""
        self._parts[x, axis, self.start], self._is_written = part, True
        self._overwritten.add(written)

    def of(self, x: Value, axis: int) -> Value:
        return self._part(x, axis, self.start, _DEPTH)

    def _part(self, x: Value, axis: int, start: Value, depth: int) -> Value:
        key = x, axis, start
        if key not in self._parts:
            shape, part = resized(x.shape, axis, self.length), None
            if x.splat is not None:
                part = hlo.full(shape, x.splat, x.dtype)
            elif x.op and depth and self._looks_through(x.op):
                part = self._recomputed(x.op, axis, start, depth - 1)
            self._parts[key] = part or hlo.dynamic_slice_axis(x, axis, start, self.length)
        return self._parts[key]

    def _looks_through(self, op: Op) -> bool:
        if op.kind in ("iota", "broadcast_in_dim"):
            return True
        if len(op.results) > 1 or op.result.block is not self._home:
            return False
        return op.kind in hlo.ELEMENTWISE or self._overwritten.isdisjoint(op.inputs)

    def _recomputed(self, op: Op, axis: int, start: Value, depth: int) -> Value | None:
        result = op.result
        shape = resized(result.shape, axis, self.length)
        types = [result.type._replace(shape=shape)]
        if op.kind == "iota":
            positions = hlo.copy(op, [], types).result
            is_along = op.attrs["iota_dimension"] == axis
            if is_along and result.dtype.kind == "i":
                return positions + hlo.convert(start, result.dtype)
            return None if is_along else positions
        if op.kind in hlo.ELEMENTWISE and all(x.shape in (result.shape, ()) for x in op.operands):
            parts = [self._part(x, axis, start, depth) if x.ndim else x for x in op.operands]
            return hlo.copy(op, parts, types).result
        if op.kind in ("slice", "dynamic_slice"):
            return _read_beneath(op, axis, start, shape)
        if op.kind == "gather":
            return self._gathered(op, axis, start, depth)
        if op.operands and (inner := operand_axis(op, axis)) is not None:
            x = op.operands[0]
            # What is broadcast is small, and may read the array that is being written.
            is_small = op.kind == "broadcast_in_dim" and self._is_written and x.dtype != hlo.BOOL
            part = self._part(x, inner, start, 0 if is_small else depth)
            return hlo.copy(op, [part], types).result
        if op.kind == "reverse":
            mirrored = result.shape[axis] - self.length - start
            return hlo.copy(op, [self._part(op.operands[0], axis, mirrored, depth)], types).result
        return hlo.copy(op, op.operands, types).result if op.kind == "broadcast_in_dim" else None

    def _gathered(self, op: Op, axis: int, start: Value, depth: int) -> Value | None:
        (x, indices), dims = op.operands, op.attrs["dimension_numbers"]
        if axis in dims.offset_dims or dims.operand_batching_dims:
            return None
        position = hlo.other_axes(op.result.ndim, dims.offset_dims).index(axis)
        inner = hlo.other_axes(indices.ndim, [dims.index_vector_dim])[position]
        indices = self._part(indices, inner, start, depth)
        return hlo.gather(x, indices, dims, op.attrs["slice_sizes"])


def corner_of(x: Value, starts: Sequence[Value | int], shape: Shape) -> list[Value]:
    """Where a window of `x` with this shape really starts, since XLA moves it inside."""
    values = (s if isinstance(s, Value) else hlo.constant(s, hlo.INDEX) for s in starts)
    return [
        hlo.convert(hlo.clamp(0, s, min(whole - part, hlo.highest(s.dtype))), hlo.INDEX)
        for s, whole, part in zip(values, x.shape, shape, strict=True)
    ]


def _read_beneath(op: Op, axis: int, start: Value, shape: Shape) -> Value | None:
    if set(op.attrs.get("strides", ())) - {1}:
        return None
    x, *starts = op.operands
    corner = corner_of(x, op.attrs.get("start_indices", starts), op.result.shape)
    corner[axis] += start
    return hlo.dynamic_slice(x, corner, shape)


def over_tiles(
    span: Span, size: int, length: int, step: Callable[..., Sequence[Value]], state: Sequence[Value]
) -> list[Value]:
    """`state = step(tile, *state)` for tiles that cover the span of an axis of this size."""
    home = hlo.current_builder().block

    def body(first: Value, *state: Value) -> list[Value]:
        tile = Tile(home, hlo.minimum(first, size - length), first, length)
        return [first + length, *step(tile, *state)]

    return hlo.while_(lambda first, *_: first < span.high, body, [span.low, *state])[1:]
