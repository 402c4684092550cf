"""Reductions, windows, sorts and batch normalisation."""

from typing import Any

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.hlo.composites.cumulative import CUMULATIVE, cumulative
from zymase.passes.batching.lanes import (
    copy_expanded,
    expand_all,
    fold,
    folded_type,
    shifted,
    unfold,
)
from zymase.passes.batching.registry import rule

_WINDOW_OF_ONE_LANE = {
    "window_dimensions": 1,
    "window_strides": 1,
    "base_dilations": 1,
    "window_dilations": 1,
    "padding": (0, 0),
}


@rule("reduce")
def _reduce(op: Op, inputs: list[Value], size: int) -> list[Value] | None:
    dimensions = shifted(op.attrs["dimensions"])
    return copy_expanded(op, inputs, size, len(op.results), dimensions=dimensions)


def _window(op: Op) -> dict[str, Any]:
    return {k: (first, *op.attrs[k]) for k, first in _WINDOW_OF_ONE_LANE.items() if k in op.attrs}


@rule("reduce_window")
def _reduce_window(op: Op, inputs: list[Value], size: int) -> list[Value] | None:
    return copy_expanded(op, inputs, size, len(op.results), **_window(op))


@rule("select_and_scatter")
def _select_and_scatter(op: Op, inputs: list[Value], size: int) -> list[Value] | None:
    return copy_expanded(op, inputs, size, 2, **_window(op))


@rule(CUMULATIVE)
def _cumulative(op: Op, inputs: list[Value], size: int) -> list[Value]:
    return [cumulative(inputs[0], **op.params | {"axis": op.params["axis"] + 1})]


@rule("sort")
def _sort(op: Op, inputs: list[Value], size: int) -> list[Value] | None:
    dimension = op.attrs.get("dimension", -1) % op.inputs[0].ndim
    return copy_expanded(op, inputs, size, dimension=dimension + 1)


@rule("batch_norm_grad", "batch_norm_inference", "batch_norm_training")
def _batch_norm(op: Op, inputs: list[Value], size: int) -> list[Value]:
    """Each lane's features become features of their own."""

    def features(source: Value) -> int:
        return op.attrs["feature_index"] if source.ndim > 1 else 0

    pairs = zip(expand_all(inputs, op.inputs, size), op.inputs, strict=True)
    operands = [fold(x, features(source)) for x, source in pairs]
    types = [folded_type(result, features(result), size) for result in op.results]
    return [unfold(y, features(y), size) for y in hlo.copy(op, operands, types).results]
