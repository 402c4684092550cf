"""Emits part of a block, for the first time or over again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from zymase import hlo
from zymase.hlo import Block, Function, Op, Value
from zymase.hlo.rewrite import Patterns, needed_ops
from zymase.passes.effects import dropping


def _emit(
    ops: Sequence[Op], known: Mapping[Value, Value], targets: Sequence[Value], visit: hlo.Visit
) -> list[Value]:
    values = dict(known)
    for op in ops:
        with hlo.at_line(op.line):
            results = visit(op, [values[value] for value in op.inputs])
        for source, result in zip(op.results, results, strict=True):
            values.setdefault(source, result)
    return [values[value] for value in targets]


def play(block: Block, known: Mapping[Value, Value], targets: Sequence[Value]) -> list[Value]:
    """Emit the targets and all effects of `block`, given new values for some of its own."""
    ops = needed_ops(block, targets, known, effects=True)
    return _emit(ops, known, targets, lambda op, inputs: hlo.copy(op, inputs).results)


def replay(block: Block, known: Mapping[Value, Value], targets: Sequence[Value]) -> list[Value]:
    """`play` without the effects. The ops that lead to the targets must be repeatable."""
    silent = dropping(lambda op: op.has_effect)
    # A failed check is what stops some loops, so those keep theirs. Only a first failure is seen.
    checked = dropping(lambda op: op.has_effect and op.kind != hlo.CHECK)
    silent.on("while")(checked.visit)
    return _emit(needed_ops(block, targets, known), known, targets, silent.visit)


def flattened(op: Op, region: Block, passed_on: Sequence[bool] = ()) -> Function:
    """The region as a function of all the inputs of `op`, with its calls inlined.

    A region's arguments stand for the op's operands. The inputs that `passed_on` chooses follow
    the region's own results.
    """
    patterns = Patterns()
    patterns.on("func.call")(lambda call, inputs: patterns.inline(call.callee_body, inputs))

    def body(*args: Value) -> list[Value]:
        inputs = [*args[: len(region.args)], *op.captured_by(region, args)]
        chosen = [arg for arg, is_chosen in zip(args, passed_on, strict=False) if is_chosen]
        return patterns.inline(region, inputs) + chosen

    return hlo.build(body, [value.type for value in op.inputs])
