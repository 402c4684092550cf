"""Shortens chains of ops that move elements."""

from collections.abc import Sequence

from zymase import hlo
from zymase.hlo import Op, Shape, Value, long_axes
from zymase.passes.simplify.builder import Draft, is_used, pattern

_SMALL_ARRAY = 64
"""Reading a larger array from before a write would keep XLA from writing in place."""


def _is_sorted(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(axes)


@pattern("reshape")
def _reshape(op: Draft) -> Value | None:
    (x,), shape = op.operands, op.type.shape
    if inner := x.made_by("reshape"):
        return hlo.reshape(inner.operands[0], shape)
    if (inner := x.made_by("broadcast_in_dim")) and inner.operands[0].ndim == 0:
        return hlo.broadcast_to(inner.operands[0], shape)
    return x if x.shape == shape else None


@pattern("transpose")
def _transpose(op: Draft) -> Value | None:
    (x,), order = op.operands, op.attrs["permutation"]
    if _is_sorted([axis for axis in order if x.shape[axis] != 1]):
        return hlo.reshape(x, op.type.shape)
    if inner := x.made_by("transpose"):
        return hlo.transpose(inner.operands[0], [inner.attrs["permutation"][i] for i in order])
    if inner := x.made_by("broadcast_in_dim"):
        axes = [order.index(axis) for axis in inner.attrs["broadcast_dimensions"]]
        if _is_sorted(axes):
            return hlo.broadcast_in_dim(inner.operands[0], op.type.shape, axes)
    return None


@pattern("broadcast_in_dim")
def _broadcast(op: Draft) -> Value | None:
    (x,), shape, axes = op.operands, op.type.shape, op.attrs["broadcast_dimensions"]
    placed = [axes[axis] for axis in long_axes(x.shape)]
    if x.size == op.type.size and _is_sorted(placed):
        return hlo.reshape(x, shape)
    if inner := x.made_by("broadcast_in_dim"):
        inner_axes = inner.attrs["broadcast_dimensions"]
        return hlo.broadcast_in_dim(inner.operands[0], shape, [axes[i] for i in inner_axes])
    inner = x.made_by("reshape")
    if inner and inner.operands[0].shape == tuple(shape[axis] for axis in placed):
        return hlo.broadcast_in_dim(inner.operands[0], shape, placed)
    return None


@pattern("reverse")
def _reverse(op: Draft) -> Value | None:
    inner = op.operands[0].made_by("reverse")
    if inner is None:
        return None
    axes = set(inner.attrs["dimensions"]) ^ set(op.attrs["dimensions"])
    return hlo.reverse(inner.operands[0], sorted(axes))


@pattern("concatenate")
def _concatenate(op: Draft) -> Value | None:
    parts = [part for part in op.operands if part.size]
    if len(parts) == len(op.operands) > 1:
        return None
    return hlo.concatenate(parts, op.attrs["dimension"])


def slice_ranges(op: Draft | Op) -> list[range]:
    """The indices that a slice takes along each axis."""
    return list(map(range, *(op.attrs[key] for key in hlo.SLICE_KEYS)))


def _pick(x: Value, picked: Sequence[range]) -> Value:
    limits = [indices[-1] + 1 for indices in picked]
    strides = [indices.step if len(indices) > 1 else 1 for indices in picked]
    return hlo.slice_(x, [indices[0] for indices in picked], limits, strides)


def _pick_within(part: Value, corner: Sequence[int], picked: Sequence[range]) -> Value | None:
    """The slice of an array that holds `part` at `corner`, if it takes from `part` alone."""
    shifted = [range(r.start - n, r.stop - n, r.step) for r, n in zip(picked, corner, strict=True)]
    fits = all(r[0] >= 0 and r[-1] < n for r, n in zip(shifted, part.shape, strict=True))
    return _pick(part, shifted) if fits else None


def _misses(part: Value, corner: Sequence[int], picked: Sequence[range]) -> bool:
    bounds = zip(picked, corner, part.shape, strict=True)
    return any(r[-1] < start or r[0] >= start + length for r, start, length in bounds)


def fixed_corner(x: Value, sizes: Shape, starts: Sequence[Value]) -> list[int] | None:
    """Where a dynamic slice or write starts once it is clamped, if its starts are constants."""
    if any(start.splat is None for start in starts):
        return None
    bounds = zip(starts, x.shape, sizes, strict=True)
    return [min(max(int(start.splat), 0), length - size) for start, length, size in bounds]


@pattern("slice")
def _slice(op: Draft) -> Value | None:
    (x,), picked = op.operands, slice_ranges(op)
    if x.type == op.type:
        return x
    if inner := x.made_by("slice"):
        pairs = zip(slice_ranges(inner), picked, strict=True)
        return _pick(inner.operands[0], [whole[r.start : r.stop : r.step] for whole, r in pairs])
    if inner := x.made_by("broadcast_in_dim"):
        (source,), axes = inner.operands, inner.attrs["broadcast_dimensions"]
        kept = [picked[a] if n > 1 else range(1) for a, n in zip(axes, source.shape, strict=True)]
        return hlo.broadcast_in_dim(_pick(source, kept), op.type.shape, axes)
    return None


@pattern("slice")
def _slice_of_pad(op: Draft) -> Value | None:
    pad = op.operands[0].made_by("pad")
    if pad is None:
        return None
    (part, fill), corner, picked = pad.operands, pad.attrs["edge_padding_low"], slice_ranges(op)
    gaps = pad.attrs["interior_padding"]
    if any(gaps):
        spans = zip(corner, part.shape, gaps, strict=True)
        places = [range(low, low + n * (gap + 1), gap + 1) for low, n, gap in spans]
        return part if picked == places else None
    if _misses(part, corner, picked):
        return hlo.broadcast_to(fill, op.type.shape)
    return _pick_within(part, corner, picked)


@pattern("slice")
def _slice_of_concatenate(op: Draft) -> Value | None:
    joined = op.operands[0].made_by("concatenate")
    if joined is None:
        return None
    axis, picked = joined.attrs["dimension"], slice_ranges(op)
    corner = [0] * len(picked)
    for part in joined.operands:
        if picked[axis].start < corner[axis] + part.shape[axis]:
            break
        corner[axis] += part.shape[axis]
    return _pick_within(part, corner, picked)


@pattern("slice")
def _slice_of_write(op: Draft) -> Value | None:
    write = op.operands[0].made_by("dynamic_update_slice")
    if write is None:
        return None
    (x, update, *starts), picked = write.operands, slice_ranges(op)
    corner = fixed_corner(x, update.shape, starts)
    if corner is None:
        return None
    if x.size <= _SMALL_ARRAY and _misses(update, corner, picked):
        return _pick(x, picked)
    return _pick_within(update, corner, picked)


def _last_write_at(x: Value, shape: Shape, starts: Sequence[Value]) -> Op | None:
    write = x.made_by("dynamic_update_slice")
    matches = write and write.operands[1].shape == shape and list(write.operands[2:]) == starts
    return write if matches else None


def is_read_at(part: Value, x: Value, starts: Sequence[Value]) -> bool:
    """Whether `part` is the window of `x` that a write at `starts` would replace."""
    read = part.made_by("slice", "dynamic_slice")
    if read is None or read.operands[0] is not x:
        return False
    if read.kind == "dynamic_slice":
        return list(read.operands[1:]) == list(starts)
    corner = fixed_corner(x, part.shape, starts)
    return corner is not None and slice_ranges(read) == [
        *map(range, corner, _ends(corner, part.shape))
    ]


def _ends(corner: Sequence[int], shape: Shape) -> list[int]:
    return [start + length for start, length in zip(corner, shape, strict=True)]


@pattern("dynamic_slice")
def _dynamic_slice(op: Draft) -> Value | None:
    (x, *starts), shape = op.operands, op.type.shape
    if (corner := fixed_corner(x, shape, starts)) is not None:
        return hlo.slice_(x, corner, _ends(corner, shape))
    write = _last_write_at(x, shape, starts)
    return write.operands[1] if write else None


@pattern("dynamic_update_slice")
def _write(op: Draft) -> Value | None:
    x, update, *starts = op.operands
    if update.size in (0, x.size):
        return update if update.size else x
    # If the earlier write has to stay for a read, skipping it would make two versions of the array.
    if (overwritten := _last_write_at(x, update.shape, starts)) and not is_used(x):
        return hlo.dynamic_update_slice(overwritten.operands[0], update, starts)
    if is_read_at(update, x, starts):
        return x
    corner = fixed_corner(x, update.shape, starts)
    if corner is not None and x.splat is not None:
        high = [n - end for n, end in zip(x.shape, _ends(corner, update.shape), strict=True)]
        return hlo.pad(update, x.splat, corner, high)
    return None
