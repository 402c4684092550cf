"""Running reductions as one pass over the array, which is also how NumPy rounds them."""

from __future__ import annotations

import math

from zymase import hlo
from zymase.backends.target import FORMS, Target
from zymase.hlo import Op, Value
from zymase.hlo.composites.cumulative import COMBINERS, CUMULATIVE

_SHORTEST_AXIS = 32
"""Below this XLA's form is as fast, and fuses with its neighbours."""
_AT_ONCE = 8
"""Elements a step, where XLA passes the total from step to step through memory."""
_MANY = 2**14


@FORMS.on(CUMULATIVE, platform="cpu")
def _cumulative(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    (x,), attributes = inputs, op.params
    axis, (combine, _) = attributes["axis"], COMBINERS[attributes["combiner"]]
    length, width = x.shape[axis], math.prod(x.shape[axis + 1 :])
    if length < _SHORTEST_AXIS or x.size == 0:
        return None
    count = x.size // width
    rows = hlo.reshape(x, (count, width))

    def sweep(first: int, steps: int, each: int, state: list[Value]) -> list[Value]:
        def step(index: Value, total: Value, totals: Value) -> list[Value]:
            for offset in range(each):
                done = index + offset
                starts: list[Value | int] = [count - 1 - done if attributes["reverse"] else done, 0]
                row = hlo.dynamic_slice(rows, starts, (1, width))
                begins = hlo.eq(done if count == length else hlo.remainder(done, length), 0)
                total = hlo.select(begins, row, combine(total, row))
                totals = hlo.dynamic_update_slice(totals, total, starts)
            return [index + each, total, totals]

        start, stop = hlo.constant(first, hlo.INDEX), first + steps * each
        return hlo.while_(lambda i, *_: i < stop, step, [start, *state])[1:] if steps else state

    is_slow = width == 1 and count >= _MANY and target.jaxlib_version < (0, 12)
    each = _AT_ONCE if is_slow else 1
    steps, rest = divmod(count, each)
    state = sweep(0, steps, each, [hlo.full((1, width), 0, x.dtype), hlo.zeros_like(rows)])
    return [hlo.reshape(sweep(count - rest, rest, 1, state)[1], x.shape)]
