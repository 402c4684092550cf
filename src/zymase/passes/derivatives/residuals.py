"""Chooses which values to keep for the reverse sweep, and which to recompute in it."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from zymase import hlo
from zymase.analysis.costs import is_cheap, is_repeatable
from zymase.errors import UnsupportedError, located
from zymase.hlo import Block, Op, Value
from zymase.hlo.rewrite import needed_ops

_UNCUTTABLE = 2**30
"""SciPy's capacities are 32-bit."""
_Edges = dict[tuple[int, int], float]


def cheapest_to_keep(
    block: Block,
    targets: Sequence[Value],
    prices: Mapping[Value, float],
    invariants: Collection[Value] = (),
) -> list[Value]:
    """The values of least total price from which cheap ops give the targets.

    A value that `prices` omits costs its size. An op on `invariants` alone counts as cheap.
    This is a minimum cut; of equal ones we take the last, which recomputes the least.
    """
    ops = needed_ops(block, targets, {value for value, price in prices.items() if price == 0})
    used = [*(value for op in ops for value in (*op.inputs, *op.results)), *targets]
    values = list(dict.fromkeys(used))
    # Value i is the edge from node 2 * i to the next. The source and the sink come last.
    node = {value: 2 * index for index, value in enumerate(values)}
    source, sink = 2 * len(values), 2 * len(values) + 1
    edges: _Edges = {(node[x], node[x] + 1): prices.get(x, x.nbytes) for x in values}
    edges.update({(node[x] + 1, sink): math.inf for x in targets})

    invariant, recomputable = set(invariants), set()
    for op in ops:
        if invariant.issuperset(op.inputs) and is_repeatable(op) and not _is_decision(op):
            invariant.update(op.results)
        elif not is_cheap(op) or _is_decision(op):
            continue
        recomputable.update(op.results)
        edges.update({(node[x] + 1, node[y]): math.inf for x in op.inputs for y in op.results})
    edges.update({(source, node[x]): math.inf for x in values if x not in recomputable})

    after = _after_last_minimum_cut(edges, source, sink)
    return [x for x in values if node[x] not in after and node[x] + 1 in after]


def _is_decision(op: Op) -> bool:
    """Whether `op` makes a flag or an index out of floats.

    XLA may round a recomputed float differently, so we keep these: the reverse sweep must take
    the branch that the forward one took.
    """
    return any(hlo.is_inexact(x.dtype) for x in op.inputs) and any(
        y.size == 1 and not hlo.is_inexact(y.dtype) for y in op.results
    )


def _after_last_minimum_cut(edges: _Edges, source: int, sink: int) -> set[int]:
    if not edges:
        return {sink}
    from scipy.sparse import csgraph, csr_array  # This takes as long as importing all of zymase.

    weights = np.array(list(edges.values()), np.float64)
    scale = min(1024, _UNCUTTABLE / 4 / max(weights[np.isfinite(weights)].sum(), 1))
    capacities = np.ceil(weights * scale).clip(max=_UNCUTTABLE).astype(np.int32)
    tails, heads = np.array(list(edges), np.int32).T
    graph = csr_array((capacities, (tails, heads)), shape=(sink + 1, sink + 1))
    unsaturated = (graph - csgraph.maximum_flow(graph, source, sink).flow) > 0
    return set(csgraph.breadth_first_order(unsaturated.T, sink, return_predecessors=False).tolist())


def require_tensors(op: Op, values: Sequence[Value]) -> None:
    """Refuse to store, or to differentiate with respect to, a tuple or a token."""
    for value in values:
        if value.type.opaque:
            message = (
                f"the derivative of stablehlo.{op.name} would have to carry a {value.type}. "
                "Pass its tensors one by one."
            )
            raise located(UnsupportedError(message), op.line)
