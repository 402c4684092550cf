import numpy as np
import pytest
from support.agreement import assert_same

import zymase as zy

pytestmark = pytest.mark.quick_code


A = np.arange(12.0).reshape(3, 4) / 7


def test_axes_may_be_structures():
    def f(p, k, shift):
        return {"y": p["a"] * p["b"] * k + shift, "fixed": p["b"] * 2}, 1.0

    found = zy.vmap(f, ({"a": 1, "b": None}, None), ({"y": -1, "fixed": None}, 0))(
        {"a": A, "b": A[:, 0]}, 2, shift=A[0]
    )
    assert_same(found, ({"y": A * A[:, :1] * 2 + A[0], "fixed": A[:, 0] * 2}, np.ones(4)))


def test_per_sample_gradients_and_the_gradient_of_a_map():
    def loss(w, x):
        return np.tanh(w @ x)

    each = zy.vmap(zy.grad(loss), (None, 0))(A[0], A)
    assert_same(each, np.stack([(1 - np.tanh(A[0] @ x) ** 2) * x for x in A]))
    assert_same(zy.grad(lambda w: zy.vmap(lambda x: loss(w, x))(A).sum())(A[0]), each.sum(0))


def test_nested_maps():
    outer = zy.vmap(zy.vmap(np.subtract, (None, 0)), (0, None))
    assert_same(outer(A[0], A[1]), np.subtract.outer(A[0], A[1]))


def test_each_lane_writes_to_its_own_part():
    def normalise(column):
        scratch = np.zeros(1)
        scratch[0] = column.sum()
        column /= scratch

    a = A.copy()
    zy.vmap(normalise, 1)(a)
    assert_same(a, A / A.sum(0))


def test_each_lane_takes_its_own_path():
    def steps(x):
        count = 0
        while x < 10:
            x = x * 2 if x > 1 else x + 0.75
            count += 1
        return x, count

    x = np.array([0.1, 3.0, 20.0])
    assert_same(zy.vmap(steps)(x), tuple(map(np.array, zip(*map(steps, x), strict=True))))
    assert_same(zy.vmap(zy.grad(lambda x: steps(x)[0]))(x), np.array([8.0, 4.0, 1.0]))


def accumulate(x, total):
    total += x


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: zy.vmap(np.add)(A, A.T), "differ in length"),
        (lambda: zy.vmap(np.add)(A, 1.0), "None in in_axes"),
        (lambda: zy.vmap(np.sin, None)(A), "no array is mapped"),
        (lambda: zy.vmap(np.sin, (0, 0))(A), "2 entries"),
        (lambda: zy.vmap(np.sin, out_axes=None)(A), "cannot be None"),
        (lambda: zy.vmap(accumulate, (0, None))(A, np.zeros(4)), "all lanes share"),
        (lambda: zy.vmap(lambda x: x + np.random.rand())(A), "same in every lane"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(zy.TraceError, match=words):
        call()
