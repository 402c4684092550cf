"""The composites that carry a user's derivative rule, as attributes whose values are functions.

The first `arity` operands are the function's arguments, and the rest are what it closes over.
Only floating arguments and results have tangents and cotangents.

- `jvp`: (operands, tangents of the arguments) -> (results, their tangents)
- `fwd`: operands -> (results, residuals)
- `bwd`: (cotangents of the results, residuals) -> cotangents of the arguments

A rule usually calls its own function. That call is a composite without rules, which stands for
the nearest one round it that has the same `depth`. Each derivative unfolds one more level.
In place of its rules, a composite may have the reason why they are `missing`.
"""

from __future__ import annotations

from zymase import hlo
from zymase.hlo import Function, Op, Value
from zymase.hlo.rewrite import Patterns

CUSTOM_JVP = "@zymase.custom_jvp"
CUSTOM_VJP = "@zymase.custom_vjp"
CUSTOM_RULES = {CUSTOM_JVP: ("jvp",), CUSTOM_VJP: ("fwd", "bwd")}
"""The names of each kind's rules."""


def has_rules(op: Op) -> bool:
    return all(isinstance(op.params.get(name), Function) for name in CUSTOM_RULES[op.kind])


def unfolded_rules(op: Op) -> list[Function]:
    """The rules of `op`, in which the calls of its own function have those rules in turn."""
    own = op.params
    rules = {name: own[name] for name in CUSTOM_RULES[op.kind]}
    patterns = Patterns()

    @patterns.on(*CUSTOM_RULES)
    def bind(call: Op, inputs: list[Value]) -> list[Value] | None:
        if call.params["depth"] != own["depth"]:
            return None
        if has_rules(call) or "missing" in call.params:
            return hlo.copy(call, inputs).results
        return hlo.copy(call, inputs, composite_attributes=call.params | rules).results

    patterns.enter_functions(_holds_custom_rule)
    return [patterns.apply(rule) for rule in rules.values()]


def _holds_custom_rule(op: Op) -> bool:
    return any(inner.kind in CUSTOM_RULES for inner in op.walk())
