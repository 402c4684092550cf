"""Random programs of views, writes and arithmetic, and their comparison with NumPy.

A program is written line by line while NumPy runs it, so every line is valid. Its arguments `a` and
`b` and its global `c` are views of two blocks of memory, and may overlap. `i` and `k` are indices.
"""

import itertools
import math
import re
from typing import NamedTuple

import numpy as np

import zymase as zy

SHAPES = [(12,), (3, 4), (4, 3), (2, 6), (2, 3, 2)]
_LINES = 6


def _indices():
    return np.int64(1), np.array([1, -1, 1, 0])


class Writer:
    """Draws expressions that suit the arrays which the program has made so far."""

    def __init__(self, random, scope):
        self.random, self.scope = random, scope

    def pick(self, *options):
        return self.random.choice(options)

    def span(self, size):
        start, stop = sorted(self.random.randint(0, size) for _ in range(2))
        return self.pick(":", "::-1", "::2", "1:", ":-1", "::-2", f"{start}:{stop + 1}")

    def basic_key(self, x, traced=True):
        def entry(size):
            fixed = [self.span(size), self.span(size), str(self.random.randint(-size, size))]
            return self.pick(*fixed, *(["i", "i - 1 : i + 1"] if traced and size > 1 else []))

        entries = [entry(size) for size in x.shape[: self.random.randint(1, 3)]]
        if self.random.random() < 0.15:
            entries.insert(self.random.randint(0, len(entries)), "None")
        return ", ".join([*entries, "..."])

    def key(self, x):
        if self.random.random() < 0.6:
            return self.basic_key(x)
        choices = ("k", "k", "[0, -1, 0, 0]", "k[:2, None]", "i", "0", ":", "::-1")
        return ", ".join(self.pick(*choices) for _ in range(self.random.randint(1, x.ndim or 1)))

    def shape(self, size):
        rows = self.pick(*(n for n in range(1, 13) if size % n == 0))
        return self.pick("-1", f"{rows}, -1", f"-1, 1, {rows}")

    def static_view(self, name, x):
        axes = self.random.sample(range(x.ndim), x.ndim)
        return self.pick(
            name,
            f"{name}[{self.basic_key(x, traced=False)}]",
            f"{name}[{self.basic_key(x, traced=False)}].T",
            f"{name}.transpose({axes})",
            f"{name}.reshape({self.shape(x.size)})",
        )

    def view_or_copy(self, name, x):
        order = repr(self.pick(*"CCFAK"))
        return self.pick(
            *[self.static_view(name, x) for _ in range(4)],
            *[f"{name}[{self.key(x)}]" for _ in range(5)],
            f"{name}.reshape({self.shape(x.size)}, order={order})",
            f"{name}.ravel({order})",
            f"{name}.copy({order})",
            f"np.asarray({name}, order={order})",
            f"np.flip({name}, -1)",
            f"np.squeeze({name})",
            f"np.einsum('...ii->...i', {name}[..., :2, :2])",
            f"np.diagonal({name}, 1)",
            f"np.broadcast_to({name}, {(2, *x.shape)})",
            f"np.lib.stride_tricks.sliding_window_view({name}, 2, -1)",
            f"np.array_split({name}, 2, -1)[1]",
            f"np.concatenate([{name}, {name}[::-1]])",
            f"np.zeros_like({name})",
            f"np.ones({x.shape}, order={order})",
            f"np.arange({x.size}.0).reshape({x.shape})",
            f"np.sin({name})",
            f"{name} * {self.operand(x.shape)}",
        )

    def operand(self, shape):
        """A number, or part of some array that broadcasts to `shape`."""
        name, x = self.array()
        count = self.random.randint(0, min(x.ndim, len(shape)) + 2)
        sizes = shape[max(len(shape) - count, 0) :]
        if len(sizes) <= x.ndim and all(map(int.__le__, sizes[::-1], x.shape[::-1])):
            parts = [self.pick(f":{n}", f"-{n}:", f"{n - 1}::-1") for n in sizes]
            return f"{name}[{', '.join(['-1'] * (x.ndim - len(sizes)) + parts) or '()'}]"
        if math.prod(shape) <= x.size:
            return f"{name}.ravel()[-{math.prod(shape)}:].reshape({shape})"
        return self.pick("0.75", f"{name}.mean()")

    def array(self):
        names = [n for n, x in self.scope.items() if re.fullmatch(r"[abc]|v\d", n) and x.size]
        name = self.pick(*names, names[-1], names[-1])
        return name, np.asarray(self.scope[name])

    def write(self, name, x):
        key = self.key(x)
        part = self.operand(np.shape(eval(f"{name}[{key}]", self.scope)))
        whole, mask = self.operand(x.shape), f"{name} > 0.3"
        return self.pick(
            *[f"{name}[{key}] = before({part})"] * 4,
            *[f"{name}[{key}] {self.pick('+=', '*=', '-=')} {part}"] * 3,
            f"{name} {self.pick('+=', '*=')} {whole}",
            f"np.subtract({whole}, {name}, out={name})",
            # NumPy's `at` writes even to a read-only array.
            *[f"np.add.at({name}, k, {self.operand(())})"] * x.flags.writeable,
            f"{name}[{mask}] = {self.pick('0.25', f'np.sqrt({name}[{mask}])')}",
            f"{name}[{mask}] -= np.broadcast_to({whole}, {x.shape})[{mask}]",
            f"{name}[i:] += {name}[:i].sum()",
            f"{name}.flat[1::3] = before({self.operand(())})",
            f"np.fill_diagonal({name}, {self.operand(())})",
        )

    def line(self, number):
        name, x = self.array()
        if self.random.random() < 0.5:
            return self.write(name, x)
        return f"v{number} = {self.view_or_copy(name, x)}"


class Program(NamedTuple):
    memories: list
    carving: str
    """Gives `a, b, c` from the blocks of memory `m` and `n`."""
    body: str

    def __str__(self):
        return f"m, n of {[x.shape for x in self.memories]}; a, b, c = {self.carving}\n{self.body}"

    def fresh(self):
        return [memory.copy() for memory in self.memories]

    def prepared(self, m, n, before=lambda x: x):
        """The function, and its arguments `a` and `b`."""
        a, b, c = eval(self.carving, {"m": m, "n": n})
        scope = {"np": np, "c": c, "before": before}
        exec(compile(self.body, "<program>", "exec"), scope)
        return scope["program"], a, b

    def run(self, m, n, i, k, before=lambda x: x):
        function, a, b = self.prepared(m, n, before)
        return function(a, b, i, k), [a, b]

    def loss(self, m, n, i, k, before=lambda x: x):
        arrays = [*self.run(m, n, i, k, before)[0], m, n]
        flat = np.concatenate([np.ravel(x) for x in arrays])
        return flat @ np.cos(np.arange(flat.size))


def _attempt(draw):
    """Draw until NumPy accepts."""
    while True:
        try:
            return draw()
        except (IndexError, ValueError, TypeError):
            continue


def write_program(random):
    numbers = np.random.default_rng(random.getrandbits(32))
    memories = [numbers.uniform(-1, 1, random.choice(SHAPES)) for _ in "mn"]
    blocks = {"m": memories[0].copy(), "n": memories[1].copy()}
    scope = dict(zip("ik", _indices(), strict=True), np=np, before=np.copy)
    writer = Writer(random, scope)

    def carve(name):
        block = writer.pick(*"mmn")
        text = writer.static_view(block, blocks[block])
        scope[name] = eval(text, dict(blocks))
        np.max(scope[name])  # Refuses an empty one.
        return text

    def run_line(number):
        line = writer.line(number)
        exec(line, scope)
        return line

    carving = ", ".join(_attempt(lambda name=name: carve(name)) for name in "abc")
    lines = [_attempt(lambda number=number: run_line(number)) for number in range(_LINES)]
    results = ", ".join(name for name in scope if name[0] == "v")
    statements = ["global c", *lines, f"return [{results}]"]
    return Program(memories, carving, "\n    ".join(["def program(a, b, i, k):", *statements]))


# NumPy does not always copy the source of an assignment that overlaps its target, as we do. Its
# runs therefore copy it first, through `before`.


def _sharing(arrays):
    pairs = itertools.combinations(arrays, 2)
    return [np.shares_memory(x, y) for x, y in pairs]


def _assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


def check_effects(programs, on_device=False):
    """Results, arguments and captured arrays, and which of them share memory, are NumPy's."""
    memories = [program.fresh() for program in programs]
    memories = zy.to_device(memories) if on_device else memories
    prepared = [program.prepared(*pair) for program, pair in zip(programs, memories, strict=True)]
    functions, arguments = [each[0] for each in prepared], [each[1:] for each in prepared]

    def run_all(arguments, i, k):
        return [f(*pair, i, k) for f, pair in zip(functions, arguments, strict=True)]

    results = zy.compile(run_all)(arguments, *_indices())
    for program, found, pair, blocks in zip(programs, results, arguments, memories, strict=True):
        own = program.fresh()
        expected, expected_pair = program.run(*own, *_indices(), np.copy)
        for x, y in zip([*found, *blocks], [*expected, *own], strict=True):
            _assert_close(x, y)
            assert on_device or type(x) is type(y)
        assert on_device or _sharing([*found, *pair]) == _sharing([*expected, *expected_pair])


def check_gradients(programs):
    """The gradient with respect to the memory agrees with central differences of NumPy's run."""

    def total(memories, i, k):
        pairs = zip(programs, memories, strict=True)
        return sum(program.loss(*pair, i, k) for program, pair in pairs)

    gradients = zy.grad(total)([program.fresh() for program in programs], *_indices())
    numbers, step = np.random.default_rng(0), 1e-6
    for program, gradient in zip(programs, gradients, strict=True):
        moves = [numbers.normal(size=memory.shape) for memory in program.memories]
        ahead, behind = (
            program.loss(
                *(x + size * move for x, move in zip(program.memories, moves, strict=True)),
                *_indices(),
                np.copy,
            )
            for size in (step, -step)
        )
        slope = sum(map(np.vdot, gradient, moves))
        np.testing.assert_allclose(slope, (ahead - behind) / (2 * step), rtol=1e-5, atol=1e-6)


def check_together(check, programs, **options):
    """One executable holds all the programs. If that fails, find a single one that does."""
    try:
        check(programs, **options)
    except Exception as error:
        if len(programs) == 1:
            raise AssertionError(f"{programs[0]}\n{error!r}") from error
        half = len(programs) // 2
        check_together(check, programs[:half], **options)
        check_together(check, programs[half:], **options)
        raise
