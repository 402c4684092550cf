"""Densities, distribution functions and quantiles of the distributions in `scipy.stats`.

SciPy's public methods pick out the valid points and hand those to the distribution's formula. We
trace that formula on all the points, and select afterwards, so no length depends on the values.
"""

import functools
import math
import sys
from typing import Any

import numpy as np

from zymase import frontend
from zymase.errors import UnsupportedError
from zymase.hlo.composites import special
from zymase.numpy_ops.common import variants
from zymase.scipy_ops.ports import needs, port
from zymase.scipy_ops.special import sc
from zymase.tracing import as_array, implements, on_first_use, static, value_of, wrap
from zymase.tracing.arrays.annotations import AnyArray, Operand

_LOG_TAU = math.log(math.tau)


def _student(x: AnyArray, df: AnyArray) -> Any:
    finite = -sc.betaln(0.5, df / 2) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(x * x / df)
    return np.where(np.isinf(df), -(x * x + _LOG_TAU) / 2, finite)


def _by(formula: special.Formula, *args: Any) -> Any:
    return wrap(formula(*(value_of(x, float) for x in np.broadcast_arrays(*args))))


_FORMULAS: dict[str, Any] = {
    "t.logpdf": _student,
    "t.pdf": lambda *args: np.exp(_student(*args)),
    "beta.pdf": lambda x, a, b: _by(special.beta_density, a, b, x),
    "beta.logpdf": lambda x, a, b: _by(special.log_beta_density, a, b, x),
    "binom.pmf": lambda k, n, p: _by(special.beta_density, k + 1, n - k + 1, p) / (n + 1),
    "binom.logpmf": lambda k, n, p: (
        _by(special.log_beta_density, k + 1, n - k + 1, p) - np.log1p(n)
    ),
    "gamma.pdf": lambda x, a: _by(special.gamma_density, a, x),
    "gamma.logpdf": lambda x, a: _by(special.log_gamma_density, a, x),
    "poisson.pmf": lambda k, mu: _by(special.gamma_density, k + 1, mu),
    "poisson.logpmf": lambda k, mu: _by(special.log_gamma_density, k + 1, mu),
    "bernoulli.pmf": lambda k, p: np.where(k == 1, p, 1 - p),
    "chi2.cdf": lambda x, df: sc.gammainc(df / 2, x / 2),
    "chi2.sf": lambda x, df: sc.gammaincc(df / 2, x / 2),
}
"""In the place of SciPy's, which would need a library kernel, or lose digits or a slope."""
_OUTSIDE = {"pdf": (0, 0), "pmf": (0, 0), "cdf": (0, 1), "sf": (1, 0)}
"""The values below and above the support."""


def _floats(x: Operand) -> Any:
    return as_array(x).astype(float)


def _own(distribution: Any, name: str, *args: object) -> Any:
    return frontend.callee(getattr(distribution, name))(*args)


def _formula(distribution: Any, method: str, *args: Any) -> Any:
    is_scipys = type(distribution).__module__.startswith("scipy.")
    ours = _FORMULAS.get(f"{type(distribution).__name__.removesuffix('_gen')}.{method}")
    flat = [x.flatten() for x in np.broadcast_arrays(*args)]
    found = ours(*flat) if ours and is_scipys else _own(distribution, f"_{method}", *flat)
    return np.broadcast_to(found, flat[0].shape).reshape(
        np.broadcast_shapes(*(x.shape for x in args))
    )


def _evaluate(
    method: str, distribution: Any, x: Operand, /, *args: object, **kwargs: object
) -> Any:
    shapes, loc, scale = distribution._parse_args(*args, **kwargs)
    x, loc, scale, shapes = _floats(x), _floats(loc), _floats(scale), list(map(as_array, shapes))
    needs(all(shape.dtype.kind in "biuf" for shape in shapes), "real parameters")
    low, high = _own(distribution, "_get_support", *shapes)
    is_valid = (scale > 0) & _own(distribution, "_argcheck", *shapes) & ~np.isnan(x - loc)
    if method in ("ppf", "isf"):
        first, last = (low, high) if method == "ppf" else (high, low)
        z = np.where(
            x == 0, first, np.where(x == 1, last, _formula(distribution, method, x, *shapes))
        )
        return np.where(is_valid & (x >= 0) & (x <= 1), z * scale + loc, np.nan)[()]
    z, plain = (x - loc) / scale, method.removeprefix("log")
    found = _formula(distribution, method, z, *shapes)
    if plain == "pdf":
        is_inside = _own(distribution, "_support_mask", z, *shapes)
        found = found / scale if method == plain else found - np.log(scale)
    elif plain == "pmf":
        is_inside = (z >= low) & (z <= high) & _own(distribution, "_nonzero", z, *shapes)
    else:
        is_inside = ((z > low) | ((z == low) & hasattr(distribution, "pmf"))) & (z < high)
    with np.errstate(divide="ignore"):
        below, above = np.log(_OUTSIDE[plain]) if method != plain else _OUTSIDE[plain]
    found = np.where(is_inside, found, np.where(z >= high, above, below))
    return np.where(is_valid, found, np.nan)[()]


for _owner, _methods in ("rv_continuous", "pdf logpdf ppf isf"), ("rv_discrete", "pmf logpmf"):
    for _method in *_methods.split(), "cdf", "logcdf", "sf", "logsf":
        port("stats", f"{_owner}.{_method}")(functools.partial(_evaluate, _method))


@port("stats._continuous_distns", "_log_gauss_mass")
def _log_mass_between(a: Operand, b: Operand) -> Any:
    """Of the standard normal distribution. It is mirrored to the left, where tails keep digits."""
    a, b = np.broadcast_arrays(_floats(a), _floats(b))
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    in_tail = sc.log_ndtr(high) + np.log(-np.expm1(sc.log_ndtr(low) - sc.log_ndtr(high)))
    return np.where(high <= 0, in_tail, np.log1p(-sc.ndtr(low) - sc.ndtr(-high)))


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
    elif name in ("pdf", "logpdf") and owner.startswith("multivariate_normal_"):
        variants(function, given=name)(_evaluate_normal)
