"""Rules of `gather` and `scatter`, and of the sorts, which gather.

A gather clamps a window that sticks out. A scatter, as in XLA, drops all of it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from zymase import hlo
from zymase.hlo import GatherDims, Op, ScatterDims, Shape, Value
from zymase.passes.derivatives.declare import expands, forward_rule, linear, unary_rule, variants
from zymase.passes.derivatives.rules import folds
from zymase.passes.derivatives.rules.reductions import attains, combiner, shared, tally
from zymase.passes.derivatives.tangents import Mask, Tangents, dense
from zymase.passes.window_argmax import flat_indices


def _clamped(indices: Value, dims: GatherDims, shape: Shape, sizes: Shape) -> Value:
    """The nearest starts at which a window of `sizes` lies inside `shape`."""
    most = np.iinfo(indices.dtype).max
    limits = [shape[axis] - sizes[axis] for axis in dims.start_index_map]
    if hlo.dims.is_variable(limits):
        parts = [hlo.full((1,), n, hlo.INDEX) for n in limits]
        wide = hlo.minimum(hlo.concatenate(parts, 0), min(most, hlo.highest(hlo.INDEX)))
        bounds = hlo.convert(wide, indices.dtype)
        if len(limits) == 1:
            return hlo.clamp(0, indices, hlo.reshape(bounds, ()))
    elif len(limits) == 1:
        return hlo.clamp(0, indices, min(limits[0], most))
    else:
        bounds = hlo.constant([min(n, most) for n in limits], indices.dtype)
    return hlo.clamp(0, indices, hlo.broadcast_in_dim(bounds, indices.shape, [dims[-1]]))


@linear("gather")
def _gather(op: Op, ct: Value, active: Mask) -> Tangents:
    (x, indices), dims = op.operands, op.attrs["dimension_numbers"]
    if 0 in (x.size, ct.size):
        return [None, None]
    starts = _clamped(indices, dims, x.shape, op.attrs["slice_sizes"])
    return [hlo.scatter(hlo.zeros_like(x), starts, ct, ScatterDims(*dims), hlo.add), None]


class _Targets:
    """Where a scatter's updates go."""

    def __init__(self, op: Op, inputs: Sequence[Value]) -> None:
        count = len(op.results)
        self._dims: ScatterDims = op.attrs["scatter_dimension_numbers"]
        self._indices, self._shape = inputs[count], inputs[0].shape
        self._update_shape = inputs[count + 1].shape
        window, inserted, batching = self._dims[:3]
        lengths = (self._update_shape[axis] for axis in window)
        self._sizes = tuple(
            1 if axis in inserted + batching else next(lengths) for axis in range(len(self._shape))
        )
        self._scattered = hlo.other_axes(len(self._update_shape), window)
        self._windows = tuple(self._update_shape[axis] for axis in self._scattered)
        self._promised_unique: bool = op.attrs.get("unique_indices", False)
        self.are_unique = self._promised_unique or math.prod(self._windows) == 1

    def _per_update(self, per_window: Value) -> Value:
        return hlo.broadcast_in_dim(per_window, self._update_shape, self._scattered)

    def read(self, x: Value, dropped: hlo.Operand) -> Value:
        """The element of `x` under each update."""
        dims, indices = GatherDims(*self._dims), self._indices
        inside = hlo.eq(indices, _clamped(indices, dims, self._shape, self._sizes))
        if dims.index_vector_dim < indices.ndim:
            inside = hlo.reduce_all(inside, [dims.index_vector_dim])
        found = hlo.gather(x, indices, dims, self._sizes)
        return hlo.select(self._per_update(inside), found, dropped)

    def write(self, x: Value, updates: Value, combine: hlo.Combine = lambda _, new: new) -> Value:
        unique = self._promised_unique
        return hlo.scatter(x, self._indices, updates, self._dims, combine, unique_indices=unique)

    def are_last(self) -> Value:
        """Which updates no later one overwrites."""
        order = self._per_update(flat_indices(self._windows))
        latest = self.write(hlo.full(self._shape, -1, order.dtype), order, hlo.maximum)
        return hlo.eq(order, self.read(latest, -1))


@variants("scatter")
def _scatter_variant(op: Op) -> str:
    body, name = op.regions[0], combiner(op)
    x, updates = op.operands[0], op.operands[-1]
    if 0 in (x.size, updates.size):
        return "empty"
    if len(op.results) == 1 and x.dtype == op.result.dtype and not body.captures:
        if name in ("add", "subtract"):
            return "sum"
        if name in ("maximum", "minimum"):
            return "extreme"
        if body.results == body.args[1:]:
            return "overwrite"
    return "any body"


@expands("scatter: empty")
def _scatter_nothing(op: Op, inputs: Sequence[Value]) -> list[Value]:
    return folds.promoted(op, inputs[: len(op.results)])


@linear("scatter: sum")
def _scatter_sum(op: Op, ct: Value, active: Mask) -> Tangents:
    updates = _Targets(op, op.inputs).read(ct, 0)
    return [ct, None, updates if combiner(op) == "add" else -updates]


@linear("scatter: overwrite")
def _scatter_overwrite(op: Op, ct: Value, active: Mask) -> Tangents:
    targets = _Targets(op, op.inputs)
    updates = targets.read(ct, 0)
    if not targets.are_unique:
        updates = hlo.select(targets.are_last(), updates, 0)
    return [targets.write(ct, hlo.zeros_like(updates)), None, updates]


@forward_rule("scatter: extreme")
def _scatter_extreme(op: Op, tangents: Tangents) -> Tangents:
    (x, _, updates), (dx, _, d_updates) = op.operands, dense(tangents, op.operands)
    targets = _Targets(op, op.inputs)
    stays, wins = attains(x, op.result), attains(updates, targets.read(op.result, 0))
    count = targets.write(tally(stays, x), tally(wins, x), hlo.add)
    summed = targets.write(hlo.select(stays, dx, 0), hlo.select(wins, d_updates, 0), hlo.add)
    return [shared(summed, count)]


@expands("scatter: any body")
def scatter_sequentially(op: Op, inputs: Sequence[Value]) -> list[Value]:
    count, targets = len(op.results), _Targets(op, inputs)
    xs = folds.promoted(op, inputs[:count])
    updates = folds.promoted(op, inputs[count + 1 : 2 * count + 1])
    if targets.are_unique:
        news = folds.apply_body(op, inputs, [*(targets.read(x, 0) for x in xs), *updates])
        return [targets.write(x, new) for x, new in zip(xs, news, strict=True)]

    # The body need not be associative, so updates go one by one. Dropped ones go to a spare cell.
    shape, size, steps = xs[0].shape, xs[0].size, updates[0].size
    cells, *queues = (
        hlo.reshape(x, (steps,)) for x in (targets.read(flat_indices(shape), size), *updates)
    )

    def step(number: Value, *rows: Value) -> list[Value]:
        cell = hlo.dynamic_index(cells, number)
        elements = [hlo.dynamic_index(x, cell) for x in rows]
        elements += [hlo.dynamic_index(x, number) for x in queues]
        news = hlo.inline(op.regions[0], [*elements, *op.captured_by(op.regions[0], inputs)])
        return hlo.with_rows(rows, cell, news)

    rows = hlo.repeat(steps, step, [hlo.pad(hlo.reshape(x, (size,)), 0, [0], [1]) for x in xs])
    return [hlo.reshape(hlo.slice_axis(row, 0, 0, size), shape) for row in rows]


def _take_along(x: Value, indices: Value, axis: int) -> Value:
    if indices.size == 0:
        return hlo.full(indices.shape, 0, x.dtype)
    others = hlo.other_axes(x.ndim, [axis])
    dims = GatherDims((), (axis,), others, others, (axis,), x.ndim)
    return hlo.gather(x, indices, dims, (1,) * x.ndim)


@expands("sort")
def _sort(op: Op, inputs: Sequence[Value]) -> list[Value]:
    xs, (comparator,) = inputs[: len(op.operands)], op.regions
    axis, captured = op.attrs.get("dimension", -1) % xs[0].ndim, op.captured_by(comparator, inputs)
    order = hlo.sort(
        [*xs, hlo.iota(xs[0].shape, axis)],
        axis,
        lambda *elements: hlo.inline(comparator, [*elements[:-2], *captured])[0],
    )[-1]
    return [_take_along(x, order, axis) for x in xs]


@unary_rule("chlo.top_k")
def _top_k(op: Op, x: Value, t: Value) -> Tangents:
    return [_take_along(t, op.results[1], t.ndim - 1), None]
