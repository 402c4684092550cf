"""The classic kernels of the benchmarks, unchanged, against NumPy."""

import numpy as np
import pytest

import zymase as zy
from benchmarks.kernels import KERNELS, suite
from benchmarks.race import Options


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_kernel_gives_what_numpy_gives(kernel):
    compiled = zy.compile(kernel.function)
    expected = kernel.outcome(kernel.function, kernel.small)
    for found, wish in zip(kernel.outcome(compiled, kernel.small), expected, strict=True):
        rtol, atol = (1e-4, 1e-5) if wish.dtype == np.float32 else (1e-9, 1e-12)
        np.testing.assert_allclose(found, wish, rtol, atol, strict=True)
    # The stages of an FFT differ in shape, so they cannot be rolled.
    is_rolled = "stablehlo.while" in str(compiled.lower(*kernel.arguments(kernel.small)))
    is_single_call = kernel.function.__module__.endswith("whole_arrays")
    assert is_rolled == (kernel.name != "stockham_fft" and not is_single_call)


SMOOTH = "lu cholesky durbin gram_schmidt symm covariance csr_by_rows fdtd"


@pytest.mark.slow
@pytest.mark.parametrize("name", SMOOTH.split())
def test_the_gradient_of_a_kernel_matches_differences_of_numpy(name):
    (kernel,) = (kernel for kernel in KERNELS if kernel.name == name)
    args = kernel.arguments(kernel.small)
    inputs = {i: x for i, x in enumerate(args) if np.ndim(x) and x.dtype == float}

    def loss(inputs):
        copies = [inputs[i].copy() if i in inputs else x for i, x in enumerate(args)]
        results = kernel.function(*copies)
        results = results if isinstance(results, tuple) else (results,)
        outputs = [*results, *(copies[i] for i in inputs)]
        return sum(np.sum(np.sin(x)) for x in outputs if x is not None)

    rng = np.random.default_rng(1)
    direction = {i: rng.normal(size=x.shape) for i, x in inputs.items()}
    ahead, behind = ({i: x + h * direction[i] for i, x in inputs.items()} for h in (1e-6, -1e-6))
    gradient = zy.grad(loss)(inputs)
    slope = sum(np.vdot(gradient[i], direction[i]) for i in inputs)
    np.testing.assert_allclose(slope, (loss(ahead) - loss(behind)) / 2e-6, rtol=1e-5)


def test_the_race_times_each_side_and_refuses_a_wrong_result(monkeypatch):
    (kernel,) = (kernel._replace(realistic=(3,)) for kernel in KERNELS if kernel.name == "total")
    options = Options(seconds=0, without=["numba", "numba-parallel"])
    assert suite.race(kernel, options)[1].keys() == {"NumPy", "zymase", "JAX"}
    monkeypatch.setattr(zy, "compile", lambda f, device: lambda x: f(x) + 1e-6)
    with pytest.raises(AssertionError, match="zymase and NumPy disagree"):
        suite.race(kernel, options)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_the_jax_side_of_a_kernel_gives_what_numpy_gives(kernel):
    options = Options(without=["zymase", "numba", "numba-parallel"])
    assert "JAX" in suite.checked_sides(kernel, kernel.arguments(kernel.small), options)[1]
