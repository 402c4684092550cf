"""Evaluates expressions, as scalars or as vectors along one axis, and runs the loops round them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from zymase.backends.cpu.codegen import costs, maths, nodes
from zymase.backends.cpu.codegen.llvm.instructions import Instructions, fused
from zymase.backends.cpu.codegen.llvm.text import (
    UNLIKELY,
    UNPREDICTABLE,
    Function,
    element_type,
    literal,
    numbers_of,
    suffix,
    vector_of,
)
from zymase.backends.cpu.codegen.llvm.transposes import transposer
from zymase.backends.cpu.codegen.nodes import Node, const, identity
from zymase.backends.cpu.codegen.schedule import Segment, segments
from zymase.backends.cpu.codegen.statements import Buffer
from zymase.hlo import BOOL, INDEX, DType

_WORK_OF_A_STEP = 48
"""Cycles. A step takes several vectors, to hide the latency of each, until it has this much."""
_MOST_SEGMENTS = 5
_CHOOSE_THEIR_ARGUMENTS = ("load", "guard", "fold")


class Values:
    def __init__(
        self,
        function: Function,
        addresses: dict[Buffer, str],
        known: dict[Node, str],
        tag: Callable[[Buffer], str] = lambda _: "",
    ) -> None:
        """`tag` gives the metadata that tells LLVM which memory a buffer may share."""
        self.f, self._addresses, self._tag = function, addresses, tag
        self.known = known
        """The nodes that have a value here. For the axis of the vectors, it is the first lane's."""
        self.lane: Node | None = None
        self.width = 0
        self._mask: str | None = None
        """The lanes that may read memory, if not all."""
        self.unsafe: frozenset[Buffer] = frozenset()
        """The buffers whose loads must stay where they are."""
        self.diverted: dict[tuple[Buffer, Node], str] = {}
        """The elements in whose place a spare one is read and written, unless this value holds."""
        self.prefers_libm = False
        """For a scalar, since its tables answer sooner than a series does."""
        self._vector_bytes = function.module.processor.vector_bytes

    @contextlib.contextmanager
    def scoped(self) -> Iterator[None]:
        """For code that does not dominate what follows."""
        before = self.known, self.lane, self.width, self._mask
        self.known = dict(self.known)
        yield
        self.known, self.lane, self.width, self._mask = before

    def width_of(self, x: Node) -> int:
        return self.width if self.lane in x.axes else 0

    def _ops(self, dtype: DType, width: int) -> Instructions:
        return Instructions(self.f, dtype, width)

    def as_width(self, x: Node, width: int) -> str:
        if x.kind == "const":
            return self._ops(x.dtype, width).constant(x.data)
        found = self.of(x)
        return (
            self._splat(found, element_type(x.dtype), width)
            if width and not self.width_of(x)
            else found
        )

    def _splat(self, x: str, element: str, width: int) -> str:
        kind = vector_of(element, width)
        first = self.f.value(kind, f"insertelement {kind} poison, {element} {x}, i64 0")
        return self.f.value(
            kind, f"shufflevector {kind} {first}, {kind} poison, <{width} x i32> zeroinitializer"
        )

    def _shuffled(
        self, x: str, element: str, width: int, order: Sequence[object], other: str = "poison"
    ) -> str:
        old = vector_of(element, width)
        return self.f.value(
            vector_of(element, len(order)),
            f"shufflevector {old} {x}, {old} {other}, {numbers_of(order)}",
        )

    def of(self, x: Node) -> str:
        if x.kind == "const":
            return literal(x.data, x.dtype)
        if x is self.lane:
            first = self._splat(self.known[x], "i64", self.width)
            return self.f.value(
                vector_of("i64", self.width), f"add {numbers_of(range(self.width), 'i64')}, {first}"
            )
        pending = [x]  # A long expression would overflow Python's stack.
        while pending:
            y = pending[-1]
            args = () if y.kind in _CHOOSE_THEIR_ARGUMENTS or y in self.known else y.args
            if missing := [z for z in args if z.args and z not in self.known]:
                pending += missing[::-1]
            elif pending.pop() not in self.known:
                found = self._computed(y, self.width_of(y))
                self.known[y] = found
        return self.known[x]

    def _computed(self, x: Node, width: int) -> str:
        match x.kind:
            case "affine":
                return self._sum(x, width)
            case "load":
                return self._load(x.data, x.args[0], width)
            case "guard":
                return self._guarded(x, width)
            case "fold":
                return self._folds([x])[0]
            case "select" if not self.width_of(test := x.args[0]):
                kind, sides = (
                    vector_of(element_type(x.dtype), width),
                    [self.as_width(y, width) for y in x.args[1:]],
                )
                return self.f.value(
                    kind, f"select i1 {self.of(test)}, {kind} {sides[0]}, {kind} {sides[1]}"
                )
        if not (self.prefers_libm and not x.axes) and (found := maths.expansion(x)):
            return self._expanded(x, *found, width)
        args = [self.as_width(y, width) for y in x.args]
        ops = self._ops(x.args[0].dtype, width)
        match x.kind:
            case "select":
                return self._ops(x.dtype, width).select(*args)
            case "compare":
                return ops.compare(x.data, *args)
            case "nonnegative":
                return ops.compare("GE", args[0], ops.constant(0))
            case "convert":
                return ops.converted(args[0], x.dtype)
            case "bitcast":
                kind = vector_of(element_type(x.dtype), width)
                return self.f.value(kind, f"bitcast {ops.type} {args[0]} to {kind}")
            case "clamp":
                low, high = map(ops.constant, x.data)
                clamped = ops.apply("minimum", [ops.apply("maximum", [args[0], low]), high])
                if width or x.data[0]:
                    return clamped
                # As a branch, which keeps the clamp off the path that decides an address.
                is_outside = self.f.integer("icmp ugt", args[0], x.data[1])
                return ops.select(is_outside, clamped, args[0], UNLIKELY)
        return ops.apply(fused(x.kind, x.args), args, x)

    def _expanded(self, x: Node, arithmetic: Node, is_hard: Node | None, width: int) -> str:
        usual, ops = self.as_width(arithmetic, width), self._ops(x.dtype, width)
        if is_hard is None:
            return usual
        args, result = [self.as_width(y, width) for y in x.args], self.f.variable(ops.type, usual)
        test = self.as_width(is_hard, width)
        with self.f.only_if(self._any(test, width), UNLIKELY):
            self.f.set(result, ops.type, ops.select(test, ops.from_libm(x.kind, args), usual))
        return self.f.get(result, ops.type)

    def _any(self, flags: str, width: int) -> str:
        return (
            self.f.call("i1", f"llvm.vector.reduce.or.v{width}i1", (vector_of("i1", width), flags))
            if width
            else flags
        )

    def _sum(self, x: Node, width: int) -> str:
        terms, constant = nodes.linear(x)
        varying = {y: n for y, n in terms.items() if self.width_of(y)}
        rest = nodes.affine([(y, n) for y, n in terms.items() if y not in varying], constant)
        ops, chosen = self._ops(INDEX, width), varying or terms
        # What changes least comes first, so that it can leave the inner loops.
        ordered = sorted(chosen, key=lambda y: self._depth(y))
        total = self.as_width(rest, width) if width else str(constant)
        for y in ordered:
            term = (
                self.of(y)
                if chosen[y] == 1
                else ops.apply("multiply", [self.of(y), ops.constant(chosen[y])])
            )
            total = term if total == "0" else ops.apply("add", [total, term])
        return total

    def _depth(self, x: Node) -> int:
        names = (self.known.get(axis, "") for axis in x.axes)
        return max((int(name[2:]) for name in names if name.startswith("%v")), default=0)

    def _first_place(self, buffer: Buffer, index: Node) -> str:
        """The address that the first lane has."""
        step = nodes.stride(index, self.lane) if self.lane else 0
        offset = self.of(index - self.lane * step if self.lane and step else index)
        element = _stored(buffer.dtype)
        pointer = self.f.offset(self._addresses[buffer], element, offset)
        if self.lane and step:
            return self.f.offset(
                pointer, element, self.f.integer("mul", self.known[self.lane], step)
            )
        if holds := self.diverted.get((buffer, index)):
            spare = self.f.variable("i64", "0")
            return self.f.value(
                "ptr", f"select i1 {holds}, ptr {pointer}, ptr {spare}{UNPREDICTABLE}"
            )
        return pointer

    def _load(self, buffer: Buffer, index: Node, width: int) -> str:
        f, element = self.f, _stored(buffer.dtype)
        kind, step = (
            vector_of(element, width),
            nodes.stride(index, self.lane) if width and self.lane else 1,
        )
        if step is None or (width and self._mask and step != 1):
            start, indices = self._addresses[buffer], self.of(index)
            places = f.value(
                vector_of("ptr", width),
                f"getelementptr {element}, ptr {start}, <{width} x i64> {indices}",
            )
            found = self._masked(
                "gather", f"v{width}p0", (vector_of("ptr", width), places), element
            )
        elif width and self._mask:
            found = self._masked("load", "p0", ("ptr", self._first_place(buffer, index)), element)
        elif -2 <= step <= costs.SHORT_ROW:
            count = width and abs(step) * (width - 1) + 1
            first = self._first_place(buffer, index)
            first = f.offset(first, element, 1 - count) if step < 0 else first
            whole = vector_of(element, count)
            found = f.value(whole, f"load {whole}, ptr {first}, align 1{self._tag(buffer)}")
            found = (
                found if step == 1 else self._shuffled(found, element, count, range(count)[::step])
            )
        else:
            first, found = self._first_place(buffer, index), "poison"
            for lane in range(width):
                one = f.value(
                    element, f"load {element}, ptr {f.offset(first, element, lane * step)}, align 1"
                )
                found = f.value(kind, f"insertelement {kind} {found}, {element} {one}, i64 {lane}")
        if buffer.dtype != BOOL:
            return found
        return f.value(vector_of("i1", width), f"icmp ne {kind} {found}, zeroinitializer")

    def transposed(
        self, load: Node, rows: Segment, columns: Segment, tile: Buffer, width: int
    ) -> None:
        """Copy to `tile`, in rows of this width, what a load reads along two axes.

        The roots of each segment are just its axis. Memory is contiguous along that of the rows.
        """
        f, itemsize = self.f, load.dtype.itemsize
        (down,), (across,) = rows.roots, columns.roots
        start = nodes.substitute(load.args, {down: rows.low, across: columns.low})[0]
        side = min(self._vector_bytes // itemsize, down.extent, across.extent)
        function = transposer(f.module, itemsize, 1 << (side.bit_length() - 1))
        self._addresses[tile] = f.value(
            "ptr", f"alloca [{tile.nbytes} x i8], align 64", at_entry=True
        )
        counts = ", ".join(f"i64 {self.of(x.high - x.low)}" for x in (rows, columns))
        source = (
            f"ptr {self._first_place(load.data, start)}, i64 {nodes.stride(load.args[0], across)}"
        )
        f.do(f"call void {function}({source}, ptr {self._addresses[tile]}, i64 {width}, {counts})")

    def _masked(self, op: str, pointers: str, places: tuple[str, str], element: str) -> str:
        kind, mask = vector_of(element, self.width), self._mask or "splat (i1 true)"
        name = f"llvm.masked.{op}.{suffix(element, self.width)}.{pointers}"
        return self.f.call(
            kind,
            name,
            places,
            ("i32", "1"),
            (vector_of("i1", self.width), mask),
            (kind, "zeroinitializer"),
        )

    def store(self, buffer: Buffer, index: Node, value: str) -> None:
        """`value` has the width of `index`."""
        f, element, width = self.f, _stored(buffer.dtype), self.width_of(index)
        kind, step = (
            vector_of(element, width),
            nodes.stride(index, self.lane) if width and self.lane else 1,
        )
        if buffer.dtype == BOOL:
            value = f.value(kind, f"zext {vector_of('i1', width)} {value} to {kind}")
        first = self._first_place(buffer, index)
        if step == -1:
            value, first = (
                self._shuffled(value, element, width, range(width)[::-1]),
                f.offset(first, element, 1 - width),
            )
        if self._mask and width:
            name, mask = (
                f"llvm.masked.store.{suffix(element, width)}.p0",
                (vector_of("i1", width), self._mask),
            )
            f.call("void", name, (kind, value), ("ptr", first), ("i32", "1"), mask)
            return None
        if step in (1, -1):
            return f.do(f"store {kind} {value}, ptr {first}, align 1{self._tag(buffer)}")
        for lane in range(width):
            one = f.value(element, f"extractelement {kind} {value}, i64 {lane}")
            place = f.offset(first, element, lane * (step or 0))
            f.do(f"store {element} {one}, ptr {place}, align 1")

    def store_rows(self, buffer: Buffer, index: Node, columns: Sequence[str]) -> None:
        """Each lane has a row of these, and the rows follow each other from `index` on."""
        element, width, count = _stored(buffer.dtype), self.width, len(columns)
        pairs = [
            self._shuffled(x, element, width, range(2 * width), y)
            for x, y in zip(columns[::2], [*columns[1::2], "poison"], strict=False)
        ]
        order = [column * width + lane for lane in range(width) for column in range(count)]
        rows = self._shuffled(pairs[0], element, 2 * width, order, *pairs[1:])
        place, kind = self._first_place(buffer, index), vector_of(element, count * width)
        self.f.do(f"store {kind} {rows}, ptr {place}, align 1{self._tag(buffer)}")

    def _guarded(self, x: Node, width: int) -> str:
        f, ops = self.f, self._ops(x.dtype, width)
        test, own, sides = self.of(x.args[0]), self.width_of(x.args[0]), []
        flags = self._ops(BOOL, own)
        for side, holds in (x.args[1], test), (x.args[2], flags.apply("not", [test])):
            if not side.buffers or side in self.known:
                sides.append(self.as_width(side, width))
                continue
            result = f.variable(ops.type, "zeroinitializer")
            holds = flags.apply("and", [holds, self._mask]) if own and self._mask else holds
            with self.scoped(), f.only_if(self._any(holds, own)):
                self._mask = holds if own else self._mask
                f.set(result, ops.type, self.as_width(side, width))
            sides.append(f.get(result, ops.type))
        return f.value(
            ops.type, f"select {flags.type} {test}, {ops.type} {sides[0]}, {ops.type} {sides[1]}"
        )

    def fold_together(self, roots: Sequence[Node]) -> None:
        """Evaluate in one loop those of their folds that read the same memory."""
        groups: list[list[Node]] = []
        for x in nodes.unguarded(roots):
            if x.kind == "fold" and x not in self.known:
                fitting = (group for group in groups if self._are_alike(group[0], x))
                group = next((group for group in fitting if len(group) < costs.MOST_FOLDS), [])
                groups += [group] * (not group)
                group.append(x)
        for group in groups:
            self.known.update(zip(group, self._folds(group), strict=True))

    def _are_alike(self, x: Node, y: Node) -> bool:
        if (x.args[1], x.axes) != (y.args[1], y.axes) or x.buffers.isdisjoint(y.buffers):
            return False
        has_tests = any(z.kind == "nonnegative" for z in nodes.walk([x, y]))
        return not has_tests and len({costs.folded(z, self._vector_bytes)[1] for z in (x, y)}) == 1

    def _folds(self, xs: Sequence[Node]) -> list[str]:
        """They have the same axes."""
        f, over, width = self.f, xs[0].args[1], self.width_of(xs[0])
        nothings = [identity(x.data, x.dtype) for x in xs]

        def variables(width: int) -> list[tuple[Instructions, str]]:
            each = ((self._ops(x.dtype, width), x) for x in nothings)
            return [(ops, f.variable(ops.type, ops.constant(x.data))) for ops, x in each]

        totals = variables(width)
        is_vectorised = not width and costs.folded(xs[0], self._vector_bytes)[1]

        @contextlib.contextmanager
        def run(own: int) -> Iterator[Callable[[Sequence[Node]], None]]:
            partials = variables(own) if own else totals

            def step(terms: Sequence[Node]) -> None:
                for x, term, nothing, (ops, into) in zip(
                    xs, terms, nothings, partials, strict=True
                ):
                    new = self.as_width(term, own or width)
                    if own and self._mask:
                        new = ops.select(self._mask, new, ops.constant(nothing.data))
                    pair = [new, f.get(into, ops.type)]
                    f.set(into, ops.type, ops.apply(fused(x.data, [term]), pair))

            yield step
            for i, (wide, partial) in enumerate(partials if own else ()):
                (ops, total), combiner = totals[i], xs[i].data
                part = self._across(f.get(partial, wide.type), combiner, nothings[i], own)
                f.set(total, ops.type, ops.apply(combiner, [f.get(total, ops.type), part]))

        with self.scoped():
            if not width:
                self.lane, self.width, self._mask = None, 0, None
            known = [y for y in xs[0].axes if y is not self.lane and y in self.known]
            whole = Segment(const(0), const(over.extent), [x.args[0] for x in xs])
            for piece in segments(over, whole, known, nothings.__eq__, _MOST_SEGMENTS):
                self.loop(over, piece, run, (4 if len(xs) < 3 else 2) * is_vectorised)
        return [f.get(total, ops.type) for ops, total in totals]

    def _across(self, x: str, combiner: str, nothing: Node, width: int) -> str:
        """Combine the lanes, by halves."""
        element = element_type(nothing.dtype)
        while width > 1:
            half, rest = (width + 1) // 2, self._ops(nothing.dtype, width).constant(nothing.data)
            parts = [self._shuffled(x, element, width, range(i, i + half), rest) for i in (0, half)]
            x, width = self._ops(nothing.dtype, half).apply(combiner, parts), half
        return self.f.value(element, f"extractelement {vector_of(element, 1)} {x}, i64 0")

    def loop(
        self,
        along: Node,
        piece: Segment,
        run: Callable[[int], contextlib.AbstractContextManager[Callable[[Sequence[Node]], None]]],
        vectors: int,
        hoists: bool = True,
        places: Sequence[Node] = (),
    ) -> None:
        """Steps of up to so many `vectors`, then the rest. `run(width)` gives what does a step.

        `places` are those that a step stores to.
        """
        f, (low, high, roots) = self.f, piece
        count, first, last = (high - low).value, self.of(low), self.of(high)
        if count == 1:
            with self.scoped(), run(0) as step:
                self.known[along] = first
                step(roots)
            return
        is_empty = (
            contextlib.nullcontext()
            if count is not None
            else f.only_if(f.integer("icmp slt", first, last))
        )
        with self.scoped(), is_empty:
            self._hoist(roots if hoists else (), along)
            stretches = self._stretches(roots, vectors, count)
            if is_masked := count is None and vectors > 0 and self._may_mask(roots, places, along):
                stretches[1:] = [(costs.lanes_of(roots, self._vector_bytes), None)]
            for number, (width, size) in enumerate(stretches):
                has_mask = is_masked and number == 1
                if size is None and width and not has_mask:
                    end = f.integer(
                        "add", first, f.integer("and", f.integer("sub", last, first), -width)
                    )
                else:
                    end = last if size is None else f.integer("add", first, size)
                is_once = size == (width or 1)
                is_needed = (
                    f.only_if(f.integer("icmp slt", first, end))
                    if width and count is None
                    else contextlib.nullcontext()
                )
                steps = contextlib.nullcontext(first) if is_once else f.loop(first, end, width or 1)
                with is_needed, run(width) as step, self.scoped(), steps as self.known[along]:
                    if width:
                        self.lane, self.width = along, width
                    if has_mask:
                        self._mask = self._first_lanes(f.integer("sub", last, self.known[along]))
                    step(roots)
                first = end

    def _may_mask(self, roots: Sequence[Node], places: Sequence[Node], along: Node) -> bool:
        """Whether the last positions can be one vector. Only AVX-512 does that for nothing."""
        varying = [x for x in nodes.walk(roots) if along in x.axes]
        is_dense = all(nodes.stride(x.args[0], along) == 1 for x in varying if x.kind == "load")
        is_dense &= all(nodes.stride(x, along) == 1 for x in places)
        return (
            self._vector_bytes == 64 and is_dense and not any(map(costs.is_lane_by_lane, varying))
        )

    def _first_lanes(self, count: str) -> str:
        limit = self.f.value("i8", f"trunc i64 {self.f.integer('smin', count, self.width)} to i8")
        lanes, limits = numbers_of(range(self.width), "i8"), self._splat(limit, "i8", self.width)
        return self.f.value(vector_of("i1", self.width), f"icmp ult {lanes}, {limits}")

    def _stretches(
        self, roots: Sequence[Node], vectors: int, count: int | None
    ) -> list[tuple[int, int | None]]:
        """The width of each loop, and the positions that it takes if those are known."""
        if not vectors:
            return [(0, count)]
        lanes, parts = costs.lanes_of(roots, self._vector_bytes), nodes.walk(roots)
        if not any(x.kind == "fold" for x in parts):
            vectors = min(
                vectors, max(int(_WORK_OF_A_STEP / (sum(map(costs.cycles_of, parts)) + 1)), 1)
            )
            vectors = 1 << (vectors.bit_length() - 1)
        if count is None:
            return [(n * lanes, None) for n in ((4, 1, 0) if vectors == 4 else (vectors, 0))]
        main, rest = count - count % (vectors * lanes), count % (vectors * lanes)
        return [
            (width * (width > 1), size)
            for width, size in ((vectors * lanes, main), (rest, rest))
            if size
        ]

    def _hoist(self, roots: Sequence[Node], along: Node) -> None:
        """Evaluate now what the loop does not change, unless a guard protects it."""
        pending, seen = list(roots), set(roots)
        while pending:
            x = pending.pop()
            is_fixed = along not in x.axes and all(y in self.known for y in x.axes)
            if is_fixed and x.buffers and x.buffers.isdisjoint(self.unsafe):
                self.of(x)
                continue
            args = x.args[:1] if x.kind == "guard" else () if x.kind == "fold" else x.args
            pending += (new := [y for y in args if y not in seen])
            seen.update(new)


def _stored(dtype: DType) -> str:
    return "i8" if dtype == BOOL else element_type(dtype)
