"""Checks that the sides of a workload agree, then times them in turns."""

import gc
import importlib.util
import statistics
import time
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

OURS = "zymase"
HAS_TORCH = importlib.util.find_spec("torch") is not None
HAS_NUMBA = importlib.util.find_spec("numba") is not None
_CALLS_PER_TURN = 3
_MIN_TURNS = 3
_TOLERANCE = 5e-3  # Of an array's largest element. A near tie in a relu or a pool can flip.
_T = TypeVar("_T")


class NoSuchRow(LookupError):
    pass


class Options(NamedTuple):
    """What the command line asks of a suite."""

    seconds: float = 3
    """The time to spend on each workload."""
    device: str = "cpu"
    plots: Path | None = None
    only: Sequence[str] = ()
    """In lower case. Each picks the row of that name, or else all whose names contain it."""
    without: Sequence[str] = ()
    """The sides to leave out, in lower case and with hyphens for spaces."""

    def chosen(self, rows: Sequence[_T], name_of: Callable[[_T], str] = itemgetter(0)) -> list[_T]:
        names = [name_of(row).lower() for row in rows]
        picked = set() if self.only else set(names)
        for word in self.only:
            matches = {word} if word in names else {name for name in names if word in name}
            if not matches:
                raise NoSuchRow(f"no row is named {word}; choose from: {'; '.join(names)}")
            picked |= matches
        return [row for row, name in zip(rows, names, strict=True) if name in picked]

    def wants(self, side: str) -> bool:
        return side.lower().replace(" ", "-") not in self.without


class Side(NamedTuple):
    """One library's way to do the work. Of several sides with one name, the fastest counts."""

    name: str
    run: Callable[[], object]
    """Does the work once, and waits for it."""
    outcome: Callable[[], Sequence[np.ndarray]]
    """What the first `run` computed."""
    memory: Callable[[], object] | None = None
    """The program's bytes, with the fields of zymase's `Memory`."""


class Workload(NamedTuple):
    name: str
    sides: Callable[[str], list[Side]]
    """Given the device. Ours comes first."""


def side_of(name: str, call: Callable[[], _T], read: Callable[[_T], Sequence[np.ndarray]]) -> Side:
    """A side whose outcome is `read` from what `call` returns. That must have waited for it."""
    last = []

    def run():
        last[:] = [call()]

    return Side(name, run, lambda: read(last[0]))


def check_agreement(
    sides: Sequence[Side], tolerance: float = _TOLERANCE, by_norm: bool = False
) -> dict[str, float]:
    """Run each side once, and raise unless all give the first one's outcome.

    The tolerance is a share of an array's largest element, or `by_norm` of its Euclidean norm.
    Returns each library's seconds for that first call.
    """
    first_calls = []
    for side in sides:
        gc.collect()  # Or the other libraries' garbage would pause whichever side comes next.
        first_calls.append(_seconds(side))
    expected = sides[0].outcome()
    for side in sides[1:]:
        for ours, theirs in zip(expected, side.outcome(), strict=True):
            size = np.abs(np.nan_to_num(theirs)).max()
            if by_norm:
                size = np.linalg.norm(np.nan_to_num(theirs))
                ours, theirs = np.linalg.norm(ours - theirs), 0 * size
            np.testing.assert_allclose(
                ours,
                theirs,
                rtol=0,
                atol=tolerance * size,
                equal_nan=False,
                err_msg=f"{sides[0].name} and {side.name} disagree",
                strict=True,
            )
    return _best_by_name(sides, first_calls)


def median_seconds(sides: Sequence[Side], seconds: float) -> dict[str, float]:
    """Each library's median time for a call, over turns that take about `seconds` in all."""
    times = [[] for _ in sides]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < _MIN_TURNS * _CALLS_PER_TURN or time.perf_counter() < deadline:
        for side, own in zip(sides, times, strict=True):
            side.run()  # Untimed: the last side's threads still spin, and its data fill the cache.
            own += [_seconds(side) for _ in range(_CALLS_PER_TURN)]
    return _best_by_name(sides, [statistics.median(own) for own in times])


def peak_bytes(side: Side) -> int:
    sizes = side.memory()
    return sizes.arguments + sizes.results - sizes.in_place + sizes.temporary


def _seconds(side: Side) -> float:
    start = time.perf_counter()
    side.run()
    return time.perf_counter() - start


def _best_by_name(sides: Sequence[Side], figures: Sequence[float]) -> dict[str, float]:
    best: dict[str, float] = {}
    for side, figure in zip(sides, figures, strict=True):
        best[side.name] = min(figure, best.get(side.name, np.inf))
    return best
