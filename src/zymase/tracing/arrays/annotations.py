"""The types of the arguments that NumPy's functions take, any of which may be traced."""

from collections.abc import Callable, Sequence
from typing import Literal, SupportsIndex, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from zymase.hlo import Array
from zymase.tracing.arrays.methods import ArrayMethods

Operand: TypeAlias = ArrayLike
"""Anything that `np.asarray` takes: an array, a number, or nested lists of those."""
Operands: TypeAlias = Sequence[Operand]
AnyArray: TypeAlias = Array | ArrayMethods
"""A plain array, a traced one or one on a device."""
Numeric: TypeAlias = AnyArray | float
"""An operand that has arithmetic operators, as a list has not."""
Mask: TypeAlias = AnyArray | bool
Out: TypeAlias = AnyArray | None
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Axes: TypeAlias = int | tuple[int, ...] | None
Order: TypeAlias = Literal["C", "F", "A", "K"] | None
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "same_value", "unsafe"]
DTypeArg: TypeAlias = DTypeLike | None
Routine: TypeAlias = Callable[..., Array]
"""One of NumPy's functions."""
