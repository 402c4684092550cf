"""Whether accesses to one buffer can meet, by bounds and by common divisors of their indices."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from zymase.backends.cpu.codegen import nodes
from zymase.backends.cpu.codegen.nodes import Node
from zymase.backends.cpu.codegen.statements import (
    Assign,
    Buffer,
    Check,
    Loop,
    Nest,
    Product,
    Statement,
    Swap,
    everything_in,
)


def may_clash(buffer: Buffer, place: Node, roots: Sequence[Node]) -> bool:
    """Whether a loop that stores to `place` may load what another of its steps has stored."""
    if not place.axes or not any(buffer in x.buffers for x in roots):
        return False
    loads = (x.args[0] for x in nodes.walk(roots) if x.kind == "load" and x.data is buffer)
    return any(index is not place and not _are_apart(index, place) for index in loads)


def _are_apart(a: Node, b: Node) -> bool:
    (left, first), (right, second) = nodes.linear(a), nodes.linear(b)
    terms = [(x, n) for x, n in left.items() if x.axes]
    terms += [(x, -n) for x, n in right.items() if x.axes]
    terms += [(x, left.get(x, 0) - right.get(x, 0)) for x in {**left, **right} if not x.axes]
    low, high = _span(terms)
    divisor = math.gcd(*(n for _, n in terms))
    return not low <= second - first <= high or bool(divisor and (second - first) % divisor)


def _span(terms: Sequence[tuple[Node, int]]) -> tuple[int, int]:
    ends = [sorted((n * x.low, n * x.high)) for x, n in terms]
    return sum(low for low, _ in ends), sum(high for _, high in ends)


def counter_of(loop: Loop) -> tuple[Node, Node] | None:
    """The counter and its end, if the loop counts up by one and nothing else ends it.

    Its body then opens by copying the counter, and closes by setting it and the other scalars.
    """
    if len(loop.head) != 1 or len(loop.body) < 2:
        return None
    test, first, last = loop.head[0], loop.body[0], loop.body[-1]
    if not (isinstance(test, Assign) and isinstance(first, Assign) and isinstance(last, Assign)):
        return None
    comparison, counter = test.values[0], first.values[0]
    if comparison.data != "LT" or comparison.args[0] is not counter or counter.dtype != nodes.INDEX:
        return None
    following = dict(zip(last.registers, last.values, strict=True)).get(counter)
    is_fixed = {*last.registers}.isdisjoint(nodes.walk(comparison.args[1:]))
    counts = test.registers[0] is loop.goes_on and following is first.registers[0] + 1
    return (counter, comparison.args[1]) if counts and is_fixed else None


def has_independent_steps(loop: Loop, is_known: bool) -> bool:
    """Whether no step of a loop with a counter reads or writes what another writes."""
    first, last, inner = loop.body[0], loop.body[-1], [*everything_in(loop.body)]
    assert isinstance(first, Assign) and isinstance(last, Assign)
    if len(last.registers) > 1:
        return False
    changing = {x for each in inner if isinstance(each, Assign) for x in each.registers}
    # After a failure, the other threads go on with steps that Python would not have reached.
    may_fail = any(isinstance(each, Check) for each in inner)
    if may_fail and not all(each.is_counted for each in inner if isinstance(each, Loop)):
        return False
    shared = {b for each in inner for b in each.written() if b in loop.carries}
    if any(isinstance(x, Product | Swap) and shared & x.buffers() for x in inner):
        return False
    if is_known:  # Unless a carry is copied whole.
        stores = (store for x in inner if isinstance(x, Nest) for store in x.stores)
        places = (store.place for store in stores if store.buffer in shared)
        return all(not changing.isdisjoint(nodes.walk([place])) for place in places)
    accesses = [*_accesses(inner)]
    return all(
        _is_split([i for b, i in accesses if b is buffer], first.registers[0], changing)
        for buffer in shared
    )


def _accesses(statements: Sequence[Statement]) -> Iterator[tuple[Buffer, Node]]:
    for each in statements:
        yield from ((x.data, x.args[0]) for x in nodes.walk(each.nodes()) if x.kind == "load")
        yield from (store[:2] for store in each.stores) if isinstance(each, Nest) else ()


def _is_split(indices: Sequence[Node], counter: Node, changing: set[Node]) -> bool:
    """Whether each step has its own rows, or its own columns."""
    forms: set[tuple[Any, ...]] = set()
    spans, steps, constants = [], list[int](), list[int]()
    for terms, constant in map(nodes.linear, indices):
        step = terms.pop(counter, 0)
        own = [
            (x, n) for x, n in terms.items() if x.axes or x.buffers or changing & {*nodes.walk([x])}
        ]
        forms.add((step, *(item for item in terms.items() if item not in own)))
        spans += [end + constant for end in _span(own)]
        steps, constants = steps + [n for _, n in own], [*constants, constant]
    if len(forms) > 1 or not (step := abs(next(iter(forms))[0])):
        return False
    divisor = math.gcd(*steps, *(n - constants[0] for n in constants))
    return max(spans) - min(spans) < step or step * (counter.high - counter.low) < divisor
