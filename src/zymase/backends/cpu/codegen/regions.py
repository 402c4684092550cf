"""Chooses the parts of a function that become kernels. XLA gets the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from zymase import hlo
from zymase.backends.fusion import LAYOUT_CONSTRAINT
from zymase.hlo import Block, Function, Op, Value
from zymase.hlo.composites.cumulative import CUMULATIVE
from zymase.hlo.rewrite import live_ops, rebuilt

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
MOVES = ("broadcast_in_dim", "transpose", "slice", "reverse", "dynamic_slice", "gather", "reshape")
BARRIERS = ("optimization_barrier", LAYOUT_CONSTRAINT)
_ARRANGING = {*MOVES, "concatenate", "pad", "constant", "iota", hlo.CHECK, *BARRIERS}
_LEFT_TO_XLA = """
    reduce_precision complex real imag fma exp2 log2 chlo._asin_acos_kernel chlo.bessel_i1e
    chlo.conj chlo.digamma chlo.erf_inv chlo.is_inf chlo.is_neg_inf chlo.is_pos_inf chlo.mulhi
    chlo.polygamma chlo.zeta
"""
_PLAIN = {*hlo.ELEMENTWISE, *_ARRANGING, "dynamic_update_slice"} - {*_LEFT_TO_XLA.split()}
_ON_COMPLEX = {
    *_ARRANGING,
    *("add", "subtract", "negate", "multiply", "divide", "abs", "exponential", "real", "imag"),
    *("complex", "convert", "select", "dynamic_update_slice", "dot_general", *hlo.CONTROL_FLOW),
}
DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split())) | {BFLOAT16}  # noqa: SIM905
_MOST_TAPS = 64


def is_supported(op: Op) -> bool:
    values = (*op.inputs, *op.results)
    if not all(x.dtype in DTYPES and x.size and not x.type.opaque for x in values):
        return False
    if op.kind in hlo.CONTROL_FLOW:
        return all(map(is_whole_kernel, op.regions))
    if any(region.has_effect or region.captures for region in op.regions):
        return False
    combiner = hlo.combiner_of(op.regions[-1]) if op.regions else None
    if any(hlo.is_complex(x.dtype) for x in values):
        if op.kind == "compare":
            return op.attrs["comparison_direction"] in ("EQ", "NE")
        is_by_parts = op.kind in ("reduce", "scatter") and combiner == "add"
        is_by_parts |= op.kind == "scatter" and op.regions[0].results[0] is op.regions[0].args[1]
        if op.kind in ("real", "imag", "complex"):
            return True
        if op.kind not in _ON_COMPLEX and not is_by_parts:
            return False
    if any(x.dtype == BFLOAT16 for x in values):
        if op.kind in hlo.PRODUCTS:
            is_plain = {x.dtype for x in op.operands} == {BFLOAT16} and "algorithm" not in op.attrs
            return is_plain and op.result.dtype in (BFLOAT16, np.float32)
        is_complex = any(hlo.is_complex(x.dtype) for x in values)
        if is_complex or op.kind in ("scatter", "chlo.next_after", CUMULATIVE, LAYOUT_CONSTRAINT):
            return False
    is_uniform = len({x.dtype for x in values}) == 1
    match op.kind:
        case "compare":
            return op.attrs.get("compare_type") != "TOTALORDER"
        case "constant":
            return op.result.constant is not None
        case "power" if not hlo.is_float(op.result.dtype):
            return (n := op.operands[1].splat) is not None and n >= 0
        case "bitcast_convert":
            return len({(x.dtype.itemsize, x.dtype == hlo.BOOL) for x in values}) == 1
        case "reduce" | "reduce_window":
            return combiner in hlo.COMBINERS and is_uniform and bool(op.operands[0].ndim)
        case "dot_general" | "convolution":
            return is_uniform and "algorithm" not in op.attrs
        case "scatter":
            body = op.regions[0]
            is_plain = combiner in (*hlo.COMBINERS, "subtract") or body.results[0] is body.args[1]
            return (
                is_plain
                and len(op.inputs) == 3
                and len({x.dtype for x in (*body.args, op.result)}) == 1
            )
        case "select_and_scatter":
            test = op.regions[0].results[0].made_by("compare")
            is_plain = (
                test is not None
                and list(test.operands) == op.regions[0].args
                and is_supported(test)
            )
            is_small = math.prod(op.attrs["window_dimensions"]) <= _MOST_TAPS
            return (
                is_plain and is_small and is_uniform and combiner == "add" and bool(op.result.ndim)
            )
    return op.kind in _PLAIN or (op.kind == CUMULATIVE and op.params["combiner"] in hlo.COMBINERS)


@hlo.once_per_block
def is_whole_kernel(block: Block) -> bool:
    values = (*block.args, *block.results)
    fits = all(x.dtype in DTYPES and x.size and not x.type.opaque for x in values)
    return fits and all(map(is_supported, live_ops(block)))


def written_into(x: Value) -> Value:
    """The array that a chain of writes, loops and branches in its block has turned into `x`."""
    while op := x.made_by("dynamic_update_slice", "scatter", "reshape", *hlo.CONTROL_FLOW):
        index = op.results.index(x)
        before = branch_root(op, index) if op.kind in hlo.BRANCHES else op.operands[index]
        if before is None or before.block is not x.block:
            return before or x
        x = before
    return x


def branch_root(op: Op, index: int) -> Value | None:
    """The outer array that some side of a branch turns into this result."""
    for side in op.regions:
        result = side.results[index]
        if (root := written_into(result) if result.block is side else result) in side.captures:
            return root
    return None


Outline = Callable[[Function, Sequence[Value], dict[int, int]], Sequence[Value]]
"""Emits the call of a kernel, given its function, its operands and the results that reuse some."""


def with_regions_outlined(function: Function, outline: Outline) -> Function:
    def inline(block: Block, inputs: Sequence[Value]) -> list[Value]:
        new = dict(zip(block.inputs, inputs, strict=True))
        groups = _groups(block)
        for number, ops in enumerate(groups):
            if ops and is_supported(ops[0]) and not _ARRANGING.issuperset(op.kind for op in ops):
                later = {
                    *block.results,
                    *(x for rest in groups[number + 1 :] for op in rest for x in op.inputs),
                }
                _outline(ops, later, new, outline)
                continue
            for op in ops:
                with hlo.at_line(op.line):
                    inliner = inline if op.kind in hlo.CONTROL_FLOW else None
                    copied = hlo.copy(op, [_given(x, new) for x in op.inputs], inliner=inliner)
                new.update(zip(op.results, copied.results, strict=True))
        return [_given(x, new) for x in block.results]

    return rebuilt(function, inline)


def _is_free(op: Op | None) -> bool:
    """Whether each kernel that needs it makes its own."""
    return op is not None and op.kind in ("constant", "iota") and is_supported(op)


def _given(x: Value, new: dict[Value, Value]) -> Value:
    if x not in new:
        assert x.op is not None
        new[x] = hlo.copy(x.op, []).result
    return new[x]


def _groups(block: Block) -> list[list[Op]]:
    """Supported ops and others in turn, in as few turns as the dependences allow."""
    groups: list[list[Op]] = []
    turns: dict[Value, int] = {}
    latest_effect = 0
    for op in live_ops(block):
        if _is_free(op):
            continue
        turn = max([latest_effect * op.has_effect, *(turns.get(x, 0) for x in op.inputs)])
        turn += turn % 2 == is_supported(op)
        groups += [[] for _ in range(turn + 1 - len(groups))]
        groups[turn].append(op)
        turns.update(dict.fromkeys(op.results, turn))
        latest_effect = turn if op.has_effect else latest_effect
    return groups


def _outline(
    ops: Sequence[Op], later: set[Value], new: dict[Value, Value], outline: Outline
) -> None:
    made = {y for op in ops for y in op.results}
    inputs = [
        *dict.fromkeys(x for op in ops for x in op.inputs if x not in made and not _is_free(x.op))
    ]
    outputs = [y for op in ops for y in op.results if y in later]

    def body(*args: Value) -> list[Value]:
        own = dict(zip(inputs, args, strict=True))
        for op in ops:
            with hlo.at_line(op.line):
                own.update(
                    zip(
                        op.results,
                        hlo.copy(op, [_given(x, own) for x in op.inputs]).results,
                        strict=True,
                    )
                )
        return [own[y] for y in outputs]

    roots = {written_into(y): i for i, y in enumerate(outputs)}
    aliases = {
        i: roots[x]
        for i, x in enumerate(inputs)
        if x in roots and x not in later and x.type == outputs[roots[x]].type
    }
    with hlo.at_line(ops[-1].line):
        results = outline(
            hlo.build(body, [x.type for x in inputs]), [new[x] for x in inputs], aliases
        )
    new.update(zip(outputs, results, strict=True))
