"""Has every op read an array that is in memory anyway, instead of computing it again.

A matrix product needs its operands in memory. XLA:CPU still repeats the ops that made them inside
each other reader, and in a transpose or a sum they then run one element at a time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from zymase import hlo
from zymase.backends.cpu.chains import cuts_in_chains
from zymase.backends.fusion import LAYOUT_CONSTRAINT, materialized
from zymase.backends.target import FORMS, Target
from zymase.hlo import Block, Function, Op, Value
from zymase.hlo.rewrite import live_ops, rebuilt

_READ_FROM_MEMORY = ("dot_general", "convolution", "reduce_window", LAYOUT_CONSTRAINT)
_MIN_ELEMENTS = 2**12
_MIN_WRITTEN = 64


@FORMS.on("add", platform="cpu")
def _add_before_joining(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """XLA fuses nothing with a concatenation along the last axis, so this sum would be a pass."""
    joined, number = inputs[0].made_by("concatenate"), inputs[1].splat
    if joined is None or number != 0:
        return None
    if not all(part.made_by(*hlo.ELEMENTWISE) for part in joined.operands):
        return None
    return hlo.copy(joined, [x + hlo.full_like(x, number) for x in joined.operands]).results


def with_arrays_shared(function: Function) -> Function:
    return rebuilt(function, _inline)


def _inline(block: Block, inputs: Sequence[Value]) -> list[Value]:
    ops = live_ops(block)
    shared = _best_stored(ops, block.results)
    shared |= cuts_in_chains(ops, block.results, shared)

    def visit(op: Op, new_inputs: list[Value]) -> list[Value]:
        if op.kind == LAYOUT_CONSTRAINT and new_inputs[0].made_by(LAYOUT_CONSTRAINT):
            return new_inputs
        results = hlo.copy(op, new_inputs, inliner=_inline).results
        return [materialized(results[0])] if op in shared else results

    return hlo.interpret(block, inputs, visit, ops)


def _best_stored(ops: Sequence[Op], results: Sequence[Value]) -> set[Op]:
    readers = [
        (op, x.before("reshape")) for op in ops if op.kind != "reshape" for x in set(op.inputs)
    ]
    counts = Counter(x for _, x in readers)
    shared = {
        x.op
        for op, x in readers
        if op.kind in _READ_FROM_MEMORY and counts[x] > 1 and _is_computed(x)
    }
    counts.update(x.before("reshape") for x in results)
    shared |= {op for op in ops if _is_costly_to_repeat(op) and counts[op.result] > 1}

    # A transpose would run the ops fused into it in an order that defeats cache and vectors.
    shared |= {x.op for op, x in readers if op.kind == "transpose" and _is_computed(x)}
    # Fused with a reshape, an op has to divide its index to find the elements of a broadcast.
    products = [op for op in ops if op.kind == "dot_general" and op.result.ndim > 1]
    reshaped = (x.before("reshape") for op in products for x in op.operands if x.made_by("reshape"))
    shared |= {x.op for x in reshaped if _is_computed(x)}
    # Like the gates of a recurrent cell. XLA would call a function for each element of each slice.
    slices = Counter(x for op, x in readers if op.kind == "slice" and products)
    shared |= {x.op for x, count in slices.items() if count > 1 and _adds_to_a_row(x)}
    # XLA lets an op overwrite its operand only if their shapes are the same.
    shared |= {op for op in ops if op.kind == "reshape" and _is_large_product(op.operands[0])}
    return {op for op in shared if op is not None}


def _is_costly_to_repeat(op: Op) -> bool:
    """XLA takes these for cheap. A write that it repeats in a reader also stops being in place."""
    if op.kind == "dynamic_update_slice":
        part, size = op.operands[1].size, op.result.size
        return size >= _MIN_WRITTEN and not hlo.is_small_part(part, size)
    return op.kind in ("abs", "compare") and op.result.size > 1 and _is_modulus(op.result, 3)


def _is_modulus(x: Value, depth: int) -> bool:
    """Whether `x` is the absolute value of complex numbers, or a few ops away from it."""
    op = x.made_by(*hlo.ELEMENTWISE)
    if op is None or not depth:
        return False
    is_modulus = op.kind == "abs" and hlo.is_complex(op.operands[0].dtype)
    return is_modulus or any(_is_modulus(y, depth - 1) for y in op.operands)


def _is_computed(x: Value) -> bool:
    return x.size >= _MIN_ELEMENTS and x.made_by(*hlo.ELEMENTWISE) is not None


def _adds_to_a_row(x: Value, depth: int = 4) -> bool:
    """Whether a few elementwise ops compute `x` from a slice whose place varies."""
    op = x.made_by(*hlo.ELEMENTWISE) if depth else None
    sources = [y.before("reshape") for y in op.operands] if op else []
    return any(y.made_by("dynamic_slice") or _adds_to_a_row(y, depth - 1) for y in sources)


def _is_large_product(x: Value) -> bool:
    return x.size >= _MIN_ELEMENTS and x.made_by("dot_general") is not None
