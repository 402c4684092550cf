"""Finds a maximum that only keeps `exp` from overflowing, as in a softmax or a log-sum-exp.

Nothing that follows depends on it but for rounding, so the terms that it would add to a derivative
cancel. They cost several passes over the array.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from zymase import hlo
from zymase.hlo import Block, Op, Shape, Value, long_axes


class _Shift(NamedTuple):
    """What adding `d` to the maximum does to a value: `+ rate * d`, or `* exp(rate * d)`."""

    rate: Fraction
    is_factor: bool
    axes: Shape
    """Where the maximum's axes lie in the value, but for those of length 1."""


def cancels(value: Value) -> bool:
    """Whether the results of the value's block are the same, in real numbers, whatever it holds."""
    block = value.block
    readers = _readers(block)
    shifts = {value: _Shift(Fraction(1), False, tuple(long_axes(value.shape)))}
    pending = list(readers[value])
    while pending:
        op = block.ops[heapq.heappop(pending)]
        if len(op.results) != 1 or not hlo.is_float(op.result.dtype):
            return False
        shift = _through(op, shifts)
        if shift is None:
            return False
        if shift.rate and op.result not in shifts:
            shifts[op.result] = shift
            for reader in readers[op.result]:
                heapq.heappush(pending, reader)
    return hlo.is_float(value.dtype) and shifts.keys().isdisjoint(block.results)


@hlo.once_per_block
def _readers(block: Block) -> defaultdict[Value, list[int]]:
    readers = defaultdict(list)
    for position, op in enumerate(block.ops):
        for x in op.inputs:
            readers[x].append(position)
    return readers


def _through(op: Op, shifts: Mapping[Value, _Shift]) -> _Shift | None:
    """The shift of the op's result, or None if it changes in some other way."""
    shift, *others = (shifts[x] for x in op.inputs if x in shifts)
    if any(other[1:] != shift[1:] for other in others):
        return None
    rates = [shifts[x].rate if x in shifts else 0 for x in op.operands]
    match op.kind, shift.is_factor:
        case ("add", False) | ("multiply", True):
            return shift._replace(rate=Fraction(sum(rates)))
        case ("subtract", False) | ("divide", True):
            return shift._replace(rate=Fraction(rates[0] - rates[1]))
        case "multiply" | "divide", False:
            factor = op.operands[1].splat
            if factor is None or not factor or not math.isfinite(factor):
                return None
            power = 1 if op.kind == "multiply" else -1
            return shift._replace(rate=shift.rate * Fraction(float(factor)) ** power)
        case "negate", False:
            return shift._replace(rate=-shift.rate)
        case ("exponential", False) | ("log", True):
            return shift._replace(is_factor=not shift.is_factor)
        case "convert", _:
            return shift
    places = _places(op, shift.is_factor)
    if places is None or not places.keys() >= set(shift.axes):
        return None
    return shift._replace(axes=tuple(places[axis] for axis in shift.axes))


def _places(op: Op, is_factor: bool) -> dict[int, int] | None:
    """Where the axes of the operand go, if the op moves elements or sums those with one factor."""
    if op.kind == "broadcast_in_dim":
        return dict(enumerate(op.attrs["broadcast_dimensions"]))
    if op.kind == "transpose":
        return {axis: place for place, axis in enumerate(op.attrs["permutation"])}
    if op.kind == "reshape":
        return hlo.kept_axes(op.operands[0].shape, op.result.shape)
    is_sum = op.kind == "reduce" and hlo.combiner_of(op.regions[0]) == "add"
    if is_sum and is_factor and op.operands[1].splat == 0 and len(op.inputs) == 2:
        kept = hlo.other_axes(op.operands[0].ndim, op.attrs["dimensions"])
        return {axis: place for place, axis in enumerate(kept)}
    return None
