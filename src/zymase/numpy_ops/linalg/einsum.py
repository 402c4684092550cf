"""`np.einsum`.

Parsing gives every axis a label. A label that repeats within an operand takes its diagonal. Then
the operands are contracted two at a time, in the order that opt_einsum finds cheapest, and a label
is summed away as soon as no other operand and no result needs it.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import opt_einsum

from zymase import hlo
from zymase.numpy_ops.common.dummies import tiny_dummy
from zymase.numpy_ops.linalg.contraction import Term, contract
from zymase.numpy_ops.manipulation.diagonals import diagonal_view
from zymase.tracing import (
    as_array,
    assign,
    destination,
    dtype_of,
    implements,
    layout_of,
    new_array,
    shape_of,
    static,
    value_of,
    wrap,
)
from zymase.tracing.arrays.annotations import AnyArray, Operand, Operands, Out


class Equation(NamedTuple):
    """The operands, with a label for every axis. Those of an ellipsis are tuples."""

    operands: Sequence[Any]
    inputs: Sequence[Sequence[Hashable]]
    output: Sequence[Hashable]


def _positions(args: Sequence[object]) -> range:
    """Where the operands stand among the arguments."""
    return range(1, len(args)) if isinstance(args[0], str) else range(0, len(args) - 1, 2)


def with_operands(args: Sequence[object], operands: Operands) -> list[Any]:
    replaced = dict(zip(_positions(args), operands, strict=True))
    return [replaced[n] if n in replaced else static(arg) for n, arg in enumerate(args)]


def parse(args: Sequence[Any]) -> Equation:
    operands = [args[n] for n in _positions(args)]
    np.einsum(*with_operands(args, [np.zeros((1,) * len(shape_of(x))) for x in operands]))
    if isinstance(args[0], str):
        left, arrow, right = args[0].replace(" ", "").replace("...", ".").partition("->")
        texts = [*left.split(","), *([right] if arrow else [])]
        terms: list[list[Any]] = [[... if c == "." else c for c in text] for text in texts]
    else:
        lists = static([*args[1::2], *args[2 * len(operands) :]])
        terms = [[... if n is ... else int(n) for n in labels] for labels in lists]

    def expanded(term: Sequence[object], spare: int) -> list[Hashable]:
        dots = [(axis,) for axis in range(-spare, 0)]
        return [label for item in term for label in (dots if item is ... else [item])]

    pairs = zip(operands, terms, strict=False)
    spares = [len(shape_of(x)) + 1 - len(term) if ... in term else 0 for x, term in pairs]
    uses = collections.Counter(label for term in terms for label in term if label is not ...)
    once = [..., *sorted(label for label, count in uses.items() if count == 1)]
    output = expanded(terms[-1] if len(terms) > len(operands) else once, max(spares))
    return Equation(operands, list(map(expanded, terms, spares)), output)


def _sizes(equation: Equation) -> dict[Hashable, int]:
    sizes: dict[Hashable, int] = {}
    for number, (x, labels) in enumerate(zip(equation.operands, equation.inputs, strict=True)):
        own = dict(zip(labels, shape_of(x), strict=True))
        for label, size in zip(labels, shape_of(x), strict=True):
            seen = sizes.get(label, 1)
            if size != own[label] or (1 not in (size, seen) and size != seen):
                shapes = ", ".join(str(shape_of(x)) for x in equation.operands)
                raise ValueError(
                    f"operands could not be broadcast together with shapes {shapes}: the size of "
                    f"{'...' if type(label) is tuple else label} differs in operand {number}"
                )
            sizes[label] = seen if size == 1 else size
    return sizes


def _diagonal(x: Operand, labels: Sequence[Hashable], wanted: Sequence[Hashable]) -> AnyArray:
    moves = [[axis for axis, label in enumerate(labels) if label == one] for one in wanted]
    return diagonal_view(as_array(x), moves)


@implements(np.einsum)
def einsum(*args: object, out: Out = None, optimize: bool | str = False, **options: Any) -> Any:
    """`optimize` only chooses an order of products, and the best one is taken anyway."""
    equation = parse(args)
    operands, inputs, output = equation
    sizes = _sizes(equation)
    if out is not None:
        options["out"] = tiny_dummy(destination(out))
    expected = np.einsum(*with_operands(args, list(map(tiny_dummy, operands))), **options)
    if out is None and output and len(operands) == 1 and set(output) == set(sizes):
        return _diagonal(operands[0], inputs[0], output)
    dtype = options.get("dtype") or np.result_type(expected.dtype, *map(dtype_of, operands))
    terms = []
    for x, labels in zip(operands, inputs, strict=True):
        distinct = list(dict.fromkeys(labels))
        terms.append(Term(value_of(_diagonal(x, labels, distinct), dtype), distinct))
    value = _contracted(terms, output, sizes).arranged(output)
    if out is None:
        return new_array(value, layout_of(expected).memory_order) if output else wrap(value)
    assign(out, value)
    return out


def _contracted(terms: list[Term], output: Sequence[Hashable], sizes: dict[Hashable, int]) -> Term:
    symbols = {label: opt_einsum.get_symbol(number) for number, label in enumerate(sizes)}
    path = opt_einsum.paths.auto(
        [frozenset(map(symbols.get, term.labels)) for term in terms],
        frozenset(map(symbols.get, output)),
        {symbols[label]: hlo.dims.estimate(size) for label, size in sizes.items()},
    )
    for step in path if len(terms) > 2 else [range(len(terms))]:
        product, *factors = (terms[number] for number in step)
        terms = [term for number, term in enumerate(terms) if number not in step]
        while factors:
            factor = factors.pop(0)
            needed = {*output, *(label for term in (*terms, *factors) for label in term.labels)}
            product = contract(product, factor, needed)
        terms.append(product)
    return terms[0].summed(output)
