"""Each case gives the ops that should be left. Values are compared with and without the pass."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support.ir.derivatives import both_modes
from support.ir.modules import build, run

from zymase import hlo
from zymase.passes.derivatives.declare import scale
from zymase.passes.simplify import simplify

pytestmark = pytest.mark.quick_code


X = np.array([[0.5, -0.0, np.inf, 3], [np.nan, 0, -2, 1], [4, 5, 6, 7]])
ARGS = X, X[::-1] * 3, np.array(1)


def kinds(function):
    return " ".join(op.kind for op in function.body.walk() if op.kind != "constant")


def rows(x, start, limit):
    return hlo.slice_axis(x, 0, start, limit)


def placed(x, row):
    return hlo.pad(rows(x, 0, 1), 0, (row, 0), (2 - row, 0))


def write(x, update, row):
    return hlo.dynamic_update_slice(x, update, [row, 0])


def turned(x):
    return hlo.transpose(x, (1, 0))


def call(body, *args):
    callee = hlo.build(body, [x.type for x in args], "callee")
    return hlo.emit("func.call", args, callee.result_types, {"callee": callee}).results


def twice(step, *start):
    return hlo.while_(
        lambda n, *_: n < 2, lambda n, *xs: [n + 1, *step(*xs)], [hlo.constant(0), *start]
    )[1:]


def late_constant(x, fill):
    """A constant that is not evident until the pass has folded it."""
    return -hlo.full_like(x, -fill)


CASES = {
    "repeat": (lambda x, y, i: hlo.tanh(x) + hlo.tanh(x), "tanh add"),
    "repeated reduction": (
        lambda x, y, i: hlo.reduce_sum(x, [0]) - hlo.reduce_sum(x, [0]),
        "reduce subtract add",
    ),
    "other reduction": (
        lambda x, y, i: [
            hlo.reduce([x], [0], [0], f)[0] for f in (lambda a, b: [a], lambda a, b: [b])
        ],
        "reduce reduce",
    ),
    "zeros of both signs": (lambda x, y, i: [x * 0.0, x * -0.0], "multiply multiply"),
    "call": (lambda x, y, i: call(lambda a, b: [-a, hlo.tanh(b)], x, hlo.sine(y))[0], "negate"),
    "identities": (lambda x, y, i: hlo.negate(-(1 * x / 1 - 0 + -0.0)), ""),
    "plus zero": (lambda x, y, i: x + 0, "add"),
    "reciprocal of a row": (
        lambda x, y, i: 1 / hlo.broadcast_to(rows(x, 1, 2), x.shape),
        "slice divide broadcast_in_dim",
    ),
    "integer offsets": (lambda x, y, i: [(i + 1) + -1, i * 0], ""),
    "known predicate": (lambda x, y, i: hlo.select((x > 0) & (hlo.constant(1) > 2), x, y), ""),
    "widening": (
        lambda x, y, i: hlo.convert(hlo.convert(hlo.convert(x, "f4"), "f8"), "f4"),
        "convert",
    ),
    "narrowing": (lambda x, y, i: hlo.convert(hlo.convert(x, "f4"), "f8"), "convert convert"),
    "real part": (lambda x, y, i: hlo.imag(hlo.complex_(x, y)), ""),
    "reshapes": (lambda x, y, i: hlo.reshape(hlo.reshape(x, (12,)), (3, 4)), ""),
    "transposes": (lambda x, y, i: turned(turned(x)), ""),
    "reverses": (lambda x, y, i: hlo.reverse(hlo.reverse(x, [0, 1]), [1]), "reverse"),
    "broadcasts": (
        lambda x, y, i: hlo.broadcast_to(hlo.reshape(x, (3, 1, 4)), (2, 3, 5, 4)),
        "broadcast_in_dim",
    ),
    "slices": (lambda x, y, i: rows(rows(x, 1, 3), 1, 2), "slice"),
    "slice of pad": (lambda x, y, i: rows(hlo.pad(x, 0, (2, 0), (0, 0)), 2, 5), ""),
    "slice of concatenate": (lambda x, y, i: rows(hlo.concatenate([x, y], 0), 3, 6), ""),
    "slice of write": (lambda x, y, i: rows(write(x, rows(y, 0, 2), 7), 1, 2), "slice"),
    "read of write": (
        lambda x, y, i: hlo.dynamic_slice(write(x, rows(y, 0, 1), i), [i, 0], (1, 4)),
        "slice",
    ),
    "write of read": (lambda x, y, i: write(x, rows(x, 1, 2), 1), ""),
    "overwrite": (
        lambda x, y, i: write(write(x, rows(x, 0, 1), i), rows(y, 0, 1), i),
        "slice dynamic_update_slice",
    ),
    "write into zeros": (lambda x, y, i: write(hlo.zeros_like(x), rows(y, 0, 1), 1), "slice pad"),
    "disjoint pads": (
        lambda x, y, i: placed(x, 2) + placed(x, 0) + placed(y, 1),
        "slice slice concatenate add",
    ),
    "overlapping pads": (lambda x, y, i: placed(x, 2) + placed(y, 2), "slice pad slice pad add"),
    "transposed product": (lambda x, y, i: hlo.matmul(turned(x), y), "dot_general"),
    "empty": (lambda x, y, i: hlo.concatenate([hlo.tanh(rows(x, 1, 1)), y], 0), ""),
    "unit tangent": (lambda x, y, i: scale(hlo.full_like(x, 1), y), ""),
    "zero tangent": (lambda x, y, i: scale(hlo.zeros_like(x), y), ""),
    "finite partial": (lambda x, y, i: scale(x, late_constant(x, 2.0)), "multiply"),
    "infinite partial": (
        lambda x, y, i: scale(x, late_constant(x, np.inf)),
        "@zymase.scale compare multiply select",
    ),
    "known branch": (
        lambda x, y, i: hlo.case(hlo.constant(-1), [lambda: [x], lambda: [-y]], [x.type]),
        "negate",
    ),
    "alike branches": (
        lambda x, y, i: hlo.case(i, [lambda: [x, -y], lambda: [x, y]], [x.type] * 2)[0],
        "",
    ),
    "dead carry": (
        lambda x, y, i: twice(lambda a, b: [-a, a * b], x, hlo.sine(y))[0],
        "while add negate compare",
    ),
    "nested pass-through": (lambda x, y, i: twice(lambda a: twice(lambda b: [b], a), x), ""),
}


@pytest.mark.parametrize("name", CASES)
def test_ops_left(name):
    body, expected = CASES[name]
    assert kinds(hlo.verify(simplify(build(body, *ARGS)), "simplification")) == expected


def test_values_are_kept():
    functions = {name: build(body, *ARGS) for name, (body, _) in CASES.items()}
    function = build(lambda *xs: [y for f in functions.values() for y in f(*xs)], *ARGS)
    names = [name for name, f in functions.items() for _ in f.result_types]
    results = run(simplify(function), *ARGS), run(function, *ARGS)
    for name, found, expected in zip(names, *results, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True, err_msg=name)
        if "tangent" not in name and "partial" not in name:
            assert (np.signbit(found) == np.signbit(expected))[expected == 0].all(), name


BINARY = [hlo.add, hlo.subtract, hlo.multiply, hlo.divide, hlo.remainder, hlo.maximum, hlo.eq]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8", "f2", "f4", "f8"])
def test_folding_gives_what_xla_computes(dtype):
    if np.dtype(dtype).kind == "f":
        values = np.array([0, -0.0, 0.1, -2.5, 3, 300.7, 6e4, np.inf, np.nan], dtype)
    else:
        values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 7, 100], dtype)
        values = np.concatenate([values, -values[3:]])
    x, y = map(np.array, zip(*itertools.product(values, [v for v in values if v > 0]), strict=True))

    def body(a, b):
        targets = ["i1", "u1", "i8", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16]
        converted = [hlo.convert(v, target) for target in targets for v in (a, rows(a, 25, 26))]
        binary = [op(*pair) for op in BINARY for pair in ((a, b), (b, a))]
        return [*binary, *converted, -a, hlo.select(a < b, a, b)]

    folded = simplify(build(lambda: body(hlo.constant(x), hlo.constant(y))))
    assert not {"add", "multiply", "compare", "select"} & set(kinds(folded).split())
    for index, (found, expected) in enumerate(
        zip(run(folded), run(build(body, x, y), x, y), strict=True)
    ):
        np.testing.assert_array_equal(found.astype("g"), expected.astype("g"), err_msg=str(index))


def test_markers_keep_their_derivatives():
    def body(x):
        return hlo.stop_gradient(hlo.stop_gradient(x * 1)) * x

    function = simplify(build(body, 3.0))
    assert run(both_modes(function, [True]), 3.0, 1.0, 1.0) == [9, 9, 3, 3]


def test_effects_stay_but_for_checks_that_cannot_be_first_to_fail():
    log = []

    def body(x):
        def step(y):
            hlo.callback(lambda v: log.append(float(v)) or [], [y], [])
            return [y * 2]

        twice(step, x)
        twice(step, x)
        hlo.check(hlo.constant(1) < 0, KeyError)
        hlo.check(x < 0, ValueError)
        hlo.check(x < 0, KeyError)
        return []

    function = simplify(build(body, 1.0))
    assert kinds(function).count(hlo.CHECK) == 1
    with pytest.raises(ValueError):
        run(function, -1.0)
    assert log == [-1, -2, -1, -2]


def test_long_chains_do_not_overflow_the_stack():
    def body(x):
        for step in range(1200):
            x = write(x, hlo.tanh(rows(x, step % 2, step % 2 + 1)), step % 2)
        return rows(x, 2, 3)

    assert simplify(build(body, X)).result_types[0].shape == (1, 4)
