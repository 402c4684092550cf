"""Drops the selects that only keep masked-out elements from reaching a derivative."""

import functools

from zymase import hlo
from zymase.backends.cpu.loops.small_loops import is_costly
from zymase.backends.target import FORMS, Target
from zymase.hlo import Op, Value

_DEPTH = 6
_MIN_ELEMENTS = 256


@FORMS.on("select", platform="cpu")
def _select(op: Op, inputs: list[Value], target: Target) -> list[Value] | None:
    """`x[m] = f(x[m])` comes as `select(m, f(select(m, x, 1)), x)`."""
    mask, chosen, other = inputs

    @functools.cache
    def where_set(x: Value, depth: int) -> Value:
        inner = x.op
        if inner is None or inner.kind not in hlo.ELEMENTWISE or is_costly(inner) or not depth:
            return x
        if inner.kind == "select" and inner.operands[0] is mask:
            return where_set(inner.operands[1], depth - 1)
        if x.block is not chosen.block:
            return x
        operands = [where_set(y, depth - 1) for y in inner.operands]
        return x if operands == list(inner.operands) else hlo.copy(inner, operands).result

    if mask.size < _MIN_ELEMENTS or chosen.block is not hlo.current_builder().block:
        return None
    simpler = where_set(chosen, _DEPTH)
    return None if simpler is chosen else [hlo.select(mask, simpler, other)]
