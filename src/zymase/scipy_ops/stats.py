"""Densities and distribution functions of the common distributions in `scipy.stats`."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase.errors import UnsupportedError
from zymase.numpy_ops.common import variants
from zymase.scipy_ops.special import sc
from zymase.tracing import as_array, implements, on_first_use, static
from zymase.tracing.arrays.annotations import AnyArray, Numeric, Operand

Formula = Callable[..., Any]
_LOG_TAU = math.log(math.tau)


def _all_positive(*shapes: Any) -> Any:
    return functools.reduce(np.logical_and, (s > 0 for s in shapes), True)


class Family(NamedTuple):
    """The formulas take the standardised value and the shapes, and hold inside the support."""

    log_density: Formula
    cdf: Formula | None = None
    sf: Formula | None = None
    support: Formula = lambda *shapes: (-np.inf, np.inf)
    is_valid: Formula = _all_positive


def _positive(*shapes: object) -> tuple[float, float]:
    return 0.0, np.inf


def _log_normal(x: AnyArray, s: AnyArray) -> Any:
    return np.where(x == 0, -np.inf, -((np.log(x) / s) ** 2 + _LOG_TAU) / 2 - np.log(s * x))


def _student(x: AnyArray, df: AnyArray) -> Any:
    return -sc.betaln(0.5, df / 2) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(x * x / df)


def _gamma(x: AnyArray, a: AnyArray) -> Any:
    return sc.xlogy(a - 1, x) - x - sc.gammaln(a)


def _binomial(k: AnyArray, n: Numeric, p: AnyArray) -> Any:
    ways = sc.gammaln(n + 1) - sc.gammaln(k + 1) - sc.gammaln(n - k + 1)
    return ways + sc.xlogy(k, p) + sc.xlog1py(n - k, -p)


def _laplace_cdf(x: AnyArray) -> Any:
    return np.where(x < 0, np.exp(x) / 2, 1 - np.exp(-x) / 2)


FAMILIES = {
    "norm": Family(lambda x: -(x * x + _LOG_TAU) / 2, lambda x: sc.ndtr(x), lambda x: sc.ndtr(-x)),
    "lognorm": Family(
        _log_normal,
        lambda x, s: sc.ndtr(np.log(x) / s),
        lambda x, s: sc.ndtr(-np.log(x) / s),
        _positive,
    ),
    "uniform": Family(lambda x: 0 * x, lambda x: x, lambda x: 1 - x, lambda: (0.0, 1.0)),
    "expon": Family(lambda x: -x, lambda x: -np.expm1(-x), lambda x: np.exp(-x), _positive),
    "laplace": Family(lambda x: -abs(x) - math.log(2), _laplace_cdf, lambda x: _laplace_cdf(-x)),
    "logistic": Family(
        lambda x: sc.log_expit(x) + sc.log_expit(-x), lambda x: sc.expit(x), lambda x: sc.expit(-x)
    ),
    "cauchy": Family(
        lambda x: -np.log1p(x * x) - math.log(math.pi),
        lambda x: np.arctan2(1, -x) / np.pi,
        lambda x: np.arctan2(1, x) / np.pi,
    ),
    "t": Family(_student),
    "gamma": Family(
        _gamma, lambda x, a: sc.gammainc(a, x), lambda x, a: sc.gammaincc(a, x), _positive
    ),
    "chi2": Family(
        lambda x, df: _gamma(x / 2, df / 2) - math.log(2),
        lambda x, df: sc.gammainc(df / 2, x / 2),
        lambda x, df: sc.gammaincc(df / 2, x / 2),
        _positive,
    ),
    "beta": Family(
        lambda x, a, b: sc.xlogy(a - 1, x) + sc.xlog1py(b - 1, -x) - sc.betaln(a, b),
        lambda x, a, b: sc.betainc(a, b, x),
        lambda x, a, b: sc.betainc(b, a, 1 - x),
        lambda a, b: (0.0, 1.0),
    ),
    "poisson": Family(
        lambda k, mu: sc.xlogy(k, mu) - mu - sc.gammaln(k + 1),
        support=_positive,
        is_valid=lambda mu: mu >= 0,
    ),
    "bernoulli": Family(
        lambda k, p: _binomial(k, 1.0, p),
        support=lambda p: (0.0, 1.0),
        is_valid=lambda p: (p >= 0) & (p <= 1),
    ),
    "binom": Family(
        _binomial,
        support=lambda n, p: (0.0, n),
        is_valid=lambda n, p: (n >= 0) & (np.floor(n) == n) & (p >= 0) & (p <= 1),
    ),
}
_METHODS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf")


def _floats(x: Operand) -> Any:
    return as_array(x).astype(float)


def _parameters(distribution: Any, args: Sequence[object], kwargs: dict[str, object]) -> list[Any]:
    """The shapes, the location and the scale."""
    is_discrete = hasattr(distribution, "pmf")
    shapes = (distribution.shapes or "").replace(",", " ").split()
    defaults: dict[str, object] = dict.fromkeys(shapes, inspect.Parameter.empty)
    defaults |= {"loc": 0} if is_discrete else {"loc": 0, "scale": 1}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(n, kind, default=d) for n, d in defaults.items()]
    bound = inspect.Signature(parameters).bind(*args, **kwargs)
    bound.apply_defaults()
    return list(map(_floats, (*bound.args, *[1] * is_discrete)))


def _evaluate(
    method: str, distribution: object, x: Operand, /, *args: object, **kwargs: object
) -> Any:
    name = type(distribution).__name__.removesuffix("_gen")
    family = FAMILIES.get(name) if type(distribution).__module__.startswith("scipy.") else None
    plain = method.removeprefix("log")
    if family is None or not getattr(family, plain, plain != "ppf" or name == "norm"):
        raise UnsupportedError(
            f"scipy.stats.{name}.{method} cannot take traced values. Write its formula with NumPy "
            "and scipy.special, or run it with zymase.callback."
        )
    *shapes, loc, scale = _parameters(distribution, args, kwargs)
    z = (_floats(x) - loc) / scale
    low, high = family.support(*shapes)
    if method == "ppf":
        found = sc.ndtri(_floats(x)) * scale + loc
    elif plain in ("pdf", "pmf"):
        is_outside = (z < low) | (z > high) | np.isinf(z) | ((plain == "pmf") & (np.floor(z) < z))
        found = np.where(is_outside, -np.inf, family.log_density(z, *shapes) - np.log(scale))
        found = found if method != plain else np.exp(found)
    elif name == "norm" and method != plain:
        found = sc.log_ndtr(z if plain == "cdf" else -z)
    else:
        inside = getattr(family, plain)(z, *shapes)
        found = np.where(z <= low, plain == "sf", np.where(z >= high, plain == "cdf", inside))
        found = found if method == plain else np.log(found)
    return np.where(family.is_valid(*shapes) & (scale > 0), found, np.nan)[()]


class FrozenNormal:
    """What `multivariate_normal(mean, cov)` gives for traced parameters."""

    def __init__(
        self, mean: Operand | None = None, cov: Operand = 1, allow_singular: bool = False
    ) -> None:
        self.mean, self.cov, self.allow_singular = mean, cov, allow_singular

    def logpdf(self, x: Operand) -> Any:
        if static(self.allow_singular):
            raise UnsupportedError(
                "multivariate_normal needs a regular covariance for traced values"
            )
        mean, cov = self.mean, _floats(self.cov)
        size = np.size(mean) if mean is not None else (*cov.shape, 1)[0]
        if cov.ndim < 2:
            cov = np.diag(np.broadcast_to(cov, size))
        points = np.atleast_1d(_floats(x))
        points = points[:, None] if size == 1 and points.ndim == 1 else points
        centred = points - (0 if mean is None else _floats(mean))
        lower = np.linalg.cholesky(cov)
        whitened = np.linalg.solve(lower, centred.reshape(-1, size).T)
        distances = np.sum(whitened**2, axis=0).reshape(centred.shape[:-1])
        exponent = -(distances + size * _LOG_TAU) / 2
        return np.squeeze(exponent - np.sum(np.log(np.diagonal(lower))))[()]

    def pdf(self, x: Operand) -> Any:
        return np.exp(self.logpdf(x))


class Frozen:
    """What `norm(loc, scale)` and its kin give for traced parameters."""

    def __init__(self, distribution: object, /, *args: object, **kwargs: object) -> None:
        self.dist, self.args, self.kwds = distribution, args, kwargs

    def __getattr__(self, method: str) -> Any:
        if method not in _METHODS:
            raise AttributeError(f"a distribution with traced parameters has no {method}")
        return functools.partial(_evaluate_frozen, method, self)


def _evaluate_frozen(method: str, frozen: Any, x: Operand) -> Any:
    return _evaluate(method, frozen.dist, x, *frozen.args, **frozen.kwds)


def _evaluate_normal(method: str, normal: Any, x: Operand, *args: Any, **kwargs: Any) -> Any:
    is_frozen = not callable(normal)
    given = (normal.mean, normal.cov, normal.allow_singular) if is_frozen else args
    return getattr(FrozenNormal(*given, **kwargs), method)(x)


@on_first_use
def _register(function: object) -> None:
    """`function` is a method, which gets its object as the first argument, or a distribution."""
    stats = sys.modules.get("scipy.stats")
    if stats is None:
        return
    name = getattr(function, "__name__", "")
    owner = getattr(function, "__qualname__", "").partition(".")[0]
    if function is stats.multivariate_normal:
        implements(function)(FrozenNormal)
    elif isinstance(function, stats.rv_continuous | stats.rv_discrete):
        variants(function)(Frozen)
    elif name in _METHODS and owner in ("rv_continuous", "rv_discrete"):
        variants(function, given=name)(_evaluate)
    elif name in _METHODS and owner.startswith("rv_") and owner.endswith("frozen"):
        variants(function, given=name)(_evaluate_frozen)
    elif name in ("pdf", "logpdf") and owner.startswith("multivariate_normal_"):
        variants(function, given=name)(_evaluate_normal)
