import collections
import dataclasses
import functools
import types
from typing import NamedTuple

import numpy as np
import pytest
from support.agreement import agrees, assert_same

import zymase as zy

pytestmark = pytest.mark.quick_code


X = np.array([1.0, 2.0])


class Pair(NamedTuple):
    a: object
    b: object


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: object
    name: str = "frozen"


class Slotted:
    __slots__ = ("__hidden", "a", "unset")

    def __init__(self, a):
        self.a, self.__hidden = a, a * 2

    def total(self):
        return self.a + self.__hidden


def test_containers_of_every_kind_come_back_as_they_went():
    value = (
        [X, {"b": X + 1, "a": None}],
        Pair(X, "text"),
        Frozen(X * 2),
        collections.OrderedDict(z=X * 3),
        collections.defaultdict(list, k=X * 4),
        types.SimpleNamespace(n=3),
    )
    agrees(lambda v: (v, Frozen(v[2].a + 1), Pair(v[1].a * 2, [1]), {3: v[3]["z"] * 1}), (value,))


def test_slots():
    found = zy.jit(lambda s: Slotted(s.total()))(Slotted(X))
    assert_same(found.total(), 9 * X)
    assert not hasattr(found, "unset")


def test_shared_references_and_cycles_survive():
    def f(node):
        assert node.next.next is node and node.value is node.next.value
        fresh = types.SimpleNamespace(value=node.value * 2, old=node)
        fresh.itself, fresh.again = fresh, fresh.value
        return fresh

    a = types.SimpleNamespace(value=X)
    a.next = types.SimpleNamespace(value=X, next=a)
    fresh = zy.jit(f)(a)
    assert fresh.itself is fresh and fresh.again is fresh.value and fresh.old is a


def test_assignments_are_written_back():
    def f(state, table, queue):
        state.x = state.x * 2
        state.steps += 1
        state.new = [state.x, "made"]
        del table["old"]
        table["sum"] = state.x.sum()
        queue.append(queue.pop(0) + 1)

    state = types.SimpleNamespace(x=X, steps=0)
    agrees(f, (state, {"old": 1, "kept": 2}, [X, X * 5]), (state, {"old": 1, "kept": 3}, [X, X]))


def test_order_of_write_back():
    @zy.jit
    def f(s):
        s.prev[...] = s.cur
        s.cur = s.cur * 3

    s = types.SimpleNamespace(cur=X.copy(), prev=np.zeros(2))
    f(s)
    assert_same((s.cur, s.prev), (X * 3, X))


def test_swapped_attributes_keep_their_arrays():
    def f(s):
        s.a, s.b = s.b, s.a
        s.a += 1

    a, b = X.copy(), X * 10
    s = types.SimpleNamespace(a=a, b=b)
    zy.jit(f)(s)
    assert s.a is b and s.b is a
    assert_same(b, X * 10 + 1)


def test_a_written_argument_is_returned_as_itself():
    @zy.jit
    def halve(a):
        a *= 0.5
        return a

    a = np.array([8.0, 4.0])
    assert halve(halve(a)) is a
    assert_same(a, np.array([2.0, 1.0]))


def test_returned_views_are_views():
    @zy.jit
    def f(a, i):
        fresh = a * 2
        return a[1:].T, a[i], fresh, fresh[:, 0]

    a = np.arange(6.0).reshape(3, 2)
    for i in (0, 1, 2, np.array(1)[()]):
        of_argument, row, fresh, column = f(a, i)
        assert np.shares_memory(of_argument, a) and np.shares_memory(row, a[i])
        assert_same((of_argument, row, column), (a[1:].T, a[i], a[:, 0] * 2))
        column[:] = -1
        assert_same(fresh[:, 0], np.full(3, -1.0))


@pytest.mark.parametrize("place", [np.array, zy.to_device])
def test_arguments_that_overlap_on_a_later_call(place):
    @zy.jit
    def f(p, q):
        p += 10
        return q.sum()

    b, c = place(np.arange(4.0)), place(np.arange(4.0))
    assert f(place(np.arange(3.0)), place(np.arange(3.0))) == 3
    assert (f(b[:3], b[1:]), f(c, c), f(b[1:], b[:3])) == (26, 46, 53)
    assert_same(zy.to_host(b), np.array([10.0, 21, 22, 13]))


def test_an_attribute_that_views_another():
    def f(grid):
        grid.inner += 1
        grid.u *= 2
        return grid.inner.sum()

    grid = types.SimpleNamespace(u=np.zeros((4, 4)))
    grid.inner = grid.u[1:-1, 1:-1]
    assert zy.jit(f)(grid) == grid.u.sum() == 8


def test_a_read_only_argument_cannot_be_written():
    def f(a):
        a[0] = 1

    with pytest.raises(ValueError, match="read-only"):
        zy.jit(f)(np.broadcast_to(X, (2,)))


def test_one_array_in_two_fields_of_a_donated_state():
    def f(state):
        state["w"] -= 1
        state["avg"] *= 2

    w = zy.to_device(X)
    zy.jit(f)({"w": w, "avg": w})
    assert_same(zy.to_host(w), (X - 1) * 2)


def test_a_gradient_has_its_arguments_classes():
    class Model:
        def __init__(self):
            self.w = np.array([1.0, 2.0], np.float32)
            self.tied, self.scale, self.size = self.w, 3.0, 2
            self.labels, self.act = np.array([1, 2]), np.square
            self.closed = lambda: self.w.sum()

    found = zy.grad(lambda m: m.scale * (m.act(m.w) + m.tied * m.labels).sum() + m.closed())(
        Model()
    )
    assert type(found) is Model and found.tied is found.w
    assert_same(found.w, np.array([10, 19], np.float32))
    assert (found.scale, found.size, found.labels, found.act) == (10.0, 2, None, np.square)


def test_writes_under_grad_happen_once():
    def loss(m, x):
        m.mean = m.mean + x.mean()
        m.calls += 1
        x *= m.w
        m.w *= 2
        return (x * m.w).sum()

    for transform in (zy.grad, lambda f: zy.jit(zy.grad(f))):
        m, x = types.SimpleNamespace(w=X.copy(), mean=np.zeros(()), calls=0), np.ones(2)
        assert_same(transform(loss)(m, x).w, 4 * X)
        assert_same((m, x), (types.SimpleNamespace(w=2 * X, mean=np.float64(1), calls=1), X))


def test_a_write_that_a_transform_cannot_follow_raises():
    def f(a, b):
        a += 1
        return (a * b).sum()

    x = X.copy()
    with pytest.raises(zy.TraceError, match="Pass a copy"):
        zy.grad(f)(x, x)
    assert_same(x, X)


def test_a_write_that_changes_nothing_to_a_captured_alias_of_an_argument():
    memory = np.arange(3.0)
    captured = memory[1, ...]

    def f(x):
        captured[...] = captured[()]
        return x * 2

    assert zy.jit(f)(memory[1, ...]) == 2


def test_a_partial_keeps_its_keywords_wherever_it_is_copied():
    def scaled(x, by=1.0):
        return x * by

    x, triple = np.ones(1), functools.partial(scaled, by=np.full(1, 3.0))
    assert zy.jit(triple)(x) == zy.jit(lambda f: f(x))(triple) == zy.to_device(triple)(x) == 3
    assert zy.jit(lambda by: functools.partial(scaled, by=by + 1))(x)(x) == 2
    assert zy.grad(lambda f: f(x).sum() ** 2)(triple).keywords["by"] == 6
