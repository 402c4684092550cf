"""Convolution and pooling, inside a compiled function or outside one."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias

import numpy as np

from zymase import hlo
from zymase.errors import hiding_our_frames, located, user_line
from zymase.hlo import Array, Combine, ConvDims, DType, Padding, Shape, Value
from zymase.jitting.compiled import internal
from zymase.numpy_ops.common.autocast import product_dtype
from zymase.tracing import (
    Operand,
    TracedArray,
    Work,
    dtype_of,
    new_array,
    shape_of,
    sizes,
    static,
    value_of,
)

_PADDINGS = '"same", "valid", an int, or an int or a (before, after) pair for each spatial axis'
_WORK = 10  # It compiles as slowly as so many NumPy calls, which decides when loops are rolled.

_P = ParamSpec("_P")
PerAxis: TypeAlias = int | Sequence[int]
PaddingArg: TypeAlias = str | int | Sequence[int | Sequence[int]]


def _recorded(operation: Callable[_P, TracedArray]) -> Callable[_P, Array]:
    """Record the operation in the active trace, or else compile and run it on its own."""
    names = list(inspect.signature(operation).parameters)

    def plain(name: str, x: object) -> object:
        # An option given as an array would be traced, but its value is needed.
        return x.tolist() if type(x) is np.ndarray and name not in ("x", "w") else x

    @functools.wraps(operation)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        positional = *map(plain, names, args), *args[len(names) :]
        return _record(operation, *positional, **{k: plain(k, x) for k, x in kwargs.items()})

    return hiding_our_frames(call)


@internal
def _record(operation: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    Work.current().calls += _WORK
    try:
        with hlo.at_line(user_line()):
            return operation(*args, **kwargs)
    except (TypeError, ValueError) as error:
        located(error)
        raise


@_recorded
def conv(
    x: Operand,
    w: Operand,
    stride: PerAxis = 1,
    padding: PaddingArg = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> TracedArray:
    """Cross-correlate images `(batch, *space, in)` with a kernel `(*window, in // groups, out)`.

    There are 1 to 3 spatial axes. `stride` and `dilation` are an int or one for each axis.
    `padding` is an int, an int or a `(before, after)` pair for each axis, "valid" (none), or
    "same": `ceil(n / stride)` outputs, with the odd cell at the end. A negative padding crops.
    The result has NumPy's promotion of the two dtypes.
    """
    images, kernel, groups = _operands(x, w, groups)
    if images.shape[-1] != kernel.shape[-2] * groups:
        raise ValueError(
            f"x has {images.shape[-1]} channels, but the kernel of shape {kernel.shape} takes "
            f"{kernel.shape[-2] * groups} with groups={groups}. Images are (batch, *space, "
            "channels) and kernels are (*window, in // groups, out)."
        )
    space = images.shape[1:-1]
    strides, dilations, spans = _steps(kernel, stride, dilation)
    result = hlo.convolution(
        images,
        kernel,
        ConvDims.channels_last(len(space)),
        window_strides=strides,
        padding=_fitting_padding(padding, space, spans, strides),
        rhs_dilation=dilations,
        feature_group_count=groups,
    )
    return new_array(result)


@_recorded
def conv_transpose(
    x: Operand,
    w: Operand,
    stride: PerAxis = 1,
    padding: PaddingArg = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    output_padding: PerAxis = 0,
) -> TracedArray:
    """The adjoint of `conv` with the same kernel and options, so `x` has `w.shape[-1]` channels.

    With a stride, `conv` maps several sizes to that of `x`. The result has the smallest of them
    plus `output_padding`, or `n * stride` for "same". A complex kernel is conjugated.
    """
    images, kernel, groups = _operands(x, w, groups)
    *window, inputs, outputs = kernel.shape
    if images.shape[-1] != outputs:
        raise ValueError(
            f"x has {images.shape[-1]} channels, but the kernel of shape {kernel.shape} needs "
            f"{outputs}. Pass the kernel of the convolution to transpose: (*window, "
            "channels of the result // groups, channels of x)."
        )
    space, rank = np.array(images.shape[1:-1]), len(window)
    strides, dilations, spans = _steps(kernel, stride, dilation)
    extra = _per_axis("output_padding", output_padding, rank, least=0)
    is_same = isinstance(padding, str) and padding == "same"
    if is_same and any(extra):
        raise ValueError('padding="same" fixes the size of the result: leave output_padding out')
    if any(map(operator.ge, extra, strides)):
        raise ValueError(f"output_padding {extra} must be less than the stride {strides}")
    low, high = np.transpose(_padding(padding, tuple(space * strides), spans, strides))
    dilated = (space - 1) * strides + 1
    sizes = space * strides if is_same else dilated + spans - 1 - low - high + extra
    if min(*sizes, *space) < 1:
        raise ValueError(f"x of shape {images.shape} leaves no result with padding={padding!r}")
    kernel = hlo.reshape(kernel, (*window, inputs, groups, outputs // groups))
    kernel = hlo.transpose(kernel, (*range(rank), rank + 2, rank + 1, rank))
    kernel = hlo.reshape(kernel, (*window, outputs // groups, groups * inputs))
    before, after = np.subtract(spans, 1) - low, sizes + low - dilated
    result = hlo.convolution(
        images,
        hlo.reverse(hlo.conj(kernel), range(rank)),
        ConvDims.channels_last(rank),
        padding=tuple(zip(before.tolist(), after.tolist(), strict=True)),
        lhs_dilation=strides,
        rhs_dilation=dilations,
        feature_group_count=groups,
    )
    return new_array(result)


@_recorded
def max_pool(
    x: Operand, window: PerAxis, stride: PerAxis | None = None, padding: PaddingArg = 0
) -> TracedArray:
    """The maximum of each window of `(batch, *space, channels)`. The stride defaults to the window.

    `padding` is as for `conv`, and never wins. The gradient goes to a window's first maximum.
    """
    images = _images(x, dtype_of(x))
    if hlo.is_complex(images.dtype):
        raise TypeError("complex numbers have no maximum. Pool np.abs(x) or x.real.")
    lowest = hlo.lowest(images.dtype)
    return new_array(_pool(images, hlo.maximum, lowest, window, stride, padding)[0])


@_recorded
def avg_pool(
    x: Operand, window: PerAxis, stride: PerAxis | None = None, padding: PaddingArg = 0
) -> TracedArray:
    """The mean of each window of `(batch, *space, channels)`. The stride defaults to the window.

    `padding` is as for `conv`, and counts as zeros. Integers give float64, as in `np.mean`.
    """
    dtype = dtype_of(x) if hlo.is_inexact(dtype_of(x)) else np.dtype(np.float64)
    images = _images(x, np.promote_types(dtype, np.float32))  # As np.mean accumulates.
    sums, count = _pool(images, hlo.add, 0, window, stride, padding)
    return new_array(hlo.convert(sums / count, dtype))


def _pool(
    images: Value,
    combine: Combine,
    init: hlo.Operand,
    window: PerAxis,
    stride: PerAxis | None,
    padding: PaddingArg,
) -> tuple[Value, int]:
    """The pooled images, and the number of cells in a window."""
    space = images.shape[1:-1]
    sizes = _per_axis("window", window, len(space))
    strides = sizes if stride is None else _per_axis("stride", stride, len(space))
    (pooled,) = hlo.reduce_window(
        [images],
        [init],
        lambda a, b: [combine(a, b)],
        window_dimensions=(1, *sizes, 1),
        window_strides=(1, *strides, 1),
        padding=((0, 0), *_fitting_padding(padding, space, sizes, strides), (0, 0)),
    )
    return pooled, math.prod(sizes)


def _images(x: Operand, dtype: DType) -> Value:
    if not 3 <= len(shape_of(x)) <= 5:
        raise ValueError(
            f"x must be (batch, *space, channels) with 1 to 3 spatial axes, not {shape_of(x)}. "
            "Add a missing batch with x[None], or missing channels with x[..., None]."
        )
    return value_of(x, dtype)


def _operands(x: Operand, w: Operand, groups: int) -> tuple[Value, Value, int]:
    dtype = product_dtype(np.promote_types(dtype_of(x), dtype_of(w)))
    if dtype == hlo.BOOL:
        raise TypeError("cannot convolve two bool arrays. Convert one with .astype(int).")
    images, kernel, groups = _images(x, dtype), value_of(w, dtype), _int("groups", groups, 1)
    if kernel.ndim != images.ndim or 0 in kernel.shape[:-2]:
        raise ValueError(
            f"for x of shape {images.shape} the kernel must be (*window, in // groups, out) with "
            f"{images.ndim - 2} window axes that are not empty, not {kernel.shape}"
        )
    if kernel.shape[-1] % groups:
        raise ValueError(f"groups={groups} must divide the last axis of the kernel {kernel.shape}")
    hlo.dims.require_exact(images.shape[-1], kernel.shape, cause="a convolution")
    return images, kernel, groups


def _steps(kernel: Value, stride: PerAxis, dilation: PerAxis) -> tuple[Shape, Shape, Shape]:
    """The strides, the dilations, and the lengths that the dilated window spans."""
    window = kernel.shape[:-2]
    dilations = _per_axis("dilation", dilation, len(window))
    spans = tuple((n - 1) * d + 1 for n, d in zip(window, dilations, strict=True))
    return _per_axis("stride", stride, len(window)), dilations, spans


def _int(name: str, given: Any, least: int | None = None) -> int:
    given = static(given)
    try:
        number = operator.index(given)
    except TypeError:
        raise TypeError(f"{name} takes ints, not {given!r}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def _entries(given: Any, count: int) -> list[Any]:
    """The items of a sequence, or else `count` times the value."""
    given = static(given)
    return list(given) if isinstance(given, list | tuple) or np.ndim(given) else [given] * count


def _per_axis(name: str, given: object, rank: int, least: int = 1) -> Shape:
    numbers = tuple(_int(name, entry, least) for entry in _entries(given, rank))
    if len(numbers) != rank:
        raise ValueError(f"{name} must be an int or one for each of {rank} spatial axes: {numbers}")
    return numbers


def _padding(given: PaddingArg, space: Shape, spans: Shape, strides: Shape) -> Padding:
    if not isinstance(given, str):
        pairs = [_entries(entry, 2) for entry in _entries(given, len(space))]
        if len(pairs) == len(space) and all(len(pair) == 2 for pair in pairs):
            return tuple((_int("padding", low), _int("padding", high)) for low, high in pairs)
    elif given == "valid":
        return ((0, 0),) * len(space)
    elif given == "same":
        axes = zip(space, spans, strides, strict=True)
        totals = [max((n - 1) // step * step + span - n, 0) for n, span, step in axes]
        return tuple((total // 2, total - total // 2) for total in totals)
    raise ValueError(f"padding must be {_PADDINGS} (x has {len(space)}), not {given!r}")


def _fitting_padding(given: PaddingArg, space: Shape, spans: Shape, strides: Shape) -> Padding:
    padding = _padding(given, space, spans, strides)
    padded = tuple(n + sum(pair) for n, pair in zip(space, padding, strict=True))
    fits = [sizes.holds(n, operator.ge, span) for n, span in zip(padded, spans, strict=True)]
    if not all(fits):
        hlo.dims.require_exact(padded)
        raise ValueError(
            f"a window that spans {spans} does not fit into padded images of size {padded}. "
            "Images are (batch, *space, channels). Use a smaller window or more padding."
        )
    return padding
