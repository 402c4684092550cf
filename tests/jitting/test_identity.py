"""Which values count as the same, and which objects two calls may share."""

import array
import dataclasses
import datetime as dt
import functools
import itertools
import pathlib
import random
import sys
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from support.agreement import assert_same

import zymase as zy

pytestmark = pytest.mark.quick_code

X = np.array([1.0, 2.5])
NOON = dt.datetime(2020, 1, 1, 12, tzinfo=dt.UTC)


def zone(hours, *name):
    return dt.timezone(dt.timedelta(hours=hours), *name)


@dataclasses.dataclass(frozen=True)
class Label:
    value: object


class Caseless(str):
    def __hash__(self):
        return hash(self.lower())

    def __eq__(self, other):
        return self.lower() == other.lower()


@pytest.mark.parametrize(
    ("first", "second", "read"),
    [
        (NOON, NOON.astimezone(zone(5)), lambda t: t.hour),
        (NOON, NOON.replace(fold=1), lambda t: t.fold),
        (zone(1, "a"), zone(1, "bc"), lambda z: len(z.tzname(None))),
        ({NOON: 0}, {NOON.astimezone(zone(5)): 0}, lambda d: min(d).hour),
        ({Label(1): 0}, {Label(1.0): 0}, lambda d: len(repr(*d))),
        (frozenset([NOON]), frozenset([NOON.astimezone(zone(5))]), lambda s: min(s).hour),
        (Decimal("1.0"), Decimal("1.00"), lambda d: d.as_tuple().exponent),
        (pathlib.PureWindowsPath("a"), pathlib.PureWindowsPath("A"), lambda p: ord(p.name)),
        ({Caseless("a"): 0}, {Caseless("A"): 0}, lambda d: ord(*d)),
        (array.array("b", [1]), array.array("d", [1]), lambda a: a.itemsize),
        (range(0), range(2, 2), lambda r: r.start),
    ],
)
def test_equal_values_that_differ(first, second, read):
    compiled = zy.jit(lambda x, value: x * read(value))
    assert first == second and read(first) != read(second)
    for value in (first, second, first):
        assert_same(compiled(X, value), X * read(value))


def test_a_value_that_is_made_anew_needs_no_new_trace():
    def values():
        text = "".join(["a", "b"])
        moment = dt.datetime(2020, 1, 1, tzinfo=zone(2))
        dtypes = np.dtype(">f4"), np.dtype([("a", "f4")]), np.dtype("M8[s]")
        numbers = Fraction(1, 3), Decimal("1.5"), uuid.UUID(int=3), slice(1, 2), range(3)
        return text, pathlib.Path(text), moment, dtypes, numbers, {(1, text): 0, Label(text): 1}

    compiled = zy.jit(lambda x, _: x + 1)
    for _ in range(3):
        compiled(X, values())
    assert compiled.cache_info().traces == 1


def counter(x):
    count = 0

    def step():
        nonlocal count
        count += 1

    def read(log=[]):  # noqa: B006
        log.append(count)
        return x * sum(log)

    return step, read


def use_counter(pair):
    pair[0]()
    return pair[1]()


def doubled(matrix):
    matrix.data *= 2
    return matrix.toarray()


def grown(items):
    items.append(1)
    return list(items)


MADE = {
    "closures": (counter, use_counter),
    "sparse": (lambda x: scipy.sparse.eye(2), doubled),
    "polynomial": (lambda x: np.poly1d([1.0, 2.0]), lambda p: p.coeffs.__imul__(2).copy()),
    "iterator": (lambda x: iter([1, x * 2]), list),
    "lazy map": (lambda x: map(abs, [-1, 2]), list),
    "count": (lambda x: itertools.count(3), next),
    "generator": (lambda x: (i for i in range(3)), list),
    "bytearray": (lambda x: bytearray(b"ab"), grown),
    "array": (lambda x: array.array("i", [4]), grown),
    "set": (lambda x: {1, 2}, set.pop),
    "bound method": (lambda x: [1, 2, 3].pop, lambda pop: pop()),
    "partial": (lambda x: functools.partial(next, iter([1, 2])), lambda f: f()),
    "random": (lambda x: random.Random(0), lambda r: r.random()),
    "numpy's random": (lambda x: np.random.default_rng(0), lambda r: r.random()),
}


class Box:
    item = None


@pytest.mark.parametrize("name", MADE)
def test_each_call_makes_its_own(name):
    make, use = MADE[name]

    def f(x, box):
        box.item = make(x)
        return make(x)

    compiled = zy.jit(f)
    for x in (X, X + 1, X + 2):
        box = Box()
        returned = compiled(x, box)
        assert_same([use(returned), use(box.item)], [use(make(x)), use(make(x))])
    cannot_be_copied = ["generator", *["count"] * (sys.version_info >= (3, 14))]
    assert compiled.cache_info().traces == (3 if name in cannot_be_copied else 1)


def test_what_was_there_before_the_call_stays_shared():
    def maker(scale):
        def set_scale(value):
            nonlocal scale
            scale = value

        return (lambda: lambda: scale), set_scale

    marker = object()
    compiled = zy.jit(lambda make, given: (make(), marker, given, dataclasses.MISSING, np.add))
    for value in ("b", "c"):
        (make, set_scale), buffer = maker("a"), bytearray(2)
        read, *others = compiled(make, buffer)
        set_scale(value)
        assert read() == value
        assert list(map(id, others)) == list(map(id, (marker, buffer, dataclasses.MISSING, np.add)))


def test_a_returned_distribution_draws_from_the_global_generator():
    compiled = zy.jit(lambda: scipy.stats.norm(1.0))
    assert compiled().random_state is scipy.stats.norm(1.0).random_state


def test_a_librarys_object_holds_no_device_arrays():
    matrix = zy.jit(lambda x: scipy.sparse.eye(2))(zy.to_device(X))
    assert_same(matrix.data, scipy.sparse.eye(2).data)
