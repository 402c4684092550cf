"""Reductions, whole and running, and the methods of ufuncs."""

import numpy as np

from support.numpy_cases import DTYPES, case, edges, fixed, sample, weak

METHOD = np.ndarray
TOTALS = (np.sum, np.prod, np.nansum, np.nanprod)
EXTREMES = (np.max, np.min, np.nanmax, np.nanmin)
POSITIONS = (np.argmax, np.argmin, np.nanargmax, np.nanargmin)
RUNNING = (np.cumsum, np.cumprod, np.nancumsum, np.nancumprod)
OTHERS = (np.any, np.all, np.ptp, np.count_nonzero)
ALIASES = ("sum", "prod", "max", "min", "any", "all", "argmax", "argmin", "cumsum", "cumprod")


def with_gaps(dtype="f8"):
    """Rows with a NaN, with infinities, with nothing special, and with NaN alone."""
    x = sample((4, 4), dtype)
    x[0, 1], x[1, 0], x[1, 2], x[3] = np.nan, np.inf, -np.inf, np.nan
    return x


def over_axes(function):
    """The cases that every reduction takes."""
    x = sample((2, 3, 4))
    yield case(function, x, axis=1)
    yield case(function, with_gaps("f4"), -1)
    yield case(function, sample((2, 0)), axis=1)
    yield case(function, x, axis=3)
    for args in (x,), (x, (2, 0)), (x, ()), (x, (0, 0)), (sample((0, 2)), 1), (np.float32(2),):
        yield case(function, *args).but(slow=True)
    yield case(function, with_gaps()[:3], 1).but(slow=True)
    yield case(function, x, -1, keepdims=True).but(slow=True, grad=False)
    yield case(function, x, 0, out=np.zeros(5)).but(slow=True)
    for dtype in DTYPES:
        if dtype.name not in ("int16", "uint16", "uint32", "bfloat16"):
            yield case(function, sample((3, 2), dtype), 0).but(slow=dtype != "i1")


def cases():
    x, mask = sample((3, 4)), sample((3, 4), "?")
    for function in (*TOTALS, *EXTREMES, *POSITIONS, *RUNNING, *OTHERS):
        yield from over_axes(function)
    if hasattr(np, "minmax"):
        yield from over_axes(np.minmax)
        yield case(np.minmax, x, 1, initial=(0.25, 0.5), where=mask)
        yield case(np.minmax, x, 0, (np.zeros(4), np.zeros(4)))
    for function in (*(getattr(METHOD, name) for name in ALIASES), np.amax, np.amin):
        yield case(function, x, 1)
    for function in (*TOTALS, *EXTREMES):
        yield case(function, x, 1, keepdims=True, initial=0.25, where=mask)
        yield case(function, x, 0, out=np.zeros(4, "f4"), initial=np.float64(1)).but(slow=True)
        yield case(function, x, where=mask[0]).but(slow=True)
    yield case(np.sum, sample(3, "i1") * 20, dtype="i1")
    yield case(np.sum, x, 0, int)
    yield case(np.sum, x, where=sample(5, "?"))
    yield case(np.sum, x, initial=[1, 2])
    yield case(np.sum, [x[0], x[1]], 0)
    yield case(np.sum, weak(3))
    yield case(np.sum, np.full(5000, 0.1, "f2"))
    yield case(np.sum, x[..., None].T, 0).but(via=lambda a, axis: np.sum(a, axis).strides)
    yield case(np.max, sample(0), initial=-1)
    yield case(np.nanmax, np.full(2, np.nan), initial=np.nan)
    yield case(np.max, sample(3, "u1"), initial=-1)
    yield case(np.any, mask, 1, where=~mask[0], keepdims=True)
    yield case(np.all, x, 0, np.zeros(4))
    yield case(np.argmax, np.array([[1, 3, 3], [2, 2, 2]]), 1, np.zeros(2, int))
    yield case(np.argmin, edges("c8")[:6])
    yield case(np.argmax, edges("c8"))
    yield case(np.cumsum, np.array([90, 90], "i1"))
    yield case(np.cumsum, sample(300, "f4"), dtype=float, out=np.zeros(300))
    for function in np.cumulative_sum, np.cumulative_prod:
        yield case(function, x, axis=1, include_initial=True)
        yield case(function, sample(3, "i1"), dtype="f4", out=np.zeros(3, "f4"))
        yield case(function, x)
    yield from ufunc_methods()
    yield from updates_at()


def ufunc_methods():
    binary = {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nin == 2}
    quick = (np.subtract, np.logaddexp, np.maximum, np.bitwise_xor, np.gcd)
    for ufunc in sorted((f for f in binary if not f.signature), key=str):
        for dtype in "f8", "i4", "?":
            x = sample((2, 3), dtype, 0.5, 1.5)
            options = {"slow": ufunc not in quick or dtype == "?", "grad": ufunc in quick}
            # With AVX-512, NumPy's own reductions by these three skip elements.
            row = x[:, :2] if ufunc in (np.power, np.arctan2, np.ldexp) else x
            yield case(np.ufunc.reduce, ufunc, row, 1).but(**options)
            yield case(np.ufunc.accumulate, ufunc, x, 1).but(**options)
    x = sample((5, 3))
    yield case(np.ufunc.reduce, np.subtract, x, initial=1, where=x > 0)
    yield case(np.ufunc.reduce, np.subtract, x, None)
    yield case(np.ufunc.reduce, np.subtract, x[:1])
    yield case(np.ufunc.reduce, np.add, x[:0], initial=None)
    yield case(np.ufunc.reduce, np.gcd, sample((2, 2), "i4") * 6, None)
    yield case(np.ufunc.reduce, np.hypot, sample((2, 2), "f2"), None)
    yield case(np.ufunc.reduce, np.bitwise_and, sample(0, "u1"))
    yield case(np.ufunc.reduce, np.power, np.array([2, -1]))
    yield case(np.ufunc.reduce, np.sin, x)
    yield case(np.ufunc.accumulate, np.fmax, with_gaps())
    yield case(np.ufunc.accumulate, np.minimum, with_gaps(), 1)
    yield case(np.ufunc.accumulate, np.maximum, sample(4, "c8"))
    yield case(np.ufunc.accumulate, np.subtract, x[:0])
    for ufunc in np.add, np.maximum, np.divide:
        yield case(np.ufunc.reduceat, ufunc, x, [0, 3, 1, 1])
    yield case(np.ufunc.reduceat, np.add, sample((2, 4), "i1"), fixed(np.array([1, 2])), axis=1)
    yield case(np.ufunc.reduceat, np.add, x, fixed(np.zeros(0, int)))
    yield case(np.ufunc.reduceat, np.add, x, [5])
    yield case(np.ufunc.outer, np.subtract, x, x[0])
    yield case(np.ufunc.outer, np.multiply, 2.0, sample(2, "f4"))
    yield case(np.ufunc.outer, np.less, x[0], x[1], out=np.zeros((3, 3), bool))


def updates_at():
    x, repeats = sample(4), np.array([1, 1, -1, 0, 1])
    for ufunc in np.add, np.subtract, np.multiply, np.maximum, np.divide, np.logaddexp:
        yield case(np.ufunc.at, ufunc, x, repeats, sample(5))
    yield case(np.ufunc.at, np.sin, x, repeats)
    yield case(np.ufunc.at, np.add, sample((3, 4)), (slice(1, None), repeats), sample(5))
    yield case(np.ufunc.at, np.add, sample((3, 4)), ([0, 0], [2, 2]), 1)
    yield case(np.ufunc.at, np.add, x, 1, 2.0)
    yield case(np.ufunc.at, np.add, sample(4, "u1"), repeats, 200)
    yield case(np.ufunc.at, np.add, sample(4, "i4"), repeats, -0.75)
    yield case(np.ufunc.at, np.add, sample(4, "f4"), repeats, sample(5))
    yield case(np.ufunc.at, np.logical_or, np.zeros(4, bool), repeats, sample(5, "?"))
    yield case(np.ufunc.at, np.bitwise_xor, sample(4, "i4"), repeats, 5)
    yield case(np.ufunc.at, np.add, x, fixed(x > 0), 1.0)
    yield case(np.ufunc.at, np.negative, x, repeats[:0])
    yield case(np.ufunc.at, np.add, x, np.array([4]), 1.0)
    yield case(np.ufunc.at, np.add, x, repeats, sample(2))
    yield case(np.ufunc.at, np.add, x, repeats)
