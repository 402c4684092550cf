"""Ops on axes of variable length. `zymase.padding` takes them out before XLA sees the module."""

from collections.abc import Sequence
from typing import Any

from zymase.hlo import dims
from zymase.hlo.attributes import ScatterDims
from zymase.hlo.builder import emit
from zymase.hlo.graph import Value
from zymase.hlo.ops.elementwise import full, iota, maximum, select
from zymase.hlo.ops.movement import pad, scatter, slice_
from zymase.hlo.types import INDEX, TensorType

NONZERO = "@zymase.nonzero"


def resize(x: Value, shape: Sequence[int]) -> Value:
    """`x` with each axis cut at its end, or extended by zeros."""
    added = [new - old for old, new in zip(x.shape, shape, strict=True)]
    if all(dims.highest(n) <= 0 for n in added):
        return slice_(x, [0] * x.ndim, shape)
    return pad(x, 0, [0] * x.ndim, added)


def nonzero(mask: Value, count: Any) -> Value:
    """The positions at which a vector is true. There are `count`, which must be variable."""
    attrs = {"call_target_name": NONZERO[1:]}
    return emit("custom_call", [mask], [TensorType((count,), INDEX)], attrs).result


def positions_by_rank(mask: Value, ranks: Value, length: int) -> Value:
    """The first `length` positions at which a vector is true, given the rank of each."""
    table, scattered = full((length,), 0, INDEX), ScatterDims((), (0,), (), (), (0,), 1)
    if length == 0 or mask.size == 0:
        return table
    return scatter(table, select(mask, ranks, -1), iota(mask.shape, 0), scattered, maximum)
