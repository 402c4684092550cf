"""Programs with variable sizes give NumPy's results, and gradients that differences confirm."""

import warnings

import numpy as np
import pytest

import zymase as zy
from support.agreement import assert_same
from support.programs.sizes import program

_STEP = 1e-6


def describe(seed):
    _, source, calls = program(seed)
    return f"{source}\nshapes: {[[x.shape for x in args] for args in calls]}"


def _total(results):
    return sum(np.sum(np.sin(result)) for result in results)


def attempt(seed):
    f, _, calls = program(seed)

    def loss(x, y, a):
        results = f(x, y, a)
        return _total(results), results

    gradient = zy.grad(loss, (0, 1, 2), has_aux=True)
    # Half of the programs have variable sizes only from values.
    if seed % 2:
        calls = [[x + shift for x in calls[0]] for shift in (0, -1.5, 0.7, -0.7)]
    compiled = zy.jit(gradient, dynamic=not seed % 2)
    for args in calls:
        try:
            expected = f(*args)
        except (ValueError, IndexError) as error:
            with pytest.raises(type(error)):
                compiled(*args)
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("error", zy.HostCallWarning)
            slopes, results = compiled(*args)
        assert_same(results, expected, 1e-7)
        _check_slopes(f, args, slopes, np.random.default_rng(seed))


def _check_slopes(f, args, slopes, rng):
    direction = [rng.normal(size=x.shape) for x in args]
    behind, here, ahead = (
        _total(f(*(x + step * d for x, d in zip(args, direction, strict=True))))
        for step in (-_STEP, 0, _STEP)
    )
    found = sum(np.sum(slope * d) for slope, d in zip(slopes, direction, strict=True))
    assert [x.shape for x in slopes] == [x.shape for x in args]
    assert np.isfinite(found)
    kink = abs(ahead - 2 * here + behind) / _STEP  # At one, a slope lies between the two sides.
    np.testing.assert_allclose(found, (ahead - behind) / (2 * _STEP), 1e-5, 1e-6 + kink)
