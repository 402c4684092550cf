"""Mutated checkpoints. A load succeeds and leaves usable objects, or else changes nothing."""

import json
import random
import tempfile
from pathlib import Path

import numpy as np

import zymase as zy
from support.fuzzing import with_damaged_bytes
from zymase import nn, optim

VALUES = [
    None,
    True,
    -1,
    0,
    1,
    625,
    2**31,
    2**64,
    10**400,
    0.5,
    float("nan"),
    "",
    "F32",
    "BOOL",
    "F4",
]
VALUES += [
    [],
    {},
    [0],
    [2**62, 4],
    [1] * 70,
    [[]],
    {"complex": [1]},
    {"complex": ["a", "b"]},
    "\ud800",
]


def state(seed):
    model = nn.Chain(nn.Dense(2, 3, rng=np.random.default_rng(seed)), nn.BatchNorm(3))
    bit_generators = np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64
    return {
        "model": model,
        "optimiser": optim.Adam(model),
        "numbers": [seed, seed * 1j, np.float32(seed), np.full(2, seed > 0)],
        "log": [{"loss": 0.5, "pair": (1, None)}] * seed,
        "generators": [
            *(np.random.Generator(kind(seed)) for kind in bit_generators),
            *(np.random.RandomState(seed), random.Random(seed)),
        ],
    }


def saved(obj):
    with tempfile.TemporaryDirectory() as folder:
        nn.save(obj, path := Path(folder, "checkpoint"))
        return path.read_bytes()


INTACT, UNTOUCHED = saved(state(1)), saved(state(0))


def mutated(tree, rng):
    """With one part replaced, dropped or renamed."""
    if isinstance(tree, str) and tree.startswith("{") and rng.random() < 0.95:
        return json.dumps(mutated(json.loads(tree), rng))
    if not tree or not isinstance(tree, dict | list) or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if isinstance(tree, dict) and "__metadata__" in tree and rng.random() < 0.6:
        key = "__metadata__"
    if rng.random() < 0.9:
        tree[key] = mutated(tree[key], rng)
    elif isinstance(dropped := tree.pop(key), dict) and isinstance(tree, dict):
        tree[rng.choice(["", "model", f"{key}\n"])] = dropped
    return tree


def describe(seed):
    rng = random.Random(seed)
    if rng.random() < 0.2:
        return with_damaged_bytes(INTACT, rng)
    end = 8 + int.from_bytes(INTACT[:8], "little")
    tree = json.loads(INTACT[8:end])
    del tree["__metadata__"]["zymase_checksum"]  # It would refuse every mutation.
    tree["__metadata__"]["zymase_format_version"] = "1"
    header = json.dumps(mutated(tree, rng)).encode()
    return len(header).to_bytes(8, "little") + header + INTACT[end:]


def attempt(seed):
    target = state(0)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "checkpoint")).write_bytes(describe(seed))
        try:
            nn.load(target, path)
        except zy.Error:
            assert saved(target) == UNTOUCHED
            return
    for generator in target["generators"]:
        [generator.random() for _ in range(700)]
    saved(target)
