"""`if`, and the flags that stand for `return`, `break` and `continue`."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

from zymase import hlo, tracing
from zymase.errors import TraceError, located, user_line
from zymase.frontend.rewrite.exits import BREAK, CONTINUE, RETURNED
from zymase.frontend.rewrite.intrinsics import intrinsic
from zymase.objects import Absent, cell_value, cells_of
from zymase.tracing import Condition, Count, regions
from zymase.tracing.arrays.annotations import Mask


@intrinsic
def if_(condition: Condition, if_true: Callable[[], object], if_false: Callable[[], object]) -> Any:
    """`condition` is a result of `truth`."""
    if type(condition) is bool:
        return if_true() if condition else if_false()
    return regions.branch(
        condition, if_true, if_false, lambda side: _exit(if_true if side else if_false)
    )


@intrinsic
def not_(x: object) -> Any:
    condition = tracing.truth(x)
    return not condition if type(condition) is bool else condition ^ True


class _Arms:
    """Those of a long chain of `elif`s that some path takes. Python decides against the others."""

    _opaque_to_walks = True

    def __init__(self) -> None:
        self.possible: set[int] = set()


@intrinsic
def arms() -> _Arms:
    return _Arms()


@intrinsic
def pick(arms: _Arms, number: int) -> int:
    arms.possible.add(number)
    return number


@intrinsic
def is_undecided(arms: _Arms, arm: Count, number: int) -> Any:
    return number in arms.possible and arm == number


@intrinsic
def is_in_first_half(arms: _Arms, arm: Count, start: int, middle: int, stop: int) -> Any:
    if arms.possible.isdisjoint(range(start, middle)):
        return False
    return arms.possible.isdisjoint(range(middle, stop)) or arm < middle


def require(condition: Mask, error: Callable[[], Exception]) -> None:
    """Raise, now or when the function runs, unless `condition` holds."""
    if condition is False:
        raise located(error())
    if condition is not True:
        with hlo.at_line(user_line()):
            tracing.check(~tracing.value_of(condition), error)


def _exit(block: Callable[..., object]) -> str | None:
    """How a block that has just run surely left."""
    cells = cells_of(block) if type(block) is FunctionType else {}
    taken = [name for name, cell in cells.items() if cell_value(cell) is True]
    if RETURNED in taken:
        return "return"
    return "jump" if any(name.startswith((BREAK, CONTINUE)) for name in taken) else None


class Flags:
    """Some of the flags in a block's closure."""

    def __init__(self, names: Sequence[str], block: Callable[..., object]) -> None:
        self.names, self._block = names, block

    def any_set(self) -> Any:
        cells = cells_of(self._block)
        values = [cells[name].cell_contents for name in self.names]
        traced = [value for value in values if value is not False]
        return any(v is True for v in values) or (
            bool(traced) and functools.reduce(operator.or_, traced)
        )

    def assume(self, value: bool) -> None:
        """Replace traced flags by what they must be on this path, for Python to act on."""
        cells = cells_of(self._block)
        undecided = [cells[name] for name in self.names if cells[name].cell_contents is not False]
        for cell in undecided if not value or len(undecided) == 1 else ():
            cell.cell_contents = value

    def learn(self, refusal: str) -> bool:
        """Whether one of the traced flags is set. The trace then holds only while that is so."""
        key = regions.key_here("exit")
        if key is None:
            regions.leave_to_python(located(TraceError(refusal)))
        is_set = regions.decided(key, tracing.value_of(self.any_set()))
        self.assume(is_set)
        return is_set

    def unless_set(self, block: Callable[..., object], otherwise: object = None) -> Any:
        """The block's result, or `otherwise` without running it if a flag is set."""
        left = self.any_set()
        if type(left) is bool:
            return otherwise if left else block()

        def skipped() -> Any:
            self.assume(True)
            return otherwise

        def carried_on() -> Any:
            self.assume(False)
            return block()

        def exit_of(side: bool) -> str | None:
            if side:
                return "return" if tuple(self.names) == (RETURNED,) else "jump"
            return _exit(self._block)

        return regions.branch(left, skipped, carried_on, exit_of)


@intrinsic
def unless(names: Sequence[str], rest: Callable[[], object]) -> None:
    Flags(names, rest).unless_set(rest)


@intrinsic
def else_of_loop(names: Sequence[str], rest: Callable[[], object]) -> None:
    with jump_target():
        unless(names, rest)


@contextlib.contextmanager
def jump_target() -> Iterator[None]:
    """Jumps land at the end of this. There a variable that they left unset is unset for all."""
    provisional = regions.Variables.current().provisional
    count = len(provisional)
    yield
    while len(provisional) > count:
        provisional.pop().set(Absent)


@intrinsic
def will_be_set(variables: FunctionType) -> None:
    """Every way out of the next loop sets those in this closure, so paths may differ till then."""
    for cell in cells_of(variables).values() if tracing.active_trace() else ():
        if cell_value(cell) is Absent:
            cell.cell_contents = regions.DEAD


@intrinsic
def ends_with_return(variables: FunctionType) -> None:
    """Those in this closure, which also holds the function's flag, are not read after it is set."""
    cells = cells_of(variables)
    regions.Variables.current().return_flags |= dict.fromkeys(
        map(id, cells.values()), cells[RETURNED]
    )
