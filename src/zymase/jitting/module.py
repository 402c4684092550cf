"""`Module`: a StableHLO module that can be called, shown and transformed."""

from __future__ import annotations

import itertools
import os
from typing import Any

from zymase import hlo, tracing
from zymase.backends.workarounds.other_consumers import for_any_consumer
from zymase.errors import ArgumentError, located
from zymase.files import write_atomically
from zymase.jitting.cache import TraceCache
from zymase.passes.normalize import normalize, refined


class Module:
    """A StableHLO module. Calling it runs it, and inside a trace inlines it."""

    _opaque_to_walks = True
    _function: hlo.Function
    _run: TraceCache

    def __init__(self) -> None:
        raise TypeError("get a Module from .lower(), Module.parse or Module.load")

    @classmethod
    def _of(cls, function: hlo.Function) -> Module:
        self = object.__new__(cls)
        self._function = function
        self._run = TraceCache(self._inline)
        return self

    @classmethod
    def parse(cls, source: str | bytes | bytearray | memoryview) -> Module:
        """Read StableHLO from any producer: text, MLIR bytecode or a portable artifact."""
        is_path = isinstance(source, str) and len(source) < 4096 and os.path.isfile(source)
        if is_path or not isinstance(source, str | bytes | bytearray | memoryview):
            given = "a file's name" if is_path else f"a {type(source).__name__}"
            message = f"Module.parse takes text or bytes, not {given}. Module.load reads a file."
            raise located(ArgumentError(message))
        return cls._of(_normalized(hlo.parse(source if isinstance(source, str) else bytes(source))))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Module:
        """Read a file that `save` wrote, or any that holds what `parse` takes."""
        return cls._of(_normalized(hlo.load(os.fspath(path))))

    def serialize(self) -> bytes:
        """The module as a StableHLO portable artifact, which `parse` reads back."""
        return hlo.artifact(for_any_consumer(self._function))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `serialize()` to a file. If that fails, what the file held stays."""
        write_atomically(path, self.serialize())

    def __reduce__(self) -> tuple[Any, ...]:
        return Module.parse, (self.serialize(),)

    def __deepcopy__(self, memo: Any) -> Module:
        return self

    def __str__(self) -> str:
        return hlo.text(self._function)

    def __repr__(self) -> str:
        types = self._function.arg_types, self._function.result_types
        return "<Module ({}) -> ({})>".format(*(", ".join(map(_shown, side)) for side in types))

    def __call__(self, *arrays: Any) -> Any:
        """One result comes back bare, and several as a tuple."""
        return self._run(*arrays)

    def _inline(self, *arrays: Any) -> Any:
        types = self._function.arg_types
        if len(arrays) != len(types):
            message = f"the module takes {len(types)} arrays, not {len(arrays)}: {self!r}"
            raise located(ArgumentError(message))
        lengths: dict[str, Any] = {}
        values = [
            _argument(n, x, tensor, lengths)
            for n, (x, tensor) in enumerate(zip(arrays, types, strict=True))
        ]
        function = self._function
        if hlo.symbols_of(function.body):
            with hlo.stage("refinement", function):
                function = hlo.verify(refined(function, [x.type for x in values]), "refinement")
            function = normalize(function)
        results = tuple(map(tracing.wrap, function(*values)))
        return results[0] if len(results) == 1 else results


def _normalized(function: hlo.Function) -> hlo.Function:
    """One with dynamic shapes must wait for those of its arguments."""
    return function if hlo.symbols_of(function.body) else normalize(function)


def _argument(position: int, x: Any, tensor: hlo.TensorType, lengths: dict[str, Any]) -> hlo.Value:
    """Only a Python number is converted, and only as NumPy would convert it.

    `lengths` are those of the named axes so far.
    """

    def error(given: object, detail: str = "") -> Exception:
        message = f"argument {position} of the module must be {_shown(tensor)}{detail}, not {given}"
        return located(ArgumentError(message))

    if tracing.dtype_of(x).hasobject:
        raise error(f"a {type(x).__name__}. Pass each array as an argument of its own")
    fits = tracing.is_weak(x) and tracing.result_type(x, tensor.dtype.type(0)) == tensor.dtype
    value = tracing.value_of(x, tensor.dtype if fits else None)
    if (value.dtype, value.ndim) != (tensor.dtype, len(tensor.shape)):
        raise error(value.type)
    for axis, (n, name) in enumerate(
        itertools.zip_longest(tensor.shape, hlo.axis_names(tensor.shape))
    ):
        wanted = lengths.setdefault(name, value.shape[axis]) if name else n
        if wanted != value.shape[axis] and (name or type(n) is int):
            hlo.dims.require_exact(value.shape[axis], wanted, cause="the module")
            raise error(value.type, f" with {name}={wanted}" if name else "")
    return value


def _shown(tensor: hlo.TensorType) -> str:
    names = hlo.axis_names(tensor.shape) or [""] * len(tensor.shape)
    lengths = (
        name or (n if type(n) is int else "?") for n, name in zip(tensor.shape, names, strict=True)
    )
    return str(tensor._replace(shape=tuple(lengths)))  # type: ignore[arg-type]
