"""What traced code returned and changed, in a form that can be applied to every later call."""

from collections.abc import Sequence
from typing import Any

from zymase.objects.atoms import BUFFERS
from zymase.objects.containers import OBJECT, Key
from zymase.objects.graph import Graph, Node
from zymase.objects.kinds import Kind, kind_of
from zymase.objects.results import Results
from zymase.objects.transaction import Edit, Transaction

_RESULTS = (
    Kind.TRACED
    | Kind.DEVICE
    | Kind.ANY_ARRAY
    | Kind.OTHER_ARRAY
    | Kind.SCALAR
    | Kind.TRACED_GENERATOR
    | Kind.HOST
)


class Outcome:
    """A result, and a transaction's edits so far.

    The root of `graph` holds the result, and then a tuple of new values for each edit.
    If it `repeats`, the transaction's graph has all that the code can name, so that any other
    object is new, and must be new for each call.
    """

    def __init__(self, transaction: Transaction, result: object, repeats: bool = False) -> None:
        inputs = transaction.inputs
        results = None
        if repeats:
            old = {id(x): node for node, x in transaction.objects.items()}
            results = Results({number: node.obj for number, node in old.items()})
            buffers = {i: n for i, n in old.items() if issubclass(type(n.obj), BUFFERS)}
            inputs = buffers | inputs
        self.key_nodes: list[Node] = []
        """The inputs that became keys. The outcome holds only for these very objects."""

        def original(name: Any) -> Any:
            """A key, with the user's own objects in the place of their copies."""
            if type(name) is tuple:
                return tuple(map(original, name))
            if id(name) not in inputs:
                # To hash a stand-in, the trace has had to fix its value.
                return name._zymase_key() if hasattr(type(name), "_zymase_key") else name
            self.key_nodes.append(inputs[id(name)])
            return inputs[id(name)].obj

        edits = transaction.edits() + _reshapes(transaction)
        self.graph = Graph(
            (result, *(tuple(edit.changed.values()) for edit in edits)),
            lambda x: id(x) in inputs or kind_of(x) in _RESULTS,
            escapes=True,
            results=results,
        )
        self.is_repeatable = results is None or results.are_repeatable
        self.edits = [
            Edit(node, {Key(how, original(name)): None for how, name in changed}, removed)
            for node, changed, removed in edits
        ]
        for node in self.graph.nodes:
            if issubclass(type(node.obj), dict | set):
                node.children = {Key(k.how, original(k.name)): x for k, x in node.children.items()}
        self.references = {n: inputs[id(n.obj)] for n in self.graph.leaves if id(n.obj) in inputs}
        """The leaves that are objects of the input, with their nodes there."""
        self.leaves = [node for node in self.graph.leaves if node not in self.references]
        """The other leaves."""

    @property
    def result(self) -> Node:
        return next(iter(self.graph.root.children.values()))

    def apply(self, objects: Sequence[object], leaves: Sequence[object], once: bool = False) -> Any:
        """Make the edits and return the result. `objects` are the input's, by node index.

        If this happens only `once`, the containers in which nothing is replaced are not copied.
        """
        made = dict(zip(self.leaves, leaves, strict=True))
        for leaf, node in self.references.items():
            made[leaf] = objects[node.index]
        if once:
            copied = self.graph.ancestors(leaf for leaf, new in made.items() if new is not leaf.obj)
            made |= {node: node.obj for node in self.graph.nodes if node not in copied}
        result, *values = self.graph.rebuild_nodes(made)[self.graph.root]
        for (node, changed, removed), new in zip(self.edits, values, strict=True):
            node.update(objects[node.index], dict(zip(changed, new, strict=True)), removed)
        return result


def _reshapes(transaction: Transaction) -> list[Edit]:
    """Assignments to the `.shape` of an array."""
    edits = []
    for node, shape in transaction.shapes.items():
        if (new := transaction.objects[node].shape) != shape:
            as_object = Node(None, node.index, node.parent, node.key)
            as_object.container = OBJECT
            edits.append(Edit(as_object, {Key("slot", "shape"): new}, []))
    return edits
