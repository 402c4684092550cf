import dataclasses
import queue

import jax
import numpy as np
import pytest

import zymase as zy

X = np.array([1.0, 2.0, 3.0])
plain_and_compiled = pytest.mark.parametrize("run", [lambda f: f, zy.jit], ids=["plain", "jit"])


@dataclasses.dataclass
class Fit:
    weights: np.ndarray
    loss: float
    name: str = "fit"


@plain_and_compiled
def test_structures_pass_both_ways(run):
    def refit(old, options):
        assert type(old.weights) is np.ndarray
        assert type(old.loss) is np.float64
        assert (old.name, options["steps"]) == ("first", 2)
        return Fit(old.weights[::-1], 0.5), (options["mask"], ~options["mask"]), 7

    def f(x):
        mask = x > 1
        like = Fit(x, 0.0), (mask, mask), 0
        return zy.callback(refit, like, Fit(x * 2, np.sum(x), "first"), {"mask": mask, "steps": 2})

    fit, masks, count = run(f)(X)
    np.testing.assert_array_equal(fit.weights, [6, 4, 2])
    np.testing.assert_array_equal(masks, [X > 1, X <= 1])
    assert (fit.loss, count) == (0.5, 7)


@plain_and_compiled
def test_a_callback_gets_copies_of_the_values_at_its_line(run):
    def spoil(y):
        total = y.sum()
        y[...] = -1
        return total

    def f(x):
        y = x * 1
        total = zy.callback(spoil, np.float64(0), y)
        y += 10
        return y + total

    np.testing.assert_array_equal(run(f)(X), X + 16)


@plain_and_compiled
def test_result_like_may_be_a_shape_and_a_dtype(run):
    like = jax.ShapeDtypeStruct((3,), np.int64)
    found = run(lambda x: zy.callback(np.argsort, like, -x))(X)
    np.testing.assert_array_equal(found, np.array([2, 1, 0]), strict=True)


@plain_and_compiled
@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda x: {"a": x[:2]}, r"float64\[2\] as result\['a'\], but .* float64\[3\]"),
        (lambda x: {"a": x.astype(int)}, r"int64\[3\]"),
        (lambda x: {"b": x}, r"result\['b'\], but result_like has result\['a'\]"),
        (lambda x: None, "no array"),
    ],
)
def test_a_wrong_result_is_named(run, returned, message):
    with pytest.raises(TypeError, match=message):
        run(lambda x: zy.callback(returned, {"a": x}, x))(X)


def test_bad_arguments():
    with pytest.raises(TypeError, match="expected a function"):
        zy.callback(X, None)
    with pytest.raises(TypeError, match=r"np\.empty\(shape, dtype\)"):
        zy.callback(np.sum, np.float64, X)
    with pytest.raises(TypeError, match="is a format"):
        zy.debug_print(X)


@pytest.mark.parametrize("place", [np.array, zy.to_device])
def test_an_exception_keeps_its_type_and_the_arguments_their_values(place):
    def refuse(x):
        raise LookupError("no such entry")

    @zy.jit
    def f(x):
        x += 1
        zy.callback(refuse, None, x)

    x = place(X)
    with pytest.raises(LookupError, match=r"no such entry\n.*test_callbacks\.py.*zy\.callback"):
        f(x)
    np.testing.assert_array_equal(np.asarray(x), X)


def test_it_runs_on_every_call_without_a_new_trace():
    seen = queue.SimpleQueue()
    f = zy.jit(lambda x: zy.callback(seen.put, None, np.sum(x)))
    f(X)
    f(2 * X)
    assert [seen.get_nowait(), seen.get_nowait(), f.cache_info().traces] == [6, 12, 1]


def test_it_may_append_to_a_list_that_the_function_names():
    seen = []
    f = zy.jit(lambda x: zy.callback(lambda y: seen.append(y), None, x))
    for k in range(3):
        f(k * X)
    np.testing.assert_array_equal(seen, [0 * X, X, 2 * X])
    assert f.cache_info().compiles == 1


def test_a_number_that_changes_reaches_the_callback(capsys):
    f = zy.jit(lambda x, step, rate: zy.debug_print("{:d} {!r}", step, rate))
    for step in range(3):
        f(X, step, step / 2)
    assert capsys.readouterr().out == "0 0.0\n1 0.5\n2 1.0\n"


@plain_and_compiled
def test_the_format_stays_text(run, capsys):
    run(lambda x: zy.debug_print('"\\0A é {{}} %s {} {:.2f} {}', x, x[0], "{}"))(X)
    assert capsys.readouterr().out == '"\\0A é {} %s [1. 2. 3.] 1.00 {}\n'


def test_under_grad_it_prints_once(capsys):
    def f(x):
        zy.debug_print("{}", x * x)
        return np.sum(x * zy.callback(np.sort, x, zy.stop_gradient(-x)))

    np.testing.assert_array_equal(zy.grad(f)(X), [-3, -2, -1])
    assert capsys.readouterr().out == "[1. 4. 9.]\n"


def test_no_derivative_passes_through_it():
    with pytest.raises(zy.UnsupportedError, match=r"(?s)callback.*custom_jvp.*test_callbacks\.py"):
        zy.grad(lambda x: np.sum(zy.callback(np.sort, x, x)))(X)


def test_under_vmap_it_runs_for_each_lane_in_order(capsys):
    def f(row):
        zy.debug_print("{}", row)
        return zy.callback(np.sort, row, row)

    rows = np.array([[2, 1], [4, 3]])
    np.testing.assert_array_equal(zy.vmap(f)(rows), np.sort(rows))
    assert capsys.readouterr().out == "[2 1]\n[4 3]\n"


@pytest.mark.parametrize("run", [lambda f: f, zy.jit])
def test_debug_print_shows_what_the_format_has_no_field_for(run, capsys):
    def f(x):
        zy.debug_print("loss", x)
        zy.debug_print("{1:.1f} {a}", x, x[0], a=x[1], b=x[0])
        zy.debug_print(f"{x[0]}", x[1])

    run(f)(np.array([1.0, 2.0]))
    assert capsys.readouterr().out == "loss [1. 2.]\n1.0 2.0 [1. 2.] b=1.0\n1.0 2.0\n"
