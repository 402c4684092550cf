"""The `if` statements of a loop that its counter decides, such as `if step % 100 == 0`.

What such a statement does (take a snapshot, say) may keep the loop from being rolled. The
segments of iterations between those that do it can be rolled all the same.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from zymase import tracing
from zymase.errors import TraceError
from zymase.frontend.control.iterables import Indexed
from zymase.frontend.rewrite.intrinsics import intrinsic

Test = Callable[[Any], Any]


class _Decided(tracing.TraceLocal):
    def __init__(self) -> None:
        self.tests: dict[Test, tuple[object, object]] = {}
        """For each that is the same all through the segment being rolled: an item, its outcome."""


@intrinsic
def scheduled(test: Test, item: object) -> Any:
    decided = _Decided.current().tests
    if test not in decided:
        return test(item)
    first_item, outcome = decided[test]
    if test(first_item) is not outcome:
        raise TraceError("it changes what its own conditions depend on")
    return outcome


def segment(tests: Sequence[Test], items: Indexed, start: int, count: int) -> int:
    """How many iterations from `start` on have the same outcomes. 0 if Python cannot tell."""
    outcomes = _outcomes(tests, items.item(start))
    if not all(type(outcome) is bool for outcome in outcomes):
        return 0
    ends = (i for i in range(start + 1, count) if _outcomes(tests, items.item(i)) != outcomes)
    return next(ends, count) - start


def _outcomes(tests: Sequence[Test], item: object) -> list[bool | None]:
    def outcome(test: Test) -> bool | None:
        try:
            found = test(item)
        except Exception:  # Python might never have reached this test.
            return None
        return found if type(found) is bool else None

    return list(map(outcome, tests)) if type(item) is int else [None]


@contextlib.contextmanager
def deciding(tests: Sequence[Test], item: object) -> Iterator[None]:
    """Within this, the tests come out as they do for `item`."""
    decided = _Decided.current()
    outer = decided.tests
    decided.tests = outer | {test: (item, test(item)) for test in tests}
    try:
        yield
    finally:
        decided.tests = outer
