import math
from unittest import mock

import numpy as np
import pytest

import zymase as zy
from zymase.backends.cpu.codegen import memory
from zymase.backends.cpu.codegen.statements import Loop, Nest, everything_in

pytestmark = pytest.mark.cpu_only


def step(first, second, x):
    def loss(first, second):
        return np.sum(np.tanh(x @ first) @ second @ second)

    slopes = zy.grad(loss, (0, 1))(first, second)
    first -= 0.01 * slopes[0]
    second -= 0.01 * slopes[1]


def test_large_weights_are_updated_without_a_copy():
    rng = np.random.default_rng(0)
    first, second, x = (rng.normal(size=s) / 20 for s in [(8, 400), (400, 400), (4, 8)])
    arrays, compiled = zy.to_device((first, second, x), "cpu"), zy.compile(step)
    compiled(*arrays)

    hidden, ones = np.tanh(x @ first), np.ones((4, 400))
    back = ones @ second.T
    first -= 0.01 * x.T @ (back @ second.T * (1 - hidden**2))
    second -= 0.01 * (hidden.T @ back + (hidden @ second).T @ ones)
    for found, expected in zip(arrays, (first, second, x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-14)
    # The gradient of the second matrix is the sum of two products.
    assert compiled._specializations[0].program.memory().temporary < 2.5 * second.nbytes


def test_a_step_with_large_weights_may_hold_a_check():
    def indexed(first, second, x, rows):
        step(first, second, x[rows])

    rng, rows = np.random.default_rng(0), np.array([3, 0])
    first, second, x = (rng.normal(size=s) / 20 for s in [(8, 400), (400, 400), (4, 8)])
    arrays, compiled = zy.to_device((first, second, x), "cpu"), zy.compile(indexed)
    with pytest.raises(IndexError, match="index 4 "):
        compiled(*arrays, rows + 1)
    np.testing.assert_array_equal(arrays[1], second)

    compiled(*arrays, rows)
    hidden, ones = np.tanh(x[rows] @ first), np.ones((2, 400))
    slope = hidden.T @ ones @ second.T + (hidden @ second).T @ ones
    np.testing.assert_allclose(arrays[1], second - 0.01 * slope, rtol=1e-10, atol=1e-14)


def test_the_gradient_of_two_writes_to_an_element_copies_no_array_at_each_step():
    def lower_factor(a):
        a = a.copy()
        for i in range(1, len(a)):
            for j in range(i):
                a[i, j] -= a[i, :j] @ a[j, :j]
                a[i, j] /= a[j, j]
        return a.sum()

    a = np.eye(80) + np.random.default_rng(0).random((80, 80)) / 80
    with mock.patch.object(memory, "plan", side_effect=memory.plan) as plan:
        slope = zy.jit(zy.grad(lower_factor))(a)
    loops = [x for x in everything_in(plan.call_args.args[0].statements) if isinstance(x, Loop)]
    inner = [y for x in loops for y in everything_in(x.body) if isinstance(y, Loop)]
    nests = [y for x in inner for y in everything_in(x.body) if isinstance(y, Nest)]
    assert max(math.prod(axis.extent for axis in x.axes) for x in nests) <= len(a)
    expected = (lower_factor(a + 1e-6) - lower_factor(a - 1e-6)) / 2e-6
    np.testing.assert_allclose(slope.sum(), expected, rtol=1e-6)
