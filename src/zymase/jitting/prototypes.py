"""`ShapeDtype`, which stands for an array where nothing runs."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zymase import hlo
from zymase.errors import ArgumentError, located
from zymase.jitting.arrays.exchange import foreign_dtype
from zymase.jitting.capture.call import Call
from zymase.jitting.capture.variable import Axes
from zymase.objects import Graph, Kind, Node, kind_of


@dataclasses.dataclass(frozen=True, init=False)
class ShapeDtype:
    """An argument for `.lower()` or `.precompile()` that has no contents.

    An axis that is given as a string, as in `("batch", 4)`, may have any length. Axes of one name
    have one length.
    """

    shape: tuple[int | str, ...]
    dtype: hlo.DType

    def __init__(self, shape: Sequence[int | str] | int | str, dtype: DTypeLike) -> None:
        given = [shape] if isinstance(shape, int | str) else shape
        axes = tuple(n if isinstance(n, str) else operator.index(n) for n in given)
        if bad := [n for n in axes if not (n.isidentifier() if isinstance(n, str) else n >= 0)]:
            problem = f'an axis is a length or a name such as "batch", not {bad[0]!r}'
            raise located(ArgumentError(problem))
        vars(self).update(shape=axes, dtype=np.dtype(dtype))


def _is_prototype(x: Any) -> bool:
    if kind_of(x) is Kind.FOREIGN_ARRAY or type(x) is ShapeDtype:
        return True
    if (
        kind_of(x) not in Kind.OTHER | Kind.FOREIGN
        or isinstance(x, type)
        or hasattr(x, "__array__")
    ):
        return False
    return hasattr(x, "shape") and hasattr(x, "dtype") and not Graph(x, Kind.ANY_ARRAY).leaves


class Prototypes:
    """A call's arguments, with an array of zeros for each prototype. Nothing touches its memory."""

    def __init__(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        self._names: dict[int, Axes] = {}
        graph = Graph((args, kwargs), _is_prototype)
        self._arrays = [self._array(leaf.obj) for leaf in graph.leaves]
        self.args: Sequence[object]
        self.kwargs: Mapping[str, object]
        self.args, self.kwargs = graph.rebuild(self._arrays) if graph.leaves else (args, kwargs)

    def _array(self, x: Any) -> hlo.Array:
        dtype = foreign_dtype(x) if kind_of(x) is Kind.FOREIGN_ARRAY else x.dtype
        array = np.zeros([2 if isinstance(n, str) else n for n in x.shape], dtype)
        if names := {axis: n for axis, n in enumerate(x.shape) if isinstance(n, str)}:
            self._names[id(array)] = names
        return array

    @property
    def have_names(self) -> bool:
        return bool(self._names)

    def named_axes(self, call: Call) -> dict[Node, Axes]:
        arrays = (node for node in call.graph.leaves if type(node.obj) is np.ndarray)
        owners = {n: id(n.obj if n.obj.base is None else n.obj.base) for n in arrays}
        return {node: self._names[key] for node, key in owners.items() if key in self._names}
