"""Arrays made inside a compiled function, and then written with traced values."""

import numpy as np
import pytest
from numpy import c_, mgrid, r_
from numpy.testing import assert_array_equal
from scipy import fft, integrate
from support.agreement import agrees

import zymase as zy


def made_and_written(x):
    arrays = [
        *(np.zeros((2, 2)), np.ones((2, 2), "f4", "F"), np.full((2, 2), 3), np.eye(2), np.tri(2)),
        *(np.identity(2), np.arange(4.0), np.linspace(0, 1, 4), np.mgrid[:2, :2], np.r_[1.0, 2]),
        *(np.ogrid[:2, :2][0], np.indices((2,)), np.array([[1, 2.0]]), np.zeros_like(x)),
        *(np.ones_like(x, int), np.full_like(x, 2), np.meshgrid([1.0], [2, 3])[0], np.diag([1, 2])),
        *(np.fromfunction(lambda i: i * x[0], (2,)), np.fromiter((2 * v for v in x), float)),
        np.apply_along_axis(lambda row: row * x, 1, np.ones((2, 2))),
    ]
    for array in arrays:
        assert isinstance(array, np.ndarray)
        array.T[-1:] += x[1].astype(array.dtype)
    blank = [np.empty(2), np.ndarray((2,)), np.empty_like(x)]
    for array in blank:
        array[0], array[1:] = x[::-1]
    return arrays + blank


def test_every_way_to_make_an_array_takes_traced_writes():
    x = np.array([0.5, 3.0])
    for actual, expected in zip(zy.compile(made_and_written)(x), made_and_written(x), strict=True):
        assert_array_equal(actual, expected, strict=True)


def test_an_array_made_like_a_traced_one_can_serve_as_a_mask_and_a_shape():
    def pick(x):
        mask = np.zeros_like(x, bool)
        mask[::2] = True
        return x[mask].reshape(np.ones_like(x, int)[:2] * [1, 2])

    assert_array_equal(zy.compile(pick)(np.arange(4.0)), [[0, 2]])


def test_shape_flat_and_parts_can_be_assigned():
    def write(z):
        grid = z[...]
        grid.shape = (2, 2)
        grid.T.flat[1] = 7
        grid.imag[0] = grid.real[1]
        z.view(float)[0] = -1
        grid @= grid
        return grid

    z, expected = np.arange(4) + 1j, np.arange(4) + 1j
    assert_array_equal(zy.compile(write)(z), write(expected))
    assert_array_equal(z, expected)


@pytest.mark.parametrize("make", [lambda x: np.real_if_close(x + 0j), lambda x: x.astype(object)])
def test_what_cannot_be_traced_says_why(make):
    with pytest.raises(zy.UnsupportedError, match=r"\. (Pass|Use|Work) "):
        zy.compile(make, strict=True)(np.ones(3))


def test_grids_that_are_imported_by_name():
    def f(x):
        grid = mgrid[0:2.0, 0:3]
        grid[0, 1] = x
        return grid, r_[x, 1], c_[x, x]

    agrees(f, (np.arange(3.0),))


def test_lists_of_traced_numbers_are_arrays_to_every_function():
    def f(x):
        v, m = list(x), [[x[0], 1], [x[1], x[2]]]
        tests = np.isreal(v), np.array_equiv(v, [v, v])
        results = np.einsum("i,i", v, v), np.fft.hfft(v), np.linalg.tensorinv(m, 1)
        sums = integrate.trapezoid(v), integrate.cumulative_trapezoid(v, v)
        return tests, results, sums, fft.fftshift(v)

    agrees(f, (np.arange(1.0, 4),))
