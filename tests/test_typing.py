"""mypy and pyright see a user's signatures through zymase, and flag only the wrong calls."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import zymase as zy

pytestmark = pytest.mark.slow

PROGRAM = """
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import zymase as zy
from zymase import *

Vector = NDArray[np.float64]
x: Vector = np.ones(3)


def energy(x: Vector, scale: float = 1.0) -> float:
    return scale * float(x @ x)


def cube(t: float) -> float:
    return t**3


@zy.compile
def bare(x: Vector) -> int:
    return len(x)


@compile(checks=False)
def with_options(x: Vector) -> int:
    return len(x)


class Model:
    @zy.jit
    def bare(self, x: Vector) -> int:
        return len(x)

    @zy.compile(device="cpu")
    def with_options(self, x: Vector) -> int:
        return len(x)

    @zy.custom_vjp
    def with_rule(self, x: Vector) -> int:
        return len(x)


assert_type(bare(x), int)
assert_type(with_options(x=x), int)
assert_type(Model().bare(x), int)
assert_type(Model.bare(Model(), x), int)
assert_type(Model().with_options(x), int)
assert_type(Model().with_rule(x), int)
assert_type(bare.lower(x), zy.Module)
bare("x")  # wrong
with_options(x, x)  # wrong
Model().bare("x")  # wrong
Model().with_options()  # wrong
Model().with_rule("x")  # wrong
zy.compile(cheks=False)  # wrong
zy.no_such_name  # wrong

assert_type(jit(energy)(x, scale=2), float)
assert_type(zy.value_and_grad(energy)(x)[0], float)
assert_type(zy.checkpoint(energy)(x), float)
assert_type(zy.custom_jvp(energy)(x), float)
assert_type(zy.custom_vjp(energy, nondiff_argnums=1)(x, 2.0), float)
assert_type(zy.jvp(energy, (x,), (x,))[0], float)
assert_type(zy.vjp(energy, x)[0], float)
assert_type(zy.stop_gradient(x), Vector)
x = grad(energy)(x) + zy.jacobian(energy)(x) + zy.hessian(energy)(x, 2.0)[0]
x = zy.vmap(energy, (0, None))(x, 2.0) + zy.vmap(cube)(x) + zy.vmap(zy.grad(cube))(x)
zy.jit(energy)(x, scale="2")  # wrong
grad(energy)("x")  # wrong
zy.jit(zy.grad(energy))(x, size=2)  # wrong
zy.value_and_grad(energy)("x")  # wrong
zy.vmap(energy)("x")  # wrong
zy.jacobian(energy)("x")  # wrong
zy.hessian(energy)()  # wrong
zy.checkpoint(energy)("x")  # wrong
zy.custom_jvp(energy)("x")  # wrong
zy.custom_vjp(energy)("x")  # wrong

on_device = zy.to_device(x)
array: zy.DeviceArray = on_device.block_until_ready()
energy(on_device) + energy(zy.to_host(array)) + bare(on_device * 2)
assert_type(zy.to_device(Model(), "cpu"), Model)
zy.to_device(Model()).no_such_method()  # wrong
zy.to_host(Model()).no_such_method()  # wrong

rng = zy.random.default_rng(np.random.default_rng(0))
dense = nn.Dense(3, 2, nn.relu, rng=rng, dtype="float32", weight_init=nn.init.normal)
model = nn.Chain([nn.Conv(1, 3, (3,), padding="same", rng=0), nn.MaxPool(2), dense, np.tanh])
opt = optim.AdamW(model, optim.warmup(optim.cosine(0.1, 9), 2), frozen=[dense, "*.bias"])
for given in (x, array, on_device, 1.5, 2, np.float32(1), [1.0, 2.0]):
    x = nn.relu(given) + nn.gelu(x=given, approximate=True) + dense(given) + model(given)
    x = nn.conv(given, given, stride=(1, 2)) + nn.attention(given, given, given)
    total: float = nn.mse(given, given) + rng.normal(given, given, size=(2, 3)).sum()
    outputs, (h, c) = nn.LSTM(3, 2)(given, (given, given), lengths=[1, 2])
rng.shuffle(array)
opt.update(model, grad(lambda model: nn.cross_entropy(model(x), [0]))(model))
opt.lr = optim.cosine(0.1, 9)
train.fit(model, opt, (x, array), nn.mse, metrics=[nn.mae], rng=rng, compute_dtype="bfloat16")
testing.check_grads(energy, (x,))
nn.relu(None)  # wrong
nn.softmax(x, axis="last")  # wrong
nn.max_pool(x, window=1.5)  # wrong
nn.Dense(3, 2, "relu")  # wrong
dense(dense)  # wrong
rng.normal(size=2.5)  # wrong
optim.SGD(model, lr="0.1")  # wrong
train.fit(model, opt, (x, x), epochs=1.5)  # wrong
"""


@pytest.mark.parametrize(
    "checker", [["mypy"], ["pyright", "--pythonpath", sys.executable]], ids=["mypy", "pyright"]
)
def test_a_checker_flags_the_wrong_lines_and_no_others(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # On the path, the package counts as installed, so only what it exports is visible.
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # No look for updates.
    paths = [str(Path(zy.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    command = [sys.executable, "-m", *checker, "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    lines = PROGRAM.splitlines()
    flagged = {int(n) for n in re.findall(r"program\.py:(\d+):.* error", done.stdout)}
    wrong = [line for line in lines if line.endswith("# wrong")]
    assert [lines[n - 1] for n in sorted(flagged)] == wrong, done.stdout + done.stderr
