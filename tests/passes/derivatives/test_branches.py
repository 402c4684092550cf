import numpy as np
import pytest
from support.ir.derivatives import assert_derivatives
from support.ir.loops import gradient, summed
from support.ir.modules import build, run, runner

from zymase import hlo
from zymase.errors import UnsupportedError

pytestmark = pytest.mark.quick_code


X = np.array([0.3, -1.2, 0.8])


def three_ways(index, x, y):
    branches = [
        lambda: [hlo.sine(x) * y, x, index],
        lambda: [hlo.exponential(summed(x * y)) * x, hlo.zeros_like(x), index + 1],
        lambda: [y, y, index],
    ]
    return hlo.case(index, branches, [x.type, x.type, index.type])


def test_case_to_second_order():
    for index in [0, 1, 2, -1, 7]:
        args = np.int32(index), X, X[::-1]
        assert_derivatives(build(three_ways, *args), args)


@pytest.mark.parametrize("order", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_nested_if(order):
    def body(x):
        def choose(flag, on_true, on_false):
            regions = [hlo.Region((), on_true), hlo.Region((), on_false)]
            return hlo.emit("if", [flag], [x.type], regions=regions).results

        def inner():
            return choose(x > 0.1, lambda: [hlo.tanh(x) * x], lambda: [x])

        return choose(x > 0, inner, lambda: [x * x * x])

    for x in [0.5, 0.05, -0.5]:
        assert_derivatives(build(body, x), [x], order=order)


def test_the_untaken_branch_gives_no_nan():
    def body(x, w):
        # A contraction follows IEEE, so a zero cotangent would not be enough here.
        taken, untaken = lambda: [3 * summed(x)], lambda: [summed(hlo.matmul(w, hlo.log(x)))]
        return hlo.case(summed(x) > 0, [taken, untaken], [hlo.scalar_type(x)])

    x, w = -np.ones((2, 2)), np.full((2, 2), np.inf)
    _, dx, dw = run(gradient(build(body, x, w)), x, w)
    np.testing.assert_array_equal(dx, np.full((2, 2), 3.0))
    np.testing.assert_array_equal(dw, np.zeros((2, 2)))


@pytest.mark.parametrize("used", [0, 1])
def test_only_a_wanted_result_needs_rules(used):
    def body(x):
        def branch():
            return [x * x, *hlo.callback(lambda v: [v], [x], [x.type])]

        return hlo.case(x > 0, [lambda: [x, x], branch], [x.type] * 2)[used]

    if used == 0:
        assert run(gradient(build(body, 3.0)), 3.0)[1] == 6
    else:
        with pytest.raises(UnsupportedError, match="callback"):
            gradient(build(body, 3.0))


def test_a_callback_runs_once_and_its_result_is_kept():
    calls = []

    def host():
        calls.append(len(calls))
        return [np.float64(len(calls) + 4)]

    def body(x):
        def branch():
            return [x * hlo.callback(host, [], [x.type])[0]]

        return hlo.case(x > 0, [lambda: [x], branch], [x.type])

    slope = runner(gradient(build(body, 2.0)))
    assert slope(2.0) == [10, 5]
    assert slope(-2.0) == [-2, 1]
    assert calls == [0]
