"""Gives a scalar loop a second version for the usual case, which is tested once before it.

There, no index that moves with the counter needs a check. If a step reads only what later steps
overwrite, that version is vectorised too.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from zymase.backends.cpu.codegen import nodes
from zymase.backends.cpu.codegen.dependence import counter_of
from zymase.backends.cpu.codegen.loops import vectorising
from zymase.backends.cpu.codegen.nodes import Node
from zymase.backends.cpu.codegen.statements import (
    Assign,
    Block,
    Branch,
    Check,
    Loop,
    Nest,
    Statement,
    Store,
    everything_in,
)
from zymase.hlo.abi import Processor

_MOST_STATEMENTS = 80


def versioned(
    loop: Loop, first: Node, processor: Processor, improve: Callable[[Loop], Block]
) -> Block | None:
    inner, counted = [*everything_in(loop.body)], counter_of(loop)
    is_scalar = not any(isinstance(x, Nest) and x.axes for x in inner)
    if (
        not counted
        or len(inner) > _MOST_STATEMENTS
        or not is_scalar
        or loop.steps < vectorising.FEWEST_STEPS
    ):
        return None
    if not all(isinstance(x, Assign | Branch | Check | Nest) for x in inner):
        return None
    position, end = inner[0].registers[0], counted[1]  # type: ignore[attr-defined]
    changing = {y for x in inner if isinstance(x, Assign) for y in x.registers} - {position}
    tests, new, body, steps = list[Node](), dict[Node, Node](), list[Statement](), loop.steps
    for x in loop.body:
        if not (isinstance(x, Branch) and x.is_last_rare):
            body.append(x)
            continue
        (usual,), (check, _) = x.sides
        index, length = check.nodes()[1:]
        if not changing.isdisjoint(nodes.walk([index])) or not nodes.linear(index)[0].get(position):
            body.append(x)
            continue
        ends = [nodes.substitute([index], {position: y})[0] for y in (first, end - 1)]
        # With the count, this rules out that the index wraps round in between.
        tests += [_is_below(y, length.data) for y in (*ends, end - first - 1)]
        new[usual.registers[0]], steps = index, min(steps, length.data)  # type: ignore[attr-defined]
        new[nodes.clamp(index, 0, length.data - 1)] = index
    fast = dataclasses.replace(loop, body=_substituted(body, new), steps=steps)
    found = None
    if (gaps := _gaps(fast, position, changing)) is not None:
        fast.independent = counted
        if found := vectorising.as_nest(fast, first, processor):
            found[0].shareable = ()  # type: ignore[attr-defined]
            tests += [nodes.compare("GE", gap, 0) for gap in gaps]
        fast.independent = None
    if not tests:
        return found
    holds = functools.reduce(Node.__and__, tests)
    if holds.value is not None:
        return (found or improve(fast)) if holds.value else None
    return [
        Branch(nodes.convert(holds, np.int32), [[loop], found or improve(fast)], line=loop.line)
    ]


def _is_below(x: Node, length: int) -> Node:
    return nodes.compare("LT", nodes.convert(x, np.uint64), length)


def _gaps(loop: Loop, position: Node, changing: set[Node]) -> list[Node] | None:
    """If it has one store and nothing else to carry, how far ahead of that each load of it is."""
    inner = [*everything_in(loop.body)]
    stores = [store for x in inner if isinstance(x, Nest) for store in x.stores]
    if len(stores) != 1 or len(loop.body[-1].nodes()) > 1:
        return None
    buffer, place = stores[0][:2]
    step, roots = nodes.linear(place)[0].get(position), [y for x in inner for y in x.nodes()]
    indices = [x.args[0] for x in nodes.walk(roots) if x.kind == "load" and x.data is buffer]
    if step not in (1, -1) or not changing.isdisjoint(nodes.walk([place, *indices])):
        return None
    gaps = [(index - place) * step for index in indices]
    is_even = position not in nodes.walk([place - position * step, *gaps])
    return gaps if is_even and not any(x.buffers for x in (place, *gaps)) else None


def _substituted(block: Block, new: dict[Node, Node]) -> Block:
    found: Block = []
    for x in block:
        roots = nodes.substitute(x.nodes(), new)
        match x:
            case Assign():
                found.append(dataclasses.replace(x, values=roots))
            case Check():
                found.append(dataclasses.replace(x, failed=roots[0], details=roots[1:]))
            case Branch():
                sides = [_substituted(side, new) for side in x.sides]
                found.append(dataclasses.replace(x, chosen=roots[0], sides=sides))
            case Nest():
                stores = [
                    Store(old.buffer, *roots[3 * i : 3 * i + 3]) for i, old in enumerate(x.stores)
                ]
                found.append(dataclasses.replace(x, stores=stores))
    return found
