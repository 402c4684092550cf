"""`autotune=True`. The clock is replaced where a test needs a certain best."""

import numpy as np
import pytest
from support import windows

import zymase as zy
from zymase import hlo, nn
from zymase.backends.geometry import Slide
from zymase.jitting import tuning

pytestmark = pytest.mark.cpu_only


FORMS = {"sum": lambda x: [x + x], "product": lambda x: [x * 2], "again": lambda x: [x * 2]}
TYPES = [hlo.TensorType((4,), np.dtype("float32"))]


def integers(*shape):
    return np.random.default_rng(len(shape)).integers(-2, 3, shape).astype(np.float32)


@pytest.fixture(autouse=True)
def nothing_timed_yet(monkeypatch):
    monkeypatch.setattr(tuning, "_fastest_forms", {})


@pytest.mark.parametrize(("seconds", "best"), [(0.5, "product"), (0.95, "sum"), (np.inf, "sum")])
def test_only_a_clear_win_replaces_the_first_form(monkeypatch, seconds, best):
    monkeypatch.setattr(tuning, "_seconds", lambda e, _: seconds if "multiply" in e else 1)
    assert tuning.fastest(str, zy.devices()[0], "doubling", FORMS, TYPES) == best


def test_the_winner_is_remembered_on_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("ZYMASE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tuning, "_seconds", lambda e, _: 1 if "multiply" in e else 2)
    tuning.fastest(str, zy.devices()[0], "doubling", FORMS, TYPES)
    tuning._fastest_forms.clear()
    monkeypatch.setattr(tuning, "_seconds", lambda e, _: 2 if "multiply" in e else 1)
    assert tuning.fastest(str, zy.devices()[0], "doubling", FORMS, TYPES) == "product"
    assert tuning.fastest(str, zy.devices()[0], "another op", FORMS, TYPES) == "sum"


@pytest.mark.parametrize("autotune", [False, True])
def test_a_tuned_function_has_the_same_value(autotune):
    x, w, y = integers(8, 24, 24, 5), integers(3, 3, 5, 24), integers(8 * 24 * 24, 50)

    @zy.compile(autotune=autotune, device="cpu")
    def f(x, w, y):
        return nn.conv(x, w, padding=1).reshape(-1, 24).T @ y

    expected = windows.convolve(x, w, (Slide(3, 1, (1, 1)),) * 2).reshape(-1, 24).T @ y
    np.testing.assert_array_equal(f(x, w, y), expected, strict=True)
    assert len(tuning._fastest_forms) == 2 * autotune


@pytest.mark.slow
@pytest.mark.parametrize("stride", [1, 2])
def test_every_candidate_gives_the_same_gradients(monkeypatch, stride):
    x, w, v = integers(8, 24 * stride, 24, 8), integers(3, 3, 8, 16), integers(24, 16, 900)

    def loss(x, w, v):
        return np.sum(np.abs(nn.conv(x, w, (stride, 1), 1).reshape(-1, 384) @ v.reshape(384, -1)))

    slopes = zy.grad(loss, (0, 1, 2))
    expected = zy.compile(slopes, device="cpu")(x, w, v)
    for turn in range(1, 7):
        monkeypatch.setattr(tuning, "fastest", lambda _, on, op, f, t, n=turn: list(f)[n % len(f)])
        found = zy.compile(slopes, autotune=True, device="cpu")(x, w, v)
        for each, wish in zip(found, expected, strict=True):
            np.testing.assert_array_equal(each, wish, strict=True)
