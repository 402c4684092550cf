"""Callbacks, and what a fit's checkpoint takes, keeps and refuses."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import zymase as zy
from zymase import nn, optim, train

pytestmark = pytest.mark.quick_code

X = np.random.default_rng(0).normal(size=(8, 2))
DATA = X, X @ [[1.0], [2.0]] + 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def start(lr=0.1, **options):
    model = nn.Dense(2, 1, rng=0, dtype=np.float64)
    return model, optim.Adam(model, lr, **options)


def fit(state, epochs, data=DATA, loss=nn.mse, **options):
    return train.fit(*state, data, loss, epochs=epochs, batch_size=4, progress=False, **options)


def assert_same(first, second):
    np.testing.assert_equal(nn.arrays(first), nn.arrays(second))


def test_a_callback_sees_each_epoch_and_stops_the_fit_only_with_true():
    seen = []

    def callback(epoch, history):
        seen.append((epoch, len(history["loss"]), history["val_loss"][epoch]))
        return [None, 17, history["loss"][-1] < 0, np.True_][epoch]

    history = fit(start(), 9, validation=DATA, callback=callback)
    assert seen == [(i, i + 1, history["val_loss"][i]) for i in range(4)]


@pytest.mark.parametrize("lr", [0.1, optim.cosine(0.1, 20)])
def test_what_a_callback_changed_survives_a_resume(path, lr):
    def run(fatal=None, **options):
        _, opt = state = start(lr, frozen=["bias"])

        def callback(epoch, history):
            if epoch == fatal:
                raise KeyboardInterrupt
            opt.lr *= 0.5
            opt.frozen, opt.clip_norm = [], 1.0

        return state, fit(state, 4, callback=callback, **options)

    for fatal in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            run(fatal, checkpoint=path)
    (resumed, history), (whole, expected) = run(checkpoint=path), run()
    assert_same(resumed, whole)
    np.testing.assert_equal(history, expected)


@pytest.mark.parametrize(
    "change", [{"lr": 0.01}, {"clip_norm": 1.0}, {"frozen": ["bias"]}, {"betas": (0.5, 0.5)}]
)
def test_a_setting_that_the_user_changed_holds(path, change):
    fit(expected := start(), 1, rng=0, checkpoint=path)
    for name, value in change.items():
        setattr(expected[1], name, value)
    fit(expected, 1, shuffle=False, data=[(X[i], DATA[1][i]) for i in second_epoch()])
    fit(resumed := start(**change), 2, checkpoint=path)
    assert_same(resumed, expected)
    fit(again := start(), 2, checkpoint=path)
    assert all(getattr(again[1], name) == getattr(start()[1], name) for name in change)


def second_epoch():
    order = np.arange(8)
    np.random.default_rng([np.random.default_rng(0).integers(2**63), 1]).shuffle(order)
    return order.reshape(2, 4)


class Counting:
    def __init__(self, gain):
        self.weight, self.gain, self.calls = np.ones((2, 1)), gain, 0

    def __call__(self, x):
        self.calls += 1
        return self.gain * x @ self.weight


def test_a_models_setting_holds_and_its_counter_is_restored(path):
    for epochs, gain in ((1, 1.0), (2, 3.0)):
        model = Counting(gain)
        fit((model, optim.SGD(model)), epochs, checkpoint=path)
    assert (model.gain, model.calls) == (3, 4)


class Loader:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        return zip(self.x.reshape(2, 4, 2), self.y.reshape(2, 4, 1), strict=True)


@pytest.mark.parametrize("form", [lambda *pair: pair, Loader, lambda *pair: list(Loader(*pair))])
def test_other_data_is_refused_and_the_advice_works(path, form):
    fit(first := start(), 1, form(*DATA), checkpoint=path)
    before, state, other = path.read_bytes(), start(), form(X, DATA[1][::-1])
    with pytest.raises(nn.CheckpointError, match=r"other data.*prefix=\"model\""):
        fit(state, 2, other, checkpoint=path)
    assert path.read_bytes() == before
    assert_same(state, start())
    assert_same(nn.load(state[0], path, prefix="model"), first[0])
    assert len(fit(state, 1, other, checkpoint=path.with_name("new"))["loss"]) == 1
    assert len(fit(start(), 2, form(X.copy(), DATA[1]), checkpoint=path)["loss"]) == 2


def test_a_file_that_is_not_a_fits_is_left_alone(path):
    nn.save(start(), path)
    with pytest.raises(nn.CheckpointError, match="not the checkpoint of a fit"):
        fit(start(), 1, checkpoint=path)
    nn.load(start(), path)


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("place", [zy.to_host, zy.to_device])
def test_a_nan_gradient_reaches_neither_the_model_nor_its_checkpoint(path, place, accumulate):
    def rmse(outputs, targets, floor=0.0):
        return np.sqrt(nn.mse(outputs, targets) + floor)

    state, data = place(start()), (0 * X, start()[0](0 * X))
    options = {"checkpoint": path, "checkpoint_every": 1, "accumulate": accumulate}
    with pytest.raises(
        FloatingPointError, match=r"gradient of weight is NaN.*step 1.*under the root"
    ):
        fit(state, 1, data, rmse, **options)
    assert_same(zy.to_host(state), start())
    assert_same(nn.load(nn.Dense(2, 1, dtype=np.float64), path, prefix="model"), start()[0])


def test_a_rate_that_diverges_can_be_lowered(path):
    def run(lr, **options):
        model = start()[0]
        return fit((model, optim.SGD(model, lr)), 3, **options)

    with pytest.raises(FloatingPointError, match="Lower the rate"):
        run(1e200, checkpoint=path)
    np.testing.assert_equal(run(0.1, checkpoint=path), run(0.1))


def test_weights_that_a_callback_spoils_are_not_saved(path):
    state = start()
    with pytest.raises(FloatingPointError, match=r"model\.bias holds NaN"):
        fit(state, 2, checkpoint=path, callback=lambda *_: state[0].bias.fill(np.nan))
    assert np.isfinite(nn.load(state[0], path, prefix="model").bias).all()


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_update_that_overflows_is_found_although_no_step_follows(path, is_saved):
    model, options = start()[0], {"checkpoint": path} if is_saved else {}
    with pytest.raises(FloatingPointError, match=r"model\.weight holds NaN or infinity"):
        fit((model, optim.SGD(model, 1e308)), 1, (X[:4], 1e9 * DATA[1][:4]), **options)
    if is_saved:
        assert_same(nn.load(model, path, prefix="model"), start()[0])


def test_statistics_that_overflow_are_refused_and_a_mask_is_not(path):
    class Masked:
        def __init__(self):
            self.norm, self.mask = nn.BatchNorm(2, dtype=np.float64), np.array([0, -np.inf])

        def __call__(self, x):
            return np.exp(self.norm(x) + self.mask).sum(1, keepdims=True)

    model = Masked()
    fit((model, optim.SGD(model)), 1, checkpoint=path)
    with pytest.raises(FloatingPointError, match=r"norm\.running_var would become"):
        fit((model, optim.SGD(model)), 1, (1e200 * X, DATA[1]))


def test_a_fit_of_release_0_1_0_goes_on_as_it_did_there(path):
    shutil.copy(Path(__file__).with_name("artifacts") / "fit-0.1.0.safetensors", path)
    x = np.random.default_rng(0).normal(size=(10, 2)).astype(np.float32)
    model, data = nn.Chain(nn.Dense(2, 3), nn.Dropout(0.25), nn.Dense(3, 2)), (x, 1 * (x[:, 0] > 0))
    opt = optim.Adam(model, optim.cosine(0.1, 20), frozen=["layers.0.bias"])
    options = {"batch_size": 4, "metrics": [nn.accuracy], "validation": data, "progress": False}
    history = train.fit(model, opt, data, epochs=3, checkpoint=path, **options)
    np.testing.assert_allclose(history["loss"], [0.69693853, 0.44505064, 0.32441726], rtol=1e-5)
    np.testing.assert_allclose(history["val_loss"], [0.48495646, 0.31345212, 0.2191906], rtol=1e-5)
    np.testing.assert_allclose(history["accuracy"], [0.6, 0.7, 0.8])


@pytest.mark.slow
@pytest.mark.parametrize("has_generator", [False, True])
def test_a_shuffling_data_loader_resumes_in_the_middle_of_an_epoch(path, has_generator):
    import torch

    def run(fatal=None, seed=0, y=DATA[1], **options):
        def collate(examples):
            calls.append(None)
            if len(calls) == fatal:
                raise KeyboardInterrupt
            return torch.utils.data.default_collate(examples)

        calls, state = [], start()
        torch.manual_seed(seed)
        loader = torch.utils.data.DataLoader(
            torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y)),
            batch_size=2,
            shuffle=True,
            collate_fn=collate,
            generator=torch.Generator().manual_seed(seed) if has_generator else None,
        )
        train.fit(*state, loader, nn.mse, epochs=3, progress=False, **options)
        return state

    with pytest.raises(KeyboardInterrupt):
        run(7, checkpoint=path, checkpoint_every=1)
    with pytest.raises(nn.CheckpointError, match="other data"):
        run(y=-DATA[1], checkpoint=path)
    assert_same(run(seed=1, checkpoint=path), run())
