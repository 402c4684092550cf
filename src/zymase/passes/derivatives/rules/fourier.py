"""Adjoints of the four kinds of `fft`."""

import math

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.passes.derivatives.declare import linear
from zymase.passes.derivatives.tangents import Mask, Tangents


@linear("fft")
def _fft(op: Op, ct: Value, active: Mask) -> Tangents:
    kind, lengths = op.attrs["fft_type"], op.attrs["fft_length"]
    count, last = math.prod(lengths), ct.ndim - 1
    if ct.size == 0:
        return [None]
    if kind == "FFT":
        return [hlo.fft(ct, "IFFT", lengths) * count]
    if kind == "IFFT":
        return [hlo.fft(ct, "FFT", lengths) * (1 / count)]
    if kind == "RFFT":
        whole = hlo.pad(ct, 0, [0] * ct.ndim, [0] * last + [lengths[-1] - ct.shape[-1]])
        return [hlo.real(hlo.fft(whole, "IFFT", lengths)) * count]
    # A frequency stands for its mirror image too, unless it is its own.
    spectrum = hlo.fft(ct, "RFFT", lengths) * (1 / count)
    frequency = hlo.iota(spectrum.shape, last)
    return [hlo.select((frequency > 0) & (2 * frequency < lengths[-1]), 2 * spectrum, spectrum)]
