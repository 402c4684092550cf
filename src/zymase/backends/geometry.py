"""Where a sliding window lies, what each of its taps reads, and one layout for convolutions."""

from __future__ import annotations

import math
from typing import NamedTuple

from zymase import hlo
from zymase.backends.fusion import transposed
from zymase.hlo import ConvDims, Op, Operand, Shape, Value


class Slide(NamedTuple):
    """How a window moves along one axis. The default leaves the axis as it is."""

    size: int = 1
    stride: int = 1
    padding: tuple[int, int] = (0, 0)
    base_dilation: int = 1
    dilation: int = 1

    def windows_in(self, length: int) -> int:
        """How many windows fit along an axis of this length."""
        return hlo.window_count(length, *self)

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def unpadded(self) -> Slide:
        """The same slide, over an axis that `padded` has prepared."""
        return self._replace(padding=(0, 0), base_dilation=1)


Window = tuple[Slide, ...]
"""One slide for each axis."""

FIXED = Slide()


def window_of(op: Op) -> Window:
    """The window of a `reduce_window` or a `select_and_scatter`."""
    ones = (1,) * op.operands[0].ndim
    return tuple(map(Slide, *(op.attrs.get(key, ones) for key in hlo.WINDOW_KEYS)))


def tap_count(window: Window) -> int:
    return math.prod(slide.size for slide in window)


def padded(x: Value, window: Window, fill: Operand) -> Value:
    """`x` with the window's padding and base dilation written out."""
    low, high = zip(*(slide.padding for slide in window), strict=True)
    return hlo.pad(x, fill, low, high, (slide.base_dilation - 1 for slide in window))


class Convolution(NamedTuple):
    """Images (batch, *space, in) under a kernel (*window, in // feature_groups, out).

    The result is (batch // batch_groups, *space, out).
    """

    images: Value
    kernel: Value
    window: Window
    feature_groups: int = 1
    batch_groups: int = 1

    @property
    def groups(self) -> int:
        return self.feature_groups * self.batch_groups

    @property
    def image_window(self) -> Window:
        """The window over all axes of the images."""
        return (FIXED, *self.window, FIXED)

    @property
    def space(self) -> Shape:
        """The result's spatial axes."""
        return tuple(map(Slide.windows_in, self.window, self.images.shape[1:-1]))

    @property
    def shape(self) -> Shape:
        return (self.images.shape[0] // self.batch_groups, *self.space, self.kernel.shape[-1])


def channels_last(op: Op, images: Value, kernel: Value) -> Convolution:
    dims: ConvDims = op.attrs["dimension_numbers"]
    space, window = dims.input_spatial_dimensions, dims.kernel_spatial_dimensions
    features = dims.kernel_input_feature_dimension, dims.kernel_output_feature_dimension
    flags = zip(window, op.attrs["window_reversal"], strict=True)
    kernel = hlo.reverse(kernel, (axis for axis, reverse in flags if reverse))
    kernel = transposed(kernel, (*window, *features))
    keys = ("window_strides", "padding", "lhs_dilation", "rhs_dilation")
    return Convolution(
        transposed(images, (dims.input_batch_dimension, *space, dims.input_feature_dimension)),
        kernel,
        tuple(map(Slide, kernel.shape[:-2], *(op.attrs[key] for key in keys))),
        op.attrs["feature_group_count"],
        op.attrs["batch_group_count"],
    )


def in_layout_of(op: Op, result: Value) -> Value:
    """A channels-last result, with its axes as `op` orders them."""
    dims: ConvDims = op.attrs["dimension_numbers"]
    axes = dims.output_batch_dimension, *dims.output_spatial_dimensions
    return hlo.transpose(result, hlo.inverse_permutation((*axes, dims.output_feature_dimension)))
