"""One-op functions for tests of the passes, with Hypothesis drawing their shapes and attributes.

`ELEMENTWISE` maps a name to a case, and `DRAWN` maps one to a strategy of cases.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from jaxlib.mlir.dialects import stablehlo

from support.ir.modules import build
from zymase import hlo
from zymase.hlo.composites.cumulative import COMBINERS, cumulative
from zymase.passes.derivatives.declare import scale


class Arg(NamedTuple):
    """A random array, uniform between its bounds."""

    shape: tuple[int, ...]
    dtype: Any = float
    low: float = -2
    high: float = 2

    def sample(self, rng):
        dtype = np.dtype(self.dtype)
        if dtype.kind in "iub":
            low = max(self.low, 0) if dtype.kind != "i" else self.low
            return rng.integers(low, self.high, self.shape).astype(dtype)
        real, imaginary = rng.uniform(self.low, self.high, (2, *self.shape))
        return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real, dtype)


@dataclasses.dataclass(repr=False)
class Case:
    body: Callable
    args: list[Arg]

    def arrays(self, seed=0):
        rng = np.random.default_rng(seed)
        return [arg.sample(rng) for arg in self.args]

    def stacks(self, lanes):
        """Different arguments for each lane, along a new first axis."""
        return [np.stack(arrays) for arrays in zip(*map(self.arrays, range(lanes)), strict=True)]

    @functools.cached_property
    def function(self):
        return build(self.body, *self.arrays())

    def __repr__(self):
        return str(self.function)


def together(cases):
    """The cases side by side, for the price of one compilation."""

    def body(*args):
        remaining = iter(args)
        return [y for case in cases for y in case.function(*(next(remaining) for _ in case.args))]

    return Case(body, [arg for case in cases for arg in case.args])


def _plain(name):
    return lambda *xs: hlo.emit(name, xs, [xs[0].type]).result


def _elementwise_cases():
    both = """cosine exponential exponential_minus_one log log_plus_one logistic negate rsqrt sign
        sine sqrt tan tanh chlo.acos chlo.acosh chlo.asin chlo.asinh chlo.atan chlo.atanh chlo.conj
        chlo.cosh chlo.sinh chlo.square chlo.tan"""
    real = """cbrt ceil floor round_nearest_afz round_nearest_even chlo.digamma chlo.erf
        chlo.erf_inv chlo.erfc chlo.lgamma"""
    inside_unit = (-0.9, 0.9)
    domains = dict.fromkeys(["log", "log_plus_one", "rsqrt", "sqrt", "power"], (0.2, 3))
    domains |= dict.fromkeys(["chlo.acos", "chlo.asin", "chlo.atanh", "chlo.erf_inv"], inside_unit)
    domains |= {"chlo.acosh": (1.1, 3), "tan": inside_unit, "chlo.tan": inside_unit}
    binary = "add atan2 divide maximum minimum multiply power subtract"
    for dtype, label in ((float, ""), (complex, "complex ")):
        x = Arg((2, 3), dtype)
        for arity, names in ((1, both), (2, binary), (1, real if dtype is float else "")):
            for name in names.split():
                arg = Arg(x.shape, dtype, *domains.get(name, ()))
                yield label + name, Case(_plain(name), [arg] * arity)
        for name, body in {"abs": hlo.abs_, "real": hlo.real, "imag": hlo.imag}.items():
            yield label + name, Case(body, [x])
        yield label + "scale", Case(scale, [x, x])
        yield label + "constant powers", Case(lambda x: [x**k for k in (0, 1, 2, 3, -1)], [x])
        yield label + "constant divisor", Case(lambda x: x / 3, [x])
        yield label + "optimization_barrier", Case(hlo.optimization_barrier, [x, x])
    x, scalar, positive = Arg((2, 3)), Arg(()), Arg((2, 3), float, 1.2, 4)
    yield "complex", Case(hlo.complex_, [x, x])
    yield "convert", Case(lambda x: hlo.convert(x, complex), [x])
    yield "bitcast_convert", Case(lambda x: hlo.bitcast_convert(x, x.dtype), [x])
    yield "chlo._asin_acos_kernel", Case(_plain("chlo._asin_acos_kernel"), [Arg((2, 3), complex)])
    for name, arity in (("exp2", 1), ("log2", 1), ("fma", 3)):
        if hasattr(stablehlo, f"{name.title()}Op"):  # Only newer bindings define these.
            yield name, Case(_plain(name), [positive] * arity)
    yield "remainder", Case(hlo.remainder, [Arg((2, 3), float, -9, 9), x])
    yield "chlo.next_after", Case(_plain("chlo.next_after"), [x, x])
    yield "chlo.bessel_i1e", Case(_plain("chlo.bessel_i1e"), [Arg((40,), float, -30, 30)])
    yield "chlo.polygamma", Case(lambda x: hlo.chlo("polygamma", 2, x), [positive])
    yield "chlo.zeta", Case(_plain("chlo.zeta"), [positive, positive])
    bits = {"exponent_bits": 10, "mantissa_bits": 52}
    yield (
        "reduce_precision",
        Case(lambda x: hlo.emit("reduce_precision", [x], [x.type], bits).result, [x]),
    )
    for label, bound in (("", x), ("scalar ", scalar)):
        pred = Arg(bound.shape, bool)
        yield (
            label + "select",
            Case(lambda *xs: hlo.emit("select", xs, [xs[1].type]).result, [pred, x, x]),
        )
        yield (
            label + "clamp",
            Case(lambda *xs: hlo.emit("clamp", xs, [xs[1].type]).result, [bound, x, bound]),
        )


ELEMENTWISE = dict(_elementwise_cases())
DRAWN = {}


def drawn(recipe):
    DRAWN[recipe.__name__.strip("_")] = st.composite(recipe)()
    return recipe


# Hypothesis starts from the first choices, so the telling ones come first.
LENGTHS = st.sampled_from([3, 2, 4, 1, 5, 3, 2, 4, 3, 2, 1, 0])
DTYPES = st.sampled_from([float, float, complex])
INDEX_DTYPES = st.sampled_from([np.int64, np.int32, np.int8, np.uint8, np.uint32, np.uint64])
STEPS = st.sampled_from([2, 1, 1, 3])
MARGINS = st.sampled_from([1, 0, 2, 0, -1, 3, -2])


def _several(draw, strategy, count):
    return tuple(draw(strategy) for _ in range(count))


def _shape(draw, least=0, most=3):
    return _several(draw, LENGTHS, most - draw(st.integers(0, most - least)))


def _array(draw, least=0, most=3):
    return Arg(_shape(draw, least, most), draw(DTYPES))


def _order(draw, count):
    return tuple(draw(st.permutations(range(count))))


def _axis(draw, x):
    return draw(st.integers(0, len(x.shape) - 1))


def _subset(draw, count):
    return _order(draw, count)[draw(st.integers(0, count)) :]


def _placed(axes, lengths):
    """The shape that has these lengths at these axes."""
    return tuple(length for _, length in sorted(zip(axes, lengths, strict=True)))


@drawn
def _reshape_transpose_reverse(draw):
    x = _array(draw)
    order, flipped = _order(draw, len(x.shape)), _subset(draw, len(x.shape))
    return Case(
        lambda x: [
            hlo.reshape(x, (1, *x.shape[::-1])),
            hlo.transpose(x, order),
            hlo.reverse(x, flipped),
        ],
        [x],
    )


@drawn
def _broadcast_in_dim(draw):
    shape = _shape(draw, most=4)
    axes = _subset(draw, len(shape))
    x = Arg(tuple(1 if draw(st.booleans()) else shape[axis] for axis in axes), draw(DTYPES))
    return Case(lambda x: hlo.broadcast_in_dim(x, shape, axes), [x])


@drawn
def _slice(draw):
    x = _array(draw, 1)
    starts = [draw(st.integers(0, n // 2)) for n in x.shape]
    limits = [n - draw(st.integers(0, n // 2)) for n in x.shape]
    strides = _several(draw, STEPS, len(x.shape))
    return Case(lambda x: hlo.slice_(x, starts, limits, strides), [x])


@drawn
def _pad(draw):
    x = _array(draw, 1)
    gaps = [step - 1 for step in _several(draw, STEPS, len(x.shape))]
    low = _several(draw, MARGINS, len(x.shape))
    high = [
        max(draw(MARGINS), -(n + max(n - 1, 0) * gap + before))
        for n, gap, before in zip(x.shape, gaps, low, strict=True)
    ]
    return Case(lambda x, fill: hlo.pad(x, fill, low, high, gaps), [x, Arg((), x.dtype)])


@drawn
def _concatenate(draw):
    x = _array(draw, 1)
    axis = _axis(draw, x)
    shapes = [(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in _shape(draw, 2)]
    return Case(lambda *xs: hlo.concatenate([*xs, xs[0]], axis), [Arg(s, x.dtype) for s in shapes])


def _extent(draw, length):
    """How much of an axis a window covers."""
    return draw(st.sampled_from([n for n in (2, 1, 3, 2, 1, length, 0) if n <= length]))


@drawn
def _dynamic_slice_and_update(draw):
    x = _array(draw, 1)
    update = Arg(tuple(_extent(draw, n) for n in x.shape), x.dtype)
    return Case(
        lambda x, u, *at: [hlo.dynamic_slice(x, at, u.shape), hlo.dynamic_update_slice(x, u, at)],
        [x, update, *[Arg((), draw(INDEX_DTYPES), -2, 6)] * len(x.shape)],
    )


def _windows_at_indices(draw):
    """The operand's shape, indices (some out of range), dimensions, sizes, the result's shape."""
    shape = tuple(max(n, 1) for n in _shape(draw, 1))
    roles = _several(draw, st.sampled_from(["collapsed", "window", "batching"]), len(shape))
    collapsed, window, batching = (
        tuple(axis for axis, role in enumerate(roles) if role == name)
        for name in ("collapsed", "window", "batching")
    )
    sizes = tuple(_extent(draw, n) if axis in window else 1 for axis, n in enumerate(shape))
    index_map = tuple(axis for axis in _subset(draw, len(shape)) if axis not in batching)
    lengths = [*(shape[axis] for axis in batching), *_shape(draw, most=2)]
    has_vector_axis = len(index_map) != 1 or draw(st.booleans())
    axes = _order(draw, len(lengths) + has_vector_axis)
    vector_axis = axes[-1] if has_vector_axis else len(lengths)
    index_shape = _placed(axes, lengths + [len(index_map)] * has_vector_axis)
    result = [n for axis, n in enumerate(index_shape) if axis != vector_axis]
    offsets = tuple(sorted(_order(draw, len(result) + len(window))[: len(window)]))
    for position, axis in zip(offsets, window, strict=True):
        result.insert(position, sizes[axis])
    dims = (offsets, collapsed, batching, axes[: len(batching)], index_map, vector_axis)
    indices = Arg(index_shape, draw(INDEX_DTYPES), -1, max(shape))
    return shape, indices, dims, sizes, tuple(result)


@drawn
def _gather(draw):
    shape, indices, dims, sizes, _ = _windows_at_indices(draw)
    x = Arg(shape, draw(DTYPES))
    return Case(lambda x, i: hlo.gather(x, i, hlo.GatherDims(*dims), sizes), [x, indices])


def _scatter_with(draw, combines, dtypes):
    shape, indices, dims, _, update_shape = _windows_at_indices(draw)
    combine, dtype, dims = draw(st.sampled_from(combines)), draw(dtypes), hlo.ScatterDims(*dims)
    args = [Arg(shape, dtype), indices, Arg(update_shape, dtype, 0.5, 1.2)]
    return Case(lambda x, i, updates: hlo.scatter(x, i, updates, dims, combine), args)


@drawn
def _scatter_sum(draw):
    return _scatter_with(draw, [hlo.add, hlo.subtract], DTYPES)


@drawn
def _scatter_overwrite(draw):
    return _scatter_with(draw, [lambda old, new: new], DTYPES)


@drawn
def _scatter_extreme(draw):
    return _scatter_with(draw, [hlo.maximum, hlo.minimum], st.just(float))


@drawn
def _scatter_any_body(draw):
    combines = [hlo.multiply, lambda old, new: new - 0.5 * old, lambda old, new: old]
    return _scatter_with(draw, combines, DTYPES)


@drawn
def _scatter_variadic(draw):
    shape, indices, dims, _, update_shape = _windows_at_indices(draw)

    def body(x, y, i, u, v):
        scalars, weight = [hlo.scalar_type(x)] * 4, hlo.constant(0.25, x.dtype)
        region = hlo.Region(scalars, lambda x, y, u, v: [x + weight * u * y, hlo.sine(y) + v])
        attrs = {"scatter_dimension_numbers": hlo.ScatterDims(*dims)}
        return hlo.emit("scatter", [x, y, i, u, v], [x.type] * 2, attrs, [region]).results

    return Case(body, [*[Arg(shape)] * 2, indices, *[Arg(update_shape)] * 2])


@drawn
def _dot_general(draw):
    batch, contracting, *free = (_shape(draw, most=most) for most in (1, 2, 2, 1))
    shared, dtype = batch + contracting, draw(DTYPES)
    lhs, rhs = (_order(draw, len(shared + own)) for own in free)
    b, c = len(batch), len(shared)
    dims = hlo.DotDims(lhs[:b], rhs[:b], lhs[b:c], rhs[b:c])
    args = [Arg(_placed(lhs, shared + free[0]), dtype), Arg(_placed(rhs, shared + free[1]), dtype)]
    return Case(lambda x, y: hlo.dot_general(x, y, dims), args)


def _sliding(draw, rank, margins=MARGINS):
    """The lengths of a base, and a window's lengths, strides and padding."""
    base = tuple(n + 2 if n else 0 for n in _several(draw, LENGTHS, rank))
    padding = tuple(_several(draw, margins, 2) if n > 3 else (1, 0) for n in base)
    return base, _several(draw, STEPS, rank), _several(draw, STEPS, rank), padding


@drawn
def _convolution(draw):
    rank = draw(st.sampled_from([2, 1, 2, 1, 3, 0]))
    space, window, strides, padding = _sliding(draw, rank)
    feature_groups, batch_groups = draw(st.sampled_from([(2, 1), (1, 2), (1, 1), (3, 1), (1, 3)]))
    batch, inner, outer = _several(draw, STEPS, 3)
    lhs, rhs, out = (_order(draw, rank + 2) for _ in range(3))
    dims = hlo.ConvDims(*lhs[:2], lhs[2:], *rhs[:2], rhs[2:], *out[:2], out[2:])
    attrs = {
        "window_strides": strides,
        "padding": padding,
        "lhs_dilation": _several(draw, STEPS, rank),
        "rhs_dilation": _several(draw, STEPS, rank),
        "window_reversal": _several(draw, st.booleans(), rank),
        "feature_group_count": feature_groups,
        "batch_group_count": batch_groups,
    }
    dtype = draw(DTYPES)
    x = Arg(_placed(lhs, (batch * batch_groups, inner * feature_groups, *space)), dtype)
    kernel = Arg(_placed(rhs, (inner, outer * feature_groups * batch_groups, *window)), dtype)
    return Case(lambda x, kernel: hlo.convolution(x, kernel, dims, **attrs), [x, kernel])


def _reduction(draw, shape, reduce, combiners):
    """`reduce(operands, inits, body)` with a body of one op."""
    name = draw(st.sampled_from(combiners))
    combine, identity = COMBINERS[name]
    x = Arg(shape, draw(DTYPES) if name in ("add", "multiply") else float, -1.3, 1.3)

    def body(x, init):
        # How often the initial value takes part is open, so only an extreme may start elsewhere.
        inits = [identity(x.dtype), init] if name in ("maximum", "minimum") else [identity(x.dtype)]
        return [reduce([x], [start], lambda a, b: [combine(a, b)])[0] for start in inits]

    return Case(body, [x, Arg((), x.dtype)])


def _variadic_reduction(shape, reduce):
    """An argmax that carries a payload, a product of dual numbers, and a body that captures."""

    def body(x, y):
        weight = hlo.constant(0.125, x.dtype)

        def larger(a, a_payload, b, b_payload):
            return [hlo.select(a >= b, a, b), hlo.select(a >= b, a_payload, b_payload)]

        def dual_product(a, da, b, db):
            return [a * b, da * b + a * db]

        return [
            reduce([x, y], [-9, 0], larger)[1],
            *reduce([x, y], [1, 0], dual_product),
            *reduce([x], [0], lambda a, b: [a + b + weight * a * b]),
        ]

    return Case(body, [Arg(shape, float, -1, 1), Arg(shape)])


def _over_axes(draw):
    shape = _shape(draw)
    axes = _subset(draw, len(shape))
    return shape, lambda xs, inits, body: hlo.reduce(xs, inits, axes, body)


def _over_windows(draw):
    rank = draw(st.sampled_from([2, 1, 2, 1, 3]))
    shape, sizes, strides, padding = _sliding(draw, rank)
    window = {"window_dimensions": sizes, "window_strides": strides, "padding": padding}
    if draw(st.booleans()):
        window["base_dilations"] = _several(draw, STEPS, rank)
        window["window_dilations"] = _several(draw, STEPS, rank)
    return shape, functools.partial(hlo.reduce_window, **window)


def _over_prefixes(draw):
    n = draw(st.sampled_from([3, 2, 7, 4, 21]))
    reach = draw(st.sampled_from([(n - 1, 0), (0, n - 1)]))
    window = {"window_dimensions": (1, n), "padding": ((0, 0), reach)}
    return (2, n), functools.partial(hlo.reduce_window, **window)


@st.composite
def _reductions(draw, over, combiners):
    if combiners is None:
        return _variadic_reduction(*over(draw))
    return _reduction(draw, *over(draw), combiners)


DRAWN |= {
    f"{op}_{label}": _reductions(over, combiners)
    for op, over in (("reduce", _over_axes), ("window", _over_windows), ("prefix", _over_prefixes))
    for label, combiners in (
        ("sum", ["add"]),
        ("extreme", ["maximum", "minimum"]),
        ("any_body", ["multiply", "logaddexp"]),
        ("variadic", None),
    )
}


@drawn
def _cumulative(draw):
    x = Arg(_shape(draw, 1, 2))
    axis, reverse = _axis(draw, x), draw(st.booleans())
    return Case(lambda x: [cumulative(x, axis, name, reverse) for name in COMBINERS], [x])


@drawn
def _select_and_scatter(draw):
    rank = draw(st.sampled_from([2, 1]))
    shape, sizes, strides, padding = _sliding(draw, rank, st.sampled_from([1, 0, 2]))
    window = {"window_dimensions": sizes, "window_strides": strides, "padding": padding}
    counts = tuple(map(hlo.window_count, shape, sizes, strides, padding, [1] * rank, [1] * rank))
    select = draw(st.sampled_from([lambda a, b: a >= b, lambda a, b: a * a < b * b]))
    scatter = draw(st.sampled_from([hlo.add, hlo.multiply, hlo.add, hlo.maximum]))
    return Case(
        lambda x, source, init: hlo.select_and_scatter(x, source, init, select, scatter, **window),
        [Arg(shape), Arg(counts), Arg(())],
    )


@drawn
def _sort(draw):
    payload = _array(draw, 1)
    axis = _axis(draw, payload)

    def precedes(rank, other_rank, key, other_key, *_):
        return (rank < other_rank) | (hlo.eq(rank, other_rank) & (key > other_key))

    args = [Arg(payload.shape, int, 0, 2), Arg(payload.shape), payload]
    return Case(lambda *xs: hlo.sort(xs, axis, precedes), args)


@drawn
def _top_k(draw):
    shape = _shape(draw, 1)
    kept = (*shape[:-1], _extent(draw, shape[-1]))

    def body(x):
        types = [hlo.TensorType(kept, np.dtype(dtype)) for dtype in (x.dtype, np.int32)]
        return hlo.emit("chlo.top_k", [x], types, {"k": kept[-1]}).results

    return Case(body, [Arg(shape)])


@drawn
def _fft(draw):
    lengths = tuple(max(n, 1) for n in _shape(draw, 1))
    shape = _shape(draw, most=1) + lengths

    def body(x, z, half):
        kinds = ((x, "RFFT"), (z, "FFT"), (z, "IFFT"), (half, "IRFFT"))
        return [hlo.fft(operand, kind, lengths) for operand, kind in kinds]

    half = Arg((*shape[:-1], shape[-1] // 2 + 1), complex)
    return Case(body, [Arg(shape), Arg(shape, complex), half])


@drawn
def _batch_norm(draw):
    x = Arg(tuple(max(n, 2) for n in _shape(draw, 2)))
    axis = _axis(draw, x)
    attrs, feature = {"epsilon": np.float32(0.125), "feature_index": axis}, Arg((x.shape[axis],))

    def body(x, ct, gain, offset, mean, variance):
        three = [x.type, gain.type, gain.type]
        ops = (
            ("batch_norm_inference", [x, gain, offset, mean, variance], [x.type]),
            ("batch_norm_training", [x, gain, offset], three),
            ("batch_norm_grad", [x, gain, mean, variance, ct], three),
        )
        return [y for name, xs, types in ops for y in hlo.emit(name, xs, types, attrs).results]

    return Case(body, [x, x, feature, feature, feature, feature._replace(low=0.5)])


@drawn
def _map(draw):
    x = _array(draw)

    def body(x, y):
        weight = hlo.constant(0.25, x.dtype)
        region = hlo.Region([weight.type] * 2, lambda a, b: [hlo.sine(a) * b + weight * a])
        return hlo.emit(
            "map", [x, y], [x.type], {"dimensions": tuple(range(x.ndim))}, [region]
        ).result

    return Case(body, [x, x])
