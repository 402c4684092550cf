"""At poles, kinks and repeated eigenvalues, a derivative is right or NaN."""

import numpy as np
import pytest
from scipy import linalg, special, stats

import zymase as zy
from zymase import nn, optim

pytestmark = pytest.mark.quick_code
RNG = np.random.default_rng(0)
M, W = RNG.normal(size=(4, 3)), RNG.normal(size=3)
TIED = np.ones((3, 3)) - np.eye(3)


def slopes(f, x):
    """In both modes."""
    x = np.asarray(x, float)
    return [zy.jacobian(f, mode=mode)(x) for mode in ("forward", "reverse")]


def looped(y):
    s = np.sqrt(y)
    for _ in range(400):
        s = s * 1.0 + 0 * s
    return np.cos(s)


def branched(y):
    s = np.sqrt(y)
    return np.cos(s) if y < 1 else s


CHANCE_ZEROS = [
    (lambda y: np.cos(np.sqrt(y)), -0.5),
    (lambda p: np.logaddexp(np.log(p) + 1, np.log1p(-p)), np.e - 1),
    (lambda y: np.exp(np.sqrt(y)) - np.sqrt(y), 0.5),
    (lambda x: np.cbrt(x**3), 1),
    (lambda x: 1 / (1 + 1 / x), 1),
    (lambda y: np.sum(np.cos(M @ (np.sqrt(y) * W))), -0.5 * np.sum((M @ W) ** 2)),
    (lambda y: np.cos(np.fft.fft(np.sqrt(y) * np.ones(2)).real).sum(), -2),
    (lambda y: np.cos(np.arccos(1 - y)), -1),
    (looped, -0.5),
    (branched, -0.5),
]


@pytest.mark.parametrize(("f", "slope"), CHANCE_ZEROS)
def test_a_chance_zero_does_not_win_against_infinity(f, slope):
    for found in *slopes(f, 0), zy.grad(f)(np.float64(0)):
        assert np.isnan(found) or np.isclose(found, slope)


def masked_in_a_loop(x):
    s = np.sqrt(x)
    for _ in range(400):
        s = np.sin(s) + 0.1
    return s[1]


BIG = RNG.normal(size=(80, 80))
KEEP = np.array([0.0, 1.0])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(np.cos(np.where(x > 0, np.sqrt(x), 0))),
        lambda x: np.cos(np.sqrt(x))[1],
        lambda x: np.sum(np.cos(np.sqrt(x)) * KEEP),
        lambda x: np.sum(np.sqrt(x) * np.where(x > 0, x, 0)),
        lambda x: np.cos(np.diag(KEEP) @ np.sqrt(x)).sum(),
        lambda x: np.tanh((np.sqrt(x)[:, None] * BIG[0]) @ (BIG * x[1] / 99))[1].sum(),
        lambda x: np.cos(np.sqrt(x)[[1, 1]]).sum(),
        lambda x: np.cos(np.cumsum(np.sqrt(x)[::-1]))[0],
        masked_in_a_loop,
    ],
)
def test_zeros_that_are_constant_nearby_stay_clean(f):
    x, step = np.array([0.0, 2.0]), np.array([0, 1e-6])
    slope = (f(x + step) - f(x - step)) / 2e-6
    np.testing.assert_allclose(zy.grad(f)(x), [0, slope], 1e-5, 1e-9)
    np.testing.assert_allclose(zy.jvp(f, (x,), (step * 1e6,))[1], slope, 1e-5, 1e-9)


def test_a_masked_pole_stays_clean_in_a_hessian_and_a_zero_weight_keeps_its_slope():
    def f(x):
        return np.sum(np.cos(np.where(x > 0, np.sqrt(x), 0)))

    assert np.isfinite(zy.hessian(f)(np.array([0.0, 2.0]))).all()
    inner = zy.grad(lambda x, w: w * np.exp(np.sqrt(x)))
    assert np.isclose(zy.grad(inner, 1)(1.0, 0.0), np.e / 2)


def test_saturation_is_no_pole():
    assert zy.grad(lambda x: 1 / (1 + np.exp(-x)))(-1000.0) == 0


@pytest.mark.parametrize(
    ("f", "hessian"),
    [
        (lambda w: np.linalg.norm(M @ w) ** 2, 2 * M.T @ M),
        (lambda w: np.sum(np.abs(w) ** 2), 2 * np.eye(3)),
        (lambda w: np.sum(np.abs(w * (1 + 1j)) ** 2), 4 * np.eye(3)),
        (lambda w: 0.5 * np.linalg.norm(w) * np.linalg.norm(w), np.eye(3)),
        (lambda w: np.exp(-((np.linalg.norm(w[None], axis=1) / 2) ** 2)).sum(), -np.eye(3) / 2),
        (lambda w: np.square(np.hypot(w[0], w[1])), np.diag([2, 2, 0])),
        (lambda w: np.std(w) ** 2, (np.eye(3) - 1 / 3) * 2 / 3),
    ],
)
def test_squares_of_norms_are_smooth(f, hessian):
    np.testing.assert_allclose(zy.hessian(f)(np.zeros(3)), hessian, atol=1e-14)


def test_higher_orders_at_a_zero_norm():
    fourth = zy.grad(zy.grad(zy.grad(zy.grad(lambda t: np.linalg.norm(t * W) ** 4))))
    assert np.isclose(fourth(0.0), 24 * (W @ W) ** 2)
    assert np.isnan(zy.hessian(lambda w: np.cos(np.linalg.norm(w)))(np.zeros(2))).any()
    assert not zy.grad(np.linalg.norm)(np.zeros(2)).any()


def exponential(a):
    w, v = np.linalg.eigh(a)
    return (v * np.exp(w)) @ v.T


def propagator(a):
    w, v = np.linalg.eigh(a + 0.3j * (np.triu(a - TIED) - np.tril(a - TIED)))
    return (v @ np.diag(np.exp(-1j * w)) @ v.conj().T).imag


def density(a):
    w, v = linalg.eigh(a)
    return np.einsum("ij,kj->ik", v / np.exp(w).sum(), v * np.exp(w))


def polar(a):
    u, s, vh = np.linalg.svd(a[:, :2] @ np.eye(2, 3)[:, :2] - TIED[:, :2] + np.eye(3, 2), False)
    return (u @ vh)[:2] + (vh.T * s) @ vh


def rotation(a):
    u, _, vh = np.linalg.svd(a @ np.roll(np.eye(3), 1, 0) + np.triu(a - TIED))
    return vh.T @ u.T


@pytest.mark.parametrize("f", [exponential, propagator, density, polar, rotation])
@pytest.mark.parametrize("offset", [0, 0.3])
def test_matrix_functions_where_eigenvalues_repeat(f, offset):
    change = M.T @ M

    def along(t):
        return f(TIED + t * change)

    expected = (along(offset + 1e-6) - along(offset - 1e-6)) / 2e-6
    for found in slopes(along, offset):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-7)


def test_vectors_at_a_tie_have_no_finite_slope():
    def entry(t, column):
        return np.linalg.eigh(TIED + t * np.diag([1.0, 0, 0]))[1][1, column] ** 2

    assert np.isnan(zy.grad(entry)(0.0, 0))
    assert np.isclose(zy.grad(entry)(0.0, 2), (entry(1e-6, 2) - entry(-1e-6, 2)) / 2e-6)
    assert np.isnan(zy.hessian(lambda t: exponential(TIED + t * M.T @ M)[0, 1])(0.0))


def test_the_second_derivative_of_a_matrix_function():
    def f(t):
        return exponential(M.T @ M / 4 + t * TIED)[0, 1]

    assert np.isclose(zy.hessian(f)(0.0), (f(1e-4) - 2 * f(0) + f(-1e-4)) / 1e-8, 1e-5)


def test_a_density_at_the_edge_of_its_parameter():
    k = np.arange(5)
    for p in 0.0, 1.0:
        assert np.isclose(zy.grad(lambda p: np.sum(k * stats.binom.pmf(k, 4, p)))(p), 4)


def test_products_keep_numpys_order():
    product = zy.jit(np.prod)
    assert product(np.arange(1000.0)) == 0
    x = np.tile([1e3, 1e-3], 1000)
    assert np.isclose(product(x), 1)
    np.testing.assert_allclose(zy.grad(np.prod)(x), 1 / x)


F32 = np.float32


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (zy.jit(stats.expon.logsf), 800.0, -800),
        (zy.grad(lambda t: np.arcsinh(np.exp(t))), F32(50), 1),
        (zy.grad(lambda t: np.angle(np.exp(-400 + 1j * t))), 0.3, 1),
        (zy.grad(np.tanh), F32(8.5), np.cosh(8.5) ** -2),
        (zy.jit(nn.gelu), -9.0, -9 * special.ndtr(-9)),
        (zy.grad(lambda x: special.binom(x, 1)), 0.0, 1),
        (zy.jit(lambda p: stats.binom.pmf(3, 1e14, p)), 2e-14, stats.poisson.pmf(3, 2)),
        (zy.jit(lambda a: special.gammainc(a, a)), 3e10, special.gammainc(3e10, 3e10)),
    ],
)
def test_far_ranges(f, x, expected):
    np.testing.assert_allclose(f(np.array(x)), expected, 2e-6 if type(x) is F32 else 1e-10)


def test_results_stay_in_their_range():
    assert zy.jit(special.erf)(np.linspace(3, 5, 999, dtype=F32)).max() <= 1
    assert zy.jit(np.tanh)(F32(8)) < 1


def test_clipping_a_gradient_whose_squares_overflow():
    gradient = [np.array([3e20, 4e20], F32)]
    optim.clip_grad_norm(gradient, 1)
    np.testing.assert_allclose(gradient[0], [0.6, 0.8], 1e-6)


def test_infinity_stays_in_its_group():
    image = np.ones((1, 3, 2))
    image[0, 1, 0] = np.inf
    found = zy.jit(lambda x, w: nn.conv(x, w, groups=2))(image, np.ones((2, 1, 2)))
    assert np.isfinite(found[..., 1]).all()
