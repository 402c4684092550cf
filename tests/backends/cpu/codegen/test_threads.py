"""Worker threads, callers' threads, forks, and what a failed call leaves behind."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from support import processors

import zymase as zy
from zymase.backends.cpu.codegen.llvm.kernel import Writer

pytestmark = processors.MARKS


def sums(x, w, k):
    h = np.tanh(x @ w)
    return h.sum(), h.sum(0), x.T @ h, np.bincount(k, h[:, 0], 7)[:7], np.cumsum(h, 0)[-1]


def operands(seed):
    rng = np.random.default_rng(seed)
    return *(rng.normal(size=(n, 33)) for n in (4099, 33)), rng.integers(0, 7, 4099)


@pytest.mark.parametrize("cores", [2, 3, 8])
def test_results_depend_on_neither_timing_nor_other_callers(cores):
    with processors.generating(cores=cores):
        f, inputs = zy.compile(lambda *xs: sums(*xs)), [*map(operands, range(4))]
        firsts = [f(*args) for args in inputs]
    for found, expected in zip(firsts[0], sums(*inputs[0]), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal([*pool.map(lambda args: f(*args), inputs * 8)], firsts * 8)


def test_a_fork_never_hangs_or_gives_a_wrong_result():
    """A child may refuse, since XLA's threads are gone. One forked before any call must work."""
    code = """if True:
        import os, signal, numpy as np, zymase as zy
        from zymase.runtime import native
        four = native.host_processor()._replace(cores=4)
        native.host_processor = native.compiler.host_processor = lambda: four
        f, x = zy.compile(lambda x: (x * x).sum(0)), np.ones((999, 999))
        for _ in range(2):
            if not os.fork():
                signal.alarm(60)
                try:
                    print(set(f(x).tolist()), flush=True)
                except zy.Error as error:
                    print("spawn" in str(error) and "refused", flush=True)
                os._exit(0)
            assert os.wait()[1] == 0 and (f(x) == 999).all()
    """
    child = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=200
    )
    assert child.returncode == 0, child.stderr
    assert child.stdout.split() in (["{999.0}", "{999.0}"], ["{999.0}", "refused"])


@pytest.mark.parametrize("put", [lambda x: x, zy.to_device], ids=["host", "device"])
@pytest.mark.parametrize("sorts", [False, True])
def test_a_failed_call_changes_no_argument(put, sorts):
    @zy.compile
    def f(a, b, k):
        a += 1
        b[:] = np.sort(b) if sorts else b * 2
        for i in range(len(k)):
            a[k[i]] += b[i]
        b[0] = a[k[0] * 30]

    for k in [1, 2, 200, 3], [9, 2, 3, 4]:
        a, b = put(np.arange(200.0)), put(-np.arange(200.0))
        with pytest.raises(IndexError):
            f(a, b, np.array(k))
        np.testing.assert_array_equal([np.asarray(a), np.asarray(b)], np.arange(200) * [[1], [-1]])


@pytest.mark.parametrize("cores", [2, 3, 8])
def test_a_parallel_loop_reports_the_error_that_python_meets_first(cores):
    def f(out, x, k):
        for i in range(len(out)):
            out[i] = np.sin(x[k[i]] + i)

    shared = mock.patch.object(
        Writer, "_shared_loop", autospec=True, side_effect=Writer._shared_loop
    )
    out, x, compiled = np.zeros((997, 99)), np.ones((5, 99)), zy.compile(f)
    with processors.generating(cores=cores), shared as spy:
        for first in 0, 331, 498, 996:
            k = np.where(np.arange(997) < first, 1, np.arange(997) + 10)
            with pytest.raises(IndexError, match=f"index {first + 10} is out"):
                compiled(out, x, k)
    assert spy.called
    assert not out.any()
