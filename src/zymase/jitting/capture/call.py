"""The objects of one call to a compiled function: its arguments, and all that its code can name."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from zymase import frontend, tracing
from zymase.errors import Error, located
from zymase.jitting.arrays.device_array import DeviceArray, refuse_foreign_array
from zymase.jitting.arrays.exchange import is_foreign
from zymase.objects import Graph, Kind, Node, Reads, Scope, Scopes, kind_of
from zymase.runtime import Device, Grid, find_device

_LEAVES = Kind.INT | Kind.FLOAT | Kind.SCALAR | Kind.ARRAY | Kind.DEVICE | Kind.RANDOM
"""They may change from call to call. Any other change needs a new trace."""


class Call:
    """With `unshared`, an array that stands in two places counts as two arrays.

    The lists whose ids are `on_host` are leaves, as the objects of other libraries are.
    """

    def __init__(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        on_host: Collection[int] = (),
        reads: Reads | None = None,
        unshared: bool = False,
    ) -> None:
        self.function = function
        self.package = str(getattr(function, "__module__", "")).partition(".")[0]
        if unshared:
            args, kwargs = _unshared((args, kwargs))
        self.scopes = Scopes(reads, frontend.only_indexed)
        with tracing.untraced():
            self.scopes.probed.update({probe: probe.read() for probe in self.scopes.reads.probes})
        self.graph = Graph(
            (args, kwargs, function),
            lambda x: kind_of(x) in _LEAVES | Kind.FOREIGN or id(x) in on_host,
            shared=Kind.MUTABLE | Kind.DEVICE,
            scopes=self.scopes,
        )
        self.objects = [node.obj for node in self.graph.nodes]
        self._args, self._kwargs, _ = self.graph.root.children.values()
        self.arguments = set(self.graph.reachable([self._args, self._kwargs], stop=Scope))
        """The nodes that were passed. All others are captured."""

    def refuse_foreign_arrays(self) -> None:
        for node in self.graph.nodes:
            is_walked = (
                node.container and type(node.obj) is not np.ndarray and not is_foreign(node.obj)
            )
            if node in self.arguments and not (node.kind or is_walked or node.frozen):
                is_text = isinstance(node.obj, np.ndarray) and node.obj.dtype.kind in "US"
                is_leaked = isinstance(node.obj, tracing.TracedArray)
                if len(node.keys) == 2 or is_leaked or (not is_text and self._is_named(node)):
                    refuse_foreign_array(node.obj, self.name_of(node))

    def _is_named(self, node: Node) -> bool:
        """False for a field that no code names. If it is read after all, it is a constant."""
        return all(type(k.name) is not str or self.scopes.is_read(k.name) for k in node.keys[2:])

    def device(self, chosen: Device | Grid | str | None) -> Device | Grid:
        placed = [leaf for leaf in self.graph.leaves if type(leaf.obj) is DeviceArray]
        if chosen is None and placed:
            found = [leaf.obj.device for leaf in placed]
            chosen = next((device for device in found if isinstance(device, Grid)), found[0])
        device = find_device(chosen)
        for leaf in placed:
            if leaf.obj.device != device:
                problem = f"{self.name_of(leaf)} is on {leaf.obj.device}, but the call runs on"
                way = (
                    "mesh.replicate or mesh.shard"
                    if isinstance(device, Grid)
                    else "zymase.to_device"
                )
                raise located(Error(f"{problem} {device}. Move it with {way}."))
        return device

    @functools.cached_property
    def _parameters(self) -> list[str]:
        try:
            parameters = inspect.signature(self.function).parameters.values()
        except (TypeError, ValueError):
            return []
        return [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]

    def name_of(self, node: Node) -> str:
        """How the user would write this object."""
        keys = node.keys
        named = [index for index, key in enumerate(keys) if key.how in ("cell", "global", "import")]
        if named:
            head, rest = keys[named[-1]].name, keys[named[-1] + 1 :]
        elif not keys or keys[0].name == 2:
            head, rest = "the function", keys[1:]
        elif len(keys) == 1:
            head, rest = ("the arguments", "the keywords")[keys[0].name], ()
        else:
            head, rest = keys[1].name, keys[2:]
            if keys[0].name == 0:
                head = self._parameters[head] if head < len(self._parameters) else f"args[{head}]"
        return f"`{head}{''.join(map(str, rest))}`"


def _unshared(root: object) -> Any:
    """A copy in which each array is a new object, even one that the function also captures."""
    graph = Graph(root, _LEAVES, shared=Kind.RANDOM)
    return graph.rebuild([_alias(leaf.obj) for leaf in graph.leaves])


def _alias(x: object) -> Any:
    if type(x) is not DeviceArray:
        return x.view() if isinstance(x, np.ndarray) else x
    alias = object.__new__(DeviceArray)
    alias._storage, alias._spec = x._storage, x._spec
    return alias
