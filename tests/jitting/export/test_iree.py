"""IREE, a compiler and runtime that shares no code with XLA, runs what we export."""

import numpy as np
import pytest
import scipy.special

import zymase as zy
from zymase import nn

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(0, 0.5, shape).astype(np.float32)


def run_in_iree(module, path, *arrays):
    from iree import compiler, runtime

    module.save(path)
    flags = ["--iree-llvmcpu-target-cpu=generic"]
    binary = compiler.compile_file(str(path), target_backends=["llvm-cpu"], extra_args=flags)
    results = runtime.load_vm_flatbuffer(binary, driver="local-sync").main(*arrays)
    return [y.to_host().copy() for y in (results if isinstance(results, tuple) else [results])]


def classifier(kernel, weight, images, labels):
    hidden = nn.max_pool(np.tanh(nn.conv(images, kernel, padding="same")), 2)
    logits = scipy.special.erf(hidden.reshape(len(images), -1)) @ weight
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels])


def diffusion(rate, u):
    u = u.copy()
    for _ in range(300):
        u[1:-1] += 0.01 * (1 + rate**2) * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(np.cumsum(u) ** 2)


MODELS = {
    classifier: (normal(3, 3, 2, 4), normal(36, 5), normal(3, 6, 6, 2), np.int32([4, 0, 2])),
    diffusion: (normal(10), normal(12)),
}


@pytest.mark.parametrize("model", MODELS)
def test_a_model_and_its_gradient(model, tmp_path):
    args = MODELS[model]
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in args]
    (value,) = run_in_iree(zy.jit(model).lower(*args), tmp_path / "model.mlirbc", *args)
    np.testing.assert_allclose(value, model(*wide), 1e-4)

    gradient = zy.grad(model, (0, 1)).lower(*args)
    for position, found in enumerate(run_in_iree(gradient, tmp_path / "gradient.mlirbc", *args)):
        expected = np.empty(found.shape)
        for index in np.ndindex(found.shape):
            wide[position][index] += 1e-6
            expected[index] = model(*wide)
            wide[position][index] -= 2e-6
            expected[index] = (expected[index] - model(*wide)) / 2e-6
            wide[position][index] += 1e-6
        np.testing.assert_allclose(found, expected, 1e-3, 1e-5)


def perceptron(weight, bias, x):
    hidden = np.tanh(x @ weight + bias)
    weights = np.exp(hidden - hidden.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True) - hidden.mean(0)


def squared(weight, bias, x):
    return np.mean(perceptron(weight, bias, x) ** 2)


def folded(weight, bias, x):
    pairs = (x.reshape(-1, 2) * bias[:2]).reshape(len(x), 2, 2)
    return (pairs @ weight[:2])[:, 0]


@pytest.mark.parametrize("f", [perceptron, folded, zy.grad(squared), zy.grad(squared, 2)])
def test_any_batch_size(f, tmp_path):
    parameters = normal(4, 3), normal(3)
    module = zy.jit(f).lower(*parameters, zy.ShapeDtype(("batch", 4), np.float32))
    for x in normal(1, 4), normal(7, 4):
        (found,) = run_in_iree(module, tmp_path / "model.mlirbc", *parameters, x)
        np.testing.assert_allclose(found, f(*parameters, x), 1e-4, 1e-6)
