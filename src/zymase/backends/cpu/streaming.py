"""Reads large arrays where they lie, inside the ops that use them, instead of from a copy.

XLA:CPU takes only memory that is aligned to 64 bytes, and NumPy's is aligned to 16. Copying such an
argument takes many times as long as one pass over it. So the program may get the memory from the
aligned address before it, and skip the first elements in each op that reads them.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from zymase import hlo
from zymase.backends.cpu.masks.tiles import corner_of
from zymase.backends.cpu.numpy_kernels import VectorProduct
from zymase.backends.fusion import materialized
from zymase.backends.target import FORMS, Target
from zymase.hlo import Function, Op, TensorType, Value
from zymase.hlo.abi import ALIGNMENT, with_margin
from zymase.hlo.rewrite import Patterns, readers_among

_MIN_BYTES = 2**20
"""Less stays in the cache, where a copy costs little."""
_MIN_FOR_BLAS = 12 * 2**20
"""From so many bytes on, NumPy's product with a vector earns back the call of Python."""
_ROWS_AT_ONCE = 16
_MOVES = ("reshape", "slice")
_FUSING = (*hlo.ELEMENTWISE, "reduce", "dynamic_slice", "gather", "pad", "broadcast_in_dim")


def _matrix_side(op: Op) -> int | None:
    """For a product of a large matrix and a vector, which operand the matrix is."""
    if op.kind != "dot_general" or op.result.ndim != 1 or "algorithm" in op.attrs:
        return None
    side, dims = int(op.operands[1].ndim == 2), op.attrs["dot_dimension_numbers"]
    matrix, vector = op.operands[side], op.operands[1 - side]
    if (matrix.ndim, vector.ndim) != (2, 1) or dims[0] or min(matrix.shape) < 8 * _ROWS_AT_ONCE:
        return None
    dtypes = {x.dtype.name for x in (matrix, vector, op.result)}
    is_large = matrix.nbytes >= _MIN_BYTES
    return side if is_large and dtypes in ({"float32"}, {"float64"}) else None


def _blas_side(op: Op) -> int | None:
    side = _matrix_side(op)
    return side if side is not None and op.operands[side].nbytes >= _MIN_FOR_BLAS else None


@FORMS.on("dot_general", platform="cpu")
def _product_with_a_vector(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """XLA's kernel would need `a * matrix`, or a slice of it, written out first."""
    side = _matrix_side(op)
    if side is None:
        return None
    matrix, vector, source = inputs[side], inputs[1 - side], inputs[side].before("reshape")
    is_cheap = source.made_by("slice", "dynamic_slice", "add", "subtract", "multiply", "convert")
    if target.jaxlib_version >= (0, 12, 1) and not streams(source.block.function):
        return None  # YNNPACK takes the sum, and needs the terms written out.
    if not is_cheap or source.block is not hlo.current_builder().block:
        return None
    (axis,) = op.attrs["dot_dimension_numbers"][2 + side]
    length, width = matrix.shape[axis], op.result.size

    def terms(start: int, stop: int) -> Value:
        """Made anew for each sum, since XLA would write out a product that two of them read."""
        part = hlo.slice_axis(matrix, axis, start, stop)
        weights = hlo.slice_(vector, [start], [stop])
        return part * hlo.broadcast_in_dim(weights, part.shape, [axis])

    if axis:
        return [hlo.reduce_sum(terms(0, length), [1])]
    # XLA unrolls a sum of a few rows, and can then use the columns as vectors.
    count, left = divmod(length, _ROWS_AT_ONCE)
    groups = hlo.reshape(terms(0, length - left), (count, _ROWS_AT_ONCE, width))
    total = hlo.reduce_sum(materialized(hlo.reduce_sum(groups, [1])), [0])
    return [total + hlo.reduce_sum(terms(length - left, length), [0]) if left else total]


def streamed_arguments(function: Function, candidates: Collection[int]) -> list[int]:
    """Those of these arguments that are large, and that no op needs in memory of their own."""
    args = function.body.args
    large = [i for i in sorted(candidates) if args[i].nbytes >= _MIN_BYTES]
    if not large or any(op.kind == hlo.CALLBACK for op in function.body.walk()):
        return []  # A callback could write to an array that the program is still to read.
    readers = readers_among(function.body.ops)

    def is_streamed(x: Value) -> bool:
        return all(
            is_streamed(op.result)
            if op.kind in _MOVES and not hlo.is_small_part(op.result.size, x.size)
            else op.kind in (*_FUSING, *_MOVES)
            or _matrix_side(op) is not None
            or (x.op is None and _reads_in_place(op, x))
            for op in readers[x]
        )

    return [i for i in large if is_streamed(args[i])]


def _is_run(op: Op) -> bool:
    """Whether the op reads elements that lie next to each other, such as a row."""
    if op.kind not in ("slice", "dynamic_slice") or set(op.attrs.get("strides", ())) - {1}:
        return False
    sizes, shape = op.result.shape, op.operands[0].shape
    first = next((axis for axis, n in enumerate(sizes) if n != 1), len(sizes))
    return sizes[first + 1 :] == shape[first + 1 :]


def _reads_in_place(op: Op, x: Value) -> bool:
    if op.kind not in ("while", "case") or x in op.operands:
        side = _blas_side(op)
        return _is_run(op) if side is None else _follows_a_state(op.operands[1 - side])
    return all(
        x not in block.results and all(_reads_in_place(o, x) for o in block.ops if x in o.inputs)
        for block in op.regions
    )


def _follows_a_state(x: Value) -> bool:
    """Whether a loop's floats decide `x`. If only counters do, one product serves many steps."""
    pending, seen = [x], {x}
    while pending:
        x = pending.pop()
        if x.op is None and x.block is not x.block.function.body and hlo.is_float(x.dtype):
            return True
        sources = set(x.op.inputs if x.op else ()) - seen
        pending += sources
        seen |= sources
    return False


def streams(function: Function) -> bool:
    """Whether the function reads an argument from within its margin."""
    reads = (op for op in function.body.ops if op.kind == "dynamic_slice")
    return any(
        op.operands[0].type == with_margin(op.result.type) and op.result.size > ALIGNMENT**2
        for op in reads
    )


def _run_of(memory: Value, start: Value, tensor: TensorType) -> Value:
    return hlo.reshape(hlo.dynamic_slice(memory, [start], [tensor.size]), tensor.shape)


def with_arguments_streamed(function: Function, streamed: Sequence[int]) -> Function:
    """Those arguments come with a margin. A new last one says at which element each starts."""
    if not streamed:
        return function
    types = [with_margin(t) if i in streamed else t for i, t in enumerate(function.arg_types)]

    def body(*given: Value) -> list[Value]:
        *args, starts = given
        memories: dict[Value, tuple[Value, Value]] = {}
        for number, i in enumerate(streamed):
            tensor, memory = function.arg_types[i], args[i]
            start = hlo.reshape(hlo.slice_axis(starts, 0, number, number + 1), ())
            args[i] = _run_of(memory, start, tensor)
            memories[args[i]] = memory, start
        patterns = Patterns()

        @patterns.on("slice", "dynamic_slice")
        def read(op: Op, inputs: list[Value]) -> list[Value] | None:
            """A loop takes its inputs in memory, so it has to get the one with the margin."""
            (x, *corner), part = inputs, op.result
            if x not in memories or not _is_run(op):
                return None
            memory, start = memories[x]
            corner = corner_of(x, op.attrs.get("start_indices", corner), part.shape)
            for axis, place in enumerate(corner):
                start += place * math.prod(x.shape[axis + 1 :])
            return [_run_of(memory, start, part.type)]

        @patterns.on("dot_general")
        def multiply(op: Op, inputs: list[Value]) -> list[Value] | None:
            side = _blas_side(op)
            if side is None or inputs[side] not in memories:
                return None
            (axis,) = op.attrs["dot_dimension_numbers"][2 + side]
            kernel = VectorProduct(args.index(inputs[side]), axis)
            return hlo.callback(kernel, [inputs[1 - side]], [op.result.type])

        return patterns.inline(function.body, args)

    return hlo.build(body, [*types, TensorType((len(streamed),), hlo.INDEX)])
