"""Differences, integrals, interpolation, convolution and polynomials."""

import numpy as np
from scipy import integrate

from support.numpy_cases import case, edges, fixed, sample, weak

OTHER_DTYPES = ("?", "u1", "i4", "f2", "f4", "c16")


def cases():
    y, x = np.arange(6.0).reshape(3, 2) ** 2, np.array([0, 1, 3.0])
    yield case(integrate.trapezoid, y, x, axis=0).but(slow=True, grad=False)
    yield from differences()
    yield from interpolation()
    yield from convolutions()
    yield from polynomials()


def differences():
    x, places = sample((4, 5)), np.cumsum(sample(5, low=0.5))
    for function in np.diff, np.ediff1d, np.gradient, np.trapezoid, np.unwrap:
        yield case(function, 3 * x)
        yield case(function, x[:, :0]).but(slow=True)
        yield case(function, np.array([1, np.inf, 2, 3, np.nan, 4, 5, 6])).but(slow=True)
        for dtype in OTHER_DTYPES:
            yield case(function, sample(4, dtype)).but(slow=True)
    yield case(np.diff, x, 2, 0, prepend=0, append=x[:2])
    yield case(np.diff, sample(3, "f4"), prepend=weak(1))
    for n in 0, 7, -1:
        yield case(np.diff, x, n)
    yield case(np.ediff1d, x, [1, 2], x[0, 0])
    yield case(np.ediff1d, sample(3, "i4"), 0.5)
    for edge_order in 1, 2, 3:
        yield case(np.gradient, x, 0.5, places, edge_order=edge_order)
    yield case(np.gradient, x.astype("f4"), weak(0.1), axis=-1, edge_order=2)
    yield case(np.gradient, x[0], [0, 1, 3, 4, 8])
    yield case(np.gradient, x[0, :2], places[:2])
    yield case(np.gradient, x, places)
    yield case(np.gradient, x, places, axis=0)
    yield case(np.trapezoid, x.T, places, axis=0)
    yield case(np.trapezoid, x, x**2)
    yield case(np.trapezoid, x.astype("f4"), dx=weak(0.5))
    yield case(np.unwrap, 5 * x, 4, 0)
    yield case(np.unwrap, np.array([0, 2, 4, 0, 3, 1, -1]), period=4)
    yield case(np.unwrap, np.array([0, 2, 4, 0, 3, 1, -1]), period=5)


def interpolation():
    x, places, values = sample((2, 4), low=-1, high=8), np.cumsum(sample(5, low=0.5)), sample(5)
    yield case(np.interp, x, places, values)
    yield case(np.interp, x, places, sample(5, "c16"), -1, np.float64(3))
    yield case(np.interp, x, places[::-1], values, period=3)
    yield case(np.interp, places, places, values).but(grad=False, ulps=0)
    yield case(np.interp, x, np.linspace(0, 7, 40), sample(40))
    yield case(
        np.interp,
        edges("f4"),
        [0, 1, 1, 2, 2.5, 3, 49, 49],
        [1, 2, 3, np.inf, np.inf, 0, np.nan, 5],
    )
    yield case(np.interp, 0.5, sample(1), sample(1, "i4"), right=2)
    yield case(np.interp, x, places, values[1:])
    yield case(np.interp, x, places[:0], values[:0])
    yield case(np.interp, x, places, values, period=0)


def convolutions():
    for function in np.convolve, np.correlate:
        for mode in "full", "same", "valid":
            for sizes in (7, 4), (4, 7), (3, 3), (40, 34), (35, 40):
                slow = sizes not in ((4, 7), (40, 34))
                yield case(function, sample(sizes[0]), sample(sizes[1]), mode).but(slow=slow)
        for dtype in OTHER_DTYPES:
            for size in 3, 33:
                yield case(function, sample(size, dtype), sample(35, dtype), "same").but(slow=True)
        yield case(function, sample(5), np.array([np.inf, 1, 2]), "full")
        yield case(function, sample(3, "f4"), 2)
        yield case(function, sample(3), sample(0))
        yield case(function, sample((2, 2)), sample(2))
        yield case(function, sample(3), sample(2), "wrap")


def polynomials():
    p, q, x = sample(4), sample(2), sample(8)
    yield case(np.polyval, p, x.reshape(2, 4))
    yield case(np.polyval, [1, 2, 3], sample(2, "f4"))
    yield case(np.polyval, p.astype("f4"), 2.0)
    yield case(np.polyval, p[:0], x)
    for function in np.polyadd, np.polysub, np.polymul:
        yield case(function, p, q)
        yield case(function, fixed(np.array([0, 1, 2])), sample(4, "f4"))
        yield case(function, q, 2)
    for m in 1, 2, 5, 0, -1:
        yield case(np.polyder, p, m)
        yield case(np.polyint, p, m)
    yield case(np.polyint, sample(2, "i4"), 2, q)
    yield case(np.polyint, p, 3, q)
    yield case(np.poly, p)
    yield case(np.poly, sample(3, "i4"))
    yield case(np.vander, p)
    yield case(np.vander, sample(3, "i1"), 5, increasing=True)
    yield case(np.vander, edges("f4"), 2)
    yield case(np.vander, p, 0)
    yield case(np.vander, p[None])
    for fit in (
        case(np.polyfit, x, sample(8), 2),
        case(np.polyfit, x, sample((8, 2)), 1, w=abs(x), cov=True),
        case(np.polyfit, np.arange(8), x, 1, cov="unscaled").but(slow=True),
        case(np.polyfit, x.astype("f4"), sample(8, "f4"), 1, full=True).but(slow=True),
        case(np.polyfit, x, p, 1),
        case(np.polyfit, x, x, -1),
    ):
        yield fit.but(ulps=200)  # A fit is only as accurate as its matrix is well conditioned.
