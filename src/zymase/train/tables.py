"""A pair `(x, y)` whose leaves are arrays of any library, data frames or sparse matrices."""

import sys
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from zymase import dtypes, hlo
from zymase.errors import ArgumentError, located
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.arrays.exchange import foreign_contents, is_foreign
from zymase.objects import Graph, Kind, kind_of

_ARRAYS = Kind.ANY_ARRAY | Kind.FOREIGN_ARRAY | Kind.OTHER_ARRAY
_BYTES_AT_ONCE = 1 << 24


def _is_pandas(x: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(x, pandas.DataFrame | pandas.Series | pandas.Index)


def _is_sparse(x: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(x))


def is_table(x: object) -> bool:
    """Whether it holds rows of data."""
    return kind_of(x) in _ARRAYS or _is_pandas(x) or _is_sparse(x)


def _numbers(x: Any, where: str) -> Any:
    """A table as an array, or as a sparse matrix whose rows are quick to take."""
    if _is_sparse(x):
        return x.tocsr()
    if type(x) is DeviceArray:
        return x
    if _is_pandas(x) and x.ndim == 2 and x.shape[1]:
        # One column at a time, since pandas makes objects of a mix such as bools and floats.
        return np.stack([_numbers(column, f"{where}[{name!r}]") for name, column in x.items()], 1)
    if np.ma.is_masked(x):
        raise located(ArgumentError(f"{where} has masked elements. Fill them with .filled()."))
    array = foreign_contents(x) if is_foreign(x) else np.asarray(x)
    if not dtypes.compiles(array.dtype):
        problem = f"{where} has dtype {x.dtype}, and does not hold only numbers"
        advice = "Fill in what is missing, and turn text into codes, as np.unique's inverse does."
        raise located(ArgumentError(f"{problem}. {advice}"))
    return array


class Pair:
    """`(x, y)`, each an array or a structure of them."""

    def __init__(self, pair: Iterable[object], name: str) -> None:
        self._graph = Graph(tuple(pair), is_table)
        for node in self._graph.nodes:
            if node.is_atom and node.obj is not None and not node.frozen:
                problem = f"{name}{node.path} is a {type(node.obj).__name__}, not an array"
                raise located(ArgumentError(f"{problem}. Convert the data with np.asarray."))
        _refuse_misaligned([leaf.obj for leaf in self._graph.leaves], name)
        self.tables = [_numbers(leaf.obj, name + leaf.path) for leaf in self._graph.leaves]

    def rows(self, indices: hlo.Array | None = None) -> tuple[Any, Any]:
        """The pair with dense arrays of these rows, or of all."""
        chosen = (table if indices is None else table[indices] for table in self.tables)
        x, y = self._graph.rebuild([t.toarray() if _is_sparse(t) else t for t in chosen])
        return x, y


def _refuse_misaligned(tables: Iterable[Any], name: str) -> None:
    """pandas would pair the rows by their labels, and arrays pair them by position."""
    first, *others = [x.index for x in tables if _is_pandas(x) and hasattr(x, "index")] or [None]
    for index in others:
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            problem = f"the pandas objects of {name} have the same row labels in different orders"
            advice = "Align them, as y.loc[x.index] does, or to go by position use .to_numpy()."
            raise located(ArgumentError(f"{problem}. {advice}"))


def fingerprint(data: object) -> int:
    """A checksum of the tables that `data` holds, and of the numbers and text in its lists."""
    total, graph = 0, Graph(data, is_table)
    for node in graph.nodes:
        if node.kind is not None:
            total = _checksum(node.obj, total)
        elif node.parent and type(node.parent.obj) is list and type(node.obj) in (int, float, str):
            total = zlib.crc32(ascii(node.obj).encode(), total)
    return total


def _checksum(x: Any, total: int) -> int:
    if _is_sparse(x):
        x = x.tocsr()
        return zlib.crc32(
            str([_checksum(a, total) for a in (x.data, x.indices, x.indptr)]).encode()
        )
    array = np.atleast_1d(foreign_contents(x) if is_foreign(x) else np.asarray(x))
    total = zlib.crc32(f"{array.dtype.name}{array.shape}".encode(), total)
    step = max(1, _BYTES_AT_ONCE * len(array) // max(array.nbytes, 1))  # It may be on the disk.
    for part in (array[start : start + step] for start in range(0, len(array), step)):
        if array.dtype.hasobject:
            plain = [x for x in part.ravel().tolist() if isinstance(x, int | float | str)]
            total = zlib.crc32(ascii(plain).encode(), total)
        else:
            total = zlib.crc32(part.tobytes(), total)
    return total
