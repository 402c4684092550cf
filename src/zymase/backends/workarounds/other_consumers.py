"""Ways round the faults of other consumers, for a module that is saved."""

import math

from zymase import hlo
from zymase.backends.workarounds.arithmetic import hyperbolic
from zymase.backends.workarounds.movement import may_read_other_elements
from zymase.hlo import Function, Op, Value
from zymase.hlo.rewrite import Patterns
from zymase.passes.simplify.movement import fixed_corner

_PATTERNS = Patterns()
_PATTERNS.enter_functions(lambda op: True)


def for_any_consumer(function: Function) -> Function:
    with hlo.stage("serialisation", function):
        return _PATTERNS.apply(function)


_PATTERNS.on("chlo.sinh", "chlo.cosh")(hyperbolic)
# The newest JAX emits these three, which the artifact's version of StableHLO lacks.
_PATTERNS.on("exp2")(lambda op, inputs: [hlo.power(2, inputs[0])])
_PATTERNS.on("fma")(lambda op, inputs: [inputs[0] * inputs[1] + inputs[2]])


@_PATTERNS.on("log2")
def _log2(op: Op, inputs: list[Value]) -> list[Value]:
    """Exact at the powers of two, where a floor of the result would show a rounding error."""
    (x,) = inputs
    rough = hlo.log(x) * math.log2(math.e)
    if hlo.is_complex(x.dtype):
        return [rough]
    whole = hlo.round_nearest_even(rough)
    is_power = hlo.eq(hlo.power(2, whole), x) & hlo.is_finite(whole)
    return [rough + hlo.stop_gradient(hlo.select(is_power, whole - rough, 0))]


@_PATTERNS.on("dynamic_update_slice")
def _overlapping_write(op: Op, inputs: list[Value]) -> list[Value] | None:
    """XLA and IREE both write in place while a stencil still reads the destination."""
    x, update, *starts = inputs
    if hlo.symbols_of(op):
        return None
    corner = fixed_corner(x, update.shape, starts)
    if corner is None or hlo.is_small_part(update.size, x.size):
        return None
    if not may_read_other_elements(op.operands[0], op.operands[1], op.operands[2:]):
        return None
    return [_spliced(x, update, corner)]


def _spliced(x: Value, update: Value, starts: list[int], axis: int = 0) -> Value:
    if x.shape == update.shape:
        return update
    start, end = starts[axis], starts[axis] + update.shape[axis]
    middle = _spliced(hlo.slice_axis(x, axis, start, end), update, starts, axis + 1)
    parts = hlo.slice_axis(x, axis, 0, start), middle, hlo.slice_axis(x, axis, end, x.shape[axis])
    return hlo.concatenate([part for part in parts if part.shape[axis]] or [middle], axis)
