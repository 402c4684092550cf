"""The tables of patterns that depend on the target.

A pattern takes a source op, its inputs in the new function and the target. It emits a
replacement and returns the results, or returns None to leave the op to the next pattern.
A new file of patterns must be listed in `pipeline.PATTERN_FILES`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

from zymase.hlo import Body, Op, TensorType, Value
from zymase.hlo.abi import Processor
from zymase.hlo.rewrite import Patterns

Version = tuple[int, ...]
Chooser = Callable[[str, Mapping[str, Body], Sequence[TensorType]], str]
"""Given a description of an op, its forms and the types of their arguments, names the fastest."""

_WORTH_TIMING = 2**22


class Target(NamedTuple):
    platform: str
    jaxlib_version: Version
    precision: str | None = None
    mesh: tuple[int, ...] | None = None
    """The sizes of the mesh's axes, if XLA is to partition the module."""
    fastest: Chooser | None = None
    """Without it, shapes alone choose the forms."""
    processor: Processor | None = None
    """For one CPU, if we are to generate its code."""

    @property
    def is_one_cpu(self) -> bool:
        return self.platform == "cpu" and not self.mesh


TargetPattern = Callable[[Op, list[Value], Target], Sequence[Value] | None]


class TargetPatterns:
    def __init__(self, *, on_mesh: bool) -> None:
        self._on_mesh = on_mesh
        self._entries: list[tuple[tuple[str, ...], Callable[[Target], bool], TargetPattern]] = []

    def on(
        self,
        *kinds: str,
        platform: str | None = None,
        before: Version | None = None,
        on_mesh: bool = False,
    ) -> Callable[[TargetPattern], TargetPattern]:
        """Register a pattern: for one platform or all, for jaxlib `before` a version or all.

        A CPU's forms would keep XLA from partitioning, so a mesh gets only those marked `on_mesh`.
        """
        on_mesh = on_mesh or self._on_mesh or platform != "cpu"

        def applies(target: Target) -> bool:
            in_range = before is None or target.jaxlib_version < before
            return in_range and platform in (None, target.platform) and (on_mesh or not target.mesh)

        def register(pattern: TargetPattern) -> TargetPattern:
            self._entries.append((kinds, applies, pattern))
            return pattern

        return register

    def bind(self, target: Target, files: Sequence[ModuleType]) -> Patterns:
        """The patterns for `target`, in the order of their `files`, and from the top of each."""
        names, patterns = [file.__name__ for file in files], Patterns()
        for kinds, applies, f in sorted(self._entries, key=lambda e: names.index(e[2].__module__)):
            if applies(target):
                patterns.on(*kinds)(functools.partial(_apply, f, target))
        return patterns


def _apply(f: TargetPattern, target: Target, op: Op, inputs: list[Value]) -> Sequence[Value] | None:
    return f(op, inputs, target)


def emit_fastest(
    op: Op, inputs: Sequence[Value], target: Target, forms: Mapping[str, Body], products: int
) -> list[Value]:
    """Emit one of the op's forms: the first, unless the target times them."""
    name = next(iter(forms))
    if target.fastest and products >= _WORTH_TIMING:
        types = [x.type for x in inputs]
        description = repr((op.kind, sorted(op.attrs.items()), types, op.result.type))
        name = target.fastest(description, forms, types)
    return list(forms[name](*inputs))


FORMS = TargetPatterns(on_mesh=False)
"""Faster forms of ops, and library kernels for composites.

The composites and calls that a pattern emits are lowered in turn, with all that is in them. The
other ops that it emits are final, so it may emit an op of the kind that it replaces.
"""

WORKAROUNDS = TargetPatterns(on_mesh=True)
"""Ways round XLA's faults. They run last, once, when no composite or call is left."""

PARTITIONING = TargetPatterns(on_mesh=True)
"""Ways round the partitioner's faults. They run after the forms, and only for a mesh."""
