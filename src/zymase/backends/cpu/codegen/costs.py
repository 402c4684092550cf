"""Rough costs of expressions in processor cycles, and the axis along which to vectorise them."""

from __future__ import annotations

from collections.abc import Sequence

from zymase.backends.cpu.codegen import nodes
from zymase.backends.cpu.codegen.maths import EXPANDED, FROM_LIBM
from zymase.backends.cpu.codegen.nodes import Node

_FREE = ("const", "axis", "register", "affine", "nonnegative", "bitcast", "fold")
_CYCLES = {"divide": 4, "sqrt": 5, "remainder": 8, "guard": 0.2}
_CYCLES |= dict.fromkeys(FROM_LIBM, 40) | dict.fromkeys(EXPANDED, 12)
_OP = 0.5
_ONE_BY_ONE = 1.2
"""For an element of a vector that is loaded or stored on its own."""
_HORIZONTAL = 6
MOST_FOLDS = 4
"""That share one loop."""
SHORT_ROW = 4
"""Up to this stride, a vector is picked out of whole ones."""


def cycles_of(x: Node) -> float:
    """For one instruction."""
    return 0 if x.kind in _FREE else _CYCLES.get(x.kind, _OP)


def repeats(roots: Sequence[Node]) -> dict[Node, float]:
    """How often each node is evaluated for one position, given the folds round it."""
    order = nodes.walk(roots)
    bound = {x.args[1] for x in order if x.kind == "fold"}
    if not bound:
        return dict.fromkeys(order, 1)
    found = dict.fromkeys(roots, 1.0)
    for x in reversed(order):
        for y in x.args:
            count = found[x] * (x.args[1].extent if x.kind == "fold" else 1)
            found[y] = max(found.get(y, 0), count if not bound.isdisjoint(y.axes) else 1)
    return found


def work(roots: Sequence[Node]) -> float:
    """For one position, in scalar code."""
    return sum(cycles_of(x) * n for x, n in repeats(roots).items() if x.axes or x.buffers)


def is_costly(x: Node) -> bool:
    """Whether reading it from memory is cheaper than computing it again."""
    if x.bulk < 3 or x.kind == "load" and not x.args[0].buffers:  # noqa: RUF021
        return False
    parts = [y for y in nodes.walk([x]) if y.axes == x.axes or y.kind == "fold"]
    arrays = {y.data for y in parts if y.kind == "load"}
    is_gathered = any(y.kind == "load" and y.args[0].buffers for y in parts)
    is_long = any(y.kind == "fold" for y in parts) or sum(map(cycles_of, parts)) > 3
    return len(arrays) > 1 or is_gathered or is_long


def is_quick(roots: Sequence[Node]) -> bool:
    parts = nodes.walk(roots)
    return len(parts) < 60 and not any(x.kind == "fold" or x.kind in FROM_LIBM for x in parts)


def lanes_of(roots: Sequence[Node], vector_bytes: int) -> int:
    sizes = [x.dtype.itemsize for x in nodes.walk(roots) if x.axes and x.kind not in _FREE]
    return vector_bytes // max(sizes, default=8)


def vectorised(
    roots: Sequence[Node],
    places: Sequence[Node],
    along: Node | None,
    vector_bytes: int,
    moving: Node | None = None,
) -> float:
    """The cycles for one position, with vectors along this axis. `places` are those stored to.

    In the loop of a fold, only what depends on its `moving` axis counts.
    """
    lanes = min(lanes_of(roots, vector_bytes), along.extent) if along else 1
    total = sum(_store(place, places, along, lanes) for place in places)
    pending, seen = list(roots), set(roots)
    while pending:
        x = pending.pop()
        if moving and moving not in x.axes:
            continue
        if x.kind == "fold" and along not in x.axes:
            total += folded(x, vector_bytes)[0] / lanes
        elif x.kind == "fold":
            step = vectorised(x.args[:1], (), along, vector_bytes, x.args[1])
            total += x.args[1].extent * (step + _OP / lanes)
        else:
            if x.kind == "load":
                total += _access(x.args[0], along, lanes)
            elif along in x.axes and is_lane_by_lane(x):
                total += cycles_of(x) + 2 * _ONE_BY_ONE
            else:
                total += cycles_of(x) / lanes
            pending += (new := [y for y in x.args if y not in seen])
            seen.update(new)
    return total


def is_lane_by_lane(x: Node) -> bool:
    is_division = x.kind in ("divide", "remainder") and x.dtype.kind != "f"
    return is_division or (x.kind in FROM_LIBM and x.kind not in EXPANDED)


def _access(index: Node, along: Node | None, lanes: int) -> float:
    step = nodes.stride(index, along) if along else 0
    if step is None or not -2 <= step <= SHORT_ROW:
        return _ONE_BY_ONE
    return _OP / lanes * (1 if step in (0, 1) else max(step, 2))


def _store(place: Node, places: Sequence[Node], along: Node | None, lanes: int) -> float:
    """Stores that fill each other's gaps are interleaved in registers."""
    step = (nodes.stride(place, along) or 0) if along else 0
    count = sum(x.axes == place.axes and (x - place).value is not None for x in {*places})
    return _ONE_BY_ONE if abs(step) > 1 and step != count else _access(place, along, lanes)


def folded(x: Node, vector_bytes: int) -> tuple[float, bool]:
    """The cycles for a fold that gives one scalar, and whether to vectorise its own axis."""
    term, over = x.args
    latency = 3 if x.dtype.kind == "f" else 1
    plain = over.extent * max(vectorised([term], (), None, vector_bytes, over), latency / 2)
    if x.data == "multiply" and x.dtype.kind == "f":  # Another order could overflow.
        return plain, False
    wide = over.extent * vectorised([term], (), over, vector_bytes, over) + _HORIZONTAL
    return min(plain, wide), wide < plain


def best_axis(
    roots: Sequence[Node], places: Sequence[Node], axes: Sequence[Node], vector_bytes: int
) -> tuple[Node | None, float]:
    """The axis to vectorise, if any, and the cycles that a position then takes."""
    options = [(vectorised(roots, places, x, vector_bytes), x) for x in (*axes[::-1], None)]
    cycles, best = min(options, key=lambda option: option[0])
    return best, cycles


def by_stride(roots: Sequence[Node], places: Sequence[Node], axes: Sequence[Node]) -> list[Node]:
    """The axes, with those that move furthest through memory first."""
    indices = [*places, *places, *(x.args[0] for x in nodes.walk(roots) if x.kind == "load")]

    def reach(along: Node) -> float:
        steps = (nodes.stride(index, along) for index in indices)
        return sum(64 if step is None else abs(step) ** 0.5 for step in steps)

    return sorted(axes, key=reach, reverse=True)
