"""Training steps give the same results block by block as they do whole."""

import contextlib
import copy
from unittest import mock

import numpy as np
import pytest
from support import processors

import zymase as zy
from zymase import nn
from zymase.backends.cpu.blocking import choice, emission, stages
from zymase.backends.cpu.codegen import unit

pytestmark = processors.MARKS
OPTIONS = {"rng": 0, "dtype": np.float64}


def convnet(batch):
    model = nn.Chain(
        nn.Conv(3, 4, (3, 3), padding=1, **OPTIONS),
        nn.BatchNorm(4, dtype=np.float64),
        nn.relu,
        nn.MaxPool(2),
        nn.Flatten(),
        nn.Dense(36, 5, **OPTIONS),
    )
    return model, lambda model, x: model(x), (batch, 6, 6, 3)


def attention(batch):
    def forward(model, x):
        return nn.attention(*np.split(model(x), 3, -1), causal=True)

    return nn.Dense(5, 12, **OPTIONS), forward, (batch, 11, 5)


def lstm(batch):
    return nn.LSTM(5, 6, **OPTIONS), lambda model, x: model(x)[0], (batch, 7, 5)


@contextlib.contextmanager
def small_caches():
    with (
        mock.patch.multiple(choice, _CACHE=64, _WORTH_IT=-1e9, _PER_NEST=0),
        mock.patch.object(stages, "_HUGE", 4096),
        mock.patch.object(emission, "_in_blocks", side_effect=emission._in_blocks) as spy,
    ):
        yield spy


def steps(model, forward, batches):
    def loss(model, x):
        y = forward(model, x)
        return np.mean(np.sin(y) ** 2), y

    @zy.compile
    def step(model, x):
        return zy.value_and_grad(loss, (0, 1), has_aux=True)(model, x), model

    found = []
    for x in batches:
        zy.tree_map(found.append, step(copy.deepcopy(model), x))
    return found


@pytest.mark.parametrize("make", [convnet, attention, lstm])
@pytest.mark.parametrize(
    ("batch", "cores"),
    [(13, 3), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(12, 1), (31, 2), (24, 8)])],
)
def test_a_step_is_the_same_in_blocks(make, batch, cores):
    model, forward, shape = make(batch)
    batches = np.stack([np.random.default_rng(0).normal(size=shape)] * 4)
    batches[1, 0, 2, 1], batches[2, -1, 3, 0], batches[3, 5, 0, 2] = np.inf, np.nan, -np.inf
    with processors.generating(cores=cores):
        with mock.patch.object(unit, "with_blocks", lambda function, _: function):
            expected = steps(model, forward, batches)
        with small_caches() as spy:
            found = steps(model, forward, batches)
    assert spy.called
    assert len(found) > 4 * len(batches)
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-10, atol=1e-13)
