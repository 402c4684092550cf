"""Finds one description for what a place holds at the end of several paths.

The description is a template. Where all paths hold the same object, it is that object. Where they
hold numbers or arrays, it is a *phi*, as in SSA form: one value that the path taken decides. Where
they hold different containers of one structure, it is an *aggregate* of templates for the parts.
"""

import enum
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zymase.hlo import INDEX, TensorType, Value
from zymase.objects import (
    Absent,
    Container,
    Key,
    Kind,
    container_of,
    is_immutable,
    kind_of,
    same_atom,
)
from zymase.tracing.arrays.array import TracedArray, is_unknown
from zymase.tracing.arrays.host_numbers import HostNumber
from zymase.tracing.arrays.mixed import TAG, TAGS, MixedScalar, Union
from zymase.tracing.arrays.operands import result_type
from zymase.tracing.arrays.scalars import COUNT_BITS, TracedScalar, bits_of, is_weak
from zymase.tracing.host import HANDLE, HostObject, merged_object
from zymase.tracing.leaves import LeafType
from zymase.tracing.regions.environment import Environment, Place
from zymase.tracing.regions.guesses import Assumption, classes_assumed, unchecked
from zymase.tracing.regions.lengths import Length, Lengths
from zymase.tracing.regions.path import Path
from zymase.tracing.regions.rows import Rows
from zymase.tracing.trace import Caller, TraceLocal, current_trace


class DEAD:
    """The value of a place on a path after which nothing reads it."""


class Maybe(NamedTuple):
    """Stands for None, unless `present`."""

    present: Any
    value: Any

    @classmethod
    def of(cls, x: object) -> Any:
        if type(x) is Maybe or x is DEAD or x is Absent:
            return x
        return cls(False, DEAD) if x is None else cls(True, x)


class Disagreement(Exception):
    """The paths leave things in a place that no one value can stand for."""


class Identities(TraceLocal):
    """Which of the caller's containers a merged copy is. If it leaves the call, that one does."""

    def __init__(self) -> None:
        self.callers: list[object] = []
        """They have the numbers from 1 on."""
        self.of_copy: dict[int, tuple[object, Any]] = {}
        self._numbers: dict[int, int] = {}

    def number(self, x: object) -> Any:
        if id(x) in self.of_copy:
            which = self.of_copy[id(x)][1]
            return 0 if is_unknown(which) and which._buffer.trace.ended else which
        if id(x) not in self._numbers and Caller.current().original(x) is not None:
            self.callers.append(x)
            self._numbers[id(x)] = len(self.callers)
        return self._numbers.get(id(x), 0)


class Same(NamedTuple):
    obj: Any


class Phi:
    """A traced value that is a different number or array on each path."""

    def __init__(self, name: str, leaf_type: LeafType, sources: Sequence[Any]) -> None:
        self.name, self.leaf_type, self.sources = name, leaf_type, sources
        self.lengths: Mapping[int, Length] = {}
        """For the axes whose lengths differ between the paths. Its type has their capacities."""
        self.is_count = leaf_type.kind is Kind.NUMBER and all(
            x is DEAD or bits_of(x) <= COUNT_BITS for x in sources
        )

    def holding(self, value: Value) -> Any:
        if self.leaf_type.kind is Kind.HOST:
            return merged_object(value, [x for x in self.sources if x is not DEAD])
        leaf = self.leaf_type.holding(value)
        if self.is_count:
            leaf._bits = COUNT_BITS
        leaf._in_doubt = self.doubt
        return leaf

    @property
    def doubt(self) -> str | None:
        """See `TracedArray._in_doubt`."""
        live = [] if self.leaf_type.type.shape else [x for x in self.sources if x is not DEAD]
        are_arrays = {isinstance(x, np.ndarray) for x in live}
        if len(are_arrays) < 2 and not any(getattr(x, "_in_doubt", None) for x in live):
            return None
        return (
            f"`{self.name}` is a 0-d array on some paths and a number on others\n"
            "It was then changed in place, and its old value is used under another name. "
            f"Write `{self.name} = {self.name} + ...` instead."
        )


class RowPhi(Phi):
    """A view of a different row on each path. The value is its position."""

    def __init__(self, name: str, rows: Rows, views: Sequence[Any]) -> None:
        super().__init__(name, LeafType(TensorType((), INDEX), Kind.SCALAR), [0] * len(views))
        self.rows, self.views = rows, views

    def holding(self, value: Value) -> Any:
        return self.rows.at(value)


class Aggregate:
    """A container that is a different one on each path."""

    def __init__(self, name: str, container: Container, sources: Sequence[Any]) -> None:
        self.name, self.container, self.sources = name, container, sources
        self.parts: dict[Key, Template] = {}
        self.which: Template = Same(0)
        """The number of the caller's container that it is on the path taken, or 0."""


class Tagged:
    """A number whose class is a different one on each path. Its tag and its slots are phis."""

    def __init__(self, name: str, sources: Sequence[Any], in_loop: bool) -> None:
        self._sources, self._in_loop = sources, in_loop
        self.union = union = Union.of([x for x in sources if x is not DEAD])
        rows = [[DEAD] * len(union.dtypes) if x is DEAD else union.parts(x) for x in sources]
        self.phis = [
            Phi(name, LeafType(TensorType((), dtype), Kind.SCALAR), column)
            for dtype, column in zip(union.dtypes, zip(*rows, strict=True), strict=True)
        ]

    def holding(self, parts: Sequence[Any], final: bool, skips_first: bool) -> Any:
        number = MixedScalar(self.union, [part._read() for part in parts])
        number._is_carried = (self._in_loop and not final) or any(
            type(x) is MixedScalar and x._is_carried and not self._in_loop for x in self._sources
        )
        later = [x for x in self._sources[1:] if x is not DEAD]
        return number._narrowed(Union.of(later)) if final and skips_first and later else number


class TaggedArray:
    """An array whose dtype is an assumption on some path. If nothing uses it, nothing checks it."""

    def __init__(self, array: Phi, sources: Sequence[Any]) -> None:
        assumed = [x._assumption for x in sources if classes_assumed(x)]
        self._guesses = {guess.place: guess for each in assumed for guess in each.guesses}
        widest = array.leaf_type.type.dtype.type
        others = {cls for each in assumed for cls in each.classes} - {widest}
        self._classes = (*sorted(others, key=TAGS.__getitem__), widest)
        self.union: Any = self._classes, frozenset(self._guesses)
        tags = [x._assumption.tag if classes_assumed(x) else TAGS[widest] for x in sources]
        self.phis = [array, Phi(array.name, LeafType(TensorType((), TAG), Kind.SCALAR), tags)]

    def holding(self, parts: Sequence[Any], final: bool, skips_first: bool) -> Any:
        array, tag = parts
        array._assumption = Assumption([*self._guesses.values()], tag, self._classes)
        return array


Template = Same | Phi | Aggregate | Tagged | TaggedArray


def instantiate(template: Template, made: dict[Template, object]) -> Any:
    """The object for a template, given that of each phi and each tagged number in `made`."""
    if isinstance(template, Same):
        return template.obj
    if template not in made:
        assert isinstance(template, Aggregate)
        items = {key: instantiate(part, made) for key, part in template.parts.items()}
        container = template.container
        made[template] = container.create(template.sources[-1], items)
        if container.mutable:
            container.update(made[template], items)
            if (which := instantiate(template.which, made)) is not DEAD:
                Identities.current().of_copy[id(made[template])] = made[template], which
    return made[template]


def signature(template: Template, numbers: Mapping[Phi, int]) -> Hashable:
    """Equal for two templates that describe the same thing."""
    if isinstance(template, Aggregate):
        parts = [*template.parts.items(), (None, template.which)]
        return tuple((key, signature(part, numbers)) for key, part in parts)
    if isinstance(template, Tagged | TaggedArray):
        return numbers[template.phis[0]], template.union
    if isinstance(template, Phi):
        lengths = tuple((axis, x.number) for axis, x in template.lengths.items())
        return numbers[template], template.leaf_type, template.is_count, lengths
    return None


def _is_number_or_array(x: Any) -> bool:
    return isinstance(x, TracedArray) or kind_of(x) in Kind.NUMBER | Kind.SCALAR | Kind.ARRAY


def _stays_on_host(items: Sequence[object]) -> bool:
    return any(type(x) is HostObject for x in items) or all(type(x) is str for x in items)


def _is_outer(x: TracedArray) -> bool:
    """Whether `x` means the same after the region as inside it."""
    buffers = [x._buffer, *(start for start, _ in x._layout.shifts)]
    trace = current_trace()
    is_outer = all(trace.is_within(b.trace) for b in buffers) and trace.knows(x._layout[:3])
    return type(x) is HostNumber or is_outer


def _are_one_array(a: TracedArray, b: object) -> bool:
    if not isinstance(b, TracedArray) or isinstance(a, TracedScalar):
        return a is b
    return bool(a._buffer is b._buffer and (a._layout, a._dtype) == (b._layout, b._dtype))


def _described(x: Any) -> str:
    if _is_number_or_array(x):
        return f"a Python {x.__class__.__name__}" if is_weak(x) else str(LeafType.of(x).type)
    if type(x) is HostObject:
        return x._described()
    if type(x) is Maybe:
        return f"None or {_described(x.value)}"
    if x is None or isinstance(x, str | enum.Enum):
        return repr(x)
    if callable(x) and hasattr(x, "__name__"):
        return f"`{x.__name__}`"
    sized = f" of {len(x)}" if isinstance(x, list | tuple | dict) else ""
    return "not set" if x is Absent else f"a {type(x).__name__}{sized}"


def _differ(name: str, a: object, b: object) -> Disagreement:
    if a is Absent or b is Absent:
        return Disagreement(f"`{name}` is set on one path only", "Give it a value beforehand.")
    problem = f"`{name}` is {_described(a)} on one path and {_described(b)} on another"
    if a is None or b is None:
        advice = "Keep it in a variable that is tested with `is None`, or use a value and a flag."
        return Disagreement(problem, advice)
    if not any(_is_number_or_array(x) or container_of(x) for x in (a, b)):
        return Disagreement(problem, "Only numbers and arrays can differ: use an int or a bool.")
    return Disagreement(problem, "Give it one structure, shape and dtype on all paths.")


class Joiner:
    """In a loop, arrays' dtypes widen, and a Python number may start off an array."""

    def __init__(
        self, env: Environment, paths: Sequence[Path], in_loop: bool, lengths: Lengths
    ) -> None:
        self._env, self._paths, self._in_loop, self._lengths = env, paths, in_loop, lengths
        self._memo: dict[tuple[int, ...], Template | None] = {}

    @property
    def phis(self) -> list[Phi]:
        return [
            phi
            for t in self._memo.values()
            for phi in (
                t.phis if isinstance(t, Tagged | TaggedArray) else [t] if isinstance(t, Phi) else ()
            )
        ]

    @property
    def tagged(self) -> list[Tagged | TaggedArray]:
        return [
            template
            for template in self._memo.values()
            if isinstance(template, Tagged | TaggedArray)
        ]

    def join(self, name: str, items: Sequence[object]) -> Template:
        """One item for each path. A disagreement leaves no phis behind."""
        before = dict(self._memo)
        try:
            return self._join(name, items)
        except Disagreement:
            self._memo = before
            raise

    def _join(self, name: str, items: Sequence[object]) -> Template:
        live = [x for x in items if x is not DEAD]
        if not live:
            return Same(DEAD)
        if all(self._is_same(live[0], x) for x in live):
            return Same(live[0])
        key = tuple(map(id, items))
        if key not in self._memo:
            self._memo[key] = None
            join = self._phi if all(map(_is_number_or_array, live)) else self._aggregate
            join = self._host_phi if _stays_on_host(live) else join
            self._memo[key] = join(name, items, live)
        found = self._memo[key]
        if found is None:
            raise Disagreement(f"`{name}` is a new object that holds itself", "Make it beforehand.")
        return found

    def _is_same(self, first: object, x: object) -> bool:
        if isinstance(first, TracedArray):
            return _is_outer(first) and _are_one_array(first, x)
        if type(first) is HostObject:
            return x is first and all(map(_is_outer, first._frozen.operands))
        if container_of(first) is None:
            return x is first if type(first) is np.ndarray else same_atom(first, x)
        return x is first and id(first) in self._env.containers

    def _phi(self, name: str, items: Sequence[object], live: Sequence[Any]) -> Template:
        if any(map(classes_assumed, live)):
            plain = [unchecked(x) if classes_assumed(x) else x for x in items]
            array = self._phi(name, plain, [x for x in plain if x is not DEAD])
            assert isinstance(array, Phi)
            return TaggedArray(array, items)
        for path, x in zip(self._paths, items, strict=True):
            if isinstance(x, TracedArray) and (
                poison := path.states.get(x._buffer, x._buffer.state).poison
            ):
                raise Disagreement(poison, "")
        if any(type(x) is int and not -(2**63) <= x < 2**63 for x in live):
            raise Disagreement(f"`{name}` is an int of over 64 bits", "Use a float.")
        if rows := Rows.holding(live):
            return RowPhi(name, rows, items)
        are_numbers = all(LeafType.of(x).kind is not Kind.ARRAY for x in live)
        if are_numbers and len(Union.of(live).classes) > 1:
            try:
                return Tagged(name, items, self._in_loop)
            except np.exceptions.DTypePromotionError:
                raise _differ(name, live[0], live[-1]) from None
        strong = [x for x in live if not is_weak(x)]
        compared = strong if self._in_loop else live
        shapes = [LeafType.of(x).type.shape for x in compared]
        for x, shape in zip(compared, shapes, strict=True):
            if not self._lengths.can_merge(shapes[0], shape):
                raise _differ(name, compared[0], x)
        for x in () if self._in_loop else strong:
            if x.dtype != strong[0].dtype:
                raise _differ(name, strong[0], x)
        kind = Kind.NUMBER if not strong else LeafType.of(strong[-1]).kind
        dtype, arrays = result_type(*live), [None if x is DEAD or is_weak(x) else x for x in items]
        shape, lengths = self._lengths.of(name, arrays, dtype.itemsize)
        phi = Phi(name, LeafType(TensorType(shape, dtype), kind), items)
        phi.lengths = lengths
        return phi

    def _host_phi(self, name: str, items: Sequence[Any], live: Sequence[Any]) -> Phi:
        """The paths hand on the number of an object."""
        others = [x for x in live if type(x) is not HostObject and not is_immutable(x)]
        for x in live:
            if type(x) is HostObject and others:
                x._need()  # It may be an array like the others.
        if others:
            raise _differ(name, next(x for x in live if type(x) is HostObject), others[0])
        return Phi(name, LeafType(HANDLE, Kind.HOST), items)

    def _aggregate(self, name: str, items: Sequence[object], live: Sequence[object]) -> Aggregate:
        first, container = live[0], container_of(live[0])
        for x in live:
            if container is None or type(x) is not type(first):
                others = (other for other in (x, *live) if other is not first)
                raise _differ(name, first, next(others))
        assert container is not None
        contents = [
            None if x is DEAD else self._items(name, container, path, x)
            for path, x in zip(self._paths, items, strict=True)
        ]
        present = [found for found in contents if found is not None]
        for x, found in zip(live, present, strict=True):
            if found.keys() != present[0].keys():
                raise _differ(name, first, x)
        aggregate = Aggregate(name, container, live)
        for key in present[-1]:
            parts = [DEAD if found is None else found[key] for found in contents]
            aggregate.parts[key] = self._join(f"{name}{key}", parts)
        if container.mutable and not current_trace().batched:
            numbers = [x if x is DEAD else Identities.current().number(x) for x in items]
            aggregate.which = self._join(name, numbers)
        return aggregate

    def _items(self, name: str, container: Container, path: Path, obj: object) -> dict[Key, Any]:
        node = self._env.containers.get(id(obj))
        if node is None:
            return container.items(obj)
        if self._in_loop and any(place.node is node for p in self._paths for place in p.edits):
            raise Disagreement(f"`{name}` is both changed and replaced", "Do only one of the two.")
        keys = {**node.children, **{p.key: None for p in path.edits if p.node is node}}
        return {key: path.get(Place(node, key)) for key in keys}
