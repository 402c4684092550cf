"""The ufuncs of `scipy.special`. They are registered on first use, so zymase never imports it."""

import functools
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.hlo import Value
from zymase.hlo.composites import slopes
from zymase.hlo.composites import special as formulas
from zymase.hlo.composites.special import first_of, is_whole, times_log
from zymase.hlo.composites.stacking import surrogate
from zymase.numpy_ops.ufuncs.calls import kernel
from zymase.tracing import on_first_use, route_of
from zymase.tracing.arrays.annotations import DTypeArg

_ROOT_HALF = math.sqrt(0.5)


class _Special:
    """`scipy.special`, which takes a while to import."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("scipy.special"), name)


sc = _Special()


def _logit(p: Value) -> Value:
    middle = hlo.log_plus_one(2 * p - 1) - hlo.log_plus_one(1 - 2 * p)
    return hlo.select(hlo.abs_(p - 0.5) < 0.2, middle, hlo.log(p / (1 - p)))


def _log_expit(x: Value) -> Value:
    is_negative = x < 0
    rest = hlo.log_plus_one(hlo.exponential(hlo.select(is_negative, x, -x)))
    return hlo.select(is_negative, x - rest, -rest)


def _exprel(x: Value) -> Value:
    series = slopes.polynomial(x, [1 / math.factorial(k) for k in range(1, 23)])
    quotient = hlo.exponential_minus_one(x) / x
    return first_of((hlo.abs_(x) < 1, series), (hlo.eq(x, math.inf), x), otherwise=quotient)


def _log_ndtr(x: Value) -> Value:
    t = x * _ROOT_HALF
    tail = hlo.log(0.5 * formulas.erfcx(hlo.abs_(t))) - t * t
    return hlo.select(x < -1, tail, hlo.log_plus_one(-0.5 * hlo.chlo("erfc", t)))


def _is_pole(x: Value) -> Value:
    return (x <= 0) & is_whole(x)


def _rgamma(x: Value) -> Value:
    is_reflected = x < 0.5
    gamma = formulas.gamma(hlo.select(is_reflected, 1 - x, x))
    is_zero = _is_pole(x) & ~hlo.is_finite(gamma)
    reflected = hlo.select(is_zero, 0, gamma * formulas.sin_pi(x) / math.pi)
    return hlo.select(is_reflected, reflected, 1 / gamma)


def _digamma(x: Value) -> Value:
    edges = (hlo.eq(x, 0), -1 / x), (hlo.eq(x, math.inf), x)
    return first_of(*edges, otherwise=hlo.chlo("digamma", x))


def _signed_log_beta(a: Value, b: Value) -> tuple[Value, Value]:
    # At a pole of one gamma and of that of the sum, beta is the finite limit.
    is_limit = is_whole(a) & is_whole(b) & (a + b <= 0) & ((a > 0) | (b > 0))
    positive = hlo.select(a > 0, a, b)
    p, q = hlo.select(is_limit, 1 - a - b, a), hlo.select(is_limit, positive, b)
    is_infinite = _is_pole(p) | _is_pole(q)
    sign = first_of(
        (is_infinite | _is_pole(p + q), 1),
        (is_limit, formulas.alternation(positive)),
        otherwise=formulas.gammasgn(p) * formulas.gammasgn(q) * formulas.gammasgn(p + q),
    )
    vanishes = (a > 0) & (b > 0) & hlo.eq(a + b, math.inf)
    logarithm = formulas.betaln(p, q)
    return sign, first_of((is_infinite, math.inf), (vanishes, -math.inf), otherwise=logarithm)


def _beta(a: Value, b: Value) -> Value:
    sign, logarithm = _signed_log_beta(a, b)
    return sign * hlo.exponential(logarithm)


def _binom(n: Value, k: Value) -> Value:
    k = hlo.select((k < -0.5) & (n > -1), n - k, k)
    is_reflected = (k > n + 0.5) & (n > -1)  # At these zeros the other form has no slope.
    beta = _beta(hlo.select(is_reflected, k - n, 1 + n - k), 1 + hlo.select(is_reflected, n, k))
    whole = hlo.round_nearest_even(k)
    sine = formulas.alternation(whole) * formulas.sin_pi(k - whole - n)
    smooth = hlo.select(is_reflected, beta * sine / math.pi, 1 / ((n + 1) * beta))
    is_count = is_whole(n) & is_whole(k) & (smooth < 1e12)
    rising = hlo.exponential(formulas.log_pochhammer(1 + n - k, k) - hlo.chlo("lgamma", 1 + k))
    equal = hlo.select(is_reflected | (n <= -1) | (k < -0.5), smooth, rising)
    rounded = surrogate(hlo.select(is_count, hlo.round_nearest_even(smooth), smooth), equal)
    return hlo.select(_is_pole(n + 1), math.nan, rounded)


def _pseudo_huber(delta: Value, r: Value) -> Value:
    smooth = formulas.pseudo_huber(delta, r)
    is_zero = hlo.eq(delta, 0) | (hlo.eq(r, 0) & ~hlo.is_finite(delta))
    return first_of((delta < 0, math.inf), (is_zero, 0), otherwise=smooth)


def _rel_entr(x: Value, y: Value) -> Value:
    ratio = x / y
    logarithm = first_of(
        ((ratio > 0.5) & (ratio < 2), hlo.log_plus_one((x - y) / y)),
        ((ratio > 0) & hlo.is_finite(ratio), hlo.log(ratio)),
        otherwise=hlo.log(x) - hlo.log(y),
    )
    return first_of(
        (hlo.is_nan(x) | hlo.is_nan(y), math.nan),
        (hlo.eq(x, 0) & (y >= 0), 0),
        ((x <= 0) | (y <= 0), math.inf),
        otherwise=x * logarithm,
    )


def _kl_div(x: Value, y: Value) -> Value:
    entropy = _rel_entr(x, y)
    return hlo.select((x < 0) | (y <= 0), entropy, entropy + (y - x))


def _bessel(order: int, scaled: bool) -> formulas.Formula:
    return functools.partial(slopes.bessel, order=order, derivative=0, scaled=scaled)


def _hurwitz_zeta(s: Value, q: Value) -> Value:
    return first_of(
        (s < 1, math.nan),
        (hlo.eq(s, 1) | _is_pole(q), math.inf),
        ((s > 1) & hlo.eq(q, math.inf), 0),
        otherwise=hlo.chlo("zeta", s, q),
    )


def _riemann_zeta(s: Value) -> Value:
    is_reflected = s < -0.01
    u = hlo.select(is_reflected, 1 - s, s)
    series = formulas.zeta_series(hlo.minimum(u, 200), hlo.full_like(s, 1))
    growth = hlo.select(
        u < 170,
        formulas.gamma(u) * hlo.power(2 * math.pi, -u),
        hlo.exponential(hlo.chlo("lgamma", u) - math.log(2 * math.pi) * u),
    )
    growth = hlo.select(is_whole(0.5 * s) & ~hlo.is_finite(growth), 0, growth)
    return hlo.select(is_reflected, 2 * formulas.sin_pi(0.5 * s) * growth * series, series)


def _huber(delta: Value, r: Value) -> Value:
    size = hlo.abs_(r)
    return first_of(
        (delta < 0, math.inf), (size <= delta, 0.5 * r * r), otherwise=delta * (size - 0.5 * delta)
    )


def _boxcox(logarithm: Value, power: Value) -> Value:
    plain = hlo.exponential_minus_one(power * logarithm) / power
    is_small = hlo.abs_(power * logarithm) < 1  # Here a derivative by the power would cancel.
    return first_of(
        (is_small, logarithm * _exprel(power * logarithm)),
        (hlo.eq(power, 0), logarithm),
        otherwise=plain,
    )


IN_OWN_PRECISION: dict[str, Callable[..., Value]] = {
    "entr": lambda x: hlo.select(x < 0, -math.inf, -formulas.xlogy(x, x)),
    "erf": functools.partial(hlo.chlo, "erf"),
    "expit": hlo.logistic,
    "expm1": hlo.exponential_minus_one,
    "gammasgn": formulas.gammasgn,
    "huber": _huber,
    "log1p": hlo.log_plus_one,
    "log_expit": _log_expit,
    "logit": _logit,
    "rel_entr": _rel_entr,
    "xlog1py": lambda x, y: times_log(x, hlo.log_plus_one(y), y),
    "xlogy": formulas.xlogy,
}
IN_DOUBLE_PRECISION: dict[str, Callable[..., Value]] = {
    "_riemann_zeta": _riemann_zeta,
    "_zeta": _hurwitz_zeta,
    "beta": _beta,
    "betainc": formulas.betainc,
    "betaln": lambda a, b: _signed_log_beta(a, b)[1],
    "binom": _binom,
    "boxcox": lambda x, power: _boxcox(hlo.log(x), power),
    "boxcox1p": lambda x, power: _boxcox(hlo.log_plus_one(x), power),
    "cbrt": hlo.cbrt,
    "erfc": functools.partial(hlo.chlo, "erfc"),
    "erfcinv": formulas.erfcinv,
    "erfcx": formulas.erfcx,
    "erfinv": formulas.erfinv,
    "exp10": lambda x: hlo.power(10, x),
    "exp2": lambda x: hlo.power(2, x),
    "exprel": _exprel,
    "gamma": formulas.gamma,
    "gammainc": formulas.gammainc,
    "gammaincc": formulas.gammaincc,
    "gammaln": formulas.gammaln,
    "i0": _bessel(0, False),
    "i0e": _bessel(0, True),
    "i1": _bessel(1, False),
    "i1e": _bessel(1, True),
    "kl_div": _kl_div,
    "log_ndtr": _log_ndtr,
    "loggamma": lambda x: hlo.select(x < 0, math.nan, formulas.gammaln(x)),
    "ndtr": lambda x: 0.5 * hlo.chlo("erfc", -_ROOT_HALF * x),
    "ndtri": lambda p: -math.sqrt(2) * formulas.erfcinv(2 * p),
    "pseudo_huber": _pseudo_huber,
    "psi": _digamma,
    "rgamma": _rgamma,
}


def refuse_complex(*operands: Value) -> None:
    if any(hlo.is_complex(x.dtype) for x in operands):
        raise UnsupportedError(
            "this function of scipy.special takes no complex traced values. "
            "Pass real ones, or run it with zymase.callback."
        )


def _on_reals(formula: formulas.Formula, dtype: DTypeArg, *operands: Value) -> Value:
    refuse_complex(*operands)
    return formula(*(hlo.convert(x, dtype or x.dtype) for x in operands))


@on_first_use
def _register(_: object) -> None:
    scipy = sys.modules.get("scipy.special")
    if scipy is not None and route_of(scipy._ufuncs.erf).implementation is None:
        for table, dtype in ((IN_OWN_PRECISION, None), (IN_DOUBLE_PRECISION, np.float64)):
            for name, formula in table.items():
                kernel(getattr(scipy._ufuncs, name))(functools.partial(_on_reals, formula, dtype))
