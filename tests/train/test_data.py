"""The forms of data, weighted means, accumulation and meshes, against steps written by hand."""

import functools

import numpy as np
import pytest
from scipy import sparse, special

import zymase as zy
from zymase import nn, optim, train

pytestmark = pytest.mark.quick_code

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(10, 3)), RNG.integers(3, size=10)
PADDED = np.array([0, -100, -100, 2, -100, -100, -100, -100, 1, 1])


def start():
    model = nn.Dense(3, 3, bias=False, rng=0, dtype=np.float64)
    return model, optim.SGD(model, 0.5)


def by_hand(size, y=Y, epochs=2):
    """The weights after gradient descent, and the last epoch's mean loss."""
    w = start()[0].weight
    for _ in range(epochs):
        losses = []
        for i in range(0, 10, size):
            rows = i + np.flatnonzero(y[i : i + size] >= 0)
            p = special.softmax(X[rows] @ w, 1)
            losses += list(-np.log(p[np.arange(len(rows)), y[rows]]))
            w = w - 0.5 * X[rows].T @ (p - np.eye(3)[y[rows]]) / max(len(rows), 1)
    return w, np.mean(losses)


def assert_trains_as_batches_of(size, data, y=Y, state=None, **options):
    model, opt = state or start()
    history = train.fit(model, opt, data, epochs=2, shuffle=False, progress=False, **options)
    weight, loss = by_hand(size, y)
    np.testing.assert_allclose(model.weight, weight, rtol=1e-12)
    np.testing.assert_allclose(history["loss"][-1], loss, rtol=1e-12)
    assert len(history["step_loss"]) == opt.steps == 2 * -(-10 // size)


def batches(size, x=X, y=Y):
    return [(x[i : i + size], y[i : i + size]) for i in range(0, 10, size)]


class Stream:
    def __iter__(self):
        yield from batches(4)


@pytest.mark.parametrize(
    ("size", "data", "options"),
    [
        (4, [X, Y], {"batch_size": 4}),
        (4, (sparse.coo_matrix(X), Y), {"batch_size": 4}),
        (4, batches(4), {}),
        (4, batches(4, sparse.csr_array(X)), {}),
        (4, Stream(), {}),
        (6, batches(6), {}),
    ],
)
def test_each_form_of_data(size, data, options):
    assert_trains_as_batches_of(size, data, **options)


@pytest.mark.parametrize("size", [2, 4])
def test_labels_that_are_ignored_do_not_count(size):
    assert_trains_as_batches_of(size, batches(size, y=PADDED), PADDED)


@pytest.mark.parametrize("y", [Y, PADDED])
def test_accumulated_batches_make_the_step_of_one_large_batch(y):
    assert_trains_as_batches_of(8, (X, y), y, batch_size=4, accumulate=2)


def test_means_do_not_depend_on_the_batch_size():
    weight, model = np.array([1.0, 2.0, 5.0]), start()[0]
    metrics = {
        "accuracy": lambda out, y: 100 * nn.accuracy(out, y),
        "weighted": functools.partial(nn.cross_entropy, weight=weight),
        "own": lambda out, y: (np.sum(y * (y >= 0)) / np.sum(y >= 0), np.sum(y >= 0)),
    }
    logits, y = model(X[PADDED >= 0]), PADDED[PADDED >= 0]
    losses = -special.log_softmax(logits, 1)[np.arange(4), y]
    expected = {"loss": losses.mean(), "accuracy": 100 * np.mean(logits.argmax(1) == y)}
    expected |= {"weighted": np.average(losses, weights=weight[y]), "own": y.mean()}
    for size in (4, 10):
        found = train.evaluate(model, (X, PADDED), metrics=metrics, batch_size=size)
        assert found == pytest.approx(expected, rel=1e-12)


def test_sequences_of_different_lengths_count_by_their_elements():
    data = [(np.zeros((1, 1)), np.ones((1, 1))), (np.zeros((1, 3)), np.full((1, 3), 3.0))]
    assert train.evaluate(nn.relu, data, nn.mse) == {"loss": 7}


@pytest.mark.parametrize("shape", [(10,), (10, 1)])
def test_the_default_loss_refuses_one_output_and_its_advice_works(shape):
    model = nn.Chain(nn.Dense(3, 1, rng=0), lambda out: out.reshape(-1, *shape[1:]))
    data = X, (X[:, 0] > 0).astype(float).reshape(shape)
    with pytest.raises(ValueError, match="binary_cross_entropy_with_logits"):
        train.fit(model, optim.SGD(model), data, progress=False)
    found = train.evaluate(model, data, nn.binary_cross_entropy_with_logits, metrics=[nn.accuracy])
    assert found["accuracy"] == np.mean((model(X) > 0) == data[1]) < 1


def test_each_optimiser_in_a_list_has_its_own_rate():
    model = nn.Dense(3, 3, rng=0, dtype=np.float64)
    grads, before = zy.grad(lambda m: nn.cross_entropy(m(X), Y))(model), zy.to_host(model)
    opts = [optim.SGD(model, 0.5, trainable="weight"), optim.SGD(model, 2.0, trainable="bias")]
    train.fit(model, opts, [(X, Y)], progress=False)
    np.testing.assert_allclose(model.weight, before.weight - 0.5 * grads.weight)
    np.testing.assert_allclose(model.bias, before.bias - 2 * grads.bias)
    with pytest.raises(zy.ArgumentError, match="two of the optimisers train bias"):
        train.fit(model, [optim.SGD(model), opts[1]], [(X, Y)])


@pytest.mark.parametrize(
    ("place", "options"),
    [
        (zy.to_host, {"batch_size": 8}),
        pytest.param(zy.to_device, {"batch_size": 4, "accumulate": 2}, marks=pytest.mark.slow),
        pytest.param(None, {"batch_size": 8}, marks=pytest.mark.slow),
    ],
)
def test_a_mesh_gives_the_same_steps_and_the_model_stays_where_it_was(place, options):
    mesh, seen = zy.Mesh({"data": 4}, "cpu"), []
    model, opt = (place or mesh.replicate)(start())
    weight = model.weight
    options = options | {"callback": lambda *_: seen.append(model.weight.device)}
    assert_trains_as_batches_of(8, (X, Y), state=(model, opt), mesh=mesh, **options)
    assert model.weight is weight and opt.steps.device == weight.device and seen == [mesh] * 2


def test_a_batch_is_split_over_the_mesh():
    mesh = zy.Mesh({"model": 2, "data": 2}, "cpu")
    x, y = train.placement.split((X, Y[:3]), mesh)
    assert (x.sharding, y.sharding, y.device) == (("data", None), (None,), mesh)


@pytest.mark.slow
def test_a_data_loader_and_tensors():
    import torch

    tensors = torch.tensor(X), torch.tensor(Y)
    dataset = torch.utils.data.TensorDataset(*tensors)
    assert_trains_as_batches_of(4, torch.utils.data.DataLoader(dataset, 4))
    assert_trains_as_batches_of(4, tensors, batch_size=4)
    with pytest.raises(zy.ArgumentError, match="as a DataLoader does"):
        train.fit(*start(), dataset)


@pytest.mark.slow
def test_pandas():
    import pandas as pd

    frame = pd.DataFrame(X, index=np.arange(10)[::-1], columns=list("abc"))
    labels = pd.Series(Y, frame.index, "Int64")
    assert_trains_as_batches_of(4, (frame, labels), batch_size=4)
    mixed = frame.assign(a=frame["a"] > 0)
    expected = nn.cross_entropy(start()[0](mixed.to_numpy(float)), Y)
    assert train.evaluate(start()[0], (mixed, labels))["loss"] == pytest.approx(expected)
    with pytest.raises(zy.ArgumentError, match=r"data\[0\]\['b'\] has dtype"):
        train.fit(*start(), (frame.assign(b="text"), labels))
    with pytest.raises(zy.ArgumentError, match="different orders"):
        train.fit(*start(), (frame, labels.sort_index()))
