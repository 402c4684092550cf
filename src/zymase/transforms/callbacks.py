"""`callback` and `debug_print`: calls from compiled code to Python."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from zymase import hlo, tracing
from zymase.errors import hiding_our_frames, located, user_line
from zymase.hlo import Array, TensorType
from zymase.jitting.arrays.transfer import to_host
from zymase.jitting.compiled import require_function
from zymase.objects import Graph, Kind, cell_value, kind_of
from zymase.tracing import HostObject, LeafType, Placeholder, host
from zymase.tracing.host import Freezer, HostCalls, Once
from zymase.transforms.signatures import Function


def _result_graph(result: object) -> Graph:
    """No leaf is shared: `(x, x)` describes two results."""
    return Graph(result, lambda x: tracing.is_weak(x) or _describes_array(x), shared=Kind.NONE)


def _describes_array(x: object) -> bool:
    return hasattr(x, "shape") and hasattr(x, "dtype") and not isinstance(x, type)


def _leaf_type(x: Any) -> LeafType:
    if isinstance(x, tracing.ArrayMethods | np.ndarray | np.generic) or not _describes_array(x):
        return LeafType.of(x)
    return LeafType(TensorType(tuple(x.shape), np.dtype(x.dtype)), Kind.ARRAY)


class _Structure:
    """A structure without its values. It holds nothing of the trace."""

    def __init__(self, graph: Graph) -> None:
        self.types = [_leaf_type(leaf.obj) for leaf in graph.leaves]
        self.paths = [leaf.path for leaf in graph.leaves]
        blank = graph.rebuild([Placeholder(leaf_type) for leaf_type in self.types])
        self.rebuild = Graph(blank, Kind.PLACEHOLDER).rebuild

    def holding(self, arrays: Sequence[Array]) -> Any:
        return self.rebuild(list(map(_as_kind, arrays, self.types)))

    def arrays_of(self, returned: object) -> list[Array]:
        """The leaves of what a callback returned, checked against this structure."""
        leaves = _result_graph(returned).leaves if self.types else []
        if [leaf.path for leaf in leaves] != self.paths:
            found = _listed([leaf.path for leaf in leaves])
            raise _mismatch(f"has {found}, but result_like has {_listed(self.paths)}")
        arrays = []
        for leaf, (tensor, _) in zip(leaves, self.types, strict=True):
            adapts = (
                tracing.is_weak(leaf.obj) and np.result_type(leaf.obj, tensor.dtype) == tensor.dtype
            )
            array = np.array(leaf.obj, tensor.dtype if adapts else None)
            given = TensorType(array.shape, array.dtype.newbyteorder("="))
            if given != tensor:
                raise _mismatch(f"has {given} as result{leaf.path}, but result_like has {tensor}")
            arrays.append(array)
        return arrays


def _as_kind(array: Array, leaf_type: LeafType) -> Any:
    if leaf_type.kind is Kind.ARRAY:
        return array
    return array[()] if leaf_type.kind is Kind.SCALAR else array.item()


def _listed(paths: Sequence[str]) -> str:
    return ", ".join(f"result{path}" for path in paths) or "no array"


def _mismatch(problem: str) -> TypeError:
    advice = "Return the structure, shapes and dtypes of result_like."
    return TypeError(f"what the callback returned {problem}. {advice}")


def _declared(result_like: object) -> _Structure:
    graph = _result_graph(result_like)
    for node in graph.nodes:
        if isinstance(node.obj, type | np.dtype) and not node.frozen:
            advice = "Give an example of the result, such as np.empty(shape, dtype)."
            raise located(TypeError(f"result_like{node.path} is {node.obj!r}. {advice}"))
    return _Structure(graph)


@hiding_our_frames
def callback(fn: Function, result_like: object, *args: object) -> Any:
    """Call `fn(*args)` in Python each time that the compiled code gets here.

    `fn` gets NumPy copies of the arrays in `args`. It returns what `result_like` describes: any
    structure of numbers, arrays, or objects with a shape and a dtype; or None for no result.
    """
    require_function(fn)
    results = _declared(result_like)
    if tracing.active_trace() is None:
        return results.holding(results.arrays_of(fn(*to_host(args))))
    freezer, calls = Freezer(), HostCalls.current()
    thaw_function = _function_for_the_host(fn, freezer)
    thaw_args = freezer.all_of(args)
    thaw = freezer.with_writes(lambda *given: [thaw_function(*given), *thaw_args(*given)])
    site = Once(thaw, results.arrays_of)
    calls.has_effects, calls.emitted = True, calls.emitted + 1
    with hlo.at_line(user_line()):
        operands = [x._read() for x in freezer.operands]
        values = hlo.callback(site, operands, [leaf_type.type for leaf_type in results.types])
    return results.rebuild(list(map(LeafType.holding, results.types, values)))


def _function_for_the_host(fn: object, freezer: Freezer) -> Callable[..., Any]:
    """The user's own function, which may change the user's own objects."""
    if type(fn) is HostObject or type(getattr(fn, "__self__", None)) is HostObject:
        return freezer.add(fn)
    for cell in getattr(fn, "__closure__", None) or ():
        if type(held := cell_value(cell)) is HostObject:
            tracing.Caller.current().identify(held)  # On the host it acts as this call's object.
    freezer.show_writes(Graph(fn, Kind.TRACED, scopes=tracing.Caller.current().scopes()))
    return lambda *_: fn


class _ShowingAll(string.Formatter):
    """Puts the arguments that the format has no field for after it, as `print` would."""

    def check_unused_args(
        self, used_args: set[int | str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.rest = [f"{x}" for position, x in enumerate(args) if position not in used_args]
        self.rest += [f"{name}={x}" for name, x in kwargs.items() if name not in used_args]


def _formatted(format: str, /, *args: object, **kwargs: object) -> str:
    formatter = _ShowingAll()
    return " ".join([formatter.vformat(format, args, kwargs), *formatter.rest])


@hiding_our_frames
def debug_print(format: str, /, *args: object, **kwargs: object) -> None:
    """Print `format.format(*args, **kwargs)`, and then any argument that it has no field for."""
    is_made = kind_of(format) is Kind.HOST  # An f-string of traced values.
    if not is_made and not isinstance(format, str):
        message = (
            f'the first argument is a format, as in "x = {{}}", not {format.__class__.__name__}'
        )
        raise located(TypeError(message))
    if tracing.active_trace() is None:
        return print(_formatted(format, *to_host(args), **to_host(kwargs)), flush=True)
    is_done = is_made and not args and not kwargs
    text = format if is_done else host.text(_formatted, format, *args, **kwargs)
    host.call(print, [text], {"flush": True}, name="zymase.debug_print", is_sink=True)
    return None
