"""The examples of pretrained models, against the same weights in PyTorch. They download 500 MB."""

import importlib
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import zymase as zy
from zymase import nn

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "examples")
        yield importlib.import_module


def torch_weights(example, source):
    from safetensors.torch import load_file

    weights = load_file(example("pretrained").fetch(source, "model.safetensors"))
    # In float32 PyTorch's own gradients of GPT-2 are off by more than a thousandth.
    trained = {k for k in weights if k.endswith(("weight", "bias")) and ".attn.bias" not in k}
    return {name: x.double().requires_grad_(name in trained) for name, x in weights.items()}


def assert_within_a_thousandth(found, expected, name=""):
    """Absolutely, and also relative to the largest element."""
    error, size = np.abs(np.asarray(found) - expected).max(), np.abs(expected).max()
    assert found.shape == expected.shape and error < 1e-3 * min(size, 1), (name, error, size)


def logits_and_gradients(model, x, y):
    def loss(model, x, y):
        logits = model(x)
        return nn.cross_entropy(logits, y), logits

    grads, logits = zy.grad(loss, has_aux=True)(model, x, y)
    return logits, grads


def resnet_in_torch(w, x):
    from torch.nn import functional

    def unit(x, conv, norm, stride=1):
        kernel = w[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(w[f"{norm}.{name}"] for name in names))

    x = functional.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{i}.{j}" for i in (1, 2, 3, 4) for j in (0, 1)):
        halves = f"{block}.downsample.0.weight" in w
        y = unit(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
        x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = (x + unit(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return functional.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


def test_resnet_matches_torch(example):
    import torch
    from matplotlib import cbook

    resnet = example("resnet")
    model, settings = resnet.load(resnet.MODEL)
    _, images = resnet.read_picture(cbook.get_sample_data("grace_hopper.jpg", False), settings)
    logits, grads = logits_and_gradients(model, images, np.array([652]))
    weights = torch_weights(example, resnet.MODEL)
    expected = resnet_in_torch(weights, torch.tensor(images).double().permute(0, 3, 1, 2))
    torch.nn.functional.cross_entropy(expected, torch.tensor([652])).backward()
    assert_within_a_thousandth(logits, expected.detach().numpy())
    trained, found = (
        {k: x for k, x in weights.items() if x.requires_grad},
        resnet.torch_names(grads),
    )
    assert len(trained) == len(nn.parameters(grads))
    for name, x in trained.items():
        assert_within_a_thousandth(found[name], resnet.channels_last(x.grad.numpy()), name)


def test_resnet_from_a_folder_sees_a_military_uniform(example, tmp_path, monkeypatch, capsys):
    resnet = example("resnet")
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).symlink_to(example("pretrained").fetch(resnet.MODEL, name))
    plot = tmp_path / "plot.png"
    monkeypatch.setattr("sys.argv", ["resnet.py", "--model", str(tmp_path), "--plot", str(plot)])
    resnet.main()
    assert "ImageNet class 652" in capsys.readouterr().out and plot.exists()


def gpt2_in_torch(weights, tokens):
    from torch.nn import functional

    w = {name.removeprefix("transformer."): x for name, x in weights.items()}

    def norm(x, name):
        return functional.layer_norm(x, (768,), w[f"{name}.weight"], w[f"{name}.bias"])

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)]
    for block in (f"h.{i}" for i in range(6)):
        parts = linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn").chunk(3, -1)
        heads = (part.unflatten(1, (12, 64)).transpose(0, 1) for part in parts)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + linear(mixed.transpose(0, 1).flatten(1), f"{block}.attn.c_proj")
        hidden = linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        x = x + linear(functional.gelu(hidden, approximate="tanh"), f"{block}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


def test_gpt2_matches_torch_writes_in_a_loop_and_learns(example):
    import torch

    gpt2 = example("gpt2")
    model, tokenizer = gpt2.load(gpt2.MODEL)
    tokens = np.array(tokenizer.encode(gpt2.TEXT).ids[:17])
    logits, grads = logits_and_gradients(model, tokens[None, :-1], tokens[None, 1:])
    weights = torch_weights(example, gpt2.MODEL)
    expected = gpt2_in_torch(weights, torch.tensor(tokens[:-1]))
    torch.nn.functional.cross_entropy(expected, torch.tensor(tokens[1:])).backward()
    assert_within_a_thousandth(logits[0], expected.detach().numpy())
    assert len(nn.parameters(grads)) == sum(x.requires_grad for x in weights.values())
    for name, found in nn.parameters(grads).items():
        assert_within_a_thousandth(found, weights[f"transformer.{name}"].grad.numpy(), name)

    arguments = model, tokens[:8], 10, 0.0, zy.random.default_rng(0)
    written, length = zy.to_host(gpt2.generate(*arguments))
    likeliest = gpt2_in_torch(weights, torch.tensor(written)).argmax(-1)
    assert length == 18 and written[8:].tolist() == likeliest[7:-1].tolist()
    text = str(gpt2.generate.lower(*arguments))
    assert text.count("stablehlo.while") == 1 and "dynamic_update_slice" in text

    del weights, expected, grads
    losses = list(gpt2.fine_tune(model, tokens, 3, np.random.default_rng(0)))
    assert losses[0] > losses[1] > losses[2]


def test_lora_stops_early_and_resumes_after_a_kill_to_the_same_bits(
    example, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("ZYMASE_CACHE_DIR", str(tmp_path / "cache"))  # The runs compile once.
    lora, killed, whole = example("lora"), tmp_path / "killed", tmp_path / "whole"
    command = [sys.executable, lora.__file__, "--checkpoint", killed]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        first = process.stdout.readline()
        process.kill()
    assert first.startswith("epoch 1:") and process.returncode == -signal.SIGKILL
    assert 0 < len(load_file(killed)["fit.steps.loss"]) <= 12

    model, history = lora.fine_tune(lora.MODEL, None, killed, 20)
    assert "| 0/120" not in capsys.readouterr().err
    lora.fine_tune(lora.MODEL, None, whole, 20)
    assert killed.read_bytes() == whole.read_bytes()
    assert len(history["loss"]) < 20 and history["val_accuracy"][-1] > 0.85
    before = nn.parameters(lora.load(lora.MODEL, 4))
    changed = {
        k for k, x in nn.parameters(model).items() if np.any(np.asarray(x) != np.asarray(before[k]))
    }
    assert changed == {name for name in before if "lora_" in name or name.startswith("head")}
