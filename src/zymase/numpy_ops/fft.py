"""`np.fft`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from zymase import hlo
from zymase.hlo import Value
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import into_out
from zymase.tracing import as_array, dtype_of, implements, shape_of, static, value_of, wrap
from zymase.tracing.arrays.annotations import Operand, Out, Routine

_MOST_AXES = 3  # Of one `stablehlo.fft`.
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
"""By `norm`, the power of the length that divides a forward transform."""


def _along(
    x: Value, kind: str, axes: Sequence[int], lengths: Sequence[int], norm: str | None
) -> Value:
    """One transform over distinct axes, which are first cropped or padded."""
    order = (*hlo.other_axes(x.ndim, axes), *axes)
    x = hlo.transpose(x, order)
    shape = [*x.shape[: -len(axes)], *lengths]
    if kind == "IRFFT":
        shape[-1] = shape[-1] // 2 + 1
    x = hlo.slice_(x, [0] * x.ndim, map(min, shape, x.shape))
    x = hlo.pad(x, 0, [0] * x.ndim, map(operator.sub, shape, x.shape))
    x = hlo.fft(x, kind, lengths)
    # StableHLO's inverse transforms divide by the length, as norm="backward" does.
    power = _POWERS[norm] * (1 if kind[0] == "I" else -1)
    if power:
        x *= math.prod(lengths) ** power
    return hlo.transpose(x, hlo.inverse_permutation(order))


def _transform(
    a: Operand,
    kind: str,
    sizes: Sequence[int | None] | None,
    axes: Sequence[int] | None,
    norm: str | None,
    out: Out,
) -> Any:
    shape, (sizes, axes) = shape_of(a), static((sizes, axes))
    if norm not in _POWERS:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    if axes is None:
        axes = range(-len(shape if sizes is None else sizes), 0)
    axes = [normalize_axis_index(axis, len(shape)) for axis in axes]
    if sizes is not None and len(sizes) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    if not axes and kind in ("FFT", "IFFT"):
        return a
    lengths = [shape[axis] for axis in axes]
    lengths[-1] = 2 * (lengths[-1] - 1) if kind == "IRFFT" else lengths[-1]
    for i, n in enumerate(() if sizes is None else sizes):
        lengths[i] = lengths[i] if n is None else shape[axes[i]] if n == -1 else operator.index(n)
    _check_length(min(lengths))

    dtype = dtype_of(a) if hlo.is_inexact(dtype_of(a)) else np.dtype(np.float64)
    if kind == "RFFT" and hlo.is_complex(dtype):
        raise TypeError("a real FFT takes no complex input. Use fft, or take the real part.")
    x = value_of(a, np.promote_types(dtype, np.float32 if kind == "RFFT" else np.complex64))
    if len(set(axes)) == len(axes) <= _MOST_AXES:
        x = _along(x, kind, axes, lengths, norm)
    else:  # Only the last axis is the real one. It comes first, or for an inverse last.
        for i in range(len(axes))[:: 1 if kind == "IRFFT" else -1]:
            one_kind = kind if i == len(axes) - 1 else kind.replace("R", "")
            x = _along(x, one_kind, [axes[i]], [lengths[i]], norm)
    if kind == "IRFFT" and len(axes) == 1:
        x = hlo.convert(x, hlo.real_dtype(dtype))
    return into_out(wrap(x, [a]), out)


def _check_length(n: int | None) -> None:
    if n is not None and n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")


def _one_axis(
    kind: str,
    /,
    a: Operand,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out = None,
) -> Any:
    _check_length(static(n))
    return _transform(a, kind, [n], [axis], norm, out)


def _many_axes(kind: str, default_axes: Sequence[int] | None) -> Callable[..., Any]:
    def transform(
        a: Operand,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = default_axes,
        norm: str | None = None,
        out: Out = None,
    ) -> Any:
        return _transform(a, kind, s, axes, norm, out)

    return transform


for _kind in ("FFT", "IFFT", "RFFT", "IRFFT"):
    variants(getattr(np.fft, _kind.lower()), given=_kind)(_one_axis)
    implements(getattr(np.fft, f"{_kind.lower()}2"))(_many_axes(_kind, (-2, -1)))
    implements(getattr(np.fft, f"{_kind.lower()}n"))(_many_axes(_kind, None))


@variants(np.fft.fftfreq, np.fft.rfftfreq)
def _frequencies(function: Routine, /, n: int, d: Operand = 1.0, device: object = None) -> Any:
    n = operator.index(static(n))
    return np.rint(function(n, device=device) * n) * (1.0 / (n * as_array(d)))
