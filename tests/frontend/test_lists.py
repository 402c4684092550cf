"""Lists whose lengths are traced, and recursion on a traced condition."""

import numpy as np
import pytest
from support.agreement import agrees, assert_same, central_differences

import zymase as zy

pytestmark = pytest.mark.quick_code
X = np.array([0.9, -1.4, 2.3, 0.2, -0.6, 1.7, 3.1])
CALLS = [(X,), (-X,), (-abs(X),), (X - 3,)]


def path(x):
    y, points, times = x[:2], [x[:2]], [0.0]
    while abs(y).max() > 0.01:
        y = y * 0.5
        points.append(y)
        times.append(times[-1] + 0.1)
    return np.array(points) * np.array(times)[:, None]


def monotone_stack(x):
    stack = []
    for v in x:
        while stack and stack[-1] < v:
            stack.pop()
        stack.append(v)
    return np.array(stack) * stack.index(min(stack))


def events(x):
    found, total = [], np.float64(0)
    for i, v in enumerate(x):
        if v > 0:
            found.append((i, v))
    for i, v in found:
        total += i * v
    return total


def extended(x):
    items = [x[3]]
    if x[0] > 0:
        items.extend([x[1], x[2]])
    items += [x[4]]
    items.insert(1, x[5])
    return np.array(sorted(items)[1:]) / len(items)


def filtered(x):
    return np.array([v * v for v in x if v > 0])


def halved(v):
    return v if abs(v) < 0.1 else np.sin(halved(v / 2))


DIFFERENTIABLE = [path, monotone_stack, events, extended, filtered, lambda x: halved(x[0])]


def returns_its_list(x):
    items = [1]
    for v in x:
        if v > 0:
            items.append(v)
    return items, max(items), sum(items), 1 in items


def pops_too_often(x):
    items = []
    for v in x:
        if v > 0:
            items.append(v)
    return items.pop(), items[0]


def breadth_first(x):
    linked, seen, queue, order = np.outer(x, x[::-1]) > 1, np.zeros(len(x), bool), [0], []
    while queue:
        order.append(node := queue.pop(0))
        for other in np.flatnonzero(linked[node] & ~seen):
            seen[other] = True
            queue.append(int(other))
    return order


@pytest.mark.parametrize("f", [*DIFFERENTIABLE, returns_its_list, pops_too_often, breadth_first])
def test_the_result_is_pythons(f):
    assert agrees(f, *CALLS).cache_info().traces <= 3


@pytest.mark.parametrize("f", DIFFERENTIABLE)
def test_the_gradient(f):
    def total(x):
        return np.sum(np.sin(f(x)))

    slope = zy.grad(total)
    for (x,) in CALLS:
        np.testing.assert_allclose(slope(x), central_differences(total, x), 1e-5, 1e-7)


def test_a_loop_of_many_appends_stays_rolled():
    def f(x):
        history = []
        for _ in range(10_000):
            x = np.sin(x) + 0.1
            history.append(x[0])
        return np.array(history)

    compiled = agrees(f, (X,))
    assert compiled._latest.report._ops.total() < 300


def test_a_list_holds_its_arrays_by_reference():
    def f(x):
        kept = []
        while x[0] < 5:
            x += 1
            kept.append(x)
        return np.array(kept)

    with pytest.warns(zy.HostCallWarning):
        assert_same(zy.jit(f)(X.copy()), f(X.copy()))


def test_closures_share_the_variable_of_a_comprehension():
    agrees(lambda x: [g() for g in [lambda: x * i for i in range(3) if i]], (X,))  # noqa: B023


def test_recursion_goes_as_deep_as_the_data():
    def gcd(a, b):
        return a if b == 0 else gcd(b, a % b)

    pairs = (12, 18), (832_040, 514_229), (5, 0)
    compiled = agrees(gcd, *[(np.int64(a), np.int64(b)) for a, b in pairs])
    assert compiled.cache_info().traces <= 3
