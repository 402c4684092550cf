"""Training in plain NumPy under `zymase.jit`."""

import math

import numpy as np

import zymase as zy
from benchmarks.race import OURS, Side
from zymase import nn


class Ops:
    max_pool = nn.max_pool
    avg_pool = nn.avg_pool
    conv_transpose = nn.conv_transpose
    tanh = np.tanh

    def euler(slope, x, steps):
        for _ in range(steps):
            x = x + 0.05 * slope(x)
        return x

    def conv(x, w, b, **options):
        return nn.conv(x, w, **options) + b

    def dense(x, w, b):
        return x @ w + b

    def relu(x):
        return np.maximum(x, 0)

    def flatten(x):
        return x.reshape(len(x), -1)

    def spatial_mean(x):
        return x.mean(axis=(1, 2))

    def gelu(x):
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    def softmax(x):
        weights = np.exp(x - x.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    def mean_squared_error(x, y):
        return np.mean((x - y) ** 2)

    def cross_entropy(x, y):
        x = x - x.max(axis=1, keepdims=True)
        return np.mean(np.log(np.exp(x).sum(axis=1)) - (x * y).sum(axis=1))

    def token_cross_entropy(x, labels):
        x = x - x.max(axis=-1, keepdims=True)
        chosen = np.take_along_axis(x, labels[..., None], axis=-1)[..., 0]
        return np.mean(np.log(np.exp(x).sum(axis=-1)) - chosen)

    def embed(tokens, table):
        return table[tokens]

    def layer_norm(x, scale, shift):
        x = x - x.mean(axis=-1, keepdims=True)
        return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-5) * scale + shift

    def causal_attention(qkv, heads):
        batch, length, _ = qkv.shape
        q, k, v = (
            x.reshape(batch, length, heads, -1).transpose(0, 2, 1, 3) for x in np.split(qkv, 3, -1)
        )
        scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
        weights = Ops.softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf))
        return (weights @ v).transpose(0, 2, 1, 3).reshape(batch, length, -1)

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    def lstm(xs, w, u, b):
        h = np.zeros((xs.shape[1], len(u)), xs.dtype)
        c = np.zeros_like(h)
        for x in xs:
            i, f, g, o = np.split(x @ w + h @ u + b, 4, axis=1)
            c = Ops.sigmoid(f) * c + Ops.sigmoid(i) * np.tanh(g)
            h = Ops.sigmoid(o) * np.tanh(c)
        return h

    def partials(field, x, t):
        def at(x, t):
            return field(np.stack([x, t]))[0]

        u_x = zy.grad(at)
        return [zy.vmap(f)(x, t) for f in (at, zy.grad(at, 1), u_x, zy.grad(u_x))]

    def wave(u, courant, steps):
        before = u
        for _ in range(steps):
            after = np.zeros_like(u)
            curve = u[2:] - 2 * u[1:-1] + u[:-2]
            after[1:-1] = 2 * u[1:-1] - before[1:-1] + courant**2 * curve
            before, u = u, after
        return u


def _sgd(problem, parameters, slopes, _):
    for parameter, slope in zip(parameters, slopes, strict=True):
        parameter -= problem.rate * slope


def _adam(problem, parameters, slopes, state):
    (first, second), eps = problem.adam
    count, means, squares = state
    count += 1
    for parameter, slope, mean, square in zip(parameters, slopes, means, squares, strict=True):
        mean[...] = first * mean + (1 - first) * slope
        square[...] = second * square + (1 - second) * slope**2
        size = np.sqrt(square / (1 - second**count)) + eps
        parameter -= problem.rate / (1 - first**count) * mean / size


def _flat(layers):
    return [array for layer in layers for array in layer]


def memory_of(compiled):
    return compiled._specializations[0].program.memory()


def trainer(problem, device) -> Side:
    loss, update = problem.loss, _adam if problem.adam else _sgd
    settings = problem._replace(layers=None, batch=None)

    @zy.jit
    def step(layers, state, batch):
        value, gradients = zy.value_and_grad(lambda p: loss(Ops, p, *batch))(layers)
        update(settings, _flat(layers), _flat(gradients), state)
        return value

    moments = ([np.zeros_like(x) for x in _flat(problem.layers)] for _ in range(2))
    state = (np.zeros((), np.float32), *moments) if problem.adam else ()
    layers, state, batch = zy.to_device((problem.layers, state, problem.batch), device)
    return Side(
        OURS,
        lambda: step(layers, state, batch).block_until_ready(),
        lambda: _flat(zy.to_host(layers)),
        lambda: memory_of(step),
    )
