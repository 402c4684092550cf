"""The table of batching rules, and the analysis of which values they batch."""

from collections.abc import Callable, Sequence

from zymase.hlo import Block, Op, Value
from zymase.hlo.rewrite import rule_for

Rule = Callable[[Op, list[Value], int], Sequence[Value] | None]
"""(source op, new inputs of which some are batched, lanes) -> the new results.

There is at least one lane, unless the rule has a `Reach`. If it gives None, the op runs in a loop
over the lanes.
"""
Reach = Callable[[Op, Sequence[bool]], Sequence[bool]]
"""Which results a rule may batch, given which inputs are. By default it may batch all."""

RULES: dict[str, Rule] = {}
"""By `Op.kind`."""
_REACH: dict[Rule, Reach] = {}


def rule(*kinds: str, reach: Reach | None = None) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for kind in kinds:
            assert kind not in RULES, f"{kind} has two batching rules"
            RULES[kind] = function
        if reach is not None:
            _REACH[function] = reach
        return function

    return register


def reached_by(op: Op, batched_inputs: Sequence[bool]) -> Sequence[bool]:
    """Which results of `op` may be batched."""
    found = rule_for(RULES, op)
    if any(batched_inputs) and found in _REACH:
        return _REACH[found](op, batched_inputs)
    return [any(batched_inputs)] * len(op.results)


def reached_in(block: Block, batched_inputs: Sequence[bool]) -> list[bool]:
    """Which results of `block` may be batched, given which of `block.inputs` are."""
    # Remembered, since loops ask repeatedly and nested ones would take exponential time.
    key = (reached_in, *batched_inputs)
    if key not in block.memo:
        batched = dict(zip(block.inputs, batched_inputs, strict=True))
        for op in block.ops:
            flags = reached_by(op, [batched[value] for value in op.inputs])
            batched.update(zip(op.results, flags, strict=True))
        block.memo[key] = [batched[value] for value in block.results]
    return list(block.memo[key])
