"""Finds the element that each window selects. Derivatives and lowering share this."""

from __future__ import annotations

import math
from collections.abc import Sequence

from zymase import hlo
from zymase.hlo import WINDOW_KEYS, Combine, Op, ScatterDims, Value


def window_argmax(op: Op, x: Value, keeps: Combine) -> Value:
    """The flat index in `x` of the choice of each of the op's windows, or -1 if it is empty.

    `keeps(earlier, later)` says whether the earlier of two elements wins.
    """

    def choose(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        wins = hlo.select(i < j, keeps(a, b), ~keeps(b, a))  # XLA visits a window in any order.
        keep = (j < 0) | ((i >= 0) & wins)
        return [hlo.select(keep, a, b), hlo.select(keep, i, j)]

    window = {key: op.attrs[key] for key in WINDOW_KEYS if key in op.attrs}
    return hlo.reduce_window([x, flat_indices(x.shape)], [0, -1], choose, **window)[1]


def flat_indices(shape: hlo.Shape) -> Value:
    return hlo.reshape(hlo.iota((math.prod(shape),), 0), shape)


def region_as_function(op: Op, index: int, inputs: Sequence[Value]) -> Combine:
    region = op.regions[index]
    return lambda a, b: hlo.inline(region, [a, b, *op.captured_by(region, inputs)])[0]


def scatter_to_argmax(op: Op, inputs: Sequence[Value]) -> list[Value]:
    """What a `select_and_scatter` computes."""
    x = inputs[0]
    source, init = (hlo.convert(value, op.result.dtype) for value in inputs[1:3])
    result = hlo.broadcast_to(init, (x.size,))
    if x.size and source.size:
        select, scatter = (region_as_function(op, index, inputs) for index in (0, 1))
        dims = ScatterDims((), (0,), (), (), (0,), source.ndim)
        result = hlo.scatter(result, window_argmax(op, x, select), source, dims, scatter)
    return [hlo.reshape(result, x.shape)]
