"""Rules of `while`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress

from zymase import hlo
from zymase.analysis.loops import carried_marks
from zymase.hlo import Block, Op, Value
from zymase.passes.derivatives.activity import reaching_inputs, through_block
from zymase.passes.derivatives.loops import Loop, Tape, run_forward
from zymase.passes.derivatives.registry import Linearized, Marks, Pushed, Rule, register_rule
from zymase.passes.derivatives.residuals import require_tensors
from zymase.passes.derivatives.sweeps import push_forward
from zymase.passes.derivatives.tangents import Mask, Tangents, dense_where, spread, total


def _flow(op: Op, marks: Marks, through: Callable[[Block, Marks], Marks]) -> Marks:
    carries, count = carried_marks(op, marks, through)
    return [mark | count for mark in carries]


def _active_inside(op: Op, varied: Mask, wanted: Mask) -> list[bool]:
    """Which carries and captures, at some step, both vary and reach a wanted result."""
    at_some_step = [*_flow(op, varied, through_block), *varied[len(op.operands) :]]
    pairs = zip(at_some_step, reaching_inputs(op, wanted), strict=True)
    active = [bool(varies) and reaches for varies, reaches in pairs]
    require_tensors(op, list(compress(op.inputs, active)))
    return active


def _forward(op: Op, inputs: Sequence[Value], tangents: Tangents, wanted: Mask) -> Pushed:
    (condition, body), count = op.regions, len(op.operands)
    active = _active_inside(op, [t is not None for t in tangents], wanted)[:count]

    def keep_going(*state: Value) -> Value:
        return hlo.inline(condition, [*state[:count], *op.captured_by(condition, inputs)])[0]

    def step(*state: Value) -> list[Value]:
        primals = [*state[:count], *op.captured_by(body, inputs)]
        incoming = spread(state[count:], active) + op.captured_by(body, tangents)
        results, outgoing = push_forward(body, primals, incoming, active)
        return results + dense_where(active, outgoing, op.operands)

    start = [*inputs[:count], *dense_where(active, tangents, op.operands)]
    final = hlo.while_(keep_going, step, start)
    return final[:count], spread(final[count:], active)


def _reverse(op: Op, inputs: Sequence[Value], varied: Mask, wanted: Mask) -> Linearized:
    loop = Loop(op, inputs)
    active = _active_inside(op, varied, wanted)
    final, run_back = run_forward(loop, Tape(loop, active))

    def pullback(cotangents: Tangents, so_far: Tangents) -> Tangents:
        # An invariant's sum goes on through the loop. A carry's is about its value on entry.
        of_results = [*cotangents, *[None] * (len(inputs) - len(cotangents))]
        seeds = [
            seed if moves else total(sum_, seed)
            for seed, sum_, moves in zip(of_results, so_far, loop.variant, strict=True)
        ]
        found = run_back(dense_where(active, seeds, inputs))
        ends = zip(spread(found, active), so_far, loop.variant, strict=True)
        return [total(sum_, end) if moves or end is None else end for end, sum_, moves in ends]

    return final[: len(op.results)], pullback


register_rule("while", Rule(_forward, _reverse, _flow))
