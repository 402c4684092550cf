"""Contractions, convolutions and triangular solves. An unbatched operand is never repeated."""

from zymase import hlo
from zymase.hlo import DotDims, Op, TensorType, Value
from zymase.passes.batching.lanes import (
    copy_batched,
    copy_expanded,
    fold,
    folded_type,
    is_batched,
    shifted,
    unfold,
    which_batched,
)
from zymase.passes.batching.registry import rule


@rule("dot_general")
def _dot_general(op: Op, inputs: list[Value], size: int) -> list[Value]:
    lhs, rhs = which_batched(inputs, op.inputs)
    lhs_batch, rhs_batch, lhs_contracting, rhs_contracting = op.attrs["dot_dimension_numbers"]
    if lhs:
        lhs_batch, lhs_contracting = shifted(lhs_batch), shifted(lhs_contracting)
    if rhs:
        rhs_batch, rhs_contracting = shifted(rhs_batch), shifted(rhs_contracting)
    if lhs and rhs:
        dims = DotDims((0, *lhs_batch), (0, *rhs_batch), lhs_contracting, rhs_contracting)
        return copy_batched(op, inputs, size, dot_dimension_numbers=dims)
    # The lanes are the first free axis of the operand that has them.
    axis = len(lhs_batch) if lhs else inputs[0].ndim - len(lhs_contracting)
    shape = op.result.shape
    tensor = TensorType((*shape[:axis], size, *shape[axis:]), op.result.dtype)
    dims = DotDims(lhs_batch, rhs_batch, lhs_contracting, rhs_contracting)
    product = hlo.copy(op, inputs, [tensor], dot_dimension_numbers=dims).result
    return [hlo.move_axis(product, axis, 0)]


@rule("convolution")
def _convolution(op: Op, inputs: list[Value], size: int) -> list[Value]:
    (lhs, rhs), dims = inputs, op.attrs["dimension_numbers"]
    batched_lhs, batched_rhs = which_batched(inputs, op.inputs)
    feature_groups, batch_groups = op.attrs["feature_group_count"], op.attrs["batch_group_count"]
    axis, groups, changed = dims.output_feature_dimension, 1, {}
    if not batched_rhs:  # More images.
        lhs = fold(lhs, dims.input_batch_dimension, batch_groups)
        axis = dims.output_batch_dimension
    elif not batched_lhs:  # More kernels in each group.
        groups = feature_groups * batch_groups
    elif batch_groups > 1:  # More groups, of whichever kind the op has already.
        lhs = fold(lhs, dims.input_batch_dimension)
        changed = {"batch_group_count": batch_groups * size}
    else:
        lhs = fold(lhs, dims.input_feature_dimension)
        changed = {"feature_group_count": feature_groups * size}
    if batched_rhs:
        rhs = fold(rhs, dims.kernel_output_feature_dimension, groups)
    result = hlo.copy(op, [lhs, rhs], [folded_type(op.result, axis, size)], **changed).result
    return [unfold(result, axis, size, groups)]


@rule("triangular_solve")
def _triangular_solve(op: Op, inputs: list[Value], size: int) -> list[Value] | None:
    a, b = inputs
    if is_batched(a, op.inputs[0]):
        return copy_expanded(op, inputs, size)
    axis = a.ndim - (1 if op.attrs["left_side"] else 2)  # More right-hand sides.
    solved = hlo.copy(op, [a, fold(b, axis)], [folded_type(op.result, axis, size)]).result
    return [unfold(solved, axis, size)]
