"""Annotations that change how a field is treated."""

import ast
import dis
import inspect
import re
import tokenize
import types
import typing
import weakref
from typing import Annotated, Any, TypeAlias, TypeVar

from zymase.libraries import is_library_file

_T = TypeVar("_T")

Static: TypeAlias = Annotated[_T, "zymase.Static"]
"""A field annotated `x: Static[T]` is part of the cache key, never traced or differentiated."""

_found: weakref.WeakKeyDictionary[type, dict[str, frozenset[str]]] = weakref.WeakKeyDictionary()


def fields_marked(cls: type, marker: str) -> frozenset[str]:
    """The fields of `cls` whose annotation is the alias named `marker`, such as "Static"."""
    by_marker = _found.setdefault(cls, {})
    if marker not in by_marker:
        annotations: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            annotations |= _annotations_in_methods(base) | _annotations(base)
        by_marker[marker] = frozenset(n for n, a in annotations.items() if _is_marked(a, marker))
    return by_marker[marker]


def _annotations(cls: type) -> dict[str, Any]:
    try:
        return inspect.get_annotations(cls, eval_str=True)
    except Exception:  # One names something local or undefined, so go by the text.
        return inspect.get_annotations(cls)


def assigning_methods(cls: type) -> list[types.FunctionType]:
    """The user's methods in the body of `cls` that assign to an attribute."""
    methods = [inspect.unwrap(x) for x in vars(cls).values() if type(x) is types.FunctionType]
    return [
        method
        for method in methods
        if type(method) is types.FunctionType
        and dis.opmap["STORE_ATTR"] in method.__code__.co_code[::2]
        and not is_library_file(method.__code__.co_filename)
    ]


def _annotations_in_methods(cls: type) -> dict[str, str]:
    """As in `self.x: Static[int] = 1`, which Python keeps nowhere but in the source."""
    found = {}
    for method in assigning_methods(cls):
        try:
            source = inspect.getsource(method)
            tree = ast.parse(f"if True:\n{source}" if source[:1].isspace() else source)
        except (OSError, SyntaxError, tokenize.TokenError):
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.AnnAssign):
                owner, _, name = ast.unparse(node.target).rpartition(".")
                if owner in method.__code__.co_varnames[:1]:
                    found[name] = ast.unparse(node.annotation)
    return found


def _is_marked(annotation: object, marker: str) -> bool:
    if isinstance(annotation, str):
        return bool(re.search(rf"\b{marker}\[|\b(zy|zymase|nn)\.{marker}\b", annotation))
    if f"zymase.{marker}" in getattr(annotation, "__metadata__", ()):
        return True
    is_union = typing.get_origin(annotation) is typing.Union
    return is_union and any(_is_marked(part, marker) for part in typing.get_args(annotation))
