from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import windows
from support.ir.lowering import lowered_ops
from support.ir.modules import build, run

from zymase import hlo, runtime
from zymase.backends.cpu.windows import convolution
from zymase.backends.cpu.windows import convolution_forms as forms
from zymase.backends.geometry import Convolution, Slide
from zymase.jitting.program import Program

SAME = Slide(3, 1, (1, 1))


def draw_operands(data, batch, inputs, outputs, ranks=(1, 3)):
    """Small integers, whose sums are exact in any order, and one infinity among the images."""
    rank = data.draw(st.integers(*ranks))
    space, window = zip(*(data.draw(windows.axes(5 - rank)) for _ in range(rank)), strict=True)
    rng, dtype = np.random.default_rng(0), data.draw(st.sampled_from(["float32", "float64"]))
    images = rng.integers(-4, 5, (batch, *space, inputs[0])).astype(dtype)
    images.flat[images.size // 2] = np.inf
    kernel = rng.integers(-4, 5, (*(s.size for s in window), inputs[1], outputs)).astype(dtype)
    return images, kernel, window


def assert_form(form, images, kernel, *rest):
    function = build(lambda x, w: form(Convolution(x, w, *rest)), images, kernel)
    expected = windows.convolve(images, kernel, *rest)
    np.testing.assert_array_equal(run(function, images, kernel)[0], expected, strict=True)


counts = st.integers(1, 3)


@given(st.data(), counts, st.integers(1, 2), counts)
def test_multiply_add(data, groups, inputs, outputs):
    operands = draw_operands(data, 2, (groups * inputs, inputs), groups * outputs)
    assert_form(forms.multiply_add, *operands, groups)


@given(st.data(), counts, st.integers(1, 2), counts, st.integers(1, 2))
def test_position_by_position(data, groups, batch, inputs, outputs):
    operands = draw_operands(data, groups * batch, (inputs, inputs), groups * outputs)
    assert_form(forms.position_by_position, *operands, 1, groups)


@given(st.data(), counts)
def test_matrix_product(data, inputs):
    images, kernel, window = draw_operands(data, 2, (inputs, inputs), 3)
    one_tap = tuple(slide._replace(size=1) for slide in window)
    assert_form(forms.matrix_product, images, kernel[(slice(1),) * len(window)], one_tap)


@given(st.data(), counts, counts)
def test_more_inputs(data, inputs, zeros):
    images, kernel, window = draw_operands(data, 2, (inputs, inputs), 2)
    axis = data.draw(st.integers(0, len(window) - 1))
    size = window[axis].size
    pieces = data.draw(st.sampled_from([n for n in (2, 3, 4, 1) if size % n == 0]))

    def form(conv):
        return forms.native(forms.with_zero_inputs(forms.deepened(conv, axis, pieces), zeros))

    assert_form(form, images, kernel, window)


@given(st.data(), counts)
def test_plane_by_plane(data, inputs):
    operands = draw_operands(data, 2, (inputs, inputs), 2, ranks=(2, 3))
    assert_form(lambda conv: forms.plane_by_plane(conv, forms.native), *operands)


@given(st.data(), counts, counts)
def test_taps_as_outputs(data, inputs, outputs):
    images, kernel, window = draw_operands(data, 2, (inputs, inputs), outputs)
    axes = data.draw(st.integers(1, len(window)))
    assert_form(lambda c: forms.taps_as_outputs(c, axes, forms.native), images, kernel, window)


@given(st.data(), st.sampled_from([(2, 1), (3, 1), (1, 2), (1, 3)]), counts, counts)
def test_group_by_group(data, groups, inputs, outputs):
    features, batches = groups
    operands = draw_operands(data, 2 * batches, (features * inputs, inputs), max(groups) * outputs)
    assert_form(lambda c: forms.group_by_group(c, forms.native), *operands, *groups)


@given(st.data(), counts)
def test_piece_by_piece(data, groups):
    images, kernel, window = draw_operands(data, 2, (groups, 1), groups)
    axis = data.draw(st.integers(0, len(window) - 1))
    size = data.draw(st.integers(1, window[axis].size))

    def form(conv):
        return forms.piece_by_piece(conv, axis, size, forms.multiply_add)

    assert_form(form, images, kernel, window, groups)


@given(st.data(), counts)
def test_partial_sums(data, groups):
    images, kernel, window = draw_operands(data, groups, (2, 2), groups, ranks=(1, 2))
    lengths = 2, *(slide.size for slide in window)
    pieces = [data.draw(st.sampled_from([k for k in (2, 3, 1) if n % k == 0])) for n in lengths]
    assert_form(lambda c: forms.partial_sums(c, tuple(pieces)), images, kernel, window, 1, groups)


@pytest.mark.parametrize("form", [forms.patches_by_cotangent, forms.patches_by_kernel])
@given(st.data(), counts)
def test_patches(form, data, inputs):
    assert_form(form, *draw_operands(data, 2, (inputs, inputs), 3))


@given(st.data(), counts)
def test_spread_products(data, inputs):
    images, kernel, window = draw_operands(data, 2, (inputs, inputs), 2)
    window = tuple(slide._replace(stride=1, dilation=1) for slide in window)
    assert_form(forms.spread_products, images, kernel, window)


@given(st.data(), counts)
def test_without_idle_taps(data, inputs):
    operands = draw_operands(data, 2, (inputs, inputs), 2)
    assert_form(lambda conv: forms.native(forms.without_idle_taps(conv)), *operands)


@given(st.data(), counts)
def test_swapped(data, inputs):
    images, kernel, window = draw_operands(data, 2, (inputs, inputs), 3)
    images[np.isinf(images)] = 1
    assert_form(lambda conv: forms.swapped(conv, forms.native), images, kernel, window)


def scrambled(rng, images, kernel, window, feature_groups=1, batch_groups=1):
    """The same convolution in a random layout, with some window axes reversed."""
    x_axes, w_axes, y_axes = (tuple(rng.permutation(images.ndim).tolist()) for _ in range(3))
    reversal = tuple(rng.integers(2, size=len(window)).astype(bool).tolist())
    kernel = np.flip(kernel, tuple(np.flatnonzero(reversal)))
    operands = [images.transpose(np.argsort(x_axes)), kernel.transpose(np.argsort(w_axes))]
    _, strides, padding, base_dilations, dilations = zip(*window, strict=True)

    def body(x, w):
        x_dims, y_dims = ((axes[0], axes[-1], axes[1:-1]) for axes in (x_axes, y_axes))
        result = hlo.convolution(
            x,
            w,
            hlo.ConvDims(*x_dims, *w_axes[-2:], w_axes[:-2], *y_dims),
            window_strides=strides,
            padding=padding,
            lhs_dilation=base_dilations,
            rhs_dilation=dilations,
            window_reversal=reversal,
            feature_group_count=feature_groups,
            batch_group_count=batch_groups,
        )
        return hlo.transpose(result, y_axes)

    return build(body, *operands), operands


# The images' shape, the kernel's last two axes, the window, the groups; the outputs of the
# convolution that is left, if one is.
CHOICES = {
    "one input": ((4, 16, 16, 1), (1, 8), (SAME, SAME), (1, 1), []),
    "depthwise": ((2, 12, 12, 16), (1, 32), (SAME, SAME), (16, 1), []),
    "depthwise, strided back": ((2, 7, 7, 16), (1, 16), (Slide(3, 1, (2, 1), 2),) * 2, (16, 1), []),
    "depthwise weights": ((16, 16, 16, 9), (9, 16), (Slide(16, 1, (1, 1)),) * 2, (1, 16), []),
    "long filter": ((1, 600, 1), (1, 1), (Slide(71, 1, (70, 70)),), (1, 1), []),
    "large depthwise": ((1, 12, 12, 4), (1, 4), (Slide(9, 1, (4, 4)),) * 2, (4, 1), []),
    "few outputs": ((2, 12, 12, 16), (16, 2), (SAME, SAME), (1, 1), []),
    "some outputs": ((2, 9, 9, 16), (16, 6), (Slide(5, 1, (4, 4)),) * 2, (1, 1), [30]),
    "feature groups": ((2, 8, 8, 32), (16, 40), (SAME, SAME), (2, 1), [20]),
    "batch groups": ((24, 8, 8, 4), (4, 24), (Slide(8, 1, (1, 1)),) * 2, (1, 2), [12]),
    "wide": ((2, 8, 8, 16), (16, 24), (SAME, Slide(2, 2, (-1, 2), 1, 2)), (1, 1), [24]),
    "pointwise": ((2, 16, 16, 12), (12, 24), (Slide(), Slide(1, 2)), (1, 1), []),
    "weights, batch of 3": ((9, 12, 12, 3), (3, 10), (Slide(12, 1, (1, 1)),) * 2, (1, 1), [10]),
    "pointwise weights": ((9, 12, 12, 3), (3, 10), (Slide(12),) * 2, (1, 1), []),
    "transposed": ((2, 8, 8, 16), (16, 24), (Slide(3, 1, (1, 2), 2),) * 2, (1, 1), []),
    "first layer's weights": ((1, 16, 16, 6), (6, 8), (Slide(16, 1, (1, 1)),) * 2, (1, 1), []),
    "transposed weights": ((24, 8, 8, 8), (8, 20), (Slide(16, 1, (2, 2), 2),) * 2, (1, 1), [24]),
    "images of one pixel": ((32, 1, 1, 40), (40, 40), (SAME, SAME), (1, 1), []),
    "volume": ((2, 5, 6, 7, 8), (8, 20), (SAME, SAME, Slide(2, 2)), (1, 1), [20]),
}


def operands_of(name, dtype):
    shape, features, window, groups, _ = CHOICES[name]
    rng = np.random.default_rng(len(name))
    images, kernel = (
        rng.integers(-2, 3, s).astype(dtype)
        for s in (shape, (*(s.size for s in window), *features))
    )
    return rng, (images, kernel, window, *groups)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CHOICES)
def test_the_chosen_form_in_any_layout(name, dtype):
    rng, arguments = operands_of(name, dtype)
    function, operands = scrambled(rng, *arguments)
    assert [op.result.shape[-1] for op in lowered_ops(function, "convolution")] == CHOICES[name][-1]
    expected = windows.convolve(*arguments)
    np.testing.assert_array_equal(run(function, *operands)[0], expected, strict=True)


@pytest.mark.slow
@settings(max_examples=settings().max_examples * 15)
@given(st.data())
def test_any_shape_in_any_layout(data):
    sizes = st.sampled_from([1, 1, 2, 3, 6, 8, 20])
    rank = data.draw(st.integers(1, 3))
    axes = [data.draw(windows.axes({1: 70, 2: 9, 3: 4}[rank])) for _ in range(rank)]
    space, window = zip(*axes, strict=True)
    features, batches = data.draw(st.sampled_from([(1, 1), (1, 1), (2, 1), (8, 1), (1, 8)]))
    batch, inputs, outputs = (data.draw(sizes) for _ in range(3))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    dtype = data.draw(st.sampled_from(["float32", "float64"]))
    images = rng.integers(-2, 3, (min(batch, 3) * batches, *space, inputs * features)).astype(dtype)
    if all(slide.base_dilation == 1 for slide in window):  # Else the operands may be swapped.
        images.flat[rng.integers(images.size)] = np.nan
    shape = (*(slide.size for slide in window), inputs, outputs * features * batches)
    arguments = images, rng.integers(-2, 3, shape).astype(dtype), window, features, batches
    function, operands = scrambled(rng, *arguments)
    with mock.patch.object(convolution, "_MIN_PRODUCTS", 0):
        (result,) = run(function, *operands)
    np.testing.assert_array_equal(result, windows.convolve(*arguments), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "complex64", "int32"])
def test_other_dtypes(dtype):
    rng, (images, kernel, *rest) = operands_of("depthwise", dtype)
    if dtype == "complex64":
        images, kernel = images * np.complex64(1 + 2j), kernel + np.complex64(1j)
    function, operands = scrambled(rng, images, kernel, *rest)
    np.testing.assert_array_equal(
        run(function, *operands)[0], windows.convolve(images, kernel, *rest)
    )


def test_xla_does_not_reverse_a_window_that_is_larger_than_the_images():
    images, kernel = np.ones((8, 2, 2, 32), np.float32), np.ones((3, 3, 32, 32), np.float32)
    function = build(lambda x, w: forms.native(Convolution(x, w, (SAME, SAME))), images, kernel)
    assert "reversal" not in Program(function, runtime.find_device("cpu")).executable.text()


def test_a_gpu_keeps_the_convolution():
    rng, arguments = operands_of("depthwise", "float32")
    function, _ = scrambled(rng, *arguments)
    (kept,) = lowered_ops(function, "convolution", "gpu")
    assert kept.attrs["dimension_numbers"] == function.body.ops[0].attrs["dimension_numbers"]
