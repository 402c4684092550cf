"""Distances between points, kernel density estimates, and rotations."""

import functools
import math
from typing import Any

import numpy as np

from zymase import frontend
from zymase.hlo.composites import slopes
from zymase.scipy_ops.linalg import solve_triangular
from zymase.scipy_ops.ports import Function, needs, original, port, unless
from zymase.tracing import as_array, static, value_of, wrap


def root(total: Any, p: Any = 2) -> Any:
    """The distance from a point to itself stays zero, so its derivative is zero."""
    at_zero = wrap(slopes.root(value_of(total)))
    return at_zero if p == 2 else np.where(total == 0, at_zero, total ** (1 / p))


def _cosine(u: Any, v: Any) -> Any:
    return 1 - np.clip(np.sum(u * v, -1) / np.sqrt(np.sum(u * u, -1) * np.sum(v * v, -1)), -1, 1)


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = 1) -> Any:
    needs(0 < static(p) < math.inf, "a finite p")
    return root(np.sum(as_array(w) * np.abs(u - v) ** static(p), -1), static(p))


_METRICS: dict[str, Function] = {
    "braycurtis": lambda u, v: np.sum(np.abs(u - v), -1) / np.sum(np.abs(u + v), -1),
    "chebyshev": lambda u, v: np.max(np.abs(u - v), -1),
    "cityblock": lambda u, v, w=1: np.sum(as_array(w) * np.abs(u - v), -1),
    "correlation": lambda u, v: _cosine(*(x - x.mean(-1, keepdims=True) for x in (u, v))),
    "cosine": _cosine,
    "euclidean": lambda u, v, w=1: root(np.sum(as_array(w) * (u - v) ** 2, -1)),
    "mahalanobis": lambda u, v, VI: root(np.sum((u - v) @ as_array(VI) * (u - v), -1)),
    "minkowski": _minkowski,
    "seuclidean": lambda u, v, V: root(np.sum((u - v) ** 2 / as_array(V), -1)),
    "sqeuclidean": lambda u, v, w=1: np.sum(as_array(w) * (u - v) ** 2, -1),
}


def _points(x: Any) -> Any:
    x = as_array(x)
    needs(x.ndim == 2 and x.dtype.kind != "c", "matrices of real numbers")
    return x.astype(float)


def _metric(name: Any) -> Function:
    needs(name in _METRICS, f"the metrics {', '.join(_METRICS)}")
    return _METRICS[name]


@port("spatial.distance", "cdist")
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    u, v = _points(XA), _points(XB)
    needs(u.shape[1] == v.shape[1], "points of one dimension")
    return _metric(metric)(u[:, None], v, **options)


@port("spatial.distance", "pdist")
def _pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    x = _points(X)
    i, j = np.triu_indices(len(x), 1)
    return _metric(metric)(x[i], x[j], **options)


@port("spatial.distance", "squareform")
def _squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    x = as_array(X)
    needs(force == "no" and x.size, "force='no'")
    if x.ndim == 1:
        numbers = original("spatial.distance", "squareform")(np.arange(1, x.size + 1))
        return np.pad(x, (1, 0))[numbers]
    needs(x.shape == x.shape[::-1] and x.ndim == 2, "a square matrix")
    if static(checks):
        unless(np.any(x != x.T) | np.any(np.diagonal(x)), "the matrix held no distances")
    return x[np.triu_indices(len(x), 1)]


@port("stats", "gaussian_kde.evaluate")
def _density(estimate: Any, points: Any) -> Any:
    points, root = np.atleast_2d(as_array(points)), as_array(estimate.cho_cov)
    points = points.T if points.shape == (1, estimate.d) else points
    x, data = (solve_triangular(root, y, lower=True) for y in (points, estimate.dataset))
    bumps = np.exp(-np.sum((x[:, :, None] - data[:, None]) ** 2, 0) / 2)
    return bumps @ estimate.weights / (math.tau ** (estimate.d / 2) * np.prod(np.diagonal(root)))


def _for_any_array(name: str, /, *args: object, **kwargs: object) -> Any:
    """Since SciPy 1.17, each compiled function of `Rotation` has a twin in Python."""
    return frontend.callee(original("spatial.transform._rotation_xp", name))(*args, **kwargs)


_OF_ROTATIONS = """
    align_vectors apply approx_equal as_davenport as_euler as_matrix as_mrp as_quat as_rotvec
    compose_quat from_davenport from_euler from_matrix from_mrp from_quat from_rotvec inv magnitude
    mean pow
"""
for _name in _OF_ROTATIONS.split():
    port("spatial.transform._rotation_cy", _name)(functools.partial(_for_any_array, _name))
