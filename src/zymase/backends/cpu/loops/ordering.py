"""Lets XLA:CPU write in place in a loop, by putting each small read before the write.

XLA copies the whole array unless the write depends on every other use of it, and it moves a read
into the ops that use the result, which may come after. Its option to look for an order by itself
(`xla_cpu_copy_insertion_use_region_analysis`) gives wrong values on jaxlib 0.10.2 and 0.12.1.

So we emit an array's reads before the write, keep their results in memory, and make the write's
index depend on them: it is or-ed with a flag that is always false, but is computed from the read.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence

from zymase import hlo
from zymase.backends.fusion import false_once_computed, materialized
from zymase.hlo import Block, Function, Op, Value
from zymase.hlo.rewrite import live_ops, needed_ops, rebuilt

_READS = ("dynamic_slice", "slice", "gather")
_DEEPEST = 8
_LEAST_SIZE = 64
"""A smaller array is copied as fast as a kernel starts."""


def with_reads_before_writes(function: Function) -> Function:
    loops = (op for op in function.body.walk() if op.name == "while")
    if not any(_writes(loop.regions[1]) for loop in loops):
        return function

    def visit(op: Op, inputs: list[Value]) -> list[Value]:
        return hlo.copy(op, inputs, inliner=in_order).results

    if any(_rewrites(block) for op in function.body.walk() for block in op.regions):
        function = rebuilt(function, _chained)
    return rebuilt(function, functools.partial(hlo.interpret, visit=visit))


def _rewrites(block: Block) -> dict[Op, Op]:
    """The writes to a window of an array that an earlier write took as it was too, and that one."""
    latest: dict[Hashable, Op] = {}
    found = {}
    for op in block.ops:
        if op.name == "dynamic_update_slice":
            x, update, *starts = op.operands
            key = x, update.shape, *(s if s.splat is None else int(s.splat) for s in starts)
            if key in latest and x.splat is None:
                found[op] = latest[key]
            latest[key] = op
    return found


def _chained(block: Block, inputs: Sequence[Value]) -> list[Value]:
    """Simplification skips an overwritten write. If a read keeps it, that makes two arrays."""
    earlier, written = _rewrites(block), dict[Op | None, list[Value]]()

    def visit(op: Op, new: list[Value]) -> list[Value]:
        if earlier.get(op) in written:
            new[0] = written[earlier[op]][0]
        written[op] = hlo.copy(op, new, inliner=_chained).results
        return written[op]

    return hlo.interpret(block, inputs, visit, live_ops(block))


def _memory_of(x: Value) -> Value:
    while (op := x.made_by("reshape")) and op.operands[0].block is x.block:
        x = op.operands[0]
    return x


def _is_small_part(part: Value, x: Value) -> bool:
    return x.size >= _LEAST_SIZE and hlo.is_small_part(part.size, x.size)


@hlo.once_per_block
def _writes(block: Block) -> dict[Op, list[Value]]:
    """The ops that write small parts of arrays, or hold such writes, and those arrays."""
    return {op: [*map(_memory_of, arrays)] for op in block.ops if (arrays := _written_by(op))}


def _written_by(op: Op) -> list[Value]:
    if op.name in ("dynamic_update_slice", "scatter"):
        update = op.operands[-1 if op.name == "scatter" else 1]
        return [x for x in op.operands[: len(op.results)] if _is_small_part(update, x)]
    if op.name not in hlo.CONTROL_FLOW:
        return []
    inner = [x for region in op.regions for arrays in _writes(region).values() for x in arrays]
    if op.name == "while":
        return [x for x, arg in zip(op.operands, op.regions[1].args, strict=True) if arg in inner]
    return [x for x in op.inputs if x in inner]


def _readers(block: Block) -> dict[Value, list[Op]]:
    readers = defaultdict(list)
    for op in live_ops(block):
        if op.name in hlo.CONTROL_FLOW:
            for array in dict.fromkeys(map(_memory_of, op.inputs)):
                readers[array].append(op)
        elif op.name in _READS and _is_small_part(op.result, op.operands[0]):
            readers[_memory_of(op.operands[0])].append(op)
    return readers


def in_order(block: Block, inputs: Sequence[Value], *, deep: bool = True) -> list[Value]:
    """Emit the block, with each write waiting for the small reads of its array."""
    writes, readers = _writes(block), _readers(block)
    overwritten = (array for arrays in writes.values() for array in arrays)
    unfused = {op for array in overwritten for op in readers[array] if op.name in _READS}
    # XLA would repeat a write inside the next read, which then uses the array from before it.
    unfused |= {op for op in writes if op.name == "dynamic_update_slice" and readers[op.result]}
    values, done = dict(zip(block.inputs, inputs, strict=True)), set[Op]()

    def emit(op: Op, earlier: Sequence[Op] = ()) -> None:
        with hlo.at_line(op.line):
            waits_for = [values[y] for reader in earlier for y in _witness(reader)]
            new_inputs = _after(waits_for, op, [values[x] for x in op.inputs])
            results = hlo.copy(op, new_inputs, inliner=in_order if deep else None).results
            if op in unfused:
                results = [materialized(results[0])]
        values.update(zip(op.results, results, strict=True))
        done.add(op)

    def emit_after_readers(op: Op, waiting: set[Op]) -> None:
        """`waiting` are the writes that have asked for it, itself among them."""
        others = [r for array in writes.get(op, ()) for r in readers[array] if r is not op]
        for late in others if len(waiting) < _DEEPEST else ():
            way = [] if late in done else needed_ops(block, late.results, values)
            if not any(step in waiting or step.has_effect for step in way):
                for step in way:
                    if step not in done:
                        emit_after_readers(step, waiting | {step})
        emit(op, [reader for reader in others if reader in done])

    for op in live_ops(block):
        if op not in done:
            emit_after_readers(op, {op})
    return [values[y] for y in block.results]


def _witness(op: Op) -> list[Value]:
    """The smallest result, if there is one."""
    return sorted((y for y in op.results if y.size and not y.type.opaque), key=lambda y: y.size)[:1]


def _after(earlier: Sequence[Value], op: Op, inputs: list[Value]) -> list[Value]:
    """The inputs of `op`, of which an index or a flag now depends on the `earlier` values."""
    position = _control_operand(op)
    if position is not None:
        for value in earlier:
            inputs[position] |= hlo.convert(false_once_computed(value), inputs[position].dtype)
    return inputs


def _control_operand(op: Op) -> int | None:
    if op.name == "scatter":
        return len(op.results)
    if op.name == "dynamic_update_slice":
        # XLA drops the start of an axis that is written whole.
        lengths = enumerate(zip(op.operands[0].shape, op.operands[1].shape, strict=True))
        return 2 + next(axis for axis, (whole, part) in lengths if part < whole)
    return next(
        (i for i, x in enumerate(op.operands) if not x.ndim and x.dtype.kind in "iub"), None
    )
