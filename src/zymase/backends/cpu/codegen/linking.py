"""Turns the calls of kernels into custom calls that XLA can make."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from zymase import hlo
from zymase.backends.cpu.costs import duration
from zymase.hlo import INDEX, Function, Op, TensorType, Value
from zymase.hlo.abi import HANDLER, NumpyKernel
from zymase.hlo.rewrite import Patterns

ADDRESS = TensorType((), np.dtype(np.uint64))
_WORTH_AN_ADDRESS = 1 << 15
_WORTH_LEAVING, _BALLAST = 5e6, 1100


def read_in_place(function: Function, lendable: Collection[int]) -> list[int]:
    """The large arguments that only kernels read. Unlike XLA, those take any alignment."""
    body = function.body
    needed = {*body.results}
    for op in body.walk():
        if op.kind == hlo.CALLBACK and not isinstance(op.host, NumpyKernel):
            return []  # It might write to an array that the program is still to read.
        own = op.host.aliases if op.kind == hlo.GENERATED else range(len(op.operands))
        needed.update([op.operands[i] for i in own], *(region.results for region in op.regions))
    return [
        i
        for i in lendable
        if body.args[i] not in needed and body.args[i].nbytes >= _WORTH_AN_ADDRESS
    ]


def linked(function: Function, kernels: int, addressed: Sequence[int], has_log: bool) -> Function:
    """It gets one more argument, the library's directory. The `addressed` ones become addresses."""
    types = [ADDRESS if i in addressed else t for i, t in enumerate(function.arg_types)]
    is_long = duration(function.body) > _WORTH_LEAVING
    pointers = {function.body.args[i] for i in addressed}

    def body(*args: Value) -> list[Value]:
        *own, directory = args
        if is_long:
            # PJRT makes the caller run a program of under 1,000 flops, and sees none in a kernel.
            first = hlo.broadcast_to(hlo.slice_axis(directory, 0, 0, 1), (_BALLAST,))
            directory = hlo.concatenate([directory, hlo.iota((_BALLAST,), 0) ^ first], 0)

        def call(op: Op, inputs: list[Value]) -> list[Value]:
            header = [
                op.host.number,
                len(inputs),
                len(op.results),
                *(x in pointers for x in op.operands),
            ]
            operands = [
                hlo.constant(header, INDEX),
                directory,
                own[-1] if has_log else directory,
                *inputs,
            ]
            aliases = {arg + 3: result for arg, result in op.host.aliases.items()}
            return hlo.handler_call(
                HANDLER, op.host, operands, op.result_types, aliases, op.has_effect
            )

        patterns = Patterns()
        patterns.on(hlo.GENERATED)(call)
        return patterns.inline(function.body, own)

    return hlo.build(body, [*types, TensorType((2 + 2 * kernels,), INDEX)])
