"""Scalar bodies that the specification allows and XLA does not take, or takes loosely."""

from collections.abc import Callable, Sequence

import numpy as np

from zymase import hlo
from zymase.hlo import Op, Value
from zymase.hlo.composites.cumulative import COMBINERS
from zymase.passes.derivatives.rules.indexing import scatter_sequentially
from zymase.passes.derivatives.rules.reductions import map_on_arrays, reduce_as_tree
from zymase.passes.derivatives.rules.windows import windows_as_trees
from zymase.passes.normalize.table import PATTERNS, refusal

_MAX_VARIABLE_SIZE = 64
_WRITTEN_OUT: dict[str, Callable[[Op, Sequence[Value]], Sequence[Value]]] = {
    "map": map_on_arrays,
    "reduce": reduce_as_tree,
    "reduce_window": windows_as_trees,
    "scatter": scatter_sequentially,
}
_ONLY_ELEMENTWISE = (
    "has a body that XLA cannot compile. Keep to elementwise ops on its arguments and constants."
)
_KERNELS = frozenset(
    {"cholesky", "convolution", "custom_call", "dot_general", "fft", "triangular_solve"}
)


def _variables(op: Op, inputs: Sequence[Value]) -> list[Value]:
    """The outer values that the bodies read, other than constants. XLA compiles no such body."""
    return [x for x in inputs[len(op.operands) :] if x.constant is None]


def _promoted(op: Op, inputs: list[Value]) -> list[Value]:
    """The specification converts the operands to the body's types, and XLA expects that done."""
    dtypes = [arg.dtype for arg in op.regions[-1].args]
    if op.name == "scatter":
        dtypes.insert(len(op.results), inputs[len(op.results)].dtype)
    elif op.name == "select_and_scatter":
        dtypes.insert(0, inputs[0].dtype)
    return [*map(hlo.convert, inputs, dtypes), *inputs[len(dtypes) :]]


def _is_intricate(op: Op) -> bool:
    """Whether a body holds what XLA has a kernel of its own for. It then aborts the process."""
    inside = (inner for body in op.regions for inner in body.walk())
    harmless = ("case", "if") if op.name == "sort" else ()
    return any(o.name in _KERNELS or (o.regions and o.name not in harmless) for o in inside)


def _written_out(op: Op, inputs: list[Value]) -> Sequence[Value]:
    """In ops on whole arrays, as under a derivative."""
    types = [x.type for x in inputs]
    alone = hlo.build(lambda *xs: hlo.copy(op, xs, inliner=PATTERNS.inline).results, types).body
    given = alone.bind(inputs)
    return _WRITTEN_OUT[op.name](alone.ops[-1], [given[x] for x in alone.ops[-1].inputs])


def _sorted_with_variables(op: Op, inputs: list[Value]) -> list[Value]:
    """Each element of a variable fills one more operand, which only the comparator reads."""
    (body,), variables, count = op.regions, _variables(op, inputs), len(op.results)
    flat = [hlo.reshape(x, (x.size,)) for x in variables]
    extra = [hlo.reshape(hlo.slice_(x, [i], [i + 1]), ()) for x in flat for i in range(x.size)]

    def comparator(*args: Value) -> Value:
        parts = (hlo.reshape(x, (1,)) for x in args[2 * count :: 2])
        rebuilt = {
            x: hlo.reshape(hlo.concatenate([next(parts) for _ in range(x.size)], 0), x.shape)
            for x in variables
        }
        captured = [rebuilt.get(x, x) for x in op.captured_by(body, inputs)]
        return PATTERNS.inline(body, [*args[: 2 * count], *captured])[0]

    operands = [*inputs[:count], *(hlo.broadcast_to(x, inputs[0].shape) for x in extra)]
    return hlo.sort(operands, op.attrs.get("dimension", -1) % inputs[0].ndim, comparator)[:count]


def _with_initial_value_once(op: Op, inputs: list[Value]) -> list[Value] | None:
    """How often it takes part is left open, and in XLA depends on the size."""
    combiner = hlo.combiner_of(op.regions[0])
    if combiner is None or combiner not in COMBINERS:
        return None
    x, initial = inputs
    identity = COMBINERS[combiner][1](x.dtype)
    if initial.splat == identity or np.array(identity).astype(x.dtype) != identity:
        return None  # Some 8-bit floats have no infinity, or no zero.
    reduced = hlo.copy(op, [x, hlo.full_like(initial, identity)]).result
    return [hlo.COMBINERS[combiner](reduced, hlo.broadcast_to(initial, reduced.shape))]


@PATTERNS.on(*_WRITTEN_OUT, "select_and_scatter")
def _with_a_body(op: Op, inputs: list[Value]) -> Sequence[Value]:
    if op.name != "map":
        inputs = _promoted(op, inputs)
    if _variables(op, inputs) or _is_intricate(op):
        if op.name not in _WRITTEN_OUT:
            raise refusal(op, _ONLY_ELEMENTWISE)
        return _written_out(op, inputs)
    if op.name == "reduce" and (results := _with_initial_value_once(op, inputs)):
        return results
    return hlo.copy(op, inputs, inliner=PATTERNS.inline).results


@PATTERNS.on("sort")
def _sort(op: Op, inputs: list[Value]) -> list[Value]:
    variables = _variables(op, inputs)
    if _is_intricate(op) or not all(0 < x.size <= _MAX_VARIABLE_SIZE for x in variables):
        raise refusal(op, _ONLY_ELEMENTWISE)
    if variables:
        return _sorted_with_variables(op, inputs)
    # XLA's unstable sort runs off the array if the comparator is no strict order, as GE is not.
    return hlo.copy(op, inputs, inliner=PATTERNS.inline, is_stable=True).results
