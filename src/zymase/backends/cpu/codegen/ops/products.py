"""Matrix products and convolutions, as one kind of contraction.

Each becomes `a[g, m, k] * b[g, k, n]`, summed over `k`, where each letter stands for any number of
axes. The elements of `a` are read one by one through tables of offsets, so the windows of a
convolution need no copy. Those of `b` are read as vectors along `n`, and are first packed into
panels unless they lie well already. A product with a vector, or a tiny one, is a plain reduction.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zymase import hlo
from zymase.backends.cpu.codegen import costs, nodes
from zymase.backends.cpu.codegen.nodes import Node, const, nonnegative
from zymase.backends.cpu.codegen.ops.reductions import reduced
from zymase.backends.cpu.codegen.scope import Scope, has_spans
from zymase.backends.cpu.codegen.statements import Product, Tile
from zymase.backends.cpu.codegen.tensors import Tensor, are_mergeable, axes_of, flat
from zymase.hlo import Array, Op, Shape
from zymase.hlo.abi import Processor

TILE = "zymase.tile"
"""The attribute by which autotuning names a product's tile."""
PAIRED = "zymase.paired"
_TINY = 2048
"""Multiplications."""
_FAR_BYTES = 1024
"""Rows that lie further apart compete for the same few sets of the cache."""
_OWN_CACHE, _FAR_READ = 1 << 20, 1.0
"""Bytes, and the cycles for an element of such rows."""
_PANEL = 16
_MOST_ROWS_UNPACKED = 16


def tiles(processor: Processor) -> list[Tile]:
    """Most fill the registers. x86 has too few general ones for the addresses of more rows."""
    shapes = [(6, 2), (4, 3)] if processor.registers < 32 else [(6, 4), (8, 3), (8, 2), (4, 4)]
    shapes += [(8, 1), (2, 4)]
    return [Tile(rows, vectors) for rows, vectors in shapes]


class Factor(NamedTuple):
    """An operand, whose axes are the batch axes, its own, and the summed ones."""

    x: Tensor
    batch: int
    summed: int

    @property
    def own(self) -> Shape:
        return self.x.shape[self.batch : len(self.x.shape) - self.summed]

    def strides(self) -> list[int]:
        """Of a view."""
        return [
            nodes.stride(self.x.node.args[0], y) or 0 if y.axes else 0
            for y in axes_of(self.x.shape)
        ]


def is_tiled(op: Op, rows: int, columns: int, depth: int) -> bool:
    is_float = op.result.dtype.kind == "f"
    is_narrow = max(min(rows, columns), depth) <= costs.SHORT_ROW or min(rows, columns) == 1
    return is_float and not is_narrow and depth > 2 and rows * columns * depth > _TINY


def as_floats(
    scope: Scope, op: Op, xs: Sequence[Tensor], along: Sequence[int] | None
) -> tuple[Op, list[Tensor]]:
    """Operands that are the bits of bfloat16, as float32. The op then says if they are `PAIRED`.

    A pair is two neighbours `along` a summed axis, which the processor may multiply at once.
    """
    if xs[0].node.dtype == op.result.dtype:
        return op, [*xs]

    def joined(low: Node, high: Node) -> Node:
        low, high = (nodes.convert(x, np.uint32) for x in (low, high))
        return nodes.make("bitcast", op.result.dtype, (high * 2**16 | low,))

    can_pair = "+avx512bf16" in scope.processor.features and scope.processor.vector_bytes == 64
    if not can_pair or along is None or xs[1].shape[along[1]] % 2:
        return op, [Tensor(x.shape, joined(const(0), x.node)) for x in xs]
    found = []
    for x, axis in zip(xs, along, strict=True):
        shape, ones = hlo.resized(x.shape, axis, x.shape[axis] // 2), (1,) * len(x.shape)
        starts = (hlo.resized((0,) * len(shape), axis, i) for i in (0, 1))
        low, high = (x.sliced(shape, start, hlo.resized(ones, axis, 2)).node for start in starts)
        found.append(in_memory(scope, Tensor(shape, joined(low, high))))
    op = copy.copy(op)
    op.attrs = {**op.attrs, PAIRED: True}
    return op, found


def _term(op: Op, x: Node, y: Node) -> Node:
    if PAIRED not in op.attrs:
        return nodes.apply("product" if x.dtype.kind == "f" else "multiply", x, y)
    words = [nodes.make("bitcast", np.dtype(np.uint32), (z,)) for z in (x, y)]
    halves = [z * 2**16 for z in words], [z & 0xFFFF0000 for z in words]
    low, high = (
        nodes.apply("product", *(nodes.make("bitcast", x.dtype, (z,)) for z in half))
        for half in halves
    )
    return low + high


def contracted(scope: Scope, op: Op, a: Factor, b: Factor) -> Tensor:
    """Its axes are the batch axes, then those of `a`, then those of `b`."""
    batch, summed = a.x.shape[: a.batch], a.x.shape[len(a.x.shape) - a.summed :]
    rank, kept = len(batch), len(batch) + len(a.own) + len(b.own)
    rows, columns, depth = map(math.prod, (a.own, b.own, summed))
    if rows == 1 and not has_spans([a.x.node]) and _is_worth_packing(scope, op, b):
        return _tiled(scope, a, b, Tile(1, 8))
    if not is_tiled(op, rows, columns, depth):
        axes = axes_of(shape := (*batch, *a.own, *b.own, *summed))
        left = a.x.at([*axes[: rank + len(a.own)], *axes[kept:]])
        right = b.x.at([*axes[:rank], *axes[rank + len(a.own) :]])
        return reduced(scope, "add", Tensor(shape, _term(op, left, right)), range(kept, len(shape)))
    options = [
        (_cycles(scope, *pair, tile), tile, pair)
        for pair in ((a, b), (b, a))
        for tile in tiles(scope.processor)
    ]
    options = [x for x in options if x[1][:2] == op.attrs.get(TILE)] or options
    # A transposed result is read less well by what follows.
    _, tile, pair = min(options, key=lambda x: x[0] + (x[2][0] is b) * rows * columns * 0.7)
    found = _tiled(
        scope,
        *pair,
        tile._replace(is_paired=PAIRED in op.attrs),
        op.result not in op.result.block.results,
    )
    middle = rank + len(b.own)
    return (
        found
        if pair[0] is a
        else found.transposed([*range(rank), *range(middle, kept), *range(rank, middle)])
    )


def _is_worth_packing(scope: Scope, op: Op, b: Factor) -> bool:
    """Whether a loop multiplies many vectors by this matrix, which fits the cores' own caches."""
    nbytes, is_plain = b.x.size * b.x.node.dtype.itemsize, PAIRED not in op.attrs
    fits = 1 << 16 <= nbytes <= scope.processor.cores << 20 and math.prod(b.own) >= 16 * _lanes(
        scope, b
    )
    is_reused = scope.times_within(scope.outermost_for(b.x)) >= 32
    return (
        fits
        and is_plain
        and is_reused
        and op.result.dtype.kind == "f"
        and not has_spans([b.x.node])
    )


def _lanes(scope: Scope, x: Factor) -> int:
    return scope.processor.vector_bytes // x.x.node.dtype.itemsize


def _packing(scope: Scope, b: Factor) -> float:
    """The cycles that it takes to pack one element."""
    axes, lanes = axes_of(b.x.shape), _lanes(scope, b)
    own = [y for y in axes[b.batch : b.batch + len(b.own)] if y.axes]
    loads = [x.args[0] for x in nodes.walk([b.x.node]) if x.kind == "load"]
    is_flat = all(are_mergeable([b.x.node], *pair) for pair in itertools.pairwise(own))
    if all(nodes.stride(index, own[-1]) in (0, 1) for index in loads):
        cycles = 1.5 / lanes + (0 if is_flat else 3 / min(lanes, own[-1].extent))
    else:
        cycles = 0.5 if is_flat else 3
    return cycles / (1 if scope.outermost_for(b.x) is scope else 8)


def _cycles(scope: Scope, a: Factor, b: Factor, tile: Tile) -> float:
    rows, columns, lanes = math.prod(a.own), math.prod(b.own), _lanes(scope, b)
    depth = math.prod(a.x.shape[len(a.x.shape) - a.summed :])
    count = -(-rows // tile.rows) * -(-columns // (tile.vectors * lanes))
    step = max(tile.rows * tile.vectors, tile.rows + tile.vectors + 1.5) / 2 + 0.05 * tile.vectors
    packing = max(columns, lanes) * _packing(scope, b)
    copying = 0 if a.x.is_view else a.x.size / depth / lanes
    waiting = rows * _FAR_READ * (columns <= 3 * tile.vectors * lanes and _is_far_and_large(a))
    return depth * (count * step + packing + copying + waiting)


def _is_far_and_large(a: Factor) -> bool:
    """Whether each step of the sum would fetch another line of it from beyond a core's caches."""
    itemsize, summed = a.x.node.dtype.itemsize, a.x.shape[len(a.x.shape) - a.summed :]
    if not a.x.is_view or math.prod((*a.own, *summed)) * itemsize < _OWN_CACHE:
        return False
    gaps = (abs(step) for step in a.strides()[len(a.x.shape) - a.summed :] if step)
    return min(gaps, default=0) * itemsize >= _FAR_BYTES


def _offsets(shape: Sequence[int], strides: Sequence[int]) -> Array:
    grid = np.indices(shape, np.int64, sparse=True)
    total = sum((x * step for x, step in zip(grid, strides, strict=True)), np.zeros((), np.int64))
    return np.broadcast_to(total, shape).ravel()


def _first(x: Tensor) -> Node:
    """The load of its first element."""
    index = nodes.substitute(x.node.args, dict.fromkeys(x.node.axes, const(0)))[0]
    return nodes.make("load", x.node.dtype, (index,), x.node.data)


def in_memory(scope: Scope, x: Tensor) -> Tensor:
    """As a view, in the order of the memory that it reads."""
    if x.is_view:
        return x
    axes = axes_of(x.shape)
    order = [axes.index(y) for y in costs.by_stride([x.node], (), [y for y in axes if y.axes])]
    order += hlo.other_axes(len(axes), order)
    return scope.kept(x.transposed(order)).transposed(hlo.inverse_permutation(order))


def _tiled(scope: Scope, a: Factor, b: Factor, tile: Tile, may_pad: bool = False) -> Tensor:
    rank, count, dtype = a.batch, a.summed, a.x.node.dtype
    width, columns = tile.vectors * _lanes(scope, b), math.prod(b.own)
    a = a._replace(x=in_memory(scope, a.x))
    summed = range(len(a.x.shape) - count, len(a.x.shape))
    guide = b.strides()[-count:] if b.x.is_view else [0] * count
    k_order = sorted(range(count), key=lambda i: (-abs(guide[i]), -abs(a.strides()[summed[i]])))
    m_order = sorted(range(len(a.own)), key=lambda i: -abs(a.strides()[rank + i]))
    a = a._replace(
        x=a.x.transposed(
            [*range(rank), *(rank + i for i in m_order), *(summed[i] for i in k_order)]
        )
    )
    first_k = rank + len(b.own)
    right = b.x.transposed([*range(rank), *(first_k + i for i in k_order), *range(rank, first_k)])
    batch, rows = a.x.shape[:rank], math.prod(a.own)
    shape = (*right.shape[: rank + count], columns)
    right = right.reshaped(shape) or scope.kept(right).reshaped(shape) or right
    panels, padded_rows = -(-columns // width), -(-rows // tile.rows) * tile.rows
    start, tables = _rows_of(scope, a, panels)
    tables[1] = np.pad(tables[1], (0, padded_rows - rows), "edge")
    parts = _parts(scope, math.prod(batch) * padded_rows * panels * width, len(tables[2]))
    is_far = panels * width * dtype.itemsize % (2 * _FAR_BYTES) == 0 and rows > 64
    full = (parts, *batch, padded_rows, panels * width + _lanes(scope, b) * (is_far and may_pad))
    c = scope.buffer(math.prod(full), dtype)
    constants = [scope.constant(table) for table in tables]
    for first, n, b_start, strides, offsets in _panels_of(scope, right, rank, width, rows):
        own = [*constants, scope.constant(offsets)]
        target = nodes.make("load", dtype, (const(first * width),), c)
        scope.add(Product(start, b_start, target, own, tile, n, strides, full[-1], parts))
    axes = axes_of(shape := (parts, *batch, *a.own, *b.own))
    own_rows, own_columns = axes[1 + rank : 1 + rank + len(a.own)], axes[1 + rank + len(a.own) :]
    index = [*axes[: 1 + rank], flat(own_rows, a.own), flat(own_columns, b.own)]
    found = reduced(scope, "add", Tensor(shape, Tensor.of(c, full).at(index)), [0])
    back = [rank + i for i in hlo.inverse_permutation(m_order)]
    return found.transposed([*range(rank), *back, *range(rank + len(back), len(found.shape))])


def _parts(scope: Scope, results: int, depth: int) -> int:
    """Into how many parts to cut a sum that is too long for its few results to occupy the cores."""
    cores = scope.processor.cores
    is_deep = depth >= 2048 and results <= 4 * depth and results * depth > 2**21
    return min(2 * cores, depth // 512) if is_deep and cores > 1 else 1


def _rows_of(scope: Scope, a: Factor, panels: int) -> tuple[Node, list[Array]]:
    """Its first element, and the offsets by batch, row and step of the sum."""
    shape, strides, cut = a.x.shape, a.strides(), len(a.x.shape) - a.summed
    tables = [
        _offsets(shape[i:j], strides[i:j]) for i, j in ((0, a.batch), (a.batch, cut), (cut, None))
    ]
    groups, rows, depth = map(len, tables)
    gap = abs(tables[2][1] - tables[2][0]) * a.x.node.dtype.itemsize
    merged = a.x.reshaped((*shape[: a.batch], rows, *shape[cut:]))
    if gap < _FAR_BYTES or panels < 4 or depth < 32 or merged is None:
        return _first(a.x), tables
    count = -(-rows // _PANEL)
    packed = _packed(
        scope,
        merged.transposed([*range(a.batch), *range(a.batch + 1, len(merged.shape)), a.batch]),
        a.batch,
        _PANEL,
        0,
        count,
    )
    panel, lane = np.divmod(np.arange(rows), _PANEL)
    offsets = np.arange(groups) * count * depth, panel * depth, np.arange(depth)
    return _first(packed), [offsets[0] * _PANEL, offsets[1] * _PANEL + lane, offsets[2] * _PANEL]


def _packed(scope: Scope, x: Tensor, rank: int, width: int, first: int, count: int) -> Tensor:
    """Some panels of the last axis, each with all of its rows together. Zeros fill the last."""
    axes = axes_of(shape := (*x.shape[:rank], count, *x.shape[rank:-1], width))
    column = (axes[rank] + first) * width + axes[-1]
    element = x.at([*axes[:rank], *axes[rank + 1 : -1], column])
    inside, zero = nonnegative(x.shape[-1] - 1 - column), const(0, element.dtype)
    packed = Tensor(shape, nodes.guard([inside], element, zero))
    if inside.value:
        return scope.kept(packed)
    places, rest, parts = Tensor(shape, packed.place), x.shape[-1] % width, []
    cuts = (0, count - 1, 0, width), (count - 1, 1, 0, rest), (count - 1, 1, rest, width - rest)
    for panel, panels, lane, lanes in cuts[
        count == 1 :
    ]:  # A load under no guard can be transposed.
        own = (*shape[:rank], panels, *shape[rank + 1 : -1], lanes)
        starts = [*[0] * rank, panel, *[0] * (len(shape) - rank - 2), lane]
        parts.append((places.sliced(own, starts).node, packed.sliced(own, starts)))
    return scope.kept(packed, parts)


class _Panels(NamedTuple):
    """A run of them. See `Product`."""

    first: int
    count: int  # type: ignore[assignment]
    start: Node
    strides: tuple[int, int]
    batch_offsets: Array


def _panels_of(scope: Scope, b: Tensor, rank: int, width: int, rows: int) -> Iterator[_Panels]:
    batch, depth, columns = b.shape[:rank], math.prod(b.shape[rank:-1]), b.shape[-1]
    plain, done = b.is_view and b.reshaped((*batch, depth, columns)), 0
    if plain and columns >= width:
        *strides, step, unit = Factor(plain, rank, 0).strides()
        is_near = abs(step) * b.node.dtype.itemsize <= 256
        is_read_once = rows <= _MOST_ROWS_UNPACKED and scope.outermost_for(b) is scope
        if unit == 1 and (is_near or is_read_once):
            done, offsets = columns // width, _offsets(batch, strides)
            yield _Panels(0, done, _first(plain), (step, width), offsets)
    if count := -(-columns // width) - done:
        start = _first(_packed(scope, b, rank, width, done, count))
        offsets = np.arange(math.prod(batch)) * count * depth * width
        yield _Panels(done, count, start, (width, depth * width), offsets)


def dot(scope: Scope, op: Op, xs: Sequence[Tensor]) -> Tensor:
    dims, factors = op.attrs["dot_dimension_numbers"], []
    sides = [
        x.size / math.prod(x.shape[i] for i in (*dims[n], *dims[2 + n])) for n, x in enumerate(xs)
    ]
    op, xs = as_floats(
        scope, op, xs, (dims[2][-1], dims[3][-1]) if dims[2] and min(sides) > 8 else None
    )
    for side, x in enumerate(xs):
        batch, summed = dims[side], dims[2 + side]
        order = (*batch, *hlo.other_axes(len(x.shape), batch, summed), *summed)
        factors.append(Factor(x.transposed(order), len(batch), len(summed)))
    return contracted(scope, op, *factors)
