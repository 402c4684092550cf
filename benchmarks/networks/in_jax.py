"""The models under `jax.jit`, with layers that are pytrees, as in Equinox."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import with_jax
from benchmarks.networks.models import Task, converted, layers_of
from benchmarks.race import Side, side_of
from zymase import nn

NAME = "jax.jit"


class Ops(with_jax.Ops):
    relu6 = jax.nn.relu6


@jax.tree_util.register_pytree_node_class
class Layer:
    """Calls `function(arrays, x, *settings)`, which may replace some of the arrays."""

    def __init__(self, arrays: dict, function, *settings):
        self.arrays, self.function, self.settings = arrays, function, settings

    def __call__(self, x, **options):
        return self.function(self.arrays, x, *self.settings, **options)

    def tree_flatten(self):
        return (self.arrays,), (self.function, *self.settings)

    @classmethod
    def tree_unflatten(cls, static, children):
        return cls(*children, *static)


def _unit(p, x, stride, padding, groups, is_training):
    x = Ops.conv(x, p["layers.0.weight"], 0.0, stride, padding, groups)
    names = "layers.1.running_mean", "layers.1.running_var"
    mean, variance = (p[name] for name in names)
    if is_training:
        mean, count = x.mean((0, 1, 2)), x[..., 0].size
        variance = jnp.square(x).mean((0, 1, 2)) - jnp.square(mean)  # In one pass, as in Flax.
        for name, found in zip(names, (mean, variance * (count / (count - 1))), strict=True):
            p[name] = 0.9 * p[name] + 0.1 * found
    return (x - mean) * (lax.rsqrt(variance + 1e-5) * p["layers.1.weight"]) + p["layers.1.bias"]


def _attention(p, x, heads, cache):
    qkv = Ops.dense(x, p["in_proj_weight"], p["in_proj_bias"])
    if cache is None:
        attended = Ops.causal_attention(qkv, heads)
    else:
        q, k, v = qkv.reshape(len(x), 3, heads, 1, -1).swapaxes(0, 1)
        pairs = zip(cache.arrays, (k, v), strict=True)
        k, v = cache.arrays = [lax.dynamic_update_slice_in_dim(*x, cache.place, 2) for x in pairs]
        scores = q @ k.mT * q.shape[-1] ** -0.5
        weights = jax.nn.softmax(scores, where=jnp.arange(k.shape[2]) <= cache.place)
        attended = (weights @ v).reshape(x.shape)
    return Ops.dense(attended, p["out_proj.weight"], p["out_proj.bias"])


def _lstm(p, x, depth):
    """The products with a layer's inputs are one product, ahead of its scan."""
    x = x.swapaxes(0, 1)
    for layer in range(depth):
        kinds = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        w, u, first, second = (p[f"{kind}_l{layer}"] for kind in kinds)

        def cell(state, given, u=u):
            state = with_jax.lstm_state(given + state[0] @ u, state[1])
            return state, state[0]

        zeros = jnp.zeros((x.shape[1], len(u)))
        state, x = lax.scan(cell, (zeros, zeros), x @ w + (first + second))
    return x.swapaxes(0, 1), state


def _layer(layer: nn.Layer, is_training: bool) -> Layer:
    made = partial(Layer, {name: x.copy() for name, x in nn.arrays(layer).items()})
    match layer:
        case nn.Chain(layers=[conv, _]):
            return made(_unit, conv.stride, conv.padding, conv.groups, is_training)
        case nn.Dense():
            return made(lambda p, x: Ops.dense(x, p["weight"], p["bias"]))
        case nn.LayerNorm():
            return made(lambda p, x: Ops.layer_norm(x, p["weight"], p["bias"]))
        case nn.Embedding():
            return made(lambda p, x: Ops.embed(x, p["weight"]))
        case nn.MultiHeadAttention():
            return made(_attention, layer.num_heads)
        case nn.LSTM():
            return made(_lstm, layer.num_layers)
    raise TypeError(f"JAX's side has no {type(layer).__name__}")


def _on_device(task: Task, device: str, is_training: bool):
    model = converted(task.model, partial(_layer, is_training=is_training))
    return jax.device_put((model, task.inputs, task.labels), jax.devices(device)[0])


def train(task: Task, device: str) -> Side:
    def loss(model, inputs, labels):
        """It also gives the model, whose running statistics have moved."""
        return Ops.token_cross_entropy(task.forward(Ops, model, *inputs), labels), model

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(model, state, inputs, labels):
        (value, model), gradients = jax.value_and_grad(loss, has_aux=True)(model, inputs, labels)
        return *with_jax.updated(task, model, gradients, state), value

    model, *batch = _on_device(task, device, is_training=True)
    state = jax.device_put(with_jax.first_state(task, model), jax.devices(device)[0])

    def run():
        nonlocal model, state
        model, state, value = step(model, state, *batch)
        value.block_until_ready()

    return Side(NAME, run, lambda: [jax.tree.map(np.array, x.arrays) for x in layers_of(model)])


def _evaluated(function, task: Task, device: str) -> Side:
    jitted, (model, inputs, _) = jax.jit(function), _on_device(task, device, is_training=False)
    return side_of(
        NAME, lambda: jitted(model, *inputs).block_until_ready(), lambda y: [np.array(y)]
    )


def infer(task: Task, device: str) -> Side:
    return _evaluated(partial(task.forward, Ops), task, device)


def decode(task: Task, device: str) -> Side:
    shape, depth = task.cache_shape, len(task.model["blocks"])

    def generate(model, tokens, places):
        def advance(state, place):
            token, _, stored = state
            caches = [SimpleNamespace(arrays=arrays, place=place) for arrays in stored]
            logits = task.forward(Ops, model, token, place[None], caches)
            return (logits.argmax(axis=-1), logits, [cache.arrays for cache in caches]), None

        logits = jnp.zeros((len(tokens), 1, task.model["head"].out_features))
        start = tokens[:, :1], logits, [[jnp.zeros(shape)] * 2] * depth
        return lax.scan(advance, start, places)[0][1]

    return _evaluated(generate, task, device)
