"""Recursion on a traced condition.

Both sides of such a branch are traced, so nothing ends the recursion while tracing. We trace it to
some depth, and put a trap in the place of the level below. A run that gets there asks for more.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Hashable, Iterator

from zymase import hlo
from zymase.errors import TraceError, located, offset_in, user_line
from zymase.tracing.host import HostCalls, Suspended
from zymase.tracing.host.knowledge import users_frames
from zymase.tracing.retrace import Retrace
from zymase.tracing.trace import TraceLocal

_FIRST_DEPTH = 4
MOST_DEPTH = 128
_MOST_CALLS = 2000
"""Each is traced and compiled."""


class _Levels(TraceLocal):
    def __init__(self) -> None:
        self.open: Counter[Hashable] = Counter()
        self.deepest: Counter[Hashable] = Counter()
        """How often the code has come to the last level, since it entered the first."""
        self.calls: Counter[Hashable] = Counter()


def is_recursion(key: Hashable) -> bool:
    """For a key of `Knowledge.capacities`."""
    return type(key) is tuple and key[0] is _Levels


@contextlib.contextmanager
def within_depth() -> Iterator[None]:
    """Round a traced branch. At the limit it ends the path instead."""
    levels, calls, frames = _Levels.current(), HostCalls.current(), users_frames()
    places = [(frame.f_code, offset_in(frame)) for frame in frames]
    if not places or not calls.will_run:
        yield
        return
    key = (_Levels, frames[0].f_code.co_filename, frames[0].f_lineno, offset_in(frames[0]))
    level, depth = places.count(places[0]) - 1, calls.knowledge.capacities.get(key, _FIRST_DEPTH)
    if not level:
        levels.deepest[key] = levels.calls[key] = 0
    levels.calls[key] += 1
    if levels.calls[key] > _MOST_CALLS:
        raise located(_too_large(f"over {_MOST_CALLS:,} calls"))
    if level >= depth and levels.open[key]:
        levels.deepest[key] += 1
        with hlo.at_line(user_line()):
            hlo.check(hlo.constant(True), functools.partial(_deeper, key, depth, levels.deepest))
        calls.emitted += 1
        raise Suspended("a recursion")
    levels.open[key] += 1
    try:
        yield
    finally:
        levels.open[key] -= 1


def _deeper(key: Hashable, depth: int, deepest: Counter[Hashable]) -> BaseException:
    """A recursion that branches doubles with each level, so it grows more slowly."""
    error = _too_large(f"over {MOST_DEPTH} levels")
    more = min(depth * 3 if deepest[key] < 2 else depth + 2, MOST_DEPTH)
    return Retrace(None, error, capacities={key: more})


def _too_large(what: str) -> TraceError:
    problem = f"a traced condition ends this recursion, and it takes {what}, which is the limit"
    return TraceError(f"{problem}. Write it as a `while` loop, with a list for its stack.")
