"""The running reductions that the code generator lacks, as one pass. NumPy rounds them so too."""

from __future__ import annotations

import math

from zymase import hlo
from zymase.backends.target import FORMS, Target
from zymase.hlo import Op, Value
from zymase.hlo.composites.cumulative import COMBINERS, CUMULATIVE

_SHORTEST_AXIS = 32
"""Below this XLA's form is as fast, and fuses with its neighbours."""


@FORMS.on(CUMULATIVE, platform="cpu")
def _cumulative(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    (x,), attributes = inputs, op.params
    axis, (combine, _) = attributes["axis"], COMBINERS[attributes["combiner"]]
    length, width = x.shape[axis], math.prod(x.shape[axis + 1 :])
    if length < _SHORTEST_AXIS or x.size == 0:
        return None
    count = x.size // width
    rows = hlo.reshape(x, (count, width))

    def step(done: Value, total: Value, totals: Value) -> list[Value]:
        starts: list[Value | int] = [count - 1 - done if attributes["reverse"] else done, 0]
        row = hlo.dynamic_slice(rows, starts, (1, width))
        begins = hlo.eq(done if count == length else hlo.remainder(done, length), 0)
        total = hlo.select(begins, row, combine(total, row))
        return [total, hlo.dynamic_update_slice(totals, total, starts)]

    _, totals = hlo.repeat(count, step, [hlo.full((1, width), 0, x.dtype), hlo.zeros_like(rows)])
    return [hlo.reshape(totals, x.shape)]
