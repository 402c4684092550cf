import contextlib
import math
import types

import numpy as np
import pytest
from support.agreement import agrees, assert_same, is_left_to_python

import zymase as zy
from zymase.testing import check_grads

pytestmark = pytest.mark.quick_code


X = np.array([1.0, -2.0, 3.0])
PATHS = [(X,), (-X,), (X * 30,), (X * 0.1,)]


def chained(x):
    if x.sum() > 0 and not x[0] > 10:
        y = x * 2
    elif 0 < x[1] <= 2 or x[2] > 1000:
        y = x * x
    else:
        y = np.zeros(3)
    return y if y[0] > 0.5 else -y


def early_returns(x):
    if x[0] < 0:
        x = x.sum()
        return np.full(3, x)
    if x[0] > 0.5:
        if x[2] > 50:
            return x / 2
        y = x + 1
    else:
        y = x * x
    return y * 2


def magnitude(v):
    if v < 0:
        return -v
    return v


def safe_root(x):
    return np.sqrt(x[0]) if x[0] > 0 else 0.0


@pytest.mark.parametrize("f", [chained, early_returns, safe_root])
def test_one_trace_takes_every_path(f):
    compiled = zy.jit(f)
    for (x,) in PATHS:
        np.testing.assert_allclose(compiled(x), f(x), strict=True)
    assert compiled.cache_info().traces == 1
    check_grads(f, (-0.9 * X,), order=1)


class Base:
    __gain = 2

    def apply(self, v):
        if v > 0:
            return v * self.__gain
        return v


class Derived(Base):
    def __init__(self, limit):
        self.limit = limit if limit > 0 else -limit

    def __call__(self, v):
        if v < self.limit:
            v = super().apply(v)
        return v


def test_functions_methods_and_constructors_that_it_calls():
    agrees(lambda x: [magnitude(v) + Derived(x[1])(v) for v in x], *PATHS, traces=1)


def test_branches_write_different_arrays():
    def f(flag, left, right):
        if flag > 0:
            left *= 2
        else:
            right -= 1

    agrees(f, *[(np.array(flag), X, X + 1) for flag in (1, -1)], traces=1)


def test_attributes_items_and_outer_variables_merge():
    def f(x, stats):
        seen = {"big": 0}
        total = 0.0

        def note(v):
            nonlocal total
            if v > 1:
                stats.count += 1
                seen["big"] += 1
                total += 0.5

        for v in x:
            note(v)
        return seen, total

    agrees(f, *[(x, types.SimpleNamespace(count=0)) for (x,) in PATHS], traces=1)


def test_a_python_number_promotes_weakly():
    def f(x):
        k = 2 if x[0] > 0 else 0.5
        y = x[0] if x[0] > 0 else 0
        return x * k, np.ones(1, np.float32) * y

    agrees(f, (X.astype(np.float32),), (-X.astype(np.float32),), traces=1)


def test_the_untaken_side_is_not_evaluated():
    def f(x, i):
        return x[i] if i < len(x) and x[i] > 0 else -x[0]

    agrees(f, *[(X, np.array(i)[()]) for i in (0, 1, 7)], traces=1)


def test_is_and_in():
    def f(x, n):
        positive = bool(x[0] > 0)
        return positive is True, n in (1, 5), n not in range(0, 9, 2), 3.0 in x, x is None

    agrees(f, (X, np.int64(1)), (-X, np.int64(4)), traces=1)


def test_raise_and_assert_happen_at_run_time():
    class Negative(Exception):
        pass

    @zy.jit
    def f(x):
        x += 1
        assert x[2] < 50, "too large"
        if x[0] <= 0:
            raise Negative(f"got {x[0]:.1f}", 7)
        return x

    assert_same(f(X.copy()), X + 1)
    x = -3 * X
    with pytest.raises(Negative) as caught:
        f(x)
    assert caught.value.args == ("got -2.0", 7) and __file__ in caught.value.__notes__[0]
    assert_same(x, -3 * X)
    with pytest.raises(AssertionError, match="too large"):
        f(X * 30)
    assert f.cache_info().traces == 1


def test_builtins_and_math():
    def f(x, n):
        a, b = x[0], x[2]
        extremes = min(a, b), max(a, b, x[1]), max(x), min(v for v in x), max(n, np.int64(3))
        casts = float(a), int(b * 1.7), bool(a), abs(a), round(b / 7), sum(x), sum(n * v for v in x)
        maths = math.sqrt(b), math.exp(a), math.floor(a / 7), math.log(b, 2), math.atan2(a, 2)
        return extremes, casts, maths, any(v > 2 for v in x), all(x > 0), type(a)

    agrees(f, *[(x, np.int64(2)) for (x,) in PATHS], traces=1)


def test_try_with_and_match_keep_their_meaning():
    def f(x, mode):
        with contextlib.nullcontext(2) as k:
            try:
                if x[0] > 0:
                    return x * k
                scale = {"a": 1}[mode]
            except KeyError:
                scale = 3
            finally:
                x[1] = 0
        match mode:
            case "b" if x is not None:
                return x * scale if x[2] > -10 else x
        return -x

    agrees(f, (X, "a"), (-X, "a"))


def differ_in_rank(x):
    y = x if x[0] > 0 else x[None]
    return y


def differ_in_dtype(x):
    y = x.astype(np.float32)
    if x[0] > 0:
        y = x
    return y


def set_on_one_path(x):
    if x[0] > 0:
        y = x
    return y


def swallowed(x):
    if x[0] > 0:
        y = x
    try:
        return y
    except Exception:
        return -x


def list_changed(x):
    kept = []
    if x[0] > 0:
        kept.append(len)
    return kept


def none_on_one_path(x):
    if x[0] > 0:
        return x


def write_sees_aliasing(x):
    y = x
    if x[0] > 0:
        y = x * 2
    y += 1


def object_changed_later(x):
    a, b = types.SimpleNamespace(n=0), types.SimpleNamespace(n=0)
    chosen = a if x[0] > 0 else b
    chosen.n += 1
    return a.n


def caught_raise(x):
    try:
        if x[0] > 0:
            raise KeyError
    except KeyError:
        return x
    return -x


def iterator_advanced(x):
    numbers = iter(range(5))
    if x[0] > 0:
        next(numbers)
    return next(numbers)


@pytest.mark.parametrize(
    ("f", "words"),
    [(caught_raise, "no `except` can catch it"), (iterator_advanced, "`numbers` is an iterator")],
)
def test_what_only_python_can_do_is_refused_under_vmap(f, words):
    agrees(f, (X,), (-X,))
    with pytest.raises(zy.TraceError, match=words):
        zy.vmap(f)(np.stack([X, -X]))


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (differ_in_rank, r"float64\[3\] on one path and float64\[1, 3\] on another"),
        (differ_in_dtype, r"`y` is float64\[3\] on one path and float32\[3\]"),
        (set_on_one_path, "`y` is set on one path only"),
        (swallowed, "`y` is set on one path only"),
        (list_changed, "the list `kept` is changed under a traced condition"),
        (none_on_one_path, "the return value.*None"),
        (write_sees_aliasing, "`y` shares memory"),
        (object_changed_later, "different object on each path"),
    ],
)
def test_what_cannot_be_merged_is_left_to_python(f, words):
    assert __file__ in str(is_left_to_python(f, (X,), (-X,), (X * 2,), because=words))


def test_a_disagreement_that_nothing_reads_is_fine():
    def f(x):
        y = x
        if x[0] > 0:
            scratch = x[:2] * 2
            y = x * scratch.sum()
        else:
            scratch = "other"
        return y + 1

    agrees(f, *PATHS, traces=1)


def test_traced_bools_against_the_two_that_exist():
    def f(x):
        match bool(x[0] > 0), (int(x[1] > 0), x[2] > 0):
            case True, (0 | 2, _):
                x = x + 1
            case (False, _) | (_, (1, True)):
                x = x * 2
        return x * ((x[0] > 0) is np.True_)

    agrees(f, (X,), (-X,), (abs(X),), traces=1)


def test_what_identity_cannot_tell_of_a_traced_value_raises():
    def matched(flags):
        match flags:
            case [True, *_]:
                return 1
        return 0

    agrees(lambda x, flag: x * matched([flag]), (X, True), (X, False), (X, 1))
    is_left_to_python(lambda x: matched([bool(x[0] > 0)]), (X,), (-X,), because="Python bool")
    with pytest.raises(zy.TraceError, match=r"np\.isnan"):
        zy.jit(lambda x: (np.nan if x[0] > 0 else 1.0) is np.nan)(X)
