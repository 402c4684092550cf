"""Forms of core ops that verify, but that XLA lacks, gets wrong or crashes on."""

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.passes.normalize.table import PATTERNS, refusal


@PATTERNS.on("cbrt")
def _complex_cube_root(op: Op, inputs: list[Value]) -> list[Value] | None:
    (z,) = inputs
    if not hlo.is_complex(z.dtype):
        return None
    length, angle = hlo.cbrt(hlo.abs_(z)), hlo.atan2(hlo.imag(z), hlo.real(z)) / 3
    return [hlo.complex_(length * hlo.cosine(angle), length * hlo.sine(angle))]


@PATTERNS.on("clamp")
def _clamp(op: Op, inputs: list[Value]) -> list[Value] | None:
    low, x, high = inputs
    if x.dtype.kind not in "bc":
        return None
    low, high = hlo.broadcast_to(low, x.shape), hlo.broadcast_to(high, x.shape)
    return [hlo.minimum(hlo.maximum(x, low), high)]


@PATTERNS.on("power")
def _integer_power(op: Op, inputs: list[Value]) -> list[Value] | None:
    """XLA gives 0 for a negative power of -1."""
    base, exponent = inputs
    if base.dtype.kind != "i" or (exponent.splat is not None and exponent.splat >= 0):
        return None
    return [hlo.power(base, hlo.select(hlo.eq(base, -1), exponent & 1, exponent))]


@PATTERNS.on("remainder")
def _complex_remainder(op: Op, inputs: list[Value]) -> None:
    if hlo.is_complex(op.result.dtype):
        raise refusal(op, "of complex numbers has no defined meaning. Take the parts first.")


@PATTERNS.on("bitcast_convert")
def _packed_bools(op: Op, inputs: list[Value]) -> None:
    if (inputs[0].dtype == hlo.BOOL) != (op.result.dtype == hlo.BOOL):
        raise refusal(op, "packs bools into bits, and XLA keeps them in bytes. Use shifts.")


@PATTERNS.on("fft")
def _fft_length(op: Op, inputs: list[Value]) -> None:
    lengths, shape = op.attrs["fft_length"], op.result.shape
    if op.attrs["fft_type"] in ("FFT", "IFFT") and shape[-len(lengths) :] != lengths:
        raise refusal(op, f"has the length {list(lengths)}, which is not that of its last axes")
