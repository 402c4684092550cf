import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import windows
from support.ir.lowering import lowered_ops
from support.ir.modules import build, run

from zymase import hlo
from zymase.backends.geometry import Slide

SAME = Slide(3, 1, (1, 1))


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


# The images' shape, the kernel's last two axes, the window, and the groups.
CASES = {
    "one input": ((4, 16, 16, 1), (1, 8), (SAME, SAME), (1, 1)),
    "depthwise": ((2, 12, 12, 16), (1, 32), (SAME, SAME), (16, 1)),
    "depthwise, strided back": ((2, 7, 7, 16), (1, 16), (Slide(3, 1, (2, 1), 2),) * 2, (16, 1)),
    "depthwise weights": ((16, 16, 16, 9), (9, 16), (Slide(16, 1, (1, 1)),) * 2, (1, 16)),
    "long filter": ((1, 600, 1), (1, 1), (Slide(71, 1, (70, 70)),), (1, 1)),
    "large depthwise": ((1, 12, 12, 4), (1, 4), (Slide(9, 1, (4, 4)),) * 2, (4, 1)),
    "few outputs": ((2, 12, 12, 16), (16, 2), (SAME, SAME), (1, 1)),
    "some outputs": ((2, 9, 9, 16), (16, 6), (Slide(5, 1, (4, 4)),) * 2, (1, 1)),
    "feature groups": ((2, 8, 8, 32), (16, 40), (SAME, SAME), (2, 1)),
    "batch groups": ((24, 8, 8, 4), (4, 24), (Slide(8, 1, (1, 1)),) * 2, (1, 2)),
    "wide": ((2, 8, 8, 16), (16, 24), (SAME, Slide(2, 2, (-1, 2), 1, 2)), (1, 1)),
    "pointwise": ((2, 16, 16, 12), (12, 24), (Slide(), Slide(1, 2)), (1, 1)),
    "weights, batch of 3": ((9, 12, 12, 3), (3, 10), (Slide(12, 1, (1, 1)),) * 2, (1, 1)),
    "pointwise weights": ((9, 12, 12, 3), (3, 10), (Slide(12),) * 2, (1, 1)),
    "transposed": ((2, 8, 8, 16), (16, 24), (Slide(3, 1, (1, 2), 2),) * 2, (1, 1)),
    "first layer's weights": ((1, 16, 16, 6), (6, 8), (Slide(16, 1, (1, 1)),) * 2, (1, 1)),
    "transposed weights": ((24, 8, 8, 8), (8, 20), (Slide(16, 1, (2, 2), 2),) * 2, (1, 1)),
    "images of one pixel": ((32, 1, 1, 40), (40, 40), (SAME, SAME), (1, 1)),
    "volume": ((2, 5, 6, 7, 8), (8, 20), (SAME, SAME, Slide(2, 2)), (1, 1)),
}


def operands_of(name, dtype):
    shape, features, window, groups = CASES[name]
    rng = np.random.default_rng(len(name))
    images, kernel = (
        rng.integers(-2, 3, s).astype(dtype)
        for s in (shape, (*(s.size for s in window), *features))
    )
    return rng, (images, kernel, window, *groups)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_in_any_layout(name, dtype):
    rng, arguments = operands_of(name, dtype)
    function, operands = scrambled(rng, *arguments)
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
    images.flat[rng.integers(images.size)] = np.nan
    shape = (*(slide.size for slide in window), inputs, outputs * features * batches)
    arguments = images, rng.integers(-2, 3, shape).astype(dtype), window, features, batches
    function, operands = scrambled(rng, *arguments)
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


def test_a_gpu_keeps_the_convolution():
    rng, arguments = operands_of("depthwise", "float32")
    function, _ = scrambled(rng, *arguments)
    (kept,) = lowered_ops(function, "convolution", "gpu")
    assert kept.attrs["dimension_numbers"] == function.body.ops[0].attrs["dimension_numbers"]
