"""The MLIR context, with caches for the types and locations made in it."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from zymase.errors import DerivativeLine, SourceLine, UnsupportedError, located
from zymase.hlo.dims import UNBOUNDED, Dim, Symbol, is_variable
from zymase.hlo.standalone import new_context
from zymase.hlo.types import ALL_ELEMENT_NAMES, TensorType

# A context never frees its attributes, so a full one is replaced and dies with its last module.
_RETIRE_AT_BYTES = 64 << 20
_BYTES_PER_MODULE = 16 << 10
_MAX_BYTES_OF_A_TENSOR = 2**63 - 1  # XLA aborts the process past this.
_DTYPES = {name: dtype for dtype, name in ALL_ELEMENT_NAMES.items()}


class Context:
    def __init__(self) -> None:
        self.ir = new_context()
        self.unknown_location = ir.Location.unknown(self.ir)
        self.bytes_held = 0
        self.memo: dict[Hashable, Any] = {}
        """For anything that is costly to make and should die with the context."""
        self._types: dict[TensorType, ir.Type] = {}
        self._locations: dict[Hashable, ir.Location] = {(None, 0): self.unknown_location}

    def new_module(self) -> ir.Module:
        self.bytes_held += _BYTES_PER_MODULE
        return ir.Module.create(self.unknown_location)

    def type(self, tensor: TensorType) -> ir.Type:
        found = self._types.get(tensor)
        if found is None:
            found = self._types[tensor] = ir.Type.parse(_spelling(tensor), self.ir)
        return found

    def location(self, line: SourceLine | None) -> ir.Location:
        """A derivative's line has the column 1, and any other the column 0."""
        column = int(type(line) is DerivativeLine)
        found = self._locations.get((line, column))
        if found is None:
            assert line is not None
            file = line.file.encode(errors="backslashreplace").decode()
            found = ir.Location.file(file, line.line, column, context=self.ir)
            self._locations[line, column] = found
        return found

    def adopt(self, attribute: ir.Attribute) -> ir.Attribute:
        """The same attribute in this context."""
        if attribute.context is self.ir:
            return attribute
        return ir.Attribute.parse(str(attribute), self.ir)


def _spelling(tensor: TensorType) -> str:
    if tensor.opaque:
        return tensor.opaque
    if tensor.dtype not in ALL_ELEMENT_NAMES:
        raise located(
            UnsupportedError(
                f"dtype {tensor.dtype} cannot be compiled. Convert the array to a bool, integer, "
                "float or complex dtype of at most 64 bits a component."
            )
        )
    if not is_variable(tensor.shape) and tensor.nbytes > _MAX_BYTES_OF_A_TENSOR:
        raise located(ValueError(f"array is too big: {tensor} has over 2**63 bytes"))
    lengths = "".join("?x" if isinstance(n, Dim) else f"{n}x" for n in tensor.shape)
    return f"tensor<{lengths}{ALL_ELEMENT_NAMES[tensor.dtype]}>"


def read_type(mlir_type: ir.Type) -> TensorType:
    """Each dynamic axis gets a symbol of its own."""
    if isinstance(mlir_type, ir.RankedTensorType):
        dtype = _DTYPES.get(str(mlir_type.element_type))
        if dtype is not None:
            return TensorType(
                tuple(n if n >= 0 else Symbol(1, UNBOUNDED).dim for n in mlir_type.shape), dtype
            )
    return TensorType((), np.dtype(object), str(mlir_type))


_current: Context | None = None
_private = threading.local()


def _usable(context: Context | None) -> Context:
    return Context() if context is None or context.bytes_held > _RETIRE_AT_BYTES else context


def current_context() -> Context:
    global _current
    _current = _usable(_current)
    return _current


def private_module(code: bytes) -> ir.Module:
    """Parsed in a context that no other thread uses, for code that gives up the GIL."""
    context = _private.context = _usable(getattr(_private, "context", None))
    context.bytes_held += _BYTES_PER_MODULE + len(code)
    return ir.Module.parse(code, context.ir)
