"""Arrays whose lengths depend on values."""

import numpy as np
import pytest
from support.agreement import agrees, assert_same, central_differences

import zymase as zy

pytestmark = pytest.mark.quick_code
X = np.array([0.9, -1.4, 2.3, 0.2, -0.6, 1.7, 3.1])
CALLS = [(X,), (-X,), (-abs(X),), (X - 3,)]


def shrinks(x):
    while x.size and x.max() > 0.5:
        x = x[x > x.min()] * 0.7
    return x


def grows(x):
    path = x[:1]
    while abs(path[-1]) > 0.01:
        path = np.append(path, path[-1] / 2)
    return path


def halves(x):
    while len(x) > 1 and x[0] < 5:
        x = x[::2] + x[-1]
    return x


def writes_a_selection(x):
    kept = x[x > 0]
    kept[1:] += kept[:-1]
    x[: len(kept)] = kept
    return kept, kept[::-1]


PROGRAMS = [
    lambda x: x[x > 0],
    lambda x: x if x[0] > 0 else x[:2],
    lambda x: np.arange(0, x[2], 0.5),
    lambda x: np.linspace(0, x[0], np.sum(x > 0)),
    lambda x: np.zeros((np.sum(x > 0), 2)) + x[0],
    lambda x: np.repeat(x, (abs(x) * 2).astype(int)),
    lambda x: np.bincount(abs(x).astype(int), x),
    lambda x: np.trim_zeros(np.maximum(x, 0)),
    lambda x: np.unique(x[x > 0]),
    lambda x: x[x > 0].sum() / (1 + len(x[x > 0])),
    shrinks,
    grows,
    halves,
]


@pytest.mark.parametrize("f", [*PROGRAMS, writes_a_selection])
def test_one_trace_serves_every_length(f):
    agrees(f, *CALLS, traces=1)


@pytest.mark.parametrize("f", PROGRAMS)
def test_derivatives_of_both_modes(f):
    def total(x):
        return np.sum(np.sin(f(x)))

    both = zy.jit(lambda x: (zy.grad(total)(x), zy.jacobian(total, mode="forward")(x)))
    for (x,) in CALLS:
        for slope in both(x):
            np.testing.assert_allclose(slope, central_differences(total, x), 1e-5, 1e-7)


def test_weighted_counts_of_nothing_are_integers():
    agrees(lambda x: np.bincount(x[x > 0].astype(int), x[x > 0]), (np.ones(3),), (-np.ones(3),))


def test_a_list_and_an_array_may_both_grow():
    def f(x):
        halves, grown = [x.sum()], x[:1]
        while halves[-1] > 0.3:
            halves.append(halves[-1] / 2)
        while len(grown) < x.sum():
            grown = np.append(grown, np.cos(grown.sum()))
        return np.array(halves), grown

    agrees(f, (np.ones(3),), (np.full(3, 2.0),), traces=1)


def test_second_derivatives():
    hessian = zy.hessian(lambda x: np.sum(np.log(x[x > 0])) + np.sum(np.unique(x) ** 3))(X)
    assert_same(hessian, np.diag(6 * X - (X > 0) / X**2))


def test_each_lane_of_a_vmap_has_its_own_length():
    def f(x):
        return np.cumsum(np.unique(x[x > 0])).sum() / (1 + len(shrinks(x)))

    rows = np.stack([x for (x,) in CALLS])
    assert_same(zy.vmap(f)(rows), np.array([f(row) for row in rows]))
    with pytest.raises(zy.TraceError, match="vmap"):
        zy.vmap(lambda x: x[x > 0])(rows)


@pytest.mark.parametrize(
    "f", [lambda x: x[x > 0] + x[x < 0], lambda x: x[x > 0].max(), lambda x: x[x > 0][3]]
)
def test_errors_and_broadcasts_are_numpys(f):
    agrees(f, *CALLS, (np.array([1.0, -1, 2, -2, 3, -3, 0]),))


def test_an_exact_length_is_learned():
    compiled = agrees(lambda x: np.fft.fft(x[x > -1]), (X,), (-X,))
    traces = compiled.cache_info().traces
    compiled(X * 1.01), compiled(-X * 1.01)
    assert compiled.cache_info().traces == traces


def test_a_capacity_grows_geometrically():
    calls = [(np.array([n]),) for n in range(0, 100_000, 2500)]
    assert agrees(lambda n: np.arange(n[0]) * 2, *calls).cache_info().traces < 10


def test_a_size_beyond_the_memory_changes_nothing():
    def f(x):
        x[1] += 1
        return np.ones(int(x[0]))

    compiled = zy.jit(f)
    for x in np.array([1e15, 0]), zy.to_device(np.array([1e15, 0])):
        with pytest.raises(MemoryError):
            compiled(x)
        assert x[1] == 0
    assert_same(compiled(np.array([3.0, 0])), np.ones(3))
