"""What a compiled call of SciPy's solvers costs, beside the plain call."""

from functools import partial

import numpy as np
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq

import zymase as zy
from benchmarks import tables
from benchmarks.race import Options, Side, median_seconds
from examples.topology import cantilever


def _predation(p):
    def slopes(t, y):
        return [p[0] * y[0] - y[0] * y[1], y[0] * y[1] - p[1] * y[1]]

    return solve_ivp(slopes, (0, 10), [1, 2], t_eval=np.linspace(0, 10, 50), rtol=1e-6).y.sum()


def _oscillator(p):
    def slopes(t, y):
        return [y[1], 100 * p[0] * (1 - y[0] ** 2) * y[1] - p[1] * y[0]]

    return solve_ivp(slopes, (0, 100), [2, 0], "Radau", [100], rtol=1e-6).y[0, 0]


def _cases():
    p = np.array([1.3, 0.7])
    yield "`solve_ivp`, RK45, 2 states", _predation, p
    yield "`solve_ivp`, Radau, 2 states", _oscillator, p
    yield "`quad`", lambda p: quad(lambda x: np.exp(-p[0] * x) * np.sin(9 * x), 0, 5)[0], p
    yield "`brentq`", lambda p: brentq(lambda x: np.cos(x) - p[0] * x, 0, 2), p
    yield "Sparse compliance, 100,000 unknowns", cantilever(400, 124), np.full((124, 400), 0.5)


def suite(options: Options) -> None:
    tables.print_header("Problem", "SciPy, ms", "Compiled, as fast", "With the gradient, as fast")
    for name, f, x in _cases():
        calls = {"plain": f, "value": zy.jit(f), "gradient": zy.jit(zy.value_and_grad(f))}
        np.testing.assert_allclose([calls["value"](x), calls["gradient"](x)[0]], f(x), 1e-4)
        rng = np.random.default_rng(0)

        def call(function, x=x, rng=rng):
            """With a new argument each time, so that no factorisation is used again."""
            return function(x * (1 + 1e-9 * rng.random()))

        sides = [Side(side, partial(call, function), list) for side, function in calls.items()]
        plain, value, gradient = median_seconds(sides, options.seconds).values()
        tables.print_row(
            name, f"{plain * 1e3:.3f}", f"{plain / value:.2f}x", f"{plain / gradient:.2f}x"
        )
