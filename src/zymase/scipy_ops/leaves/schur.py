"""The Schur decomposition A = Z T Z^H. LAPACK computes it, and we supply its derivative.

With dZ = Z W and M = Z^H dA Z, dT = M + T W - W T. W is skew, and must leave dT zero below its
diagonal. In the real form, a pair of complex eigenvalues is a 2 x 2 block whose diagonal entries
LAPACK keeps equal, and that condition takes the place of the zero.
"""

from typing import Any

import numpy as np

from zymase.errors import UnsupportedError
from zymase.scipy_ops.kernels import kernel, without_derivative
from zymase.scipy_ops.leaves.decompositions import as_matrices
from zymase.scipy_ops.linalg import expm
from zymase.scipy_ops.ports import PORTS, needs, original, port
from zymase.tracing import static
from zymase.transforms.custom_rules import custom_jvp
from zymase.transforms.jacobians import jacobian

_LARGEST = 64
"""The derivative is a dense solve in the entries below the diagonal."""


@custom_jvp
def _real_schur(a: Any) -> Any:
    return tuple(kernel("scipy.linalg.schur", original("linalg", "schur"), [a, a], a))


@_real_schur.defjvp
def _rule(primals: Any, tangents: Any) -> Any:
    t, z = _real_schur(*primals)
    if len(t) > _LARGEST:
        raise UnsupportedError(f"schur has a derivative only up to {_LARGEST} rows. Use eig.")
    rows, columns = np.tril_indices(len(t), -1)

    def skew(w: Any) -> Any:
        lower = np.zeros_like(t)
        lower[rows, columns] = w
        return lower - lower.T

    def conditions(change: Any) -> Any:
        gaps = change[rows, rows] - change[columns, columns]
        return np.where(t[rows, columns] != 0, gaps, change[rows, columns])

    def turned(w: Any) -> Any:
        return t @ skew(w) - skew(w) @ t

    moved = z.T @ tangents[0] @ z
    if len(t) == 1:
        return (t, z), (moved, np.zeros_like(z))
    matrix = jacobian(lambda w: conditions(turned(w)), mode="forward")(np.zeros_like(t[rows, 0]))
    w = np.linalg.solve(matrix, -conditions(moved))
    return (t, z), (moved + turned(w), z @ skew(w))


@port("linalg", "schur")
def _schur(a: Any, output: str = "real", *, check_finite: bool = True) -> Any:
    (a,) = as_matrices(a)
    needs(a.shape == a.shape[::-1] and a.size, "a square matrix")
    if a.dtype.kind != "c" and static(output) in ("real", "r"):
        return _real_schur(a)
    needs(static(output) in ("real", "r", "complex", "c"), "output='real' or 'complex'")
    a = a.astype(np.result_type(a.dtype, np.complex64))
    a = without_derivative(a, "the complex Schur form", "LAPACK does not say which phases it picks")
    return tuple(kernel("scipy.linalg.schur", original("linalg", "schur"), [a, a], a))


@port("linalg", "fractional_matrix_power")
def _fractional_power(A: Any, t: Any) -> Any:
    (a,) = as_matrices(A)
    if float(t := static(t)).is_integer():
        return np.linalg.matrix_power(a, int(t))
    is_real = a.dtype.kind != "c" and a.shape == a.shape[::-1]
    needs(is_real, "a real square matrix")
    return expm(t * PORTS["scipy.linalg:logm"](a))
