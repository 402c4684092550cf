"""The spline interpolation behind `ndimage.map_coordinates`, `shift`, `zoom` and their kin."""

import functools
from typing import Any

import numpy as np

from zymase.numpy_ops.manipulation.reshaping import moveaxis
from zymase.scipy_ops.ports import needs, original, port
from zymase.tracing import as_array, static
from zymase.transforms.derivatives import stop_gradient

_NEAREST, _WRAP, _REFLECT, _MIRROR, _CONSTANT, _GRID_WRAP, _GRID_CONSTANT = range(7)
_LONGEST = 4096


@port("ndimage._nd_image", "spline_filter1d")
def _spline_filter(x: Any, order: int, axis: int, out: Any, mode: int) -> None:
    """It is linear, so SciPy's result for the identity is its matrix."""
    needs((n := x.shape[axis]) <= _LONGEST, f"axes of up to {_LONGEST}, or order=1")
    needs(out.dtype.kind == "f", "results that are floats")
    original("ndimage._nd_image", "spline_filter1d")(np.eye(n), order, 1, matrix := np.eye(n), mode)
    out[...] = np.moveaxis(moveaxis(x, axis, -1) @ matrix, -1, axis)


def _folded(x: Any, n: int, mode: int) -> Any:
    """A coordinate or an index, brought inside an axis of length `n`."""
    if n == 1:
        return 0 * x
    if mode == _MIRROR:
        return n - 1 - np.abs(x % (2 * n - 2) - (n - 1))
    if mode == _REFLECT:
        return np.minimum(x % (2 * n), 2 * n - 1 - x % (2 * n))
    if mode == _WRAP:
        return np.where((x < 0) | (x > n - 1), x % (n - 1), x)
    return x % n if mode == _GRID_WRAP else np.clip(x, 0, n - 1)


def _weights(fraction: Any, order: int) -> list[Any]:
    """The B-splines that are not zero at this fraction of a cell, by the recurrence of de Boor."""
    found = [np.ones_like(fraction)]
    for degree in range(1, order + 1):
        pairs = enumerate(zip([0, *found], [*found, 0], strict=True))
        found = [
            ((fraction + degree - j) * a + (j + 1 - fraction) * b) / degree for j, (a, b) in pairs
        ]
    return found


def _resample(x: Any, points: Any, out: Any, order: int, mode: int, fill: Any, pad: int) -> None:
    """`points` has an array of coordinates for each axis. They broadcast to the result's shape."""
    needs(out.dtype.kind == "f", "results that are floats, since rounding decides an integer")
    x, order = as_array(x).astype(float), static(order)
    places, factors, is_inside, has_value = [], [], True, True
    for axis, (point, n) in enumerate(zip(points, x.shape, strict=True)):
        point = as_array(point).astype(float) + pad
        if mode == _CONSTANT:
            is_inside = is_inside & (point >= 0) & (point <= n - 1)
        point = _folded(point, n, mode) if mode == _WRAP else point
        point = point + (0 if order % 2 else 0.5)
        cell = np.floor(stop_gradient(point))
        taps = (
            np.clip(cell, -(2**52), 2**52).astype(int)[..., None]
            + np.arange(order + 1)
            - order // 2
        )
        own = (..., *(slice(None) if other == axis else None for other in range(x.ndim)))
        places.append(_folded(taps, n, _MIRROR if mode in (_CONSTANT, _WRAP) else mode)[own])
        factors.append(np.stack(_weights(point - cell, order), -1)[own])
        if mode == _GRID_CONSTANT:
            has_value = has_value & ((taps >= 0) & (taps < n))[own]
    terms = functools.reduce(np.multiply, factors, np.where(has_value, x[tuple(places)], fill))
    out[...] = np.where(is_inside, terms.sum(tuple(range(-x.ndim, 0))), fill)


@port("ndimage._nd_image", "geometric_transform")
def _transform(
    x: Any, mapping: object, points: Any, matrix: Any, offset: Any, out: Any, *options: Any
) -> None:
    needs(mapping is None, "coordinates or a matrix")
    if points is None:
        grid = np.indices(out.shape, sparse=True)
        rows = zip(as_array(matrix), as_array(offset), strict=True)
        points = [sum(map(np.multiply, row, grid), shift) for row, shift in rows]
    _resample(x, points, out, *options[:4])


@port("ndimage._nd_image", "zoom_shift")
def _zoom_shift(x: Any, zoom: Any, shift: Any, out: Any, *options: Any) -> None:
    *options, has_cells = options  # type: ignore[assignment]
    points = list(np.indices(out.shape, sparse=True))
    for axis in range(x.ndim):
        points[axis] = points[axis] + (0 if shift is None else shift[axis])
        if zoom is not None:
            points[axis] = (points[axis] + has_cells / 2) * zoom[axis] - has_cells / 2
    _resample(x, points, out, *options)
