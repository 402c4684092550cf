"""A number has the class that the path taken gave it, and later code acts on that class."""

import itertools
import math

import numpy as np
import pytest
from support.agreement import agrees, central_differences

import zymase as zy

pytestmark = [
    pytest.mark.quick_code,
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::zymase.HostCallWarning"),
]
YES, NO = np.array(True), np.array(False)
PAIRS = [
    (np.uint8(200), 100),
    (np.float32(0.3), 0.1),
    (np.float64(2.5), 2**53 + 1),
    (np.int32(7), np.float32(1.5)),
    (np.True_, False),
    (3, 0.5),
]


def numbers(n):
    results = n, n * 3, 2 + n, n / 4, n // 2, n * n > 4, abs(n), n + np.float32(1), divmod(n, 2)
    return results, float(n), int(n), bool(n), np.sqrt(n), math.floor(n), max(n, 1), n is True


def classes(n):
    return isinstance(n, float), isinstance(n, np.generic), hasattr(n, "dtype"), repr(n)


def written(n):
    a, b = np.ones(2, np.float32), np.zeros(2)
    a *= n
    b[0] = n
    return a, b + n, np.where(b > 0, n, b), np.sum([n] * 3), np.array([n, 1], float)


def arrays(n):
    return np.ones(2, np.float32) * n, np.array([n, n]), np.full(2, n), type(n).__name__


def raising(n):
    return n & 1, np.ones(2, np.uint8) + n


@pytest.mark.parametrize("use", [numbers, classes, written, arrays, raising])
@pytest.mark.parametrize(("a", "b"), PAIRS, ids=repr)
def test_code_after_a_branch(a, b, use):
    b = 5 if use is numbers and b == 2**53 + 1 else b
    agrees(lambda c: use(a if c else b), [YES], [NO], [YES], [NO])


def test_a_count_passes_the_range_of_a_byte():
    def count(image):
        n = 0
        for v in image:
            n += v if v > 200 else 1
        return n

    ones = np.ones(300, np.uint8)
    agrees(count, [ones], [ones * 201], [np.append(ones[1:], np.uint8(255))], traces=1)


def test_the_extreme_of_two_keeps_its_class():
    def f(image):
        return max(image[0], 100) * 3, min(300, image[0]), max(image[0], 5.5, image[1])

    agrees(f, *([np.array([v, 1], np.uint8)] for v in (5, 100, 200)), traces=1)


def test_an_int_that_becomes_a_float_in_the_last_step():
    def generate(x):
        s = 12345
        for i in range(len(x)):
            s = s * 48271 * 1000003 % 2147483647
            if i == len(x) - 1:
                s /= 2147483647
            x[i] += s
        return s

    agrees(generate, [np.zeros(200)])


def test_a_loop_that_may_not_run():
    def total(x, n):
        s, t = 0, np.float32(1)
        for i in range(n):
            s, t = s + x[i], t * 0.1 + x[i]
        return s, t

    agrees(total, *([np.arange(4.0), np.array(n)] for n in (0, 1, 3)), traces=1)


def test_an_array_that_has_another_dtype_in_the_first_step():
    def march(x, n):
        t, total = 0, 0.0
        while t < n:
            total += (x * t + 200).sum()
            t += 0.5
        return total

    agrees(march, [np.array([100, 7], np.uint8), np.array(2.0)])


def test_a_dtype_that_later_calls_settle_costs_no_trace():
    def f(x, n):
        total, counts = np.zeros(2), np.array([200, 9], np.uint8)
        for i in range(n):
            part = counts * max(x[i], 2)
            if x[i] < 3:
                part = part + 100
            total += part
            total[0] += np.array([max(x[i], 2), 1]).sum() + part[1]
        return total

    x = np.random.default_rng(0).uniform(0, 4, 50)
    agrees(f, [x, np.array(50)], [x + 4, np.array(50)], [x - 4, np.array(3)], traces=1)


def test_an_array_in_doubt_is_written_and_viewed():
    def f(x):
        a = np.array([200, 9], np.uint8) * max(x[0], 2)
        b = a if x[1] > 0 else a + a
        view = b[::-1]
        b += 100
        view[0] = 1.5
        return b, view * 0.5

    agrees(f, *([np.array(x, float)] for x in ([3, 1], [1, 1], [1, -1], [3, -1])))


def test_handlers_and_patterns_see_the_class():
    def f(x):
        n = max(x[0], 1)
        try:
            item = [10, 20][n]
        except TypeError:
            item = -1
        match n:
            case int():
                return item, 1
        return item, n.__class__.__name__

    agrees(f, *([np.array([v])] for v in (2.0, 0.0, 2.0)))


def test_lists():
    def f(i, x):
        items = [1, 2.5, x[0], 2**60 + 1]
        return items[i] * 2, sorted([x[0], 2, 0.5])

    agrees(f, *([np.array(i), np.array([i], np.float32)] for i in range(4)), traces=1)


def test_a_list_of_many_mixed_numbers():
    def f(x):
        clipped = [max(v, 0) for v in x]
        return np.sum(clipped), np.array(clipped)

    x = np.linspace(-1, 1, 7)
    agrees(f, [x], [x - 2], [x])


def test_a_rolled_list_of_mixed_numbers():
    def f(x):
        return np.array([max(v, 0) for v in x]), np.array([[v if v > 0 else 0.1] for v in x])

    x = np.linspace(-1, 1, 500, dtype=np.float32)
    agrees(f, [x], [x - 2], [x + 2])


def test_a_slice_from_a_mixed_start_has_a_fixed_length():
    def f(x, k):
        start = max(k[0], 0)
        return x[start : start + 2]

    agrees(f, *([np.arange(5.0), np.array([k])] for k in (-1, 2)), traces=1)


def test_only_the_class_taken_raises():
    def f(c, d, x):
        return (x[0] if c else 1.0) / (x[1] if d else 0.0)

    agrees(f, *((c, d, np.array([1.0, 0.0])) for c, d in itertools.product((YES, NO), repeat=2)))


def test_a_tag_that_nothing_needs_is_not_computed():
    def kernel(zero):
        def f(x, out):
            for i in range(len(x)):
                s = zero
                for j in range(i):
                    if x[j] > 0:
                        s += x[j] * max(x[i], zero)
                out[i] = s

        return str(zy.jit(f).lower(np.ones(100), np.ones(100))).count("\n")

    assert kernel(0.0) == kernel(np.float64(0))


def test_derivatives():
    def f(x):
        s = 0
        for i in range(len(x)):
            if x[i] > 0:
                s = s * 2 + max(x[i] - 1, 0) ** 2 + min(1, x[i]) * s
        return s * s / 3

    for x in np.array([1.5, -1, 0.5, 2]), -np.ones(4):
        np.testing.assert_allclose(zy.grad(f)(x), central_differences(f, x), rtol=1e-6)
