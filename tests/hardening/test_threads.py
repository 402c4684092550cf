import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import zymase as zy
from zymase import tracing
from zymase.jitting.capture import threads

X = np.array([0.5, 1.0, 2.0])


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_threads_that_share_data_trace_call_and_run_plain_code(frequent_switches):
    shared = {"host": X.copy(), "device": zy.to_device(X)}
    double = zy.jit(lambda x: 2 * x)

    def loss(x):
        y = np.zeros(3)
        while y.sum() < 5:
            y += x.sum() * shared["host"] + shared["device"]
        return y.sum()

    gradient = zy.grad(loss)

    def work(n):
        for _ in range(3):
            np.testing.assert_allclose(gradient(np.ones(n)), X.sum())
            np.testing.assert_array_equal(double(shared["host"]), 2 * X)
            np.testing.assert_array_equal(double(shared["device"]) - shared["device"], X)
            assert type(np.zeros(n)) is np.ndarray
        module = zy.Module.parse(str(zy.jit(np.cumsum).lower(np.ones(n))))
        return module(np.ones(n))[-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 5))) == [1, 2, 3, 4]
    assert gradient.cache_info().traces == 4
    assert (type(shared["host"]), type(shared["device"])) == (np.ndarray, zy.DeviceArray)


def during_a_trace(read, other):
    """What `other` gives in another thread, while this one traces a call of `read`."""
    started, finished = threading.Event(), threading.Event()

    def meanwhile():
        started.wait()
        try:
            return other()
        finally:
            finished.set()

    def pause():
        """An effect would wait for the run. A replacement is called while tracing."""

    def let_the_other_run():
        started.set()
        finished.wait()

    tracing.register(pause, replacement=let_the_other_run)

    def traced():
        pause()
        return read()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(meanwhile)
        zy.jit(traced)()
        return future.result()


def test_another_thread_uses_what_a_trace_has_borrowed():
    data, rng = zy.to_device(X), np.random.default_rng(0)
    assert data.sum() == 3.5  # Compiled now, so that the other thread needs no trace.
    found = during_a_trace(
        lambda: data * rng.normal(), lambda: (float(data.sum()), np.asarray(data)[1], rng.random())
    )
    assert found == (3.5, 1, np.random.default_rng(0).random())


def test_a_trace_that_waits_for_another_gives_an_error_and_not_a_hang(monkeypatch):
    monkeypatch.setattr(threads, "_SECONDS_UNTIL_DEADLOCK", 0.05)
    with pytest.raises(zy.TraceError, match="waits for this thread"):
        during_a_trace(lambda: X * 2, lambda: zy.jit(np.sin)(1.0))
