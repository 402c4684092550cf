"""What XLA:GPU makes of our modules. It compiles for an A100 without one, and nothing runs.

`make test-gpu-compiler` installs the compiler and runs these tests.
"""

import functools
import importlib.util
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental import topologies
from support.ir.op_cases import DRAWN, ELEMENTWISE, together
from support.sharded_training import train_step, training_data

import zymase as zy
from benchmarks import training
from benchmarks.workloads import TRAINING
from zymase import hlo, runtime
from zymase.jitting.program import Program
from zymase.runtime import executable

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("jax_cuda12_plugin"), reason="needs XLA:GPU"),
]


@pytest.fixture(scope="module")
def gpus():
    config = Path(__file__).with_name("a100.txtpb").read_text()
    topology = topologies.get_topology_desc("a100", "cuda", target_config=config, topology="1x1x4")
    return [runtime.Device(handle) for handle in topology.devices]


class Compiled(BaseException):
    pass


def optimised(load, **more_options):
    """The text of the program after XLA's passes, for what `load` tries to load."""

    def compile_only(function, device, options, *_):
        job = executable._Job(function, device, {**options, **more_options}, ())
        module = hlo.private_module(hlo.bytecode(hlo.verify(function, "lowering")))
        compiled = job._client.compile(module, job._where, job._settings)
        raise Compiled("\n".join(each.to_string() for each in compiled.hlo_modules()))

    with mock.patch("zymase.jitting.program.load", compile_only), pytest.raises(Compiled) as done:
        load()
    return done.value.args[0]


def optimised_call(device, f, *args, **more_options):
    return optimised(lambda: zy.jit(f, device=device).precompile(*args), **more_options)


def f32(*shape):
    return np.ones(shape, np.float32)


def test_every_elementwise_op_compiles(gpus):
    function = together(list(ELEMENTWISE.values())).function
    assert "fusion" in optimised(lambda: Program(function, gpus[0]))


@pytest.mark.parametrize("name", DRAWN)
@settings(max_examples=2)
@given(data=st.data())
def test_every_other_op_compiles(name, gpus, data):
    function = data.draw(DRAWN[name]).function
    assert "ENTRY" in optimised(lambda: Program(function, gpus[0]))


LIBRARY_CALLS = {
    "solve": (lambda a: np.linalg.solve(a, a[0]), "cusolver_getrf"),
    "cholesky": (np.linalg.cholesky, "cusolver_potrf"),
    "qr": (lambda a: np.linalg.qr(a).R, "cusolver_geqrf"),
    "eigh": (np.linalg.eigvalsh, "cusolver_syevd"),
    "svd": (np.linalg.svdvals, "cusolver_gesvd"),
    "expm": (scipy.linalg.expm, "cusolver_getrf"),
    "fft": (lambda a: np.fft.irfft(np.fft.rfft(a) ** 2), "fft("),
    "sort": (np.sort, "sort("),
    "special": (lambda a: scipy.special.gammainc(2.5, a), "while("),
}


@pytest.mark.parametrize("name", LIBRARY_CALLS)
def test_a_gradient_compiles_with_its_library_kernel(name, gpus):
    f, kernel = LIBRARY_CALLS[name]
    loss = zy.value_and_grad(lambda a: np.sum(f(a) ** 2))
    assert kernel in optimised_call(gpus[0], loss, f32(6, 6))


def test_a_callback_compiles(gpus):
    text = optimised_call(gpus[0], lambda x: zy.callback(np.sin, x, x), f32(3))
    assert "xla_ffi_python_gpu_callback" in text


@pytest.mark.parametrize("workload", TRAINING, ids=[name for name, _ in TRAINING])
def test_a_training_step_compiles_and_updates_its_weights_in_place(workload, gpus, monkeypatch):
    monkeypatch.setattr(zy, "jit", functools.partial(zy.jit, device=gpus[0]))
    monkeypatch.setattr(zy, "to_device", lambda arrays, device: arrays)
    monkeypatch.setattr(training, "HAS_TORCH", False)
    monkeypatch.setattr(training, "with_jax", training.with_zymase)
    _, make_sides = workload
    assert "input_output_alias" in optimised(make_sides("gpu")[0].run)


def test_a_training_step_on_a_mesh_adds_up_its_gradients(gpus):
    params, x, y = training_data()
    with mock.patch.object(runtime, "devices", return_value=gpus):
        mesh = zy.Mesh({"data": 4}, gpus)

    def step(params, x, y):
        return train_step(params, mesh.shard(x, "data"), mesh.shard(y, "data"))

    assert "all-reduce" in optimised_call(mesh, step, params, x, y)


@pytest.mark.parametrize(
    ("f", "kept"),
    [
        (lambda x: x * (x > 1), "multiply("),
        (lambda x: np.abs(x) >= 0, "compare("),
        (lambda x: np.log(np.exp(x)), "exponential("),
        (lambda x: x / 49, "divide("),
    ],
)
def test_arithmetic_is_not_simplified_as_if_on_real_numbers(f, kept, gpus):
    assert kept in optimised_call(gpus[0], f, f32(1000))


def test_quotients_and_roots_are_rounded_correctly(gpus, tmp_path):
    optimised_call(
        gpus[0], lambda x, y: np.sqrt(x) / y, f32(99), f32(99), xla_dump_to=str(tmp_path)
    )
    ptx = "".join(file.read_text() for file in tmp_path.glob("*.ptx"))
    assert set(re.findall(r"\b(?:div|sqrt)\.(\w+)\.f\d\d", ptx)) == {"rn"}


def test_a_counted_loop_with_checks_keeps_its_count(gpus):
    def chase(index):
        return zy.fori_loop(0, 1000, lambda _, i: index[i], index[0])

    assert "known_trip_count" in optimised_call(gpus[0], chase, np.arange(3))
