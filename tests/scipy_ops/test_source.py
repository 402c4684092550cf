"""SciPy's own Python is traced, and a call that cannot be goes to the host whole."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy
from scipy import integrate, interpolate, linalg, optimize, signal, spatial, special, stats
from scipy.spatial.transform import Rotation
from support.agreement import agrees, assert_same, central_differences
from support.library_cases import RNG, compiles

import zymase as zy

T, X, POINTS = np.linspace(0, 1, 9), RNG.normal(size=9), RNG.normal(size=(5, 3))
slow = pytest.mark.slow


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (integrate.simpson(x, x=T * x[0]), integrate.romb(x)),
        lambda x: (optimize.rosen(x), optimize.rosen_der(x), optimize.rosen_hess(x)),
        lambda x: signal.welch(np.tile(x, 3), nperseg=8),
        lambda x: (spatial.distance.euclidean(x, T), spatial.distance.cosine(x, T)),
        lambda x: interpolate.PchipInterpolator(T, x)(T * 0.9),
        lambda x: (linalg.block_diag(x[:4].reshape(2, 2), 4, x[:2]), linalg.toeplitz(x[:3], x[4:])),
        lambda x: integrate.cumulative_trapezoid(x, T * x[0], initial=0),
        pytest.param(lambda x: special.polygamma(np.arange(3), x[:3] ** 2 + 0.4), marks=slow),
        pytest.param(lambda x: special.multigammaln(x * x + 2, 3), marks=slow),
        pytest.param(lambda x: (signal.hilbert(x), signal.detrend(x)), marks=slow),
        pytest.param(lambda x: (signal.fftconvolve(x, T), signal.resample(x, 4)), marks=slow),
        pytest.param(lambda x: (stats.skew(x), stats.zscore(x), stats.entropy(x * x)), marks=slow),
        pytest.param(lambda x: (linalg.polar(x.reshape(3, 3)), linalg.hankel(x)), marks=slow),
    ],
)
@pytest.mark.quick_code
def test_values_and_slopes(f):
    compiles(f, X)


@slow
@pytest.mark.skipif(scipy.__version__.startswith("1.16."), reason="Rotation is compiled there")
def test_an_objects_operators_are_traced_too():
    def f(angles):
        turns = Rotation.from_euler("xyz", angles)
        return (turns * turns.inv()[0]).as_rotvec(), turns.apply(angles[0])

    compiles(f, POINTS)


@pytest.mark.filterwarnings("ignore:Python decides")
@pytest.mark.parametrize("shift", [3, 0])
def test_for_a_derivative_python_decides_a_librarys_branch(shift):
    def f(x):
        return np.abs(np.emath.sqrt(x + shift)).sum()

    assert_same(zy.grad(f)(X), central_differences(f, X), 1e-6)


def test_validation_happens_at_run_time():
    def f(x):
        return interpolate.CubicSpline(x, X)(0.5)

    agrees(f, (T,), (T[::-1].copy(),), (T * np.nan,), (T**2,))


def test_an_object_may_leave_the_function():
    spline = zy.jit(lambda y: interpolate.CubicSpline(T, y))(X)
    assert_same(spline(T / 2), interpolate.CubicSpline(T, X)(T / 2))


@pytest.mark.filterwarnings("ignore::zymase.HostCallWarning")
def test_a_missing_leaf_is_named_with_both_lines():
    def f(x):
        return signal.medfilt2d(x).sum()

    names = r"(?s)scipy\.signal\.medfilt2d runs on the host.*_signaltools\.py:\d+: .*_medfilt2d"
    with pytest.warns(zy.HostCallWarning, match=names):
        agrees(f, (POINTS,))
    with pytest.raises(zy.UnsupportedError, match=rf"{names}.*test_source\.py:\d+"):
        zy.grad(f)(POINTS)


@slow
def test_with_the_array_api_switched_on(tmp_path):
    program = """if True:
        import numpy as np, zymase as zy
        from scipy import integrate, special
        def f(x):
            return special.erf(x) + special.j0(x) + integrate.simpson(x) + special.logsumexp(x)
        x = np.arange(3.0)
        np.testing.assert_allclose(zy.jit(f, strict=True)(x), f(x))
    """
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"}
    (script := tmp_path / "script.py").write_text(program)
    subprocess.run([sys.executable, script], check=True, env=environment)


def test_records_classmethods_and_ranges_that_look_like_seeds():
    def f(y):
        fitted = np.polynomial.Polynomial.fit(np.arange(9.0), y, 2)
        mass = stats.truncnorm.logpdf(y[0] + 5, 2, 9) + stats.truncnorm.logpdf(y[1], -9, y[2] + 9)
        return [fitted(3.3), stats.iqr(y), stats.describe(y).variance, mass]

    compiles(f, RNG.normal(size=9))
