"""Rules of StableHLO's elementwise ops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zymase import hlo
from zymase.hlo import Op, Operand, Value
from zymase.hlo.composites import slopes
from zymase.hlo.composites.matrices import not_finite
from zymase.passes.derivatives.declare import (
    Pole,
    elementwise,
    expands,
    forward_rule,
    linear,
    paired,
    pole,
    scale,
    unary_rule,
)
from zymase.passes.derivatives.registry import ZERO_DERIVATIVE
from zymase.passes.derivatives.sweeps import no_rule
from zymase.passes.derivatives.tangents import Mask, Tangents, dense, total

ZERO_DERIVATIVE.update(("ceil", "floor", "round_nearest_afz", "round_nearest_even"))


def _reciprocal(x: Value) -> Operand:
    """A number where it can be, since `scale` by a finite number is a plain product."""
    known = x.splat
    with np.errstate(all="ignore"):
        return 1 / x if known is None else x.dtype.type(1 / known)


def _power_by_base(x: Value, y: Value, z: Value) -> Operand | Pole:
    known = y.splat
    if known is None:
        return pole(scale(y, x ** (y - 1)), x)
    if known in (0, 1):
        return known  # type: ignore[no-any-return]
    partial: Value = known * (x if known == 2 else x ** (known - 1))
    return partial if known.real > 1 else pole(partial, x)


def _power_by_exponent(x: Value, y: Value, z: Value) -> Value:
    return scale(z, hlo.log(hlo.select(hlo.eq(x, 0), 1, x)), symmetric=True)


def _over_squares(top: Value, x: Value, y: Value) -> Pole:
    """`top / (x * x + y * y)`."""
    if hlo.is_complex(x.dtype):
        return Pole(top / (x * x + y * y))
    length = slopes.hypot(x, y)
    return Pole(top / length / length)


def _tanh_slope(x: Value, y: Value) -> Value:
    return (1 - y) * (1 + y) if hlo.is_complex(x.dtype) else slopes.sech_squared(x)


def _logistic_slope(x: Value, y: Value) -> Value:
    return y * (1 - y) if hlo.is_complex(x.dtype) else 0.25 * slopes.sech_squared(0.5 * x)


def _at_kink(length: Value, slope: Value, x: Value) -> Pole:
    return Pole(hlo.select(hlo.eq(length, 0), slopes.cusp(x), slope))


elementwise("add", lambda x, y, z: 1, lambda x, y, z: 1)
elementwise(
    "atan2", lambda y, x, z: _over_squares(x, x, y), lambda y, x, z: _over_squares(-y, x, y)
)
elementwise("cbrt", lambda x, y: pole(1 / (3 * y * y), x))
elementwise("cosine", lambda x, y: -hlo.sine(x))
elementwise("divide", lambda x, y, z: _reciprocal(y), lambda x, y, z: pole(-z / y, y))
elementwise("exp2", lambda x, y: np.log(2) * y)
elementwise("exponential", lambda x, y: y)
elementwise("exponential_minus_one", lambda x, y: hlo.exponential(x))
elementwise("fma", lambda a, b, c, y: b, lambda a, b, c, y: a, lambda a, b, c, y: 1)
elementwise("log", lambda x, y: pole(1 / x, x))
elementwise("log2", lambda x, y: pole(np.log2(np.e) / x, x))
elementwise("log_plus_one", lambda x, y: pole(1 / (1 + x), x))
elementwise("logistic", _logistic_slope)
elementwise("multiply", lambda x, y, z: y, lambda x, y, z: x)
elementwise("negate", lambda x, y: -1)
elementwise("power", _power_by_base, _power_by_exponent)
elementwise("remainder", lambda x, y, z: 1, lambda x, y, z: hlo.round_nearest_even((z - x) / y))
elementwise("rsqrt", lambda x, y: pole(-0.5 * y / x, x))
elementwise("sine", lambda x, y: hlo.cosine(x))
elementwise("sqrt", lambda x, y: pole(0.5 / y, x))
elementwise("subtract", lambda x, y, z: 1, lambda x, y, z: -1)
elementwise("tan", lambda x, y: 1 + y * y)
elementwise("tanh", _tanh_slope)

elementwise(slopes.CUSP, lambda x, y: Pole(hlo.full_like(x, np.nan)))
elementwise(
    slopes.COSINE,
    lambda x, y, z: Pole((sine := slopes.direction_cosine(y, x)) / slopes.hypot(x, y) * sine),
    lambda x, y, z: Pole(-z / slopes.hypot(x, y) * slopes.direction_cosine(y, x)),
)
elementwise(
    slopes.HYPOT,
    lambda x, y, z: _at_kink(z, slopes.direction_cosine(x, y), x),
    lambda x, y, z: _at_kink(z, slopes.direction_cosine(y, x), y),
)
elementwise(slopes.LORENTZIAN, lambda x, y: -2 * y * scale(y, x))
elementwise(slopes.ONE_MINUS_SQUARE, lambda x, y: -2 * x)
elementwise(slopes.ROOT, lambda x, y: _at_kink(y, 0.5 / y, x))
elementwise(slopes.SECH_SQUARED, lambda x, y: -2 * hlo.tanh(x) * y)


def _by_partial(op: Op, change: Value, t: Value) -> Value:
    """Where the tangent's zero has won, it wins against the partial's change too."""
    if len(op.operands) == 2:
        return scale(change, t, symmetric=True)
    return scale(hlo.select(op.operands[2] & not_finite(change), 0, change), t)


def _scale_forward(op: Op, tangents: Tangents) -> Tangents:
    (t, p, *_), (dt, dp, *_) = op.operands, tangents
    return [total(dt and scale(dt, p, **op.params), dp and _by_partial(op, dp, t))]


def _scale_reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
    (t, p, *dead), (ct,) = op.operands, dense(cotangents, op.results)
    return [
        scale(ct, hlo.conj(p), **op.params) if active[0] else None,
        _by_partial(op, ct, hlo.conj(t)) if active[1] else None,
        *[None] * len(dead),
    ]


paired(hlo.SCALE, _scale_forward, _scale_reverse)


def _extreme(kind: str, losing: str) -> None:
    """The winner gets it all and a tie splits it. The loser gets 0, even of an infinity."""

    def share(t: Value | None, own: Value, other: Value) -> Value | None:
        if t is None:
            return None
        kept = hlo.select(hlo.eq(own, other), 0.5 * t, t)
        return hlo.select(hlo.compare(own, other, losing), 0, kept)

    def forward(op: Op, tangents: Tangents) -> Tangents:
        x, y = op.operands
        return [total(share(tangents[0], x, y), share(tangents[1], y, x))]

    def reverse(op: Op, cotangents: Tangents, active: Mask) -> Tangents:
        (x, y), (ct,) = op.operands, cotangents
        return [share(ct if active[0] else None, x, y), share(ct if active[1] else None, y, x)]

    paired(kind, forward, reverse)


_extreme("maximum", "LT")
_extreme("minimum", "GT")


@expands("clamp")
def _clamp(op: Op, inputs: Sequence[Value]) -> list[Value]:
    low, x, high = inputs
    return [hlo.minimum(hlo.maximum(x, low), high)]


@unary_rule("abs")
def _abs(op: Op, x: Value, t: Value) -> Tangents:
    slope = hlo.conj(hlo.sign(x)) if hlo.is_complex(x.dtype) else hlo.stop_gradient(hlo.sign(x))
    return [hlo.convert(scale(t, slope, symmetric=True), op.result.dtype)]


@unary_rule("sign")
def _sign(op: Op, x: Value, t: Value) -> Tangents:
    """A complex sign turns with the angle of its operand."""
    if not hlo.is_complex(x.dtype):
        return [None]
    angle = hlo.imag(scale(t, 1 / hlo.select(hlo.eq(x, 0), 1, x)))
    return [scale(hlo.complex_(0, angle), op.result, symmetric=True)]


@linear("select")
def _select(op: Op, ct: Value, active: Mask) -> Tangents:
    pred = op.operands[0]
    return [
        None,
        hlo.select(pred, ct, 0) if active[1] else None,
        hlo.select(pred, 0, ct) if active[2] else None,
    ]


@linear("convert", "real")
def _convert(op: Op, ct: Value, active: Mask) -> Tangents:
    return [hlo.convert(ct, op.operands[0].dtype)]


@linear("imag")
def _imag(op: Op, ct: Value, active: Mask) -> Tangents:
    return [hlo.complex_(0, ct) if hlo.is_complex(op.operands[0].dtype) else None]


@linear("complex")
def _complex(op: Op, ct: Value, active: Mask) -> Tangents:
    return [hlo.real(ct), hlo.imag(ct)]


@linear("reduce_precision", "chlo.conj", hlo.SHARD)
def _own_adjoint(op: Op, ct: Value, active: Mask) -> Tangents:
    return hlo.copy(op, [ct]).results


@forward_rule("bitcast_convert")
def _bitcast_convert(op: Op, tangents: Tangents) -> Tangents:
    if op.operands[0].dtype != op.result.dtype:
        raise no_rule(op, "It reads one floating type's bits as another's. Use stop_gradient.")
    return tangents


def _behind_barrier(op: Op, derivatives: Tangents, *_: object) -> Tangents:
    held = iter(hlo.optimization_barrier(*(d for d in derivatives if d is not None)))
    return [None if d is None else next(held) for d in derivatives]


paired("optimization_barrier", _behind_barrier, _behind_barrier, lambda op, marks, _: marks)
