"""Writes the straight-line Python that runs on every call."""

from collections.abc import Callable
from typing import Any


class Source:
    """The body of one function. Its text holds only our own names: all else is a constant."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def constant(self, value: object) -> str:
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self._constants[name] = value
        return name

    def add(self, *lines: str) -> None:
        self._lines += lines

    def define(self, name: str, parameter: str) -> Callable[[Any], Any]:
        text = "\n ".join([f"def {name}({parameter}):", *self._lines])
        exec(compile(text, f"<zymase {name}>", "exec"), self._constants)
        return self._constants.pop(name)  # type: ignore[no-any-return]
