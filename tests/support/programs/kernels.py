"""Random functions of the ops that the code generator takes, with their gradients.

Floats hold small whole numbers, so any order of a sum gives the same result, to the bit.
"""

import math
import random
from typing import NamedTuple

import numpy as np

from support.ir import reference
from support.ir.derivatives import emit_vjp
from support.ir.modules import types_of
from zymase import hlo
from zymase.hlo import BOOL, INDEX
from zymase.hlo.composites.cumulative import cumulative
from zymase.passes.simplify import simplify

DTYPES = [*map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split())]  # noqa: SIM905
FLOATS = DTYPES[9:11]
_LENGTHS = [1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7, 8, 9, 12, 13, 16, 17, 31, 33, 67, 130, 1031]
_LARGE_LENGTHS = [3, 17, 64, 65, 100, 129, 257, 300, 521, 2053]
_OPS = """
    arithmetic arithmetic arithmetic move move write write reduce reduce dot dot unary function
    convert select pad concatenate read gather scatter running pool convolution check
"""
_CONTROL_FLOW = ["loop", "loop", "sweep", "branch"]
_FUNCTIONS = """
    cbrt ceil cosine exponential exponential_minus_one floor log log_plus_one logistic rsqrt sine
    round_nearest_afz round_nearest_even sqrt tan tanh chlo.acos chlo.acosh chlo.asin chlo.asinh
    chlo.atan chlo.atanh chlo.cosh chlo.erf chlo.erfc chlo.lgamma chlo.sinh chlo.square chlo.tan
"""
_OF_TWO = ["atan2", "power", "divide", "remainder", "chlo.next_after"]
_SHIFTS = ["shift_left", "shift_right_logical", "shift_right_arithmetic"]


def _emit(name, *xs):
    return hlo.emit(name, xs, [xs[0].type]).result


def _frozen(x):
    """For an op whose derivative is not a whole number."""
    return hlo.stop_gradient(x) if hlo.is_inexact(x.dtype) else x


class Style(NamedTuple):
    """Few lengths and few kinds of op make it likely that a program's parts interact."""

    lengths: list
    most_elements: int
    ops: list


class Writer:
    """Emits ops on the values so far, most often on the latest."""

    def __init__(self, draws, style, values, indices, depth=0):
        self.draws, self.style, self.depth = draws, style, depth
        self.values, self.indices = [*values], [*indices]

    def pick(self, *options):
        return self.draws.choice(options)

    def chance(self, p):
        return self.draws.random() < p

    def number(self, low, high):
        return self.draws.randint(low, high)

    def some(self, items, least=0):
        return sorted(self.draws.sample([*items], self.number(least, len(items))))

    def order(self, count):
        return self.draws.sample(range(count), count)

    def length(self, others=1):
        return min(self.pick(*self.style.lengths), max(self.style.most_elements // others, 1))

    def value(self):
        return self.values[-1] if self.chance(0.4) else self.pick(*self.values)

    def array(self):
        x = self.value()
        return x if x.ndim else hlo.broadcast_to(x, (self.length(),))

    def real(self):
        x = self.array()
        return hlo.imag(x) if x.dtype.kind == "c" else x

    def index(self):
        i = self.indices[-1] if self.chance(0.5) else self.pick(*self.indices)
        match self.number(0, 9):
            case 0:
                return hlo.constant(self.number(-1, 3), INDEX)
            case 1 | 2:
                return i + self.pick(-1, 1, 2)
            case 3:
                return self.pick(2, 5) - i if self.chance(0.5) else i * 2
        return i

    def starts(self, shape, sizes):
        dtype = INDEX if self.chance(0.8) else self.pick(*DTYPES[1:9])
        return [
            hlo.convert(self.index() if k < n else hlo.constant(0, INDEX), dtype)
            for n, k in zip(shape, sizes, strict=True)
        ]

    def cast(self, x, dtype):
        if x.dtype.kind in "iu" and hlo.is_inexact(dtype):
            x = hlo.remainder(x, 5)
        return hlo.convert(x, dtype)

    def like(self, shape, dtype):
        """Some value, brought to this type."""
        shape, dtype = tuple(shape), np.dtype(dtype)
        if (same := [x for x in self.values if x.shape == shape]) and self.chance(0.6):
            return self.cast(self.pick(*same), dtype)
        if self.chance(0.1):
            numbers = np.random.default_rng(self.number(0, 99))
            return hlo.constant(
                _contents(numbers, self.pick(shape, ()), dtype) + np.zeros(shape, dtype)
            )
        x = self.value()
        if x.ndim > len(shape):
            sizes = [1] * (x.ndim - len(shape)) + [*x.shape[x.ndim - len(shape) :]]
            x = hlo.dynamic_slice(x, self.starts(x.shape, sizes), sizes)
            x = hlo.reshape(x, sizes[x.ndim - len(shape) :])
        if x.ndim > 1 and self.chance(0.3):
            x = hlo.transpose(x, self.order(x.ndim))
        dims = sorted(self.draws.sample(range(len(shape)), x.ndim))
        for axis, n in enumerate(shape[i] for i in dims):
            if (extra := x.shape[axis] - n) > 0 and self.chance(0.4):
                x = hlo.dynamic_slice_axis(x, axis, self.index(), n)
            elif extra > 0:
                x = hlo.slice_axis(x, axis, start := self.number(0, extra), start + n)
            elif extra and x.shape[axis] > 1:
                low, zeros = self.number(0, -extra), (0,) * x.ndim
                edges = (hlo.resized(zeros, axis, k) for k in (low, -extra - low))
                x = hlo.pad(x, 1, *edges)
        return hlo.broadcast_in_dim(self.cast(x, dtype), shape, dims)

    def mask(self, shape):
        if not shape or self.chance(0.3):
            x = self.like(shape, self.pick(*DTYPES[:11], INDEX, *FLOATS))
            y = self.like(shape, x.dtype)
        elif len(shape) == 2 and self.chance(0.2):
            return hlo.constant(np.tri(*shape, self.number(-2, 2), bool) ^ self.chance(0.5))
        else:
            dtype = self.pick(INDEX, INDEX, INDEX, *DTYPES[1:9])
            x, y = (hlo.iota(shape, self.number(0, len(shape) - 1), dtype) for _ in "xy")
            limit = hlo.broadcast_to(hlo.convert(self.index(), dtype), shape)
            x, y = x * self.pick(1, 1, 2, 3), self.pick(limit, limit, limit + y, limit - y)
        return hlo.compare(x, y, self.pick("LT", "LE", "GT", "GE", "LT", "GE", "EQ", "NE"))

    def combiner(self, dtype):
        if dtype.kind == "c":
            return "add"
        others = ["maximum", "minimum"] + ["multiply", "and", "or"] * (dtype.kind != "f")
        return self.pick("and", "or") if dtype == BOOL else self.pick(*["add"] * 4, *others)

    def arithmetic(self, x=None):
        x = self.value() if x is None else x
        names = ["add", "subtract", "multiply"] * 2 + ["maximum", "minimum"] * (x.dtype.kind != "c")
        names += ["and", "or", "xor", "divide", "remainder", *_SHIFTS] * (x.dtype.kind in "iu")
        name = self.pick("and", "or", "xor") if x.dtype == BOOL else self.pick(*names)
        return _emit(name, *self.draws.sample([x, self.like(x.shape, x.dtype)], 2))

    def unary(self):
        x = self.value()
        if x.dtype == BOOL:
            return ~x
        if x.dtype.kind == "c":
            match self.number(0, 3):
                case 0:
                    return hlo.complex_(hlo.imag(x), hlo.real(-x))
                case 1:
                    return hlo.eq(x, self.like(x.shape, x.dtype))
            x = _frozen(hlo.complex_(*(hlo.clamp(-2, f(x), 2) for f in (hlo.real, hlo.imag))))
            y = self.pick(hlo.abs_, hlo.exponential, lambda z: z / (z + 0.5))(x)
            return self.rounded(hlo.real(y) if y.dtype.kind == "c" else y)
        if x.dtype.kind == "f":
            names = ["negate", "abs", "sign"]
        else:
            names = ["not", "popcnt", "count_leading_zeros"]
            names += ["negate", "abs", "sign"] * (x.dtype.kind == "i")
        match self.number(0, 5):
            case 0:
                return _frozen(hlo.clamp(self.like(x.shape, x.dtype), x, 3))
            case 1:
                return hlo.power(x, self.number(0, 3)) if x.dtype.kind != "f" else x * x
            case 2:  # The sum turns -0 into 0.
                x = hlo.abs_(_frozen(x)) if x.dtype.kind == "f" else x
                return hlo.bitcast_convert(x, f"{self.pick(*'iu')}{x.dtype.itemsize}")
        return _emit(self.pick(*names), x)

    def rounded(self, y):
        y = hlo.select(hlo.is_finite(y), hlo.clamp(-2, y, 2), 0)
        return _frozen(hlo.floor(y * 2 + 0.3713))

    def function(self):
        x = self.value()
        x = x if x.dtype in FLOATS else self.cast(x, self.pick(*FLOATS))
        own = hlo.clamp(-5, _frozen(x), 5) * 0.5 + 0.25
        if self.chance(0.2):
            other = hlo.clamp(-3, _frozen(self.like(x.shape, x.dtype)), 3) + 0.5
            return x * self.rounded(_emit(self.pick(*_OF_TWO), own, other))
        return x * self.rounded(_emit(self.pick(*_FUNCTIONS.split()), own))

    def convert(self):
        return self.cast(self.value(), self.pick(*DTYPES, *FLOATS))

    def select(self, x=None):
        x = self.value() if x is None else x
        other = self.like(x.shape, x.dtype) if self.chance(0.6) else hlo.zeros_like(x)
        return hlo.select(self.mask(x.shape), *self.draws.sample([x, other], 2))

    def move(self):
        x = self.array()
        match self.number(0, 6):
            case 0 | 1:
                return hlo.transpose(x, self.order(x.ndim))
            case 2:
                return hlo.reverse(x, self.some(range(x.ndim), 1))
            case 3:
                starts = [self.number(0, min(n - 1, 2)) for n in x.shape]
                return hlo.slice_(x, starts, x.shape, [self.pick(1, 1, 2, 3) for _ in starts])
            case 4:
                rows = self.pick(*(n for n in range(1, 34) if x.size % n == 0))
                return hlo.reshape(x, self.pick((rows, x.size // rows), (x.size,), x.shape[::-1]))
            case 5:
                return hlo.optimization_barrier(x)[0]
        axis = self.number(0, x.ndim)
        shape = (*x.shape[:axis], self.length(x.size), *x.shape[axis:])
        return hlo.broadcast_in_dim(x, shape, hlo.other_axes(len(shape), [axis]))

    def pad(self):
        x = self.array()
        low, high = ([self.pick(0, 0, 1, 2, -(n > 2)) for n in x.shape] for _ in "lh")
        gaps = [self.pick(0, 0, 0, 0, 1, 2) * (x.size < 500) for _ in low]
        return hlo.pad(x, self.like((), x.dtype), low, high, gaps)

    def concatenate(self):
        x = self.array()
        axis, parts = self.number(0, x.ndim - 1), [x]
        for _ in range(self.pick(1, 1, 2, 3)):
            shape = hlo.resized(x.shape, axis, self.pick(1, 2, x.shape[axis]))
            parts.insert(self.number(0, 1), self.like(shape, x.dtype))
        return hlo.concatenate(parts, axis)

    def part_of(self, shape):
        return [self.pick(1, 1, n, n, max(n - 1, 1), self.number(1, n)) for n in shape]

    def read(self):
        x = self.array()
        return hlo.dynamic_slice(x, self.starts(x.shape, sizes := self.part_of(x.shape)), sizes)

    def write(self, x=None):
        x = self.array() if x is None else x
        sizes = self.part_of(x.shape)
        starts = self.starts(x.shape, sizes)
        if self.chance(0.25):
            starts = [self.number(0, n - k) for n, k in zip(x.shape, sizes, strict=True)]
        if self.chance(0.4):
            return hlo.dynamic_update_slice(x, self.like(sizes, x.dtype), starts)
        source = starts if self.chance(0.5) else self.starts(x.shape, sizes)
        return hlo.dynamic_update_slice(
            x, self.arithmetic(hlo.dynamic_slice(x, source, sizes)), starts
        )

    def indexing(self, x):
        """The indices, the dimension numbers and the window of a gather or a scatter."""
        batching = [0] if x.ndim > 1 and self.chance(0.2) else []
        mapped, sizes = self.some(range(len(batching), x.ndim), 1), [*x.shape]
        for axis in *batching, *mapped:
            sizes[axis] = min(self.pick(1, 1, 1, 2, 3), x.shape[axis]) if axis in mapped else 1
        dropped = [axis for axis in mapped if sizes[axis] == 1 and self.chance(0.8)]
        points = [*x.shape[: len(batching)]]
        for _ in range(self.pick(0, 1, 1, 1, 2)):
            points.append(self.length(math.prod([*points, *sizes])))
        shape = points + [len(mapped)] * (len(mapped) > 1 or self.chance(0.5))
        dtype = self.pick(INDEX, INDEX, *DTYPES[1:9])
        indices = self.like(shape, dtype)
        if shape and self.chance(0.5):
            indices = self.pick(indices, hlo.zeros_like(indices)) + hlo.iota(shape, 0, dtype)
        count = x.ndim - len(dropped) - len(batching)
        window = sorted(self.draws.sample(range(len(points) + count), count))
        dims = (*map(tuple, (window, dropped, batching, batching, mapped)), len(points))
        return indices, dims, sizes

    def gather(self):
        indices, dims, sizes = self.indexing(x := self.array())
        return hlo.gather(x, indices, hlo.GatherDims(*dims), sizes)

    def scatter(self, x=None):
        indices, dims, sizes = self.indexing(x := self.array() if x is None else x)
        old = hlo.gather(x, indices, hlo.GatherDims(*dims), sizes)
        updates = self.arithmetic(old) if self.chance(0.3) else self.like(old.shape, x.dtype)
        name = self.pick(self.combiner(x.dtype), self.combiner(x.dtype), None)
        combine = hlo.COMBINERS.get(name, lambda _, new: new)
        if name == "add" and x.dtype.kind != "c" and self.chance(0.2):
            combine = hlo.subtract
        y = hlo.scatter(x, indices, updates, hlo.ScatterDims(*dims), combine)
        return y if name in ("add", None) else _frozen(y)

    def reduce(self):
        x = self.select(self.array()) if self.chance(0.3) else self.array()
        name = self.combiner(x.dtype)
        if x.dtype in FLOATS and self.chance(0.1):
            x, name = hlo.sign(x), "multiply"
        axes, combine = self.some(range(x.ndim), 1), hlo.COMBINERS[name]
        axes = [self.pick(*axes)] if self.chance(0.5) else axes
        (y,) = hlo.reduce([x], [hlo.identity(name, x.dtype)], axes, lambda a, b: [combine(a, b)])
        y = y if name == "add" else _frozen(y)
        if self.chance(0.6):
            return y
        return self.arithmetic(hlo.broadcast_in_dim(y, x.shape, hlo.other_axes(x.ndim, axes)))

    def running(self):
        x = self.real()
        x = hlo.convert(x, np.int8) if x.dtype == BOOL else x
        name = self.pick("add", "add", "maximum", "minimum", *["multiply"] * (x.dtype.kind != "f"))
        y = cumulative(x, self.number(0, x.ndim - 1), name, self.chance(0.4))
        return y if name == "add" else _frozen(y)

    def pool(self):
        x = self.real()
        name, axes = self.combiner(x.dtype), self.some(range(x.ndim), 1)[-2:]
        sizes = [min(self.number(1, 3), n) if i in axes else 1 for i, n in enumerate(x.shape)]
        window = {
            "window_dimensions": tuple(sizes),
            "window_strides": tuple(self.number(1, n + 1) if n > 1 else 1 for n in sizes),
            "padding": tuple((self.number(0, n - 1), self.number(0, n - 1)) for n in sizes),
        }
        if name == "add" and self.chance(0.3):
            gaps = tuple(self.number(1, min(n, 2)) for n in sizes)
            window |= {"base_dilations": gaps, "window_dilations": gaps}
        start, combine = hlo.identity(name, x.dtype), hlo.COMBINERS[name]
        return hlo.reduce_window([x], [start], lambda a, b: [combine(a, b)], **window)[0]

    def dot(self):
        x = self.array()
        x = self.cast(x, self.pick(*FLOATS)) if x.dtype == BOOL or self.chance(0.3) else x
        axes = self.order(x.ndim)
        summed = axes[: self.pick(0, 1, 1, 1, 1, 1, 2)]
        batch = axes[len(summed) :][: self.pick(0, 0, 1)]
        shape = [x.shape[i] for i in (*batch, *summed)]
        kept = x.size // math.prod(x.shape[i] for i in summed)
        if self.chance(0.8):
            shape.append(self.length(max(kept, math.prod(shape))))
        order = self.order(len(shape))
        y = self.like([shape[i] for i in order], x.dtype)
        own = [order.index(i) for i in range(len(batch) + len(summed))]
        sides = [(x, batch, summed), (y, own[: len(batch)], own[len(batch) :])]
        operands, batches, sums = zip(*self.draws.sample(sides, 2), strict=True)
        return hlo.dot_general(*operands, hlo.DotDims(*batches, *sums))

    def convolution(self):
        rank, dtype = self.pick(1, 1, 2), self.pick(*FLOATS, *FLOATS, DTYPES[3])
        by_feature, by_batch = self.pick((1, 1), (1, 1), (1, 1), (2, 1), (1, 2))
        inputs, outputs = self.number(1, 4), self.pick(1, 2, 3, 9) * by_feature * by_batch
        taps, rhs_gaps, lhs_gaps, strides = (
            tuple(self.pick(*options) for _ in range(rank))
            for options in ((1, 2, 3), (1, 1, 1, 2), (1, 1, 1, 2, 3), (1, 1, 2))
        )
        space = [(n - 1) * gap + self.number(2, 6) for n, gap in zip(taps, rhs_gaps, strict=True)]
        images = [self.number(1, 4) * by_batch, inputs * by_feature, *space]
        operands, dims = [], []
        for shape in images, [inputs, outputs, *taps], None:
            order = self.order(rank + 2)
            dims += [order.index(0), order.index(1), tuple(map(order.index, range(2, rank + 2)))]
            operands += [self.like([shape[i] for i in order], dtype)] if shape else []
        return hlo.convolution(
            *operands,
            hlo.ConvDims(*dims),
            window_strides=strides,
            padding=tuple((self.number(-1, 2), self.number(0, 2)) for _ in taps),
            lhs_dilation=lhs_gaps,
            rhs_dilation=rhs_gaps,
            feature_group_count=by_feature,
            batch_group_count=by_batch,
        )

    def for_xla(self):
        x = self.real()
        if x.dtype in FLOATS:
            half = hlo.convert(hlo.clamp(-9, _frozen(x), 9), np.float16)
            return x * hlo.convert(-half, x.dtype)
        return hlo.sort([x], self.number(0, x.ndim - 1), lambda a, b: a < b)[0]

    def check(self):
        x = self.real()
        x = _frozen(x) if x.dtype in FLOATS else self.cast(x, INDEX)
        failed = hlo.eq(x, self.pick(7, 11, 12, 15, -13))
        hlo.check(failed, lambda *details: LookupError(*details), x, hlo.iota(x.shape, 0))
        return self.arithmetic()

    def inner(self, values=(), indices=()):
        own = [*self.values[-4:], *values], [*self.indices, *indices]
        return Writer(self.draws, self.style, *own, self.depth + 1)

    def changed(self, olds):
        """New values for the carries of a loop, or the results of a branch."""
        self.extend(self.pick(0, 1, 1, 2))
        news = []
        for x in olds:
            match self.number(0, 9):
                case 0 | 1 | 2 if x.ndim:
                    y = self.write(x)
                case 3 if x.ndim:
                    y = self.scatter(x)
                case 4 | 5:
                    y = self.pick(*([z for z in olds if z.type == x.type and z is not x] or [x]))
                case 6:
                    y = self.like(x.shape, x.dtype)
                case 7:
                    y = self.select(x)
                case _:
                    y = self.arithmetic(x)
            news.append(y)
            self.values.append(y)
        return news

    def carries(self):
        first = self.value()
        if self.chance(0.2):  # These may trade places.
            return [x for x in self.values if x.type == first.type][-3:]
        others = [
            self.value,
            lambda: self.like(*first.type[:2]),
            lambda: self.like((), first.dtype),
        ]
        return [first, *(self.pick(*others)() for _ in range(self.pick(0, 0, 1, 1, 2)))]

    def count(self):
        return self.number(0, 5) if self.chance(0.6) else hlo.clamp(0, self.index(), 4)

    def loop(self):
        def body(i, *xs):
            return [i + stride, *self.inner(xs, [hlo.convert(i, INDEX)]).changed(xs)]

        dtype, stride = self.pick(INDEX, INDEX, INDEX, *DTYPES[1:4]), self.pick(1, 1, 1, 2, -1)
        count = self.count()
        count = hlo.constant(count, dtype) if isinstance(count, int) else hlo.convert(count, dtype)
        start = count if stride < 0 else hlo.constant(self.pick(0, 0, 1), dtype)
        counter, *found = hlo.while_(
            lambda i, *_: i < count if stride > 0 else i > 0, body, [start, *self.carries()]
        )
        self.indices += [hlo.convert(counter, INDEX)] * self.chance(0.3)
        self.indices += [x for x in found if x.type == hlo.TensorType((), INDEX)]
        self.values += found[1:]
        return found[0]

    def sweep(self):
        """Each step writes a row or a column, and may read a neighbour."""
        x = self.array()
        axis = x.shape.index(min(x.shape)) if self.chance(0.6) else self.number(0, x.ndim - 1)

        def step(i, x):
            row = hlo.dynamic_slice_axis(x, axis, i + self.pick(0, 0, 0, -1, -1, 1), 1)
            inner = self.inner([row], [i])
            inner.extend(self.pick(0, 0, 1))
            new = inner.arithmetic(row) if self.chance(0.8) else inner.like(row.shape, row.dtype)
            return [i + 1, hlo.dynamic_update_slice(x, new, hlo.resized((0,) * x.ndim, axis, i))]

        count, start = min(x.shape[axis], 9), hlo.constant(self.pick(0, 0, 1), INDEX)
        return hlo.while_(lambda i, _: i < count, step, [start, x])[1]

    def branch(self):
        olds = self.carries()

        def side():
            return olds if self.chance(0.3) else self.inner(olds).changed(olds)

        chosen = self.mask(()) if self.chance(0.6) else self.index()
        found = hlo.case(chosen, [side] * self.pick(2, 2, 3), [x.type for x in olds])
        self.values += found[1:]
        return found[0]

    def extend(self, count):
        names = [x for x in self.style.ops if self.depth < 2 or x not in _CONTROL_FLOW]
        for _ in range(count):
            y = getattr(self, self.pick(*names))()
            self.values += [y] * (y.size <= 2 * self.style.most_elements and y.ndim < 6)


def _contents(numbers, shape, dtype):
    x = numbers.integers(-3, 4, shape)
    if dtype.kind == "c":
        return np.asarray(x + 1j * numbers.integers(-2, 3, shape), dtype)
    if dtype.kind in "iu" and numbers.random() < 0.4:
        edges = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        x = np.where(numbers.random(shape) < 0.2, numbers.choice(edges, shape), x.astype(dtype))
    return np.asarray(x > 0 if dtype == BOOL else x).astype(dtype)


class Case(NamedTuple):
    function: hlo.Function
    """It gives some values, and then the gradient of those that are floats."""
    arrays: list
    expected: list | LookupError


def _draw(draws, uses_xla, most_ops):
    numbers = np.random.default_rng(draws.getrandbits(32))
    is_large = draws.random() < 0.02
    lengths = draws.choices(_LARGE_LENGTHS if is_large else _LENGTHS, k=3)
    ops = draws.sample([*_OPS.split(), *_CONTROL_FLOW], draws.choice([4, 8, 28]))
    style = Style(
        lengths, 200_000 if is_large else 5000, [*ops, "move", *["for_xla"] * uses_xla * 2]
    )
    usual, arrays = draws.choice([*DTYPES, *FLOATS * 6]), []
    for _ in range(draws.randint(1, 3)):
        shape = draws.choices(lengths, k=draws.choice([1, 1, 2, 2, 2, 3]))
        while math.prod(shape) > style.most_elements:
            shape.pop()
        shape = arrays[0].shape if arrays and draws.random() < 0.3 else shape
        arrays.append(_contents(numbers, shape, draws.choice([usual] * 40 + DTYPES)))
    wild = [-1, -7, 2**31, 2**63 - 1, -(2**63), max(lengths), *lengths]
    arrays += [np.array(draws.choice(options), INDEX) for options in (wild, range(5))]

    def values(*args):
        writer = Writer(draws, style, args[:-2], args[-2:])
        writer.extend(draws.randint(1, most_ops))
        new = writer.values[len(args) - 2 :] or args
        return [*dict.fromkeys([*new[-draws.choice([1, 3]) :], draws.choice(new)])]

    def with_gradient(*args):
        seeds = [
            hlo.constant(_contents(numbers, t.shape, t.dtype))
            for t in function.result_types
            if hlo.is_inexact(t.dtype)
        ]
        results, gradient = emit_vjp(function, args, varied, seeds)
        return [*results, *gradient]

    function = hlo.build(values, types_of(arrays))
    varied = [hlo.is_inexact(x.dtype) for x in arrays]
    if any(varied) and any(hlo.is_inexact(t.dtype) for t in function.result_types):
        function = hlo.build(with_gradient, function.arg_types)
    function = simplify(function)
    try:
        return Case(function, arrays, reference.evaluate(function, arrays))
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        return Case(function, arrays, error)


def draw_case(seed, uses_xla=False, most_ops=4):
    draws = random.Random(seed)
    while True:
        try:
            return _draw(draws, uses_xla, most_ops)
        except reference.Inexact:
            continue
