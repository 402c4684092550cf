"""Runs a function op by op in NumPy, which takes far less time than compiling it."""

import itertools
import math

import numpy as np
from scipy import special

from zymase import hlo
from zymase.hlo.composites.cumulative import CUMULATIVE
from zymase.hlo.rewrite import live_ops


class Inexact(Exception):
    """The result would depend on the order of a sum."""


def _divide(x, y):
    if x.dtype.kind in "fc":
        return x / y
    safe = np.where(y == 0, 1, y)
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, safe)) // safe)


def _unsigned(x):
    return x.view(f"u{x.itemsize}")


def _bit_counts(x, count):
    return np.vectorize(lambda n: count(int(n)), [x.dtype])(_unsigned(x))


def _converted(x, dtype):
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    info, x = np.iinfo(dtype), np.nan_to_num(x.astype(float))
    inside = np.where((x > info.min) & (x < info.max), x, 0).astype(dtype)
    low, high = dtype.type(info.min), dtype.type(info.max)
    return np.where(x <= info.min, low, np.where(x >= info.max, high, inside))


_SAME_NAMES = "abs add cbrt ceil cosh floor imag log maximum minimum multiply power real sign sinh"
ELEMENTWISE = {name: getattr(np, name) for name in f"{_SAME_NAMES} sqrt square tan tanh".split()}
ELEMENTWISE |= {f"a{x}": getattr(np, f"arc{x}") for x in ("cos", "sin", "tan", "tan2")}
ELEMENTWISE |= {f"a{x}": getattr(np, f"arc{x}") for x in ("cosh", "sinh", "tanh")}
ELEMENTWISE |= {
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"subtract": np.subtract, "negate": np.negative, "divide": _divide, "select": np.where},
    **{"cosine": np.cos, "sine": np.sin, "exponential": np.exp, "is_finite": np.isfinite},
    **{"exponential_minus_one": np.expm1, "log_plus_one": np.log1p, "next_after": np.nextafter},
    **{"erf": special.erf, "erfc": special.erfc, "lgamma": special.gammaln},
    **{"logistic": special.expit, "round_nearest_even": np.rint, "shift_left": np.left_shift},
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "complex": lambda x, y: x + 1j * y,
    "count_leading_zeros": lambda x: _bit_counts(x, lambda n: 8 * x.itemsize - n.bit_length()),
    "popcnt": lambda x: _bit_counts(x, int.bit_count),
    "remainder": lambda x, y: np.where((y == 0) & (x.dtype.kind != "f"), x, np.fmod(x, y)),
    "round_nearest_afz": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "shift_right_arithmetic": lambda x, y: x.view(f"i{x.itemsize}") >> y.view(f"i{x.itemsize}"),
    "shift_right_logical": lambda x, y: _unsigned(x) >> _unsigned(y),
}
_COMPARISONS = {"EQ": np.equal, "NE": np.not_equal, "LT": np.less, "GT": np.greater}
_COMPARISONS |= {"LE": np.less_equal, "GE": np.greater_equal}


def _assert_exact(x, bound):
    """Sums of multiples of a sixteenth are exact up to a bound."""
    if x.dtype.kind in "fc" and not (
        bound < 2.0 ** (np.finfo(x.dtype).nmant - 4) and np.array_equal(np.rint(x * 16), x * 16)
    ):
        raise Inexact


def _combined(combine, combiner, x):
    if x.dtype.kind in "fc" and combiner in ("add", "multiply"):
        _assert_exact(x, combine(np.maximum(abs(x), combiner == "multiply")).max())
    return combine(x)


def _padded(x, fill, low, high, gaps):
    spans = [n + (n - 1) * gap for n, gap in zip(x.shape, gaps, strict=True)]
    edges = [*zip(low, spans, high, gaps, strict=True)]
    y = np.full([max(a, 0) + n + max(b, 0) for a, n, b, _ in edges], fill, x.dtype)
    y[tuple(slice(max(a, 0), max(a, 0) + n, gap + 1) for a, n, _, gap in edges)] = x
    return y[tuple(slice(max(-a, 0), max(a, 0) + n + b) for a, n, b, _ in edges)]


def _taps(x, fill, counts, window, strides, padding, base=None, dilations=None):
    """For each tap of the window, the elements that it meets."""
    ones = (1,) * x.ndim
    x = _padded(x, fill, *zip(*padding, strict=True), [n - 1 for n in base or ones])
    for tap in itertools.product(*map(range, window)):
        parts = zip(tap, dilations or ones, counts, strides, strict=True)
        yield x[tuple(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in parts)]


def _convolution(op, x, w):
    attrs, dims = op.attrs, op.attrs["dimension_numbers"]
    x, w = x.transpose(dims[0], *dims[2], dims[1]), w.transpose(*dims[5], dims[3], dims[4])
    w = np.flip(w, [i for i, flips in enumerate(attrs.get("window_reversal") or ()) if flips])
    taps = _taps(
        x,
        0,
        (len(x), *(op.result.shape[i] for i in dims[8]), x.shape[-1]),
        (1, *w.shape[:-2], 1),
        (1, *attrs["window_strides"], 1),
        ((0, 0), *attrs["padding"], (0, 0)),
        (1, *attrs["lhs_dilation"], 1),
        (1, *attrs["rhs_dilation"], 1),
    )
    by_batch = attrs["batch_group_count"]
    groups, total = by_batch * attrs["feature_group_count"], 0
    for tap, weights in zip(taps, w.reshape(-1, *w.shape[-2:]), strict=True):
        parts = np.split(tap, groups, 0 if by_batch > 1 else -1), np.split(weights, groups, -1)
        total = total + np.concatenate([*map(np.matmul, *parts)], -1)
    return total.transpose(np.argsort([dims[6], *dims[8], dims[7]]))


def _dot(op, x, y):
    x_batch, y_batch, x_summed, y_summed = op.attrs["dot_dimension_numbers"]

    def grouped(z, batch, summed):
        groups = batch, hlo.other_axes(z.ndim, batch, summed), summed
        shape = [math.prod(z.shape[i] for i in group) for group in groups]
        return z.transpose([i for group in groups for i in group]).reshape(shape)

    return grouped(x, x_batch, x_summed) @ grouped(y, y_batch, y_summed).swapaxes(1, 2)


def _places(indices, dims, shape, operand):
    """For each axis of the operand: the starts of the windows, and the offsets from them."""
    window, dropped, batching, own, index_map, vector = dims
    indices = np.moveaxis(indices[..., None] if vector == indices.ndim else indices, vector, 0)
    indices = np.clip(indices.astype(float), -1e9, 1e9).astype(int)
    grid, points = np.indices(shape, sparse=True), hlo.other_axes(len(shape), window)
    starts, offsets = [0] * len(operand), [0] * len(operand)
    for axis, given in zip(index_map, indices, strict=True):
        starts[axis] = np.expand_dims(given, window)
    for axis, i in zip(batching, own, strict=True):
        offsets[axis] = grid[points[i - (i > vector)]]
    for axis, i in zip(hlo.other_axes(len(operand), dropped, batching), window, strict=True):
        offsets[axis] = grid[i]
    return zip(starts, offsets, operand, strict=True)


def _scatter(op, x, indices, updates):
    dims, fits, place = op.attrs["scatter_dimension_numbers"], True, 0
    for start, offset, n in _places(indices, dims, updates.shape, x.shape):
        fits, place = fits & (start >= 0) & (start + np.max(offset) < n), place * n + start + offset
    order = [*hlo.other_axes(updates.ndim, dims[0]), *dims[0]]
    fits, place, new = (
        np.broadcast_to(y, updates.shape).transpose(order).ravel() for y in (fits, place, updates)
    )
    y, combiner = x.flatten(), hlo.combiner_of(op.regions[0])
    if combiner:
        ELEMENTWISE[combiner].at(y, place[fits], new[fits])
        _assert_exact(y, abs(y).max())
    else:
        y[place[fits]] = new[fits]
    return y


def _select_and_scatter(op, x, source, start):
    window = [op.attrs[key] for key in ("window_dimensions", "window_strides", "padding")]
    keeps = _COMPARISONS[op.regions[0].results[0].op.attrs["comparison_direction"]]
    best, y = np.full(source.shape, -1), np.full(x.size, start)
    for tap in _taps(np.arange(x.size).reshape(x.shape), -1, source.shape, *window):
        best = np.where((tap >= 0) & ((best < 0) | ~keeps(x.flat[best], x.flat[tap])), tap, best)
    np.add.at(y, best[best >= 0], source[best >= 0])
    return y


def _window(starts, sizes, shape):
    firsts = [min(max(int(i), 0), n - k) for i, k, n in zip(starts, sizes, shape, strict=True)]
    return tuple(slice(i, i + k) for i, k in zip(firsts, sizes, strict=True))


def _one(op, xs):
    attrs, kind, (shape, dtype) = op.attrs, op.kind.removeprefix("chlo."), op.result.type[:2]
    x, y = (xs[0], xs[-1]) if xs else (None, None)
    combiner = hlo.combiner_of(op.regions[0]) if op.regions else None
    match kind:
        case "add" | "subtract" | "multiply" if dtype.kind in "fc":
            found = ELEMENTWISE[kind](x, y)
            if not abs(found).max() < 2.0 ** (np.finfo(dtype).nmant - 4):
                raise Inexact
            return found
        case "constant":
            return attrs["value"]
        case "iota":
            return np.indices(shape)[attrs["iota_dimension"]]
        case "compare":
            return _COMPARISONS[attrs["comparison_direction"]](x, y)
        case "convert":
            return _converted(x, dtype)
        case "bitcast_convert":
            return x.view(dtype)
        case "reshape":
            return x
        case "broadcast_in_dim":
            dims = attrs["broadcast_dimensions"]
            x = np.expand_dims(x.transpose(np.argsort(dims)), hlo.other_axes(len(shape), dims))
            return np.broadcast_to(x, shape)
        case "transpose":
            return x.transpose(attrs["permutation"])
        case "reverse":
            return np.flip(x, attrs["dimensions"])
        case "slice":
            return x[tuple(map(slice, *(attrs[key] for key in hlo.SLICE_KEYS)))]
        case "concatenate":
            return np.concatenate(xs, attrs["dimension"])
        case "pad":
            return _padded(x, y, *(attrs[key] for key in hlo.PAD_KEYS))
        case "dynamic_slice":
            return x[_window(xs[1:], shape, x.shape)]
        case "dynamic_update_slice":
            x = x.copy()
            x[_window(xs[2:], xs[1].shape, shape)] = xs[1]
            return x
        case "gather":
            places = _places(y, attrs["dimension_numbers"], shape, x.shape)
            pairs = zip(places, attrs["slice_sizes"], strict=True)
            key = tuple(np.clip(start, 0, n - k) + offset for (start, offset, n), k in pairs)
            return np.broadcast_to(x[key], shape)
        case "scatter":
            return _scatter(op, *xs)
        case "reduce":
            fold = ELEMENTWISE[combiner].reduce
            return _combined(lambda z: fold(z, attrs["dimensions"], z.dtype), combiner, x)
        case "reduce_window":
            taps = np.stack([*_taps(x, y, shape, *(attrs[key] for key in hlo.WINDOW_KEYS))])
            return _combined(lambda z: ELEMENTWISE[combiner].reduce(z, 0, z.dtype), combiner, taps)
        case "select_and_scatter":
            return _select_and_scatter(op, *xs)
        case "dot_general" | "convolution":
            product = _dot if kind == "dot_general" else _convolution
            for factor in xs:
                _assert_exact(factor, 0)
            found = product(op, x, y)
            _assert_exact(found, 8 * abs(found).max() if dtype.kind in "fc" else 0)
            return found
        case "sort":
            return np.sort(x, attrs["dimension"])
    if kind == CUMULATIVE:
        axis, combiner = op.params["axis"], op.params["combiner"]
        flips, run = [axis] * op.params["reverse"], ELEMENTWISE[combiner].accumulate
        return _combined(
            lambda z: np.flip(run(np.flip(z, flips), axis, z.dtype), flips), combiner, x
        )
    return ELEMENTWISE[kind](*xs)


def _results(op, xs):
    own = xs[: len(op.operands)]
    if op.kind == "while":
        (condition, first), (body, second) = ((x, op.captured_by(x, xs)) for x in op.regions)
        while _block(condition, [*own, *first])[0]:
            own = _block(body, [*own, *second])
        return own
    if op.kind in hlo.BRANCHES:
        chosen = int(not own[0]) if op.kind == "if" else int(own[0])
        side = op.regions[chosen if 0 <= chosen < len(op.regions) else -1]
        return _block(side, op.captured_by(side, xs))
    if op.kind == hlo.CHECK:
        if xs[0].any():
            raise op.host(*(x.flat[xs[0].argmax()].item() for x in xs[1:]))
        return []
    if op.kind in ("optimization_barrier", hlo.STOP_GRADIENT):
        return xs
    if op.name in ("composite", "func.call") and op.kind != CUMULATIVE:
        return _block(op.callee_body, xs)
    return [np.asarray(_one(op, xs)).astype(op.result.dtype, copy=False).reshape(op.result.shape)]


def _block(block, inputs):
    known = dict(zip(block.inputs, inputs, strict=True))
    for op in live_ops(block):
        known.update(zip(op.results, _results(op, [known[x] for x in op.inputs]), strict=True))
    return [known[x] for x in block.results]


def evaluate(function, arrays):
    """Raises `Inexact` unless any order of its sums gives these results."""
    with np.errstate(all="ignore"):
        return _block(function.body, [*map(np.asarray, arrays)])
