"""Ops that move elements by static amounts."""

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.passes.batching.lanes import expand, expand_all, per_lane, shifted
from zymase.passes.batching.registry import rule


@rule("reshape")
def _reshape(op: Op, inputs: list[Value], size: int) -> list[Value]:
    return [hlo.reshape(inputs[0], (size, *op.result.shape))]


@rule("transpose")
def _transpose(op: Op, inputs: list[Value], size: int) -> list[Value]:
    return [hlo.transpose(inputs[0], (0, *shifted(op.attrs["permutation"])))]


@rule("broadcast_in_dim")
def _broadcast_in_dim(op: Op, inputs: list[Value], size: int) -> list[Value]:
    dimensions = (0, *shifted(op.attrs["broadcast_dimensions"]))
    return [hlo.broadcast_in_dim(inputs[0], (size, *op.result.shape), dimensions)]


@rule("reverse")
def _reverse(op: Op, inputs: list[Value], size: int) -> list[Value]:
    return [hlo.reverse(inputs[0], shifted(op.attrs["dimensions"]))]


@rule("slice")
def _slice(op: Op, inputs: list[Value], size: int) -> list[Value]:
    starts, limits, strides = (op.attrs[k] for k in hlo.SLICE_KEYS)
    return [hlo.slice_(inputs[0], (0, *starts), (size, *limits), (1, *strides))]


@rule("concatenate")
def _concatenate(op: Op, inputs: list[Value], size: int) -> list[Value]:
    return [hlo.concatenate(expand_all(inputs, op.inputs, size), op.attrs["dimension"] + 1)]


@rule("pad")
def _pad(op: Op, inputs: list[Value], size: int) -> list[Value]:
    x, fill = expand(inputs[0], op.inputs[0], size), inputs[1]
    widths = [(0, *op.attrs[key]) for key in hlo.PAD_KEYS]
    if fill.ndim == 0:
        return [hlo.pad(x, fill, *widths)]
    inside = hlo.pad(hlo.full(x.shape, True, hlo.BOOL), False, *widths)
    return [hlo.select(inside, hlo.pad(x, 0, *widths), per_lane(fill, inside.shape))]
