"""Ops that combine many elements: reductions, windows, products, sorts and transforms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from zymase.hlo.attributes import ConvDims, DotDims, window_defaults
from zymase.hlo.builder import Body, Region, emit
from zymase.hlo.dims import is_variable
from zymase.hlo.dims import maximum as larger
from zymase.hlo.graph import Block, Operand, Value
from zymase.hlo.ops.elementwise import add, and_, maximum, minimum, multiply, or_
from zymase.hlo.ops.movement import as_scalar, other_axes, scalar_type
from zymase.hlo.types import DType, Shape, TensorType, complex_dtype, highest, lowest, real_dtype

Combine = Callable[[Value, Value], Value]
Padding = tuple[tuple[int, int], ...]
COMBINERS: dict[str, Combine] = {
    "add": add,
    "multiply": multiply,
    "maximum": maximum,
    "minimum": minimum,
    "and": and_,
    "or": or_,
}
"""The usual bodies of a reduction, by the name that `combiner_of` gives."""


def identity(combiner: str, dtype: DType) -> Any:
    """The number that this one of the `COMBINERS` starts from."""
    if combiner in ("maximum", "minimum"):
        return (lowest if combiner == "maximum" else highest)(dtype)
    return np.array({"multiply": 1, "and": -1}.get(combiner, 0)).astype(dtype)[()]


WINDOW_KEYS = (
    "window_dimensions",
    "window_strides",
    "padding",
    "base_dilations",
    "window_dilations",
)


def _emit_reduction(
    name: str,
    operands: Sequence[Value],
    inits: Sequence[Operand],
    body: Body,
    shape: Shape,
    **attrs: object,
) -> list[Value]:
    types = [TensorType(shape, x.dtype) for x in operands]
    region = Region([scalar_type(x) for x in operands] * 2, body)
    return emit(name, [*operands, *map(as_scalar, inits, operands)], types, attrs, [region]).results


def reduce(
    operands: Sequence[Value], inits: Sequence[Operand], dimensions: Iterable[int], body: Body
) -> list[Value]:
    """`body` takes the accumulators and then the elements, and returns the accumulators."""
    dimensions = tuple(map(int, dimensions))
    shape = tuple(operands[0].shape[axis] for axis in other_axes(operands[0].ndim, dimensions))
    return _emit_reduction("reduce", operands, inits, body, shape, dimensions=dimensions)


def _reducer(
    combine: Combine, identity: Callable[[DType], complex]
) -> Callable[[Value, Iterable[int]], Value]:
    def reducer(x: Value, dimensions: Iterable[int]) -> Value:
        if not (axes := sorted(dimensions)):
            return x
        return reduce([x], [identity(x.dtype)], axes, lambda a, b: [combine(a, b)])[0]

    return reducer


reduce_sum = _reducer(add, lambda _: 0)
reduce_prod = _reducer(multiply, lambda _: 1)
reduce_max = _reducer(maximum, lowest)
reduce_min = _reducer(minimum, highest)
reduce_any = _reducer(or_, lambda _: False)
reduce_all = _reducer(and_, lambda _: True)


def combiner_of(body: Block) -> str | None:
    """The op's name, if `body` only applies one op to its two arguments."""
    op = body.results[0].op if len(body.args) == 2 and len(body.results) == 1 else None
    if op is None or len(op.operands) != 2 or op.regions:
        return None
    commutes = op.name in (*COMBINERS, "xor")
    matches = set(op.operands) == set(body.args) if commutes else list(op.operands) == body.args
    return op.kind if matches else None


def window_count(
    size: int, window: int, stride: int, padding: tuple[int, int], base_dilation: int, dilation: int
) -> int:
    """How many windows fit along one axis."""
    if is_variable([size, window, *padding]):
        span = (window - 1) * dilation + 1
        room = (size - 1) * base_dilation + 1 + sum(padding) - span
        count: int = larger(room + stride, 0) // stride
        return count
    padded = (size and (size - 1) * base_dilation + 1) + sum(padding)
    span = window and (window - 1) * dilation + 1
    return 0 if padded <= 0 or span > padded else (padded - span) // stride + 1


def reduce_window(
    operands: Sequence[Value], inits: Sequence[Operand], body: Body, **window: Shape | Padding
) -> list[Value]:
    """Keywords: window_dimensions, window_strides, padding, base_dilations, window_dilations."""
    attrs = window_defaults("reduce_window", window, operands[0].ndim)
    shape = tuple(map(window_count, operands[0].shape, *(attrs[key] for key in WINDOW_KEYS)))
    return _emit_reduction("reduce_window", operands, inits, body, shape, **attrs)


def select_and_scatter(
    x: Value,
    source: Value,
    init: Operand,
    select: Combine,
    scatter: Combine,
    **window: Shape | Padding,
) -> Value:
    """Keywords: window_dimensions, window_strides, padding."""
    return emit(
        "select_and_scatter",
        [x, source, as_scalar(init, source)],
        [TensorType(x.shape, source.dtype)],
        window_defaults("select_and_scatter", window, x.ndim),
        [
            Region([scalar_type(x)] * 2, lambda a, b: [select(a, b)]),
            Region([scalar_type(source)] * 2, lambda a, b: [scatter(a, b)]),
        ],
    ).result


def dot_general(lhs: Value, rhs: Value, dims: DotDims, **attrs: object) -> Value:
    """The result's axes are the batch axes, then the free axes of `lhs`, then those of `rhs`."""
    dims = DotDims(*(tuple(map(int, axes)) for axes in dims))
    lhs_batch, rhs_batch, lhs_contracting, rhs_contracting = dims
    shape = (
        *(lhs.shape[axis] for axis in lhs_batch + other_axes(lhs.ndim, lhs_batch, lhs_contracting)),
        *(rhs.shape[axis] for axis in other_axes(rhs.ndim, rhs_batch, rhs_contracting)),
    )
    attrs["dot_dimension_numbers"] = dims
    return emit("dot_general", [lhs, rhs], [TensorType(shape, lhs.dtype)], attrs).result


def matmul(lhs: Value, rhs: Value) -> Value:
    """The product of two stacks of matrices with equal leading axes."""
    batch = tuple(range(lhs.ndim - 2))
    return dot_general(lhs, rhs, DotDims(batch, batch, (lhs.ndim - 1,), (rhs.ndim - 2,)))


def convolution(lhs: Value, rhs: Value, dimension_numbers: ConvDims, **given: object) -> Value:
    """Keywords are the specification's attributes, and default to a plain convolution."""
    dims = dimension_numbers
    groups = {"feature_group_count": 1, "batch_group_count": 1}
    attrs = window_defaults("convolution", {**groups, **given}, lhs.ndim)
    attrs["dimension_numbers"] = dims
    counts = map(
        window_count,
        (lhs.shape[axis] for axis in dims.input_spatial_dimensions),
        (rhs.shape[axis] for axis in dims.kernel_spatial_dimensions),
        *(attrs[key] for key in ("window_strides", "padding", "lhs_dilation", "rhs_dilation")),
    )
    sizes = dict(zip(dims.output_spatial_dimensions, counts, strict=True))
    batch = lhs.shape[dims.input_batch_dimension]
    sizes[dims.output_batch_dimension] = batch // attrs["batch_group_count"]
    sizes[dims.output_feature_dimension] = rhs.shape[dims.kernel_output_feature_dimension]
    shape = tuple(sizes[axis] for axis in range(lhs.ndim))
    return emit("convolution", [lhs, rhs], [TensorType(shape, lhs.dtype)], attrs).result


def sort(operands: Sequence[Value], dimension: int, precedes: Callable[..., Value]) -> list[Value]:
    """`precedes` takes two elements of the first operand, then two of the second, and so on."""
    types = [scalar_type(x) for x in operands for _ in range(2)]
    attrs = {"dimension": int(dimension), "is_stable": True}
    comparator = Region(types, lambda *elements: [precedes(*elements)])
    return emit("sort", operands, [x.type for x in operands], attrs, [comparator]).results


def fft(x: Value, fft_type: str, fft_length: Iterable[int]) -> Value:
    fft_length = tuple(map(int, fft_length))
    tensor = x.type
    if fft_type == "RFFT":
        tensor = TensorType((*x.shape[:-1], fft_length[-1] // 2 + 1), complex_dtype(x.dtype))
    elif fft_type == "IRFFT":
        tensor = TensorType((*x.shape[:-1], fft_length[-1]), real_dtype(x.dtype))
    return emit("fft", [x], [tensor], {"fft_type": fft_type, "fft_length": fft_length}).result


def cholesky(a: Value, lower: bool = True) -> Value:
    return emit("cholesky", [a], [a.type], {"lower": lower}).result


def triangular_solve(
    a: Value,
    b: Value,
    *,
    lower: bool,
    left_side: bool = True,
    unit_diagonal: bool = False,
    transpose_a: str = "NO_TRANSPOSE",
) -> Value:
    attrs = {
        "left_side": left_side,
        "lower": lower,
        "unit_diagonal": unit_diagonal,
        "transpose_a": transpose_a,
    }
    return emit("triangular_solve", [a, b], [b.type], attrs).result
