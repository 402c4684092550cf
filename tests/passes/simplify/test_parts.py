"""Products of which little is read. Small integers make the sums exact in any order."""

import re

import numpy as np
import pytest

import zymase as zy
from zymase import nn

pytestmark = pytest.mark.quick_code


RNG = np.random.default_rng(0)
A, B, STACK = (RNG.integers(-3, 4, s).astype(float) for s in [(50, 30), (30, 40), (3, 50, 30)])
FULL = 2 * 50 * 30 * 40

LITTLE = {
    "column": lambda a, b: (a @ b + b[0])[:, -1],
    "strided": lambda a, b: np.maximum(a @ b, 0.5)[3:40:9, ::8],
    "stacked": lambda a, b: ((STACK * a) @ (STACK[:, :40] * b.T).mT)[1:, 4, 5:9],
    "diagonal": lambda a, b: np.diag(a @ b),
    "trace of a transpose": lambda a, b: np.trace(b.T @ a.T),
}
MUCH = {
    "read twice": lambda a, b: (c := a @ b)[0] + c.max(),
    "off the diagonal": lambda a, b: np.diag(a @ b, -1),
    "sum": lambda a, b: np.sum(a @ b),
    "sums of rows": lambda a, b: (a @ b).sum(1) * a[:, 0],
    "sums of stacks": lambda a, b: ((STACK * a) @ b).sum((0, 2)) * a[:, 0],
}


def flops(compiled):
    return int(re.search(r"([\d,]+) flops", compiled.explain())[1].replace(",", ""))


@pytest.mark.parametrize("name", LITTLE | MUCH)
def test_values_and_gradients_are_numpys(name):
    f = (LITTLE | MUCH)[name]
    compiled = zy.compile(f, device="cpu")
    np.testing.assert_array_equal(compiled(A, B), f(A, B))
    assert name in MUCH or flops(compiled) < FULL / 4

    step, da, db = 2.0**-20, RNG.integers(-1, 2, A.shape), RNG.integers(-1, 2, B.shape)
    a = A + RNG.random(A.shape)  # No ties.
    slopes = zy.grad(lambda a, b: np.sum(f(a, b)), (0, 1))(a, B)
    change = np.sum(f(a + step * da, B + step * db) - f(a - step * da, B - step * db))
    found = np.vdot(slopes[0], da) + np.vdot(slopes[1], db)
    np.testing.assert_allclose(found, change / (2 * step), rtol=1e-6)


def test_a_scalar_bound_is_not_sliced():
    module = zy.Module.parse("""
    func.func @main(%a: tensor<50x30xf64>, %b: tensor<30x40xf64>, %top: tensor<f64>)
        -> tensor<1x40xf64> {
      %low = stablehlo.negate %top : tensor<f64>
      %c = stablehlo.dot %a, %b : (tensor<50x30xf64>, tensor<30x40xf64>) -> tensor<50x40xf64>
      %d = stablehlo.clamp %low, %c, %top
        : (tensor<f64>, tensor<50x40xf64>, tensor<f64>) -> tensor<50x40xf64>
      %row = stablehlo.slice %d [7:8, 0:40] : (tensor<50x40xf64>) -> tensor<1x40xf64>
      return %row : tensor<1x40xf64>
    }""")
    np.testing.assert_array_equal(module(A, B, 9.0), np.clip(A @ B, -9, 9)[7:8])


def test_the_gradient_of_a_mean_needs_no_full_product():
    slopes = zy.compile(zy.grad(lambda a, b: np.mean(a @ b), (0, 1)), device="cpu")
    np.testing.assert_allclose(slopes(A, B)[1], A.T @ np.full((50, 40), 1 / 2000), atol=1e-15)
    assert flops(slopes) < FULL / 4


@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (2, 0), (1, 1)])
def test_only_a_plain_pointwise_convolution_becomes_a_product(stride, padding):
    compiled = zy.compile(lambda x, w: nn.conv(x, w, stride, padding))
    expected = np.pad(STACK, [(0, 0), (padding, padding), (0, 0)])[:, ::stride] @ B
    np.testing.assert_array_equal(compiled(STACK, B[None]), expected, strict=True)
    assert ("convolution" in str(compiled.lower(STACK, B[None]))) == (stride + padding > 1)
