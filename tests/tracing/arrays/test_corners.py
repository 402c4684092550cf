"""Corners of NumPy in which an array and its stand-in could easily part ways."""

import numpy as np
import pytest
from support.agreement import agrees

import zymase as zy

pytestmark = [
    pytest.mark.quick_code,
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::zymase.HostCallWarning"),
]
YES, NO = np.array(True), np.array(False)


def test_nan_cast_to_an_index():
    agrees(lambda x, at: x[at.astype(int)], *([np.arange(3.0), np.array([v])] for v in (1, np.nan)))


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_floats_out_of_range_are_cast_as_on_the_host(dtype):
    agrees(lambda x: x.astype(dtype), [np.array([np.nan, np.inf, -np.inf, 1e30, -2.5])])


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_shuffling_the_rows_of_a_device_array(make):
    expected = np.arange(12).reshape(6, 2)
    rows = zy.to_device(expected)
    make(0).shuffle(expected)
    make(0).shuffle(rows)
    rows[0][0] = expected[0][0] = -1  # A row is still a view.
    np.testing.assert_array_equal(rows, expected)


def test_vectorize_takes_the_dtype_of_the_first_result():
    ramp = np.vectorize(lambda v: v if v > 0 else 0)
    agrees(lambda x: ramp(x), [np.array([1.5, -1])], [np.array([-1, 1.5])], [np.array([2.5, 1])])


def test_an_argument_stays_read_only():
    def lock(x):
        x[0] = 1
        x.flags.writeable = False

    compiled = zy.jit(lock)
    for x in np.zeros(2), np.zeros(2), zy.to_device(np.zeros(2)):
        compiled(x)
        assert x[0] == 1
        assert not x.flags.writeable
    with pytest.raises(zy.TraceError, match="read-only under a traced condition"):
        zy.jit(lambda x: lock(x) if x[0] > 0 else None, strict=True)(np.zeros(2))


def test_a_handler_tells_a_python_number_from_an_array():
    def describe(v):
        try:
            rank = len(v.shape)
        except AttributeError:
            rank = -1
        try:
            return rank, v[...].ndim
        except TypeError:
            return rank, None

    agrees(lambda x: (describe(float(x[0])), describe(x[0]), describe(x)), [np.ones(2)])


@pytest.mark.parametrize("array_first", [True, False])
def test_adding_in_place_to_what_may_be_a_0d_array(array_first):
    def f(c, x, reads_old):
        a = x[0]
        y = (np.array(a) if c else x[1]) if array_first else (x[1] if c else np.array(a))
        old = y
        y += 1
        y *= 2
        return float(y) + (float(old) if reads_old else 0)

    agrees(f, [YES, np.arange(2.0), 0], [NO, np.arange(2.0), 0])
    with pytest.raises(zy.TraceError, match="is a 0-d array on some paths"):
        zy.vmap(f, (0, None, None))(np.array([True, False]), np.arange(2.0), True)
