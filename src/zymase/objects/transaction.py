"""Lets code change the objects of a graph, then finds what it changed and undoes that.

A graph already holds the items that each container had when it was walked, so it is the snapshot.
A change is a difference from those items, and undoing it puts them back. A whole call, a
transformed function, one side of a branch and one step of a loop all run in a transaction.
"""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from zymase.objects.atoms import Snapshot, same_atom
from zymase.objects.containers import Items, Key
from zymase.objects.graph import Graph, Node
from zymase.objects.read_only import ReadOnly


class Edit(NamedTuple):
    """How the code changed one container."""

    node: Node
    changed: Items
    removed: list[Key]


class Transaction:
    """The code gets `root`, in which `stand_ins` have taken the place of some leaves.

    Containers that hold one are copied, so other threads never see a stand-in. Those whose identity
    matters cannot be: they are changed in place until `roll_back`.

    Args:
        watches_atoms: whether writes to buffers and draws from generators are seen too.
        on_exposed: is told of each stand-in that other threads may see, before they can.
    """

    def __init__(
        self,
        graph: Graph,
        stand_ins: Mapping[Node, object] | None = None,
        *,
        watches_atoms: bool = True,
        on_exposed: Callable[[object, object], None] = lambda stand_in, original: None,
    ) -> None:
        self.graph, self.stand_ins = graph, stand_ins or {}
        self._containers = [node for node in graph.nodes if node.is_mutable]
        atoms = (node for node in graph.nodes if watches_atoms and node.is_atom)
        self.snapshots = {node: Snapshot(node.obj) for node in atoms if Snapshot.can_take(node.obj)}
        self.objects = {node: node.obj for node in graph.nodes}
        """What the code gets for each node."""
        self.exposed: list[Node] = []
        """The user's own containers that hold a stand-in now."""
        if self.stand_ins:
            self._substitute(on_exposed)
        self.root = self.objects[graph.root]
        arrays = (node for node in self.stand_ins if node.has_identity)
        self.shapes = {n: x.shape for n in arrays if hasattr(type(x := self.objects[n]), "shape")}

    @functools.cached_property
    def inputs(self) -> dict[int, Node]:
        """The nodes that have an identity, by the id of what the code gets for them."""
        return {
            id(x): node for node, x in self.objects.items() if node.is_mutable or node.has_identity
        }

    @functools.cached_property
    def _given(self) -> dict[int, object]:
        return {id(node.obj): self.objects[node] for node in self.inputs.values()}

    def given_for(self, original: object) -> object:
        """What the code gets for one of the `inputs`, or else None."""
        return self._given.get(id(original))

    def _substitute(self, on_exposed: Callable[[object, object], None]) -> None:
        graph, stand_ins = self.graph, self.stand_ins
        anchors = [node for node in graph.nodes if _cannot_be_copied(node)]
        anchors += [key for node in graph.nodes for key in node.keyed]
        named = {node for node in graph.reachable(anchors) if node.is_mutable}
        copied = graph.ancestors(stand_ins, stop=named)
        unchanged = {node: node.obj for node in graph.nodes if node not in copied}
        self.objects = graph.rebuild_nodes({**unchanged, **stand_ins})
        in_place = [node for node in self._containers if node not in copied]
        for node in graph.reachable(in_place):
            if node in stand_ins:
                on_exposed(stand_ins[node], node.obj)
        for node in in_place:
            if swapped := {k: self.objects[c] for k, c in node.children.items() if c in copied}:
                self.exposed.append(node)
                node.update(node.obj, swapped)

    def edits(self) -> list[Edit]:
        return [edit for edit in map(self.edit, self._containers) if edit.changed or edit.removed]

    def edit(self, node: Node) -> Edit:
        given = {key: self.objects[child] for key, child in node.children.items()}
        return Edit(node, *difference(given, node.items(self.objects[node])))

    def written_atoms(self) -> list[Node]:
        return [node for node, snapshot in self.snapshots.items() if snapshot.differs()]

    def roll_back(self) -> list[Edit]:
        """Put the user's objects back. Returns the edits."""
        edits = self.edits()
        for node in dict.fromkeys([*self.exposed, *(edit.node for edit in edits)]):
            if self.objects[node] is node.obj:
                original = {key: child.obj for key, child in node.children.items()}
                node.update(node.obj, *difference(node.items(node.obj), original))
        for node in self.written_atoms():
            self.snapshots[node].restore()
        return edits

    def changed_read_only_objects(self) -> bool:
        """Whether the code changed an object that we can read, but can neither undo nor repeat."""
        for node in self.graph.nodes:
            if type(node.container) is ReadOnly:
                now = node.items(node.obj)
                values = [(key, x) for key, x in node.children.items() if not x.container]
                if any(key not in now or not same_atom(now[key], x.obj) for key, x in values):
                    return True
        return False


def _cannot_be_copied(node: Node) -> bool:
    """Code reaches it by name, or a copy's finaliser would release what the original owns."""
    container = node.container
    return container is not None and (container.by_name or hasattr(type(node.obj), "__del__"))


def difference(old: Items, new: Items) -> tuple[Items, list[Key]]:
    """The items to set, and the keys to remove first, that turn `old` into `new`."""
    kept = [key for key in old if key in new and key.how == "item"]
    if kept != [key for key in new if key.how == "item"][: len(kept)]:  # A dict was reordered.
        return new, list(old)
    changed = {key: value for key, value in new.items() if key not in old or old[key] is not value}
    return changed, [key for key in old if key not in new]
