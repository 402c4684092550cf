"""Lists of tangents or cotangents, in which `None` is a symbolic zero."""

from collections.abc import Iterable, Sequence
from itertools import compress

from zymase import hlo
from zymase.hlo import Value

Tangents = Sequence[Value | None]
Mask = Sequence[bool]


def spread(values: Iterable[Value | None], mask: Mask) -> list[Value | None]:
    """The values at the places that `mask` chooses, and symbolic zeros at the others."""
    remaining = iter(values)
    return [next(remaining) if chosen else None for chosen in mask]


def dense(tangents: Tangents, primals: Sequence[Value]) -> list[Value]:
    """The tangents with their symbolic zeros written out."""
    return [hlo.zeros_like(x) if t is None else t for t, x in zip(tangents, primals, strict=True)]


def dense_where(mask: Mask, tangents: Tangents, primals: Sequence[Value]) -> list[Value]:
    """`dense` for the places that `mask` chooses. It undoes `spread`."""
    return dense([*compress(tangents, mask)], [*compress(primals, mask)])


def total(*terms: Value | None) -> Value | None:
    """The sum of tangents."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def totals(first: Tangents, second: Tangents) -> Tangents:
    return [total(*terms) for terms in zip(first, second, strict=True)]
