"""Random nests of loops, branches and writes, against NumPy's complex-step derivative."""

import random

import numpy as np
import pytest
from support.ir.loops import counted, get, gradient, put, summed
from support.ir.modules import build, runner

from zymase import hlo
from zymase.hlo.composites.checkpoint import checkpoint
from zymase.passes.derivatives import tape_budget
from zymase.passes.simplify import simplify

pytestmark = pytest.mark.quick_code


N = 64


class Plain:
    sine, sum, remainder = np.sin, np.sum, np.remainder

    def get(x, *index):
        return x[index].copy()

    def put(x, value, *index):
        x = x.copy()
        x[index] = value
        return x

    def counted(count, step, state):
        for i in range(count):
            state = step(i, *state)
        return state

    def until(limit, step, state):
        total, i = 0.0, 0
        while total < limit:
            state = step(i, *state)
            total, i = total + 1.5 + np.sin(state[0].real), i + 1
        return state

    def choose(x, branches, state):
        return branches[int(x.real > 0)]()

    def checkpoint(body):
        return body()


class Built:
    sine, sum, remainder = hlo.sine, summed, hlo.remainder
    get, put, counted, checkpoint = get, put, counted, checkpoint

    def until(limit, step, state):
        def body(total, i, *state):
            state = step(i, *state)
            return [total + 1.5 + hlo.sine(state[0]), i + 1, *state]

        start = [hlo.constant(0.0), hlo.constant(0), *state]
        return hlo.while_(lambda total, *_: total < limit, body, start)[2:]

    def choose(x, branches, state):
        return hlo.case(x > 0, branches, [value.type for value in state])


def random_statement(rng, depth):
    """A function of (backend, innermost counter, state) that gives the next state."""
    kind, shift, count = rng.randrange(12 if depth else 7), rng.randrange(N), rng.randrange(4)
    blocks = [random_block(rng, depth - 1) for _ in range(2 if kind >= 7 else 0)]

    def statement(be, i, s, x, a):
        j, k, row = be.remainder(i + shift, N), be.remainder(3 * i, N), be.remainder(i + count, 8)
        state = [s, x, a]

        def body(counter, *state):
            return blocks[0](be, counter + i, state)

        return [
            lambda: [be.sine(s * be.get(x, j)) + be.get(a, row, k), x, a],
            lambda: [s, be.put(x, be.sine(be.get(x, k) * be.get(x, j) + s), j), a],
            lambda: [s, be.put(be.put(x, be.get(x, j) * be.sine(s), k), be.get(x, k), j), a],
            lambda: [s, be.put(x, be.sine(be.sum(x * be.get(a, row)) * 0.1), j), a],
            lambda: [s, x, be.put(a, be.sine(be.get(a, row) * x), 7 - row)],
            lambda: [be.get(a, row, j), x, be.put(a, be.sine(s * be.get(a, row, j)), row, j)],
            lambda: [s, be.sine(x + s), a],
            lambda: be.counted(3 * count, body, state),
            lambda: be.counted(be.remainder(i, 4), body, state),
            lambda: be.until(3.0 * count, body, state),
            lambda: be.choose(be.get(x, j), [lambda b=b: b(be, i, state) for b in blocks], state),
            lambda: be.checkpoint(lambda: blocks[0](be, i, state)),
        ][kind]()

    return statement


def random_block(rng, depth):
    statements = [random_statement(rng, depth) for _ in range(rng.randint(1, 3))]

    def block(be, i, state):
        for statement in statements:
            state = statement(be, i, *state)
        return list(state)

    return block


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 24))]
)
def test_value_and_gradient(seed):
    rng = random.Random(seed)
    block, budget = random_block(rng, 2), rng.choice([None, None, 0, 20_000])
    is_known = rng.random() < 0.6

    def program(be, count, *state):
        s, x, a = be.counted(11 if is_known else count, lambda i, *xs: block(be, i, xs), state)
        return s + be.sum(be.sine(x)) + be.sum(a * a)

    def drawn(numbers):
        return [numbers.normal(size=shape) for shape in [(), (N,), (8, N)]]

    numbers = np.random.default_rng(seed)
    with tape_budget(budget):
        function = simplify(build(lambda *args: program(Built, *args), 0, *drawn(numbers)))
        slopes = runner(simplify(gradient(function)))
    for count in 0, 7, 40:
        point, direction = drawn(numbers), drawn(numbers)
        value, *found = slopes(count, *point)
        wish = program(
            Plain, count, *(x + 1e-30j * d for x, d in zip(point, direction, strict=True))
        )
        along = sum(map(np.vdot, found, direction))
        np.testing.assert_allclose([value, along], [wish.real, wish.imag * 1e30], 1e-7)
