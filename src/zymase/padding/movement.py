"""Padding for elementwise ops, and for those that only move elements."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from zymase import hlo
from zymase.hlo import Op, Shape, dims
from zymase.padding.driver import Padder, rule
from zymase.padding.extents import Extent, Padded, sizes_of, unpadded


@rule(hlo.SIZE)
def _size(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    return [unpadded(p.number(op.host))]


def elementwise_operands(p: Padder, inputs: Sequence[Padded]) -> tuple[list[Padded], Any]:
    """The operands lined up, and their extents."""
    arrays = [x for x in inputs if x.extents]
    lined_up = iter(arrays := p.all_aligned(arrays, range(arrays[0].value.ndim)))
    return [next(lined_up) if x.extents else x for x in inputs], arrays[0].extents


@rule(*hlo.ELEMENTWISE)
def _elementwise(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    return p.copy(op, *elementwise_operands(p, inputs))


@rule("bitcast_convert")
def _bitcast(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    return p.copy(op, inputs, (*inputs[0].extents, None)[: op.result.ndim])


@rule("optimization_barrier")
def _barrier(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    results = hlo.optimization_barrier(*(x.value for x in inputs))
    return [x._replace(value=y) for x, y in zip(inputs, results, strict=True)]


@rule("broadcast_in_dim")
def _broadcast(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded] | None:
    shape = op.result.shape
    extents = [Extent(n, 1, is_uniform=True) if p.varies(n) else None for n in shape]
    places = zip(op.attrs["broadcast_dimensions"], op.operands[0].shape, strict=True)
    for (axis, length), extent in zip(places, inputs[0].extents, strict=True):
        if length == shape[axis]:
            extents[axis] = extent
        elif length != 1:
            return None
    return p.copy(op, inputs, extents)


@rule("iota")
def _iota(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    extents = [e and e._replace(size=1, is_uniform=True) for e in p.usual(op.result.shape)]
    axis = op.attrs["iota_dimension"]
    extents[axis] = p.usual(op.result.shape)[axis]
    return p.copy(op, inputs, extents)


@rule("transpose")
def _transpose(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    return p.copy(op, inputs, [inputs[0].extents[axis] for axis in op.attrs["permutation"]])


@rule("reverse")
def _reverse(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    extents = list(inputs[0].extents)
    for axis in op.attrs["dimensions"]:
        if (e := extents[axis]) and e.chosen is not None:
            extents[axis] = e._replace(chosen=hlo.reverse(e.chosen, [0]))
        elif e and not e.is_uniform:
            extents[axis] = e._replace(first=p.number(e.size - e.length) - e.first)
    return p.copy(op, inputs, extents)


def _groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes, of more than one element each, that hold the same elements."""
    sources, targets = hlo.long_axes(old), hlo.long_axes(new)
    while sources or targets:
        left, right, a, b = list[int](), list[int](), 1, 1
        while (sources or targets) and (a != b or not left + right):
            if sources and (not targets or dims.quotient(a, b) is None or a == b):
                a *= old[sources[0]]
                left.append(sources.pop(0))
            else:
                b *= new[targets[0]]
                right.append(targets.pop(0))
        yield left, right


def _merged(p: Padder, extents: Sequence[Extent]) -> Extent:
    """That of one axis which runs over all of these."""
    length, size = math.prod(e.length for e in extents), math.prod(e.size for e in extents)
    inner = [e for e in extents[1:] if e.length != e.size or not e.is_at_front]
    if not extents or (not inner and extents[0].chosen is None):
        first = extents[0].first if extents and not extents[0].is_at_front else None
        stride = p.number(math.prod(e.size for e in extents[1:]))
        return Extent(length, size, 0 if first is None else first * stride)
    padded = {axis: e for axis, e in enumerate(extents) if e in inner or not axis}
    valid = p.valid(tuple(e.size for e in extents), padded)
    return Extent(length, size, None, hlo.reshape(valid, (size,)))


@rule("reshape")
def _reshape(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    (x,), shape = inputs, op.result.shape
    if x.value.size == 1 and all(e is None or e.is_uniform for e in x.extents):
        return [p.filled_with(hlo.reshape(x.value, ()), shape)]
    groups, extents = list(_groups(op.operands[0].shape, shape)), list(p.usual(shape))
    is_kept = [len(left) == len(right) == 1 for left, right in groups]
    for (left, _), kept in zip(groups, is_kept, strict=True):
        x = x if kept else p.spread(x, left)
    merged = [
        x.extent(left[0]) if kept else _merged(p, [x.extent(axis) for axis in left])
        for (left, _), kept in zip(groups, is_kept, strict=True)
    ]
    flat = Padded(hlo.reshape(x.value, [extent.size for extent in merged]), tuple(merged))
    for number, (_, right) in enumerate(groups):
        if len(right) == 1:
            extents[right[0]] = merged[number]
        else:
            flat = p.moved(flat, number, _merged(p, [p.at_front(shape[axis]) for axis in right]))
    return [Padded(hlo.reshape(flat.value, sizes_of(shape, extents)), tuple(extents))]


def _sliced(p: Padder, x: Padded, axis: int, start: Any, length: Any, step: int = 1) -> Padded:
    extent = x.extent(axis)
    if extent.is_uniform:
        return x.along(axis, x.value, extent._replace(length=length))
    if type(start) is not int or type(extent.first) is not int:
        return x.along(axis, x.value, p.part(extent, start, length, step))
    start = dims.minimum(start + extent.first, extent.size)
    reach = (p.at_front(length).size - 1) * step + 1
    value = hlo.slice_axis(x.value, axis, start, dims.minimum(start + reach, extent.size), step)
    return x.along(axis, value, Extent(length, value.shape[axis]))


def _slice_from(
    p: Padder, op: Op, x: Padded, starts: Sequence[Any], steps: Sequence[int]
) -> list[Padded]:
    """The fixed axes come first, so that what the others then move is small."""
    old, shape = op.operands[0].shape, op.result.shape
    axes = [a for a in range(len(shape)) if p.varies(old[a], shape[a], starts[a])]
    corner = [0 if axis in axes else start for axis, start in enumerate(starts)]
    sizes = [x.value.shape[axis] if axis in axes else n for axis, n in enumerate(shape)]
    if op.kind == "slice":
        limits = [sizes[a] if a in axes else n for a, n in enumerate(op.attrs["limit_indices"])]
        strides = [1 if axis in axes else step for axis, step in enumerate(steps)]
        x = x._replace(value=hlo.slice_(x.value, corner, limits, strides))
    else:
        x = x._replace(value=hlo.dynamic_slice(x.value, corner, sizes))
    for axis in axes:
        if old[axis] != shape[axis]:
            x = _sliced(p, x, axis, p.number(starts[axis]), shape[axis], steps[axis])
    return [x]


@rule("slice")
def _slice(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    return _slice_from(p, op, inputs[0], op.attrs["start_indices"], op.attrs["strides"])


def _starts(inputs: Sequence[Padded]) -> list[Any]:
    values = (hlo.convert(x.value, hlo.INDEX) for x in inputs)
    return [x if x.splat is None else int(x.splat) for x in values]


@rule("dynamic_slice")
def _dynamic_slice(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    return _slice_from(p, op, inputs[0], _starts(inputs[1:]), [1] * op.result.ndim)


@rule("dynamic_update_slice")
def _update(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    (base, update), starts = inputs[:2], _starts(inputs[2:])
    written: dict[int, Extent] = {}
    for axis, lengths in enumerate(zip(*(x.shape for x in op.operands[:2]), strict=True)):
        if lengths[0] == lengths[1]:
            base, update = p.aligned((base, axis), (update, axis))
            starts[axis] = 0
        elif p.varies(lengths):
            base = p.spread(base, [axis])
            whole = base.extent(axis)
            part = p.part(whole, starts[axis], lengths[1])
            fits = not p.varies(lengths[1]) and dims.lowest(whole.size - lengths[1]) >= 0
            if part.chosen is None and fits:
                starts[axis] = part.first
            else:
                update, written[axis], starts[axis] = p.moved(update, axis, part), part, 0
    new = update.value
    if written:
        old = hlo.dynamic_slice(base.value, starts, new.shape)
        new = hlo.select(p.valid(new.shape, written), new, old)
    return [base._replace(value=hlo.dynamic_update_slice(base.value, new, starts))]


@rule("pad")
def _pad(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    (x, fill), old, shape = inputs, op.operands[0].shape, op.result.shape
    low, high, gaps = (op.attrs[key] for key in hlo.PAD_KEYS)
    changed = [a for a in range(len(shape)) if low[a] != 0 or high[a] != 0 or gaps[a]]
    axes = [a for a in changed if p.varies(old[a], low[a], high[a])]
    x = p.compact(x, [axis for axis in axes if gaps[axis]])
    before, after = ([0 if a in axes else n for a, n in enumerate(side)] for side in (low, high))
    x = x._replace(value=hlo.pad(x.value, fill.value, before, after, gaps))
    for axis in axes:
        length = shape[axis] - low[axis] - high[axis]
        x = x.along(axis, x.value, Extent(length, x.value.shape[axis])) if gaps[axis] else x
        whole = p.at_front(shape[axis])
        inner = Extent(length, whole.size, p.number(low[axis]))
        moved = p.moved(x, axis, inner).value
        x = x.along(axis, hlo.select(p.valid(moved.shape, {axis: inner}), moved, fill.value), whole)
    return [x]


@rule("concatenate")
def _concatenate(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    """Each part is written over the padding of the one before."""
    axis = op.attrs["dimension"]
    parts = p.all_aligned(inputs, hlo.other_axes(op.result.ndim, [axis]))
    parts = [p.compact(x, [axis]) for x in parts]
    lengths = [x.shape[axis] for x in op.operands]
    count = next((n for n, length in enumerate(lengths, 1) if p.varies(length)), len(parts))
    joined = hlo.concatenate([x.value for x in parts[:count]], axis)
    size = sum(x.value.shape[axis] for x in parts)
    joined = hlo.resize(joined, hlo.resized(joined.shape, axis, size))
    for n in range(count, len(parts)):
        corner = hlo.resized((0,) * joined.ndim, axis, p.number(sum(lengths[:n])))
        joined = hlo.dynamic_update_slice(joined, parts[n].value, corner)
    return [parts[0].along(axis, joined, Extent(sum(lengths), size))]
