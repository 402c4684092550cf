"""Recognises a value that is computed twice, also in a function that is still being traced."""

from collections.abc import Hashable

from zymase import hlo
from zymase.hlo import Value

_MAX_DEPTH = 40


def origin(x: Value) -> Value:
    """`x`, or the value of an enclosing trace that it stands for."""
    function = x.block.function
    inner = function.body.args[len(function.body.args) - len(function.captures) :]
    return origin(function.captures[inner.index(x)]) if x.op is None and x in inner else x


class ValueNumbering:
    """Numbers values so that those with the same number are certain to be equal."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Value, int] = {}

    def of(self, x: Value, depth: int = 0) -> int:
        x = origin(x)
        if x not in self._known:
            self._known[x] = self._numbers.setdefault(self._key(x, depth), len(self._numbers))
        return self._known[x]

    def _key(self, x: Value, depth: int) -> Hashable:
        op = x.op
        if (
            op is None
            or op.has_effect
            or op.callee
            or op.kind == hlo.CALLBACK
            or depth > _MAX_DEPTH
        ):
            return x
        combiners = tuple(map(hlo.combiner_of, op.regions))
        if None in combiners:
            return x
        operands = tuple(self.of(operand, depth + 1) for operand in op.operands)
        return op.kind, x.type, op.results.index(x), tuple(op.encoded.items()), combiners, operands
