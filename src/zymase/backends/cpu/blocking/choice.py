"""Chooses the axis, and for each stage the size of its blocks, by the time that they save."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from zymase import hlo
from zymase.analysis.costs import multiplications
from zymase.analysis.loops import LoopAnalysis
from zymase.backends.cpu.blocking.splits import Graph, Split, is_entered
from zymase.backends.cpu.blocking.stages import LIGHT, Stage, Stages, is_huge_product
from zymase.backends.cpu.costs import BLOCKS, op_duration
from zymase.hlo import Block, Op, Value

_CACHE = 1 << 19
"""Bytes. Half of a core's own cache."""
_PER_FAR_BYTE, _PER_NEAR_BYTE = 0.05, 0.015
"""Nanoseconds, from beyond that cache and from within it."""
_PER_SPARED_BYTE = 4
_PER_MEETING, _PER_NEST = 1000, 60
"""Nanoseconds: for the cores to meet and pass their data, and to start a loop nest."""
_WORTH_IT = 40_000
_MOST_PARTIAL_BYTES, _MOST_BLOCK_BYTES = 4 << 20, 8 << 20
_MOST_SEEDS = 3


class Blocks(NamedTuple):
    """How a stage is cut. Each axis that is split has the same number of equal units."""

    units: int
    size: int
    """The units in a block. Those that are left over make a last one."""
    lanes: int
    """The blocks of one lane run in order, and add to the same partial results."""


class Plan(NamedTuple):
    split: Split
    turns: list[tuple[list[Op] | Stage, Blocks | None]]
    gain: float


def best_plan(block: Block, cores: int) -> Plan | None:
    """With one core, the block may be that of a larger plan."""
    key = (best_plan, cores)
    if key not in block.memo:
        block.memo[key] = _best_plan(block, cores)
    plan: Plan | None = block.memo[key]
    return plan


def _best_plan(block: Block, cores: int) -> Plan | None:
    is_first = cores > 1 and not any(BLOCKS in op.attrs for op in block.ops)
    seeds = [x for op in block.ops for x in _seeds(op, cores, is_first)]
    if not seeds:
        return None
    graph, tried, count = Graph(block), set[Value](), 0
    for seed in sorted(seeds, key=lambda x: -x.nbytes):
        if seed in tried or (count := count + 1) > _MOST_SEEDS:
            continue
        best = None
        for axis in hlo.long_axes(seed.shape):
            plan = _plan(Split(graph, seed, axis), cores)
            tried.update(plan.split.parts)
            if plan.gain > (1.2 * best.gain if best else _WORTH_IT):
                best = plan
        if best:
            return best
    return None


def _seeds(op: Op, cores: int, is_first: bool) -> Iterator[Value]:
    """After a first plan, only arrays that are far too large for the cache are worth another."""
    if is_entered(op) and cores > 1 and op_duration(op) > 4 * _WORTH_IT:
        yield from (y for y in op.results if y.size >= 8 * cores)
    elif op.kind not in (*LIGHT, *hlo.CONTROL_FLOW, "dynamic_update_slice"):
        least = _CACHE // 2 if is_first else 4 * _CACHE
        yield from (x for x in (*op.results, *op.operands) if x.nbytes >= least)


def _plan(split: Split, cores: int) -> Plan:
    turns, total = [], 0.0
    for turn in Stages(split).turns:
        gain, blocks = _best_blocks(split, turn, cores) if isinstance(turn, Stage) else (0, None)
        turns.append((turn, blocks))
        total += gain
    stages = [turn for turn, blocks in turns if blocks and isinstance(turn, Stage)]
    counts = Counter(op for stage in stages for op in _too_large(stage))
    for op, count in counts.items():  # Memory must grow only with the operands, whatever it costs.
        total += _PER_SPARED_BYTE * op.result.nbytes - 2 * (count - 1) * op_duration(op)
    least = min((op.result.nbytes for op in counts), default=math.inf)
    stored = (y.nbytes for stage in stages for y in stage.exits if y.nbytes >= least)
    return Plan(split, turns, total - _PER_SPARED_BYTE * sum(stored))


def _too_large(stage: Stage) -> list[Op]:
    """Products such as attention's scores."""
    huge = filter(is_huge_product, stage.ops)
    return [op for op in huge if op.result.nbytes > _MOST_BLOCK_BYTES]


def _with_counts(split: Split, ops: list[Op], count: float = 1) -> Iterator[tuple[Op, float]]:
    """The ops that work on blocks, at any depth, and how often each runs."""
    for op in ops:
        if op in split.links:
            yield op, count
        elif is_entered(op):
            steps = LoopAnalysis(op.operands, *op.regions).typical_count
            yield from _with_counts(split, split.graph.ops[op.regions[1]], count * steps)


class _Costs:
    """Of a stage, in bytes and in nanoseconds of one core."""

    def __init__(self, split: Split, stage: Stage) -> None:
        ops, parts = [*_with_counts(split, stage.ops)], split.parts
        cut = [(x, part) for op, _ in ops for x, part in split.needs_of(op)] + stage.entries
        cut += [(y, parts.get(y)) for op in (*stage.ops, *dict(ops)) for y in op.results]
        lengths = [x.shape[part] for x, part in cut if isinstance(part, int)]
        self.units, self.work = math.gcd(*lengths), sum(op_duration(op) * n for op, n in ops)
        self.sums = sum(y.nbytes for y in stage.exits if not isinstance(parts.get(y), int))
        self.saved = self.shared = self.nests = self.partial = self.narrow = 0.0
        self.largest = self.largest_shared = 0
        self.heavy = sum(op.kind not in LIGHT for op, _ in ops)
        for op, count in ops:
            if op.kind in LIGHT:
                continue
            self.nests += 2 * count
            arrays = [*split.needs_of(op), (op.result, parts[op.result])]
            for x, part in arrays[1:2] if op.kind == "dynamic_update_slice" else arrays:
                if isinstance(part, int):
                    # A product's operand is first computed, padded or packed.
                    is_copied = op.kind in hlo.PRODUCTS and multiplications(op) > 2 * x.size
                    is_copied &= x.op is not op and x.op is not None
                    self.saved += (count == 1) * x.nbytes * (1 + is_copied)
                    self.largest = max(self.largest, x.nbytes)
                    self.narrow += (
                        count * x.size * (math.prod(x.shape[part + 1 :]) == 1) / x.shape[part]
                    )
                elif part is None:
                    self.shared += count * x.nbytes
                    self.largest_shared = max(self.largest_shared, x.nbytes)
                else:
                    self.partial += count * x.nbytes
        self.has_state = False
        for op in filter(is_entered, stage.ops):
            self._add_state_of(split, op)
        self.saved -= sum(x.nbytes for x, part in stage.entries if isinstance(part, int))
        weights = sum(x.nbytes for x, part in stage.entries if part is None)
        if weights > 4 * _CACHE and self.nests == 2 * self.heavy and weights > self.largest:
            self.saved -= 3 * weights  # All are packed beforehand, and no longer one by one.
        self.saved -= 1.5 * sum(y.nbytes for y in stage.exits if isinstance(parts.get(y), int))

    def _add_state_of(self, split: Split, loop: Op) -> None:
        """What each step of a loop passes over again is read from afar only once for a block."""
        steps, body = LoopAnalysis(loop.operands, *loop.regions).typical_count, loop.regions[1]
        cut = {x for x, part in split.needs[loop] if isinstance(part, int)}
        cut |= {x for x in body.args if isinstance(split.parts.get(x), int)}
        whole = (op for op in split.graph.ops[body] if not op.kind.startswith("dynamic"))
        state = sum(x.nbytes for x in cut.intersection(x for op in whole for x in op.operands))
        if state > 4 * _CACHE:
            self.saved += (steps - 1) * state / 4
            self.nests += 2 * steps
            self.largest, self.has_state = max(self.largest, 8 * state), True

    def gain(self, blocks: Blocks, cores: int) -> float:
        count, rest = divmod(self.units, blocks.size)
        fit = min(math.sqrt(_CACHE / 2 * count / max(self.largest, 1)), 1)
        is_cut_again = (
            fit < 0.25 and not self.sums and self.largest_shared < self.largest / count / 64
        )
        is_cut_again &= not self.has_state
        fit = 0.8 if is_cut_again else fit
        gain = self.saved * _PER_FAR_BYTE * (fit if self.saved > 0 else 1)
        gain += (
            (self.largest >= _CACHE / 4 or self.nests > 4 * self.heavy)
            * min((self.nests - 1) * _PER_MEETING, self.work / 2)
            * (cores > 1)
        )
        is_near = self.largest_shared <= 2 * _CACHE
        gain -= (
            self.shared * _PER_NEAR_BYTE * (max(count - cores, 0) if is_near else 2 * (count - 1))
        )
        gain -= count * (2 * self.partial * _PER_NEAR_BYTE + self.nests * _PER_NEST + self.narrow)
        passes = blocks.lanes if self.sums <= _CACHE else blocks.lanes + 2 * count
        gain -= passes * self.sums * _PER_FAR_BYTE
        if blocks.lanes > 1 or not is_cut_again:
            gain -= self.work * (-(-blocks.lanes // cores) * cores / blocks.lanes - 1)
        return gain * (0.8 if rest else 1)  # A last block of another size doubles the code.


def _best_blocks(split: Split, stage: Stage, cores: int) -> tuple[float, Blocks | None]:
    costs = _Costs(split, stage)
    if (units := costs.units) < 2 or not stage.exits:
        return 0, None
    sizes = {units // n for n in _divisors(units)[1:]}
    if costs.largest > 16 * _CACHE:
        sizes |= {units // (cores << k) for k in range(1, 12)} - {0}
    if is_needed := bool(_too_large(stage)):
        most_bytes = max(_MOST_BLOCK_BYTES, costs.largest_shared)
        sizes = {n for n in sizes if costs.largest * n <= most_bytes * units} or {1}
    options = []
    for size in sorted(sizes):
        most = max(cores, _MOST_PARTIAL_BYTES // max(costs.sums, 1))
        for lanes in {1, max(n for n in _divisors(units // size) if n <= most) if cores > 1 else 1}:
            options.append((costs.gain(blocks := Blocks(units, size, lanes), cores), blocks))
    gain, best = max(options)
    return (gain, best) if is_needed or gain > _WORTH_IT / 4 else (0, None)


def _divisors(n: int) -> list[int]:
    small = [k for k in range(1, math.isqrt(n) + 1) if n % k == 0]
    return sorted({*small, *(n // k for k in small)})
