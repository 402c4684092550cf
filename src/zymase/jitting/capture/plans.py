"""The plans under which a call is traced, from the most general to the most cautious."""

import dataclasses
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Literal

from zymase import frontend, hlo
from zymase.errors import Error, SourceLine, TraceError, UnsupportedError
from zymase.jitting.capture.call import Call
from zymase.jitting.capture.overlap import Group
from zymase.jitting.capture.variable import Axes
from zymase.objects import Key, Kind, Node, Reads
from zymase.tracing.host import HostCalls, Knowledge, is_the_programs_own
from zymase.tracing.regions import LastResort
from zymase.tracing.sizes import Sizes, with_exact
from zymase.tracing.sizes.lists import Lists

Numbers = Literal["traced", "on host", "fixed"]
_ABOUT_SIZES = ("exact", "capacities", "growing", "plain_lists", "merges_shapes")


@dataclasses.dataclass(frozen=True)
class Plan:
    numbers: Numbers = "traced"
    """What becomes of the NumPy scalars that were passed. Unless they are "fixed", the numbers and
    captured arrays that have changed between calls are left free too."""
    unrolled: frozenset[SourceLine] = frozenset()
    """Loops that must run in Python, because later code needs the values that they compute."""
    groups: tuple[Group, ...] = ()
    """The arguments that share memory with a written one."""
    converted: frozenset[types.FunctionType] = frozenset()
    """Functions that must be converted although no rewritten code calls them."""
    host: Knowledge = dataclasses.field(default_factory=Knowledge)
    reads: Reads = dataclasses.field(default_factory=Reads)
    has_buckets: bool = True
    ends_in_error: bool = False
    """Whether an error ends the program, so that the effects before it happen."""


class Planner:
    """Leaves free all that changes. If the code needs a real value, the next plan leaves less free.

    Without `find_changing` the trace serves no later call, and only the arguments are free.
    """

    def __init__(self, first: Plan, find_changing: Callable[[Call], Iterable[Node]] | None) -> None:
        self.first, self._find_changing = first, find_changing
        self.will_run = find_changing is not None
        self.host_calls = HostCalls()
        """Those of the latest attempt."""
        self.package_calls = frontend.PackageCalls()
        self.last_resort = LastResort()
        self.sizes, self.lists = Sizes(), Lists()
        self.bucket: Callable[[Hashable, int], int] | None = None
        """See `Sizes.bucket`. It is None once variable axes have led to an error."""
        self.variable_axes: Callable[[Call], Mapping[Node, Axes]] = lambda call: {}
        self._least = first.host
        """What every plan from here on knows."""
        self._compared: Reads | None = None
        self._changing: set[tuple[Key, ...]] = set()
        self._cautious: list[Numbers] = []

    def changing(self, call: Call, plan: Plan) -> set[int]:
        """The indices of the leaves that this plan leaves free because they have changed."""
        if plan.reads is not self._compared and self._find_changing:
            self._compared, self._cautious = plan.reads, []
            self._changing = {node.keys for node in self._find_changing(call)}
            if any(node.kind is Kind.SCALAR for node in call.arguments):
                self._cautious.append("on host")
            if self._changing or self._cautious:
                self._cautious.append("fixed")
            if plan.numbers in self._cautious:
                del self._cautious[: self._cautious.index(plan.numbers) + 1]
            self._cautious *= plan.numbers != "fixed"
        if plan.numbers == "fixed" or not self._changing:
            return set()
        return {leaf.index for leaf in call.graph.leaves if leaf.keys in self._changing}

    def fall_back(self, plan: Plan, error: Exception) -> Plan:
        calls = self.host_calls
        if functions := frontend.functions_to_blame(error) - plan.converted:
            return dataclasses.replace(plan, converted=plan.converted | functions)
        if self.sizes.bucketed:
            self.bucket, self.variable_axes = None, lambda call: {}
            return dataclasses.replace(plan, has_buckets=False)
        may_merge = self._may_merge_shapes(plan.host, error)
        if self.lists.are_traced and not (may_merge or isinstance(error, MemoryError)):
            self._least = self._least.replace(plain_lists=True)
            return dataclasses.replace(plan, host=plan.host.replace(plain_lists=True))
        if self._cautious:
            numbers = self._cautious.pop(0)
            return Plan(numbers, self.first.unrolled, (), plan.converted, plan.host, plan.reads)
        if not self.will_run:
            return plan
        if self.package_calls.needs_derivative and (freer := self._with_less_assumed(plan, error)):
            return freer
        knowledge = self.package_calls.on_host(plan.host, error)
        if knowledge == plan.host == calls.knowledge:
            knowledge = frontend.without_libraries(calls, error)
        if knowledge != plan.host:
            return Plan(unrolled=self.first.unrolled, host=knowledge)
        # What follows a trap is traced without the trap's path, which may be the error's cause.
        may_help = not calls.has_traps and not isinstance(error, UnsupportedError)
        if may_help and (knowledge := calls.more_cautious()) != plan.host:
            return dataclasses.replace(plan, host=knowledge)
        if freer := self._with_less_assumed(plan, error):
            return freer
        is_unsure = calls.has_traps or calls.has_guesses
        must_run = is_unsure or (calls.has_effects and not isinstance(error, Error))
        return dataclasses.replace(plan, ends_in_error=True) if must_run else plan

    def _with_less_assumed(self, plan: Plan, error: Exception) -> Plan | None:
        """With other sizes, or else with a decision left to Python."""
        if (knowledge := self._with_other_sizes(plan.host, error)) != plan.host:
            self._least = self._least.replace(**{n: getattr(knowledge, n) for n in _ABOUT_SIZES})
        elif (knowledge := self.last_resort.conceding(self._least, error)) != self._least:
            self._least = knowledge  # Caution so far was for this error.
        else:
            return None
        self._compared = None
        return Plan("traced", self.first.unrolled, (), plan.converted, knowledge, plan.reads)

    def _may_merge_shapes(self, knowledge: Knowledge, error: Exception) -> bool:
        is_new = self.sizes.has_differing_shapes and not knowledge.merges_shapes
        return self.will_run and is_new and isinstance(error, TraceError)

    def _with_other_sizes(self, knowledge: Knowledge, error: Exception) -> Knowledge:
        """Let lengths vary if fixed ones differ, and fix them if they may be at fault."""
        if self._may_merge_shapes(knowledge, error):
            return knowledge.replace(merges_shapes=True)
        if isinstance(error, UnsupportedError | MemoryError) or is_the_programs_own(error):
            return knowledge
        return with_exact(knowledge, hlo.NeedsExactSize(*self.sizes.lasting))
