"""The plain StableHLO behind each composite, which is what other consumers of a module run."""

import numpy as np
import pytest
import scipy.linalg
from support.ir.modules import build, runner
from support.matrices import adjoint, of_rank, random

from zymase.hlo.composites import factorizations, spectra
from zymase.hlo.rewrite import Patterns

pytestmark = pytest.mark.quick_code


EXPAND = Patterns()
EXPAND.on("composite")(lambda op, inputs: EXPAND.inline(op.callee.body, inputs))

slow = pytest.mark.slow
TYPES = pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((5, 3), np.complex128),
        pytest.param((4, 6), np.float64, marks=slow),
        pytest.param((12, 12), np.float32, marks=slow),
        pytest.param((1, 1), np.complex128, marks=slow),
    ],
)


def decomposed(body, a):
    function = EXPAND.apply(build(body, a))
    assert all(op.name != "custom_call" for op in function.body.walk())
    return runner(function)(a)


def awkward(shape, dtype):
    """A general matrix, one of rank 1, the identity, zeros and a cyclic shift."""
    m, n = shape
    eye = np.eye(m, n)
    stack = [random(m, n, dtype=dtype), of_rank(1, m, n, dtype), eye, 0 * eye, np.roll(eye, 1, 0)]
    return np.array(stack, dtype)


def assert_close(found, expected, a):
    tolerance = 200 * np.finfo(a.dtype).eps * np.abs(a).max()
    np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), 0, tolerance)


@TYPES
def test_lu(shape, dtype):
    def body(a):
        packed, pivots = factorizations.lu(a)
        return [packed, pivots, *factorizations.permutation(pivots, size=shape[0])]

    a, k = awkward(shape, dtype), min(shape)
    packed, pivots, order = decomposed(body, a)
    np.testing.assert_array_equal(pivots[0], scipy.linalg.lu_factor(a[0])[1])
    lower, upper = np.tril(packed[..., :k], -1) + np.eye(shape[0], k), np.triu(packed[:, :k])
    assert_close(lower @ upper, np.take_along_axis(a, order[..., None], 1), a)


@TYPES
def test_qr_has_the_signs_of_lapack(shape, dtype):
    a = awkward(shape, dtype)
    q, r = decomposed(factorizations.qr, a)
    assert_close(q @ r, a, a)
    assert_close(adjoint(q) @ q, np.eye(min(shape)), q)
    assert_close(r[[0, 2, 3, 4]], np.linalg.qr(a[[0, 2, 3, 4]]).R, a)


@TYPES
def test_eigh(shape, dtype):
    a, lower = awkward((max(shape),) * 2, dtype), shape[0] > shape[1]
    w, v = decomposed(lambda a: spectra.eigh(a, lower=lower, vectors=True), a)
    expected_w, expected_v = np.linalg.eigh(a, "L" if lower else "U")
    assert_close(w, expected_w, a)
    assert_close(adjoint(v) @ v, np.eye(max(shape)), v)
    assert_close(v * w[:, None] @ adjoint(v), expected_v * w[:, None] @ adjoint(expected_v), a)
    assert_close(v[0] ** 2, expected_v[0] ** 2, a)


@TYPES
def test_svd(shape, dtype):
    a, k = awkward(shape, dtype), min(shape)
    s, u, vh = decomposed(lambda a: spectra.svd(a, vectors=True, full=True), a)
    assert_close(s, np.linalg.svdvals(a), a)
    assert_close(u[..., :k] * s[:, None] @ vh[:, :k], a, a)
    assert_close(adjoint(u) @ u, np.eye(shape[0]), u)
    assert_close(adjoint(vh) @ vh, np.eye(shape[1]), u)
    assert_close(vh[0, :k] ** 2, np.linalg.svd(a[0]).Vh[:k] ** 2, a)


@slow
@TYPES
def test_eig(shape, dtype):
    a = awkward((max(shape),) * 2, dtype)
    w, v = decomposed(lambda a: spectra.eig(a, vectors=True), a)
    assert_close(a @ v, v * w[:, None], a)
    assert_close(np.linalg.norm(v, axis=1), 1, v)
    distances = np.abs(np.linalg.eigvals(a[[0, 4]])[..., None] - w[[0, 4], None])
    assert_close(distances.min(-1), 0, a)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_squares_do_not_leave_the_range(scale):
    a = random(4, 3) * scale

    def body(a):
        return [factorizations.qr(a)[1], *spectra.svd(a, vectors=False, full=False)]

    r, s = decomposed(body, a)
    assert_close(r, np.linalg.qr(a).R, a)
    assert_close(s, np.linalg.svdvals(a), a)
