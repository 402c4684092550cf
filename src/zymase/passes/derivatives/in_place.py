"""Makes adding the cotangent of a small read cost the size of the read, not of the array."""

from collections.abc import Callable, Sequence

from zymase import hlo
from zymase.hlo import Function, Op, Value
from zymase.hlo.rewrite import Patterns, without_dead_code

_Adder = Callable[[Value], Value]
_DEPTH = 32

_PATTERNS = Patterns()


def accumulating_in_place(function: Function) -> Function:
    return without_dead_code(_PATTERNS.apply(function))


@_PATTERNS.on("add")
def _add(op: Op, inputs: list[Value]) -> list[Value] | None:
    for total, term in (inputs, inputs[::-1]):
        if hlo.is_inexact(term.dtype) and (adder := _adder(term, _DEPTH)):
            return [adder(total)]
    return None


def _adder(term: Value, depth: int) -> _Adder | None:
    """A function that adds `term` to an array in place, if `term` is mostly zeros."""
    if term.splat == 0:
        return lambda total: total
    op = term.made_by("pad", "reshape", "scatter", "dynamic_update_slice")
    if op is None or depth == 0:
        return None
    base = op.operands[0]
    if op.kind == "pad":
        return _padded_adder(op)
    add_base = _adder(base, depth - 1)
    if add_base is None:
        return None
    if op.kind == "reshape":
        return lambda total: hlo.reshape(add_base(hlo.reshape(total, base.shape)), term.shape)
    if op.kind == "scatter":
        if len(op.results) > 1 or hlo.combiner_of(op.regions[0]) != "add":
            return None
        return lambda total: hlo.copy(op, [add_base(total), *op.inputs[1:]]).result
    part = _added_part(op)
    if part is None:
        return None
    return lambda total: _add_at(add_base(total), part, op.operands[2:])


def _padded_adder(pad: Op) -> _Adder | None:
    (part, fill), edges = pad.operands, hlo.edge_padding(pad)
    if fill.splat == 0 and edges and hlo.is_small_part(part.size, pad.result.size):
        return lambda total: _add_at(total, part, edges[0])
    return None


def _added_part(write: Op) -> Value | None:
    """What the write adds to its array, if that is evident."""
    base, update, *starts = write.operands
    if base.splat == 0:
        return update
    add = update.made_by("add")
    read = add.operands[0].made_by("dynamic_slice") if add else None
    return add.operands[1] if add and read and list(read.operands) == [base, *starts] else None


def _add_at(total: Value, part: Value, starts: Sequence[Value | int]) -> Value:
    indices = [x if isinstance(x, Value) else hlo.constant(x, hlo.INDEX) for x in starts]
    old = hlo.dynamic_slice(total, indices, part.shape)
    return hlo.dynamic_update_slice(total, old + part, indices)
