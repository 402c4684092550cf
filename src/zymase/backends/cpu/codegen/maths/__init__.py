"""Elementary functions as arithmetic that vectorises, to within an ulp or two.

Each reduces its argument to a small range, where a polynomial is exact to rounding. None needs a
fused multiply-add to be right. Whatever is not here is computed by the C library, one element at
a time.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from zymase.backends.cpu.codegen.maths import exponentials, powers, trigonometry
from zymase.backends.cpu.codegen.nodes import Node, apply

_SAME_NAMES = "acos acosh asin asinh atan atan2 atanh cbrt cosh erf erfc lgamma log sinh tan tanh"
FROM_LIBM = {name: name for name in _SAME_NAMES.split()}
FROM_LIBM |= {"cosine": "cos", "next_after": "nextafter", "power": "pow", "sine": "sin"}
FROM_LIBM |= {"exponential": "exp", "exponential_minus_one": "expm1", "log_plus_one": "log1p"}

EXPANDED: dict[str, Callable[..., Node]] = {
    "acos": trigonometry.acos,
    "acosh": exponentials.acosh,
    "asin": trigonometry.asin,
    "asinh": exponentials.asinh,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "cbrt": powers.cbrt,
    "cosh": exponentials.cosh,
    "cosine": functools.partial(trigonometry.sine, quarter_turns=1),
    "erf": exponentials.erf,
    "erfc": exponentials.erfc,
    "exponential": exponentials.exp,
    "exponential_minus_one": exponentials.expm1,
    "log": exponentials.log,
    "log_plus_one": exponentials.log1p,
    "power": powers.power,
    "sine": trigonometry.sine,
    "sinh": exponentials.sinh,
    "tan": trigonometry.tan,
    "tanh": exponentials.tanh,
}


def expansion(x: Node) -> tuple[Node, Node | None] | None:
    """The arithmetic for an op, and the condition under which it needs the C library after all."""
    return (EXPANDED[x.kind](*x.args), _is_hard(x)) if x.kind in EXPANDED else None


def _is_hard(x: Node) -> Node | None:
    first, last = (apply("abs", x.args[i]) for i in (0, -1))
    info = np.finfo(x.dtype)
    match x.kind:
        case "sine" | "cosine" | "tan":
            return first > trigonometry.FAR_ANGLE
        case "power" | "atan2":
            return apply("not", first + last < math.inf)
        case "cbrt":
            return (first > float(info.max) / 8) | ((first < 8 * float(info.tiny)) & (first > 0))
    return None
