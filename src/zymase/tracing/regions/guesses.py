"""Results whose dtype or shape depends on values, but is nearly always the same.

The first trace assumes the usual one, and checks that. If the check fails, the call is traced again
for the other, as for a branch in `forks`. In a region, the host must then say which one it is.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from zymase import hlo
from zymase.errors import TraceError, located, user_line
from zymase.hlo import Value
from zymase.tracing import host
from zymase.tracing.arrays.array import TracedArray
from zymase.tracing.arrays.mixed import TAGS
from zymase.tracing.arrays.scalars import as_count
from zymase.tracing.checks import only_if
from zymase.tracing.host import HostCalls, Level
from zymase.tracing.regions.forks import can_trap, decided, key_here
from zymase.tracing.retrace import Retrace, RolledLoops
from zymase.tracing.trace import active_trace, current_trace


def can_differ_in_type() -> bool:
    """All lanes must have one type, and so must all calls of an exported module."""
    return HostCalls.current().will_run and not current_trace().batched


class Guess:
    """One for the user's current line."""

    def __init__(self, problem: str, advice: str) -> None:
        self.place, self._message = (problem, user_line()), f"{problem}. {advice}"
        self.is_final = not can_differ_in_type()
        self.has_failed = not self.is_final and self.place in HostCalls.current().knowledge.levels

    def assume(self, holds: Value) -> None:
        if self.is_final:
            return
        plan, place, error = RolledLoops.current().plan, self.place, TraceError(self._message)
        with only_if(~holds) as failed:
            hlo.check(failed, lambda: Retrace(plan, copy.copy(error), guessed=place))

    def settle(self, tests: Sequence[Value], changes_each_step: bool = False) -> int:
        """Which of these holds. The last is the usual one."""
        last = len(tests) - 1
        if not last:
            return last
        if can_trap():
            keys = (key_here(f"type {position}") for position in range(last))
            pairs = enumerate(zip(keys, tests, strict=False))
            return next((i for i, (key, holds) in pairs if key and decided(key, holds)), last)
        if not self.has_failed:
            self.assume(tests[last])
            return last
        if changes_each_step:  # Tracing the loop's first step apart may help.
            raise located(TraceError(self._message))
        which = hlo.constant(last)
        for position, holds in enumerate(tests[:last]):
            which = hlo.select(holds, position, which)
        found: int = host.call(
            int,
            [as_count(which)],
            name="the choice of a type",
            level=Level.DISCRETE,
            is_pure=True,
            why=self._message,
        )
        return found


class Assumption(NamedTuple):
    """What an array's type rests on. It is checked only where code uses the array as it stands.

    Without `classes`, the shape is right if `tag` is true. With them, the tag says which the array
    really has, as for a `MixedScalar`, and the array holds those values in the last one's dtype.
    """

    guesses: Sequence[Guess]
    tag: TracedArray
    classes: tuple[type, ...] = ()

    def has_class(self, cls: type) -> Value:
        return hlo.eq(self.tag._read(), TAGS[cls])

    def check(self) -> None:
        trace = active_trace()
        if trace is not None and trace.is_within(self.tag._buffer.trace):
            for guess in self.guesses:
                guess.assume(self.has_class(self.classes[-1]) if self.classes else self.tag._read())


def unchecked(x: Any) -> TracedArray:
    """The same array, without its assumption."""
    return TracedArray(x._buffer, x._layout, x._dtype, x._views, x._known, x._writeable)


def classes_assumed(x: object) -> tuple[type, ...]:
    """The classes that the elements of `x` may have, if that is in doubt."""
    return x._assumption.classes if type(x) is TracedArray and x._assumption else ()
