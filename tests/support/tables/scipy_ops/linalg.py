"""`scipy.linalg`."""

import itertools

import numpy as np
import scipy.linalg as sl

from support.matrices import positive_definite
from support.numpy_cases import case, sample
from support.tables.linalg import regular

STRUCTURES = ("gen", "sym", "her", "pos", "diagonal", "tridiagonal", "upper triangular")


def cases():
    yield from (c.but(ulps=256) for c in _plain())
    yield from (c.but(ulps=256, slow=True, grad=False) for c in _keywords())


def _unsigned(*args, **kwargs):
    return [abs(x) for x in sl.eigh(*args, **kwargs)]


def _plain():
    yield case(sl.cholesky, positive_definite(2))
    yield case(sl.cho_factor, positive_definite(2), lower=True).but(
        via=lambda a, lower: np.tril(sl.cho_factor(a, lower)[0])
    )
    yield case(sl.cho_solve, (regular(3, 3), False), sample(3))
    yield case(sl.solve_triangular, regular(3, 3), sample((3, 2)), lower=True)
    yield case(sl.solve, regular(3, 3), sample(3), assume_a="pos")
    yield case(sl.expm, 4 * sample((2, 2)))
    yield case(sl.lu_factor, sample((3, 3)))
    yield case(sl.lu_solve, (regular(3, 3), np.int32([2, 2, 2])), sample(3))
    # These only rearrange arguments for a function of NumPy's.
    for c in (
        case(sl.solve_banded, (1, 2), sample((4, 5)), sample(5)),
        case(sl.eigh, sample((3, 3)), positive_definite(3)).but(via=_unsigned),
        *(case(f, regular(3, 3)) for f in (sl.inv, sl.det, sl.eigvalsh)),
        *(case(f, sample((3, 2))) for f in (sl.svd, sl.svdvals, sl.qr, sl.pinv, sl.norm)),
    ):
        yield c.but(grad=False)


def _keywords():
    for trans, lower in itertools.product((0, "T", 2), (False, True)):
        a = regular(3, 3, dtype="c16")
        yield case(sl.solve_triangular, a, sample(3), trans, lower, unit_diagonal=lower)
        yield case(sl.cho_solve, (a, lower), sample((3, 2), "f4"))
    for trans in range(3):
        yield case(sl.lu_solve, (regular(3, 3, dtype="c16"), np.int32([1, 2, 2])), sample(3), trans)
    for structure, lower in itertools.product(STRUCTURES, (False, True)):
        a = regular(3, 3, dtype="c16")
        np.fill_diagonal(a, 9)
        yield case(sl.solve, a, sample((3, 2)), lower, assume_a=structure)
    yield case(sl.solve, regular(2, 3, 3), sample(3), transposed=True)
    yield case(sl.solve, np.diag([1.0, -1]), sample(2), assume_a="pos")
    yield case(sl.solve, np.ones((2, 2)), sample(2))
    yield case(sl.solve, regular(2, 2), sample(3))
    yield case(sl.solve_triangular, regular(2, 2, dtype="i4"), sample(2, "f4"))
    yield case(sl.solve_triangular, regular(2, 3, 3), sample((3, 2)))
    yield case(sl.cholesky, np.full((2, 2), np.inf))
    yield case(sl.det, np.float32([[2, 1], [1, 3]]))
    yield case(sl.eigh, sample((3, 3), "c16"), lower=False, subset_by_index=[1, 2]).but(
        via=_unsigned
    )
    yield from (case(sl.qr, sample((3, 2)), mode=mode) for mode in ("r", "economic"))
    yield case(sl.expm, sample((3, 3, 3), "c16") * np.array([0, 0.01, 5])[:, None, None])
    yield case(sl.expm, np.array([[1, 1e8], [0, -1]])).but(pointwise=True)
    yield from (case(sl.expm, sample((2, 2), dtype)) for dtype in ("f4", "i4"))
    yield case(sl.expm, sample((2, 3)))
