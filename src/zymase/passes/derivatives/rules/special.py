"""Rules of CHLO's elementwise functions, and of our composites for special functions."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.hlo.composites import slopes, special
from zymase.hlo.composites.special import ERF_SLOPE
from zymase.passes.derivatives.declare import Pole, elementwise, expands, forward_rule, pole, scale
from zymase.passes.derivatives.sweeps import no_rule, push_forward
from zymase.passes.derivatives.tangents import Tangents, dense


def _asinh_slope(x: Value, y: Value) -> Value | Pole:
    if hlo.is_complex(x.dtype):
        return Pole(hlo.rsqrt(1 + x * x))
    return 1 / slopes.hypot(x, hlo.full_like(x, 1))


elementwise("chlo.acos", lambda x, y: Pole(-hlo.rsqrt(slopes.one_minus_square(x))))
elementwise("chlo.acosh", lambda x, y: Pole(hlo.rsqrt(x - 1) * hlo.rsqrt(x + 1)))
elementwise("chlo.asin", lambda x, y: Pole(hlo.rsqrt(slopes.one_minus_square(x))))
elementwise("chlo.asinh", _asinh_slope)
elementwise("chlo.atan", lambda x, y: slopes.lorentzian(x))
elementwise("chlo.atanh", lambda x, y: Pole(1 / slopes.one_minus_square(x)))
elementwise("chlo.cosh", lambda x, y: hlo.chlo("sinh", x))
elementwise("chlo.digamma", lambda x, y: pole(hlo.chlo("polygamma", 1, x), x))
elementwise("chlo.erf", lambda x, y: ERF_SLOPE * hlo.exponential(-x * x))
elementwise("chlo.erf_inv", lambda x, y: Pole(hlo.exponential(y * y) / ERF_SLOPE))
elementwise("chlo.erfc", lambda x, y: -ERF_SLOPE * hlo.exponential(-x * x))
elementwise("chlo.lgamma", lambda x, y: pole(hlo.chlo("digamma", x), x))
elementwise("chlo.next_after", lambda x, y, z: 1, None)
elementwise("chlo.sinh", lambda x, y: hlo.chlo("cosh", x))
elementwise("chlo.square", lambda x, y: 2 * x)
elementwise("chlo.tan", lambda x, y: 1 + y * y)


@expands("chlo._asin_acos_kernel")
def _asin_acos_kernel(op: Op, inputs: Sequence[Value]) -> list[Value]:
    (z,) = inputs
    cosine, angle = hlo.sqrt(1 - z) * hlo.sqrt(1 + z), hlo.chlo("asin", z)
    return [hlo.complex_(hlo.real(cosine), hlo.abs_(hlo.imag(angle)))]


@forward_rule("chlo.polygamma")
def _polygamma(op: Op, tangents: Tangents) -> Tangents:
    (n, x), (dn, dx) = op.operands, tangents
    if dn is not None or dx is None:
        raise no_rule(op, "Its order must be a whole number, so keep that constant.")
    return [scale(dx, pole(hlo.chlo("polygamma", n + 1, x), x))]


def _slope(series: Callable[..., Value], *operands: Value) -> Value:
    """The derivative of an elementwise `series` by its first operand."""
    dtype = operands[0].dtype
    wide = [hlo.convert(x, np.float32) if dtype.itemsize < 4 else x for x in operands]
    function = hlo.build(lambda *xs: [series(*xs)], [x.type for x in wide])
    seeds = [hlo.full_like(wide[0], 1), *[None] * (len(wide) - 1)]
    results, tangents = push_forward(function.body, wide, seeds)
    return hlo.convert(dense(tangents, results)[0], dtype)


def _bessel_slope(x: Value, y: Value, derivative: int, **which: object) -> Value:
    wide = hlo.convert(x, np.float32) if x.dtype.itemsize < 4 else x
    return hlo.convert(slopes.bessel(wide, derivative=derivative + 1, **which), x.dtype)


elementwise(slopes.BESSEL, _bessel_slope)
elementwise("chlo.bessel_i1e", functools.partial(_bessel_slope, derivative=0, order=1, scaled=True))
elementwise(
    "chlo.zeta",
    lambda s, q, y: _slope(special.zeta_series, s, q),
    lambda s, q, y: -s * hlo.chlo("zeta", s + 1, q),
)

elementwise(special.ERFINV, lambda x, y: Pole(hlo.exponential(y * y) / ERF_SLOPE))
elementwise(
    special.ERFCINV,
    lambda x, y: Pole(
        hlo.select((y > 1) & (x > 0), special.erfcx(y) / x, hlo.exponential(y * y)) / -ERF_SLOPE
    ),
)
elementwise(special.ERFCX, lambda x, y, order: special.erfcx_derivative(x, order=order + 1))
elementwise(
    special.LOG_POCHHAMMER,
    lambda a, b, y: pole(special.digamma_difference(a, b), a),
    lambda a, b, y: pole(hlo.chlo("digamma", a + b), a),
)
elementwise(
    special.PSEUDO_HUBER,
    lambda d, r, y: (gap := r * (r / (d + slopes.hypot(d, r)))) * (gap / slopes.hypot(d, r)),
    lambda d, r, y: d * slopes.direction_cosine(r, d),
)
elementwise(
    special.XLOGY,
    lambda x, y, z: pole(hlo.log(y), y),
    lambda x, y, z: pole(x / hlo.select(hlo.eq(x, 0) & hlo.eq(y, 0), 1, y), y),
)
elementwise(special.GAMMA, lambda x, y: pole(y * hlo.chlo("digamma", x), x))
for _upper, _kind in enumerate((special.GAMMAINC, special.GAMMAINCC)):
    _terms = functools.partial(special.gammainc_by_terms, upper=bool(_upper))
    elementwise(
        _kind,
        lambda a, x, y, terms=_terms: _slope(terms, a, x),
        lambda a, x, y, sign=1 - 2 * _upper: pole(sign * special.gamma_density(a, x), x),
    )
elementwise(
    special.BETAINC,
    lambda a, b, x, y: _slope(special.betainc_by_terms, a, b, x),
    lambda a, b, x, y: _slope(lambda b, a, x: special.betainc_by_terms(a, b, x), b, a, x),
    lambda a, b, x, y: Pole(special.beta_density(a, b, x)),
)
