"""Optimisers. SciPy finds the optimum, and the conditions of optimality give its derivative.

A bound or a constraint that holds with equality there is taken to stay so nearby.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from zymase.scipy_ops.kernels import kernel
from zymase.scipy_ops.ports import Function, needs, original, port
from zymase.scipy_ops.solvers.on_host import (
    as_root,
    as_value_of,
    parameters,
    solved,
    with_arguments,
)
from zymase.tracing import as_array, as_python_number, static
from zymase.transforms.derivatives import grad, stop_gradient
from zymase.transforms.implicit import at_root, closure_converted
from zymase.transforms.jacobians import jacobian

_NEAR = 1e-7


def _floats(x: Any) -> Any:
    return as_array(x).astype(float)


def _touched(x: Any, low: Any, high: Any, near: Any = _NEAR) -> tuple[Any, Any]:
    """Whether `x` is at one of its limits, and the nearer limit."""
    low, high = _floats(low), _floats(high)
    limit = np.where(x - low <= high - x, low, high)
    is_at = np.isfinite(limit) & (np.abs(x - limit) <= near * np.maximum(np.abs(limit), 1))
    return is_at, np.where(is_at, limit, 0)


def _limits(bounds: Any) -> tuple[Any, Any]:
    if bounds is None:
        return -np.inf, np.inf
    if hasattr(bounds, "lb"):
        return bounds.lb, bounds.ub
    lows = [-np.inf if low is None else low for low, _ in bounds]
    return lows, [np.inf if high is None else high for _, high in bounds]


def _constraints(given: Any) -> Iterator[tuple[Function, Any, Any]]:
    """Each as a function with a lower and an upper limit."""
    for each in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        if isinstance(each, dict):
            high = {"eq": 0, "ineq": np.inf}[each["type"].lower()]
            yield with_arguments(each["fun"], tuple(each.get("args", ()))), 0, high
        elif hasattr(each, "A"):
            yield (lambda x, matrix=each.A: matrix @ x), each.lb, each.ub
        else:
            yield with_arguments(each.fun, ()), each.lb, each.ub


def _minimum(
    f: Function, x: Any, name: str, low: Any, high: Any, constraints: Any = (), near: Any = _NEAR
) -> Any:
    """The unknowns of the Karush-Kuhn-Tucker conditions are `x` and a multiplier per constraint."""
    x, parts = stop_gradient(x), list(_constraints(constraints))
    is_held, bound = _touched(x, low, high, near)

    def objective(y: Any) -> Any:
        return _floats(f(y)).reshape(())

    if not parts:
        return as_root(lambda y: np.where(is_held, y - bound, grad(objective)(y)), x, name)

    def excess(y: Any) -> Any:
        """For each constraint, its distance from the limit that it touches, and whether it does."""
        rows = []
        for function, least, most in parts:
            values = _floats(function(y)).ravel()
            is_at, limit = _touched(stop_gradient(values), least, most, 10 * near)
            rows.append(np.stack([values - limit, is_at]))
        return np.concatenate(rows, 1)

    def slopes(y: Any) -> Any:
        found = jacobian(lambda z: excess(z)[0])(y) * excess(y)[1, :, None]
        return np.where(is_held, 0, np.vstack([grad(objective)(y), found]))

    def conditions(z: Any) -> Any:
        y, weights = z[: x.size], z[x.size :]
        gaps, is_active = excess(y)
        slope = grad(lambda v: objective(v) - (weights * is_active) @ excess(v)[0])(y)
        stationary = np.where(is_held, y - bound, slope)
        return np.concatenate([stationary, np.where(is_active, gaps, weights)])

    silent, floats = closure_converted(slopes, x)
    rows = stop_gradient(silent(x, *floats))
    multipliers = np.linalg.pinv(rows[1:].T) @ rows[0]
    return as_root(conditions, np.concatenate([x, multipliers]), name)[: x.size].copy()


@port("optimize", "minimize")
def _minimize(*args: object, **kwargs: object) -> Any:
    given = parameters("minimize", args, kwargs)
    both, method = with_arguments(given["fun"], given["args"]), given["method"]
    f = (lambda x: both(x)[0]) if given["jac"] is True else both
    needs(not callable(method), "SciPy's own methods")
    result = solved("minimize", args, kwargs)
    # An interior-point method, and one that only compares values, end further from their limits.
    near = _NEAR if str(method).lower() in ("none", "l-bfgs-b", "slsqp", "tnc") else 1e-4
    low, high = _limits(given["bounds"])
    result.x = _minimum(f, result.x, "minimize", low, high, given["constraints"], near)
    result.fun = as_value_of(f, result.x, result.fun)
    return result


@port("optimize", "minimize_scalar")
def _minimize_scalar(*args: object, **kwargs: object) -> Any:
    given = parameters("minimize_scalar", args, kwargs)
    f = with_arguments(given["fun"], given["args"])
    result = solved("minimize_scalar", args, kwargs)
    low, high = (-np.inf, np.inf) if given["bounds"] is None else given["bounds"]
    near = 2 * (given["tol"] or (given["options"] or {}).get("xatol", 1e-5))
    result.x = _minimum(f, result.x, "minimize_scalar", low, high, near=near)
    result.fun = as_value_of(f, result.x, result.fun)
    return result


_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _cost(residuals: Function, loss: str, scale: Any) -> Function:
    rho = _LOSSES[loss]
    return lambda x: scale**2 / 2 * np.sum(rho(np.square(_floats(residuals(x)) / scale)))


def _pair(bounds: Any) -> Any:
    return (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds


@port("optimize", "least_squares")
def _least_squares(*args: object, **kwargs: object) -> Any:
    given = parameters("least_squares", args, kwargs)
    f = with_arguments(given["fun"], tuple(given["args"]), **given["kwargs"] or {})
    cost = _cost(f, given["loss"], given["f_scale"])
    result = solved("least_squares", args, kwargs)
    result.x = _minimum(cost, result.x, "least_squares", *_pair(given["bounds"]))
    result.fun = as_value_of(f, result.x, result.fun)
    result.cost = as_value_of(cost, result.x, result.cost)
    return result


@port("optimize", "curve_fit")
def _curve_fit(*args: object, **kwargs: object) -> Any:
    given = parameters("curve_fit", args, kwargs)
    sigma, options = 1.0 if given["sigma"] is None else given["sigma"], given["kwargs"]
    needs(as_array(sigma).ndim < 2 and given["nan_policy"] != "omit", "independent, finite data")
    model, inputs, outputs = with_arguments(given["f"], ()), given["xdata"], given["ydata"]
    inputs = _floats(inputs) if isinstance(inputs, list | tuple | np.ndarray) else inputs

    def residuals(p: Any) -> Any:
        return (model(inputs, *p) - _floats(outputs)) / _floats(sigma)

    cost = _cost(residuals, static(options.get("loss", "linear")), options.get("f_scale", 1.0))
    fitted, *rest = solved("curve_fit", args, kwargs)
    return _minimum(cost, fitted, "curve_fit", *_pair(given["bounds"])), *rest


@port("optimize", "nnls")
def _nnls(A: Any, b: Any) -> tuple[Any, Any]:
    a, b = _floats(A), _floats(b)
    needs(a.ndim == 2 and b.shape == a.shape[:1], "a matrix and a vector")
    solver, given = original("optimize", "nnls"), stop_gradient((a, b))
    (x,) = kernel("scipy.optimize.nnls", lambda *ab: solver(*ab)[0], [a[0]], *given)
    root = at_root(lambda y: np.where(x > 0, (a @ y - b) @ a, y), x)
    return root, as_python_number(np.linalg.norm(a @ root - b))
