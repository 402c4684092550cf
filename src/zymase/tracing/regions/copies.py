"""Containers that are a different object on each path through a region.

After the region, one new copy stands for them all. That is right only as long as nobody can tell it
from the originals, so comparing it by identity, or changing it or them later, is an error.
"""

from __future__ import annotations

import sys
import traceback
import types
from collections import Counter
from collections.abc import Callable, Mapping

from zymase.errors import TraceError
from zymase.libraries import is_library_file
from zymase.objects import difference
from zymase.tracing.regions.environment import Environment, held_by
from zymase.tracing.regions.join import Aggregate
from zymase.tracing.trace import Caller, TraceLocal


class Copies(TraceLocal):
    def __init__(self) -> None:
        self.originals: dict[int, tuple[object, list[object]]] = {}
        """By id, each copy and the objects that it stands for, if something else may hold those."""
        self._checks: list[Callable[[], None]] = []

    def add(
        self, copies: Mapping[Aggregate, object], env: Environment, paths: int, where: str | None
    ) -> None:
        """Those of one merge of so many `paths`. With `where`, they are final and are watched."""
        outer = env.containers

        def originals(x: object) -> list[object]:
            return self.originals[id(x)][1] if id(x) in self.originals else [x]

        uses = Counter(
            key
            for aggregate in copies
            if len(aggregate.sources) == paths
            for key in {id(old) for x in aggregate.sources for old in (x, *originals(x))}
        )
        for aggregate, copy in copies.items():
            olds = {
                id(old): old
                for x in aggregate.sources
                for old in originals(x)
                if id(x) in outer or id(old) in outer or uses[id(old)] > 1
            }
            if olds:
                self.originals[id(copy)] = (copy, list(olds.values()))
            if olds and where:
                is_shared = any(uses[key] > 1 and key not in outer for key in olds)
                self._watch(aggregate, copy, list(olds.values()), is_shared, where)

    def _watch(
        self, aggregate: Aggregate, copy: object, olds: list[object], is_shared: bool, where: str
    ) -> None:
        container = aggregate.container
        is_seen = is_shared or len(olds) > 1 or id(olds[0]) in Caller.current().visible
        frames = [] if is_seen else _users_frames()
        snapshots = [(obj, container.items(obj)) for obj in (copy, *olds)]
        message = (
            f"`{aggregate.name}` is a different object on each path through {where}\n"
            "One of them is changed afterwards. Change it inside the branch or loop instead."
        )

        def check() -> None:
            if any(any(difference(items, container.items(obj))) for obj, items in snapshots):
                # Mostly the copy has replaced a lone object, unless a function kept both.
                ended = set(frames).difference(_users_frames())
                if is_seen or any({id(copy), id(olds[0])} <= held_by([f]) for f in ended):
                    raise TraceError(message)

        self._checks.append(check)

    def refuse_changes(self) -> None:
        """Once the traced function has returned."""
        for check in self._checks:
            check()


def _users_frames() -> list[types.FrameType]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [frame for frame in frames if not is_library_file(frame.f_code.co_filename)]
