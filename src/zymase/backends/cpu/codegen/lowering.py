"""Turns a function of supported ops into statements: its blocks, loops, branches and checks."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np

from zymase import hlo
from zymase.analysis.intervals import assume_range, range_of
from zymase.analysis.loops import LoopAnalysis
from zymase.backends.cpu.codegen import costs, nodes
from zymase.backends.cpu.codegen.loops import as_selection, improved
from zymase.backends.cpu.codegen.nodes import Node, const
from zymase.backends.cpu.codegen.ops import reductions
from zymase.backends.cpu.codegen.ops.arrays import array_op, is_column
from zymase.backends.cpu.codegen.order import with_reads_first
from zymase.backends.cpu.codegen.regions import BARRIERS, branch_root
from zymase.backends.cpu.codegen.scope import Scope
from zymase.backends.cpu.codegen.statements import (
    Assign,
    Block,
    Branch,
    Buffer,
    Check,
    Loop,
    Lowered,
)
from zymase.backends.cpu.codegen.tensors import Tensor
from zymase.backends.cpu.costs import BLOCKS, LANES, may_be_long
from zymase.hlo import INDEX, Op, Value
from zymase.hlo.abi import Processor
from zymase.hlo.rewrite import live_ops

_LARGEST_EXPRESSION = 160


def lower(
    function: hlo.Function,
    processor: Processor,
    aliases: Mapping[int, int],
    preserved: Sequence[int],
) -> Lowered:
    """The table of addresses has the arguments, and then the results.

    `aliases` gives the result that has an argument's memory. If the kernel fails, the `preserved`
    arguments keep their values.
    """
    body, scope, lowering = function.body, Scope(processor), _Lowering()
    homes, inputs = [], []
    for slot, arg in enumerate(body.args):
        homes.append(buffer := scope.buffer(arg.size, arg.dtype))
        buffer.slot = slot
        x = Tensor.of(buffer, arg.shape)
        inputs.append(x if arg.size > 1 else Tensor(arg.shape, scope.scalar(x.node)))
    scope.writable = {homes[i] for i in aliases if i not in preserved}
    risky = [op for op in live_ops(body) if op.has_effect or may_be_long(op)]
    lowering.thawed = risky[-1] if risky else None, {homes[i] for i in aliases}
    results = lowering.block(scope, body, inputs)
    moves, placed, arg_of = {}, [], {result: homes[arg] for arg, result in aliases.items()}
    taken = {*homes}
    for number, x in enumerate(results):
        slot = len(homes) + number
        if number in arg_of:
            moves[buffer := arg_of[number]] = x
        elif not (buffer := x.whole) or buffer in taken or buffer.contents is not None:  # type: ignore[assignment]
            moves[buffer := scope.buffer(x.size, x.node.dtype)] = x
        taken.add(buffer)
        placed.append((buffer, slot))
    scope.move([*moves], [*moves.values()], may_swap=False)
    return Lowered(scope.statements, lowering.sites, placed)


class _Lowering:
    def __init__(self) -> None:
        self.sites: list[Op] = []
        self.thawed: tuple[Op | None, set[Buffer]] = None, set()
        """The last op that may fail, and the buffers that may be written from then on."""

    def block(self, scope: Scope, block: hlo.Block, inputs: Sequence[Tensor]) -> list[Tensor]:
        ops, scalars = with_reads_first(block), dict[Value, Tensor]()
        uses = Counter([*block.results, *(x for op in ops for x in op.inputs)])
        for value, x in zip(block.inputs, inputs, strict=True):
            if uses[value]:
                (scope.live if value.size > 1 else scalars)[value] = x
        if scope.parent is None and self.thawed[0] is None:
            scope.writable |= self.thawed[1]
        for op in ops:
            uses.subtract(op.inputs)
            scope.dying, scope.line = {x for x in op.inputs if not uses[x]}, op.line or scope.line
            nodes.set_line(scope.line)
            scope.live.update(own := {x: scalars[x] for x in op.inputs if x.size == 1})
            results = self._op(scope, op)
            for value in {*own, *scope.dying}:
                del scope.live[value]
            scope.dying = ()
            scope.live.update(
                {y: x for y, x in zip(op.results, results, strict=True) if uses[y] and y.size > 1}
            )
            for value, x in zip(op.results, results, strict=True):
                if uses[value] and value.size == 1:
                    scalars[value] = Tensor(value.shape, scope.scalar(x.node, range_of(value)))
                elif (
                    uses[value]
                    and x.node.bulk > _LARGEST_EXPRESSION
                    and len(nodes.walk([x.node])) > _LARGEST_EXPRESSION
                ):
                    scope.materialised(value)
            if op is self.thawed[0]:
                scope.writable |= self.thawed[1]
        return [scope.live[x] if x.size > 1 else scalars[x] for x in block.results]

    def _op(self, scope: Scope, op: Op) -> Sequence[Tensor]:
        if op.kind == "while":
            return self._loop(scope, op)
        if op.kind in hlo.BRANCHES:
            return self._branch(scope, op)
        if op.kind == hlo.CHECK:
            return self._check(scope, op)
        if op.kind in BARRIERS:
            return [scope.live[x] for x in op.operands]
        return [array_op(scope, op)]

    def _check(self, scope: Scope, op: Op) -> list[Tensor]:
        self.sites.append(op)
        failed, number = scope.live[op.operands[0]], len(self.sites)
        if failed.size == 1:
            details = [scope.live[x].node for x in op.operands[1:]]
            check = Check(failed.node, number, details)
            _check_index(scope, check) if _is_of_an_index(op, details) else scope.add(check)
            return []
        shape, over = failed.shape, range(len(failed.shape))
        has_failed = scope.scalar(reductions.reduced(scope, "or", failed, over).node)
        inner = Scope(scope.processor, scope)
        places = Tensor(shape, nodes.select(failed.node, failed.place, failed.size - 1))
        first, arrays = const(0), [scope.live[x] for x in op.operands[1:]]
        if any(x.node.axes for x in arrays):
            first = inner.scalar(
                reductions.reduced(inner, "minimum", places, over).node, (0, failed.size - 1)
            )
        index = [
            nodes.apply("remainder", first / math.prod(shape[i + 1 :]), n)
            for i, n in enumerate(shape)
        ]
        inner.add(Check(has_failed, number, [x.at(index) for x in arrays]))
        scope.add(Branch(nodes.convert(has_failed, np.int32), [[], inner.statements]))
        return []

    def _captured(self, scope: Scope, op: Op) -> list[Value]:
        """The outer values that its regions read. A loop should not compute them at every step."""
        captures = list(op.inputs[len(op.operands) :])
        for value in captures:
            x = scope.live[value]
            if value.size > 1 and (
                costs.is_costly(x.node) or (op.kind == "while" and is_column(x))
            ):
                scope.materialised(value)
        return captures

    def _branch(self, scope: Scope, op: Op) -> list[Tensor]:
        chosen = nodes.convert(scope.live[op.operands[0]].node, np.int32)
        captures, homes = self._captured(scope, op), list[Buffer | Node]()
        given: dict[Value, Tensor] = {}
        for index, y in enumerate(op.results):
            root = branch_root(op, index)
            if y.size == 1:
                homes.append(scope.register(y.dtype))
            elif root is None or root in given or root not in scope.dying:
                homes.append(scope.buffer(y.size, y.dtype))
            else:
                homes.append(buffer := scope.claim(root, [x for x in captures if x is not root]))
                given[root] = Tensor.of(buffer, root.shape)
                scope.writable.discard(buffer)
        sides = []
        for side in op.regions:
            inner = Scope(scope.processor, scope)
            inner.own(x for x in homes if isinstance(x, Buffer))
            inputs = [given.get(x) or scope.live[x] for x in side.captures]
            _finish(inner, homes, self.block(inner, side, inputs))
            sides.append(inner.statements)
        branch = Branch(chosen, sides[::-1] if op.kind == "if" else sides)
        scope.add(as_selection(branch) or branch)
        scope.own(x for x in homes if isinstance(x, Buffer))
        return [*map(_held_in, homes, op.results)]

    def _loop(self, scope: Scope, op: Op) -> list[Tensor]:
        (condition, body), analysis = op.regions, LoopAnalysis(op.operands, *op.regions)
        carried = [i for i, is_variant in enumerate(analysis.variant) if is_variant]
        fixed = self._captured(scope, op)
        fixed += [x for i, x in enumerate(op.operands) if i not in carried]
        is_shared = LANES in op.attrs and analysis.typical_count >= scope.processor.cores
        processor = scope.processor._replace(cores=1) if is_shared else scope.processor
        head, step = Scope(processor, scope), Scope(processor, scope, analysis.typical_count)
        main, followers = _counters(op, analysis)
        homes, starts = dict[int, Buffer | Node](), {}
        for i in carried:
            x = op.operands[i]
            if x.size == 1:
                assume_range(body.args[i], analysis.range_inside(i))
                starts[i] = scope.live[x].node
                if i not in followers:
                    homes[i] = step.register(x.dtype, _counter_range(analysis, i))
            elif i in op.attrs.get(LANES, ()) or _is_overwritten(op, analysis, i):
                homes[i] = scope.buffer(x.size, x.dtype)
            else:
                others = [op.operands[j] for j in carried if j > i]
                homes[i] = buffer = scope.claim(x, fixed + others)
                scope.writable.discard(buffer)
        registers = {home: starts[i] for i, home in homes.items() if isinstance(home, Node)}
        scope.add(Assign([*registers], [*registers.values()]))
        buffers = [x for x in homes.values() if isinstance(x, Buffer)]
        step.own(buffers)
        head.own(buffers)
        head.writable.clear()

        def state(own: Mapping[int, Buffer | Node]) -> list[Tensor]:
            counted = own.get(main)
            if isinstance(counted, Node):
                count = counted - starts[main]
                own = {**own, **{i: starts[i] + count * analysis.strides[i] for i in followers}}
            found = (
                _held_in(own[i], x) if i in own else scope.live[x]
                for i, x in enumerate(op.operands)
            )
            return [*found]

        captured = [[scope.live[x] for x in region.captures] for region in op.regions]
        (goes_on,) = self.block(head, condition, state(homes) + captured[0])
        inside = dict(homes)
        for i in sorted(analysis.strides.keys() & homes, key=lambda i: (i != main, i)):
            # A step never has the last value.
            inside[i] = position = step.register(
                body.args[i].dtype, analysis.range_inside(i), BLOCKS in op.attrs
            )
            step.add(Assign([position], [_held_in(homes[i], body.args[i]).node]))
        with _below_its_end(head, goes_on.node, step):
            results = self.block(step, body, state(inside) + captured[1])
        _finish(step, [*homes.values()], [results[i] for i in homes])
        steps = math.inf if analysis.bound is None else analysis.bound
        is_counted = analysis.bound is not None or not analysis.may_stop_early
        facts = steps, is_counted, may_be_long(op), buffers
        loop = Loop(head.statements, goes_on.node, step.statements, *facts, line=scope.line)
        scope.statements += improved(scope, loop, starts.get(main), LANES in op.attrs)
        scope.own(buffers)
        scope.adopt(registers)
        return state(homes)


def _counters(op: Op, analysis: LoopAnalysis) -> tuple[int, list[int]]:
    """The carry that counts the steps for the condition, or -1, and those that follow from it."""
    condition = op.regions[0]
    wide = [i for i in analysis.strides if condition.args[i].dtype == INDEX]
    tested = [i for i in wide if condition.args[i] in condition.uses]
    main = next((i for i in tested if analysis.strides[i] == 1), -1)
    return main, [i for i in wide if i not in tested and main >= 0]


def _below_its_end(head: Scope, goes_on: Node, step: Scope) -> AbstractContextManager[None]:
    tests = [
        x.values[0] for x in head.statements if isinstance(x, Assign) and goes_on in x.registers
    ]
    if len(head.statements) == len(tests) == 1 and tests[0].data == "LT" and step.statements:
        (counter, end), copy = tests[0].args, step.statements[0]
        is_exact = end.dtype == INDEX and (end.kind == "register" or nodes.is_bounded(end))
        if isinstance(copy, Assign) and copy.values[0] is counter and is_exact:
            return nodes.assuming(copy.registers[0], end)
    return contextlib.nullcontext()


def _held_in(home: Buffer | Node, value: Value) -> Tensor:
    return Tensor.of(home, value.shape) if isinstance(home, Buffer) else Tensor(value.shape, home)


def _finish(scope: Scope, homes: Sequence[Buffer | Node], results: Sequence[Tensor]) -> None:
    pairs = [*zip(homes, results, strict=True)]
    arrays = {home: x for home, x in pairs if isinstance(home, Buffer)}
    scope.move([*arrays], [*arrays.values()], may_swap=True)
    if scalars := {home: x.node for home, x in pairs if isinstance(home, Node)}:
        scope.add(Assign([*scalars], [*scalars.values()]))


def _counter_range(loop: LoopAnalysis, index: int) -> tuple[int, int] | None:
    """With the value that ends the loop."""
    if index not in loop.strides or (inside := loop.range_inside(index)) is None:
        return None
    return inside.low + min(loop.strides[index], 0), inside.high + max(loop.strides[index], 0)


def _is_overwritten(op: Op, loop: LoopAnalysis, index: int) -> bool:
    """Whether the loop writes each row of a carry and reads none, as it does with a tape."""
    condition, body = op.regions
    carry, write = body.args[index], body.results[index].made_by("dynamic_update_slice")
    if (
        write is None
        or write.operands[0] is not carry
        or body.uses[carry] > 1
        or body.uses[write.result] > 1
    ):
        return False
    row, counter = write.operands[1:3]
    place = body.args.index(counter) if counter in body.args else -1
    counts = loop.strides.get(place) == 1 and op.operands[place].splat == 0
    is_whole = row.shape == (1, *carry.shape[1:]) and loop.exact_count == carry.shape[0]
    return counts and is_whole and condition.args[index] not in condition.uses


def _is_of_an_index(op: Op, details: Sequence[Node]) -> bool:
    """Whether a check has an index and a length as details, and passes if the index is below it."""
    if len(details) != 2 or details[0].dtype != INDEX or details[1].kind != "const":
        return False
    pending, length = [op.operands[0]], details[1].data
    for test in pending:  # It grows meanwhile.
        if both := test.made_by("or"):
            pending += both.operands
            continue
        comparison = test.made_by("compare")
        if not comparison or comparison.operands[0] is not op.operands[1]:
            return False
        limit, direction = comparison.operands[1].splat, comparison.attrs["comparison_direction"]
        if limit is None or not {"LT": limit <= 0, "GE": limit >= length}.get(direction):
            return False
    return bool(length > 0)


def _check_index(scope: Scope, check: Check) -> None:
    """One unsigned comparison shows that an index needs no check, no wrapping and no clamp."""
    index, length = check.details[0], int(check.details[1].data)
    wrapped = scope.scalar(nodes.select(scope.scalar(index < 0), index + length, index))
    clamped, place = nodes.clamp(wrapped, 0, length - 1), scope.register(INDEX, (0, length - 1))
    is_outside = nodes.compare("GE", nodes.convert(index, np.uint64), length)
    usual, unusual = ([Assign([place], [x], line=scope.line)] for x in (index, clamped))
    sides: list[Block] = [[*usual], [check, *unusual]]
    scope.add(Branch(nodes.convert(is_outside, np.int32), sides, is_last_rare=True))
    scope.note(clamped, place)
