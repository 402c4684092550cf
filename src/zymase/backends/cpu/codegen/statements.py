"""A kernel as loops over memory. `show` prints it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zymase.backends.cpu.codegen.nodes import Node
from zymase.errors import SourceLine
from zymase.hlo import Array, DType, Op


@dataclasses.dataclass(eq=False)
class Buffer:
    number: int
    size: int
    dtype: DType
    contents: Array | None = None
    """If it is a constant."""
    slot: int | None = None
    """If it is an argument or a result, its place in the table of their addresses."""

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"b{self.number}"

    def __hash__(self) -> int:
        return self.number


class Store(NamedTuple):
    buffer: Buffer
    place: Node
    value: Node
    only_if: Node


@dataclasses.dataclass(eq=False)
class Statement:
    line: SourceLine | None = dataclasses.field(default=None, kw_only=True, repr=False)

    def nodes(self) -> Sequence[Node]:
        return ()

    def written(self) -> Sequence[Buffer]:
        return ()

    def blocks(self) -> Sequence[Block]:
        return ()

    def buffers(self) -> set[Buffer]:
        return {*self.written()}.union(*(x.buffers for x in self.nodes()))


Block = list[Statement]


@dataclasses.dataclass(eq=False)
class Assign(Statement):
    """Each register takes its value, all at once."""

    registers: Sequence[Node]
    values: Sequence[Node]

    def nodes(self) -> Sequence[Node]:
        return self.values


@dataclasses.dataclass(eq=False)
class Nest(Statement):
    """The stores, for each position along the axes. At each, all loads come before all stores."""

    axes: Sequence[Node]
    stores: Sequence[Store]
    serial: Sequence[Node] = ()
    """The axes whose steps depend on each other, and so must keep their order."""
    shareable: Sequence[Node] | None = None
    """Those that threads may share, if not all the others."""
    count: Node | None = None
    """For a single axis, how many positions it has this time, if that varies."""

    def nodes(self) -> Sequence[Node]:
        roots = [x for store in self.stores for x in store[1:]]
        return [*roots, self.count] if self.count else roots

    def written(self) -> Sequence[Buffer]:
        return [store.buffer for store in self.stores]


class Tile(NamedTuple):
    """The part of a product that stays in registers."""

    rows: int
    vectors: int
    is_paired: bool = False
    """Whether each float32 of the operands holds two bfloat16."""


@dataclasses.dataclass(eq=False)
class Product(Statement):
    """`c[part, g, m, n]` is the sum over `k` in that part of `a[g, m, k] * b[g, k, n]`.

    Tables give the offsets of `a`, so it may have any layout, as the windows of a convolution have.
    `b` and `c` are in panels of a tile's width.
    """

    a: Node
    b: Node
    c: Node
    """Each is the load of its first element."""
    tables: Sequence[Buffer]
    """The offsets of `a` by `g`, `m` and `k`, and those of `b` by `g`."""
    tile: Tile
    panels: int
    b_strides: tuple[int, int]
    """By `k`, and by panel."""
    c_stride: int
    """By row."""
    parts: int

    def nodes(self) -> Sequence[Node]:
        return self.a, self.b

    def written(self) -> Sequence[Buffer]:
        return [self.c.data]

    def buffers(self) -> set[Buffer]:
        return super().buffers() | {*self.tables}


@dataclasses.dataclass(eq=False)
class Swap(Statement):
    """Two buffers trade their memory."""

    pair: tuple[Buffer, Buffer]

    def written(self) -> Sequence[Buffer]:
        return self.pair


@dataclasses.dataclass(eq=False)
class Check(Statement):
    failed: Node
    number: int
    details: Sequence[Node]

    def nodes(self) -> Sequence[Node]:
        return self.failed, *self.details


@dataclasses.dataclass(eq=False)
class Branch(Statement):
    chosen: Node
    """The number of the side. One that is out of range picks the last."""
    sides: Sequence[Block]
    is_last_rare: bool = False

    def nodes(self) -> Sequence[Node]:
        return [self.chosen]

    def blocks(self) -> Sequence[Block]:
        return self.sides


@dataclasses.dataclass(eq=False)
class Loop(Statement):
    head: Block
    goes_on: Node
    body: Block
    steps: float
    """The most that it takes, or infinity."""
    is_counted: bool
    """Whether it is sure to end."""
    is_watched: bool
    """Whether it looks out for Ctrl-C."""
    carries: Sequence[Buffer]
    independent: tuple[Node, Node] | None = None
    """If its steps may run in any order, its counter and the end of that."""

    def nodes(self) -> Sequence[Node]:
        return [self.goes_on]

    def blocks(self) -> Sequence[Block]:
        return self.head, self.body


class Lowered(NamedTuple):
    statements: Block
    sites: list[Op]
    """Its checks, in the order of their numbers."""
    placed: list[tuple[Buffer, int]]
    """For each result, the buffer that holds it in the end, and its slot."""


def everything_in(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in statement.blocks():
            yield from everything_in(inner)


def show(block: Block, indent: str = "") -> str:
    lines = []
    for each in block:
        match each:
            case Nest():
                over = ", ".join(f"{x} < {x.extent}" for x in each.axes)
                stores = "; ".join(f"{b}[{i}] = {value}" for b, i, value, _ in each.stores)
                lines.append(f"{indent}{f'for {over}: ' * bool(over)}{stores}")
            case Assign():
                pairs = zip(each.registers, each.values, strict=True)
                lines.append(indent + "; ".join(f"{x} = {value}" for x, value in pairs))
            case Loop():
                lines += [f"{indent}loop{' in parallel' * bool(each.independent)}:"]
                lines += [show(each.head, indent + "  "), f"{indent}  while {each.goes_on}"]
                lines += [show(each.body, indent + "  ")]
            case Branch():
                for number, side in enumerate(each.sides):
                    lines += [f"{indent}if {each.chosen} is {number}:", show(side, indent + "  ")]
            case _:
                lines.append(f"{indent}{each}")
    return "\n".join(filter(None, lines))
