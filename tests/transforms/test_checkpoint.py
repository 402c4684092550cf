import numpy as np
import pytest
from support.ir.loops import temporary_bytes

import zymase as zy

X = np.array([0.3, -1.2, 0.8])


class Layer:
    def __init__(self):
        self.w, self.calls = X[::-1].copy(), np.zeros(())

    @zy.checkpoint
    def __call__(self, x, *, times=1):
        self.calls += 1
        for _ in range(times):
            x = np.sin(x * self.w)
        return {"x": x, "times": times}


def test_it_changes_no_derivative():
    inner = zy.checkpoint(lambda x, y: np.tanh(x) * y, prevent_cse=False)
    outer = zy.checkpoint(lambda x, n: inner(x, np.cos(x)) * x[:n].sum(), static_argnums=1)
    np.testing.assert_array_equal(outer(X, 2), np.tanh(X) * np.cos(X) * X[:2].sum())
    zy.testing.check_grads(lambda x: outer(x, 2), (X,))


def test_methods_keywords_and_writes():
    layer = Layer()
    slopes = zy.grad(lambda m: m(X, times=2)["x"].sum())(layer)
    w, h = layer.w, np.sin(X * layer.w)
    np.testing.assert_allclose(slopes.w, np.cos(h * w) * (h + w * X * np.cos(X * w)))
    assert layer.calls == 1


def test_batching():
    f = zy.checkpoint(lambda w, x: (np.sin(w * x), w * w))
    slopes = zy.grad(lambda w: sum(y.sum() for y in zy.vmap(f, (None, 0))(w, X)))(2.0)
    np.testing.assert_allclose(slopes, np.sum(X * np.cos(2 * X)) + 12)


def test_effects_happen_once(capsys):
    draws = iter([5.0, 7.0])

    @zy.checkpoint
    def f(x, index):
        zy.debug_print("at {}", index)
        return np.sin(x[index] * zy.callback(lambda: np.float64(next(draws)), np.float64(0)))

    slopes = zy.grad(f)
    np.testing.assert_allclose(slopes(X, np.array(1)), [0, 5 * np.cos(5 * X[1]), 0])
    assert capsys.readouterr().out == "at 1\n"
    with pytest.raises(IndexError):
        slopes(X, np.array(3))


def test_it_cuts_memory():
    def block(h, w):
        for _ in range(8):
            h = np.tanh(h @ w)
        return h

    def kept(block):
        def loss(w, h):
            for layer in w:
                h = block(h, layer)
            return np.sum(h * h)

        module = zy.jit(zy.grad(loss)).lower([np.eye(16) for _ in range(8)], np.ones((2000, 16)))
        return temporary_bytes(module._function)

    assert kept(zy.checkpoint(block)) < 0.5 * kept(block)


def test_a_wrapped_numpy_function_is_not_taken_for_numpy():
    sine, cosine = zy.checkpoint(np.sin), zy.grad(np.sin)
    np.testing.assert_allclose(zy.grad(lambda x: sine(x) + cosine(x))(1.0), np.cos(1) - np.sin(1))


def test_a_policy_is_refused():
    with pytest.raises(zy.UnsupportedError, match="no policies"):
        zy.checkpoint(np.sin, policy=lambda *_: True)
