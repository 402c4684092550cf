"""The evaluation of `scipy.interpolate`'s piecewise polynomials, B-splines and grids."""

import math
import types
from typing import Any

import numpy as np

from zymase import frontend
from zymase.numpy_ops.manipulation.reshaping import moveaxis
from zymase.scipy_ops.ports import needs, original, port, unless
from zymase.scipy_ops.sparse.solves import TracedLU
from zymase.tracing import as_array, static, untraced


def _interval(breaks: Any, x: Any) -> Any:
    """For breakpoints that ascend or descend. The outer intervals go on for ever."""
    breaks, x = as_array(breaks), as_array(x)
    sign = np.where(breaks[-1] < breaks[0], -1, 1)
    return np.searchsorted(sign * breaks[1:-1], sign * x, "right")


def _is_outside(breaks: Any, x: Any) -> Any:
    return (x < np.minimum(breaks[0], breaks[-1])) | (x > np.maximum(breaks[0], breaks[-1]))


def _polynomial(c: Any, s: Any, nu: int) -> Any:
    """Its derivative of order `nu`, or for -1 its integral. The highest power comes first."""
    total = np.zeros_like(c[0] * s)
    for row, power in enumerate(range(len(c) - 1, max(nu, 0) - 1, -1)):
        total = total * s + c[row] * (math.perm(power, nu) if nu >= 0 else 1 / (power + 1))
    return total if nu >= 0 else total * s


@port("interpolate._ppoly", "evaluate")
def _evaluate(c: Any, breaks: Any, x: Any, nu: int, extrapolates: bool, out: Any) -> None:
    needs(static(nu) >= 0, "derivatives")
    piece, breaks = _interval(breaks, x), as_array(breaks)
    found = _polynomial(as_array(c)[:, piece], (x - breaks[piece])[:, None], static(nu))
    is_missing = np.isnan(x) | (False if extrapolates else _is_outside(breaks, x))
    out[...] = np.where(is_missing[:, None], np.nan, found)


@port("interpolate._ppoly", "integrate")
def _integrate(c: Any, breaks: Any, a: Any, b: Any, extrapolates: bool, out: Any) -> None:
    c, breaks, ends = as_array(c), as_array(breaks), np.stack([as_array(a), as_array(b)])
    whole, piece = _polynomial(c, np.diff(breaks)[:, None], -1), _interval(breaks, ends)
    before = np.cumulative_sum(whole, axis=0, include_initial=True)[piece]
    totals = before + _polynomial(c[:, piece], (ends - breaks[piece])[:, None], -1)
    is_missing = False if extrapolates else _is_outside(breaks, ends).any()
    out[...] = np.where(is_missing, np.nan, totals[1] - totals[0])


@port("interpolate._ppoly", "fix_continuity")
def _fix_continuity(c: Any, breaks: Any, order: int) -> None:
    """Choose the lowest coefficients so that the derivatives up to `order` have no jumps."""
    widths = np.diff(as_array(breaks))[:-1, None]
    for nu in range(order, -1, -1):
        c[-1 - nu, 1:] = 0
        c[-1 - nu, 1:] = np.cumsum(_polynomial(c[:, :-1], widths, nu), 0) / math.factorial(nu)


@port("interpolate", "BSpline.__call__")
def bspline(spline: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    t, c, k, nu = as_array(spline.t), as_array(spline.c), spline.k, static(nu)
    x, n = as_array(x).astype(float), len(t) - k - 1
    extrapolate = spline.extrapolate if extrapolate is None else extrapolate
    needs(0 <= nu <= k, "derivatives up to the degree")
    if extrapolate == "periodic":
        x = t[k] + (x - t[k]) % (t[n] - t[k])
    last = np.searchsorted(t[k + 1 : n], t[n], "left")  # The last interval that is not empty.
    piece = k + np.minimum(np.searchsorted(t[k + 1 : n], x, "right"), last)
    own = (..., *[None] * (c.ndim - 1))
    terms = [c[piece - k + j] for j in range(k + 1)]
    for level in range(1, k + 1):  # De Boor's algorithm, whose first levels differentiate.
        for j in range(k, level - 1, -1):
            low, high = t[piece - k + j][own], t[piece + 1 + j - level][own]
            slope = (terms[j] - terms[j - 1]) / (high - low)
            terms[j] = (
                slope * (k + 1 - level) if level <= nu else terms[j - 1] + slope * (x[own] - low)
            )
    is_missing = np.isnan(x) | (False if extrapolate else (x < t[k]) | (x > t[n]))
    found = np.where(is_missing[own], np.nan, terms[k])
    return np.moveaxis(found, range(x.ndim), range(spline.axis, spline.axis + x.ndim))


@port("interpolate", "splev")
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    t, c, k = tck
    needs(not isinstance(c, list) and as_array(c).ndim == 1, "one curve")
    spline, x = types.SimpleNamespace(t=t, c=c, k=static(k), axis=0), as_array(x)
    low, high = as_array(t)[spline.k], as_array(t)[-spline.k - 1]
    needs(static(ext) in (0, 1) or (static(ext), static(der)) == (3, 0), "ext=0, 1 or 3")
    found = bspline(spline, np.clip(x, low, high) if static(ext) == 3 else x, der, True)
    return np.where((x < low) | (x > high), 0, found) if static(ext) == 1 else found


@port("interpolate", "make_interp_spline")
def interpolating(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    """The knots depend on the points alone, and the coefficients solve a banded system."""
    needs(bc_type in (None, "not-a-knot", "natural", "clamped"), "these boundary conditions")
    x, y, k, t = static(x), moveaxis(y, axis, 0), static(k), static(t)
    y = y.astype(complex if y.dtype.kind == "c" else float)
    nu = {"natural": 2, "clamped": 1}.get(bc_type)
    with untraced():
        spline = original("interpolate", "make_interp_spline")(x, np.zeros(len(x)), k, t, bc_type)
        rows = spline.design_matrix(x, spline.t, k)
        if nu:
            ends = np.zeros((2, n := rows.shape[1]))
            for end, columns in (0, range(k + 1)), (-1, range(n - k - 1, n)):
                for j in columns:
                    ends[end, j] = type(spline)(spline.t, np.arange(n) == j, k)(x[end], nu)
            rows = original("sparse", "vstack")([rows, ends])
    if static(check_finite):
        unless(~np.isfinite(y), "the values were not finite")
    values = np.pad(y.reshape(len(x), -1), ((0, 2 if nu else 0), (0, 0)))
    c = TracedLU(rows, y.dtype, True).solve(values).reshape(-1, *y.shape[1:])
    return frontend.callee(spline.construct_fast)(spline.t, c, k, axis=axis % y.ndim)


@port("interpolate._interpnd", "_ndim_coords_from_arrays")
def coordinates(points: Any, ndim: int | None = None) -> Any:
    """With the coordinates along the last axis."""
    points = points[0] if isinstance(points, tuple) and len(points) == 1 else points
    if isinstance(points, tuple):
        return np.stack(np.broadcast_arrays(*map(as_array, points)), -1).astype(float)
    return x.reshape(-1, ndim or 1) if (x := as_array(points)).ndim == 1 else x


@port("interpolate._rgi_cython", "find_indices")
def _find_cells(grid: Any, points: Any) -> tuple[Any, Any]:
    cells, fractions = [], []
    for edges, x in zip(map(as_array, grid), as_array(points), strict=True):
        needs(len(edges) > 1, "two points or more along each axis")
        cells.append(cell := _interval(edges, x))
        fractions.append((x - edges[cell]) / (edges[cell + 1] - edges[cell]))
    return np.stack(cells), np.stack(fractions)


@port("interpolate._rgi_cython", "evaluate_linear_2d")
def _bilinear(values: Any, cells: Any, fractions: Any, grid: Any, out: Any) -> Any:
    values, (i, j), (u, v) = as_array(values), as_array(cells), as_array(fractions)
    needs(min(values.shape) > 1, "two points or more along each axis")
    low, high = (values[row, j] * (1 - v) + values[row, j + 1] * v for row in (i, i + 1))
    return low * (1 - u) + high * u
