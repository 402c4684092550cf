"""Which of the lists that traced code makes must have a traced length.

A real list cannot change its length in a region, and cannot be swapped for a stand-in once code
holds it. So rewritten code reports where it makes each list. If a region then resizes one, the
function is traced again, and that place makes a `TracedList` (`frontend/control/lists.py`).
"""

from zymase.tracing.host import HostCalls
from zymase.tracing.host.knowledge import Stack
from zymase.tracing.retrace import RolledLoops
from zymase.tracing.sizes.symbols import Sizes
from zymase.tracing.trace import TraceLocal


class Lists(TraceLocal):
    def __init__(self) -> None:
        self.places: dict[int, Stack] = {}
        """By the id of each list."""
        self.are_traced = False
        """Whether the trace has made a `TracedList`."""
        self.steps: list[int | None] = []
        """For each loop that is being traced, the most steps that it takes."""
        self.reserved: dict[Stack, dict[Stack, int]] = {}
        """For each place, the room that each line of code needs in its lists."""
        self.fresh: object = None
        """The latest list or dict that was written out in a call of `append`."""


def trace_again_with_length(items: object) -> None:
    """Does nothing if that cannot help, or if unrolling a short loop will do."""
    calls, place = HostCalls.current(), Lists.current().places.get(id(items))
    knowledge = calls.knowledge
    is_needed = Sizes.current().merges_shapes or not RolledLoops.current().open
    is_possible = calls.will_run and not knowledge.plain_lists and type(items) is list
    if is_needed and is_possible and place is not None and place not in knowledge.growing:
        calls.retrace(knowledge.replace(growing={**knowledge.growing, place: None}))
