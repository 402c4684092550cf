"""Chooses among the programs of a function whose arguments change their sizes.

A *bucket* is a program that takes any lengths up to its capacities. More buckets waste less work on
padding, and take longer to compile. A call uses the smallest that holds it, unless that wastes so
much that a new one is better. Lengths that keep coming back get a program without padding.
"""

import contextlib
import math
from collections import Counter, deque
from collections.abc import Hashable, Sequence
from contextvars import ContextVar

from zymase import hlo

_SMALLEST = 16
_NEGLIGIBLE, _COSTLY = 1e5, 1e6
"""Nanoseconds for a call. Below the first, padding costs less than the call itself."""
_STEPS = 5
"""Of a costly function's buckets, between 0 and the longest length so far."""
_SLACK = 0.5
"""The padding that is never worth a new bucket, as a share of the mean call."""
_RECENT, _STEADY, _FREQUENT, _MOST_COUNTED = 32, 12, 200, 4096

are_off: ContextVar[bool] = ContextVar("zymase.exact_shapes", default=False)


def exact_shapes(is_wanted: bool = True) -> contextlib.AbstractContextManager[None]:
    """Inside, no call is padded. So its bits do not depend on the calls before it."""
    return hlo.scoped(are_off, is_wanted or are_off.get())


class Buckets:
    def __init__(self) -> None:
        self.nanoseconds = 0.0
        """The estimate for the program that was compiled last."""
        self._longest: dict[Hashable, int] = {}
        self._volume = self._calls = 0
        self._recent: deque[tuple[int, ...]] = deque(maxlen=_RECENT)
        self._counts: Counter[tuple[int, ...]] = Counter()

    def capacity(self, origin: Hashable, length: int) -> int:
        """For the variable axis that has this origin: an argument, or a line that makes arrays."""
        power = 1 << (length - 1).bit_length()
        self._longest[origin] = top = max(self._longest.get(origin, 0), power)
        if not _COSTLY <= self.nanoseconds < math.inf:
            return max(power, _SMALLEST)
        steps = (-(-top * n // _STEPS) for n in range(1, _STEPS + 1))
        return min(next(step for step in steps if step >= length), 4 * power)

    def is_steady(self, lengths: tuple[int, ...]) -> bool:
        """Count a call. Whether its lengths deserve a program of their own."""
        self._volume, self._calls = self._volume + math.prod(lengths), self._calls + 1
        if len(self._counts) > _MOST_COUNTED:
            self._counts.clear()
        self._recent.append(lengths)
        self._counts[lengths] += 1
        return self._counts[lengths] >= _FREQUENT or self._recent.count(lengths) >= _STEADY

    def suits(self, axes: Sequence[hlo.Symbol], nanoseconds: float, lengths: Sequence[int]) -> bool:
        """Whether a bucket with these axes is good enough for a call that it holds."""
        if nanoseconds < _NEGLIGIBLE:
            return True
        own = math.prod(self.capacity(x.origins[0], n) for x, n in zip(axes, lengths, strict=True))
        return math.prod(x.high for x in axes) <= own + _SLACK * self._volume / max(self._calls, 1)
