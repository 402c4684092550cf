"""Rough times of lowered ops on one CPU core, in nanoseconds.

They decide whether work is worth another thread. Waking one takes from 10 to 100 microseconds.
"""

import math

from zymase import hlo
from zymase.analysis.costs import multiplications, visited
from zymase.analysis.loops import most_steps
from zymase.backends.fusion import LAYOUT_CONSTRAINT
from zymase.hlo import CONTROL_FLOW, PRODUCTS, Block, Op
from zymase.hlo.composites.cumulative import CUMULATIVE

BLOCKS = "zymase.blocks"
"""The attribute of a loop over blocks. It says whether what the loop replaced `may_be_long`."""
LANES = "zymase.lanes"
"""That of one whose steps are independent. It lists the carries whose first value is never read."""
FREE = ("constant", "reshape", "broadcast_in_dim", "slice", "iota", LAYOUT_CONSTRAINT, hlo.CHECK)
_CHEAP = frozenset(
    """
    abs add and bitcast_convert clamp compare concatenate convert dynamic_slice dynamic_update_slice
    is_finite maximum minimum multiply negate not optimization_barrier or pad reduce
    reduce_precision reverse select subtract xor
    """.split()  # noqa: SIM905
)
COSTLY = {*hlo.ELEMENTWISE, "gather", "scatter", "transpose"} - _CHEAP
_PER_OP, _PER_BYTE, _PER_COSTLY_BYTE, _PER_PRODUCT_BYTE = 10, 0.01, 0.25, 0.006
_PER_FRESH_BYTE = 0.1
WORTH_A_THREAD = 300_000
_WORTH_SPLITTING = 20_000
"""For a pass of a program that keeps the other threads awake."""
_LONG_BLOCK = 500_000
_LONG = 5e7
"""The estimate may be ten times too low."""


def duration(block: Block) -> float:
    """Infinite if a loop's count is unknown."""
    return sum(map(op_duration, block.ops))


def gains_from_threads(body: Block) -> bool:
    """Whether XLA should split loops over elements. Products split themselves."""
    filling = _PER_FRESH_BYTE * sum(x.nbytes for x in body.results)
    return duration(body) + filling > WORTH_A_THREAD and _has_a_long_pass(body)


def _has_a_long_pass(block: Block) -> bool:
    times = [op_duration(op) for op in block.ops if op.kind not in (*PRODUCTS, *CONTROL_FLOW)]
    if max(times, default=0) > _WORTH_SPLITTING or sum(times) > _LONG_BLOCK:  # Ops may fuse.
        return True
    nested = (op for op in block.ops if op.kind in CONTROL_FLOW)
    return any(_has_a_long_pass(inner) for op in nested for inner in op.regions)


def may_be_long(op: Op) -> bool:
    """Whether Ctrl-C should be able to stop it."""
    return op.kind in CONTROL_FLOW and op.attrs.get(BLOCKS, op_duration(op) > _LONG)


def op_duration(op: Op) -> float:
    if op.kind == hlo.GENERATED:
        return float(op.host.nanoseconds)
    if op.kind == "while":
        return (most_steps(op) + 1) * (_PER_OP + sum(map(duration, op.regions)))
    if op.kind in CONTROL_FLOW:
        return max(map(duration, op.regions))
    if op.kind in FREE or not op.results:
        return 0
    if op.kind in PRODUCTS:
        read = sum(x.nbytes for x in op.operands)
        return _PER_PRODUCT_BYTE * multiplications(op) * op.result.dtype.itemsize + _PER_BYTE * read
    if op.kind in ("reduce_window", "select_and_scatter", CUMULATIVE):
        return _PER_OP + _PER_COSTLY_BYTE * op.operands[0].nbytes
    if op.kind in _CHEAP or op.kind in COSTLY:
        x = visited(op)
        is_costly = op.kind in COSTLY or (op.operands[0].dtype.kind == "c" and op.kind == "abs")
        return _PER_OP + (_PER_COSTLY_BYTE if is_costly else _PER_BYTE) * x.nbytes
    # Enough for a factorisation, and more than a sort, a transform or a window takes.
    return _PER_OP + math.pow(max(x.size for x in (*op.operands, *op.results)), 1.5)
