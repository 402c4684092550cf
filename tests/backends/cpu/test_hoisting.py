"""Products leave loops. Small integers make the sums exact in any order."""

import numpy as np
import pytest
from support.ir.lowering import lowered_ops
from support.ir.modules import build, run

import zymase as zy
from zymase import hlo
from zymase.backends.cpu.loops import hoisting

WIDTH = 40


def integers(*shape):
    return np.random.default_rng(len(shape)).integers(-2, 3, shape).astype(np.float32)


def products_in_innermost_loops(function, platform="cpu"):
    bodies = [loop.regions[1] for loop in lowered_ops(function, "while", platform)]
    kinds = [[op.kind for op in body.ops] for body in bodies]
    return sum(each.count("dot_general") for each in kinds if "while" not in each)


def in_numpy(steps, xs, w, total, drift):
    h = np.zeros_like(xs[0])
    for i in steps:
        h = np.clip(h + xs[i] @ w, -3, 3)
        total = total - drift + (xs[i].T @ h).T
    return [steps[-1] + steps.step, h, total]


@pytest.mark.parametrize(
    ("steps", "rows", "drift", "left"),
    [
        (range(9), 3, 0, 0),
        (range(1, 24), 150, 0, 0),  # The last stretch is short.
        (range(22, -1, -2), 130, 0, 0),
        (range(9), 3, 1, 1),  # The total is not only added to.
        (range(3), 3, 0, 2),
        (range(9), 300, 0, 2),
    ],
)
def test_products_leave_a_loop(steps, rows, drift, left):
    arrays = integers(24, rows, WIDTH), integers(WIDTH, WIDTH), integers(WIDTH, WIDTH)

    def body(xs, w, total):
        def step(i, h, total):
            x = hlo.dynamic_index(xs, i)
            h = hlo.clamp(-3, h + hlo.matmul(x, w), 3)
            term = hlo.transpose(hlo.dot_general(x, h, hlo.DotDims((), (), (0,), (0,))), (1, 0))
            return [i + steps.step, h, (total - drift if drift else total) + term]

        def goes_on(i, *_):
            return i < steps.stop if steps.step > 0 else i > steps.stop

        start = [hlo.constant(steps.start), hlo.full(xs.shape[1:], 0, xs.dtype), total]
        return hlo.while_(goes_on, step, start)

    function = build(body, *arrays)
    assert products_in_innermost_loops(function) == left
    assert products_in_innermost_loops(function, "cuda") == 2
    for found, wish in zip(run(function, *arrays), in_numpy(steps, *arrays, drift), strict=True):
        np.testing.assert_array_equal(found, wish)


def test_the_stacks_stay_under_the_cap(monkeypatch):
    monkeypatch.setattr(hoisting, "_MAX_BYTES", 10_000)
    arrays = integers(500, WIDTH), integers(WIDTH, WIDTH)

    def body(xs, w):
        def step(i, h):
            product = hlo.dot_general(w, hlo.dynamic_index(xs, i), hlo.DotDims((), (), (1,), (0,)))
            return [i + 1, hlo.maximum(h, product)]

        return hlo.while_(lambda i, _: i < 500, step, [hlo.constant(0), hlo.dynamic_index(xs, 0)])[
            1
        ]

    function = build(body, *arrays)
    (product,) = lowered_ops(function, "dot_general")
    assert 4 * WIDTH < product.result.size < 10_000 / 4
    expected = np.maximum((arrays[0] @ arrays[1].T).max(0), arrays[0][0])
    np.testing.assert_array_equal(run(function, *arrays)[0], expected)


def recurrent_loss(w, u, b, xs):
    h = np.zeros((xs.shape[1], len(u)))
    for x in xs:
        h = np.tanh(x @ w.T + h @ u.T + b)
    return np.sum(h**2)


@pytest.mark.parametrize("tape_bytes", [None, 400_000])
def test_the_gradient_of_a_recurrent_layer(tape_bytes):
    rng = np.random.default_rng(0)
    *weights, xs = (rng.normal(size=s) / 6 for s in [(36, 30), (36, 36), 36, (101, 24, 30)])
    slopes = zy.compile(zy.grad(recurrent_loss, (0, 1, 2)), tape_bytes=tape_bytes)(*weights, xs)
    moves = [rng.normal(size=x.shape) * 1e-6 for x in weights]
    ahead, behind = (
        recurrent_loss(*map(step, weights, moves), xs) for step in (np.add, np.subtract)
    )
    np.testing.assert_allclose(sum(map(np.vdot, slopes, moves)), (ahead - behind) / 2, 1e-6)


def test_the_sum_for_a_bias_leaves_with_the_products():
    arrays = map(np.ones, [(36, 30), (36, 36), 36, (101, 24, 30)])
    function = zy.compile(zy.grad(recurrent_loss, (0, 1, 2))).lower(*arrays)._function
    loops = [op.regions[1] for op in lowered_ops(function, "while")]
    steps = [{op.kind for op in body.ops} for body in loops]
    assert steps and not any("reduce" in kinds for kinds in steps if "while" not in kinds)


def test_a_check_in_the_loop_still_fails_where_it_did():
    def beyond_the_end(xs, w, rows):
        h = np.zeros(WIDTH, np.float32)
        for i in range(400):
            h = np.tanh(h + w @ xs[i]) + xs[rows[i]]
        return h

    rows = np.arange(400)
    rows[[300, 350]] = 777, 888
    with pytest.raises(IndexError, match="777"):
        zy.compile(beyond_the_end)(integers(400, WIDTH), integers(WIDTH, WIDTH), rows)
