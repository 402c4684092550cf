"""What a GPU would be given. These tests need none."""

import subprocess
import sys
from collections import Counter
from unittest import mock

import jax
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from support import windows
from support.agreement import assert_same
from support.ir.modules import build, run
from support.ir.op_cases import DRAWN
from support.matrices import exported, positive_definite, random

import zymase as zy
from zymase import backends, hlo, nn, runtime
from zymase.backends.gpu.loops import loops_that_run_out
from zymase.passes import effects
from zymase.runtime import executable

CPU = zy.devices("cpu")[0]
TARGET = backends.Target("gpu", executable.JAXLIB_VERSION)


class PretendedGpu(runtime.Device):
    platform = "gpu"


GPU = PretendedGpu(CPU._handle)


class Reached(BaseException):
    pass


def given_to_xla(f, *args, device=GPU, **options):
    """The module and the options with which the whole pipeline would call XLA."""

    def stop(function, device, options, *_):
        raise Reached(hlo.verify(function, "lowering"), options)

    with (
        mock.patch("zymase.jitting.program.load", stop),
        pytest.raises(Reached) as reached,
    ):
        zy.jit(f, device=device, **options).precompile(*args)
    return reached.value.args


def ops_of(function, name):
    return [op for op in function.body.walk() if op.name == name]


def convnet(w, x):
    return np.sum(nn.max_pool(nn.relu(nn.conv(x, w, padding="same")), 2) ** 2)


def recurrence(w, xs):
    state = np.zeros(len(w), w.dtype)
    for x in xs:
        state = np.tanh(x @ w + state)
    return state.sum()


def sweep(a):
    for i in range(1, len(a)):
        a[i] = a[i - 1] * 0.5 + a[i]


def shifted(a):
    a[1:] = a[:-1] + 1


def f32(*shape):
    return np.ones(shape, np.float32)


PROGRAMS = {
    "convolution and pooling": (zy.grad(convnet, (0, 1)), f32(3, 3, 1, 8), f32(16, 32, 32, 1)),
    "recurrence": (zy.grad(recurrence), f32(64, 64), f32(400, 64)),
    "loop of small ops": (sweep, f32(4000)),
    "overlapping write": (shifted, f32(40_000)),
    "sort": (np.sort, f32(10**5)),
    "cumsum": (np.cumsum, f32(10**4)),
    "leading sum": (lambda x: x.sum((0, 1)), f32(256, 64, 16)),
    "narrow product": (lambda x, y: x.T @ y, f32(4096, 8), f32(4096, 256)),
    "large matrix and vector": (lambda a, x: a @ x, f32(1024, 1024), f32(1024)),
}
_HEAVY = "convolution dot_general reduce reduce_window select_and_scatter sort while custom_call"


def heavy_ops(function):
    ops = (op for op in function.body.walk() if op.name in (*_HEAVY.split(), "func.call"))
    return Counter((op.name, *(y.shape for y in op.results)) for op in ops)


@pytest.mark.parametrize("name", PROGRAMS)
def test_lowering_for_cuda_holds_no_rewrite_for_a_cpu(name):
    f, *args = PROGRAMS[name]
    portable = zy.jit(f).lower(*args)._function
    function, options = given_to_xla(f, *args, checks=False)
    assert heavy_ops(function) == heavy_ops(portable)
    assert function.arg_types == portable.arg_types
    assert "cpu" not in f"{function} {options}".lower()
    on_cpu, _ = given_to_xla(f, *zy.to_device(args, CPU), checks=False, device=CPU)
    assert heavy_ops(on_cpu) != heavy_ops(portable)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, a: xp.linalg.solve(a, a),
        lambda xp, a: xp.linalg.inv(a),
        lambda xp, a: xp.linalg.cholesky(a),
        lambda xp, a: xp.linalg.qr(a),
        lambda xp, a: xp.linalg.eigh(a),
        lambda xp, a: xp.linalg.svd(a),
        lambda xp, a: xp.linalg.pinv(a),
    ],
)
def test_numpy_calls_reach_the_kernels_that_jax_exports_for_cuda(call, dtype):
    a = positive_definite(5, dtype=dtype)
    ours, _ = given_to_xla(lambda a: call(np, a), a)
    theirs = hlo.parse(exported(lambda a: call(jax.numpy, a), a, "cuda"))
    found, expected = ({op.kind for op in ops_of(f, "custom_call")} for f in (ours, theirs))
    assert found == expected and found


def test_a_callback_has_the_form_that_jax_gives_it_for_cuda():
    x = f32(2, 3)
    ours, _ = given_to_xla(lambda x: zy.callback(np.sin, x, x), x)
    traced = jax.jit(lambda x: jax.pure_callback(np.sin, jax.typeof(x), x)).trace(x)
    with mock.patch("jax._src.interpreters.mlir.ModuleContext.get_backend"):
        theirs = hlo.parse(traced.lower(lowering_platforms=("cuda",)).as_text())
    (found,), (expected,) = (ops_of(f, "custom_call") for f in (ours, theirs))
    assert found.kind == expected.kind
    assert found.attrs["backend_config"].keys() == expected.attrs["mhlo.backend_config"].keys()
    for key in ("operand_layouts", "result_layouts"):
        assert found.attrs[key][-1] == expected.attrs[key][-1]


def test_xla_is_told_where_cuda_is():
    with mock.patch("jax._src.lib.cuda_path", "/somewhere/cuda"):
        job = executable._Job(build(lambda x: x, 1.0), GPU, {}, ())
    options = job._settings.executable_build_options.debug_options
    assert options.xla_gpu_cuda_data_dir == "/somewhere/cuda"


def test_xla_is_told_to_keep_our_seals_and_to_round_quotients_and_roots_correctly():
    function, options = given_to_xla(lambda x: np.sqrt(x) / 49, f32(3))
    assert "remove-no-op-reduce-precision" in options["xla_disable_hlo_passes"]
    settings = executable._Job(function, GPU, options, ())._settings.SerializeAsString()
    assert b"-nvptx-prec-divf32=2" in settings and b"__CUDA_PREC_SQRT=1" in settings


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_root_is_taken_in_float64_where_xla_has_no_exact_narrow_one(dtype):
    x = np.random.default_rng(0).uniform(1e-3, 6e4, 10**4).astype(dtype)
    lowered = backends.lower(build(hlo.sqrt, x), backends.Target("gpu", (0, 12, 1)))
    assert [op.result.dtype for op in ops_of(lowered, "sqrt")] == [np.float64]
    np.testing.assert_array_equal(run(lowered, x)[0], np.sqrt(x), strict=True)


def counted(steps, index):
    return zy.fori_loop(0, steps, lambda i, total: total + index[index[i % 3]], 0)


@pytest.mark.parametrize(
    ("f", "stopping"),
    [
        (lambda index: counted(1000, index), 0),
        (lambda index: counted(10**9, index), 1),
        (lambda index: counted(index[0], index), 1),
        (lambda index: zy.fori_loop(0, 9, lambda _, n: n + counted(n + 1, index), 0), 2),
        (lambda index: zy.fori_loop(0, 10**4, lambda _, n: counted(1000, index + n), 0), 1),
    ],
)
def test_only_a_loop_that_may_be_long_tests_for_a_failure_at_each_step(f, stopping):
    function, _ = given_to_xla(f, np.arange(3))
    conditions = [loop.regions[0].results[0] for loop in ops_of(function, "while")]
    assert sum(bool(test.made_by("and")) for test in conditions) == stopping


def test_a_loop_that_runs_out_keeps_its_first_failure_and_has_no_later_effect():
    def f(a, index):
        def step(i, _):
            a[index[i]] += 1
            zy.callback(lambda i: seen.append(int(i)), None, i)

        zy.fori_loop(0, len(index), step, None)

    def with_status(function, sites, restored, platform, _, given=effects.with_status):
        return given(function, sites, restored, platform, loops_that_run_out(function))

    seen, a = [], zy.to_device(np.zeros(3))
    with (
        mock.patch.object(effects, "with_status", with_status),
        pytest.raises(IndexError, match="index 7 "),
    ):
        zy.jit(f)(a, np.array([0, 1, 7, 2, 9]))
    assert seen == [0, 1] and not a.any()


@pytest.mark.parametrize(("precision", "level"), [(None, "HIGHEST"), ("high", "HIGH")])
def test_every_product_of_a_gradient_has_the_precision(precision, level):
    def loss(w, x):
        return convnet(w, x) + np.sum(scipy.linalg.expm(w[..., 0, 0] @ w[..., 0, 1]))

    function, _ = given_to_xla(zy.grad(loss), f32(3, 3, 1, 2), f32(1, 4, 4, 1), precision=precision)
    products = ops_of(function, "dot_general") + ops_of(function, "convolution")
    assert {tuple(op.attrs["precision_config"]) for op in products} == {(level, level)}


def with_gpu_forms(f, *args):
    """The results of the GPU's forms, on whichever device is here, and the lowered function."""
    lowered = backends.lower(zy.jit(f).lower(*args)._function, TARGET)
    return run(lowered, *args), lowered


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, bool, np.complex128])
def test_a_long_convolution_of_any_dtype_needs_only_what_cudnn_has(dtype):
    source = complex if dtype is np.complex128 else float
    a, v = (np.round(9 * random(n, dtype=source) ** 2).astype(dtype) for n in (300, 100))
    if dtype is np.int64:
        a *= 2**50
    (found,), lowered = with_gpu_forms(np.convolve, a, v)
    assert_same(found, np.convolve(a, v))
    assert all(hlo.is_float(op.result.dtype) for op in ops_of(lowered, "convolution"))


@settings(max_examples=6)
@given(st.data(), st.sampled_from([(1, 1), (2, 1), (1, 2)]), st.integers(1, 2))
def test_integer_convolutions_with_any_window(data, groups, rank):
    space, window = zip(*(data.draw(windows.axes()) for _ in range(rank)), strict=True)
    rng = np.random.default_rng(0)
    images = rng.integers(-9, 9, (4, *space, 3 * groups[0]))
    kernel = rng.integers(-9, 9, (*(slide.size for slide in window), 3, 6))
    keys = ("window_strides", "padding", "lhs_dilation", "rhs_dilation")
    attrs = dict(zip(keys, list(zip(*window, strict=True))[1:], strict=True))
    attrs |= dict(zip(("feature_group_count", "batch_group_count"), groups, strict=True))
    dims = hlo.ConvDims.channels_last(rank)
    function = build(lambda x, w: hlo.convolution(x, w, dims, **attrs), images, kernel)
    lowered = backends.lower(function, TARGET)
    assert not ops_of(lowered, "convolution")
    expected = windows.convolve(images, kernel, window, *groups)
    np.testing.assert_array_equal(run(lowered, images, kernel)[0], expected)


@pytest.mark.parametrize("lengths", [(6,), (7,), (4, 6), (3, 4, 7)])
def test_cufft_gets_only_the_spectrum_of_a_real_signal(lengths):
    x, axes = random(2, 3, 4, 4, dtype=complex), range(-len(lengths), 0)
    (found,), lowered = with_gpu_forms(lambda x: np.fft.irfftn(x, lengths, axes), x)
    assert_same(found, np.fft.irfftn(x, lengths, axes))
    (last,) = (op for op in ops_of(lowered, "fft") if op.attrs["fft_type"] == "IRFFT")
    assert last.attrs["fft_length"] == lengths[-1:]


def test_a_complex_scatter_adds_real_numbers():
    def f(z, indices):
        total = np.zeros(3, complex)
        np.add.at(total, indices, z)
        return total

    z, indices = random(5, dtype=complex), np.array([0, 2, 0, 0, 2])
    (found,), lowered = with_gpu_forms(f, z, indices)
    assert_same(found, f(z, indices))
    assert {op.result.dtype.name for op in ops_of(lowered, "scatter")} == {"float64"}


@pytest.mark.slow
@pytest.mark.parametrize("name", DRAWN)
@settings(max_examples=3)
@given(data=st.data())
def test_every_op_keeps_its_values_in_the_forms_for_a_gpu(name, data):
    case = data.draw(DRAWN[name])
    arrays = case.arrays()
    found = run(hlo.verify(backends.lower(case.function, TARGET), "lowering"), *arrays)
    for result, expected in zip(found, run(case.function, *arrays), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("module", [["pytest", __file__, "--co"], ["benchmarks", "calls"]])
def test_asking_for_a_missing_gpu_runs_nothing(module, monkeypatch, pytestconfig):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    command = [sys.executable, "-m", *module, "--device", "gpu"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode != 0 and "no GPU was found" in done.stderr
