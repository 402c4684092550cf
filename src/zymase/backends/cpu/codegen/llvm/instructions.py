"""The instructions for one elementwise op on scalars or vectors, with StableHLO's results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zymase.analysis.intervals import range_of_dtype
from zymase.backends.cpu.codegen.llvm.text import Function, element_type, literal, suffix, vector_of
from zymase.backends.cpu.codegen.maths import FROM_LIBM
from zymase.backends.cpu.codegen.nodes import Node
from zymase.hlo import BOOL, DType

# Only a sum with a term of a matrix product may be fused. On aarch64 the sum's flag is enough.
_ON_FLOATS = {
    "add": "fadd",
    "add_product": "fadd contract",
    "subtract": "fsub",
    "multiply": "fmul",
    "product": "fmul contract",
    "divide": "fdiv",
    "remainder": "frem",
}
_ON_INTEGERS = {"add": "add", "plus": "add", "subtract": "sub", "minus": "sub", "multiply": "mul"}
_ON_INTEGERS |= {name: name for name in ("and", "or", "xor", "shl", "lshr")}
_INTRINSICS = {"abs": "fabs", "round_nearest_afz": "round", "round_nearest_even": "roundeven"}
_INTRINSICS |= {name: name for name in ("ceil", "copysign", "floor", "fmuladd", "sqrt")}
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}


def fused(kind: str, terms: Sequence[Node]) -> str:
    """The kind of instruction for an op on these terms."""
    if kind != "add" or terms[0].dtype.kind != "f":
        return kind
    sides = [*terms]
    for x in sides:  # It grows meanwhile.
        sides += x.args[1:] if x.kind == "guard" else ()
    return "add_product" if any(x.kind == "product" for x in sides) else kind


class Instructions:
    """For operands of one dtype and width."""

    def __init__(self, function: Function, dtype: DType, width: int) -> None:
        self._f, self._dtype, self._width = function, dtype, width
        self._element = element_type(dtype)
        self.type, self._flags = vector_of(self._element, width), vector_of("i1", width)
        self._is_signed = dtype.kind == "i"

    def constant(self, value: object) -> str:
        one = literal(value, self._dtype)
        return f"splat ({self._element} {one})" if self._width else one

    def _binary(self, op: str, x: str, y: str) -> str:
        return self._f.value(self.type, f"{op} {self.type} {x}, {y}")

    def _intrinsic(self, name: str, *args: str, flag: bool = False) -> str:
        given = [*((self.type, x) for x in args), *[("i1", "false")] * flag]
        return self._f.call(self.type, f"llvm.{name}.{suffix(self._element, self._width)}", *given)

    def select(self, test: str, x: str, y: str, weights: str = "") -> str:
        return self._f.value(
            self.type, f"select {self._flags} {test}, {self.type} {x}, {self.type} {y}{weights}"
        )

    def compare(self, direction: str, x: str, y: str) -> str:
        relation = direction.lower()
        if self._dtype.kind == "f":
            op = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            op = "icmp " + ("" if relation in ("eq", "ne") else "us"[self._is_signed]) + relation
        return self._f.value(self._flags, f"{op} {self.type} {x}, {y}")

    def converted(self, x: str, dtype: DType) -> str:
        old, element = self._dtype, element_type(dtype)
        new = vector_of(element, self._width)
        if old.kind == "f" and dtype.kind != "f":
            return self._truncated(x, dtype)
        is_wider = old == BOOL or dtype.itemsize > old.itemsize
        if dtype.kind == "f":
            op = (
                f"{'us'[self._is_signed]}itofp"
                if old.kind != "f"
                else "fpext"
                if is_wider
                else "fptrunc"
            )
        else:
            op = f"{'zs'[self._is_signed]}ext" if is_wider else "trunc"
        return x if new == self.type else self._f.value(new, f"{op} {self.type} {x} to {new}")

    def _truncated(self, x: str, dtype: DType) -> str:
        """With saturation, and 0 for NaN. LLVM's intrinsic for that takes a vector apart."""
        whole, (low, high) = Instructions(self._f, dtype, self._width), range_of_dtype(dtype)
        op = f"fpto{'us'[dtype.kind == 'i']}i {self.type} {x} to {whole.type}"
        found = whole.select(
            self.compare("GE", x, self.constant(low)),
            self._f.value(whole.type, op),
            whole.constant(0),
        )
        found = whole.select(self.compare("LT", x, self.constant(low)), whole.constant(low), found)
        return whole.select(
            self.compare("GE", x, self.constant(high + 1)), whole.constant(high), found
        )

    def apply(self, kind: str, args: Sequence[str], node: Node | None = None) -> str:
        """The `node`, if there is one, has the bounds of the operands."""
        if kind in ("maximum", "minimum") and self._dtype.kind == "f":
            return self._extreme(kind, args[0], args[1], node)
        return (
            self._on_floats(kind, args)
            if self._dtype.kind == "f"
            else self._on_integers(kind, args, node)
        )

    def _extreme(self, kind: str, x: str, y: str, node: Node | None) -> str:
        """NaN wins, and -0.0 is below 0.0. Of equals, a comparison picks the second."""
        direction, known = "GT" if kind == "maximum" else "LT", node and node.args[1].value
        first = self.select(self.compare(direction, x, y), x, y)
        if known is not None and (known != 0 or np.signbit(known) == (kind == "minimum")):
            return self.select(self.compare("NE", x, x), x, first)
        second, bits = self.select(self.compare(direction, y, x), y, x), 8 * self._dtype.itemsize
        whole = vector_of(f"i{bits}", self._width)
        pair = [
            self._f.value(whole, f"bitcast {self.type} {z} to {whole}") for z in (first, second)
        ]
        both = self._f.value(
            whole, f"{'and' if kind == 'maximum' else 'or'} {whole} {', '.join(pair)}"
        )
        found = self._f.value(self.type, f"bitcast {whole} {both} to {self.type}")
        if kind == "minimum":  # No bit of a NaN is lost.
            return found
        is_unordered = self._f.value(self._flags, f"fcmp uno {self.type} {x}, {y}")
        return self.select(is_unordered, self.constant(np.nan), found)

    def _on_floats(self, kind: str, args: Sequence[str]) -> str:
        x = args[0]
        if kind in _ON_FLOATS:
            return self._binary(_ON_FLOATS[kind], *args)
        if kind in _INTRINSICS:
            return self._intrinsic(_INTRINSICS[kind], *args)
        if kind == "negate":
            return self._f.value(self.type, f"fneg {self.type} {x}")
        if kind == "sign":
            is_positive = self.compare("GT", self._intrinsic("fabs", x), self.constant(0))
            return self.select(is_positive, self._intrinsic("copysign", self.constant(1), x), x)
        return self.from_libm(kind, args)

    def from_libm(self, kind: str, args: Sequence[str]) -> str:
        f, element = self._f, self._element
        name = FROM_LIBM[kind] + "f" * (self._dtype.itemsize == 4)
        if not self._width:
            return f.call(element, name, *((element, x) for x in args), is_pure=True)
        arrays = [f.variable(self.type, x) for x in args]
        with f.loop(0, self._width) as lane:
            places = [f.offset(array, element, lane) for array in arrays]
            f.set(
                places[0],
                element,
                f.call(
                    element, name, *((element, f.get(p, element)) for p in places), is_pure=True
                ),
            )
        return f.get(arrays[0], self.type)

    def _on_integers(self, kind: str, args: Sequence[str], node: Node | None) -> str:
        x, y, zero, bits = args[0], args[-1], self.constant(0), 8 * self._dtype.itemsize
        if self._dtype == BOOL:
            kind = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}.get(
                kind, kind
            )
        match kind:
            case "negate":
                return self._binary("sub", zero, x)
            case "not":
                return self._binary("xor", x, self.constant(True if self._dtype == BOOL else -1))
            case "maximum" | "minimum":
                return self._intrinsic("us"[self._is_signed] + kind[:3], x, y)
            case "abs":
                return self._intrinsic("abs", x, flag=True) if self._is_signed else x
            case "sign":
                at_most_one = self.apply("minimum", [x, self.constant(1)])
                return (
                    self.apply("maximum", [at_most_one, self.constant(-1)])
                    if self._is_signed
                    else at_most_one
                )
            case "popcnt":
                return self._intrinsic("ctpop", x)
            case "count_leading_zeros":
                return self._intrinsic("ctlz", x, flag=True)
            case "divide" | "remainder":
                return self._divided(kind, x, y, bool(node and node.args[1].low > 0))
        if kind not in _SHIFTS:
            return self._binary(_ON_INTEGERS[kind], x, y)
        shifted = self._binary(
            _SHIFTS[kind], x, self._intrinsic("umin", y, self.constant(bits - 1))
        )
        if _SHIFTS[kind] == "ashr":
            return shifted
        return self.select(
            self._f.value(self._flags, f"icmp ult {self.type} {y}, {self.constant(bits)}"),
            shifted,
            zero,
        )

    def _divided(self, kind: str, x: str, y: str, is_safe: bool) -> str:
        """A divisor of 0, and one of -1 under the least integer, would stop the process."""
        op, one, ones = "us"[self._is_signed] + kind[:3], self.constant(1), self.constant(-1)
        if is_safe:
            return self._binary(op, x, y)
        by_zero = self.compare("EQ", y, self.constant(0))
        divisor = self.select(by_zero, one, y)
        if self._is_signed:
            negates = self.compare("EQ", y, ones)
            x_, divisor = (
                self.select(negates, self.apply("negate", [x]), x),
                self.select(negates, one, divisor),
            )
        else:
            x_ = x
        return self.select(by_zero, ones if kind == "divide" else x, self._binary(op, x_, divisor))
