"""Data parallelism: each device of a mesh has the whole model, and a part of each batch."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from zymase.errors import ArgumentError, located
from zymase.jitting.arrays.device_array import DeviceArray
from zymase.jitting.arrays.transfer import copied, to_device, to_host
from zymase.jitting.mesh import Mesh
from zymase.nn.naming import replace
from zymase.objects import Graph, Kind
from zymase.train.data import Batch

_ARRAYS = Kind.ANY_ARRAY | Kind.DEVICE_SCALAR


def batch_axis(mesh: Mesh) -> str:
    if not isinstance(mesh, Mesh):
        problem = f"mesh must be a Mesh, not {mesh!r}"
        raise located(ArgumentError(f'{problem}. Make one, as in zymase.Mesh({{"data": -1}}).'))
    return "data" if "data" in mesh.shape else next(iter(mesh.shape))


def split(batch: Batch, mesh: Mesh | None) -> Batch:
    """A batch that does not divide is whole on every device. Padding would change its means."""
    if mesh is None:
        return batch
    axis = batch_axis(mesh)

    def place(x: Any, path: str) -> Any:
        divides = x.ndim and len(x) % mesh.shape[axis] == 0
        return mesh.shard(x, axis) if divides else mesh.replicate(x)

    x, y = copied(batch, place)
    return x, y


@contextlib.contextmanager
def lodged(objects: list[Any], mesh: Mesh | None) -> Iterator[None]:
    """Meanwhile the objects hold replicas of their arrays that are not on the mesh.

    Afterwards they hold their own arrays again, with the new values.
    """
    graph = Graph(objects, _ARRAYS)
    guests = [n for n in graph.leaves if getattr(n.obj, "device", None) != mesh] if mesh else []
    if mesh is None or not guests:
        yield
        return
    replicas = {node: mesh.replicate(node.obj) for node in guests}
    originals = {id(x): node.obj for node, x in replicas.items() if node.has_identity}
    is_all_away = len(guests) == len(graph.leaves)
    replace(graph, replicas)

    def back(x: Any) -> Any:
        if id(x) not in originals:  # It was made meanwhile.
            home = guests[0].obj
            return to_device(x, home.device) if type(home) is DeviceArray else to_host(x)
        if (original := originals[id(x)]).flags.writeable:
            original[...] = np.asarray(x)
        return original

    try:
        yield
    finally:
        after = Graph(objects, _ARRAYS)
        leaving = [
            node
            for node in after.leaves
            if id(node.obj) in originals or (is_all_away and type(node.obj) is DeviceArray)
        ]
        replace(after, {node: back(node.obj) for node in leaving})
