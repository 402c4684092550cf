"""Runs random programs through the code generator, and compares them with NumPy."""

import random
from typing import NamedTuple

import numpy as np

from support import processors
from support.programs.kernels import Case, draw_case
from support.quick_code import quick_xla
from zymase import hlo, runtime
from zymase.jitting.program import Program

TOGETHER = 4
"""So many seeds in a row share their settings, and one module."""


class Settings(NamedTuple):
    cores: int
    thresholds: list
    uses_xla: bool
    is_on_host: bool
    donates: bool


def settings_of(seed):
    draws = random.Random(f"settings {seed // TOGETHER}")
    names = [name for name in processors.LOW_THRESHOLDS if draws.random() < 0.4]
    cores = draws.choice([2, 3, 8] if "threads" in names else [1, 1, 2])
    uses_xla = seed // TOGETHER % 32 in (7, 8) and seed % 256 < 128
    return Settings(cores, names, uses_xla, *(draws.random() < p for p in (0.98, 0.6)))


def joined(cases):
    def body(*args):
        rest = iter(args)
        calls = [(case.function.body, [next(rest) for _ in case.arrays]) for case in cases]
        return [y for call in calls for y in hlo.inline(*call)]

    if len(cases) == 1:
        return cases[0]
    arrays = [x for case in cases for x in case.arrays]
    function = hlo.build(body, [t for case in cases for t in case.function.arg_types])
    return Case(function, arrays, [y for case in cases for y in case.expected])


def donations(function):
    """Each argument goes to the first free result of its type."""
    free, donated = dict(enumerate(function.result_types)), {}
    for i, tensor in enumerate(function.arg_types):
        if found := [j for j, other in free.items() if other == tensor]:
            donated[i] = found[0]
            del free[found[0]]
    return donated


def call(program, arrays):
    """The results, the failure, and the arguments as they are afterwards."""
    if program.is_direct:
        (results,) = program.start(args := [x.copy() for x in arrays])
        return results, program.failure(results) if program.can_fail else None, args
    device = runtime.find_device(None)
    results, failure = program.run([runtime.upload(x.copy(), device) for x in arrays])
    return [*map(runtime.download, results)], failure, arrays


def check(case, is_on_host=True, donates=False, call=call):
    donated = donations(case.function) if donates else {}
    program = Program(
        case.function, runtime.find_device(None), donated=donated, is_on_host=is_on_host
    )
    results, failure, args = call(program, case.arrays)
    if isinstance(case.expected, Exception):
        assert repr(failure) == repr(case.expected)
        kept = args if program.is_direct else [results[j] for j in donated.values()]
        olds = case.arrays if program.is_direct else [case.arrays[i] for i in donated]
        assert all(map(np.array_equal, kept, olds)), "a failed call changed an argument"
        return
    assert failure is None, failure
    for i, pair in enumerate(zip(results, case.expected, strict=True)):
        assert np.array_equal(*pair), f"result {i} is\n{pair[0]}\nand not\n{pair[1]}"
    for i, pair in enumerate(zip(args, case.arrays, strict=True)):
        assert i in donated or np.array_equal(*pair), f"argument {i} has changed"


def _failures(cases, settings, width, call):
    try:
        with (
            quick_xla(),
            processors.generating(width, settings.cores),
            processors.low_thresholds(*settings.thresholds),
        ):
            check(joined([*cases.values()]), settings.is_on_host, settings.donates, call)
    except Exception as error:
        parts = [{seed: case} for seed, case in cases.items() if len(cases) > 1]
        alone = [x for part in parts for x in _failures(part, settings, width, call)]
        return alone or [([*cases], width, error)]
    return []


def campaign(seeds, widths=processors.WIDTHS, most_ops=4, call=call):
    """Gives the seeds, the width and the error of each failure."""
    groups = {}
    for seed in seeds:
        groups.setdefault(seed // TOGETHER, []).append(seed)
    for group in groups.values():
        settings = settings_of(group[0])
        cases = {seed: draw_case(seed, settings.uses_xla, most_ops) for seed in group}
        failing = [seed for seed, case in cases.items() if isinstance(case.expected, Exception)]
        modules = [*({seed: cases.pop(seed)} for seed in failing), cases]
        for module in filter(None, modules):
            for width in widths:
                yield from _failures(module, settings, width, call)
