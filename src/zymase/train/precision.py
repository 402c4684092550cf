"""Computes in bfloat16 while the parameters stay as they are."""

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from zymase import frontend, hlo, tracing
from zymase.errors import hiding_our_frames, located
from zymase.hlo import Array
from zymase.jitting.compiled import internal
from zymase.nn.naming import parameter_nodes, replace
from zymase.nn.operands import cast, widened
from zymase.numpy_ops.common.autocast import computing_in
from zymase.objects import Graph, Kind
from zymase.transforms.signatures import Function

_DTYPES = (ml_dtypes.bfloat16, np.float32, np.float64)


@hiding_our_frames
def autocast(model: Function, dtype: DTypeLike = "bfloat16") -> Function:
    """A function that calls `model` with its parameters and float arguments cast to `dtype`.

    Matrix products and convolutions are made in `dtype`, even of operands that have become wider.
    `State` fields keep their dtype, results have at least float32, and gradients have the dtype of
    the parameters.
    """
    if np.dtype(dtype) not in _DTYPES:
        problem = f"cannot compute in {np.dtype(dtype)}"
        raise located(ValueError(f"{problem}. Use bfloat16, whose range needs no scaled loss."))
    return functools.partial(_call, model, np.dtype(dtype))


def _converted(obj: object, convert: Callable[[Array], Array]) -> Any:
    graph = Graph(obj, Kind.ANY_ARRAY)
    arrays = (leaf.obj for leaf in graph.leaves)
    return graph.rebuild([convert(x) if hlo.is_float(x.dtype) else x for x in arrays])


@internal
def _call(model: Function, dtype: hlo.DType, /, *args: object, **kwargs: object) -> Any:
    args, kwargs = _converted((args, kwargs), lambda x: cast(x, dtype))
    graph = Graph(model, Kind.ANY_ARRAY)
    floats = [node for node in parameter_nodes(graph).values() if hlo.is_float(node.obj.dtype)]
    values = {node: tracing.value_of(node.obj, dtype) for node in floats}
    casts = {node: tracing.new_array(value) for node, value in values.items()}
    # The model itself holds the casts, so that whatever it assigns to its attributes stays.
    model = replace(graph, casts)
    try:
        with computing_in(dtype):
            result = frontend.callee(model)(*args, **kwargs)
    finally:
        originals = {id(x): node.obj for node, x in casts.items()}
        after = Graph(model, Kind.ANY_ARRAY)
        replace(after, {n: originals[id(n.obj)] for n in after.leaves if id(n.obj) in originals})
    for node, x in casts.items():
        if tracing.value_of(x) is not values[node]:
            node.obj[...] = x
    return _converted(result, widened)
