"""Sorting and searching."""

import numpy as np

from support.numpy_cases import DTYPES, case, edges, fixed, sample, weak


def around_kth(arrange):
    """What NumPy promises of a partition: the element at `kth`, and the set on each side."""

    def via(a, kth, **keywords):
        result = arrange(a, kth, **keywords)
        return np.sort(result[..., :kth]), result[..., kth], np.sort(result[..., kth:])

    return via


def partition_in_place(a, kth):
    a = a.copy()
    a.partition(kth)
    return a


def cases():
    x = sample((3, 5))
    for dtype in DTYPES:
        slow, values = dtype.name not in ("float32", "complex64"), edges(dtype)[::-1]
        if dtype.name != "bfloat16":  # NumPy leaves its NaN anywhere.
            yield case(np.sort, values).but(slow=slow)
            yield case(np.argsort, values, kind="stable").but(slow=slow)
            for side in "left", "right":
                yield case(np.searchsorted, np.sort(values), values, side).but(slow=slow)
        yield case(np.sort_complex, sample(4, dtype)).but(slow=slow)
    for function in np.sort, np.argsort, np.ndarray.sort, np.ndarray.argsort:
        for keywords in {}, {"axis": 0}, {"axis": None}, {"axis": 2}, {"kind": "x"}, {"order": "a"}:
            yield case(function, x, **keywords)
        yield case(function, x[:0], stable=True)
        yield case(function, np.array(1.0))
        yield case(function, edges("c8"), stable=True, descending=True)
    for function, arrange in (
        (np.partition, np.partition),
        (np.argpartition, np.argpartition),
        (np.ndarray.partition, partition_in_place),
        (np.ndarray.argpartition, lambda a, kth: a.argpartition(kth)),
    ):
        yield case(function, x, 2).but(via=around_kth(arrange))
        for kth in 5, np.array([0, -6]), 1.0:
            yield case(function, x, kth)
    yield case(np.partition, x, [0, 1, 2], axis=0)
    yield case(np.partition, x, [0, 1, 2], axis=0, descending=True)
    if hasattr(np, "top_k"):
        for keywords in {}, {"axis": 0}, {"axis": None, "mode": "smallest"}, {"mode": "x"}:
            yield case(np.top_k, x, 2, **keywords)
        for k in 0, 6:
            yield case(np.top_k, x, k)
    yield case(np.lexsort, (sample(9), sample(9, "?"), np.arange(9) % 2))
    yield case(np.lexsort, sample((2, 3, 4), "i1"), axis=0)
    yield case(np.lexsort, [np.arange(49)[::-1], edges("c8")])
    yield case(np.lexsort, (x[0], x[:, 0]))
    yield from searches()


def searches():
    x = sample((3, 5))
    for length in 0, 1, 5, 17, 32, 100:
        ordered = np.sort(sample(length, "i4"))
        yield case(np.searchsorted, ordered, np.arange(-7, 8), "right")
        yield case(np.isin, np.arange(-7.0, 8, 0.5), ordered, invert=length == 5)
    yield case(np.ndarray.searchsorted, np.arange(3, dtype="f4") / 10, 0.1)
    yield case(np.searchsorted, x[0], x, sorter=np.argsort(x[0]))
    yield case(np.searchsorted, x[0], x, sorter=np.arange(5, 10))
    yield case(np.searchsorted, x, 1)
    yield case(np.searchsorted, x[0], 1, "middle")
    for bins in np.array([-1, 0, 0, 2.5]), np.array([3, 1, -1]), fixed(np.array([2, 0])), [1, 3, 2]:
        for right in False, True:
            yield case(np.digitize, edges("f4"), bins, right)
    yield case(np.digitize, weak(0.5), np.array([0, 1]))
    yield case(np.digitize, x, np.array([1, 3, 2]))
    yield case(np.digitize, sample(2, "c8"), [0, 1])
    yield case(np.isin, edges("f4"), edges("f8"))
    yield case(np.isin, np.arange(-300, 300, 50), np.arange(200, 240, dtype="u1"), kind="table")
    yield case(np.isin, np.int8(1), [[1, 2]])
