"""Changes that no phi can hold, the identity and layout of arrays, and shared state under vmap."""

import collections
import contextvars
import decimal
import itertools
import types

import numpy as np
import pytest
from support.agreement import agrees, assert_same, is_left_to_python

import zymase as zy

pytestmark = pytest.mark.quick_code
UP, DOWN = np.array([1.0, 2.0, 3.0, 4.0]), np.array([-1.0, 2.0, 3.0, 4.0])
BOTH = [(UP,), (DOWN,), (UP,), (DOWN,)]


class Cold:
    pass


class Hot:
    pass


def _bump(items):
    items[0] += 1


def _requeue(table):
    table["a"] = table.pop("a")


CHANGES = {
    "object array": (lambda: np.array([1, "a"], object), _bump, lambda a: a[0]),
    "bytearray": (lambda: bytearray(2), _bump, lambda a: a[0]),
    "move_to_end": (lambda: collections.OrderedDict(a=1, b=2), lambda d: d.move_to_end("a"), list),
    "dict order": (lambda: {"a": 1, "b": 2}, _requeue, list),
    "shape": (lambda: np.zeros(4), lambda a: setattr(a, "shape", (2, 2)), lambda a: a.shape),
    "flags": (lambda: np.zeros(4), lambda a: a.setflags(write=False), lambda a: a.flags.writeable),
    "class": (Cold, lambda x: setattr(x, "__class__", Hot), lambda x: type(x).__name__),
    "deque": (lambda: collections.deque([1, 2, 3]), lambda d: d.rotate(), list),
    "iterator": (lambda: itertools.count(), next, next),
    "seeds": (
        lambda: np.random.SeedSequence(1),
        lambda s: s.spawn(1),
        lambda s: s.n_children_spawned,
    ),
    "context variable": (
        lambda: contextvars.ContextVar("v", default=0),
        lambda v: v.set(v.get() + 1),
        lambda v: v.get(),
    ),
    "C object": (decimal.Context, lambda c: setattr(c, "prec", c.prec + 1), lambda c: c.prec),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_branch_and_a_long_loop_see_the_change(name):
    make, change, show = CHANGES[name]

    def branch(x):
        state = make()
        if x[0] > 0:
            x = x + 1
            if x[1] > 0:
                change(state)
        return show(state)

    def loop(x):
        state = make()
        for _ in range(170):
            x = x * 1.001 + 1
            change(state)
        return show(state)

    assert agrees(branch, *BOTH).cache_info().traces <= 2
    agrees(loop, (UP,))


def test_a_change_that_python_cannot_make_is_refused():
    def f(x):
        table = collections.OrderedDict(a=1, b=2)
        if x[0] > 0:
            table.move_to_end("a")
        return x * next(iter(table.values()))

    def g(x):
        table = {"a": 1, "b": 2}
        while x[0] < 3:
            x = x + 1
            table[key] = table.pop(key := next(iter(table)))
        return list(table)

    with pytest.raises(zy.TraceError, match="`table` is changed"):
        zy.vmap(f)(np.stack([UP, DOWN]))
    is_left_to_python(g, *BOTH, because="`table` is changed")
    for x, slope in (UP, 2), (DOWN, 1):
        assert_same(zy.grad(lambda x: f(x).sum())(x), np.full(4, float(slope)))


def test_dicts_keep_the_order_of_the_path_taken():
    def made(x):
        return {"a": x, "b": -x} if x[0] > 0 else {"b": x + 1, "a": x + 2}

    def filled(x, table):
        if x[0] > 0:
            table["a"], table["b"] = x[0], x[1]
        else:
            table["b"], table["a"] = x[2], x[3]

    agrees(made, *BOTH, traces=2)
    agrees(filled, *[(x, {}) for (x,) in BOTH], traces=2)


def test_many_specialised_branches_find_their_traces():
    def f(x):
        table = collections.OrderedDict(a=0, b=1, c=2)
        for key, value in zip("abc", x, strict=True):
            if value > 0:
                table.move_to_end(key)
        return list(table)

    signs = [(np.array(each),) for each in itertools.product([1.0, -1.0], repeat=3)]
    assert agrees(f, *signs, *signs[::3], *signs[::-1]).cache_info().traces == 8


def test_an_error_on_a_guessed_side_waits_for_the_run():
    def f(x):
        table = {"a": 1, "b": 2}
        if x[0] > 0:
            _requeue(table)
        return {"a": x}[next(iter(table))]

    agrees(f, (DOWN,), (UP,), (DOWN,))


def test_a_closure_that_outlives_the_call_has_its_own_paths_values():
    def f(x):
        def read():
            return y

        if x[0] > 0:
            y = x[:2] * 2
            return read
        y = x * 3
        return read

    compiled = zy.jit(f)
    for (x,) in BOTH:
        assert_same(compiled(x)(), f(x)())


def test_a_closure_may_read_a_variable_that_was_set_again():
    def f(x):
        while x[0] < 0:
            y = x + 1
            x = y
        y = x * 2
        return lambda: y

    assert_same(zy.jit(f)(DOWN)(), f(DOWN)())


def test_a_guard_on_a_direction_is_no_optional_check():
    def f(x):
        table = {"a": 1, "b": 2}
        if x[0] > 0:
            _requeue(table)
        return list(table)

    compiled = zy.jit(f, checks=False)
    assert [compiled(x) for (x,) in BOTH] == [f(x) for (x,) in BOTH]


def test_a_write_reaches_a_0d_array_only_on_its_path():
    def f(x, total):
        y = total if x[0] > 0 else x[1]
        y += 1
        return x * y

    agrees(f, *[(x, np.array(5.0)) for (x,) in BOTH])


def _flip(x):
    if x[0] < 0:
        x = -x
    return x


def _flip_twice_inside(x):
    if x[1] > 0:
        for _ in range(3):
            x = _flip(x)
    return x


def _shrink(x):
    while x[0] < 0:
        x = x + 1
    return x


def _in_a_rolled_loop(x):
    for _ in range(200):
        x = _flip(x)
    return x


@pytest.mark.parametrize("f", [_flip, _flip_twice_inside, _shrink, _in_a_rolled_loop])
def test_an_array_that_was_not_rebound_keeps_its_identity(f):
    compiled = zy.jit(f)
    for (x,) in BOTH:
        assert_same(compiled(x), f(x))
        assert (compiled(x) is x) == (f(x) is x)
    assert compiled.cache_info().traces == 1


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x, _flip(x)[1:]),
        lambda x: (x, x[::2] if x[0] > 0 else x[1:3] + 1),
        lambda x: (y := x * 2, _flip(y)),
        lambda x: (y := _flip(x), y if x[1] > 0 else -y),
    ],
)
def test_results_share_memory_as_on_the_path_taken(f):
    compiled = zy.jit(f)
    for (x,) in BOTH:
        ours, plain = compiled(x), f(x)
        assert_same(ours, plain)
        assert np.shares_memory(*ours) == np.shares_memory(*plain)
    assert compiled.cache_info().traces == 1


def test_two_results_are_one_new_array_on_one_path():
    def f(x):
        if x[0] > 0:
            a = b = x * 2
        else:
            a, b = x * 2, x * 3
        return a, b

    compiled = agrees(f, *BOTH)
    assert [a is b for a, b in map(compiled, (UP, DOWN))] == [True, False]


def test_an_attribute_that_was_not_rebound_still_views_its_base():
    @zy.jit
    def fix(m):
        if m.w[0] < 0:
            m.w = -m.w

    for start, expected in (UP, [10.0, 20.0]), (DOWN, [1.0, -2.0]):
        flat = start.copy()
        m = types.SimpleNamespace(w=flat[:2])
        fix(m)
        flat *= 10
        assert m.w.tolist() == expected


def test_layout_survives_a_branch():
    def same(a):
        if a[0, 0] > 0:
            a = a * 2
        return a.ravel("K"), a.flags.f_contiguous

    def differs(a):
        if a[0, 0] > 0:
            a = a.T
        return a.ravel("K"), a.flags.f_contiguous

    def written(a):
        b = (a * 2)[:, ::-1] if a[0, 0] > 0 else a * 3
        b.reshape(-1)[0] = 7
        return b

    squares = [(np.asfortranarray(x.reshape(2, 2)),) for (x,) in BOTH]
    agrees(same, *squares, traces=1)
    agrees(differs, *squares)
    agrees(written, *[(x.reshape(2, 2),) for (x,) in BOTH])


@pytest.mark.parametrize("holder", ["closure", "argument", "variable", "item"])
def test_lanes_cannot_share_a_counter(holder):
    counter, counts, n = types.SimpleNamespace(n=0), [0], 0

    def bump(x, counter=counter):
        counter.n += 1
        return x * counter.n

    def variable(x):
        nonlocal n
        n += 1
        return x * n

    def item(x):
        counts[0] += 1
        return x * counts[0]

    run = {
        "closure": lambda: zy.vmap(lambda x: bump(x))(UP),
        "argument": lambda: zy.vmap(bump, (0, None))(UP, counter),
        "variable": lambda: zy.vmap(variable)(UP),
        "item": lambda: zy.vmap(item)(UP),
    }[holder]
    with pytest.raises(zy.TraceError, match="all lanes share"):
        run()
    assert (counter.n, counts, n) == (0, [0], 0)
