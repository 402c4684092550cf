"""Races the kernels against NumPy, Numba and JAX, with NumPy arrays in and out."""

import copy
import functools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator

import jax
import numpy as np

import zymase as zy
from benchmarks import tables
from benchmarks.kernels import KERNELS, Kernel, in_jax
from benchmarks.kernels.registry import arrays_of
from benchmarks.race import HAS_NUMBA, OURS, Options

PEERS = NUMPY, NUMBA, PARALLEL, JAX = "NumPy", "Numba", "Numba parallel", "JAX"

_MIN_TURNS = 3
_SETTLING_SECONDS = 0.12
"""After a call that uses them, the threads of NumPy's BLAS spin for about this long."""
_FAR_BEHIND = 4
"""A peer that takes this many times as long as the fastest peer gets only its first turn."""


def suite(options: Options) -> None:
    kernels = options.chosen(KERNELS, lambda kernel: kernel.name)
    peers = [x for x in PEERS if options.wants(x) and (HAS_NUMBA or x not in (NUMBA, PARALLEL))]
    columns = {peer: [peer] for peer in peers}
    first_calls = []

    def rows() -> Iterator[tables.Row]:
        for kernel in kernels:
            first, seconds = race(kernel, options)
            first_calls.append((kernel.name, first))
            yield kernel.label, seconds

    with jax.default_device(jax.devices(options.device)[0]):
        (warm_up,) = (kernel for kernel in KERNELS if kernel.name == "add")
        # A library pays for its start only once. Other types keep it from reusing the result.
        checked_sides(warm_up, (np.ones(3, np.float32),) * 2, options)
        groups = {"Scalar loops": [kernel.label for kernel in kernels if kernel.is_scalar]}
        with_fastest = columns | {"the fastest": peers}
        seen = tables.print_ratios("Kernel and its sizes", rows(), with_fastest, groups=groups)
    compilers = {peer: [peer] for peer in peers if peer in (NUMBA, JAX)}
    tables.print_ratios("First call", first_calls, compilers, "s")
    if options.plots and peers:
        bars = [
            (kernel.name, {OURS: s[OURS], "The fastest peer": tables.least(s, peers)})
            for kernel, (_, s) in zip(kernels, seen, strict=True)
        ]
        tables.plot([row for row in bars if all(row[1].values())], options.plots / "kernels.svg")


def race(kernel: Kernel, options: Options) -> tuple[dict[str, float], dict[str, float]]:
    """Each side's seconds for its first call, and its median. Raises unless all agree."""
    sides, first_calls, arguments = checked_sides(
        kernel, kernel.arguments(kernel.realistic), options
    )
    deadline = time.perf_counter() + options.seconds / 3  # There are many kernels.
    times = {name: [_turn(function, arguments)] for name, function in sides.items()}
    fastest = min((own[0] for name, own in times.items() if name != OURS), default=0)
    racing = [name for name in sides if name == OURS or times[name][0] < _FAR_BEHIND * fastest]
    while len(times[OURS]) < _MIN_TURNS or time.perf_counter() < deadline:
        for name in racing:
            times[name].append(_turn(sides[name], arguments))
    return first_calls, {name: statistics.median(own) for name, own in times.items()}


def _sides(kernel: Kernel, args: tuple, options: Options) -> dict[str, Callable]:
    sides = {NUMPY: kernel.function, OURS: zy.compile(kernel.function, device=options.device)}
    if HAS_NUMBA:
        from benchmarks.kernels import in_numba

        sides |= {NUMBA: in_numba.serial(kernel), PARALLEL: in_numba.parallel(kernel)}
    sides[JAX] = in_jax.compiled(kernel, args)
    return {name: f for name, f in sides.items() if f and options.wants(name)}


def checked_sides(
    kernel: Kernel, args: tuple, options: Options
) -> tuple[dict[str, Callable], dict[str, float], Callable[[], tuple]]:
    """The sides, the seconds of their first calls, and what gives the arguments for a call."""
    after = copy.deepcopy(args)
    results = arrays_of(kernel.function(*after))
    written = [new for new, old in zip(after, args, strict=True) if not np.array_equal(new, old)]
    arguments = functools.partial(copy.deepcopy if written else tuple, args)
    sides, first_calls = _sides(kernel, args, options), {}
    for name, function in sides.items():
        if name == NUMPY:
            continue
        own = arguments()
        with warnings.catch_warnings(action="ignore" if name in (NUMBA, PARALLEL) else None):
            start = time.perf_counter()
            found = arrays_of(function(*own))
            first_calls[name] = time.perf_counter() - start
        if name == JAX:  # It returns what the others write.
            is_right = _agrees(found, results + written)
        else:
            is_right = _agrees(found, results) and all(map(_is_close, own, after))
        if not is_right:
            raise AssertionError(f"{name} and NumPy disagree on {kernel.name}")
    return sides, first_calls, arguments


def _agrees(found: list[np.ndarray], expected: list[np.ndarray]) -> bool:
    return len(found) == len(expected) and all(map(_is_close, found, expected))


def _is_close(found: np.ndarray, wish: np.ndarray) -> bool:
    """Integers exactly, and floats to 1e-8 of the largest element, or to 1e-4 in float32."""
    found, wish = np.asarray(found), np.asarray(wish)
    if np.array_equal(found, wish):
        return True
    if found.shape != wish.shape or wish.dtype.kind not in "fc":
        return False
    tolerance = 1e-4 if wish.dtype == np.float32 else 1e-8
    return np.abs(found - wish).max() <= tolerance * np.abs(wish).max()


def _turn(function: Callable, arguments: Callable[[], tuple]) -> float:
    """Repeats a short call, and counts it once the last side's threads have gone to sleep."""
    times, deadline = [], time.perf_counter() + 1.5 * _SETTLING_SECONDS
    while not times or time.perf_counter() < deadline:
        times.append(_seconds(function, arguments()))
    return statistics.median(times[len(times) * 2 // 3 :])


def _seconds(function: Callable, args: tuple) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start
