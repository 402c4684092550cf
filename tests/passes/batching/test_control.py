import numpy as np
import pytest
from support.ir.batching import assert_batches
from support.ir.derivatives import gradients
from support.ir.modules import build, run

from zymase import hlo
from zymase.passes.batching import batch

pytestmark = pytest.mark.quick_code


def grow(x, factor, limit):
    """Multiplies x until it reaches the limit. The factor is a carry that never changes."""
    return hlo.while_(
        lambda y, *_: y < limit,
        lambda y, k, steps: [y * k, k, steps + 1],
        [x, factor, hlo.constant(0)],
    )


def three_steps(x, y):
    def step(i, a, b):
        return [i + 1, b, a * 2.0]

    return hlo.while_(lambda i, *_: i < 3, step, [hlo.constant(0), x, y])


def three_ways(index, x, y):
    return hlo.case(index, [lambda: [x], lambda: [hlo.sine(y)], lambda: [x * y]], [x.type])


def if_positive(x, y):
    regions = [hlo.Region((), lambda: [hlo.sqrt(x)]), hlo.Region((), lambda: [y])]
    return hlo.emit("if", [x > 0], [x.type], regions=regions).results


def grow_if_it_can(x, factor):
    """The loop would never end for a factor of 1."""
    branches = [lambda: [x], lambda: grow(x, factor, hlo.constant(50.0))[:1]]
    return hlo.case(factor > 1, branches, [x.type])


def nested(x, n):
    """After its last step, a lane's next inner loop would never end."""

    def step(i, y):
        factor = hlo.convert(i, y.dtype) + 1.0
        return [i - 1, y + grow(x, factor, hlo.constant(20.0))[0]]

    return hlo.while_(lambda i, _: i > 0, step, [n, x])


X = np.array([1.0, 60.0, 3.0, 0.5])
CASES = {
    "trip counts differ": (grow, X, np.array([2.0, 3, 9, 1.5]), np.array([50.0, 1, 7, 0])),
    "no lane enters": (grow, X, X + 1, -X),
    "trip counts agree": (three_steps, X, -X),
    "index out of range": (three_ways, np.array([1, -1, 7, 0], np.int32), X, -X),
    "if": (if_positive, X - 2, X),
    "loop in an untaken branch": (grow_if_it_can, X, np.array([1.0, 2, 0.5, 3])),
    "loop in a finished loop": (nested, X, np.array([0, 3, 1, 2])),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_a_loop(name):
    body, *stacks = CASES[name]
    assert_batches(build(body, *[x[0] for x in stacks]), stacks)


def test_a_shared_counter_stays_unbatched():
    function = build(three_steps, 1.0, 1.0)
    for size in (0, 4):
        assert batch(function, size, [True, False])[1] == [False, True, True]


def test_no_lanes():
    batched, _ = batch(build(nested, 1.0, 1), 0, [True, True])
    assert [y.shape for y in run(batched, np.ones(0), np.ones(0, int))] == [(0,), (0,)]


def countdown(n, floor):
    """Fails if it goes below the floor, as a lane would that ran on after its end."""

    def step(i):
        hlo.check(i <= floor, lambda at: IndexError(f"reached {at}"), i)
        return [i - 1]

    return hlo.case(
        n < 100, [lambda: [n], lambda: hlo.while_(lambda i: i > 0, step, [n])], [n.type]
    )


def test_only_lanes_that_reach_a_check_can_fail_it():
    batched, _ = batch(build(countdown, 1, 1), 4, [True, True])
    steps = np.array([0, 100, 2, 5])
    np.testing.assert_array_equal(run(batched, steps, np.array([9, 900, 0, 0]))[0], [0, 100, 0, 0])
    with pytest.raises(IndexError, match="reached 3"):
        run(batched, steps, np.array([9, 900, 0, 3]))


def test_a_callback_runs_once_for_each_lane_that_reaches_it():
    seen = []

    def halve(x):
        seen.append(x.item())
        return [x / 2]

    def body(x):
        return hlo.while_(lambda y: y > 2, lambda y: hlo.callback(halve, [y], [y.type]), [x])

    batched, _ = batch(build(body, 1.0), 3, [True])
    np.testing.assert_array_equal(run(batched, np.array([8.0, 1, 3]))[0], [2, 1, 1.5])
    assert seen == [8, 4, 3]


def test_an_untaken_branch_puts_no_nan_into_a_gradient():
    def body(x, w):
        branches = [lambda: [x * w], lambda: [hlo.matmul(hlo.sqrt(x), w)]]
        return hlo.case(hlo.reshape(x, ()) > 0, branches, [x.type])

    w = np.full((1, 1), 3.0)
    batched, _ = batch(build(body, w, w), 2, [True, False])
    x = np.array([-1.0, 9.0]).reshape(2, 1, 1)
    found = gradients(lambda w: batched(hlo.constant(x), hlo.reshape(w, (1, 1)))[0], w.ravel())
    np.testing.assert_array_equal(found, [[-1 + 3]] * 2)
