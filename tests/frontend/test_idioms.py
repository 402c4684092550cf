"""Everyday Python beyond `if` and `for`, whose values turn out to be traced."""

import cmath
import dataclasses
import functools
import itertools
import math

import numpy as np
import pytest
import tqdm
from support.agreement import agrees, central_differences, is_left_to_python

import zymase as zy

pytestmark = pytest.mark.quick_code


X = np.array([1.5, -2.0, 3.25, 0.5])
LONG = np.random.default_rng(0).normal(size=300)


def folds(x, n):
    return (
        sum(x[i] * x[i - 1] for i in range(n)),
        sum([v * v for v in x if v > 0], 1.0),
        sum(1 for i in range(n) for j in range(i) if x[i] > x[j]),
        max(range(n), key=lambda i: abs(x[i]), default=-1),
        min((x[i], i) for i in range(n + 1)),
        max((v for v in x if v < 0), default=np.float64(0)),
        any(x[i] > 2 for i in range(n)),
        all(i < 3 and x[100 * i] > -9 for i in range(n)),
        math.prod(1 + v / 100 for v in x),
        math.fsum(a * b for a, b in zip(x, x[::-1], strict=True)),
        sum(range(n)),
    )


def test_folds_take_traced_bounds_filters_and_keys():
    compiled = agrees(folds, *[(LONG, np.int64(n)) for n in (1, 2, 299)], traces=1)
    assert len(str(compiled.lower(LONG, np.int64(2))).splitlines()) < 1500


def test_textbook_cholesky_stays_a_loop():
    def cholesky(a):
        n = len(a)
        low = np.zeros((n, n))
        for i in range(n):
            for j in range(i + 1):
                s = sum(low[i][k] * low[j][k] for k in range(j))
                low[i][j] = math.sqrt(a[i][i] - s) if i == j else (a[i][j] - s) / low[j][j]
        return low

    a = LONG[:40, None] * LONG[:40] + np.eye(40)
    assert len(str(agrees(cholesky, (a,)).lower(a)).splitlines()) < 2500


def test_the_extreme_of_nothing_raises():
    agrees(lambda x: max(v for v in x if v > 1), (X,), (X / 9,), traces=1)


def test_a_list_is_complete_before_it_is_summed():
    def bump(u):
        u += 1
        return u

    agrees(lambda u: (sum([bump(u) for _ in range(3)]), sum(bump(u) for _ in range(3))), (X,))


def test_folds_of_plain_numbers_keep_their_rounding():
    def f(x):
        return x * (sum(0.1 for _ in range(10)) - 1) + math.fsum(v for v in (1e20, 1.0, -1e20))

    np.testing.assert_array_equal(zy.jit(f)(X * 1e16), f(X * 1e16))


def test_a_shadowed_name_keeps_its_meaning():
    agrees(lambda x, sum=list: sum(v * 2 for v in x), (X,))


def sorting(x):
    points = [(x[0], 1), (x[1], 2), (x[2], 3)]
    return sorted(x), sorted([x[0], x[2], x[1]], key=abs, reverse=True), sorted(points)


def tuples(x, i):
    if (i, 1) == (2, 1) or (x[0], i) < (x[1], 0) or (i, i) in [(3, 3), (4, 5)]:
        return x
    return -x


def tables(x, i):
    return [0.5, 2, 3.0, 4.0][i] * (x[0], x[1])[i % 2] + (31, 28, 31, 30)[i]


def matching(x, i):
    match i:
        case 0 | 3:
            y = x + 1
        case 2 if x[0] > 0:
            return x * x
        case _:
            y = -x
    return y


@pytest.mark.parametrize("f", [lambda x, i: sorting(x), tuples, tables, matching])
def test_sorting_tuples_tables_and_match(f):
    calls = [(x, np.int64(i)) for x in (X, -X, X * 0 + 1) for i in range(5)]
    agrees(f, *calls, traces=1)


def test_iterators_of_the_standard_library_roll():
    def f(x):
        total = 0.0
        for i, j in itertools.product(range(30), range(10)):
            total += x[10 * i + j] * i
        for (i, j), v in np.ndenumerate(x.reshape(30, 10)):
            total += v * (i - j)
        for i, j in itertools.pairwise(range(300)):
            total += x[i] * x[j]
        for c in itertools.repeat(0.999, 900):
            total *= c
        return total

    assert str(agrees(f, (LONG,)).lower(LONG)).count("stablehlo.while") == 4


def test_more_of_math_and_cmath():
    def f(x, n):
        z = complex(x[0], x[1])
        return (
            (math.remainder(x[2], x[3]), math.remainder(x[0], 1), math.modf(x[2])),
            (math.frexp(x[2]), math.ldexp(x[0], 3), math.dist(x[:2], (x[2], 1))),
            (math.isqrt(n), math.lcm(n, 6), cmath.exp(z), cmath.log(z, 2), cmath.polar(z)),
        )

    agrees(f, (X, np.int64(94906267**2 - 1)), (-X, np.int64(16)), (X, np.int64(-1)), traces=1)


@dataclasses.dataclass
class Vector:
    x: float
    y: float

    def __post_init__(self):
        if self.x < 0:
            self.x = -self.x

    def __mul__(self, k):
        return Vector(self.x * k, self.y if k > 0 else self.y * k)

    @property
    def length(self):
        return math.hypot(self.x, self.y)


def clipped(a, b=0.0):
    return a + b if a > 0 else b


@np.errstate(all="ignore")
def decorated(v):
    return v if v > 0 else v * v


def implicit_calls(x):
    class Local:
        def __neg__(self):
            return x[0] if x[0] > 1 else x[1]

    total = (Vector(x[0], x[1]) * x[2]).length + -Local() + decorated(x[1])
    return total + sum(map(clipped, x)) + functools.reduce(clipped, x)


def test_functions_that_python_or_a_library_calls():
    code = clipped.__code__
    agrees(implicit_calls, (X,), (-X,), traces=1)
    np.testing.assert_allclose(zy.jit(implicit_calls).lower(X)(-X), implicit_calls(-X))
    assert clipped.__code__ is code
    np.testing.assert_allclose(zy.grad(implicit_calls)(X), central_differences(implicit_calls, X))


def test_the_first_iteration_may_differ():
    def f(x, n):
        previous, speed = None, np.float64(0)
        while x.sum() < 50:
            if previous is not None:
                speed = (x - previous).sum()
            previous, x = x, x * 1.5
        for i in range(n):
            if i == 0:
                first = x[i]
            speed += first
        return speed

    agrees(f, (X, np.int64(3)), (X * 50, np.int64(0)), (X * 9, np.int64(1)), traces=1)


def test_a_failed_check_that_python_would_catch_is_explained():
    def f(x):
        try:
            return math.sqrt(x[0])
        except ValueError:
            return 0.0

    agrees(f, (X,), (-X,))
    with pytest.raises(zy.TraceError, match=r"(?s)no `except` can catch.*math\.sqrt"):
        zy.vmap(f)(-X[None])


def size_of(compiled, *args):
    return len(str(compiled.lower(*args)).splitlines())


def test_the_steps_between_snapshots_are_rolled():
    def f(u, every):
        v, frames = u * 2, []
        for step in range(3000):
            v[:] = u + np.sin(u) / (step + 1)
            u, v = v, u
            if step % every == 0 or step == 2998:
                frames.append((step, u.copy()))
        return frames, u

    assert size_of(agrees(f, (X, 1001)), X, 1001) < 500


def test_a_schedule_that_the_loop_changes_is_not_trusted():
    class Schedule:
        every = 20

    def f(u):
        schedule, frames = Schedule(), []
        for step in range(90):
            u = np.sin(u) + np.cos(u) * u
            schedule.every += step == 30
            if step % schedule.every == 0:
                frames.append(u)
        return frames

    agrees(f, (X,))


def test_long_lists_of_numbers_roll_unless_they_grow():
    def f(x, rates, grows):
        for i, rate in enumerate(rates):
            x = x + np.sin(x * i) * rate / 1000
            if grows and i == 1:
                rates.append(7.0)
        return x

    agrees(f, (X, LONG[:40].tolist(), True))
    assert size_of(agrees(f, (X, LONG.tolist(), False)), X, LONG.tolist(), False) < 100


def test_a_progress_bar_does_not_unroll_a_loop():
    def f(x):
        for step in tqdm.tqdm(range(500), desc="steps", disable=True):
            x = x + np.sin(x) / (step + 1)
        for _ in tqdm.trange(500, disable=True):
            x = np.cos(x)
        return x

    assert size_of(agrees(f, (X,)), X) < 100


def test_the_first_disagreement_is_the_one_reported():
    def f(x):
        status = min
        for v in x:
            if v > 2:
                status = max
        return status

    is_left_to_python(f, (X,), (-X,), because="`status` is `max` on one path and `min`")


def test_a_comprehension_that_becomes_an_array_is_rolled():
    def f(x):
        table = np.array([[np.sin(x[i] - v) * j for j, v in enumerate(x)] for i in range(300)])
        waves = np.stack([np.cos(k * x[:3]) for k in range(400)], axis=1)
        return table, waves, np.mean([(v, v * v) for v in x], axis=0)

    assert size_of(agrees(f, (LONG,)), LONG) < 400


def test_a_comprehension_that_changes_its_earlier_items_is_not():
    def step(u):
        u += np.sin(u) * np.cos(u) + np.tanh(u) / 9
        return u

    agrees(lambda u: np.array([step(u) for _ in range(60)]), (X,))


def test_searches():
    def f(x):
        sizes, rows = [abs(v) for v in x], [x, x * x - 2, x / 2]
        rows.sort(key=np.sum)
        first = next((i for i, v in enumerate(x) if v < 0), -1)
        return first, len([v for v in x if v > 0]), sizes.index(max(sizes)), rows

    agrees(f, (X,), (-X,), (X * X,), traces=1)


def test_a_generator_may_branch_between_its_yields():
    def steps(y):
        for i in range(9):
            while y.sum() > 4:
                y = y / 2
                if y[0] < 0.1:
                    break
            if i == 4:
                return
            y = y * 3 if y[0] > 0 else y + 1
            yield y

    agrees(lambda x: list(steps(x)), (X,), (-X,), traces=1)


def test_python_numbers_keep_their_methods():
    def f(x):
        z, k = complex(x[0], x[1]), int(x[2] * 100)
        return z.real, z.imag, z.conjugate(), k.bit_length(), k.bit_count()

    agrees(f, (X,), (-X,), (X * 0,), traces=1)


def test_a_loop_is_unrolled_after_all_if_only_python_can_do_its_arithmetic():
    def series(x):
        total, factorial = 0, 1
        for k in range(1, 100):
            factorial *= k
            total = total + np.tanh(x) ** k / float(factorial) + x * 2**-k
        return total

    agrees(series, (X,), (-X,), traces=2)


def test_a_power_whose_type_would_change_raises():
    root = zy.jit(lambda x: float(x[0]) ** 0.5)
    assert root(X) == pytest.approx(X[0] ** 0.5)
    with pytest.raises(zy.TraceError, match="complex"):
        root(-X)


def handed_over(x):
    return (
        list(map(float, x)),
        list(map(math.exp, x)),
        functools.reduce(max, x),
        list(itertools.accumulate(x, min)),
        list(itertools.starmap(math.hypot, itertools.pairwise(x))),
    )


def defaults(x):
    first = next((i for i in range(4) if x[i] > 2), None)
    largest = max((v for v in x if v > 2), default=None)
    if first is None:
        return largest or x[0]
    return largest * first


def small_forms(x):
    dir = x * 2
    a, b = (x[0], 1), (x[1], 2)
    match x[0]:
        case size if size < 0:
            size = -size
        case other:
            size = 2 * other
    return (
        size,
        bool(a < b),
        sum(w * x[i] for i, w in zip(range(int(x[2])), [1.0, 2.0, 3.0, 4.0], strict=False)) + x[0],
        x[0] if x[1] < 0 and dir[0] > 0 else dir[1],
        max(x[x > 2], default=np.float64(0)),
        sum([x * v for v in x if v > 0], 0 * x),
        int(x[2]) in range(3, 10**15, 3),
    )


@pytest.mark.parametrize("f", [handed_over, defaults, small_forms])
def test_callbacks_defaults_and_small_forms(f):
    agrees(f, (X,), (-X,), (X * 2,), traces=1)


def test_a_function_named_like_an_iterator_gets_a_real_range():
    def pairwise(items):
        return zip(items[:-1], items[1:], strict=True)  # noqa: RUF007

    def f(x, n):
        return sum(x[j] - 2 * x[i] for i, j in pairwise(range(n)))

    agrees(f, (X, 2), (X, 3), (X, 4))


def test_a_python_int_need_not_fit_the_other_path():
    def f(x):
        return x[0] if x[0] < 5 else int(x[1]) * 100

    agrees(f, *([np.array(x, np.uint8)] for x in ([9, 2], [1, 3], [9, 3])), traces=1)


def test_the_built_in_sum_adds_a_short_array_in_order():
    x = np.array([1, 0, 0, 0]) - np.array([0.7, 0.2, -0.4, 0.5])
    assert zy.jit(lambda x: sum(x))(x) == sum(x) == 0
