"""A model's layers and the sizes of their arrays: as a table, or as a `repr`."""

import reprlib
import textwrap

from zymase.nn.naming import label, name_of, parameter_nodes
from zymase.objects import Graph, Kind, Node, container_of, kind_of

_WIDTH = 88
_MOST_ITEMS = 64


def summary(model: object) -> str:
    """A row for each object that is callable or holds parameters, and then the totals."""
    graph = Graph(model, Kind.ANY_ARRAY)
    trained = set(parameter_nodes(graph).values())
    rows = [("Name", "Layer", "Shapes", "Parameters")]
    for node in graph.nodes:
        # An array is in its parent's row. One that is the whole model has its own.
        own = [n for n in (*node.children.values(), node) if (n.parent or n) is node]
        shown = [n for n in dict.fromkeys(own) if n in trained]
        if shown or _is_layer(node):
            kind = getattr(node.obj, "__name__", type(node.obj).__name__)
            shapes = ", ".join(f"{_label(n)} {n.obj.shape}".strip() for n in shown)
            count = sum(n.obj.size for n in shown)
            rows.append((name_of(node), kind, shapes, f"{count:,}" if shown else ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["{0:{4}}  {1:{5}}  {2:{6}}  {3:>{7}}".format(*row, *widths).rstrip() for row in rows]
    count, size = (sum(getattr(n.obj, what) for n in trained) for what in ("size", "nbytes"))
    state = sum(leaf.obj.size for leaf in graph.leaves if leaf not in trained)
    lines.append(f"{count:,} parameters in {size:,} bytes, and {state:,} numbers of state")
    return "\n".join(lines)


def _is_layer(node: Node) -> bool:
    is_in_sequence = node.key is not None and node.key.how == "item"
    return callable(node.obj) and (is_in_sequence or node.container is not None)


def _label(node: Node) -> str:
    return "" if node.parent is None or node.key is None else label(node.parent, node.key)


def outline(obj: object, enclosing: tuple[int, ...] = ()) -> str:
    """As in `Dense(weight=float32[3, 4], bias=float32[4], activation=relu)`."""
    if id(obj) in enclosing:
        return "..."
    inside, container = (*enclosing, id(obj)), container_of(obj)
    if kind_of(obj) in Kind.ANY_ARRAY:
        return f"{obj.dtype}{list(obj.shape)}"  # type: ignore[attr-defined]
    if isinstance(obj, list | tuple) and len(obj) <= _MOST_ITEMS:
        brackets = "[]" if isinstance(obj, list) else "()"
        return _listed(brackets[0], [outline(x, inside) for x in obj], brackets[1])
    if isinstance(obj, dict) and len(obj) <= _MOST_ITEMS:
        return _listed("{", [f"{k!r}: {outline(x, inside)}" for k, x in obj.items()], "}")
    if container is None or not container.mutable or isinstance(obj, list | dict | set):
        return getattr(obj, "__name__", None) or reprlib.repr(obj)
    fields = [
        f"{key.name}={outline(x, inside)}"
        for key, x in container.items(obj).items()
        if x is not None and key.name != "training" and not str(key.name).startswith("_")
    ]
    return _listed(f"{type(obj).__name__}(", fields, ")")


def _listed(opening: str, parts: list[str], closing: str) -> str:
    line = f"{opening}{', '.join(parts)}{closing}"
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    lines = "".join(f"{part},\n" for part in parts)
    return f"{opening}\n{textwrap.indent(lines, '    ')}{closing}"
