"""The ufuncs of `scipy.special` that SciPy's own code computes, with derivatives of ours."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Value
from zymase.hlo.composites.stacking import surrogate
from zymase.numpy_ops.ufuncs import calls
from zymase.passes.derivatives.declare import scale
from zymase.scipy_ops.kernels import kernel, without_derivative
from zymase.scipy_ops.special import sc
from zymase.tracing import new_array, on_first_use, route_of, value_of
from zymase.transforms.custom_rules import custom_jvp
from zymase.transforms.derivatives import jvp

Formula = Callable[..., Any]
_ROOT_PI = math.sqrt(math.pi)


def _by_neighbours(name: str, sign: int, factor: float = 0.5) -> Formula:
    return lambda y, v, x: (
        factor * (getattr(sc, name)(v - 1, x) + sign * getattr(sc, name)(v + 1, x))
    )


def _amplitude(phi: Any, m: Any) -> Any:
    return np.sqrt(1 - m * np.sin(phi) ** 2)


def _student(y: Any, df: Any, t: Any) -> Any:
    return np.exp(-sc.betaln(0.5, df / 2) - (df + 1) / 2 * np.log1p(t * t / df)) / np.sqrt(df)


PARTIALS: dict[str, tuple[Formula | None, ...]] = {
    "j0": (lambda y, x: -sc.j1(x),),
    "j1": (lambda y, x: (sc.j0(x) - sc.jv(2, x)) / 2,),
    "y0": (lambda y, x: -sc.y1(x),),
    "y1": (lambda y, x: sc.y0(x) - y / x,),
    "k0": (lambda y, x: -sc.k1(x),),
    "k1": (lambda y, x: -sc.k0(x) - y / x,),
    "k0e": (lambda y, x: y - sc.k1e(x),),
    "k1e": (lambda y, x: y - sc.k0e(x) - y / x,),
    **{name: (None, _by_neighbours(name, -1)) for name in ("jv", "yv", "hankel1", "hankel2")},
    "yn": (None, _by_neighbours("yv", -1)),
    "iv": (None, _by_neighbours("iv", 1)),
    "kv": (None, _by_neighbours("kv", 1, -0.5)),
    "kn": (None, _by_neighbours("kv", 1, -0.5)),
    "kve": (None, lambda y, v, x: y + _by_neighbours("kve", 1, -0.5)(y, v, x)),
    "ellipk": (lambda y, m: math.pi / 8 * sc.hyp2f1(1.5, 1.5, 2, m),),
    "ellipe": (lambda y, m: -math.pi / 8 * sc.hyp2f1(0.5, 1.5, 2, m),),
    "ellipkinc": (lambda y, phi, m: 1 / _amplitude(phi, m), None),
    "ellipeinc": (lambda y, phi, m: _amplitude(phi, m), None),
    "_lambertw": (lambda y, z, k, tol: np.exp(-y) / (1 + y), None, None),
    "wrightomega": (lambda y, z: y / (1 + y),),
    "exp1": (lambda y, x: -np.exp(-x) / x,),
    "expi": (lambda y, x: np.exp(x) / x,),
    "erfi": (lambda y, x: 2 / _ROOT_PI * np.exp(x * x),),
    "dawsn": (lambda y, x: 1 - 2 * x * y,),
    "wofz": (lambda y, z: 2j / _ROOT_PI - 2 * z * y,),
    "hyp1f1": (None, None, lambda y, a, b, x: a / b * sc.hyp1f1(a + 1, b + 1, x)),
    "hyp2f1": (
        None,
        None,
        None,
        lambda y, a, b, c, x: a * b / c * sc.hyp2f1(a + 1, b + 1, c + 1, x),
    ),
    "stdtr": (None, _student),
    "eval_legendre": (None, lambda y, n, x: sc.eval_gegenbauer(n - 1, 1.5, x) * (n > 0)),
    "eval_gegenbauer": (
        None,
        None,
        lambda y, n, a, x: 2 * a * sc.eval_gegenbauer(n - 1, a + 1, x) * (n > 0),
    ),
    "eval_hermite": (None, lambda y, n, x: 2 * n * sc.eval_hermite(np.maximum(n - 1, 0), x)),
}
"""For each argument, the partial derivative as a function of the result and the arguments."""
EQUALS: dict[str, Formula] = {
    "betaincc": lambda a, b, x: sc.betainc(b, a, 1 - x),
    "chdtr": lambda df, x: sc.gammainc(df / 2, x / 2),
    "chdtrc": lambda df, x: sc.gammaincc(df / 2, x / 2),
    "fdtr": lambda m, n, x: sc.betainc(m / 2, n / 2, m * x / (n + m * x)),
    "fdtrc": lambda m, n, x: sc.betainc(n / 2, m / 2, n / (n + m * x)),
    "pdtr": lambda k, mean: sc.gammaincc(np.floor(k) + 1, mean),
    "pdtrc": lambda k, mean: sc.gammainc(np.floor(k) + 1, mean),
    "cosm1": lambda x: np.cos(x) - 1,
    "powm1": lambda x, y: x**y - 1,
    "poch": lambda z, m: (
        np.exp(sc.gammaln(z + m) - sc.gammaln(z)) * sc.gammasgn(z + m) * sc.gammasgn(z)
    ),
    "_log1mexp": lambda x: np.log(-np.expm1(x)),
    "_binom_cdf": lambda k, n, p: sc.betainc(n - k, k + 1, 1 - p),
    "_binom_sf": lambda k, n, p: sc.betainc(k + 1, n - k, p),
    "_nbinom_cdf": lambda k, n, p: sc.betainc(n, k + 1, p),
    "_nbinom_sf": lambda k, n, p: sc.betainc(k + 1, n, 1 - p),
    "_nbinom_pmf": lambda k, n, p: (
        np.exp(sc.xlogy(n, p) + sc.xlog1py(k, -p) - sc.betaln(n, k + 1)) / (n + k)
    ),
    "voigt_profile": lambda x, s, g: (
        sc.wofz((x + 1j * g) / (s * math.sqrt(2))).real / (s * math.sqrt(math.tau))
    ),
}
"""Formulas that are less accurate at the edges, and give the derivatives."""
INVERSES = {
    "betaincinv": "betainc",
    "betainccinv": "betaincc",
    "chdtri": "chdtrc",
    "fdtri": "fdtr",
    "gammaincinv": "gammainc",
    "gammainccinv": "gammaincc",
    "ndtri_exp": "log_ndtr",
    "stdtrit": "stdtr",
}
"""Each solves the other for its last argument."""


def _tangent(name: str, y: Any, args: Any, tangents: Any) -> Any:
    if name in PARTIALS:
        pairs = zip(PARTIALS[name], tangents, strict=True)
        terms = (
            scale(value_of(t, y.dtype), value_of(d(y, *args), y.dtype), singular=True)
            for d, t in pairs
            if d
        )
        return new_array(functools.reduce(hlo.add, terms))
    forward, given = getattr(sc, INVERSES[name]), args[:-1]
    slope = jvp(lambda x: forward(*given, x), (y,), (np.ones_like(y),))[1]
    is_moved = given and INVERSES[name] not in PARTIALS
    drift = jvp(lambda *p: forward(*p, y), given, tangents[:-1])[1] if is_moved else 0
    return (tangents[-1] - drift) / slope


def _call(name: str, ufunc: np.ufunc, *operands: Value) -> Value:
    dtype = ufunc.resolve_dtypes((*(x.dtype for x in operands), None))[-1]
    like, args = hlo.TensorType(operands[0].shape, dtype), list(map(new_array, operands))

    def compute(*given: Any) -> Any:
        return kernel(f"scipy.special.{name}", ufunc, [like], *given)[0]

    if name in EQUALS:
        return surrogate(value_of(compute(*args)), value_of(EQUALS[name](*args), dtype))
    for position, partial in enumerate(PARTIALS.get(INVERSES.get(name, name), ())):
        if partial is None and hlo.is_inexact(args[position].dtype):
            reason = f"it has no derivative by its argument {position + 1}. Use stop_gradient there"
            args[position] = without_derivative(args[position], f"scipy.special.{name}", reason)
    return value_of(_with_rule(name, ufunc, dtype)(*args))


@functools.cache
def _with_rule(name: str, ufunc: np.ufunc, dtype: Any) -> Any:
    """One object for each, so that a rule which comes back to its function is recognised."""

    def compute(*args: Any) -> Any:
        like = hlo.TensorType(args[0].shape, dtype)
        return kernel(f"scipy.special.{name}", ufunc, [like], *args)[0]

    compute.__qualname__ = f"scipy.special.{name}"
    function: Any = custom_jvp(compute)
    function.defjvp(
        lambda args, tangents: (y := function(*args), _tangent(name, y, args, tangents))
    )
    return function


@on_first_use
def _register(_: object) -> None:
    scipy = sys.modules.get("scipy.special")
    if scipy is not None and route_of(scipy._ufuncs.j0).implementation is None:
        for name in PARTIALS | EQUALS | INVERSES:
            if isinstance(ufunc := getattr(scipy._ufuncs, name, None), np.ufunc):
                calls.kernel(ufunc)(functools.partial(_call, name, ufunc))
