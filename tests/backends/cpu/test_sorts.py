"""Large sorts, which NumPy's kernel does."""

import numpy as np
import pytest
from support.ir.modules import build, run

import zymase as zy
from zymase import backends, hlo

pytestmark = pytest.mark.cpu_only


rng = np.random.default_rng(0)


def uses_numpy(function):
    target, plain = backends.Target("cpu", (0, 10, 2)), backends.Convention({}, (), ())
    return "numpy.sort" in backends.prepare(function, target, plain).library_calls


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((5000,), 0, float),
        ((90, 3, 20), 0, np.float32),
        ((2000, 3), 1, np.int8),
        ((5000,), 0, bool),
    ],
)
def test_ties_keep_their_order_and_nan_comes_last(shape, axis, dtype):
    special = [np.nan, np.inf, -0.0] if np.dtype(dtype).kind == "f" else []
    x = rng.choice([0, 1, -3, 7, *special], shape).astype(dtype)
    both = zy.compile(lambda x: (np.sort(x, axis), np.argsort(x, axis)))
    ordered, order = both(x)
    np.testing.assert_array_equal(order, np.argsort(x, axis, kind="stable"), strict=True)
    assert ordered.tobytes() == np.take_along_axis(x, order, axis).tobytes()
    assert "numpy.sort" in str(both.explain(x))
    assert "callback" not in str(both.lower(x))


def test_the_gradient_follows_each_element():
    x, weights = rng.random((2, 5000))
    found = zy.grad(lambda x: np.sort(x) @ weights)(x)
    np.testing.assert_array_equal(found, weights[np.argsort(np.argsort(x))])


@pytest.mark.parametrize(
    ("precedes", "key", "is_numpys"),
    [
        (lambda a, b, *_: b > a, lambda x, y: x, True),
        (lambda a, b, *_: a > b, lambda x, y: -x, False),
        (lambda a, b, *_: (a & 3) < (b & 3), lambda x, y: x & 3, False),
        (lambda a, b, c, d: c < d, lambda x, y: y, False),
    ],
)
def test_only_the_ascending_order_is_handed_over(precedes, key, is_numpys):
    x, y = rng.integers(-50, 50, (2, 5000))
    function = build(lambda x, y: hlo.sort([x, y], 0, precedes), x, y)
    assert uses_numpy(function) == is_numpys
    order = np.argsort(key(x, y), kind="stable")
    np.testing.assert_array_equal(run(function, x, y), [x[order], y[order]])
