"""Keeps in a register an element that one step of a loop stores and the next one loads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from zymase.backends.cpu.codegen import nodes
from zymase.backends.cpu.codegen.nodes import Node
from zymase.backends.cpu.codegen.statements import Assign, Block, Loop, Nest, everything_in


def forward_stores(loop: Loop, counters: Mapping[Node, tuple[Node, int]]) -> Iterator[Assign]:
    """Changes the loop, and gives what must come before it.

    `counters` gives, for a counter as the steps see it, its register and its stride.
    """
    inner = [*everything_in([*loop.head, *loop.body])]
    writes = Counter(buffer for x in inner for buffer in x.written())
    changing = {y for x in inner if isinstance(x, Assign) for y in x.registers} - {*counters}
    earlier = {x: x - stride for x, (_, stride) in counters.items()}
    at_start = {x: register for x, (register, _) in counters.items()}
    additions: Block = []
    for number, x in enumerate(loop.body):
        if not isinstance(x, Nest) or x.axes or len(x.stores) > 1:
            continue
        buffer, place, value, only_if = x.stores[0]
        is_plain = only_if.value is True and not place.buffers and not value.buffers
        if not is_plain or writes[buffer] > 1 or buffer not in loop.carries:
            continue
        if not changing.isdisjoint(nodes.walk([place])):
            continue
        index = nodes.substitute([place], earlier)[0]
        load, carried = nodes.load(buffer, index), nodes.register(buffer.dtype)
        before = (y for y in everything_in(loop.body[:number]) if isinstance(y, Assign))
        for reader in (readers := [y for y in before if [*y.values] == [load]]):
            reader.values = [carried]
        if readers:
            additions.append(Assign([carried], [value], line=x.line))
            first = nodes.substitute([index], at_start)[0]  # The loop may take no step.
            yield Assign([carried], [nodes.load(buffer, nodes.clamp(first, 0, buffer.size - 1))])
    loop.body[-1:-1] = additions
