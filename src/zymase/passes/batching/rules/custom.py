"""Checkpoints and custom rules.

A custom rule may refer to itself, so it cannot be batched at once. Its composite lists the
`batches` that it has been through, and they are applied when a derivative unfolds the rule.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from zymase import hlo
from zymase.hlo import Function, Op, Value
from zymase.hlo.composites.checkpoint import CHECKPOINT
from zymase.hlo.composites.custom import CUSTOM_JVP, CUSTOM_RULES
from zymase.passes.batching.driver import batch_function
from zymase.passes.batching.lanes import expand_all, which_batched
from zymase.passes.batching.registry import reached_in, rule


@rule(CHECKPOINT, reach=lambda op, batched: reached_in(op.callee_body, batched))
def _checkpoint(op: Op, inputs: list[Value], size: int) -> list[Value]:
    assert op.callee is not None
    function = batch_function(op.callee, size, which_batched(inputs, op.inputs))
    return hlo.composite(op.kind, inputs, function, **op.params)


@rule(*CUSTOM_RULES)
def _custom(op: Op, inputs: list[Value], size: int) -> list[Value]:
    assert op.callee is not None
    batched = which_batched(inputs, op.inputs)
    function = batch_function(op.callee, size, batched, expand_results=True)
    batches = [*op.params.get("batches", ()), [size, *batched]]
    return hlo.composite(op.kind, inputs, function, **op.params | {"batches": batches})


def batched_rules(op: Op, rules: list[Function]) -> list[Function]:
    """The rules of `op`, made to fit its operands."""
    arity = op.params["arity"]
    floating = [hlo.is_inexact(x.dtype) for x in op.inputs[:arity]]
    for size, *batched in op.params.get("batches", ()):
        arguments = list(compress(batched, floating))
        if op.kind == CUSTOM_JVP:
            rules = [batch_function(rules[0], size, batched + arguments, expand_results=True)]
        else:
            rules = _batched_vjp_rules(rules, len(op.results), size, batched, arguments)
    return rules


def _batched_vjp_rules(
    rules: Sequence[Function], count: int, size: int, operands: list[bool], arguments: list[bool]
) -> list[Function]:
    fwd, bwd = rules
    lanes_fwd = batch_function(fwd, size, operands)
    residuals = which_batched(lanes_fwd.body.results, fwd.body.results)[count:]
    seeds = [True] * (len(bwd.arg_types) - len(residuals))
    lanes_bwd = batch_function(bwd, size, seeds + residuals, expand_results=True)

    def forward(*args: Value) -> list[Value]:
        found = lanes_fwd(*args)
        return expand_all(found[:count], fwd.body.results[:count], size) + found[count:]

    def backward(*args: Value) -> list[Value]:
        pairs = zip(lanes_bwd(*args), arguments, strict=True)
        return [ct if batched else hlo.reduce_sum(ct, [0]) for ct, batched in pairs]

    return [hlo.build(forward, lanes_fwd.arg_types), hlo.build(backward, lanes_bwd.arg_types)]
