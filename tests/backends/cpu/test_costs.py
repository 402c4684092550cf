"""Short work stays on the caller's thread, and long work leaves it."""

import math

import numpy as np
import pytest

import zymase as zy
from zymase import backends
from zymase.backends.cpu.costs import duration
from zymase.runtime import native
from zymase.runtime.executable import JAXLIB_VERSION

pytestmark = pytest.mark.cpu_only


def smooth(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
    return u


def settle(u):
    while u.max() > 1:
        u = u / 2
    return u


def estimate(f, *args):
    function = zy.compile(f).lower(*args)._function
    return duration(backends.lower(function, backends.Target("cpu", (0, 10, 2))).body)


def test_an_estimate_follows_the_count_of_a_loop():
    short, long = (estimate(smooth, np.ones(1000), steps) for steps in (1000, 100_000))
    assert long / short == pytest.approx(100, rel=0.05)
    assert estimate(settle, np.ones(3)) == math.inf


@pytest.mark.skipif(JAXLIB_VERSION >= (0, 11), reason="it would wait for earlier calls")
def test_a_short_call_has_run_when_it_returns():
    f, x = zy.compile(lambda x: np.tanh(x @ x).sum(0)), zy.to_device(np.eye(64), "cpu")
    x.block_until_ready()
    assert all(f(x)._storage.buffer().is_ready() for _ in range(200))


def test_a_short_call_does_not_wait_for_a_long_one():
    long, short = zy.compile(lambda a: a @ a @ a @ a), zy.compile(lambda a: a[0].sum())
    a = zy.to_device(np.eye(1500), "cpu")
    short(a)
    total = short(long(a))
    assert not total._storage.buffer().is_ready()
    assert float(total) == 1


@pytest.mark.skipif(native.host_processor().cores < 2, reason="needs two cores")
@pytest.mark.parametrize(("size", "is_shared"), [(1000, False), (4_000_000, True)])
def test_only_a_long_pass_is_shared_between_threads(size, is_shared):
    compiled = zy.compile(lambda u: smooth(u, 100), device="cpu")
    compiled.precompile(np.ones(size))
    assert ("zymase_parallel" in compiled._specializations[0].program.kernels.text) == is_shared


def test_a_small_call_does_not_wait_for_its_argument():
    def add(total, x, scale):
        total += x * scale
        return -total

    long, short = zy.compile(lambda a: (a @ a @ a @ a).max()), zy.compile(add)
    a, total = zy.to_device((np.eye(1500), np.zeros(2)), "cpu")
    for _ in range(2):
        first = short(total, long(a).block_until_ready(), 2.0)
        second = short(total, long(a), 3.0)
    assert short._specializations[0].program.is_direct
    assert not second._storage.buffer().is_ready()
    assert [x.tolist() for x in (first, second, total)] == [[-7, -7], [-10, -10], [10, 10]]
