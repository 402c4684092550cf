"""The loops of one nest, as its schedule has them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence

from zymase.backends.cpu.codegen import nodes, schedule
from zymase.backends.cpu.codegen.costs import SHORT_ROW
from zymase.backends.cpu.codegen.llvm.text import element_type
from zymase.backends.cpu.codegen.llvm.values import Values
from zymase.backends.cpu.codegen.nodes import Node, const
from zymase.backends.cpu.codegen.schedule import Schedule, Segment
from zymase.backends.cpu.codegen.statements import Buffer, Store
from zymase.hlo import BOOL, INDEX

Step = Callable[[Sequence[Node]], None]
_MOST_SEGMENTS = 27
_TILE_ROWS, _TILE_COLUMNS = 32, 64


class Loops:
    def __init__(self, values: Values, plan: Schedule, is_brief: bool) -> None:
        """One that `is_brief` takes longer to compile than to run, so its code is kept short."""
        self._values, self._plan, self._is_brief = values, plan, is_brief
        self._bounds = {axis: (const(0), const(axis.extent)) for axis in plan.axes}

    def limit(self, axis: Node, *ends: str) -> None:
        """To the positions from one value up to another."""
        low, high = (nodes.register(INDEX, (0, axis.extent)) for _ in ends)
        self._values.known.update(zip((low, high), ends, strict=True))
        self._bounds[axis] = low, high

    def emit(self) -> None:
        self._from(0, _MOST_SEGMENTS, schedule.roots_of(self._plan.stores))

    def _from(self, depth: int, most: int, roots: Sequence[Node]) -> None:
        if depth == len(self._plan.axes):
            self._stores(roots)
        elif self._plan.transposed and depth == len(self._plan.axes) - 2:
            self._by_tiles(most, roots)
        else:
            self._loop(depth, most, roots)

    def _by_tiles(self, most: int, roots: Sequence[Node]) -> None:
        values, (*_, down, across), before = self._values, self._plan.axes, {**self._bounds}
        f, width = values.f, across.extent if across.extent <= _TILE_COLUMNS else _TILE_ROWS
        with contextlib.ExitStack() as strips, values.scoped():
            for axis, length in (down, _TILE_ROWS), (across, width):
                if axis.extent > length:
                    low, high = map(values.of, before[axis])
                    start = strips.enter_context(f.loop(low, high, length))
                    self.limit(
                        axis, start, f.integer("smin", f.integer("add", start, length), high)
                    )
            rows, columns = (Segment(*self._bounds[axis], [axis]) for axis in (down, across))
            place, new = (down - rows.low) * width + (across - columns.low), {}
            for number, load in enumerate(self._plan.transposed):
                tile = Buffer(-1 - number, _TILE_ROWS * width, load.dtype)
                values.transposed(load, rows, columns, tile, width)
                new[load] = nodes.load(tile, place)
            self._loop(len(self._plan.axes) - 2, most, nodes.substitute(roots, new))
        self._bounds = before

    def _loop(self, depth: int, most: int, roots: Sequence[Node]) -> None:
        plan = self._plan
        axis, is_last = plan.axes[depth], depth == len(plan.axes) - 1
        pieces = schedule.segments(
            axis,
            Segment(*self._bounds[axis], list(roots)),
            plan.axes[:depth],
            lambda xs: not schedule.with_roots(plan.stores, xs),
            min(most, 5),
        )
        for piece in pieces:
            left = most // len(pieces) if piece.high.high - piece.low.low > 4 else 1
            step: Step = functools.partial(self._from, depth + 1, max(left, 1))
            has_folds = any(x.kind == "fold" for x in nodes.walk(piece.roots))
            vectors = 1 if self._is_brief else 4 if has_folds else 2
            vectors *= is_last and plan.is_vectorised
            # A load may be out of bounds where a store's condition fails, or a loop is empty.
            hoists = is_last and all(x.value is True for x in piece.roots[2::3])
            if hoists and not vectors and len(pieces) == 1 and piece.low.high < piece.high.low:
                step = self._with_recurrence(axis, piece, step)
            run = functools.partial(_as_run, step)
            self._values.loop(axis, piece, run, vectors, hoists, piece.roots[::3])

    def _with_recurrence(self, axis: Node, piece: Segment, step: Step) -> Step:
        """What a step stores and the next one loads stays in a register meanwhile."""
        (store, *others), values = schedule.with_roots(self._plan.stores, piece.roots), self._values
        before = nodes.load(store.buffer, nodes.substitute([store.place], {axis: axis - 1})[0])
        is_read = before in store.value.args and store.value.kind != "guard"
        if others or not nodes.stride(store.place, axis) or not is_read:
            return step
        f, kind = values.f, element_type(before.dtype)
        carried = f.variable(kind, values.of(nodes.substitute([before], {axis: piece.low})[0]))

        def carrying(roots: Sequence[Node]) -> None:
            values.known[before] = f.get(carried, kind)
            f.set(carried, kind, values.of(store.value))
            step(roots)

        return carrying

    def _stores(self, roots: Sequence[Node]) -> None:
        values, stores = self._values, schedule.with_roots(self._plan.stores, roots)
        (*conditions,) = {store.only_if for store in stores if store.only_if.value is not True}
        assert len(conditions) <= 1
        guard: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if conditions and len(stores) == 1 and not values.lane and (own := _erratic(stores[0])):
            stores, values.diverted = [own], {own[:2]: values.of(own.only_if)}
        elif conditions:
            guard = values.f.only_if(values.of(*conditions))
        with guard, values.scoped():
            values.fold_together([store.value for store in stores])
            found = [values.as_width(store.value, values.width_of(store.place)) for store in stores]
            while stores:
                count = _in_a_row(stores, values.lane)
                if count > 1:
                    values.store_rows(*stores[0][:2], found[:count])
                else:
                    values.store(*stores[0][:2], found[0])
                stores, found = stores[count:], found[count:]
        values.diverted = {}


def _in_a_row(stores: Sequence[Store], lane: Node | None) -> int:
    """How many of the first stores fill the gaps between the lanes of the first."""
    buffer, place = stores[0][:2]
    step = lane and buffer.dtype != BOOL and nodes.stride(place, lane)
    if not step or not 1 < step <= SHORT_ROW:
        return 1
    return (
        step if [x[:2] for x in stores[:step]] == [(buffer, place + i) for i in range(step)] else 1
    )


def _erratic(store: Store) -> Store | None:
    """If a mask drops it by an index out of range, which a branch would misjudge: by the mask."""
    choice = next((x for x in nodes.linear(store.place)[0] if x.kind == "select"), None)
    loads = {x for x in nodes.walk([store.value]) if x.kind == "load"}
    if choice is None or not loads <= {nodes.load(*store[:2]), *nodes.unguarded([choice])}:
        return None
    mask, kept, dropped = choice.args
    if nodes.substitute([store.only_if], {choice: dropped})[0].value is not False:
        return None
    place, value, only_if = nodes.substitute(store[1:], {choice: kept})
    return Store(store.buffer, place, value, only_if & mask)


def _as_run(step: Step, width: int) -> contextlib.AbstractContextManager[Step]:
    return contextlib.nullcontext(step)
