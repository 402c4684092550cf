"""Ops that are short for a few core ones."""

from __future__ import annotations

import re

from zymase import hlo
from zymase.hlo import GatherDims, Op, Value
from zymase.passes.normalize.table import PATTERNS, emit_as

_BROADCASTING = {
    f"chlo.broadcast_{name.removeprefix('chlo.')}": name
    for name in (
        *("add", "and", "atan2", "compare", "complex", "divide", "maximum", "minimum", "multiply"),
        *("or", "power", "remainder", "select", "shift_left", "shift_right_arithmetic"),
        *("shift_right_logical", "subtract", "xor", "chlo.next_after", "chlo.polygamma"),
        "chlo.zeta",
    )
}


@PATTERNS.on(*_BROADCASTING)
def _broadcasting(op: Op, inputs: list[Value]) -> list[Value]:
    shape, attrs = op.result.shape, dict(op.attrs)
    dimensions = attrs.pop("broadcast_dimensions", None)
    operands = [
        hlo.broadcast_in_dim(x, shape, dimensions)
        if dimensions and x.ndim < len(shape)
        else hlo.broadcast_to(x, shape)
        for x in inputs
    ]
    # CHLO has enumerations of its own, which print as `#chlo<comparison_direction LT>`.
    words = {key: str(attrs[key])[:-1].split()[-1] for key in attrs if key.startswith("compar")}
    return emit_as(_BROADCASTING[op.name], op, operands, **words)


@PATTERNS.on("broadcast")
def _broadcast(op: Op, inputs: list[Value]) -> list[Value]:
    return [hlo.broadcast_to(inputs[0], op.result.shape)]


@PATTERNS.on("arith.constant", "chlo.constant", "sdy.constant")
def _constant(op: Op, inputs: list[Value]) -> list[Value]:
    return [hlo.constant(op.attrs["value"])]


@PATTERNS.on("chlo.constant_like")
def _constant_like(op: Op, inputs: list[Value]) -> list[Value]:
    value = op.attrs["value"]
    if parts := re.search(r"complex\.number<:\w+ (\S+), (\S+)>", str(value)):
        value = complex(*map(float, parts.groups()))
    # A number of a type that NumPy lacks, such as bf16, is still an MLIR attribute.
    return [hlo.full_like(op.result, getattr(value, "value", value))]


@PATTERNS.on("@mhlo.erf", "@mhlo.tan", "@mhlo.topk")
def _chlo_in_an_old_artifact(op: Op, inputs: list[Value]) -> list[Value]:
    if op.kind == "@mhlo.topk":
        return emit_as("chlo.top_k", op, inputs, k=op.results[0].shape[-1])
    return emit_as(op.kind.replace("@mhlo", "chlo"), op, inputs)


@PATTERNS.on("torch_index_select")
def _torch_index_select(op: Op, inputs: list[Value]) -> list[Value]:
    x, index = inputs
    axis, count = op.attrs["dim"] % x.ndim, op.attrs["batch_dims"]
    batch = tuple(range(count + index.ndim if count < 0 else count))
    from_index = range(axis, axis + index.ndim - len(batch))
    offsets = hlo.other_axes(op.result.ndim, batch, from_index)
    sizes = [1 if i == axis or i in batch else n for i, n in enumerate(x.shape)]
    dims = GatherDims(offsets, (axis,), batch, batch, (axis,), index.ndim)
    return [hlo.gather(x, index, dims, sizes)]


@PATTERNS.on("chlo.scan")
def _scan(op: Op, inputs: list[Value]) -> list[Value]:
    (body,), axis = op.regions, op.attrs["dimension"]
    pairs = zip(inputs, body.args, strict=False)
    scanned = [hlo.move_axis(x, axis, 0) for x, element in pairs if x.ndim > element.ndim]
    inits = inputs[len(scanned) : len(op.operands)]
    count = len(op.results) - len(inits)
    length = [*op.operands[: len(scanned)], *op.results][0].shape[axis]

    def step(done: Value, *state: Value) -> list[Value]:
        index = length - 1 - done if op.attrs.get("is_reverse") else done
        arguments = [*(hlo.dynamic_index(x, index) for x in scanned), *state[count:]]
        results = PATTERNS.inline(body, arguments + op.captured_by(body, inputs))
        return hlo.with_rows(state[:count], index, results[:count]) + results[count:]

    state = [hlo.blank_stack(y, length) for y in body.results[:count]] + inits
    if length:
        state = hlo.repeat(length, step, state)
    return [hlo.move_axis(stack, 0, axis) for stack in state[:count]] + state[count:]
