"""Functions in all of Python's syntax. Compiled, one does what it did, or raises our error.

Each is called three times, with other arguments and other outer state each time. The results, the
changes to the arguments and all effects must be Python's.
"""

import contextlib
import io
import itertools
import linecache
import os
import random
import re
import textwrap
import warnings

import numpy as np

import zymase as zy
from support.agreement import assert_same

# In a template, E is an expression, V a variable, and a line of B a block.
EXPRESSIONS = """
    E + E ; E - E ; -E ; (E < E) * 1 ; (E < E <= E) * 2 ; (E if E else E) ; (E and E) ; (E or E)
    (not E) * 3 ; (V := E) ; (lambda: V)() ; (lambda a, *, b=E: a + b)(E) ; min(E, E) ; max([E, E])
    abs(E) ; sum(i * V for i in range(3)) ; sum([i for i in (1, 2, 3) if V]) ; [*(E, E)][1]
    {0: E, **{1: E}}[1] ; box.n ; items[0] ; note(E) ; (E in (1, 2)) * 1 ; (E is None) * 1
    any(V > i for i in (0, 2)) * 1 ; int(E) ; len(items)
    narrow[0] ; (narrow[1] if E else 100) ; max(narrow[0], 100) * 3 ; single[0] ; 0.5 ; u[0] ; w[1]
    SCALE ; Config.gain ; getattr(Config, "_" + "bias") ; table["k"] ; len(f"{E}")
    int(os.environ["FUZZED"])
"""
SIMPLE = """
    V = E ; V += E ; V, V = E, E ; V = V = E ; V, *_ = E, E ; V: int = E ; box.n += E ; note(E)
    items[0] = E ; items[int(E) * 0] -= E ; return E ; pass ; del V ; assert E, "no"
    raise KeyError(1) ; import math as c; c = 1
    print(E) ; print("a" if E else "b", f"{E!r}", u) ; log.append(E) ; out.write(f"{E};")
    u, w = w, u ; u = w ; w = u[::-1] ; w = u * 1 ; u[0] = E ; w += 1 ; box.w = w ; u = w = u + 1
"""
COMPOUND = [
    "if E:\n B",
    "if E:\n B\nelif E:\n B\nelse:\n B",
    "for V in range(int(E) % 3):\n L",
    "for V in range(4):\n work(u)\n L",
    "for V in range(50):\n work(u)\n L",
    "for V in (1, 2):\n L\nelse:\n B",
    "for _, V in enumerate([E, E]):\n L",
    "fuelN = 3\nwhile (fuelN := fuelN - 1) and E:\n L\nelse:\n B",
    "try:\n B\nexcept (KeyError, AssertionError):\n B\nelse:\n B",
    "try:\n B\nfinally:\n B",
    "with box as V:\n B",
    "with contextlib.suppress(Exception):\n B",
    "match E:\n case 0 | 1:\n  B\n case V if E:\n  B",
    "match E, E:\n case [1, V]:\n  B\n case _:\n  B",
    "def innerN():\n nonlocal a, b, c\n F\n return 0\nV = innerN()",
    "def itemsN(c):\n yield E\n if E:\n  yield E\nfor V in itemsN(E):\n L",
    "class KindN:\n __n = V\n def get(self):\n  return self.__n if V else 0\nV = KindN().get()",
]
PRELUDE = """
import contextlib
import os

import numpy as np

class Config:
    pass

class Box:
    def __init__(self):
        self.n, self.order = 1, 0
    def __enter__(self):
        return 2
    def __exit__(self, *_):
        self.order = self.order * 3 % 1009

def work(u):
    u[...] = (np.minimum(u + 1, 40) * 3 - np.abs(u)) % 7

def f(a, b, box, items, u, w, narrow, single, out):
    def note(x):
        box.order = (box.order * 7 + x) % 1009
        return x
    c = 1
"""


def options(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" ; ")]


class Writer:
    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), 0

    def filled(self, template, depth):
        def fill(match):
            if match[0] == "V" or depth <= 0 or self.rng.random() < 0.4:
                return self.rng.choice("abc" if match[0] == "V" else "aabbc012")
            return f"({self.filled(self.rng.choice(options(EXPRESSIONS)), depth - 1)})"

        return re.sub(r"\b[EV]\b", fill, template)

    def block(self, depth, in_loop):
        return "\n".join(self.statement(depth, in_loop) for _ in range(self.rng.randint(1, 2)))

    def statement(self, depth, in_loop):
        if depth <= 0 or self.rng.random() < 0.4:
            return self.filled(
                self.rng.choice(options(SIMPLE) + ["break", "continue"] * 2 * in_loop), 2
            )
        self.count += 1
        template = self.filled(self.rng.choice(COMPOUND).replace("N", str(self.count)), 2)

        def block(match):
            inside = self.block(depth - 1, {"B": in_loop, "L": True, "F": False}[match[2]])
            return textwrap.indent(inside, match[1])

        return re.sub(r"(?m)^( +)([BLF])$", block, template)


def describe(seed):
    writer = Writer(seed)
    while True:  # Python allows `:=` only in some places.
        first = writer.block(writer.rng.choice([1, 2, 2, 3]), False)
        blocks = [first, writer.block(2, False), "return a + 2 * b + 3 * c, u, w"]
        source = PRELUDE + textwrap.indent("\n".join(blocks), "    ") + "\n"
        with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            compile(source, "<fuzzed>", "exec")
            return source


def outcome(function, names, numbers, call):
    """All that a caller can see. After an exception, only the effects count."""
    names.update(SCALE=1 + call // 2, log=[])
    names.setdefault("table", {})["k"] = names["Config"]._bias = call % 2
    names["Config"].gain, os.environ["FUZZED"] = 2 - call, str(call)
    box, items, u, w = names["Box"](), [1, 2], np.array([1, call]), np.array([0, 2])
    scalars = np.array([5, 250], np.uint8), np.array([call / 2], np.float32)
    with contextlib.redirect_stdout(printed := io.StringIO()):
        try:
            result = function(*numbers, box, items, u, w, *scalars, out := io.StringIO())
            returned = result[1:] if type(result) is tuple else ()
            pairs = itertools.combinations([getattr(box, "w", np.zeros(1)), u, w, *returned], 2)
            found = result, vars(box), items, u, w, [np.shares_memory(*pair) for pair in pairs]
        except zy.Error:
            raise
        except Exception as error:
            if "grew past 64 bits" in str(error):  # A stated limit.
                raise zy.Error(error) from None
            found = NameError if isinstance(error, NameError) else type(error)
    return found, printed.getvalue(), names["log"], out.getvalue()


def attempt(seed):
    """Returns the error, if the function was refused."""
    source, file, names = describe(seed), f"<fuzzed {seed}>", {"__name__": "fuzzed"}
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    warnings.simplefilter("ignore")
    exec(compile(source, file, "exec"), names)
    plain, compiled = names["f"], zy.jit(names["f"])
    calls = random.Random(seed).sample([[1, 0], [0, 2], [2, 1], [-1, 3]], 3)
    for call, numbers in enumerate(calls if seed % 4 == 0 else np.array(calls)):
        try:
            found = outcome(compiled, names, numbers, call)
        except zy.Error as error:
            return error
        expected = outcome(plain, names, numbers, call)
        try:
            assert_same(found, expected)
        except AssertionError:
            raise AssertionError(f"{numbers}: {found} is not {expected}") from None
    return None
