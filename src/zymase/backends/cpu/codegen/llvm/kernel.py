"""Writes a kernel's statements as an LLVM function. `hlo/abi.py` describes its arguments."""

from __future__ import annotations

import contextlib
import math
import signal
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from zymase.backends.cpu.codegen import memory, nodes, schedule
from zymase.backends.cpu.codegen.llvm import nests, tiles
from zymase.backends.cpu.codegen.llvm.instructions import Instructions
from zymase.backends.cpu.codegen.llvm.probes import Probes, row_of
from zymase.backends.cpu.codegen.llvm.text import UNLIKELY, Function, Module, element_type
from zymase.backends.cpu.codegen.llvm.values import Values
from zymase.backends.cpu.codegen.nodes import Node
from zymase.backends.cpu.codegen.statements import (
    Assign,
    Block,
    Branch,
    Buffer,
    Check,
    Loop,
    Lowered,
    Nest,
    Product,
    Statement,
    Swap,
    everything_in,
)
from zymase.hlo import INDEX

_WORTH_A_CLOCK = 4000
_WORTH_A_FUNCTION = 1500
"""Cycles. Equal nests then share their code, and LLVM gets smaller functions."""


class Writer:
    def __init__(
        self,
        module: Module,
        lowered: Lowered,
        constant: Callable[[Buffer], int],
        probes: Probes | None,
    ) -> None:
        """`constant` gives a buffer's offset among the constants."""
        self._module, self._processor, self._lowered = module, module.processor, lowered
        self._constant, self._probes = constant, probes
        self._parallel = {*self._parallel_loops(lowered.statements)}
        self.layout = memory.plan(lowered, self._parallel, self._processor.cores)
        assigned = Counter(
            x
            for s in everything_in(lowered.statements)
            if isinstance(s, Assign)
            for x in s.registers
        )
        self._mutable = {x for x, count in assigned.items() if count > 1}
        self._f = f = Function(module)
        self._table, self._scratch, self._constants, self._status, self._log, self._record = (
            self._args
        ) = [f.name("ptr") for _ in range(6)]
        self._addresses: dict[Buffer, str] = {}
        """For one that is swapped, the address of its address."""
        self._variables: dict[Node, str] = {}
        self._known: dict[Node, str] = {}
        self._is_task = False
        self._outermost: Loop | None = None
        self._width = 1 + max((len(op.operands) - 1 for op in lowered.sites), default=0)

    def _parallel_loops(self, block: Block) -> Iterator[Loop]:
        for x in block:
            if isinstance(x, Loop) and schedule.is_worth_sharing(x, self._processor):
                yield x
            else:
                yield from (loop for inner in x.blocks() for loop in self._parallel_loops(inner))

    def write(self, name: str) -> None:
        f, private = self._f, set().union(*self.layout.private.values())
        used = {b for x in everything_in(self._lowered.statements) for b in x.buffers()}
        for buffer in sorted(used | {b for b, _ in self.layout.copies}, key=hash):
            if buffer not in private or buffer.contents is not None or buffer.slot is not None:
                self._place(buffer)
        with self._timed([]):
            self._block(self._lowered.statements)
        sheltered = [pair for pair in self.layout.copies if pair[0] in self.layout.shelters]
        for number, (buffer, slot) in enumerate([*sheltered, *self.layout.copies]):
            source, target = self._address(buffer), f.get(f.offset(self._table, "ptr", slot), "ptr")
            with f.only_if(f.value("i1", f"icmp ne ptr {source}, {target}")):
                if number < len(sheltered):
                    target = f.offset(self._scratch, "i8", self.layout.shelters[buffer])
                    f.set(self._addresses[buffer], "ptr", target)
                sizes = ("i64", str(buffer.nbytes)), ("i1", "false")
                f.call("void", "llvm.memcpy.p0.p0.i64", ("ptr", target), ("ptr", source), *sizes)
        f.do("ret void")
        self._module.define(f"void @NAME({', '.join(f'ptr {x}' for x in self._args)})", f, name)

    def _place(self, buffer: Buffer, thread: str | None = None) -> None:
        f = self._f
        if buffer.contents is not None:
            pointer = f.offset(self._constants, "i8", self._constant(buffer))
        elif buffer.slot is not None:
            pointer = f.get(f.offset(self._table, "ptr", buffer.slot), "ptr")
        elif buffer in self.layout.on_stack:
            pointer = f.value("ptr", f"alloca [{buffer.nbytes} x i8], align 32", at_entry=True)
        else:
            pointer = f.offset(self._scratch, "i8", self.layout.offsets[buffer])
            pointer = (
                f.offset(pointer, "i8", f.integer("mul", thread, memory.spacing(buffer)))
                if thread
                else pointer
            )
        self._addresses[buffer] = (
            f.variable("ptr", pointer) if buffer in self.layout.swapped else pointer
        )

    def _address(self, buffer: Buffer) -> str:
        pointer = self._addresses[buffer]
        return self._f.get(pointer, "ptr") if buffer in self.layout.swapped else pointer

    def _inputs(self, x: Statement) -> tuple[dict[Buffer, str], dict[Node, str]]:
        """The addresses and the registers that a statement reads, as they are now."""
        registers = [y for y in nodes.walk(x.nodes()) if y.kind == "register"]
        return {b: self._address(b) for b in sorted(x.buffers(), key=hash)}, {
            y: self._register(y) for y in registers
        }

    def _register(self, x: Node) -> str:
        return (
            self._f.get(self._variables[x], element_type(x.dtype))
            if x in self._mutable
            else self._known[x]
        )

    def _values(self, x: Statement) -> Values:
        addresses, known = self._inputs(x)
        values = Values(self._f, addresses, known, self._tag)
        values.prefers_libm = True
        return values

    def _tag(self, buffer: Buffer) -> str:
        if self._outermost is None:
            return ""
        return self._module.alias_tag(
            self._outermost, self.layout.apart[self._outermost].get(buffer)
        )

    def _block(self, block: Block) -> None:
        long = {x for x in block if self._probes and self._is_worth_a_clock(x)}
        if self._probes:
            self._probes.count(self._f, self._record, [x for x in block if x not in long])
        for x in block:
            with self._timed([x]) if x in long else contextlib.nullcontext():
                self._statement(x)

    def _is_worth_a_clock(self, x: Statement) -> bool:
        is_outermost_loop = isinstance(x, Loop) and x in self._lowered.statements
        is_long = schedule.cycles_in([x], self._processor) > _WORTH_A_CLOCK
        return not self._is_task and (is_long or is_outermost_loop)

    def _timed(self, statements: Block) -> contextlib.AbstractContextManager[None]:
        if self._probes is None:
            return contextlib.nullcontext()
        return self._probes.timed(self._f, self._record, statements)

    def _statement(self, x: Statement) -> None:
        match x:
            case Assign():
                found = [*map(self._values(x).of, x.values)]
                for register, value in zip(x.registers, found, strict=True):
                    self._assign(register, value)
            case Nest():
                self._nest(x)
            case Product():
                self._product(x)
            case Swap():
                for buffer, pointer in zip(
                    x.pair, [*map(self._address, x.pair[::-1])], strict=True
                ):
                    self._f.set(self._addresses[buffer], "ptr", pointer)
            case Check():
                self._check(x)
            case Branch():
                self._branch(x)
            case Loop():
                outer, self._outermost = self._outermost, self._outermost or x
                self._shared_loop(x) if x in self._parallel else self._loop(x)
                self._outermost = outer

    def _assign(self, register: Node, value: str) -> None:
        kind = element_type(register.dtype)
        if register not in self._mutable:
            self._known[register] = value
            return
        if register not in self._variables:
            self._variables[register] = self._f.variable(kind)
        self._f.set(self._variables[register], kind, value)

    def _check(self, x: Check) -> None:
        f, values = self._f, self._values(x)
        with f.only_if(values.of(x.failed), UNLIKELY):
            for slot, detail in enumerate(x.details, 1):
                wide = np.dtype(np.float64) if detail.dtype.kind == "f" else INDEX
                value = Instructions(f, detail.dtype, 0).converted(values.of(detail), wide)
                f.set(f.offset(self._status, "i64", slot), element_type(wide), value)
            self._fail(x.number)

    def _fail(self, number: int) -> None:
        self._f.set(self._status, "i64", number)
        self._f.leave("void")

    def _branch(self, x: Branch) -> None:
        f, chosen = self._f, self._values(x).of(x.chosen)
        labels, after = [f.label() for _ in x.sides], f.label()
        cases = " ".join(
            f"i32 {number}, label %{label}" for number, label in enumerate(labels[:-1])
        )
        f.do(f"switch i32 {chosen}, label %{labels[-1]} [{cases}]{UNLIKELY * x.is_last_rare}")
        for label, side in zip(labels, x.sides, strict=True):
            f.start(label)
            self._block(side)
            f.do(f"br label %{after}")
        f.start(after)

    def _loop(self, x: Loop) -> None:
        f = self._f
        top, inside, after = f.label(), f.label(), f.label()
        f.go_on_at(top)
        self._block(x.head)
        f.do(f"br i1 {self._values(x).of(x.goes_on)}, label %{inside}, label %{after}")
        f.start(inside)
        self._step(x)
        f.do(f"br label %{top}")
        f.start(after)

    def _step(self, x: Loop) -> None:
        f = self._f
        f.has_scalar_loops |= not any(isinstance(y, Nest) and y.axes for y in x.body) and not any(
            isinstance(y, Product | Loop) for y in x.body
        )
        if x.is_watched:
            first = f.value("i8", f"load volatile i8, ptr {self._log}")
            with f.only_if(f.value("i1", f"icmp ne i8 {first}, 0"), UNLIKELY):
                found = f.call(
                    "ptr", "strchr", ("ptr", self._log), ("i32", str(int(signal.SIGINT)))
                )
                with f.only_if(f.value("i1", f"icmp ne ptr {found}, null")):
                    self._fail(len(self._lowered.sites) + 1)
        self._block(x.body)

    @contextlib.contextmanager
    def _tasks(self, count: int) -> Iterator[tuple[str, str]]:
        """What is written inside becomes a function of the numbers of a task and a thread."""
        outer, was_task = self._f, self._is_task
        self._f, self._is_task = (inner := Function(self._module)), was_task or count > 1
        context, task, thread = inner.name("ptr"), inner.name("i64"), inner.name("i64")
        yield task, thread
        inner.do("ret void")
        self._f, self._is_task = outer, was_task
        free, loads = inner.free_values(), []
        packed = outer.value("ptr", f"alloca [{max(len(free), 1)} x i64], align 64", at_entry=True)
        for slot, name in enumerate(free):
            kind, place = self._module.types[name], inner.name("ptr")
            outer.set(outer.offset(packed, "i64", slot), kind, name)
            loads += [
                f"{place} = getelementptr i64, ptr {context}, i64 {slot}",
                f"{name} = load {kind}, ptr {place}",
            ]
        inner.entry[:0] = loads
        function = self._module.define(
            f"void @NAME(ptr {context}, i64 {task}, i64 {thread}) noinline", inner
        )
        if count == 1:
            outer.do(f"call void {function}(ptr {packed}, i64 0, i64 0)")
        else:
            outer.call(
                "void", "zymase_parallel", ("ptr", function), ("ptr", packed), ("i64", str(count))
            )

    def _share(self, task: str, tasks: int, total: object, unit: int = 1) -> tuple[str, str]:
        """The first position of a task, and the one after its last."""
        f = self._f
        units = f.integer("udiv", f.integer("add", total, unit - 1), unit)
        low, high = (
            f.integer(
                "smin",
                f.integer("mul", f.integer("udiv", f.integer("mul", i, units), tasks), unit),
                total,
            )
            for i in (task, f.integer("add", task, 1))
        )
        return low, high

    def _shared_loop(self, x: Loop) -> None:
        assert x.independent is not None
        (counter, end), inner = x.independent, [*everything_in(x.body)]
        tasks = schedule.task_count(schedule.cycles_in([x], self._processor) * 8, self._processor)
        tasks = int(min(tasks, x.steps))
        own = {y for each in inner if isinstance(each, Assign) for y in each.registers}
        read = [
            y
            for each in inner
            for y in nodes.walk(each.nodes())
            if y in self._mutable and y not in own
        ]
        outer, first, last = (
            self._f,
            self._register(counter),
            self._values(Assign([], [end])).of(end),
        )
        count = outer.integer("smax", outer.integer("sub", last, first), 0)
        shared = sorted(
            {b for each in inner for b in each.buffers()} - self.layout.private[x], key=hash
        )
        registers, addresses = (
            {y: self._register(y) for y in read},
            {b: self._address(b) for b in shared},
        )
        reports, status = (
            outer.variable(f"[{tasks * self._width} x i64]", "zeroinitializer"),
            self._status,
        )
        before = self._variables, self._addresses, self._record
        with self._tasks(tasks) as (task, thread):
            f, self._variables, self._addresses = self._f, {}, {**self._addresses, **addresses}
            self._addresses |= {
                b: f.variable("ptr", p) for b, p in addresses.items() if b in self.layout.swapped
            }
            self._status = f.offset(reports, "i64", f.integer("mul", task, self._width))
            self._record = row_of(f, self._record, thread) if self._probes else self._record
            for buffer in sorted(self.layout.private[x], key=hash):
                self._place(buffer, thread)
            for register, value in registers.items():
                self._assign(register, value)
            low, high = (f.integer("add", first, i) for i in self._share(task, tasks, count))
            with f.loop(low, high) as position:
                self._assign(counter, position)
                self._step(x)
        (self._variables, self._addresses, self._record), self._status = before, status
        with outer.loop(0, tasks * self._width, self._width) as slot:
            report = outer.offset(reports, "i64", slot)
            with outer.only_if(outer.integer("icmp ne", outer.get(report, "i64"), 0), UNLIKELY):
                kind = f"[{self._width} x i64]"
                outer.set(status, kind, outer.get(report, kind))
                outer.leave("void")
        self._assign(counter, outer.integer("add", first, count))

    def _product(self, x: Product) -> None:
        processor = self._processor._replace(cores=1) if self._is_task else self._processor
        plan, (addresses, known) = tiles.blocking(x, processor), self._inputs(x)
        values = Values(self._f, addresses, known)
        firsts = [
            self._f.offset(addresses[y.data], element_type(y.dtype), values.of(y.args[0]))
            for y in (x.a, x.b, x.c)
        ]
        blocks = math.prod(plan.blocks)
        tasks = 1 if plan.tasks == 1 else min(blocks, 4 * plan.tasks)
        with (
            self._tasks(tasks) as (task, _),
            self._f.loop(*self._share(task, tasks, blocks)) as number,
        ):
            tiles.emit_block(self._f, x, plan, number, firsts, addresses.__getitem__)

    def _nest(self, x: Nest) -> None:
        (addresses, known), plan = self._inputs(x), schedule.scheduled(x, self._processor)
        tasks = 1 if self._is_task or plan.shared is None else min(plan.tasks, plan.shared.extent)
        is_brief = self._outermost is None and plan.cycles <= _WORTH_A_FUNCTION
        is_apart = tasks > 1 or plan.cycles > _WORTH_A_FUNCTION or plan.transposed
        with self._tasks(tasks) if is_apart else contextlib.nullcontext(("0", "0")) as (task, _):
            tag = (lambda _: "") if is_apart else self._tag  # Tags would make equal nests differ.
            values = Values(self._f, addresses, known, tag)
            values.unsafe = frozenset(store.buffer for store in plan.stores if x.serial)
            loops = nests.Loops(values, plan, is_brief)
            if plan.shared and tasks > 1:
                unit = 64 if plan.shared is plan.axes[-1] and plan.is_vectorised else 1
                loops.limit(plan.shared, *self._share(task, tasks, plan.shared.extent, unit))
            elif x.count:
                loops.limit(x.axes[0], "0", values.of(x.count))
            loops.emit()
