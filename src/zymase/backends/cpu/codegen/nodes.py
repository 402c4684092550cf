"""Expressions for one element of an array, in terms of its position along some axes.

Equal expressions are one object. Integer arithmetic stays in affine form for as long as it can, and
each integer knows its bounds, so that a comparison or a clamp which cannot matter is never made.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from zymase import hlo
from zymase.analysis.intervals import range_of_dtype
from zymase.errors import SourceLine
from zymase.hlo import BOOL, INDEX, DType

FAR = 2**60
"""Sums of a few integers within this distance of zero cannot wrap round."""
_SERIAL = operator.attrgetter("serial")
_NOTHING: frozenset[Any] = frozenset()


class Node:
    """`kind` is the name of an elementwise op of StableHLO, or one of these:

    - "const", "axis", "register": leaves. A register holds a scalar that is known at run time.
    - "affine": `data` has a factor for each argument, and then a constant.
    - "nonnegative": whether an affine argument is. A loop is split where this changes.
    - "guard": a `select` that does not evaluate the other side, whose loads may be out of bounds.
    - "load": `data` is the buffer, and the argument the flat index.
    - "fold": the first argument, combined over the axis that is the second. `data` says how.
    """

    __slots__ = (
        "args",
        "axes",
        "buffers",
        "bulk",
        "data",
        "dtype",
        "high",
        "kind",
        "line",
        "low",
        "serial",
    )

    def __init__(
        self, kind: str, dtype: DType, args: tuple[Node, ...], data: Any, serial: int
    ) -> None:
        self.kind, self.dtype, self.args, self.data, self.serial = kind, dtype, args, data, serial
        self.line: SourceLine | None = None
        axes, buffers, bulk = _NOTHING, _NOTHING, 1
        for x in args:
            axes, buffers, bulk = axes | x.axes, buffers | x.buffers, bulk + x.bulk
        self.axes: frozenset[Node] = axes
        self.buffers: frozenset[Any] = buffers
        self.bulk: int = min(bulk, FAR)
        """Its size as a tree."""
        if kind == "axis":
            self.axes = frozenset([self])
        elif kind == "load":
            self.buffers |= {data}
        elif kind == "fold":
            self.axes -= {args[1]}
        self.low, self.high = _bounds(self) if dtype.kind in "iu" else (0, 1)

    @property
    def value(self) -> Any:
        """That of a constant, or else None."""
        return self.data if self.kind == "const" else None

    @property
    def extent(self) -> int:
        """Of an axis."""
        return self.high + 1

    def __add__(self, other: Node | float) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("subtract", other, self)

    def __mul__(self, other: Node | float) -> Node:
        return apply("multiply", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return apply("divide", other, self)

    def __neg__(self) -> Node:
        return apply("negate", self)

    def __and__(self, other: Node | int) -> Node:
        return apply("and", self, other)

    def __or__(self, other: Node | int) -> Node:
        return apply("or", self, other)

    def __lt__(self, other: Node | float) -> Node:
        return compare("LT", self, other)

    def __gt__(self, other: Node | float) -> Node:
        return compare("GT", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        if self.kind in ("const", "axis", "register"):
            return f"{self.data}" if self.kind == "const" else f"{self.kind[0]}{self.data[0]}"
        if self.kind == "affine":
            terms = (
                f"{n}*{x}" if n != 1 else f"{x}" for n, x in zip(self.data, self.args, strict=False)
            )
            return " + ".join([*terms, *[str(self.data[-1])] * bool(self.data[-1])])
        if self.kind == "load":
            return f"{self.data}[{self.args[0]}]"
        parts = ", ".join(map(repr, self.args)) if self.bulk < 200 else "..."
        return f"{self.kind}{'' if self.data is None else f'.{self.data}'}({parts})"


class _Table:
    def __init__(self) -> None:
        self.nodes: dict[Hashable, Node] = {}
        self.line: SourceLine | None = None
        self.facts: list[tuple[Node, Node]] = []


_table: ContextVar[_Table] = ContextVar("zymase.codegen.nodes")


@contextlib.contextmanager
def new_table() -> Iterator[None]:
    """Nodes are made inside this. Their order then depends on nothing but the program."""
    token = _table.set(_Table())
    try:
        yield
    finally:
        _table.reset(token)


def set_line(line: SourceLine | None) -> None:
    _table.get().line = line


@contextlib.contextmanager
def assuming(counter: Node, end: Node) -> Iterator[None]:
    """Inside a loop, its counter is below its end."""
    facts = _table.get().facts
    facts.append((counter, end - counter - 1))
    yield
    facts.pop()


def _is_surely_natural(x: Node, depth: int = 3) -> bool:
    """Whether a sum is at least 0, given the ends of the loops whose counters it has."""
    terms, constant = linear(x)
    if constant + sum(min(n * y.low, n * y.high) for y, n in terms.items()) >= 0:
        return True
    facts = _table.get().facts[::-1] if depth else []
    found = next(((terms[y], room) for y, room in facts if terms.get(y, 0) < 0), None)
    return found is not None and _is_surely_natural(x + found[1] * found[0], depth - 1)


def make(kind: str, dtype: DType, args: tuple[Node, ...] = (), data: Any = None) -> Node:
    """A node as it is, with no simplification."""
    table = _table.get()
    key = (kind, dtype, args, data.tobytes() if kind == "const" and dtype.kind == "f" else data)
    if (node := table.nodes.get(key)) is None:
        node = table.nodes[key] = Node(kind, dtype, args, data, len(table.nodes))
        node.line = table.line
    return node


def const(value: Any, dtype: Any = INDEX) -> Node:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        with np.errstate(all="ignore"):
            return make("const", dtype, (), dtype.type(value))
    return make("const", dtype, (), bool(value) if dtype == BOOL else _wrapped(int(value), dtype))


def identity(combiner: str, dtype: DType) -> Node:
    return const(hlo.identity(combiner, dtype), dtype)


def _wrapped(number: int, dtype: DType) -> int:
    low, high = range_of_dtype(dtype)
    return (number - low) % (high - low + 1) + low


def axis(number: int, extent: int) -> Node:
    return make("axis", INDEX, (), (number, extent)) if extent != 1 else const(0)


def register(dtype: DType, bounds: tuple[int, int] | None = None, may_span: bool = True) -> Node:
    """One that `may_span` may be a length that makes most of a mask false: see `has_spans`."""
    return make("register", dtype, (), (len(_table.get().nodes), bounds, may_span))


def load(buffer: Any, index: Node) -> Node:
    known = buffer.contents
    if known is not None and index.value is not None and 0 <= index.value < known.size:
        return const(known.flat[index.value], buffer.dtype)
    return make("load", buffer.dtype, (index,), buffer)


def _bounds(x: Node) -> tuple[int, int]:
    low, high = whole = range_of_dtype(x.dtype)
    lows, highs = [y.low for y in x.args], [y.high for y in x.args]
    match x.kind:
        case "const":
            low = high = x.data
        case "axis":
            low, high = 0, x.data[1] - 1
        case "register" if x.data[1]:
            low, high = x.data[1]
        case "affine":
            ends = [sorted((n * a, n * b)) for n, a, b in zip(x.data, lows, highs, strict=False)]
            low, high = (x.data[-1] + sum(side) for side in zip(*ends, strict=True))
        case "clamp":
            low, high = x.data
        case "convert" if x.args[0].dtype.kind != "f":
            low, high = lows[0], highs[0]
        case "select" | "guard":
            low, high = min(lows[1:]), max(highs[1:])
        case "maximum" | "minimum":
            low, high = map(max if x.kind == "maximum" else min, (lows, highs))
        case "and" if max(lows) >= 0:
            low, high = 0, min(b for a, b in zip(lows, highs, strict=True) if a >= 0)
        case "remainder" if min(lows[0] + 1, lows[1]) > 0:
            low, high = 0, highs[1] - 1
        case "divide" if min(lows[0] + 1, lows[1]) > 0:
            low, high = lows[0] // highs[1], highs[0] // lows[1]
    return (low, high) if whole.low <= low <= high <= whole.high else whole


Terms = dict[Node, int]


def linear(x: Node) -> tuple[Terms, int]:
    """An int64 as the factors of other nodes, and a constant."""
    if x.kind == "affine":
        return dict(zip(x.args, x.data, strict=False)), x.data[-1]
    return ({}, x.data) if x.kind == "const" else ({x: 1}, 0)


def affine(parts: Iterable[tuple[Node, int]], constant: int = 0) -> Node:
    total: Terms = {}
    for part, factor in parts:
        terms, offset = linear(part)
        constant += factor * offset
        for x, n in terms.items():
            total[x] = total.get(x, 0) + factor * n
    kept = sorted(((x, m) for x, n in total.items() if (m := _int64(n))), key=lambda t: t[0].serial)
    if not kept or (len(kept) == 1 and kept[0][1] == 1 and not constant):
        return kept[0][0] if kept else const(constant)
    args, factors = zip(*kept, strict=True)
    return make("affine", INDEX, args, (*factors, _int64(constant)))


def _int64(n: int) -> int:
    return (n + 2**63) % 2**64 - 2**63


def stride(index: Node, along: Node) -> int | None:
    """How an index changes with a step along an axis, or None if that varies."""
    if along not in index.axes or index is along:
        return int(index is along)
    terms, _ = linear(index)
    return None if any(along in x.axes and x is not along for x in terms) else terms[along]


def is_bounded(x: Node) -> bool:
    return x.low >= -FAR and x.high <= FAR


def _is_regular(x: Node) -> bool:
    """Whether it moves in even steps along each axis."""
    return is_bounded(x) and all(y.kind == "axis" or not y.axes for y in linear(x)[0])


def _widened(x: Node) -> Node | None:
    """The int64 that a narrower integer was made from without loss."""
    if x.dtype == INDEX or x.dtype.kind not in "iu":
        return x if x.dtype == INDEX else None
    if x.kind == "const":
        return const(x.data) if is_bounded(x) else None
    wide = x.args[0] if x.kind == "convert" and x.args[0].dtype == INDEX else None
    return wide if wide and (wide.low, wide.high) == (x.low, x.high) else None


def nonnegative(x: Node) -> Node:
    if x.low >= 0 or x.high < 0:
        return const(x.low >= 0, BOOL)
    return make("nonnegative", BOOL, (x,))


def _alike(*args: Node | float) -> tuple[Node, ...]:
    dtype = next(x.dtype for x in args if isinstance(x, Node))
    return tuple([x if isinstance(x, Node) else const(x, dtype) for x in args])


_COMPARISONS = {"EQ": np.equal, "NE": np.not_equal, "LT": np.less, "GT": np.greater}
_COMPARISONS |= {"LE": np.less_equal, "GE": np.greater_equal}


def compare(direction: str, left: Node | float, right: Node | float) -> Node:
    x, y = _alike(left, right)
    if x.kind == y.kind == "const":
        return const(_COMPARISONS[direction](*(np.array(z.data, z.dtype) for z in (x, y))), BOOL)
    if x.dtype.kind in "iu" and direction not in ("EQ", "NE"):
        (large, small), gap = (x, y) if "G" in direction else (y, x), int("T" in direction)
        if large.low >= small.high + gap or large.high < small.low + gap:
            return const(large.low >= small.high + gap, BOOL)
        wide = [_widened(z) if z.axes else _tamed(z) for z in (large, small)]
        if (x.axes or y.axes) and all(z and _is_regular(z) for z in wide):
            is_strictly_inside = all(
                abs(n) < FAR for z in (x, y) if z.axes for n in (z.low, z.high)
            )
            if is_strictly_inside and wide[0] and wide[1]:
                return nonnegative(wide[0] - wide[1] - gap)
    return make("compare", BOOL, (x, y), direction)


def _tamed(x: Node) -> Node | None:
    """A scalar that compares as `x` does with any position."""
    return None if x.dtype == np.uint64 else clamp(convert(x, INDEX), -FAR, FAR)


def clamp(x: Node, low: int, high: int) -> Node:
    """Of an int64, which is seldom out of range."""
    if x.low >= low and x.high <= high:
        return x
    if _is_surely_natural(x - low) and _is_surely_natural(high - x):
        return x
    if x.high <= low or x.low >= high or low == high:
        return const(low if x.high <= low else high)
    if x.axes and _is_regular(x) and len(x.axes) == 1:
        return select(nonnegative(x - low), select(nonnegative(high - x), x, high), low)
    return make("clamp", INDEX, (x,), (low, high))


def convert(x: Node, dtype: Any) -> Node:
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return compare("NE", x, 0)
    if x.kind == "const" and (x.dtype.kind != "f" or dtype.kind == "f"):
        return const(
            np.array(x.data, x.dtype).astype(dtype) if dtype.kind == "f" else x.data, dtype
        )
    if (wide := _widened(x)) and wide is not x:
        return convert(wide, dtype)
    return make("convert", dtype, (x,))


def select(test: Node, on_true: Node | float, on_false: Node | float, kind: str = "select") -> Node:
    x, y = _alike(on_true, on_false)
    if test.kind == "const" or x is y:
        return x if test.data else y
    if x.kind == "select" and x.args[0] is test:
        x = x.args[1]
    return make(kind if x.buffers or y.buffers else "select", x.dtype, (test, x, y))


def guard(tests: Sequence[Node], inside: Node, outside: Node) -> Node:
    for test in tests:
        inside = select(test, inside, outside, "guard")
    return inside


_ON_BOOLS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_FOLDED: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "product": np.multiply},
    **{"negate": np.negative, "not": np.invert, "abs": np.abs},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negate": (-1,)}


def apply(kind: str, *operands: Node | float) -> Node:
    """An op whose result has the dtype of its operands."""
    args = _alike(*operands)
    x, y, dtype = args[0], args[-1], args[0].dtype
    if dtype == BOOL:
        kind = _ON_BOOLS.get(kind, kind)
    if x.kind == y.kind == "const" and kind in _FOLDED:
        with np.errstate(all="ignore"):
            return const(_FOLDED[kind](*(np.array(z.data, dtype) for z in args)), dtype)
    if dtype.kind in "iu" and (found := _on_integers(kind, args)):
        return found
    if dtype == BOOL and kind in ("and", "or"):
        for known, other in (x, y), (y, x):
            if known.kind == "const" or x is y:
                return other if known.data == (kind == "and") else known
    if kind == "not" and x.kind in ("nonnegative", "not"):
        return nonnegative(-1 - x.args[0]) if x.kind == "nonnegative" else x.args[0]
    return make(kind, dtype, args)


def _on_integers(kind: str, args: Sequence[Node]) -> Node | None:
    x, y = args[0], args[-1]
    if kind in ("maximum", "minimum") and (x.low >= y.high or y.low >= x.high):
        return x if (x.low >= y.high) == (kind == "maximum") else y
    wide = [z for z in map(_widened, args) if z]
    if len(wide) < len(args):
        return None
    if kind in _SIGNS:
        return convert(affine(zip(wide, _SIGNS[kind], strict=True)), x.dtype)
    if kind == "multiply" and "const" in (x.kind, y.kind):
        factor, other = wide if x.kind == "const" else wide[::-1]
        return convert(affine([(other, factor.data)]), x.dtype)
    return None


def fold(combiner: str, term: Node, over: Node) -> Node:
    """`over` must not be an axis of any fold in `term`."""
    return make("fold", term.dtype, (term, over), combiner)


def rebuilt(x: Node, args: Sequence[Node]) -> Node:
    """`x` on other arguments, simplified."""
    match x.kind:
        case "affine":
            return affine(zip(args, x.data, strict=False), x.data[-1])
        case "load":
            return load(x.data, args[0])
        case "nonnegative":
            return nonnegative(args[0])
        case "compare":
            return compare(x.data, *args)
        case "select" | "guard":
            return select(args[0], args[1], args[2], x.kind)
        case "convert":
            return convert(args[0], x.dtype)
        case "clamp":
            return clamp(args[0], *x.data)
    is_plain = x.data is None and all(y.dtype == x.dtype for y in args)
    return apply(x.kind, *args) if is_plain else make(x.kind, x.dtype, tuple(args), x.data)


def walk(roots: Iterable[Node]) -> list[Node]:
    """Each node once, after its arguments."""
    found = {*roots}
    pending = [*found]
    while pending:
        for x in pending.pop().args:
            if x not in found:
                found.add(x)
                pending.append(x)
    return sorted(found, key=_SERIAL)


def unguarded(roots: Iterable[Node]) -> dict[Node, None]:
    """Those that are evaluated exactly once at each position."""
    found = dict.fromkeys(roots)
    pending = [*found]
    while pending:
        x = pending.pop()
        args = x.args[:1] if x.kind == "guard" else () if x.kind == "fold" else x.args
        pending += (new := [y for y in args if y not in found])
        found.update(dict.fromkeys(new))
    return found


def substitute(roots: Sequence[Node], new: Mapping[Node, Node]) -> list[Node]:
    table, done = _table.get(), dict(new)
    line, known = table.line, done.keys()
    for x in walk(roots):
        if x not in done and not known.isdisjoint(x.args):
            table.line = x.line
            done[x] = rebuilt(x, [done.get(y, y) for y in x.args])
    table.line = line
    return [done.get(x, x) for x in roots]
