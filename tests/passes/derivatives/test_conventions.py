"""The derivatives at kinks, ties, zeros and infinities, where differences cannot say."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.ir.derivatives import emit_jvp, emit_vjp, gradients, hessians
from support.ir.modules import build

from zymase import hlo
from zymase.errors import UnsupportedError
from zymase.hlo.composites.cumulative import cumulative

pytestmark = pytest.mark.quick_code


INF = np.inf
ELEMENTS = hlo.ScatterDims((), (0,), (), (), (0,), 1)


def weighted(x):
    """Tells the elements of a vector apart, by 1, 10, 100 and so on."""
    return x * hlo.constant(10.0 ** np.arange(x.size))


def pooled(x, combine, init, size, stride=1, padding=(0, 0), dilation=1):
    return hlo.reduce_window(
        [x],
        [init],
        lambda a, b: [combine(a, b)],
        window_dimensions=(size,),
        window_strides=(stride,),
        padding=(padding,),
        window_dilations=(dilation,),
    )[0]


def scattered(x, indices, combine):
    """Scatter the rest of `x` into its first two elements."""
    target, updates = hlo.slice_axis(x, 0, 0, 2), hlo.slice_axis(x, 0, 2, x.size)
    return weighted(hlo.scatter(target, hlo.constant(indices), updates, ELEMENTS, combine))


def of_pair(function):
    return lambda x: function(hlo.slice_axis(x, 0, 0, 1), hlo.slice_axis(x, 0, 1, 2))


def polynomial(t):
    powers = hlo.broadcast_to(t, (4,)) ** hlo.constant([0.0, 1, 2, 3])
    return powers * hlo.constant([4.0, 5, 6, 7])


def untaken_root(x):
    return hlo.select(x > 1, hlo.sqrt(x - 1), 3 * x)


# Each is a function, a point, and the gradient of the sum of its result.
GRADIENTS = {
    "tie in maximum": (of_pair(hlo.maximum), [2, 2], [0.5, 0.5]),
    "tie in minimum": (lambda x: hlo.minimum(x, 1), [0, 1, 2], [1, 0.5, 0]),
    "bounds of clamp": (lambda x: hlo.clamp(0, x, 1), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
    "ties in a reduction": (
        lambda x: hlo.reduce_max(x, [0]),
        [3, 1, 3, 3],
        [1 / 3, 0, 1 / 3, 1 / 3],
    ),
    "ties at infinity": (lambda x: hlo.reduce_min(x, [0]), [INF, INF], [0.5, 0.5]),
    "NaN in a reduction": (lambda x: hlo.reduce_max(x, [0]), [3, np.nan], [0, 1]),
    "ties in a running maximum": (
        lambda x: weighted(cumulative(x, 0, "maximum")),
        [2, 2, 1, 2],
        [1 + 5 + 50 + 1000 / 3, 5 + 50 + 1000 / 3, 0, 1000 / 3],
    ),
    "ties in a scatter": (
        lambda x: scattered(x, [0, 0, 1, 7], hlo.maximum),
        [1, 5, 1, 1, 4, 9],
        [1 / 3, 10, 1 / 3, 1 / 3, 0, 0],
    ),
    "ties in a sort": (
        lambda x: weighted(hlo.sort([x], 0, hlo.Value.__lt__)[0]),
        [2, 1, 2],
        [10, 1, 100],
    ),
    "first maximum of a window": (
        lambda x: weighted(pooled(x, hlo.maximum, -INF, 2)),
        [1, 1, 1],
        [1, 10, 0],
    ),
    "first minimum of a dilated window": (
        lambda x: pooled(x, hlo.minimum, INF, 2, dilation=2),
        [1, 0, 1],
        [1, 0, 0],
    ),
    "first maximum of a prefix": (
        lambda x: weighted(pooled(x, hlo.maximum, -INF, 3, padding=(2, 0))),
        [0, 1, 1],
        [1, 110, 0],
    ),
    "first maximum of a suffix": (
        lambda x: weighted(pooled(x, hlo.maximum, -INF, 3, padding=(0, 2))),
        [1, 1, 0],
        [1, 10, 100],
    ),
    "padding never wins": (
        lambda x: pooled(x, hlo.maximum, -INF, 2, 2, (1, 1)),
        [-INF, -INF],
        [1, 1],
    ),
    "overlapping padded windows": (
        lambda x: pooled(x, hlo.maximum, -INF, 3, 2, (1, 1)) ** 2,
        [-5, -1, -4, -3, -2],
        [0, -4, 0, 0, -4],
    ),
    "abs at 0": (hlo.abs_, [-2, 0, 2], [-1, 0, 1]),
    "complex abs at 0": (lambda x: hlo.abs_(hlo.complex_(x, x)), [0], [0]),
    "complex sign at 0": (lambda x: hlo.real(hlo.sign(hlo.complex_(x, x))), [0], [0]),
    "root of abs at 0": (lambda x: hlo.sqrt(hlo.abs_(x)), [0, 4], [0, 0.25]),
    "root of a clipped value": (lambda x: hlo.sqrt(hlo.maximum(x, 0)), [-1, 4], [0, 0.25]),
    "kinks that cancel": (
        lambda x: hlo.maximum(x, 0) + hlo.log_plus_one(hlo.exponential(-hlo.abs_(x))),
        [0],
        [0.5],
    ),
    "untaken side of a select": (untaken_root, [0, 5], [3, 0.25]),
    "powers at 0": (polynomial, [0], [5]),
    "constant powers at 0": (lambda x: x**0 + 2 * x**1 + x**2 + x**3, [0], [2]),
    "exponent of 0": (of_pair(hlo.power), [0, 2], [0, 0]),
    "product with a zero": (lambda x: hlo.reduce_prod(x, [0]), [3, 0, 5], [0, 15, 0]),
    "product with two zeros": (lambda x: hlo.reduce_prod(x, [0]), [0, 2, 0], [0, 0, 0]),
    "running product": (lambda x: cumulative(x, 0, "multiply"), [3, 0, 5], [1, 18, 0]),
    "product of prefixes": (
        lambda x: pooled(x, hlo.multiply, 1, 3, 1, (2, 0)),
        [3, 0, 5],
        [1, 18, 0],
    ),
    "masked log-sum-exp": (lambda x: cumulative(x, 0, "logaddexp"), [0, -INF, 0], [2.5, 0, 0.5]),
    "scatter of a zero factor": (
        lambda x: scattered(x, [0, 0], hlo.multiply),
        [2, 3, 0, 5],
        [0, 10, 10, 0],
    ),
    "the last write wins": (
        lambda x: scattered(x, [1, 1, 2], lambda old, new: new),
        [1, 2, 3, 4, 5],
        [1, 0, 0, 10, 0],
    ),
    "complex in between": (
        lambda t: hlo.imag(2 * hlo.exponential(hlo.complex_(0, 3 * t))),
        [0],
        [6],
    ),
    "Bessel function at 0": (lambda x: hlo.chlo("bessel_i1e", x), [0], [0.5]),
}

HESSIANS = {
    "powers at 0": (polynomial, [0], [[12]]),
    "a cotangent that happens to be 0": (lambda x: hlo.sine(x) ** 2, [0], [[2]]),
    "a factor that happens to be 0": (
        of_pair(lambda x, y: x * hlo.log(y)),
        [0, 2],
        [[0, 0.5], [0.5, 0]],
    ),
    "an exponent that happens to be 0": (of_pair(hlo.power), [1, 0], [[0, 1], [1, 0]]),
    "a base that happens to be 1": (of_pair(hlo.power), [1, 3], [[6, 1], [1, 0]]),
    "untaken side of a select": (untaken_root, [0, 5], [[0, 0], [0, -1 / 32]]),
    "product with two zeros": (
        lambda x: hlo.reduce_prod(x, [0]),
        [0, 2, 0],
        [[0, 0, 2], [0, 0, 0], [2, 0, 0]],
    ),
    "running product": (
        lambda x: cumulative(x, 0, "multiply"),
        [3, 0, 5],
        [[0, 6, 0], [6, 0, 3], [0, 3, 0]],
    ),
    "tie in a log-sum-exp": (
        lambda x: cumulative(x, 0, "logaddexp"),
        [1, 1],
        [[0.25, -0.25], [-0.25, 0.25]],
    ),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(name):
    body, point, expected = GRADIENTS[name]
    for found in gradients(body, np.array(point, float)):
        np.testing.assert_allclose(found, expected, atol=1e-14)


@pytest.mark.parametrize("name", HESSIANS)
def test_hessian(name):
    body, point, expected = HESSIANS[name]
    for found in hessians(body, np.array(point, float)):
        np.testing.assert_allclose(found, expected, atol=1e-14)


@pytest.mark.parametrize(
    ("size", "stride", "margin", "dilation"),
    [(2, 2, 1, 1), (3, 1, 1, 1), (9, 2, 4, 1), (2, 2, 1, 2)],
)
def test_a_window_of_two_axes_credits_its_first_maximum(size, stride, margin, dilation):
    x = np.random.default_rng(0).integers(0, 2, (9, 9)).astype(float)
    span = (size - 1) * dilation + 1

    def windows(array):
        every = sliding_window_view(np.pad(array, margin, constant_values=-1), (span, span))
        return every[::stride, ::stride, ::dilation, ::dilation].reshape(-1, size * size)

    cells = windows(np.arange(x.size).reshape(x.shape))
    winners = cells[np.arange(len(cells)), windows(x).argmax(1)]

    def body(flat):
        return hlo.reduce_window(
            [hlo.reshape(flat, x.shape)],
            [-INF],
            lambda a, b: [hlo.maximum(a, b)],
            window_dimensions=(size,) * 2,
            window_strides=(stride,) * 2,
            padding=((margin, margin),) * 2,
            window_dilations=(dilation,) * 2,
        )[0]

    for found in gradients(body, x.ravel()):
        np.testing.assert_array_equal(found, np.bincount(winners, minlength=x.size))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: hlo.bitcast_convert(x, np.float32), "bitcast_convert has no derivative"),
        (lambda x: hlo.chlo("polygamma", x, x), "order must be a whole number"),
    ],
)
@pytest.mark.parametrize("emit", [emit_jvp, emit_vjp])
def test_a_derivative_that_does_not_exist_is_refused(body, message, emit):
    function = build(body, 1.0)
    seed = (function.arg_types if emit is emit_jvp else function.result_types)[0]
    with pytest.raises(UnsupportedError, match=message):
        build(lambda x: emit(function, [x], [True], [hlo.zeros_like(seed)])[1], 1.0)
