"""The driver that traces again."""

import dataclasses

import pytest

from zymase import TraceError
from zymase.tracing import Retrace, retrying


@dataclasses.dataclass(frozen=True)
class Plan:
    size: int = 0


def give_up(plan, error):
    return plan


def test_what_is_learned_gets_past_handlers_and_inner_drivers():
    sizes = []

    def outer(plan):
        def inner(_):
            sizes.append(plan.size)
            try:
                if plan.size < 2:
                    raise Retrace(plan, size=plan.size + 1)
            except Exception:
                return "swallowed"
            return "done"

        return retrying(inner, Plan(), give_up)

    assert retrying(outer, Plan(), give_up) == "done" and sizes == [0, 1, 2]


def test_attempts_that_learn_nothing_new_end():
    def attempt(plan):
        raise Retrace(plan, size=(plan.size + 1) % 3)

    with pytest.raises(TraceError, match="does not help"):
        retrying(attempt, Plan(), give_up)


@pytest.mark.parametrize(("reports_first", "expected"), [(False, "2"), (True, "0")])
def test_the_error_when_every_plan_fails(reports_first, expected):
    def attempt(plan):
        raise ValueError(plan)

    with pytest.raises(ValueError, match=expected) as caught:
        retrying(attempt, 0, lambda plan, _: min(plan + 1, 2), reports_first)
    assert caught.value.__context__ is None
