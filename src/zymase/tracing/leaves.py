"""The type of a leaf: all of it but its contents."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zymase import hlo
from zymase.hlo import TensorType, Value
from zymase.objects import Kind
from zymase.tracing.arrays.operands import dtype_of, new_array, shape_of, wrap
from zymase.tracing.arrays.scalars import as_python_number, is_weak


class LeafType(NamedTuple):
    type: TensorType
    kind: Kind
    """What the leaf is to the user's code: `ARRAY`, NumPy's `SCALAR` or Python's `NUMBER`."""

    @classmethod
    def of(cls, x: Any) -> LeafType:
        if type(x) is Placeholder:
            return x.leaf_type
        is_array = isinstance(x, np.ndarray) or bool(shape_of(x))
        kind = Kind.NUMBER if is_weak(x) else Kind.ARRAY if is_array else Kind.SCALAR
        return cls(TensorType(shape_of(x), dtype_of(x)), kind)

    @property
    def is_inexact(self) -> bool:
        return hlo.is_inexact(self.type.dtype)

    def holding(self, value: Value) -> Any:
        """A leaf of this kind, with the value's own shape and dtype."""
        if self.kind is Kind.ARRAY or value.shape:
            return new_array(value)
        scalar = wrap(value)
        return as_python_number(scalar) if self.kind is Kind.NUMBER else scalar


class Placeholder:
    """Stands for a leaf in a structure that outlives the trace."""

    _zymase_kind = Kind.PLACEHOLDER
    _opaque_to_walks = True

    def __init__(self, leaf_type: LeafType) -> None:
        self.leaf_type = leaf_type
