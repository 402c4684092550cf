"""Writes each stage of a plan as a loop over its blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from zymase import hlo
from zymase.backends.cpu.blocking.choice import Blocks, Plan, best_plan
from zymase.backends.cpu.blocking.links import Part, emit_part
from zymase.backends.cpu.blocking.splits import Split, is_entered
from zymase.backends.cpu.blocking.stages import Stage
from zymase.backends.cpu.costs import BLOCKS, may_be_long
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
    """Each block writes a row of a stack for each result. Partial ones have a row for each lane."""
    (units, size, lanes), parts = blocks, [*map(split.parts.get, stage.exits)]
    (count, rest), is_long = divmod(units, size), any(map(may_be_long, stage.ops))
    depth = count // lanes

    def step(lane: Value, number: Value, stacks: Sequence[Value]) -> list[Value]:
        found, new = _Block(split, entries, units, size, number * size).run(stage), []
        for stack, y, part in zip(stacks, found, parts, strict=True):
            starts: list[Value | int] = [number if isinstance(part, int) else lane, *[0] * y.ndim]
            row = hlo.reshape(y, (1, *y.shape))
            if isinstance(part, str) and depth > 1:
                row = hlo.COMBINERS[part](hlo.dynamic_slice(stack, starts, row.shape), row)
            new.append(hlo.dynamic_update_slice(stack, row, starts))
        return new

    def run_lane(lane: Value, stacks: Sequence[Value]) -> list[Value]:
        if depth == 1:
            return step(lane, lane, stacks)
        return _repeat(depth, lambda i, xs: step(lane, lane * depth + i, xs), stacks, is_long)

    blanks = [_blank(y, part, blocks) for y, part in zip(stage.exits, parts, strict=True)]
    results = [*map(_joined, _repeat(lanes, run_lane, blanks, is_long), parts)]
    if not rest:
        return results
    last = _Block(split, entries, units, rest, hlo.constant(units - rest, hlo.INDEX)).run(stage)
    return [
        hlo.concatenate([x, y], part)
        if isinstance(part, int)
        else hlo.COMBINERS[part](x, y)
        if part
        else x
        for x, y, part in zip(results, last, parts, strict=True)
    ]


def _repeat(
    count: int,
    step: Callable[[Value, Sequence[Value]], list[Value]],
    stacks: Sequence[Value],
    is_long: bool,
) -> list[Value]:
    start = [hlo.constant(0, hlo.INDEX), *stacks]
    types: list[TensorType] = [x.type for x in start]
    regions = [
        hlo.Region(types, lambda i, *_: [i < count]),
        hlo.Region(types, lambda i, *xs: [i + 1, *step(i, xs)]),
    ]
    return hlo.emit("while", start, types, {BLOCKS: is_long}, regions).results[1:]


def _blank(y: Value, part: Part, blocks: Blocks) -> Value:
    if not isinstance(part, int):
        return hlo.full((blocks.lanes, *y.shape), hlo.identity(part or "add", y.dtype), y.dtype)
    shape = hlo.resized(y.shape, part, y.shape[part] // blocks.units * blocks.size)
    return hlo.full((blocks.units // blocks.size, *shape), 0, y.dtype)


def _joined(stack: Value, part: Part) -> Value:
    count, *shape = stack.shape
    if isinstance(part, int):
        whole = hlo.resized(tuple(shape), part, count * shape[part])
        return hlo.reshape(hlo.move_axis(stack, 0, part), whole)
    if part is None:
        return hlo.reshape(hlo.slice_axis(stack, 0, 0, 1), shape)
    start, combine = hlo.identity(part, stack.dtype), hlo.COMBINERS[part]
    return hlo.reduce([stack], [start], [0], lambda x, y: [combine(x, y)])[0]
