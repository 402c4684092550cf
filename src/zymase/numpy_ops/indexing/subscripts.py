"""`x[key]`, for reading and writing."""

import operator

from zymase.numpy_ops.common.selection import entries_of, select
from zymase.numpy_ops.ragged import indexing as ragged
from zymase.tracing import as_array, destination, implements
from zymase.tracing.arrays.annotations import AnyArray, Operand


@implements(operator.getitem)
def getitem(a: Operand, key: object) -> AnyArray:
    a, key = as_array(a), tuple(entries_of(key))
    return ragged.read(a, key) if ragged.gives_traced_shape(a, key) else select(a, key).result()


@implements(operator.setitem)
def setitem(a: Operand, key: object, value: Operand) -> None:
    a, key = destination(a), tuple(entries_of(key))
    if ragged.gives_traced_shape(a, key):
        ragged.write(a, key, value)
    else:
        select(a, key).assign(value)
