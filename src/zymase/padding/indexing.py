"""Padding for `gather` and `scatter`. What a mask selects stays where it is."""

from zymase import hlo
from zymase.hlo import Op, Shape, Value
from zymase.padding.driver import Padder, rule
from zymase.padding.extents import Extent, Padded


@rule(hlo.NONZERO)
def _nonzero(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    mask, length = p.masked(inputs[0], False), op.result.shape[0]
    chosen = Extent(length, mask.value.size, None, mask.value)
    positions = Padded(p.ranks(mask.extent(0)), (chosen,))
    is_sparse = hlo.dims.highest(length) < hlo.dims.highest(op.operands[0].size)
    return [p.compact(positions, [0]) if is_sparse else positions]


def _under_mask(
    p: Padder, op: Op, axes: Shape, windows: Shape
) -> tuple[Extent, Extent, int] | None:
    """If the indices are the positions of a mask over one whole axis: the extent of that axis, that
    of the points, and the place of the points' axis."""
    x, indices = op.operands[:2]
    made = indices.before("reshape").made_by(hlo.NONZERO)
    if not (made and made.result in p.done and len(axes) == 1 and indices.ndim == 2):
        return None
    mask, points = p.done[made.operands[0]], p.done[made.result].extent(0)
    if points.chosen is None or made.operands[0].size != x.shape[axes[0]]:
        return None
    (place,) = hlo.other_axes(x.ndim, windows)
    return p.spread(mask, [0]).extent(0), points, place


def _moved_axis(x: Padded, source: int, destination: int) -> Padded:
    extents = list(x.extents)
    extents.insert(destination, extents.pop(source))
    return Padded(hlo.move_axis(x.value, source, destination), tuple(extents))


def _point_axes(indices: Value, vector_axis: int) -> Shape:
    return hlo.other_axes(indices.ndim, [vector_axis])


@rule("gather")
def _gather(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded] | None:
    (x, indices), shape = inputs, op.operands[0].shape
    windows, collapsed, batch, index_batch, indexed, vector_axis = op.attrs["dimension_numbers"]
    sizes, kept = list(op.attrs["slice_sizes"]), hlo.other_axes(len(shape), collapsed, batch)
    if any(sizes[a] != shape[a] and p.varies(sizes[a]) for a in kept):
        return None
    is_whole = [a for a in kept if sizes[a] == shape[a] and a not in indexed]
    if len(is_whole) == len(shape) - 1 and (found := _under_mask(p, op, indexed, windows)):
        whole, points, place = found
        x = p.moved(x, indexed[0], whole)
        return [_moved_axis(x.along(indexed[0], x.value, points), indexed[0], place)]
    if p.varies([sizes[axis] for axis in indexed]):
        return None
    x = p.compact(x, hlo.other_axes(len(shape), is_whole, batch))
    for a, b in zip(batch, index_batch, strict=True):
        x, indices = p.aligned((x, a), (indices, b))
    starts = indices.value
    if any(x.extents[axis] for axis in indexed):  # XLA would move a window only into the padding.
        starts = hlo.convert(starts, hlo.INDEX)
        limits = [hlo.full((1,), p.number(shape[a] - sizes[a]), hlo.INDEX) for a in indexed]
        if len(limits) == 1:
            most = hlo.broadcast_to(hlo.reshape(limits[0], ()), starts.shape)
        else:
            most = hlo.broadcast_in_dim(hlo.concatenate(limits, 0), starts.shape, [vector_axis])
        starts = hlo.minimum(starts, most)
    extents = [indices.extents[axis] for axis in _point_axes(starts, vector_axis)]
    for place, axis in zip(windows, kept, strict=True):
        extents.insert(place, x.extents[axis] if axis in is_whole else None)
        sizes[axis] = x.value.shape[axis] if axis in is_whole else sizes[axis]
    if 0 in x.value.shape:  # There is nothing to read, so there are no points.
        return [p.filled_with(hlo.constant(0, x.value.dtype), op.result.shape)]
    return p.copy(op, [x, indices._replace(value=starts)], extents, slice_sizes=tuple(sizes))


@rule("scatter")
def _scatter(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded] | None:
    if len(inputs) != 3:
        return None
    (x, indices, updates), shape, given = inputs, op.operands[0].shape, op.operands[2].shape
    numbers, body = op.attrs["scatter_dimension_numbers"], op.regions[0]
    windows, inserted, batch, index_batch, indexed, vector_axis = numbers
    pairs = list(zip(hlo.other_axes(len(shape), inserted, batch), windows, strict=True))
    whole = [(a, b) for a, b in pairs if shape[a] == given[b] and a not in indexed]
    if any(p.varies(given[b]) for a, b in pairs if (a, b) not in whole):
        return None
    if 0 in given:
        return [x]
    x = p.spread(x, range(len(shape)))
    for a, b in whole:
        x, updates = p.aligned((x, a), (updates, b))
    combine = hlo.COMBINERS.get(hlo.combiner_of(body) or "")
    is_simple = len(whole) == len(shape) - 1 and (combine or body.results == body.args[1:])
    if is_simple and (found := _under_mask(p, op, indexed, windows)):
        (extent, points, place), (axis,) = found, indexed
        x, new = p.moved(x, axis, extent), _moved_axis(p.moved(updates, place, points), place, axis)
        value = combine(x.value, new.value) if combine else new.value
        return [x._replace(value=hlo.select(p.valid(value.shape, {axis: points}), value, x.value))]
    x = p.compact(x, hlo.other_axes(len(shape), [a for a, _ in whole]))
    points_axes = _point_axes(indices.value, vector_axis)
    indices = p.spread(indices, points_axes)
    for a, b in zip(points_axes, hlo.other_axes(len(given), windows), strict=True):
        if a in index_batch:
            indices = p.moved(indices, a, x.extent(batch[index_batch.index(a)]))
        updates = p.moved(updates, b, indices.extent(a))
    if any(indices.extents):  # A scatter skips what is out of range.
        indices = p.masked(indices._replace(value=hlo.convert(indices.value, hlo.INDEX)), -1)
    return [x] if 0 in x.value.shape else p.copy(op, [x, indices, updates], x.extents)
