"""Common functions of SciPy that are no ufuncs, and the table of all of those."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.hlo.composites.stacking import surrogate
from zymase.scipy_ops import linalg
from zymase.scipy_ops.special import refuse_complex, sc
from zymase.tracing import (
    as_array,
    implements,
    on_first_use,
    register,
    result_type,
    route_of,
    static,
    traced_call,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import Axes, DTypeArg, Operand


def _logsumexp(
    a: Operand,
    axis: Axes = None,
    b: Operand | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    dtype = result_type(a, 1.0) if b is None else result_type(a, b, 1.0)
    a = _real(a, dtype)
    weights = np.ones_like(a) if b is None else _real(b, dtype)
    a, weights = np.broadcast_arrays(np.atleast_1d(a), weights)
    largest = _constant(np.max(a, axis, keepdims=True, initial=-np.inf, where=weights != 0))
    shift = np.where(np.isfinite(largest), largest, 0)
    powers = np.exp(a - shift)
    terms = weights * np.where((weights == 0) & ~np.isfinite(powers), 0, powers)
    smooth = np.sum(terms, axis, keepdims=True)
    # Apart from the largest terms, the others keep their digits however small they are.
    lead = np.sum(np.where(a == shift, terms, 0), axis, keepdims=True)
    rest = np.sum(np.where(a == shift, 0, terms), axis, keepdims=True) / lead
    plain = np.log(np.abs(smooth))
    exact = np.where(np.abs(rest) < 0.5, np.log1p(rest) + np.log(np.abs(lead)), plain)
    result, sign = wrap(surrogate(value_of(exact), value_of(plain))) + shift, np.sign(smooth)
    results = [result, sign] if static(return_sign) else [np.where(sign < 0, np.nan, result)]
    results = [x if static(keepdims) else np.squeeze(x, axis)[()] for x in results]
    return tuple(results) if len(results) > 1 else results[0]


def _real(x: Operand, dtype: DTypeArg) -> Any:
    value = value_of(x, dtype)
    refuse_complex(value)
    return wrap(value)


def _constant(x: Operand) -> Any:
    return wrap(hlo.stop_gradient(value_of(x)))


def _softmax(x: Operand, axis: Axes = None) -> Any:
    terms = np.exp(x - _constant(np.max(as_array(x), axis, keepdims=True)))
    return terms / np.sum(terms, axis, keepdims=True)


def _log_softmax(x: Operand, axis: Axes = None) -> Any:
    largest = _constant(np.max(as_array(x), axis, keepdims=True))
    shifted = x - np.where(np.isfinite(largest), largest, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def _factorial(n: Operand) -> Any:
    n = _real(n, float)
    return np.where(n < 0, 0, sc.gamma(np.maximum(n, 0) + 1))[()]


def _comb(N: Operand, k: Operand) -> Any:
    n, k = as_array(N), as_array(k)
    return np.where((k <= n) & (k >= 0), sc.binom(n, k), 0)[()]


def _fourier(name: str) -> Callable[..., Any]:
    """NumPy's transform. `overwrite_x` and `workers` are only hints."""

    def transform(
        x: Operand,
        *args: object,
        overwrite_x: bool = False,
        workers: int | None = None,
        **kwargs: object,
    ) -> Any:
        x = as_array(x)
        is_integer = x.dtype.kind in "biu"
        if len(args) > 3:
            raise UnsupportedError(f"pass the further arguments of scipy.fft.{name} by keyword")
        return getattr(np.fft, name)(x.astype(float) if is_integer else x, *args, **kwargs)

    return transform


FOURIER = [f"{kind}fft{axes}" for kind in ("", "i", "r", "ir") for axes in ("", "2", "n")]
FUNCTIONS: dict[tuple[str, str], Callable[..., Any] | None] = {
    **{
        ("scipy.linalg", name): function
        for name, function in vars(linalg).items()
        if name[0] != "_" and getattr(function, "__module__", None) == linalg.__name__
    },
    ("scipy.linalg", "eigvalsh"): functools.partial(linalg.eigh, eigvals_only=True),
    **{("scipy.fft", name): _fourier(name) for name in FOURIER},
    ("scipy.fft", "fftshift"): functools.partial(traced_call, np.fft.fftshift),
    ("scipy.fft", "ifftshift"): functools.partial(traced_call, np.fft.ifftshift),
    ("scipy.integrate", "trapezoid"): functools.partial(traced_call, np.trapezoid),
    ("scipy.special", "comb"): _comb,
    ("scipy.special", "factorial"): _factorial,
    ("scipy.special", "log_softmax"): _log_softmax,
    ("scipy.special", "logsumexp"): _logsumexp,
    ("scipy.special", "softmax"): _softmax,
    ("scipy.special", "softplus"): None,
    ("scipy.special", "zeta"): None,
}
"""By module and name. None stands for SciPy's own code, where that only calls ufuncs."""
_ON_VARIABLE_SIZES = (
    *("cholesky", "solve", "solve_triangular", "trapezoid", "comb"),
    *("factorial", "log_softmax", "logsumexp", "softmax", "softplus", "zeta"),
)


@on_first_use
def _register(_: object) -> None:
    for (module, name), implementation in FUNCTIONS.items():
        function = getattr(sys.modules.get(module), name, None)
        if function is not None and route_of(function).implementation is None:
            implements(function)(implementation or function)
            register(function, takes_variable_sizes=name in _ON_VARIABLE_SIZES)
