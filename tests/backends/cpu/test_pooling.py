import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import windows
from support.ir.lowering import xla_alone
from support.ir.modules import build, run

from zymase import hlo
from zymase.backends.geometry import FIXED, Slide

KEYS = ("window_dimensions", "window_strides", "padding", "base_dilations", "window_dilations")
REDUCERS = {
    "add": (hlo.add, np.add),
    "maximum": (hlo.maximum, np.maximum),
    "minimum": (hlo.minimum, np.minimum),
}
COMPARISONS = {"GE": np.greater_equal, "GT": np.greater, "LE": np.less_equal}


@st.composite
def pooled(draw, dilated):
    """An array full of ties, long on its last axis, and a window."""
    axes = draw(st.lists(windows.axes(dilated=dilated), min_size=1, max_size=3))
    space, window = zip(*axes, strict=True)
    dtype = np.dtype(draw(st.sampled_from(["float32", "float64", "int32"])))
    values = [-2, -1, 0, 1, 2] * 3 + ([-np.inf] * 4 + [np.nan] if dtype.kind == "f" else [])
    x = np.random.default_rng(0).choice(np.array(values, dtype), (*space, 512))
    return x, (*window, FIXED)


def attributes(window, count=5):
    return dict(zip(KEYS[:count], zip(*window, strict=True), strict=False))


def reduce_window(x, init, combine, window):
    return hlo.reduce_window([x], [init], lambda a, b: [combine(a, b)], **attributes(window))


def assert_reduces(x, window, name):
    combine, ufunc = REDUCERS[name]
    init = {"add": 0, "maximum": -1, "minimum": 1}[name]
    function = build(lambda x: reduce_window(x, init, combine, window), x)
    expected = windows.pool(x, window, ufunc, init)
    np.testing.assert_array_equal(run(function, x)[0], expected, strict=True)


@settings(max_examples=settings().max_examples * 2)
@given(pooled(dilated=True), st.sampled_from(list(REDUCERS)))
def test_reduce_window(case, name):
    assert_reduces(*case, name)


@pytest.mark.parametrize("name", REDUCERS)
def test_a_large_window(name):
    x = np.random.default_rng(0).integers(-99, 99, (20, 23, 4)).astype(np.float32)
    assert_reduces(x, (Slide(7, 3, (2, 1)), Slide(8, 2, (0, 3), 1, 2), FIXED), name)


@given(pooled(dilated=True))
def test_sums_over_an_array_padded_with_zeros(case):
    """The gradient of an average pool arrives in this form."""
    x, window = case
    window = tuple(slide._replace(stride=1, dilation=1) for slide in window)
    low, high = zip(*(slide.padding for slide in window), strict=True)

    def body(x):
        padded = hlo.pad(x, 0, low, high, [slide.base_dilation - 1 for slide in window])
        return reduce_window(padded, 0, hlo.add, [slide.unpadded for slide in window])

    expected = windows.pool(x, window, np.add, 0)
    np.testing.assert_array_equal(run(build(body, x), x)[0], expected, strict=True)


def select_and_scatter(x, window, direction, init=0):
    shape = tuple(map(Slide.windows_in, window, x.shape))
    source = np.random.default_rng(1).integers(1, 9, shape).astype(x.dtype)
    if x.dtype.kind == "f":
        source.flat[::7] = np.inf

    def body(x, source):
        def keeps(a, b):
            return hlo.compare(a, b, direction)

        return hlo.select_and_scatter(x, source, init, keeps, hlo.add, **attributes(window, 3))

    return build(body, x, source), source


@settings(max_examples=settings().max_examples * 2)
@given(pooled(dilated=False), st.sampled_from(list(COMPARISONS)), st.sampled_from([0, 3]))
def test_select_and_scatter(case, direction, init):
    x, window = case
    function, source = select_and_scatter(x, window, direction, init)
    expected = windows.select_and_scatter(x, source, window, COMPARISONS[direction]) + init
    np.testing.assert_array_equal(run(function, x, source)[0], expected, strict=True)


@pytest.mark.parametrize("compiler", [xla_alone, contextlib.nullcontext], ids=["XLA", "generated"])
def test_the_same_element_wins_with_either_compiler(compiler):
    """NaN, -inf and padding included."""
    x = np.random.default_rng(0).choice([-np.inf, -np.inf, np.nan, -1.0, 0.0], (80, 21))
    window = (FIXED, Slide(3, 2, (1, 1)))
    function, source = select_and_scatter(x, window, "GE")
    expected = windows.select_and_scatter(x, source, window, np.greater_equal)
    with compiler():
        np.testing.assert_array_equal(run(function, x, source)[0], expected)
