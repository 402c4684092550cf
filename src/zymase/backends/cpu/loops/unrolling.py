"""Decides whether LLVM may unroll loops, which takes a third of the time to compile.

A plain vector loop gains nothing from it, and a library kernel is compiled already. So the choice
weighs the time of the ops that do gain against that of the rest, in rough nanoseconds.
"""

import math

from zymase import hlo
from zymase.analysis.costs import multiplications, visited
from zymase.analysis.loops import TYPICAL_COUNT
from zymase.backends.cpu.costs import FREE
from zymase.backends.fusion import VECTOR
from zymase.hlo import PRODUCTS, Block, Op

_LONG_ROW = 32
_PER_PRODUCT, _PER_ELEMENT, _PER_SCALAR_STEP = 0.025, 0.03, 0.6
_BEARABLE_SHARE = 0.08
_UNNOTICED = 3000
_SCALAR_SLOWDOWN = 4
_TRANSCENDENTAL = ("exponential", "log", "logistic", "tanh")
_VECTORISED = {*hlo.ELEMENTWISE, "pad", "concatenate", "dynamic_slice", "dynamic_update_slice"}


def gains_from_unrolling(block: Block) -> bool:
    time, loss = _time_and_loss(block)
    return loss > _BEARABLE_SHARE * time + _UNNOTICED


def _time_and_loss(block: Block) -> tuple[float, float]:
    """What the block takes with unrolling, and how much more without."""
    time = loss = 0.0
    for op in block.ops:
        if op.kind == "while" and not any(x.kind in PRODUCTS for x in op.regions[1].walk()):
            return time, math.inf  # It may well be where all the time goes.
        if op.kind in hlo.CONTROL_FLOW:
            inner_time, inner_loss = map(sum, zip(*map(_time_and_loss, op.regions), strict=True))
            steps = TYPICAL_COUNT if op.kind == "while" else 1
            time, loss = time + steps * inner_time, loss + steps * inner_loss
        elif op.kind in PRODUCTS:
            time += _PER_PRODUCT * multiplications(op)
        elif op.kind not in FREE and op.results:
            size, shape = visited(op).size, visited(op).shape
            each = _PER_SCALAR_STEP if op.kind in _TRANSCENDENTAL else _PER_ELEMENT
            time += each * size
            if not _runs_along_rows(op):
                loss += _PER_SCALAR_STEP * size
            elif (row := _row_length(shape)) < _LONG_ROW and row % VECTOR:
                loss += each * size * _SCALAR_SLOWDOWN * (row % VECTOR) / row
            elif row < _LONG_ROW and op.kind in ("select", *_TRANSCENDENTAL):
                loss -= _PER_SCALAR_STEP * size  # Unrolled, a short row of these is scalar code.
    return time, loss


def _row_length(shape: hlo.Shape) -> int:
    return next((length for length in reversed(shape) if length > 1), VECTOR)


def _runs_along_rows(op: Op) -> bool:
    last = op.operands[0].ndim - 1 if op.operands else 0
    match op.kind:
        case "transpose":
            return bool(op.attrs["permutation"][-1] == last)
        case "reduce":
            return last in op.attrs["dimensions"] and len(op.results) == 1
        case "gather":
            return op.attrs["slice_sizes"][last:] >= (VECTOR,)  # type: ignore[no-any-return]
    return op.kind in _VECTORISED
