"""Tells Shardy, XLA's partitioner, how arrays are split over a mesh of devices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from jaxlib.mlir import ir

from zymase.hlo.builder import Builder, copy, current_builder, emit, interpret
from zymase.hlo.graph import Block, Function, Op, Value
from zymase.hlo.types import Shape

Split: TypeAlias = tuple[tuple[int, ...], ...]
"""For an array's leading axes, the mesh axes that split each, by number and the slowest first."""

SHARD = "@zymase.shard"
"""The identity, with a wish for its result. It has the attributes `mesh` and `split`."""


def _sharding(mesh: Shape, split: Sequence[Shape | None], rank: int) -> ir.Attribute:
    axes = ", ".join(f'"axis{axis}"={size}' for axis, size in enumerate(mesh))
    parts = (
        "{?}" if by is None else "{" + ", ".join(f'"axis{axis}"' for axis in by) + "}"
        for by in (*split, *[()] * rank)[:rank]
    )
    text = f"#sdy.sharding<mesh<[{axes}]>, [{', '.join(parts)}]>"
    return ir.Attribute.parse(text, current_builder().context.ir)


def sharding_constraint(x: Value, mesh: Shape, split: Sequence[Shape | None]) -> Value:
    """An axis with None is left to the partitioner."""
    attrs = {"sharding": _sharding(mesh, split, x.ndim)}
    return emit("sdy.sharding_constraint", [x], [x.type], attrs).result


def partitioned(
    function: Function,
    mesh: Shape,
    args: Sequence[Split | None],
    results: Sequence[Split | None],
    arg_attrs: Sequence[Mapping[str, Any]],
) -> Function:
    """The function with these splits, and `arg_attrs`, in its signature. None leaves one open."""

    def marks(values: Sequence[Value], splits: Sequence[Split | None]) -> list[dict[str, Any]]:
        return [
            {} if split is None else {"sdy.sharding": _sharding(mesh, split, value.ndim)}
            for value, split in zip(values, splits, strict=True)
        ]

    with Builder() as builder:
        inputs = [builder.argument(tensor) for tensor in function.arg_types]
        outputs = _inline(function.body, inputs)
        merged = [{**a, **b} for a, b in zip(arg_attrs, marks(inputs, args), strict=True)]
        return builder.finish(outputs, merged, marks(outputs, results))


def _inline(block: Block, inputs: Sequence[Value]) -> list[Value]:
    return interpret(block, inputs, _visit)


def _visit(op: Op, inputs: list[Value]) -> list[Value]:
    """A call with an effect runs once, on the first device."""
    if op.name != "custom_call" or not op.has_effect:
        return copy(op, inputs, inliner=_inline).results
    each = ", ".join(["<mesh<[], device_ids=[0]>, []>"] * max(len(op.results), 1))
    first = ir.Attribute.parse(f"#sdy.sharding_per_value<[{each}]>", current_builder().context.ir)
    return copy(op, inputs, None, None, **{"sdy.sharding": first}).results
