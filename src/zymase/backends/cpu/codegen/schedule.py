"""Decides how a nest runs: the order of its loops, where they split, and what threads share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from zymase.backends.cpu.codegen import costs, nodes
from zymase.backends.cpu.codegen.nodes import Node, const
from zymase.backends.cpu.codegen.scope import has_spans
from zymase.backends.cpu.codegen.statements import (
    Block,
    Branch,
    Loop,
    Nest,
    Product,
    Statement,
    Store,
)
from zymase.backends.cpu.codegen.tensors import are_mergeable
from zymase.hlo import BOOL
from zymase.hlo.abi import Processor

WORTH_SHARING = 12_000
"""Cycles. Handing work to another core and waiting for it takes about a tenth of that."""
_CYCLES_A_TASK, _TASKS_A_CORE = 40_000, 8
_BYTES_A_CYCLE = 24
_TYPICAL_STEPS = 16
_NARROW_EDGE = 8
_LONG_ROW, _MANY_ROWS = 256, 1024
_MOST_WRITTEN_OUT = 150
_TRANSPOSING, _LEAST_TRANSPOSED, _MOST_TILES = 0.3, 256, 3


class Schedule(NamedTuple):
    axes: list[Node]
    """From the outermost."""
    stores: list[Store]
    is_vectorised: bool
    """Along the last axis."""
    shared: Node | None
    """The axis that threads share."""
    tasks: int
    transposed: list[Node]
    """The loads that are contiguous along the last axis but one, and so are read by tiles."""
    cycles: float


def roots_of(stores: Sequence[Store]) -> list[Node]:
    return [x for store in stores for x in store[1:]]


def with_roots(stores: Sequence[Store], roots: Sequence[Node]) -> list[Store]:
    """Without the stores that change nothing."""
    new = (Store(old.buffer, *roots[3 * i : 3 * i + 3]) for i, old in enumerate(stores))
    return [
        store
        for store in new
        if store.only_if.value is not False
        and not (store.value.kind == "load" and (store.value.data, *store.value.args) == store[:2])
    ]


def scheduled(nest: Nest, processor: Processor) -> Schedule:
    stores, free = list(nest.stores), [x for x in nest.axes if x not in nest.serial]
    axes = costs.by_stride(roots_of(stores), [x.place for x in stores], nest.axes)
    ordered = iter(nest.serial)
    axes = [x if x in free else next(ordered) for x in axes]
    for i in reversed(range(len(axes) - 1)):
        outer, inner = axes[i : i + 2]
        if outer in free and inner in free and are_mergeable(roots_of(stores), outer, inner):
            free.append(both := nodes.axis(inner.data[0], outer.extent * inner.extent))
            stores = with_roots(
                stores, nodes.substitute(roots_of(stores), {outer: const(0), inner: both})
            )
            axes[i : i + 2] = [both]
    roots, places = roots_of(stores), [x.place for x in stores]
    usable = [
        x
        for x in axes
        if x in free and all(nodes.stride(s.place, x) and _is_even(s.only_if, x) for s in stores)
    ]
    lane, cycles = costs.best_axis(roots, places, usable, processor.vector_bytes)
    last, transposed = [lane] if lane else [], list[Node]()
    if stores and not nest.serial and (found := _crossing(stores, usable)):
        stand_ins = {x: nodes.load(x.data, found[0][1]) for x in found[1]}
        own = costs.vectorised(
            nodes.substitute(roots, stand_ins), places, found[0][1], processor.vector_bytes
        )
        if (own := own + _TRANSPOSING * len(stand_ins)) < cycles:
            (last, transposed), lane, cycles = found, found[0][1], own
    if not nest.serial and (rows := _short_rows(stores, usable)):
        short, along, written_out = rows
        places = [x.place for x in written_out]
        own = costs.vectorised(roots_of(written_out), places, along, processor.vector_bytes)
        if own < cycles * short.extent:
            stores, roots = written_out, roots_of(written_out)
            last, transposed, lane, cycles = [along], [], along, own
            axes.remove(short)
    is_free = not lane and axes and axes[-1] in usable
    if is_free and (several := _several_rows(nest, stores, axes[-1])):
        (axes[-1], stores), cycles = several, cycles * costs.MOST_FOLDS
        roots = roots_of(stores)
        free.append(axes[-1])
    axes = [*(x for x in axes if x not in last), *last]
    loads = [x for x in nodes.walk(roots) if x.kind == "load"]
    traffic = sum(b.nbytes for b in {*(x.data for x in loads), *(x.buffer for x in stores)})
    size = math.prod(x.extent for x in axes)
    widest = (
        sum(x.dtype.itemsize * n for x, n in costs.repeats(roots).items() if x.kind == "load") + 8
    )
    cycles = max(cycles * size, min(traffic, widest * size) / _BYTES_A_CYCLE)
    cycles /= 1 if not has_spans(roots) else 4 if len(axes) > 1 else 16
    cycles = min(cycles, _TYPICAL_STEPS**2) if nest.count else cycles
    tasks = task_count(cycles, processor)
    long = [x for x in axes if x in free and x.extent >= (2 if x is not lane else 128)]
    long = [x for x in long if nest.shareable is None or x in nest.shareable]
    is_even = [
        x for x in long if x.extent >= 4 * processor.cores or x.extent % processor.cores == 0
    ]
    shared = (is_even or long)[0] if long and tasks > 1 else None
    return Schedule(axes, stores, bool(lane), shared, tasks, transposed, cycles)


def _short_rows(
    stores: Sequence[Store], axes: Sequence[Node]
) -> tuple[Node, Node, list[Store]] | None:
    """A short last axis, the long one before it, and the stores with the short one written out.

    Complex numbers and points in space lie so. Whole vectors of them are interleaved in registers.
    """

    def with_stride(step: int) -> Node | None:
        return next(
            (x for x in axes if all(nodes.stride(s.place, x) == step for s in stores)), None
        )

    short, parts = with_stride(1), nodes.walk(roots_of(stores))
    if not stores or not short or short.extent > costs.SHORT_ROW or len(parts) > _MOST_WRITTEN_OUT:
        return None
    along, is_plain = with_stride(short.extent), all(s.only_if.value is True for s in stores)
    if not along or along.extent < 16 or not is_plain or any(x.kind == "fold" for x in parts):
        return None
    each = [nodes.substitute(roots_of(stores), {short: const(i)}) for i in range(short.extent)]
    found = [
        Store(s.buffer, *roots[3 * i : 3 * i + 3]) for i, s in enumerate(stores) for roots in each
    ]
    return short, along, found


def _several_rows(
    nest: Nest, stores: Sequence[Store], along: Node
) -> tuple[Node, list[Store]] | None:
    """A shorter axis and its stores, which fold several long rows of a large array in one loop.

    Memory gives more to several streams, and the rows share the loads of a vector.
    """
    parts, count = nodes.walk(roots_of(stores)), costs.MOST_FOLDS
    folds = [x for x in parts if x.kind == "fold"]
    if (
        len(folds) != 1
        or len(stores) != 1
        or nest.serial
        or nest.count
        or nest.shareable is not None
    ):
        return None
    (term, over), (store,) = folds[0].args, stores
    is_large = over.extent >= _LONG_ROW and along.extent * over.extent >= _LONG_ROW * _MANY_ROWS
    if not is_large or along.extent < _MANY_ROWS // 16 or along not in term.axes:
        return None
    has_tests = any(x.kind in ("nonnegative", "guard") for x in parts)
    if has_tests or store.only_if.value is not True or not costs.is_quick([term]):
        return None
    group = nodes.axis(along.data[0], -(-along.extent // count))
    # The last group may repeat the last row, and so stores the same value again.
    rows = (nodes.apply("minimum", group * count + i, along.extent - 1) for i in range(count))
    return group, [Store(store.buffer, *nodes.substitute(store[1:], {along: x})) for x in rows]


def _is_even(condition: Node, along: Node) -> bool:
    return along not in condition.axes


def task_count(cycles: float, processor: Processor) -> int:
    if cycles < WORTH_SHARING or processor.cores == 1:
        return 1
    cores = min(processor.cores, max(int(cycles // WORTH_SHARING), 2))
    return cores * int(min(max(cycles // (cores * _CYCLES_A_TASK), 1), _TASKS_A_CORE))


def is_worth_sharing(x: Loop, processor: Processor) -> bool:
    """With fewer steps than cores, it is better to share what is inside."""
    cycles = _cycles(x, processor)
    is_narrow = x.steps < processor.cores and cycles > 2 * WORTH_SHARING * x.steps
    return bool(x.independent) and not is_narrow and task_count(cycles / 2, processor) > 1


def _crossing(
    stores: Sequence[Store], axes: Sequence[Node]
) -> tuple[list[Node], list[Node]] | None:
    """An axis along which some loads are contiguous, that of the stores, and those loads."""
    long = [x for x in axes if x.extent >= 4]
    across = next((x for x in long if nodes.stride(stores[0].place, x) == 1), None)
    if across is None or any(store.only_if.value is not True for store in stores):
        return None
    loads = [
        x
        for x in nodes.unguarded(roots_of(stores))
        if x.kind == "load"
        and x.dtype.itemsize >= 4
        and not x.args[0].buffers
        and abs(nodes.stride(x.args[0], across) or 0) > 2
    ]
    for down in long:
        found = [x for x in loads if nodes.stride(x.args[0], down) == 1]
        if 0 < len(found) <= _MOST_TILES and down.extent * across.extent >= _LEAST_TRANSPOSED:
            return [down, across], found
    return None


def cycles_in(block: Block, processor: Processor) -> float:
    return sum(_cycles(statement, processor) for statement in block)


def _cycles(x: Statement, processor: Processor) -> float:
    if isinstance(x, Loop):
        steps = min(x.steps, _TYPICAL_STEPS) if not x.is_counted or x.steps == math.inf else x.steps
        return steps * (1 + cycles_in(x.head, processor) + cycles_in(x.body, processor))
    if isinstance(x, Branch):
        return max(cycles_in(side, processor) for side in x.sides)
    if isinstance(x, Product):
        return math.prod(table.size for table in x.tables[:3]) * x.panels * x.tile.vectors / 2
    size = math.prod(y.extent for y in x.axes) if isinstance(x, Nest) else 1
    work = costs.work(x.nodes()) * size
    return 1 + (min(work / 8, 200) if has_spans(x.nodes()) else work / 3)


class Segment(NamedTuple):
    low: Node
    high: Node
    roots: list[Node]


def segments(
    along: Node,
    whole: Segment,
    known: Collection[Node],
    is_void: Callable[[Sequence[Node]], bool],
    most: int,
) -> list[Segment]:
    """Split a loop where its conditions change, in at most about `most` pieces that do anything.

    The `known` axes have one value throughout the loop.
    """
    tests = [
        x
        for x in nodes.walk(whole.roots)
        if x.kind == "nonnegative"
        and nodes.stride(x.args[0], along)
        and all(y is along or y in known for y in x.axes)
    ]
    fixed = [x for x in tests if len(nodes.linear(x.args[0])[0]) == 1]
    pieces = _at_fixed_places(along, whole, fixed, most) if fixed else [whole]
    pieces = [piece for piece in pieces if not is_void(piece.roots)]
    done = {*fixed}
    for test in tests:
        step, x = nodes.stride(test.args[0], along), test.args[0]
        if test in done or x.buffers or len(pieces) >= most or step is None:
            continue
        opposite = nodes.apply("not", test)
        done |= {test, opposite}
        # The first position at which the test has its final value.
        edge = (
            _floor_quotient(along * step - x + (step - 1), step)
            if step > 0
            else _floor_quotient(x - along * step, -step) + 1
        )
        halves = []
        for piece in pieces:
            if {test, opposite}.isdisjoint(nodes.walk(piece.roots)):
                halves.append(piece)
                continue
            middle = nodes.apply("minimum", nodes.apply("maximum", edge, piece.low), piece.high)
            for low, high, holds in (piece.low, middle, step < 0), (middle, piece.high, step > 0):
                roots = nodes.substitute(
                    piece.roots, {test: const(holds, BOOL), opposite: const(not holds, BOOL)}
                )
                halves += [] if low is high or is_void(roots) else [Segment(low, high, roots)]
        pieces = halves
    return pieces


def _floor_quotient(x: Node, divisor: int) -> Node:
    """Exact where it is positive, which is all that a position needs."""
    return x if divisor == 1 else nodes.apply("maximum", x + divisor, 0) / divisor - 1


def _at_fixed_places(
    along: Node, whole: Segment, tests: Sequence[Node], most: int
) -> list[Segment]:
    forms = {x: (nodes.stride(x.args[0], along) or 0, nodes.linear(x.args[0])[1]) for x in tests}
    edges = {
        -(offset // step) if step > 0 else offset // -step + 1 for step, offset in forms.values()
    }
    places = sorted({0, along.extent, *(edge for edge in edges if 0 < edge < along.extent)})
    if len(places) - 1 > min(most, 3):  # Short pieces at an edge keep their tests.
        wide = [pair for pair in itertools.pairwise(places) if pair[1] - pair[0] > _NARROW_EDGE]
        longest = sorted(wide, key=lambda pair: pair[0] - pair[1])[: max(most // 2, 1)]
        places = sorted({0, along.extent, *itertools.chain(*longest)})
    pieces = []
    for low, high in itertools.pairwise(places):
        ends = {
            x: {step * i + offset >= 0 for i in (low, high - 1)}
            for x, (step, offset) in forms.items()
        }
        new = {x: const(found.pop(), BOOL) for x, found in ends.items() if len(found) == 1}
        first, last = (
            nodes.apply("maximum", whole.low, low),
            nodes.apply("minimum", whole.high, high),
        )
        if first.low < last.high:
            pieces.append(Segment(first, last, nodes.substitute(whole.roots, new)))
    return pieces
