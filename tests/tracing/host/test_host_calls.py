"""A call that cannot be traced runs on the host, and its result flows on."""

import json
import math
import queue
import re
import zlib

import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import scipy.signal
from support.agreement import assert_same
from support.effects import prints_alike

import zymase as zy

pytestmark = [pytest.mark.quick_code, pytest.mark.filterwarnings("ignore::zymase.HostCallWarning")]
X = np.array([1.5, -2.0, 3.25])
NEAREST = scipy.interpolate.NearestNDInterpolator([[-4, 0], [0, 1], [1, 0], [4, 2]], [1, 0, 2, 1])


def in_a_loop(x):
    while x.sum() < 100:
        print("step")
        x = x + 10 * scipy.signal.medfilt2d(abs(x)[None], (1, 3))[0]
    return x


CALLS = {
    "array": lambda x: scipy.signal.medfilt2d(x[None] * 2, (1, 3))[0] + 1,
    "shapes": lambda x: np.unique(np.sign(x)) * 2,
    "tuple": lambda x: (lambda values, counts: values @ counts)(
        *np.unique(x > 0, return_counts=True)
    ),
    "constant object": lambda x: NEAREST(x, x) * x,
    "new object": lambda x: scipy.interpolate.UnivariateSpline([0, 1, 2], x, k=1)(0.5) * x,
    "closure": lambda x: scipy.optimize.golden(lambda t: (t - x[0]) ** 2) * x,
    "attribute": lambda x: scipy.optimize.minimize_scalar(lambda t: (t - x[0]) ** 2).x.round(5),
    "bytes": lambda x: x * (zlib.crc32(x.tobytes()) % 7),
    "number": lambda x: math.factorial(int(abs(x[2]))) + x,
    "size": lambda x: np.zeros(len(re.findall("-", str(x)))),
    "loaded": lambda x: json.loads(json.dumps({"a": x.tolist()}))["a"][1] * x,
    "loop": in_a_loop,
    "lanes": lambda x: zy.vmap(lambda v: NEAREST(v, v) + 1)(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_result_is_the_librarys(name):
    plain = (lambda x: NEAREST(x, x) + 1) if name == "lanes" else None
    prints_alike(CALLS[name], (X,), (abs(X),), (-X,), plain=plain)


def test_one_warning_names_the_call_and_explain_lists_it():
    f = zy.jit(CALLS["array"])
    with pytest.warns(zy.HostCallWarning, match="scipy.signal.medfilt2d") as caught:
        f(X), f(X), f(np.ones(5))
    assert [w.filename for w in caught] == [__file__]
    assert "Host calls: 1 scipy.signal.medfilt" in f.explain()


@pytest.mark.parametrize("name", ["array", "constant object", "bytes"])
def test_strict_refuses_it(name):
    with pytest.raises(zy.UnsupportedError, match=r"(?s)cannot take traced.*test_host_calls"):
        zy.jit(CALLS[name], strict=True)(X)


def test_strict_allows_effects(tmp_path, capsys):
    zy.jit(lambda x: (np.save(tmp_path / "x", x), print(f"{x[0]}")), strict=True)(X)
    assert capsys.readouterr().out == "1.5\n"


@pytest.mark.parametrize("name", ["array", "new object", "closure", "loaded"])
@pytest.mark.parametrize("transform", [zy.grad, zy.jacobian])
def test_a_derivative_through_it_is_an_error_that_names_it(name, transform):
    with pytest.raises(zy.UnsupportedError, match="runs on the host, and has no derivative"):
        transform(lambda x: CALLS[name](x).sum())(X)


def test_a_derivative_beside_it_is_right():
    slope = zy.grad(lambda w, x: np.sum(w * CALLS["array"](x)))(X, X)
    assert_same(slope, CALLS["array"](X))


def test_results_that_differ_from_step_to_step():
    def f(x):
        total = 0.0
        for i in range(32):
            total += np.polydiv(
                np.sign(abs(x) + np.cos(x) * 0.25) * np.array([i < 30, 1, 1]), [1, 0, 0, 0]
            )[1].sum()
        return total

    prints_alike(f, (X,))

    def traced(x):
        while np.polydiv(3 - x, [1, 0, 0, 0])[1].size > 0 and x[0] < 3:
            x = np.minimum(x + 1, 3.0)
        return x

    with pytest.raises(zy.TraceError, match="results of different kinds in one traced loop"):
        zy.jit(traced)(X)


def test_a_write_by_the_callee_reaches_the_array(tmp_path):
    def f(x):
        y = x * 2
        with open(tmp_path / "data", "rb") as file:
            file.readinto(y[1:])
        return y

    np.array([7.0, 8.0]).tofile(tmp_path / "data")
    prints_alike(f, (X,), (-X,))


def test_a_write_to_a_librarys_array_reaches_it(tmp_path):
    def f(x):
        mapped = np.memmap(tmp_path / "data", float, "w+", shape=(3,))
        mapped[:] = x
        mapped += x
        mapped.flush()
        return np.fromfile(tmp_path / "data") * np.sum(mapped * x)

    prints_alike(f, (X,), (-X,))


def test_a_copy_that_would_go_stale_is_refused():
    kept = queue.Queue()

    @zy.jit
    def f(x):
        kept.put(y := x * 2)
        y += 1

    with pytest.raises(zy.TraceError, match="keeps an array that the compiled code writes"):
        f(X)
