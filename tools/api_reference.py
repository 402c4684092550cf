"""Writes docs/api.md from the signatures and docstrings of the public names."""

import inspect
import types
from pathlib import Path

import zymase as zy
from zymase.jitting.compiled import Compiled

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """\
# API reference

These names are public, and a later release keeps them working. Everything else is private.
`python tools/api_reference.py` writes this page. `help(name)` says more.
"""
OWN_METHODS = (zy.Module, zy.Mesh, Compiled)
"""The classes whose methods are listed too."""
UNDOCUMENTED = {
    "Forward": "The mode of `autodiff` in which shadows are tangents.",
    "Reverse": "The mode of `autodiff` in which shadows receive gradients.",
    "Static": "A field annotated `Static[T]` is part of the cache key, and is never traced.",
    "State": "A field annotated `State[T]` is traced and written back, but never optimised.",
    "jit": "Another name for `compile`.",
}


class Shown:
    """A default whose `repr` is the same in every process and version."""

    def __init__(self, value):
        self.text = getattr(value, "__name__", None) or repr(value)

    def __repr__(self):
        return "..." if " at 0x" in self.text else self.text


def signature(function):
    if function.__init__ is object.__init__:
        return "()"
    has_init = inspect.isclass(function) and inspect.isfunction(function.__init__)
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else Shown(p.default))
        for p in inspect.signature(function.__init__ if has_init else function).parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def row(name, obj):
    is_called = callable(obj) and name not in UNDOCUMENTED
    is_made_for_users = isinstance(obj, type) and issubclass(
        obj, Exception | zy.tracing.ArrayMethods
    )
    shown = name + (signature(obj) if is_called and not is_made_for_users else "")
    summary = UNDOCUMENTED.get(name) or (obj.__doc__ or "").split("\n\n")[0]
    return f"| `{shown}` | {' '.join(summary.split()).replace('|', chr(92) + '|')} |"


def table(title, members):
    rows = [row(name, obj) for name, obj in members if not isinstance(obj, types.ModuleType)]
    return "\n".join([f"## {title}\n", "| Name | Meaning |", "|---|---|", *rows]) + "\n"


def tables(module):
    members = [(name, getattr(module, name)) for name in sorted(module.__all__, key=str.lower)]
    yield table(module.__name__, members)
    for cls in OWN_METHODS if module is zy else ():
        names = [name for name in sorted(vars(cls)) if not name.startswith("_")]
        title = f"Methods of {cls.__name__}".replace("Compiled", "a compiled function")
        yield table(title, [(name, getattr(cls, name)) for name in names])
    for _, obj in members:
        if isinstance(obj, types.ModuleType):
            yield from tables(obj)


def page():
    return "\n".join([INTRODUCTION, *tables(zy)])


if __name__ == "__main__":
    PAGE.write_text(page())
