"""Factorisations, solves and special functions, for which the lanes are one more leading axis."""

from zymase.hlo import Op, Value
from zymase.hlo.composites import kernels, solves, special, spectral  # noqa: F401 (they fill STACKED)
from zymase.hlo.composites.stacking import STACKED
from zymase.passes.batching.driver import batch_block
from zymase.passes.batching.lanes import expand_all, fold, unfold, which_batched
from zymase.passes.batching.registry import rule


@rule(*STACKED)
def _stacked(op: Op, inputs: list[Value], size: int) -> list[Value]:
    build = STACKED[op.kind]
    if op.kind == solves.SOLVE and not any(which_batched(inputs[:-1], op.inputs[:-1])):
        columns = op.result.ndim - 1  # With one matrix, the lanes are more right-hand sides.
        (x,) = build(*inputs[:-1], fold(inputs[-1], columns), **op.params)
        return [unfold(x, columns, size)]
    return build(*expand_all(inputs, op.inputs, size), **op.params)


@rule(*kernels.MEANINGS)
def _foreign_call(op: Op, inputs: list[Value], size: int) -> list[Value]:
    return batch_block(kernels.meaning_of(op).body, inputs, size)
