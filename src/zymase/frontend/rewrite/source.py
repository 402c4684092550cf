"""Finds a function's source, and compiles a rewritten copy that shares its closure and globals."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import functools
import linecache
import re
import sys
import threading
import types
import warnings
from collections.abc import Hashable, Iterator
from typing import Any

from zymase.frontend.rewrite.grammar import refuse_unknown_syntax
from zymase.frontend.rewrite.intrinsics import INTRINSICS
from zymase.frontend.rewrite.statements import rewritten
from zymase.frontend.rewrite.trees import INTRINSICS_MARK, copied

Definition = ast.FunctionDef | ast.Lambda
_RECURSION_LIMIT = 8000
_recursion_lock = threading.RLock()
_NAME = "_zy_function"
_LAYOUT_ONLY = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP", "PRECALL"})


def converted(function: types.FunctionType) -> types.FunctionType:
    """A rewritten copy of `function`, or `function` itself if its source cannot be found."""
    code = converted_code(function)
    if code is function.__code__:
        return function
    new = types.FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    new.__kwdefaults__ = function.__kwdefaults__
    return new


def converted_code(function: types.FunctionType) -> types.CodeType:
    """Code with the same free variables. The function's own if there is nothing to convert."""
    code = function.__code__
    if is_converted(code):
        return code
    linecache.lazycache(code.co_filename, function.__globals__)
    return _converted_code(code, code.co_filename) or code


def is_converted(code: types.CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is INTRINSICS


def only_indexed(function: types.FunctionType) -> frozenset[str]:
    """The variables that the converted function uses in no other way than through `table`."""
    indexed, others = _uses(converted_code(function))
    return indexed - others


@functools.lru_cache(maxsize=2048)
def _uses(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    indexed, others = set[str](), set[str]()
    before: list[object] = [None, None]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            inner = _uses(step.argval)
            indexed, others = indexed | inner[0], others | inner[1]
        elif step.opname.endswith(("GLOBAL", "GLOBALS", "DEREF", "_NAME")):
            is_indexed = before[-2] is INTRINSICS and before[-1] == "table"
            (indexed if is_indexed else others).add(step.argval)
        before += [step.argval] * (step.opname not in _LAYOUT_ONLY)
    return frozenset(indexed), frozenset(others)


def _linked(code: types.CodeType) -> types.CodeType:
    """Put `INTRINSICS` in place of its mark, and add it as a last constant for `is_converted`."""

    def link(constant: object) -> Any:
        if isinstance(constant, types.CodeType):
            return _linked(constant)
        return INTRINSICS if type(constant) is str and constant == INTRINSICS_MARK else constant

    return code.replace(co_consts=(*map(link, code.co_consts), INTRINSICS))


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """A generated sum of a thousand terms is a tree of that depth, and walks recurse."""
    with _recursion_lock:
        limit = sys.getrecursionlimit()
        try:
            sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
            yield
        finally:
            sys.setrecursionlimit(limit)


@functools.lru_cache(maxsize=2048)
@deep_recursion()
def _converted_code(code: types.CodeType, file: str) -> types.CodeType | None:
    for _ in range(2):
        for node, class_name in _candidates(code, "".join(linecache.getlines(file))):
            try:
                # The file may have been edited since it ran, and a line may hold several lambdas.
                # pytest rewrites asserts, so there the bytecode proves nothing.
                plain = _compiled(copied(node), class_name, code)
                if _fingerprint(plain) == _fingerprint(code) or _has_pytest_asserts(code):
                    refuse_unknown_syntax(node, file)
                    node = rewritten(copied(node), code.co_freevars)
                    new = _compiled(node, class_name, code)
                    return _linked(new) if new.co_freevars == code.co_freevars else None
            except (SyntaxError, RecursionError):
                continue
        linecache.checkcache(file)
    return None


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> dict[int, list[tuple[Definition, str | None]]]:
    """By first line, each function with the name of the class that it is in."""
    found: dict[int, list[tuple[Definition, str | None]]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[tuple[ast.AST, str | None]] = [(ast.parse(source), None)]
    except (SyntaxError, ValueError):
        return found
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, Definition):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append((node, class_name))
        inside = node.name if isinstance(node, ast.ClassDef) else class_name
        pending += [(child, inside) for child in ast.iter_child_nodes(node)]
    return found


def _candidates(code: types.CodeType, source: str) -> Iterator[tuple[Definition, str | None]]:
    for node, class_name in _definitions(source).get(code.co_firstlineno, ()):
        if getattr(node, "name", "<lambda>") == code.co_name:
            yield node, class_name


def _compiled(node: Definition, class_name: str | None, like: types.CodeType) -> types.CodeType:
    """Compile `node` where the same names are free, and private names mangle the same way."""
    arguments = node.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = _NAME, [], None
        vars(node)["type_params"] = []
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    lines = ["def _zy_scope():", f" {' = '.join(('_zy_none', *like.co_freevars))} = None"]
    if class_name is not None and class_name not in like.co_freevars:
        lines.append(f" global {class_name}")
    lines.append(" pass" if class_name is None else f" class {class_name}: pass")
    module: Any = ast.parse("\n".join(lines))
    block = module.body[0].body if class_name is None else module.body[0].body[-1].body
    block[-1] = node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)
    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        code: types.CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    while code.co_name not in (_NAME, "<lambda>"):
        code = next(c for c in code.co_consts if isinstance(c, types.CodeType))
    renamed: types.CodeType = _renamed(code, code.co_qualname, like.co_qualname)
    return renamed.replace(co_name=like.co_name)


def _renamed(x: Any, old: str, new: str) -> Any:
    """The functions and classes that the code defines get the names that they would have had."""
    if isinstance(x, types.CodeType):
        constants = tuple(_renamed(constant, old, new) for constant in x.co_consts)
        return x.replace(co_qualname=_renamed(x.co_qualname, old, new), co_consts=constants)
    is_name = type(x) is str and x.startswith(old)
    return new + re.sub(r"_zy_block_\d+\.<locals>\.", "", x[len(old) :]) if is_name else x


def _fingerprint(code: types.CodeType) -> Hashable:
    """What the code does, without what depends on the module round it."""
    steps = []
    for instruction in dis.get_instructions(code):
        operand = instruction.argval
        if isinstance(operand, types.CodeType):
            operand = _fingerprint(operand)
        elif (
            isinstance(operand, str) and "<locals>" in operand
        ) or instruction.opcode in dis.hasjrel:  # A nested class's name.
            operand = None
        elif not isinstance(operand, frozenset):
            operand = repr(operand)
        if instruction.opname not in _LAYOUT_ONLY:
            steps.append((instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand))
    return code.co_varnames, tuple(steps)


def _has_pytest_asserts(code: types.CodeType) -> bool:
    inner = (c for c in code.co_consts if isinstance(c, types.CodeType))
    return "@pytest_ar" in code.co_names or any(map(_has_pytest_asserts, inner))
