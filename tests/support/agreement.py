"""Checks the one rule: a compiled function gives what the plain function gives."""

import collections
import copy

import numpy as np
import pytest

import zymase as zy


def assert_same(actual, expected, rtol=1e-10):
    """Equal in structure, class, dtype and shape, and in value up to rounding."""
    assert type(actual) is type(expected), f"{actual!r} is not like {expected!r}"
    if isinstance(expected, np.ndarray | np.generic | float | complex):
        rtol = max(rtol, 1e-5 if np.asarray(expected).dtype == np.float32 else 0)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol / 100, strict=True)
    elif isinstance(expected, list | tuple | collections.deque):
        assert len(actual) == len(expected)
        for a, e in zip(actual, expected, strict=True):
            assert_same(a, e, rtol)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), rtol)
    elif isinstance(expected, np.random.Generator):
        assert actual.bit_generator.state == expected.bit_generator.state
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_same(vars(actual), vars(expected), rtol)
    else:
        assert actual == expected


def agrees(f, *calls, traces=None):
    """Compare results, errors and arguments over these argument tuples. Returns the compiled f."""
    compiled = zy.jit(f)
    for args in calls:
        plain, ours = copy.deepcopy(args), copy.deepcopy(args)
        try:
            expected = f(*plain)
        except Exception as error:
            with pytest.raises(type(error)):
                compiled(*ours)
            assert_same(ours, args)
        else:
            assert_same(compiled(*ours), expected)
            assert_same(ours, plain)
    if traces is not None:
        assert compiled.cache_info().traces == traces
    return compiled


def is_left_to_python(f, *calls, because):
    """No one trace can express `f`. It agrees at the price of a warning, unless that is strict."""
    with pytest.raises(zy.TraceError, match=because) as caught:
        zy.jit(f, strict=True)(*(args := copy.deepcopy(calls[0])))
    assert_same(args, calls[0])
    with pytest.warns(zy.HostCallWarning) as warned:
        agrees(f, *calls)
    assert str(caught.value).partition("\n")[0] in str(warned[0].message)
    return caught.value


def central_differences(f, x, step=1e-6):
    """The gradient of the plain function `f` of one float64 array."""
    x = np.array(x, float)
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        ahead, behind = x.copy(), x.copy()
        ahead[index] += step
        behind[index] -= step
        gradient[index] = (f(ahead) - f(behind)) / (2 * step)
    return gradient
