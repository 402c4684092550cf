"""The keywords of `compile` hold inside other traces too."""

import re

import numpy as np
import pytest

import zymase as zy

X = np.linspace(0, 1, 1000)


def pick(x, i):
    return x[i]


def long_loop(x):
    for _ in range(1000):
        x = np.sin(x)
    return x.sum()


def temporary_bytes(f):
    return int(re.search(r"([\d,]+) temporary", f.explain(X))[1].replace(",", ""))


def test_an_inner_function_drops_its_own_checks_and_no_others():
    unchecked = zy.jit(pick, checks=False)
    both = zy.jit(lambda x, i, j: unchecked(x, i) + x[j])
    both(X, np.int64(5000), np.int64(0))
    with pytest.raises(IndexError):
        both(X, np.int64(0), np.int64(5000))


@pytest.mark.parametrize(
    "nest",
    [
        zy.grad,
        lambda f: zy.jit(zy.grad(f)),
        lambda f: zy.grad(lambda x: 1 * f(x)),
        lambda f: zy.grad(lambda x: zy.vmap(f)(x[None]).sum()),
    ],
)
def test_a_loop_keeps_the_tape_budget_of_its_function(nest):
    small, free = nest(zy.jit(long_loop, tape_bytes=10**6)), nest(zy.jit(long_loop))
    assert temporary_bytes(small) < 2 * 10**6 < temporary_bytes(free)
    np.testing.assert_allclose(small(X), free(X), rtol=1e-12)


def test_products_and_their_derivatives_keep_the_precision_of_their_function():
    coarse = zy.jit(lambda x: x @ x, precision="high")
    exact = zy.jit(lambda x: x @ x, precision="highest")
    text = str(zy.grad(lambda x: (coarse(x) * exact(x)).sum()).lower(np.eye(3, dtype="f4")))
    assert text.count("[HIGH, HIGH]") == text.count("[HIGHEST, HIGHEST]") == 3


def test_an_inner_function_turns_on_autotuning():
    outer = zy.jit(lambda x: zy.jit(np.negative, autotune=True)(x))
    np.testing.assert_array_equal(outer(X), -X)
    assert outer._specializations[0]._options.autotune
