"""Arrays keep their dtype, identity and memory order from one step of a loop to the next."""

import dataclasses

import numpy as np
import pytest
from support.agreement import agrees, assert_same, is_left_to_python

import zymase as zy


def counts(*numbers):
    return [np.array([n]) for n in numbers]


def widens(x, n):
    previous = x
    for _ in range(n[0]):
        previous, x = x, (x * x) % 7 + 0.5  # In uint8 the first square wraps round.
    return x, previous


def narrows(x, n):
    x, left = x * 1.0, n[0]
    while left > 0:
        x, left = (x / 3).astype(np.float32), left - 1
    return x


def widens_in_a_nest(x, n):
    total = np.zeros(2)
    for i in range(n[0]):
        y = x
        for _ in range(i + 1):
            y = (y * y) % 7 + 0.5
        total += y
    return total


def widens_in_a_combinator(x, n):
    return zy.fori_loop(0, n[0], lambda i, x: (x * x) % 7 + 0.5 * i, x)


def reorders_keys(x, n):
    state, seen = {"a": x[0], "b": x[1]}, 0.0
    for _ in range(n[0]):
        seen = seen * 2 + next(iter(state.values()))
        state = {"b": state["b"], "a": state["a"]}
    return seen, list(state)


@pytest.mark.parametrize(
    "f", [widens, narrows, widens_in_a_nest, widens_in_a_combinator, reorders_keys]
)
def test_a_first_step_of_another_type_is_traced_apart(f):
    agrees(f, *[(np.array([200, 17], np.uint8), n) for n in counts(30, 0, 1, 2)])


def keeps_the_best(x, n):
    best = kept = x
    for i in range(n[0]):
        x = x * 2
        if i < 2:
            best = x
        kept = best
    return x, best, kept


def chooses_twice(x, n):
    new = x * 2
    return x + 1, new if n[0] > 1 else -x, new if n[0] > 2 else x * 3


@pytest.mark.parametrize(
    "f", [keeps_the_best, lambda x, n: keeps_the_best(x, n)[1:], chooses_twice]
)
def test_results_are_one_array_where_they_are_in_python(f):
    def identities(function, n):
        arrays = [x := np.ones(2), *function(x, n)]
        return [[a is b for b in arrays] for a in arrays], arrays

    compiled = zy.jit(f)
    for n in counts(0, 1, 2, 3, 9):
        assert_same(identities(compiled, n), identities(f, n))
    assert compiled.cache_info().traces == 1


def test_a_result_that_is_a_part_of_another_on_some_paths():
    def f(x, n):
        tail = x[1:] * 1
        for _ in range(n[0]):
            x = x * 2
            tail = x[1:]
        return x, tail

    calls = [(np.arange(3.0), n) for n in counts(300, 0)]
    compiled = agrees(f, *calls, traces=1)
    assert [np.shares_memory(*compiled(*args)) for args in calls] == [True, False]


def test_a_row_that_a_traced_index_chose_in_the_last_step():
    def f(points):
        best = points[0]
        while points.sum() > 1:
            points = points[::-1] * 0.9
            best = points[np.argmin(points[:, 0])]
        return best, points

    start = np.arange(6.0).reshape(3, 2)
    compiled = agrees(f, (start,), (start * 0.9,), (start * 0,), traces=1)
    assert np.shares_memory(*compiled(start))


def test_an_inner_loop_that_widens_and_does_not_always_run():
    def f(limits):
        total = 0.0
        for limit in limits:
            a = np.array([1, 2, 3])
            while a.sum() > limit:
                a = a / 2
            total += a.sum()
        return total

    agrees(f, (np.arange(1.0, 41.0),))


def test_an_inner_loop_that_first_runs_late():
    def f(x):
        a = np.zeros(3, int)
        for t in range(300):
            while a.sum() < (t - 100) * x[0]:
                a = a + 0.5
        return a

    assert agrees(f, (np.ones(1),)).cache_info().traces <= 2


def test_a_loop_that_reads_a_dataclass_is_rolled():
    @dataclasses.dataclass
    class Settings:
        rate: float

    def f(x, settings):
        for _ in range(500):
            x = x - settings.rate * x
        return x

    args = np.ones(2), Settings(0.01)
    assert "stablehlo.while" in str(agrees(f, args).lower(*args))


def transposing(use):
    def f(a, n):
        a = a * 1
        for _ in range(n[0]):
            a = a.T * 2
        return use(a)

    return f


def written_through_a_flat_view(a):
    a.reshape(-1)[1] = -1
    return a


SQUARES = [(np.arange(4.0).reshape(2, 2), n) for n in counts(1, 2, 0)]


@pytest.mark.parametrize(
    "use",
    [lambda a: a.ravel("K"), lambda a: a.flags.c_contiguous, written_through_a_flat_view],
)
def test_code_that_relies_on_a_memory_order_which_changes(use):
    is_left_to_python(transposing(use), *SQUARES, because="memory order of `a`")


def test_other_code_does_not_mind_that_order():
    agrees(transposing(lambda a: a.reshape(-1) + np.copy(a).ravel()), *SQUARES, traces=1)
