"""Compares elementwise functions and their first two derivatives with mpmath, over the whole range.

An error is counted in units of `eps * (|y| + the sum of |x dy/dx| over the arguments)`. That is an
ulp, or the function's own conditioning if it is worse.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy import special as sc
from scipy import stats

import zymase as zy
from zymase import nn

LIMIT = 20
EXCEPTIONS = {("t.logpdf", (1,)), ("t.logpdf", (1, 1)), ("zeta", (0, 1))}
"""In float64 these lose digits, as docs/derivatives.md says."""


class Case(NamedTuple):
    ours: Callable
    exact: Callable
    domains: tuple
    """For each argument, what draws its values. One that is `whole` is not differentiated."""


def spread(low, high, signs=(1,), centre=0):
    """Distances from `centre` between these powers of ten. Half of them are of ordinary size."""

    def draw(rng, dtype):
        far = np.log10(np.finfo(dtype).max) - 1
        bounds = (max(low, -far), min(high, far))
        if rng.random() < 0.5 and max(low, -2) < min(high, 1.5):
            bounds = (max(low, -2), min(high, 1.5))
        return centre + rng.choice(signs) * 10 ** rng.uniform(*bounds)

    return draw


def either(*draws):
    return lambda rng, dtype: draws[rng.integers(len(draws))](rng, dtype)


def whole(high):
    def count(rng, dtype):
        return np.floor(10 ** rng.uniform(-0.3, high))

    return count


BOTH = (1, -1)
REAL, POSITIVE = spread(-400, 400, BOTH), spread(-400, 400)
MODEST, ANGLE = spread(-400, 2.9, BOTH), spread(-400, 6, BOTH)
FRACTION = either(spread(-400, 0), spread(-15, 0, (-1,), 1))
UNIT = either(spread(-400, 0, BOTH), spread(-15, 0, (-1,), 1))
SHAPE, HUGE = spread(-2, 2), spread(-2, 12)


def _normal(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


def _sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def _log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def _log_gamma_density(x, a):
    return (a - 1) * mp.log(x) - x - mp.loggamma(a)


def _log_beta_density(x, a, b):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - _log_beta(a, b)


def _log_binomial(k, n, p):
    return _log_beta_density(p, k + 1, n + 1) - mp.log(n + k + 1)


def _log_student(x, df):
    return -_log_beta(0.5, df / 2) - mp.log(df) / 2 - (df + 1) / 2 * mp.log1p(x * x / df)


def _quantile(p):
    return mp.findroot(lambda x: mp.log(_normal(x) / p), sc.ndtri(float(p)), verify=False)


_TABLE = {
    "exp": (np.exp, mp.exp, MODEST),
    "exp2": (np.exp2, lambda x: 2**x, MODEST),
    "expm1": (np.expm1, mp.expm1, MODEST),
    "log": (np.log, mp.log, either(POSITIVE, spread(-15, -1, BOTH, 1))),
    "log2": (np.log2, lambda x: mp.log(x, 2), POSITIVE),
    "log10": (np.log10, mp.log10, POSITIVE),
    "log1p": (np.log1p, mp.log1p, either(POSITIVE, spread(-400, 0, (-1,)))),
    "sqrt": (np.sqrt, mp.sqrt, POSITIVE),
    "cbrt": (np.cbrt, mp.cbrt, POSITIVE),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, REAL),
    "divide": (np.divide, lambda x, y: x / y, REAL, REAL),
    "power": (np.power, mp.power, spread(-20, 20), spread(-9, 1.5, BOTH)),
    "hypot": (np.hypot, mp.hypot, REAL, REAL),
    "sin": (np.sin, mp.sin, ANGLE),
    "cos": (np.cos, mp.cos, ANGLE),
    "tan": (np.tan, mp.tan, ANGLE),
    "sinc": (np.sinc, mp.sincpi, spread(-400, 4, BOTH)),
    "arcsin": (np.arcsin, mp.asin, UNIT),
    "arccos": (np.arccos, mp.acos, UNIT),
    "arctan": (np.arctan, mp.atan, REAL),
    "arctan2": (np.arctan2, mp.atan2, REAL, REAL),
    "sinh": (np.sinh, mp.sinh, MODEST),
    "cosh": (np.cosh, mp.cosh, MODEST),
    "tanh": (np.tanh, mp.tanh, MODEST),
    "arcsinh": (np.arcsinh, mp.asinh, REAL),
    "arccosh": (np.arccosh, mp.acosh, spread(-15, 400, centre=1)),
    "arctanh": (np.arctanh, mp.atanh, UNIT),
    "logaddexp": (np.logaddexp, lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), MODEST, MODEST),
    "logaddexp2": (np.logaddexp2, lambda x, y: mp.log(2**x + 2**y, 2), MODEST, MODEST),
    "erf": (sc.erf, mp.erf, spread(-400, 1.4, BOTH)),
    "erfc": (sc.erfc, mp.erfc, spread(-400, 1.4, BOTH)),
    "erfcx": (sc.erfcx, lambda x: mp.erfc(x) * mp.exp(x * x), either(UNIT, spread(0, 30))),
    "erfinv": (sc.erfinv, mp.erfinv, UNIT),
    "ndtr": (sc.ndtr, _normal, spread(-400, 1.5, BOTH)),
    "log_ndtr": (sc.log_ndtr, lambda x: mp.log(_normal(x)), either(UNIT, spread(0, 9, (-1,)))),
    "ndtri": (sc.ndtri, _quantile, spread(-40, 0)),
    "expit": (sc.expit, _sigmoid, MODEST),
    "log_expit": (sc.log_expit, lambda x: -mp.log1p(mp.exp(-x)), MODEST),
    "logit": (sc.logit, lambda p: mp.log(p / (1 - p)), FRACTION),
    "exprel": (sc.exprel, lambda x: mp.expm1(x) / x, MODEST),
    "entr": (sc.entr, lambda x: -x * mp.log(x), POSITIVE),
    "xlogy": (sc.xlogy, lambda x, y: x * mp.log(y), spread(-9, 9, BOTH), POSITIVE),
    "rel_entr": (sc.rel_entr, lambda x, y: x * mp.log(x / y), spread(-9, 9), spread(-9, 9)),
    "boxcox": (sc.boxcox, lambda x, p: mp.expm1(p * mp.log(x)) / p, spread(-9, 9), UNIT),
    "pseudo_huber": (sc.pseudo_huber, lambda d, r: d * (mp.hypot(d, r) - d), SHAPE, spread(-9, 9)),
    "gamma": (sc.gamma, mp.gamma, spread(-30, 2.2, BOTH)),
    "rgamma": (sc.rgamma, mp.rgamma, spread(-30, 2.2, BOTH)),
    "gammaln": (sc.gammaln, mp.loggamma, spread(-30, 30)),
    "digamma": (sc.psi, mp.digamma, either(spread(-30, 30), spread(-9, 2, (-1,)))),
    "betaln": (sc.betaln, _log_beta, HUGE, HUGE),
    "binom": (sc.binom, mp.binomial, SHAPE, SHAPE),
    "zeta": (sc.zeta, mp.zeta, spread(-3, 1.3, centre=1), SHAPE),
    "gammainc": (sc.gammainc, lambda a, x: mp.gammainc(a, 0, x, regularized=True), SHAPE, SHAPE),
    "gammaincc": (sc.gammaincc, lambda a, x: mp.gammainc(a, x, regularized=True), SHAPE, SHAPE),
    "betainc": (
        sc.betainc,
        lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
        *(SHAPE, SHAPE, spread(-6, 0)),
    ),
    "i0": (sc.i0, lambda x: mp.besseli(0, x), MODEST),
    "i1": (sc.i1, lambda x: mp.besseli(1, x), MODEST),
    "i0e": (sc.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), spread(-400, 9, BOTH)),
    "i1e": (sc.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), spread(-400, 9, BOTH)),
    "softplus": (nn.softplus, lambda x: mp.log1p(mp.exp(x)), MODEST),
    "silu": (nn.silu, lambda x: x * _sigmoid(x), MODEST),
    "mish": (nn.mish, lambda x: x * mp.tanh(mp.log1p(mp.exp(x))), MODEST),
    "gelu": (nn.gelu, lambda x: x * _normal(x), spread(-400, 1.5, BOTH)),
    "norm.pdf": (stats.norm.pdf, mp.npdf, spread(-400, 1.5, BOTH)),
    "norm.logsf": (stats.norm.logsf, lambda x: mp.log(_normal(-x)), either(UNIT, spread(0, 9))),
    "expon.cdf": (stats.expon.cdf, lambda x: -mp.expm1(-x), spread(-400, 2.9)),
    "cauchy.logpdf": (stats.cauchy.logpdf, lambda x: -mp.log(mp.pi * (1 + x * x)), REAL),
    "logistic.logcdf": (stats.logistic.logcdf, lambda x: -mp.log1p(mp.exp(-x)), MODEST),
    "gamma.logpdf": (stats.gamma.logpdf, _log_gamma_density, HUGE, HUGE),
    "beta.logpdf": (stats.beta.logpdf, _log_beta_density, spread(-9, 0), HUGE, HUGE),
    "t.logpdf": (stats.t.logpdf, _log_student, spread(-9, 9, BOTH), SHAPE),
    "poisson.pmf": (
        stats.poisson.pmf,
        lambda k, mu: mp.exp(_log_gamma_density(mu, k + 1)),
        *(whole(2), SHAPE),
    ),
    "binom.logpmf": (
        lambda k, n, p: stats.binom.logpmf(k, n + k, p),
        _log_binomial,
        *(whole(6), whole(6), spread(-9, 0)),
    ),
}
CASES = {name: Case(ours, exact, tuple(rest)) for name, (ours, exact, *rest) in _TABLE.items()}


def _partials(f, point, orders, tiny):
    """By central differences, with as many bits as it takes to see each above the noise."""
    for bits in 400, 1600, 6400:
        with mp.workprec(bits):
            steps = [mp.ldexp(abs(mp.mpf(x)), -70) for x in point]
            values, found, is_clear = {}, [], True
            for order in orders:
                total = size = mp.mpf(0)
                for signs in itertools.product(BOTH, repeat=len(order)):
                    moves = tuple(np.bincount(order, signs, len(point)).astype(int).tolist())
                    if moves not in values:
                        moved = (x + n * h for x, n, h in zip(point, moves, steps, strict=True))
                        values[moves] = mp.re(f(*moved))
                    total, size = total + int(np.prod(signs)) * values[moves], abs(values[moves])
                width = mp.fprod(2 * steps[i] for i in order)
                noise = mp.ldexp(size + 1, 90 - bits) / width
                is_clear &= abs(total / width) > noise or noise < tiny
                found.append(total / width if abs(total / width) > noise else mp.mpf(0))
            if is_clear:
                break
    return dict(zip(orders, found, strict=True))


def worst_errors(name, dtype, count, seed=0):
    """For each derivative, named by the arguments it is taken by: (error, point, ours, true)."""
    case, rng, info = CASES[name], np.random.default_rng(seed), np.finfo(dtype)
    points = np.array([[draw(rng, dtype) for draw in case.domains] for _ in range(count)], dtype)
    points = points[(np.abs(points) != 1).all(1) | (len(case.domains) > 1)]
    free = [i for i, draw in enumerate(case.domains) if draw.__name__ != "count"]
    orders = [o for n in range(4) for o in itertools.combinations_with_replacement(free, n)]

    def derivative(order):
        if not order:
            return case.ours
        inner = derivative(order[:-1])
        return zy.grad(lambda *xs: inner(*xs).sum(), order[-1])

    checked = [order for order in orders if len(order) < 3]
    found = zy.jit(lambda *xs: [derivative(order)(*xs) for order in checked])(*points.T.copy())
    worst = {}
    for row, point in enumerate(points.tolist()):
        true = _partials(case.exact, point, orders, float(info.tiny) / 2**20)
        for order, ours in zip(checked, found, strict=True):
            lower = (abs(true[o]) for o in checked if len(o) <= len(order))
            if max(lower) > float(info.max) / 4:
                continue
            size = abs(true[order]) + sum(
                abs(point[i] * true[tuple(sorted((*order, i)))]) for i in free
            )
            unit = float(info.eps) * size + float(info.tiny)
            error = (
                float(abs(float(ours[row]) - true[order]) / unit)
                if np.isfinite(ours[row])
                else np.inf
            )
            if error >= worst.get(order, (0,))[0]:
                worst[order] = error, point, float(ours[row]), float(true[order])
    return worst
