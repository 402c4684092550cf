"""The common routines of `scipy.linalg.blas` and `lapack`, for real numbers.

Each takes its usual options by keyword. One that is asked to overwrite an argument is a host call.
"""

import functools
from typing import Any

import numpy as np

from zymase.scipy_ops import linalg
from zymase.scipy_ops.ports import Function, needs, port, unless
from zymase.tracing import as_array, as_python_number, dtype_of, shape_of, static


def _either(a: Any, is_transposed: Any) -> Any:
    return a.T if static(is_transposed) else a


def _triangle(a: Any, lower: Any, other: Any = 0) -> Any:
    is_kept = np.tri(len(a), dtype=bool)
    return np.where(is_kept if static(lower) else is_kept.T, a, other)


def _gemm(
    alpha: Any, a: Any, b: Any, *, beta: Any = 0, c: Any = 0, trans_a: int = 0, trans_b: int = 0
) -> Any:
    needs(a.ndim == b.ndim == 2, "matrices")
    return alpha * _either(a, trans_a) @ _either(b, trans_b) + beta * c


def _syrk(alpha: Any, a: Any, *, trans: int = 0, lower: int = 0) -> Any:
    return _triangle(alpha * _either(a, trans) @ _either(a, trans).T, lower)


def _potrf(a: Any, *, lower: int = 0, clean: int = 1) -> Any:
    full = _triangle(a, lower, a.T)
    unless(~np.all(np.linalg.eigvalsh(full) > 0), "the matrix was not positive definite")
    return _triangle(linalg.cholesky(a, bool(static(lower))), lower, 0 if static(clean) else a), 0


def _potri(c: Any, *, lower: int = 0) -> Any:
    unless(np.diagonal(c) == 0, "the matrix was singular")
    return _triangle(
        linalg.cho_solve((c, bool(static(lower))), np.eye(len(c), dtype=c.dtype)), lower, c
    ), 0


def _trtrs(a: Any, b: Any, *, lower: int = 0, trans: int = 0, unitdiag: int = 0) -> Any:
    unless(np.diagonal(a) == 0, "the matrix was singular")
    return linalg.solve_triangular(a, b, trans, bool(static(lower)), bool(static(unitdiag))), 0


def _gesv(a: Any, b: Any, **_: bool) -> Any:
    packed, pivots = linalg.lu_factor(a)
    unless(np.diagonal(packed) == 0, "the matrix was singular")
    return packed, pivots, linalg.lu_solve((packed, pivots), b), 0


_ROUTINES: dict[str, dict[str, Function]] = {
    "blas": {
        "asum": lambda x: as_python_number(np.abs(x).sum()),
        "dot": lambda x, y: as_python_number(x.ravel("F") @ y.ravel("F")),
        "gemm": _gemm,
        "gemv": lambda alpha, a, x, *, trans=0: alpha * _either(a, trans) @ x.ravel("F"),
        "ger": lambda alpha, x, y: alpha * np.outer(x, y),
        "nrm2": lambda x: as_python_number(np.linalg.norm(x.ravel())),
        "syrk": _syrk,
    },
    "lapack": {
        "gesv": _gesv,
        "potrf": _potrf,
        "potri": _potri,
        "potrs": lambda c, b, *, lower=0: (linalg.cho_solve((c, bool(static(lower))), b), 0),
        "trtrs": _trtrs,
    },
}


def _in_precision(routine: Function, dtype: type, /, *args: Any, **options: Any) -> Any:
    needs(all(dtype_of(x).kind != "c" for x in (*args, *options.values())), "real numbers")
    options = {name: as_array(x).astype(dtype) if shape_of(x) else x for name, x in options.items()}
    return routine(*(as_array(x).astype(dtype) for x in args), **options)


for _library, _routines in _ROUTINES.items():
    for _name, _routine in _routines.items():
        for _letter, _dtype in ("s", np.float32), ("d", np.float64):
            _port = functools.partial(_in_precision, _routine, _dtype)
            port(f"linalg.{_library}", _letter + _name)(_port)
