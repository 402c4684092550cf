"""The models as they are, with `zymase.optim`, under `zymase.compile`."""

from functools import partial

import numpy as np

import zymase as zy
from benchmarks.networks.models import Task, layers_of
from benchmarks.race import OURS, Side, side_of
from zymase import nn, optim


class Ops:
    relu = nn.relu
    relu6 = nn.relu6
    gelu = partial(nn.gelu, approximate="tanh")
    max_pool = nn.max_pool
    spatial_mean = nn.GlobalAvgPool()


def arrays(model) -> list[dict[str, np.ndarray]]:
    """Each layer's, by name. The peers give theirs in this form."""
    return [nn.arrays(layer) for layer in layers_of(zy.to_host(model))]


def train(task: Task, device: str) -> Side:
    forward = task.forward

    @zy.compile
    def step(model, optimizer, inputs, labels):
        def loss(model):
            return nn.cross_entropy(forward(Ops, model, *inputs), labels)

        value, gradients = zy.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    model, inputs, labels = zy.to_device((task.model, task.inputs, task.labels), device)
    rule = partial(optim.Adam, **task.adam._asdict()) if task.adam else optim.SGD
    args = model, rule(model, task.rate), inputs, labels
    return Side(OURS, lambda: step(*args).block_until_ready(), lambda: arrays(model))


def _evaluated(function, task: Task, device: str) -> Side:
    compiled = zy.compile(function)
    model, inputs = zy.to_device((task.model, task.inputs), device)
    nn.eval(model)
    return side_of(
        OURS, lambda: compiled(model, *inputs).block_until_ready(), lambda y: [zy.to_host(y)]
    )


def infer(task: Task, device: str) -> Side:
    forward = task.forward
    return _evaluated(lambda model, *inputs: forward(Ops, model, *inputs), task, device)


def decode(task: Task, device: str) -> Side:
    forward = task.forward

    def generate(model, tokens, places):
        caches = [nn.KVCache(len(places)) for _ in model["blocks"]]
        logits = forward(Ops, model, tokens[:, :1], places[:1], caches)
        for place in places[1:]:
            logits = forward(Ops, model, logits.argmax(axis=-1), place[None], caches)
        return logits

    return _evaluated(generate, task, device)
