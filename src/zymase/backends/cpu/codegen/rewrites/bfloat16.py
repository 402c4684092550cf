"""Rewrites bfloat16 as its bits. Each op computes in float32 and rounds, as NumPy's does."""

from __future__ import annotations

import numpy as np

from zymase import hlo
from zymase.backends.cpu.codegen.regions import BARRIERS, BFLOAT16, MOVES
from zymase.hlo import Function, Op, TensorType, Value
from zymase.hlo.rewrite import live_ops

BITS, _WIDE = np.dtype(np.uint16), np.dtype(np.float32)
_ON_BITS = (
    *MOVES,
    *BARRIERS,
    "concatenate",
    "pad",
    "dynamic_update_slice",
    "select",
    "bitcast_convert",
)


def without_bfloat16(function: Function) -> Function:
    """A product keeps the bits as its operands, since a processor may multiply those."""
    values = [*function.body.args, *(y for op in function.body.walk() for y in op.results)]
    if not any(x.dtype == BFLOAT16 for x in values):
        return function
    return hlo.build(lambda *args: _inline(function.body, [*args]), _as(BITS, function.body.args))


def _as(dtype: hlo.DType, values: list[Value]) -> list[TensorType]:
    return [x.type._replace(dtype=dtype) if x.dtype == BFLOAT16 else x.type for x in values]


def _inline(block: hlo.Block, inputs: list[Value]) -> list[Value]:
    return hlo.interpret(block, inputs, _op, live_ops(block))


def _op(op: Op, inputs: list[Value]) -> list[Value]:
    operands = inputs[: len(op.operands)]
    if op.kind in hlo.CONTROL_FLOW:

        def region(block: hlo.Block) -> hlo.Region:
            captured = op.captured_by(block, inputs)
            return hlo.Region(_as(BITS, block.args), lambda *xs: _inline(block, [*xs, *captured]))

        regions = [*map(region, op.regions)]
        return hlo.emit(op.name, operands, _as(BITS, op.results), op.attrs, regions).results
    if not any(x.dtype == BFLOAT16 for x in (*op.inputs, *op.results)):
        return hlo.copy(op, inputs).results
    if op.kind == "constant":
        return [hlo.constant(op.attrs["value"].view(BITS))]
    if op.kind in _ON_BITS:
        return hlo.copy(op, inputs, _as(BITS, op.results)).results
    if op.kind not in hlo.PRODUCTS:
        pairs = zip(operands, op.operands, strict=True)
        operands = [_widened(x) if old.dtype == BFLOAT16 else x for x, old in pairs]
    regions = [hlo.Region(_as(_WIDE, block.args), _wide_body(block)) for block in op.regions]
    found = hlo.emit(op.name, operands, _as(_WIDE, op.results), op.attrs, regions, host=op.host)
    pairs = zip(found.results, op.results, strict=True)
    return [_narrowed(y) if old.dtype == BFLOAT16 else y for y, old in pairs]


def _wide_body(block: hlo.Block) -> hlo.Body:
    def wide(op: Op, inputs: list[Value]) -> list[Value]:
        return hlo.copy(op, inputs, _as(_WIDE, op.results)).results

    return lambda *args: hlo.interpret(block, args, wide)


def _widened(bits: Value) -> Value:
    if (known := bits.splat) is not None:
        return hlo.full(bits.shape, np.array(known, BITS).view(BFLOAT16)[()], _WIDE)
    return hlo.bitcast_convert(hlo.convert(bits, np.uint32) * 2**16, _WIDE)


def _narrowed(x: Value) -> Value:
    """To the nearest, and from a tie to the even one."""
    bits = hlo.bitcast_convert(x, np.uint32)
    top = hlo.shift_right_logical(bits, 16)
    rounded = hlo.shift_right_logical(bits + (top & 1) + 0x7FFF, 16)
    return hlo.convert(hlo.select(hlo.eq(x, x), rounded, top | 0x40), BITS)
