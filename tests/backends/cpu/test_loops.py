"""Running reductions as loops, and loops as single kernels."""

import re

import numpy as np
import pytest
from support.ir.derivatives import both_modes
from support.ir.modules import build, run

import zymase as zy
from zymase import backends, hlo
from zymase.backends.cpu import codegen
from zymase.hlo.composites.cumulative import COMBINERS, cumulative

OLD_CPU = backends.Target("cpu", (0, 10, 2))


@pytest.mark.parametrize(("shape", "axis"), [((500,), 0), ((3, 40), 1), ((2, 33, 5), 1)])
def test_running_reductions(shape, axis):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    x.flat[0], x.flat[x.size // 2] = -0.0, np.nan
    cases = [(name, reverse) for name in COMBINERS for reverse in (False, True)]
    function = build(lambda y: [cumulative(y, axis, *case) for case in cases], x)
    assert not any(
        op.kind == "reduce_window" for op in backends.lower(function, OLD_CPU).body.walk()
    )
    for found, (name, reverse) in zip(run(function, x), cases, strict=True):
        flipped = (axis,) if reverse else ()
        with np.errstate(invalid="ignore"):
            expected = np.flip(getattr(np, name).accumulate(np.flip(x, flipped), axis), flipped)
        tolerance = {"logaddexp": (1e-5, 1e-6), "multiply": (0, 1e-30)}.get(name, (0, 0))
        np.testing.assert_allclose(found, expected, *tolerance, err_msg=name)


STEPS = {
    "arithmetic": (lambda y: y / 2 + hlo.reverse(y, [0]), lambda y: y / 2 + y[::-1], True),
    "transcendental": (hlo.tanh, np.tanh, True),
    "sort": (lambda y: hlo.sort([-y], 0, lambda a, b: a < b)[0], lambda y: np.sort(-y), False),
    "callback": (lambda y: hlo.callback(lambda v: [-v], [y], [y.type])[0], np.negative, False),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_loop_is_one_kernel_unless_it_has_an_op_that_is_xlas(name):
    step, plain_step, is_kernel = STEPS[name]

    def body(x, shift):
        start = [hlo.constant(0), x]
        return hlo.while_(lambda i, y: i < 2, lambda i, y: [i + 1, step(y) + shift], start)[1]

    x = np.sin(np.arange(300))
    function = build(body, x, x)
    assert codegen.is_whole_kernel(function.body) == is_kernel
    (found,) = run(function, x, -x)
    np.testing.assert_allclose(found, plain_step(plain_step(x) - x) - x, rtol=0, atol=1e-14)


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_a_loop_may_turn_out_not_to_need_an_input(trips):
    def body(x, n, table, empty):
        def step(i, y, rest):
            unused = hlo.reduce_sum(n * 0, [0]) + hlo.reduce_sum(table * 0, [0])
            return [i + 1, hlo.convert(i + unused, y.dtype), rest]

        table = table + hlo.constant([1, 2])
        return hlo.while_(lambda i, *_: i < trips, step, [hlo.constant(0), x, empty])[1]

    args = (-1.0, np.arange(3), np.arange(2), np.ones(0))
    assert run(build(body, *args), *args) == [trips - 1]


def test_a_kernel_may_take_an_argument_that_xla_folds_late():
    dims = hlo.ScatterDims((), (0,), (), (), (), 1)
    args = np.ones(2), np.ones((12, 0), int), np.ones(12)
    scatter = build(lambda *xs: hlo.scatter(*xs, dims, hlo.multiply), *args)
    loops = both_modes(scatter, [True, False, True])
    found = run(loops, *args, args[0], args[2], args[0])
    np.testing.assert_array_equal(found[2], [13, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_with_a_vector_in_a_kernel(dtype):
    def body(*matrices):
        def step(i, *totals):
            vectors = [
                [hlo.iota((n,), 0, dtype) + hlo.convert(i, dtype) for n in a.shape]
                for a in matrices
            ]
            found = [
                hlo.dot_general(hlo.dot_general(a, y, dims(1)), x, dims(0))
                + hlo.dot_general(hlo.dot_general(x, a, dims(0)), y, dims(0))
                for a, (x, y) in zip(matrices, vectors, strict=True)
            ]
            return [i + 1, *map(hlo.add, totals, found)]

        start = [hlo.constant(0), *(hlo.constant(0, dtype) for _ in matrices)]
        return hlo.while_(lambda i, *_: i < 2, step, start)[1:]

    def dims(axis):
        return hlo.DotDims((), (), (axis,), (0,))

    rng = np.random.default_rng(0)
    matrices = [
        rng.random(shape, dtype) for shape in [(1, 9), (9, 1), (3, 3), (16, 1024), (127, 129)]
    ]
    function = build(body, *matrices)
    for a, found in zip(matrices, run(function, *matrices), strict=True):
        x, y = map(np.arange, a.shape)
        np.testing.assert_allclose(found, 2 * (x @ a @ y + (x + 1) @ a @ (y + 1)), rtol=1e-5)


def test_the_work_of_an_unrolled_loop_whose_steps_are_kept_is_linear():
    def kept(x, steps):
        path = []
        for i in range(steps):
            x = x * 0.9 + x * x * 0.01 - 0.001 * i
            path.append(x)
        return np.sum(np.array(path) ** 2)

    def flops(steps):
        compiled, x = zy.jit(kept), np.array([-0.1, -0.2])
        np.testing.assert_allclose(compiled(x / 1e3, steps), kept(x / 1e3, steps))
        return int(re.search(r"([\d,]+) flops", compiled.explain())[1].replace(",", ""))

    assert flops(60) < 2.4 * flops(30)
