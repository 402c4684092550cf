"""The clocks and counters of a profiled kernel.

Reading a clock would swamp a short statement. So only long ones are timed, and the rest of the
time is divided by how often each block ran and by the estimated work of its lines.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from zymase.backends.cpu.codegen import costs, schedule
from zymase.backends.cpu.codegen.llvm.text import Function
from zymase.backends.cpu.codegen.statements import Block, Nest, Product, Statement
from zymase.errors import SourceLine
from zymase.hlo.abi import Instruments, Processor, Stretch


class Probes:
    def __init__(self, processor: Processor) -> None:
        self._processor, self._places = processor, 1
        self._stretches: list[Stretch] = []
        self._open: list[Stretch] = []

    def instruments(self) -> Instruments:
        return Instruments(self._stretches, self._places)

    def _place(self) -> int:
        self._places += 1
        return self._places - 1

    @contextlib.contextmanager
    def timed(self, f: Function, row: str, statements: Block) -> Iterator[None]:
        """What is written inside becomes a stretch. It divides among these statements at least."""
        stretch = Stretch(self._place(), self._open[-1].clock if self._open else None, [])
        self._stretches.append(stretch)
        self._open.append(stretch)
        self.count(f, row, statements)
        start = _now(f)
        yield
        _add(f, row, stretch.clock, f.integer("sub", _now(f), start))
        self._open.pop()

    def count(self, f: Function, row: str, statements: Block) -> None:
        _add(f, row, place := self._place(), 1)
        for x in statements:
            self._open[-1].work.extend((place, *part) for part in self._work(x))

    def _work(self, x: Statement) -> list[tuple[SourceLine | None, float]]:
        parts = [(x.line, 0.1)]
        if not isinstance(x, Product):
            counts = costs.repeats(x.nodes()).items()
            parts += [(y.line or x.line, costs.cycles_of(y) * n) for y, n in counts]
        if not isinstance(x, Nest | Product):
            return parts
        scale = schedule.cycles_in([x], self._processor) / sum(cycles for _, cycles in parts)
        return [(line, cycles * scale) for line, cycles in parts]


def row_of(f: Function, record: str, thread: str) -> str:
    return f.offset(record, "i64", f.integer("mul", thread, f.get(record, "i64")))


def _add(f: Function, row: str, place: int, amount: object) -> None:
    address = f.offset(row, "i64", place)
    f.set(address, "i64", f.integer("add", f.get(address, "i64"), amount))


def _now(f: Function) -> str:
    """In nanoseconds."""
    parts = f.variable("[2 x i64]")
    f.call("i32", "clock_gettime", ("i32", str(time.CLOCK_MONOTONIC)), ("ptr", parts))
    seconds, rest = (f.get(f.offset(parts, "i64", i), "i64") for i in (0, 1))
    return f.integer("add", f.integer("mul", seconds, 10**9), rest)
