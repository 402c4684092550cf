"""Turns a loop of independent scalar steps into a nest, which is then vectorised as any other."""

from __future__ import annotations

import math

from zymase.backends.cpu.codegen import costs, nodes
from zymase.backends.cpu.codegen.nodes import Node
from zymase.backends.cpu.codegen.statements import Assign, Block, Branch, Loop, Nest, Store
from zymase.hlo.abi import Processor

FEWEST_STEPS, _MOST_NODES, _MOST_SELECTED = 8, 200, 5


def as_nest(loop: Loop, first: Node, processor: Processor) -> Block | None:
    """`first` is the value that the counter starts from."""
    if not loop.independent or not FEWEST_STEPS <= loop.steps < math.inf:
        return None
    (counter, end), axis, stores = loop.independent, nodes.axis(0, int(loop.steps)), list[Store]()
    if len(loop.body) > _MOST_NODES or not _fuse(loop.body[:-1], {counter: first + axis}, stores):
        return None
    roots, places = [x for store in stores for x in store[1:]], [store.place for store in stores]
    if not stores or not all(nodes.stride(place, axis) for place in places):
        return None
    if len(nodes.walk(roots)) > _MOST_NODES:
        return None
    if not costs.best_axis(roots, places, [axis], processor.vector_bytes)[0]:
        return None
    last = nodes.apply("maximum", end, first)
    count = None if (last - first).value == axis.extent else last - first
    return [Nest([axis], stores, count=count, line=loop.line), Assign([counter], [last])]


def as_selection(branch: Branch) -> Assign | None:
    """Computing both sides costs less than a wrong guess does, if they are a few quick ops."""
    known: dict[Node, Node] = {}
    if any(len(side) > _MOST_SELECTED for side in branch.sides) or not _fuse([branch], known, None):
        return None
    parts = nodes.walk(known.values())
    if any(x.kind == "load" for x in parts) or sum(map(costs.cycles_of, parts)) > _MOST_SELECTED:
        return None
    return Assign([*known], [*known.values()])


def _fuse(block: Block, known: dict[Node, Node], stores: list[Store] | None) -> bool:
    """Notes what each register holds, and the stores if there may be any. Says if that worked."""

    for x in block:
        roots = _after_stores([*x.nodes()], known, stores or [])
        if roots is None:
            return False
        if isinstance(x, Assign):
            known.update(zip(x.registers, roots, strict=True))
        elif isinstance(x, Branch) and len(x.sides) == 2 and not stores:
            sides = [dict(known), dict(known)]
            if not all(map(_fuse, x.sides, sides, [None, None])):
                return False
            is_first = nodes.compare("EQ", roots[0], 0)
            for y in filter(sides[1].__contains__, sides[0]):
                known[y] = nodes.select(is_first, sides[0][y], sides[1][y])
        elif isinstance(x, Nest) and not x.axes and len(x.stores) == 1 and stores is not None:
            if roots[2].value is not True:
                return False
            stores.append(Store(x.stores[0].buffer, *roots))
        else:
            return False
    return True


def _after_stores(
    roots: list[Node], known: dict[Node, Node], stores: list[Store]
) -> list[Node] | None:
    """In terms of memory as the step found it, since a nest loads before it stores."""
    new = dict(known)
    for x in nodes.walk(roots):
        if x.kind == "fold":
            return None
        if x.kind != "load":
            continue
        (index,) = nodes.substitute(x.args, new)
        for store in (store for store in stores if store.buffer is x.data):
            if (gap := (index - store.place).value) is None:
                return None
            new |= {} if gap else {x: store.value}
    return nodes.substitute(roots, new)
