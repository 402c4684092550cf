"""Small products and scatters in loops, and the gradients of stencils."""

import numpy as np
import pytest
from support.ir.loops import counted
from support.ir.modules import build, run

import zymase as zy
from zymase import hlo

pytestmark = pytest.mark.cpu_only


rng = np.random.default_rng(0)


def in_a_loop(step, *args):
    """The result of the last of two steps."""
    function = build(lambda x, *rest: counted(2, lambda i, x: [step(x, *rest)], [x]), *args)
    return run(function, *args)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int16])
def test_a_small_product_with_axes_in_any_order(dtype):
    a, b = (rng.integers(-5, 5, shape).astype(dtype) for shape in [(3, 2, 4, 2), (2, 5, 2, 3)])
    dims = hlo.DotDims((3,), (0,), (1, 0), (2, 3))
    found = in_a_loop(
        lambda x, a, b: x + hlo.dot_general(a, b, dims), np.zeros((2, 4, 5), dtype), a, b
    )
    np.testing.assert_array_equal(found, 2 * np.einsum("jirb,bcij->brc", a, b), strict=True)


@pytest.mark.parametrize("adds", [False, True])
def test_a_small_scatter_keeps_its_order_and_skips_what_does_not_fit(adds):
    corners = np.array([[1, 1, 4, -1, 0, 2], [0, 2, 0, 0, 5, 3]], np.int8)  # Rows, then columns.
    x, updates = rng.random((4, 7)), rng.random((3, 6))
    dims = hlo.ScatterDims((0,), (0,), (), (), (0, 1), 0)
    combine = hlo.add if adds else lambda old, new: new
    found = in_a_loop(lambda *xs: hlo.scatter(*xs, dims, combine), x, corners, updates)
    for point in [0, 1, 5] * 2:
        row, column = corners[:, point]
        x[row, column : column + 3] = adds * x[row, column : column + 3] + updates[:, point]
    np.testing.assert_allclose(found, x, rtol=1e-15)


def test_the_gradient_of_a_stencil_is_its_transpose():
    def smoothed(u):
        u = u.copy()
        for _ in range(60):
            u[2:-1, 1:-1] = 0.2 * (u[:-3, 1:-1] + u[3:, 1:-1] + u[2:-1, 2:] + u[1:-2, :-2])
        return u

    u, weights = rng.random((2, 17, 23))
    gradient = zy.grad(lambda u: np.sum(smoothed(u) * weights))(u)
    for direction in rng.normal(size=(3, 17, 23)):
        np.testing.assert_allclose(
            np.vdot(gradient, direction), np.vdot(smoothed(direction), weights)
        )
