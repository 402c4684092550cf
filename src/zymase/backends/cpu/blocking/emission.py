"""Writes each stage of a plan as a loop over its blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from zymase import hlo
from zymase.backends.cpu.blocking.choice import Blocks, Plan, best_plan
from zymase.backends.cpu.blocking.links import Part, emit_part
from zymase.backends.cpu.blocking.splits import Split, is_entered
from zymase.backends.cpu.blocking.stages import Stage
from zymase.backends.cpu.costs import BLOCKS, LANES, may_be_long
from zymase.hlo import Block, Function, Op, TensorType, Value
from zymase.hlo.rewrite import live_ops, rebuilt

_MOST_ROUNDS = 4
"""A block may be cut again: a batch into heads, and a head into rows."""


def with_blocks(function: Function, cores: int) -> Function:
    for _ in range(_MOST_ROUNDS):
        if not _has_plan(function.body, cores):
            break
        function = rebuilt(function, functools.partial(_inline, cores))
    return function


def _cores_in(op: Op, cores: int) -> int:
    return 1 if BLOCKS in op.attrs else cores


def _has_plan(block: Block, cores: int) -> bool:
    nested = (op for op in block.ops if op.kind in hlo.CONTROL_FLOW)
    return best_plan(block, cores) is not None or any(
        _has_plan(region, _cores_in(op, cores)) for op in nested for region in op.regions
    )


def _inline(cores: int, block: Block, inputs: Sequence[Value]) -> list[Value]:
    new = dict(zip(block.inputs, inputs, strict=True))

    def emit(op: Op) -> None:
        is_nested = op.kind in hlo.CONTROL_FLOW
        inliner = functools.partial(_inline, _cores_in(op, cores)) if is_nested else None
        operands = [*map(whole, op.inputs)]
        with hlo.at_line(op.line):
            new.update(zip(op.results, hlo.copy(op, operands, None, inliner).results, strict=True))

    def whole(x: Value) -> Value:
        if x not in new:  # It is cheap, so no stage has stored it.
            assert x.op is not None
            emit(x.op)
        return new[x]

    plan: Plan | None = best_plan(block, cores)
    for turn, blocks in plan.turns if plan else [(live_ops(block), None)]:
        if plan and blocks and isinstance(turn, Stage):
            entries = {x: whole(x) for x, _ in turn.entries}
            with hlo.at_line(turn.ops[-1].line):
                found = _in_blocks(plan.split, turn, blocks, entries)
            new.update(zip(turn.exits, found, strict=True))
            continue
        for op in turn.ops if isinstance(turn, Stage) else turn:
            emit(op)
    return [*map(whole, block.results)]


class _Block:
    """Emits ops for `size` units from `start`."""

    def __init__(
        self, split: Split, entries: dict[Value, Value], units: int, size: int, start: Value
    ) -> None:
        self._split, self._entries, self._own = split, entries, dict[Value, Value]()
        self._units, self._size, self._start = units, size, start

    def run(self, stage: Stage) -> list[Value]:
        for op in stage.ops:
            self._emit(op)
        return [self._own[y] for y in stage.exits]

    def _span(self, length: int) -> tuple[int, Callable[[], Value]]:
        unit = length // self._units
        return unit * self._size, lambda: self._start * unit

    def _part(self, x: Value, part: Part) -> Value:
        if x in self._own and self._split.parts.get(x) == part:
            return self._own[x]
        whole = self._entries[x] if x in self._entries else self._own[x]
        if isinstance(part, int):
            length, start = self._span(x.shape[part])
            starts = hlo.resized((0,) * x.ndim, part, start())  # type: ignore[misc]
            return hlo.dynamic_slice(whole, starts, hlo.resized(x.shape, part, length))
        if part is None or whole.splat == 0:
            return whole
        is_first = hlo.broadcast_to(hlo.eq(self._start, 0), x.shape)
        return hlo.select(is_first, whole, hlo.zeros_like(whole))

    def _emit(self, op: Op) -> None:
        split = self._split
        with hlo.at_line(op.line):
            if is_entered(op):
                parts = [*map(split.parts.get, op.results)]
                results = hlo.while_(
                    lambda *xs: self._region(op.regions[0], [None], xs)[0],
                    lambda *xs: self._region(op.regions[1], parts, xs),
                    [*map(self._part, op.operands, parts)],
                )
            elif link := split.links.get(op):
                length = op.result.shape[link.result] if isinstance(link.result, int) else 0
                operands = [*map(self._part, op.operands, link.operands)]
                results = [emit_part(op, link, operands, *self._span(length))]
            else:
                results = hlo.copy(op, [self._part(x, None) for x in op.inputs]).results
        self._own.update(zip(op.results, results, strict=True))

    def _region(self, block: Block, parts: Sequence[Part], args: Sequence[Value]) -> list[Value]:
        self._own.update(zip(block.args, args, strict=True))
        for op in self._split.graph.ops[block]:
            self._emit(op)
        return [*map(self._part, block.results, parts)]


def _in_blocks(
    split: Split, stage: Stage, blocks: Blocks, entries: dict[Value, Value]
) -> list[Value]:
    """Each block writes its slice of a result. A partial result has a row for each lane."""
    (units, size, lanes), parts = blocks, [*map(split.parts.get, stage.exits)]
    (count, rest), is_long = divmod(units, size), any(map(may_be_long, stage.ops))
    depth = count // lanes

    def step(lane: Value, start: Value, size: int, olds: Sequence[Value]) -> list[Value]:
        found, new = _Block(split, entries, units, size, start).run(stage), []
        for old, y, part in zip(olds, found, parts, strict=True):
            starts: list[Value | int] = [0] * old.ndim
            if isinstance(part, int):
                starts[part] = start * (old.shape[part] // units)
            else:
                starts[0], y = lane, hlo.reshape(y, (1, *y.shape))
                if part and (depth > 1 or size == rest):
                    y = hlo.COMBINERS[part](hlo.dynamic_slice(old, starts, y.shape), y)
            new.append(hlo.dynamic_update_slice(old, y, starts))
        return new

    def run_lane(lane: Value, olds: Sequence[Value]) -> list[Value]:
        def one(i: Value | int, xs: Sequence[Value]) -> list[Value]:
            return step(lane, (lane * depth + i) * size, size, xs)

        return _repeat(depth, one, olds, {BLOCKS: is_long}) if depth > 1 else one(0, olds)

    zero, pairs = hlo.constant(0, hlo.INDEX), zip(stage.exits, parts, strict=True)
    blanks = [i for i, part in enumerate(parts, 1) if depth == 1 or not isinstance(part, str)]
    results = [_blank(y, part, lanes) for y, part in pairs]
    results = _repeat(lanes, run_lane, results, {BLOCKS: is_long, LANES: (0, *blanks)})
    if rest:
        results = step(zero, zero + (units - rest), rest, results)
    return [*map(_joined, results, parts)]


def _repeat(
    count: int,
    step: Callable[[Value, Sequence[Value]], list[Value]],
    stacks: Sequence[Value],
    attrs: dict[str, object],
) -> list[Value]:
    start = [hlo.constant(0, hlo.INDEX), *stacks]
    types: list[TensorType] = [x.type for x in start]
    regions = [
        hlo.Region(types, lambda i, *_: [i < count]),
        hlo.Region(types, lambda i, *xs: [i + 1, *step(i, xs)]),
    ]
    return hlo.emit("while", start, types, attrs, regions).results[1:]


def _blank(y: Value, part: Part, lanes: int) -> Value:
    if isinstance(part, int):
        return hlo.full(y.shape, 0, y.dtype)
    return hlo.full((lanes, *y.shape), hlo.identity(part or "add", y.dtype), y.dtype)


def _joined(stack: Value, part: Part) -> Value:
    if isinstance(part, int):
        return stack
    if part is None:
        return hlo.reshape(hlo.slice_axis(stack, 0, 0, 1), stack.shape[1:])
    start, combine = hlo.identity(part, stack.dtype), hlo.COMBINERS[part]
    return hlo.reduce([stack], [start], [0], lambda x, y: [combine(x, y)])[0]
