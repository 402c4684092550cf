import itertools
import queue
import types

import numpy as np
import pytest
from support.agreement import agrees, assert_same, central_differences, is_left_to_python

import zymase as zy
from zymase.testing import check_grads

X = np.array([1.0, -2.0, 3.0])
LONG = np.random.default_rng(0).normal(size=400)


def loops_in(f, *args):
    return str(zy.jit(f).lower(*args)).count("stablehlo.while")


def test_rebinding_is_not_writing():
    def f(x):
        z = x
        while z.sum() < 20:
            z = z * 2
        return z

    agrees(f, (X,), (X * 20,), traces=1)


def test_python_numbers_and_attributes_as_accumulators():
    def f(x, n, stats):
        total = 0
        for i in range(n):
            total += x[i]
            stats.count += 1
        return total + x[0]

    calls = [(LONG, np.int64(n), types.SimpleNamespace(count=0)) for n in (0, 5, 400, 401)]
    agrees(f, *calls, traces=1)


def test_reverse_through_while():
    def f(a):
        y = a
        while y < 50:
            y = y * a
        return y

    slope = zy.grad(f)
    assert (slope(3.0), slope(60.0), zy.grad(slope)(3.0)) == (108, 1, 108)


@pytest.mark.parametrize("tape_bytes", [None, 16])
def test_a_loop_that_reads_by_its_counter(tape_bytes):
    def horner(t, c, n):
        y = 0.0
        for i in range(n):
            y = y * t + c[i]
        return y

    both = zy.jit(zy.value_and_grad(horner), tape_bytes=tape_bytes)
    c = np.arange(1.0, 98)
    assert both(np.float64(2), c, np.int64(7)) == (247, 522)
    for n in (0, 1, 5, 97):
        expected = np.polyval(c[:n], 0.9), np.polyval(np.polyder(c[:n]), 0.9)
        np.testing.assert_allclose(both(np.float64(0.9), c, np.int64(n)), expected)


def test_a_loop_over_an_empty_array_never_runs():
    def f(x):
        for _ in x:
            raise AssertionError
        return x

    agrees(f, (np.ones((0, 2)),))


def search(x, limit):
    for i, v in enumerate(x):
        if v < 0:
            continue
        square = v * v
        if square > limit:
            return i
    return -1


def first_rise(x, limit):
    total = 0.0
    for a, b in zip(x[:-1], x[1:], strict=True):  # noqa: RUF007
        if b - a > limit:
            break
        total += float(a)
    else:
        total = -total
    return total


def nested(x, limit):
    count = 0
    for i in reversed(range(1, 40, 3)):
        j = 0
        while j < i:
            j += 1
            if x[i + j] > limit:
                break
            if x[j] < 0:
                continue
            count += j
        if count > 500 * limit:
            break
    return count, i


def endless(x, limit):
    for n in itertools.count(1):
        x = x * 1.5
        if abs(x[0]) > limit:
            return n


def over_a_list(x, limit):
    y = x[0]
    for k in [1.0, 2.0, 4.0]:
        if y > limit:
            break
        y = y + k
    return y


def with_walrus(x, limit):
    steps = 0
    while (size := abs(x).max()) > limit / 10 and steps < 50:
        x, steps = x / 2, steps + 1
    return size, steps


@pytest.mark.parametrize("f", [search, first_rise, nested, endless, over_a_list, with_walrus])
def test_exits(f):
    agrees(f, *[(LONG, np.float64(limit)) for limit in (0.01, 1.0, 3.5, 100.0)], traces=1)


def relax(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u**2)


def test_a_long_loop_stays_a_loop():
    short, long = (str(zy.jit(relax).lower(X.copy(), n)).count("\n") for n in (1000, 100_000))
    assert short == long < 100
    agrees(relax, *[(LONG, n) for n in (1000, 500, 30, 2)], traces=2)


def test_a_long_while_on_python_numbers_stays_a_loop():
    def f(x):
        t = 0.0
        while t < 100:
            x, t = x * 0.999 + t, t + 0.03125
        return x, t

    assert loops_in(f, X) == 1
    agrees(f, (X,))


def test_arrays_that_trade_places():
    def f(before, now, after):
        for _ in range(301):
            after[1:-1] = 2 * now[1:-1] - before[1:-1] + 0.1 * np.diff(now, 2)
            before, now, after = now, after, before
        return now

    args = LONG[:9], LONG[9:18], np.zeros(9)
    assert loops_in(f, *args) == 1
    agrees(f, args)

    def energy(x):
        return np.sum(f(x * 1, x * 1, np.zeros(9)) ** 2)

    np.testing.assert_allclose(zy.grad(energy)(args[0]), central_differences(energy, args[0]), 1e-5)


def test_double_buffers_in_a_while_loop():
    def f(x):
        u, v = x.copy(), np.zeros(3)
        while abs(u).max() > 0.1:
            v[:] = u / 2
            u, v = v, u
        return u

    agrees(f, (X,), (X * 2,), (X / 100,), traces=1)


def test_dtypes_widen():
    def f(x):
        y, k = x.astype(np.int32), 1
        while k < x[2]:
            y, k = y / 2, k * 1.5
        return y, k

    agrees(f, (X,))


def test_a_loop_that_cannot_be_rolled_has_its_effects_once(capsys):
    layers = [np.full(3, k / 10) for k in range(40)]

    def f(x):
        outputs = []
        for i in range(40):
            print(i)
            for _ in range(4):
                x = np.tanh(x + layers[i])
            outputs.append(x.sum())
        return outputs

    found = zy.jit(f)(X)
    assert capsys.readouterr().out.split() == list(map(str, range(40)))
    assert_same(found, f(X))


def test_state_that_a_trace_cannot_see_keeps_a_loop_in_python():
    def f(x):
        numbers, waiting, seen = iter(range(99)), queue.SimpleQueue(), set()
        for _ in range(60):
            x = np.sin(x) / 2 + np.cos(x) * next(numbers) / 99
        for i in range(60):
            waiting.put(i)
            x = np.sin(x) / 2 + np.cos(x) * waiting.qsize() / 99
        for _ in range(60):
            seen.add(len(seen))
            x = np.sin(x) / 2 + np.cos(x) * len(seen) / 99
        return x

    agrees(f, (X,))


def test_a_loop_is_unrolled_after_all_if_later_code_needs_its_numbers():
    def f(x):
        n = 0
        for i in range(60):
            n += i % 2
            x = np.sin(x) / 2 + np.cos(x) / 3 + 1
        return np.zeros(n) + x[0]

    agrees(f, (X,))


def test_a_very_large_unrolled_loop_warns_with_its_line(monkeypatch):
    monkeypatch.setattr("zymase.frontend.control.rolling._VERY_LARGE", 50)

    def f(x):
        for k in [1.0] * 60:
            x = x + k
        return x

    with pytest.warns(RuntimeWarning, match="unrolled") as caught:
        zy.jit(f).lower(X)
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, f.__code__.co_firstlineno + 1)]


def test_a_python_int_that_outgrows_64_bits_raises():
    def f(n):
        product = 1
        for i in range(1, n):
            product *= i
        return product

    compiled = agrees(f, (np.int64(20),))
    with pytest.raises(OverflowError, match="64 bits"):
        compiled(np.int64(30))


def grows(x):
    while x.sum() < 9:
        x = np.stack([x, x])
    return x


def first_set_inside(x):
    while x[0] < 9:
        last, x = x, x * 2
    return last


@pytest.mark.parametrize(
    ("f", "words"),
    [(grows, r"`x` is float64\[3\] on one path"), (first_set_inside, "`last` is set on one path")],
)
def test_iterations_that_disagree_are_left_to_python(f, words):
    is_left_to_python(f, (X,), (X * 100,), (X * 2,), because=words)


def combinators(xs, written):
    def body(i, state):
        written[i] = state.total
        state.total += xs[i, 0]
        return state

    carry, ys = zy.scan(lambda c, x: (c / 2 + x, {"s": c.sum()}), np.zeros(3), xs, reverse=True)
    total = zy.fori_loop(0, len(xs), body, types.SimpleNamespace(total=0.0)).total
    count, power = zy.while_loop(
        lambda s: s[1] < 9, lambda s: (s[0] + 1, s[1] * (2 + total**2)), (0, 1.0)
    )
    return ys, count, power, zy.cond(total > 0, np.sin, lambda c: c * 2, carry)


def test_combinators_mean_the_same_on_plain_and_traced_values():
    xs = LONG[:12].reshape(4, 3)
    agrees(combinators, (xs, np.zeros(4)), (-xs, np.zeros(4)), traces=1)
    assert_same(combinators(xs, np.zeros(4))[0]["s"][-2:], np.array([xs[-1].sum(), 0]))
    assert loops_in(combinators, xs, np.zeros(4)) == 3
    check_grads(combinators, (xs, np.zeros(4)), order=1)


def test_a_scan_of_no_steps_still_has_shapes():
    carry, ys = zy.scan(lambda c, x: (c + x, c * x), X, np.ones((0, 3)))
    assert_same((carry, ys), (X, np.ones((0, 3))))


def test_a_deep_nest_of_short_loops_is_rolled():
    def f(x):
        total = np.zeros(3)
        for a in range(3):
            for b in range(3):
                for c in range(3):
                    for d in range(3):
                        for e in range(3):
                            for g in range(3):
                                for h in range(3):
                                    total[a] += np.sin(x[b] * c + d) * x[e] + g * x[h]
        return total

    agrees(f, (X,))
    text = str(zy.jit(f).lower(X))
    assert text.count("stablehlo.sine") < 100  # Of 2187.


@pytest.mark.parametrize("make", [lambda: np.empty(500), lambda: np.ndarray(500)])
def test_an_array_that_a_loop_fills_brings_no_stale_memory_into_the_module(make):
    def f(x):
        out = make()
        for i in range(400):
            out[i] = x[i]
        return out

    stale = [np.full(500, 7.0) for _ in range(50)]
    del stale
    np.testing.assert_array_equal(zy.jit(f)(LONG), np.pad(LONG, (0, 100)))
