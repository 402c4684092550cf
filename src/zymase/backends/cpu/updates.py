"""Lets XLA:CPU update a large argument in place, by making the update wait for its readers.

A layer's weights are read once more for the gradient of its input, which their own update does not
depend on. XLA would therefore copy all weights at the start of every step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from zymase import hlo
from zymase.backends.fusion import LAYOUT_CONSTRAINT, false_once_computed, materialized
from zymase.hlo import PRODUCTS, Block, Function, Op, Value

_MIN_BYTES = 1 << 20  # A smaller copy is not worth the kernel that replaces it.
_MOVES = ("reshape", "transpose", "reverse", "slice", "convert", LAYOUT_CONSTRAINT)


def with_updates_last(function: Function, donated: Mapping[int, int]) -> Function:
    """`donated` gives, for an argument, the result that takes over its memory."""
    body = function.body
    large = {
        body.args[arg]: result
        for arg, result in donated.items()
        if body.args[arg].nbytes >= _MIN_BYTES
    }
    late = _late_readers(body, large) if large else {}
    if not late:
        return function

    def updated(*args: Value) -> list[Value]:
        copies: dict[Op, list[Value]] = {}

        def visit(op: Op, inputs: list[Value]) -> list[Value]:
            return copies.setdefault(op, hlo.copy(op, inputs).results)

        results = hlo.interpret(body, args, visit)
        for index, readers in late.items():
            for reader in readers:
                # Stored at once, so that the reader's result need not outlive its own uses.
                never = materialized(false_once_computed(copies[reader][0]))
                results[index] = hlo.select(never, 0, results[index])
        return results

    return hlo.build(updated, function.arg_types)


def _late_readers(body: Block, results: Mapping[Value, int]) -> dict[int, list[Op]]:
    """For each result, the products that read its argument and do not lead to it."""
    argument_of = {arg: arg for arg in results}
    readers: defaultdict[Value, dict[Op, int]] = defaultdict(dict)
    after: defaultdict[Value, int] = defaultdict(int)  # One bit for each earlier reader.
    bit = 1
    for op in body.ops:
        earlier = 0
        for x in op.inputs:
            earlier |= after[x]
            if x in argument_of and op.kind in _MOVES:
                argument_of[op.result] = argument_of[x]
            elif x in argument_of and op.kind in PRODUCTS and op.result.size:
                readers[argument_of[x]][op] = bit
                earlier, bit = earlier | bit, bit << 1
        after.update(dict.fromkeys(op.results, earlier))

    read = {x for op in body.ops for x in op.inputs}
    late = {}
    for arg, index in results.items():
        result = body.results[index]
        waiting = [op for op, own in readers[arg].items() if not after[result] & own]
        if waiting and result.made_by(*hlo.ELEMENTWISE) and result not in read:
            late[index] = waiting
    return late
