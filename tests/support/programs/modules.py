"""Random programs of the ops that simplification and lowering rewrite, with NumPy's results."""

from typing import NamedTuple

import numpy as np

from zymase import hlo

SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, np.nan]


class Term(NamedTuple):
    value: hlo.Value
    expected: np.ndarray


class RandomProgram:
    """Each method takes a term and emits a step. Steps favour recent terms, so chains form."""

    def __init__(self, seed, terms, special=SPECIAL):
        self.rng = np.random.default_rng(seed)
        self.terms = list(terms)
        self.index = self.terms.pop()
        self.special = special

    def grow(self, steps):
        names = [name for name in dir(self) if name.startswith("step_")]
        for _ in range(steps):
            term = self.terms[-min(self.rng.geometric(0.6), len(self.terms))]
            with np.errstate(all="ignore"):
                value, expected = getattr(self, self.choose(names))(*term)
            assert value.shape == expected.shape
            if 0 < value.size < 200 and value.ndim < 5:
                self.terms.append(Term(value, np.asarray(expected)))
        return self.terms

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def like(self, shape):
        """An earlier term of this shape, a window of one, or a constant."""
        if self.rng.random() < 0.3:
            fill = self.choose(self.special)
            array = np.full(shape, fill) if self.rng.random() < 0.7 else self.rng.normal(size=shape)
            return Term(hlo.constant(array), array)
        for x, a in self.terms[::-1]:
            if (
                a.ndim == len(shape)
                and np.all(np.array(a.shape) >= shape)
                and self.rng.random() < 0.6
            ):
                corner = self.corner(a.shape, shape)
                return Term(hlo.slice_(x, corner, np.add(corner, shape)), a[window(corner, shape)])
        x, a = self.terms[0]
        first = hlo.reshape(hlo.slice_(x, [0] * x.ndim, [1] * x.ndim), ())
        return Term(hlo.broadcast_to(first, shape), np.full(shape, a.flat[0]))

    def corner(self, whole, part):
        return [int(self.rng.integers(n - k + 1)) for n, k in zip(whole, part, strict=True)]

    def place(self, shape):
        """A window's shape, its starts (some dynamic, some out of range) and its true corner."""
        sizes = tuple(self.choose([1, max(n - 1, 1)]) for n in shape)
        options = [self.index, *(Term(hlo.constant(n), n) for n in (0, 0, 1, 9))]
        starts = [self.choose(options) for _ in shape]
        ranges = zip(starts, shape, sizes, strict=True)
        return sizes, [s.value for s in starts], [min(int(s.expected), n - k) for s, n, k in ranges]

    def step_reshape(self, x, a):
        shapes = [(a.size,), (*a.shape, 1), (1, *a.shape), a.squeeze().shape, a.shape[::-1]]
        shape = self.choose(shapes)
        return hlo.reshape(x, shape), a.reshape(shape)

    def step_transpose(self, x, a):
        order = self.rng.permutation(a.ndim)
        return hlo.transpose(x, order), a.transpose(order)

    def step_reverse(self, x, a):
        axes = tuple(axis for axis in range(a.ndim) if self.rng.random() < 0.5)
        return hlo.reverse(x, axes), np.flip(a, axes)

    def step_broadcast(self, x, a):
        axes = self.rng.permutation(a.ndim + 1)[: a.ndim]
        axes = np.sort(axes) if self.rng.random() < 0.7 else axes
        thin = np.moveaxis(a[..., None], range(a.ndim), axes)
        shape = [self.choose([1, 2]) if n == 1 else n for n in thin.shape]
        return hlo.broadcast_in_dim(x, shape, axes), np.broadcast_to(thin, shape)

    def step_slice(self, x, a):
        starts = [self.choose([0, self.rng.integers(n)]) for n in a.shape]
        limits = [self.choose([n, s + 1]) for s, n in zip(starts, a.shape, strict=True)]
        strides = [self.choose([1, 1, 2]) for _ in a.shape]
        return hlo.slice_(x, starts, limits, strides), a[tuple(map(slice, starts, limits, strides))]

    def step_pad(self, x, a):
        low, high = ([self.choose([0, 0, 1, 2, -(n > 2)]) for n in a.shape] for _ in range(2))
        gaps = [self.choose([0, 0, 0, 1]) for _ in a.shape]
        fill = self.like(())
        wide = np.full(
            [n + (n - 1) * k + 4 for n, k in zip(a.shape, gaps, strict=True)], fill.expected
        )
        wide[tuple(slice(2, -2, k + 1) for k in gaps)] = a
        padded = hlo.pad(x, fill.value, low, high, gaps)
        return padded, wide[window([2 - n for n in low], padded.shape)]

    def step_concatenate(self, x, a):
        if a.ndim == 0:
            return x, a
        axis, (y, b) = self.rng.integers(a.ndim), self.like(a.shape)
        return hlo.concatenate([x, y], axis), np.concatenate([a, b], axis)

    def step_sum_of_pads(self, x, a):
        if a.ndim == 0:
            return x, a
        along, total = np.arange(a.ndim) == self.rng.integers(a.ndim), None
        length = int(along @ a.shape)
        for start in self.rng.choice([0, length, 2 * length, 1], 3, replace=False):
            y, b = self.like(a.shape)
            low, high = along * start, along * (2 * length - start)
            y, b = hlo.pad(y, 0, low, high), np.pad(b, np.stack([low, high], 1))
            total = (y, b) if total is None else (total[0] + y, total[1] + b)
        return total

    def step_read(self, x, a):
        sizes, starts, corner = self.place(a.shape)
        return hlo.dynamic_slice(x, starts, sizes), a[window(corner, sizes)]

    def step_write(self, x, a):
        sizes, starts, corner = self.place(a.shape)
        a, where = np.array(a), window(corner, sizes)
        for _ in range(self.choose([1, 2])):
            old = Term(hlo.dynamic_slice(x, starts, sizes), a[where].copy())
            y, b = self.like(sizes)
            y, a[where] = self.choose([(y, b), (y, b), old, (old.value + y, old.expected + b)])
            x = hlo.dynamic_update_slice(x, y, starts)
        return x, a

    def step_arithmetic(self, x, a):
        y, b = self.like(a.shape)
        # Each product is subtracted: a sum could be fused with it, and round once.
        forms = [lambda p, q: p + q, lambda p, q: p - q, lambda p, q: q / p, lambda p, q: p / q]
        form = self.choose([*forms, lambda p, q: q - p * q, lambda p, q: -p])
        return form(x, y), form(a, b)

    def step_select(self, x, a):
        y, b = self.like(a.shape)
        return hlo.select(~(x < y), x, y), np.where(a < b, b, a)

    def step_loop(self, x, a):
        y, b = self.like(a.shape)

        def body(i, total, same, unused, late):
            return [i + 1, total - same, same, unused + total, total]

        start = [hlo.constant(0), x, y, x, y]
        _, total, same, _, late = hlo.while_(lambda i, *_: i < 2, body, start)
        return self.choose([(total, a - b - b), (same, b), (late, a - b)])

    def step_branch(self, x, a):
        y, b = self.like(a.shape)
        index = self.choose([self.index, *(Term(hlo.constant(n), n) for n in (0, -1))])
        found = hlo.case(index.value, [lambda: [x, -x, y], lambda: [x, y, -y]], [x.type] * 3)
        expected = [a, -a, b] if index.expected == 0 else [a, b, -b]
        return self.choose(list(zip(found, expected, strict=True)))


def window(corner, sizes):
    return (*(slice(start, start + n) for start, n in zip(corner, sizes, strict=True)), ...)


def random_module(seed, steps, special=SPECIAL):
    """A function, arguments for it, and the results that it should give."""
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(size=shape) for shape in [(3, 4), (5,), (2, 3, 2)]]
    arrays[0][1, 1:] = rng.choice(special, 3)
    arrays.append(np.array(1))
    with hlo.Builder() as builder:
        terms = [Term(builder.argument(hlo.TensorType(a.shape, a.dtype)), a) for a in arrays]
        kept = RandomProgram(seed, terms, special).grow(steps)[::-4]
        function = builder.finish([term.value for term in kept])
    return hlo.verify(function, "the test"), arrays, [term.expected for term in kept]
