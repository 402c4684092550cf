"""Finds where to cut long chains of cheap ops, which XLA:CPU would fuse without limit.

It copies a cheap op into every kernel that reads it. In an unrolled loop whose steps are all kept,
the kernel of each step then holds all earlier steps, and compiling takes quadratic time. So
does one kernel of thousands of ops.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from itertools import islice

from zymase import hlo
from zymase.hlo import Op, Value

_MOVES = frozenset({"slice", "pad", "reverse", "dynamic_slice", "dynamic_update_slice"})
_FUSED = hlo.ELEMENTWISE | _MOVES | {"broadcast_in_dim", "reshape", "transpose", "concatenate"}
_ONLY_INDEXING = ("broadcast_in_dim", "reshape", "slice")
_LONG_BLOCK = 200
_MOST_COPIES = 4
_LONG_CHAIN = 8
_LARGEST_KERNEL = 100
_NEVER_REPEATED = ("divide", "exponential", "log", "power", "rsqrt", "sqrt", "tanh")
_FEW_ARRAYS = 3  # Two loops read so many as fast as one writes the value and both read that.
_MANY_LOOPS = 8


def cuts_in_chains(ops: Sequence[Op], results: Sequence[Value], cuts: Set[Op]) -> set[Op]:
    """The ops to keep in memory, besides `cuts`."""
    found = _costly_forks(ops, results, cuts)
    if len(ops) >= _LONG_BLOCK:
        found |= _too_often_copied(ops, results, found | cuts)
        found |= _too_large(ops, found | cuts)
    return found


def _costly_forks(ops: Sequence[Op], results: Sequence[Value], cuts: Set[Op]) -> set[Op]:
    """The ops that several loops would repeat, each reading many arrays to do so.

    A running total, such as the stream of a residual network, would take quadratic time.
    """

    def is_fused(op: Op) -> bool:
        return op.kind in hlo.ELEMENTWISE or op.kind == "reshape"

    loops: dict[Value, set[Op | None]] = defaultdict(set, {x: {None} for x in results})
    forks = set()  # Their readers lead to different loops.
    for op in reversed(ops):
        ends_a_loop = not is_fused(op) or op in cuts or op.kind in _NEVER_REPEATED
        own = {op} if ends_a_loop or len(loops[op.result]) > _MANY_LOOPS else loops[op.result]
        for x in op.inputs:
            if loops[x] and loops[x] != own:
                forks.add(x.op)
            loops[x] = loops[x] | own

    costly, arrays = set(), dict[Value, set[Value]]()
    for op in filter(is_fused, ops):
        inputs = (x for x in op.inputs if not x.made_by("constant", "broadcast_in_dim", "iota"))
        read = set().union(*(arrays.get(x, {x}) for x in inputs))
        if op in forks and len(read) > _FEW_ARRAYS and op.result.size > 1:
            costly.add(op)
        elif op not in cuts and op.kind not in _NEVER_REPEATED:
            arrays[op.result] = set(islice(read, _FEW_ARRAYS + 1))
    return costly


def _too_large(ops: Sequence[Op], cuts: Set[Op]) -> set[Op]:
    kernels: dict[Value, set[Op]] = {}
    found = set()
    for op in ops:
        if op.kind in _FUSED and op not in cuts:
            own = set() if op.kind in _ONLY_INDEXING else {op}
            kernel = own.union(*(kernels.get(x, ()) for x in op.operands))
            if len(kernel) > _LARGEST_KERNEL:
                found.add(op)
            else:
                kernels[op.result] = kernel
    return found


def _too_often_copied(ops: Sequence[Op], results: Sequence[Value], cuts: Set[Op]) -> set[Op]:
    depth: dict[Value, int] = {}
    for op in ops:
        if op.kind in _FUSED and op not in cuts:
            depth[op.result] = 1 + max(depth.get(x, 0) for x in op.operands)

    # A copy is a kernel, and the way through the ops that shift what it reads.
    copies: defaultdict[Value, set[Hashable]] = defaultdict(set, {x: {x} for x in results})
    found = set()
    for op in reversed(ops):
        own: set[Hashable] = {op}
        if op.kind in _FUSED and op not in cuts:
            needed = copies.pop(op.result, own)
            if len(needed) <= _MOST_COPIES:
                own = needed
            elif depth[op.result] >= _LONG_CHAIN:
                found.add(op)
        for position, x in enumerate(op.inputs):
            is_shifted = op.kind in _MOVES or op.kind == "concatenate"
            copies[x] |= {(op, position, way) for way in own} if is_shifted else own
    return found
