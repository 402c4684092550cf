"""`np.vectorize` on traced values, as a `vmap`."""

import math
from typing import Any

import numpy as np

from zymase import frontend, hlo, tracing
from zymase.tracing.arrays.mixed import MixedScalar, Union
from zymase.transforms.vmap import vmap


def _split(x: Any, core: tuple[str, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes to map over, and those that the function sees."""
    if x.ndim < len(core):
        raise ValueError(f"a {x.ndim}-dimensional argument lacks the core dimensions {core}")
    return x.shape[: x.ndim - len(core)], x.shape[x.ndim - len(core) :]


@tracing.implements(np.vectorize.__call__)
def _vectorized(self: Any, /, *args: object, **kwargs: object) -> Any:
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    mapped = {k: tracing.as_array(x) for k, x in given.items() if k not in self.excluded}
    cores = self._in_and_out_core_dims[0] if self.signature else [()] * len(mapped)
    if len(cores) != len(mapped):
        raise TypeError(f"wrong number of arguments: expected {len(cores)}, got {len(mapped)}")
    shapes = list(map(_split, mapped.values(), cores))
    outer = np.broadcast_shapes(*(lead for lead, _ in shapes))
    if 0 in outer and self.otypes is None:
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    lanes = [
        np.broadcast_to(x, outer + core).reshape(math.prod(outer), *core)
        for x, (_, core) in zip(mapped.values(), shapes, strict=True)
    ]

    def one(*elements: object) -> Any:
        filled = given | dict(zip(mapped, elements, strict=True))
        positional = [filled[position] for position in range(len(args))]
        result = frontend.callee(self.pyfunc)(
            *positional, **{name: filled[name] for name in kwargs}
        )
        return list(map(_with_class, result if isinstance(result, tuple) else [result]))

    results = vmap(one)(*lanes)
    shaped = [
        _cast(x.reshape(outer + x.shape[1:]), dtype, tags, classes)
        for (x, tags, classes), dtype in zip(
            results, self.otypes or [None] * len(results), strict=True
        )
    ]
    return shaped[0] if len(shaped) == 1 else tuple(shaped)


def _with_class(x: Any) -> tuple[Any, Any, frozenset[type] | None]:
    if type(x) is not MixedScalar:
        return tracing.as_array(x), None, None
    dtype = np.result_type(*x._union.classes)
    return tracing.wrap(tracing.value_of(x, dtype)), x._tag, frozenset(x._union.classes)


def _cast(x: Any, dtype: str | None, tags: Any, classes: frozenset[type] | None) -> Any:
    """Without `otypes`, all results get the dtype of the first."""
    if dtype is not None or classes is None:
        return x.astype(dtype or x.dtype)
    union = Union.of([cls(0) for cls in classes])
    zeros = [hlo.constant(0, slot) for slot in union.slots]
    first = union.holding([*zeros, tracing.value_of(tags[0])])
    return tracing.per_variant(lambda like: x.astype(like.dtype), first)
