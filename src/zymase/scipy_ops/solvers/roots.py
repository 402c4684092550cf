"""Root finders. `brentq` is compiled, and the others run in SciPy."""

import functools
import math
from typing import Any

import numpy as np

from zymase.scipy_ops.ports import Function, needs, port, rewritten, unless
from zymase.scipy_ops.solvers.on_host import (
    as_root,
    as_value_of,
    parameters,
    solved,
    with_arguments,
)
from zymase.tracing import as_array, as_python_number, dtype_of, static
from zymase.transforms.derivatives import stop_gradient
from zymase.transforms.implicit import at_root


@rewritten
def _brent(f: Function, a: Any, b: Any, xtol: Any, rtol: Any, most: Any) -> tuple[Any, Any]:
    """The root, and whether it was found (Brent, Algorithms for Minimization, 1973, chapter 4).

    `x` is the best guess, `last` the one before, and `far` lies on the other side of the root.
    """
    last, x = a, b
    f_last, f_x = f(last), f(x)
    is_valid = np.sign(f_last) * np.sign(f_x) <= 0
    if f_last == 0:
        x, f_x = last, f_last
    far, f_far = last, f_last
    step = older_step = x - last
    is_found, count = f_x == 0, 0
    while is_valid & ~is_found & (count < most):
        count += 1
        if np.sign(f_last) * np.sign(f_x) < 0:
            far, f_far = last, f_last
            step = older_step = x - last
        if abs(f_far) < abs(f_x):
            last, x, far = x, far, x
            f_last, f_x, f_far = f_x, f_far, f_x
        tolerance, half = (xtol + rtol * abs(x)) / 2, (far - x) / 2
        is_found = (f_x == 0) | (abs(half) < tolerance)
        if not is_found:
            slope, far_slope = (f_last - f_x) / (last - x), (f_far - f_x) / (far - x)
            curved = (f_far * far_slope - f_last * slope) / (far_slope * slope * (f_far - f_last))
            trial = -f_x * np.where(last == far, 1 / slope, curved)
            is_closing = (abs(older_step) > tolerance) & (abs(f_x) < abs(f_last))
            is_short = 2 * abs(trial) < np.minimum(abs(older_step), 3 * abs(half) - tolerance)
            older_step, step = (step, trial) if is_closing & is_short else (half, half)
            last, f_last = x, f_x
            x = x + (step if abs(step) > tolerance else np.copysign(tolerance, half))
            f_x = f(x)
            is_valid = ~np.isnan(f_x)
    return x, is_valid & is_found


def _number(x: Any) -> Any:
    needs(dtype_of(x).kind != "c", "real numbers")
    return as_array(x).astype(float).reshape(())[()]


@port("optimize", "brentq")
def _brentq(*args: object, **kwargs: object) -> Any:
    given = parameters("brentq", args, kwargs)
    if static(given["full_output"]):
        return _by_scipy("brentq", *args, **kwargs)
    f, xtol, rtol = with_arguments(given["f"], given["args"]), given["xtol"], given["rtol"]
    needs(static(xtol) > 0 and static(rtol) >= 4 * math.ulp(1), "valid tolerances")
    a, b = (stop_gradient(_number(given[end])) for end in "ab")

    def value(x: Any) -> Any:
        return stop_gradient(_number(f(as_python_number(_number(x)))))

    root, is_found = _brent(value, a, b, xtol, rtol, given["maxiter"])
    unless(~is_found, "brentq found no root")
    return as_root(f, as_python_number(root), "brentq")


def _by_scipy(name: str, /, *args: object, **kwargs: object) -> Any:
    given = parameters(name, args, kwargs)
    f = with_arguments(next(iter(given.values())), given["args"])
    residual = (lambda x: f(x) - x) if name == "fixed_point" else f
    result = solved(name, args, kwargs, "RootResults" * (name == "root_scalar"))
    if name == "root_scalar":
        has_slopes = given["fprime"] is True or given["fprime2"] is True
        result.root = as_root(lambda x: f(x)[0] if has_slopes else f(x), result.root, name)
    elif name == "root":
        only_value = (lambda x: f(x)[0]) if given["jac"] is True else f
        result.x = as_root(only_value, result.x, name)
        result.fun = as_value_of(only_value, result.x, result.fun)
    elif type(result) is tuple:
        return as_root(residual, result[0], name), *result[1:]
    else:
        return as_root(residual, result, name)
    return result


_BY_SCIPY = "bisect brenth fixed_point fsolve newton ridder root root_scalar toms748"
for _name in _BY_SCIPY.split():
    port("optimize", _name)(functools.partial(_by_scipy, _name))


@port("optimize.elementwise", "find_root")
def _find_root(f: Function, init: Any, /, *, args: Any = (), **options: object) -> Any:
    """The equations are independent, so their Jacobian is diagonal."""
    result = solved("elementwise.find_root", (f, init), {"args": args, **options})
    g, x = with_arguments(f, tuple(args) if isinstance(args, list) else args), as_array(result.x)
    root = at_root(lambda y: as_array(g(y)), x, lambda slope, y: y / slope(np.ones_like(y)))
    result.x = np.where(result.success, root, stop_gradient(x))[()]
    return result
