"""Running reductions as one pass."""

import numpy as np
import pytest

import zymase as zy

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize(
    ("shape", "axis"), [((20_003,), 0), ((467, 43), 1), ((43, 467), 0), ((3, 40, 2), 1)]
)
def test_they_round_as_numpy_does_in_both_directions(shape, axis):
    x, weights = np.random.default_rng(0).normal(size=(2, *shape))
    sums, pull_back = zy.vjp(lambda x: np.cumsum(x, axis), x)
    assert sums.tobytes() == np.cumsum(x, axis).tobytes()
    backwards = np.flip(np.cumsum(np.flip(weights, axis), axis), axis)
    np.testing.assert_array_equal(pull_back(weights)[0], backwards)
    peaks = zy.compile(lambda x: np.maximum.accumulate(x, axis))(x)
    np.testing.assert_array_equal(peaks, np.maximum.accumulate(x, axis))
