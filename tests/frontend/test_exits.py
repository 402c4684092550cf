"""What `break` and `return` leave behind, for the code that runs after them."""

import itertools

import numpy as np
import pytest
from support.agreement import agrees, central_differences

import zymase as zy

X = np.array([1.5, -2.0, 3.25, 0.5])
LONG = np.linspace(-3, 3, 300)


def search(x):
    for i in range(len(x)):
        if x[i] > 2:
            found, value = i, x[i] ** 2
            break
    else:
        found, value = -1, x[0]
    return found * value


def search_or_none(x):
    for v in x:
        if v > 2:
            found = v
            break
    else:
        found = None
    return x[0] if found is None else found**2


def halve(x):
    while True:
        x = x / 2
        if x[0] < 0.1:
            result = x**2
            break
    return result.sum()


def halve_or_fail(x):
    for _ in range(100):
        x = x / 2
        if x[0] < 0.1:
            result = x**2
            break
    else:
        raise RuntimeError("no convergence")
    return result.sum()


@pytest.mark.parametrize("f", [search, search_or_none, halve, halve_or_fail])
def test_a_variable_that_every_way_out_of_a_loop_sets(f):
    agrees(f, (X,), (X / 9,), (LONG,), (LONG / 9,), traces=2)
    np.testing.assert_allclose(zy.grad(f)(X), central_differences(f, X), atol=1e-6)


def set_by_some_ways_out(x):
    for i in range(4):
        if x[i] < 0:
            break
    else:
        y = x[0]
    return y


def set_in_a_later_iteration(x):
    for i in range(4):
        if i:
            y = x[i]
        if x[i] > 0:
            break
    return y


def after_an_inner_break(x):
    if x[0] > 0:
        for _ in range(3):
            break
        y = x[None] if x[1] > 0 else x
    else:
        y = x[:3] * 2
    return y


def outlives_the_return(x):
    y = x[:2]

    def choose():
        nonlocal y
        if x[0] > 0:
            y = x[None]
            return
        x[1] = 2

    choose()
    return y


def read_by_finally(x):
    y = x[:2]
    try:
        if x[0] > 0:
            y = x[None]
            return 1
        return 2
    finally:
        x[3] = y.sum()


@pytest.mark.parametrize(
    "f",
    [
        set_by_some_ways_out,
        set_in_a_later_iteration,
        after_an_inner_break,
        outlives_the_return,
        read_by_finally,
    ],
)
def test_an_exit_hides_no_disagreement_from_later_code(f):
    with pytest.raises(zy.TraceError, match="`y` is"):
        zy.jit(f, strict=True)(X.copy())


def test_an_error_on_the_way_out_cancels_a_return():
    def f(x):
        try:
            try:
                return x
            finally:
                {}["key"]
        except KeyError:
            pass
        return x * 2

    agrees(f, (X,))


def resumed_loop(x):
    pairs = enumerate(x)
    for _, v in pairs:
        if v < 0:
            break
    return sum(v for _, v in pairs)


def resumed_search(x):
    rest = iter(list(x))
    return next(v for _, v in enumerate(rest) if v < 0) + sum(rest)


@pytest.mark.parametrize("f", [resumed_loop, resumed_search])
def test_an_iterator_that_could_be_resumed_is_not_run_out(f):
    with pytest.raises(zy.TraceError, match="iterator"):
        zy.vmap(f)(X[None])


def test_a_loop_that_is_resumed_learns_where_it_stopped():
    agrees(resumed_loop, (X,), (-X,))
    agrees(resumed_search, (X,), (-X,))


def test_an_iterator_that_nothing_holds_is_run_out():
    agrees(lambda x: (any(map(np.isnan, x)), all(v > 0 for v in iter(list(x)))), (X,), (X * X,))


def test_a_search_of_pairs_may_return_early():
    def f(x):
        for a, b in itertools.combinations(x, 2):
            if a * b < 0:
                return a - b
        return x[3]

    agrees(f, (X,), (X * X,), traces=1)
