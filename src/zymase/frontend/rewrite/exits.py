"""Replaces `return`, `break` and `continue` by flags, since a region can only run to its end.

An exit becomes an assignment of True to its flag, and the statements that it would skip go into an
`Unless`, which runs them only if no such flag is set. So `if c: break; rest` becomes
`if c: broke = True`, then `unless broke: rest`. Under a traced `c` the flag is a traced bool, and
`Unless` is a branch like any other. A loop gets the attribute `stops`, the flags that end it, and
resets its `continue` flag after each iteration.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import UnionType
from typing import NamedTuple

from zymase.frontend.rewrite.trees import (
    at,
    bound_names,
    closure_of,
    contains,
    invoke,
    load,
    member,
    own_nodes,
    read_names,
    store,
)

RETURNED, VALUE = "_zy_return", "_zy_value"
BREAK, CONTINUE = "_zy_break", "_zy_continue"
_BLOCKS = ("body", "orelse", "finalbody")
_EXITS = (ast.Return, ast.Break, ast.Continue)
_SHALLOW, _DEEPEST = 8, 24


class Unless(ast.stmt):
    """Runs `body` if none of `flags` is set."""

    _fields = ("body",)
    body: list[ast.stmt]
    flags: list[str]
    follows_loop: bool


class _Loop(NamedTuple):
    broke: str
    continued: str


def can_be_removed(body: Sequence[ast.stmt]) -> bool:
    """An exit from a `finally` also drops the exception in flight, which no flag does."""
    finals = (s for node in own_nodes(body) for s in getattr(node, "finalbody", ()))
    return not contains(finals, _EXITS)


def without_exits(function: ast.FunctionDef) -> list[ast.stmt]:
    body = function.body
    if not contains((s for s in body if not isinstance(s, ast.Return)), ast.Return):
        return _Remover(returns=False).block(body, None)[0]
    if _can_fall_through(body):
        body = [*body, at(ast.Return(None), body[-1])]
    return [
        at(ast.Expr(invoke("ends_with_return", closure_of(_private(body) | {RETURNED}))), function),
        at(store(RETURNED, False), function),
        at(store(VALUE, member("DEAD")), function),
        *_Remover(returns=True).block(body, None)[0],
        at(ast.Return(load(VALUE)), function.body[-1]),
    ]


def _private(body: Sequence[ast.stmt]) -> set[str]:
    """The variables that a function assigns, and that nothing reads once it returns."""
    nodes = list(own_nodes(body))
    shared = {name for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}
    finals = read_names(s for node in nodes for s in getattr(node, "finalbody", ()))
    return bound_names(body) - shared - finals


def _results(loop: ast.For | ast.While) -> set[str]:
    """The variables that a loop sets on every way out, and does not read."""
    ways_out = list(_breaking_blocks(loop.body))
    if ways_out and not _is_endless(loop) and _can_fall_through(loop.orelse):
        ways_out.append(loop.orelse)
    assigned = [bound_names(_targets(block)) for block in ways_out]
    return set.intersection(*assigned) - read_names([loop]) if assigned else set()


def _targets(block: Sequence[ast.stmt]) -> Iterator[ast.expr]:
    """Of the assignments that surely run before the block jumps."""
    for node in block:
        if _jumps([node], ast.Break | ast.Continue):
            return
        yield from node.targets if isinstance(node, ast.Assign) else ()


def _breaking_blocks(block: Sequence[ast.stmt]) -> Iterator[Sequence[ast.stmt]]:
    for node in block:
        if isinstance(node, ast.Break):
            yield block
        fields = ("orelse",) if isinstance(node, ast.For | ast.While) else _BLOCKS
        for part, field in itertools.product(_parts(node), fields):
            yield from _breaking_blocks(getattr(part, field, ())) if _jumps([node]) else ()


def _parts(node: ast.stmt) -> list[ast.AST]:
    return [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]


def _is_endless(node: ast.AST | None) -> bool:
    test = node.test if isinstance(node, ast.While) else None
    return isinstance(test, ast.Constant) and bool(test.value)


def without_inner_exits(
    block: Sequence[ast.stmt], is_wanted: Callable[[Sequence[ast.stmt]], bool]
) -> list[ast.stmt]:
    """Only from the wanted statements that no exit leaves. The others get the attribute `kept`."""
    remover = _Remover(returns=False)

    def visit(block: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
        for node in block:
            leaves = contains([node], ast.Return) or _jumps([node], ast.Break | ast.Continue)
            if is_wanted([node]) and not leaves:
                yield from remover.block([node], None)[0]
                continue
            vars(node)["kept"] = True
            for part in _parts(node):
                for field in _BLOCKS:
                    if getattr(part, field, None):
                        setattr(part, field, list(visit(getattr(part, field))))
            yield node

    return list(visit(block))


def _can_fall_through(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _can_fall_through(last.body) or _can_fall_through(last.orelse)
    if isinstance(last, ast.For | ast.While):
        return _jumps(last.body) or (not _is_endless(last) and _can_fall_through(last.orelse))
    return not isinstance(last, ast.Return | ast.Raise)


def _jumps(block: Sequence[ast.AST], kind: type | UnionType = ast.Break) -> bool:
    """Whether the block has such an exit of the loop round it."""
    return any(
        isinstance(node, kind)
        or _jumps(
            node.orelse if isinstance(node, ast.For | ast.While) else [*ast.iter_child_nodes(node)],
            kind,
        )
        for node in block
    )


def _runs(block: Sequence[ast.stmt]) -> Iterator[Sequence[ast.stmt]]:
    """The block in parts of a few exits, since each exit nests the rest of its part in a region.

    A variable that a later part reads passes through a merge, which may forget that it is a
    constant. So a part ends where there is no such variable, if that comes soon enough.
    """
    exits = [i for i, node in enumerate(block) if contains([node], _EXITS)][:-1]
    start = depth = first = 0
    if len(exits) >= _SHALLOW:
        last_reads = {name: i for i, node in enumerate(block) for name in read_names([node])}
        for position in exits:
            depth, first = depth + 1, first if depth else position
            names = bound_names(block[first : position + 1]) if depth >= _SHALLOW else ()
            is_clean = all(last_reads.get(name, 0) <= position for name in names)
            if depth >= (_SHALLOW if is_clean else _DEEPEST):
                yield block[start : position + 1]
                start, depth = position + 1, 0
    yield block[start:]


class _Remover:
    """Each method returns the new statements, and the flags that they may set."""

    def __init__(self, returns: bool) -> None:
        self._returns = returns
        self._numbers = itertools.count()

    def block(
        self, block: Sequence[ast.stmt], loop: _Loop | None
    ) -> tuple[list[ast.stmt], set[str]]:
        done: list[ast.stmt] = []
        flags: set[str] = set()
        for run in _runs(block):
            new, more = self._nested(run, loop)
            done += _unless(flags, new)
            flags |= more
        return done, flags

    def _nested(
        self, block: Sequence[ast.stmt], loop: _Loop | None
    ) -> tuple[list[ast.stmt], set[str]]:
        done: list[ast.stmt] = []
        for position, statement in enumerate(block):
            new, flags = self._statement(statement, loop)
            done += new
            if flags:
                is_exit = isinstance(statement, ast.Return | ast.Break | ast.Continue)
                rest, more = self._nested([] if is_exit else block[position + 1 :], loop)
                return done + _unless(flags, rest), flags | more
        return done, set()

    def _statement(self, node: ast.stmt, loop: _Loop | None) -> tuple[list[ast.stmt], set[str]]:
        if isinstance(node, ast.Return) and self._returns:
            value = at(store(VALUE, node.value or ast.Constant(None)), node)
            return [value, at(store(RETURNED, True), node)], {RETURNED}
        if isinstance(node, ast.Break | ast.Continue):
            assert loop is not None
            flag = loop.broke if isinstance(node, ast.Break) else loop.continued
            return [at(store(flag, True), node)], {flag}
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, loop)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return [node], set()
        flags: set[str] = set()
        for part in _parts(node):
            of_body: set[str] = set()
            for field in _BLOCKS:
                if getattr(part, field, None):
                    block, found = self.block(getattr(part, field), loop)
                    after_try = field == "orelse" and isinstance(node, ast.Try | ast.TryStar)
                    setattr(part, field, _unless(of_body, block) if after_try else block)
                    of_body = found
                    flags |= found
            if isinstance(part, ast.ExceptHandler):  # An error on the way out cancels the exit.
                part.body[:0] = [at(store(flag, False), part) for flag in sorted(flags)]
        return [node], flags

    def _loop(
        self, node: ast.For | ast.While, outer: _Loop | None
    ) -> tuple[list[ast.stmt], set[str]]:
        number = next(self._numbers)
        loop = _Loop(f"{BREAK}_{number}", f"{CONTINUE}_{number}")
        results = _results(node)
        node.body, flags = self.block(node.body, loop)
        if loop.continued in flags:
            node.body.append(at(store(loop.continued, False), node))
        stops = flags - {loop.continued}
        vars(node)["stops"] = sorted(stops)
        before: list[ast.stmt] = [at(store(flag, False), node) for flag in loop if flag in flags]
        if results:
            before.append(at(ast.Expr(invoke("will_be_set", closure_of(results))), node))
        otherwise, more = self.block(node.orelse, outer)
        node.orelse = []
        after = _unless(stops, otherwise, follows_loop=True)
        if loop.broke in flags:  # Left set, it would make the block round the loop seem to jump.
            after = [*after, at(store(loop.broke, False), node)]
        return [*before, node, *after], (flags & {RETURNED}) | more


def _unless(flags: set[str], body: list[ast.stmt], follows_loop: bool = False) -> list[ast.stmt]:
    if not flags or not body:
        return body
    guard = Unless()
    guard.body, guard.flags, guard.follows_loop = body, sorted(flags), follows_loop
    return [ast.copy_location(guard, body[0])]
