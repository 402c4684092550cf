"""The gradient of a stencil as a stencil again, which XLA:CPU runs as one vectorised pass.

It comes as a sum of one array padded in several ways. XLA tests the bounds at each element of each
term, or writes every term out. Here the array is padded once, and the terms are slices of that.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from zymase import hlo
from zymase.backends.fusion import materialized
from zymase.hlo import Block, Function, Op, Value
from zymase.hlo.rewrite import live_ops, readers_among, rebuilt

_MIN_ELEMENTS = 128
_SIDES = ("edge_padding_low", "edge_padding_high")


def with_pads_as_slices(function: Function) -> Function:
    blocks = [function.body, *(block for op in function.body.walk() for block in op.regions)]
    return rebuilt(function, _inline) if any(map(_groups, blocks)) else function


def _groups(block: Block) -> list[list[Op]]:
    """The pads of one array with zeros, where a single frame round it is not much larger."""
    pads = defaultdict(list)
    for op in block.ops:
        is_large = op.kind == "pad" and op.operands[0].size >= _MIN_ELEMENTS
        if is_large and hlo.edge_padding(op) and op.operands[1].splat is not None:
            pads[op.operands[0], op.operands[1].splat.tobytes()].append(op)
    return [
        group
        for (x, _), group in pads.items()
        if len(group) > 1
        and math.prod(map(sum, zip(x.shape, *_margins(group), strict=True))) <= 2 * x.size
    ]


def _margins(group: Sequence[Op]) -> list[list[int]]:
    return [list(map(max, *(op.attrs[side] for op in group))) for side in _SIDES]


def _inline(block: Block, inputs: Sequence[Value]) -> list[Value]:
    ops, groups = live_ops(block), {op: group for group in _groups(block) for op in group}
    readers = readers_among(ops)
    frames: dict[Op, Value] = {}
    sums: set[Op] = set()

    def visit(op: Op, new: list[Value]) -> Sequence[Value]:
        if group := groups.get(op):
            low, high = _margins(group)
            if group[0] not in frames:
                frames[group[0]] = materialized(hlo.pad(new[0], new[1], low, high))
            starts = [most - own for most, own in zip(low, op.attrs[_SIDES[0]], strict=True)]
            ends = map(sum, zip(starts, op.result.shape, strict=True))
            return [hlo.slice_(frames[group[0]], starts, ends)]
        if groups and _clears_for_a_sum(op, readers[op.results[0]] if op.results else []):
            return [_cleared(op, new)]
        results = hlo.copy(op, new, inliner=_inline).results
        if op.kind == "add" and any(x.op in groups or x.op in sums for x in op.operands):
            sums.add(op)
            if len(readers[op.result]) > 1:  # XLA would add the terms up again for each.
                return [materialized(results[0])]
        return results

    return hlo.interpret(block, inputs, visit, ops)


def _clears_for_a_sum(op: Op, readers: Sequence[Op]) -> bool:
    if op.kind != "dynamic_update_slice" or [reader.kind for reader in readers] != ["add"]:
        return False
    x, update, *starts = op.operands
    is_fixed = all(y.splat is not None for y in (update, *starts))
    return is_fixed and not hlo.is_small_part(update.size, x.size)


def _cleared(write: Op, inputs: Sequence[Value]) -> Value:
    """The write of a constant, as a select that XLA can fuse into the sum."""
    (x, update, *starts), inside = inputs, hlo.full(write.result.shape, True, bool)
    for axis, (start, part, whole) in enumerate(zip(starts, update.shape, x.shape, strict=True)):
        first, places = min(max(int(start.splat), 0), whole - part), hlo.iota(x.shape, axis)
        inside &= (places >= first) & (places < first + part)
    return hlo.select(inside, hlo.full_like(x, update.splat), x)
