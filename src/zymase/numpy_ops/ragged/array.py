"""`RaggedArray`: an array at its full extent, and which of its elements count."""

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from zymase import hlo
from zymase.errors import TraceError, located, user_line
from zymase.hlo import DType, Shape, Value
from zymase.libraries import has_effects
from zymase.numpy_ops.ragged.extent import Extent
from zymase.objects import Kind
from zymase.tracing import (
    ArrayMethods,
    TracedArray,
    active_trace,
    as_count,
    host,
    name_of,
    new_array,
    shape_of,
    value_of,
)
from zymase.tracing.arrays.annotations import AnyArray, DTypeArg, Operand, Operands
from zymase.tracing.arrays.methods import Method
from zymase.tracing.arrays.operands import fitted

_F = TypeVar("_F", bound=Callable[..., Any])
Extents = Sequence[Extent | None]
"""For each axis its extent, or None where the length is fixed."""
Labels = Sequence[Hashable]

RULES: dict[Any, Method] = {}
"""By callable (SciPy's by name), or `np.ufunc` if elementwise. A rule gets the callable first."""


def rule(*functions: object) -> Callable[[_F], _F]:
    def register(implementation: _F) -> _F:
        RULES.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


class RaggedArray(ArrayMethods):
    """An array with an axis whose length is traced. `full` is a view if NumPy gives one."""

    __slots__ = ("_line", "extents", "full")
    _zymase_kind = Kind.TRACED_ARRAY
    _priority = 2

    def __init__(self, full: TracedArray, extents: Extents) -> None:
        self.full, self.extents, self._line = full, tuple(extents), user_line()

    @property
    def shape(self) -> tuple[Any, ...]:
        pairs = zip(self.full.shape, self.extents, strict=True)
        return tuple(as_count(extent.count) if extent else n for n, extent in pairs)

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def dtype(self) -> DType:
        return self.full.dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __len__(self) -> int:
        if self.extents[0]:
            refuse("give a Python int as its len(), but has a traced `.shape` and `.size`", self)
        return len(self.full)

    def __array__(self, dtype: DTypeArg = None, copy: bool | None = None) -> NoReturn:
        refuse("be returned, stored or used where a fixed shape is needed", self)

    def __bool__(self) -> NoReturn:
        refuse("be used as a Python value", self)

    __int__ = __float__ = __complex__ = __index__ = __reduce__ = __bool__

    def _for_the_host(self) -> tuple[object, ...]:
        masks = [extent and new_array(extent.mask) for extent in self.extents]
        return _compressed, self.full.copy(), *masks

    def __repr__(self) -> str:
        pairs = zip(self.full.shape, self.extents, strict=True)
        lengths = ", ".join(f"<={n}" if extent else str(n) for n, extent in pairs)
        return f"TracedArray({self.dtype}[{lengths}])"


def _compressed(_: object, full: hlo.Array, *masks: hlo.Array | None) -> hlo.Array:
    for axis, mask in enumerate(masks):
        full = full if mask is None else full.compress(mask, axis)
    return full


@RaggedArray._handles_calls
def _dispatch(function: Method, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    trace, line = active_trace(), user_line()
    is_elementwise = isinstance(function, np.ufunc) and function.signature is None
    found = RULES.get(np.ufunc if is_elementwise else function) or RULES.get(name_of(function))
    if trace is not None and has_effects(function):
        return host.effect(function, args, kwargs)
    if trace is None or found is None:
        refuse(f"be given to {name_of(function)}")
    trace.builder.line = line
    try:
        inspect.signature(found).bind(function, *args, **kwargs)
    except TypeError:
        refuse(f"be given to {name_of(function)} with these arguments")
    try:
        return found(function, *args, **kwargs)
    except Exception as error:
        raise located(error, line)  # noqa: B904 (it is the same exception)


def refuse(use: str, array: RaggedArray | None = None) -> NoReturn:
    origin = f" (made at {array._line})" if array is not None and array._line else ""
    raise located(
        TraceError(
            f"an array whose shape depends on traced values{origin} cannot {use}. Reduce it, "
            "assign it to part of an array, or keep the full shape with np.where(mask, x, y)."
        )
    )


def ragged(full: TracedArray, extents: Extents) -> AnyArray:
    return RaggedArray(full, extents) if any(extents) else full


def parts_of(x: Operand) -> tuple[Any, Extents]:
    """Any operand at its full extent, and its extents."""
    return (x.full, x.extents) if type(x) is RaggedArray else (x, [None] * len(shape_of(x)))


def valid(shape: Shape, extents: Extents) -> Value:
    """Which elements of an array of this full shape count."""
    masks = [hlo.broadcast_in_dim(e.mask, shape, [axis]) for axis, e in enumerate(extents) if e]
    return functools.reduce(hlo.and_, masks) if masks else hlo.full(shape, True, bool)


def filled(x: Operand, filler: complex) -> Any:
    """Any operand at its full extent, with `filler` in the elements that do not count."""
    if type(x) is not RaggedArray:
        return x
    return new_array(hlo.select(valid(x.full.shape, x.extents), x.full._read(), filler))


def conformed(x: Operand, shape: Shape, extents: Extents, strict: Collection[int] = ()) -> AnyArray:
    """`x` with its elements placed as those of an array with this full shape and these extents.

    An axis of one element is left to broadcast, unless it is among `strict`.
    """
    full, own = parts_of(x)
    kept = list(own)
    axes = zip(own, shape_of(full), shape, extents, strict=True)
    for axis, (source, length, size, target) in enumerate(axes):
        if source is None and (target is None or (length == 1 and axis not in strict)):
            continue
        if source is None or target is None or not source.is_same(target):
            source, goal = source or Extent.whole(length), target or Extent.whole(size)
            full = new_array(source.moved(value_of(full), axis, goal, axis not in strict))
        kept[axis] = target
    return ragged(full, kept)


def unified(
    operands: Operands, labels: Sequence[Labels] | None = None, strict: Collection[Hashable] = ()
) -> tuple[list[Any], dict[Hashable, Extent | None]]:
    """Give the axes that share a label one extent. By default they line up as in broadcasting."""
    labels = labels or [range(-len(parts_of(x)[1]), 0) for x in operands]
    targets: dict[Hashable, tuple[int, Extent | None]] = {}
    for x, names in zip(operands, labels, strict=True):
        full, extents = parts_of(x)
        for name, size, extent in zip(names, shape_of(full), extents, strict=True):
            is_fixed = extent is None and (size != 1 or name in strict)
            if is_fixed or (extent and name not in targets):
                targets[name] = size, extent

    def fit(x: Operand, names: Labels) -> AnyArray:
        goals = [targets.get(name, (1, None)) for name in names]
        exact = [axis for axis, name in enumerate(names) if name in strict]
        return conformed(x, tuple(n for n, _ in goals), [extent for _, extent in goals], exact)

    return list(map(fit, operands, labels)), {name: goal[1] for name, goal in targets.items()}


def broadcastable(x: Operand, shape: Shape, extents: Extents) -> AnyArray:
    """`conformed`, with the last axes lined up."""
    rank = len(parts_of(x)[1])
    start, added = max(len(shape) - rank, 0), rank - len(shape)
    return conformed(x, (*[1] * added, *shape[start:]), [*[None] * added, *extents[start:]])


def merged(old: TracedArray, extents: Extents, source: Operand) -> Value:
    """`old`, with `source` assigned to the elements that count."""
    new = fitted(parts_of(broadcastable(source, old.shape, extents))[0], old.shape, old.dtype)
    return hlo.select(valid(old.shape, extents), new, old._read())
