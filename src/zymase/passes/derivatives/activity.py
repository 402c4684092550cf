"""Finds the active values: those that vary with a chosen input and reach a chosen result."""

import functools
import operator
from collections.abc import Iterable, Sequence
from itertools import compress

from zymase import hlo
from zymase.hlo import Block, Op, Value
from zymase.hlo.rewrite import rule_for
from zymase.passes.derivatives.registry import RULES, ZERO_DERIVATIVE, Marks
from zymase.passes.derivatives.tangents import Mask


def can_vary(value: Value) -> bool:
    # An opaque value, such as a tuple, may hold floats: losing it would give a silent zero.
    return hlo.is_inexact(value.dtype) or value.type.opaque is not None


def union(marks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, marks, 0)


def _one_each(values: Sequence[Value]) -> Marks:
    return [1 << index for index in range(len(values))]


def _through_op(op: Op, marks: Marks, smooth: bool) -> Marks:
    if not any(marks) or (smooth and op.kind in ZERO_DERIVATIVE):
        return [0] * len(op.results)
    rule = rule_for(RULES, op)
    if rule is not None and rule.flow is not None:
        found = rule.flow(op, marks, functools.partial(through_block, smooth=smooth))
    else:
        found = [union(marks)] * len(op.results)
    return _on_those_that_vary(op.results, found) if smooth else found


def _on_those_that_vary(values: Sequence[Value], marks: Marks) -> Marks:
    return [mark if can_vary(x) else 0 for x, mark in zip(values, marks, strict=True)]


def marked_values(block: Block, marks: Marks, *, smooth: bool = True) -> dict[Value, int]:
    """Give each value the marks of the inputs that it depends on.

    If `smooth`, only dependences that a derivative follows count.
    """
    marks = _on_those_that_vary(block.inputs, marks) if smooth else marks
    table = dict(zip(block.inputs, marks, strict=True))
    for op in block.ops:
        found = _through_op(op, [table[value] for value in op.inputs], smooth)
        table.update(zip(op.results, found, strict=True))
    return table


def through_block(block: Block, marks: Marks, *, smooth: bool = True) -> Marks:
    """The marks of the block's results."""
    # Remembered, since loops ask repeatedly and nested ones would take exponential time.
    key = (through_block, smooth)
    if key not in block.memo:
        table = marked_values(block, _one_each(block.inputs), smooth=smooth)
        indices = range(len(block.inputs))
        block.memo[key] = [[i for i in indices if table[y] >> i & 1] for y in block.results]
    return [union(marks[i] for i in sources) for sources in block.memo[key]]


def reaching_inputs(op: Op, wanted_results: Mask) -> list[bool]:
    """Which inputs of `op` the derivative of a wanted result may depend on."""
    bits = _one_each(op.inputs)
    reaching = union(compress(_through_op(op, bits, smooth=True), wanted_results))
    return [bool(reaching & bit) for bit in bits]


def active_values(block: Block, varied_inputs: Mask, wanted_results: Mask | None) -> set[Value]:
    varied = {value for value, mark in marked_values(block, varied_inputs).items() if mark}
    wanted = block.results if wanted_results is None else compress(block.results, wanted_results)
    active = varied.intersection(wanted)
    for op in reversed(block.ops):
        if not active.isdisjoint(op.results):
            reaching = reaching_inputs(op, [value in active for value in op.results])
            active.update(varied.intersection(compress(op.inputs, reaching)))
    return active
