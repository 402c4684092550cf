"""NumPy code that would meet a crash or a wrong result of jaxlib's, were it handed over as it is.

tests/backends/ and tests/runtime/ have the faults that lie below the tracer.
"""

import functools
import gc

import numpy as np
import pytest
import scipy.special
from support.ir.modules import build

import zymase as zy
from zymase import hlo, runtime
from zymase.hlo import context
from zymase.jitting.program import Program

X = np.array([1.0, 2.0])


def test_concatenating_nothing():
    with pytest.raises(ValueError, match="at least one array"):
        zy.jit(lambda x: np.concatenate(list(x[:0, None])))(X)
    assert zy.grad(lambda x: np.concatenate([x[:0], x[2:]]).sum())(X).tolist() == [0, 0]


@pytest.mark.parametrize(
    "vast",
    [
        lambda x: np.broadcast_to(x, (2**40, 2**40, 2)) + 1,
        lambda x: np.pad(x, 2**62),
        lambda x: np.broadcast_to(x[0], (2**32, 1)) @ np.broadcast_to(x[0], (1, 2**32)),
        lambda x: zy.vmap(lambda a: a * np.broadcast_to(x[0], 2**32))(np.broadcast_to(x[1], 2**32)),
    ],
)
def test_more_elements_than_int64_counts(vast):
    with pytest.raises((ValueError, MemoryError), match=r"too (big|large)|out of memory"):
        zy.jit(vast)(X)


def test_a_module_and_a_value_outlive_their_context(monkeypatch):
    monkeypatch.setattr(context, "_RETIRE_AT_BYTES", 0)  # Every new module gets a new context.
    module = zy.jit(lambda x: np.sum(x**2)).lower(X)
    value = build(hlo.sine, X).body.results[0]
    gc.collect()
    assert zy.grad(module)(X).tolist() == [2, 4]
    assert "stablehlo.sine" in str(value.mlir.owner)


def test_constants_that_stablehlo_s_interpreter_would_crash_on():
    def body():
        square = hlo.constant(4 * np.eye(2))
        return hlo.cholesky(square, lower=True) + hlo.chlo("erf", square)

    found = zy.Module.parse(str(build(body)))()
    np.testing.assert_allclose(found, (2 + scipy.special.erf(4)) * np.eye(2))


def test_an_argument_on_another_device_is_refused():
    here, there = zy.devices("cpu")[:2]
    program = Program(build(hlo.sine, X), here)
    with pytest.raises(zy.Error, match="must be on"):
        program.run([runtime.upload(X, there)])


def shifted(x):
    y = 3 * x
    y[1:] = y[:-1]
    return y[None]


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (shifted, np.arange(1.0, 11).reshape(5, 2)),
        (lambda x: np.floor(x / 49.0), np.full(40, 49.0)),
        (lambda x: (x + 1e17) - 1e17, np.ones(40)),
        (lambda x: (x // x[::-1], x % x[::-1]), np.array([5, 7, -7, 2, -2, 0])),
        (lambda x: x + 1, X.astype(">f8")),
    ],
)
def test_results_are_numpy_s_to_the_bit(f, x):
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(zy.jit(f)(x), f(x), strict=True)


@pytest.mark.parametrize("move", [np.asarray, functools.partial(zy.to_device, device="cpu")])
def test_a_cpu_keeps_subnormals_and_rounds_each_op(move):
    tiny, third = np.full(4, 1e-310), np.full(4, 1 / 3)
    np.testing.assert_array_equal(zy.jit(lambda x: x * 2, device="cpu")(move(tiny)), tiny * 2)
    assert not zy.jit(lambda a, b: a * b + -1.0, device="cpu")(move(third), np.full(4, 3.0)).any()
