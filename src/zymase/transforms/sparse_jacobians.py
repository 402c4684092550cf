"""`sparse=True`: one pass for each colour of the pattern, in the place of one for each element."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import UnsupportedError, located
from zymase.hlo import Array, TensorType, Value
from zymase.hlo.abi import NumpyKernel
from zymase.passes import batching, derivatives, sparsity
from zymase.passes.effects import dropping
from zymase.passes.simplify import simplify
from zymase.passes.sparsity.sets import MOST_ENTRIES, too_dense
from zymase.transforms.derivatives import Differentiated

Types = Sequence[TensorType]


def sparse_jacobian(call: Differentiated, ins: Types, outs: Types, mode: str) -> tuple[Any, Any]:
    """Emit the call. Returns its result, and the matrix."""
    from scipy.sparse import csr_array  # Slow to import.

    if any(hlo.is_complex(tensor.dtype) for tensor in ins):
        problem = "sparse=True needs real inputs"
        raise located(UnsupportedError(f"{problem}. Pass real and imaginary parts separately."))
    hlo.dims.require_exact(*hlo.symbols_of(call.function.body), cause="a sparse derivative")
    forward = simplify(derivatives.forward(call.function, call.varied, call.wanted))
    try:
        pattern = _pattern(call, forward, len(ins))
        parts = sparsity.compressions(pattern, mode, not _has_effects(forward))
        shape = (len(pattern.indptr) - 1, pattern.columns)
        if (passes := sum(part.passes for part in parts)) * sum(shape) > 8 * MOST_ENTRIES:
            raise too_dense(f"it takes {passes:,} passes, each over {max(shape):,} elements")
    except UnsupportedError as error:
        raise located(error) from None
    dtype, inputs = np.result_type(*(t.dtype for t in (*ins, *outs))), call.call.inputs()
    results, found = None, []
    for part in parts:
        if part.is_forward:
            values = _passes(forward, inputs, _seeds(part, ins), len(call.wanted))
            results, values = values[: len(call.wanted)], values[len(call.wanted) :]
        else:
            first, second = derivatives.reverse(call.function, call.varied, call.wanted)
            swept, back = first(*inputs), simplify(second)
            results, residuals = swept[: len(call.wanted)], swept[len(call.wanted) :]
            values = _passes(back, residuals, _seeds(part, outs), 0, seeds_first=True)
        rows = [
            hlo.reshape(hlo.convert(x, dtype), (part.passes, x.size // part.passes)) for x in values
        ]
        found.append(hlo.reshape(table := hlo.concatenate(rows, 1), (table.size,)))
    index = np.int32 if max(len(pattern.indices), *shape) < 2**31 else np.int64
    with tracing.untraced():
        blank = np.zeros(len(pattern.indices), dtype)
        matrix = csr_array(
            (blank, pattern.indices.astype(index), pattern.indptr.astype(index)), shape
        )
    matrix.data = tracing.new_array(_entries(parts, found) if parts else hlo.constant(blank))
    return call.call.commit(call.function(*inputs) if results is None else results), matrix


def _has_effects(function: hlo.Function) -> bool:
    calls = (op.host for op in function.body.walk() if op.kind == hlo.CALLBACK)
    return not all(isinstance(host, NumpyKernel) for host in calls)


def _pattern(call: Differentiated, forward: hlo.Function, seeds: int) -> sparsity.Pattern:
    quiet = dropping(lambda op: op.has_effect and not op.results).apply(forward)
    tangents = simplify(hlo.build(lambda *xs: quiet(*xs)[len(call.wanted) :], forward.arg_types))
    buffers = {x.state.value: x for x in call.call.outer_reads if x.state.known is not None}
    known: dict[int, Array] = {}
    for index, value in enumerate(call.call.function.captures, seeds):
        contents = buffers[value].state.known if value in buffers else None
        if contents is not None and tangents.body.args[index] in tangents.body.uses:
            is_sparse = contents.ndim > 1 and not contents.all()
            if contents.shape == value.shape and (is_sparse or not hlo.is_inexact(value.dtype)):
                known[index], buffers[value].observed = contents, True  # So it gets a guard.
    return sparsity.pattern_of(tangents, seeds, known)


def _seeds(part: sparsity.Compression, types: Types) -> list[Value]:
    seeds, start = [], 0
    for tensor in types:
        shape = (part.passes, *tensor.shape)
        own = part.colours[start : (start := start + tensor.size)].reshape(tensor.shape)
        is_chosen = hlo.eq(
            hlo.iota(shape, 0, own.dtype), hlo.broadcast_to(hlo.constant(own), shape)
        )
        seeds.append(hlo.convert(is_chosen, tensor.dtype))
    return seeds


def _passes(
    function: hlo.Function,
    shared: Sequence[Value],
    seeds: Sequence[Value],
    plain: int,
    seeds_first: bool = False,
) -> list[Value]:
    """Run `function` on each row of the seeds. All its results but the first `plain` get rows."""
    args, count = [*seeds, *shared] if seeds_first else [*shared, *seeds], seeds[0].shape[0]
    batched, varies = batching.batch(function, count, [x in seeds for x in args])
    return [
        x if is_batched or i < plain else hlo.broadcast_to(x, (count, *x.shape))
        for i, (x, is_batched) in enumerate(zip(batched(*args), varies, strict=True))
    ]


def _entries(parts: Sequence[sparsity.Compression], tables: Sequence[Value]) -> Value:
    places, start = np.zeros(sum(len(part.entries) for part in parts), np.int32), 0
    for part, table in zip(parts, tables, strict=True):
        places[part.entries], start = part.places + start, start + table.size
    dims = hlo.GatherDims((), (0,), (), (), (0,), 1)
    return hlo.gather(hlo.concatenate(tables, 0), hlo.constant(places), dims, (1,))
