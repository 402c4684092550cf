"""Polynomials as arrays of coefficients, the highest power first."""

import functools
import operator
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import TraceError, UnsupportedError
from zymase.numpy_ops.common.arguments import as_vector, converted, raise_if, try_static
from zymase.numpy_ops.common.dummies import tiny_dummy
from zymase.numpy_ops.linalg.spectra import eigenvalues
from zymase.numpy_ops.signals import convolve
from zymase.tracing import (
    TracedArray,
    as_array,
    check,
    dtype_of,
    implements,
    leave_out,
    sizes,
    static,
    traced_call,
    value_of,
)
from zymase.tracing.arrays.annotations import AnyArray, Operand
from zymase.tracing.regions.guesses import Guess


def _coefficients(p: Operand) -> TracedArray:
    if isinstance(p, np.poly1d):
        raise UnsupportedError("a poly1d cannot hold traced values. Pass its `.coeffs`.")
    p = as_array(p)
    return p if p.ndim else as_vector(p)


def _without_leading_zeros(p: Operand) -> AnyArray:
    contents, p = try_static(p), as_vector(_coefficients(p))
    if contents is not None:
        return np.poly1d(contents).coeffs
    if len(p) > 1:
        problem = "np.polymul drops leading zeros, which would change its shape. Use np.convolve."
        raise_if(p[0] == 0, problem, TraceError)
    return p


@implements(np.polymul)
def _polymul(a1: Operand, a2: Operand) -> TracedArray:
    return convolve(_without_leading_zeros(a1), _without_leading_zeros(a2))


@implements(np.poly)
def _poly(seq_of_zeros: Operand) -> Any:
    roots = _coefficients(seq_of_zeros)
    if roots.ndim > 1 or hlo.is_complex(roots.dtype):
        raise UnsupportedError(
            "np.poly takes only a vector of real traced roots: otherwise its dtype depends on the "
            "values. Multiply the factors with np.convolve."
        )
    if not roots.size:
        return 1.0
    dtype = np.poly(tiny_dummy(roots)).dtype
    factors = (converted([1, -root], dtype) for root in converted(roots, dtype))
    return functools.reduce(convolve, factors)


@implements(np.vander)
def _vander(x: Operand, N: int | None = None, increasing: bool = False) -> AnyArray:
    x = as_array(x)
    count = x.size if N is None else operator.index(N)
    dtype = np.vander(tiny_dummy(x), min(count, 1)).dtype
    factors = np.where(np.arange(count) == 0, 1, converted(x, dtype)[:, None])
    powers = np.cumprod(factors, 1, dtype)
    return powers if static(increasing) else powers[:, ::-1].copy()


@implements(np.polyfit)
def _polyfit(
    x: Operand,
    y: Operand,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Operand | None = None,
    cov: bool | str = False,
) -> Any:
    x, y, count, cov = as_array(x) + 0.0, as_array(y) + 0.0, int(deg) + 1, static(cov)
    if count < 1:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(
            f"expected x of shape (M,) and y of (M,) or (M, K), not {x.shape} and {y.shape}"
        )
    rcond = len(x) * np.finfo(dtype_of(x)).eps if rcond is None else rcond
    design, columns = _vander(x, count), y.reshape(len(y), -1)
    if w is not None:
        w = as_array(w) + 0.0
        if w.shape != x.shape:
            raise TypeError(f"expected w of shape {x.shape}, not {w.shape}")
        design = converted(design * w[:, None], design.dtype)
        columns = converted(columns * w[:, None], y.dtype)
    scale = np.sqrt(np.sum(design * design, 0))
    design = design / scale
    solution, residuals, rank, singular_values = np.linalg.lstsq(design, columns, rcond)
    fit = (solution / scale[:, None]).reshape(count, *y.shape[1:])
    if static(full):
        return fit, residuals, rank, singular_values, rcond
    if not cov:
        return fit
    base = np.linalg.inv(design.T @ design) / (scale[:, None] * scale)
    if cov == "unscaled":
        return fit, base if y.ndim == 1 else base[..., None]
    if len(x) <= count:
        raise ValueError(
            "the number of data points must exceed order to scale the covariance matrix"
        )
    variances = residuals / (len(x) - count)
    return fit, base * variances if y.ndim == 1 else base[..., None] * variances


@implements(np.roots)
def _roots(p: Operand) -> Any:
    """The eigenvalues of the companion matrix. Zeros at the ends are learned by running."""
    p = _coefficients(p)
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    message = (
        "the first or last coefficient is 0, which would change the shape of a module's result"
    )
    has_zeros, trailing = sizes.assumed("roots", lambda: TraceError(message)), 0
    if has_zeros and p.size:
        check(value_of((p[0] == 0) | (p[-1] == 0)), has_zeros)
    elif p.size:
        p = np.trim_zeros(p, "f")
        degree, p = len(p), np.trim_zeros(p, "b")
        trailing = degree - len(p)
    if len(p) < 2:
        return traced_call(np.zeros, trailing)
    p = p if hlo.is_inexact(p.dtype) else p.astype(float)
    below = np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)
    roots = eigenvalues(np.concatenate([-p[None, 1:] / p[0], below]))
    if not hlo.is_complex(p.dtype) and np.roots([1, 1]).dtype.kind != "c":
        are_real = value_of(np.all(roots.imag == 0))
        guess = Guess("np.roots gives real numbers only if all are", "Pass complex coefficients.")
        roots = roots.real.copy() if guess.settle([are_real, ~are_real]) == 0 else roots
    return np.concatenate([roots, np.zeros(trailing, roots.dtype)]) if trailing else roots


leave_out("it drops leading zeros, so the size of its result depends on the values.", np.polydiv)
