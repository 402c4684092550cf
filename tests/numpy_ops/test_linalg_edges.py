"""`np.linalg` at singular, degenerate and invalid matrices."""

import numpy as np
import pytest
import scipy.linalg
from numpy import linalg as la
from support.agreement import agrees
from support.matrices import of_rank, positive_definite, random

import zymase as zy
from zymase.testing import check_grads

ORDERS = pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])
WITH_NAN = np.array([[2, 0, 0], [0, 2, 0], [np.nan, 0, 2]])


def first_order(f, *args):
    check_grads(f, args, order=1)


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: la.solve(a, np.ones(2)), SINGULAR),
        (lambda a: la.inv(a), np.array([np.eye(2), SINGULAR])),
        (lambda a: la.matrix_power(a, -2), SINGULAR),
        (lambda a: la.cholesky(a), np.array([np.eye(2), SINGULAR])),
        (lambda a: la.cholesky(a, upper=True), -np.eye(2)),
        (lambda a: la.svd(a), WITH_NAN),
        (lambda a: la.eigh(a), WITH_NAN),
        (lambda a: la.eigvals(a + 0j), WITH_NAN),
        (lambda a: scipy.linalg.cho_factor(a), SINGULAR),
        (lambda a: scipy.linalg.solve_triangular(a, a), np.eye(2, k=1)),
    ],
)
def test_values_that_raise(function, a):
    with pytest.raises(la.LinAlgError):
        function(a)
    with pytest.raises(la.LinAlgError, match="test_linalg_edges"):
        zy.jit(function)(a)


def test_a_singular_matrix_raises_under_transforms_unless_checks_are_off():
    def total(a):
        return la.inv(a).sum()

    with pytest.raises(la.LinAlgError, match="Singular matrix"):
        zy.vmap(zy.grad(total))(np.array([np.eye(2), SINGULAR]))
    assert not np.isfinite(zy.jit(total, checks=False)(SINGULAR))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: la.inv(a),
        lambda a: la.det(a[0]),
        lambda a: la.inv(a[:2].astype(np.float16)),
        lambda a: la.solve(a[:2], a[:, 0]),
        lambda a: la.solve(a[:2], a[0, 0]),
        lambda a: la.qr(a, "fast"),
        lambda a: la.eigh(a[:2], "X"),
        lambda a: la.matrix_power(a[:2], 0.5),
        lambda a: la.matrix_power(a, 2),
        lambda a: la.norm(a, "max"),
        lambda a: la.norm(a[0], "fro"),
        lambda a: la.norm(a, axis=(0, 0)),
        lambda a: la.norm(a, axis=2),
        lambda a: la.norm(a[None], 1),
        lambda a: la.cond(a, 1),
        lambda a: la.cond(a[:0]),
        lambda a: la.lstsq(a, a[0]),
        lambda a: la.lstsq(a[None], a),
        lambda a: la.pinv(a, 0.1, rtol=0.1),
        lambda a: la.matrix_rank(a, 0.1, rtol=0.1),
        lambda a: la.multi_dot([a]),
        lambda a: la.multi_dot([a, a[0], a]),
        lambda a: la.tensorinv(a, 0),
        lambda a: la.tensorsolve(a, a[0]),
        lambda a: np.fft.fft(a, 0),
        lambda a: np.fft.fft(a, axis=2),
        lambda a: np.fft.fft(a[:0], axis=0),
        lambda a: np.fft.irfft(a[:, :1]),
        lambda a: np.fft.rfft(a + 1j),
        lambda a: np.fft.fft(a, norm="unit"),
        lambda a: np.fft.fftn(a, (2,), (0, 1)),
        lambda a: np.fft.fft(a, out=np.zeros(3, complex)),
        lambda a: np.fft.fft(a, out=np.zeros((3, 2))),
        lambda a: scipy.linalg.cholesky(a),
        lambda a: scipy.linalg.cho_solve((a[:2], True), a),
    ],
)
def test_bad_arguments_raise_what_numpy_raises(function):
    a = random(3, 2)
    with pytest.raises((ValueError, TypeError, IndexError)) as plain:
        function(a)
    with pytest.raises(TypeError if isinstance(plain.value, TypeError) else plain.type):
        zy.jit(function).lower(a)


def test_single_precision_is_computed_in_double_as_in_numpy():
    a = scipy.linalg.hilbert(7).astype(np.float32)
    np.testing.assert_allclose(zy.jit(lambda a: la.inv(a))(a), la.inv(a), 1e-6, strict=True)


def test_eig_of_a_real_matrix_has_numpys_dtype_or_is_refused():
    a, eigvals = positive_definite(3), zy.jit(lambda a: la.eigvals(a), strict=True)
    if la.eigvals(a).dtype.kind == "c":
        np.testing.assert_allclose(eigvals(a), la.eigvals(a), strict=True)
    else:
        with pytest.raises(zy.UnsupportedError, match=r"astype\(complex\)"):
            eigvals(a)


@pytest.mark.filterwarnings("ignore::zymase.HostCallWarning")
def test_lstsq_of_low_rank_has_no_residuals():
    full = np.array([[1.0, 0], [1, 1], [1, 2]])
    calls = [(a, np.array([1.0, 0, 2])) for a in (full, np.ones((3, 2)), full)]
    agrees(lambda a, b: np.linalg.lstsq(a, b)[0], *calls, traces=1)
    agrees(lambda a, b: np.linalg.lstsq(a, b)[1], *calls)
    agrees(lambda a, b: len(np.linalg.lstsq(a, b)[1]), *calls)


def test_lstsq_keeps_a_small_residual_when_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 40), 14)
    b = a.sum(1)
    assert np.abs(a @ zy.jit(lambda a, b: la.lstsq(a, b)[0])(a, b) - b).max() < 1e-13


@pytest.mark.parametrize("a", [SINGULAR, np.zeros((3, 3)), of_rank(4, 5, 5), np.eye(4, k=1)])
def test_the_gradient_of_det_is_the_cofactors_at_a_singular_matrix(a):
    def cofactor(i, j):
        return (-1) ** (i + j) * la.det(np.delete(np.delete(a, i, 0), j, 1))

    expected = np.fromfunction(np.vectorize(cofactor), a.shape, dtype=int)
    found = zy.grad(lambda a: la.det(a))(a)
    np.testing.assert_allclose(found, expected, atol=1e-10 * (1 + np.abs(expected).max()))


def test_repeated_values_have_finite_gradients():
    def spectral(a):
        return np.sum(la.eigvalsh(a) ** 2) + np.sum(la.svd(a).S ** 2) + la.norm(a, "nuc")

    np.testing.assert_allclose(zy.grad(spectral)(np.eye(3)), 5 * np.eye(3))


def test_a_simple_eigenvector_has_a_gradient_beside_repeated_ones():
    first_order(lambda a: la.eigh(a).eigenvectors[:, -1] ** 2 + 1, np.diag([1.0, 1.0, 3.0]))


@ORDERS
@pytest.mark.quick_code
def test_pinv_and_lstsq_have_derivatives_at_repeated_singular_values(order):
    check_grads(lambda a: (la.pinv(a), la.lstsq(a, [1, 2, 4])[0]), (np.eye(3, 2),), order)


@pytest.mark.quick_code
def test_the_derivative_of_pinv_follows_its_cutoff():
    a = np.array([np.diag([1.0, 0.5, 0.2]) + random(3, 3) / 50, np.eye(3)])
    first_order(lambda a: la.pinv(a, rcond=0.3), a)


@pytest.mark.quick_code
def test_pinv_has_a_derivative_along_matrices_of_one_rank():
    first_order(lambda u, v: la.pinv(u @ v, rtol=1e-9), random(4, 2), random(2, 3))


@pytest.mark.quick_code
def test_qr_has_a_derivative_where_lapack_skips_a_reflection():
    first_order(lambda a: [x**2 for x in la.qr(a)], np.eye(3) + np.eye(3, k=1))


@ORDERS
@pytest.mark.quick_code
def test_the_complement_in_a_full_svd_has_the_derivative_of_its_span(order):
    def projector(a):
        rest = la.svd(a).U[:, 2:]
        return rest @ rest.T

    check_grads(projector, (random(5, 2),), order)


def test_every_norm_has_the_gradient_zero_at_zero():
    def norms(a):
        of_vector = [la.norm(a[0], p) for p in (None, 1, 3, 0.5, np.inf, -np.inf)]
        return sum(of_vector) + sum(la.norm(a, p) for p in ("fro", "nuc", 1, 2, -2, np.inf))

    zeros = np.zeros((2, 2))
    np.testing.assert_array_equal(zy.grad(norms)(zeros), zeros)
    assert zy.jvp(norms, (zeros,), (zeros + 1,))[1] == 0


@pytest.mark.parametrize(
    ("x", "expected"), [([1.0, 0, 2], [6, 3, 9]), ([1.0, 0, 2, 0], [10, 0, 14, 0])]
)
def test_gradient_of_a_real_fft_of_odd_and_even_length(x, expected):
    found = zy.grad(lambda x: np.sum(abs(np.fft.rfft(x)) ** 2))(np.array(x))
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_saved_module_holds_no_library_call():
    a = positive_definite(3)
    module = zy.jit(lambda a: la.solve(a, la.eigvalsh(a))).lower(a)
    assert "custom_call" not in str(module)
    again = zy.Module.parse(module.serialize())
    np.testing.assert_allclose(again(a), la.solve(a, la.eigvalsh(a)))
    first_order(again, a)
