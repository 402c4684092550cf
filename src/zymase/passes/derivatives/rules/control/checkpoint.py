"""Rules of a checkpoint. Its derivatives are checkpoints too, for the sake of further ones."""

from __future__ import annotations

from collections.abc import Sequence

from zymase import hlo
from zymase.analysis.costs import is_repeatable
from zymase.hlo import Op, Value
from zymase.hlo.composites.checkpoint import CHECKPOINT, checkpoint
from zymase.hlo.rewrite import needed_ops
from zymase.passes.derivatives.assumptions import assumptions_about
from zymase.passes.derivatives.registry import Linearized, Pushed, Rule, register_rule
from zymase.passes.derivatives.replay import play, replay
from zymase.passes.derivatives.rules.control.calls import CALL
from zymase.passes.derivatives.sweeps import split_vjp
from zymase.passes.derivatives.tangents import Mask, Tangents, dense_where, spread, totals


def _forward(op: Op, inputs: Sequence[Value], tangents: Tangents, wanted: Mask) -> Pushed:
    def body() -> list[Value]:
        results, outgoing = CALL.forward(op, inputs, tangents, wanted)
        return [*results, *dense_where(wanted, outgoing, results)]

    found = checkpoint(body, **op.params)
    return found[: len(op.results)], spread(found[len(op.results) :], wanted)


def _reverse(op: Op, inputs: Sequence[Value], active: Mask, wanted: Mask) -> Linearized:
    assert op.callee is not None
    count = len(op.results)
    forward, backward = split_vjp(op.callee, active, wanted, assumptions_about(inputs))
    block, known = forward.body, forward.body.bind(inputs)
    residuals = block.results[count:]
    # What a callback returned cannot be had again.
    kept = [y for o in needed_ops(block, residuals) if not is_repeatable(o) for y in o.results]
    if kept:
        found = checkpoint(lambda: play(block, known, block.results[:count] + kept), **op.params)
        known.update(zip(kept, found[count:], strict=True))
    else:
        found = hlo.copy(op, inputs).results

    def pullback(cotangents: Tangents, so_far: Tangents) -> Tangents:
        def body() -> list[Value]:
            seeds = dense_where(wanted, cotangents, op.results)
            return backward(*seeds, *replay(block, known, residuals))

        recomputed = checkpoint(body, **op.params | {"recomputes": True})
        return totals(so_far, spread(recomputed, active))

    return found[:count], pullback


register_rule(CHECKPOINT, Rule(_forward, _reverse, CALL.flow))
