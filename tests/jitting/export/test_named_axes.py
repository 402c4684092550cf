"""Modules that take any length along an axis."""

import jax
import numpy as np
import pytest
from support.agreement import assert_same, central_differences

import zymase as zy

pytestmark = pytest.mark.quick_code
RNG = np.random.default_rng(0)
W = RNG.normal(size=(4, 3))


def attention(x):
    weights = np.exp(x @ x.T - (x @ x.T).max(-1, keepdims=True))
    return np.tril(weights / weights.sum(-1, keepdims=True)) @ x


def recurrence(x):
    state = np.zeros(4)
    for row in x:
        state = np.tanh(state + row)
    return state


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.tanh(x @ W + 1),
        lambda x: x.mean(0) * len(x),
        lambda x: np.concatenate([x[1:] - x[:-1], x]).reshape(-1, 2),
        lambda x: x[np.arange(len(x)), x.argmax(1)],
        lambda x: np.cumsum(np.sort(x, 0), 0),
        lambda x: x[x[:, 0] > 0].sum(0),
        attention,
        recurrence,
    ],
)
def test_a_saved_module_runs_and_differentiates(f, tmp_path):
    zy.jit(f).lower(zy.ShapeDtype(("batch", 4), float)).save(tmp_path / "f.mlirbc")
    module = zy.Module.load(tmp_path / "f.mlirbc")
    for n in 5, 1, 9:
        x = RNG.normal(size=(n, 4))
        assert_same(module(x), f(x))
    slope = zy.grad(lambda x: np.sum(np.sin(module(x))))(x)
    assert_same(slope, central_differences(lambda x: np.sum(np.sin(f(x))), x), 1e-5)


def test_axes_of_one_name_must_agree():
    prototypes = zy.ShapeDtype(("n", 4), float), zy.ShapeDtype("n", float)
    module = zy.Module.parse(zy.jit(lambda x, y: y @ x).lower(*prototypes).serialize())
    assert repr(module) == "<Module (float64[n, 4], float64[n]) -> (float64[4])>"
    with pytest.raises(zy.ArgumentError, match="n=2"):
        module(np.ones((2, 4)), np.ones(3))


def test_a_function_that_needs_the_length_says_so():
    with pytest.raises(zy.TraceError, match="fft needs an exact length, not the axis 'n'"):
        zy.jit(lambda x: np.fft.fft(x)).lower(zy.ShapeDtype("n", float))


def test_anything_with_a_shape_and_a_dtype_is_a_prototype():
    f = zy.jit(lambda x: x * 2)
    assert "tensor<2x3xf32>" in str(f.lower(jax.ShapeDtypeStruct((2, 3), np.float32)))
    f.precompile(zy.ShapeDtype(("batch", 3), float))
    f(np.ones((5, 3))), f(np.ones((9, 3)))
    assert f.cache_info().traces == 1


def test_a_shape_polymorphic_module_from_jax():
    prototype = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: jax.numpy.tanh(x).mean(0) + x))(prototype)
    x = RNG.normal(size=(5, 4)).astype(np.float32)
    assert_same(zy.Module.parse(exported.mlir_module_serialized)(x), np.tanh(x).mean(0) + x)
