"""`math` and `cmath` on traced scalars."""

import cmath
import functools
import math
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.frontend.builtins.scalars import replace, scalar
from zymase.frontend.callees import callee
from zymase.frontend.control.operators import holds_unknown
from zymase.tracing import Count, Function, truth
from zymase.tracing.arrays.annotations import Numeric


def _real_function(function: Function, pole: type[Exception] | None = None) -> Function:
    """A function of floats. With `pole`, it raises where Python does not give NaN or infinity."""

    def traced(*args: Numeric) -> Any:
        if function in (np.isnan, np.isinf, np.isfinite) and isinstance(args[0], int):
            return function is np.isfinite
        floats = [np.float64(x) if type(x := scalar(arg, float)) is float else x for arg in args]
        result = function(*floats)
        if pole is not None:
            finite = functools.reduce(
                hlo.and_, (hlo.is_finite(tracing.value_of(x)) for x in floats)
            )
            value = tracing.value_of(result)
            tracing.check(finite & hlo.is_nan(value), lambda: ValueError("math domain error"))
            text = "math domain error" if pole is ValueError else "math range error"
            tracing.check(finite & ~hlo.is_finite(value), lambda: pole(text))
        return tracing.as_python_number(result)

    return traced


def _special(name: str, pole: type[Exception] | None = None) -> Function:
    return _real_function(lambda x: getattr(import_module("scipy.special"), name)(x), pole)


def _log(x: Numeric, base: Numeric | None = None) -> Any:
    log = callee(math.log)
    return _real_function(np.log, ValueError)(x) if base is None else log(x) / log(base)


def _isclose(a: Numeric, b: Numeric, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return truth((a == b) | (np.isfinite(a - b) & (abs(a - b) <= allowed)))


def _replace_math() -> None:
    poles: dict[type[Exception] | None, str] = {
        None: (
            "sin cos tan tanh atan atan2 asinh cbrt fabs copysign degrees radians isnan isinf "
            "isfinite nextafter"
        ),
        ValueError: "sqrt log2 log10 log1p asin acos acosh atanh fmod",
        OverflowError: "exp exp2 expm1 sinh cosh pow",
    }
    for pole, names in poles.items():
        for name in names.split():
            replace(getattr(math, name), _real_function(getattr(np, name), pole))
    replace(math.erf, _special("erf"))
    replace(math.erfc, _special("erfc"))
    replace(math.gamma, _special("gamma", ValueError))
    replace(math.lgamma, _special("gammaln", ValueError))
    for function in (np.floor, np.ceil, np.trunc):
        replace(getattr(math, function.__name__), functools.partial(_whole, function))
    replace(math.log, _log)
    replace(math.hypot, _real_function(lambda *xs: functools.reduce(np.hypot, xs, 0.0)))
    replace(math.isclose, _isclose)
    replace(math.gcd, lambda *ns: scalar(functools.reduce(np.gcd, ns, 0), int))
    replace(math.lcm, lambda *ns: scalar(functools.reduce(np.lcm, ns, 1), int))
    replace(math.isqrt, _isqrt)
    replace(math.ldexp, lambda x, n: _real_function(lambda y: np.ldexp(y, n), OverflowError)(x))
    replace(math.remainder, _real_function(_remainder, ValueError))
    replace(math.modf, _pair(np.modf))
    replace(math.frexp, _pair(np.frexp))
    tracing.register(math.dist, replacement=_dist)


def _whole(rounding: np.ufunc, x: Numeric) -> Any:
    return scalar(x if isinstance(x, int) else rounding(x), int)


def _pair(ufunc: np.ufunc) -> Function:
    return lambda x: tuple(map(tracing.as_python_number, ufunc(scalar(x, float))))


def _remainder(x: Numeric, y: Numeric) -> Any:
    """`x` less the nearest multiple of `y`, which on a tie is the even one."""
    y = abs(y)
    rest = np.fmod(abs(x), 2 * y)
    nearest = np.where(rest - y >= y / 2, rest - 2 * y, np.where(rest > y / 2, rest - y, rest))
    return nearest * np.copysign(1.0, x)


def _isqrt(n: Count) -> Any:
    n = scalar(n, int)
    negative = tracing.value_of(n) < 0
    tracing.check(negative, lambda: ValueError("isqrt() argument must be nonnegative"))
    root = np.sqrt(n).astype(int)  # One too large where the float was rounded up.
    return scalar(root - (root * root > n), int)


def _dist(p: Iterable[Numeric], q: Iterable[Numeric], /) -> Any:
    if not holds_unknown((p, q)):
        return math.dist(p, q)
    return callee(math.hypot)(*(a - b for a, b in zip(p, q, strict=True)))


def _complex_function(function: Function, pole: type[Exception] = ValueError) -> Function:
    def traced(z: Numeric) -> Any:
        z = scalar(z, complex)
        result = function(z)
        text = "math domain error" if pole is ValueError else "math range error"
        tracing.check(tracing.value_of(np.isfinite(z) & ~np.isfinite(result)), lambda: pole(text))
        return tracing.as_python_number(result)

    return traced


def _replace_cmath() -> None:
    function: np.ufunc
    for function in (np.sqrt, np.log10, np.tan, np.tanh, np.isnan, np.isinf, np.isfinite):
        replace(getattr(cmath, function.__name__), _complex_function(function))
    for function in (np.exp, np.sin, np.cos, np.sinh, np.cosh):
        replace(getattr(cmath, function.__name__), _complex_function(function, OverflowError))
    log = replace(cmath.log, lambda z, *base: log(z) / log(*base) if base else natural(z))
    natural = _complex_function(np.log)
    phase = replace(cmath.phase, _complex_function(np.angle))
    replace(cmath.polar, lambda z: (abs(scalar(z, complex)), phase(z)))
    replace(cmath.rect, lambda r, angle: scalar(r * np.exp(1j * scalar(angle, float)), complex))


_replace_math()
_replace_cmath()
