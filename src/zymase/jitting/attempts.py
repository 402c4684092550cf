"""The attempts at one call whose run has stopped, because its trace assumed too much."""

import itertools

from zymase.errors import SourceLine, TraceError, located
from zymase.jitting.specialization import Specialization
from zymase.tracing import Retrace
from zymase.tracing.host import Journal, Knowledge, Level
from zymase.tracing.host.knowledge import Key
from zymase.tracing.host.results import Expectation

_MOST_TRAPS = 100


class Attempts:
    """Each must gain knowledge, or the call fails. So they end."""

    def __init__(self, unrolled: frozenset[SourceLine]) -> None:
        self.unrolled, self.knowledge, self.is_served = unrolled, Knowledge(), False
        self.journal: Journal | None = None
        self.reason = ""
        self.avoided: Retrace | None = None
        """A failure for which Python decides a loop. That holds for this call alone."""
        self._traps: list[tuple[Key, Expectation]] = []
        self._seen: dict[Key, Expectation] = {}
        self._tried: set[Specialization] = set()
        self._again: Specialization | None = None

    def learn(self, stop: Retrace, stopped: Specialization) -> None:
        """Raises if there is nothing new."""
        self.journal, self.knowledge = stop.journal or self.journal, stopped.knowledge
        learned, self._again = stop.learned, None
        self._tried.add(stopped)
        if "is_served" in learned:
            self.is_served, self._again = True, stopped
            return
        if "conceded" in learned:
            self.knowledge = self.knowledge.conceding(learned["conceded"], stop.error)
            self.avoided, self.reason = self.avoided or stop, "Python had to handle an error"
            self._traps.clear()
            return
        if "capacities" in learned:
            capacities = {**self.knowledge.capacities, **learned["capacities"]}
            if capacities == self.knowledge.capacities:
                raise stop.error
            self.knowledge = self.knowledge.replace(capacities=capacities)
            self.reason = "an array, a list or a recursion outgrew the room that it had"
            self._traps.clear()
            return
        if "guessed" in learned:
            self.knowledge = self.knowledge.needing([learned["guessed"]], Level.DISCRETE)
            self.reason = "a result did not have the type that was guessed"
            self._traps.clear()
            return
        if "seen" in learned and (trap := (learned["key"], learned["seen"])) not in self._traps:
            self._traps.append(trap)
            earlier = {key: seen for key, seen in self._traps if key != trap[0]}  # Facts too.
            self._seen = _passed(stopped, trap[0]) | earlier | {trap[0]: trap[1]}
            self.knowledge = self.knowledge.having_seen(self._seen)
            self.reason = learned.get("reason", "a host call gave a new kind of result")
            if len(self._traps) > _MOST_TRAPS:
                problem = (
                    f"this call took over {_MOST_TRAPS} traces, the last because {self.reason}"
                )
                advice = "Do that outside, or give a host call's type with zymase.callback."
                raise located(
                    TraceError(f"{problem}. {advice}"), getattr(stop.error, "source_line", None)
                )
            return
        if "seen" in learned:  # It takes turns between two kinds, which only Python's loop can do.
            if not isinstance(blamed := learned["polymorphic"](stop.error), Retrace):
                raise blamed
            learned = blamed.learned
        self.unrolled |= learned["unrolled"]
        self.reason = "a rolled loop could not do what Python does"
        self._traps.clear()

    def may_try(self, known: Specialization) -> bool:
        """Whether a trace that we have already agrees with what the last run has shown."""
        if self._again is not None or not self._traps:
            return known is self._again
        *_, last = self._seen
        agrees = all(known.assumed.get(key, seen) == seen for key, seen in self._seen.items())
        return known not in self._tried and last in known.assumed and agrees

    def failure(self, error: Exception) -> BaseException:
        return self.journal.unwound(error) if self.journal else error


def _passed(stopped: Specialization, trap: Key) -> dict[Key, Expectation]:
    """What the trace had assumed of the host calls before the trap."""
    before = itertools.takewhile(lambda item: item[0][::2] != trap[::2], stopped.assumed.items())
    return {key: expected for key, expected in before if expected}
