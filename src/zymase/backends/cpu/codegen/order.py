"""The order in which a block's ops are lowered."""

from __future__ import annotations

from collections.abc import Sequence

from zymase import hlo
from zymase.backends.cpu.codegen.regions import branch_root
from zymase.hlo import Block, Op, Value
from zymase.hlo.rewrite import live_ops, readers_among

_WRITES = ("dynamic_update_slice", "scatter")
_FURTHEST = 100
"""Ops that may move for the sake of one read."""


def with_reads_first(block: Block) -> list[Op]:
    """An array that is read after a write to it would have to be copied for the write."""
    ops = live_ops(block)
    readers, numbers, done = (
        readers_among(ops),
        {op: i for i, op in enumerate(ops)},
        dict[Op, None](),
    )

    def needed_for(reader: Op, write: Op) -> list[Op]:
        found = [reader]
        for op in found:  # It grows meanwhile.
            if op is write or op.has_effect or len(found) > _FURTHEST:
                return []
            makers = {x.op for x in op.inputs if x.op in numbers and x.op not in done}
            found += [maker for maker in makers if maker and maker not in found]
        return sorted(found, key=numbers.__getitem__)

    for op in ops:
        for x in _overwritten(op) if op not in done else ():
            for reader in readers[x][-_FURTHEST:] if x.size > 1 else ():
                if reader not in done and reader.kind not in (*_WRITES, *hlo.CONTROL_FLOW):
                    done.update(dict.fromkeys(needed_for(reader, op)))
        done[op] = None
    return [*done]


def _overwritten(op: Op) -> Sequence[Value]:
    if op.kind in hlo.BRANCHES:
        return [x for i in range(len(op.results)) if (x := branch_root(op, i))]
    return op.operands if op.kind == "while" else op.operands[: op.kind in _WRITES]
