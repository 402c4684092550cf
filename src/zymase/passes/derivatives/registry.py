"""The table of derivative rules, and the ways to declare one.

Reverse rules are adjoints: for complex values they apply the conjugate transpose.

- `elementwise`: give the partial derivatives.
- `linear` and `bilinear`: give the transposes.
- `forward_rule` and `unary_rule`: give the forward rule; the reverse rule is its transpose.
- `paired`: give both rules.
- `expands`: give the op in terms of simpler ones.
- `variants`: choose one of the others by the op's body or attributes.
- `register_rule`: give a whole `Rule`, for an op that holds other code, such as a loop.

Except in the last three, a rule gets the op as already copied into the new function, so it can use
`op.operands` and `op.results` as values.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from zymase import hlo
from zymase.hlo import Block, Op, Value
from zymase.passes.derivatives.tangents import Mask, Tangents

Marks = Sequence[int]
"""A set of bits for each value."""
Flow = Callable[[Op, Marks, Callable[[Block, Marks], Marks]], Marks]
Pullback = Callable[[Tangents, Tangents], Tangents]
"""(cotangents of results, those of inputs so far) -> those of inputs, with this op's added"""
Pushed = tuple[Sequence[Value], Tangents]
"""An op's results, and their tangents."""
Linearized = tuple[Sequence[Value], Pullback]


class Rule(NamedTuple):
    forward: Callable[[Op, Sequence[Value], Tangents, Mask], Pushed]
    """Takes the source op, its new inputs, their tangents, and which results are active."""
    reverse: Callable[[Op, Sequence[Value], Mask, Mask], Linearized]
    """Takes the source op, its new inputs, and which inputs and results are active."""
    flow: Flow | None = None
    """Gives each result the marks of the inputs that it depends on, by default of all.

    Its last argument does the same for a block.
    """


RULES: dict[str, Rule] = {}
"""By `Op.kind`."""

ZERO_DERIVATIVE: set[str] = {hlo.STOP_GRADIENT, hlo.CHECK}
"""Ops that no derivative passes through, such as `floor`."""


def register_rule(kind: str, rule: Rule) -> None:
    assert kind not in RULES, f"{kind} has two derivative rules"
    RULES[kind] = rule
