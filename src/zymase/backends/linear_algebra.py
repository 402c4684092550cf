"""Calls LAPACK on a CPU and cuSOLVER on a GPU. A matrix on which a call fails gives NaN."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.backends.target import FORMS, Target
from zymase.hlo import Op, TensorType, Value
from zymase.hlo.composites import factorizations, kernels, spectra
from zymase.hlo.composites import matrices as mx

_Kernel = Callable[..., Sequence[Value]]
# cuSOLVER's Jacobi SVD is the faster one up to this size, and has a batched form up to that.
_LARGEST_JACOBI_SVD = 1024
_LARGEST_BATCHED_SVD = 32


def _kernel(kind: str, platform: str | None = None) -> Callable[[_Kernel], _Kernel]:
    """Register `kernel(on_cpu, *operands, **attributes)` for the operands that a library takes."""

    def register(kernel: _Kernel) -> _Kernel:
        @FORMS.on(kind, platform=platform, on_mesh=True)
        def pattern(op: Op, inputs: list[Value], target: Target) -> Sequence[Value] | None:
            if not kernels.lapack_target("", inputs[0].dtype) or any(x.size == 0 for x in inputs):
                return None
            return kernel(target.platform == "cpu", *inputs, **op.params if op.callee else op.attrs)

        return kernel

    return register


def _call(
    on_cpu: bool,
    routine: str,
    operands: Sequence[Value],
    types: Sequence[TensorType],
    overwritten: int | None = 0,
    **options: Any,
) -> list[Value]:
    """The first result takes over the memory of the operand at `overwritten`."""
    a = operands[0]

    def layout(rank: int) -> hlo.Shape:
        return kernels.column_major(rank) if rank == a.ndim else hlo.row_major(rank)

    return hlo.kernel_call(
        str(kernels.lapack_target(routine, a.dtype)) if on_cpu else f"cusolver_{routine}_ffi",
        operands,
        types,
        {k: np.uint8(ord(v)) if isinstance(v, str) else v for k, v in options.items()},
        layout,
        overwritten,
    )


def _per_matrix(a: Value, *shape: int, dtype: Any = None) -> TensorType:
    return TensorType((*a.shape[:-2], *shape), a.dtype if dtype is None else dtype)


def _status(a: Value) -> TensorType:
    return _per_matrix(a, dtype=mx.PIVOT)


def _real_values(a: Value) -> TensorType:
    return _per_matrix(a, min(a.shape[-2:]), dtype=hlo.real_dtype(a.dtype))


def _unless(failed: Value, *results: Value) -> list[Value]:
    return [mx.replaced_where(failed, math.nan, x) for x in results]


def _finite(a: Value) -> tuple[Value, Value]:
    """`a` with zeros for each matrix on which an iteration might never end, and which those are."""
    is_bad = mx.any_element(mx.not_finite(a))
    return mx.replaced_where(is_bad, 0, a), is_bad


def _side(on_cpu: bool, lower: bool) -> dict[str, Any]:
    return {"uplo": "L" if lower else "U"} if on_cpu else {"lower": lower}


@_kernel("cholesky")
def _cholesky(on_cpu: bool, a: Value, lower: bool = False, **_: Any) -> list[Value]:
    factor, status = _call(on_cpu, "potrf", [a], [a.type, _status(a)], **_side(on_cpu, lower))
    return _unless(hlo.ne(status, 0), mx.triangle(factor, lower=lower))


@_kernel("triangular_solve", "cpu")
def _triangular_solve(on_cpu: bool, a: Value, b: Value, **attrs: Any) -> list[Value]:
    letters = {name: letter for letter, name in kernels.TRANSPOSES.items()}
    options = {
        "side": "L" if attrs["left_side"] else "R",
        "diag": "U" if attrs["unit_diagonal"] else "N",
        "trans_x": letters[attrs["transpose_a"]],
        **_side(on_cpu, attrs["lower"]),
    }
    return _call(on_cpu, "trsm", [a, b], [b.type], 1, **options)


@_kernel(factorizations.LU)
def _lu(on_cpu: bool, a: Value) -> list[Value]:
    types = [a.type, _per_matrix(a, min(a.shape[-2:]), dtype=mx.PIVOT), _status(a)]
    packed, pivots, _ = _call(on_cpu, "getrf", [a], types)
    return [packed, pivots - 1]


@FORMS.on(factorizations.PERMUTATION, platform="gpu")
def _permutation(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    if inputs[0].size == 0:
        return None
    return hlo.kernel_call(kernels.PIVOTS_TO_PERMUTATION, inputs, [op.result.type], {})


@_kernel(factorizations.HOUSEHOLDER)
def _householder(on_cpu: bool, a: Value) -> list[Value]:
    return _call(on_cpu, "geqrf", [a], [a.type, _per_matrix(a, min(a.shape[-2:]))])


@_kernel(factorizations.HOUSEHOLDER_PRODUCT)
def _householder_product(on_cpu: bool, packed: Value, taus: Value) -> list[Value]:
    return _call(on_cpu, "orgqr", [packed, taus], [packed.type])


@_kernel(spectra.EIGH)
def _eigh(on_cpu: bool, a: Value, lower: bool, vectors: bool) -> list[Value]:
    options = {"mode": "V" if vectors else "N"} if on_cpu else {"algorithm": np.uint8(0)}
    types = [a.type, _real_values(a), _status(a)]
    v, w, status = _call(on_cpu, "syevd", [a], types, 0, **options, **_side(on_cpu, lower))
    return _unless(hlo.ne(status, 0), w, v)[: 1 + vectors]


@_kernel(spectra.SVD)
def _svd(on_cpu: bool, a: Value, vectors: bool, full: bool) -> list[Value]:
    m, n = a.shape[-2:]
    is_jacobi = not on_cpu and max(m, n) <= _LARGEST_JACOBI_SVD
    if not on_cpu and not is_jacobi and m < n:  # cuSOLVER's gesvd takes no wide matrix.
        s, *others = _svd(on_cpu, mx.swap(a), vectors, full)
        return [s, *map(mx.swap, reversed(others))]
    a, is_bad = _finite(a)
    complete = full or (is_jacobi and min(m, n) <= _LARGEST_BATCHED_SVD >= max(m, n))
    left, right = (m, n) if complete else (min(m, n),) * 2
    right_shape = (n, right) if is_jacobi else (right, n)
    types = [
        a.type,
        _real_values(a),
        _per_matrix(a, m, left),
        _per_matrix(a, *right_shape),
        _status(a),
    ]
    options: dict[str, Any] = {"compute_uv": vectors, "full_matrices": complete}
    if on_cpu:
        routine, options = "gesdd", {"mode": ("A" if full else "S") if vectors else "N"}
    elif is_jacobi:
        routine = "gesvdj"
    else:
        routine, options["transposed"] = "gesvd", False
    _, s, u, vh, status = _call(on_cpu, routine, [a], types, 0, **options)
    vh = mx.adjoint(vh) if is_jacobi else vh
    if not full:
        u, vh = mx.columns(u, 0, min(m, n)), mx.rows(vh, 0, min(m, n))
    return _unless(is_bad | hlo.ne(status, 0), s, u, vh)[: 1 + 2 * vectors]


@_kernel(spectra.EIG, "cpu")
def _eig(on_cpu: bool, a: Value, vectors: bool) -> list[Value]:
    a, is_bad = _finite(a)
    parts = [_per_matrix(a, a.shape[-1])] * (1 if hlo.is_complex(a.dtype) else 2)
    types = [*parts, *[TensorType(a.shape, hlo.complex_dtype(a.dtype))] * 2, _status(a)]
    options = {"compute_left": "N", "compute_right": "V" if vectors else "N"}
    *w, _, v, status = _call(on_cpu, "geev", [a], types, None, **options)
    values = w[0] if len(w) == 1 else hlo.complex_(*w)
    return _unless(is_bad | hlo.ne(status, 0), values, v)[: 1 + vectors]


@FORMS.on(*kernels.MEANINGS)
def _foreign_call(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    meaning = kernels.meaning_of(op)  # Even if unused: a malformed call can corrupt memory.
    if op.kind.startswith("@lapack_") == (target.platform == "cpu"):
        return None
    return hlo.composite("@zymase.kernel", inputs, meaning)
