"""The loops of a product. A tile of the result stays in registers for a stretch of the sum.

The stretches and the blocks of rows are cut as in Goto and van de Geijn's method: a panel of `b`
stays in the first cache while a block of `a` streams past it from the second.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from zymase.backends.cpu.codegen.llvm.text import Function, Module, element_type, suffix, vector_of
from zymase.backends.cpu.codegen.schedule import task_count
from zymase.backends.cpu.codegen.statements import Buffer, Product, Tile
from zymase.hlo import DType
from zymase.hlo.abi import Processor

_PANEL_VECTORS, _BLOCK_VECTORS = 640, 4096
"""Processors with wider vectors have larger caches too."""
_LINE, _OWN_CACHE = 64, 1 << 20


def _tile_function(module: Module, dtype: DType, tile: Tile, ahead: int) -> str:
    """(a, row offsets, step offsets, steps, b, its stride, c, its stride, whether to add to c)

    It prefetches what lies so many bytes `ahead` in `b`, unless that is 0.
    """
    f, element, lanes = (
        Function(module),
        element_type(dtype),
        module.processor.vector_bytes // dtype.itemsize,
    )
    kind = vector_of(element, lanes)
    kinds = ("ptr", "ptr", "ptr", "i64", "ptr", "i64", "ptr", "i64", "i1")
    a, rows, steps, count, b, b_stride, c, c_stride, adds = args = [f.name(each) for each in kinds]
    starts = [
        f.offset(a, element, f.get(f.offset(rows, "i64", i), "i64")) for i in range(tile.rows)
    ]

    def multiply_add(x: str, y: str, total: str) -> str:
        if not tile.is_paired:
            name = f"llvm.fmuladd.{suffix(element, lanes)}"
            return f.call(kind, name, (kind, x), (kind, y), (kind, total))
        halves = vector_of("bfloat", 2 * lanes)
        factors = [(halves, f.value(halves, f"bitcast {kind} {z} to {halves}")) for z in (x, y)]
        return f.call(kind, "llvm.x86.avx512bf16.dpbf16ps.512", (kind, total), *factors)

    cells = [(i, j) for i in range(tile.rows) for j in range(tile.vectors)]
    sums = {cell: f.variable(kind, "zeroinitializer") for cell in cells}
    with f.loop(0, count) as k:
        row, offset = (
            f.offset(b, element, f.integer("mul", k, b_stride)),
            f.get(f.offset(steps, "i64", k), "i64"),
        )
        for j in range(0, tile.vectors * lanes * dtype.itemsize if ahead else 0, _LINE):
            f.prefetch(f.offset(row, "i8", ahead + j))
        vectors = [
            f.value(kind, f"load {kind}, ptr {f.offset(row, kind, j)}, align 1")
            for j in range(tile.vectors)
        ]
        for i, start in enumerate(starts):
            one = f.value(
                element, f"load {element}, ptr {f.offset(start, element, offset)}, align 1"
            )
            first = f.value(kind, f"insertelement {kind} poison, {element} {one}, i64 0")
            spread = f.value(
                kind,
                f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer",
            )
            for j, vector in enumerate(vectors):
                f.set(sums[i, j], kind, multiply_add(spread, vector, f.get(sums[i, j], kind)))
    places = {
        (i, j): f.offset(f.offset(c, element, f.integer("mul", c_stride, i)), kind, j)
        for i, j in cells
    }
    with f.only_if(adds):
        for cell, place in places.items():
            old = f.value(kind, f"load {kind}, ptr {place}, align 1")
            f.set(sums[cell], kind, f.value(kind, f"fadd {kind} {old}, {f.get(sums[cell], kind)}"))
    for cell, place in places.items():
        f.do(f"store {kind} {f.get(sums[cell], kind)}, ptr {place}, align 1")
    f.do("ret void")
    parameters = ", ".join(f"{each} {name}" for each, name in zip(kinds, args, strict=True))
    return module.define(f"void @NAME({parameters}) noinline", f)


class Blocking(NamedTuple):
    steps: int
    """Of the sum, at a time."""
    ahead: int
    """The bytes from one stretch of `b` to the next, if that is worth prefetching."""
    blocks: tuple[int, int, int, int]
    """How many there are: by part of the sum, batch, row and column."""
    tasks: int


def blocking(x: Product, processor: Processor) -> Blocking:
    (groups, rows, depth), itemsize = (table.size for table in x.tables[:3]), x.a.dtype.itemsize
    width, own = x.tile.vectors * processor.vector_bytes, -(-depth // x.parts)
    panel_bytes, block_bytes = (
        n * processor.vector_bytes for n in (_PANEL_VECTORS, _BLOCK_VECTORS)
    )
    stride = max(width, abs(x.b_strides[0]) * itemsize)
    is_far = stride > max(256, width)  # Each row is then a stream, and few are prefetched.
    most = processor.vector_bytes // 4 if is_far else panel_bytes // stride
    steps = -(-own // -(-own // most))
    tasks = task_count(groups * max(rows, 4) * depth * x.panels * x.tile.vectors / 2, processor)
    tiles, panels = rows // x.tile.rows, x.panels
    down, across = -(-tiles // max(block_bytes // (steps * itemsize * x.tile.rows), 1)), 1
    # A block of `c` is read again for each stretch of the sum, so it should stay in the cache too.
    while (
        own > steps
        and across < panels
        and -(-tiles // down) * x.tile.rows * -(-panels // across) * width > block_bytes
    ):
        across += 1
    while (count := x.parts * groups * down * across) < tasks or (
        tasks > 1 and count < 16 and count % processor.cores
    ):
        if down < tiles and (
            across >= panels or tiles * x.tile.rows * itemsize / down >= panels * width / across / 2
        ):
            down += 1
        elif across < panels:
            across += 1
        else:
            break
    ahead = steps * x.b_strides[0] * itemsize if is_far and depth * stride > _OWN_CACHE else 0
    return Blocking(steps, ahead, (x.parts, groups, down, across), tasks)


def emit_block(
    f: Function,
    x: Product,
    plan: Blocking,
    number: str,
    firsts: list[str],
    address: Callable[[Buffer], str],
) -> None:
    """`firsts` are the addresses of the first elements of `a`, `b` and `c`."""
    (groups, rows, depth), element = (table.size for table in x.tables[:3]), element_type(x.a.dtype)
    width = x.tile.vectors * f.module.processor.vector_bytes // x.a.dtype.itemsize
    place: list[str] = []
    for count in plan.blocks[::-1]:
        place.insert(0, f.integer("urem", number, count))
        number = f.integer("udiv", number, count)
    part, group, down, across = place
    a_groups, a_rows, a_steps, b_groups = map(address, x.tables)

    def share(index: str, total: int, count: int) -> tuple[str, str]:
        ends = index, f.integer("add", index, 1)
        low, high = (f.integer("udiv", f.integer("mul", i, total), count) for i in ends)
        return low, high

    def moved(pointer: str, *terms: tuple[str, int]) -> str:
        for index, step in terms:
            pointer = f.offset(pointer, element, f.integer("mul", index, step))
        return pointer

    a, b = (
        moved(p, (f.get(f.offset(t, "i64", group), "i64"), 1))
        for p, t in zip(firsts, (a_groups, b_groups), strict=False)
    )
    c = moved(firsts[2], (part, groups * rows * x.c_stride), (group, rows * x.c_stride))
    first, last = share(part, depth, x.parts)
    tile = _tile_function(f.module, x.a.dtype, x.tile, plan.ahead)
    panels, tiles = (
        share(across, x.panels, plan.blocks[3]),
        share(down, rows // x.tile.rows, plan.blocks[2]),
    )
    with f.loop(first, last, plan.steps) as k, f.loop(*panels) as panel:
        length = f.integer("smin", f.integer("sub", last, k), plan.steps)
        start, stride = moved(b, (k, x.b_strides[0]), (panel, x.b_strides[1])), x.b_strides[0]
        with f.loop(*tiles) as row:
            target = moved(c, (row, x.tile.rows * x.c_stride), (panel, width))
            args = [
                f"ptr {a}",
                f"ptr {f.offset(a_rows, 'i64', f.integer('mul', row, x.tile.rows))}",
                f"ptr {f.offset(a_steps, 'i64', k)}, i64 {length}, ptr {start}, i64 {stride}",
                f"ptr {target}, i64 {x.c_stride}",
                f"i1 {f.integer('icmp ne', k, first)}",
            ]
            f.do(f"call void {tile}({', '.join(args)})")
