"""What a host call does to the compiled code's lists, objects, closures and settings."""

import contextvars
import random
import threading

import numpy as np
import pytest
from scipy.optimize import bisect, minimize
from support.agreement import agrees, assert_same

import zymase as zy

pytestmark = pytest.mark.filterwarnings("ignore::zymase.HostCallWarning")
X = np.array([1.0, -2.0, 3.0])
CALLS = (X,), (X * 50,), (X,)
evaluations = 0


def test_a_callback_fills_a_list_and_counts():
    def f(x):
        history, count = [], 0

        def objective(v):
            nonlocal count
            count += 1
            return np.sum((v - x) ** 2)

        minimize(objective, np.zeros(3), callback=history.append)
        return len(history), count, history[-1]

    agrees(f, *CALLS)


class Problem:
    def __init__(self):
        self.count, self.size = 0, 3

    def residual(self, v, target):
        self.count, self.last = self.count + 1, v
        return v * v - target


def test_a_method_changes_its_object():
    def f(x, problem):
        bisect(problem.residual, 0, 9, args=(x[0],))
        return np.zeros(problem.size) + problem.count

    agrees(f, *[(x, Problem()) for (x,) in CALLS])


def test_a_shuffle_needs_no_trace_for_each_order():
    def f(x):
        items = [1.0, 2.0, 4.0, 8.0, float(x[2])]
        random.SystemRandom().shuffle(items)
        return items

    compiled = zy.jit(f)
    orders = [tuple(compiled(X)) for _ in range(60)]
    assert {tuple(sorted(order)) for order in orders} == {(1, 2, 3, 4, 8)}
    assert compiled.cache_info().traces < 15 < len(set(orders))


def counted(v, target):
    global evaluations
    evaluations += 1
    return v * v - target


def test_a_global_may_change_on_the_host_unless_the_compiled_code_reads_it():
    agrees(lambda x: bisect(counted, 0, 9, args=(x[0],)), *CALLS)
    with pytest.raises(zy.TraceError, match="changes `evaluations`"):
        zy.jit(lambda x: (bisect(counted, 0, 9, args=(x[0],)), evaluations))(X)


@pytest.mark.parametrize("make", [lambda: np.zeros(1), lambda: [0.0]])
def test_a_thread_cannot_write_unseen(make):
    def f(x):
        out = make()

        def work():
            out[0] = x[0]

        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return out

    with pytest.raises(zy.TraceError, match="Thread runs on the host, and keeps data"):
        zy.jit(f)(X)


def test_a_librarys_object_cannot_miss_a_write():
    def f(x):
        coefficients = np.ones(3)
        polynomial = np.poly1d(coefficients)
        coefficients[0] = x[1]
        return polynomial(2.0)

    with pytest.raises(zy.TraceError, match="a poly1d keeps this array"):
        zy.jit(f)(X)


@pytest.mark.parametrize("always", [True, False])
def test_a_context_variable_stays_set(always):
    def history(wrap):
        variable = contextvars.ContextVar("count", default=1)

        @wrap
        def f(x):
            if always or x[0] > 0:
                variable.set(variable.get() + 1)
            return x * variable.get()

        return [f(x) for x in (-X, X, X, -X)], variable.get()

    assert_same(history(zy.jit), history(lambda f: f))


def test_numpys_error_settings_stay_set():
    @zy.jit
    def f(x):
        np.seterr(under="raise")
        return np.exp(x)

    for _ in range(2):
        with np.errstate(under="ignore"):
            f(X)
            assert np.geterr()["under"] == "raise"
    with np.errstate(under="ignore"), pytest.raises(FloatingPointError, match="underflow"):
        f(X * 1000)
