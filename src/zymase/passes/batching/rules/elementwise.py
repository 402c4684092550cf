"""Ops that treat every element alike, or all their leading axes alike."""

from zymase import hlo
from zymase.hlo import ELEMENTWISE, Op, Value
from zymase.passes.batching.lanes import copy_batched, copy_expanded, is_batched, per_lane
from zymase.passes.batching.registry import rule


@rule(*ELEMENTWISE)
def _elementwise(op: Op, inputs: list[Value], size: int) -> list[Value]:
    shape = (size, *op.result.shape)
    # The predicate of `select` and the bounds of `clamp` may be scalars.
    operands = [
        per_lane(x, shape) if is_batched(x, source) and x.ndim == 1 else hlo.broadcast_to(x, shape)
        for x, source in zip(inputs, op.inputs, strict=True)
    ]
    return copy_batched(op, operands, size)


rule("bitcast_convert", "cholesky", "chlo.top_k", "fft", hlo.CHECK)(copy_expanded)


@rule("map")
def _map(op: Op, inputs: list[Value], size: int) -> list[Value] | None:
    return copy_expanded(op, inputs, size, dimensions=tuple(range(op.result.ndim + 1)))


@rule("optimization_barrier", reach=lambda op, batched: batched)
def _optimization_barrier(op: Op, inputs: list[Value], size: int) -> list[Value]:
    return hlo.optimization_barrier(*inputs)
