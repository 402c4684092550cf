"""Keeps XLA from rewriting floating-point arithmetic by the laws of real numbers.

Left alone it turns `x / 49` into `x * (1 / 49)`, `(x + 1e17) - 1e17` into `x`, `sqrt(x * x)` into
`abs(x)`, `log(exp(x))` into `x`, `abs(x) >= 0` into true and `x * (y > 0)` into a select. No
option stops that, and without its simplifier XLA crashes. So we hide what its patterns look for.
"""

import ml_dtypes
import numpy as np

from zymase import hlo
from zymase.analysis.constants import constant_values
from zymase.backends.target import WORKAROUNDS, Target
from zymase.hlo import Op, Value
from zymase.passes.simplify.algebra import is_zero


def _is_guarded(op: Op) -> bool:
    # `reduce_precision` alters some float8 values, and takes no complex ones.
    return hlo.is_float(op.result.dtype) and op.result.dtype.itemsize > 1


def _sealed(x: Value) -> Value:
    """`x`, behind an op that XLA's simplifier cannot see through and that compiles to nothing."""
    return hlo.emit("reduce_precision", [x], [x.type], _full_precision(x)).result


def _full_precision(x: Value) -> dict[str, int]:
    info = ml_dtypes.finfo(x.dtype)
    return {"exponent_bits": int(info.nexp), "mantissa_bits": int(info.nmant)}


def unsealed(result: Value) -> Value:
    """A module's result needs no seal, which PJRT counts as work when it picks a thread."""
    seal = result.made_by("reduce_precision")
    if seal and _is_guarded(seal) and seal.attrs == _full_precision(result):
        return seal.operands[0]
    return result


def _is_constant(x: Value) -> bool:
    return x in constant_values(x.block.function.body)


def _is_power_of_two(x: Value) -> bool:
    """Whether `x` is a constant that scales exactly, as does its reciprocal."""
    if x.splat is None or abs(np.frexp(float(x.splat))[0]) != 0.5:
        return False
    info = ml_dtypes.finfo(x.dtype)
    return bool(info.tiny <= 1 / abs(float(x.splat)) <= info.max)


@WORKAROUNDS.on("sqrt", platform="gpu")
def _wide_root(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """From jaxlib 0.12 no option makes narrow roots exact. A double's rounds to the right one."""
    (x,) = inputs
    if target.jaxlib_version < (0, 12) or not _is_guarded(op) or x.dtype == np.float64:
        return None
    return [_sealed(hlo.convert(_sealed(hlo.sqrt(hlo.convert(x, np.float64))), x.dtype))]


@WORKAROUNDS.on("abs", "convert", "exponential", "power", "rsqrt", "sqrt")
def _seal_result(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    if not _is_guarded(op) or (op.kind == "convert" and inputs[0].dtype != hlo.BOOL):
        return None
    return [_sealed(hlo.copy(op, inputs).result)]


@WORKAROUNDS.on("multiply")
def _multiply(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    x, y = op.operands
    regroups = x is y or any(_is_constant(v) or v.made_by("broadcast_in_dim") for v in (x, y))
    return [_sealed(hlo.multiply(*inputs))] if regroups and _is_guarded(op) else None


@WORKAROUNDS.on("divide")
def _divide(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    if not _is_guarded(op):
        return None
    x, y = inputs
    if x.splat != 1 and not _is_power_of_two(y):
        # XLA takes the reciprocal of any divisor that is constant or broadcast, even a sealed
        # one. This one varies as both operands do. Where their sum is NaN, so is their quotient.
        y = hlo.select(hlo.is_nan(x + y), np.nan, y)
    return [_sealed(x / y)]


@WORKAROUNDS.on("divide", "remainder", before=(0, 12, 1))
def _divide_integers(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """XLA kills the process when it folds a division by zero. These are its run-time results."""
    x, y = inputs
    if not hlo.is_integer(x.dtype) or y.splat:
        return None
    by_zero = hlo.eq(y, 0)
    result = hlo.copy(op, [x, hlo.select(by_zero, 1, y)]).result
    return [hlo.select(by_zero, x if op.kind == "remainder" else ~hlo.zeros_like(x), result)]


def _plus_zero(x: Value) -> Value:
    return hlo.select(hlo.eq(x, 0), 0, x)  # XLA would drop the sum, and leave -0.


@WORKAROUNDS.on("add")
def _add(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    if not _is_guarded(op) or not any(map(_is_constant, op.operands)):
        return None
    for x, zero in (inputs, inputs[::-1]):
        if is_zero(zero):
            return [_plus_zero(x)]
    return [_sealed(hlo.add(*inputs))]


@WORKAROUNDS.on("subtract")
def _subtract(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    if not _is_guarded(op):
        return None
    if is_zero(inputs[1], negative=True):
        return [_plus_zero(inputs[0])]
    # A fused multiply-add would subtract the unrounded product, so `a * b - a * b` would not
    # be 0. The code generator fuses only a product that has no other use.
    x, y = (
        hlo.select(hlo.is_nan(new), np.nan, new) if _is_rounded_product(old) else new
        for old, new in zip(op.operands, inputs, strict=True)
    )
    return [_sealed(x - y) if any(map(_is_constant, op.operands)) else x - y]


def _is_rounded_product(x: Value) -> bool:
    product = x.made_by("multiply")
    return product is not None and not any(map(_is_power_of_two, product.operands))


def _lexicographic(x: Value, y: Value, direction: str) -> Value:
    a, b = hlo.real(x), hlo.real(y)
    by_imaginary_part = hlo.compare(hlo.imag(x), hlo.imag(y), direction)
    return hlo.select(hlo.eq(a, b), by_imaginary_part, hlo.compare(a, b, direction))


@WORKAROUNDS.on("compare", "maximum", "minimum")
def _order_complex(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """XLA's extremes look at the real parts alone, and jaxlib 0.12 refuses the comparisons."""
    (x, y), direction = inputs, op.attrs.get("comparison_direction")
    if not hlo.is_complex(x.dtype) or direction in ("EQ", "NE"):
        return None
    if direction:
        return [_lexicographic(x, y, direction)]
    wins = _lexicographic(x, y, "GE" if op.kind == "maximum" else "LE")
    return [hlo.select(hlo.is_nan(x) | (wins & ~hlo.is_nan(y)), x, y)]


@WORKAROUNDS.on("tanh")
def _tanh(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """XLA's approximation reaches 1 too early."""
    (x,) = inputs
    if x.dtype not in (np.float32, np.float64):
        return None
    far = 1 - 2 / (_sealed(hlo.exponential(2 * hlo.abs_(x))) + 1)
    return [hlo.select(hlo.abs_(x) > 2, hlo.select(x < 0, -far, far), hlo.tanh(x))]


def hyperbolic(op: Op, inputs: list[Value], target: Target | None = None) -> list[Value] | None:
    """CHLO's formulas lose digits as the operand grows."""
    (x,) = inputs
    if x.dtype not in (np.float32, np.float64):
        return None
    seal = _sealed if target else lambda y: y
    root = seal(hlo.exponential(0.5 * x))  # Its square may overflow where half of that does not.
    rising, falling = seal(0.5 * root) * root, seal(0.5 / root) / root
    far = rising - falling if op.kind == "chlo.sinh" else rising + falling
    return [hlo.select(hlo.abs_(x) < 1, hlo.copy(op, inputs).result, far)]


WORKAROUNDS.on("chlo.sinh", "chlo.cosh")(hyperbolic)


@WORKAROUNDS.on("chlo.erf")
def _erf(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """XLA's approximation passes 1."""
    return [hlo.clamp(-1, hlo.chlo("erf", *inputs), 1)]


@WORKAROUNDS.on("log_plus_one", platform="cpu")
def _log_plus_one(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """XLA's approximation for small doubles is a hundred ulps off towards 0.41, where it ends."""
    (x,) = inputs
    if x.dtype != np.float64:
        return None
    return [hlo.select(hlo.abs_(x) < 0.25, hlo.log_plus_one(x), hlo.log(1 + x))]
