"""What a loop's gradient keeps, by XLA's own account. Nothing here needs to run."""

import numpy as np
import pytest
from support.ir.loops import copies_in_loops, counted, get, gradient, put, summed, temporary_bytes
from support.ir.modules import build

from zymase import hlo
from zymase.hlo.composites.checkpoint import checkpoint
from zymase.passes.derivatives import tape_budget
from zymase.passes.simplify import simplify

pytestmark = pytest.mark.cpu_only


MB = 2**20


def kept(body, *args):
    return temporary_bytes(simplify(gradient(build(body, *args))))


def test_a_tape_holds_no_invariant_and_no_slice_of_one():
    def body(h, w, inputs):
        def step(i, h):
            return [hlo.sine(h) * summed(hlo.cosine(get(inputs, i))) + get(hlo.matmul(w, w), i)]

        return summed(counted(1000, step, [h])[0])

    assert kept(body, np.ones(8), np.ones((8, 8)), np.ones((1000, 500))) < 1000 * 500 * 8 / 20


def test_a_tape_holds_nothing_that_is_cheap_to_recompute():
    def body(x):
        return summed(counted(100, lambda i, u: [hlo.sine(u * u) * hlo.tanh(u + x) / u], [x])[0])

    assert kept(body, np.ones(1000)) < 1.2 * 100 * 8000


def test_a_linear_loop_needs_no_tape_whatever_its_count():
    def body(x, count):
        def step(i, u):
            return [hlo.reverse(u, [0]) * hlo.cosine(hlo.convert(i, u.dtype))]

        return summed(counted(count, step, [x])[0])

    assert kept(body, np.ones(10_000), 5) < 5 * 80_000


def recurrence(x):
    def step(i, x):
        return [put(x, hlo.sine(get(x, i - 1)) * get(x, i), i)]

    return summed(counted(x.size, step, [x], start=1)[0])


def swapping(x):
    def step(i, x):
        a, b = get(x, i), get(x, i - 1)
        return [put(put(x, a * b, i), a, i - 1)]

    return summed(counted(x.size, step, [x], start=1)[0])


def reading(x):
    def step(i, s):
        return [s * get(x, i) + get(hlo.reshape(x, (100, 100)), i / 100, 3) * get(x, i - 1)]

    return counted(x.size, step, [hlo.constant(0.0)], start=1)[0]


def writing_in_a_branch(x):
    def step(i, x):
        branches = [lambda: [x], lambda: [put(x, get(x, i - 1) * get(x, i), i)]]
        return hlo.case(get(x, i) > 0.5, branches, [x.type])

    return summed(counted(x.size, step, [x], start=1)[0])


def triangle(x):
    def row(i, a):
        def cell(j, s):
            return [s + get(a, i, j) * get(a, j, i)]

        return [put(a, counted(i, cell, [hlo.constant(0.0)])[0], i, i)]

    return summed(counted(100, row, [hlo.reshape(x, (100, 100))])[0])


def rows_then_elements(x):
    def row(i, a):
        a = put(a, hlo.tanh(get(a, i)), i)
        return counted(100, lambda j, a: [put(a, get(a, i, j) * get(a, j, i), i, j)], [a])

    return summed(counted(100, row, [hlo.reshape(x, (100, 100))])[0])


def reading_everything(x):
    def step(i, x):
        return [put(x, summed(hlo.sine(x)), i)]

    return summed(counted(x.size, step, [x])[0])


@pytest.mark.parametrize(
    "kernel",
    [
        recurrence,
        swapping,
        reading,
        writing_in_a_branch,
        triangle,
        rows_then_elements,
        reading_everything,
    ],
)
def test_element_writes_take_linear_memory_and_copy_nothing(kernel):
    x = np.ones(10_000)
    with tape_budget(2**40):
        slopes = simplify(gradient(simplify(build(kernel, x))))
    assert temporary_bytes(slopes) < 8 * x.nbytes
    assert copies_in_loops(slopes, x.size) == []
    if kernel not in (rows_then_elements, reading_everything):
        loops = [op for op in slopes.body.walk() if op.name == "while"]
        sums = [op for loop in loops for op in loop.regions[1].walk() if op.name == "add"]
        assert max(op.result.size for op in sums) == 1


def diffusion(count):
    def body(x, limit):
        return summed(counted(count or limit, lambda i, u: [u + 1e-3 * hlo.sine(u)], [x])[0])

    return body


@pytest.mark.parametrize("count", [100_000, None])
def test_a_long_loop_checkpoints_by_itself(count):
    assert kept(diffusion(count), np.ones(10_000), 0) < 100 * MB


@pytest.mark.parametrize(("budget", "least", "most"), [(2, 0, 3), (16, 0, 17), (100, 76, 80)])
def test_the_budget_is_kept_and_used(budget, least, most):
    with tape_budget(budget * MB):
        assert least * MB < kept(diffusion(1000), np.ones(10_000), 0) < most * MB


def layers(h, w):
    for _ in range(8):
        h = hlo.tanh(hlo.matmul(h, w))
    return h


@pytest.mark.parametrize("rolled", [True, False], ids=["in a loop", "in a row"])
def test_a_checkpoint_cuts_memory(rolled):
    def network(block):
        def body(h, w):
            if rolled:
                return summed(counted(8, lambda i, h: [block(h, w)], [h])[0])
            for _ in range(8):
                h = block(h, w)
            return summed(h)

        return kept(body, np.ones((2000, 16)), np.ones((16, 16)))

    assert network(lambda h, w: checkpoint(lambda: [layers(h, w)])[0]) < 0.5 * network(layers)


def test_an_outer_loop_keeps_no_array_that_an_inner_one_writes_parts_of():
    def body(x):
        def sweep(i, x):
            def step(j, x):
                return [put(x, hlo.sine(get(x, i)) * get(x, j), i * 10 + j)]

            return counted(10, step, [x])

        return summed(counted(100, sweep, [x])[0])

    assert kept(body, np.ones(1000)) < 100 * 8000 / 10
