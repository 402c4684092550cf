"""Under `np.errstate`, the error names the line that first made a NaN which reaches a result."""

import numpy as np
import pytest

import zymase as zy

pytestmark = pytest.mark.quick_code
X = np.array([-1.0, 0.0, 4.0])


def message(f, *args, **kinds):
    with np.errstate(**kinds or {"invalid": "raise"}), pytest.raises(FloatingPointError) as caught:
        f(*args)
    return str(caught.value)


def test_a_nan_that_is_masked_is_passed_over_for_one_that_is_not():
    def f(x):
        harmless = np.where(x > 0, np.sqrt(x), 0)
        harmful = np.log(harmless - 1.5)
        return np.sum(harmful[1:]) * 2

    compiled = zy.jit(f)
    assert np.isnan(compiled(X))
    text = message(compiled, X)
    assert "invalid value encountered in log: its operand was -1.5" in text
    assert "harmful = np.log" in text


def test_a_masked_nan_alone_raises_as_in_numpy():
    assert "in sqrt" in message(zy.jit(lambda x: np.where(x > 0, np.sqrt(x), 0)), X)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_nan_that_only_the_derivative_has(mode):
    def f(x):
        y = x + 1
        root = np.sqrt(y * y)
        return np.sum(np.cos(root))

    text = message(zy.jacobian(f, mode=mode), X)
    assert "in the derivative of sqrt: its operand was 0.0" in text and "root = np" in text


@pytest.mark.parametrize("steps", [5, 900])
def test_the_step_of_a_loop(steps):
    def counted(x):
        total = 0.0
        for i in range(steps):
            total += np.cos(np.sqrt(np.square(x - i)))
            total += np.arccos(x / (3 * steps - 2 * i))
        return total

    def endless(x):
        while not x < -9:
            x = x - 1 + 0 * np.sqrt(x)
        return x

    assert f"step {steps - 1}," in message(zy.jit(counted), np.float64(steps + 3))
    text = message(zy.grad(counted), np.float64(steps - 2))
    assert f"step {steps - 2}," in text and "derivative of sqrt" in text
    assert f"operand was -0.5, and the loop was in step {steps}," in message(
        zy.jit(endless), np.float64(steps - 0.5)
    )


def test_other_functions_and_other_kinds():
    def f(x):
        y = x * np.inf
        return y[::2] @ np.ones(2)

    assert "return y[::2] @" in message(zy.jit(f), X + 0.5)
    assert "derivative of sqrt" in message(zy.grad(np.sqrt), 0.0, divide="raise")


def test_what_numpy_lets_through():
    def f(x):
        with np.errstate(invalid="ignore"):
            y = np.sqrt(x)
        return y + 1, np.where(x > 0, np.nan, x) * 2

    with np.errstate(invalid="raise"):
        np.testing.assert_equal(zy.jit(f)(X), f(X))
        assert np.isnan(zy.jit(np.exp)(np.nan * X)).all()
        assert zy.grad(lambda x: np.sqrt(x)[1])(X[1:]).tolist() == [0, 0.25]


def test_effects_happen_once_and_other_errors_stay(capsys):
    def f(x):
        print("before")
        return np.cos(np.sqrt(x))

    assert "derivative" in message(zy.grad(f), 0.0)
    assert capsys.readouterr().out == "before\n"
    with np.errstate(invalid="raise"), pytest.raises(IndexError):
        zy.jit(lambda x, i: np.sqrt(-x[i]))(X, np.array(7))


def test_it_costs_nothing_when_off():
    assert "waits" not in zy.grad(lambda x: np.sqrt(x).sum()).explain(zy.to_device(X))
