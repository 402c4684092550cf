"""`np.linalg`: `eig`, `eigh` and `svd`, and from those `pinv`, `lstsq` and `matrix_rank`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.hlo import Value
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites import solves, spectra
from zymase.hlo.composites.stacking import surrogate
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import NO_VALUE
from zymase.numpy_ops.linalg.solves import fail_where, in_double, matrices, named_result, rounded
from zymase.tracing import (
    TracedArray,
    dtype_of,
    implements,
    shape_of,
    sizes,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import Operand
from zymase.tracing.regions.guesses import Assumption, Guess

_EPSILON = float(np.finfo(np.float64).eps)


def _all_nan(values: Value) -> Value:
    return hlo.reduce_all(hlo.is_nan(values), [values.ndim - 1])


def _eigh_of(x: Value, uplo: str, *, vectors: bool) -> list[Value]:
    if uplo.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    results = spectra.eigh(x, lower=uplo.upper() == "L", vectors=vectors)
    if x.shape[-1] > 2:  # LAPACK solves smaller problems directly, and lets NaN through.
        fail_where(_all_nan(results[0]), "Eigenvalues did not converge")
    return results


@variants(np.linalg.eigh, given=True)
@variants(np.linalg.eigvalsh, given=False)
def _eigh(vectors: bool, /, a: Operand, UPLO: str = "L") -> Any:
    x, dtype = matrices(a)
    results = _eigh_of(x, UPLO, vectors=vectors)
    return named_result("EighResult", results, dtype) if vectors else rounded(results[0], dtype)


@functools.cache
def _eigenvalues_are_always_complex() -> bool:
    return np.linalg.eigvals(np.eye(1)).dtype.kind == "c"


@variants(np.linalg.eig, given=True)
@variants(np.linalg.eigvals, given=False)
def _eig(vectors: bool, /, a: Operand) -> Any:
    x, dtype = matrices(a)
    if not hlo.is_complex(x.dtype) and not _eigenvalues_are_always_complex():
        raise UnsupportedError(
            "before NumPy 2.5, the values of a real matrix decide whether eig and eigvals give "
            "real or complex results. Pass `a.astype(complex)`, or use eigh if it is symmetric."
        )
    results = _eig_of(x, vectors)
    return named_result("EigResult", results, dtype) if vectors else rounded(results[0], dtype)


def _eig_of(x: Value, vectors: bool) -> list[Value]:
    fail_where(mx.not_finite(x), "Array must not contain infs or NaNs")
    results = spectra.eig(x, vectors=vectors)
    fail_where(hlo.is_nan(results[0]), "Eigenvalues did not converge")
    return results


def complex_eig(a: Operand) -> list[TracedArray]:
    """The values and the vectors, which are complex whatever NumPy's version."""
    x, dtype = matrices(a)
    return [rounded(result, dtype) for result in _eig_of(x, vectors=True)]


def eigenvalues(a: Operand) -> TracedArray:
    """They are complex, whatever NumPy's version."""
    x, dtype = matrices(a)
    return rounded(_eig_of(x, vectors=False)[0], dtype)


def svd_of(x: Value, *, vectors: bool = False, full: bool = False) -> list[Value]:
    """s, and with `vectors` U and V^H. An infinite element gives NaN, and a NaN raises."""
    results = spectra.svd(x, vectors=vectors, full=vectors and full)
    if x.size:
        is_infinite = mx.any_element(mx.not_finite(x)) & ~mx.any_element(hlo.is_nan(x))
        fail_where(_all_nan(results[0]) & ~is_infinite, "SVD did not converge")
    return results


def _hermitian_svd(x: Value, *, vectors: bool) -> list[Value]:
    w, *v = _eigh_of(x, "L", vectors=vectors)
    order = hlo.reverse(mx.sorted_with_order(hlo.abs_(w))[1], [w.ndim - 1])
    w = hlo.reshape(mx.take_rows(hlo.reshape(w, (*w.shape, 1)), order), w.shape)
    if not vectors:
        return [hlo.abs_(w)]
    u = mx.take_columns(v[0], order)
    return [hlo.abs_(w), u, mx.adjoint(mx.scale_columns(u, mx.phase(w)))]


@implements(np.linalg.svd)
def _svd(
    a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> TracedArray:
    full, vectors, hermitian = map(bool, static((full_matrices, compute_uv, hermitian)))
    x, dtype = matrices(a, square=hermitian)
    s, *uv = (
        _hermitian_svd(x, vectors=vectors) if hermitian else svd_of(x, vectors=vectors, full=full)
    )
    return named_result("SVDResult", [uv[0], s, uv[1]], dtype) if vectors else rounded(s, dtype)


def _largest(s: Value) -> Value:
    """The first singular value, in every place."""
    return hlo.broadcast_to(mx.columns(s, 0, min(1, s.shape[-1])), s.shape)


def _per_spectrum(tolerance: Operand, s: Value) -> Value:
    """A number, or one for each matrix, in every place of `s`."""
    given = value_of(tolerance, s.dtype)
    if np.broadcast_shapes(given.shape, s.shape[:-1]) != s.shape[:-1]:
        message = f"a tolerance of shape {given.shape} is too large for a stack of {s.shape[:-1]}"
        raise UnsupportedError(f"{message}. Broadcast the matrices first.")
    return mx.per_matrix(hlo.broadcast_to(given, s.shape[:-1]), s)


class _TruncatedSVD:
    """A matrix without the singular values up to `cutoff` times the largest."""

    def __init__(self, a: Value, cutoff: Callable[[Value], Value], *, only_noise: bool) -> None:
        self.a, self._only_noise = a, only_noise
        self.s, self.u, self.vh = svd_of(a, vectors=True)
        self.kept = self.s > cutoff(self.s) * _largest(self.s)
        self._scaled_v = mx.scale_columns(mx.adjoint(self.vh), hlo.select(self.kept, 1 / self.s, 0))

    def pseudo_inverse(self) -> Value:
        value = hlo.matmul(self._scaled_v, mx.adjoint(self.u))
        # Unlike the SVD's, this rule holds at repeated singular values. It takes the dropped as 0.
        (marked,) = solves.pinv(self.a, hlo.stop_gradient(value))
        if self._only_noise:
            return marked
        noise = _largest(self.s) * (max(self.a.shape[-2:]) * _EPSILON)
        drops_more = hlo.reduce_any(~self.kept & (self.s > noise), [self.s.ndim - 1])
        return mx.replaced_where(drops_more, value, marked)

    def solve(self, b: Value) -> Value:
        value = hlo.matmul(self._scaled_v, hlo.matmul(mx.adjoint(self.u), b))
        return surrogate(value, hlo.matmul(self.pseudo_inverse(), b))


@implements(np.linalg.pinv)
def _pinv(
    a: Operand, rcond: Operand | None = None, hermitian: bool = False, *, rtol: Operand = NO_VALUE
) -> TracedArray:
    if rcond is not None and rtol is not NO_VALUE:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    x, dtype = matrices(a, square=bool(static(hermitian)))
    is_default = rcond is None and rtol is NO_VALUE
    if rcond is None:
        by_size = max(x.shape[-2:]) * np.finfo(dtype).eps
        rcond = 1e-15 if is_default else by_size if rtol is None else rtol
    x = mx.hermitian(x, lower=True) if static(hermitian) else x
    truncated = _TruncatedSVD(x, functools.partial(_per_spectrum, rcond), only_noise=is_default)
    result = rounded(truncated.pseudo_inverse(), dtype)
    return result if x.size else wrap(value_of(result, dtype_of(a)))


@implements(np.linalg.lstsq)
def _lstsq(a: Operand, b: Operand, rcond: Operand | None = None) -> Any:
    for rank, allowed in ((len(shape_of(a)), (2,)), (len(shape_of(b)), (1, 2))):
        if rank not in allowed:
            raise LinAlgError(f"{rank}-dimensional array given. Array must be two-dimensional")
    left, dtype = matrices(a, b, square=False)
    right, (m, n) = in_double(b, dtype), left.shape
    m = sizes.common(right.shape[0], m, lambda *_: LinAlgError("Incompatible dimensions"))
    hlo.dims.require_exact(right.shape[1:])
    # The shortest solution ignores rows and columns of zeros.
    left = hlo.resize(left, room := [hlo.dims.capacity(length) for length in (m, n)])
    columns = hlo.reshape(sizes.conformed(right, 0, room[0]), (room[0], math.prod(right.shape[1:])))
    noise = _EPSILON * sizes.as_number(hlo.dims.maximum(m, n))

    def cutoff(s: Value) -> Value:
        given = _per_spectrum(noise if rcond is None else rcond, s)
        return hlo.select((given <= 0) | (given >= 1), _EPSILON / 2, given)  # As LAPACK has it.

    truncated = _TruncatedSVD(left, cutoff, only_noise=rcond is None)
    x = truncated.solve(columns)
    kept = mx.sum_last(hlo.convert(truncated.kept, np.int32))
    misfit = columns - hlo.matmul(left, x)
    residuals = mx.column_sums(mx.real_part(hlo.conj(misfit) * misfit))
    solution = sizes.conformed(hlo.reshape(x, (room[1], *right.shape[1:])), 0, n)
    if hlo.dims.is_variable([m, n]):
        is_given = (kept >= n) & (hlo.constant(m, hlo.INDEX) > n)
        count = sizes.of_value(hlo.convert(is_given, hlo.INDEX) * residuals.size, residuals.size)
        errors = rounded(hlo.resize(residuals, [count]), dtype)
    else:
        errors = _residuals(residuals, kept >= n if m > n else None, dtype)
    values = hlo.resize(truncated.s, [hlo.dims.minimum(m, n)])
    return rounded(solution, dtype), errors, wrap(kept), rounded(values, dtype)


def _residuals(sums: Value, has_full_rank: Value | None, dtype: hlo.DType) -> TracedArray:
    """NumPy gives them only for a tall matrix of full rank."""
    guess = Guess(
        "the shape of the residuals depends on the rank", "Compute them from the solution."
    )
    if has_full_rank is None or (
        guess.has_failed and not guess.settle([~has_full_rank, has_full_rank])
    ):
        return rounded(mx.columns(sums, 0, 0), dtype)
    found = rounded(hlo.select(has_full_rank, sums, math.nan), dtype)
    if not guess.has_failed:
        found._assumption = Assumption([guess], wrap(has_full_rank))
    return found


@implements(np.linalg.matrix_rank)
def _matrix_rank(
    A: Operand, tol: Operand | None = None, hermitian: bool = False, *, rtol: Operand | None = None
) -> Any:
    if rtol is not None and tol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if len(shape_of(A)) < 2:
        return np.any(np.not_equal(A, 0)).astype(np.intp).item()
    s = value_of(_svd(A, compute_uv=False, hermitian=hermitian))
    rtol = max(shape_of(A)[-2:]) * np.finfo(s.dtype).eps if rtol is None else rtol
    limit = _largest(s) * _per_spectrum(rtol, s) if tol is None else _per_spectrum(tol, s)
    return wrap(mx.sum_last(hlo.convert(s > limit, np.intp)))
