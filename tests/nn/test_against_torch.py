from functools import partial

import numpy as np
import pytest
from support.layers import ACTIVATIONS, CASES, SLOW_CASES, flat, tensor

import zymase as zy
from zymase import nn, optim

pytestmark = pytest.mark.slow
STEPS = 20
assert_close = partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-10, equal_nan=False)


@pytest.fixture
def torch():
    import torch

    return torch


def in_torch_layout(name, x):
    x = np.asarray(x)
    if x.ndim > 2:
        return x.transpose(-1, -2, *range(x.ndim - 2))
    return x if name.startswith(("Embedding", "LayerNorm")) else x.T


def twin_of(torch, name, case, layer):
    twin = case.twin(torch.nn).double()
    ours = nn.parameters(layer)
    if name != "Chain":
        assert list(ours) == [name for name, _ in twin.named_parameters()]
    for x, theirs in zip(ours.values(), twin.parameters(), strict=True):
        assert theirs.shape == in_torch_layout(name, x).shape
        theirs.data.copy_(tensor(in_torch_layout(name, x)))

    def call(x):
        if not case.channels_first:
            return flat((case.call_twin or case.call)(twin, x))
        return [twin(x.movedim(-1, 1)).movedim(1, -1)]

    return twin, call


def score(outputs):
    return sum(((y - 0.5) ** 2).mean() + (1 / (1 + y[..., :1] ** 2)).mean() for y in outputs)


@pytest.mark.parametrize("name", CASES | SLOW_CASES)
def test_layers_in_outputs_gradients_and_training(torch, name):
    case = (CASES | SLOW_CASES)[name]
    layer, x = case.build()
    twin, call_twin = twin_of(torch, name, case, layer)
    # The input is trained too, which also gives layers without parameters something to learn.
    model, their_x = zy.to_device((layer, x)), tensor(x).requires_grad_(not case.tokens)
    theirs = [*twin.parameters(), *([] if case.tokens else [their_x])]
    opt, their_opt = optim.SGD(model, 0.05, 0.9), torch.optim.SGD(theirs, 0.05, 0.9)

    @zy.compile
    def step(model, opt):
        def loss(model):
            outputs = flat(case.call(*model))
            return score(outputs), outputs

        (_, outputs), grads = zy.value_and_grad(loss, has_aux=True)(model)
        opt.update(model, grads)
        return outputs, grads

    for _ in range(STEPS):
        outputs, grads = step(model, opt)
        their_opt.zero_grad()
        expected = call_twin(their_x)
        score(expected).backward()
        their_opt.step()
        for found, wanted in zip(outputs, expected, strict=True):
            assert_close(found, wanted.detach())
            assert found.shape == wanted.shape
        for (path, found), wanted in zip(nn.parameters(grads).items(), theirs, strict=True):
            assert_close(found if path == "1" else in_torch_layout(name, found), wanted.grad)
    for state in ("running_mean", "running_var") if name.startswith("BatchNorm") else ():
        assert_close(getattr(model[0], state), getattr(twin, state))
    assert step.cache_info().traces == 1


def test_activations_and_their_slopes_also_at_kinks_and_far_out(torch):
    functional = torch.nn.functional
    special = {
        "log_sigmoid": functional.logsigmoid,
        "gelu by tanh": partial(functional.gelu, approximate="tanh"),
        **{name: partial(getattr(torch, name), dim=-1) for name in ("softmax", "log_softmax")},
    }
    x, weights = np.array([-800, -7, -1.5, -0.0, 0, 0.3, 2, 6, 9, 800.0]), np.arange(1.0, 11)
    x = np.stack([x, x / 200])

    @zy.jit
    def ours(x):
        slope = zy.grad(lambda x, f: np.sum(f(x) * weights))
        return {name: (f(x), slope(x, f)) for name, f in ACTIVATIONS.items()}

    for name, (value, slope) in ours(x).items():
        given = tensor(x).requires_grad_()
        expected = (special.get(name) or getattr(functional, name))(given)
        (expected * tensor(weights)).sum().backward()
        assert_close(value, expected.detach(), err_msg=name)
        assert_close(ACTIVATIONS[name](x), expected.detach(), err_msg=name)
        assert_close(slope, given.grad, err_msg=name)


RNG = np.random.default_rng(0)
LABELS, SHARES, WEIGHT = np.array([2, 0, -100, 1, 2]), RNG.dirichlet([1, 1, 1], 5), RNG.random(3)


@pytest.mark.parametrize(
    ("ours", "theirs", "targets", "options"),
    [
        ("cross_entropy", "cross_entropy", LABELS, {}),
        ("cross_entropy", "cross_entropy", LABELS, {"weight": WEIGHT, "label_smoothing": 0.2}),
        ("cross_entropy", "cross_entropy", LABELS % 3, {"ignore_index": 1, "reduction": "none"}),
        ("cross_entropy", "cross_entropy", SHARES, {"weight": WEIGHT, "label_smoothing": 0.1}),
        ("mse", "mse_loss", SHARES, {}),
        ("mae", "l1_loss", SHARES, {"reduction": "sum"}),
        ("huber", "huber_loss", SHARES, {"delta": 0.7}),
        (*["binary_cross_entropy_with_logits"] * 2, SHARES, {}),
    ],
)
def test_losses(torch, ours, theirs, targets, options):
    x = np.random.default_rng(1).normal(0, 2, (5, 3))
    their_x = tensor(x).requires_grad_()
    their_options = {k: tensor(v) if k == "weight" else v for k, v in options.items()}
    loss = partial(getattr(nn, ours), **options)
    gradient = zy.grad(lambda x: np.sum(loss(x, targets)))
    for _ in range(STEPS):
        expected = getattr(torch.nn.functional, theirs)(their_x, tensor(targets), **their_options)
        (slope,) = torch.autograd.grad(expected.sum(), their_x)
        assert_close(loss(x, targets), expected.detach())
        assert_close(gradient(x), slope)
        x, their_x = x - 0.3 * gradient(x), their_x - 0.3 * slope


@pytest.mark.parametrize(
    ("name", "options", "dtype"),
    [
        ("SGD", {}, np.float64),
        ("SGD", {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.1}, np.float64),
        ("SGD", {"lr": 0.02, "momentum": 0.8, "nesterov": True, "clip_norm": 2.0}, np.float64),
        ("Adam", {}, np.float64),
        ("Adam", {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.1}, np.float64),
        ("Adam", {"lr": 0.1}, np.complex128),
        ("AdamW", {}, np.float64),
        ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "clip_norm": 1.0}, np.float32),
        ("RMSprop", {}, np.float64),
        (
            "RMSprop",
            {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1},
            np.float64,
        ),
        ("RMSprop", {"momentum": 0.5}, np.complex128),
    ],
)
def test_optimisers(torch, name, options, dtype):
    rng = np.random.default_rng(2)
    model = [rng.normal(size=shape).astype(dtype) for shape in ((3, 2), ())]
    model[0] *= 1 + 2j if dtype == np.complex128 else 1
    theirs = [tensor(x).requires_grad_() for x in model]
    opt = getattr(optim, name)(model, **options)
    their_options = {key: value for key, value in options.items() if key != "clip_norm"}
    their_opt = getattr(torch.optim, name)(theirs, **their_options)

    def loss(p):
        return (abs(p[0] * p[1] - 1) ** 2).sum() + (abs(p[0]) ** 3).sum()

    gradient = zy.grad(loss)
    for _ in range(STEPS):
        opt.update(model, gradient(model))
        their_opt.zero_grad()
        loss(theirs).backward()
        torch.nn.utils.clip_grad_norm_(theirs, options.get("clip_norm", np.inf))
        their_opt.step()
    for found, expected in zip(model, theirs, strict=True):
        assert_close(found, expected.detach(), rtol=1e-5 if dtype == np.float32 else 1e-8)


def test_freezing_and_thawing_is_torchs_requires_grad(torch):
    model = {"a": np.array([1.0, -2.0]), "b": np.array([3.0, 0.5])}
    theirs = {name: tensor(x).requires_grad_() for name, x in model.items()}
    opt, their_opt = (
        optim.AdamW(model, 0.1, trainable=["a"]),
        torch.optim.AdamW(theirs.values(), 0.1),
    )
    for trained in ("a", "a", "a", "ab", "ab", "b", "b", "ab", "ab"):
        opt.trainable = list(trained)
        opt.update(model, {name: 3 * x**2 for name, x in model.items()})
        their_opt.zero_grad()
        sum((theirs[name] ** 3).sum() for name in trained).backward()
        their_opt.step()
    for name, x in model.items():
        assert_close(x, theirs[name].detach(), rtol=1e-10)


@pytest.mark.parametrize("options", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}])
def test_muon(torch, options):
    rng = np.random.default_rng(0)
    model = [np.zeros(shape, np.float32) for shape in ((4, 12), (12, 4))]
    theirs = [tensor(x.T.copy()).requires_grad_() for x in model]
    opt, their_opt = optim.Muon(model, 0.1, **options), torch.optim.Muon(theirs, 0.1, **options)
    for _ in range(STEPS):
        grads = [rng.normal(size=x.shape).astype(np.float32) for x in model]
        opt.update(model, grads)
        for x, gradient in zip(theirs, grads, strict=True):
            x.grad = tensor(gradient.T.copy())
        their_opt.step()
    for found, expected in zip(model, theirs, strict=True):
        # PyTorch orthogonalises in bfloat16. tests/optim has the exact comparison.
        assert np.linalg.norm(found - expected.detach().numpy().T) < 0.03 * np.linalg.norm(found)


@pytest.mark.parametrize("history_size", [3, 100])
def test_lbfgs(torch, history_size):
    model = [np.array([[1.0, -2.0], [0.5, 3.0]]), np.array(2.0)]
    theirs = [tensor(x).requires_grad_() for x in model]
    opt = optim.LBFGS(model, 0.3, history_size)
    their_opt = torch.optim.LBFGS(theirs, 0.3, max_iter=1, history_size=history_size)

    def loss(p):
        return ((p[0] - p[1]) ** 2).sum() + (p[0] ** 4).sum() + (p[1] - 1) ** 2

    def closure():
        their_opt.zero_grad()
        (value := loss(theirs)).backward()
        return value.detach()

    gradient = zy.grad(loss)
    for _ in range(STEPS):
        opt.update(model, gradient(model))
        their_opt.step(closure)
    for found, expected in zip(model, theirs, strict=True):
        assert_close(found, expected.detach(), rtol=1e-8)


def test_a_warm_up_and_then_a_cosine(torch):
    schedulers, x = torch.optim.lr_scheduler, np.zeros(1)
    their_opt = torch.optim.SGD([tensor(x).requires_grad_()], 0.3)
    parts = (
        schedulers.LinearLR(their_opt, 1 / 5, 1, 4),
        schedulers.CosineAnnealingLR(their_opt, 15, 0.01),
    )
    scheduler = schedulers.SequentialLR(their_opt, list(parts), [5])
    opt = optim.SGD(x, optim.warmup(optim.cosine(0.3, 15, final=0.01), 5))
    for _ in range(STEPS):
        before, (expected,) = x.copy(), scheduler.get_last_lr()
        assert_close(opt.lr, expected)
        opt.update(x, np.ones(1))
        assert_close(before - x, expected)
        their_opt.step()
        scheduler.step()


def test_dropout_is_torchs_given_the_mask(torch):
    x = np.random.default_rng(3).normal(size=20_000)
    layer, their_x = nn.Dropout(0.3, rng=0), tensor(x).requires_grad_()
    y, pullback = zy.vjp(layer, x)
    expected = torch.nn.Dropout(0.3)(their_x)
    expected.sum().backward()
    kept, their_kept = y != 0, expected.detach().numpy() != 0
    assert abs(kept.mean() - their_kept.mean()) < 0.025
    both = kept & their_kept
    assert_close(y[both], expected.detach().numpy()[both])
    assert_close(pullback(np.ones_like(x))[0], kept * their_x.grad.max().item())


def test_default_weights_are_spread_like_torchs(torch):
    from scipy import stats

    t = torch.nn
    torch.manual_seed(0)
    for ours, theirs in [
        (nn.Dense(60, 90, rng=0), t.Linear(60, 90)),
        (nn.Conv(40, 80, 3, groups=2, rng=0), t.Conv2d(40, 80, 3, groups=2)),
        (nn.ConvTranspose(20, 80, 3, rng=0), t.ConvTranspose2d(20, 80, 3)),
        (nn.Embedding(50, 40, rng=0), t.Embedding(50, 40)),
        (nn.MultiHeadAttention(40, 2, rng=0), t.MultiheadAttention(40, 2)),
        (nn.LSTM(10, 40, rng=0), t.LSTM(10, 40)),
    ]:
        for x, y in zip(nn.parameters(ours).values(), theirs.parameters(), strict=True):
            assert x.dtype == np.float32
            assert stats.ks_2samp(x.ravel(), y.detach().numpy().ravel()).pvalue > 1e-4
