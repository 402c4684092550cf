"""Layers over images `(batch, *space, channels)` with 1 to 3 spatial axes."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zymase.errors import located
from zymase.hlo import Array
from zymase.nn.arguments import require_multiple, size, sizes, source_of
from zymase.nn.basic import initial
from zymase.nn.layer import Layer, activated, optional_activation
from zymase.nn.operands import array, cast, floats, widened
from zymase.nn.windows import PaddingArg, PerAxis, avg_pool, conv, conv_transpose, max_pool
from zymase.objects import Static
from zymase.random.generator import Seed
from zymase.tracing import Operand
from zymase.transforms.signatures import Function


class Conv(Layer):
    """`activation(nn.conv(x, weight, ...) + bias)`.

    `window` has a size for each spatial axis. An int stands for a square, so write `(3,)` for
    sequences. The weight has shape `(*window, in_channels // groups, out_channels)`.
    """

    stride: Static[PerAxis]
    padding: Static[PaddingArg]
    dilation: Static[PerAxis]
    groups: Static[int]
    in_channels: Static[int]
    out_channels: Static[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        window: PerAxis,
        activation: Function | None = None,
        *,
        stride: PerAxis = 1,
        padding: PaddingArg = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
        weight_init: Function | None = None,
        bias_init: Function | None = None,
    ) -> None:
        inputs, outputs = size("in_channels", in_channels), size("out_channels", out_channels)
        require_multiple("in_channels", inputs, "groups", groups)
        require_multiple("out_channels", outputs, "groups", groups)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self.in_channels, self.out_channels = inputs, outputs
        shape = (*sizes("window", window, 2), *self._channels())
        fan_in, rng = math.prod(shape[:-1]), source_of(rng)
        self.weight = initial(weight_init, shape, fan_in, rng, dtype)
        self.bias = initial(bias_init, (outputs,), fan_in, rng, dtype) if bias else None
        self.activation = optional_activation(activation)

    @property
    def kernel_size(self) -> tuple[int, ...]:
        return tuple(self.weight.shape[:-2])

    def _channels(self) -> tuple[int, int]:
        return self.in_channels // self.groups, self.out_channels

    def _convolve(self, x: Operand) -> Array:
        return conv(x, self.weight, self.stride, self.padding, self.dilation, self.groups)

    def __call__(self, x: Operand) -> Array:
        x, window = array(x), self.kernel_size
        if x.ndim != self.weight.ndim:
            raise located(
                ValueError(
                    f"a window of {window} takes inputs (batch, *space, channels) with "
                    f"{len(window)} spatial axes, not {x.shape}. Add a missing axis, or give the "
                    "layer a window with one size for each spatial axis, such as (3,)."
                )
            )
        y = self._convolve(x)
        return activated(self.activation, y if self.bias is None else y + self.bias)


class ConvTranspose(Conv):
    """`activation(nn.conv_transpose(x, weight, ...) + bias)`, with the arguments of `Conv`.

    The weight has shape `(*window, out_channels // groups, in_channels)`.
    """

    output_padding: Static[PerAxis]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        window: PerAxis,
        activation: Function | None = None,
        *,
        output_padding: PerAxis = 0,
        **options: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, window, activation, **options)
        self.output_padding = output_padding

    def _channels(self) -> tuple[int, int]:
        return self.out_channels // self.groups, self.in_channels

    def _convolve(self, x: Operand) -> Array:
        options = self.stride, self.padding, self.dilation, self.groups
        return conv_transpose(x, self.weight, *options, output_padding=self.output_padding)


class _Pool(Layer):
    window: Static[PerAxis]
    stride: Static[PerAxis | None]
    padding: Static[PaddingArg]

    def __init__(
        self, window: PerAxis, stride: PerAxis | None = None, padding: PaddingArg = 0
    ) -> None:
        sizes("window", window, 1)
        self.window, self.stride, self.padding = window, stride, padding


class MaxPool(_Pool):
    """`nn.max_pool` as a layer."""

    def __call__(self, x: Operand) -> Array:
        return max_pool(x, self.window, self.stride, self.padding)


class AvgPool(_Pool):
    """`nn.avg_pool` as a layer."""

    def __call__(self, x: Operand) -> Array:
        return avg_pool(x, self.window, self.stride, self.padding)


class GlobalAvgPool(Layer):
    """The mean over all spatial axes, of shape `(batch, channels)`."""

    def __call__(self, x: Operand) -> Array:
        x = floats(x)
        if x.ndim < 3:
            raise located(ValueError(f"x must be (batch, *space, channels), not {x.shape}"))
        return cast(np.mean(widened(x), tuple(range(1, x.ndim - 1))), x.dtype)
