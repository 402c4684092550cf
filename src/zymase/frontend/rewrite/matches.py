"""Turns a `match` on literals, tuples and names into `if`s, so that its subject may be traced."""

import ast
import functools
import itertools
from collections.abc import Callable
from typing import TypeGuard

from zymase.frontend.rewrite.trees import OwnStatements, at, load, store

_BOOL = "_zy_bool"


def _test(
    pattern: ast.pattern, subject: Callable[[], ast.expr], written: ast.expr
) -> ast.expr | None:
    """None for a pattern that binds names, or looks at more structure than is `written`."""
    if isinstance(pattern, ast.MatchSequence) and _are_alike(written, pattern):
        parts = [
            _test(part, functools.partial(_item, subject, i), written.elts[i])
            for i, part in enumerate(pattern.patterns)
        ]
        return ast.BoolOp(ast.And(), list(filter(None, parts))) if all(parts) else None
    if isinstance(pattern, ast.MatchValue):
        return ast.Compare(subject(), [ast.Eq()], [pattern.value])
    if isinstance(pattern, ast.MatchSingleton):
        return ast.Compare(subject(), [ast.Is()], [ast.Constant(pattern.value)])
    if isinstance(pattern, ast.MatchOr):
        tests = [test for part in pattern.patterns if (test := _test(part, subject, written))]
        return ast.BoolOp(ast.Or(), tests) if len(tests) == len(pattern.patterns) else None
    is_wildcard = isinstance(pattern, ast.MatchAs) and pattern.name is None
    return ast.Constant(True) if is_wildcard else None


def _are_alike(written: ast.expr, pattern: ast.MatchSequence) -> TypeGuard[ast.Tuple]:
    if not isinstance(written, ast.Tuple) or not 1 < len(written.elts) == len(pattern.patterns):
        return False
    return not any(isinstance(x, ast.Starred) for x in written.elts)


def _item(subject: Callable[[], ast.expr], index: int) -> ast.expr:
    return ast.Subscript(subject(), ast.Constant(index), ast.Load())


class _BoolsByValue(ast.NodeTransformer):
    """A traced bool is neither `True` nor `False`. Compared by value, it raises instead."""

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.pattern:
        if node.value is None:
            return node
        value = ast.MatchValue(ast.Constant(int(node.value)))
        return at(ast.MatchClass(load(_BOOL), [value], [], []), node)


def _as_it_is(node: ast.Match) -> list[ast.stmt]:
    for case in node.cases:
        case.pattern = _BoolsByValue().visit(case.pattern)
    return [
        at(store(_BOOL, ast.Attribute(ast.Constant(True), "__class__", ast.Load())), node),
        node,
    ]


class MatchesAsIfs(OwnStatements):
    def __init__(self) -> None:
        self._numbers = itertools.count()

    def visit_Match(self, node: ast.Match) -> ast.stmt | list[ast.stmt]:
        self.generic_visit(node)
        subject = f"_zy_subject_{next(self._numbers)}"
        rest: list[ast.stmt] = []
        for case in reversed(node.cases):
            pattern, bind = case.pattern, []
            if isinstance(pattern, ast.MatchAs) and not pattern.pattern and (name := pattern.name):
                pattern, bind = ast.MatchAs(), [at(store(name, load(subject)), pattern)]
            test = _test(pattern, functools.partial(load, subject), node.subject)
            if test is None:
                return _as_it_is(node)
            if case.guard is not None:
                test = ast.BoolOp(ast.And(), [test, case.guard])
            always = isinstance(test, ast.Constant)
            chosen = case.body if always else [at(ast.If(test, case.body, rest), case.pattern)]
            rest = [*bind, *chosen]
        return [at(store(subject, node.subject), node), *rest]
