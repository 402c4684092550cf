"""Loops and branches.

Where lanes disagree on what to run, all of them run it and the results are selected. A lane that
has no business there repeats work that the unbatched program really does, on another lane's
inputs or on its own earlier ones. So it cannot fail a check, spin in an inner loop or put a NaN
into a derivative. Only work that cannot be repeated, such as a callback, runs lane by lane.

Which carries of a loop are batched is a fixpoint, since a step can spread the lanes from one carry
to another. If they reach the condition, the loop runs until its last lane is done.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress

from zymase import hlo
from zymase.analysis.loops import carried_marks, variant_carries
from zymase.hlo import Block, Op, Region, Value
from zymase.passes.batching.driver import batch_block
from zymase.passes.batching.lanes import (
    batched_type,
    expand,
    expand_all,
    is_batched,
    per_lane,
    which_batched,
)
from zymase.passes.batching.registry import reached_in, rule
from zymase.passes.batching.rules.calls import ELEMENTWISE_COMPOSITES

# These may run on any input: they end, and a zero cotangent stays zero through them.
_HARMLESS = (
    hlo.ELEMENTWISE
    | ELEMENTWISE_COMPOSITES
    | {
        *("broadcast_in_dim", "concatenate", "constant", "dynamic_slice", "dynamic_update_slice"),
        *("func.call", "gather", "iota", "pad", "reshape", "reverse", "slice", "transpose"),
    }
)


def _is_repeatable(op: Op) -> bool:
    return not any(
        inner.name == "rng"
        or (inner.has_effect and not (inner.regions or inner.callee or inner.kind == hlo.CHECK))
        for inner in op.walk()
    )


def _select(lanes: Value, chosen: Sequence[Value], others: Sequence[Value]) -> list[Value]:
    pairs = zip(chosen, others, strict=True)
    return [hlo.select(per_lane(lanes, x.shape), x, other) for x, other in pairs]


def _with_stand_ins(lanes: Value, values: Sequence[Value], sources: Sequence[Value]) -> list[Value]:
    """The values, with every lane outside `lanes` holding those of the first lane inside."""
    (size,) = lanes.shape
    first = hlo.reduce_min(hlo.select(lanes, hlo.iota((size,), 0), size - 1), [0])

    def replaced(x: Value, source: Value) -> Value:
        stand_in = hlo.dynamic_index(hlo.stop_gradient(x) if hlo.is_inexact(x.dtype) else x, first)
        return _select(lanes, [x], [expand(stand_in, source, size)])[0]

    pairs = zip(values, sources, strict=True)
    return [replaced(x, source) if is_batched(x, source) else x for x, source in pairs]


def _expand_where(
    wanted: Sequence[bool], values: Sequence[Value], sources: Sequence[Value], size: int
) -> list[Value]:
    triples = zip(wanted, values, sources, strict=True)
    return [expand(x, source, size) if batched else x for batched, x, source in triples]


def _case_reach(op: Op, batched: Sequence[bool]) -> list[bool]:
    found = [reached_in(branch, op.captured_by(branch, batched)) for branch in op.regions]
    return [batched[0] or any(flags) for flags in zip(*found, strict=True)]


@rule("case", "if", reach=_case_reach)
def _case(op: Op, inputs: list[Value], size: int) -> list[Value] | None:
    if inputs[0].ndim:
        return _divergent_case(op, inputs, size) if _is_repeatable(op) else None
    wanted = _case_reach(op, which_batched(inputs, op.inputs))

    def branch(block: Block, captured: Sequence[Value]) -> list[Value]:
        return _expand_where(wanted, batch_block(block, captured, size), op.results, size)

    pairs = zip(wanted, op.results, strict=True)
    types = [batched_type(y, size) if batched else y.type for batched, y in pairs]
    return hlo.copy(op, inputs, types, branch).results


def _divergent_case(op: Op, inputs: list[Value], size: int) -> list[Value]:
    index, last = inputs[0], len(op.regions) - 1
    if op.name == "if":
        index = hlo.convert(~index, "int32")
    results: list[Value] = []
    for number, block in reversed(list(enumerate(op.regions))):
        lanes = hlo.eq(index, number) if number < last else (index < 0) | (index >= last)
        found = _branch(block, op.captured_by(block, inputs), lanes)
        results = _select(lanes, found, results) if number < last else found
    return results


def _branch(block: Block, captured: Sequence[Value], lanes: Value) -> list[Value]:
    """The branch's results, which are right in `lanes`."""
    (size,) = lanes.shape

    def run(inputs: Sequence[Value]) -> list[Value]:
        return expand_all(batch_block(block, inputs, size), block.results, size)

    if all(op.kind in _HARMLESS for op in block.walk()):
        return run(captured)
    types = [batched_type(result, size) for result in block.results]
    branches = [
        lambda: [hlo.zeros_like(tensor) for tensor in types],
        lambda: run(_with_stand_ins(lanes, captured, block.captures)),
    ]
    return hlo.case(hlo.reduce_any(lanes, [0]), branches, types)


def _while_reach(op: Op, batched: Sequence[bool]) -> list[bool]:
    carries, diverges = carried_marks(op, batched, reached_in)
    return [carry or diverges for carry in carries]


@rule("while", reach=_while_reach)
def _while(op: Op, inputs: list[Value], size: int) -> list[Value] | None:
    wanted, diverges = carried_marks(op, which_batched(inputs, op.inputs), reached_in)
    if diverges:
        return _divergent_while(op, inputs, size) if _is_repeatable(op) else None
    condition, body = op.regions

    def run(block: Block, *state: Value) -> list[Value]:
        results = batch_block(block, [*state, *op.captured_by(block, inputs)], size)
        return _expand_where(wanted, results, op.results, size) if block is body else results

    start = _expand_where(wanted, inputs[: len(wanted)], op.operands, size)
    types = [carry.type for carry in start]
    regions = [Region(types, functools.partial(run, block)) for block in (condition, body)]
    return hlo.emit("while", start, types, op.attrs, regions).results


def _divergent_while(op: Op, inputs: list[Value], size: int) -> list[Value]:
    """Runs until the last lane is done. One that is done repeats its last step, to the same end."""
    condition, body = op.regions
    changes = variant_carries(body)
    sources = list(compress(op.operands, changes))

    def replace_changing(values: Sequence[Value], state: Sequence[Value]) -> list[Value]:
        remaining = iter(state)
        return [next(remaining) if new else x for new, x in zip(changes, values, strict=False)]

    def run(block: Block, values: Sequence[Value], state: Sequence[Value]) -> list[Value]:
        arguments = replace_changing(values, state) + op.captured_by(block, values)
        return batch_block(block, arguments, size)

    def keeps_going(values: Sequence[Value], state: Sequence[Value]) -> Value:
        return hlo.broadcast_to(run(condition, values, state)[0], (size,))

    start = expand_all(list(compress(inputs, changes)), sources, size)
    enters = keeps_going(inputs, start)
    inner = _with_stand_ins(enters, inputs, op.inputs)

    def step(_: Value, *carries: Value) -> list[Value]:
        state = carries[: len(start)]
        reached = expand_all(list(compress(run(body, inner, state), changes)), sources, size)
        going = keeps_going(inner, reached)
        return [going, *_select(going, reached, state), *reached]

    carries = [enters, *expand_all(list(compress(inner, changes)), sources, size), *start]
    types = [carry.type for carry in carries]
    regions = [Region(types, lambda going, *_: [hlo.reduce_any(going, [0])]), Region(types, step)]
    final = hlo.emit("while", carries, types, op.attrs, regions).results[1 + len(start) :]
    return replace_changing(inputs, _select(enters, final, start))
