"""Makes XLA's loops stop at Ctrl-C, if they may run long. Our kernels read the same log.

A call to the host would take far longer than a step. So the program takes one more
argument, the log of signals that `runtime/interrupts.py` keeps, whose memory changes while the
program runs. Each step reads the log's next entry. The position is a carry, so that no compiler
can move the read out of the loop. A loop that finds SIGINT ends, and fails as a check does.
"""

import signal
from collections.abc import Sequence

from zymase import hlo
from zymase.backends.cpu.costs import may_be_long
from zymase.hlo import Block, Function, Op, Value
from zymase.hlo.abi import SIGNAL_LOG

_SIGINT = int(signal.SIGINT)


def has_long_loop(block: Block) -> bool:
    return any(may_be_long(op) and _holds_long_loop(op) for op in block.ops)


def _holds_long_loop(op: Op) -> bool:
    return op.kind == "while" or any(map(has_long_loop, op.regions))


def with_loops_watched(function: Function) -> Function:
    def watched(*args: Value) -> list[Value]:
        return _Watcher(args[-1]).inline(function.body, args[:-1])

    return hlo.build(watched, [*function.arg_types, SIGNAL_LOG])


class _Watcher:
    def __init__(self, log: Value) -> None:
        self._log = log

    def inline(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        return hlo.interpret(block, inputs, self._visit)

    def _visit(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        if not may_be_long(op):
            return hlo.copy(op, inputs).results
        if op.kind != "while":
            return hlo.copy(op, inputs, inliner=self.inline).results

        def region(number: int, carries: Sequence[Value]) -> list[Value]:
            block = op.regions[number]
            return self.inline(block, [*carries, *op.captured_by(block, inputs)])

        def keep_going(position: Value, entry: Value, *carries: Value) -> Value:
            return region(0, carries)[0] & hlo.ne(entry, _SIGINT)

        def step(position: Value, _: Value, *carries: Value) -> list[Value]:
            entry = hlo.dynamic_index(self._log, position)
            position += hlo.convert(hlo.ne(entry, 0), position.dtype)
            return [position, entry, *region(1, carries)]

        start = [hlo.constant(0, "uint32"), hlo.constant(0, SIGNAL_LOG.dtype)]
        _, entry, *results = hlo.while_(keep_going, step, [*start, *inputs[: len(op.operands)]])
        hlo.check(hlo.eq(entry, _SIGINT), KeyboardInterrupt)
        return results
