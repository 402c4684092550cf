"""What the LAPACK and cuSOLVER custom calls of other producers mean, in terms of our composites.

This gives those calls derivatives and batching, and lets them run on the other kind of device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from zymase import hlo
from zymase.errors import ModuleError, located
from zymase.hlo import Function, Op, TensorType, Value
from zymase.hlo.composites import factorizations, solves, spectra
from zymase.hlo.composites import matrices as mx

Options = dict[str, Any]
Meaning = Callable[..., Sequence[Value | None]]
"""(options, result types, *operands) -> results, with None for one that the call leaves unset"""

MEANINGS: dict[str, Meaning] = {}
"""By the kind of the custom call."""

PIVOTS_TO_PERMUTATION = "cu_lu_pivots_to_permutation"
TRANSPOSES = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}
_MALFORMED = (AssertionError, AttributeError, LookupError, ModuleError, TypeError, ValueError)
_LAPACK_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_COMPLEX_ROUTINES = {"orgqr": "ungqr", "syevd": "heevd"}


def lapack_target(routine: str, dtype: object) -> str | None:
    """The custom call for a routine, given by its name for real matrices, if the dtype has one."""
    prefix = _LAPACK_PREFIXES.get(str(dtype))
    if prefix in ("c", "z"):
        routine = _COMPLEX_ROUTINES.get(routine, routine)
    return prefix and f"lapack_{prefix}{routine}_ffi"


def _means(*routines: str, gpu: str | None = None) -> Callable[[Meaning], Meaning]:
    def register(meaning: Meaning) -> Meaning:
        targets = [lapack_target(r, dtype) for r in routines for dtype in _LAPACK_PREFIXES]
        MEANINGS.update({f"@{target}": meaning for target in [*targets, gpu] if target})
        return meaning

    return register


def meaning_of(op: Op) -> Function:
    """A function that computes what the custom call does. It refuses a malformed call."""
    given = op.attrs.get("mhlo.backend_config") or op.attrs.get("backend_config") or {}

    def body(*operands: Value) -> list[Value]:
        options = {k: v if isinstance(v, bool | str) else chr(v) for k, v in given.items()}
        flips = [_is_row_major(op, layout) for layout in op.attrs["result_layouts"]]
        types = [
            TensorType((*x.shape[:-2], *x.shape[:-3:-1]), x.dtype) if flip else x.type
            for x, flip in zip(op.results, flips, strict=True)
        ]
        seen = [
            mx.swap(x) if _is_row_major(op, layout) else x
            for x, layout in zip(operands, op.attrs["operand_layouts"], strict=True)
        ]
        results = []
        found = MEANINGS[op.kind](options, types, *seen)
        for x, tensor, flip in zip(found, types, flips, strict=True):
            x = hlo.zeros_like(tensor) if x is None else x
            if x.type != tensor:
                raise ValueError(f"it gives {x.type}, not {tensor}")
            results.append(mx.swap(x) if flip else x)
        return results

    try:
        return hlo.verify(hlo.build(body, [x.type for x in op.operands]), "reading a custom call")
    except _MALFORMED as error:
        message = f"the custom call {op.kind} has wrong operands, results or attributes: {error!r}"
        raise located(ModuleError(message), op.line) from None


def _is_row_major(op: Op, layout: Sequence[int]) -> bool:
    """A kernel sees only memory, so it takes a row-major matrix for its transpose."""
    rank = len(layout)
    is_matrix = rank == op.operands[0].ndim and op.kind != f"@{PIVOTS_TO_PERMUTATION}"
    if is_matrix and tuple(layout) == column_major(rank):
        return False
    if tuple(layout) != hlo.row_major(rank):
        raise ValueError(f"it cannot take the layout {list(layout)}")
    return is_matrix


def column_major(rank: int) -> tuple[int, ...]:
    """The layout, minor axis first, in which the libraries take a stack of matrices."""
    return (rank - 2, rank - 1, *reversed(range(rank - 2)))


def _is_lower(options: Options) -> bool:
    return bool(options["lower"] if "lower" in options else options["uplo"] == "L")


def _status(values: Value) -> Value:
    """Nonzero where a vector holds NaN, which is how our composites report a failure."""
    return hlo.convert(hlo.reduce_any(hlo.is_nan(values), [values.ndim - 1]), mx.PIVOT)


@_means("getrf", gpu="cusolver_getrf_ffi")
def _getrf(options: Options, types: list[TensorType], a: Value) -> list[Value]:
    packed, pivots = factorizations.lu(a)
    past = pivots.shape[-1] + 1
    places = hlo.select(hlo.eq(mx.diagonal(packed), 0), mx.last_index(pivots) + 1, past)
    first_zero = hlo.reduce_min(places, [places.ndim - 1])
    return [packed, pivots + 1, hlo.select(first_zero < past, first_zero, 0)]


@_means(gpu=PIVOTS_TO_PERMUTATION)
def _permutation(options: Options, types: list[TensorType], pivots: Value) -> list[Value]:
    return factorizations.permutation(pivots, size=types[0].shape[-1])


@_means("potrf", gpu="cusolver_potrf_ffi")
def _potrf(options: Options, types: list[TensorType], a: Value) -> list[Value]:
    lower = _is_lower(options)
    factor = mx.triangle(hlo.cholesky(a, lower), lower=lower)
    return [factor + mx.triangle(a, lower=not lower, strict=True), _status(mx.diagonal(factor))]


@_means("trsm")
def _trsm(options: Options, types: list[TensorType], a: Value, b: Value) -> list[Value]:
    x = hlo.triangular_solve(
        a,
        b,
        lower=_is_lower(options),
        left_side=options["side"] == "L",
        unit_diagonal=options["diag"] == "U",
        transpose_a=TRANSPOSES[options["trans_x"]],
    )
    return [x]


@_means("geqrf", gpu="cusolver_geqrf_ffi")
def _geqrf(options: Options, types: list[TensorType], a: Value) -> list[Value]:
    return factorizations.householder(a)


@_means("orgqr", gpu="cusolver_orgqr_ffi")
def _orgqr(options: Options, types: list[TensorType], packed: Value, taus: Value) -> list[Value]:
    return factorizations.householder_product(packed, taus)


@_means("syevd", gpu="cusolver_syevd_ffi")
def _syevd(options: Options, types: list[TensorType], a: Value) -> list[Value | None]:
    wanted = options.get("mode") != "N"
    w, *v = spectra.eigh(a, lower=_is_lower(options), vectors=wanted)
    return [v[0] if wanted else None, w, _status(w)]


@_means("gesdd", "gesvd", gpu="cusolver_gesvd_ffi")
def _gesdd(options: Options, types: list[TensorType], a: Value) -> list[Value | None]:
    wanted = options.get("compute_uv", options.get("mode") != "N")
    full = options.get("full_matrices", options.get("mode") == "A")
    s, *vectors = spectra.svd(a, vectors=wanted, full=wanted and full)
    u, vh = vectors if wanted else (None, None)
    return [None, s, u, vh, _status(s)]


@_means(gpu="cusolver_gesvdj_ffi")
def _gesvdj(options: Options, types: list[TensorType], a: Value) -> list[Value | None]:
    _, s, u, vh, status = _gesdd(options, types, a)
    return [None, s, u, vh and mx.adjoint(vh), status]


@_means("geev")
def _geev(options: Options, types: list[TensorType], a: Value) -> list[Value | None]:
    wants_left, wants_right = (options[f"compute_{side}"] == "V" for side in ("left", "right"))
    w, *v = spectra.eig(a, vectors=wants_left or wants_right)
    left = None
    if wants_left:
        left = spectra.unit_columns(mx.adjoint(solves.inverse(solves.factor(v[0]))))
    values = [w] if hlo.is_complex(a.dtype) else [hlo.real(w), hlo.imag(w)]
    return [*values, left, v[0] if wants_right else None, _status(w)]
