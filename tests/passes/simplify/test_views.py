import numpy as np
import pytest
from support.ir.loops import copies_in_loops, counted, get, gradient, put, summed
from support.ir.modules import build, run

import zymase as zy
from zymase import hlo
from zymase.passes.simplify import simplify

pytestmark = pytest.mark.quick_code


A = np.random.default_rng(0).normal(size=(16, 24))


def row_then_element(a, i):
    a[i][i + 3] = a[i - 1][i] * a[i][0]


def column_then_element(a, i):
    a[:, i][2] += np.sin(a.T[i + 1][i])


def through_a_transpose(a, i):
    a.T[i] = a.T[i - 1] * a.T[i + 2]


def through_a_slice(a, i):
    inner = a[1:-1, 2:]
    inner[i, i] *= inner[i - 1, 5]


def through_a_reshape(a, i):
    a.reshape(-1)[17 * i] = a.reshape(4, 96)[i // 4, 7 * i] * a[i, 1]


@pytest.mark.parametrize(
    "step",
    [
        row_then_element,
        column_then_element,
        through_a_transpose,
        through_a_slice,
        through_a_reshape,
    ],
)
def test_a_step_moves_only_the_part_that_it_names(step):
    body = zy.jit(step).lower(A.copy(), np.int64(1))._function

    def loop(a):
        return summed(hlo.sine(counted(12, lambda i, a: body(a, i), [a], start=1)[0]))

    def plain(a):
        for i in range(1, 12):
            step(a, i)
        return np.sin(a).sum()

    slopes = simplify(gradient(simplify(build(loop, A))))
    value, slope = run(slopes, A)
    np.testing.assert_allclose(value, plain(A.copy()))
    np.testing.assert_allclose(np.vdot(slope, A[::-1]), plain(A + 1e-20j * A[::-1]).imag * 1e20)

    loops = [op.regions[1] for op in slopes.body.ops if op.name == "while"]
    made = [op.result for body in loops for op in body.ops if op.name != "dynamic_update_slice"]
    assert max(x.size for x in made) == (len(A) if step is through_a_transpose else 1)
    assert copies_in_loops(slopes, A.size) == []


def test_each_start_is_clamped_to_its_own_array():
    def step(i, a):
        window = hlo.dynamic_slice(a, [7 * i - 9, 5 * i - 3], (4, 8))
        window = put(window, get(window, i - 1, 3 * i) + 1, 2 * i - 3, 9 - 3 * i)
        return [hlo.dynamic_update_slice(a, window, [7 * i - 9, 5 * i - 3])]

    function = build(lambda a: counted(6, step, [a]), A)
    simple = simplify(function)
    assert all(x.shape != (4, 8) for op in simple.body.walk() for x in op.results)
    np.testing.assert_array_equal(run(simple, A), run(function, A))
