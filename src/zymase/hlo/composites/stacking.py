"""Declares composites that take any leading axes, so that one rule batches them all."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from zymase import hlo
from zymase.hlo import Value

SURROGATE = "@zymase.surrogate"

STACKED: dict[str, Callable[..., list[Value]]] = {}
"""By kind, their builders."""
ELEMENTWISE = {SURROGATE}


def stacked(kind: str) -> Callable[[hlo.Body], Callable[..., list[Value]]]:
    """Turn a decomposition into the builder of its composite. Keywords become attributes."""

    def register(decomposition: hlo.Body) -> Callable[..., list[Value]]:
        @functools.wraps(decomposition)
        def build(*operands: Value, **attributes: Any) -> list[Value]:
            body = functools.partial(decomposition, **attributes)
            return hlo.composite(kind, operands, body, **attributes)

        STACKED[kind] = build
        return build

    return register


def elementwise(kind: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Likewise for a formula of one result, whose operands have one shape."""

    def mark(formula: Callable[..., Value]) -> Callable[..., Value]:
        build = stacked(kind)(lambda *operands, **attributes: [formula(*operands, **attributes)])
        ELEMENTWISE.add(kind)
        return lambda *operands, **attributes: build(*operands, **attributes)[0]

    return mark


def surrogate(value: Value, equal: Value) -> Value:
    """`value` with the derivative of `equal`, a formula for it that is smooth but less accurate."""
    return _surrogate(hlo.stop_gradient(value), equal)[0]


@stacked(SURROGATE)
def _surrogate(value: Value, equal: Value) -> list[Value]:
    return [value]
