"""Copies of layers, their `repr`, decoding with a cache, and metrics of one logit."""

import copy

import numpy as np
import pytest

import zymase as zy
from zymase import nn

pytestmark = pytest.mark.quick_code

X = np.random.default_rng(0).normal(size=(2, 6, 8))


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: nn.Dropout(0.5, rng=rng),
        lambda rng: zy.to_device(nn.Dropout(0.5, rng=rng)),
        lambda rng: nn.MultiHeadAttention(8, 2, dropout=0.5, rng=rng).dropout,
        lambda rng: nn.GRU(8, 8, 2, dropout=0.5, rng=rng).dropout,
    ],
)
@pytest.mark.parametrize("seed", [None, 0])
def test_copies_of_dropout_share_their_masks_only_if_it_is_seeded(make, seed):
    layer = make(seed)
    masks = {
        np.asarray(each(X)).tobytes()
        for each in (copy.deepcopy(layer), copy.deepcopy(layer), layer)
    }
    assert len(masks) == (3 if seed is None else 1)


def test_copies_made_in_a_compiled_function_differ_on_every_call():
    twice = zy.jit(lambda layer: [copy.deepcopy(layer)(X), copy.deepcopy(layer)(X)])
    layer = nn.Dropout(0.5)
    assert len({y.tobytes() for _ in range(2) for y in twice(layer)}) == 4


def test_repr_shows_sizes():
    model = nn.Chain(nn.Dense(3, 4, nn.relu), nn.Embedding(5, 2), np.tanh)
    model[1].owner = model
    assert repr(model[0]) == "Dense(weight=float32[3, 4], bias=float32[4], activation=relu)"
    assert repr(model).splitlines()[2:5] == [
        f"        {model[0]!r},",
        "        Embedding(weight=float32[5, 2], owner=...),",
        "        tanh,",
    ]


def attention():
    return nn.MultiHeadAttention(8, 2, causal=True, rng=0, dtype=np.float64)


@pytest.mark.parametrize("max_length", [None, 6, 9])
def test_decoding_in_pieces_equals_the_whole_causal_pass(max_length):
    layer, cache = attention(), nn.KVCache(max_length)
    padding = np.arange(6) < [[0], [2]]
    pieces = [
        layer(X[:, start:end], cache=cache, key_padding_mask=padding[:, :end])
        for start, end in ((0, 3), (3, 4), (4, 6))
    ]
    expected = layer(X, key_padding_mask=padding)
    np.testing.assert_allclose(np.concatenate(pieces, 1), expected, atol=1e-14)
    assert cache.length == 6 and nn.parameters(cache) == {}


@pytest.mark.parametrize("place", [zy.to_host, zy.to_device])
def test_a_compiled_step_of_decoding_is_not_traced_for_each_position(place):
    layer, cache = place(attention()), nn.KVCache(6)
    step = zy.jit(lambda layer, x, cache: layer(x, cache=cache))
    pieces = [np.asarray(step(layer, X[:, i : i + 1], cache)) for i in range(6)]
    np.testing.assert_allclose(np.concatenate(pieces, 1), attention()(X), atol=1e-14)
    assert step.cache_info().traces <= 3
    with pytest.raises(ValueError, match="larger max_length"):
        step(layer, X[:, :1], cache)
    assert cache.length == 6


def test_decoding_is_one_loop_and_differentiates():
    def decoded(layer, x, count):
        cache, out = nn.KVCache(6), np.zeros_like(x)
        out[:, :2] = layer(x[:, :2], cache=cache)
        for i in range(2, count):
            out[:, i] = layer(x[:, i][:, None], cache=cache)[:, 0]
        return np.sum(np.sin(out))

    found = zy.grad(decoded, 1)(attention(), X, np.array(6))
    expected = zy.grad(lambda x: np.sum(np.sin(attention()(x))))(X)
    np.testing.assert_allclose(found, expected, atol=1e-13)


def test_a_cache_is_reordered_for_a_beam_search():
    layer, cache = attention(), nn.KVCache(6)
    layer(X[:, :5], cache=cache)
    cache = zy.tree_map(lambda x: x[[1, 1, 0]], cache)
    np.testing.assert_allclose(layer(X[[1, 1, 0], 5:], cache=cache), layer(X)[[1, 1, 0], 5:])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda layer, cache: layer(X[:, :1], X, cache=cache), "self-attention"),
        (lambda layer, cache: layer(X[:1, :1], cache=cache), "each batch"),
        (lambda layer, cache: layer(X[:, :1], mask=np.ones((1, 1), bool), cache=cache), "cover"),
        (lambda layer, cache: layer(X, cache=cache), "full"),
    ],
)
def test_misuse_of_a_cache_leaves_it_as_it_was(call, words):
    layer, cache = attention(), nn.KVCache(6)
    layer(X[:, :2], cache=cache)
    with pytest.raises(ValueError, match=words):
        call(layer, cache)
    np.testing.assert_allclose(layer(X[:, 2:], cache=cache), layer(X)[:, 2:])


@pytest.mark.parametrize("dtype", [float, int, bool])
@pytest.mark.parametrize("shapes", [((4,), (4,)), ((4, 1), (4, 1)), ((4, 1), (4,))])
def test_the_accuracy_of_one_logit(shapes, dtype):
    logits, labels = np.array([2.0, -1.0, 3.0, -4.0]), np.array([1, 0, 0, 0], dtype)
    assert nn.accuracy(logits.reshape(shapes[0]), labels.reshape(shapes[1])) == 0.75


def test_metrics_and_losses_that_could_not_be_wrong_are_refused():
    logits, several = np.array([[2.0, -1.0], [1.0, 3.0]]), np.array([[1.0, 1.0], [0.0, 0.0]])
    with pytest.raises(ValueError, match=r"logits\[\.\.\., None\]"):
        nn.accuracy(logits, several)
    assert nn.accuracy(logits[..., None], several) == 0.25
    with pytest.raises(ValueError, match="from 0 to 1, not -1"):
        nn.accuracy(logits[0], np.array([1, -1]))
    with pytest.raises(ValueError, match="always 0"):
        nn.cross_entropy(logits[:, :1], several[:, :1])
