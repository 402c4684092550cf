"""Calls and composites.

A composite of ours has derivative rules of its own, so it must stay that composite: one with no
batching rule runs lane by lane. Another producer's means no more than its decomposition.
"""

from collections.abc import Sequence

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.passes.batching.driver import batch_block, batch_function
from zymase.passes.batching.lanes import expand_all
from zymase.passes.batching.registry import reached_in, rule

ELEMENTWISE_COMPOSITES = frozenset({hlo.STOP_GRADIENT, hlo.SCALE})


def _reach(op: Op, batched: Sequence[bool]) -> Sequence[bool]:
    return [True] * len(op.results) if op.is_marker else reached_in(op.callee_body, batched)


@rule("func.call", "composite", reach=_reach)
def _call(op: Op, inputs: list[Value], size: int) -> list[Value] | None:
    return None if op.is_marker else batch_block(op.callee_body, inputs, size)


def _same_composite(op: Op, inputs: list[Value], size: int, **changed: object) -> list[Value]:
    """The composite with all its operands and results batched.

    It is the rule of any composite whose meaning extends over leading axes.
    """
    assert op.callee is not None
    decomposition = batch_function(op.callee, size, [True] * len(inputs), expand_results=True)
    attributes = op.params | changed
    return hlo.composite(op.kind, expand_all(inputs, op.inputs, size), decomposition, **attributes)


rule(*ELEMENTWISE_COMPOSITES)(_same_composite)


@rule(hlo.SHARD)
def _shard(op: Op, inputs: list[Value], size: int) -> list[Value]:
    return _same_composite(op, inputs, size, split=[(), *op.params["split"]])
