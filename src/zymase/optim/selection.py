"""Turns the paths in `frozen=`, `trainable=` and `no_decay=` into names of parameters."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from zymase.errors import ArgumentError, located
from zymase.nn.layer import Chain
from zymase.nn.naming import label, parameter_nodes
from zymase.objects import Graph, Kind, Node

_SHOWN_NAMES = 12
_MOST_VISITS = 256
"""Objects that all refer to each other have more paths than could be listed."""


def spellings_of(model: object) -> str:
    """Every path to each array, with the name of its parameter, or null if it is none.

    It is JSON, because a compiled step's guard compares one string faster than any table.
    """
    graph = Graph(model, Kind.ANY_ARRAY)
    names = {node: name for name, node in parameter_nodes(graph).items()}
    useful, visits = graph.ancestors(graph.leaves), Counter[Node]()

    def paths(node: Node, name: str, enclosing: tuple[Node, ...]) -> Iterator[tuple[str, Node]]:
        visits[node] += 1
        if node.kind is not None:
            yield name.removeprefix("."), node
        for key, child in node.children.items():
            if child in useful and child not in enclosing and visits[child] < _MOST_VISITS:
                yield from paths(child, f"{name}.{label(node, key)}", (*enclosing, child))
                if isinstance(node.obj, Chain) and key.name == "layers":  # A chain is indexed.
                    yield from paths(child, name, (*enclosing, child))

    found = {path: names.get(leaf) for path, leaf in paths(graph.root, "", (graph.root,))}
    return json.dumps({name: name for name in names.values()} | found)


def selected(
    paths: object, keyword: str, spellings: str, arrays: Mapping[str, object]
) -> frozenset[str]:
    """The parameters at or below any of `paths`. `arrays` are the model's, by name, if known."""
    if not isinstance(paths, list | tuple | set | frozenset):
        paths = [] if paths is None else [paths]
    table: dict[str, str | None] = json.loads(spellings)
    found: set[str | None] = set()
    for path in paths:
        text = _as_text(path)
        if text is None:
            inside = {id(leaf.obj) for leaf in Graph(path, Kind.ANY_ARRAY).leaves}
            matches = {table.get(name) for name, x in arrays.items() if id(x) in inside}
        else:
            dotted = re.sub(r"""\[['"]?(.*?)['"]?\]""", r".\1", text).replace("/", ".").strip(".")
            matches = {
                name
                for spelling, name in table.items()
                if f"{spelling}.".startswith(f"{text}.")
                or fnmatchcase(f"{spelling}.", f"{dotted}.*")
            }
        if not matches or (keyword == "trainable" and matches == {None}):
            names = [name for spelling, name in table.items() if name == spelling]
            shown = ", ".join(names[:_SHOWN_NAMES] + ["..."] * (len(names) > _SHOWN_NAMES))
            what = f"a {type(path).__name__}" if text is None else repr(path)
            problem = f"{keyword} holds {what}, which matches no array of the model"
            if text is None:
                problem += " that the optimiser was made for. If that was copied, give a name"
            raise located(ArgumentError(f"{problem}. Its parameters are {shown}"))
        found |= matches
    return frozenset(name for name in found if name is not None)


def _as_text(path: object) -> str | None:
    """None for a part of the model itself."""
    steps = path if isinstance(path, tuple | list) else [path]
    return ".".join(map(str, steps)) if all(isinstance(s, str | int) for s in steps) else None
