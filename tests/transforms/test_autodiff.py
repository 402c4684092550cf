import types

import numpy as np
import pytest
from support.agreement import assert_same

import zymase as zy
from zymase import Const, Duplicated, Forward, Reverse

pytestmark = pytest.mark.quick_code


X = np.array([1.0, 2.0, 3.0])


def test_reverse_adds_into_the_shadow_and_returns_the_value():
    shadow = np.ones(3)
    assert zy.autodiff(Reverse, np.dot, Duplicated(X, shadow), Const(2 * X)) == 28
    assert_same(shadow, 1 + 2 * X)


def square_into(out, x):
    out[1:] = x[1:] ** 2


def test_the_shadow_of_a_written_argument_is_its_seed():
    out, d_out, d_x = np.zeros(3), np.array([5.0, 1.0, 10.0]), np.ones(3)
    assert zy.autodiff(Reverse, square_into, Duplicated(out, d_out), Duplicated(X, d_x)) is None
    assert_same((out, d_out, d_x), tuple(np.array([[0.0, 4, 9], [5, 0, 0], [1, 5, 61]])))


def test_forward_updates_the_shadow_of_a_written_argument():
    def f(out, x):
        square_into(out, x)
        return out.sum()

    d_out = np.ones(3)
    found = zy.autodiff(Forward, f, Duplicated(np.zeros(3), d_out), Duplicated(X, np.ones(3)))
    assert_same((found, d_out), ((np.float64(13), np.float64(11)), np.array([1.0, 4, 6])))


def test_a_rebound_attribute_counts_as_written():
    def f(state):
        state.u = state.u * state.k

    state = types.SimpleNamespace(u=X, k=2.0, n=np.arange(2))
    shadow = zy.make_zero(state)
    assert_same(shadow, types.SimpleNamespace(u=np.zeros(3), k=0.0, n=None))
    shadow.u += 1
    zy.autodiff(Reverse, f, Duplicated(state, shadow))
    assert_same((state.u, shadow.u, shadow.k), (2 * X, np.full(3, 2.0), 6.0))


def test_a_compiled_function_makes_and_returns_the_shadow():
    def loss(model, params, x):
        return model(params, x).sum()

    @zy.compile
    def gradient(model, params, x):
        shadow = zy.make_zero(params)
        zy.autodiff(Reverse, loss, Const(model), Duplicated(params, shadow), Const(x))
        return shadow

    params = {"w": X, "b": np.zeros(3)}
    found = gradient(lambda p, x: p["w"] * x + p["b"], params, 2 * X)
    assert_same(found, {"w": 2 * X, "b": np.ones(3)})


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([Duplicated(X, X)], "shares memory"),
        ([Duplicated(X, X[::-1])], "shares memory"),
        ([Duplicated(X, np.zeros(2))], r"float64\[2\]"),
        ([Duplicated(1.0, 0.0)], "0-d array"),
        ([X], "Const or Duplicated"),
    ],
)
def test_bad_input(args, words):
    with pytest.raises(zy.TraceError, match=words):
        zy.autodiff(Reverse, np.sum, *args)


def test_the_function_may_add_to_its_argument():
    def f(state):
        state["doubled"] = 2 * state["w"]
        return state["doubled"].sum()

    shadow = zy.make_zero(state := {"w": np.ones(2)})
    zy.autodiff(zy.Reverse, f, zy.Duplicated(state, shadow))
    assert shadow["w"].tolist() == state["doubled"].tolist() == [2, 2]


def test_rows_of_one_array_as_input_and_output():
    def square(a, b):
        b[:] = a**2

    @zy.jit
    def run(m, dm):
        zy.autodiff(zy.Reverse, square, *map(zy.Duplicated, m, dm))

    m, dm = np.array([[1.0, 2], [3, 4]]), np.array([[0.0, 0], [1, 1]])
    run(m, dm)
    assert (m.tolist(), dm.tolist()) == ([[1, 2], [1, 4]], [[2, 4], [0, 0]])
