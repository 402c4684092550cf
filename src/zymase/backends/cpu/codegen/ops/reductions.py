"""Sums and other reductions, along axes, in windows and running."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from zymase import hlo
from zymase.backends.cpu.codegen import costs, nodes
from zymase.backends.cpu.codegen.nodes import Node, const, identity, nonnegative
from zymase.backends.cpu.codegen.scope import Scope, has_spans
from zymase.backends.cpu.codegen.statements import Assign, Nest, Store, everything_in
from zymase.backends.cpu.codegen.tensors import Tensor, are_mergeable, axes_of, flat, within
from zymase.hlo import BOOL, Op, Shape

_UNROLLED_NODES, _UNROLLED_TERMS, _WORTH_NARROWING = 120, 4, 64
_ROWS_AT_ONCE = 16
"""More would be more streams than the processor prefetches."""
_BLOCK_BYTES = 1 << 15
_MOST_PASSED = 12
"""Statements that a reduction may move ahead of, to share a pass over memory."""


def _folded(combiner: str, x: Tensor, kept: int, most_unrolled: int = _UNROLLED_TERMS) -> Tensor:
    """Over all the axes after the first `kept`, of which the last changes fastest."""
    node = x.node
    for over in reversed(axes_of(x.shape)[kept:]):
        if not over.axes:
            continue
        parts = nodes.walk([node])
        if over.extent <= most_unrolled and over.extent * len(parts) <= _UNROLLED_NODES * (
            1 + (most_unrolled > _UNROLLED_TERMS)
        ):
            terms = (nodes.substitute([node], {over: const(i)})[0] for i in range(over.extent))
            node = functools.reduce(functools.partial(nodes.apply, combiner), terms)
        else:
            number = max([y.args[1].data[0] for y in parts if y.kind == "fold"], default=99) + 1
            own = nodes.axis(number, over.extent)
            term = nodes.substitute([node], {over: own})[0]
            term = (combiner == "add" and _narrowed(term, over.extent)) or term
            node = nodes.convert(nodes.fold(combiner, term, own), node.dtype)
    return Tensor(x.shape[:kept], node)


def _narrowed(term: Node, count: int) -> Node | None:
    """A widened integer in the fewest bits that hold the sum of so many, for more lanes."""
    if term.kind == "guard" and term.args[2].value == 0:
        inside = _narrowed(term.args[1], count)
        return inside and nodes.guard(term.args[:1], inside, const(0, inside.dtype))
    if term.kind != "convert" or term.dtype.kind not in "iu":
        return None
    (x,) = term.args
    if x.dtype.kind not in "biu" or count < _WORTH_NARROWING:
        return None
    largest = count if x.dtype == BOOL else count << 8 * x.dtype.itemsize
    size = next((n for n in (2, 4) if largest < 1 << 8 * n - 1), 8)
    return nodes.convert(x, f"i{size}") if size < term.dtype.itemsize else None


def reduced(scope: Scope, combiner: str, x: Tensor, over: Sequence[int]) -> Tensor:
    axes, kept = axes_of(x.shape), hlo.other_axes(len(x.shape), over)
    long = [i for i in over if x.shape[i] > 1]
    is_ordered = combiner == "multiply" and x.node.dtype.kind == "f"
    if not is_ordered:
        long = [axes.index(y) for y in costs.by_stride([x.node], (), [axes[i] for i in long])]
    x = x.transposed([*kept, *(i for i in over if i not in long), *long])
    shape, axes = list(x.shape), axes_of(x.shape)
    for i in reversed(range(len(shape) - len(long), len(shape) - 1)):
        if are_mergeable([x.node], axes[i], axes[i + 1]):
            shape[i : i + 2] = [shape[i] * shape[i + 1]]
    x = x.reshaped((*shape[: len(kept)], *(n for n in shape[len(kept) :] if n > 1))) or x
    if not is_ordered and (block := _block(scope, combiner, x, len(kept))):
        return _in_blocks(scope, combiner, x, len(kept), block)
    return _folded(combiner, x, len(kept))


def _block(scope: Scope, combiner: str, x: Tensor, kept: int) -> int | None:
    """How many steps of the outermost reduced axis to take at a time, if not all.

    Blocks let threads share a reduction, keep a long sum accurate, and keep rows in the cache.
    """
    if len(x.shape) == kept or x.size * x.node.dtype.itemsize < 2 * _BLOCK_BYTES:
        return None
    axes, length = axes_of(x.shape), x.shape[kept]
    results, step = (
        math.prod(x.shape[:kept]),
        math.prod(x.shape[kept + 1 :]) * x.node.dtype.itemsize,
    )
    whole, own = _folded(combiner, x, kept).node, [y for y in axes[:kept] if y.axes]
    if best := costs.best_axis([whole], (), own, scope.processor.vector_bytes)[0]:
        width = best.extent
        block = max(
            _BLOCK_BYTES // (step * min(results, width * 16)),
            _ROWS_AT_ONCE * x.node.dtype.itemsize // step,
            1,
        )
    elif has_spans([x.node]) and scope.is_in_loop:
        return None
    else:
        block = max(_BLOCK_BYTES * (1 if results < 16 else 4) // step, 1)
    if length < 2 * block or (block == 1 and len(x.shape) == kept + 1):
        return None
    return next((n for n in range(block, block // 2, -1) if length % n == 0), block)


def _in_blocks(scope: Scope, combiner: str, x: Tensor, kept: int, block: int) -> Tensor:
    length = x.shape[kept]
    shape = (-(-length // block), *x.shape[:kept], block, *x.shape[kept + 1 :])
    number, *index = axes_of(shape)
    index[kept] += number * block
    term = nodes.guard(
        [nonnegative(length - 1 - index[kept])], x.at(index), identity(combiner, x.node.dtype)
    )
    parts = _folded(combiner, Tensor(shape, term), kept + 1)
    buffer = scope.buffer(parts.size, term.dtype)
    store = Store(buffer, parts.place, parts.node, const(True, BOOL))
    if sibling := _sibling(scope, store):
        sibling.stores = [*sibling.stores, store]
    else:
        scope.write(parts.shape, [store])
    return reduced(scope, combiner, Tensor.of(buffer, parts.shape), [0])


def _sibling(scope: Scope, store: Store) -> Nest | None:
    """A recent nest that folds the same memory in the same way, and could do this store too."""
    fold, parts = store.value, {*nodes.walk([store.value])}
    for each in reversed(scope.statements[-_MOST_PASSED:]) if fold.kind == "fold" else ():
        inner = [*everything_in([each])]
        sets = {y for x in inner if isinstance(x, Assign) for y in x.registers}
        if sets & parts or any(fold.buffers.intersection(x.written()) for x in inner):
            return None
        if not isinstance(each, Nest) or len(each.stores) >= costs.MOST_FOLDS:
            continue
        _, place, other, only_if = each.stores[0]
        is_alike = place is store.place and other.kind == "fold" and other.args[1] is fold.args[1]
        is_plain = only_if.value and not (each.serial or each.count) and {*each.axes} == place.axes
        if is_alike and is_plain and other.buffers & fold.buffers:
            return each
    return None


def spread(scope: Scope, x: Tensor, fill: Node, low: Shape, high: Shape, gaps: Shape) -> Tensor:
    """StableHLO's `pad`."""
    if any(gaps):
        shape = tuple(n + (n - 1) * gap for n, gap in zip(x.shape, gaps, strict=True))
        buffer = scope.buffer(math.prod(shape), fill.dtype)
        scope.store(buffer, flat(axes_of(shape), shape), Tensor(shape, fill))
        index = [axis * (gap + 1) for axis, gap in zip(axes_of(x.shape), gaps, strict=True)]
        scope.store(buffer, flat(index, shape), x)
        x = Tensor.of(buffer, shape)
    shape = tuple(map(sum, zip(x.shape, low, high, strict=True)))
    return x.padded(Tensor((), fill), shape, low)


def _window_index(op: Op, counts: Shape) -> tuple[Shape, list[Node]]:
    """The shape of all the windows' taps, and the place of each in the padded operand."""
    shape = (*counts, *op.attrs["window_dimensions"])
    axes, rank = axes_of(shape), len(counts)
    dilations = op.attrs.get("window_dilations", (1,) * rank)
    parts = zip(axes, axes[rank:], op.attrs["window_strides"], dilations, strict=False)
    return shape, [position * step + tap * gap for position, tap, step, gap in parts]


def in_windows(scope: Scope, combiner: str, op: Op, x: Tensor, start: Node) -> Tensor:
    low, high = zip(*op.attrs["padding"], strict=True)
    x = spread(scope, x, start, low, high, tuple(n - 1 for n in op.attrs["base_dilations"]))
    if any(low + high):
        x = scope.copied(x)
    shape, index = _window_index(op, op.result.shape)
    return _folded(combiner, Tensor(shape, x.at(index)), len(x.shape), most_unrolled=5)


def scattered_to_extremes(scope: Scope, op: Op, x: Tensor, source: Tensor, start: Node) -> Tensor:
    """`select_and_scatter`: one loop finds the tap of each window, and another adds to it."""
    direction = op.regions[0].results[0].op.attrs["comparison_direction"]  # type: ignore[union-attr]
    window, lows = op.attrs["window_dimensions"], [low for low, _ in op.attrs["padding"]]
    shape, index = _window_index(op, source.shape)
    index, taps = (
        [i - low for i, low in zip(index, lows, strict=True)],
        axes_of(shape)[len(window) :],
    )
    tests = [t for i, n in zip(index, x.shape, strict=True) for t in within(i, n)]
    is_inside = functools.reduce(Node.__and__, tests)
    element = nodes.guard(tests, x.at(index), const(0, x.node.dtype))
    kind = np.dtype(f"i{max(x.node.dtype.itemsize, 2)}")
    best, chosen, is_empty = const(0, x.node.dtype), const(-1, kind), const(True, BOOL)
    for number, tap in enumerate(itertools.product(*map(range, window))):
        at_tap = {axis: const(i) for axis, i in zip(taps, tap, strict=True) if axis.axes}
        new, counts = nodes.substitute([element, is_inside], at_tap)
        wins = counts & (is_empty | nodes.apply("not", nodes.compare(direction, best, new)))
        best, chosen = (
            nodes.select(wins, new, best),
            nodes.select(wins, const(number, kind), chosen),
        )
        is_empty &= nodes.apply("not", counts)
    chosen = scope.copied(Tensor(source.shape, chosen)).node
    scope.store(result := scope.buffer(x.size, start.dtype), x.place, Tensor(x.shape, start))
    place, is_chosen = (
        flat(index, x.shape),
        nodes.compare("EQ", chosen, nodes.convert(flat(taps, window), kind)),
    )
    total = nodes.load(result, place) + nodes.select(is_chosen, source.node, 0)
    overlaps = zip(axes_of(shape), window, op.attrs["window_strides"], strict=False)
    serial = [axis for axis, n, step in overlaps if n > step and axis.axes]
    serial += [tap for tap in taps if tap.axes and serial]
    scope.write(shape, [Store(result, place, total, is_inside)], serial)
    return Tensor.of(result, x.shape)


def running(scope: Scope, combiner: str, x: Tensor, along: int, is_reversed: bool) -> Tensor:
    """In one pass, which is also how NumPy rounds."""
    buffer, length = scope.buffer(x.size, x.node.dtype), x.shape[along]
    result, step = Tensor.of(buffer, x.shape), -1 if is_reversed else 1
    for count, first in (1, 0), (length - 1, 1):
        axes = axes_of(shape := hlo.resized(x.shape, along, count))
        position = (axes[along] + first) * step + (length - 1) * is_reversed
        index, before = (hlo.resized(tuple(axes), along, i) for i in (position, position - step))
        value = nodes.apply(combiner, result.at(before), x.at(index)) if first else x.at(index)
        store = Store(buffer, flat(index, x.shape), value, const(True, BOOL))
        scope.write(shape, [store], [axes[along]] if count > 1 else ())
    return result
