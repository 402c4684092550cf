"""The ports of SciPy's compiled routines, through the public functions that call them."""

import itertools

import numpy as np
import pytest
from scipy import fft, fftpack, interpolate, linalg, ndimage, signal, special, stats
from scipy.spatial import distance
from support.agreement import agrees
from support.library_cases import RNG, compiles

import zymase as zy

pytestmark = pytest.mark.quick_code
X, IMAGE, WEIGHTS, A = (RNG.normal(size=shape) for shape in (9, (6, 7), (3, 4), (3, 3)))
T, U = np.linspace(0, 1, 9), np.array([0.3131, 0.7077, 1.9])
QUERIES = np.array([-0.2, 0, 0.13, 0.5, 0.77, 1, 1.3])
DEFINITE = A @ A.T + np.eye(3)


def first_is_quick(*values):
    return [values[0], *(pytest.param(x, marks=pytest.mark.slow) for x in values[1:])]


@pytest.mark.parametrize("norm", first_is_quick("ortho", None, "forward"))
def test_cosine_and_sine_transforms(norm):
    kinds = list(itertools.product((fft.dct, fft.idct, fft.dst, fft.idst), (1, 2, 3, 4)))
    compiles(lambda x: [f(x, kind, norm=norm) for f, kind in kinds], X)
    old = fftpack.dct, fftpack.idct, fftpack.idst
    compiles(lambda x: [fftpack.ifft(x), *(f(x, norm=norm and "ortho") for f in old)], X)
    compiles(lambda x: [fft.dct(x, n=9, axis=0), fft.idctn(x * (1 + 2j), norm=norm)], IMAGE)


@pytest.mark.parametrize("mode", first_is_quick("same", "full", "valid"))
def test_convolutions(mode):
    def f(x, w):
        planar = itertools.product(
            (signal.convolve2d, signal.correlate2d), ("fill", "wrap", "symm")
        )
        general = itertools.product((signal.convolve, signal.correlate), ((x, w), (w, x)))
        return (
            [g(x, w, mode, boundary, 0.5) for g, boundary in planar],
            [g(*pair, mode, "direct") for g, pair in general],
            signal.convolve2d(np.tile(x, (2, 2)), np.tile(w, (3, 3)) / 9, mode),
        )

    compiles(f, IMAGE, WEIGHTS)


def test_recursive_filters():
    sections = signal.butter(4, 0.3, output="sos")

    def f(x, b, a):
        with_state = signal.lfilter([1], a, x, 0, np.ones((3, 7)) * b[0])
        return signal.lfilter(b, a, x), with_state, signal.sosfilt(sections, x)

    compiles(f, IMAGE, *signal.butter(3, 0.3))


@pytest.mark.parametrize("mode", first_is_quick("reflect", "constant", "nearest", "mirror", "wrap"))
def test_image_filters(mode):
    def f(x, w):
        windows = ndimage.uniform_filter, ndimage.maximum_filter, ndimage.median_filter
        return (
            ndimage.gaussian_filter(x, 1.0, mode=mode, cval=2),
            ndimage.convolve(x, w, mode=mode, origin=(1, -1)),
            [g(x, (2, 3), mode=mode) for g in windows],
            ndimage.median_filter(x[0], 3, mode=mode),
        )

    compiles(f, IMAGE, WEIGHTS)


@pytest.mark.filterwarnings("ignore::zymase.HostCallWarning")
def test_nan_spreads_as_in_scipy():
    def f(x):
        sums = [g(x, [1, 0, 1]) for g in (ndimage.correlate1d, ndimage.correlate)]
        return sums, ndimage.maximum_filter1d(x, 3), ndimage.uniform_filter1d(x, 3)

    agrees(f, (np.where(T == 0.25, np.nan, X),))


MODES = "constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap", "grid-constant"


@pytest.mark.parametrize("mode", first_is_quick(*MODES))
def test_resampling(mode):
    def f(x, points):
        sampled = [ndimage.map_coordinates(x, points, None, n, mode, 0.3) for n in (0, 1, 3)]
        return sampled, ndimage.shift(x, points[:, 0], mode=mode), ndimage.zoom(x, 1.7, mode=mode)

    compiles(f, IMAGE, np.random.default_rng(2).uniform(-4, 10, (2, 40)))


def test_piecewise_polynomials():
    def f(y, u):
        spline = interpolate.CubicSpline(T * u[2], y, bc_type="natural")
        integrals = spline.antiderivative()(QUERIES), spline.integrate(0.1, u[1])
        return spline(QUERIES * u[1]), spline(QUERIES, 1), integrals

    compiles(f, X, U)


@pytest.mark.parametrize("ends", first_is_quick(None, "natural", "clamped"))
def test_b_splines(ends):
    def f(y, u):
        spline = interpolate.make_interp_spline(T, np.stack([y, y * y]), bc_type=ends, axis=1)
        return spline(QUERIES * u[1]), spline(u[0], 2)

    compiles(f, X, U)


def test_grids():
    def f(x, u):
        plane = interpolate.RegularGridInterpolator((np.arange(6.0), np.arange(7.0)), x)
        axes = tuple(np.arange(float(n)) for n in (3, 2, 7))
        return plane(np.stack([u, 2 * u], 1)), interpolate.interpn(axes, x.reshape(3, 2, 7), u)

    compiles(f, IMAGE, U)


def test_distances():
    def f(x):
        metrics = ["braycurtis", "chebyshev", "cityblock", "correlation", "cosine", "sqeuclidean"]
        return (
            [distance.cdist(x, x), distance.pdist(x, "minkowski", p=3)],
            [distance.squareform(distance.pdist(x, metric)) for metric in metrics],
            stats.gaussian_kde(x[0])(T),
        )

    compiles(f, IMAGE)


@pytest.mark.parametrize("bands", first_is_quick((1, 2), (0, 3), (3, 0)))
def test_banded_solves(bands):
    def f(ab, b):
        return linalg.solve_banded(bands, ab, b), linalg.solve_banded(bands, ab[:, :2], A[:2])

    compiles(f, np.random.default_rng(2).uniform(1, 3, (4, 9)), X)


def test_a_banded_solve_makes_no_square_matrix():
    bands, b = np.array([[1.0], [4], [1]]) * np.ones(200_000), np.ones(200_000)
    agrees(lambda ab, b: linalg.solve_banded((1, 1), ab, b), (bands, b), (0 * bands, b))


def test_matrix_functions_and_equations():
    def f(a, s):
        b = a[:, :2]
        return (
            [linalg.sqrtm(s), linalg.logm(s), linalg.lstsq(b, s[0])[0]],
            linalg.solve_toeplitz((s[0], a[0]), a[1]),
            linalg.solve_continuous_lyapunov(a - 4 * np.eye(3), s),
            linalg.solve_discrete_lyapunov(a / 5 * (1 + 1j), s),
            linalg.solve_sylvester(a + 4j * np.eye(3), s + 0j, a + 1j * s),
            linalg.solve_continuous_are(a, b, a @ a.T, b.T @ b),
            linalg.solve_discrete_are(a, b, DEFINITE, b.T @ b),
        )

    assert "Library kernels:" in compiles(f, A, DEFINITE).explain()


def test_blas_and_lapack():
    blas, lapack = linalg.blas, linalg.lapack

    def f(a, s):
        root, _ = lapack.dpotrf(s, lower=1)
        return (
            [
                blas.dgemm(2.0, a, s, trans_a=1, beta=0.5, c=a),
                blas.dgemv(a[0, 0], a, s[0], trans=1),
            ],
            [blas.ddot(a[0], s[1]), blas.dnrm2(a[0]), blas.dasum(a[1]), blas.dsyrk(1.0, a)],
            [blas.dger(2.0, a[0], s[0]), lapack.dpotrf(s, clean=0), lapack.dgesv(a, s)],
            [g(root, a, lower=1) for g in (lapack.dpotrs, lapack.dtrtrs)],
            lapack.dpotri(root, lower=1),
        )

    compiles(f, A, DEFINITE)


def test_another_routine_of_lapack_is_a_host_call():
    with pytest.warns(zy.HostCallWarning):
        agrees(lambda a: linalg.lapack.dgetrf(a)[0] * 2, (A,), (DEFINITE,))


@pytest.mark.parametrize("a", [DEFINITE, A - A.T + np.diag(U)])
def test_the_eigenvalues_decide_the_dtype_of_the_vectors(a):
    def f(a):
        values, vectors = linalg.eig(a)
        return vectors * np.exp(values) @ np.linalg.inv(vectors), vectors.dtype.itemsize

    compiles(f, a)


@pytest.mark.slow
def test_further_routines():
    bands, table = np.stack([X, T, 5 + T]), interpolate.splrep(T, X)

    def f(x, u):
        return (
            [
                linalg.solveh_banded(bands * x**2 / 50 + bands, x),
                linalg.solveh_banded(bands[::-1] * u[1], x, lower=True),
            ],
            [
                interpolate.splev(u, table, 1),
                interpolate.splev(u, table, ext=3),
                interpolate.splev(u, table, ext=1),
            ],
            [
                signal.upfirdn(u, x, 2, 3),
                signal.upfirdn(x, IMAGE, 4, 1, 0),
                signal.resample_poly(x, 3, 2),
            ],
        )

    compiles(f, X, U)


def test_a_root_that_turns_complex_is_left_to_scipy():
    with pytest.warns(zy.HostCallWarning, match="sqrtm had no result"):
        agrees(lambda s: linalg.sqrtm(s), (DEFINITE,), (-DEFINITE,), (DEFINITE,))


BY_PARAMETERS = {
    (): "j0 j1 y0 y1 k0 k1 k0e k1e ellipk ellipe lambertw wrightomega exp1 expi erfi dawsn cosm1",
    (1.5,): "jv yv iv kv kve hankel1 hankel2 stdtr stdtrit chdtr chdtrc chdtri",
    (3,): "yn kn eval_legendre eval_hermite pdtr pdtrc poch powm1 gammaincinv gammainccinv",
    (2.0, 3.0): "betaincc betaincinv betainccinv fdtr fdtrc fdtri hyp1f1 voigt_profile",
    (1, 2, 3.5): "hyp2f1",
}
SPECIAL = {name: given for given, names in BY_PARAMETERS.items() for name in names.split()}


@pytest.mark.parametrize("names", first_is_quick(["jv", "lambertw", "gammaincinv"], list(SPECIAL)))
def test_special_functions(names):
    compiles(lambda u: [np.log(getattr(special, n)(*SPECIAL[n], u / 2) + 1j) for n in names], U)


@pytest.mark.slow
def test_special_functions_of_further_arguments():
    def f(u):
        counts = stats.binom(7, u[0]), stats.nbinom(u[2], u[0])
        return (
            [special.ellipkinc(u, 0.3), special.ellipeinc(u, 0.3), special.wofz(u + 1j)],
            [special.ndtri_exp(-u), special.eval_gegenbauer(3, 0.4, u / 2)],
            [(each.pmf(2), each.cdf(2), each.sf(2)) for each in counts],
        )

    compiles(f, U)


def test_special_functions_to_second_order():
    x = 1.3  # Bessel's equation.
    found = zy.hessian(lambda x: special.jv(2, x))(x)
    np.testing.assert_allclose(found, -special.jvp(2, x) / x - (1 - 4 / x**2) * special.jv(2, x))


def test_a_missing_partial_derivative_is_an_error():
    with pytest.raises(zy.UnsupportedError, match=r"jv .* no derivative by its argument 1"):
        zy.grad(lambda order: special.jv(order, 1.0))(0.5)


def test_schur_forms_and_fractional_powers():
    turning = np.array([[1, -2, 0.3], [1.5, 0.8, 0.1], [0.2, 0.4, 3]])
    compiles(lambda a, b: [linalg.schur(a), linalg.schur(b)], DEFINITE + A / 9, turning)
    compiles(lambda a: linalg.schur(a, "complex"), turning, slope_rtol=None)
    compiles(lambda a: [linalg.fractional_matrix_power(a, t) for t in (0.3, -2)], DEFINITE)


def test_fitpack_splines():
    def f(y, z, x):
        curve = interpolate.InterpolatedUnivariateSpline(T, y, ext="const")
        surface = interpolate.RectBivariateSpline(T[:6], T[:7], z, ky=2)
        return [
            interpolate.splev(x, interpolate.splrep(T, y, k=2)),
            *(curve(x), curve.get_coeffs(), interpolate.UnivariateSpline(T, y, s=0)(x, 1)),
            *(surface(x, x / 2), surface.ev(x, x / 2, dx=1)),
        ]

    compiles(f, X, IMAGE, U)


@pytest.mark.parametrize("kernel", first_is_quick("thin_plate_spline", "cubic", "gaussian"))
def test_radial_basis_functions(kernel):
    def f(points, y, x):
        return interpolate.RBFInterpolator(points, y, kernel=kernel, epsilon=0.7, smoothing=0.1)(x)

    compiles(f, IMAGE[:, :2], IMAGE[:, 2:4], WEIGHTS[:, :2])


def test_scattered_points():
    points = IMAGE[:, :2].copy()

    def f(y, x):
        return [interpolate.griddata(points, y, x, method, 0.5) for method in ("linear", "nearest")]

    compiles(f, IMAGE[:, 2], (points[:4] + points[1:5] + points[2:]) / [[3], [3], [3], [0.1]])
