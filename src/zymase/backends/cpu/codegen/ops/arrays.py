"""Lowers one op whose result is an array, and decides what must be in memory for it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from zymase import hlo
from zymase.backends.cpu.codegen import costs, nodes, tensors
from zymase.backends.cpu.codegen.dependence import may_clash
from zymase.backends.cpu.codegen.maths import FROM_LIBM
from zymase.backends.cpu.codegen.nodes import Node, const
from zymase.backends.cpu.codegen.ops import convolutions, products, reductions
from zymase.backends.cpu.codegen.regions import MOVES
from zymase.backends.cpu.codegen.scope import Scope, has_spans
from zymase.backends.cpu.codegen.statements import (
    Buffer,
    Store,
)
from zymase.backends.cpu.codegen.tensors import Tensor, axes_of, flat
from zymase.hlo import BOOL, INDEX, Op, Value
from zymase.hlo.composites.cumulative import CUMULATIVE
from zymase.hlo.composites.triangles import dividing_diagonal

_MOST_LAZY_PARTS = 3
_TABLE = 1 << 16
"""Elements. So many values of a costly function of the index are computed before a loop."""


def array_op(scope: Scope, op: Op) -> Tensor:
    kind, shape = op.kind, op.result.shape
    if kind == "constant":
        if (number := op.result.splat) is not None:
            return Tensor(shape, const(number, op.result.dtype))
        return _constant(scope, op.attrs["value"])
    if kind == "iota":
        return Tensor(
            shape, nodes.convert(axes_of(shape)[op.attrs["iota_dimension"]], op.result.dtype)
        )
    if kind in hlo.ELEMENTWISE or kind == "bitcast_convert":
        y = Tensor(shape, tensors.elementwise(op, [scope.live[x].node for x in op.operands]))
        is_table = kind in FROM_LIBM and y.node.axes and not y.node.buffers and y.size <= _TABLE
        return scope.kept(y) if is_table and scope.outermost_for(y) is not scope else y
    if kind in ("dynamic_update_slice", "scatter"):
        return _write(scope, op)
    for value in op.operands:
        _prepare(scope, op, value)
    x, *rest = xs = [scope.live[value] for value in op.operands]
    combiner = str(hlo.combiner_of(op.regions[0])) if op.regions else ""
    match kind:
        case "reshape":
            return x.reshaped(shape) or Tensor.of(
                scope.materialised(op.operands[0]).node.data, shape
            )
        case "pad":
            return reductions.spread(
                scope, x, rest[0].node, *(op.attrs[key] for key in hlo.PAD_KEYS)
            )
        case "concatenate":
            return _concatenated(scope, xs, op.attrs["dimension"], shape)
        case "reduce":
            found = reductions.reduced(scope, combiner, x, op.attrs["dimensions"])
            return _started(combiner, rest[0].node, found) if op.attrs["dimensions"] else found
        case "reduce_window":
            return _started(
                combiner, rest[0].node, reductions.in_windows(scope, combiner, op, x, rest[0].node)
            )
        case "select_and_scatter":
            return reductions.scattered_to_extremes(scope, op, x, rest[0], rest[1].node)
        case "dot_general":
            return products.dot(scope, op, xs)
        case "convolution":
            return convolutions.convolution(scope, op, *xs)
    if kind == CUMULATIVE:
        return reductions.running(
            scope, op.params["combiner"], x, op.params["axis"], op.params["reverse"]
        )
    return tensors.moved(
        op, [_by_columns(scope, x, shape) if kind == "dynamic_slice" else x, *rest]
    )


def _constant(scope: Scope, contents: hlo.Array) -> Tensor:
    """A triangle of bools becomes a comparison, so that loops can skip the other side."""
    is_mask = contents.dtype == BOOL and contents.ndim == 2
    if is_mask and (last := dividing_diagonal(contents)) is not None:
        row, column = axes_of(contents.shape)
        test = nodes.nonnegative(row + last - column)
        return Tensor(contents.shape, test if contents[-1, 0] else nodes.apply("not", test))
    return Tensor.of(scope.constant(contents), contents.shape)


def _started(combiner: str, start: Node, x: Tensor) -> Tensor:
    is_needless = start is nodes.identity(combiner, start.dtype)
    if is_needless and (combiner != "add" or x.node.kind == "fold"):
        return x
    return Tensor(x.shape, nodes.apply(combiner, start, x.node))


def is_column(x: Tensor) -> bool:
    """Whether it is a long vector in memory whose elements are not neighbours."""
    is_long = x.is_view and len(x.node.axes) == 1 and x.node.bulk > 2
    return is_long and all(
        y.extent >= 16 and abs(nodes.stride(x.node.args[0], y) or 0) > 2 for y in x.node.axes
    )


def _by_columns(scope: Scope, x: Tensor, shape: hlo.Shape) -> Tensor:
    """A matrix of which loops take many columns, in a copy that has each of them together."""
    if not (x.whole and len(shape) == 2 and shape[0] >= 16 and shape[1] == 1 and x.shape[1] > 2):
        return x
    home = scope.outermost_for(x)
    is_worth_it = scope.times_within(home) * shape[0] > x.size * (2 if home.is_in_loop else 0.5)
    return scope.kept(x.transposed([1, 0])).transposed([1, 0]) if is_worth_it else x


def _fills_long_rows(broadcast: Op) -> bool:
    """Each element is then read once for a whole row, by the thread that has that row."""
    shape, dims = broadcast.result.shape, broadcast.attrs["broadcast_dimensions"]
    own = {dims[axis] for axis in hlo.long_axes(broadcast.operands[0].shape)}
    return shape[-1] >= 64 and len(shape) - 1 not in own


@hlo.once_per_block
def _stacked_columns(block: hlo.Block) -> set[Value]:
    """The values that nothing reads but a concatenation into short rows."""
    return {
        x
        for op in block.ops
        if op.kind == "concatenate"
        and _are_columns(op.result.shape, op.attrs["dimension"], len(op.operands))
        for x in op.operands
        if block.uses[x] == 1
    }


def _prepare(scope: Scope, op: Op, value: Value) -> None:
    """Compute now what the op would otherwise compute again and again."""
    node = scope.live[value].node
    is_repeated = op.kind == "broadcast_in_dim" and op.result.size >= 16 * value.size
    if is_repeated and is_column(scope.live[value]) and not _fills_long_rows(op):
        scope.live[value] = scope.kept(scope.live[value])
        return
    if value.size == 1 or node.kind == "load" and not node.args[0].buffers:  # noqa: RUF021
        return
    if op.kind == "reshape" and op.result in _stacked_columns(op.result.block):
        return  # What it shares with the other columns is computed once, where they are stored.
    is_index = op.kind == "gather" and value is op.operands[1]
    if is_index and any(x.kind == "fold" for x in nodes.walk([node])):
        scope.materialised(value)  # It may end up inside a fold that has the same axis.
        return
    reads = float(op.result.size)
    if op.kind == "dot_general":
        reads *= math.prod(op.operands[0].shape[i] for i in op.attrs["dot_dimension_numbers"][2])
    elif op.kind in ("reduce_window", "select_and_scatter"):
        reads = math.prod(op.attrs["window_dimensions"]) * min(
            op.result.size, op.operands[-2].size if op.kind != "reduce_window" else op.result.size
        )
    elif op.kind in ("pad", "concatenate", "convolution"):
        reads = value.size
    if reads >= 2 * value.size and node.buffers and costs.is_costly(node) and not has_spans([node]):
        scope.materialised(value)
    elif op.kind not in MOVES or reads * 8 > value.size:
        scope.settled(value)


def _are_columns(shape: hlo.Shape, along: int, count: int) -> bool:
    """Whether so many parts of a concatenation each have one element of its short rows."""
    return along == len(shape) - 1 > 0 and shape[-1] == count <= costs.SHORT_ROW


def _concatenated(scope: Scope, parts: Sequence[Tensor], along: int, shape: hlo.Shape) -> Tensor:
    zeros, lengths = (0,) * len(shape), [x.shape[along] for x in parts]
    starts = [hlo.resized(zeros, along, sum(lengths[:i])) for i in range(len(parts))]
    is_cheap = all(x.node.bulk < 30 for x in parts)
    is_stack = is_cheap and 1 < len(parts) == shape[along]
    if is_stack and (found := tensors.stacked([x.node for x in parts], axes_of(shape)[along])):
        return Tensor(shape, found)
    if is_cheap and len(parts) <= _MOST_LAZY_PARTS and math.prod(shape) > 64:
        axes, node = axes_of(shape), None
        for x, start in zip(parts, starts, strict=True):
            own = x.at([axis - first for axis, first in zip(axes, start, strict=True)])
            node = (
                own
                if node is None
                else nodes.guard([nodes.nonnegative(axes[along] - start[along])], own, node)
            )
        assert node is not None
        return Tensor(shape, node)
    buffer = scope.buffer(math.prod(shape), parts[0].node.dtype)
    stores = []
    for x, start in zip(parts, starts, strict=True):
        index = [axis + first for axis, first in zip(axes_of(x.shape), start, strict=True)]
        stores.append(Store(buffer, flat(index, shape), x.node, const(True, BOOL)))
    if _are_columns(shape, along, len(parts)) and not has_spans([x.node for x in parts]):
        scope.write(parts[0].shape, stores)
    else:
        for x, store in zip(parts, stores, strict=True):
            scope.write(x.shape, [store])
    return Tensor.of(buffer, shape)


def _write(scope: Scope, op: Op) -> Tensor:
    target, *rest = op.operands
    shape, is_scatter = target.shape, op.kind == "scatter"
    if is_scatter:
        buffer = scope.claim(target)
        for value in rest:
            if buffer in scope.live[value].node.buffers:
                scope.copied(scope.live[value])
        if rest[0].size > 64 and costs.work([scope.live[rest[0]].node]) > 2.5:  # By vectors, then.
            scope.materialised(rest[0])
        _scatter(scope, op, buffer, scope.live[rest[0]], scope.settled(rest[1]))
        return Tensor.of(buffer, shape)
    update, old = rest[0], scope.live[target]
    ends = zip(rest[1:], shape, update.shape, strict=True)
    starts = [scope.scalar(tensors.start_index(scope.live[i].node, n - k)) for i, n, k in ends]
    if update.size == target.size:
        return scope.live[update]
    is_at_hand = old.whole in scope.writable and target in scope.dying
    is_fixed = all(start.kind == "const" for start in starts)
    if not is_at_hand and is_fixed and 2 * update.size >= target.size > 64 and old.node.bulk < 12:
        return scope.settled(update).padded(scope.live[target], shape, starts)
    lives_on, dying = update not in scope.dying, scope.dying
    scope.dying = {*dying, update}  # The array will hold it.
    buffer, scope.dying = scope.claim(target), dying
    index = [axis + start for axis, start in zip(axes_of(update.shape), starts, strict=True)]
    place = flat(index, shape)
    scope.live[update] = x = scope.without_small_reads(scope.live[update], buffer)
    if may_clash(buffer, place, [x.node]):
        x = scope.copied(x)
    scope.store(buffer, place, x, lasts=True)
    if lives_on and (buffer in x.node.buffers or (x.node.buffers and not x.is_view)):
        scope.live[update] = Tensor(update.shape, nodes.load(buffer, place))
    return Tensor.of(buffer, shape)


def _scatter(scope: Scope, op: Op, buffer: Buffer, indices: Tensor, updates: Tensor) -> None:
    dims, shape, body = op.attrs["scatter_dimension_numbers"], op.result.shape, op.regions[0]
    starts, offsets = tensors.indexed_places(indices, dims, updates.shape, shape, None)
    inside, index = [const(True, BOOL)], []
    for start, offset, length in zip(starts, offsets, shape, strict=True):
        if start.dtype == np.uint64:
            start = nodes.apply("minimum", start, length)
        start = nodes.convert(start, INDEX)
        index.append(start + offset)
        # As in XLA, a window that sticks out is left out whole.
        inside += [
            nodes.compare("GE", start, 0),
            nodes.compare("LE", start, length - 1 - offset.high),
        ]
    place, combiner = flat(index, shape), hlo.combiner_of(body)
    value = (
        nodes.apply(combiner, nodes.load(buffer, place), updates.node) if combiner else updates.node
    )
    own = {axis for offset in offsets for axis in offset.axes}
    axes = [x for x in axes_of(updates.shape) if x.axes]
    serial = [x for x in axes if x not in own]
    overlaps = any(
        start.axes and offset.axes for start, offset in zip(starts, offsets, strict=True)
    )
    serial += [x for x in axes if x in own and overlaps]
    scope.write(
        updates.shape, [Store(buffer, place, value, functools.reduce(Node.__and__, inside))], serial
    )
