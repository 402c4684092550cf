"""Verifies modules and writes them out."""

import contextlib
import io
import tempfile
from collections.abc import Iterator

from jaxlib.mlir import ir
from jaxlib.mlir.passmanager import PassManager

from zymase.errors import DerivativeLine, Error, ModuleError, SourceLine
from zymase.hlo.graph import Function, symbols_of
from zymase.hlo.scopes import rare_collections, timed


def verify(function: Function, stage: str, is_final: bool = False) -> Function:
    """Refuse invalid IR, on which XLA may abort the process. `stage` is what produced it.

    A function with variable lengths is checked once it is padded, unless it `is_final`.
    """
    try:
        function.module.operation.verify()
    except ir.MLIRError as error:
        if is_final or not symbols_of(function.body):
            raise stage_failure(stage, function, error) from None
    return function


def bytecode(function: Function, *, source_lines: bool = True) -> bytes:
    operation = function.module.operation
    if not source_lines:
        operation = operation.clone(ip=False).operation
        PassManager.parse("builtin.module(strip-debuginfo)", operation.context).run(operation)
    stream = io.BytesIO()
    operation.write_bytecode(stream)
    return stream.getvalue()


def label_lines(function: Function) -> dict[str, SourceLine]:
    """Put a label, which XLA's passes keep, in the place of each op's line in the module."""
    context = function.module.operation.context
    labels: dict[ir.Location, str] = {}
    lines: dict[str, SourceLine] = {}

    def label(operation: ir.Operation) -> ir.WalkResult:
        where = operation.location
        if isinstance(where, ir.FileLineColLoc):
            name = labels.setdefault(where, f"line{len(labels)}")
            kind = DerivativeLine if where.start_col else SourceLine
            lines[name] = kind(where.filename, where.start_line)
            operation.location = ir.Location.name(name, context=context)
        return ir.WalkResult.ADVANCE

    function.module.operation.walk(label)
    return lines


def stage_failure(stage: str, function: Function, cause: BaseException) -> ModuleError:
    """The error for a failed compiler stage. It names a file that holds the module."""
    with tempfile.NamedTemporaryFile(
        "w", prefix="zymase-", suffix=".mlir", encoding="utf-8", delete=False
    ) as file:
        file.write(function.module.operation.get_asm(enable_debug_info=True))
    reason = str(cause).strip()[:2000] or type(cause).__name__
    return ModuleError(
        f"{stage} failed: {reason}\nThe module is in {file.name}. "
        "If it holds nothing that you wrote by hand, report this with that file."
    )


@contextlib.contextmanager
def stage(name: str, function: Function) -> Iterator[None]:
    """Report an unexpected exception as the failure of a stage that was given `function`."""
    try:
        with rare_collections(), timed(name):
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        if hasattr(error, "source_line"):  # It is about the user's code, as an array too big is.
            raise
        raise stage_failure(name, function, error) from error
