"""Sums of products over labelled axes, which every NumPy product comes down to."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from zymase import hlo
from zymase.hlo import Value
from zymase.numpy_ops.common.autocast import product_dtype


class Term(NamedTuple):
    """A value with a distinct label for each axis."""

    value: Value
    labels: Sequence[Hashable]

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def axes(self, labels: Sequence[Hashable]) -> tuple[int, ...]:
        return tuple(map(self.labels.index, labels))

    def arranged(self, labels: Sequence[Hashable]) -> Value:
        return hlo.transpose(self.value, self.axes(labels))

    def summed(self, kept: Collection[Hashable]) -> Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = hlo.reduce_any if self.value.dtype == hlo.BOOL else hlo.reduce_sum
        return Term(total(self.value, axes), [label for label in self.labels if label in kept])

    def broadcast_against(self, other: Term) -> Term:
        """Without the axes of length 1 that `other` has at another length."""
        others = other.sizes
        sizes = {a: n for a, n in self.sizes.items() if n != 1 or others.get(a, 1) == 1}
        return Term(hlo.reshape(self.value, sizes.values()), list(sizes))


def contract(x: Term, y: Term, kept: Collection[Hashable]) -> Term:
    """Multiply along the shared labels, and sum over those that are not `kept`."""
    x, y = x.broadcast_against(y), y.broadcast_against(x)
    x, y = x.summed({*kept, *y.labels}), y.summed({*kept, *x.labels})
    shared = [label for label in x.labels if label in y.labels]
    batch = [label for label in shared if label in kept]
    summed = [label for label in shared if label not in kept]
    labels = batch + [label for label in (*x.labels, *y.labels) if label not in shared]
    is_bool = x.value.dtype == hlo.BOOL
    if not summed:
        shape = [(x.sizes | y.sizes)[label] for label in labels]
        a, b = (hlo.broadcast_in_dim(t.value, shape, map(labels.index, t.labels)) for t in (x, y))
        return Term(a & b if is_bool else a * b, labels)
    dtype = np.dtype(np.int32) if is_bool else x.value.dtype
    dtype = product_dtype(dtype) if any(x.sizes[label] not in (0, 1) for label in summed) else dtype
    a, b = (hlo.convert(t.value, dtype) for t in (x, y))
    dims = hlo.DotDims(x.axes(batch), y.axes(batch), x.axes(summed), y.axes(summed))
    return Term(hlo.convert(hlo.dot_general(a, b, dims), x.value.dtype), labels)
