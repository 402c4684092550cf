import math
import sys
import types
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from support.agreement import agrees, assert_same

import zymase as zy

X = np.array([1.0, -2.0, 3.0])
RATE = 1.0
TABLE = np.arange(3.0)
TOTAL = 0.0


def test_a_changing_number_costs_two_compilations():
    f = agrees(lambda x, k, n: x * (1 - k**2) / (n + 1), *[(X, k / 7, k) for k in range(6)])
    assert f.cache_info() == (4, 2, 2)


def test_a_changing_number_keeps_pythons_arithmetic():
    def f(x, n, t):
        scaled = x * math.sqrt(t) if t > 0 else x
        return scaled, n**30 // 3, divmod(n, 2), round(t), 1 / (n - 4), n / 2 * x.astype("f")

    agrees(f, *[(X, n, n / 3) for n in range(1, 7)], traces=2)


def test_a_number_that_is_needed_as_a_shape_retraces():
    agrees(lambda x, n: (np.zeros(n) + x[0], [0] * n, f"{n}"), *[(X, n) for n in (1, 2, 3, 2)])
    agrees(lambda x, n: x[: n + 1].reshape(n + 1, 1), *[(X, np.int64(n)) for n in (0, 1, 2)])


def test_an_int_out_of_range_raises_as_in_numpy():
    agrees(lambda x, n: x + n, *[(np.int8([1]), n) for n in (1, 2, 300, 3)])


def test_equal_keys_stay_apart():
    ints = np.array([1, 2])
    agrees(lambda x, cfg: x * cfg[0], (ints, (2,)), (ints, (2.0,)), (ints, (True,)), (ints, (1,)))
    with np.errstate(divide="ignore"):
        agrees(lambda x, z: x / z, (X, 0.0), (X, -0.0), (X, 0.0))
    agrees(lambda x, d: [x * k for k in d], (ints, {1: 0}), (ints, {1.0: 0}))


def test_a_changed_attribute_is_used():
    m = types.SimpleNamespace(k=2.0)
    passed, captured = zy.jit(lambda m, x: m.k * x), zy.jit(lambda x: m.k * x)
    for m.k in (2.0, -1.0, 5, np.float32(3), np.ones(3)):
        assert_same(passed(m, X), m.k * X)
        assert_same(captured(X), m.k * X)


def helper(x):
    return RATE * x


def test_globals_of_called_functions_and_the_functions_themselves(monkeypatch):
    f = zy.jit(lambda x: helper(x))
    for rate in (1.0, 2.0, 3.0):
        monkeypatch.setitem(globals(), "RATE", rate)
        assert_same(f(X), rate * X)
    monkeypatch.setitem(globals(), "helper", np.negative)
    assert_same(f(X), -X)


def test_class_and_module_attributes(monkeypatch):
    class Base:
        gain = 1.0

        @property
        def twice(self):
            return 2 * self.gain * RATE

    class Model(Base):
        pass

    this = sys.modules[__name__]
    f, model = zy.jit(lambda m, x: m.twice * x + this.TOTAL), Model()
    f(model, X)
    for owner, name in ((Base, "gain"), (this, "RATE"), (this, "TOTAL"), (Model, "gain")):
        monkeypatch.setattr(owner, name, getattr(owner, name) + 1)
        assert_same(f(model, X), model.twice * X + TOTAL)


def test_cells_and_globals_are_written_back(monkeypatch):
    monkeypatch.setitem(globals(), "TOTAL", 0.0)
    count = 0

    @zy.jit
    def f(x):
        global TOTAL
        nonlocal count
        count += 1
        TOTAL = TOTAL + x.sum()

    for _ in range(5):
        f(X)
    assert_same((count, TOTAL), (5, np.float64(10)))
    assert f.cache_info().compiles <= 2


def test_a_captured_array_may_change_in_place():
    table = np.arange(3.0)
    direct, derived = zy.jit(lambda i: table[i]), zy.jit(lambda x: x + np.cumsum(table))
    for step in range(4):
        table[1] = step
        assert direct(np.array(1)) == step
        assert_same(derived(X), X + np.cumsum(table))
    assert (direct.cache_info().traces, derived.cache_info().traces) == (1, 2)


def test_a_captured_mask_is_followed():
    mask = np.array([True, False, True])
    f = zy.jit(lambda x: x[mask])
    for i in range(3):
        mask[i] = not mask[i]
        assert_same(f(X), X[mask])


def test_a_captured_array_can_be_written():
    counts = np.zeros(2)

    @zy.jit
    def f(x):
        counts[0] += 1
        counts[1:] += x[0]

    f(X), f(X)
    assert_same(counts, np.array([2.0, 2.0]))


def test_a_fresh_lambda_does_not_retrace():
    f = zy.jit(lambda g, x: g(x))
    for k in range(5):
        assert_same(f(lambda x, k=k: x * k, X), X * k)
    assert f.cache_info().traces == 2


def test_long_lists_and_sets_are_guarded():
    coefficients, chosen = [1.0] * 100, {0}
    f = zy.jit(lambda x: x * sum(coefficients) + len(chosen))
    f(X)
    coefficients[50] = 2.0
    assert_same(f(X), X * 101 + 1)
    chosen.add(1)
    assert_same(f(X), X * 101 + 2)


@dataclass
class Config:
    w: np.ndarray
    power: zy.Static[float]
    sizes: "zy.Static[np.ndarray]"


def test_static_fields_are_keys_and_are_not_differentiated():
    def f(c):
        return np.sum(c.w[: c.sizes[0]] ** c.power)

    gradient = zy.jit(zy.grad(f))
    for power, size in ((2.0, 3), (3.0, 3), (3.0, 1)):
        found = gradient(Config(X, power, np.array([size])))
        assert_same(
            found, Config(power * X ** (power - 1) * (np.arange(3) < size), power, np.array([size]))
        )


def test_explain_names_what_changed():
    f = zy.jit(lambda p, x: p["w"] @ x)
    f({"w": X}, X)
    assert "first call" in f.explain({"w": X}, X)
    f({"w": np.ones((2, 3))}, X)
    text = f.explain({"w": X}, X)
    assert "`p['w']` changed from float64[3] to float64[2, 3]" in text
    assert "1 dot_general" in text and "flops" in text


@pytest.mark.parametrize(
    ("f", "dynamic", "advice"),
    [(np.fft.fft, None, "numpy.fft.fft needs its exact"), (np.sin, False, "dynamic=False")],
)
def test_repeated_recompiling_warns_once(f, dynamic, advice):
    compiled = zy.jit(lambda signal: f(signal), dynamic=dynamic)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(2, 16):
            compiled(np.ones(n))
    (message,) = (str(warning.message) for warning in caught)
    assert "`signal`" in message and advice in message


def test_the_first_calls_arguments_are_not_kept():
    import gc
    import weakref

    f, x = zy.jit(lambda p: {"y": p["x"] * 2}), np.ones(3)
    reference = weakref.ref(x)
    f({"x": x})
    del x
    gc.collect()
    assert reference() is None
