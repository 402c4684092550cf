"""Handlers and clean-up for errors that depend on traced values, and loops that data ends."""

import contextlib
import itertools

import numpy as np
import pytest
from support.agreement import agrees, assert_same
from support.effects import prints_alike

import zymase as zy

pytestmark = pytest.mark.quick_code
X = np.array([1.0, 2.0, 3.0])
INDICES = [(X, np.int64(i)) for i in (1, 5, 2, 7, 5)]


def test_a_singular_matrix_is_caught():
    def f(a, b):
        try:
            return np.linalg.solve(a, b)
        except np.linalg.LinAlgError:
            return b[:1]

    agrees(
        f,
        *[(a, X) for a in (np.eye(3), np.ones((3, 3)), 2 * np.eye(3), np.zeros((3, 3)))],
        traces=2,
    )


def test_a_handler_sees_the_real_message():
    def f(x, i):
        try:
            return x[i]
        except IndexError as error:
            return str(error)

    agrees(f, *INDICES, traces=3)


def test_a_raise_under_a_traced_condition_is_caught():
    def root(a):
        if a < 0:
            raise ValueError("negative")
        return np.sqrt(a)

    def f(a):
        try:
            return root(a)
        except ValueError:
            return -3 * a

    agrees(f, *[(np.float64(a),) for a in (4, -1, 9, -2)], traces=2)
    assert [zy.grad(f)(a) for a in (4.0, -1.0)] == [0.25, -3.0]
    with pytest.raises(zy.TraceError, match="no `except` can catch it"):
        zy.vmap(f)(X)


def test_a_check_inside_a_branch_is_caught():
    def f(x, i):
        y = x[0]
        with contextlib.suppress(IndexError):
            if i > 1:
                y = x[i]
        return y

    agrees(f, *INDICES)


def test_suppress_in_a_long_loop():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            with contextlib.suppress(IndexError):
                total = total + x[i] * x[i + 1]
        return total

    agrees(f, (np.arange(100.0),), (np.ones(100),))


class Noisy:
    def __init__(self, swallows):
        self.swallows = swallows

    def __enter__(self):
        return self

    def __exit__(self, kind, error, frames):
        print("left with", kind)
        return self.swallows


@contextlib.contextmanager
def noting():
    try:
        yield
    finally:
        print("noted")


@pytest.mark.parametrize("manager", [lambda: Noisy(True), lambda: Noisy(False), noting])
def test_a_manager_sees_a_failed_check(manager):
    def f(x, i):
        y = x[0]
        with manager():
            y = x[i]
        return y

    prints_alike(f, *INDICES[:2])


def test_finally_runs_when_a_check_fails_or_a_branch_raises():
    def f(x, i):
        try:
            if i == 2:
                raise ValueError("two")
            return x[i]
        finally:
            print("done", x)

    prints_alike(f, *INDICES[:3])


class Halving:
    def __init__(self, x):
        self.x = x

    def __iter__(self):
        return self

    def __next__(self):
        if self.x < 1:
            raise StopIteration
        self.x = self.x / 2
        return self.x


class Halves:
    def __init__(self, x):
        self.x = x

    def __getitem__(self, i):
        if self.x / 2**i < 1:
            raise IndexError(i)
        return self.x / 2**i


@pytest.mark.parametrize("items", [Halving, Halves])
def test_an_iteration_that_stops_on_data(items):
    def f(x):
        total = x * 0
        for item in items(x):
            total = total + item
        return total, list(items(x))

    agrees(f, *[(np.float64(x),) for x in (5, 0.5, 6, 20)])


def _rates():
    while True:
        yield 0.5
        yield 0.8


def _decay(make):
    def f(x):
        for rate in make():
            x = x * rate
            if x < 1:
                break
        return x

    return f


def test_a_cycle_of_numbers_is_rolled():
    def f(x):
        for rate in itertools.cycle([0.999, 0.998]):
            x = x * rate
            if x < 1:
                break
        return x

    agrees(f, (np.float64(1.5),), (np.float64(1e6),), traces=1)


class Rates:
    def __iter__(self):
        return _rates()


@pytest.mark.parametrize("make", [_rates, Rates, lambda: itertools.cycle([0.5, 0.8])])
def test_an_endless_iterator_learns_its_count(make):
    agrees(_decay(make), *[(np.float64(x),) for x in (1.5, 9, 1.6)])


def test_an_endless_zip_learns_its_count():
    def f(x):
        for i, rate in zip(itertools.count(), _rates()):
            if (x := x * rate) < 1:
                return i

    agrees(f, (np.array([9.0]),), (np.array([3.0]),))


def test_a_search_of_an_endless_iterator_learns_its_count(monkeypatch):
    monkeypatch.setattr("zymase.frontend.control.loops._MOST_UNROLLED", 20)
    agrees(lambda x: next(r for r in _rates() if x[0] * r > 1), (X * 1.5,), (X * 3,))


def test_a_count_that_is_too_long_to_learn_is_refused(monkeypatch):
    monkeypatch.setattr("zymase.tracing.regions.forks.MOST_DECISIONS", 5)
    compiled = zy.jit(_decay(_rates))
    with pytest.raises(zy.TraceError, match="over 5 steps"):
        compiled(np.array([1e6]))
    assert_same(compiled(np.array([1.5])), np.array([0.75]))


def test_an_iterator_is_left_where_the_loop_stopped():
    def f(x):
        rates = iter([0.5, 0.25, 0.125, 0.0625])
        for rate in rates:
            if x * rate < 1:
                break
        return list(rates)

    agrees(f, *[(np.float64(x),) for x in (1, 5, 100)])


def _huge(x):
    names = dict.fromkeys(range(3), 0.5)
    for k in range(10**6):
        x = x * names[k % 3]
        if x < 1:
            break
    return x


def test_a_huge_loop_that_cannot_be_rolled_learns_its_count():
    agrees(_huge, (np.float64(100),))
    assert_same(zy.grad(_huge)(9.0), 0.0625)
    with pytest.raises(zy.TraceError, match="over 4,000 steps"):
        zy.vmap(_huge)(X)
