"""Other forms for the ops that a GPU's libraries lack, or compute by other rules."""

from __future__ import annotations

import numpy as np

from zymase import hlo
from zymase.backends import geometry
from zymase.backends.geometry import Convolution, channels_last, in_layout_of
from zymase.backends.target import FORMS, Target
from zymase.hlo import DotDims, Op, Value
from zymase.hlo.composites.matrices import repeat
from zymase.passes.window_argmax import scatter_to_argmax


@FORMS.on("convolution", platform="gpu")
def _convolution(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """cuDNN convolves only real floats."""
    dtype = op.result.dtype
    if hlo.is_float(dtype):
        return None
    if any(x.size == 0 for x in (*inputs, op.result)):
        return [hlo.zeros_like(op.result)]
    x, w = (hlo.convert(v, np.int32 if dtype == hlo.BOOL else dtype) for v in inputs)
    if not hlo.is_complex(dtype):
        return [in_layout_of(op, hlo.convert(_tap_by_tap(channels_last(op, x, w)), dtype))]
    real = [op.result.type._replace(dtype=hlo.real_dtype(dtype))]
    rr, ri, ir, ii = (
        hlo.copy(op, [of_x(x), of_w(w)], real).result
        for of_x in (hlo.real, hlo.imag)
        for of_w in (hlo.real, hlo.imag)
    )
    return [hlo.complex_(rr - ii, ri + ir)]


def _tap_by_tap(conv: Convolution) -> Value:
    """A loop with one matrix product for each position in the window."""
    batch, *space, outputs = conv.shape
    groups, inputs, last = conv.groups, conv.kernel.shape[-2], len(space) + 2
    padded = geometry.padded(conv.images, conv.image_window, 0)
    if conv.batch_groups > 1:
        images = hlo.reshape(padded, (groups, batch, *padded.shape[1:]))
    else:
        images = hlo.move_axis(
            hlo.reshape(padded, (*padded.shape[:-1], groups, inputs)), last - 1, 0
        )
    count = geometry.tap_count(conv.window)
    taps = hlo.reshape(conv.kernel, (count, inputs, groups, outputs // groups))
    reach = [(n - 1) * slide.stride + 1 for n, slide in zip(space, conv.window, strict=True)]
    strides = [1, 1, *(slide.stride for slide in conv.window), 1]

    def step(number: Value, total: Value) -> list[Value]:
        tap = hlo.dynamic_slice(taps, [number, 0, 0, 0], (1, *taps.shape[1:]))
        starts: list[Value] = []
        for slide in reversed(conv.window):
            starts.insert(0, hlo.remainder(number, slide.size) * slide.dilation)
            number = number / slide.size
        block = hlo.dynamic_slice(images, [0, 0, *starts, 0], (groups, batch, *reach, inputs))
        block = hlo.slice_(block, [0] * block.ndim, block.shape, strides)
        dims = DotDims((0,), (1,), (last,), (0,))
        return [total + hlo.dot_general(block, hlo.reshape(tap, taps.shape[1:]), dims)]

    zeros = hlo.full((groups, batch, *space, outputs // groups), 0, images.dtype)
    return hlo.reshape(hlo.move_axis(repeat(count, step, zeros)[0], 0, last - 1), conv.shape)


@FORMS.on("select_and_scatter", platform="gpu")
def _padded_pool_gradient(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """XLA's own expansion may give a tie in a padded window to a later element."""
    return scatter_to_argmax(op, inputs) if np.any(op.attrs["padding"]) else None


@FORMS.on("fft", platform="gpu")
def _inverse_real_fft(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """cuFFT needs the spectrum of a real signal, where NumPy ignores what does not fit one."""
    (x,), (*outer, length) = inputs, op.attrs["fft_length"]
    if op.attrs["fft_type"] != "IRFFT" or x.size == 0:
        return None
    last, first = x.ndim - 1, x.ndim - 1 - len(outer)
    if outer:
        x = hlo.move_axis(hlo.fft(hlo.move_axis(x, last, first), "IFFT", outer), first, last)
    frequency = hlo.iota(x.shape, last)
    imaginary = hlo.select((frequency > 0) & (2 * frequency < length), hlo.imag(x), 0)
    return [hlo.fft(hlo.complex_(hlo.real(x), imaginary), "IRFFT", [length])]


@FORMS.on("scatter", platform="gpu")
def _scatter_parts(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """With no atomic sum of 128 bits, XLA would add one element after another."""
    if [y.dtype for y in op.results] != [np.complex128] or hlo.combiner_of(op.regions[0]) != "add":
        return None
    x, indices, updates = inputs
    x, updates = (hlo.convert(v, np.complex128) for v in (x, updates))
    dims = op.attrs["scatter_dimension_numbers"]
    parts = (hlo.scatter(of(x), indices, of(updates), dims, hlo.add) for of in (hlo.real, hlo.imag))
    return [hlo.complex_(*parts)]
