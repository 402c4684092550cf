"""What release 0.1.0 pickled still loads, and works."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import zymase as zy
from zymase import nn

STORED = Path(__file__).with_name("artifacts") / "release-0.1.0.pickle"


@pytest.fixture
def stored():
    return pickle.loads(STORED.read_bytes())


def test_a_module_runs_and_differentiates(stored):
    x = np.arange(3.0)
    np.testing.assert_allclose(stored["module"](x), np.sum(np.sin(x)))
    np.testing.assert_allclose(zy.grad(stored["module"])(x), np.cos(x))


def test_a_model_keeps_its_weights_and_its_optimiser(stored):
    model, images = stored["model"], np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2)
    assert model(images).tolist() == [[2 * 6 + 3 * 7 + 1]]
    stored["optimizer"].update(model, zy.to_host(model))  # Its weights serve as their gradients.
    assert model.layers[2].weight.tolist() == [[1], [1.5]]


def test_arrays_generators_and_functions(stored):
    assert type(stored["array"]) is zy.DeviceArray and stored["array"].tolist() == [0, 1, 2]
    assert stored["generator"].integers(1000, size=3).tolist() == [982, 495, 609]
    assert stored["compiled"](np.ones(3)).tolist() == [1, 2, 3]
    assert stored["mesh"].shape == {"data": 1}
    assert type(stored["activity"]) is zy.Duplicated
    transforms = [zy.grad, zy.vmap, zy.jacobian, zy.scan, zy.callback, zy.checkpoint, zy.ravel]
    assert stored["functions"] == [*transforms, zy.to_host, zy.custom_jvp, nn.save]


def test_it_loads_in_a_process_that_has_not_imported_zymase():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['module'])"
    done = subprocess.run(
        [sys.executable, "-c", script], input=STORED.read_bytes(), capture_output=True
    )
    assert b"stablehlo.sine" in done.stdout, done.stderr


def test_a_pickled_module_names_only_the_public_class(stored):
    assert b"jitting" not in pickle.dumps(stored["module"])
