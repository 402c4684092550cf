import functools
import math
import threading
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from support.agreement import agrees, assert_same

import zymase as zy

X = np.array([1.0, -2.0, 3.0])


def test_results_are_real_writable_arrays_and_scalars():
    array, scalar, number = zy.jit(lambda x: (x * 2, x.sum(), 1.5))(X)
    assert (type(array), type(scalar), type(number)) == (np.ndarray, np.float64, float)
    array[0] = 7
    assert array.flags.owndata


@pytest.mark.parametrize(
    "x",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(12.0).reshape(3, 4)[::-1, ::2],
        np.broadcast_to(np.arange(3.0), (2, 3)),
        np.arange(6.0).astype(">f8").reshape(2, 3),
        np.ones((2, 3), ml_dtypes.bfloat16),
        np.ones((0, 3), np.int8),
    ],
)
def test_any_strides_byte_order_and_dtype(x):
    found, expected = zy.jit(lambda x: x + x)(x), x + x
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found, expected)


def test_every_kind_of_callable():
    class Scaler:
        def __init__(self):
            self.k = np.array(2.0)

        def __call__(self, x):
            return self.k * x

        @zy.compile
        def method(self, x, shift=0):
            return self(x) + shift

    scaler = Scaler()
    for f in (scaler, scaler.__call__, functools.partial(np.multiply, 2), lambda x: 2 * x):
        assert_same(zy.jit(f)(X), 2 * X)
    assert_same(scaler.method(X, shift=1), 2 * X + 1)
    assert "stablehlo.multiply" in str(scaler.method.lower(X))
    assert_same(zy.compile(checks=False)(np.negative)(X), -X)


def test_cache_info_and_precompile():
    calls = zy.jit(lambda x: x + 1)
    calls.precompile(X)
    assert calls.cache_info() == (0, 1, 1)
    calls(X), calls(X + 1), calls(np.ones(2))
    assert calls.cache_info() == (2, 2, 2)


def test_precompile_does_not_run():
    def bump(x):
        x += 1

    x = X.copy()
    zy.jit(bump).precompile(x)
    assert_same(x, X)


def test_a_lowered_module_takes_sorted_leaves_and_returns_written_arguments_last():
    captured = np.array([10.0, 20.0])

    def f(p, k, out):
        out += p["a"]
        return {"z": p["b"] * k, "y": p["a"] + captured}

    a, b, out = np.ones(2), np.full(2, 2.0), np.zeros(2)
    module = zy.jit(f).lower({"b": b, "a": a}, 3, out)
    assert_same(module(a, b, out), (a + captured, b * 3, a))
    assert_same(out, np.zeros(2))


def test_one_prototype_may_stand_for_two_arguments_of_a_module():
    assert_same(zy.jit(np.subtract).lower(X, X)(X, 2 * X), -X)


def test_a_lowered_module_has_no_checks():
    assert "custom_call" not in str(zy.jit(lambda x, i: x[i]).lower(X, np.array(1)))


def test_a_failed_call_changes_nothing():
    @dataclass
    class State:
        x: object
        steps: int = 0

    def f(state, i):
        state.x += 1
        state.steps += 1
        return state.x[i]

    for state in (State(X.copy()), zy.to_device(State(X))):
        with pytest.raises(IndexError, match=__file__):
            zy.jit(f)(state, np.array(3))
        assert_same(zy.to_host(state), State(X))


def test_checks_can_be_dropped():
    assert zy.jit(lambda x, i: x[i], checks=False)(X, np.array(5)) in X


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda x: x + np.ones(2), ValueError, "broadcast"),
        (lambda x: x.reshape(2), ValueError, "reshape"),
        (lambda x: x[7], IndexError, "out of bounds"),
        (lambda x: ~x, TypeError, "invert"),
        (lambda x: np.real_if_close(x + 0j), zy.UnsupportedError, "numpy.real_if_close"),
        (lambda x: np.zeros(-(x > -9).sum()), ValueError, "negative"),
        (lambda x: {0: 1}[x.argmax()], zy.TraceError, "not known until"),
    ],
)
def test_errors_name_the_cause_and_the_line(f, error, words):
    with pytest.raises(error, match=words) as caught:
        zy.jit(f, strict=True)(X)
    text = str(caught.value) + "".join(getattr(caught.value, "__notes__", ()))
    assert f"{__file__}:{f.__code__.co_firstlineno}" in text


def test_a_leaked_value_says_so():
    leaked = []
    zy.jit(lambda x: setattr(math, "leaked", x * 2))(X)
    leaked.append(vars(math).pop("leaked"))
    for use in (lambda y: y + 1, np.asarray, zy.jit(np.sin), zy.jit(lambda x: x + leaked[0])):
        with pytest.raises(zy.TraceError, match="leaked out of its trace"):
            use(leaked[0] if not hasattr(use, "lower") or use.__name__ == "sin" else X)


@pytest.mark.parametrize("x", [np.array(["a"]), np.array([None]), np.ma.ones(2), np.ones(2, "g")])
def test_an_array_that_cannot_compile_is_refused(x):
    with pytest.raises(zy.UnsupportedError, match="`x`"):
        zy.jit(lambda x: x)(x)


def test_a_missing_gpu_says_what_to_install():
    if zy.devices()[0].platform == "cpu":
        with pytest.raises(zy.Error, match="cuda12"):
            zy.jit(np.sin, device="gpu")
    assert zy.jit(np.sin, device="cpu")(X).shape == (3,)


def test_isinstance_checks_keep_working():
    def f(x, s):
        kinds = (np.ndarray, np.float64, float, int)
        return [[isinstance(v, kind) for kind in kinds] for v in (x, x[0], s, np.zeros(2))]

    agrees(f, (X, 1.0), (X, 2.0), (X, 1), (X, 2))
    assert zy.jit(lambda x: isinstance(x, zy.TracedArray))(X)


def test_numpy_is_as_it_was_after_a_trace_fails():
    def f(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        zy.jit(f)(X)
    assert type(np) is type(pytest)
    assert type(np.zeros(1)) is np.ndarray


def test_other_threads_see_plain_numpy_and_plain_arguments_during_a_trace():
    params, seen = {"w": X}, []

    def look():
        seen.extend(map(type, (np.zeros(2), params["w"])))

    def f(p, thread):
        thread.start()
        thread.join()
        return p["w"] + np.zeros(3)

    zy.jit(f)(params, threading.Thread(target=look))
    assert seen == [np.ndarray, np.ndarray]


def test_threads_trace_and_call_at_once():
    weights, results = np.arange(3.0), {}
    f = zy.jit(lambda x: x.sum() * weights)

    def work(n):
        results[n] = [f(np.ones(n)) for _ in range(3)]

    threads = [threading.Thread(target=work, args=(n,)) for n in range(1, 5)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert_same(dict(sorted(results.items())), {n: [n * weights] * 3 for n in range(1, 5)})


def test_libraries_get_real_arrays_inside_a_trace():
    import scipy.linalg

    def f(x):
        rotation = scipy.linalg.expm(np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 0]]))
        return rotation @ x + np.pad(np.ones(1), 1) + np.unique(np.array([3, 1, 3, 2]))

    agrees(f, (X,))
