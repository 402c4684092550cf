"""`quad`, by bisecting the interval with the largest error. SciPy takes over where that fails."""

import functools
from typing import Any

import numpy as np

from zymase import frontend
from zymase.scipy_ops.ports import Function, needs, original, port, rewritten, unless
from zymase.scipy_ops.solvers import probes
from zymase.scipy_ops.solvers.on_host import with_arguments
from zymase.tracing import as_array, as_python_number, dtype_of, is_traced, static
from zymase.transforms.derivatives import stop_gradient
from zymase.transforms.vmap import vmap

_FIRST, _FINE, _COARSE = 3, 21, 14  # Two are odd, so that a peak in the middle is seen.
_ROOM = 4
"""Times the limit on the intervals, since SciPy extrapolates and we only bisect."""


@functools.cache
def _rules() -> tuple[Any, Any]:
    """On [0, 1], the nodes of two Gauss rules. The weights give the finer, and their difference."""
    (x, w), (y, v) = map(np.polynomial.legendre.leggauss, (_FINE, _COARSE))
    return (np.concatenate([x, y]) + 1) / 2, np.array([[*w, *0 * v], [*w, *-v]]).T / 2


def _estimates(f: Function, edges: Any) -> Any:
    """For the intervals between the edges, the integral and its error."""
    (nodes, weights), widths = _rules(), np.diff(edges)[:, None]
    points = edges[:-1, None] + widths * nodes
    return widths * (vmap(f)(points.ravel()).reshape(points.shape) @ weights)


@rewritten
def _adaptive(estimates: Function, limit: int, absolute: Any, relative: Any) -> Any:
    """`estimates(edges)` has a row for each interval: the integral, its error and the probe's."""
    edges = np.linspace(0, 1, _FIRST + 1)
    first = estimates(edges)
    spans, rows = np.zeros((limit, 2)), np.zeros((limit, 4))
    spans[:_FIRST], rows[:_FIRST] = np.stack([edges[:-1], edges[1:]], 1), first
    count, is_done = _FIRST, np.False_
    while ~is_done & (count < limit):
        values, errors, changes, change_errors = stop_gradient(rows).T
        allowed = np.maximum(absolute, relative * abs(values.sum()))
        allowed_change = probes.SLACK * np.maximum(absolute, relative * abs(changes).sum())
        shares = np.maximum(
            abs(errors) / allowed, np.nan_to_num(abs(change_errors) / allowed_change)
        )
        is_done = shares.sum() <= 1
        if not is_done:
            worst = np.argmax(shares)
            low, high = spans[worst]
            middle = (low + high) / 2
            halves = estimates(np.array([low, middle, high]))
            spans[worst], spans[count] = (low, middle), (middle, high)
            rows[worst], rows[count] = halves[0], halves[1]
            count += 1
    return rows[:, 0].sum(), np.abs(stop_gradient(rows[:, 1])).sum(), is_done


def _substituted(f: Function, a: Any, b: Any) -> Function:
    """The integrand on [0, 1]. Nodes crowd at the ends, which smooths a singularity there."""
    a, b = (as_array(x).astype(float) if is_traced(x) else np.float64(x) for x in (a, b))
    sign, low, high = np.where(a <= b, 1, -1), np.where(a <= b, a, b), np.where(a <= b, b, a)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    start, stop = np.where(has_low, low, 0), np.where(has_high, high, 0)

    def integrand(t: Any) -> Any:
        u, v = t * t * (3 - 2 * t), (1 - t) ** 2 * (1 + 2 * t)
        between = np.where(t < 0.5, start + (stop - start) * u, stop - (stop - start) * v)
        open_ended = start + stop + np.where(has_high, 0, u / v) - np.where(has_low, 0, v / u)
        stretch = np.where(has_high, 0, v**-2) + np.where(has_low, 0, u**-2)
        is_finite = has_low & has_high
        y = f(as_python_number(np.where(is_finite, between, open_ended)[()]))
        needs(dtype_of(y).kind != "c", "a real integrand")
        slope = sign * 6 * t * (1 - t) * np.where(is_finite, stop - start, stretch)
        return as_array(y).astype(float).reshape(()) * slope

    return integrand


@port("integrate", "quad")
def _quad(
    func: Function,
    a: Any,
    b: Any,
    args: object = (),
    *,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: int = 50,
) -> tuple[Any, Any]:
    f = _substituted(with_arguments(func, args), a, b)
    changes = probes.probe(f, np.float64(0.5))

    def estimates(edges: Any) -> Any:
        found = _estimates(f, edges := as_array(edges))
        probed = changes(_estimates, edges, np.zeros_like(edges)) if changes else 0 * found
        return np.concatenate([found, stop_gradient(probed)], 1)

    value, error, is_done = _adaptive(estimates, _ROOM * static(limit), epsabs, epsrel)
    unless(~is_done, "quad did not converge")
    return as_python_number(value), as_python_number(error)


@port("integrate", "dblquad")
def _dblquad(
    func: Function, a: Any, b: Any, gfun: Any, hfun: Any, args: Any = (), **tolerances: Any
) -> tuple[Any, Any]:
    def inner(x: Any) -> Any:
        low, high = (frontend.callee(end)(x) if callable(end) else end for end in (gfun, hfun))
        return _quad(func, low, high, (x, *args), **tolerances)[0]

    return _quad(inner, a, b, **tolerances)


@port("integrate", "fixed_quad")
def _fixed_quad(*args: object, **kwargs: object) -> Any:
    """It does not adapt, so its own source has the right derivative."""
    return frontend.converted(original("integrate", "fixed_quad"))(*args, **kwargs)
