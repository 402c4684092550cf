"""The dtypes that compile."""

from typing import Any

import ml_dtypes
import numpy as np

ELEMENT_NAMES: dict[np.dtype[Any], str] = {
    np.dtype(np.bool_): "i1",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
    np.dtype(ml_dtypes.bfloat16): "bf16",
    **{
        np.dtype(getattr(ml_dtypes, f"float8_{name.lower()}")): f"f8{name}"
        for name in ("E3M4", "E4M3", "E4M3FN", "E4M3FNUZ", "E4M3B11FNUZ", "E5M2", "E5M2FNUZ")
    },
    np.dtype(np.complex64): "complex<f32>",
    np.dtype(np.complex128): "complex<f64>",
}
"""The dtypes of the arrays that go in and out, with their names in StableHLO."""


def compiles(dtype: np.dtype[Any]) -> bool:
    """In either byte order."""
    return dtype in ELEMENT_NAMES or dtype.newbyteorder("=") in ELEMENT_NAMES
