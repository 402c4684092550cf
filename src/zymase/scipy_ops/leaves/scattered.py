"""Interpolation by FITPACK's splines, radial basis functions and triangles."""

import functools
import sys
import types
from typing import Any

import numpy as np

from zymase.scipy_ops import linalg
from zymase.scipy_ops.kernels import kernel
from zymase.scipy_ops.leaves.spatial import root
from zymase.scipy_ops.leaves.splines import bspline, coordinates, interpolating, splev
from zymase.scipy_ops.ports import Function, needs, original, port, unless
from zymase.tracing import as_array, result_type, static, untraced
from zymase.transforms.derivatives import stop_gradient


@port("interpolate", "splrep")
def _splrep(x: Any, y: Any, *, k: int = 3, s: float | None = None) -> Any:
    """With no smoothing the knots depend on the points alone."""
    needs(not static(s) and as_array(y).dtype.kind != "c", "s=0")
    x, k = static(x), static(k)
    with untraced():
        knots = original("interpolate", "splrep")(x, np.zeros(len(x)), k=k, s=0)[0]
    return knots, np.pad(interpolating(x, y, k, knots).c, (0, k + 1)), k


def _made(cls: type, x: Any, y: Any, k: int, ext: Any, **options: Any) -> Any:
    """SciPy's spline through zeros, with the coefficients that it has for `y`."""
    x, y = static(x), as_array(y)
    with untraced():
        spline = cls(x, np.zeros(y.shape), k=static(k), ext=static(ext), **options)
    knots, coefficients, _ = spline._eval_args = _splrep(x, y, k=k)
    data = spline._data
    spline._data = (
        x,
        y,
        *data[2:9],
        np.pad(coefficients, (0, len(data[9]) - len(knots))),
        *data[10:],
    )
    return spline


@port("interpolate", "InterpolatedUnivariateSpline")
def _through_points(x: Any, y: Any, *, k: int = 3, ext: Any = 0) -> Any:
    return _made(original("interpolate", "InterpolatedUnivariateSpline"), x, y, k, ext)


@port("interpolate", "UnivariateSpline")
def _unsmoothed(x: Any, y: Any, *, k: int = 3, s: float | None = None, ext: Any = 0) -> Any:
    needs(static(s) == 0, "s=0")
    return _made(original("interpolate", "UnivariateSpline"), x, y, k, ext, s=0)


@port("interpolate", "UnivariateSpline.__call__")
def _curve(spline: Any, x: Any, nu: int = 0, ext: int | None = None) -> Any:
    return as_array(splev(x, spline._eval_args, nu, spline.ext if ext is None else ext))


@port("interpolate", "RectBivariateSpline")
def _on_a_rectangle(x: Any, y: Any, z: Any, *, kx: int = 3, ky: int = 3, s: float = 0) -> Any:
    needs(static(s) == 0, "s=0")
    (x, y, kx, ky), z = static((x, y, kx, ky)), as_array(z)
    with untraced():
        spline = original("interpolate", "RectBivariateSpline")(
            x, y, np.zeros(z.shape), kx=kx, ky=ky
        )
    tx, ty, _ = spline.tck
    along_x = interpolating(x, z, kx, tx).c
    spline.tck = tx, ty, interpolating(y, along_x.T, ky, ty).c.T.ravel()
    return spline


@port("interpolate", "BivariateSpline.__call__")
def _surface(spline: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    """FITPACK moves a point that is outside to the edge."""
    needs(
        not isinstance(spline, original("interpolate", "_fitpack2.SphereBivariateSpline")),
        "a plane",
    )
    x, y, (tx, ty, c) = as_array(x), as_array(y), spline.tck[:3]
    c = as_array(c).reshape(len(tx) - spline.degrees[0] - 1, -1)

    def basis(knots: Any, k: int, at: Any, nu: int) -> Any:
        needs(static(nu) < k, "derivatives below the degree")
        each = types.SimpleNamespace(t=knots, c=np.eye(len(knots) - k - 1), k=k, axis=0)
        return bspline(each, np.clip(at, knots[k], knots[-k - 1]), nu, True)

    if static(grid):
        needs(max(x.ndim, y.ndim) <= 1, "vectors")
        x, y = np.atleast_1d(x, y)
        unless(np.any(x[1:] < x[:-1]) | np.any(y[1:] < y[:-1]), "the points did not ascend")
    u, v = basis(tx, spline.degrees[0], x, dx), basis(ty, spline.degrees[1], y, dy)
    return u @ c @ v.T if static(grid) else as_array(np.sum(u @ c * v, -1))


_RADIAL: dict[str, Function] = {
    "linear": lambda square: -root(square),
    "thin_plate_spline": lambda square: square * np.log(np.where(square == 0, 1, square)) / 2,
    "cubic": lambda square: square * root(square),
    "quintic": lambda square: -(square**2) * root(square),
    "multiquadric": lambda square: -np.sqrt(square + 1),
    "inverse_multiquadric": lambda square: 1 / np.sqrt(square + 1),
    "inverse_quadratic": lambda square: 1 / (square + 1),
    "gaussian": lambda square: np.exp(-square),
}
"""By the square of the distance, which has a derivative at zero."""


def _monomials(x: Any, powers: Any) -> Any:
    columns = [
        functools.reduce(np.multiply, (x[:, i] ** int(p) for i, p in enumerate(row)))
        for row in static(powers)
    ]
    return np.stack(columns, 1) if columns else np.zeros((len(x), 0))


def _basis(x: Any, y: Any, name: str, epsilon: Any, powers: Any, shift: Any, scale: Any) -> Any:
    x, y = as_array(x), as_array(y)
    radial = _RADIAL[name](np.sum((epsilon * (x[:, None] - y)) ** 2, -1))
    return np.hstack([radial, _monomials((x - shift) / scale, powers)])


def _system(y: Any, d: Any, smoothing: Any, name: str, epsilon: Any, powers: Any) -> Any:
    y = as_array(y)
    shift, scale = (y.max(0) + y.min(0)) / 2, np.ptp(y, 0) / 2
    scale = np.where(scale == 0, 1, scale)
    top, count = _basis(y, y, name, epsilon, powers, shift, scale), len(powers)
    matrix = np.vstack([top, np.pad(top[:, len(y) :].T, ((0, 0), (0, count)))])
    matrix = matrix + np.diag(np.pad(as_array(smoothing), (0, count)))
    return matrix, np.pad(as_array(d), ((0, count), (0, 0))), shift, scale


port("interpolate._rbfinterp_pythran", "_build_evaluation_coefficients")(_basis)
port("interpolate._rbfinterp_pythran", "_build_system")(_system)


@port("interpolate._rbfinterp_np", "_build_and_solve_system")
def _solved_system(
    y: Any, d: Any, smoothing: Any, kernel: str, epsilon: Any, powers: Any, xp: Any
) -> Any:
    """Newer SciPy solves with `dsysv`, whose factors we cannot give."""
    matrix, right, shift, scale = _system(y, d, smoothing, kernel, epsilon, powers)
    packed, pivots = linalg.lu_factor(matrix, check_finite=False)
    unless(np.diagonal(packed) == 0, "the matrix was singular")
    return shift, scale, linalg.lu_solve((packed, pivots), right, check_finite=False)


@port("interpolate", "griddata")
def _griddata(
    points: Any, values: Any, xi: Any, method: str = "linear", fill_value: Any = np.nan
) -> Any:
    """Qhull triangulates the points while tracing, and finds the triangle of each query."""
    needs(method in ("linear", "nearest"), "method='linear' or 'nearest'")
    points, values = static(points), as_array(values)
    points = np.stack(points, -1) if isinstance(points, tuple) else np.asarray(points)
    needs(points.ndim == 2 and points.shape[1] > 1, "two dimensions or more")
    needs(len(points) == len(values), "one value for each point")
    xi, n = coordinates(xi, points.shape[1]), points.shape[1]
    needs(xi.shape[-1] == n, "queries of the points' dimension")
    with untraced():
        spatial = sys.modules["scipy.spatial"]
        mesh = (spatial.Delaunay if method == "linear" else spatial.KDTree)(points)

    def locate(at: Any) -> Any:
        return mesh.find_simplex(at) if method == "linear" else mesh.query(at)[1]

    like = np.zeros(xi.shape[:-1], np.int64)
    (cell,) = kernel(f"scipy.spatial.{type(mesh).__name__}", locate, [like], stop_gradient(xi))
    if method == "nearest":
        return values.astype(result_type(values, 1.0))[cell]
    frame = as_array(mesh.transform)[cell]
    first = np.sum(frame[..., :n, :] * (xi - frame[..., n, :])[..., None, :], -1)
    weights = np.concatenate([first, 1 - first.sum(-1, keepdims=True)], -1)
    own = (..., *[None] * (values.ndim - 1))
    found = np.sum(weights[own] * values[as_array(mesh.simplices)[cell]], cell.ndim)
    return np.where((cell < 0)[own], fill_value, found)
