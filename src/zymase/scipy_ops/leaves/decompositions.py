"""`scipy.linalg`'s least squares, eigenvalues, matrix functions and matrix equations."""

import functools
from typing import Any

import numpy as np

from zymase.numpy_ops.linalg.spectra import complex_eig, eigenvalues
from zymase.scipy_ops.kernels import System, kernel, solution, without_derivative
from zymase.scipy_ops.linalg import solve_banded
from zymase.scipy_ops.ports import Function, needs, original, port, unless
from zymase.tracing import as_array, check, result_type, sizes, static, value_of
from zymase.transforms.custom_rules import custom_jvp
from zymase.transforms.derivatives import jvp, stop_gradient


def _finite(*arrays: Any, is_checked: bool = True) -> list[Any]:
    dtype = result_type(*arrays, np.float32(0))
    found = [as_array(x).astype(dtype) for x in arrays]
    for x in found if static(is_checked) else ():
        unless(~np.isfinite(x), "an array held infs or NaNs")
    return found


def as_matrices(*arrays: Any) -> list[Any]:
    found = [np.atleast_2d(x) for x in _finite(*arrays)]
    needs(all(x.ndim == 2 for x in found), "one matrix at a time. Use zymase.vmap")
    return found


@port("linalg", "lstsq")
def _lstsq(
    a: Any, b: Any, cond: Any = None, *_: bool, check_finite: bool = True, lapack_driver: Any = None
) -> Any:
    needs(lapack_driver in (None, "gelsd", "gelss"), "a driver that uses the SVD")
    a, b = _finite(a, b, is_checked=check_finite)
    x, residuals, rank, values = np.linalg.lstsq(
        a, b, np.finfo(a.dtype).eps if cond is None else cond
    )
    unless(rank < min(a.shape), "the matrix lacked full rank")
    misfit = np.sum(np.abs(a @ x - b) ** 2, 0) if a.shape[0] > a.shape[1] else residuals[:0]
    return x, misfit, min(a.shape), values


@port("linalg", "eig")
def _eig(a: Any, *, right: bool = True, check_finite: bool = True) -> Any:
    (a,) = as_matrices(a)
    if not static(right) or a.dtype.kind == "c":
        return tuple(np.linalg.eig(a)) if static(right) else eigenvalues(a)
    values, vectors = complex_eig(a)
    is_real = np.all(values.imag == 0)  # SciPy then gives real vectors.
    if (trap := sizes.assumed("real", lambda: TypeError("the eigenvalues are complex"))) is None:
        unless(is_real, "the eigenvalues were real, and once complex")
        return values, vectors
    check(value_of(~is_real), trap)
    return values, vectors.real.copy()


@port("linalg", "solveh_banded")
def _solveh_banded(
    ab: Any, b: Any, *, lower: bool = False, check_finite: bool = True, **_: bool
) -> Any:
    """SciPy finds out whether the matrix is positive definite."""
    ab, b = _finite(ab, b, is_checked=check_finite)
    needs(ab.ndim == 2 and len(ab) <= len(b), "one matrix at a time")
    lower, width = bool(static(lower)), len(ab) - 1

    def is_definite(bands: Any) -> bool:
        (factorise,) = original("linalg", "get_lapack_funcs")(["pbtrf"], [bands])
        return bool(factorise(bands, lower=lower)[1] == 0)

    (holds,) = kernel("scipy.linalg.lapack.pbtrf", is_definite, [np.True_], stop_gradient(ab))
    unless(~holds, "the matrix was not positive definite")
    own = list(ab if lower else ab[::-1])
    mirrored = [np.roll(row, n if lower else -n).conj() for n, row in enumerate(own)][1:]
    above, below = (mirrored, own[1:]) if lower else (own[1:], mirrored)
    return solve_banded((width, width), np.stack([*above[::-1], own[0].real, *below]), b)


@port("linalg", "eigvals")
def _eigvals(a: Any, *, check_finite: bool = True) -> Any:
    return eigenvalues(as_matrices(a)[0])


def _sylvester(is_transposed: bool = False) -> System:
    def apply(entries: Any, x: Any) -> Any:
        a, b = (y.T for y in entries) if is_transposed else entries
        return a @ x + x @ b

    def solve(entries: Any, q: Any) -> Any:
        a, b = (y.T for y in entries) if is_transposed else entries
        solver = original("linalg", "solve_sylvester")
        return kernel("scipy.linalg.solve_sylvester", solver, [q], a, b, q)[0]

    return System(apply, solve, lambda: _sylvester(not is_transposed))


@port("linalg", "solve_sylvester")
def _solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b, q = as_matrices(a, b, q)
    needs(a.shape + b.shape == (len(q),) * 2 + q.shape[1:] * 2, "shapes that fit")
    return solution(_sylvester(), (a, b), q)


@port("linalg", "solve_continuous_lyapunov")
def _continuous_lyapunov(a: Any, q: Any) -> Any:
    (a,) = as_matrices(a)
    return _solve_sylvester(a, a.conj().T, q)


def _stein(is_transposed: bool = False) -> System:
    def apply(entries: Any, x: Any) -> Any:
        a = entries[0].T if is_transposed else entries[0]
        return x - a @ x @ a.conj().T

    def solve(entries: Any, q: Any) -> Any:
        a, solver = (
            entries[0].T if is_transposed else entries[0],
            original("linalg", "solve_discrete_lyapunov"),
        )
        return kernel("scipy.linalg.solve_discrete_lyapunov", solver, [q], a, q)[0]

    return System(apply, solve, lambda: _stein(not is_transposed))


@port("linalg", "solve_discrete_lyapunov")
def _discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    a, q = as_matrices(a, q)
    needs(a.shape == q.shape == q.shape[::-1], "square matrices of one shape")
    return solution(_stein(), (a,), q)


def _toeplitz(is_transposed: bool = False) -> System:
    def apply(entries: Any, x: Any) -> Any:
        column, row = entries[::-1] if is_transposed else entries
        return np.convolve(np.concatenate([row[:0:-1], entries[0][:1], column[1:]]), x, "valid")

    def solve(entries: Any, b: Any) -> Any:
        def compute(column: Any, row: Any, b: Any) -> Any:
            sides = (np.r_[column[0], row[1:]], column) if is_transposed else (column, row)
            return original("linalg", "solve_toeplitz")(sides, b)

        return kernel("scipy.linalg.solve_toeplitz", compute, [b], *entries, b)[0]

    return System(apply, solve, lambda: _toeplitz(not is_transposed))


@port("linalg", "solve_toeplitz")
def _solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    sides = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, as_array(c_or_cr).conj())
    column, row, b = (x + np.float64(0) for x in _finite(*sides, b, is_checked=check_finite))
    needs(column.shape == row.shape == b.shape and b.ndim == 1, "vectors of one length")
    return solution(_toeplitz(), (column, row), b)


def _with_rule(name: str, tangent: Function) -> Function:
    """SciPy's function of matrices. `tangent(result, arguments, their tangents)` is its rule."""

    def run(*matrices: Any) -> Any:
        solver = original("linalg", name)

        def compute(*given: Any) -> Any:
            result = solver(*given)
            is_same = np.iscomplexobj(result) <= np.iscomplexobj(given[0])
            return result if is_same else np.full(result.shape, np.nan)

        return kernel(f"scipy.linalg.{name}", compute, matrices[:1], *matrices)[0]

    function: Any = custom_jvp(run)
    function.defjvp(lambda given, changes: (x := function(*given), tangent(x, given, changes)))

    def checked(*arrays: Any) -> Any:
        matrices = as_matrices(*arrays)
        needs(matrices[0].shape == matrices[0].shape[::-1], "a square matrix")
        result = function(*matrices)
        unless(np.isnan(result), f"{name} had no result in the dtype of its argument")
        return result

    return checked


def _change_of_logarithm(is_transposed: bool = False) -> System:
    """It is a block of the logarithm of [[A, dA], [0, A]] (Higham, Functions of Matrices, 3.2)."""

    def compute(a: Any, change: Any) -> Any:
        scale = np.abs(change).max() / np.abs(a).max() or 1
        block = original("linalg", "logm")(np.block([[a, change / scale], [0 * a, a]]))
        return scale * (block if np.iscomplexobj(a) else block.real)[: len(a), len(a) :]

    def solve(entries: Any, change: Any) -> Any:
        a = entries[0].T if is_transposed else entries[0]
        return kernel("scipy.linalg.logm", compute, [change], a, change)[0]

    return System(lambda _, x: 0 * x, solve, lambda: _change_of_logarithm(not is_transposed))


def _logarithm_tangent(_: Any, given: Any, changes: Any) -> Any:
    a = without_derivative(given[0], "logm", "it has only a first derivative")
    return solution(_change_of_logarithm(), (a,), changes[0])


def _riccati_tangent(is_discrete: bool, x: Any, given: Any, changes: Any) -> Any:
    """The gain is optimal, so its change does not count."""
    a, b, _, r = given
    weighted = b.conj().T @ x
    gain = (
        np.linalg.solve(r + weighted @ b, weighted @ a)
        if is_discrete
        else np.linalg.solve(r, weighted)
    )

    def residual(a: Any, b: Any, q: Any, r: Any) -> Any:
        loop = a - b @ gain
        moved = loop.conj().T @ x @ loop if is_discrete else loop.conj().T @ x + x @ loop
        return moved + gain.conj().T @ r @ gain + q

    drift, loop = jvp(residual, given, changes)[1], (a - b @ gain).conj().T
    drift = (drift + drift.conj().T) / 2
    if is_discrete:
        return solution(_stein(), (loop,), drift)
    return solution(_sylvester(), (loop, loop.conj().T), -drift)


_TANGENTS: dict[str, Function] = {
    "sqrtm": lambda root, _, changes: solution(_sylvester(), (root, root), changes[0]),
    "logm": _logarithm_tangent,
    "solve_continuous_are": functools.partial(_riccati_tangent, False),
    "solve_discrete_are": functools.partial(_riccati_tangent, True),
}
for _name, _tangent in _TANGENTS.items():
    port("linalg", _name)(_with_rule(_name, _tangent))
