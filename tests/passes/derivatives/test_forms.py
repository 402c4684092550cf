"""What the rules emit: the ops, their precision and their memory."""

import collections

import numpy as np
import pytest
from support.ir.derivatives import assert_derivatives, both_modes, emit_jvp, emit_vjp, random_like
from support.ir.loops import temporary_bytes
from support.ir.modules import build, run

from zymase import hlo
from zymase.hlo.composites.cumulative import COMBINERS, cumulative
from zymase.hlo.rewrite import without_dead_code

pytestmark = pytest.mark.quick_code


NUMPY = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "logaddexp": np.logaddexp,
}


def pullback(body, *args):
    function = build(body, *args)
    seed = np.ones(*function.result_types[0][:2])
    varied = [True] * len(args)
    return without_dead_code(
        build(lambda ct, *xs: emit_vjp(function, xs, varied, [ct])[1], seed, *args)
    )


def pool(x, name, **window):
    combine, identity = COMBINERS[name]
    return hlo.reduce_window([x], [identity(x.dtype)], lambda a, b: [combine(a, b)], **window)


def convolve(x, kernel, **attrs):
    return hlo.convolution(x, kernel, hlo.ConvDims.channels_last(1), **attrs)


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        (hlo.matmul, {"dot_general": 2}),
        (convolve, {"convolution": 2, "reverse": 1}),
        (lambda x, _: pool(x, "maximum", window_dimensions=(1, 2, 1)), {"select_and_scatter": 1}),
        (lambda x, _: pool(x, "add", window_dimensions=(1, 2, 1)), {"pad": 1, "reduce_window": 1}),
    ],
)
def test_network_gradients_have_the_forms_that_lowering_matches(body, kinds):
    ops = pullback(body, *np.ones((2, 3, 3, 3))).body.ops
    assert collections.Counter(op.kind for op in ops if op.kind != "constant") == kinds


def test_products_pass_on_their_precision():
    highest = {"precision_config": ["HIGHEST", "HIGHEST"]}
    dims = hlo.DotDims((0,), (0,), (2,), (1,))
    function = build(
        lambda x, y: [convolve(x, y, **highest), hlo.dot_general(x, y, dims, **highest)],
        *np.ones((2, 3, 3, 3)),
    )
    products = [op for op in both_modes(function, [True, True]).body.ops if len(op.attrs) > 1]
    products = [op for op in products if op.kind in ("convolution", "dot_general")]
    assert len(products) == 12
    assert all(op.attrs["precision_config"] == highest["precision_config"] for op in products)


@pytest.mark.parametrize("reverse", [False, True])
def test_running_reductions_match_numpy(reverse):
    x = np.random.default_rng(0).normal(size=(2, 40))
    found = run(build(lambda x: [cumulative(x, -1, name, reverse) for name in NUMPY], x), x)
    step = -1 if reverse else 1
    for result, ufunc in zip(found, NUMPY.values(), strict=True):
        np.testing.assert_allclose(result, ufunc.accumulate(x[:, ::step], 1)[:, ::step])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["add", "multiply", "maximum", "logaddexp"])
def test_a_long_running_window_takes_linear_memory(name):
    x = np.ones(1 << 14)
    window = {"window_dimensions": x.shape, "padding": ((x.size - 1, 0),)}
    assert temporary_bytes(pullback(lambda x: pool(x, name, **window), x)) < 40 * x.nbytes


def test_a_body_may_capture_an_active_value():
    """XLA refuses such a body, but its derivative holds none."""

    def captured(x, weight):
        return hlo.reduce([x], [0], [0], lambda a, b: [a + b + weight * a * b])

    def closed_form(x, weight):
        return (hlo.reduce_prod(1 + weight * x, [0]) - 1) / weight

    rng = np.random.default_rng(0)
    args = [rng.normal(size=5), np.array(0.5)]
    seeds = [random_like(rng, x) for x in (*args, args[1])]
    found, expected = (
        run(both_modes(build(body, *args), [True, True]), *args, *seeds)
        for body in (captured, closed_form)
    )
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair)


def test_a_fold_keeps_the_order_of_its_elements():
    def compose(a, a_offset, b, b_offset):
        return [a * b, a_offset * b + b_offset]

    def body(digits):
        maps, inits = [hlo.full_like(digits, 10), digits], [1, 0]
        windows = [(5, (4, 0)), (5, (0, 4)), (3, (1, 1))]
        return [hlo.reduce(maps, inits, [0], compose)[1]] + [
            hlo.reduce_window(maps, inits, compose, window_dimensions=(n,), padding=(edges,))[1]
            for n, edges in windows
        ]

    x = np.zeros(5)
    push = build(lambda x, t: emit_jvp(build(body, np.zeros(5)), [x], [True], [t])[1], x, x)
    assert [y.tolist() for y in run(push, x, np.arange(1.0, 6))] == [
        12345,
        [1, 12, 123, 1234, 12345],
        [12345, 2345, 345, 45, 5],
        [12, 123, 234, 345, 45],
    ]


def test_a_scatter_of_unique_indices_needs_no_loop():
    dims = hlo.ScatterDims((), (0,), (), (), (0,), 1)

    def body(x, updates):
        indices = hlo.constant([2, 9, 0])
        return hlo.scatter(x, indices, updates, dims, hlo.divide, unique_indices=True)

    args = [np.arange(1.0, 5), np.arange(2.0, 5)]
    assert_derivatives(build(body, *args), args)
    assert all(op.kind != "while" for op in pullback(body, *args).body.walk())


def test_a_complex_maximum_is_lexicographic():
    def body(z):
        flipped = hlo.complex_(1, hlo.imag(z))
        pooled = pool(z, "maximum", window_dimensions=(2,))
        return [hlo.maximum(flipped, 1 + 0j), hlo.reduce_min(z, [0]), *pooled]

    z = random_like(np.random.default_rng(0), np.empty(5, complex))
    assert_derivatives(build(body, z), [z], order=1)
