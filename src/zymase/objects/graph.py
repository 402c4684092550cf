"""A snapshot of the objects reachable from a root. Shared references and cycles survive."""

from __future__ import annotations

import copy
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from zymase.libraries import Trait, has_trait
from zymase.objects.attributes import INSTANCE, can_observe
from zymase.objects.containers import BOUND_METHOD, OBJECT, Container, Items, Key, container_of
from zymase.objects.fields import fields_marked
from zymase.objects.kinds import Kind, kind_of
from zymase.objects.read_only import COSTLY, ReadOnly
from zymase.objects.reads import Absent, ProbedContainer
from zymase.objects.results import Results
from zymase.objects.scopes import Cells, Scope, Scopes, captures_of

Leaves = Kind | Callable[[object], bool]


class Node:
    """A leaf (it has a `kind`), a container, or else an atom."""

    def __init__(self, obj: object, index: int, parent: Node | None, key: Key | None) -> None:
        self.obj: Any = obj
        self.index = index
        self.parent = parent
        """Where the walk first met this node."""
        self.key = key
        self.kind: Kind | None = None
        self.has_identity = False
        """Whether it is a leaf that every reference to its object leads to."""
        self.frozen = False
        """Whether it is in a `Static` field, or another place where nothing may stand in."""
        self.container: Container | None = None
        self.children: dict[Key, Node] = {}
        self.scope: Node | None = None
        """An instance's class, if that was walked too."""
        self.keyed: Sequence[Node] = ()
        """The instances that are keys of this dict or members of this set, if walked too."""

    @property
    def is_atom(self) -> bool:
        return self.kind is None and self.container is None

    @property
    def is_mutable(self) -> bool:
        return self.container is not None and self.container.mutable

    @property
    def in_library_object(self) -> bool:
        parent = self.parent
        return parent is not None and (
            _holds_plain_arrays(type(parent.obj)) or (parent.frozen and parent.in_library_object)
        )

    def items(self, obj: object) -> Items:
        """What `obj`, this container or a copy of it, holds now."""
        assert self.container is not None
        return self.container.items(obj)

    def update(self, obj: object, changed: Items, removed: Iterable[Key] = ()) -> None:
        assert self.container is not None
        self.container.update(obj, changed, removed)

    def ordered_children(self) -> list[Node]:
        """In the order of the walk: a dict's by sorted key."""
        return [self.children[key] for key in _in_order(self.obj, self.children)]

    @property
    def keys(self) -> tuple[Key, ...]:
        """The way from the root."""
        keys, node = [], self
        while node.parent is not None and node.key is not None:
            keys.append(node.key)
            node = node.parent
        return tuple(reversed(keys))

    @property
    def path(self) -> str:
        return "".join(map(str, self.keys))


class Graph:
    """The `nodes` that a walk from `root` meets: depth first, with dicts by sorted key.

    Args:
        leaves: the kinds at which the walk stops, or a test for particular objects.
        shared: the kinds for which two references are one leaf. Others are a leaf in each place.
        separate: the root is a tuple whose items share nothing, even if they are one object.
        scopes: with these, the walk goes on into what code can reach by name.
        escapes: the root leaves its trace, so traced values are also sought in closures and in
            frozen places.
        is_new: tells the functions whose closures are followed, whatever they hold. Methods such
            as `items.append` are then followed too.
        results: the root leaves every call, so the walk goes into all else that the call made.
    """

    def __init__(
        self,
        root: object,
        leaves: Leaves,
        *,
        shared: Kind = Kind.MUTABLE,
        separate: bool = False,
        scopes: Scopes | None = None,
        escapes: bool = False,
        is_new: Callable[[types.FunctionType], bool] | None = None,
        results: Results | None = None,
    ) -> None:
        self._results, self._is_new = results, is_new
        self._wanted, self._shared, self._scopes, self._escapes = leaves, shared, scopes, escapes
        self.nodes: list[Node] = []
        self.leaves: list[Node] = []
        self._seen: dict[int, Node] = {}
        self._code: list[Node] = []
        self.tables: dict[Node, None] = {}
        """The lists and dicts that code only indexes. A large one has only some of its children."""
        self.probed: Node | None = None
        """A second root, which holds what the code reads in other ways than by name."""
        self.root = self._visit(() if separate else root, None, None, frozen=False)
        self.root.obj = root
        for position, item in enumerate(self.root.obj if separate else ()):
            key = Key("item", position)
            self.root.children[key] = self._visit(item, self.root, key, frozen=False)
            self._link_closures()
            self._seen, self._code = {}, []
        if scopes is not None:
            self._expand_scopes(scopes)
            while (self.probed is None and scopes.probed) or scopes.add_root():
                self._expand_probed(scopes)
                self._expand_scopes(scopes)
            self._close_unread(scopes)
        else:
            self._link_closures()
        del self._seen, self._code, self._wanted, self._results, self._is_new

    def _visit(self, obj: object, parent: Node | None, key: Key | None, frozen: bool) -> Node:
        if id(obj) in self._seen and (self._results or not (frozen and self._seen[id(obj)].kind)):
            node = self._seen[id(obj)]
            if self._scopes and node in self.tables:  # Code may do more than index it after all.
                del self.tables[node]
                self._scopes.tables.pop(id(obj), None)
                node.container = container_of(obj)
                self._expand(node, node.frozen)
            return node
        node = Node(obj, len(self.nodes), parent, key)
        self.nodes.append(node)
        node.frozen = frozen
        kind, wanted = kind_of(obj), self._wanted
        if kind is Kind.HOST and isinstance(wanted, Kind) and Kind.ARRAY in wanted:
            node.obj._need_if_unknown()  # It may turn out to be an array.
        is_wanted = kind in wanted if isinstance(wanted, Kind) else wanted(obj)
        is_stand_in = frozen and kind in Kind.TRACED | Kind.HOST
        may_thaw = self._results or (is_stand_in and (self._escapes or node.in_library_object))
        if is_wanted and (not frozen or may_thaw):
            node.kind, node.has_identity = kind, kind in self._shared
            self.leaves.append(node)
            if node.has_identity:
                self._seen[id(obj)] = node
            return node
        if self._scopes is None:
            node.container = container_of(obj)
            if self._is_new and type(obj) is types.BuiltinMethodType and _is_mutable(obj.__self__):
                node.container = BOUND_METHOD
        elif obj is not sys.modules:  # Its readers report the key.
            scopes = self._scopes
            node.container = (
                scopes.partial_view(obj) or container_of(obj) or scopes.container_of(obj)
            )
            cls = type(obj)
            if node.container is OBJECT and scopes.is_users_class(cls) and can_observe(cls):
                node.container = INSTANCE
        if node.container is None and self._results and (made := self._results.container_of(obj)):
            node.container, self._seen[id(obj)] = made, node
            self._expand(node, frozen)
        elif isinstance(node.container, Scope) or (
            type(obj) is types.FunctionType and self._scopes is None
        ):
            self._seen[id(obj)] = node
            self._code.append(node)  # Later, so that data is first met as data.
        elif node.container is not None:
            if node.container.mutable:
                self._seen[id(obj)] = node
            self._expand(node, frozen)
        return node

    def _expand(self, node: Node, frozen: bool) -> None:
        assert node.container is not None
        cls, items = type(node.obj), node.items(node.obj)
        static = fields_marked(cls, "Static") if cls.__module__ != "builtins" else frozenset()
        names = getattr(cls, "_fields", None) if static and issubclass(cls, tuple) else None
        is_library = not frozen and _holds_plain_arrays(cls)
        is_passed, frozen = is_library and _is_sparse_argument(node), frozen or is_library
        found = dict(node.children)
        for key in _in_order(node.obj, items):
            if key not in found and self._scopes and self._is_table(node, key, items[key]):
                found[key] = self._visit_table(items[key], node, key, self._scopes)
            elif key not in found:
                name = key.name if key.how != "item" else names and names[key.name]
                is_held = type(node.container) is ReadOnly and not _is_mutable(items[key])
                is_frozen = (frozen and not (is_passed and name == "data")) or name in static
                found[key] = self._visit(items[key], node, key, is_frozen or is_held)
        node.children = {key: found[key] for key in items}
        if self._scopes and issubclass(cls, dict | set) and node is not self.probed:
            instances = _instances(key.name for key in items)
            node.keyed = [
                self._visit(x, node, Key("slot", f"keys()[{i}]"), frozen)
                for i, x in enumerate(instances)
            ]
        if self._scopes and not node.container.by_name and self._scopes.is_users_class(cls):
            node.scope = self._visit(cls, node, Key("slot", "__class__"), frozen=False)

    def _is_table(self, parent: Node, key: Key, obj: object) -> bool:
        if type(parent.container) is not Scope or obj is sys.modules or self._scopes is None:
            return False
        is_leaf = not isinstance(self._wanted, Kind) and self._wanted(obj)
        is_whole = id(obj) in self._seen and self._seen[id(obj)] not in self.tables
        return not (is_leaf or is_whole) and self._scopes.is_table(parent.obj, key, obj)

    def _visit_table(self, obj: Any, parent: Node, key: Key, scopes: Scopes) -> Node:
        if id(obj) not in self._seen:
            node = self._seen[id(obj)] = Node(obj, len(self.nodes), parent, key)
            self.nodes.append(node)
            self.tables[node] = None
            node.container = scopes.view_of_table(obj) or container_of(obj)
            self._expand(node, frozen=False)
        return self._seen[id(obj)]

    def _expand_probed(self, scopes: Scopes) -> None:
        if self.probed is None:
            key = Key("global", "what the function reads")
            self.probed = Node(scopes.probed, len(self.nodes), self.root, key)
            self.probed.container = ProbedContainer()
            self.nodes.append(self.probed)
        self._expand(self.probed, frozen=False)

    def _expand_scopes(self, scopes: Scopes) -> None:
        expanded, grew = 0, True
        while grew:
            grew = False
            for position, node in enumerate(self._code):  # It grows meanwhile.
                assert isinstance(node.container, Scope)
                new_keys = scopes.new_keys(node.obj, node.container)
                if new_keys or position >= expanded:
                    node.container.keys += new_keys
                    self._expand(node, frozen=False)
                    expanded, grew = max(expanded, position + 1), True

    def _close_unread(self, scopes: Scopes) -> None:
        """Make atoms of the costly objects that no code can come to."""
        unread = {node for node in self.nodes if node.container in COSTLY}

        def read(node: Node) -> list[Node]:
            is_code = isinstance(node.container, Scope)
            found = [x for k, x in node.children.items() if is_code or scopes.may_read(k, node.key)]
            return [*found, *node.keyed, node.scope or node]

        for node in unread and unread.difference(
            _closure([self.root, self.probed or self.root], read)
        ):
            node.container, node.children = None, {}

    def _link_closures(self) -> None:
        """Follow the cells that refer back into the data, as in `self.f = lambda x: self.w @ x`."""
        for node in self._code:
            is_new = self._is_new is not None and self._is_new(node.obj)
            keys = [
                key
                for key, value in captures_of(node.obj).items()
                if (is_new and key.how == "cell" and value is not Absent)
                or self._refers_back(value, key)
                or (self._escapes and self._holds_leaves(value))
            ]
            if keys and (not node.frozen or (self._escapes and node.in_library_object)):
                node.container = Cells(keys)
                self._expand(node, frozen=False)

    def _refers_back(self, value: Any, key: Key) -> bool:
        if key.how == "cell":
            return id(value) in self._seen
        defaults = value.values() if type(value) is dict else value or ()
        return any(id(x) in self._seen and self._seen[id(x)] not in self._code for x in defaults)

    def _holds_leaves(self, obj: object) -> bool:
        return bool(Graph(obj, self._wanted).leaves)

    def rebuild(self, leaves: Sequence[object]) -> Any:
        """A copy of the root with these leaves. Atoms are shared with the original."""
        return self.rebuild_nodes(dict(zip(self.leaves, leaves, strict=True)))[self.root]

    def rebuild_nodes(self, made: dict[Node, Any]) -> dict[Node, Any]:
        """Complete `made`, which gives the objects for some nodes, with copies of the rest."""
        unfilled: list[Node] = []

        def make(node: Node) -> Any:
            if node not in made:
                if node.container is None:
                    made[node] = node.obj
                elif node.container.mutable:
                    made[node] = node.container.create(node.obj, {})
                    unfilled.append(node)
                else:
                    items = {key: make(child) for key, child in node.children.items()}
                    made[node] = node.container.create(node.obj, items)
            return made[node]

        for node in self.nodes:
            make(node)
        for node in unfilled:
            node.update(made[node], {k: made[c] for k, c in node.children.items()})
        return made

    def reachable(self, starts: Sequence[Node], stop: type | tuple[()] = ()) -> list[Node]:
        """The nodes below `starts`, without entering a container of the class `stop`."""
        return _closure(
            starts, lambda n: () if isinstance(n.container, stop) else n.children.values()
        )

    def ancestors(self, nodes: Iterable[Node], stop: Collection[Node] = ()) -> set[Node]:
        """`nodes`, and the containers above them up to, but without, those in `stop`."""
        parents: dict[Node, list[Node]] = {}
        for node in self.nodes:
            for child in node.children.values():
                parents.setdefault(child, []).append(node)
        return set(_closure(nodes, lambda n: (p for p in parents.get(n, ()) if p not in stop)))


def _closure(starts: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """`starts`, and all the nodes to which `following` leads from them."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:  # It grows meanwhile.
        found += [x for x in dict.fromkeys(following(node)) if x not in seen]
        seen.update(found[len(seen) :])
    return found


def _is_mutable(obj: object) -> bool:
    return (container := container_of(obj)) is not None and container.mutable


def _holds_plain_arrays(cls: type) -> bool:
    return has_trait(cls.__module__, Trait.HOLDS_PLAIN_ARRAYS) and not issubclass(cls, tuple)


def _is_sparse_argument(node: Node) -> bool:
    """The entries of a sparse matrix are data if it is passed itself. In a model it is constant."""
    sparse: Any = sys.modules.get("scipy.sparse._base")
    if not (hasattr(sparse, "issparse") and sparse.issparse(node.obj)) or node.parent is None:
        return False
    holder: Node | None = node.parent
    while holder is not None and type(holder.obj) is tuple:
        holder = holder.parent
    if holder is not None or (layout := node.obj.format) not in ("coo", "csc", "csr", "dia"):
        return False
    # Many of SciPy's routines would sort another one in place.
    return layout in ("coo", "dia") or bool(copy.copy(node.obj).has_canonical_format)


def _instances(keys: Iterable[object]) -> Iterator[Any]:
    for key in keys:
        if type(key) is tuple:
            yield from _instances(key)
        elif type(key) is not str and container_of(key) is OBJECT:
            yield key


def _in_order(container: object, items: Mapping[Key, object]) -> list[Key]:
    try:
        return sorted(items) if issubclass(type(container), Mapping) else list(items)
    except TypeError:
        return list(items)
