"""Rewrites the variables that may be None on some paths: those tested for it, or searched for.

A region leaves a `Maybe` in such a variable. Every read of it becomes a call of an intrinsic in
`control/optionals.py`, so that no other code meets a `Maybe`.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

from zymase.frontend.rewrite.exits import VALUE
from zymase.frontend.rewrite.trees import (
    OwnStatements,
    at,
    called_name,
    closure_of,
    invoke,
    load,
    own_nodes,
    store,
)

_SHOWING = ("print", "str", "repr", "format", "debug", "info", "warning", "error")


class ChoicesAsIfs(OwnStatements):
    """`x = a if c else b` as an `if`: only a variable can hold a `Maybe`, and has a name."""

    def _split(self, node: Any) -> ast.stmt:
        value, is_return = node.value, isinstance(node, ast.Return)
        name = None if is_return else _assigned(node)
        if not isinstance(value, ast.IfExp) or not (name or (is_return and _has_none(value))):
            return node  # type: ignore[no-any-return]
        if_true, if_false = (
            self._split(at(ast.Return(side) if is_return else store(name or "", side), node))
            for side in (value.body, value.orelse)
        )
        return at(ast.If(value.test, [if_true], [if_false]), node)

    visit_Return = visit_Assign = _split


def with_optionals(body: list[ast.stmt], local: Set[str]) -> list[ast.stmt]:
    """`body` has no exits, and `local` are the variables that it assigns."""
    nodes = list(own_nodes(body))
    names = {name for node in nodes if (name := _tested_for_none(node))} | {VALUE}
    may_be_none = {
        _assigned(node)
        for node in nodes
        if isinstance(node, ast.Assign) and (_is_none(node.value) or type(node.value) is ast.Call)
    }
    names |= {x.id for node in nodes for x in _truth_tested(node) if x.id in may_be_none}
    names |= {name for node in nodes if (name := _given_a_default(node)) and name in may_be_none}
    names |= {name for node in nodes for name in _set_to_none(node)} & _set_in_loops(nodes)
    if not (names := names & local):
        return body
    module, reads = ast.Module(body, []), _Reads(names)
    for node in nodes:
        for tested in _truth_tested(node):
            vars(tested)["reader"] = "is_true"
        for part in _shown(node):
            vars(part)["reader"] = "shown"
    if isinstance(last := body[-1], ast.Return) and isinstance(last.value, ast.Name):
        vars(last.value)["reader"] = "returned"
    reads.generic_visit(module)
    return [at(ast.Expr(invoke("may_be_none", closure_of(names))), body[0]), *module.body]


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _has_none(node: ast.expr) -> bool:
    return (
        _has_none(node.body) or _has_none(node.orelse)
        if type(node) is ast.IfExp
        else _is_none(node)
    )


def _assigned(node: ast.Assign) -> str | None:
    return getattr(node.targets[0], "id", None) if len(node.targets) == 1 else None


def _side_by_side(node: ast.Assign) -> Iterable[tuple[ast.expr, ast.expr]]:
    """The pairs in `a, b = c, d`."""
    target, value = node.targets[0], node.value
    if len(node.targets) > 1 or not (type(target) is ast.Tuple and type(value) is ast.Tuple):
        return ()
    has_stars = any(type(x) is ast.Starred for x in (*target.elts, *value.elts))
    return () if has_stars else zip(target.elts, value.elts, strict=False)


def _set_to_none(node: ast.AST) -> Iterator[str]:
    pairs = [(x, node.value) for x in node.targets] if isinstance(node, ast.Assign) else []
    for target, value in pairs:  # It grows meanwhile.
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            pairs += zip(target.elts, value.elts, strict=False)
        elif isinstance(target, ast.Name) and _is_none(value):
            yield target.id


def _set_in_loops(nodes: Sequence[ast.AST]) -> set[str]:
    """As the best so far is, in a search that starts from None."""
    inner = (x for node in nodes if isinstance(node, ast.For | ast.While) for x in ast.walk(node))
    return {x.id for x in inner if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}


def _tested_for_none(node: ast.AST) -> str | None:
    if not isinstance(node, ast.Compare) or len(node.ops) > 1:
        return None
    is_test = isinstance(node.ops[0], ast.Is | ast.IsNot) and _is_none(node.comparators[0])
    return getattr(node.left, "id", None) if is_test else None


def _given_a_default(node: ast.AST) -> str | None:
    """`x` for `x or default`."""
    is_or = isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or)
    return getattr(vars(node)["values"][0], "id", None) if is_or else None


def _shown(node: ast.AST) -> Sequence[ast.expr]:
    """What it only makes text of."""
    if isinstance(node, ast.Call) and called_name(node) in _SHOWING:
        return node.args
    return [node.value] if isinstance(node, ast.FormattedValue) else []


def _truth_tested(node: ast.AST) -> Iterator[ast.Name]:
    tests = [node.test] if isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert) else []
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        tests = [node.operand]
    for test in tests:  # It grows meanwhile.
        if isinstance(test, ast.BoolOp):
            tests += test.values
        elif isinstance(test, ast.Name):
            yield test


class _Reads(ast.NodeTransformer):
    """Also in nested functions. Where they have a name of their own, this changes nothing."""

    def __init__(self, names: Set[str]) -> None:
        self._names = names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._names or not isinstance(node.ctx, ast.Load):
            return node
        if vars(node).get("is_passed_on"):
            return node
        reader = vars(node).get("reader", "present")
        return at(invoke(reader, node, ast.Constant(node.id)), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        first, *rest = node.values
        if (name := _given_a_default(node)) not in self._names or "reader" in vars(first):
            return self.generic_visit(node)
        test = at(load(name or ""), first)
        vars(test)["reader"] = "is_true"
        default = ast.BoolOp(ast.Or(), rest) if len(rest) > 1 else rest[0]
        return self.generic_visit(at(ast.IfExp(test, first, default), node))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if _tested_for_none(node) not in self._names:
            return self.generic_visit(node)
        test = invoke("is_none", node.left)
        return at(test if isinstance(node.ops[0], ast.Is) else invoke("not_", test), node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        is_optional = _assigned(node) in self._names and "nested" not in vars(node)
        if is_optional and isinstance(node.value, ast.Name):
            return node
        for target, value in _side_by_side(node) if "nested" not in vars(node) else ():
            vars(value)["is_passed_on"] = getattr(target, "id", None) in self._names
        self.generic_visit(node)
        if is_optional and isinstance(node.value, ast.Call):
            vars(node.value)["accepts_none"] = True
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Sequence[ast.AST]:
        self.generic_visit(node)
        name = getattr(node.target, "id", "")
        if name not in self._names:
            return [node]
        return [at(store(name, self.visit_Name(at(load(name), node))), node), node]

    def _nested(self, node: ast.stmt) -> ast.AST:
        for part in ast.walk(node):
            vars(part)["nested"] = True
        return self.generic_visit(node)

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _nested

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        return node
