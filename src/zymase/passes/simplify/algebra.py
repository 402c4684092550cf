"""Identities of elementwise ops and products that hold for every value, NaN and -0 too."""

import numpy as np

from zymase import hlo
from zymase.hlo import DType, Value
from zymase.passes.simplify.builder import Draft, pattern
from zymase.passes.simplify.folding import contents


def is_zero(x: Value, *, negative: bool = False) -> bool:
    """Whether `x` is a real splat of zeros. Only those of a float have a sign."""
    zero = x.splat
    if zero is None or zero != 0 or hlo.is_complex(x.dtype):
        return False
    return not hlo.is_float(x.dtype) or bool(np.signbit(zero)) == negative


def _both_orders(op: Draft) -> list[tuple[Value, Value]]:
    x, y = op.operands
    return [(x, y), (y, x)]


@pattern("add")
def _add(op: Draft) -> Value | None:
    for x, y in _both_orders(op):
        if is_zero(y, negative=True):  # Adding 0.0 turns -0.0 into 0.0.
            return x
        if hlo.is_integer(x.dtype) and y.splat is not None and (inner := x.made_by("add")):
            term, offset = inner.operands
            if offset.splat is not None:
                return term + (offset + y)
    return None


@pattern("subtract")
def _subtract(op: Draft) -> Value | None:
    x, y = op.operands
    return x if is_zero(y) else None


@pattern("multiply")
def _multiply(op: Draft) -> Value | None:
    for x, y in _both_orders(op):
        if y.splat == 1 and not hlo.is_complex(x.dtype):  # An infinite part would meet 0j.
            return x
        if y.splat == 0 and not hlo.is_inexact(x.dtype):
            return y
    return None


@pattern("divide")
def _divide(op: Draft) -> Value | None:
    x, y = op.operands
    return x if y.splat == 1 and not hlo.is_complex(x.dtype) else None


@pattern("divide")
def _divide_before_broadcasting(op: Draft) -> Value | None:
    """As in the derivative of `x / total`. XLA would divide once for each element."""
    x, y = op.operands
    if x.splat is None or (spread := y.made_by("broadcast_in_dim")) is None:
        return None
    quotient = hlo.full_like(spread.operands[0], x.splat) / spread.operands[0]
    return hlo.broadcast_in_dim(quotient, y.shape, spread.attrs["broadcast_dimensions"])


@pattern("and", "or")
def _logical(op: Draft) -> Value | None:
    for x, y in _both_orders(op):
        if x is y:
            return x
        if x.dtype == hlo.BOOL and y.splat is not None:
            return x if y.splat == (op.kind == "and") else y
    return None


@pattern("negate", "not")
def _involution(op: Draft) -> Value | None:
    inner = op.operands[0].made_by(op.kind)
    return inner.operands[0] if inner else None


@pattern("select")
def _select(op: Draft) -> Value | None:
    predicate, on_true, on_false = op.operands
    if predicate.splat is not None or on_true is on_false:
        return on_true if predicate.splat else on_false
    for side, choice in enumerate((on_true, on_false), 1):
        if (inner := choice.made_by("select")) and inner.operands[0] is predicate:
            operands = [*op.operands[:side], inner.operands[side], *op.operands[side + 1 :]]
            return hlo.select(*operands)
    negation = predicate.made_by("not")
    return hlo.select(negation.operands[0], on_false, on_true) if negation else None


@pattern("real", "imag")
def _part_of_complex(op: Draft) -> Value | None:
    whole = op.operands[0].made_by("complex")
    return whole.operands[op.kind == "imag"] if whole else None


@pattern("convert")
def _convert(op: Draft) -> Value | None:
    (x,) = op.operands
    if x.type == op.type:
        return x
    inner = x.made_by("convert")
    if inner and _widens(inner.operands[0].dtype, x.dtype):
        return hlo.convert(inner.operands[0], op.type.dtype)
    return None


def _widens(source: DType, dtype: DType) -> bool:
    # Across kinds, the next conversion would differ: an integer wraps where a float saturates.
    return source == hlo.BOOL or (source.kind == dtype.kind != "V" and np.can_cast(source, dtype))


@pattern(hlo.STOP_GRADIENT)
def _stop_gradient(op: Draft) -> Value | None:
    (x,) = op.operands
    return x if x.made_by("constant", hlo.STOP_GRADIENT) else None


@pattern(hlo.SCALE)
def _scale(op: Draft) -> Value | None:
    """With a finite constant for a factor, zero can meet no infinity but where it should win."""
    tangent, partial, *dead = op.operands
    if dead:
        return tangent * partial if dead[0].splat == 0 else None
    symmetric = op.attrs["composite_attributes"]["symmetric"]
    for factor, zero_wins in ((tangent, True), (partial, symmetric)):
        array = contents(factor)
        if array is None:
            continue
        if zero_wins and not array.any():
            return hlo.zeros_like(factor)
        if np.isfinite(array).all() and (array.all() or not zero_wins):
            return tangent * partial
    return None


@pattern("convolution")
def _pointwise(op: Draft) -> Value | None:
    """A window of one tap at every position is a matrix product, which has cheaper derivatives."""
    (images, kernel), attrs = op.operands, op.attrs
    steps = (*attrs["window_strides"], *attrs["lhs_dilation"], *kernel.shape[:-2])
    groups = attrs["feature_group_count"], attrs["batch_group_count"]
    is_plain = {*steps, *groups} == {1} and not any(map(any, attrs["padding"]))
    if not is_plain or attrs["dimension_numbers"] != hlo.ConvDims.channels_last(images.ndim - 2):
        return None
    if {x.dtype.name for x in (images, kernel, op.type)} not in ({"float32"}, {"float64"}):
        return None
    dims = hlo.DotDims((), (), (images.ndim - 1,), (0,))
    precision = {key: attrs[key] for key in attrs.keys() & {"precision_config"}}
    return hlo.dot_general(images, hlo.reshape(kernel, kernel.shape[-2:]), dims, **precision)


@pattern("dot_general")
def _dot_of_transpose(op: Draft) -> Value | None:
    dims = list(op.attrs["dot_dimension_numbers"])
    for side, operand in enumerate(op.operands):
        transpose = operand.made_by("transpose")
        # A transpose outside a loop is paid for once.
        if transpose is None or operand.block is not hlo.current_builder().block:
            continue
        order = transpose.attrs["permutation"]
        free = [order[axis] for axis in hlo.other_axes(operand.ndim, *dims[side::2])]
        if free == sorted(free):
            dims[side::2] = [tuple(order[axis] for axis in axes) for axes in dims[side::2]]
            operands = list(op.operands)
            operands[side] = transpose.operands[0]
            attrs = {**op.attrs, "dot_dimension_numbers": hlo.DotDims(*dims)}
            return hlo.emit("dot_general", operands, [op.type], attrs).result
    return None
