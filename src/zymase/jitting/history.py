"""What differs between one trace of a function and the next."""

import reprlib
import weakref
import zlib
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from zymase import hlo
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.capture.call import Call
from zymase.jitting.capture.variable import Axes, can_vary
from zymase.jitting.program import Program
from zymase.objects import Absent, Key, Kind, Node, Scope, same_atom

Path = tuple[Key, ...]


class _Seen(NamedTuple):
    description: str
    number: Any = None
    shape: hlo.Shape | None = None


class History:
    def __init__(self) -> None:
        self._last: dict[Path, _Seen] = {}
        self._now: dict[Path, _Seen] = {}
        self._checksums: dict[Path, int] = {}
        self._changing: set[Path] = set()
        self._first_shapes: dict[Path, hlo.Shape] = {}
        self._varying: dict[Path, set[int]] = {}
        self._executables: weakref.WeakSet[object] = weakref.WeakSet()
        self.reason = "it has not been traced"
        self._cause: list[tuple[Path, _Seen, _Seen]] = []

    def compare(self, call: Call) -> list[Node]:
        """Note how `call` differs from the last one traced. Returns the leaves that change.

        A trace may call this for each of its attempts, and then calls `note_traced`.
        """
        now, reasons, changing = {}, [], []
        for node in call.graph.nodes:
            path = node.keys
            seen = now[path] = _Seen(
                _describe(node),
                node.obj if node.kind and not node.has_identity else None,
                node.obj.shape if isinstance(node.obj, np.ndarray | DeviceArray) else None,
            )
            before = self._last.get(path, seen)
            are_numbers = before.number is not None and seen.number is not None
            if are_numbers and not same_atom(before.number, seen.number):
                # One that was already free to change is the least likely cause.
                reasons.append((path in self._changing, node, before, seen))
                self._changing.add(path)
            elif before.description != seen.description:
                reasons.append((False, node, before, seen))
            elif path in self._checksums and self._checksums[path] != _checksum(node.obj):
                self._changing.add(path)
                reasons.append((False, node, _Seen("its earlier contents"), _Seen("new ones")))
            if node.kind and path in self._changing:
                changing.append(node)
        changes = [
            f"{call.name_of(node)} changed from {before.description} to {after.description}"
            for _, node, before, after in sorted(reasons, key=lambda reason: reason[0])
        ]
        fallback = "a setting or a captured object changed, or arguments alias in a new way"
        self.reason = "; ".join(changes[:3]) or (
            fallback if self._last else "it was the first call"
        )
        self._now = now
        causes = sorted(reasons, key=lambda reason: reason[0])
        self._cause = [(node.keys, before, after) for _, node, before, after in causes[:1]]
        return changing

    def variable_axes(
        self, call: Call, at_once: bool, named: Mapping[Node, Axes]
    ) -> dict[Node, Axes]:
        """The axes whose lengths have changed and the `named` ones, or `at_once` all of them."""
        found: dict[Node, Any] = {}
        for node in call.graph.leaves:
            if not (node.has_identity and can_vary(node.obj)):
                continue
            path, shape = node.keys, node.obj.shape
            first = self._first_shapes.setdefault(path, shape)
            if len(first) != len(shape):
                continue
            is_direct = at_once and len(path) == 2 and node in call.arguments
            axes = self._varying.setdefault(path, set())
            axes.update(n for n in range(len(shape)) if first[n] != shape[n] or is_direct)
            axes.update(named.get(node, ()))
            found[node] = {n: (first[n], shape[n]) for n in sorted(axes) if shape[n] > 1}
            found[node].update(named.get(node, {}))
        return found

    def advice(self, exact: Mapping[Hashable, str], dynamic: bool | None) -> str:
        """How to avoid traces for the latest reason. `exact` is as in `Knowledge`."""
        for path, before, after in self._cause:
            if after.number is not None:
                return "The code needs its value, as for a shape or a key. Keep it to a few values."
            if before.shape is not None and after.shape is not None and before.shape != after.shape:
                needs = [exact[path, n] for n in range(len(after.shape)) if (path, n) in exact]
                why = (
                    "Leave out dynamic=False, or"
                    if dynamic is False
                    else "Its lengths cannot vary, so"
                )
                why = f"{needs[0]} needs its exact length, so" if needs else why
                return f"{why} pad it to a few sizes."
            if before.description.startswith(("a list of", "a tuple of")):
                return "Pass an array in its place, whose length may vary."
        return "Keep that the same from call to call."

    def is_new(self, program: Program) -> bool:
        """Whether no earlier trace came to the same executable."""
        new = any(part not in self._executables for part in program.code)
        self._executables.update(program.code)
        return new

    def note_traced(self, arrays: Collection[Node]) -> None:
        """`arrays` are those whose contents the trace used."""
        self._last = self._now
        self._checksums = {node.keys: _checksum(node.obj) for node in arrays}


def _checksum(array: object) -> int:
    return zlib.crc32(array.tobytes()) if isinstance(array, np.ndarray) else 0


def _describe(node: Node) -> str:
    x = node.obj
    if node.kind in (Kind.FOREIGN, Kind.OTHER):
        return f"a {type(x).__name__}"
    if isinstance(x, np.ndarray | DeviceArray):
        text = str(hlo.TensorType(x.shape, x.dtype))
        if isinstance(x, DeviceArray):
            return f"{text} on {x._spec.place}"
        text += "" if x.flags.c_contiguous else f" with strides {x.strides}"
        return text + ("" if x.flags.writeable else " (read-only)")
    if isinstance(node.container, Scope):
        return str(getattr(x, "__qualname__", x.__name__))
    if node.container is not None:
        names = [key.name for key in node.children]
        is_sequence = isinstance(x, list | tuple)
        return f"a {type(x).__name__} of {len(names) if is_sequence else reprlib.repr(names)}"
    if x is Absent:
        return "unset"
    plain = x is None or isinstance(x, int | float | complex | str | bytes | np.generic | np.dtype)
    return reprlib.repr(x) if plain else f"a {type(x).__name__}"
