"""`save` and `load`: the arrays, numbers and random generators of any object."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, overload

import numpy as np

from zymase import distributed, hlo, tracing
from zymase.errors import ArgumentError, TraceError, hiding_our_frames, located
from zymase.hlo import Array
from zymase.jitting.arrays.device_array import DeviceArray, refuse_foreign_array
from zymase.jitting.arrays.transfer import to_device
from zymase.jitting.compiled import internal
from zymase.nn.checkpoints import records, tensor_files
from zymase.nn.checkpoints.tensor_files import Contents, FilePath, below, joined
from zymase.nn.checkpoints.values import GENERATORS, as_json, from_json
from zymase.nn.naming import by_name, name_of, replace
from zymase.objects import Graph, Kind, Node, kind_of, set_generator_state

_T = TypeVar("_T")
_STORED = Kind.ANY_ARRAY | Kind.NUMBER | Kind.SCALAR | Kind.DEVICE_SCALAR


class Adaptable:
    """An object whose set of arrays changes during a run, as an optimiser's does."""

    def _reconcile(self, stored: dict[str, Array]) -> Callable[[], None]:
        """Edit `stored`, this object's tensors in a file, to match the arrays that it has now.

        Returns a function that adopts those taken out. It is called only if the load goes ahead.
        """
        raise NotImplementedError


class Parts:
    """What a checkpoint holds of an object, by name."""

    def __init__(self, obj: object) -> None:
        if tracing.active_trace():
            raise located(TraceError("save and load checkpoints outside compiled functions"))
        self.graph = Graph(obj, lambda x: kind_of(x) in _STORED or type(x) in GENERATORS)
        for node in self.graph.nodes:
            if node.is_atom and not node.frozen:
                refuse_foreign_array(node.obj, f"obj{node.path}")
        self.leaves = by_name(leaf for leaf in self.graph.leaves if not _is_mode(leaf))
        has_room = any(map(records.is_empty, self.graph.nodes)) or type(obj) in (dict, list)
        if not self.leaves and not has_room:
            problem = f"a {type(obj).__name__} holds no arrays, numbers or generators"
            raise located(ArgumentError(f"{problem}. Pass the object first, then the path."))

    def values(self) -> dict[str, Any]:
        """All but the tensors, as JSON."""
        return {k: as_json(n.obj) for k, n in self.leaves.items() if not hasattr(n.obj, "dtype")}

    def contents(self) -> Contents:
        tensors = {k: np.asarray(n.obj) for k, n in self.leaves.items() if hasattr(n.obj, "dtype")}
        return Contents(tensors, self.values(), records.outlines(self.graph))


def _is_mode(leaf: Node) -> bool:
    is_attribute = leaf.key is not None and leaf.key.how != "item" and leaf.key.name == "training"
    return is_attribute and type(leaf.obj) is bool


def write(contents: Contents, path: FilePath) -> None:
    if distributed.process_index() == 0:
        tensor_files.write(path, contents)


@hiding_our_frames
def save(obj: object, path: FilePath) -> None:
    """Write the arrays, numbers and random generators in `obj` to a safetensors file, atomically.

    `obj` is a model, an optimiser, a generator or any structure of them. Text, functions, `Static`
    fields and `training` flags are not saved. With several processes all call this, and the first
    writes the file.
    """
    write(Parts(obj).contents(), path)


@overload
def load(obj: _T, path: FilePath, *, prefix: str = "", strict: Literal[True] = True) -> _T: ...
@overload
def load(obj: object, path: FilePath, *, prefix: str = "", strict: Literal[False]) -> list[str]: ...
@overload
def load(obj: _T, path: FilePath, *, prefix: str = "", strict: bool) -> _T | list[str]: ...
@hiding_our_frames
def load(obj: object, path: FilePath, *, prefix: str = "", strict: bool = True) -> object:
    """Fill `obj`, in place, from a file that `save` wrote for an object of the same structure.

    Arrays keep their identity and their device. With `prefix`, such as "model", `obj` stands for
    that part of what was saved. If anything does not fit, nothing changes. Returns `obj`, or a new
    tuple if `obj` is a tuple with numbers in it.

    With `strict=False` it casts dtypes and skips what does not match. It then returns the names
    that it skipped, whether they are the object's or the file's.
    """
    match = Match(obj, tensor_files.read(path).below(prefix), casts=not strict)
    if strict:
        match.require_whole(path, "To load only what matches, pass strict=False")
    filled = match.fill()
    return filled if strict else sorted(match.problems)


class Match:
    """Pairs an object's leaves with a file's contents, which it uses up. Only `fill` writes."""

    def __init__(self, obj: object, contents: Contents, casts: bool = False) -> None:
        parts, (tensors, values, _, is_foreign) = Parts(obj), contents
        self._graph, self._casts = parts.graph, casts
        self._edits: list[Callable[[], object]] = [
            _reconciled(node, tensors)
            for node in parts.graph.nodes
            if isinstance(node.obj, Adaptable) and not node.frozen
        ]
        growth = records.Growth(parts.graph, contents)
        self._new = dict(growth.numbers)
        self._edits += growth.edits
        self.problems: dict[str, str] = {}
        for name, node in parts.leaves.items():
            if node in growth.numbers or node in growth.dropped:
                continue
            if hasattr(node.obj, "dtype"):
                self._pair_tensor(name, node, tensors.pop(name, None))
            elif name in values:
                self._pair_value(name, node, values.pop(name))
            elif node.has_identity or not is_foreign:  # Other programs store no Python numbers.
                self.problems[name] = f"missing value {name!r}"
        for kind, rest in (("tensor", tensors), ("value", values)):
            self.problems |= {name: f"extra {kind} {name!r}" for name in rest}

    def _pair_value(self, name: str, node: Node, stored: object) -> None:
        if (value := from_json(stored, node.obj)) is None:
            self.problems[name] = f"{name!r} does not fit a {type(node.obj).__name__}"
        else:
            self._new[node] = value

    def _pair_tensor(self, name: str, node: Node, x: Array | None) -> None:
        dtype, shape = node.obj.dtype.newbyteorder("="), node.obj.shape
        if x is None:
            self.problems[name] = f"missing tensor {name!r}"
            return
        if hlo.is_complex(dtype) and (x.dtype, x.shape) == (hlo.real_dtype(dtype), (*shape, 2)):
            x = tensor_files.decoded(x, dtype)  # The file does not say which pairs are complex.
        if self._casts and x.dtype != dtype and x.shape == shape:
            x = _cast_if_it_fits(x, dtype)
        is_locked = node.has_identity and not node.obj.flags.writeable
        if x.shape != shape:
            problem = f"shape {x.shape} in the file, {shape} here"
            self.problems[name] = f"misshapen tensor {name!r}: {problem}"
        elif x.dtype != dtype:
            self.problems[name] = f"tensor {name!r} has dtype {x.dtype} in the file, {dtype} here"
        elif not is_locked:
            self._new[node] = x
        elif x.tobytes() != np.asarray(node.obj, dtype).tobytes():
            self.problems[name] = f"tensor {name!r} is read-only here"

    def require_whole(self, path: FilePath, advice: str) -> None:
        if self.problems:
            listed = "".join(f"\n  {problem}" for problem in self.problems.values())
            name = type(self._graph.root.obj).__name__
            raise tensor_files.failure(path, f"it does not match the {name}:{listed}\n{advice}")

    def fill(self) -> Any:
        """The device goes first, because it alone can still fail."""
        new = self._new
        numbers = {n: _number_like(n.obj, x) for n, x in new.items() if not n.has_identity}
        if placed := [n for n in new if n.has_identity and type(n.obj) is DeviceArray]:
            _assign([node.obj for node in placed], [new[node] for node in placed])
        for node, x in new.items():
            if type(node.obj) in GENERATORS:
                set_generator_state(node.obj, x)
            elif node.has_identity and type(node.obj) is not DeviceArray:
                np.copyto(node.obj, x)
        root = replace(self._graph, numbers)
        for edit in self._edits:
            edit()
        return root


def _reconciled(node: Node, tensors: dict[str, Array]) -> Callable[[], None]:
    name = name_of(node)
    own = below(name, tensors)
    for key in own:
        tensors.pop(joined(name, key), None)
    adopt: Callable[[], None] = node.obj._reconcile(own)
    tensors |= {joined(name, key): x for key, x in own.items()}
    return adopt


def _cast_if_it_fits(x: Array, dtype: hlo.DType) -> Array:
    """Floats may be rounded. A cast that would change a value in any other way is not made."""
    if hlo.is_complex(x.dtype) and not hlo.is_complex(dtype):
        return x
    with np.errstate(all="ignore"):
        cast = x.astype(dtype)
        same = np.isfinite(cast) == np.isfinite(x) if hlo.is_inexact(dtype) else cast == x
    return cast if np.all(same) else x


def _number_like(old: object, new: Any) -> Any:
    if not isinstance(new, np.ndarray) or not hasattr(old, "dtype"):
        return new
    return to_device(new[()], old.device) if type(old) is DeviceArray else new[()]


@internal
def _assign(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target[...] = source
