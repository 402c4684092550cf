"""Constants and elementwise ops. A Python number or a rank-0 value broadcasts by itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

from zymase.hlo.builder import emit
from zymase.hlo.dims import Dim, is_variable
from zymase.hlo.graph import Operand, Value
from zymase.hlo.types import (
    BOOL,
    INDEX,
    DType,
    Shape,
    TensorType,
    complex_dtype,
    is_complex,
    real_dtype,
)

_STABLEHLO = """
    abs add and atan2 cbrt ceil clamp compare complex convert cosine count_leading_zeros divide
    exponential exponential_minus_one floor imag is_finite log log_plus_one logistic maximum minimum
    multiply negate not or popcnt power real reduce_precision remainder round_nearest_afz
    round_nearest_even rsqrt select shift_left shift_right_arithmetic shift_right_logical sign sine
    sqrt subtract tan tanh xor exp2 fma log2
"""
_CHLO = """
    _asin_acos_kernel acos acosh asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv erfc
    is_inf is_neg_inf is_pos_inf lgamma mulhi next_after polygamma sinh square tan zeta
"""
ELEMENTWISE = frozenset(_STABLEHLO.split() + [f"chlo.{name}" for name in _CHLO.split()])
SIZE = "@zymase.size"
"""The op that gives a variable length as a number."""


def constant(contents: Any, dtype: Any = None) -> Value:
    """A constant with a copy of `contents`. One repeated element is stored once."""
    if type(contents) is Dim:
        attrs = {"call_target_name": SIZE[1:], "backend_config": repr(contents)}
        length = emit("custom_call", (), [TensorType((), INDEX)], attrs, host=contents).result
        return convert(length, dtype or INDEX)
    array = np.asarray(contents)
    compact = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    data = np.array(compact, dtype or array.dtype.newbyteorder("="), order="C")
    if data.size > 1:
        rows = data.reshape(-1, 1).view(f"u{min(data.itemsize, 8)}")
        if (rows[-1] == rows[0]).all() and (rows == rows[0]).all():
            data = data.flat[0]
    value = np.broadcast_to(data, array.shape)
    return emit("constant", (), [TensorType(value.shape, value.dtype)], {"value": value}).result


def full(shape: Shape, fill: Any, dtype: Any) -> Value:
    shape = tuple(shape)
    if type(fill) is Dim or isinstance(fill, Value):
        one = convert(fill if isinstance(fill, Value) else constant(fill), dtype)
        return _expand(one, shape, one.dtype)
    if is_variable(shape):
        return full(shape, full((), fill, dtype), dtype)
    with np.errstate(over="ignore"):
        scalar = np.array(fill, dtype)
    value = np.ndarray(shape, scalar.dtype, scalar, strides=(0,) * len(shape))
    return emit("constant", (), [TensorType(shape, value.dtype)], {"value": value}).result


def full_like(x: Value | TensorType, fill: Any) -> Value:
    return full(x.shape, fill, x.dtype)


def zeros_like(x: Value | TensorType) -> Value:
    return full(x.shape, 0, x.dtype)


def iota(shape: Shape, dimension: int, dtype: Any = np.int64) -> Value:
    tensor = TensorType(tuple(shape), np.dtype(dtype))
    return emit("iota", (), [tensor], {"iota_dimension": dimension}).result


def _expand(x: Operand, shape: Shape, dtype: DType) -> Value:
    if not isinstance(x, Value):
        return full(shape, x, dtype)
    if x.dtype != dtype or x.shape not in (shape, ()):
        raise AssertionError(f"expected {TensorType(shape, dtype)}, got {x.type}")
    if x.shape == shape:
        return x
    attrs = {"broadcast_dimensions": ()}
    return emit("broadcast_in_dim", [x], [TensorType(shape, dtype)], attrs).result


def _alike(*operands: Operand, shape: Shape = ()) -> list[Value]:
    values = [x for x in operands if isinstance(x, Value)]
    shape = shape or next((x.shape for x in values if x.shape), ())
    return [_expand(x, shape, values[0].dtype) for x in operands]


def _unary(name: str, result: Callable[[DType], DType] | None = None) -> Callable[[Value], Value]:
    def op(x: Value) -> Value:
        return emit(name, [x], [TensorType(x.shape, result(x.dtype)) if result else x.type]).result

    return op


def _binary(name: str) -> Callable[[Operand, Operand], Value]:
    def op(x: Operand, y: Operand) -> Value:
        operands = _alike(x, y)
        return emit(name, operands, [operands[0].type]).result

    return op


abs_ = _unary("abs", real_dtype)
cbrt = _unary("cbrt")
ceil = _unary("ceil")
cosine = _unary("cosine")
exponential = _unary("exponential")
exponential_minus_one = _unary("exponential_minus_one")
floor = _unary("floor")
imag = _unary("imag", real_dtype)
is_finite = _unary("is_finite", lambda _: BOOL)
log = _unary("log")
log_plus_one = _unary("log_plus_one")
logistic = _unary("logistic")
negate = _unary("negate")
not_ = _unary("not")
popcnt = _unary("popcnt")
real = _unary("real", real_dtype)
round_nearest_even = _unary("round_nearest_even")
rsqrt = _unary("rsqrt")
sign = _unary("sign")
sine = _unary("sine")
sqrt = _unary("sqrt")
tan = _unary("tan")
tanh = _unary("tanh")

add = _binary("add")
and_ = _binary("and")
atan2 = _binary("atan2")
divide = _binary("divide")
maximum = _binary("maximum")
minimum = _binary("minimum")
multiply = _binary("multiply")
or_ = _binary("or")
power = _binary("power")
remainder = _binary("remainder")
shift_left = _binary("shift_left")
shift_right_arithmetic = _binary("shift_right_arithmetic")
shift_right_logical = _binary("shift_right_logical")
subtract = _binary("subtract")
xor = _binary("xor")


def chlo(name: str, *operands: Operand) -> Value:
    """An elementwise CHLO op whose result has its operands' type: `chlo("erf", x)`."""
    values = _alike(*operands)
    return emit(f"chlo.{name}", values, [values[0].type]).result


def compare(x: Operand, y: Operand, direction: str, compare_type: str | None = None) -> Value:
    operands = _alike(x, y)
    attrs = {"comparison_direction": direction}
    if compare_type:
        attrs["compare_type"] = compare_type
    return emit("compare", operands, [TensorType(operands[0].shape, BOOL)], attrs).result


def eq(x: Operand, y: Operand) -> Value:
    return compare(x, y, "EQ")


def ne(x: Operand, y: Operand) -> Value:
    return compare(x, y, "NE")


def is_nan(x: Value) -> Value:
    return ne(x, x)


def select(pred: Value, on_true: Operand, on_false: Operand) -> Value:
    x, y = _alike(on_true, on_false, shape=pred.shape)
    return emit("select", [_expand(pred, x.shape, BOOL), x, y], [x.type]).result


def clamp(low: Operand, x: Value, high: Operand) -> Value:
    operands = _alike(low, x, high)
    return emit("clamp", operands, [operands[0].type]).result


def convert(x: Value, dtype: Any) -> Value:
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return ne(x, 0)
    if is_complex(x.dtype) and not is_complex(dtype):
        return convert(real(x), dtype)
    return emit("convert", [x], [TensorType(x.shape, dtype)]).result


def bitcast_convert(x: Value, dtype: Any) -> Value:
    """Reinterpret the bits. A narrower dtype adds a last axis, and a wider one takes it away."""
    dtype = np.dtype(dtype)
    old, new = x.dtype.itemsize, dtype.itemsize
    shape = x.shape if old == new else (*x.shape, old // new) if old > new else x.shape[:-1]
    return emit("bitcast_convert", [x], [TensorType(shape, dtype)]).result


def complex_(real_part: Operand, imaginary_part: Operand) -> Value:
    x, y = _alike(real_part, imaginary_part)
    return emit("complex", [x, y], [TensorType(x.shape, complex_dtype(x.dtype))]).result


def conj(x: Value) -> Value:
    return complex_(real(x), -imag(x)) if is_complex(x.dtype) else x


Value.__neg__, Value.__invert__, Value.__pow__ = negate, not_, power
Value.__and__, Value.__or__, Value.__xor__ = and_, or_, xor
Value.__add__, Value.__radd__ = add, lambda x, y: add(y, x)
Value.__sub__, Value.__rsub__ = subtract, lambda x, y: subtract(y, x)
Value.__mul__, Value.__rmul__ = multiply, lambda x, y: multiply(y, x)
Value.__truediv__, Value.__rtruediv__ = divide, lambda x, y: divide(y, x)
Value.__lt__, Value.__le__ = lambda x, y: compare(x, y, "LT"), lambda x, y: compare(x, y, "LE")
Value.__gt__, Value.__ge__ = lambda x, y: compare(x, y, "GT"), lambda x, y: compare(x, y, "GE")
