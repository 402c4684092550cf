import jax
import numpy as np
import pytest
from support.ir.derivatives import assert_derivatives
from support.ir.loops import counted, get, gradient, put, summed
from support.ir.modules import build, run, runner

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.passes.derivatives import tape_budget

pytestmark = pytest.mark.quick_code


rng = np.random.default_rng(0)
V, M = rng.uniform(0.5, 1, 4), rng.uniform(-0.5, 0.5, (4, 4))


def recurrence(v, m):
    def step(i, h, loss):
        h = hlo.tanh(hlo.reshape(hlo.matmul(m, hlo.reshape(h, (4, 1))), (4,)) + get(m, i))
        return [h, loss + summed(h * v)]

    return counted(4, step, [v, hlo.constant(0.0)])


def until_converged(v, m):
    def step(x, y):
        return [0.7 * x * hlo.cosine(y), y + x * get(m, 0)]

    return hlo.while_(lambda x, _: summed(x) > 0.1, step, [v, v])


def early_exit(v, m):
    def step(i, x):
        return [i + 1, x * v + 0.1 * hlo.sine(x)]

    start = [hlo.constant(0, np.int32), get(m, 1) + 2]
    return hlo.while_(lambda i, x: (i < 20) & (summed(x) > 3), step, start)[1]


def substitution(v, m):
    """Each step reads the whole array and writes two elements."""

    def step(i, x):
        x = put(x, get(x, i) - summed(get(m, i) * x * x), i)
        return [put(x, summed(hlo.sine(x)), 3 - i)]

    return counted(4, step, [v])


def indices_from_the_array_itself(v, m):
    def step(i, x, order):
        j = get(order, 3 - i)
        return [put(x, summed(hlo.sine(x) * hlo.convert(order, x.dtype)), j), put(order, i, j)]

    return counted(4, step, [v, hlo.constant([2, 0, 3, 1])])[0]


def triangle(v, m):
    def row(i, a):
        def cell(j, a):
            return [put(a, get(a, i, j) * get(a, j, i) + hlo.sine(get(v, j)), i, j)]

        return counted(4, cell, [a], start=i + 1)

    return counted(4, row, [m])


def unknown_inside_known(v, m):
    def outer(i, x):
        return hlo.while_(lambda y: summed(y) > 1, lambda y: [y * v], [hlo.exponential(x)])

    return counted(2, outer, [get(m, 0)])


def branching(v, m):
    def step(i, x):
        branches = [lambda: [put(x, get(x, i) * get(v, i), i)], lambda: [hlo.sine(x) * get(m, i)]]
        return hlo.case(get(m, i, i) > 0, branches, [x.type])

    return counted(4, step, [v])


def rotating(v, m):
    """Carries that become active late, are overwritten, or pass through."""

    def step(i, a, b, c, same, reset):
        return [b * a, c + reset, c * same, same, v]

    ones = hlo.full_like(v, 1)
    return counted(5, step, [ones, ones, get(m, 2), v, ones])


def counting_down(v, m):
    def step(i, x):
        return [i - 2, x * get(v, i) + hlo.convert(i, x.dtype)]

    return hlo.while_(lambda i, _: i >= 0, step, [hlo.constant(3, np.int8), get(m, 0)])[1]


def wrapping_counter(v, m):
    """It takes 100, -56, 44, ... and first reaches 120 after many more steps than two."""
    step = lambda i, x: [i + 100, hlo.sine(x) + v]  # noqa: E731
    return hlo.while_(lambda i, _: i < 120, step, [hlo.constant(0, np.int8), get(m, 0)])[1]


def carrying_a_flag(v, m):
    """The tracer's form of `while i < 7`, entered or not, and once from past the limit."""

    def loop(x, start, enters):
        def step(_, i, x):
            i += 2
            return [i < 7, i, hlo.sine(x) * v]

        return hlo.while_(lambda holds, *_: holds, step, [enters, hlo.constant(start), x])[2]

    x = loop(get(m, 0), 0, hlo.constant(True))
    return loop(loop(loop(x, 0, summed(v) > 0), 0, summed(v) < 0), 9, hlo.constant(True))


def no_steps(v, m):
    return counted(0, lambda i, x: [x * hlo.log(-v)], [get(m, 0)])


def complex_state(v, m):
    z = hlo.complex_(v, get(m, 0))
    return counted(3, lambda i, w: [w * hlo.conj(w + z) * 0.3], [z])


LOOPS = [
    recurrence,
    until_converged,
    early_exit,
    substitution,
    indices_from_the_array_itself,
    triangle,
    unknown_inside_known,
    branching,
    rotating,
    counting_down,
    wrapping_counter,
    carrying_a_flag,
    no_steps,
    complex_state,
]


@pytest.mark.parametrize("loop", LOOPS)
def test_both_modes(loop):
    assert_derivatives(build(loop, V, M), [V, M], order=1)


@pytest.mark.parametrize("loop", [recurrence, substitution, until_converged])
def test_second_order(loop):
    assert_derivatives(build(loop, V, M), [V, M])


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, 0])
@pytest.mark.parametrize("loop", LOOPS)
def test_second_order_of_all(loop, budget):
    with tape_budget(budget):
        assert_derivatives(build(loop, V, M), [V, M])


def horner(t, c, count):
    return counted(count, lambda i, y: [y * t + get(c, hlo.remainder(i, 7))], [hlo.constant(0.0)])


def horner_by_hand(t, c, count):
    coefficients = np.resize(c, count)
    by_c = np.bincount(np.arange(count) % 7, t ** np.arange(count)[::-1], 7)
    return np.polyval(coefficients, t), np.polyval(np.polyder(coefficients), t), by_c


C = np.arange(1.0, 8)


@pytest.mark.parametrize("budget", [None, 0, 200])
def test_a_count_known_only_at_run_time(budget):
    with tape_budget(budget):
        slopes = runner(gradient(build(horner, 2.0, C, 7)))
    assert slopes(2.0, C, 7)[:2] == [247, 522]
    for count in [0, 1, 2, 5, 8, 9, 10, 97, 127, 128, 129, 4097, 9001]:
        for found, wish in zip(
            slopes(0.999, C, count), horner_by_hand(0.999, C, count), strict=True
        ):
            np.testing.assert_allclose(found, wish, 1e-10)


@pytest.mark.parametrize(
    ("count", "budget"), [(1, 0), (7, 0), (97, 400), (1000, 100), (1000, 2000)]
)
def test_a_known_count_past_the_budget(count, budget):
    with tape_budget(budget):
        slopes = gradient(build(lambda t, c: horner(t, c, count), 2.0, C))
    for found, wish in zip(run(slopes, 0.99, C), horner_by_hand(0.99, C, count), strict=True):
        np.testing.assert_allclose(found, wish, 1e-10)


def test_millions_of_steps():
    def growth(a, count):
        return counted(count, lambda i, y: [y * a], [hlo.constant(1.0)])

    a, count = 1 + 1e-7, 3_000_001
    _, slope = run(gradient(build(growth, a, count)), a, count)
    np.testing.assert_allclose(slope, count * a ** (count - 1), 1e-8)


def test_a_condition_on_the_differentiated_value():
    slope = runner(
        gradient(build(lambda a: hlo.while_(lambda y: y < 50, lambda y: [y * a], [a]), 3.0))
    )
    assert slope(3.0) == [81, 108]
    assert slope(60.0) == [60, 1]


def test_loops_as_jax_writes_them():
    def f(v, m):
        h, ys = jax.lax.scan(lambda h, row: (jax.numpy.tanh(m @ h + row), h.sum()), v, m)
        h = jax.lax.fori_loop(0, 4, lambda i, x: x.at[i].multiply(ys[i]), h)
        return jax.lax.while_loop(lambda x: x @ x > 1e-2, lambda x: x * v, h)

    with jax.enable_x64():
        function = hlo.parse(jax.jit(f).lower(V, M).as_text())
    assert_derivatives(function, [V, M], order=1)


@pytest.mark.parametrize(("count", "budget"), [(40, None), (40, 0), (None, 0)])
def test_effects_happen_once(count, budget):
    seen = []

    def body(a, limit):
        def step(i, y):
            hlo.callback(lambda number: seen.append(int(number)) or [], [i], [])
            return [hlo.sine(y) * a]

        return counted(count or limit, step, [a])

    with tape_budget(budget):
        run(gradient(build(body, 1.1, 40)), 1.1, 40)
    assert seen == list(range(40))


def test_a_failed_check_stops_the_recomputation_too():
    def body(a, count):
        def endless(y):
            hlo.check(y > 0.0, lambda: ValueError("positive"))
            return [hlo.sine(y) * a]

        return counted(count, lambda i, x: hlo.while_(lambda y: y > -5.0, endless, [x * x]), [a])

    with pytest.raises(ValueError, match="positive"):
        run(gradient(build(body, 1.1, 3)), 1.1, 3)


def drawing(count):
    draws = iter(range(2, 100))

    def body(a, limit):
        def step(i, y):
            return [y * hlo.callback(lambda: [np.float64(next(draws))], [], [y.type])[0]]

        return counted(count or limit, step, [a])

    return build(body, 1.0, 4)


def test_what_a_callback_returns_is_taped_whatever_the_budget():
    with tape_budget(0):
        assert run(gradient(drawing(4)), 0.5, 4) == [60, 120]


def test_what_a_callback_returns_needs_a_bound():
    with pytest.raises(UnsupportedError, match=r"callback.*Bound the loop"):
        gradient(drawing(None))


def test_a_carry_that_reaches_no_wanted_result_needs_no_rule():
    def body(a):
        def step(i, y, log):
            return [y * a, log + hlo.callback(lambda v: [v], [y], [y.type])[0]]

        return counted(3, step, [a, a])[0]

    assert run(gradient(build(body, 2.0)), 2.0) == [16, 32]
