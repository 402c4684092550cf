"""Turns reductions, products and writes under a mask into loops over tiles.

Outside some span, the terms of such a sum are zero, and such a write stores what is there already.
So an inner loop visits only the tiles that cover the span, and computes each from the same tile of
its operands. The last tile is moved back to fit the axis, and masks what it sees a second time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from zymase import hlo
from zymase.backends.cpu.loops.small_loops import KERNEL_ELEMENTS, is_costly
from zymase.backends.cpu.loops.small_steps import product_by_elements
from zymase.backends.cpu.masks.spans import Span, operand_axis, outside
from zymase.backends.cpu.masks.tiles import Tile, corner_of, over_tiles
from zymase.backends.cpu.sums import IDENTITIES
from zymase.hlo import Function, Op, Value, long_axes, resized
from zymase.hlo.rewrite import Patterns, without_dead_code
from zymase.passes.simplify.movement import is_read_at

_LANES = 32
"""The least elements in a tile: enough vectors to hide the time that an addition takes."""
_ELEMENTS_PER_DISPATCH = 16_384
_LEAST_TILES = 3
_LEAST_REDUCED = 256
_LEAST_WRITTEN = 128
_LONGEST_FLOAT32_SUM = 2**17
"""Over more, the rounding errors of running sums would pass those of NumPy's pairwise one."""
_SEARCHED = 200

_PATTERNS = Patterns()
_OUTSIDE_LOOPS = Patterns()


def with_masked_work_skipped(function: Function) -> Function:
    if not any(map(_may_hold_masks, function.body.walk())):
        return function
    return without_dead_code(_OUTSIDE_LOOPS.apply(function))


def _may_hold_masks(loop: Op) -> bool:
    return loop.kind == "while" and any(
        op.kind == "compare" and op.operands[0].dtype == hlo.INDEX and op.result.size > _LANES
        for op in loop.regions[1].walk()
    )


@_OUTSIDE_LOOPS.on("while")
def _enter(op: Op, inputs: list[Value]) -> list[Value] | None:
    return hlo.copy(op, inputs, inliner=_PATTERNS.inline).results if _may_hold_masks(op) else None


_PATTERNS.on(hlo.SCALE)(lambda op, inputs: hlo.inline(op.callee_body, inputs))


class _Tiling(NamedTuple):
    axis: int
    span: Span
    size: int
    length: int

    def loop(self, step: Callable[..., Sequence[Value]], *state: Value) -> list[Value]:
        return over_tiles(self.span, self.size, self.length, step, state)


def _tiling(x: Value, axes: Iterable[int], fill: object, work: Value) -> _Tiling | None:
    """Along the first of the axes on which `x` is `fill` outside a span, if that pays."""
    for axis in sorted(axes):
        size = x.shape[axis]
        if size < _LEAST_TILES or not x.size:
            continue
        found = outside(x, axis)
        if found and found.span and found.fill == fill:
            length = _tile_length(work, axis)
            if size >= _LEAST_TILES * length:
                return _Tiling(axis, found.span, size, length)
    return None


def _tile_length(x: Value, axis: int) -> int:
    across = x.size // x.shape[axis]
    least = _LANES if axis == long_axes(x.shape)[-1] else 1
    if across * least > KERNEL_ELEMENTS:
        elements = _ELEMENTS_PER_DISPATCH
    else:
        elements = KERNEL_ELEMENTS if any(map(is_costly, _producers(x))) else _LANES
    return max(least, -(-elements // across))


def _producers(x: Value) -> Iterator[Op]:
    """Some of the elementwise ops that lead to `x`."""
    pending, seen = [x], {x}
    while pending and len(seen) < _SEARCHED:
        op = pending.pop().op
        if op and (op.kind in hlo.ELEMENTWISE or op.kind == "reshape"):
            yield op
            pending += [y for y in op.operands if y.size == x.size and y not in seen]
            seen.update(op.operands)


def _reduced(x: Value, axes: Sequence[int], combiner: str, neutral: Value) -> Value | None:
    tiling = _tiling(x, axes, neutral.splat, x) if x.size >= _LEAST_REDUCED else None
    if tiling is None:
        return None
    if combiner == "add" and hlo.is_inexact(x.dtype):
        bits = hlo.real_dtype(x.dtype).itemsize * 8
        if bits < 32 or (bits == 32 and tiling.size > _LONGEST_FLOAT32_SUM * tiling.length // 32):
            return None
    combine, axis = hlo.COMBINERS[combiner], tiling.axis
    shape = resized(x.shape, axis, tiling.length)

    def reduce(part: Value, axes: Iterable[int]) -> Value:
        return hlo.reduce([part], [neutral], axes, lambda a, b: [combine(a, b)])[0]

    # A small tile is accumulated lane by lane, which needs no sum across a vector at each step.
    by_lanes = x.size // tiling.size * tiling.length <= KERNEL_ELEMENTS

    def step(tile: Tile, total: Value) -> list[Value]:
        part = tile.of(x, axis)
        if tiling.length > 1:
            part = hlo.select(tile.is_new(shape, axis), part, neutral)
        return [combine(total, part if by_lanes else reduce(part, axes))]

    kept = tuple(x.shape[i] for i in hlo.other_axes(x.ndim, axes))
    (total,) = tiling.loop(step, hlo.full(shape if by_lanes else kept, neutral.splat, x.dtype))
    return reduce(total, axes) if by_lanes else total


@_PATTERNS.on("reduce")
def _reduce(op: Op, inputs: list[Value]) -> list[Value] | None:
    combiner, (x, init) = hlo.combiner_of(op.regions[0]), inputs[:2]
    if combiner not in hlo.COMBINERS or init.splat is None or x.dtype != op.result.dtype:
        return None
    if init.splat != IDENTITIES.get(combiner, init.splat):
        return None
    total = _reduced(x, sorted(op.attrs["dimensions"]), combiner, init)
    return [total] if total else None


@_PATTERNS.on("dot_general")
def _outer_product(op: Op, inputs: list[Value]) -> list[Value] | None:
    """So that a tile of it can be computed alone."""
    product = None if op.attrs["dot_dimension_numbers"][2] else product_by_elements(op, inputs)
    return [product] if product else None


@_PATTERNS.on("dot_general")
def _product(op: Op, inputs: list[Value]) -> list[Value] | None:
    """Of a vector with a vector or a matrix."""
    dims, dtype = op.attrs["dot_dimension_numbers"], op.result.dtype
    side = int(inputs[0].ndim == 1)
    array, vector = inputs[side], inputs[1 - side]
    if vector.ndim != 1 or array.ndim > 2 or dims[0] or not dims[2] or dtype == hlo.BOOL:
        return None
    if not array.size or any(x.dtype != dtype for x in inputs):
        return None
    (axis,) = dims[2 + side]
    terms = array * hlo.broadcast_in_dim(vector, array.shape, [axis])
    if total := _reduced(terms, [axis], "add", hlo.constant(0, dtype)):
        return [total]
    # A mask on the other axis can wait until after the product, which saves a copy of the matrix.
    select = array.made_by("select") if array.ndim == 2 else None
    spread = select and select.operands[0].made_by("broadcast_in_dim")
    if not select or not spread or spread.attrs["broadcast_dimensions"] != (1 - axis,):
        return None
    if select.operands[2].splat != 0 or spread.operands[0].shape != op.result.shape:
        return None
    inputs[side] = select.operands[1]
    elsewhere = hlo.reduce_sum(vector * 0, [0])
    return [hlo.select(spread.operands[0], hlo.copy(op, inputs).result, elsewhere)]


@_PATTERNS.on("scatter")
def _scatter(op: Op, inputs: list[Value]) -> list[Value] | None:
    """Adds the gradient of a lookup."""
    dims = op.attrs["scatter_dimension_numbers"]
    if len(inputs) > 3 or dims.input_batching_dims or hlo.combiner_of(op.regions[0]) != "add":
        return None
    x, indices, updates = inputs
    points = hlo.other_axes(updates.ndim, dims.update_window_dims)
    tiling = _tiling(updates, points, 0, updates) if updates.size >= _LEAST_REDUCED else None
    if tiling is None:
        return None
    axis = hlo.other_axes(indices.ndim, [dims.index_vector_dim])[points.index(tiling.axis)]

    def step(tile: Tile, x: Value) -> list[Value]:
        part = tile.of(updates, tiling.axis)
        part = hlo.select(tile.is_new(part.shape, tiling.axis), part, 0)
        return hlo.copy(op, [x, tile.of(indices, axis), part]).results

    return tiling.loop(step, x)


def _changes(new: Value) -> Iterator[tuple[Value, _Tiling]]:
    """The arrays that `new` equals outside a span."""
    op = new.made_by("select", "add")
    if op is None or new.size < _LEAST_WRITTEN:
        return
    x, y, *rest = op.operands
    # Adding zero would turn -0.0 into 0.0, which no gradient needs.
    for old, change in [(rest[0], x)] if rest else [(x, y), (y, x)]:
        if change.ndim and (tiling := _tiling(change, range(new.ndim), 0, new)):
            yield old, tiling


def _written(array: Value, read: Op | None, new: Value, old: Value, tiling: _Tiling) -> Value:
    """`array` with `new` in place of `old`, which is all of it or has the elements of `read`."""
    axis, window = tiling.axis, read.result.shape if read else array.shape
    place = long_axes(window)[long_axes(new.shape).index(axis)]
    starts = read.attrs.get("start_indices", read.operands[1:]) if read else [0] * array.ndim
    corner = corner_of(array, starts, window)
    sizes, shape = resized(window, place, tiling.length), resized(new.shape, axis, tiling.length)

    def step(tile: Tile, written: Value) -> list[Value]:
        at = [start + tile.start if i == place else start for i, start in enumerate(corner)]
        before = hlo.reshape(hlo.dynamic_slice(written, at, sizes), shape)
        tile.replace(old, axis, before, array)
        after = tile.of(new, axis)
        if tiling.length > 1:
            after = hlo.select(tile.is_new(shape, axis), after, before)
        return [hlo.dynamic_update_slice(written, hlo.reshape(after, sizes), at)]

    return tiling.loop(step, array)[0]


def _without_unit_reshapes(x: Value) -> Value:
    while (op := x.made_by("reshape")) and x.size > 1:
        if operand_axis(op, long_axes(x.shape)[0]) is None:
            break
        x = op.operands[0]
    return x


@_PATTERNS.on("dynamic_update_slice")
def _write_window(op: Op, inputs: list[Value]) -> list[Value] | None:
    array, update, *starts = inputs
    # A gradient clears the window, and then adds to it.
    total = update.made_by("add")
    is_cleared = total and total.operands[0].splat == 0
    new = _without_unit_reshapes(total.operands[1] if total and is_cleared else update)
    for old, tiling in _changes(new):
        window = _without_unit_reshapes(old)
        if window.shape == update.shape and is_read_at(window, array, starts):
            return [_written(array, window.op, new, old, tiling)]
    return None


@_PATTERNS.on("select", "add")
def _write_whole(op: Op, inputs: list[Value]) -> list[Value] | None:
    if op.result.size <= KERNEL_ELEMENTS or not any(map(_is_state, inputs)):
        return None
    new = hlo.copy(op, inputs).result
    for old, tiling in _changes(new):
        if _is_state(old):
            return [_written(old, None, new, old, tiling)]
    return [new]


def _is_state(x: Value) -> bool:
    """Whether `x` lies in memory that this step of the loop may overwrite."""
    is_stored = x.op is None or x.op.kind in ("while", "case", "dynamic_update_slice", "scatter")
    return is_stored and x.block is hlo.current_builder().block
