"""Turns what several paths changed into the results of one op.

Each place that some path assigned gets a template (see `join`), whose phis become the first
results. The outer buffers that some path wrote become the rest. Once the op is emitted, `install`
puts its results back into those places and buffers, as if the code had run.
"""

import contextlib
import itertools
import types
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn, TypeGuard

from zymase import hlo
from zymase.errors import SourceLine, TraceError, located
from zymase.hlo import Shape, TensorType, Value
from zymase.objects import Absent, Graph, Kind, Node, cell_value
from zymase.tracing import sizes
from zymase.tracing.arrays.array import TracedArray
from zymase.tracing.arrays.operands import new_array, value_of
from zymase.tracing.arrays.scalars import check_in_range
from zymase.tracing.diagnosis import Deletions
from zymase.tracing.host import handle_of
from zymase.tracing.regions.copies import Copies
from zymase.tracing.regions.environment import Environment, Place
from zymase.tracing.regions.forks import Forks, Side, leave_to_python
from zymase.tracing.regions.guesses import can_differ_in_type
from zymase.tracing.regions.identity import NUMBER, OFFSET, Choice, Choices, is_whole, parts_among
from zymase.tracing.regions.join import (
    DEAD,
    Aggregate,
    Disagreement,
    Joiner,
    Maybe,
    Phi,
    RowPhi,
    Same,
    Template,
    instantiate,
    signature,
)
from zymase.tracing.regions.last_resort import LastResort
from zymase.tracing.regions.lengths import Lengths
from zymase.tracing.regions.path import Path
from zymase.tracing.retrace import RolledLoops
from zymase.tracing.trace import Buffer, State, TraceLocal, current_trace


class Variables(TraceLocal):
    """What the rewritten code has said about its variables. Each is known by the id of its cell."""

    def __init__(self) -> None:
        self.optional: dict[int, types.CellType] = {}
        """Those that may hold a `Maybe`."""
        self.return_flags: dict[int, types.CellType] = {}
        """For each, the flag after which nothing reads it."""
        self.provisional: list[Place] = []
        """Those that have no true value once the current iteration ends."""
        self.disagreed: dict[int, tuple[types.CellType, Side | None, str]] = {}
        """Those on which some paths disagreed, with the branch to blame, and how."""
        self.borrowed: set[int] = set()
        """Those among them that hold another path's value on a path that has returned."""

    def refuse_escapes(self, outcome: Graph) -> None:
        """A closure that outlives the call could read any of its variables."""
        functions = [n.obj for n in outcome.nodes if type(n.obj) is types.FunctionType]
        for function in functions if self.disagreed else ():  # It grows meanwhile.
            for cell in function.__closure__ or ():
                x = cell_value(cell)
                is_untrue = id(cell) in self.borrowed or x is Absent or type(x) is Maybe
                if is_untrue and id(cell) in self.disagreed:
                    _, side, reason = self.disagreed[id(cell)]
                    _refuse(side, f"{reason}\nA function that outlives the call reads it.")
                if type(x) is types.FunctionType and x not in functions:
                    functions.append(x)


class Merge:
    """A variable on which the paths disagree is deleted, so that only reading it is an error.

    For a loop the first path is the state before it. If the loop `surely_runs`, places that are
    unset there take their value from the iterations alone.
    """

    def __init__(
        self,
        env: Environment,
        paths: Sequence[Path],
        line: SourceLine | None,
        *,
        in_loop: bool = False,
        surely_runs: bool = False,
        most_steps: int | None = None,
    ) -> None:
        self._env, self._paths, self._surely_runs = env, paths, surely_runs
        self._where = f"the traced {'loop' if in_loop else 'branch'} at {line}"
        LastResort.current().name(self._where)
        self._outer, self._side = current_trace(), Forks.current().outermost
        self._joiner = Joiner(env, paths, in_loop, Lengths(in_loop, most_steps))
        self._unset: dict[str, str] = {}
        self._provisional: list[Place] = []
        live = [path for path in paths if path.exit != "raise"]
        places = dict.fromkeys(place for path in live for place in path.edits)
        self._templates = {place: self._join_place(place) for place in places}
        self._result: Template = Same(None)
        if not in_loop:
            results = [path.result if path in live else DEAD for path in paths]
            try:
                self._result = self._joiner.join("the result", results)
            except Disagreement as disagreement:
                raise located(TraceError(self._explain(disagreement)), line) from None
        self.phis = self._joiner.phis
        self._lengths = list(dict.fromkeys(x for phi in self.phis for x in phi.lengths.values()))
        states = [item for path in live for item in path.states.items()]
        self._poisoned = {buffer: state for buffer, state in states if state.poison}
        self._written = list(dict.fromkeys(b for b, _ in states if b not in self._poisoned))
        self._outer_links = [self._outer_aliases(phi) for phi in self.phis]
        self._inner_links = [
            (i, j)
            for (i, a), (j, b) in itertools.combinations(enumerate(self.phis), 2)
            if a.leaf_type.kind is b.leaf_type.kind is Kind.ARRAY
            and any(map(_may_alias, a.sources, b.sources))
        ]
        self._shared = {i for link in self._inner_links for i in link}
        self._numbered = [
            i
            for i, phi in enumerate(self.phis)
            if (self._outer_links[i] or i in self._shared) and _is_array(phi)
        ]
        """The phis that may be an older array. See `identity`."""
        self._orders = [_memory_order(phi) for phi in self.phis]
        self._parts = parts_among(self.phis, self._orders, self._inner_links)
        """For a phi that views another on the last path: that one, and the view's strides."""
        if self._side and self._loses_something():
            self._side.specialize()
        templates = [] if in_loop else [self._result, *self._templates.values()]
        is_reordered = any(map(_differs_in_order, templates)) and can_differ_in_type()
        if is_reordered or _add_keys_in_different_orders(live):
            problem = f"a dict gets its keys in another order on each path through {self._where}"
            leave_to_python(located(TraceError(f"{problem}\nAdd them in one order."), line))

    def _loses_something(self) -> bool:
        """Whether the paths differ in a way that is seldom seen, and that no template shows."""
        for phi in self.phis:
            arrays = list(filter(_is_mutable, phi.sources))
            older = [x for x in arrays if self._outer.is_within(x._buffer.trace)]
            has_numbers = any(not (x is DEAD or _is_mutable(x)) for x in phi.sources)
            if older and has_numbers:
                return True  # A write reaches a 0-d array, and rebinds a scalar.
            if len({_long_axes(x) for x in arrays if not any(x is y for y in older)}) > 1:
                return True
        return False

    def change_of_type(self) -> str | None:
        """Words for a difference between a loop's paths that the merge has smoothed over."""
        for phi in self.phis:
            if len({x._dtype for x in phi.sources if _is_mutable(x)}) > 1:
                return f"`{phi.name}` changes its dtype in {self._where}"
        for place, template in self._templates.items():
            if _differs_in_order(template):
                return f"`{place}` changes the order of its keys in {self._where}"
        return None

    def _explain(self, disagreement: Disagreement) -> str:
        problem, advice = disagreement.args
        return f"{problem} through {self._where}\n{advice}" if advice else str(problem)

    def _join_place(self, place: Place) -> Template:
        name, paths = str(place), self._paths
        items = [DEAD if path.exit == "raise" else path.get(place) for path in paths]
        if self._surely_runs and items[0] is Absent:
            items[0] = DEAD
        try:
            return self._joiner.join(name, items)
        except Disagreement as disagreement:
            reason = self._explain(disagreement)
        if not place.is_variable or place.key.how == "global":
            raise located(TraceError(reason))
        Variables.current().disagreed[place.home] = (place.cell, self._side, reason)
        # The code between here and the end of the function or the iteration sees only the others.
        gone = [
            (path.exit == "return" and _has_ended(place, path))
            or (path.exit == "jump" and x is Absent)
            for path, x in zip(paths, items, strict=True)
        ]
        earlier = Deletions.current().reasons.get(place.key.name)
        was_deleted = earlier is not None and any(x is Absent for x in items)
        self._unset[place.key.name] = earlier if was_deleted and earlier else reason
        if any(gone) and not all(gone):
            if any(path.exit == "return" for path in paths):
                Variables.current().borrowed.add(place.home)
            self._provisional += [place] * any(path.exit == "jump" for path in paths)
            items = [DEAD if left else x for left, x in zip(gone, items, strict=True)]
            with contextlib.suppress(Disagreement):
                return self._joiner.join(name, items)
        is_optional = place.home in Variables.current().optional
        if is_optional and any(x is None or type(x) is Maybe for x in items):
            with contextlib.suppress(Disagreement):
                template = self._joiner.join(name, list(map(Maybe.of, items)))
                Deletions.current().why_none = reason
                return template
        return Same(Absent)

    def _outer_aliases(self, phi: Phi) -> list[Buffer]:
        arrays = [x for x in phi.sources if _is_mutable(x)]
        buffers = [b for x in arrays for b in (x._buffer, *(x._buffer.aliases or ()))]
        return [b for b in dict.fromkeys(buffers) if current_trace().is_within(b.trace)]

    @property
    def types(self) -> list[TensorType]:
        whole = [TensorType(buffer.layout.shape, buffer.dtype) for buffer in self._written]
        identities = [NUMBER] * len(self._numbered) + [OFFSET] * len(self._parts)
        lengths = [TensorType((), hlo.INDEX)] * len(self._lengths)
        return [phi.leaf_type.type for phi in self.phis] + whole + identities + lengths

    def signature(self) -> Hashable:
        """Equal for two merges with the same results, so that a loop can find its fixpoint."""
        numbers = {phi: i for i, phi in enumerate(self.phis)}
        places = tuple(
            (place, isinstance(t, Same) and t.obj is Absent, signature(t, numbers))
            for place, t in self._templates.items()
        )
        links = tuple(map(frozenset, self._outer_links)), tuple(self._inner_links)
        parts = tuple(self._parts.values())
        return places, tuple(self._written), frozenset(self._poisoned), links, parts, *self._orders

    def values(self, position: int) -> list[Value]:
        """The op's results on one path, whose trace must be the current one."""
        if self._paths[position].exit == "raise":
            return list(map(hlo.zeros_like, self.types))
        values = []
        for phi in self.phis:
            x, (shape, dtype, _) = phi.sources[position], phi.leaf_type.type
            if type(phi) is RowPhi and phi.views[position] is not DEAD:
                values.append(phi.rows.position(phi.views[position]))
                continue
            if phi.leaf_type.kind is Kind.HOST:
                values.append(handle_of(None if x is DEAD else x))
                continue
            check_in_range(x, dtype)
            value = value_of(0 if x is DEAD else x, dtype)
            values.append(
                (hlo.resize if phi.lengths and value.ndim else hlo.broadcast_to)(value, shape)
            )
        numbers = [self._number(i, position) for i in self._numbered]
        numbers += [part.offset(self.phis, position) for part in self._parts.values()]
        numbers += [length.value(position) for length in self._lengths]
        return values + [buffer.read() for buffer in self._written] + numbers

    def _earlier(self, j: int) -> list[int]:
        """Without the parts, which lead back to other phis."""
        return [i for i, later in self._inner_links if later == j and i not in self._parts]

    def _number(self, j: int, position: int) -> Value:
        """See `identity`. An earlier phi of this region has no number yet, so it is `~i`."""
        choices, x = Choices.current(), self.phis[j].sources[position]
        number = choices.number(x, self._outer)
        for i in self._earlier(j):
            other = self.phis[i].sources[position]
            if _may_alias(x, other) and is_whole(x) and is_whole(other):
                is_it = hlo.eq(number, 0) & choices.are_one(x, other, self._outer)
                number = hlo.select(is_it, ~i, number)
        return number

    def _choice(self, j: int, number: Value, leaves: Sequence[Any], final: bool) -> Choice:
        choices, sources = Choices.current(), self.phis[j].sources[final and self._surely_runs :]
        candidates = choices.candidates(sources, self._outer)
        for i in self._earlier(j):
            candidates.append(choices.candidate(leaves[i]))
            number = hlo.select(hlo.eq(number, ~i), candidates[-1].number, number)
        is_exact = choices.are_exact(sources, self._outer, j in self._shared)
        return Choice(number, candidates, current_trace(), self._side, is_exact)

    def install(self, values: Sequence[Value], final: bool = True) -> Any:
        """Put the op's results in their places. Returns the paths' merged result."""
        count = len(self.phis)
        values, counts = list(values), values[len(values) - len(self._lengths) :]
        del values[len(values) - len(counts) :]
        lengths = {x: x.after(n, final) for x, n in zip(self._lengths, counts, strict=True)}
        for i, phi in enumerate(self.phis):
            for axis, length in phi.lengths.items():
                values[i] = sizes.conformed(values[i], axis, lengths[length])
        leaves = list(map(self._leaf, self.phis, self._orders, values))
        for buffer, value in zip(self._written, values[count:], strict=False):
            buffer.replace(State(value))
        choices = Choices.current()
        numbers = values[count + len(self._written) :]
        for i, number in zip(self._numbered, numbers, strict=False):
            choices.of_buffer[leaves[i]._buffer] = self._choice(i, number, leaves, final)
        for (j, part), offset in zip(
            self._parts.items(), numbers[len(self._numbered) :], strict=True
        ):
            choices.note_part(leaves[j], leaves[part.whole], part.strides, offset)
        for buffer, state in self._poisoned.items():
            buffer.replace(state)
        for phi, leaf, buffers in zip(self.phis, leaves, self._outer_links, strict=True):
            for buffer in buffers:
                leaf._buffer.link(buffer, self._poison(phi.name, "another array"))
        for i, j in self._inner_links:
            reason = self._poison(self.phis[i].name, f"`{self.phis[j].name}`")
            leaves[i]._buffer.link(leaves[j]._buffer, reason)
        made: dict[Template, object] = dict(zip(self.phis, leaves, strict=True))
        for tagged in self._joiner.tagged:
            parts = [made[phi] for phi in tagged.phis]
            made[tagged] = tagged.holding(parts, final, skips_first=self._surely_runs)
        for place, template in self._templates.items():
            place.set(instantiate(template, made))
        Deletions.current().reasons |= self._unset
        Variables.current().provisional += self._provisional
        result = instantiate(self._result, made)
        copies = {t: x for t, x in made.items() if isinstance(t, Aggregate) and t.container.mutable}
        Copies.current().add(copies, self._env, len(self._paths), self._where if final else None)
        return None if result is DEAD else result

    def _leaf(self, phi: Phi, order: Shape | None, value: Value) -> Any:
        if not _is_array(phi):
            return phi.holding(value)
        leaf = new_array(value, order)
        leaf._in_doubt = phi.doubt
        for x in filter(_is_mutable, phi.sources):
            if self._side and not _lie_alike(x, leaf):
                leaf._buffer.fix_layout = self._side.specialize
            elif not _lie_alike(x, leaf):
                leaf._buffer.layout_doubt = (
                    f"the memory order of `{phi.name}` differs between paths through {self._where}"
                    "\nThe code then relies on it. Make it one order, with np.ascontiguousarray."
                )
            leaf._buffer.layout_doubt = leaf._buffer.layout_doubt or x._buffer.layout_doubt
            leaf._buffer.fix_layout = leaf._buffer.fix_layout or x._buffer.fix_layout
        return leaf

    def _poison(self, name: str, other: str) -> str:
        return (
            f"`{name}` shares memory with {other} on only some paths through {self._where}\n"
            "One of the two was then written, and the other is used afterwards. "
            f"Assign a copy, or assign in place with `{name}[...] = ...`."
        )


def _has_ended(place: Place, path: Path) -> bool:
    """Whether the variable's own function has returned on this path."""
    flag = Variables.current().return_flags.get(place.home)
    return any(p.home == id(flag) and value is True for p, value in path.edits.items())


def _refuse(side: Side | None, problem: str) -> NoReturn:
    if side is not None:
        side.specialize()
    raise RolledLoops.current().blame(TraceError(problem))


def _is_array(phi: Phi) -> bool:
    return phi.leaf_type.kind is Kind.ARRAY


def _long_axes(x: TracedArray) -> Shape:
    return tuple(axis for axis in x._layout.memory_order if x.shape[axis] not in (0, 1))


def _steps(x: TracedArray) -> list[int]:
    return [step for n, step in zip(x.shape, x._layout.strides, strict=True) if n not in (0, 1)]


def _lie_alike(x: TracedArray, dense: TracedArray) -> bool:
    if x.shape == dense.shape:
        return _steps(x) == _steps(dense)
    return x._layout.transposed(dense._layout.memory_order).is_contiguous(x.itemsize)


def _memory_order(phi: Phi) -> Shape | None:
    """That of the first new source, since an older array that leaves the call keeps its own."""
    arrays = [x for x in phi.sources if _is_mutable(x) and x.ndim > 1]
    new = [x for x in arrays if not current_trace().is_within(x._buffer.trace)]
    for x in (new or arrays)[:1]:
        if list(axes := _long_axes(x)) != sorted(axes) and all(_steps(x)):
            return x._layout.memory_order
    return None


def _differs_in_order(template: Template) -> bool:
    if not isinstance(template, Aggregate):
        return False
    orders = {tuple(x) for x in template.sources if type(x) in (dict, OrderedDict, defaultdict)}
    return len(orders) > 1 or any(map(_differs_in_order, template.parts.values()))


def _add_keys_in_different_orders(paths: Sequence[Path]) -> bool:
    orders: dict[Node, set[tuple[Place, ...]]] = defaultdict(set)
    for path in paths:
        added = (p for p in path.edits if p.key.how == "item" and p.initial is Absent)
        for node, places in itertools.groupby(added, lambda place: place.node):
            orders[node].add(tuple(places))
    return any(len(found) > 1 for found in orders.values())


def _is_mutable(x: object) -> TypeGuard[TracedArray]:
    return type(x) is TracedArray


def _may_alias(a: object, b: object) -> bool:
    return _is_mutable(a) and _is_mutable(b) and a._buffer.may_alias(b._buffer)
