"""Times the kernels of a program, and shares their time among the lines that they came from.

Our own kernels time themselves. XLA's profiler times the others, and knows a line by its label: the
name of an op's location in the module, which XLA keeps on the instructions that come from the op. A
kernel that fuses several is timed whole, and its time is shared by estimated work.
"""

from __future__ import annotations

import functools
import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from jaxlib import _profile_data, _profiler

from zymase.errors import SourceLine
from zymase.hlo import Array
from zymase.hlo.abi import HANDLER, Stretch

_COMPUTATION = re.compile(r"(?:ENTRY )?%?([\w.-]+) .*\{")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*)")
_CALLED = re.compile(r"(?:calls|to_apply|body|condition)=%?([\w.-]+)|computations=\{(.*?)\}")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "broadcast", "reshape"}
_WORK = dict.fromkeys(("divide", "sqrt", "rsqrt", "gather", "scatter"), 5)
_WORK |= dict.fromkeys(("exponential", "log", "tanh", "sine", "cosine", "power", "atan2"), 20)
_WORK |= dict.fromkeys(("dot", "convolution"), 200)
_CONTROL_FLOW = ("while", "call", "conditional")
_GUESSED_STEPS = 100
LONGEST_RECORDING = 1.0
"""In seconds, for a program with loops, where each step adds to the profiler's memory."""

Shares = dict[str | None, float]


class Span(NamedTuple):
    start: float
    end: float
    instruction: str


class Recording(NamedTuple):
    spans: list[Span]
    seconds: float
    """Of the whole call."""
    recorded: float


def record(call: Callable[[], object], has_loops: bool) -> Recording:
    """Make the call, and note when each instruction of its first program ran."""
    options = _profiler.ProfileOptions()
    options.python_tracer_level = 0
    session, stopped = _profiler.ProfilerSession(options), []

    def stop() -> None:
        stopped.append((time.perf_counter(), session.stop()))

    timer = threading.Timer(LONGEST_RECORDING if has_loops else threading.TIMEOUT_MAX, stop)
    timer.start()
    start = time.perf_counter()
    try:
        call()
        end = time.perf_counter()
    finally:
        timer.cancel()
        timer.join()
        if not stopped:
            stop()
    return Recording([*_spans(stopped[0][1])], end - start, min(stopped[0][0], end) - start)


def _spans(trace: bytes) -> Iterator[Span]:
    planes = _profile_data.ProfileData.from_serialized_xspace(trace).planes
    events = [event for plane in planes for line in plane.lines for event in line.events]
    events.sort(key=lambda event: event.start_ns)
    latest: dict[str, Span] = {}
    program = None
    for event in events:
        name, end = event.name.removeprefix("end: "), event.end_ns / 1e9
        if name != event.name:  # A kernel that other threads finish outlasts its own event.
            if name in latest:
                latest[name] = latest[name]._replace(end=max(end, latest[name].end))
        elif "hlo_op" in (stats := dict(event.stats)):
            program = stats.get("program_id") if program is None else program
            if stats.get("program_id") == program:  # A host call may run other programs.
                if name in latest:
                    yield latest[name]
                latest[name] = Span(event.start_ns / 1e9, end, stats["hlo_op"])
    yield from latest.values()


def seconds_by_label(spans: list[Span], text: str) -> Shares:
    """Kernels that run side by side share the time that passes, so that it counts only once."""
    program = _Program(text)
    changes = [(span.start, 1, i) for i, span in enumerate(spans)]
    changes += [(span.end, 2, i) for i, span in enumerate(spans)]
    running: dict[int, str] = {}
    own: dict[str, float] = defaultdict(float)
    before = 0.0
    for now, change, index in sorted(changes):
        names = [*running.values()]
        innermost = [name for name in names if not program.is_control_flow(name)] or names[-1:]
        for name in innermost:
            own[name] += (now - before) / len(innermost)
        if change == 1:
            running[index] = spans[index].instruction
        else:
            del running[index]
        before = now
    found: Shares = defaultdict(float)
    for name, seconds in own.items():
        if name in program.ours:
            continue
        work = program.work(name) or {program.nearest_label(name): 1}
        total = sum(work.values())
        for label, part in work.items():
            found[label] += seconds * part / total
    return found


def seconds_by_line(stretches: Sequence[Stretch], record: Array) -> list[tuple[SourceLine, float]]:
    """From what our own kernels recorded. A line may come many times."""
    totals, found = record.sum(0).tolist(), []
    own = {stretch.clock: totals[stretch.clock] for stretch in stretches}
    for stretch in stretches:
        if stretch.outer is not None:
            own[stretch.outer] -= totals[stretch.clock]
    for stretch in stretches:
        work = [(line, totals[place] * cycles) for place, line, cycles in stretch.work if line]
        scale = max(own[stretch.clock], 0) / 1e9 / (sum(cycles for _, cycles in work) or 1)
        found += [(line, cycles * scale) for line, cycles in work if cycles]
    return found


class _Instruction(NamedTuple):
    opcode: str
    size: int
    label: str | None
    operands: list[str]
    called: list[str]
    steps: int


def _parsed(result: str, opcode: str, rest: str) -> _Instruction:
    shapes = re.findall(r"\[([\d,]*)\]", result)
    size = max((math.prod(int(n) for n in shape.split(",") if n) for shape in shapes), default=1)
    label, steps = re.search(r'op_name="(line\d+)', rest), re.search(r'count":\{"n":"(\d+)', rest)
    called = re.findall(r"[\w.-]+", " ".join(map("".join, _CALLED.findall(rest))))
    return _Instruction(
        opcode,
        1 if opcode == "dynamic-update-slice" else size,
        label[1] if label else None,
        re.findall(r"%([\w.-]+)", rest.partition(")")[0]),
        called if opcode in ("fusion", *_CONTROL_FLOW) else [],
        int(steps[1]) if steps else _GUESSED_STEPS if opcode == "while" else 1,
    )


class _Program:
    """XLA's text of a program after its passes."""

    def __init__(self, text: str) -> None:
        self._instructions: dict[str, _Instruction] = {}
        self._computations: dict[str, list[str]] = {}
        self.ours: set[str] = set()
        members: list[str] = []
        for line in text.splitlines():
            if found := _INSTRUCTION.fullmatch(line):
                self._instructions[found[1]] = _parsed(found[2], found[3], found[4])
                members.append(found[1])
                self.ours.update([found[1]] * (f'"{HANDLER}"' in line))
            elif found := _COMPUTATION.fullmatch(line):
                members = self._computations[found[1]] = []
        self.work = functools.cache(self._work)

    def is_control_flow(self, name: str) -> bool:
        return name in self._instructions and self._instructions[name].opcode in _CONTROL_FLOW

    def _work(self, name: str) -> Shares:
        own = self._instructions.get(name)
        if own is None or own.opcode in _FREE:
            return {}
        if not own.called:
            return {own.label: _WORK.get(own.opcode, 1) * max(own.size, 1)} if own.label else {}
        found: Shares = defaultdict(float)
        for member in (each for inner in own.called for each in self._computations[inner]):
            for label, work in self.work(member).items():
                found[label] += work * max(own.steps, 1)
        return found

    def nearest_label(self, name: str) -> str | None:
        """For an instruction that XLA added, such as a copy: the label of what it reads."""
        names = [name]
        for each in names:
            if own := self._instructions.get(each):
                if own.label:
                    return own.label
                names += [operand for operand in own.operands if operand not in names]
        return None
