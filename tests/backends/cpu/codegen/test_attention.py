"""Long attention runs by blocks of queries, which skip what a mask hides."""

from unittest import mock

import numpy as np
import pytest

import zymase as zy
from zymase import nn
from zymase.backends.cpu.blocking import skipping

pytestmark = pytest.mark.cpu_only
LENGTH = 1531  # A prime, so that the last block is short.
SEEN = np.tri(LENGTH, dtype=bool)


def weights_of(q, k):
    scores = np.where(SEEN, q @ k.T / 2, -np.inf)
    terms = np.exp(scores - scores.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


FORMS = {
    "plain": lambda q, k, v: weights_of(q, k) @ v,
    "nn": lambda q, k, v: nn.attention(q, k, v, causal=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_values_and_gradients_are_numpys(form):
    def both(q, k, v, seed):
        found, pull_back = zy.vjp(FORMS[form], q, k, v)
        return found, *pull_back(seed)

    q, k, v, seed = np.random.default_rng(0).normal(size=(4, LENGTH, 4))
    compiled, emit = zy.compile(both), skipping._Proof.emit
    with mock.patch.object(skipping._Proof, "emit", autospec=True, side_effect=emit) as skips:
        found = compiled(q, k, v, seed)
    assert skips.called
    assert compiled._specializations[0].program.memory().temporary < 8 * LENGTH**2

    weights, by_weights = weights_of(q, k), seed @ v.T
    by_scores = weights * (by_weights - (weights * by_weights).sum(-1, keepdims=True)) / 2
    expected = weights @ v, by_scores @ k, by_scores.T @ q, weights.T @ seed
    for each, wish in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wish, rtol=0, atol=1e-12)

    v[-1, 2], q[5, 0] = np.inf, np.nan  # A hidden infinity still meets a weight of 0.
    with np.errstate(invalid="ignore"):
        wish = weights_of(q, k) @ v
    np.testing.assert_allclose(compiled(q, k, v, seed)[0], wish, rtol=0, atol=1e-12)


@pytest.mark.parametrize("causal", [False, True])
def test_memory_is_linear_in_the_length(causal):
    def memory(length):
        slope = zy.jit(zy.grad(lambda qkv: (nn.attention(*qkv, causal=causal) ** 2).sum()))
        slope(np.ones((3, 2, length, 4), np.float32))
        return slope._specializations[0].program.memory().temporary

    assert memory(8192) < 2.5 * memory(4096) < 2 * 4 * 4096**2 * 2


@pytest.mark.parametrize(
    "triangle",
    [
        lambda: np.tri(1100, 1000, 7, bool),
        lambda: ~np.tri(1000, 1100, -3, bool)[None],
        lambda: np.triu(np.full((1024, 1024), -np.inf, np.float32), 1),
        lambda: np.where(np.tri(1024, k=-1023), -0.0, 0.0),
        lambda: np.tri(1024, dtype=np.int8).T,
    ],
)
def test_a_large_triangular_constant_is_not_stored(triangle):
    compiled = zy.compile(lambda x: np.where(x, triangle(), x))
    x = np.ones(triangle().shape, bool)
    assert compiled(x).tobytes() == triangle().tobytes()
    assert len(str(compiled.lower(x))) < 10_000


def test_a_constant_that_is_nearly_a_triangle_keeps_its_elements():
    def masked(x):
        mask = np.tri(1024)
        mask[700, 300] = 0
        return x * mask

    np.testing.assert_array_equal(zy.compile(masked)(np.ones(1024)), masked(1))
