"""`scipy.sparse.linalg`'s solvers. SciPy's code is the kernel, and also solves the adjoint."""

import functools
import sys
import warnings
from typing import Any

import numpy as np

from zymase import frontend
from zymase.hlo import Array
from zymase.scipy_ops.kernels import System, kernel, solution
from zymase.scipy_ops.ports import Function, needs, original, port, rewritten, unless
from zymase.scipy_ops.sparse.arithmetic import times_dense
from zymase.scipy_ops.sparse.entries import (
    Triplets,
    assembled,
    holding,
    is_sparse,
    is_traced,
    summed,
    triplets,
)
from zymase.tracing import as_array, host, result_type, static, untraced
from zymase.transforms.derivatives import stop_gradient, vjp
from zymase.transforms.implicit import closure_converted


def _compressed(matrix: Any, dtype: Any) -> Any:
    """Sorted, in the format CSC."""
    needs(is_sparse(matrix) and matrix.shape[0] == matrix.shape[1], "a square sparse matrix")
    with untraced():
        like = original("sparse", "csc_array")(matrix.shape)
        if not is_traced(matrix):
            (like := type(like)(matrix, dtype=dtype, copy=True)).sum_duplicates()
            return like
    rows, columns, values = triplets(matrix)
    return assembled(like, rows, columns, values.astype(dtype))


def _system(name: str, solve: Function, matrix: Any = None, is_transposed: bool = False) -> System:
    """`solve(is_transposed, b, *entries)` runs in the kernel. A constant matrix has no entries."""

    def apply(entries: tuple[Any, ...], x: Any) -> Any:
        if not entries:
            return np.zeros_like(x)
        columns = np.repeat(np.arange(matrix.shape[1]), np.diff(matrix.indptr))
        places = (columns, matrix.indices) if is_transposed else (matrix.indices, columns)
        return times_dense(Triplets(places[0], places[1], entries[0]), matrix.shape[0], x)

    def run(entries: tuple[Any, ...], b: Any) -> Any:
        return kernel(name, functools.partial(solve, is_transposed), [b], b, *entries)[0]

    return System(apply, run, lambda: _system(name, solve, matrix, not is_transposed))


def _split(matrix: Any) -> tuple[Any, tuple[Any, ...]]:
    """A plain matrix for the kernel to keep, and the traced entries that it lacks."""
    return (holding(matrix, np.zeros(0)), (matrix.data,)) if is_traced(matrix) else (matrix, ())


class _Factors:
    """Keeps the latest factorisation, for the adjoint and for further right-hand sides."""

    def __init__(self, pattern: Any, is_strict: bool, options: dict[str, Any]) -> None:
        self._pattern, self._is_strict, self._options = pattern, is_strict, options
        self._latest: tuple[tuple[Array, ...], Any] | None = None

    def __call__(self, is_transposed: bool, b: Array, *entries: Array) -> Any:
        linalg, latest = sys.modules["scipy.sparse.linalg"], self._latest
        if latest is None or not all(map(np.array_equal, latest[0], entries)):
            latest = self._latest = None  # So that two never take up memory at once.
            matrix = holding(self._pattern, *entries) if entries else self._pattern
            try:
                latest = self._latest = entries, linalg.splu(matrix, **self._options)
            except RuntimeError:
                if self._is_strict:
                    raise
                warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, 1)
                return np.full_like(b, np.nan)
        return latest[1].solve(b, "T" if is_transposed else "N")


def _solved(system: System, entries: tuple[Any, ...], b: Any, dtype: Any, trans: str = "N") -> Any:
    b = as_array(b).astype(dtype, casting="safe")
    if (trans := static(trans)) == "H":
        return solution(system.transposed, entries, b.conj()).conj()
    return solution({"N": system, "T": system.transposed}[trans], entries, b)


def _part_of_factors(name: str, matrix: Any, **options: Any) -> Any:
    return getattr(original("sparse.linalg", "splu")(matrix, **options), name)


class TracedLU:
    """What `splu` gives for a traced matrix."""

    def __init__(self, matrix: Any, dtype: Any, is_strict: bool, **options: Any) -> None:
        pattern, self._entries = _split(_compressed(matrix, dtype))
        self.shape, self._dtype, self._given = pattern.shape, dtype, (matrix, options)
        factors = _Factors(pattern, is_strict, static(options))
        self._system = _system("scipy.sparse.linalg.splu", factors, pattern)

    def __getattr__(self, name: str) -> Any:
        if name not in ("L", "U", "nnz", "perm_c", "perm_r"):
            raise AttributeError(f"'SuperLU' object has no attribute {name!r}")
        (matrix, options), why = self._given, "the values decide the pattern of the factors."
        return host.call(_part_of_factors, [name, matrix], options, name=f"SuperLU.{name}", why=why)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if as_array(rhs).shape[:1] != self.shape[:1]:
            raise ValueError("b is of incompatible size")
        return _solved(self._system, self._entries, rhs, self._dtype, trans)


def _float_type(*operands: Any) -> Any:
    return result_type(*(np.zeros(0, x.dtype) for x in operands), np.float32(0))


@port("sparse.linalg", "spsolve")
def _spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    needs(not is_sparse(b), "a dense right-hand side")
    b = as_array(b)
    b = b.ravel() if b.shape[1:] == (1,) else b
    return TracedLU(A, _float_type(A, b), False, permc_spec=permc_spec).solve(b)


@port("sparse.linalg", "splu")
def _splu(A: Any, permc_spec: str | None = None, **options: Any) -> TracedLU:
    return TracedLU(A, _float_type(A), True, permc_spec=permc_spec, **options)


@port("sparse.linalg", "factorized")
def _factorized(A: Any) -> Function:
    return _splu(A).solve


@port("sparse.linalg", "SuperLU.solve")
def _solve_with_factors(factors: Any, rhs: Any, trans: str = "N") -> Any:
    def solve(is_transposed: bool, b: Array) -> Any:
        return factors.solve(b, "T" if is_transposed else "N")

    needs(as_array(rhs).shape[0] == factors.shape[0], "shapes that fit")
    dtype = factors.solve(np.zeros(factors.shape[0], bool)).dtype
    return _solved(_system("scipy.sparse.linalg.SuperLU.solve", solve), (), rhs, dtype, trans)


def _with_products(method: Function, A: Any, b: Any, options: Any) -> tuple[Any, int]:
    """For a `LinearOperator` or a dense matrix. Conjugate gradients are compiled.

    Any other method solves the normal equations by them, since it lacks symmetry.
    """
    needs(A.shape[0] == A.shape[1] and b.dtype.kind != "c", "a real square operator")
    b = b.reshape(A.shape[0]).astype(_float_type(A, b))
    needs(set(options) <= {"rtol", "atol", "maxiter", "restart", "M"}, "the usual options")
    product = (lambda x: A @ x) if isinstance(A, np.ndarray) else frontend.callee(A.matvec)
    apply, entries = closure_converted(lambda x: as_array(product(x)), b)
    rtol, atol = static(options.get("rtol", 1e-5)), static(options.get("atol", 0))

    def system(is_transposed: bool) -> System:
        def times(entries: Any, x: Any, transposes: bool = is_transposed) -> Any:
            if not transposes:
                return apply(x, *entries)
            return vjp(lambda y: apply(y, *entries), x)[1](x)[0]

        def solve(entries: Any, rhs: Any) -> Any:
            forth = functools.partial(times, entries)
            back = (
                None if method.__name__ == "cg" else lambda x: times(entries, x, not is_transposed)
            )
            return _conjugate_gradients(forth, back, rhs, rtol, atol * (not is_transposed))

        return System(times, solve, lambda: system(not is_transposed))

    x = solution(system(False), entries, b)
    unless(np.isnan(x), f"{method.__name__} did not converge")
    return x, 0


@rewritten
def _conjugate_gradients(times: Function, transposed: Any, b: Any, rtol: Any, atol: Any) -> Any:
    """With `transposed`, Craig's method: the same steps on A A^T y = b, where x = A^T y."""
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    size, goal, steps = b @ b, np.maximum(rtol**2 * (b @ b), atol**2), 0
    while size > goal and steps < 20 * len(b):
        move = direction if transposed is None else transposed(direction)
        image = times(move)
        length = size / (direction @ image)
        x, residual = x + length * move, residual - length * image
        size, before = residual @ residual, size
        direction, steps = residual + size / before * direction, steps + 1
    return np.where(size <= goal, x, np.nan)


def _iterated(name: str, A: Any, b: Any, x0: Any = None, **options: Any) -> tuple[Any, int]:
    """It starts from zero, whatever `x0` is."""
    method, b = original("sparse.linalg", name), as_array(b)
    needs(options.get("callback") is None, "no callback")
    if not is_sparse(A):
        return _with_products(method, A, b, options)
    needs(not host.holds_live_value(options.get("M")), "a constant preconditioner")
    b, options = b.reshape(A.shape[0]).astype(dtype := _float_type(A, b)), static(options)
    pattern, entries = _split(_compressed(A, dtype))

    def solve(is_transposed: bool, rhs: Array, *values: Array) -> Any:
        matrix = holding(pattern, *values) if values else pattern
        if not is_transposed:
            return method(matrix, rhs, **options)[0]
        x, failure = method(matrix.T, rhs, **{**options, "atol": 0})
        if failure:
            raise RuntimeError(f"{name} did not converge for the derivative. Raise its maxiter.")
        return x

    system = _system(f"scipy.sparse.linalg.{name}", solve, pattern)
    x = solution(system, entries, b)
    residual = stop_gradient(A @ x - b)
    allowed = np.maximum(options.get("rtol", 1e-5) * np.linalg.norm(b), options.get("atol", 0))
    unless(~(np.linalg.norm(residual) <= 2 * allowed), f"{name} did not converge")
    return x, 0


for _name in "bicgstab", "cg", "cgs", "gcrotmk", "gmres", "lgmres":
    port("sparse.linalg", _name)(functools.partial(_iterated, _name))


@port("sparse.linalg", "expm_multiply")
def _exponential_times(A: Any, B: Any) -> Any:
    needs(is_sparse(A) and not is_sparse(B) and not isinstance(B, np.matrix), "a dense vector")
    rows, columns, values = triplets(A)
    entries, b = Triplets(rows, columns, values), as_array(B).astype(_float_type(A, as_array(B)))
    needs(A.shape[0] == A.shape[1] == len(b), "shapes that fit")
    norm = summed(A.shape[:1], columns, np.abs(stop_gradient(values))).max()
    unless(~(norm < 1e7), "the matrix was too large")
    return _taylor_steps(entries, b, np.maximum(np.ceil(norm / 2), 1).astype(int))


@rewritten
def _taylor_steps(entries: Triplets, x: Any, steps: Any) -> Any:
    """The norm of each step is at most 2, and 2**25 / 25! is below the rounding error."""
    for _ in range(steps):
        term = x
        for order in range(1, 25):
            term = times_dense(entries, len(x), term) / (steps * order).astype(x.real.dtype)
            x = x + term
    return x
