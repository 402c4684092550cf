"""Splits a counted loop, so that what does not depend on earlier steps runs by vectors or threads.

There are up to three loops: cheap recurrences, the independent work, and whatever is left, such as
a sum of its results. Each keeps the order of its own arithmetic, and buffers carry values between.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

from zymase.backends.cpu.codegen import costs, nodes, schedule
from zymase.backends.cpu.codegen.dependence import counter_of, has_independent_steps
from zymase.backends.cpu.codegen.loops import vectorising
from zymase.backends.cpu.codegen.loops.forwarding import forward_stores
from zymase.backends.cpu.codegen.loops.versioning import versioned
from zymase.backends.cpu.codegen.nodes import Node, const
from zymase.backends.cpu.codegen.scope import Scope
from zymase.backends.cpu.codegen.statements import (
    Assign,
    Block,
    Branch,
    Buffer,
    Loop,
    Nest,
    Statement,
    Store,
    everything_in,
)
from zymase.hlo import BOOL

_MOST_STEPS, _MOST_STATEMENTS = 1 << 21, 400
_SLOW = 4
"""Cycles, from which an op gains more from vectors than its trip through a buffer costs."""


def improved(scope: Scope, loop: Loop, first: Node | None, is_independent: bool) -> Block:
    """What takes the loop's place. `first` is its counter's first value, if it has one."""
    if first is None or counter_of(loop) is None:
        return [loop]
    if is_independent or has_independent_steps(loop, False):
        return _improved(scope, first, loop, is_independent)
    again = functools.partial(_improved, scope, first)
    return versioned(loop, first, scope.processor, again) or again(loop)


def _improved(scope: Scope, first: Node, loop: Loop, is_independent: bool = False) -> Block:
    if has_independent_steps(loop, is_independent):
        loop.independent = counter_of(loop)
        return vectorising.as_nest(loop, first, scope.processor) or [loop]
    is_modest = (
        vectorising.FEWEST_STEPS <= loop.steps <= _MOST_STEPS and len(loop.body) <= _MOST_STATEMENTS
    )
    return (is_modest and _Parts(scope, loop, first).distributed()) or forward_stores(loop)


def _read(x: Statement) -> set[Node]:
    roots = [y for each in everything_in([x]) for y in each.nodes()]
    return {y for y in nodes.walk(roots) if y.kind == "register"}


def _set(x: Statement) -> list[Node]:
    return [y for each in everything_in([x]) if isinstance(each, Assign) for y in each.registers]


def _written(block: Iterable[Statement]) -> set[Buffer]:
    return {buffer for x in everything_in([*block]) for buffer in x.written()}


def _touched(block: Iterable[Statement]) -> set[Buffer]:
    return {buffer for x in everything_in([*block]) for buffer in x.buffers()}


def _slow_cycles(block: Block) -> float:
    roots = [y for x in everything_in(block) for y in x.nodes()]
    cycles = (costs.cycles_of(x) for x in nodes.walk(roots) if x.dtype.kind == "f")
    return sum(n for n in cycles if n >= _SLOW)


def _is_slow(x: Statement) -> bool:
    return _slow_cycles([x]) > 0


class _Parts:
    def __init__(self, scope: Scope, loop: Loop, first: Node) -> None:
        self._scope, self._loop, self._first = scope, loop, first
        opening, *self._body, closing = loop.body
        assert isinstance(opening, Assign) and isinstance(closing, Assign)
        self._opening, self._counter, self._position = (
            opening,
            opening.values[0],
            opening.registers[0],
        )
        self._next = dict(zip(closing.registers, closing.values, strict=True))
        del self._next[self._counter]
        self._reads = {x: _read(x) for x in self._body}
        self._makers: dict[Node, Block] = {}
        for x in self._body:
            for register in _set(x):
                self._makers.setdefault(register, []).append(x)
        changed = _written(self._body)
        self._pure = {
            x
            for x in self._body
            if all(isinstance(y, Assign | Branch) for y in everything_in([x]))
            and changed.isdisjoint(_touched([x]))
            and all({*self._makers[y]} == {x} for y in _set(x))
        }
        """The statements that could as well run before the loop."""

    def distributed(self) -> Block | None:
        middle = self._free_of(self._next, self._body)
        rest = [x for x in self._body if x not in middle]
        if self._next and self._pure.issuperset(rest) and not self._pure.issuperset(middle):
            cycles = [schedule.cycles_in(part, self._scope.processor) for part in (middle, rest)]
            if cycles[0] > 4 * cycles[1] + 10 and (found := self._in_order([], middle)):
                return found
        pure = [x for x in self._body if x in self._pure]
        if not any(map(_is_slow, pure)):
            return None
        early = [x for x in self._next if self._is_cheap_recurrence(x)]
        free = self._free_of({*self._next} - {*early}, pure)
        middle, carried = self._needed_for([x for x in free if _is_slow(x)], [])
        return self._in_order(carried, middle) if middle else None

    def _free_of(self, carried: Collection[Node], candidates: Block) -> Block:
        """Those that need none of these registers, and no statement but each other."""
        tied, found, allowed = {*carried}, [], {*candidates}
        for x in self._body:
            if x in allowed and tied.isdisjoint(self._reads[x]):
                found.append(x)
            else:
                tied.update(_set(x))
        return found if tied.isdisjoint(y for x in found for y in _set(x)) else []

    def _needed_for(
        self, roots: Block, carried: Sequence[Node], follows_carries: bool = False
    ) -> tuple[Block, list[Node]]:
        """The statements that these statements and carries need, and the carries that they read."""
        needed, read = dict.fromkeys(roots), dict.fromkeys(carried)
        pending = [y for x in roots for y in self._reads[x]]
        pending += nodes.walk([self._next[x] for x in carried])
        while pending:
            if (register := pending.pop()) in self._next and register not in read:
                read[register] = None
                pending += nodes.walk([self._next[register]]) if follows_carries else ()
            for x in self._makers.get(register, ()):
                pending += () if x in needed else self._reads[x]
                needed[x] = None
        return [x for x in self._body if x in needed], [x for x in self._next if x in read]

    def _is_cheap_recurrence(self, register: Node) -> bool:
        statements, _ = self._needed_for([], [register], follows_carries=True)
        return self._pure.issuperset(statements) and not any(map(_is_slow, statements))

    def _in_order(self, carried: list[Node], middle: Block) -> Block | None:
        """The recurrences of `carried`, which `middle` reads, then `middle`, and then the rest."""
        early, carried = self._needed_for([], carried, follows_carries=True)
        later = [x for x in self._next if x not in carried]
        rest = [x for x in self._body if x not in middle and x not in self._pure]
        rest = self._needed_after(middle, rest, later)
        taken = self._taken_from(middle, rest, later)
        if self._pure.issuperset(middle) and _slow_cycles(middle) <= _SLOW * len(taken):
            return None
        buffers = {
            x: self._scope.buffer(int(self._loop.steps), x.dtype) for x in (*carried, *taken)
        }
        place = self._position - self._first

        def stored(registers: Iterable[Node]) -> Iterator[Statement]:
            for x in registers:
                yield Nest(
                    [], [Store(buffers[x], place, x, const(True, BOOL))], line=self._loop.line
                )

        def loaded(registers: Iterable[Node]) -> Iterator[Statement]:
            return (Assign([x], [nodes.load(buffers[x], place)]) for x in registers)

        own = [*self._loop.carries, *buffers.values()]
        work = self._part([*loaded(carried), *middle, *stored(taken)], [], own)
        if not has_independent_steps(work, False):
            return None
        work.independent = counter_of(work)
        faster = vectorising.as_nest(work, self._first, self._scope.processor)
        if not faster and (carried or not schedule.is_worth_sharing(work, self._scope.processor)):
            return None
        again = Assign([self._counter], [self._first])
        finals = [nodes.register(x.dtype) for x in carried]
        before = [self._part([*stored(carried), *early], carried, own), again] if carried else []
        last = self._part([*loaded([*carried, *taken]), *rest], later, own)
        return [
            *before,
            Assign(finals, carried),
            *(faster or [work]),
            again,
            *forward_stores(last),
            Assign(carried, finals),
        ]

    def _needed_after(self, middle: Block, roots: Block, carried: list[Node]) -> Block:
        """What the last loop computes itself: all that it needs, but for the work of `middle`."""
        kept = {x for x in middle if x not in self._pure or _is_slow(x) or not self._is_near(x)}
        needed = dict.fromkeys(roots)
        pending = [y for x in roots for y in self._reads[x]]
        pending += nodes.walk([self._next[x] for x in carried])
        while pending:
            for x in self._makers.get(pending.pop(), ()):
                if x not in needed and x not in kept:
                    needed[x] = None
                    pending += self._reads[x]
        return [x for x in self._body if x in needed]

    def _is_near(self, x: Statement) -> bool:
        """Whether it needs nothing else of the step, as a plain load does."""
        return not any(y in self._makers for y in self._reads[x])

    def _taken_from(self, middle: Block, rest: Block, carried: list[Node]) -> list[Node]:
        read = {*nodes.walk([self._next[x] for x in carried])}.union(
            *map(self._reads.__getitem__, rest)
        )
        made = (y for x in middle if x not in rest for y in _set(x))
        return [*dict.fromkeys(filter(read.__contains__, made))]

    def _part(self, body: Block, carried: Sequence[Node], buffers: Sequence[Buffer]) -> Loop:
        values = [self._position + 1, *map(self._next.__getitem__, carried)]
        body = [self._opening, *body, Assign([self._counter, *carried], values)]
        return dataclasses.replace(self._loop, body=body, carries=buffers)
