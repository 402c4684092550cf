"""A traced Python number computes as Python does, to the bit, and raises where Python does."""

import itertools
import math
import operator

import numpy as np
import pytest
from support.agreement import agrees

import zymase as zy

pytestmark = pytest.mark.quick_code

EDGES = [0, 1, -1, 2, -3, 62, 63, 2**31, 2**53 + 1, 2**62, 2**62 + 511, 2**63 - 1, -(2**63)]


def outcome(function, *args):
    try:
        return repr(function(*args))
    except (ArithmeticError, ValueError) as error:
        return type(error)


def assert_exact(function, *calls):
    compiled = zy.jit(function)
    for args in calls:
        arrays = list(map(np.array, args))
        assert outcome(compiled, *arrays) == outcome(function, *arrays), args


def within_64_bits(n):
    if type(n) is int and not -(2**63) <= n < 2**63:
        raise OverflowError
    return n


@pytest.mark.parametrize(
    "operation",
    [
        *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod),
        *(operator.truediv, operator.rshift),
        lambda a, b: divmod(a, b)[0],
        lambda a, b: a << (b % 67 - 1),
        lambda a, b: a ** (b % 66),
        lambda a, b: -a,
        lambda a, b: abs(a),
        lambda a, b: a + 1,
        lambda a, b: a - 1,
        lambda a, b: -2 - a,
        lambda a, b: a / 2**64,
        lambda a, b: (a >> 1 & 2**62 - 1) % 2**63,
        lambda a, b: a < 10**30,
        lambda a, b: round(a >> 1, -1),
        lambda a, b: a.bit_length(),
    ],
)
def test_ints_at_the_edges(operation):
    compiled = zy.jit(lambda a, b: operation(int(a), int(b)))
    for a, b in itertools.product(EDGES, EDGES):
        expected = outcome(lambda a, b: within_64_bits(operation(a, b)), a, b)
        assert outcome(compiled, np.array(a), np.array(b)) == expected, (a, b)


def test_large_ints_are_divided_with_one_rounding():
    rng = np.random.default_rng(0)
    pairs = rng.integers(-(2**63), 2**63, (300, 2)) >> rng.integers(0, 40, (300, 2))
    assert_exact(lambda a, b: (int(a) / int(b), int(a) / 1000003), *pairs)


def test_ints_and_floats_are_compared_exactly():
    def compare(a, b):
        n, x = int(a), float(b)
        return n < x, n <= x, n == x, x != n, x < n, x <= n, n > 2.0**53, x < 2**53 + 1

    floats = [*map(float, EDGES), math.nan, math.inf, -math.inf, 0.5]
    assert_exact(compare, *itertools.product(EDGES, floats))


@pytest.mark.parametrize("digits", [0, 1, 2, 7, 15, 22, -1, -3])
def test_round_is_correctly_rounded(digits):
    rng = np.random.default_rng(0)
    halves = (rng.integers(-(10**6), 10**6, 200) + 0.5) / 10.0**digits
    spread = rng.normal(size=200) * 10.0 ** rng.uniform(10 - digits, 18 - digits, 200)
    odd = [0.35, 2.675, 0.125, 2.5, -0.0, -1e-30, 1e300, math.nan, math.inf]
    assert_exact(lambda a: round(float(a), digits), *([x] for x in (*halves, *spread, *odd)))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: float(a) ** 2,
        lambda a: float(a) ** -1,
        lambda a: 10.0 ** float(a),
        lambda a: round(float(a) % 1e9),
        lambda a: math.floor(float(a) % 1e9),
    ],
)
def test_floats_raise(function):
    assert_exact(function, [0.0], [2.0], [1e200], [math.inf], [math.nan])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64])
@pytest.mark.parametrize("kind", [int, float, np.int64, np.float64])
def test_a_number_is_stored_as_numpy_stores_it(kind, dtype):
    def element(a, x):
        a[0] = kind(x)

    def listed(a, x):
        return np.array([kind(x)], dtype)

    values = [3, 300, -1]
    if kind is float or (kind is np.float64 and dtype is not np.uint8):
        values = [3.5, -0.5, 255.5, 256.0, math.nan, math.inf]
    for function in (element, listed):
        agrees(function, *((np.zeros(2, dtype), np.array(x)) for x in values))


def test_a_rolled_counter_overflows_a_byte():
    def count(a):
        for i in range(1000):
            a[0] = i
            a[1] += 1

    agrees(count, [np.zeros(2, np.uint8)])


def test_a_rolled_counter_is_rounded_by_pythons_rule():
    def table(x):
        for i in range(1000):
            x[i] += round(i * 0.05, 1)
        return x

    assert zy.jit(table)(np.zeros(1000)).tolist() == table(np.zeros(1000)).tolist()
