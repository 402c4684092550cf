"""Padding for loops, branches, composites and checks."""

import functools
from collections.abc import Sequence

from zymase import hlo
from zymase.hlo import Block, Op, TensorType, Value
from zymase.hlo.composites import special  # noqa: F401 (it fills ELEMENTWISE)
from zymase.hlo.composites.checkpoint import CHECKPOINT, checkpoint
from zymase.hlo.composites.stacking import ELEMENTWISE, STACKED
from zymase.padding.driver import Padder, rule
from zymase.padding.extents import Padded, sizes_of
from zymase.padding.movement import elementwise_operands


def _usual(p: Padder, values: Sequence[Value], sources: Sequence[Value]) -> list[Padded]:
    return [Padded(x, p.usual(y.shape)) for x, y in zip(values, sources, strict=True)]


def _types(p: Padder, sources: Sequence[Value]) -> list[TensorType]:
    return [x.type._replace(shape=sizes_of(x.shape, p.usual(x.shape))) for x in sources]


def _region(p: Padder, block: Block, captured: Sequence[Padded], *args: Value) -> list[Value]:
    return [*map(p.as_usual, p.inline(block, [*_usual(p, args, block.args), *captured]))]


@rule(*hlo.CONTROL_FLOW)
def _control_flow(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    if op.kind == "while":  # Each step would otherwise search for what a mask has chosen.
        scattered = [[a for a, e in enumerate(x.extents) if e and e.chosen] for x in inputs]
        inputs = [*map(p.compact, inputs, scattered)]
    regions = [
        hlo.Region(_types(p, b.args), functools.partial(_region, p, b, op.captured_by(b, inputs)))
        for b in op.regions
    ]
    operands = [p.as_usual(x) for x in inputs[: len(op.operands)]]
    new = hlo.emit(op.name, operands, _types(p, op.results), op.attrs, regions)
    return _usual(p, new.results, op.results)


def _again(op: Op, operands: Sequence[Padded]) -> list[Value]:
    """The composite, with a decomposition for its new operands."""
    assert op.callee is not None and op.callee.source is not None
    return hlo.composite(op.kind, [x.value for x in operands], op.callee.source, **op.params)


@rule(hlo.SCALE, hlo.STOP_GRADIENT, *ELEMENTWISE)
def _elementwise(p: Padder, op: Op, inputs: list[Padded]) -> Sequence[Padded] | None:
    if op.callee is None or op.callee.source is None:
        return _composite(p, op, inputs)
    operands, extents = elementwise_operands(p, inputs)
    return [Padded(y, extents) for y in _again(op, operands)]


@rule(CHECKPOINT)
def _checkpoint(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    results = checkpoint(lambda: [*map(p.as_usual, p.inline(op.callee_body, inputs))], **op.params)
    return _usual(p, results, op.results)


@rule("composite", "func.call")
def _composite(p: Padder, op: Op, inputs: list[Padded]) -> Sequence[Padded] | None:
    """One of ours has a derivative rule, so it must stay until nothing is differentiated."""
    if op.is_marker and not p.is_final:
        return None
    values = [*op.operands, *op.results]
    rank = 1 + max((a for x in values for a, n in enumerate(x.shape) if p.varies(n)), default=-1)
    is_stack = len({x.shape[:rank] for x in values}) == 1 and op.operands[0].ndim >= rank + 2
    if op.kind in STACKED and op.callee and op.callee.source and is_stack:  # It keeps its kernel.
        operands = p.all_aligned(inputs, range(rank))
        extents = operands[0].extents[:rank]
        return [Padded(y, (*extents, *[None] * (y.ndim - rank))) for y in _again(op, operands)]
    return None if op.kind in STACKED else p.inline(op.callee_body, inputs)


@rule(hlo.CHECK)
def _check(p: Padder, op: Op, inputs: list[Padded]) -> list[Padded]:
    rank = op.operands[0].ndim
    failed, *details = p.all_aligned([p.spread(inputs[0], range(rank)), *inputs[1:]], range(rank))
    return p.copy(op, [p.masked(failed, False), *details], ())
