"""The three batch normalisation ops, as the specification spells them out."""

from collections.abc import Sequence

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.passes.derivatives.declare import expands
from zymase.passes.derivatives.rules.movement import wide_sum


def _spread(op: Op, per_feature: Value) -> Value:
    return hlo.broadcast_in_dim(per_feature, op.operands[0].shape, [op.attrs["feature_index"]])


def _sum(op: Op, x: Value) -> Value:
    return wide_sum(x, hlo.other_axes(x.ndim, [op.attrs["feature_index"]]))


def _mean(op: Op, x: Value) -> Value:
    summed = _sum(op, x)
    return summed / (x.size // max(summed.size, 1))


def _inverse_deviation(op: Op, variance: Value) -> Value:
    return hlo.rsqrt(variance + float(op.attrs["epsilon"]))


@expands("batch_norm_inference")
def _inference(op: Op, inputs: Sequence[Value]) -> list[Value]:
    x, scale, offset, mean, variance = inputs
    gain = scale * _inverse_deviation(op, variance)
    return [(x - _spread(op, mean)) * _spread(op, gain) + _spread(op, offset)]


@expands("batch_norm_training")
def _training(op: Op, inputs: Sequence[Value]) -> list[Value]:
    mean = _mean(op, inputs[0])
    centred = inputs[0] - _spread(op, mean)
    variance = _mean(op, centred * centred)
    return [*_inference(op, [*inputs, mean, variance]), mean, variance]


@expands("batch_norm_grad")
def _grad(op: Op, inputs: Sequence[Value]) -> list[Value]:
    x, scale, mean, variance, ct = inputs
    inverse = _inverse_deviation(op, variance)
    normal = (x - _spread(op, mean)) * _spread(op, inverse)
    projected = ct - _spread(op, _mean(op, ct)) - normal * _spread(op, _mean(op, ct * normal))
    return [projected * _spread(op, scale * inverse), _sum(op, ct * normal), _sum(op, ct)]
