"""Has XLA:CPU compile a loop of small ops into one kernel.

It otherwise dispatches each op of each step. Before jaxlib 0.12 it makes such kernels itself only
of loops that touch under a kilobyte, a limit that only a flag for the whole process can raise.
"""

from __future__ import annotations

from zymase import hlo
from zymase.analysis.costs import visited
from zymase.backends.cpu.loops.ordering import in_order
from zymase.backends.fusion import LAYOUT_CONSTRAINT
from zymase.hlo import Function, Op, Value
from zymase.hlo.rewrite import Patterns

KERNEL_ELEMENTS = 1024
"""On so many, an op takes as long as its dispatch."""
_MAX_VECTORISED = 8 * KERNEL_ELEMENTS
"""Up to here a kernel still gains, since XLA hands a body of many ops from thread to thread."""
_VECTORISED = """
    abs add and bitcast_convert broadcast_in_dim clamp compare complex concatenate convert divide
    dynamic_slice dynamic_update_slice imag iota maximum minimum multiply negate not or pad real
    reduce reduce_precision reverse select slice sqrt subtract xor
"""
_MAX_ELEMENTS = {
    # A kernel runs these on one element at a time, five times slower than XLA's other code.
    **dict.fromkeys(hlo.ELEMENTWISE, 16),
    **dict.fromkeys(["gather", "transpose"], 256),
    **dict.fromkeys(_VECTORISED.split(), _MAX_VECTORISED),
}
_MAX_MATRIX = 2**14
_ANY_SIZE = ("while", "case", "if", "constant", "reshape", LAYOUT_CONSTRAINT)
_ONE_KERNEL = {"inlineable": "false", "xla_cpu_small_call": "true"}
_PATTERNS = Patterns()


def with_loops_as_kernels(function: Function) -> Function:
    """Comes last, since nothing that calls the host or a library can be added to a kernel."""
    if any(op.kind == "while" and _fits_a_kernel(op) for op in function.body.walk()):
        return _PATTERNS.apply(function)
    return function


def is_costly(op: Op) -> bool:
    """Whether a kernel takes this elementwise op only on a few elements."""
    return _MAX_ELEMENTS.get(op.kind, KERNEL_ELEMENTS) < KERNEL_ELEMENTS


def _is_small_product(op: Op) -> bool:
    x, y = op.operands
    if {x.dtype, y.dtype} != {op.result.dtype} or not x.size or not y.size:
        return False
    if op.result.dtype.kind == "f" and op.result.dtype.itemsize >= 4 and x.ndim + y.ndim == 3:
        return max(x.size, y.size) <= _MAX_MATRIX
    return min(x.ndim, y.ndim) == max(x.ndim, y.ndim) == 1 and x.size <= _MAX_VECTORISED


def _is_small(op: Op) -> bool:
    if op.kind == "dot_general":
        return _is_small_product(op)
    if op.kind not in _MAX_ELEMENTS:
        return op.kind in _ANY_SIZE
    return visited(op).size <= _MAX_ELEMENTS[op.kind]


def _fits_a_kernel(loop: Op) -> bool:
    return all(map(_is_small, loop.walk()))


@_PATTERNS.on("while")
def _as_kernel(op: Op, inputs: list[Value]) -> list[Value] | None:
    if not _fits_a_kernel(op):
        return None

    def loop() -> list[Value]:
        builder = hlo.current_builder()
        fills = [x.splat if x.size else 0 for x in inputs]
        copies = [
            builder.local(x) if fill is None else hlo.full_like(x, fill)
            for x, fill in zip(inputs, fills, strict=True)
        ]
        # XLA aborts if it simplifies away every use of an argument, so return a corner of each.
        corners = [hlo.slice_(x, [0] * x.ndim, [1] * x.ndim) for x in builder.function.body.args]
        return hlo.copy(op, copies).results + corners

    closure = hlo.build(loop, [], closure=True)
    kernel = hlo.build(
        lambda *args: in_order(closure.body, args, deep=False), closure.arg_types, "loop"
    )
    attrs = {"callee": kernel, "mhlo.frontend_attributes": _ONE_KERNEL}
    # It would also lose an argument that it folds to a constant, by moving that into the kernel.
    args = hlo.optimization_barrier(*closure.captures) if closure.captures else []
    call = hlo.emit("func.call", args, kernel.result_types, attrs)
    return call.results[: len(op.results)]
