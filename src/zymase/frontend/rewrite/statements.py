"""Rewrites a function so that its control flow and its calls become calls of intrinsics.

Each block becomes a nested function that declares its variables `nonlocal`. So they are closure
cells, which a region can read, merge and delete like any other state. All names that we add start
with `_zy`.
"""

import ast
import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

from zymase.frontend.rewrite import exits
from zymase.frontend.rewrite.chains import ShortChains
from zymase.frontend.rewrite.expressions import (
    SUSPENDS,
    Expressions,
    sees_frame,
    with_lists_reported,
)
from zymase.frontend.rewrite.matches import MatchesAsIfs
from zymase.frontend.rewrite.optionals import ChoicesAsIfs, with_optionals
from zymase.frontend.rewrite.trees import (
    at,
    bound_names,
    contains,
    invoke,
    is_ours,
    load,
    own_nodes,
    parameters,
)

_D = TypeVar("_D", bound=ast.FunctionDef | ast.Lambda)
_BLOCK = "_zy_block"
_ARITHMETIC = (
    *(ast.Name, ast.Attribute, ast.Constant, ast.Tuple, ast.List, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.operator, ast.unaryop, ast.boolop),
    ast.cmpop,
)


def rewritten(function: _D, free: Sequence[str] = ()) -> _D:
    """The names in `free` stay free, even if only an annotation, which is dropped, used them."""
    positional = [argument.arg for argument in function.args.posonlyargs + function.args.args]
    if isinstance(function, ast.Lambda):
        function.body = _Unsplit(positional).visit(function.body)
        return at(function, function)
    docstring = function.body[:1] if ast.get_docstring(function) is not None else []
    if _can_be_split(function.body):
        MatchesAsIfs().generic_visit(function)
        ChoicesAsIfs().generic_visit(function)
        ShortChains().generic_visit(function)
        function.body = docstring + _Statements(function, positional).body()
    elif contains(function.body, SUSPENDS) and not sees_frame(function.body):
        function.body = docstring + _Generator(function, positional).body()
    else:
        function.body = [_Unsplit(positional).visit(statement) for statement in function.body]
    never = ast.If(ast.Constant(False), [ast.Expr(ast.Tuple([*map(load, free)], ast.Load()))], [])
    function.body.append(never)
    return at(function, function)


def _can_be_split(body: Sequence[ast.stmt]) -> bool:
    return not sees_frame(body) and not contains(body, SUSPENDS) and exits.can_be_removed(body)


class _Unsplit(Expressions):
    """Leaves the statements of one function as they are, but not those of the functions in it."""

    def _function_in_it(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        args = node.args
        args.defaults = [self.visit(x) for x in args.defaults]
        args.kw_defaults = [x and self.visit(x) for x in args.kw_defaults]
        return rewritten(node)

    visit_FunctionDef = visit_Lambda = _function_in_it

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [rewritten(s) if isinstance(s, ast.FunctionDef) else s for s in node.body]
        return node


class _Statements(_Unsplit):
    def __init__(self, function: ast.FunctionDef, positional: Sequence[str]) -> None:
        super().__init__(positional)
        self._function = function
        self._numbers = itertools.count()
        nodes = list(own_nodes(function.body))
        self._globals = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        self._nonlocals = {name for n in nodes if isinstance(n, ast.Nonlocal) for name in n.names}

    def body(self) -> list[ast.stmt]:
        written = bound_names(self._function.body)  # Code that is never reached makes locals too.
        body = self._without_exits()
        arguments = {n.arg for n in ast.walk(self._function.args) if isinstance(n, ast.arg)}
        assigned = (bound_names(body) | written) - self._globals - self._nonlocals
        body, local = with_optionals(body, assigned), assigned - arguments
        # An annotation makes a name local without giving it a value.
        declared: list[ast.stmt] = [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1)
            for name in sorted(local)
        ]
        return self._declarations(self._nonlocals) + declared + self._block(body)

    def _without_exits(self) -> list[ast.stmt]:
        return exits.without_exits(self._function)

    def _declarations(self, nonlocals: set[str]) -> list[ast.stmt]:
        kinds = ((ast.Global, self._globals), (ast.Nonlocal, nonlocals - self._globals))
        return [kind(sorted(names)) for kind, names in kinds if names]

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        visited = (self.visit(statement) for statement in statements)
        return [new for item in visited for new in (item if isinstance(item, list) else [item])]

    def _define(
        self, into: list[ast.stmt], body: Sequence[ast.stmt], *names: str, flags: Sequence[str] = ()
    ) -> ast.Name:
        """Add a function of `body`, which is already rewritten. Its closure holds `flags` too."""
        name = f"{_BLOCK}_{next(self._numbers)}"
        bound = {n for n in bound_names(body) if not n.startswith(_BLOCK)} | set(flags)
        definition: Any = ast.parse(f"def {name}(): pass").body[0]
        for attribute in definition._attributes:
            delattr(definition, attribute)
        definition.args = parameters(*names)
        definition.body = [*self._declarations(bound), *body, ast.Pass()]
        into.append(definition)
        return load(name)

    def _finish(self, node: ast.stmt, done: list[ast.stmt], call: ast.Call) -> list[ast.stmt]:
        return [at(statement, node) for statement in (*done, ast.Expr(call))]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        sides = [self._define(done, self._block(side)) for side in (node.body, node.orelse)]
        test = vars(node).get("scheduled") or self.test(node.test)
        return self._finish(node, done, invoke("if_", test, *sides))

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        failure = ast.Assert(ast.Constant(False), node.msg and self.visit(node.msg))
        sides = [self._define(done, side) for side in ([], [failure])]
        statements = self._finish(node, done, invoke("if_", self.test(node.test), *sides))
        return [at(ast.If(load("__debug__"), statements, []), node)]

    def visit_Unless(self, node: exits.Unless) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        rest = self._define(done, self._block(node.body), flags=node.flags)
        name = "else_of_loop" if node.follows_loop else "unless"
        return self._finish(node, done, invoke(name, _names(node.flags), rest))

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        stops = vars(node)["stops"]
        test = self._define(done, [ast.Return(self.test(node.test))], flags=stops)
        body = self._define(done, self._block(node.body), flags=stops)
        return self._finish(node, done, invoke("while_", test, body, _names(stops)))

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        stops = vars(node)["stops"]
        schedule = self._schedule(node, done)
        bind = ast.Assign([self.visit(node.target)], load("_zy_item"))
        body = self._define(done, [bind, *self._block(node.body)], "_zy_item", flags=stops)
        call = invoke("for_", self.items(node.iter), body, _names(stops), schedule)
        return self._finish(node, done, call)

    def _schedule(self, loop: ast.For, into: list[ast.stmt]) -> ast.expr:
        """Each test like `step % every == 0` in the loop, as a function of its variable."""
        tests: list[ast.expr] = []
        name = getattr(loop.target, "id", None)
        changed = bound_names(loop.body)
        for node in own_nodes(loop.body) if name and name not in changed else ():
            if isinstance(node, ast.If) and "scheduled" not in vars(node):
                parts = list(ast.walk(node.test))
                named = {part.id for part in parts if isinstance(part, ast.Name)}
                is_pure = all(isinstance(part, _ARITHMETIC) or is_ours(part) for part in parts)
                if name in named and is_pure and named.isdisjoint(changed):
                    test = self._define(into, [ast.Return(self.test(node.test))], name)
                    vars(node)["scheduled"] = invoke("scheduled", test, load(name))
                    tests.append(test)
        return ast.Tuple(tests, ast.Load())

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return at(ast.Pass(), node)
        return at(
            ast.Assign([self.visit(node.target)], self.visit(with_lists_reported(node.value))), node
        )

    def _hoisted(self, node: ast.stmt) -> ast.stmt:
        return at(ast.Pass(), node)

    visit_Global = visit_Nonlocal = _hoisted


class _Generator(_Statements):
    """Only a statement that neither yields nor jumps out of itself becomes a region."""

    def _without_exits(self) -> list[ast.stmt]:
        return exits.without_inner_exits(self._function.body, _can_be_split)

    def visit(self, node: ast.AST) -> Any:
        is_split = isinstance(node, ast.If | ast.For | ast.While | ast.Assert)
        return (
            self.generic_visit(node) if is_split and "kept" in vars(node) else super().visit(node)
        )


def _names(flags: Sequence[str]) -> ast.expr:
    return ast.Tuple([ast.Constant(flag) for flag in flags], ast.Load())
