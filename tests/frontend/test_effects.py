"""What Python does besides computing, in traced branches and in loops that could be rolled."""

import os
import sys
import warnings

import numpy as np
import pytest
from support.agreement import agrees

import zymase as zy

X = np.array([1.5, -2.0, 3.25])


def heavy(x):
    return np.sin(x) * 0.5 + np.cos(x) * 0.25 + np.tanh(x) * 0.125


def test_text_made_of_the_counter_is_pythons():
    def f(x, gains):
        for i in range(50):
            x = heavy(x) * gains.get(f"gain{i}", 1.0) + len(repr(i))
        return x

    agrees(f, (X, {"gain49": 3.0}))


def test_a_library_with_effects_is_called_for_each_iteration(tmp_path):
    def f(x, folder):
        while len(os.listdir(folder)) < 45:
            os.mkdir(os.path.join(folder, str(len(os.listdir(folder)))))
            x = heavy(x)
        return x

    (first := tmp_path / "a").mkdir()
    (second := tmp_path / "b").mkdir()
    np.testing.assert_allclose(zy.jit(f)(X, str(first)), f(X, str(second)))
    assert len(os.listdir(first)) == 45


def test_a_fault_on_one_side_raises_only_if_that_side_is_taken():
    def f(x, count):
        if x[0] < 0:
            return x * (1 / count)
        return x if x[1] < 0 else x * [1, 2][count + 2]

    agrees(f, (X, 0), (-X, 0), (X * X, 0), traces=1)


def test_a_handler_does_not_catch_for_a_side_that_is_not_taken():
    def f(x):
        try:
            return x * int("two") if x[0] < 0 else x
        except ValueError:
            return 0 * x

    agrees(f, (X,), (-X,))


def test_a_loop_that_relies_on_a_handler_is_unrolled():
    def f(x):
        total = 0.0
        for i in range(45):
            try:
                total += heavy(x[i])
            except IndexError:
                total -= 1
        return total

    agrees(f, (np.arange(44.0),))


def test_exit_and_warn_wait_for_the_run():
    def f(x):
        if x[0] < 0:
            warnings.warn("negative", RuntimeWarning, stacklevel=1)
        if x[0] > 9:
            sys.exit("too large")
        return x

    compiled = zy.jit(f)
    with warnings.catch_warnings(action="error"):
        compiled(X)
    with pytest.warns(RuntimeWarning, match="negative"):
        compiled(-X)
    with pytest.raises(SystemExit) as caught:
        compiled(X * 9)
    assert caught.value.code == "too large"


def test_a_bytearray_cannot_change_in_some_lanes_only():
    def f(x):
        seen = bytearray(1)
        if x[0] < 0:
            seen[0] = 1
        return x * seen[0]

    with pytest.raises(zy.TraceError, match="`seen` is changed"):
        zy.vmap(f)(X[None])
