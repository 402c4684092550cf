"""Turns a tile of memory about its diagonal, by shuffles, so that a loop can read it as vectors."""

from __future__ import annotations

from zymase.backends.cpu.codegen.llvm.text import Function, Module, numbers_of, vector_of


def transposer(module: Module, itemsize: int, side: int) -> str:
    """A function of (source, its stride, target, its stride, rows, columns) of the target."""
    f, element = Function(module), f"i{8 * itemsize}"
    kinds = ("ptr", "i64", "ptr", "i64", "i64", "i64")
    source, source_step, target, target_step, rows, columns = args = [*map(f.name, kinds)]

    def place(start: str, step: str, row: str, column: str) -> str:
        return f.offset(start, element, f.integer("add", f.integer("mul", row, step), column))

    with f.only_if(f.integer("icmp slt", f.integer("smin", rows, columns), side)):
        with f.loop(0, rows) as i, f.loop(0, columns) as j:
            one = f.value(
                element, f"load {element}, ptr {place(source, source_step, j, i)}, align 1"
            )
            f.set(place(target, target_step, i, j), element, one)
        f.leave("void")
    kind = vector_of(element, side)
    with f.loop(0, columns, side) as j, f.loop(0, rows, side) as i:
        # The last square overlaps the one before it.
        i, j = (
            f.integer("smin", x, f.integer("sub", n, side)) for x, n in ((i, rows), (j, columns))
        )
        starts = (place(source, source_step, f.integer("add", j, k), i) for k in range(side))
        vectors, half = [f.value(kind, f"load {kind}, ptr {x}, align 1") for x in starts], side
        while half := half // 2:
            for k in (k for k in range(side) if not k & half):
                pair = f"shufflevector {kind} {vectors[k]}, {kind} {vectors[k + half]}"
                low = [n - half + side if n & half else n for n in range(side)]
                for slot, shift in (k, 0), (k + half, half):
                    vectors[slot] = f.value(kind, f"{pair}, {numbers_of([n + shift for n in low])}")
        for k, vector in enumerate(vectors):
            start = place(target, target_step, f.integer("add", i, k), j)
            f.do(f"store {kind} {vector}, ptr {start}, align 1")
    f.do("ret void")
    parameters = ", ".join(f"{each} {name}" for each, name in zip(kinds, args, strict=True))
    return module.define(f"void @NAME({parameters}) noinline", f)
