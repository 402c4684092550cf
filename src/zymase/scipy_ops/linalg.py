"""`scipy.linalg`. Each public function here implements SciPy's of that name.

SciPy may overwrite an argument on request, but need not, so `overwrite_*` changes nothing. Nor do
the choices of driver and workspace.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.hlo import Value
from zymase.hlo.composites import factorizations
from zymase.hlo.composites import matrices as mx
from zymase.hlo.composites.exponential import exponential
from zymase.hlo.composites.kernels import TRANSPOSES
from zymase.numpy_ops.linalg.solves import checked_cholesky, fail_where, of_any_order
from zymase.tracing import as_array, as_python_number, check, result_type, static, value_of, wrap
from zymase.tracing.arrays.annotations import AnyArray, Axes, Operand
from zymase.transforms.combinators import scan
from zymase.transforms.vmap import vmap

_STRUCTURES = {"gen": "general", "sym": "symmetric", "her": "hermitian", "pos": "positive definite"}


def _floats(check_finite: bool, *arrays: Operand) -> list[Any]:
    """The arrays in their common precision."""
    dtype = result_type(*arrays, np.float32(0))
    values = [value_of(x, dtype) for x in arrays]
    for x in values if static(check_finite) else ():
        check(mx.not_finite(x), lambda: ValueError("array must not contain infs or NaNs"))
    return list(map(wrap, values))


def _square(check_finite: bool, a: Operand, *others: Operand) -> list[Any]:
    a, *rest = _floats(check_finite, a, *others)
    a = np.atleast_2d(a)
    if a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"expected a square matrix, got shape {a.shape}")
    return [a, *rest]


def _solved(method: Callable[[Value, Value], Value], a: AnyArray, b: AnyArray) -> Any:
    """`method` gets stacks of matrices of one shape."""
    columns = b.reshape(b.size, 1) if b.ndim < 2 else b
    if columns.shape[-2] != a.shape[-1]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} are incompatible")
    stack = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    x = method(*(hlo.broadcast_to(value_of(y), stack + y.shape[-2:]) for y in (a, columns)))
    return wrap(hlo.reshape(x, x.shape[:-1]) if b.ndim < 2 else x)


def _transpose(trans: int | str) -> str:
    trans = static(trans)
    if (how := TRANSPOSES.get("NTC"[trans] if trans in (0, 1, 2) else trans)) is None:
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return how


def _as_assumed(a: AnyArray, assume_a: Any, lower: bool) -> Any:
    """The matrix that SciPy reads out of `a`."""
    kind, lower = _STRUCTURES.get(assume_a, assume_a), bool(static(lower))
    if kind in (None, "general", "banded"):
        return a
    if kind == "symmetric":
        return np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
    if kind in ("hermitian", "positive definite"):
        if kind == "positive definite":
            checked_cholesky(hlo.stop_gradient(value_of(a)), lower=lower)
        return wrap(mx.hermitian(value_of(a), lower=lower))
    n = a.shape[-1]
    bands = {"diagonal": (0, 0), "tridiagonal": (1, 1), "upper triangular": (0, n)}
    bands["lower triangular"] = (n, 0)
    if kind not in bands:
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    return np.triu(np.tril(a, bands[kind][1]), -bands[kind][0])


@of_any_order
def solve(
    a: Operand,
    b: Operand,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = _square(check_finite, a, b)
    a = _as_assumed(a, assume_a, lower)
    return np.linalg.solve(a.mT if static(transposed) else a, np.atleast_1d(b))


def solve_banded(
    l_and_u: tuple[int, int],
    ab: Operand,
    b: Operand,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (below, above), (ab, b) = static(l_and_u), _floats(check_finite, ab, b)
    if ab.ndim < 2 or ab.shape[-2] != below + above + 1:
        raise ValueError(f"l + u + 1 = {below + above + 1} diagonals do not fit {ab.shape}")
    if ab.ndim > 2 or b.ndim > 2:
        columns = b[:, None] if b.ndim == 1 else b
        stack = np.broadcast_shapes(ab.shape[:-2], columns.shape[:-2])
        rows = (
            np.broadcast_to(y, stack + y.shape[-2:]).reshape(-1, *y.shape[-2:])
            for y in (ab, columns)
        )
        x = vmap(partial(_banded, below, above))(*rows)
        return x.reshape(*stack, *(b.shape if b.ndim == 1 else b.shape[-2:]))
    if b.shape[:1] != ab.shape[1:]:
        raise ValueError("shapes of ab and b are not compatible.")
    return _banded(below, above, ab, b.reshape(len(b), -1)).reshape(b.shape) if b.size else b


def _banded(below: int, above: int, ab: Any, b: Any) -> Any:
    """Gaussian elimination with row pivoting, on a window that slides down the diagonal."""
    n, width = len(b), below + above + 1
    offsets = np.arange(width)
    columns = wrap(hlo.iota((n + below + 1, 1), 0)) - below + offsets
    is_there = (columns >= 0) & (columns < n) & (columns[:, below, None] < n)
    band = np.where(is_there, ab[width - 1 - offsets, np.clip(columns, 0, n - 1)], 0)
    rows = np.concatenate([band, np.pad(b, ((0, below + 1), (0, 0)))], 1)
    first = [
        np.concatenate([np.roll(rows[i, :width], i - below), rows[i, width:]])
        for i in range(below + 1)
    ]

    def eliminate(window: Any, entering: Any) -> tuple[Any, Any]:
        best = np.argmax(np.abs(window[:, 0]))
        pivot = window[best]
        rest = np.where(np.arange(1, below + 1)[:, None] == best, window[0], window[1:])
        rest = rest - rest[:, :1] / pivot[0] * pivot
        moved = np.concatenate([rest[:, 1:width], np.zeros_like(rest[:, :1]), rest[:, width:]], 1)
        return np.concatenate([moved, entering[None]]), pivot

    def substitute(later: Any, row: Any) -> tuple[Any, Any]:
        x = (row[width:] - np.sum(row[1:width, None] * later, 0)) / row[0]
        return np.concatenate([x[None], later])[:-1].copy(), x

    _, upper = scan(eliminate, np.stack(first), rows[below + 1 :])
    fail_where(value_of(upper[:, 0] == 0), "singular matrix")
    return scan(substitute, np.zeros_like(b, shape=(width - 1, b.shape[1])), upper, reverse=True)[1]


@of_any_order
def solve_triangular(
    a: Operand,
    b: Operand,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = _square(check_finite, a, b)
    how, lower, unit = _transpose(trans), bool(static(lower)), bool(static(unit_diagonal))
    if not unit:
        fail_where(hlo.eq(mx.diagonal(value_of(a)), 0), "singular matrix")
    solver = partial(hlo.triangular_solve, lower=lower, unit_diagonal=unit, transpose_a=how)
    return _solved(solver, a, b)


@of_any_order
def cholesky(
    a: Operand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    (a,) = _square(check_finite, a)
    return wrap(checked_cholesky(value_of(a), lower=bool(static(lower))))


def cho_factor(
    a: Operand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return cholesky(a, lower, overwrite_a, check_finite), lower


def cho_solve(
    c_and_lower: tuple[Operand, bool],
    b: Operand,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    lower = bool(static(c_and_lower[1]))

    def twice(factor: Value, x: Value) -> Value:
        for how in ("NO_TRANSPOSE", "ADJOINT")[:: 1 if lower else -1]:
            x = hlo.triangular_solve(factor, x, lower=lower, transpose_a=how)
        return x

    return _solved(twice, *_square(check_finite, c_and_lower[0], b))


def lu_factor(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,) = _floats(check_finite, a)
    if a.ndim < 2:
        raise ValueError(f"expected a matrix, got shape {a.shape}")
    return tuple(map(wrap, factorizations.lu(value_of(a))))


def lu_solve(
    lu_and_piv: tuple[Operand, Operand],
    b: Operand,
    trans: int | str = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    how = _transpose(trans)

    def substitute(packed: Value, x: Value) -> Value:
        pivots = hlo.broadcast_to(value_of(lu_and_piv[1], mx.PIVOT), packed.shape[:-1])
        (order,) = factorizations.permutation(pivots, size=packed.shape[-1])
        is_plain = how == "NO_TRANSPOSE"
        x = mx.take_rows(x, order) if is_plain else x
        for lower in (is_plain, not is_plain):
            x = hlo.triangular_solve(packed, x, lower=lower, unit_diagonal=lower, transpose_a=how)
        return x if is_plain else mx.take_rows(x, mx.sorted_with_order(order)[1])

    return _solved(substitute, *_square(check_finite, lu_and_piv[0], b))


def inv(
    a: Operand,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    (a,) = _square(check_finite, a)
    return np.linalg.inv(_as_assumed(a, assume_a, lower))


def det(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,) = _square(check_finite, a)
    return np.linalg.det(a.astype(np.promote_types(a.dtype, float)))


def expm(A: Operand) -> Any:
    (a,) = _square(False, A)
    return wrap(hlo.convert(exponential(value_of(a, np.promote_types(a.dtype, float))), a.dtype))


def eigh(
    a: Operand,
    b: Operand | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    subset_by_index: Sequence[int] | None = None,
    driver: str | None = None,
) -> Any:
    a, *metric = _square(check_finite, a, *([] if b is None else [b]))
    a = _as_assumed(a, "hermitian", lower)
    if metric:
        root = np.linalg.cholesky(_as_assumed(metric[0], "hermitian", lower))
        a = solve_triangular(root, solve_triangular(root, a, lower=True).conj().mT, lower=True)
    first, last = (0, a.shape[-1] - 1) if subset_by_index is None else static(subset_by_index)
    if subset_by_index is not None and not 0 <= first <= last < a.shape[-1]:
        raise ValueError(f"subset_by_index must lie in [0, {a.shape[-1] - 1}] and ascend")
    if static(eigvals_only):
        return np.linalg.eigvalsh(a)[..., first : last + 1]
    values, vectors = (x[..., first : last + 1] for x in np.linalg.eigh(a))
    return values, solve_triangular(root, vectors, "C", lower=True) if metric else vectors


def svd(
    a: Operand,
    full_matrices: bool = True,
    compute_uv: Any = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    result = np.linalg.svd(_floats(check_finite, a)[0], full_matrices, compute_uv)
    return tuple(result) if static(compute_uv) else result


def svdvals(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return svd(a, compute_uv=False, check_finite=check_finite)


def qr(
    a: Operand,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if static(pivoting) or mode == "raw":
        raise UnsupportedError("scipy.linalg.qr cannot pivot traced values, or give its raw form")
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError(f"mode must be 'full', 'r', 'economic' or 'raw', not {mode!r}")
    (a,) = _floats(check_finite, a)
    q, r = np.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


def pinv(a: Operand, *, rtol: Any = None, check_finite: bool = True) -> Any:
    return np.linalg.pinv(_floats(check_finite, a)[0], rtol=rtol)


def norm(
    a: Operand,
    ord: Any = None,
    axis: Axes = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Any:
    _floats(check_finite, a)
    a, found = as_array(a), np.linalg.norm(as_array(a), ord, axis, keepdims)
    by_blas = a.size and a.dtype.char in "fdFD" and axis is None and not static(keepdims)
    is_number = by_blas and static(ord) in (
        [None, 2] if a.ndim == 1 else [1, np.inf] * (a.ndim == 2)
    )
    return as_python_number(found) if is_number else found
