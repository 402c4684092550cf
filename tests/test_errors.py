"""Errors are exported, and their tracebacks show the user's code."""

import traceback
from pathlib import Path

import numpy as np
import pytest

import zymase as zy

OURS = str(Path(zy.__file__).parent)


def helper(x):
    return x @ np.ones(5)


def wrong_shapes(x):
    return helper(x).sum()


class Model:
    method = zy.compile(lambda self, x: helper(x))


def frames_of(call, error):
    with pytest.raises(error) as caught:
        call()
    return traceback.extract_tb(caught.tb)


def test_a_traceback_leads_through_the_users_functions_alone():
    frames = frames_of(lambda: zy.jit(zy.grad(wrong_shapes))(np.ones(2)), ValueError)
    assert [frame.name for frame in frames] == ["frames_of", "<lambda>", "wrong_shapes", "helper"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: zy.jit(lambda x, i: x[i])(np.ones(2), np.array(5)), IndexError),
        (lambda: zy.grad(np.sin)(np.ones(2)), zy.ArgumentError),
        (lambda: zy.jit(lambda x: x[x > 0]).lower(np.ones(2)), zy.TraceError),
        (lambda: zy.compile(np.sin, device="abacus"), ValueError),
        (lambda: zy.to_device(np.ones(2)) + np.ones(3), ValueError),
        (lambda: zy.to_device(np.ones(2), "abacus"), ValueError),
        (lambda: Model().method(np.ones(2)), ValueError),
        (lambda: zy.grad(3), TypeError),
        (lambda: zy.vmap(np.add)(np.ones(2), np.ones(3)), zy.ArgumentError),
        (lambda: zy.jacobian(np.sin, mode="sideways"), zy.ArgumentError),
        (lambda: zy.jvp(np.sin, 1.0, 1.0), zy.ArgumentError),
        (lambda: zy.hvp(np.sin, (np.ones(2),), (np.ones(2),)), zy.ArgumentError),
        (lambda: zy.vjp(np.sin, np.ones(2))[1](np.ones(3)), zy.ArgumentError),
        (lambda: zy.ravel(np.ones(2))[1](np.ones(3)), zy.ArgumentError),
        (lambda: zy.cond(True, helper, helper, np.ones(2)), ValueError),
        (lambda: zy.testing.check_grads(np.sin, (1.0,), order=0), ValueError),
        (lambda: zy.scan(max, 0), zy.ArgumentError),
        (lambda: zy.checkpoint(np.sin, policy="all"), zy.UnsupportedError),
        (lambda: zy.custom_vjp(3), TypeError),
        (lambda: zy.nn.Dense(0, 1), ValueError),
        (lambda: zy.nn.Chain(zy.nn.Dense(2, 1))(np.ones(3)), ValueError),
        (lambda: zy.nn.max_pool(np.ones(3), 2), ValueError),
        (lambda: zy.nn.gelu(np.ones(3), "roughly"), ValueError),
        (lambda: zy.nn.mse(np.ones(3), np.ones(2)), ValueError),
        (lambda: zy.random.default_rng(0).normal(scale=-1), ValueError),
        (lambda: zy.optim.SGD([np.ones(2)], lr=-1), ValueError),
        (lambda: zy.optim.SGD([np.ones(2)]).update([np.ones(2)], [np.ones(3)]), zy.ArgumentError),
        (lambda: zy.train.fit(np.sin, None, np.ones(2)), zy.ArgumentError),
    ],
)
def test_no_frame_is_ours(call, error):
    assert [frame for frame in frames_of(call, error) if frame.filename.startswith(OURS)] == []


def test_our_frames_can_be_shown(monkeypatch):
    monkeypatch.setenv("ZYMASE_TRACEBACK", "full")
    frames = frames_of(lambda: zy.jit(wrong_shapes)(np.ones(2)), ValueError)
    assert any(frame.filename.startswith(OURS) for frame in frames)


def test_a_fault_of_ours_keeps_its_frames(monkeypatch):
    monkeypatch.setattr("zymase.jitting.specialization.simplify", None)
    frames = frames_of(lambda: zy.jit(np.sin)(np.ones(2)), TypeError)
    assert frames[-1].filename.startswith(OURS)


def test_every_class_of_error_is_exported_and_documented():
    page, classes = (Path(__file__).parents[1] / "docs" / "errors.md").read_text(), [zy.Error]
    for cls in classes:  # It grows meanwhile.
        classes += cls.__subclasses__()
    names = {cls.__name__ for cls in classes}
    assert names - {*zy.__all__, *zy.nn.__all__} == set()
    assert [name for name in names if name not in page] == []
