"""Checks that a call of a library compiles whole, with the library's values and their slopes."""

import warnings

import numpy as np

import zymase as zy
from support.agreement import assert_same

RNG = np.random.default_rng(0)


def _total(result):
    if isinstance(result, list | tuple):
        return sum(map(_total, result))
    return np.sum(np.sin(np.real(result)) + np.cos(np.imag(result)))


def _plain(result):
    """Without the library's own classes of tuples."""
    return list(map(_plain, result)) if isinstance(result, list | tuple) else result


def compiles(f, *args, rtol=1e-8, slope_rtol=1e-5):
    """`slope_rtol` suits the noise of the library's own result. None skips the derivative."""

    def both(*given):
        result = _plain(f(*given))
        return _total(result), result

    if slope_rtol is None:
        compiled = zy.jit(lambda *given: (None, _plain(f(*given))))
    else:
        compiled = zy.jit(zy.grad(both, tuple(range(len(args))), has_aux=True))
    with warnings.catch_warnings():
        warnings.simplefilter("error", zy.HostCallWarning)
        slopes, found = compiled(*args)
    assert_same(found, _plain(f(*args)), rtol)
    if slope_rtol is not None:
        rng, step = np.random.default_rng(1), slope_rtol / 10
        direction = [rng.normal(size=np.shape(x)) for x in args]
        ahead, behind = (
            _total(f(*(x + sign * step * d for x, d in zip(args, direction, strict=True))))
            for sign in (1, -1)
        )
        slope = sum(np.sum(g * d) for g, d in zip(slopes, direction, strict=True))
        np.testing.assert_allclose(
            slope, (ahead - behind) / (2 * step), slope_rtol, slope_rtol / 10
        )
    return compiled
