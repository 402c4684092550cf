"""The syntax that the rewriter knows: that of Python 3.15.

Newer syntax would be copied as it is, which is wrong if it binds a name, branches or calls.
"""

import ast

from zymase.errors import SourceLine, UnsupportedError, located

_NODES = """
    Add And AnnAssign Assert Assign AsyncFor AsyncFunctionDef AsyncWith Attribute AugAssign Await
    BinOp BitAnd BitOr BitXor BoolOp Break Call ClassDef Compare Constant Continue Del Delete Dict
    DictComp Div Eq ExceptHandler Expr FloorDiv For FormattedValue FunctionDef GeneratorExp Global
    Gt GtE If IfExp Import ImportFrom In Interpolation Invert Is IsNot JoinedStr LShift Lambda List
    ListComp Load Lt LtE MatMult Match MatchAs MatchClass MatchMapping MatchOr MatchSequence
    MatchSingleton MatchStar MatchValue Mod Mult Name NamedExpr Nonlocal Not NotEq NotIn Or
    ParamSpec Pass Pow RShift Raise Return Set SetComp Slice Starred Store Sub Subscript
    TemplateStr Try TryStar Tuple TypeAlias TypeVar TypeVarTuple UAdd USub UnaryOp While With Yield
    YieldFrom alias arg arguments comprehension keyword match_case withitem
"""
_FIELDS = """
    annotation arg args asname attr bases body bound cases cause cls comparators context_expr
    conversion ctx decorator_list default_value defaults elt elts exc finalbody format_spec func
    generators guard handlers id ifs is_async is_lazy items iter key keys keywords kind kw_defaults
    kwarg kwd_attrs kwd_patterns kwonlyargs left level lower module msg name names op operand ops
    optional_vars orelse pattern patterns posonlyargs rest returns right simple slice step str
    subject target targets test type type_comment type_params upper value values vararg
"""
KNOWN = frozenset((_NODES + _FIELDS).split())


def refuse_unknown_syntax(function: ast.FunctionDef | ast.Lambda, file: str) -> None:
    for node in ast.walk(function):
        used = [type(node).__name__, *(name for name, value in ast.iter_fields(node) if value)]
        if unknown := [name for name in used if name not in KNOWN]:
            message = (
                f"this version of zymase does not know this syntax ({unknown[0]!r} in Python's "
                "grammar). Upgrade zymase, or write it in the syntax of Python 3.15."
            )
            line = SourceLine(file, getattr(node, "lineno", function.lineno))
            raise located(UnsupportedError(message), line)
