"""Other spellings of `dot_general`."""

import re
from collections.abc import Sequence

from zymase import hlo
from zymase.hlo import DotDims, Op, Value
from zymase.passes.normalize.table import PATTERNS, emit_as, refusal


@PATTERNS.on("dot")
def _dot(op: Op, inputs: list[Value]) -> list[Value]:
    dims = DotDims((), (), (inputs[0].ndim - 1,), (0,))
    return emit_as("dot_general", op, inputs, **op.attrs, dot_dimension_numbers=dims)


def _labels(op: Op) -> list[str]:
    """The labels of each operand and of the result, with an ellipsis written out as digits."""
    config = op.attrs["einsum_config"].replace(" ", "")
    terms, values = re.split(",|->", config), [*op.operands, op.result]
    labels = []
    for term, value in zip(terms, values, strict=False):
        hidden = range(value.ndim - len(term) + len("..."))
        labels.append(term.replace("...", "".join(str(n) for n in reversed(hidden))))
    if list(map(len, labels)) != [x.ndim for x in values] or len(terms) != len(values):
        raise refusal(op, f"has a configuration, {config!r}, that does not fit its operands")
    return labels


def _summed_to(x: Value, labels: str, wanted: str) -> tuple[Value, str]:
    """`x` with the diagonal taken of each repeated label, and summed over unwanted ones."""
    dropped = []
    for axis, label in enumerate(labels):
        first = labels.index(label)
        if first < axis:
            x = hlo.select(hlo.eq(hlo.iota(x.shape, first), hlo.iota(x.shape, axis)), x, 0)
        if first < axis or label not in wanted:
            dropped.append(axis)
    kept = "".join(labels[axis] for axis in hlo.other_axes(x.ndim, dropped))
    return hlo.reduce_sum(x, dropped), kept


def _axes(labels: Sequence[str], chosen: Sequence[str]) -> tuple[int, ...]:
    return tuple(labels.index(label) for label in chosen)


@PATTERNS.on("unary_einsum")
def _unary_einsum(op: Op, inputs: list[Value]) -> list[Value]:
    source, target = _labels(op)
    x, labels = _summed_to(hlo.convert(inputs[0], op.result.dtype), source, target)
    return [hlo.transpose(x, _axes(labels, target))]


@PATTERNS.on("einsum")
def _einsum(op: Op, inputs: list[Value]) -> list[Value]:
    left, right, target = _labels(op)
    lhs, left = _summed_to(hlo.convert(inputs[0], op.result.dtype), left, right + target)
    rhs, right = _summed_to(hlo.convert(inputs[1], op.result.dtype), right, left + target)
    batch = [label for label in left if label in right and label in target]
    summed = [label for label in left if label not in target]
    dims = DotDims(*(_axes(side, group) for group in (batch, summed) for side in (left, right)))
    labels = batch + [label for label in left + right if label not in batch + summed]
    return [hlo.transpose(hlo.dot_general(lhs, rhs, dims), _axes(labels, target))]


def _in_group(lhs: Value, sizes: Value, axes: Sequence[int]) -> Value:
    """`lhs` once for each group, zero outside it. `sizes` spans `axes`, the last being ragged."""
    shape, last = (sizes.shape[-1], *lhs.shape), sizes.ndim - 1
    sizes = hlo.convert(sizes, hlo.INDEX)
    (ends,) = hlo.reduce_window(
        [sizes],
        [0],
        lambda a, b: [a + b],
        window_dimensions=(1,) * last + (shape[0],),
        padding=((0, 0),) * last + ((shape[0] - 1, 0),),
    )
    placed = [*(axis + 1 for axis in axes[:last]), 0]
    start, end = (hlo.broadcast_in_dim(bound, shape, placed) for bound in (ends - sizes, ends))
    position = hlo.iota(shape, axes[-1] + 1)
    return hlo.select((start <= position) & (position < end), hlo.broadcast_to(lhs, shape), 0)


@PATTERNS.on("chlo.ragged_dot")
def _ragged_dot(op: Op, inputs: list[Value]) -> list[Value]:
    lhs, rhs = (hlo.convert(x, op.result.dtype) for x in inputs[:2])
    *plain, (ragged,), group = op.attrs["ragged_dot_dimension_numbers"]
    lhs_batch, rhs_batch, lhs_summed, rhs_summed = plain
    if ragged in lhs_batch:
        return [hlo.dot_general(lhs, rhs, DotDims(*plain))]
    alike = lhs_summed if ragged in lhs_summed else hlo.other_axes(lhs.ndim, lhs_batch, lhs_summed)
    grouped = _in_group(lhs, inputs[2], lhs_batch + alike[: alike.index(ragged) + 1])
    batch, summed = (tuple(axis + 1 for axis in axes) for axes in (lhs_batch, lhs_summed))
    if group:
        dims = DotDims(batch, rhs_batch, (0, *summed), group + rhs_summed)
        return [hlo.dot_general(grouped, rhs, dims)]
    product = hlo.dot_general(grouped, rhs, DotDims(batch, rhs_batch, summed, rhs_summed))
    return [hlo.move_axis(product, len(batch), 0)]
