"""What a call copies and shares, what interrupts it, and what `.explain()` says of it."""

import gc
import pickle
import re
import signal
import sys
import weakref
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from support.agreement import assert_same
from support.ir.lowering import xla_alone

import zymase as zy
from zymase import runtime

LARGE = 2**14


def placed_at(offset, values):
    """A copy whose address is `offset` past a multiple of 64."""
    memory = np.empty(values.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    array = memory[start : start + values.nbytes].view(values.dtype)
    array[:] = values
    return array


def addresses_in(compiled, *args):
    """The result of a call, and where the program's arguments and results were."""
    compiled.precompile(*args)
    program, seen = compiled._specializations[0].program, []

    def noting(buffers):
        seen.append(
            [x.ctypes.data if program.is_direct else x.unsafe_buffer_pointer() for x in buffers]
        )
        return buffers

    execute, collect = program._execute, program._collect
    with (
        mock.patch.object(program, "_execute", lambda args: execute(noting(args))),
        mock.patch.object(program, "_collect", lambda running: noting(collect(running))),
    ):
        return compiled(*args), *seen


@pytest.mark.cpu_only
def test_large_numpy_arrays_go_in_and_out_without_a_copy():
    x, f = placed_at(0, np.arange(LARGE, dtype=float)), zy.jit(lambda x: x * 2)
    for _ in range(2):
        y, (argument,), (result,) = addresses_in(f, x)
        assert (argument, result) == (x.ctypes.data, y.ctypes.data)
        assert_same(y, x * 2)
        x = y


def test_a_call_that_does_not_wait_copies_its_numpy_arguments():
    x, zeros = placed_at(0, np.ones(LARGE)), zy.to_device(np.zeros(LARGE))
    y, arguments, _ = addresses_in(zy.jit(lambda x, z: x + z), x, zeros)
    assert x.ctypes.data not in arguments
    x[:] = 5
    assert_same(zy.to_host(y), np.ones(LARGE))


def test_a_callback_that_writes_an_argument_does_not_change_what_was_read():
    x = placed_at(0, np.ones(LARGE))
    spoil = x.data.cast("B")

    def overwrite():
        spoil[:] = bytes(len(spoil))
        return np.float64(0)

    assert zy.jit(lambda a: (a + zy.callback(overwrite, np.float64(0))).sum())(x) == LARGE


@pytest.mark.parametrize("dtype", [np.float64, bool, np.complex64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("offset", [0, 16])
def test_large_results_are_writable_and_share_nothing(dtype, offset):
    x = placed_at(offset, (np.arange(4 * LARGE) % 3).astype(dtype))
    before = x.copy()
    f = zy.jit(lambda x: (x.copy(), x.copy(), np.ones_like(x), np.ones_like(x)))
    for _ in range(2):
        results = f(x)
        gc.collect()
        for result, expected in zip(results, [before] * 2 + [np.ones_like(x)] * 2, strict=True):
            assert type(result) is np.ndarray
            np.testing.assert_array_equal(result, expected, strict=True)
            result[:] = 0
    np.testing.assert_array_equal(x, before)


def test_a_written_result_that_overlaps_another_argument_is_noticed():
    @zy.jit
    def f(a, b):
        a += 1
        return b.sum()

    make = zy.jit(lambda x: x * 0)
    a, b = make(np.ones(LARGE)), make(np.ones(LARGE))
    assert [f(a[1:], b[1:]), f(b[1:], b[:-1])] == [0, LARGE - 2]


def test_a_call_keeps_no_argument_alive():
    x = placed_at(0, np.ones(LARGE))
    watcher, f = weakref.ref(x), zy.jit(np.sum)
    assert f(x) == f(x) == LARGE
    del x
    gc.collect()
    assert watcher() is None


@pytest.mark.parametrize("count", [2, 10])
def test_device_arrays_that_become_one_or_overlap_are_noticed(count):
    @zy.jit
    def f(arrays):
        arrays[0] += 1
        return arrays[-1].sum()

    arrays = [zy.to_device(np.zeros(3)) for _ in range(count)]
    lasts = [arrays[-1], arrays[0], arrays[0][:], arrays[-1]]
    assert [float(f([*arrays[:-1], last])) for last in lasts] == [0, 6, 9, 0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # In a gc callback.
@pytest.mark.parametrize(("checked", "on_mesh"), [(False, False), (True, False), (False, True)])
def test_ctrl_c_loses_no_array_and_splits_no_update(checked, on_mesh):
    @zy.jit
    def step(state, i):
        for array in state:
            array += 1
        return state[0][i] if checked else None

    def interrupt(number, frame):
        raise KeyboardInterrupt

    device = zy.Mesh({"all": -1}) if on_mesh else None
    state, i = zy.to_device([np.zeros(3) for _ in range(20)], device), np.int64(1)
    step(state, i)
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        for attempt in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + 7e-6 * attempt)
                for _ in range(1000):
                    step(state, i)
            except KeyboardInterrupt:
                assert len({float(x[0]) for x in zy.to_host(state)}) == 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


HUGE = (2**25, 2**25)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda x: zy.jit(lambda x: np.broadcast_to(x, HUGE) + 1)(x),
        lambda x: zy.jit(lambda x: np.sort(np.broadcast_to(x, HUGE) + 1)[5, 7])(x),
        lambda x: (np.broadcast_to(zy.to_device(x), HUGE) + 1).block_until_ready(),
        lambda x: zy.to_device(np.broadcast_to(x, HUGE)),
        lambda x: zy.to_host(np.broadcast_to(zy.to_device(x), HUGE)),
    ],
    ids=["result", "temporary", "on device", "upload", "download"],
)
def test_out_of_memory_is_an_exception_that_the_process_survives(attempt):
    x = np.ones(1)
    with pytest.raises(MemoryError):
        attempt(x)
    assert zy.jit(np.sum)(x) == 1


def test_explain_gives_flops_memory_kernels_and_the_time_of_each_stage():
    x = np.eye(37, dtype=np.float32)
    product = zy.jit(lambda x: x @ x).explain(x)
    assert f"Work: {2 * 37**3:,} flops" in product
    assert f"{x.nbytes:,} arguments, {x.nbytes:,} results" in product
    gradient = zy.jit(zy.grad(lambda x: np.linalg.slogdet(x + 0.37)[1])).explain(x)
    assert re.search(r"Library kernels: .*getrf", gradient)
    total, listed = re.search(r"Compile time: (\S+) ms \((.*)\)", gradient).groups()
    stages = dict(stage.rsplit(" ", 1) for stage in listed.replace(", ", ";").split(";"))
    assert {"tracing", "reverse differentiation", "simplification", "lowering"} < set(stages)
    times = [float(text.replace(",", "")) for text in (total, *stages.values())]
    assert float(stages["XLA compilation"].replace(",", "")) > 0 <= min(times)
    assert times[0] == pytest.approx(sum(times[1:]), abs=0.5)


def test_source_lines_reach_xlas_profiler(tmp_path):
    import jax.profiler

    def loss(w):
        hidden = np.tanh(w @ w + 0.731)
        return np.sum(np.cos(hidden))

    f, w = zy.jit(zy.grad(loss)), np.ones((5, 5))
    with xla_alone():
        f.precompile(w)
    text, first = f._specializations[0].program.executable.text(), loss.__code__.co_firstlineno
    assert __file__ in text
    assert {first + 1, first + 2} <= set(map(int, re.findall(r"\b(?:source_)?line=(\d+)", text)))
    with jax.profiler.trace(tmp_path):
        f(w)
    (profile,) = tmp_path.rglob("*.xplane.pb")
    assert __file__.encode() in profile.read_bytes()


@zy.jit
def doubled(x):
    return 2 * x


def tripled(x):
    return 3 * x


def test_compiled_functions_pickle():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    device = runtime.find_device(None)
    assert pickle.loads(pickle.dumps(zy.jit(tripled, device=device)))(np.ones(1)) == 3
