"""`scipy.special` against SciPy: in the tails, at the edges, and in its derivatives."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import scipy.special as sp
from support.tables.scipy_ops.special import LONG_FORMULAS, UFUNCS, smooth_points

import zymase as zy
from zymase.testing import check_grads

EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, 20]
TINY, HUGE = np.logspace(-300, -1, 60), np.logspace(1, 300, 60)
LINE = np.concatenate([np.linspace(-30.01, 30, 200), np.linspace(-1, 3, 97), TINY, -TINY, HUGE])
POSITIVE = [1e-7, 0.01, 0.3, 0.9, 1.7, 4.0, 11.5, 47.0, 300.0]
WIDER = {"erfinv": 1 - TINY[-4:], "ndtri": 1 - TINY[-4:], "log_ndtr": -HUGE[:30], "gamma": [170.5]}
# At these infinite or doubly singular points, SciPy's own results follow no rule.
FINITE_ONLY = {"beta": 0.1, "betaln": -np.inf, "binom": -np.inf, "_zeta": -np.inf}


def points(name):
    if name == "betainc":
        inside = itertools.product(POSITIVE[1:], POSITIVE[1:], [1e-9, 0.1, 0.5, 0.8, 0.999])
        return np.array([*inside, *itertools.product([np.nan, -1, 0.5, 1], repeat=3)]).T
    if UFUNCS[name].nin == 1:
        return [np.concatenate([LINE, EDGES, WIDER.get(name, [])])]
    edges = [x for x in EDGES if name not in FINITE_ONLY or FINITE_ONLY[name] < x < np.inf]
    positive = POSITIVE[1:] if name == "binom" else POSITIVE  # SciPy's loses digits at n = 1e-7.
    pairs = [*itertools.product(positive, repeat=2), *itertools.product(edges, repeat=2)]
    return np.array([*pairs, (4, -9.99), (3, -25.3), (1e4, 1.02e4)]).T


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", UFUNCS)
def test_values(name, dtype):
    with np.errstate(all="ignore"):
        args = [x.astype(dtype) for x in points(name)]
        args = [np.where(abs(x) < np.finfo(dtype).tiny, x * 0, x) for x in args]
        # Some of SciPy's own float32 loops are off in the fifth digit.
        expected = UFUNCS[name](*(x.astype(float) for x in args)).astype(dtype)
    found = zy.jit(lambda *xs: UFUNCS[name](*xs))(*args)
    rtol = 2e-6 if dtype is np.float32 else 2e-13 if len(args) == 1 else 1e-11
    np.testing.assert_allclose(found, expected, rtol, 8 * np.finfo(dtype).tiny, strict=True)


def test_factorials_and_roots_are_exact():
    n = np.arange(1.0, 23)
    gamma, roots = zy.jit(lambda n: (sp.gamma(n), sp.gammaln(n[:2])))(n)
    np.testing.assert_array_equal(gamma, np.cumprod(np.maximum(n - 1, 1)))
    np.testing.assert_array_equal(roots, 0)


def test_betaln_of_a_huge_argument():
    b = np.array([1e3, 1e6, 1e12, 1e100])
    found = zy.jit(lambda b: sp.betaln(2, b))(b)
    np.testing.assert_allclose(found, -np.log(b) - np.log1p(b), 1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG_FORMULAS)
@pytest.mark.quick_code
def test_two_derivatives_of_long_formulas(name):
    args = smooth_points(name)
    direction = [np.full_like(x, i + 1) for i, x in enumerate(args)]
    gradient = zy.grad(lambda *xs: UFUNCS[name](*xs).sum(), tuple(range(len(args))))
    both = zy.jit(lambda *xs: zy.jvp(gradient, xs, direction))
    ahead, behind = (
        [x + h * d for x, d in zip(args, direction, strict=True)] for h in (1e-6, -1e-6)
    )
    first, second = both(*args)
    slope = (UFUNCS[name](*ahead) - UFUNCS[name](*behind)) / 2e-6
    np.testing.assert_allclose(np.sum(np.multiply(first, direction), 0), slope, 1e-6, 1e-9)
    np.testing.assert_allclose(
        second, np.subtract(both(*ahead)[0], both(*behind)[0]) / 2e-6, 1e-6, 1e-8
    )


def test_gradients_far_in_the_tails():
    x = np.array([-1e8, -1e3, -40.0])
    slope = zy.grad(lambda x: sp.log_ndtr(x).sum())(x)
    np.testing.assert_allclose(slope, np.sqrt(2 / np.pi) / sp.erfcx(-x / np.sqrt(2)), 1e-14)
    np.testing.assert_allclose(zy.grad(lambda x: sp.erfcx(x))(1e6), -1e-12 / np.sqrt(np.pi), 1e-11)
    np.testing.assert_allclose(zy.grad(lambda x: sp.expit(x))(-700.0), np.exp(-700), 1e-14)
    np.testing.assert_allclose(zy.grad(lambda x: sp.expit(x))(40.0), np.exp(-40), 1e-14)


LOGITS = np.array([[0, -40, -np.inf], [1e3, 1e3, 2], [-np.inf] * 3, [np.inf, 0, 1], [np.nan, 0, 1]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sp.logsumexp(x, axis=1),
        lambda x: sp.logsumexp(x[:2].astype(np.float32), keepdims=True),
        lambda x: sp.logsumexp(x[:2], 1, [-2, 0, 1], return_sign=True),
        lambda x: (sp.logsumexp(x[:2], 1, [-2, 0, 1]), sp.logsumexp(x[0, 1])),
        lambda x: (sp.softmax(x, 1), sp.log_softmax(x[:3], axis=-1)),
        lambda x: (sp.polygamma([[0], [1], [4]], x[0, :2] + 0.3), sp.zeta(3, x[1]), sp.zeta(x[1])),
        lambda x: (sp.multigammaln(x[1], 3), sp.softplus(x[0])),
    ],
)
def test_functions_that_are_no_ufuncs(function):
    with np.errstate(all="ignore"):
        expected = function(LOGITS)
    found = zy.jit(function)(LOGITS)
    for x, y in zip(*(r if type(r) is tuple else [r] for r in (found, expected)), strict=True):
        np.testing.assert_allclose(x, y, 1e-12 if y.dtype == float else 1e-6, strict=True)


def test_logsumexp_has_the_softmax_as_its_gradient_at_ties():
    x = np.array([2.0, 2.0, 1.0, -np.inf])
    np.testing.assert_allclose(zy.grad(lambda x: sp.logsumexp(x))(x), sp.softmax(x))
    check_grads(lambda x, b: sp.logsumexp(x, b=b), (x[:3], np.array([1.0, 0.0, 2.0])), order=1)


def test_batching_and_keywords():
    a, x = np.array([0.5, 40.0]), np.array([1, 38], np.int32)
    found = zy.vmap(lambda a: sp.gammainc(a, x, out=np.zeros(2), where=x > 1))(a)
    np.testing.assert_allclose(found, sp.gammainc(a[:, None], x) * (x > 1))


def test_complex_values_are_refused():
    with pytest.raises(zy.UnsupportedError, match="no complex traced values"):
        zy.jit(lambda z: sp.erf(z), strict=True)(np.array([1j]))


def test_importing_zymase_does_not_import_scipy_special():
    script = "import sys, zymase; sys.exit('scipy.special' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
