"""The peak memory of causal attention on a long sequence, with its gradient."""

import functools

import jax
import numpy as np

import zymase as zy
from benchmarks import tables, with_jax, with_zymase
from benchmarks.race import OURS, Options, check_agreement, peak_bytes, side_of
from benchmarks.training import normal
from zymase import nn

_HEADS, _FEATURES = 2, 64


def _with_nn(qkv, heads):
    q, k, v = qkv.reshape(*qkv.shape[:2], 3, heads, -1).transpose(2, 0, 3, 1, 4)
    return nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(*qkv.shape[:2], -1)


FORMS = [
    ("Attention by `nn.attention`", _with_nn),
    ("Attention in plain NumPy", with_zymase.Ops.causal_attention),
]


def report(forms, options: Options, tokens: int = 8192) -> None:
    qkv = normal(np.random.default_rng(0), (1, tokens, 3 * _HEADS * _FEATURES))

    def gradient(library, attend):
        return library.jit(library.grad(lambda qkv: (attend(qkv, _HEADS) ** 2).sum()))

    def side(name, function, x, memory):
        made = side_of(name, lambda: np.array(function(x)), lambda slope: [slope])
        return made._replace(memory=memory)

    theirs = gradient(jax, with_jax.Ops.causal_attention)
    x = jax.device_put(qkv, jax.devices(options.device)[0])
    peer = side("jax.jit", theirs, x, lambda: with_jax.memory_of(theirs, x))
    title = f"Peak memory, {_HEADS} heads of {_FEATURES}, {tokens:,} tokens"
    tables.print_header(title, f"{OURS}, MB", "jax.jit, MB", "Ours over JAX's")
    for name, attend in forms:
        ours = gradient(zy, attend)
        memory = functools.partial(with_zymase.memory_of, ours)
        sides = [side(OURS, ours, zy.to_device(qkv, options.device), memory), peer]
        check_agreement(sides)
        own, their = map(peak_bytes, sides)
        tables.print_row(name, f"{own / 1e6:.2f}", f"{their / 1e6:.2f}", f"{own / their:.3f}")
