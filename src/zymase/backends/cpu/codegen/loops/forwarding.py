"""Keeps in a register an element that one step of a loop stores and the next one loads."""

from __future__ import annotations

from collections import Counter

from zymase.backends.cpu.codegen import nodes
from zymase.backends.cpu.codegen.statements import (
    Assign,
    Block,
    Loop,
    Nest,
    Statement,
    everything_in,
)


def forward_stores(loop: Loop) -> Block:
    """A loop with a counter, changed, after what must come before it."""
    opening = loop.body[0]
    assert isinstance(opening, Assign)
    (position,), (counter,) = opening.registers, opening.values
    inner = [*everything_in([*loop.head, *loop.body])]
    writes = Counter(buffer for x in inner for buffer in x.written())
    changing = {y for x in inner if isinstance(x, Assign) for y in x.registers} - {position}
    starts, additions = list[Statement](), list[Statement]()
    for number, x in enumerate(loop.body):
        if not isinstance(x, Nest) or x.axes or len(x.stores) > 1:
            continue
        buffer, place, value, only_if = x.stores[0]
        is_plain = only_if.value is True and not place.buffers and not value.buffers
        if not is_plain or writes[buffer] > 1 or buffer not in loop.carries:
            continue
        if not changing.isdisjoint(nodes.walk([place])):
            continue
        index = nodes.substitute([place], {position: position - 1})[0]
        load, carried = nodes.load(buffer, index), nodes.register(buffer.dtype)
        before = (y for y in everything_in(loop.body[:number]) if isinstance(y, Assign))
        for reader in (readers := [y for y in before if [*y.values] == [load]]):
            reader.values = [carried]
        if readers:
            additions.append(Assign([carried], [value], line=x.line))
            first = nodes.substitute([index], {position: counter})[0]  # The loop may take no step.
            first = nodes.load(buffer, nodes.clamp(first, 0, buffer.size - 1))
            starts.append(Assign([carried], [first]))
    loop.body[-1:-1] = additions
    return [*starts, loop]
