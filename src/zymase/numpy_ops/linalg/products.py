"""`np.matmul`, `np.dot`, `np.tensordot`, `np.kron`, `np.cross` and their kin."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from zymase import hlo
from zymase.hlo import Value
from zymase.numpy_ops.common import variants
from zymase.numpy_ops.common.arguments import axis_tuple, only_output
from zymase.numpy_ops.linalg.contraction import Term, contract
from zymase.numpy_ops.manipulation.conversion import array, asarray
from zymase.numpy_ops.manipulation.reshaping import moveaxis, ravel
from zymase.tracing import (
    TracedArray,
    assign,
    destination,
    dtype_of,
    implements,
    new_array,
    shape_of,
    sizes,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import AnyArray, Casting, DTypeArg, Operand, Out
from zymase.tracing.arrays.operands import shape_text

_CORE_AXES = {
    "matmul": ("Nk", "kM", "NM"),
    "vecdot": ("k", "k", ""),
    "matvec": ("nk", "k", "n"),
    "vecmat": ("k", "km", "m"),
}
"""Of the two operands and the result. Those in capitals may be absent."""


def _not_aligned(first: int, second: int) -> ValueError:
    return ValueError(
        f"the factors of a product are not aligned: they have {first} and {second} terms"
    )


def _conformed(x: Value, i: int, y: Value, j: int) -> tuple[Value, Value]:
    """With one spelling for a variable length that is summed over."""
    if not hlo.dims.is_variable([x.shape[i], y.shape[j]]):
        return x, y
    length = sizes.common(x.shape[i], y.shape[j], _not_aligned)
    return sizes.conformed(x, i, length), sizes.conformed(y, j, length)


def _labelled(ufunc: np.ufunc, position: int, x: Value, core: str) -> Term:
    core = core if x.ndim >= len(core) else core.strip("NM")
    if x.ndim < len(core):
        raise ValueError(
            f"{ufunc.__name__}: Input operand {position} does not have enough dimensions (has "
            f"{x.ndim}, gufunc core with signature {ufunc.signature} requires {len(core)})"
        )
    return Term(x, [*range(len(core) - x.ndim, 0), *core])


@variants(*(getattr(np, name) for name in _CORE_AXES))
def _product(
    ufunc: np.ufunc,
    x1: Operand,
    x2: Operand,
    /,
    out: Out = None,
    *,
    dtype: DTypeArg = None,
    casting: Casting = "same_kind",
    subok: bool = True,
    axis: int | None = None,
) -> TracedArray:
    name = ufunc.__name__
    first, second, result = _CORE_AXES[name]
    if axis is not None:
        ufunc(*(np.zeros((1,) * len(shape_of(x))) for x in (x1, x2)), axis=static(axis))
        x1, x2 = (moveaxis(x, axis, -1) for x in (x1, x2))
    out = only_output(out)
    dtypes = (dtype_of(x1), dtype_of(x2), None if out is None else out.dtype)
    signature = (None, None, None if dtype is None else np.dtype(dtype))
    dtype = ufunc.resolve_dtypes(dtypes, signature=signature, casting=casting)[2]
    a, b = value_of(x1, dtype), value_of(x2, dtype)
    x = _labelled(ufunc, 0, hlo.conj(a) if name.startswith("vec") else a, first)
    y = _labelled(ufunc, 1, b, second)
    a, b = _conformed(x.value, x.axes("k")[0], y.value, y.axes("k")[0])
    x, y = Term(a, x.labels), Term(b, y.labels)
    if x.sizes["k"] != y.sizes["k"]:
        raise ValueError(
            f"{name}: Input operand 1 has a mismatch in its core dimension 0, with gufunc "
            f"signature {ufunc.signature} (size {y.sizes['k']} is different from "
            f"{x.sizes['k']}): the shapes are {shape_text(a.shape)} and {shape_text(b.shape)}"
        )
    stacks = [[n for label, n in t.sizes.items() if type(label) is int] for t in (x, y)]
    core = [label for label in result if label in (*x.labels, *y.labels)]
    labels: list[Hashable] = [*range(-len(sizes.broadcast_lengths(*stacks)), 0), *core]
    value = contract(x, y, labels).arranged(labels)
    if out is None:
        return wrap(value)
    if out.ndim < value.ndim or any(out.shape[n] != value.shape[n] for n in range(-len(core), 0)):
        shapes = f"has shape {shape_text(out.shape)}, but the product has {shape_text(value.shape)}"
        raise ValueError(f"{name}: Output operand 0 {shapes}")
    assign(out, value)
    return destination(out)


def _paired(a: Operand, b: Operand, axes_a: Sequence[int], axes_b: Sequence[int]) -> Value:
    """Sum over these pairs of axes. The other axes of `a` come first, then those of `b`."""
    dtype = np.result_type(dtype_of(a), dtype_of(b))
    x, y = value_of(a, dtype), value_of(b, dtype)
    partners = dict(zip(axis_tuple(axes_b, y.ndim), axis_tuple(axes_a, x.ndim), strict=True))
    for j, i in partners.items():
        x, y = _conformed(x, i, y, j)
        if x.shape[i] != y.shape[j]:
            raise ValueError(
                f"shapes {shape_text(x.shape)} and {shape_text(y.shape)} not aligned: "
                f"{x.shape[i]} (dim {i}) != {y.shape[j]} (dim {j})"
            )
    second = [partners.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    kept = [label for label in (*range(x.ndim), *second) if label not in partners.values()]
    return contract(Term(x, range(x.ndim)), Term(y, second), kept).arranged(kept)


@implements(np.dot, np.ndarray.dot)
def dot(a: Operand, b: Operand, out: Out = None) -> AnyArray:
    ranks = len(shape_of(a)), len(shape_of(b))
    value = _paired(a, b, [-1], [-min(ranks[1], 2)]) if all(ranks) else _paired(a, b, [], [])
    if out is None:
        return wrap(value)
    if (destination(out).shape, out.dtype) != (value.shape, value.dtype) or not out.flags["C"]:
        raise ValueError(f"output array is not acceptable (must be a C-contiguous {value.type})")
    assign(out, value)
    return out if out.ndim else out[()]


@implements(np.inner)
def inner(a: Operand, b: Operand, /) -> TracedArray:
    last = [-1] if shape_of(a) and shape_of(b) else []
    return wrap(_paired(a, b, last, last))


@implements(np.vdot)
def vdot(a: Operand, b: Operand, /) -> TracedArray:
    return inner(wrap(hlo.conj(ravel(a)._read())), ravel(b))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Operand, b: Operand, axes: object = 2) -> TracedArray:
    axes = static(axes)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    if np.size(first) != np.size(second):
        raise ValueError("shape-mismatch for sum")
    return new_array(_paired(a, b, first, second))


@implements(np.kron)
def kron(a: Operand, b: Operand) -> TracedArray:
    rank = max(len(shape_of(a)), len(shape_of(b)))
    product = _paired(array(a, ndmin=rank), array(b, ndmin=rank), [], [])
    pairs = [(axis, rank + axis) for axis in range(rank)]
    shape = [product.shape[i] * product.shape[j] for i, j in pairs]
    return wrap(hlo.reshape(hlo.transpose(product, sum(pairs, ())), shape))


@implements(np.cross)
def cross(
    a: Operand,
    b: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> AnyArray:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    dtype = np.cross(np.zeros(len(a), a.dtype), np.zeros(len(b), b.dtype)).dtype
    u, v = list(a.astype(dtype)), list(b.astype(dtype))

    def term(i: int, j: int) -> Any:
        return u[i] * v[j] if i < len(u) and j < len(v) else 0  # A plane vector has no z.

    if len(u) == len(v) == 2:
        return asarray(term(0, 1) - term(1, 0))
    parts = [term(i, j) - term(j, i) for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(np.stack(parts, -1), -1, axisc)
