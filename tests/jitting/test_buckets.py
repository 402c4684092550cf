"""Arguments whose sizes change from call to call."""

import numpy as np
import pytest
from support.agreement import agrees, assert_same

import zymase as zy
from zymase import nn

pytestmark = pytest.mark.quick_code
RNG = np.random.default_rng(0)


def rows(*lengths):
    return [(RNG.normal(size=(n, 3)),) for n in lengths]


def writes(a):
    a[1:] -= a[:-1]
    return a[::2]


def loops(a):
    total = np.zeros(3)
    for i in range(len(a)):
        total = np.sin(total + a[i] * i)
    return total


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.sum(0) / len(a),
        lambda a: (a.shape, a.size, a.shape[0] ** 0.5, f"{len(a)} rows"),
        lambda a: a[: len(a) // 2].mean(0) + a[-1],
        lambda a: np.arange(len(a))[:, None] * a + np.ones_like(a),
        lambda a: np.tril(a @ a.T).reshape(-1),
        writes,
        loops,
    ],
)
def test_no_trace_within_a_bucket(f):
    agrees(f, *rows(4, 5, 9, 2, 13, 16), traces=2)
    agrees(f, *rows(4, 5, 1, 40, 3))


def test_a_condition_on_a_length_is_guarded():
    agrees(lambda a: a[0] if len(a) % 2 else str(len(a) > 6), *rows(4, 5, 6, 7, 8, 9, 0, 1))


def test_lengths_that_were_equal_may_part():
    pairs = (4, 4), (5, 5), (6, 7), (7, 1), (7, 7)
    calls = [(RNG.normal(size=n), RNG.normal(size=m)) for n, m in pairs]
    agrees(lambda x, y: x * y, *calls)


@pytest.mark.parametrize(("dynamic", "traces"), [(None, 2), (True, 1), (False, 4)])
def test_the_keyword(dynamic, traces):
    f = zy.jit(lambda a: a * 2, dynamic=dynamic)
    for (a,) in rows(4, 5, 6, 7):
        assert_same(f(a), a * 2)
    assert f.cache_info().traces == traces


def test_a_shape_that_keeps_coming_back_gets_its_own_program():
    f = agrees(lambda a: a.mean(0), *rows(4, 5, 6, *[7] * 20), traces=3)
    assert "kept coming back" in f.explain()


def test_device_arrays_are_written():
    f = zy.jit(writes)
    for (a,) in rows(4, 5, 9):
        on_device = zy.to_device(a)
        result = f(on_device)
        assert_same(zy.to_host((result, on_device)), (writes(a), a))


def layers():
    options = {"rng": 0, "dtype": np.float64}
    pooled = nn.Conv(4, 6, (3,), nn.relu, stride=2, padding=2, **options), nn.MaxPool((2,))
    yield nn.Chain(*pooled, nn.GroupNorm(2, 6, dtype=np.float64))
    yield nn.Chain(nn.Dense(4, 4, **options), nn.BatchNorm(4, dtype=np.float64), nn.gelu)
    yield nn.MultiHeadAttention(4, 2, causal=True, **options)
    yield nn.Chain(nn.LSTM(4, 3, **options), lambda results: results[0])


@pytest.mark.parametrize("model", list(layers()), ids=["conv", "norm", "attention", "lstm"])
def test_a_models_gradient_is_that_of_exact_shapes(model):
    def slopes(model, x):
        return nn.parameters(zy.grad(lambda m: np.mean(np.sin(m(x))))(model))

    padded, exact = zy.jit(slopes, dynamic=True), zy.jit(slopes, dynamic=False)
    for shape in (3, 9, 4), (5, 12, 4):
        x = RNG.normal(size=shape)
        assert_same(padded(model, x), exact(model, x), 1e-8)
    assert padded.cache_info().traces == 1
