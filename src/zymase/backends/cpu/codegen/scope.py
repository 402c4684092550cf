"""The values of one block as it is lowered, and the decisions on what to keep in memory.

An array stays an expression until something needs it in memory. Its loads may then read a buffer
that a later op overwrites, so whatever writes in place first asks here for the right to.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from zymase.backends.cpu.codegen import costs, nodes
from zymase.backends.cpu.codegen.dependence import may_clash
from zymase.backends.cpu.codegen.nodes import Node, const
from zymase.backends.cpu.codegen.statements import (
    Assign,
    Block,
    Buffer,
    Nest,
    Statement,
    Store,
    Swap,
)
from zymase.backends.cpu.codegen.tensors import Tensor, axes_of
from zymase.errors import SourceLine
from zymase.hlo import BOOL, Array, DType, Value
from zymase.hlo.abi import Processor

_WORTH_SWAPPING, _WORTH_REUSING = 512, 1 << 21
"""Bytes."""
_MOST_STORES = 6
_MOST_SCALARS = 3
"""So few elements take longer to gather into a vector than to compute one by one."""


class Scope:
    def __init__(
        self, processor: Processor, parent: Scope | None = None, repeats: float = 0
    ) -> None:
        """The body of a loop `repeats` about so many times."""
        self.processor, self.parent, self.repeats = processor, parent, repeats
        self.is_in_loop: bool = bool(repeats or (parent and parent.is_in_loop))
        self._numbers: itertools.count[int] = parent._numbers if parent else itertools.count()
        self.statements: Block = []
        self.live: dict[Value, Tensor] = {}
        """The arrays that the op being lowered, or a later one, needs."""
        self.dying: Collection[Value] = ()
        """Those among them that no later op needs."""
        self.writable: set[Buffer] = set()
        self.line: SourceLine | None = parent.line if parent else None
        self._kept: dict[Tensor, Tensor] = {}
        self._registers: set[Node] = set()
        self._held: dict[Node, Node] = {}
        """The registers that hold expressions without loads, which therefore stay valid."""
        self.made: set[Buffer] = set()

    def add(self, statement: Statement) -> None:
        statement.line = self.line
        self.statements.append(statement)

    def buffer(self, size: int, dtype: DType) -> Buffer:
        new = Buffer(next(self._numbers), size, dtype)
        self.own([new])
        return new

    def own(self, buffers: Iterable[Buffer]) -> None:
        self.writable.update(listed := [*buffers])
        self.made.update(listed)

    def constant(self, contents: Array) -> Buffer:
        return Buffer(
            next(self._numbers), contents.size, contents.dtype, np.ascontiguousarray(contents)
        )

    def register(
        self, dtype: DType, bounds: tuple[int, int] | None = None, is_block: bool = False
    ) -> Node:
        self._registers.add(new := nodes.register(dtype, bounds, self.is_in_loop and not is_block))
        return new

    def adopt(self, registers: Iterable[Node]) -> None:
        """Those in which a loop of this scope leaves its results."""
        self._registers.update(registers)

    def scalar(self, x: Node, bounds: tuple[int, int] | None = None) -> Node:
        """`x`, evaluated now. A sum of registers stays a sum, for the sake of what it indexes."""
        parts = x.args if x.kind == "affine" else (x,)
        is_tighter = bounds and not nodes.is_bounded(x) and max(map(abs, bounds)) < nodes.FAR
        if all(y.kind in ("const", "register") for y in parts) and not is_tighter:
            return x
        scope: Scope | None = self
        while scope:
            if x in scope._held:
                return scope._held[x]
            scope = scope.parent
        low, high = bounds or (x.low, x.high)
        new = self.register(
            x.dtype, (max(low, x.low), min(high, x.high)) if x.dtype.kind in "iu" else None
        )
        self.add(Assign([new], [x]))
        self.note(x, new)
        return new

    def note(self, x: Node, register: Node) -> None:
        if not x.buffers:
            self._held[x] = register

    def write(
        self, shape: Sequence[int], stores: Sequence[Store], serial: Sequence[Node] = ()
    ) -> None:
        """The caller has made sure that nothing needs what it overwrites."""
        nest = Nest([x for x in axes_of(shape) if x.axes], stores, serial)
        if 1 < math.prod(shape) <= _MOST_SCALARS and not serial and costs.is_quick(nest.nodes()):
            (axis,) = nest.axes
            each = [nodes.substitute(nest.nodes(), {axis: const(i)}) for i in range(axis.extent)]
            if all(store.only_if.value for store in stores):
                nest = Nest(
                    [],
                    [
                        Store(x.buffer, *roots[3 * i : 3 * i + 3])
                        for roots in each
                        for i, x in enumerate(stores)
                    ],
                )
        self.add(nest)

    def store(self, buffer: Buffer, place: Node, x: Tensor, lasts: bool = False) -> None:
        """`x` to these places. What it has in common with later values is stored too.

        If it `lasts`, only one who claims the buffer overwrites it, so later values may read it.
        """
        shared = [] if has_spans([x.node]) else self._shared(x.shape, [x.node])
        new = {y: Tensor.of(self.buffer(x.size, y.dtype), x.shape).node for y in shared}
        if lasts and x.node in new:
            del new[x.node]
        more = [Store(y.data, y.args[0], z, const(True, BOOL)) for z, y in new.items()]
        self.write(x.shape, [Store(buffer, place, x.node, const(True, BOOL)), *more])
        self._replace(x.shape, {y: nodes.load(buffer, place) for y in shared} | new)

    def _shared(self, shape: tuple[int, ...], roots: Sequence[Node]) -> list[Node]:
        """The largest costly parts of these expressions that later values have too."""
        everywhere = frozenset(x for x in axes_of(shape) if x.axes)
        own = {
            x for x in nodes.walk(roots) if x.axes == everywhere and x.args and x.kind != "affine"
        }
        pending = [t.node for v, t in self.live.items() if t.shape == shape and v not in self.dying]
        found, seen = [], set(pending)
        while pending and everywhere:
            if (x := pending.pop()) in own:
                found += [x] if x not in found and x.buffers and costs.is_costly(x) else []
            elif x.kind not in ("guard", "fold"):
                pending += (new := [y for y in x.args if y not in seen and y.axes == everywhere])
                seen.update(new)
        # One that is only evaluated under a guard may be out of bounds elsewhere.
        return [x for x in found if x in nodes.unguarded(roots)] if found else []

    def _replace(self, shape: tuple[int, ...], new: dict[Node, Node]) -> None:
        for value, t in self.live.items() if new else ():
            if t.shape == shape and any(x.buffers <= t.node.buffers for x in new):
                self.live[value] = Tensor(shape, nodes.substitute([t.node], new)[0])

    def settled(self, value: Value) -> Tensor:
        """Its tensor, with the costly parts in memory that later values would compute again."""
        shape, node = self.live[value]
        if (
            node.kind != "load"
            and not has_spans([node])
            and (shared := self._shared(shape, [node]))
        ):
            new = {x: Tensor.of(self.buffer(value.size, x.dtype), shape).node for x in shared}
            self.write(
                shape, [Store(y.data, y.args[0], x, const(True, BOOL)) for x, y in new.items()]
            )
            self._replace(shape, new)
        return self.live[value]

    def copied(self, x: Tensor, into: Buffer | None = None) -> Tensor:
        """`x` in a buffer of its own."""
        buffer = into or self.buffer(x.size, x.node.dtype)
        hidden = {v: t for v, t in self.live.items() if t == x}
        self.live.update(dict.fromkeys(hidden, new := Tensor.of(buffer, x.shape)))
        self.store(buffer, x.place, x)
        return new

    def materialised(self, value: Value) -> Tensor:
        """In memory, perhaps in the place of an array that it reads and nothing else needs."""
        x = self.live[value]
        if x.whole:
            return x
        for old in sorted(x.node.buffers & self.writable, key=hash):
            fits = (old.size, old.dtype) == (x.size, x.node.dtype) and old.slot is None
            if fits and self.readers(old) == [value] and not may_clash(old, x.place, [x.node]):
                self.forget(old)
                return self.copied(x, old)
        return self.copied(x)

    def kept(self, x: Tensor, parts: Sequence[tuple[Node, Tensor]] = ()) -> Tensor:
        """In memory that stays as it is, so a later request shares it. It may leave its loops.

        `parts`, each with its places, are a quicker way to compute it.
        """
        scope: Scope | None = self
        while scope:
            if x in scope._kept and scope._is_visible_from(self, x):
                return scope._kept[x]
            scope = scope.parent
        home = self.outermost_for(x)
        buffer = home.buffer(x.size, x.node.dtype)
        home.writable.remove(buffer)
        for place, part in parts or [(x.place, x)]:
            home.write(part.shape, [Store(buffer, place, part.node, const(True, BOOL))])
        home._kept[x] = Tensor.of(buffer, x.shape)
        return home._kept[x]

    def outermost_for(self, x: Tensor) -> Scope:
        """Outside the loops that do not change it."""
        home, parts = self, {*nodes.walk([x.node])}
        while home.repeats and home.parent and home._is_invariant(x, parts):
            home = home.parent
        return home

    def times_within(self, outer: Scope) -> float:
        return (
            1
            if self is outer or not self.parent
            else self.repeats * self.parent.times_within(outer)
        )

    def without_small_reads(self, x: Tensor, buffer: Buffer) -> Tensor:
        """With copies of the rows or columns that it reads, so that it may replace the buffer."""
        axes, new = axes_of(x.shape), {}
        # Otherwise a second array costs less than fetching a column from other cores does.
        pays = buffer in x.node.buffers and (buffer.nbytes > _WORTH_REUSING or has_spans([x.node]))
        for y in nodes.unguarded([x.node]) if pays else ():
            if y.kind == "load" and y.data is buffer:
                shape = tuple(
                    n if axis in y.axes else 1 for axis, n in zip(axes, x.shape, strict=True)
                )
                if 4 * math.prod(shape) <= x.size:
                    new[y] = (copy := Tensor.of(self.buffer(math.prod(shape), y.dtype), shape)).node
                    self.write(shape, [Store(copy.node.data, copy.place, y, const(True, BOOL))])
        return Tensor(x.shape, nodes.substitute([x.node], new)[0]) if new else x

    def _is_invariant(self, x: Tensor, parts: set[Node]) -> bool:
        return self.made.isdisjoint(x.node.buffers) and self._registers.isdisjoint(parts)

    def _is_visible_from(self, inner: Scope, x: Tensor) -> bool:
        while inner is not self and inner.parent and inner.made.isdisjoint(x.node.buffers):
            inner = inner.parent
        return inner is self

    def forget(self, overwritten: Buffer) -> None:
        self._kept = {x: y for x, y in self._kept.items() if overwritten not in x.node.buffers}

    def readers(self, buffer: Buffer) -> list[Value]:
        return [value for value, t in self.live.items() if buffer in t.node.buffers]

    def claim(self, value: Value, also_spare: Collection[Value] = ()) -> Buffer:
        """A buffer with this value, which no later op reads. Nor does any of `also_spare`."""
        x = self.live[value]
        if not x.whole and value in self.dying and value not in also_spare and x.size > 1:
            x = self.materialised(value)
        if (buffer := x.whole) and buffer in self.writable:
            others = [v for v in self.readers(buffer) if v not in self.dying or v in also_spare]
            if sum(v.size for v in others) < x.size:
                for other in others:
                    if buffer in self.live[other].node.buffers:
                        self.copied(self.live[other])
                if not any(v not in self.dying or v in also_spare for v in self.readers(buffer)):
                    self.forget(buffer)
                    return buffer
        buffer = self.buffer(x.size, x.node.dtype)
        self.store(buffer, x.place, x)
        return buffer

    def move(self, homes: Sequence[Buffer], tensors: Sequence[Tensor], may_swap: bool) -> None:
        """Each tensor to its home, all at once. Nothing else of this scope is needed afterwards."""
        self.live, pending = {}, dict(zip(homes, tensors, strict=True))
        done = {home for home, x in pending.items() if x.whole is home}
        pending = {h: self.without_small_reads(x, h) for h, x in pending.items() if h not in done}
        while pending:
            free = self.writable - done if may_swap else set()
            ready = [
                h for h, x in pending.items() if x.whole in free and h.nbytes >= _WORTH_SWAPPING
            ]
            if ready:
                group, other = ready[:1], pending.pop(ready[0]).whole
                assert other is not None
                self.add(Swap((ready[0], other)))
                pending = {h: _exchanged(x, ready[0], other) for h, x in pending.items()}
                group += [h for h, x in pending.items() if x.whole is h]
            elif group := _next_group(pending):
                x, always = pending[group[0]], const(True, BOOL)
                self.write(x.shape, [Store(h, x.place, pending[h].node, always) for h in group])
            else:
                home, x = next((h, x) for h, x in pending.items() if x.node.buffers & {*pending})
                copy = self.copied(x)
                is_alike = {h: y.shape == x.shape for h, y in pending.items()}
                for h in filter(is_alike.get, pending):
                    pending[h] = Tensor(
                        x.shape, nodes.substitute([pending[h].node], {x.node: copy.node})[0]
                    )
                pending[home] = copy
            done.update(group)
            pending = {home: x for home, x in pending.items() if home not in done}


def _next_group(pending: dict[Buffer, Tensor]) -> list[Buffer]:
    """Homes that one loop can fill, and that the rest no longer need."""
    for home, x in pending.items():
        group, read = [home], {b for b in x.node.buffers if b.size == x.size} | {home}
        for other, y in pending.items():
            is_related = other in read or not read.isdisjoint(y.node.buffers)
            if (
                other is not home
                and y.shape == x.shape
                and is_related
                and len(group) < _MOST_STORES
            ):
                group.append(other)
                read |= {other}
        for members in group, [home]:
            roots = [pending[h].node for h in members]
            rest = (y.node.buffers for h, y in pending.items() if h not in members)
            if len(members) > 1 and has_spans(roots):
                continue
            if not any(may_clash(h, x.place, roots) for h in members) and all(
                b.isdisjoint(members) for b in rest
            ):
                return members
    return []


def _exchanged(x: Tensor, a: Buffer, b: Buffer) -> Tensor:
    new: dict[Node, Node] = {}
    for y in nodes.walk([x.node]) if x.node.buffers & {a, b} else ():
        args = [new.get(z, z) for z in y.args]
        if y.kind == "load" and y.data in (a, b):
            new[y] = nodes.load(a if y.data is b else b, args[0])
        elif y.buffers & {a, b}:
            new[y] = nodes.rebuilt(y, args)
    return Tensor(x.shape, new.get(x.node, x.node))


def has_spans(roots: Sequence[Node]) -> bool:
    """Whether a length that changes from step to step lets loops skip much of them.

    A length that is found outside all loops does not count. It is mostly that of a padded array,
    which is nearly full, so that computing a costly part again loses more than skipping gains.
    """
    terms = (
        y for x in nodes.walk(roots) if x.kind == "nonnegative" for y in nodes.linear(x.args[0])[0]
    )
    parts = nodes.walk([y for y in terms if not y.axes])
    return any(y.kind == "load" or (y.kind == "register" and y.data[2]) for y in parts)
