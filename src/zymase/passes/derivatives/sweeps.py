"""The forward and the reverse sweep over a block. Both emit into the function being built.

Forward mode is one pass that emits each op beside its tangent. Reverse mode first linearises: it
emits each op, and keeps the op's pullback, a Python function that will emit its adjoint. Calling
those from last to first transposes the block. If that happens inside a closure, the values that
the closure captures are the residuals, so no rule has to list its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Protocol

from zymase import hlo
from zymase.errors import DerivativeLine, UnsupportedError, located
from zymase.hlo import Block, Function, Op, Value
from zymase.hlo.abi import FloatError
from zymase.hlo.rewrite import live_ops, rule_for, trimmed
from zymase.passes.derivatives.activity import active_values
from zymase.passes.derivatives.assumptions import Assumption, assume
from zymase.passes.derivatives.registry import RULES, Pullback, Rule
from zymase.passes.derivatives.tangents import Mask, Tangents, dense_where, spread


class Sweep(Protocol):
    """Emits a reverse sweep: maps the cotangents of a block's results to those of its inputs.

    These are added to the ones `so_far`, which lets a loop accumulate in place.
    """

    def __call__(self, cotangents: Tangents, so_far: Tangents = (), /) -> Tangents: ...


def no_rule(op: Op, advice: str = "") -> UnsupportedError:
    advice = advice or "Give it a rule with custom_jvp or custom_vjp, or use stop_gradient."
    what = f"stablehlo.{op.name}" if "." not in op.name else op.name
    what += f" {op.kind}" if op.kind != op.name else ""
    if op.kind == hlo.CALLBACK:
        what = f"{getattr(op.host, 'name', 'a callback or a random draw')} runs on the host, and"
        if why := getattr(op.host, "why", None):
            advice = f"{advice}\nWhy it is not compiled: {why}"
    return located(UnsupportedError(f"{what} has no derivative rule. {advice}"), op.line)


def _rule(op: Op) -> Rule:
    rule = rule_for(RULES, op)
    if rule is None:
        raise no_rule(op)
    return rule


def _record(table: dict[Value, Value], op: Op, primal: Value, derivative: Value) -> None:
    if derivative.type != primal.type:
        raise AssertionError(f"the rule of {op.kind} gave {derivative.type} for {primal.type}")
    table[primal] = table[primal] + derivative if primal in table else derivative


def push_forward(
    block: Block, inputs: Sequence[Value], tangents: Tangents, wanted: Mask | None = None
) -> tuple[list[Value], list[Value | None]]:
    """Emit the block and its forward derivative. Returns the results and their tangents."""
    active = active_values(block, [t is not None for t in tangents], wanted)
    table = {
        x: t for x, t in zip(block.inputs, tangents, strict=True) if t is not None and x in active
    }

    def visit(op: Op, new_inputs: list[Value]) -> Sequence[Value]:
        incoming = [table.get(value) for value in op.inputs]
        if active.isdisjoint(op.results) or all(t is None for t in incoming):
            return hlo.copy(op, new_inputs).results
        needed = [value in active for value in op.results]
        results, outgoing = _rule(op).forward(op, new_inputs, incoming, needed)
        for value, tangent in zip(op.results, outgoing, strict=True):
            if tangent is not None and value in active:
                _record(table, op, value, tangent)
        return results

    results = hlo.interpret(block, inputs, visit, live_ops(block))
    return results, [table.get(value) for value in block.results]


def linearize(
    block: Block, inputs: Sequence[Value], varied: Mask, wanted: Mask | None = None
) -> tuple[list[Value], Sweep]:
    """Emit the block. Returns its results, and a function that emits the reverse sweep."""
    active = active_values(block, varied, wanted)
    steps: list[tuple[Op, Pullback]] = []
    notes: dict[Op | None, tuple[FloatError, list[Value]]] = {}
    """For the first op of a ufunc, its check under `np.errstate`. See `passes/float_errors.py`."""

    def visit(op: Op, new_inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op.host, FloatError) and steps and not active.isdisjoint(op.inputs):
            own = next((i for i in reversed(range(len(steps))) if steps[i][0] in notes), -1)
            first = next((x for x, _ in steps[own + 1 :] if x.line == op.line), None)
            notes.setdefault(first, (op.host, new_inputs))
        if active.isdisjoint(op.results):
            return hlo.copy(op, new_inputs).results
        varying, needed = [x in active for x in op.inputs], [y in active for y in op.results]
        results, pullback = _rule(op).reverse(op, new_inputs, varying, needed)
        steps.append((op, pullback))
        return results

    def sweep_back(cotangents: Tangents, so_far: Tangents = ()) -> Tangents:
        table = {x: sum_ for x, sum_ in zip(block.inputs, so_far, strict=False) if sum_ is not None}
        for value, seed in zip(block.results, cotangents, strict=True):
            if seed is not None and value in active:
                table[value] = table[value] + seed if value in table else seed
        for op, pullback in reversed(steps):
            incoming = [table.pop(value, None) for value in op.results]
            if any(cotangent is not None for cotangent in incoming):
                sums = [table.pop(value, None) if value in active else None for value in op.inputs]
                with hlo.at_line(op.line and DerivativeLine(*op.line)):
                    for value, cotangent in zip(op.inputs, pullback(incoming, sums), strict=True):
                        if cotangent is not None and value in active:
                            _record(table, op, value, cotangent)
                    if op in notes:
                        error, (failed, *details) = notes[op]
                        hlo.check(failed ^ failed, replace(error, in_derivative=True), *details)
        return [table.get(value) for value in block.inputs]

    return hlo.interpret(block, inputs, visit, live_ops(block)), sweep_back


def split_vjp(
    function: Function, varied: Mask, wanted: Mask, assumptions: Sequence[Assumption] = ()
) -> tuple[Function, Function]:
    """The two sweeps of `derivatives.reverse`, each as a function.

    `assumptions` are about the arguments, for the sake of the loops inside.
    """
    with hlo.Builder() as builder:
        args = [builder.argument(tensor) for tensor in function.arg_types]
        assume(args, assumptions)
        results, pullback = linearize(function.body, args, varied, wanted)

        def sweep_back(*cotangents: Value) -> list[Value]:
            return dense_where(varied, pullback(spread(cotangents, wanted)), args)

        seed_types = list(compress(function.result_types, wanted))
        backward = trimmed(hlo.build(sweep_back, seed_types, closure=True))
        forward = builder.finish(results + backward.captures)
    backward.captures = []
    return forward, backward
