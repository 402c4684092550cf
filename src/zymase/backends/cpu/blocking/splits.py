"""Follows an axis through a function, forwards, backwards and into its loops."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator

from zymase.analysis.costs import contracted_size
from zymase.backends.cpu.blocking.links import Link, Part, links
from zymase.backends.cpu.costs import BLOCKS, FREE, op_duration
from zymase.hlo import Block, Op, Value
from zymase.hlo.rewrite import live_ops

_LINEAR = ("add", "subtract", "negate", "transpose", "reshape")
Need = tuple[Value, Part]


def is_entered(op: Op) -> bool:
    return op.kind == "while" and not op.has_effect and BLOCKS not in op.attrs


class Graph:
    """The ops of a block and of its loops."""

    def __init__(self, block: Block) -> None:
        self.block, self.ops = block, dict[Block, list[Op]]()
        self.links: dict[Op, list[Link]] = {}
        self.readers: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
        self.carries: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
        """The carries that a value starts, is, or becomes."""
        self._add(block)

    def _add(self, block: Block) -> None:
        self.ops[block] = live_ops(block)
        for op in self.ops[block]:
            if not is_entered(op):
                self.links[op] = links(op)
                for i, x in enumerate(op.operands):
                    self.readers[x].append((op, i))
                continue
            for i in range(len(op.operands)):
                for x in _forms_of_carry(op, i):
                    self.carries[x].append((op, i))
            for region in op.regions:
                self._add(region)

    def inside(self, op: Op) -> Iterator[Op]:
        """At any depth."""
        for region in op.regions if is_entered(op) else ():
            for inner in self.ops[region]:
                yield inner
                yield from self.inside(inner)


def _forms_of_carry(loop: Op, i: int) -> list[Value]:
    """The first three are the loop's own."""
    condition, body = loop.regions
    return [condition.args[i], body.args[i], loop.results[i], loop.operands[i], body.results[i]]


class Split:
    """The ops that can work on blocks, if this axis of `seed` is cut into them."""

    def __init__(self, graph: Graph, seed: Value, axis: int) -> None:
        self.graph = graph
        self.links: dict[Op, Link] = {}
        self.parts: dict[Value, Part] = {}
        """What a block computes of each value. Inside a loop, one that is not here is whole."""
        self._flood(seed, axis)
        self.needs: dict[Op, list[Need]] = {}
        """For the outermost ops that work on blocks, what they take."""
        for op in graph.ops[graph.block]:
            if op in self.links:
                self.needs[op] = [*self.needs_of(op)]
            elif is_entered(op) and any(y in self.parts for y in op.results):
                self._add_loop(op)

    def _flood(self, seed: Value, axis: int) -> None:
        """Where two axes compete for an op, the one that comes by way of larger arrays wins."""
        graph, serial, seen = self.graph, itertools.count(), set()
        offers: list[tuple[int, int, Op, Link | tuple[int, int]]] = []

        def reach(x: Value, axis: int) -> None:
            if (x, axis) in seen or self.parts.get(x, axis) != axis:
                return
            seen.add((x, axis))
            found = [(x.op, link) for link in graph.links.get(x.op, ()) if link.result == axis]  # type: ignore[arg-type]
            for op, i in graph.readers[x]:
                found += [(op, link) for link in graph.links[op] if link.operands[i] == axis]
            for op, link in found:
                assert op is not None
                # Queries and keys both come from the tokens. The scores are cut into rows.
                waits = x.op is not op and is_outer_product(op) and isinstance(link.result, int)
                rank = int(link.result) if waits else -x.nbytes
                heapq.heappush(offers, (rank, next(serial), op, link))
            for loop, i in graph.carries[x]:
                heapq.heappush(offers, (-x.nbytes, next(serial), loop, (i, axis)))

        reach(seed, axis)
        while offers:
            _, _, op, link = heapq.heappop(offers)
            if not isinstance(link, Link):
                if (forms := _forms_of_carry(op, link[0]))[0] not in self.parts:
                    self.parts.update(dict.fromkeys(forms[:3], link[1]))
                    for x in forms:
                        reach(x, link[1])
            elif op not in self.links:
                self.links[op], self.parts[op.result] = link, link.result
                for x, part in *self.needs_of(op), (op.result, link.result):
                    if isinstance(part, int):
                        reach(x, part)

    def needs_of(self, op: Op) -> Iterator[Need]:
        """For a loop, without those of the ops in it."""
        if op in self.links:
            yield from zip(op.operands, self.links[op].operands, strict=True)
        elif is_entered(op):
            parts = [*map(self.parts.get, op.results)]
            yield from zip([*op.operands, *op.regions[1].results], parts * 2, strict=True)
            yield op.regions[0].results[0], None
        else:
            yield from ((x, None) for x in op.inputs)

    def _add_loop(self, loop: Op) -> None:
        """It can work on blocks if no step needs what another block has computed."""
        inner = [*self.graph.inside(loop)]
        while self._follow_sums([loop, *inner]):
            pass
        own = {region for op in (loop, *inner) if is_entered(op) for region in op.regions}
        needs = [need for op in (loop, *inner) for need in self.needs_of(op)]
        fits = all(self.parts.get(x) in (None, part) for x, part in needs if x.block in own)
        plain = [op for op in inner if not is_entered(op) and op.kind not in (*FREE, "transpose")]
        repeated = sum(op_duration(op) for op in plain if op not in self.links)
        if fits and 4 * repeated < sum(op_duration(op) for op in plain if op in self.links):
            self.needs[loop] = [*dict.fromkeys(need for need in needs if need[0].block not in own)]
        else:
            for y in loop.results:
                self.parts.pop(y, None)

    def _follow_sums(self, ops: list[Op]) -> bool:
        """Each block may keep its own total of what a loop only adds up. Says if it found more."""
        count = len(self.parts)
        for op in ops:
            if is_entered(op):
                for forms in (_forms_of_carry(op, i) for i in range(len(op.results))):
                    sources = forms[3:] if op is not ops[0] else forms[4:]
                    if forms[0] not in self.parts and any(map(self._is_own_sum, sources)):
                        self.parts.update(dict.fromkeys(forms[:3], "add"))
            elif op.kind in _LINEAR and any(map(self._is_own_sum, op.operands)):
                link = self.links.setdefault(op, Link(("add",) * len(op.operands), "add"))
                self.parts[op.result] = link.result
        return len(self.parts) > count

    def _is_own_sum(self, x: Value) -> bool:
        return x.block is not self.graph.block and self.parts.get(x) == "add"


def is_outer_product(op: Op) -> bool:
    """Whether it is a product with a result that is larger than its operands."""
    is_product = op.kind == "dot_general" and contracted_size(op) > 0
    return is_product and op.result.size > sum(x.size for x in op.operands)
