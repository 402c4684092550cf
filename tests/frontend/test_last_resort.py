"""What no one trace can express: Python decides it, and the call still means what it meant."""

import numpy as np
import pytest
from support.agreement import agrees, assert_same, central_differences, is_left_to_python

import zymase as zy

X = np.array([1.0, -2.0, 3.0])
BOTH = (X,), (-X,)


def reshaped(x, scale=1.0):
    if x[0] > 0:
        x = x[1:, None]
    return np.sum(x**2) * scale


def grows_a_list(x):
    sums = []
    while np.abs(x).sum() < 100:
        x = x * 2
        sums.append([x.sum()] * len(sums))
    return np.array([v for row in sums for v in row])


def yields_on_a_condition(x):
    def positive():
        for v in x:
            if v > 0:
                yield v

    return sum(positive())


def looks_up(x):
    return x * {0: 10, 1: 20, 2: 30}[int(np.argmax(x))]


def repeats_a_list(x):
    return [0] * int(np.argmax(x))


def counted_by_data(x):
    for i in range(np.argmax(x)):
        x = x[None] + i
    return x


@pytest.mark.parametrize(
    ("f", "because"),
    [
        (reshaped, "`x` is float64"),
        (grows_a_list, "`sums` is changed"),
        (yields_on_a_condition, "Python bool"),
        (looks_up, "key of a dict"),
        (repeats_a_list, "Python index"),
        (counted_by_data, "`x` is float64"),
    ],
)
def test_the_result_is_pythons(f, because):
    is_left_to_python(f, *BOTH, (X * 100,), because=because)


@pytest.mark.parametrize("f", [reshaped, grows_a_list, yields_on_a_condition, looks_up])
def test_the_derivative_follows_the_path(f):
    def total(x):
        return np.sum(f(x)) * 1.0

    with pytest.warns(zy.HostCallWarning):
        for (x,) in BOTH:
            assert_same(zy.grad(total)(x), central_differences(total, x), 1e-6)


def test_each_outcome_is_traced_once_and_other_numbers_stay_free():
    compiled = zy.jit(reshaped)
    with pytest.warns(zy.HostCallWarning) as warned:
        for scale in 1.0, 2.0:
            compiled(X, scale), compiled(-X, scale)
    traces = compiled.cache_info().traces
    for scale in 3.0, 4.0:
        assert [compiled(x, scale) for x in (X, -X)] == [reshaped(x, scale) for x in (X, -X)]
    assert (compiled.cache_info().traces, len(warned)) == (traces, 1)
    assert "Decided by Python: the branch at" in compiled.explain()


def test_a_loop_is_rolled_after_the_step_that_sets_its_variable():
    def f(x, n):
        for i in range(n[0]):
            last = x * i
        return last

    calls = [(X, np.array([n])) for n in (1000, 0, 5, 2000)]
    is_left_to_python(f, *calls, because="`last` is set on one path")


def test_too_many_decisions_are_refused_with_the_cause():
    def positive(x):
        kept = set()
        for i, v in enumerate(x):
            if v > 0:
                kept.add(i)
        return len(kept)

    refused = pytest.raises(zy.TraceError, match=r"(?s)`kept` is changed.*200 times")
    with pytest.warns(zy.HostCallWarning), refused:
        zy.jit(positive)(np.ones(300))


def test_vmap_and_an_exported_module_cannot_ask_python():
    for refused in zy.vmap(reshaped), zy.jit(lambda x: reshaped(x[0])).lower:
        with pytest.raises(zy.TraceError, match="`x` is float64"):
            refused(np.stack([X, -X]))


@pytest.mark.parametrize(
    "fault", [lambda x: {}["key"], lambda x: x.astype(np.uint8) + 300, lambda x: x[5]]
)
def test_an_error_waits_until_its_path_is_taken(fault):
    agrees(lambda x: fault(x) if x[0] < 0 else x, *BOTH)


def test_so_does_an_error_of_numpy():
    with pytest.warns(zy.HostCallWarning, match="ValueError: matmul"):
        agrees(lambda x: x @ np.ones(5) if x[0] < 0 else x, *BOTH)


def test_an_error_in_a_loop_that_does_not_run():
    def f(x):
        if x[0] > 0:
            for _ in range(np.argmin(x)):
                x = x + x[5]
        return x

    with pytest.warns(zy.HostCallWarning):
        agrees(f, (np.abs(X),), (X,))


def test_the_earlier_of_two_errors_is_raised():
    def f(x):
        assert x[0] > 0
        return x @ np.ones(5)

    agrees(f, *BOTH)


def test_a_finally_that_raises_does_not_lose_an_effect():
    log = []

    def f(x):
        try:
            log.append(x[0])
        finally:
            raise KeyError

    with pytest.raises(KeyError):
        zy.jit(f)(X)
    assert log == [1]


def test_a_traced_index_assigns_to_a_list():
    def f(labels):
        counts = [0, 0.5, 0]
        for label in labels:
            counts[label] += 1
        return counts

    agrees(f, (np.arange(400) % 3,), (np.arange(400) % 2 - 1,), (np.arange(400),), traces=1)


def scans_off_the_end(x):
    i = 0
    try:
        while x[i] != 0:
            i += 1
    except IndexError:
        return -i
    return i


def starts_as_a_number(x):
    total = 0
    for _ in range(np.argmin(x)):
        total = total + x
    return total


@pytest.mark.parametrize("f", [scans_off_the_end, starts_as_a_number])
def test_python_runs_a_loop_for_the_call_that_needs_it(f):
    with pytest.warns(zy.HostCallWarning, match="Python decides this loop"):
        compiled = agrees(f, (X * [1, 0, 1],), (np.abs(X),))
    traces = compiled.cache_info().traces
    assert_same(compiled(X * [1, 1, 0]), f(X * [1, 1, 0]))
    assert compiled.cache_info().traces == traces


def test_a_finally_sees_an_error_in_a_loop_unless_that_is_too_long():
    def f(x, log):
        i = 0
        try:
            while x[i] != 0:
                i += 1
        finally:
            log.append(i)

    with pytest.warns(zy.HostCallWarning):
        with pytest.raises(IndexError):
            zy.jit(f)(np.ones(3), log := [])
        with pytest.raises(IndexError, match="no `finally`"):
            zy.jit(f)(np.ones(300), [])
    assert log == [3]


def test_the_dtype_of_a_number_is_that_of_its_path():
    def f(u):
        n = u[0] if u[0] > 3 else np.float32(1)
        return n.dtype, n.itemsize

    agrees(f, (np.array([5], np.uint8),), (np.array([1], np.uint8),))
