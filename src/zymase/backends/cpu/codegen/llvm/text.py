"""LLVM functions and modules under construction, as text."""

from __future__ import annotations

import contextlib
import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from zymase.hlo import BOOL, DType
from zymase.hlo.abi import THOROUGH, Processor

_NAME = re.compile(r"%v\d+\b")
_LOCAL = re.compile(r"([vL](?<![\w.].)\d+)\b")
_MOST_THOROUGH_LINES = 5000
UNLIKELY, UNPREDICTABLE = ", !prof !0", ", !unpredictable !{}"


def element_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def vector_of(element: str, width: int) -> str:
    """A width of 0 means a scalar."""
    return f"<{width} x {element}>" if width else element


def numbers_of(numbers: Sequence[object], element: str = "i32") -> str:
    """A constant vector, with its type."""
    return f"<{len(numbers)} x {element}> <{', '.join(f'{element} {n}' for n in numbers)}>"


def suffix(element: str, width: int) -> str:
    """As in the name of an intrinsic."""
    return f"v{width}" * bool(width) + {"float": "f32", "double": "f64"}.get(element, element)


def literal(value: Any, dtype: DType) -> str:
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", float(value)).hex().upper()
    half = 1 << (8 * dtype.itemsize - 1)
    return str(value).lower() if dtype == BOOL else str((int(value) + half) % (2 * half) - half)


class Module:
    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.types: dict[str, str] = {}
        """Of each value, in any function."""
        self.numbers = itertools.count()
        self._globals: dict[str, None] = {}
        self._tags: dict[tuple[object, ...], int] = {}
        self._functions: dict[str, str] = {}

    def declare(self, line: str) -> None:
        self._globals[line] = None

    def alias_tag(self, domain: object, kind: object) -> str:
        """Accesses of one domain and different kinds never touch the same memory."""
        if (domain, kind) not in self._tags:
            root = self._tags.setdefault((domain,), 2 * len(self._tags) + 1)
            own = self._tags[domain, kind] = 2 * len(self._tags) + 1
            self.declare(f'!{root} = !{{!"{root}"}}')
            self.declare(f'!{own} = !{{!"{own}", !{root}, i64 0}}')
            self.declare(f"!{own + 1} = !{{!{own}, !{own}, i64 0}}")
        return f", !tbaa !{self._tags[domain, kind] + 1}"

    def define(self, signature: str, function: Function, name: str | None = None) -> str:
        """Returns its name. Equal functions that are given none become one."""
        parts = _LOCAL.split(f"{signature} #0{function.attributes()} {{\n{function.body()}\n}}")
        names = {old: f"{old[0]}{i}" for i, old in enumerate(dict.fromkeys(parts[1::2]))}
        parts[1::2] = map(names.__getitem__, parts[1::2])
        text = "".join(parts)
        text = text.replace("@NAME", name) if name else f"internal {text}"
        return self._functions.setdefault(text, name or f"@f{len(self._functions)}")

    def __str__(self) -> str:
        bits = 8 * self.processor.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        functions = (
            f"define {text.replace('@NAME', name)}" for text, name in self._functions.items()
        )
        ending = [
            f"attributes #0 = {{ nounwind {widths} }}",
            '!0 = !{!"branch_weights", i32 1, i32 5000}',
        ]
        return "\n".join([*self._globals, *functions, *ending])


class Function:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.entry: list[str] = []
        self._lines: list[str] = []
        self._own: set[str] = set()
        self.has_scalar_loops = False

    def name(self, kind: str) -> str:
        new = f"%v{next(self.module.numbers)}"
        self.module.types[new] = kind
        self._own.add(new)
        return new

    def value(self, kind: str, instruction: str, at_entry: bool = False) -> str:
        new = self.name(kind)
        (self.entry if at_entry else self._lines).append(f"{new} = {instruction}")
        return new

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def call(self, kind: str, name: str, *args: tuple[str, str], is_pure: bool = False) -> str:
        """Of an intrinsic or a function outside the module. Each argument comes with its type."""
        # Without `nobuiltin`, LLVM would put other functions in its place.
        promises = " nobuiltin nounwind willreturn memory(none)" * is_pure
        self.module.declare(f"declare {kind} @{name}({', '.join(t for t, _ in args)}){promises}")
        instruction = f"call {kind} @{name}({', '.join(f'{t} {x}' for t, x in args)})"
        return self.value(kind, instruction) if kind != "void" else self.do(instruction) or ""  # type: ignore[func-returns-value]

    def prefetch(self, pointer: str) -> None:
        """It cannot fault, wherever it points."""
        hints = [("i32", n) for n in "031"]  # To read, into the first cache, as data.
        self.call("void", "llvm.prefetch.p0", ("ptr", pointer), *hints)

    def integer(self, op: str, x: object, y: object) -> str:
        if op in ("smin", "smax"):
            return self.call("i64", f"llvm.{op}.i64", ("i64", str(x)), ("i64", str(y)))
        return self.value("i1" if op.startswith("icmp") else "i64", f"{op} i64 {x}, {y}")

    def offset(self, pointer: str, element: str, index: object) -> str:
        return self.value("ptr", f"getelementptr {element}, ptr {pointer}, i64 {index}")

    def variable(self, kind: str, start: str | None = None) -> str:
        """LLVM turns it into registers."""
        pointer = self.value("ptr", f"alloca {kind}", at_entry=True)
        if start is not None:
            self.set(pointer, kind, start)
        return pointer

    def get(self, pointer: str, kind: str) -> str:
        return self.value(kind, f"load {kind}, ptr {pointer}")

    def set(self, pointer: str, kind: str, value: object) -> None:
        self.do(f"store {kind} {value}, ptr {pointer}")

    def label(self) -> str:
        return f"L{next(self.module.numbers)}"

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def go_on_at(self, label: str) -> None:
        self.do(f"br label %{label}")
        self.start(label)

    @contextlib.contextmanager
    def only_if(self, test: str, weights: str = "") -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.do(f"br i1 {test}, label %{inside}, label %{after}{weights}")
        self.start(inside)
        yield
        self.go_on_at(after)

    def leave(self, result: str) -> None:
        self.do(f"ret {result}")
        self.start(self.label())

    @contextlib.contextmanager
    def loop(self, low: object, high: object, step: int = 1) -> Iterator[str]:
        """Gives the position. It may run no step."""
        counter, inside, after = self.variable("i64", str(low)), self.label(), self.label()
        self.do(f"br i1 {self.integer('icmp slt', low, high)}, label %{inside}, label %{after}")
        self.start(inside)
        position = self.get(counter, "i64")
        yield position
        self.set(counter, "i64", following := self.integer("add nsw", position, step))
        self.do(
            f"br i1 {self.integer('icmp slt', following, high)}, label %{inside}, label %{after}"
        )
        self.start(after)

    def free_values(self) -> list[str]:
        """Those of the enclosing function that it uses."""
        used = dict.fromkeys(_NAME.findall("\n".join([*self.entry, *self._lines])))
        return [name for name in used if name not in self._own]

    def attributes(self) -> str:
        return f" {THOROUGH}" * (self.has_scalar_loops and len(self._lines) < _MOST_THOROUGH_LINES)

    def body(self) -> str:
        return "\n".join([*self.entry, *self._lines])
