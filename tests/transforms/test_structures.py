"""`tree_map`, and transforms as objects that are pickled or kept in a model."""

import collections
import pickle

import numpy as np
import pytest

import zymase as zy
from zymase import nn

pytestmark = pytest.mark.quick_code

Pair = collections.namedtuple("Pair", "left right")
X = np.array([1.0, 2.0])


def structure(n):
    tied = np.full(2, float(n))
    return {"pair": Pair(tied, [tied]), "gain": np.array(float(n)), "eps": 0.5, "name": "a"}


@pytest.mark.parametrize("run", [lambda f: f, zy.jit])
def test_tree_map_keeps_ties_classes_and_other_fields(run):
    found = run(lambda a, b: zy.tree_map(lambda x, y: x - 2 * y, a, b))(structure(7), structure(2))
    np.testing.assert_equal(found, structure(3))
    assert type(found["pair"]) is Pair and found["pair"].left is found["pair"].right[0]
    assert type(found["gain"]) is np.ndarray


def test_tree_map_on_a_model_with_a_generator():
    model = nn.Chain(nn.Dense(2, 2, rng=0), nn.Dropout(0.5, rng=0))
    grads = zy.grad(lambda m: m[0](X).sum())(model)
    moved = zy.tree_map(lambda p, g: p - g, model, grads)
    np.testing.assert_array_equal(moved[0].bias, model[0].bias - 1)
    mean = zy.tree_map(lambda a, b: (a + b) / 2, model, moved)
    assert zy.tree_map(lambda *xs: np.stack(xs), model, moved)[1].rng.state.shape == (2, 3)
    masks = [each[1](np.ones(50)).tolist() for each in (model, moved, mean)]
    assert masks[0] == masks[1] == masks[2]


def test_tree_map_refuses_structures_that_differ():
    with pytest.raises(zy.ArgumentError, match=r"others\[0\] lacks \['b'\]"):
        zy.tree_map(np.add, {"a": X, "b": X + 1}, {"a": X})
    with pytest.raises(zy.ArgumentError, match="not tied"):
        zy.tree_map(np.add, [X, X], [X, X + 1])


def cubes(x):
    return np.sum(x**3)


@zy.checkpoint
def decorated(x):
    return np.sum(x**3)


@zy.custom_jvp
def with_rule(x):
    return np.sum(x**3)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (zy.grad(cubes), 3 * X**2),
        (zy.vmap(zy.value_and_grad(cubes)), (X**3, 3 * X**2)),
        (zy.jit(zy.hessian(zy.checkpoint(cubes))), np.diag(6 * X)),
        (zy.grad(decorated), 3 * X**2),
        (with_rule, 9),
    ],
)
def test_transforms_pickle(f, expected):
    loaded = pickle.loads(pickle.dumps(f))
    np.testing.assert_allclose(loaded(X), expected)
    assert loaded.__name__ == f.__name__


def test_a_checkpointed_layer_is_part_of_its_model():
    plain = nn.Dense(2, 2, np.tanh, rng=0)
    model, gradient = nn.Chain(zy.checkpoint(plain)), zy.grad(lambda m: m(X).sum())
    assert list(nn.parameters(model)) == ["layers.0.fun.weight", "layers.0.fun.bias"]
    np.testing.assert_allclose(gradient(model)[0].fun.weight, gradient(plain).weight, rtol=1e-6)


def test_a_checkpointed_function_sees_changes_to_what_it_captures():
    weight, settings = np.ones(2), {"power": 2}
    block = zy.checkpoint(lambda x: np.sum(weight * x ** settings["power"]))
    slope = zy.grad(lambda x: block(x))
    assert slope(X).tolist() == [2, 4]
    weight[0], settings["power"] = 5, 3
    assert slope(X).tolist() == [15, 12]
