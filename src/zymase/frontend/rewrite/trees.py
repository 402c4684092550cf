"""Small tools for reading and making syntax trees."""

import ast
import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

_N = TypeVar("_N", bound=ast.AST)

INTRINSICS_MARK = "\0the intrinsics of zymase"
"""Stands for `INTRINSICS` until the code is compiled. A variable would show in `locals()`."""

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, but not the bodies of nested functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        for field in _own_fields(type(node)):  # type: ignore[arg-type]
            value = getattr(node, field, None)
            if type(value) is list:
                pending += [child for child in value if isinstance(child, ast.AST)]
            elif isinstance(value, ast.AST):
                pending.append(value)


@functools.cache
def _own_fields(kind: Any) -> list[str]:
    inner = "target" if kind is ast.comprehension else "body" if kind in _SCOPES else None
    return [field for field in kind._fields if field not in (inner, "ctx")]


def copied(x: Any) -> Any:
    """A deep copy of a tree, several times as fast as `copy.deepcopy`."""
    if type(x) is list:
        return list(map(copied, x))
    if not isinstance(x, ast.AST):
        return x
    new = ast.AST.__new__(type(x))
    vars(new).update(zip(vars(x), map(copied, vars(x).values()), strict=True))
    return new


class OwnStatements(ast.NodeTransformer):
    """Leaves nested functions and classes alone."""

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, _SCOPES) else super().visit(node)


def contains(nodes: Iterable[ast.AST], kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(nodes))


def bound_names(statements: Iterable[ast.AST]) -> set[str]:
    names: set[str | None] = set()
    for node in own_nodes(statements):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest)
        else:
            names.add(getattr(node, "name", None))  # def, class, `except ... as`, a pattern
    return {name for name in names if isinstance(name, str)}


def read_names(statements: Iterable[ast.AST]) -> set[str]:
    """Also in nested functions."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    loads = [n for n in nodes if not isinstance(getattr(n, "ctx", None), ast.Store)]
    updates = [n.target for n in nodes if isinstance(n, ast.AugAssign)]
    return {node.id for node in (*loads, *updates) if isinstance(node, ast.Name)}


def at(node: _N, where: ast.stmt | ast.expr | ast.pattern | ast.excepthandler) -> _N:
    """`node`, whose parts with no position yet get the first line of `where`."""
    for part in ast.walk(node):
        if "lineno" in part._attributes and not hasattr(part, "lineno"):
            vars(part).update(lineno=where.lineno, end_lineno=where.lineno)
            vars(part).update(col_offset=where.col_offset, end_col_offset=where.col_offset)
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str, value: ast.expr | bool) -> ast.Assign:
    value = ast.Constant(value) if isinstance(value, bool) else value
    return ast.Assign([ast.Name(name, ast.Store())], value)


def member(name: str) -> ast.Attribute:
    return ast.Attribute(ast.Constant(INTRINSICS_MARK), name, ast.Load())


def invoke(name: str, *args: ast.expr) -> ast.Call:
    """A call of an intrinsic."""
    return ast.Call(member(name), list(args), [])


def is_ours(node: ast.AST) -> bool:
    """Whether this is what `invoke` makes."""
    owner = getattr(node.func, "value", None) if isinstance(node, ast.Call) else None
    return isinstance(owner, ast.Constant) and owner.value == INTRINSICS_MARK


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def deferred(expression: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(parameters(*names), expression)


def closure_of(names: Iterable[str]) -> ast.Lambda:
    """A function that is never called. Its closure hands over the cells of these variables."""
    return deferred(ast.Tuple([load(name) for name in sorted(names)], ast.Load()))


def called_name(node: ast.AST) -> str | None:
    """`f` for `f(...)` and for `module.f(...)`."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", None)
