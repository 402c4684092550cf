"""The models and the rows. All are in float32.

A model is dicts and lists of `zymase.nn`'s layers. A peer replaces each layer by its own with the
same weights, so a model's `forward(ops, model, *inputs)` is written once.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from benchmarks.training import Adam, normal
from zymase import nn


class Task(NamedTuple):
    forward: Callable
    model: dict
    inputs: tuple[np.ndarray, ...]
    labels: np.ndarray
    adam: Adam | None = None
    """Without it, the update is plain SGD."""
    rate: float = 0.1

    @property
    def cache_shape(self) -> tuple[int, ...]:
        """Of a GPT block's keys, or its values."""
        layer, (batch, length) = self.model["blocks"][0]["attention"], self.labels.shape
        return batch, layer.num_heads, length, layer.embed_dim // layer.num_heads


class Network(NamedTuple):
    name: str
    work: Literal["train", "infer", "decode"]
    """To decode is to start from the first token, and pick the likeliest at every position."""
    make: Callable[[np.random.Generator], Task]


def converted(model, convert: Callable, as_dict=dict, as_list=list):
    """The same dicts and lists, with `convert(layer)` in the place of each layer."""
    again = partial(converted, convert=convert, as_dict=as_dict, as_list=as_list)
    if isinstance(model, dict):
        return as_dict({name: again(part) for name, part in model.items()})
    return as_list([again(part) for part in model]) if isinstance(model, list) else convert(model)


def layers_of(model) -> list:
    """In the order of the names, which JAX's dicts take too."""
    if isinstance(model, dict):
        return layers_of([model[name] for name in sorted(model)])
    return [x for part in model for x in layers_of(part)] if isinstance(model, list) else [model]


def _unit(rng, inputs, outputs, window, stride=1, groups=1):
    """A convolution and its BatchNorm, which looks trained so that a check can see each array."""
    options = {"stride": stride, "padding": window // 2, "groups": groups, "bias": False}
    conv, norm = nn.Conv(inputs, outputs, window, rng=rng, **options), nn.BatchNorm(outputs)
    conv.weight *= 2  # Or in evaluation the image would fade away within a few layers.
    for array in nn.arrays(norm).values():
        array += normal(rng, outputs, 0.1)
    return nn.Chain(conv, norm)


def _images(rng, batch, size, classes):
    return (normal(rng, (batch, size, size, 3)),), rng.integers(classes, size=batch)


def _resnet(ops, model, x, pools):
    x = ops.relu(model["stem"](x))
    if pools:
        x = ops.max_pool(x, 3, 2, padding=1)
    for block in model["blocks"]:
        shortcut = block["shortcut"](x) if "shortcut" in block else x
        x = ops.relu(block["second"](ops.relu(block["first"](x))) + shortcut)
    return model["head"](ops.spatial_mean(x))


def resnet(rng, batch, size, widths, classes, pools):
    """Two basic blocks for each width. It starts as for ImageNet if it `pools`, else for CIFAR."""
    blocks, last = [], widths[0]
    for width in np.repeat(widths, 2).tolist():
        stride = 1 if width == last else 2
        block = {"first": _unit(rng, last, width, 3, stride), "second": _unit(rng, width, width, 3)}
        blocks.append(block | ({"shortcut": _unit(rng, last, width, 1, 2)} if stride > 1 else {}))
        last = width
    stem = _unit(rng, 3, widths[0], *((7, 2) if pools else (3, 1)))
    model = {"stem": stem, "blocks": blocks, "head": nn.Dense(last, classes, rng=rng)}
    return Task(partial(_resnet, pools=pools), model, *_images(rng, batch, size, classes))


def _mobilenet(ops, model, x):
    x = ops.relu6(model["stem"](x))
    for block in model["blocks"]:
        y = ops.relu6(block["expand"](x)) if "expand" in block else x
        y = block["project"](ops.relu6(block["depthwise"](y)))
        x = x + y if x.shape == y.shape else y
    return model["head"](ops.spatial_mean(ops.relu6(model["last"](x))))


def mobilenet(rng, batch, size, stages, classes):
    """Version 2. A stage is an expansion, a width, a number of blocks and a first stride."""
    blocks, last = [], 32
    for expansion, width, count, first_stride in stages:
        for stride in [first_stride] + [1] * (count - 1):
            wide = expansion * last
            block = {"expand": _unit(rng, last, wide, 1)} if expansion > 1 else {}
            block["depthwise"] = _unit(rng, wide, wide, 3, stride, groups=wide)
            blocks.append(block | {"project": _unit(rng, wide, width, 1)})
            last = width
    model = {
        "stem": _unit(rng, 3, 32, 3, 2),
        "blocks": blocks,
        "last": _unit(rng, last, 4 * last, 1),
        "head": nn.Dense(4 * last, classes, rng=rng),
    }
    return Task(_mobilenet, model, *_images(rng, batch, size, classes))


def _gpt(ops, model, tokens, places, caches=None):
    x = model["words"](tokens) + model["places"](places)
    for number, block in enumerate(model["blocks"]):
        cache = caches[number] if caches else None
        x = x + block["attention"](block["first_norm"](x), cache=cache)
        x = x + block["down"](ops.gelu(block["up"](block["second_norm"](x))))
    return model["head"](model["norm"](x))


def gpt(rng, batch, length, depth, width, heads, vocabulary):
    def block():
        return {
            "first_norm": nn.LayerNorm(width),
            "attention": nn.MultiHeadAttention(width, heads, causal=True, rng=rng),
            "second_norm": nn.LayerNorm(width),
            "up": nn.Dense(width, 4 * width, rng=rng),
            "down": nn.Dense(4 * width, width, rng=rng),
        }

    model = {
        "words": nn.Embedding(vocabulary, width, rng=rng),
        "places": nn.Embedding(length, width, rng=rng),
        "blocks": [block() for _ in range(depth)],
        "norm": nn.LayerNorm(width),
        "head": nn.Dense(width, vocabulary, rng=rng),
    }
    tokens, following = rng.integers(vocabulary, size=(2, batch, length))
    return Task(_gpt, model, (tokens, np.arange(length)), following, Adam(), rate=0.01)


def _lstms(ops, model, x):
    return model["head"](model["lstm"](x)[0])


def lstms(rng, batch, length, depth, inputs, width):
    """It labels every step."""
    model = {"lstm": nn.LSTM(inputs, width, depth, rng=rng), "head": nn.Dense(width, 10, rng=rng)}
    labels = rng.integers(10, size=(batch, length))
    return Task(_lstms, model, (normal(rng, (batch, length, inputs)),), labels, rate=1.0)


def _row(name, work, model, *sizes) -> Network:
    return Network(name, work, lambda rng: model(rng, *sizes))


_V2 = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2)]
_V2 += [(6, 320, 1, 1)]

NETWORKS = [
    _row("ResNet-14 step, 8 x 32x32", "train", resnet, 8, 32, (32, 64, 128), 10, False),
    _row("MobileNet step, 6 blocks, 16 x 64x64", "train", mobilenet, 16, 64, _V2[:3], 10),
    _row("GPT step, 4 blocks of 192, Adam, 4 x 128", "train", gpt, 4, 128, 4, 192, 3, 1024),
    _row("LSTM step, 2 layers of 256, 16 x 50", "train", lstms, 16, 50, 2, 128, 256),
    _row("ResNet-18 inference, 224x224", "infer", resnet, 1, 224, (64, 128, 256, 512), 1000, True),
    _row("MobileNetV2 inference, 224x224", "infer", mobilenet, 1, 224, _V2, 1000),
    _row("GPT inference, 4 blocks of 256, 256 tokens", "infer", gpt, 1, 256, 4, 256, 4, 1024),
    _row("LSTM inference, 2 layers of 256, 300 steps", "infer", lstms, 1, 300, 2, 128, 256),
    _row("GPT decoding, 4 blocks of 256, 64 tokens", "decode", gpt, 1, 64, 4, 256, 4, 1024),
]

SMALL = [
    *(
        _row(f"ResNet, {w}", w, resnet, 3, 16, (16, 32), 5, w == "infer")
        for w in ("train", "infer")
    ),
    *(_row(f"MobileNet, {w}", w, mobilenet, 3, 16, _V2[:2], 5) for w in ("train", "infer")),
    *(_row(f"GPT, {w}", w, gpt, 2, 12, 2, 16, 2, 30) for w in ("train", "infer", "decode")),
    *(_row(f"LSTM, {w}", w, lstms, 2, 12, 2, 5, 8) for w in ("train", "infer")),
]
WARM_UP = _row("Warm-up", "train", gpt, 2, 4, 0, 8, 1, 5)
