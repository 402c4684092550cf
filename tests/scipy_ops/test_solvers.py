"""Roots, optima, integrals and initial value problems, against SciPy and its differences."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize
from scipy.optimize.elementwise import find_root
from support.agreement import agrees, assert_same
from support.library_cases import RNG, compiles

import zymase as zy

pytestmark = pytest.mark.quick_code
P, T, A = np.array([1.3, 0.7]), np.linspace(0, 3, 7), RNG.normal(size=(6, 2))
TIGHT = {"rtol": 1e-9, "atol": 1e-11}
slow = pytest.mark.slow


def test_custom_root():
    def halving(f, guess):
        for _ in range(60):
            guess = {"x": guess["x"] - 0.2 * f(guess)["x"]}
        return guess

    def f(p):
        return zy.custom_root(lambda x: {"x": x["x"] ** 3 + x["x"] - p}, {"x": P}, halving)["x"]

    def root(a):
        return zy.custom_root(lambda x: x * x - a, 1.0, lambda *_: a**0.5, lambda g, y: y / g(1.0))

    compiles(f, P)
    assert_same(zy.hessian(root)(4.0), -1 / 32)


def system(x, p):
    return [x[0] ** 2 + x[1] - p[0], x[1] ** 3 - p[1] * x[0]]


@pytest.mark.parametrize(
    "f",
    [
        lambda p: optimize.brentq(lambda x: math.cos(x) - p[0] * x, 0, 2),
        lambda p: optimize.brentq(lambda x, a: x**3 - a if x > 0 else x - a, -1, 2, args=(p[1],)),
        lambda p: optimize.newton(lambda x: np.cos(x) - p[0] * x, 1.0),
        lambda p: optimize.root_scalar(lambda x: np.cos(x) - p[0] * x, bracket=(0, 2)).root,
        lambda p: optimize.fsolve(system, [1, 1], args=(p,), xtol=1e-12),
        lambda p: optimize.root(system, [1, 1], (p,), tol=1e-12).x,
        lambda p: find_root(lambda x, a: x**3 + x - a, (0.0, 2.0), args=(p,)).x,
        lambda p: optimize.nnls(A * p, -A[:, 0] + p[0] * A[:, 1] + 0.1),
    ],
)
def test_roots(f):
    compiles(f, P)


def test_brentq_picks_scipys_root_and_raises_its_error():
    def f(p):
        return optimize.brentq(lambda x: np.sin(9 * x) + p[0] * x - p[1], -2, 3)

    with pytest.warns(zy.HostCallWarning, match="brentq found no root"):
        agrees(f, *[(np.array([a, 0.1]),) for a in np.linspace(0.5, 2, 30)], (P * [1, 99],))


def test_the_users_function_has_its_effects_once_for_each_call():
    def f(p, calls):
        def g(x):
            calls["count"] += 1
            return x * x - p[0]

        return optimize.brentq(g, 0, 2)

    agrees(f, (P, {"count": 0}))


@pytest.mark.parametrize(
    "options",
    [
        lambda p: {},
        lambda p: {"bounds": [(None, p[1]), (-3, 3)]},
        lambda p: {"constraints": [{"type": "ineq", "fun": lambda x: [p[1] - x @ x, 5 - x[0]]}]},
    ],
)
def test_minimize(options):
    def f(p):
        def objective(x):
            return (x[0] - p[0]) ** 2 + np.cosh(x[1] - x[0] * p[1]) + p[1] * x[0]

        result = optimize.minimize(objective, [0.0, 0.0], tol=1e-12, **options(p))
        return result.x, result.fun

    compiles(f, P, slope_rtol=1e-3)


def test_least_squares():
    def f(p):
        exact = dict.fromkeys(("xtol", "ftol"), 1e-14)
        fit = optimize.least_squares(
            lambda x: np.tanh(A @ x) - p[0] * A[:, 0] / 4 - p[1] / 9, [0, 0], **exact
        )
        curve = optimize.curve_fit(
            lambda t, a, b: a * np.exp(-b * t), T, p[0] / (1 + T * p[1]), **exact
        )
        return (
            fit.x,
            fit.cost,
            curve[0],
            optimize.minimize_scalar(lambda x: np.cosh(x) + p[1] * x).x,
        )

    compiles(f, P, slope_rtol=1e-3)


@pytest.mark.filterwarnings("ignore::zymase.HostCallWarning")
def test_the_steps_of_a_search_are_never_differentiated():
    def slopes(t, y):
        return [optimize.golden(lambda x: (x - y[0]) ** 2)]

    with pytest.raises(zy.UnsupportedError, match="solve_ivp runs on the host"):
        zy.grad(lambda p: integrate.solve_ivp(slopes, (0, 1), p[:1]).y[0, -1])(P)


def test_a_search_that_stopped_short_has_no_derivative():
    def f(p):
        return optimize.minimize(lambda x: np.cosh(x - p).sum(), -P, options={"maxiter": 1}).x.sum()

    agrees(f, (P,))
    with pytest.raises(RuntimeError, match="stopped far from a solution"):
        zy.grad(f)(P)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: integrate.quad(lambda x: math.exp(-p[0] * x * x), p[1], 0),
        lambda p: integrate.quad(lambda x: np.exp(-((1000 * p[0] * x) ** 2)), -1, 1, epsabs=1e-13),
        lambda p: integrate.fixed_quad(lambda x: np.cos(p[0] * x), 0, p[1]),
        lambda p: integrate.quad(lambda x: 1 / (p[0] + (x - p[1]) ** 2), -np.inf, np.inf),
        lambda p: integrate.quad(lambda x: p[0] / np.sqrt(x) + abs(x - p[1]), 0, 1),
        lambda p: integrate.quad(lambda x: (p[0] - 1.3) * np.sin(90 * x) ** 2, 0, 1, epsabs=1e-13),
    ],
)
def test_quad(f):
    compiles(lambda p: f(p)[0], P, rtol=1e-7, slope_rtol=1e-4)


def test_dblquad():
    def f(p):
        return integrate.dblquad(lambda y, x: np.cos(x + y * p[0]), 0, 1, 0, lambda x: x * p[1])[0]

    compiles(f, P, slope_rtol=None)


def predation(t, y, a, b):
    return [a * y[0] - y[0] * y[1], y[0] * y[1] - b * y[1]]


@pytest.mark.parametrize(
    "method", ["RK45", *(pytest.param(x, marks=slow) for x in ("RK23", "DOP853"))]
)
def test_explicit_methods_take_scipys_steps(method):
    def f(p, **options):
        result = integrate.solve_ivp(predation, (0, 3), [1, p[0]], method, args=tuple(p), **options)
        return result.t, result.y, result.status

    compiles(f, P, rtol=1e-6, slope_rtol=None)
    compiles(lambda p: f(p, t_eval=T, **TIGHT), P, rtol=1e-7, slope_rtol=1e-4)


def test_a_stiff_problem():
    def f(p):
        def kinetics(t, y):
            first, second = 0.04 * p[0] * y[0] - 1e4 * p[1] * y[1] * y[2], 3e7 * y[1] ** 2
            return [-first, first - second, second]

        return integrate.solve_ivp(kinetics, (0, 300), [1, 0, 0], "LSODA", 100 * T, **TIGHT).y[::2]

    compiles(f, P, rtol=1e-6, slope_rtol=1e-3)


def test_the_derivative_of_a_system_at_rest():
    def f(p):
        def forced(t, y):
            return -30 * y + (p[0] - 1.3) * np.sin(9 * t)

        return integrate.solve_ivp(forced, (0, 3), [0], t_eval=T, rtol=1e-8, atol=1e-14).y

    compiles(f, P, slope_rtol=1e-4)


@slow
def test_dense_output_and_events():
    def f(p):
        def lands(t, y):
            return y[0]

        def falls(t, y):
            return [y[1], -9.8 - p[1] * y[1]]

        lands.terminal, lands.direction = True, -1
        options = {"events": [lands, lambda t, y: y[1]], "dense_output": True, **TIGHT}
        result = integrate.solve_ivp(falls, (0, 9), [0, 5 * p[0]], **options)
        return result.t_events, result.y_events, result.t[-1], result.sol(T / 9), result.status

    compiles(f, P, rtol=1e-6, slope_rtol=1e-4)


@slow
@pytest.mark.parametrize("rate", [1, 1e6])
def test_odeint(rate):
    def f(p):
        return integrate.odeint(lambda y, t: rate * (np.sin(p * t) - y), p, T, **TIGHT)

    compiles(f, P, rtol=1e-6, slope_rtol=1e-3)


def test_a_failure_is_scipys():
    def f(p):
        result = integrate.solve_ivp(lambda t, y: y * y, (0, 3), p)
        return result.status, result.message

    with pytest.warns(zy.HostCallWarning, match="solve_ivp failed"):
        agrees(f, (-P,), (P,))
