"""Gives each temporary buffer a place: on the stack if it is tiny, or else in scratch memory."""

from __future__ import annotations

import bisect
import itertools
from typing import NamedTuple

import numpy as np

from zymase.backends.cpu.codegen.statements import Block, Buffer, Loop, Lowered, Swap, everything_in
from zymase.hlo.abi import ALIGNMENT

_TINY, _STACK = 256, 1 << 15
"""Bytes: of a buffer that LLVM may keep in registers, and of all those."""


class Layout(NamedTuple):
    offsets: dict[Buffer, int]
    scratch: int
    on_stack: set[Buffer]
    private: dict[Loop, set[Buffer]]
    """For a loop that threads share, the buffers of which each has its own."""
    strides: dict[Buffer, int]
    """From one thread's copy of such a buffer to the next."""
    swapped: set[Buffer]
    apart: dict[Loop, dict[Buffer, Buffer]]
    """The buffers that have memory of their own throughout a loop, each with the first of those
    that it may be swapped with."""
    copies: list[tuple[Buffer, int]]
    """In this order, the results that may not be in their slot when the kernel ends."""
    shelters: dict[Buffer, int]
    """For those that may then be in each other's slot, an offset at which to wait."""


def _spacing(buffer: Buffer) -> int:
    return -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT


def plan(lowered: Lowered, parallel: set[Loop], threads: int) -> Layout:
    lives: dict[Buffer, list[int]] = {}
    loops: dict[Loop, tuple[int, int]] = {}
    _measure(lowered.statements, itertools.count(), lives, loops)
    groups = {buffer: [buffer] for buffer in (*lives, *(b for b, _ in lowered.placed))}
    for swap in everything_in(lowered.statements):
        if isinstance(swap, Swap) and groups[swap.pair[0]] is not groups[swap.pair[1]]:
            both = groups[swap.pair[0]] + groups[swap.pair[1]]
            groups.update(dict.fromkeys(both, both))
    for buffer in lives:
        if buffer.slot is not None or buffer.contents is not None:
            lives[buffer] = [0, 2**62]
    copies = []
    for buffer, slot in lowered.placed:
        lives.setdefault(buffer, [0, 0])[1] = 2**62
        if all(other.slot is None for other in groups[buffer]):
            buffer.slot = slot
        if len(groups[buffer]) > 1 or buffer.slot is None:
            copies.append((buffer, slot))
    copies.sort(key=lambda pair: pair[0].slot is not None)
    spans = {
        b: (min(lives[x][0] for x in group), max(lives[x][1] for x in group))
        for b, group in groups.items()
    }
    private = {
        loop: {
            b
            for b, (first, last) in spans.items()
            if loops[loop][0] < first and last < loops[loop][1]
        }
        for loop in parallel
    }
    own = [b for b in groups if b.slot is None and b.contents is None]
    tiny = [b for b in own if b.nbytes <= _TINY and len(groups[b]) == 1][: _STACK // _TINY]
    sizes = {b: _spacing(b) for b in own if b not in tiny}
    arenas, inside = dict[Loop, Buffer](), {}
    for loop, buffers in sorted(private.items(), key=lambda item: loops[item[0]]):
        if own_sizes := {b: sizes.pop(b) for b in sorted(buffers & sizes.keys(), key=hash)}:
            inside[loop] = _packed(own_sizes, spans)
            size = max(inside[loop][b] + n for b, n in own_sizes.items())
            arenas[loop] = arena = Buffer(-len(arenas) - 1, size, np.dtype(np.uint8))
            sizes[arena], spans[arena] = size * threads, loops[loop]
    waiting = {
        b: Buffer(b.number, b.size, b.dtype)
        for b, _ in copies
        if b.slot is not None and sum(x.slot is not None for x in groups[b]) > 1
    }
    sizes |= {x: _spacing(x) for x in waiting.values()}
    offsets = _packed(sizes, spans | dict.fromkeys(waiting.values(), (2**62, 2**62)))
    shelters = {b: offsets[x] for b, x in waiting.items()}
    scratch = max((offsets[b] + size for b, size in sizes.items()), default=0)
    for loop, arena in arenas.items():
        offsets |= {b: offsets[arena] + offset for b, offset in inside[loop].items()}
    strides = {b: arena.size for loop, arena in arenas.items() for b in inside[loop]}
    swapped = {b for b, group in groups.items() if len(group) > 1}
    inner = {y for x in loops for y in everything_in([*x.head, *x.body])}
    apart = {
        loop: {
            b: groups[b][0]
            for b, (first, last) in spans.items()
            if b in groups and first <= start < end <= last
        }
        for loop, (start, end) in loops.items()
        if loop not in inner
    }
    return Layout(offsets, scratch, {*tiny}, private, strides, swapped, apart, copies, shelters)


def _measure(
    block: Block,
    clock: itertools.count[int],
    lives: dict[Buffer, list[int]],
    loops: dict[Loop, tuple[int, int]],
) -> set[Buffer]:
    """Notes the first and the last use of each buffer. Returns those that the block uses."""
    used: set[Buffer] = set()
    for statement in block:
        start, own = next(clock), statement.buffers()
        for buffer in sorted(own, key=hash):
            lives.setdefault(buffer, [start, start])[1] = start
        for inner in statement.blocks():
            own |= _measure(inner, clock, lives, loops)
        if isinstance(statement, Loop):
            loops[statement] = start, (end := next(clock))
            for buffer in own:
                if lives[buffer][0] <= start or buffer in statement.carries:
                    lives[buffer] = [min(lives[buffer][0], start), end]
        used |= own
    return used


def _packed(sizes: dict[Buffer, int], spans: dict[Buffer, tuple[int, int]]) -> dict[Buffer, int]:
    """In the order of their first use, each goes into the tightest gap."""
    offsets: dict[Buffer, int] = {}
    busy: list[tuple[int, int, int]] = []
    for buffer in sorted(sizes, key=lambda b: (spans[b][0], b.number)):
        (first, last), size = spans[buffer], sizes[buffer]
        busy = [each for each in busy if each[2] >= first]
        ends = [0, *(end for _, end, _ in busy)]
        gaps = [(start - end, end) for end, (start, _, _) in zip(ends, busy, strict=False)]
        _, offsets[buffer] = min((gap for gap in gaps if gap[0] >= size), default=(0, ends[-1]))
        bisect.insort(busy, (offsets[buffer], offsets[buffer] + size, last))
    return offsets
