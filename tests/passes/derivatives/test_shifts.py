"""A maximum is held constant exactly where it cancels."""

import numpy as np
import pytest

import zymase as zy
from zymase.testing import check_grads

pytestmark = pytest.mark.quick_code


X = np.random.default_rng(0).normal(size=(4, 4))


def shifted(x, axis=1):
    return x - x.max(axis, keepdims=True)


def normalized(weights, axis=1):
    return weights / weights.sum(axis, keepdims=True)


def log_sum_exp(x, share=1.0):
    top = x.max(1)
    return share * top + np.log(np.exp(x - top[:, None]).sum(1))


CANCELS = {
    "softmax": lambda x: normalized(np.exp(shifted(x))),
    "temperature and mask": lambda x: normalized(np.exp(shifted(x) / 0.7) * (X > -1)),
    "log softmax": lambda x: shifted(x) - np.log(np.exp(shifted(x)).sum(1, keepdims=True)),
    "log sum exp": log_sum_exp,
    "one maximum for all": lambda x: normalized(np.exp(x - x.max())),
}
MATTERS = {
    "not normalized": lambda x: np.exp(shifted(x)),
    "another axis": lambda x: normalized(np.exp(shifted(x)), 0),
    "transposed total": lambda x: np.exp(shifted(x)) / np.exp(shifted(x)).sum(1),
    "half put back": lambda x: log_sum_exp(x, 0.5),
    "squared": lambda x: np.exp(shifted(x)) * normalized(np.exp(shifted(x))),
    "with an epsilon": lambda x: np.exp(shifted(x)) / (np.exp(shifted(x)).sum(1)[:, None] + 0.1),
}


@pytest.mark.parametrize("name", CANCELS | MATTERS)
def test_only_a_maximum_that_cancels_is_held_constant(name):
    def loss(x):
        return np.sum(np.sin((CANCELS | MATTERS)[name](x) * X))

    assert ("stop_gradient" in str(zy.compile(zy.grad(loss)).lower(X))) == (name in CANCELS)
    check_grads(loss, (X,), order=2 if name == "softmax" else 1)
