"""Removes run-time checks, or turns checks and callbacks into data that XLA can carry.

A program with effects carries a status: a vector of int64 that is all zeros until something
fails. It then holds the number of the failed check or callback, from 1, and a check's details.

The status is threaded through the program as a token would be. A check becomes a `select` that
keeps any earlier failure, a callback takes the status and returns it, and a loop or a branch with
an effect gets it as one more carry or result. Data dependence alone then keeps them in order.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from zymase import hlo
from zymase.errors import ModuleError, UnsupportedError, located
from zymase.hlo import INDEX, Array, Block, DType, Function, Op, TensorType, Value
from zymase.hlo.abi import HostCall, Kernel
from zymase.hlo.composites.custom import CUSTOM_RULES
from zymase.hlo.rewrite import Patterns

_CALLS_PYTHON = re.compile(r"@xla_\w*python_\w+_callback")
_RUN_ID = TensorType((), INDEX)


def dropping(is_dropped: Callable[[Op], bool]) -> Patterns:
    """Patterns that drop chosen custom calls, which must have no results."""
    patterns = Patterns()
    patterns.on("custom_call")(lambda op, inputs: [] if is_dropped(op) else None)
    # A custom rule may hold an effect where its composite has none.
    patterns.enter_functions(lambda op: op.has_effect or op.kind in CUSTOM_RULES)
    return patterns


def without_checks(function: Function) -> Function:
    return dropping(lambda op: op.kind == hlo.CHECK).apply(function)


def without_implicit_effects(function: Function) -> Function:
    """Without the host calls that give it nothing, such as a `print`. A `callback` stays."""

    def is_implicit(op: Op) -> bool:
        is_host_call = isinstance(op.host, HostCall) and not op.host.name.startswith("zymase.")
        return is_host_call and not op.results

    has_any = any(map(is_implicit, function.body.walk()))
    return dropping(is_implicit).apply(function) if has_any else function


def effect_sites(function: Function) -> list[Op]:
    """The checks and callbacks. A site's number is its position here, plus 1."""
    sites = []
    for op in function.body.walk():
        # XLA aborts the process when it does not find a callback.
        if op.kind in (hlo.CHECK, hlo.CALLBACK) or _CALLS_PYTHON.fullmatch(op.kind):
            if op.host is None:
                message = (
                    f"custom_call {op.kind} calls Python code, which a saved module does not "
                    "hold. Export the module again without its callbacks."
                )
                raise located(ModuleError(message), op.line)
            sites.append(op)
        sites += op.host.sites if isinstance(op.host, Kernel) else ()
    return sites


def with_status(
    function: Function,
    sites: Sequence[Op],
    donated: Mapping[int, int],
    platform: str,
    unstopped: Collection[Op],
) -> Function:
    """A lowered function that has sites, with the status as one more result.

    With a callback, the run's id is one more argument, and the host gets (id, number, status,
    *operands) and returns (status, *results). After a failure, a result that takes over an
    argument holds that argument's value, and every loop with an effect stops but the `unstopped`.
    """
    with hlo.Builder() as builder:
        args = [builder.argument(tensor) for tensor in function.arg_types]
        thread = _StatusThreader(sites, platform, unstopped)
        return builder.finish([*_undoing(thread, function.body, args, donated), thread.status()])


def _undoing(
    thread: _StatusThreader, body: Block, args: Sequence[Value], donated: Mapping[int, int]
) -> list[Value]:
    """Emit the body, whose donated results are their arguments again if anything fails.

    Where it can, the rest of the body reads such a result in the place of the new value. XLA
    would otherwise compute that anew from the argument, which it must then copy: as an optimiser
    reads its moments. Only a loop could tell the difference, by not ending.
    """
    settled = set(itertools.takewhile(_is_straight, reversed(body.ops)))
    arg_of = {body.results[result]: arg for arg, result in donated.items()}
    undone: dict[int, Value] = {}

    def undo(arg: int, new: Value) -> Value:
        if arg not in undone:
            undone[arg] = _undone_if(_has_failed(thread.status()), args[arg], new)
        return undone[arg]

    def visit(op: Op, inputs: list[Value]) -> Sequence[Value]:
        pairs = zip(op.results, thread.visit(op, inputs), strict=True)
        return [undo(arg_of[v], new) if op in settled and v in arg_of else new for v, new in pairs]

    results = hlo.interpret(body, args, visit)
    for arg, result in donated.items():
        results[result] = undo(arg, results[result])
    return results


def _is_straight(op: Op) -> bool:
    return not op.has_effect and all(inner.kind != "while" for inner in op.walk())


def donation_marks(function: Function, donated: Mapping[int, int]) -> list[dict[str, np.int32]]:
    return [
        {"tf.aliasing_output": np.int32(donated[index])} if index in donated else {}
        for index in range(len(function.arg_types))
    ]


def with_donations(function: Function, donated: Mapping[int, int]) -> Function:
    """The function, marked so that results may take over the memory of arguments."""
    marks = donation_marks(function, donated)
    with hlo.Builder() as builder:
        return builder.finish(function(*map(builder.argument, function.arg_types)), marks)


def check_details(check: Op, status: Array) -> list[int | float]:
    """The details that a failed check left in the status."""
    return [
        status[slot : slot + 1].view(_slot_dtype(detail.dtype)).item()
        for slot, detail in enumerate(check.operands[1:], 1)
    ]


def _slot_dtype(dtype: DType) -> DType:
    if hlo.is_float(dtype):
        return np.dtype(np.float64)
    return dtype if dtype == np.uint64 else INDEX


def _has_failed(status: Value) -> Value:
    return hlo.ne(hlo.reshape(hlo.slice_axis(status, 0, 0, 1), ()), 0)


class _StatusThreader:
    """Copies ops, and holds the status after the latest."""

    def __init__(self, sites: Sequence[Op], platform: str, unstopped: Collection[Op]) -> None:
        self._numbers = {op: number for number, op in enumerate(sites, 1)}
        self._platform, self._unstopped = platform, unstopped
        has_callback = any(op.kind == hlo.CALLBACK for op in sites)
        self._run_id = hlo.current_builder().argument(_RUN_ID) if has_callback else None
        width = max(len(op.operands) if op.kind == hlo.CHECK else 1 for op in sites)
        self._status = hlo.full((width,), 0, INDEX)
        self._pending: list[tuple[Value, Value]] = []
        """For each check since, whether it failed, and the status that would say so."""

    def status(self) -> Value:
        # A run of checks becomes one chain of selects, which XLA fuses into one kernel.
        if self._pending:
            status = self._status
            for failed, report in reversed(self._pending):
                status = hlo.select(failed, report, status)
            self._status = hlo.select(_has_failed(self._status), self._status, status)
            self._pending = []
        return self._status

    def visit(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        if op.kind == hlo.CHECK:
            self._check(self._numbers[op], *inputs)
            return []
        if op.kind == hlo.CALLBACK:
            *results, self._status = self._callback(op, inputs)
        elif isinstance(op.host, Kernel):
            *results, self._status = self._kernel(op, inputs)
        elif not self._has_sites(op):
            results = hlo.copy(op, inputs).results
        elif op.kind == "while":
            *results, self._status = self._loop(op, inputs)
        elif op.kind in hlo.BRANCHES:
            *results, self._status = self._branches(op, inputs)
        else:
            message = f"a run-time check or a callback cannot run inside stablehlo.{op.name}"
            raise located(UnsupportedError(message), op.line)
        return results

    def _has_sites(self, op: Op) -> bool:
        inner = op.walk() if op.has_effect else ()
        return any(
            x in self._numbers or (isinstance(x.host, Kernel) and x.has_effect) for x in inner
        )

    def _kernel(self, op: Op, inputs: list[Value]) -> list[Value]:
        """After a failure, one that could go on for ever does not start."""
        kernel, status = op.host, self.status()
        if not kernel.sites:
            return [*hlo.copy(op, inputs).results, status]
        numbering = hlo.constant([self._numbers[kernel.sites[0]] - 1, status.nbytes], INDEX)
        aliases = {arg + 3: result for arg, result in kernel.aliases.items()}
        operands, types = [*inputs, numbering, status], [*op.result_types, status.type]
        return hlo.handler_call(op.kind[1:], kernel, operands, types, aliases)

    def _check(self, number: int, failed: Value, *details: Value) -> None:
        if failed.size == 0:
            return
        if failed.size > 1:
            size = failed.size
            positions = hlo.iota((size,), 0, np.int32 if size < 2**31 else INDEX)
            first = hlo.reduce_min(hlo.select(hlo.reshape(failed, (size,)), positions, size), [0])
            failed = first < size
            details = tuple(
                hlo.dynamic_slice(hlo.reshape(x, (size,)), [first], [1]) for x in details
            )
        slots = hlo.iota(self._status.shape, 0)
        report = hlo.full_like(slots, number)
        for slot, detail in enumerate(details, 1):
            wide = hlo.convert(hlo.reshape(detail, ()), _slot_dtype(detail.dtype))
            report = hlo.select(hlo.eq(slots, slot), hlo.bitcast_convert(wide, INDEX), report)
        self._pending.append((hlo.reshape(failed, ()), report))

    def _callback(self, op: Op, inputs: list[Value]) -> list[Value]:
        assert self._run_id is not None
        operands = [self._run_id, hlo.constant(self._numbers[op], INDEX), self.status(), *inputs]
        types = [value.type for value in (self._status, *op.results)]
        attrs = {
            "call_target_name": f"xla_ffi_python_{self._platform}_callback",
            "has_side_effect": True,
            "api_version": 4,
            "backend_config": {"index": np.uint64(0)},
            "operand_layouts": [hlo.row_major(x.ndim) for x in operands],
            "result_layouts": [hlo.row_major(len(tensor.shape)) for tensor in types],
        }
        status, *results = hlo.emit("custom_call", operands, types, attrs).results
        return [*results, status]

    def _region(self, op: Op, block: Block, inputs: list[Value], *args: Value) -> list[Value]:
        """Emit the region, whose arguments and results end in a status."""
        *carries, self._status = args
        results = hlo.interpret(block, [*carries, *op.captured_by(block, inputs)], self.visit)
        return [*results, self.status()]

    def _branches(self, op: Op, inputs: list[Value]) -> list[Value]:
        status = self.status()
        regions = [hlo.Region((), partial(self._region, op, b, inputs, status)) for b in op.regions]
        types = [value.type for value in (*op.results, status)]
        return hlo.emit(op.name, inputs[:1], types, regions=regions).results

    def _loop(self, op: Op, inputs: list[Value]) -> list[Value]:
        condition, body = (partial(self._region, op, block, inputs) for block in op.regions)
        start = [*inputs[: len(op.operands)], self.status()]
        if not op.regions[0].has_effect:
            if op in self._unstopped:
                return hlo.while_(lambda *xs: condition(*xs)[0], body, start)
            return hlo.while_(lambda *xs: condition(*xs)[0] & ~_has_failed(xs[-1]), body, start)

        # A condition cannot return a status, so it runs before the loop and after each step.
        def tested(carries: Sequence[Value]) -> list[Value]:
            keep_going, status = condition(*carries)
            return [keep_going & ~_has_failed(status), *carries[:-1], status]

        return hlo.while_(lambda go, *_: go, lambda _, *xs: tested(body(*xs)), tested(start))[1:]


def _undone_if(failed: Value, old: Value, new: Value) -> Value:
    """`old` if `failed`, else `new`. Writes into `old` stay in place, at the cost of their size."""
    writes, base = [], new
    while base is not old and (write := base.made_by("dynamic_update_slice")):
        writes.append(write)
        base = write.operands[0]
    if base is not old:
        return hlo.select(failed, old, new)
    for write in reversed(writes):
        _, update, *starts = write.operands
        update = hlo.select(failed, hlo.dynamic_slice(base, starts, update.shape), update)
        base = hlo.dynamic_update_slice(base, update, starts)
    return base
