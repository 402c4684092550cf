"""Whether a float is sure to stay away from zero, as a variance plus an epsilon does.

NaN does not count, nor does underflow: a result that has saturated stays so nearby.
"""

from zymase import hlo
from zymase.hlo import Value

_KEEP_SIGN = ("broadcast_in_dim", "reshape", "transpose", "slice", "convert", "sqrt", "rsqrt")
_DEPTH = 24


def is_positive(x: Value) -> bool:
    return hlo.is_float(x.dtype) and _least(x, _DEPTH) > 0


def _least(x: Value, depth: int) -> int:
    """The least sign that it can have."""
    if (key := (_least, x, depth)) not in x.block.memo:
        x.block.memo[key] = _from_its_op(x, depth)
    sign: int = x.block.memo[key]
    return sign


def _from_its_op(x: Value, depth: int) -> int:
    op = x.op
    if (number := x.splat) is not None and not hlo.is_complex(x.dtype):
        return int(number > 0) - int(number < 0)
    if op is None or not depth or not hlo.is_float(x.dtype):
        return -1
    if op.kind in ("exponential", "logistic", "chlo.cosh"):
        return 1
    if op.kind in ("abs", "chlo.square") or (op.kind == "multiply" and len({*op.operands}) == 1):
        return 0
    if op.kind == "select":
        test, (chosen, other) = op.operands[0].made_by("compare"), op.operands[1:]
        is_floor = test is not None and test.attrs["comparison_direction"] == "LT"
        floor = test.operands[1] if test and is_floor and test.operands[0] is other else other
        return min(_least(chosen, depth - 1), max(_least(y, depth - 1) for y in (other, floor)))
    is_sum = op.kind == "reduce" and hlo.combiner_of(op.regions[0]) == "add"
    if op.kind in _KEEP_SIGN:
        return max(_least(op.operands[0], depth - 1), 0 if op.kind.endswith("sqrt") else -1)
    if op.kind not in ("add", "multiply", "divide", "maximum") and not is_sum:
        return -1
    signs = [_least(y, depth - 1) for y in op.operands]
    if op.kind == "maximum" or ((op.kind == "add" or is_sum) and min(signs) >= 0):
        return max(signs)
    return min(signs)
