"""Rewrites conditions, comparisons and calls in expressions into calls of intrinsics."""

import ast
from collections.abc import Sequence
from typing import Any, TypeGuard

from zymase.frontend.rewrite.trees import (
    at,
    called_name,
    contains,
    copied,
    deferred,
    invoke,
    is_ours,
    load,
    member,
    own_nodes,
)
from zymase.libraries import STREAMS

SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await)
SEE_THE_FRAME = frozenset({"locals", "vars", "dir", "eval", "exec"})
ARRAY_TAKERS = frozenset(
    {"array", "asarray", "stack", "sum", "mean", "prod", "std", "var", "median", "cumsum"}
    | {"max", "min", "amax", "amin", "argmax", "argmin", "any", "all"}
)
"""NumPy's functions that do the same with a list as with the array made of it."""
_FOLDS = frozenset({"sum", "min", "max", "any", "all", "fsum", "prod", "next", "len"})
_INDEXED = frozenset(
    {"range", "zip", "enumerate", "reversed", "ndindex", "ndenumerate"}
    | {"count", "cycle", "product", "pairwise", "repeat", "tqdm", "trange"}
)
_LOAD = ast.Load()
_FOLD, _ITEM = "_zy_fold", "_zy_item"


def sees_frame(code: Sequence[ast.AST]) -> bool:
    return any(
        isinstance(node, ast.Call)
        and getattr(node.func, "id", None) in SEE_THE_FRAME
        and (not node.args or node.func.id in ("eval", "exec"))  # type: ignore[attr-defined]
        for node in own_nodes(code)
    )


def _can_defer(*expressions: ast.AST) -> bool:
    """Whether these mean the same inside a lambda."""
    return not contains(expressions, (ast.NamedExpr, *SUSPENDS)) and not sees_frame(expressions)


class Expressions(ast.NodeTransformer):
    def __init__(self, positional: Sequence[str]) -> None:
        self._positional = positional

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters, so its operands may differ in type."""
        if isinstance(node, ast.BoolOp) and _can_defer(*node.values[1:]):
            return self._short_circuit(node, [self.test(value) for value in node.values])
        return at(invoke("truth", self.visit(node)), node)

    def _short_circuit(self, node: ast.BoolOp, values: Sequence[ast.expr]) -> ast.expr:
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        return at(invoke(name, values[0], *map(deferred, values[1:])), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_defer(*node.values[1:]):
            return self.generic_visit(node)
        return self._short_circuit(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return at(invoke("not_", self.test(node.operand)), node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_defer(node.body, node.orelse):
            return self.generic_visit(node)
        sides = (deferred(self.visit(side)) for side in (node.body, node.orelse))
        return at(invoke("if_", self.test(node.test), *sides), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        can_defer, is_table = _can_defer(*node.comparators), _may_be_table(node.comparators[0])
        self.generic_visit(node)
        if is_table and len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            found = invoke("in_table", node.left, _passed_to("table", node.comparators[0]))
            return at(found if isinstance(node.ops[0], ast.In) else invoke("not_", found), node)
        if len(node.ops) == 1:
            return at(_comparison(node.left, node.ops[0], node.comparators[0]), node)
        if not can_defer:
            return node
        left, right = "_zy_left", "_zy_right"
        links: list[ast.expr] = []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            compare = deferred(_comparison(load(left), op, load(right)), left, right)
            links += [compare, deferred(operand)]
        return at(invoke("chain", node.left, *links), node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = with_lists_reported(node.value)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if is_ours(node):
            return self.generic_visit(node)
        if called_name(node) == "append" and [type(x) for x in node.args] in (
            [ast.List],
            [ast.Dict],
        ):
            node.args = [at(invoke("fresh", node.args[0]), node)]
        # Only the running code can tell what a name such as `sum` is bound to.
        name, rollable = called_name(node), []
        if isinstance(getattr(node.func, "value", node.func), ast.Name):
            if name in _FOLDS and (call := self._fold(copied(node))):
                rollable.append((invoke("is_fold", copied(node.func)), call))
            if name in ARRAY_TAKERS and (call := self._with_rows(copied(node))):
                rollable.append((invoke("takes_array", copied(node.func)), call))
        if isinstance(node.func, ast.Attribute):
            owner = _as_table(node.func.value) if name == "get" else node.func.value
            node.func.value = _passed_to("receiver", owner)
        self.generic_visit(node)
        if getattr(node.func, "id", None) != "super":
            node.func = at(invoke("callee", node.func), node)
        elif not node.args and self._positional:  # A nested function has other first arguments.
            node.args = [load("__class__"), load(self._positional[0])]
        if "accepts_none" in vars(node) and name not in {*SEE_THE_FRAME, "globals", "super"}:
            node.func, node.args = member("accepting_none"), [node.func, *node.args]
        found: ast.expr = node
        for test, call in rollable:
            found = ast.IfExp(test, call, found)
        return at(found, node)

    def _with_rows(self, node: ast.Call) -> ast.expr | None:
        """`np.array([... for ...])`, with the list made by `listed`."""
        if not node.args or not _is_plain_comprehension(node.args[0]):
            return None
        rows, node.args = self._rows(node.args[0]), node.args[1:]
        self.generic_visit(node)
        node.func, node.args = invoke("callee", node.func), [rows, *node.args]
        return node

    def _rows(self, node: ast.expr) -> ast.expr:
        if not _is_plain_comprehension(node):
            return self.visit(node)  # type: ignore[no-any-return]
        (clause,) = node.generators
        one = ast.Subscript(_with_item(clause.target, self._rows(node.elt)), ast.Constant(0), _LOAD)
        return invoke("listed", self.items(clause.iter), deferred(one, _ITEM))

    def _fold(self, node: ast.Call) -> ast.expr | None:
        """`sum(f(x) for x in xs if g(x))` and its kin as loops, which can be rolled."""
        if not 1 <= len(node.args) <= (2 if called_name(node) in ("sum", "next") else 1):
            return None
        source, *rest = node.args
        if not _can_defer(source) or _unpacks(source):
            return None
        wanted = {"next": ast.GeneratorExp, "len": ast.ListComp}.get(called_name(node) or "")
        if wanted is not None and not isinstance(source, wanted):
            return None
        if isinstance(source, ast.GeneratorExp | ast.ListComp):
            step = self._feeding(source, _way_to_take(source))
        elif called_name(source) in _INDEXED:
            step = _on_fold("over", self.items(source))
        else:
            return None
        if "accepts_none" in vars(node):
            step = ast.Tuple([_on_fold("accept_none"), step], _LOAD)
        args = [node.func, deferred(step, _FOLD), *map(self.visit, rest)]
        return ast.Call(member("fold"), args, [self.visit(keyword) for keyword in node.keywords])

    def _feeding(self, source: ast.GeneratorExp | ast.ListComp, method: str) -> ast.expr:
        """The loops and tests of a comprehension, which pass each item to a method of a fold."""
        step: ast.expr = _on_fold(method, self.visit(source.elt))
        for clause in reversed(source.generators):
            for condition in reversed(clause.ifs):
                step = _on_fold("when", self.test(condition), deferred(step))
            bound = _with_item(clause.target, step)
            step = _on_fold("over", self.items(clause.iter), deferred(bound, _ITEM))
        return step

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        """A traced filter gives the list a traced length."""
        is_filtered = any(clause.ifs for clause in node.generators) and _can_defer(node)
        # A closure shares the comprehension's variable, where a fold has one for each item.
        if not is_filtered or _unpacks(node) or contains([node], (ast.Lambda, ast.GeneratorExp)):
            return self.generic_visit(node)
        return at(invoke("filtered", deferred(self._feeding(node, "take"), _FOLD)), node)

    def items(self, node: ast.expr) -> ast.expr:
        """What a loop runs over. Here `range` and its kin may give something that can be rolled."""
        if (
            not isinstance(node, ast.Call)
            or called_name(node) not in _INDEXED
            or contains([node.func], ast.Call)
        ):
            return self.visit(node)  # type: ignore[no-any-return]
        # A function that only has the name of one of ours must get real ranges and iterators.
        is_nested = any(called_name(argument) in _INDEXED for argument in node.args)
        plain = self.visit(copied(node)) if is_nested else None
        function = self.visit(node.func)
        node.func = at(invoke("iterable", function), node)
        node.args = [self.items(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        test = invoke("gives_indexed", copied(function))
        return at(ast.IfExp(test, node, plain), node) if plain else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        is_grid = getattr(node.value, "id", None) in ("mgrid", "ogrid", "r_", "c_")
        is_table = _may_be_table(node.value) and not is_grid
        self.generic_visit(node)
        is_computed = not isinstance(node.slice, ast.Slice | ast.Tuple | ast.Constant)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if not isinstance(node.ctx, ast.Load):
            if is_computed and isinstance(node.ctx, ast.Store):
                node.value = at(invoke("assignable", node.value), node)
            return node
        if is_table and not isinstance(node.slice, ast.Slice):
            node.value = _passed_to("table", node.value)
        if is_computed or is_grid:
            node.value = at(invoke("indexable", node.value), node)
        elif parts and all(isinstance(x, ast.Constant) and x.value in (None, ...) for x in parts):
            node.value = at(invoke("viewable", node.value), node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """A module's attribute may be a library's state, as `os.environ` and `sys.argv` are."""
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store) and node.attr in STREAMS:
            node.value = _passed_to("stream_owner", node.value)
        if not isinstance(node.ctx, ast.Load) or not isinstance(node.value, ast.Name):
            return node
        return _passed_to("attribute", node, load(node.value.id), ast.Constant(node.attr))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        sides = node.left, node.right
        has_text = any(isinstance(x, ast.Constant) and type(x.value) is str for x in sides)
        if isinstance(node.op, ast.Mult) and has_text:
            return at(invoke("repeated", *sides), node)
        return at(invoke("modulo", *sides), node) if isinstance(node.op, ast.Mod) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = [self._field(x) if isinstance(x, ast.FormattedValue) else x for x in node.values]
        return at(invoke("joined", *parts), node)

    def _field(self, node: ast.FormattedValue) -> ast.expr:
        conversion = ast.Constant("" if node.conversion < 0 else chr(node.conversion))
        spec = ast.Constant("") if node.format_spec is None else self.visit(node.format_spec)
        return invoke("field", self.visit(node.value), conversion, spec)

    def _left_alone(self, node: ast.AST) -> Any:
        return node

    visit_AsyncFunctionDef = visit_TemplateStr = _left_alone
    visit_MatchValue = visit_MatchClass = visit_MatchMapping = _left_alone

    def visit_Try(self, node: ast.Try) -> ast.AST:
        self.generic_visit(node)
        if node.handlers:
            caught = [handler.type or member("BaseException") for handler in node.handlers]
            scope = invoke("catching", deferred(ast.Tuple(caught, ast.Load())))
            node.body = [ast.With([ast.withitem(scope)], node.body)]
            # A handler that took our errors would make the function mean something else.
            node.handlers.insert(0, ast.ExceptHandler(invoke("if_ours"), None, [ast.Raise()]))
        if node.finalbody:
            node.body = [ast.With([_item("cleaning_up")], node.body)]
            rest = ast.Try(node.body, node.handlers, node.orelse, [ast.Pass()])
            guarded = ast.Try([ast.With([_item("noting")], [rest])], [], [], node.finalbody)
            return at(ast.With([_item("reraising")], [guarded]), node)
        return at(node, node)

    def visit_With(self, node: ast.With) -> ast.AST:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = _passed_to("managed", item.context_expr)
        node.items = [_item("reraising"), *node.items, _item("noting")]
        return at(node, node)


def with_lists_reported(node: ast.expr) -> ast.expr:
    """The value of an assignment, in which each part that may be a new list goes through `made`."""
    if isinstance(node, ast.Tuple):
        node.elts = [*map(with_lists_reported, node.elts)]
    elif isinstance(node, ast.Dict):
        node.values = [*map(with_lists_reported, node.values)]
    elif isinstance(node, ast.DictComp):
        node.value = node.value and with_lists_reported(node.value)
    elif isinstance(node, ast.Call) and called_name(node) in ("dict", "SimpleNamespace"):
        for keyword in node.keywords:
            keyword.value = with_lists_reported(keyword.value)
    parts = (node.left, node.right) if isinstance(node, ast.BinOp) else (node,)
    is_new = any(isinstance(x, ast.List | ast.ListComp) or called_name(x) == "list" for x in parts)
    return at(invoke("made", node), node) if is_new else node


def _may_be_table(node: ast.expr) -> bool:
    """A variable, or `sys.modules`."""
    return isinstance(node, ast.Name) or getattr(node, "attr", None) == "modules"


def _as_table(node: ast.expr) -> ast.expr:
    return _passed_to("table", node) if _may_be_table(node) else node


def _passed_to(name: str, node: ast.expr, *others: ast.expr) -> ast.expr:
    """Placed at the end of `node`: a call that starts where `node` does would seem to call it."""
    if not hasattr(node, "lineno"):
        return node
    call = invoke(name, node, *others)
    where = ast.Pass(lineno=node.end_lineno or node.lineno, col_offset=node.end_col_offset or 0)
    return at(call, where)


def _item(manager: str) -> ast.withitem:
    return ast.withitem(invoke(manager))


def _is_plain_comprehension(node: ast.expr) -> TypeGuard[ast.ListComp]:
    if not isinstance(node, ast.ListComp) or len(node.generators) > 1:
        return False
    return not node.generators[0].ifs and _can_defer(node) and not _unpacks(node)


def _unpacks(node: ast.expr) -> bool:
    """`[*row for row in rows]`, since Python 3.15."""
    return isinstance(getattr(node, "elt", None), ast.Starred)


def _way_to_take(source: ast.GeneratorExp | ast.ListComp) -> str:
    if isinstance(source, ast.GeneratorExp):
        return "take"
    is_new = isinstance(source.elt, ast.BinOp | ast.UnaryOp)
    return "take_settled" if is_new else "take_from_list"


def _with_item(target: ast.expr, expression: ast.expr) -> ast.expr:
    """A comprehension of one item unpacks it into the target, and keeps those names local."""
    return ast.ListComp(
        expression, [ast.comprehension(target, ast.Tuple([load(_ITEM)], _LOAD), [], 0)]
    )


def _on_fold(method: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(load(_FOLD), method, ast.Load()), list(args), [])


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    name = {ast.Is: "is_", ast.IsNot: "is_", ast.In: "in_", ast.NotIn: "in_"}.get(type(op))
    if name is None and not isinstance(right, ast.Constant):
        return invoke("compare", ast.Constant(type(op).__name__), left, right)
    if name is None:
        return ast.Compare(left, [op], [right])
    found = invoke(name, left, right)
    return invoke("not_", found) if isinstance(op, ast.IsNot | ast.NotIn) else found
