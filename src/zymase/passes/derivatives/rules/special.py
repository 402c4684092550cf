"""Rules of CHLO's elementwise functions, and of our composites for special functions."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.hlo.composites import special
from zymase.hlo.composites.special import ERF_SLOPE
from zymase.passes.derivatives.declare import elementwise, expands, forward_rule, scale
from zymase.passes.derivatives.sweeps import no_rule, push_forward
from zymase.passes.derivatives.tangents import Tangents, dense

elementwise("chlo.acos", lambda x, y: -hlo.rsqrt((1 - x) * (1 + x)))
elementwise("chlo.acosh", lambda x, y: hlo.rsqrt(x - 1) * hlo.rsqrt(x + 1))
elementwise("chlo.asin", lambda x, y: hlo.rsqrt((1 - x) * (1 + x)))
elementwise("chlo.asinh", lambda x, y: hlo.rsqrt(1 + x * x))
elementwise("chlo.atan", lambda x, y: 1 / (1 + x * x))
elementwise("chlo.atanh", lambda x, y: 1 / ((1 - x) * (1 + x)))
elementwise("chlo.cosh", lambda x, y: hlo.chlo("sinh", x))
elementwise("chlo.digamma", lambda x, y: hlo.chlo("polygamma", 1, x))
elementwise("chlo.erf", lambda x, y: ERF_SLOPE * hlo.exponential(-x * x))
elementwise("chlo.erf_inv", lambda x, y: hlo.exponential(y * y) / ERF_SLOPE)
elementwise("chlo.erfc", lambda x, y: -ERF_SLOPE * hlo.exponential(-x * x))
elementwise("chlo.lgamma", lambda x, y: hlo.chlo("digamma", x))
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
    return [scale(dx, hlo.chlo("polygamma", n + 1, x))]


def _slope(series: Callable[..., Value], *operands: Value) -> Value:
    """The derivative of an elementwise `series` by its first operand."""
    dtype = operands[0].dtype
    wide = [hlo.convert(x, np.float32) if dtype.itemsize < 4 else x for x in operands]
    function = hlo.build(lambda *xs: [series(*xs)], [x.type for x in wide])
    seeds = [hlo.full_like(wide[0], 1), *[None] * (len(wide) - 1)]
    results, tangents = push_forward(function.body, wide, seeds)
    return hlo.convert(dense(tangents, results)[0], dtype)


elementwise("chlo.bessel_i1e", lambda x, y: _slope(lambda x: special.scaled_bessel(1, x), x))
elementwise(
    "chlo.zeta",
    lambda s, q, y: _slope(special.zeta_series, s, q),
    lambda s, q, y: -s * hlo.chlo("zeta", s + 1, q),
)

elementwise(special.ERFINV, lambda x, y: hlo.exponential(y * y) / ERF_SLOPE)
elementwise(special.ERFCINV, lambda x, y: hlo.exponential(y * y) / -ERF_SLOPE)
elementwise(special.GAMMA, lambda x, y: y * hlo.chlo("digamma", x))
for _upper, _kind in enumerate((special.GAMMAINC, special.GAMMAINCC)):
    _terms = functools.partial(special.gammainc_by_terms, upper=bool(_upper))
    elementwise(
        _kind,
        lambda a, x, y, terms=_terms: _slope(terms, a, x),
        lambda a, x, y, sign=1 - 2 * _upper: sign * special.gamma_density(a, x),
    )
elementwise(
    special.BETAINC,
    lambda a, b, x, y: _slope(special.betainc_by_terms, a, b, x),
    lambda a, b, x, y: _slope(lambda b, a, x: special.betainc_by_terms(a, b, x), b, a, x),
    lambda a, b, x, y: special.beta_density(a, b, x),
)
