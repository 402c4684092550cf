"""Applies the batching rules to a block. What no rule vectorises runs lane by lane."""

from __future__ import annotations

from collections.abc import Sequence

from zymase import hlo
from zymase.errors import UnsupportedError, located
from zymase.hlo import Block, Function, Op, Value
from zymase.hlo.rewrite import live_ops, rule_for
from zymase.passes.batching.lanes import batched_type, expand_all, is_batched, which_batched
from zymase.passes.batching.registry import RULES, reached_by


def batch_block(block: Block, inputs: Sequence[Value], size: int) -> list[Value]:
    """Emit the block over `size` lanes, given a batched or unbatched value for each input."""
    return hlo.interpret(block, inputs, lambda op, new: _batch_op(op, new, size), live_ops(block))


def batch_function(
    function: Function, size: int, batched_args: Sequence[bool], *, expand_results: bool = False
) -> Function:
    """`batch_block` as a function of its own, built once."""
    source = function.body

    def body(*args: Value) -> list[Value]:
        hlo.current_builder().line = None  # Callers at other lines share the result.
        results = batch_block(source, args, size)
        return expand_all(results, source.results, size) if expand_results else results

    key = (batch_function, size, expand_results, *batched_args)
    if key not in source.memo:
        pairs = zip(source.args, batched_args, strict=True)
        types = [batched_type(arg, size) if batched else arg.type for arg, batched in pairs]
        source.memo[key] = hlo.build(body, types, function.name)
    return source.memo[key]  # type: ignore[no-any-return]


def _batch_op(op: Op, inputs: list[Value], size: int) -> Sequence[Value]:
    batched = which_batched(inputs, op.inputs)
    if not any(batched):
        return hlo.copy(op, inputs).results
    reached = reached_by(op, batched)
    for result, is_reached in zip(op.results, reached, strict=True):
        if is_reached and result.type.opaque:
            message = f"vmap cannot batch {op.kind}, which gives a {result.type}"
            raise located(UnsupportedError(f"{message}. Call it in a Python loop."), op.line)
    if size == 0 and all(reached):
        return [hlo.blank_stack(result, 0) for result in op.results]
    rule = rule_for(RULES, op)
    results = rule(op, inputs, size) if rule else None
    return _lane_by_lane(op, inputs, size) if results is None else results


def _lane_by_lane(op: Op, inputs: Sequence[Value], size: int) -> list[Value]:
    def step(index: Value) -> list[Value]:
        pairs = zip(inputs, op.inputs, strict=True)
        own = [hlo.dynamic_index(x, index) if is_batched(x, source) else x for x, source in pairs]
        return hlo.copy(op, own).results

    return hlo.tabulate(size, step, op.results)
