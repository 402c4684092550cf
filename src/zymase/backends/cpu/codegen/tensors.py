"""Arrays that are not computed yet. Moving or combining them only changes their expression."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from zymase import hlo
from zymase.backends.cpu.codegen import nodes
from zymase.backends.cpu.codegen.nodes import Node, const, nonnegative
from zymase.backends.cpu.codegen.statements import Buffer
from zymase.hlo import INDEX, Op, Shape


def axes_of(shape: Sequence[int]) -> list[Node]:
    return [nodes.axis(number, extent) for number, extent in enumerate(shape)]


def flat(index: Sequence[Node], shape: Sequence[int]) -> Node:
    return nodes.affine((x, math.prod(shape[i + 1 :])) for i, x in enumerate(index))


class Tensor(NamedTuple):
    shape: Shape
    node: Node
    """The element at `axes_of(shape)`."""

    @classmethod
    def of(cls, buffer: Buffer, shape: Sequence[int]) -> Tensor:
        return cls(tuple(shape), nodes.load(buffer, flat(axes_of(shape), shape)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def place(self) -> Node:
        """Of the element, in row-major memory."""
        return flat(axes_of(self.shape), self.shape)

    @property
    def whole(self) -> Buffer | None:
        """The buffer that holds just this, in row-major order."""
        node = self.node
        is_whole = node.kind == "load" and node.data.size == self.size
        return node.data if is_whole and node.args[0] is self.place else None

    @property
    def is_view(self) -> bool:
        """Whether it is memory at even strides."""
        node = self.node
        return (
            node.kind == "load"
            and all(nodes.stride(node.args[0], x) for x in node.axes)
            and not node.args[0].buffers
        )

    def at(self, index: Sequence[Node]) -> Node:
        pairs = zip(axes_of(self.shape), index, strict=True)
        new = {old: x for old, x in pairs if old is not x and old in self.node.axes}
        return nodes.substitute([self.node], new)[0] if new else self.node

    def transposed(self, order: Sequence[int]) -> Tensor:
        shape = tuple(self.shape[axis] for axis in order)
        axes = axes_of(shape)
        return Tensor(shape, self.at([axes[i] for i in hlo.inverse_permutation(order)]))

    def broadcast(self, shape: Shape, dimensions: Sequence[int]) -> Tensor:
        axes = axes_of(shape)
        return Tensor(shape, self.at([axes[i] for i in dimensions]))

    def sliced(
        self, shape: Shape, starts: Sequence[Node | int], steps: Sequence[int] = ()
    ) -> Tensor:
        parts = zip(axes_of(shape), starts, steps or [1] * len(shape), strict=True)
        return Tensor(shape, self.at([x * step + start for x, start, step in parts]))

    def padded(self, fill: Tensor, shape: Shape, starts: Sequence[Node | int]) -> Tensor:
        """Laid over `fill`, which has the new shape or no axes."""
        index = [x - start for x, start in zip(axes_of(shape), starts, strict=True)]
        tests = [t for x, n in zip(index, self.shape, strict=True) for t in within(x, n)]
        return Tensor(shape, nodes.guard(tests[::-1], self.at(index), fill.node))

    def reshaped(self, shape: Shape) -> Tensor | None:
        """None if it would merge axes along which the expression does not move evenly."""
        old, new, zero = axes_of(self.shape), axes_of(shape), const(0)
        index, i, j = [zero] * len(old), 0, 0
        while i < len(old) and j < len(new):
            first, start, i, j = i, j, i + 1, j + 1
            while (a := math.prod(self.shape[first:i])) != (b := math.prod(shape[start:j])):
                i, j = (i + 1, j) if a < b else (i, j + 1)
            if own := [k for k in range(first, i) if self.shape[k] > 1]:
                pairs = itertools.pairwise(own)
                if not all(are_mergeable([self.node], old[k], old[m]) for k, m in pairs):
                    return None
                index[own[-1]] = flat(new[start:j], shape[start:j])
        return Tensor(shape, self.at(index))


def stacked(parts: Sequence[Node], along: Node) -> Node | None:
    """One expression for all the parts, if their indices move evenly, as those of windows do."""
    new = {}
    for x, y in (pending := [(parts[0], parts[1])]):
        if x.kind == y.kind == "load" and (step := (y.args[0] - x.args[0]).value) is not None:
            new[x] = nodes.load(x.data, x.args[0] + along * step)
        else:
            pending += zip(x.args, y.args, strict=False)
    (found,) = nodes.substitute(parts[:1], new)
    is_right = all(
        nodes.substitute([found], {along: const(i)})[0] is x for i, x in enumerate(parts)
    )
    return found if is_right else None


def within(x: Node, length: int) -> list[Node]:
    return [nonnegative(x), nonnegative(length - 1 - x)]


def are_mergeable(roots: Sequence[Node], outer: Node, inner: Node) -> bool:
    """Whether a step along `outer` always equals a whole run along `inner`."""
    if outer in roots or inner in roots:
        return False
    for x in nodes.walk(roots):
        if outer in x.args or inner in x.args:
            terms = nodes.linear(x)[0] if x.kind == "affine" else None
            if terms is None or terms.get(outer, 0) != terms.get(inner, 0) * inner.extent:
                return False
    return True


def start_index(start: Node, last: int) -> Node:
    """A start of a slice, clamped as StableHLO says."""
    if start.dtype.kind == "u" and start.dtype.itemsize == 8:
        start = nodes.apply("minimum", start, last)
    return nodes.clamp(nodes.convert(start, INDEX), 0, last)


def indexed_places(
    indices: Tensor, dims: Sequence[object], shape: Shape, operand: Shape, sizes: Shape | None
) -> tuple[list[Node], list[Node]]:
    """Where a gather reads or a scatter writes: for each axis, the start and the offset from it.

    `shape` is that of the result or of the updates. With slice `sizes`, the starts are clamped.
    """
    window, dropped, batching, index_batching, index_map, vector_axis = hlo.GatherDims(*dims)  # type: ignore[arg-type]
    axes = axes_of(shape)
    batch = [axes[i] for i in hlo.other_axes(len(shape), window)]
    starts, offsets = [const(0)] * len(operand), [const(0)] * len(operand)
    for slot, axis in enumerate(index_map):
        place = [*batch[:vector_axis], const(slot), *batch[vector_axis:]][: len(indices.shape)]
        given = indices.at(place)
        starts[axis] = start_index(given, operand[axis] - sizes[axis]) if sizes else given
    for axis, own in zip(batching, index_batching, strict=True):
        offsets[axis] = batch[own - (own > vector_axis)]
    for axis, own in zip(hlo.other_axes(len(operand), dropped, batching), window, strict=True):
        offsets[axis] = axes[own]
    return starts, offsets


def moved(op: Op, xs: Sequence[Tensor]) -> Tensor:
    """The result of an op that only picks elements of its first operand."""
    x, shape, attrs = xs[0], op.result.shape, op.attrs
    match op.kind:
        case "broadcast_in_dim":
            return x.broadcast(shape, attrs["broadcast_dimensions"])
        case "transpose":
            return x.transposed(attrs["permutation"])
        case "slice":
            return x.sliced(shape, attrs["start_indices"], attrs["strides"])
        case "reverse":
            flips = [axis in attrs["dimensions"] for axis in range(len(shape))]
            starts = [(n - 1) * flip for n, flip in zip(shape, flips, strict=True)]
            return x.sliced(shape, starts, [1 - 2 * flip for flip in flips])
        case "dynamic_slice":
            ends = zip(xs[1:], x.shape, shape, strict=True)
            return x.sliced(shape, [start_index(start.node, n - k) for start, n, k in ends])
    places = indexed_places(xs[1], attrs["dimension_numbers"], shape, x.shape, attrs["slice_sizes"])
    return Tensor(shape, x.at([start + offset for start, offset in zip(*places, strict=True)]))


def elementwise(op: Op, args: Sequence[Node]) -> Node:
    kind, dtype, x = op.kind.removeprefix("chlo."), op.result.dtype, args[0]
    match kind:
        case "compare":
            return nodes.compare(op.attrs["comparison_direction"], x, args[1])
        case "select":
            return nodes.select(x, args[1], args[2])
        case "convert":
            return nodes.convert(x, dtype)
        case "bitcast_convert":
            return x if x.dtype == dtype else nodes.make("bitcast", dtype, (x,))
        case "is_finite":
            return nodes.apply("abs", x) < math.inf
        case "clamp":
            return _clamped(x, args[1], args[2])
        case "square":
            return x * x
        case "rsqrt":
            return 1 / nodes.apply("sqrt", x)
        case "logistic":
            return 1 / (1 + nodes.apply("exponential", -x))
        case "power" if args[1].value is not None and (found := _power(x, args[1].value)):
            return found
        case "power" if dtype.kind != "f":  # Its constant exponent was made outside this kernel.
            found = const(1, dtype)
            for bit in range(8 * dtype.itemsize):
                is_set = nodes.compare("NE", args[1] & (1 << bit), 0)
                found, x = nodes.select(is_set, found * x, found), x * x
            return found
    return nodes.apply(kind, *args)


def _clamped(low: Node, x: Node, high: Node) -> Node:
    if x.dtype == INDEX and low.kind == high.kind == "const" and low.data <= high.data:
        return nodes.clamp(x, low.data, high.data)
    return nodes.apply("minimum", nodes.apply("maximum", x, low), high)


def _power(x: Node, n: float) -> Node | None:
    """By products and a root, where that stays within an ulp or two."""
    if x.dtype.kind != "f" or n in (0, 1, 2, 3, 4):
        found, n = const(1, x.dtype), int(n)
        for bit in f"{n:b}":
            found = (
                x
                if found.value == 1 and bit == "1"
                else found * found * x
                if bit == "1"
                else found * found
            )
        return found
    if n in (-1, -2):
        return 1 / x if n == -1 else (1 / x) * (1 / x)
    if n not in (0.5, 1.5, -0.5, -1.5):
        return None
    size = nodes.apply("abs", x)
    root = nodes.apply("sqrt", nodes.select((x < 0) & (size < math.inf), x, size))
    return {0.5: root, 1.5: root * size, -0.5: 1 / root, -1.5: (1 / size) / root}[n]
