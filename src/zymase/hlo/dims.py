"""Lengths of axes that only the running program knows.

Such a length is a `Dim`: a polynomial with integer coefficients, whose variables are *atoms*. An
atom is a `Symbol`, which stands for a value of the program and has bounds, or else the maximum,
minimum or quotient of other lengths. Atoms are never negative. A polynomial has one normal form, so
`==` tells whether two lengths are equal whatever the symbols hold. If it says no, they may still be
equal in some run.

A `Dim` is no int. Code that needs an int gets `NeedsExactSize`, and the function is then traced
again with that length fixed. So code that has never heard of a `Dim` costs traces, not results.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeAlias

UNBOUNDED = 2**40
"""The bound of a symbol that has none."""
_TYPICAL = 64


class NeedsExactSize(BaseException):
    """No `Exception`, so that it gets past the user's handlers."""

    def __init__(self, *lengths: object, cause: BaseException | str | None = None) -> None:
        self.symbols, self.cause = symbols_in(lengths), cause


class Symbol:
    """`origins` name what the symbol stands for, in the same way in every trace of a function."""

    _ages = itertools.count()

    def __init__(
        self,
        low: int,
        high: Any,
        origins: Sequence[Hashable] = (),
        name: str | None = None,
        example: int | None = None,
    ) -> None:
        self.low, self.high, self.origins = low, high, origins
        self.order: tuple[int, int, str] = (next(self._ages), 0, "")
        self.name, self.symbols = name or f"n{self.order[0]}", frozenset([self])
        self.is_named = name is not None
        """Whether it is an axis of a module, which the user has named."""
        self.typical: int = max(example or typical(high), 2)

    @property
    def dim(self) -> Any:
        return Dim({(self,): 1})

    def __str__(self) -> str:
        return self.name


@dataclasses.dataclass(frozen=True)
class _Derived:
    how: Literal["max", "min", "div"]
    a: Any
    b: Any

    @functools.cached_property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_in((self.a, self.b))

    @functools.cached_property
    def order(self) -> tuple[int, int, str]:
        """It comes after all that it is made of."""
        parts = (x for part in (self.a, self.b) if type(part) is Dim for x in part.atoms)
        age, depth, _ = max(atom.order for atom in parts)
        return age, depth + 1, str(self)

    @property
    def typical(self) -> int:
        return max(_ON_INTS[self.how](typical(self.a), typical(self.b)), 2)

    def __str__(self) -> str:
        return f"({self.a}) // {self.b}" if self.how == "div" else f"{self.how}({self.a}, {self.b})"


_Atom: TypeAlias = Symbol | _Derived
_Monomial: TypeAlias = tuple[_Atom, ...]
"""Its factors, the newest first."""
_ON_INTS: dict[str, Callable[[Any, Any], Any]] = {"max": max, "min": min, "div": operator.floordiv}


def _monomial(atoms: Iterable[_Atom]) -> _Monomial:
    return tuple(sorted(atoms, key=operator.attrgetter("order"), reverse=True))


def _terms(x: Any) -> Mapping[_Monomial, int]:
    return x.terms if type(x) is Dim else {(): operator.index(x)}


def _sum(terms: Iterable[tuple[_Monomial, int]]) -> Any:
    total: dict[_Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    return Dim(total) if any(total) else total.get((), 0)


def _arithmetic(method: Callable[[Dim, Any], Any]) -> Callable[[Dim, Any], Any]:
    """Anything but an integer, such as a traced array, takes over the operation."""

    def checked(self: Dim, other: Any) -> Any:
        is_integer = type(other) in (Dim, int, bool) or type(other).__module__ == "numpy"
        is_integer = is_integer and hasattr(other, "__index__") and not getattr(other, "ndim", 0)
        return method(self, other) if is_integer else NotImplemented

    return checked


class Dim:
    """Arithmetic gives an int where the symbols cancel."""

    __array_ufunc__ = None
    _opaque_to_walks = True

    def __init__(self, terms: Mapping[_Monomial, int]) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))
        self.atoms = {atom for monomial in terms for atom in monomial}
        self.symbols: frozenset[Symbol] = frozenset().union(*(x.symbols for x in self.atoms))

    def __eq__(self, other: object) -> bool:
        return type(other) is Dim and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __index__(self) -> NoReturn:
        raise NeedsExactSize(self)

    __int__ = __float__ = __index__

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise NeedsExactSize(self)

    @_arithmetic
    def __add__(self, other: Any) -> Any:
        return _sum([*self.terms.items(), *_terms(other).items()])

    @_arithmetic
    def __mul__(self, other: Any) -> Any:
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return _sum((_monomial(m + n), a * b) for (m, a), (n, b) in pairs)

    __radd__, __rmul__ = __add__, __mul__
    __sub__ = _arithmetic(lambda self, other: self + -other)
    __rsub__ = _arithmetic(lambda self, other: -self + other)
    __mod__ = _arithmetic(lambda self, other: self - self // other * other)
    __ge__ = _arithmetic(lambda self, other: _decided(self - other))
    __gt__ = _arithmetic(lambda self, other: _decided(self - other - 1))
    __le__ = _arithmetic(lambda self, other: _decided(other - self))
    __lt__ = _arithmetic(lambda self, other: _decided(other - self - 1))

    def __neg__(self) -> Any:
        return self * -1

    @_arithmetic
    def __floordiv__(self, other: Any) -> Any:
        if (exact := quotient(self, other)) is not None:
            return exact
        if type(other) is Dim or other <= 0 or lowest(self) < 0:
            raise NeedsExactSize(self, other)
        return Dim({(_Derived("div", self, int(other)),): 1})

    def __rfloordiv__(self, other: object) -> NoReturn:
        raise NeedsExactSize(self)

    __rmod__ = __rfloordiv__

    @functools.cached_property
    def leading(self) -> tuple[_Monomial, int]:
        """The term that outgrows the others. That of a product is the product of the factors'."""
        return max(self.terms.items(), key=lambda term: [atom.order for atom in term[0]])

    def __repr__(self) -> str:
        terms = sorted(self.terms.items(), key=lambda t: [x.order for x in t[0]], reverse=True)
        products = ([n] * (n != 1 or not monomial) + [*monomial] for monomial, n in terms)
        return " + ".join("*".join(map(str, factors)) for factors in products).replace("+ -", "- ")


def _decided(difference: Any) -> bool:
    """Whether it is at least 0."""
    if lowest(difference) < 0 <= highest(difference):
        raise NeedsExactSize(difference)
    return lowest(difference) >= 0


def is_variable(lengths: Iterable[object]) -> bool:
    return Dim in map(type, lengths)


def symbols_in(x: object) -> frozenset[Symbol]:
    """Those of a length, or of any nest of tuples, lists and dicts."""
    if isinstance(x, tuple | list | dict | frozenset):
        parts = x.values() if isinstance(x, dict) else x
        return frozenset().union(*(symbols_in(part) for part in parts if type(part) is not int))
    return x.symbols if type(x) is Dim or type(x) is Symbol else frozenset()


def require_exact(*lengths: object, cause: str | None = None) -> None:
    if symbols_in(lengths):
        raise NeedsExactSize(lengths, cause=cause)


def quotient(a: Any, b: Any) -> Any:
    """`a / b` if that is a polynomial, and else None."""
    divisor, factor = b.leading if type(b) is Dim else ((), int(b))
    total = 0
    while a != 0 and factor:
        monomial, coefficient = a.leading if type(a) is Dim else ((), a)
        rest = Counter(monomial)
        rest.subtract(divisor)
        if coefficient % factor or min(rest.values(), default=0) < 0:
            return None
        term = _sum([(_monomial(rest.elements()), coefficient // factor)])
        total, a = total + term, a - term * b
    return total if factor else None


def maximum(a: Any, b: Any) -> Any:
    """One of the two must never be negative."""
    return _extreme("max", a, b)


def minimum(a: Any, b: Any) -> Any:
    """Neither may be negative."""
    return _extreme("min", a, b)


def _extreme(how: Literal["max", "min"], a: Any, b: Any) -> Any:
    for larger, smaller in (a, b), (b, a):
        if lowest(larger - smaller) >= 0:
            return larger if how == "max" else smaller
    return Dim({(_Derived(how, *sorted((a, b), key=str)),): 1})


def highest(x: Any) -> int:
    return int(_highest(x) if type(x) is Dim else x)


def lowest(x: Any) -> int:
    return -highest(-x)


@functools.lru_cache(maxsize=4096)
def _highest(x: Dim) -> Any:
    return upper_bound(x, x.symbols | _behind(x.symbols))


def _behind(symbols: Iterable[Symbol]) -> frozenset[Symbol]:
    """Those in their bounds."""
    found = symbols_in([symbol.high for symbol in symbols])
    return found | _behind(found) if found else found


def upper_bound(x: Any, without: Collection[Symbol]) -> Any:
    """A length that `x` never exceeds, and that holds none of these symbols.

    The newest atom gives way to its own bounds, in which only older ones occur. So terms may cancel
    on the way: if `k` is at most `n`, then `k - n` is at most 0.
    """
    atoms = [atom for atom in getattr(x, "atoms", ()) if not atom.symbols.isdisjoint(without)]
    if not atoms:
        return x
    (atom, *_) = _monomial(atoms)
    parts = [_sum(t for t in x.terms.items() if atom in t[0] and t[1] * s > 0) for s in (1, -1)]
    rising, falling = parts
    is_linear = all(monomial.count(atom) < 2 for monomial in x.terms)
    if is_linear and 0 in parts and type(atom) is _Derived and atom.how != "div":
        both = [upper_bound(_replaced(x, atom, part), without) for part in (atom.a, atom.b)]
        takes_larger = (atom.how == "max") == (falling == 0)
        return (maximum if takes_larger else _either_bound)(*both)
    low, high = _limits(atom, without)
    rest = x - rising - falling
    return upper_bound(
        rest + _replaced(rising, atom, high) + _replaced(falling, atom, low), without
    )


def _either_bound(a: Any, b: Any) -> Any:
    return min(a, b, key=highest) if min(lowest(a), lowest(b)) < 0 else minimum(a, b)


def _limits(atom: _Atom, without: Collection[Symbol]) -> tuple[int, Any]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    low = max(_ON_INTS[atom.how](lowest(atom.a), lowest(atom.b)), 0)
    a, b = (maximum(upper_bound(part, without), 0) for part in (atom.a, atom.b))
    return low, {"max": maximum, "min": minimum, "div": operator.floordiv}[atom.how](a, b)


def _replaced(x: Any, atom: _Atom, new: Any) -> Any:
    def products() -> Iterator[Any]:
        for monomial, factor in _terms(x).items():
            rest = _sum([(tuple(other for other in monomial if other != atom), factor)])
            yield math.prod([new] * monomial.count(atom), start=rest)

    return sum(products())


def capacity(x: Any) -> int:
    """The most that a length can be. One that has no bound must be exact."""
    if (most := highest(x)) >= UNBOUNDED // 2 and type(x) is Dim:
        raise NeedsExactSize(x)
    return most


def estimate(x: Any) -> int:
    """A length for choosing among forms that all give the same result."""
    return most if (most := highest(x)) < UNBOUNDED // 2 or type(x) is not Dim else typical(x)


def typical(x: Any) -> int:
    """A magnitude that keeps products in order, and in which no variable length is 0 or 1."""
    if type(x) is not Dim:
        return _TYPICAL if x == UNBOUNDED else abs(int(x))
    monomial, factor = x.leading
    return abs(factor) * math.prod(atom.typical for atom in monomial)


def evaluated(
    x: Any, value_of: Callable[[Symbol], Any], operations: Mapping[str, Any] = _ON_INTS
) -> Any:
    """The length in terms of what each symbol holds: an int, another length or an IR value."""

    def of_atom(atom: _Atom) -> Any:
        if isinstance(atom, Symbol):
            return value_of(atom)
        return operations[atom.how](*(evaluated(y, value_of, operations) for y in (atom.a, atom.b)))

    if type(x) is not Dim:
        return x
    terms = sorted(x.terms.items(), key=lambda t: [atom.order for atom in t[0]], reverse=True)
    products = ([*map(of_atom, monomial), *[n] * (n != 1 or not monomial)] for monomial, n in terms)
    return functools.reduce(operator.add, (functools.reduce(operator.mul, p) for p in products))


def substituted(x: Any, lengths: Mapping[Symbol, Any]) -> Any:
    operations = {"max": maximum, "min": minimum, "div": operator.floordiv}
    return evaluated(x, lambda symbol: lengths.get(symbol, symbol.dim), operations)
