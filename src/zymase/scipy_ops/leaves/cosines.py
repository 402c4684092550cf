"""The discrete cosine and sine transforms, each as one FFT of twice the length."""

import functools
import math
from typing import Any

import numpy as np

from zymase.scipy_ops.ports import needs, port
from zymase.tracing import as_array, static

_KINDS = {
    ("c", 1): (0, 0, -1, [0, -1], [0, -1]),
    ("c", 2): (0, 0.5, 0, [], [0]),
    ("c", 3): (0.5, 0, 0, [0], []),
    ("c", 4): (0.5, 0.5, 0, [], []),
    ("s", 1): (1, 1, 1, [], []),
    ("s", 2): (1, 0.5, 0, [], [-1]),
    ("s", 3): (0.5, 1, 0, [-1], []),
    ("s", 4): (0.5, 0.5, 0, [], []),
}
"""Output k sums input n times the cosine or sine of `pi (k + a) (n + b) / (length + c)`. After a, b
and c come the inputs that count half, and the outputs that an orthogonal transform scales down."""


def _transformed(
    wave: str,
    is_inverse: bool,
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: object = None,
    orthogonalize: bool | None = None,
) -> Any:
    x, kind, n, axis = as_array(x), static(type), static(n), static(axis)
    needs(orthogonalize is None or x.dtype.kind != "c", "real numbers, given orthogonalize")
    if x.dtype.kind == "c":
        options = (kind, n, axis, norm, False, None, orthogonalize)
        real, imaginary = (_transformed(wave, is_inverse, y, *options) for y in (x.real, x.imag))
        return real + 1j * imaginary
    a, b, c, halved, scaled = _KINDS[wave, {2: 3, 3: 2}.get(kind, kind) if is_inverse else kind]
    x = np.moveaxis(x, axis, -1)[..., :n]
    n = x.shape[-1] if n is None else n
    needs(n > 0 and n + c > 0, "enough points")
    is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    ranks, period = np.arange(n), 2 * (n + c)
    before = np.exp(-2j * np.pi * a * ranks / period)
    after = 2 * np.exp(-2j * np.pi * (ranks + a) * b / period) * (1 if wave == "c" else 1j)
    before[halved] *= math.sqrt(0.5) if is_orthogonal else 0.5
    after[scaled] *= math.sqrt(0.5) if is_orthogonal else 1
    power = {"ortho": 0.5, "backward": is_inverse, "forward": not is_inverse}[norm or "backward"]
    result = (np.fft.fft(x * before[: x.shape[-1]], period)[..., :n] * (after / period**power)).real
    dtype = np.promote_types(x.dtype, np.float32) if x.dtype.kind == "f" else float
    return np.moveaxis(result.astype(dtype), -1, axis)


def _along_axes(
    wave: str,
    is_inverse: bool,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    **options: Any,
) -> Any:
    s, axes, rank = static(s), static(axes), as_array(x).ndim
    axes = range(rank - (rank if s is None else np.size(s)), rank) if axes is None else axes
    axes = np.atleast_1d(axes).tolist()
    needs(len({axis % rank for axis in axes}) == len(axes), "distinct axes")
    for axis, n in zip(
        axes, [None] * len(axes) if s is None else np.ravel(s).tolist(), strict=True
    ):
        x = _transformed(wave, is_inverse, x, type, None if n == -1 else n, axis, norm, **options)
    return x


for _wave in "cs":
    for _prefix in "", "i":
        port("fft", f"{_prefix}d{_wave}t")(functools.partial(_transformed, _wave, bool(_prefix)))
        port("fft", f"{_prefix}d{_wave}tn")(functools.partial(_along_axes, _wave, bool(_prefix)))


def _of_fftpack(
    wave: str, is_inverse: bool, x: Any, type: int = 2, *args: Any, **kwargs: Any
) -> Any:
    """There an inverse is the transform of the other type, which is not scaled down."""
    kind = {2: 3, 3: 2}.get(static(type), static(type)) if is_inverse else type
    return _transformed(wave, False, x, kind, *args, **kwargs)


for _name in "dct", "dst", "idct", "idst":
    port("fftpack", _name)(functools.partial(_of_fftpack, _name[-2], _name[0] == "i"))
for _name in "fft", "ifft":
    port("fftpack", _name)(
        lambda x, n=None, axis=-1, f=_name: getattr(np.fft, f)(as_array(x), n, axis)
    )
