"""Turns the short forms of a rule (see `registry`) into entries of the table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from zymase import hlo
from zymase.analysis.signs import is_positive
from zymase.errors import DerivativeLine
from zymase.hlo import Op, Operand, Value
from zymase.passes.derivatives.registry import RULES, Flow, Linearized, Pushed, Rule, register_rule
from zymase.passes.derivatives.sweeps import linearize, push_forward
from zymase.passes.derivatives.tangents import Mask, Tangents, dense, spread, total, totals

Forward = Callable[[Op, Tangents], Tangents]
Reverse = Callable[[Op, Tangents, Mask], Tangents]
Transpose = Callable[[Op, Value, Mask], Tangents]
Expansion = Callable[[Op, Sequence[Value]], Sequence[Value]]


class Pole(NamedTuple):
    """A partial derivative that may be infinite at an isolated point, as that of `sqrt` is."""

    partial: Value


def pole(partial: Value, unless_positive: Value | None = None) -> Pole | Value:
    is_safe = unless_positive is not None and is_positive(unless_positive)
    return partial if is_safe else Pole(partial)


def scale(
    tangent: Value,
    partial: Operand | Pole,
    *,
    symmetric: bool = False,
    singular: bool = False,
    dead: Value | None = None,
) -> Value:
    """`tangent * partial`, but 0 where the tangent is 0, even if the partial is not finite.

    If `symmetric`, a zero partial wins too. This is a composite with a product's rule: the
    derivative of a bare `select` would be wrong where a tangent only happens to be 0.
    At a pole it is `singular`, and `zeros.py` then says which zeros are `dead`, and so may win.
    """
    if isinstance(partial, Pole):
        partial, singular = partial.partial, True
    known = partial.splat if isinstance(partial, Value) else partial
    if known is not None and np.isfinite(known) and (known != 0 or not symmetric):
        return tangent if known == 1 else -tangent if known == -1 else tangent * partial
    factor = partial if isinstance(partial, Value) else hlo.full_like(tangent, partial)

    def decomposition(t: Value, p: Value, zero: Value | None = None) -> list[Value]:
        zero = zero or hlo.eq(t, 0)
        return [hlo.select(zero | hlo.eq(p, 0) if symmetric else zero, 0, t * p)]

    operands = [tangent, hlo.broadcast_to(factor, tangent.shape), *filter(None, [dead])]
    marks = {"singular": True} if singular else {}
    return hlo.composite(hlo.SCALE, operands, decomposition, symmetric=symmetric, **marks)[0]


def _copy_keeping_inputs(op: Op, inputs: Sequence[Value]) -> Op:
    """Copy `op` so that its inputs stay parallel to the source's: equal captures would merge."""
    operands, captures = inputs[: len(op.operands)], inputs[len(op.operands) :]
    if len(set(captures)) < len(captures):
        captures = [hlo.emit("convert", [x], [x.type]).result for x in captures]
    return hlo.copy(op, [*operands, *captures])


def paired(kind: str, forward: Forward, reverse: Reverse, flow: Flow | None = None) -> None:
    """Declare both rules of an op whose primal stays as it is."""

    def push(op: Op, inputs: Sequence[Value], tangents: Tangents, _: Mask) -> Pushed:
        new = _copy_keeping_inputs(op, inputs)
        with hlo.at_line(op.line and DerivativeLine(*op.line)):
            return new.results, forward(new, tangents)

    def linearize(op: Op, inputs: Sequence[Value], active: Mask, _: Mask) -> Linearized:
        new = _copy_keeping_inputs(op, inputs)
        return new.results, lambda cts, so_far: totals(so_far, reverse(new, cts, active))

    register_rule(kind, Rule(push, linearize, flow))


def elementwise(kind: str, *partials: Callable[..., Operand | Pole] | None) -> None:
    """Declare a (holomorphic) op by its partials, each a function of the operands and the result.

    A partial of `None` is zero. A composite's attributes are passed as keywords.
    """

    def forward(op: Op, tangents: Tangents) -> Tangents:
        terms = (
            scale(tangent, partial(*op.operands, op.result, **op.params))
            for tangent, partial in zip(tangents, partials, strict=True)
            if tangent is not None and partial is not None
        )
        return [total(*terms)]

    def reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
        (cotangent,) = dense(cotangents, op.results)
        return [
            scale(cotangent, _conjugate(partial(*op.operands, op.result, **op.params)))
            if wanted and partial is not None
            else None
            for wanted, partial in zip(active, partials, strict=True)
        ]

    paired(kind, forward, reverse)


def _conjugate(x: Operand | Pole) -> Operand | Pole:
    if isinstance(x, Pole):
        return Pole(hlo.conj(x.partial))
    return hlo.conj(x) if isinstance(x, Value) else x.conjugate()


def linear(*kinds: str) -> Callable[[Transpose], Transpose]:
    """Declare an op that is linear in all its floating operands together, by its transpose.

    The transpose takes the op, the result's cotangent and which operands are active.
    """

    def forward(op: Op, tangents: Tangents) -> Tangents:
        inputs = [
            dense([t], [x])[0] if hlo.is_inexact(x.dtype) else x
            for t, x in zip(tangents, op.inputs, strict=True)
        ]
        return hlo.copy(op, inputs).results

    def register(transpose: Transpose) -> Transpose:
        def reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
            return transpose(op, dense(cotangents, op.results)[0], active)

        for kind in kinds:
            paired(kind, forward, reverse)
        return transpose

    return register


def bilinear(kind: str, transpose: Callable[[int, Op, Value, Value], Value]) -> None:
    """Declare a product by `transpose(side, op, cotangent, the other side's operand)`."""

    def forward(op: Op, tangents: Tangents) -> Tangents:
        (lhs, rhs), (d_lhs, d_rhs) = op.operands, tangents
        return [
            total(
                None if d_lhs is None else hlo.copy(op, [d_lhs, rhs]).result,
                None if d_rhs is None else hlo.copy(op, [lhs, d_rhs]).result,
            )
        ]

    def reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
        (lhs, rhs), (cotangent,) = op.operands, dense(cotangents, op.results)
        return [
            transpose(0, op, cotangent, hlo.conj(rhs)) if active[0] else None,
            transpose(1, op, cotangent, hlo.conj(lhs)) if active[1] else None,
        ]

    paired(kind, forward, reverse)


def transposed(forward: Forward) -> Reverse:
    """The reverse rule of a forward rule, which must reach its tangents with linear ops only."""

    def reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
        def linear_map(*tangents: Value) -> list[Value]:
            return dense(forward(op, spread(tangents, active)), op.results)

        types = [value.type for value in compress(op.inputs, active)]
        function = hlo.build(linear_map, types, closure=True)
        # A linear map is its own derivative at any point, so these zeros end up as dead code.
        point = [*map(hlo.zeros_like, types), *function.captures]
        varied = [index < len(types) for index in range(len(point))]
        wanted = [cotangent is not None for cotangent in cotangents]
        return spread(linearize(function.body, point, varied, wanted)[1](cotangents), active)

    return reverse


def forward_rule(*kinds: str) -> Callable[[Forward], Forward]:
    """Declare an op by its forward rule alone."""

    def register(forward: Forward) -> Forward:
        for kind in kinds:
            paired(kind, forward, transposed(forward))
        return forward

    return register


def unary_rule(kind: str) -> Callable[[Callable[[Op, Value, Value], Tangents]], Forward]:
    """`forward_rule` for a function of the op, its first operand and that operand's tangent."""
    return lambda rule: forward_rule(kind)(
        lambda op, tangents: rule(op, op.operands[0], *dense(tangents[:1], op.operands[:1]))
    )


def as_block(block_of: Callable[[Op], hlo.Block], flow: Flow | None = None) -> Rule:
    """The rule of an op that computes what a block does."""
    return Rule(
        lambda op, *rest: push_forward(block_of(op), *rest),
        lambda op, *rest: linearize(block_of(op), *rest),
        flow,
    )


def expands(*kinds: str) -> Callable[[Expansion], Expansion]:
    """Declare an op by simpler ops that compute the same, from the source op and new inputs."""

    def register(expansion: Expansion) -> Expansion:
        def expanded(op: Op) -> hlo.Block:
            return hlo.build(lambda *xs: expansion(op, xs), [x.type for x in op.inputs]).body

        for kind in kinds:
            register_rule(kind, as_block(expanded))
        return expansion

    return register


def variants(kind: str) -> Callable[[Callable[[Op], str]], Callable[[Op], str]]:
    """Declare an op by a function that sorts it into variants, declared as "kind: variant"."""

    def register(variant: Callable[[Op], str]) -> Callable[[Op], str]:
        rule = Rule(
            lambda op, *rest: RULES[f"{kind}: {variant(op)}"].forward(op, *rest),
            lambda op, *rest: RULES[f"{kind}: {variant(op)}"].reverse(op, *rest),
        )
        register_rule(kind, rule)
        return variant

    return register
