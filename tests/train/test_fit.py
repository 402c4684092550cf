import re
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

import zymase as zy
from zymase import nn, optim, train


def problem(count=50):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 4)).astype(np.float32)
    return x, (x[:, 0] > x[:, 1]).astype(int)


def network(seed=0):
    rng = np.random.default_rng(seed)
    layers = nn.Dense(4, 8, nn.relu, rng=rng), nn.BatchNorm(8), nn.Dropout(0.1, rng=rng)
    model = zy.to_device(nn.Chain(*layers, nn.Dense(8, 2, rng=rng)))
    return model, optim.AdamW(model, optim.warmup(optim.cosine(0.05, 200), 3))


def as_bytes(obj, path):
    nn.save(obj, path)
    return path.read_bytes()


def test_fit_learns_and_reports(capsys):
    (model, opt), data = network(), problem()
    options = {"batch_size": 16, "metrics": [nn.accuracy]}
    history = train.fit(model.eval(), opt, data, epochs=15, validation=data, rng=0, **options)
    assert {name: len(x) for name, x in history.items()} == {
        **dict.fromkeys(["loss", "accuracy", "val_loss", "val_accuracy"], 15),
        "step_loss": 60,
    }
    assert history["val_accuracy"][-1] > 0.85 and history["val_loss"][-1] < history["loss"][0] / 2
    np.testing.assert_allclose(history["loss"][0], history["step_loss"][:4] @ [16, 16, 16, 2] / 50)
    host = zy.to_host(model)
    assert not host[2].training and host[1].running_mean.any()
    expected = {"loss": nn.cross_entropy(host(data[0]), data[1])}
    expected["accuracy"] = np.mean(host(data[0]).argmax(1) == data[1])
    assert train.evaluate(model.train(), data, **options) == pytest.approx(expected, rel=1e-5)
    assert history["val_loss"][-1] == pytest.approx(expected["loss"], rel=1e-5)
    assert model[2].training
    assert re.search(r"epoch 15/15.*60/60.*val_accuracy=", capsys.readouterr().err)


class Recorder:
    seen: nn.State[np.ndarray]

    def __init__(self):
        self.weight, self.seen, self.calls = np.zeros(()), np.zeros((12, 7), int), np.array(0)

    def __call__(self, batch):
        self.seen[self.calls, batch["index"]] += 1
        self.calls += 1
        return self.weight * batch["index"]


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [3, 3, 1]), (True, [3, 3])])
def test_each_epoch_sees_each_example_once_in_a_new_order(drop_last, sizes):
    model, data = Recorder(), ({"index": np.arange(7)}, np.zeros(7))
    options = {"batch_size": 3, "drop_last": drop_last, "progress": False}
    train.fit(model, optim.SGD(model), data, nn.mse, epochs=3, rng=1, **options)
    epochs = model.seen[: model.calls].reshape(3, len(sizes), 7)
    assert epochs.sum(2).tolist() == [sizes] * 3 and epochs.sum(1).max() == 1
    assert len(np.unique(epochs, axis=0)) == 3


def test_a_fit_goes_on_from_its_checkpoint(tmp_path):
    def fit(state, epochs, name, **options):
        options = {"batch_size": 16, "metrics": [nn.accuracy], "validation": problem()} | options
        path = tmp_path / "new folder" / name
        return train.fit(*state, problem(), epochs=epochs, checkpoint=path, **options)

    whole, resumed = network(), network(seed=1)
    expected = fit(whole, 3, "whole", rng=0)
    fit(network(), 1, "parts", rng=0)
    np.testing.assert_equal(fit(resumed, 3, "parts"), expected)
    assert as_bytes(resumed, tmp_path / "a") == as_bytes(whole, tmp_path / "b")
    np.testing.assert_equal(fit(resumed, 2, "parts"), expected)
    with pytest.raises(nn.CheckpointError, match="batch_size=16, not 8"):
        fit(resumed, 4, "parts", batch_size=8)


RUN = """
import itertools, os, signal, sys
from train.test_fit import network, problem
from zymase import train

saves, sync = itertools.count(1), os.fsync

def sync_or_die(file):
    if next(saves) == int(sys.argv[1]):
        os.truncate(file, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    sync(file)

os.fsync = sync_or_die
for path in sys.argv[2:]:
    options = dict(epochs=6, batch_size=16, checkpoint_every=3, progress=False)
    train.fit(*network(), problem(64), checkpoint=path, **options)
"""


@pytest.mark.slow
def test_a_run_that_is_killed_while_saving_resumes_to_the_same_bits(tmp_path, request):
    def run(fatal_save, *paths):
        command = [sys.executable, "-c", RUN, str(fatal_save), *paths]
        return subprocess.run(command, cwd=request.path.parents[1]).returncode

    def steps_done(path):
        return len(load_file(path)["fit.steps.loss"])

    whole, killed = tmp_path / "whole", tmp_path / "killed"
    assert run(5, killed) == -signal.SIGKILL and steps_done(killed) == 6  # In the second epoch.
    assert run(0, killed, whole) == 0
    assert steps_done(whole) == 24 and killed.read_bytes() == whole.read_bytes()


def test_a_diverging_fit_stops_and_keeps_its_checkpoint(tmp_path):
    model, x = nn.Dense(1, 1, rng=0), np.array([[1], [np.nan]], np.float32)
    options = {"batch_size": 1, "shuffle": False, "checkpoint_every": 1, "progress": False}
    with pytest.raises(FloatingPointError, match="nan at step 2"):
        train.fit(model, optim.SGD(model), (x, x), nn.mse, checkpoint=tmp_path / "c", **options)
    assert np.isfinite(nn.load(model, tmp_path / "c", prefix="model").weight).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"data": np.ones((3, 4))}, "a pair"),
        ({"data": (np.ones((3, 4)), np.ones(2))}, r"\(3, 4\), \(2,\)"),
        ({"data": (np.ones((0, 4)), np.ones(0))}, "not empty"),
        ({"data": (np.ones((2, 4)), [0, 1])}, "np.asarray"),
        ({"data": (problem(), problem())}, "two batches"),
        ({"data": [(*problem(), np.ones(50))] * 3}, r"\(\(ids, mask\), labels\)"),
        ({"data": [{"x": np.ones(1), "y": np.ones(1)}] * 2}, "not a dict"),
        ({"data": list(zip(*problem(), strict=True))}, "np.asarray"),
        ({"data": []}, "no batches"),
        ({"data": iter([problem()]), "epochs": 2}, r"list\(\)"),
        ({"data": [problem()] * 3, "shuffle": True}, "in the loader"),
        ({"data": [problem()] * 3, "batch_size": 8}, "batches of 50"),
        ({"data": (problem()[0], np.full((50, 2), 3.0))}, "nn.mse"),
        ({"mesh": "data"}, "must be a Mesh"),
        ({"accumulate": 0}, "at least 1"),
        ({"batch_size": 0}, "at least 1"),
        ({"batch_size": 64, "drop_last": True}, "no batch"),
        ({"checkpoint_every": 5}, "needs a path"),
        ({"metrics": [lambda a, b: 0, lambda a, b: 1]}, "as a dict"),
        ({"metrics": {"each": lambda a, b: b}}, "must give a scalar"),
        ({"compute_dtype": np.float16}, "Use bfloat16"),
    ],
)
def test_bad_input(options, words):
    model = nn.Dense(4, 2)
    with pytest.raises((TypeError, ValueError), match=rf"(?s){words}.*test_fit\.py"):
        train.fit(model, optim.SGD(model), **{"data": problem(), "progress": False} | options)


def test_bfloat16_computes_in_it_and_keeps_float32_parameters_and_state():
    (x, y), (model, opt), (exact, exact_opt) = problem(), network(), network()
    text = str(train.step.lower(model, opt, x, y, compute_dtype="bfloat16"))
    assert "tensor<50x8xbf16>" in text
    for _ in range(5):
        value = train.step(model, opt, x, y, compute_dtype=ml_dtypes.bfloat16)
        expected = train.step(exact, exact_opt, x, y)
        assert value.dtype == np.float32 and 0 < abs(value.item() / expected.item() - 1) < 0.03
    assert {x.dtype for x in nn.parameters(model).values()} == {np.dtype(np.float32)}
    np.testing.assert_allclose(model[1].running_var, exact[1].running_var, rtol=0.02)


def test_autocast_keeps_products_narrow_after_an_operand_has_been_widened():
    rng = np.random.default_rng(0)
    layers = nn.Dense(4, 4, rng=0), nn.Dense(4, 4, rng=1), nn.Conv(4, 2, (1,), rng=2)

    def model(layers, x):
        h = layers[0](x) / np.sqrt(4)
        h = layers[1](h + np.linspace(0, 1, 4))
        return layers[2](np.einsum("bti,ij->btj", h, np.eye(4)))

    x, narrow = rng.normal(size=(2, 3, 4)).astype(np.float32), train.autocast(model)
    text = str(zy.grad(lambda layers: narrow(layers, x).sum()).lower(layers))
    products = re.findall(r"stablehlo.(?:dot_general|convolution).*", text)
    assert len(products) >= 6 and not re.search("f32|f64", "".join(products))
    np.testing.assert_allclose(narrow(layers, x), model(layers, x), atol=0.02)
    assert train.autocast(lambda x: x / np.sqrt(x.shape[-1]))(x).dtype == np.float32


def test_autocast_keeps_what_the_model_assigns():
    class Model:
        total: nn.State[np.ndarray]

        def __init__(self):
            self.pair, self.total = (np.full(2, 1.001, np.float32), np.ones(2)), np.zeros(2)

        def __call__(self, x):
            self.total = self.total + x
            self.pair[1][0] = 5
            return self.pair[0] * x

    model = Model()
    weight = model.pair[0]
    assert train.autocast(model)(np.full(2, 3.0)).tolist() == [3, 3]
    assert model.pair[0] is weight and weight[0] == np.float32(1.001)
    assert (model.total.tolist(), model.pair[1].tolist()) == ([3, 3], [5, 1])
