"""Rules of `reduce`, of running reductions and of `map`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.hlo.composites.cumulative import COMBINERS, CUMULATIVE, cumulative
from zymase.passes.derivatives.declare import expands, linear, unary_rule, variants
from zymase.passes.derivatives.rules import folds
from zymase.passes.derivatives.rules.movement import wide_sum
from zymase.passes.derivatives.shifts import cancels
from zymase.passes.derivatives.tangents import Mask, Tangents


def combiner(op: Op) -> str | None:
    """The name of the one op that makes up the last region, if that captures nothing."""
    return None if op.regions[-1].captures else hlo.combiner_of(op.regions[-1])


def body_variant(op: Op) -> str:
    """How to differentiate a `reduce` or a `reduce_window`."""
    name, (x, init, *_) = combiner(op), op.operands
    if name not in ("add", "maximum", "minimum") or 0 in (x.size, op.result.size):
        return "any body"
    if name != "add" and op.result.dtype.itemsize == 1:  # It may have no infinity to start from.
        return "any body"
    if x.dtype != op.result.dtype or init.splat != COMBINERS[name][1](x.dtype):
        return "unusual start"
    return "add" if name == "add" else "extreme"


@variants("reduce")
def _reduce_variant(op: Op) -> str:
    if op.operands[0].size == op.results[0].size:
        return "one each"
    variant = body_variant(op)
    return "cancels" if variant == "extreme" and cancels(op.result) else variant


@expands("reduce: cancels")
def _held_constant(op: Op, inputs: Sequence[Value]) -> list[Value]:
    return [hlo.stop_gradient(hlo.copy(op, inputs).result)]


@expands("reduce: one each")
def _one_each(op: Op, inputs: Sequence[Value]) -> list[Value]:
    """As in XLA, the initial value then takes no part."""
    xs = folds.promoted(op, inputs[: len(op.results)])
    return [hlo.reshape(x, op.results[0].shape) for x in xs]


@expands("reduce: unusual start", "reduce_window: unusual start")
def _from_identity(op: Op, inputs: Sequence[Value]) -> list[Value]:
    combine, identity = COMBINERS[str(combiner(op))]
    x, init = (hlo.convert(value, op.result.dtype) for value in inputs)
    return [combine(init, hlo.copy(op, [x, hlo.full_like(init, identity(x.dtype))]).result)]


def _spread(op: Op, reduced: Value) -> Value:
    x = op.operands[0]
    return hlo.broadcast_in_dim(reduced, x.shape, hlo.other_axes(x.ndim, op.attrs["dimensions"]))


@linear("reduce: add")
def _sum(op: Op, ct: Value, active: Mask) -> Tangents:
    return [_spread(op, ct), None]


def attains(x: Value, extreme: Value) -> Value:
    return hlo.eq(x, extreme) | hlo.is_nan(x)


def tally(is_extreme: Value, like: Value) -> Value:
    """1 where `is_extreme` holds, in a dtype that counts them exactly."""
    return hlo.convert(
        is_extreme, np.float32 if like.dtype.itemsize < 4 else hlo.real_dtype(like.dtype)
    )


def shared(t: Value, count: Value) -> Value:
    return t * hlo.convert(1 / count, t.dtype)


@unary_rule("reduce: extreme")
def _extreme(op: Op, x: Value, t: Value) -> Tangents:
    axes = op.attrs["dimensions"]
    is_extreme = attains(x, _spread(op, op.result))
    count = hlo.reduce_sum(tally(is_extreme, x), axes)
    return [shared(wide_sum(hlo.select(is_extreme, t, 0), axes), count)]


def starts(op: Op, inputs: Sequence[Value]) -> list[Value]:
    """The initial values, in the results' shape and dtypes."""
    count = len(op.results)
    inits = folds.promoted(op, inputs[count : 2 * count])
    return [hlo.broadcast_to(init, op.results[0].shape) for init in inits]


@expands("reduce: any body")
def reduce_as_tree(op: Op, inputs: Sequence[Value]) -> Sequence[Value]:
    first, shape, axes = inputs[0], op.results[0].shape, sorted(op.attrs["dimensions"])
    if first.size == 0:
        return starts(op, inputs)
    order = (*axes, *hlo.other_axes(first.ndim, axes))
    rows = [
        hlo.reshape(hlo.transpose(x, order), (first.size // math.prod(shape), *shape))
        for x in folds.promoted(op, inputs[: len(op.results)])
    ]
    merge = folds.merge_of(op, inputs)
    return merge(starts(op, inputs), [hlo.reshape(y, shape) for y in folds.fold(merge, rows, 0)])


@expands("map")
def map_on_arrays(op: Op, inputs: Sequence[Value]) -> list[Value]:
    return folds.apply_body(op, inputs, inputs[: len(op.operands)])


@variants(CUMULATIVE)
def _cumulative_variant(op: Op) -> str:
    name = op.params["combiner"]
    return {"add": "add", "maximum": "extreme", "minimum": "extreme"}.get(name, "any body")


def _running(op: Op) -> tuple[hlo.Combine, int, bool]:
    return COMBINERS[op.params["combiner"]][0], op.params["axis"], op.params["reverse"]


@linear(f"{CUMULATIVE}: add")
def _running_sum(op: Op, ct: Value, active: Mask) -> Tangents:
    _, axis, reverse = _running(op)
    return [cumulative(ct, axis, "add", not reverse)]


@unary_rule(f"{CUMULATIVE}: extreme")
def _running_extreme(op: Op, x: Value, t: Value) -> Tangents:
    combine, axis, reverse = _running(op)

    def merge(left: folds.Elements, right: folds.Elements) -> list[Value]:
        """The extreme, then sums over the elements that attain it."""
        extreme = combine(left[0], right[0])
        left_wins, right_wins = attains(left[0], extreme), attains(right[0], extreme)
        return [extreme] + [
            hlo.select(left_wins, a, 0) + hlo.select(right_wins, b, 0)
            for a, b in zip(left[1:], right[1:], strict=True)
        ]

    ones = tally(hlo.full(x.shape, True, hlo.BOOL), x)
    _, summed, count = folds.running_fold(merge, [x, t, ones], axis, reverse)
    return [shared(summed, count)]


@expands(f"{CUMULATIVE}: any body")
def _running_fold(op: Op, inputs: Sequence[Value]) -> Sequence[Value]:
    combine, axis, reverse = _running(op)
    return folds.running_fold(lambda a, b: [combine(*a, *b)], inputs, axis, reverse)
