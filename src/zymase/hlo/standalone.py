"""The part of `hlo` that also runs as a script, in the child process of `screening`.

It imports nothing of zymase, so that the child starts in a fraction of a second.
"""

import contextlib
import re
import signal
import sys
from typing import IO

from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext

# Not the extensions behind these: importing `_sdy` first leaves `sdy` incomplete, which breaks JAX.
from jaxlib.mlir.dialects import chlo, sdy, stablehlo

BYTECODE_MAGIC = b"ML\xefR"
ACCEPTED, REFUSED = b"+", b"-"
_ARTIFACT_VERSION = re.compile(rb"StableHLO_v([\d.]*)")


def new_context() -> ir.Context:
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context = ir.Context()
    context.enable_multithreading(False)
    context.append_dialect_registry(registry)
    context.load_all_available_dialects()
    for dialect in (stablehlo, chlo, sdy):
        dialect.register_dialect(context)
    return context


def send(stream: IO[bytes], message: bytes) -> None:
    stream.write(len(message).to_bytes(8))
    stream.write(message)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    header = stream.read(8)
    message = stream.read(int.from_bytes(header))
    if len(header) < 8 or len(message) < int.from_bytes(header):
        raise EOFError
    return message


def _bytecode_as_text(data: bytes) -> bytes:
    context, reasons = new_context(), []

    def note(diagnostic: ir.Diagnostic) -> bool:
        reasons.append(diagnostic.message)
        return True

    context.attach_diagnostic_handler(note)
    try:
        if version := _ARTIFACT_VERSION.search(data, endpos=48):
            readable = stablehlo.get_current_version()
            reasons.append(f"it is StableHLO {version[1].decode()}, jaxlib reads up to {readable}")
            module = stablehlo.deserialize_portable_artifact(context, data)
        else:
            module = ir.Module.parse(data, context)
        text: bytes = module.operation.get_asm(binary=True, print_generic_op_form=True)
    except Exception as error:
        return REFUSED + "; ".join([*reasons, str(error)]).encode(errors="replace")
    return ACCEPTED + text


def _try_text(data: bytes) -> bytes:
    with contextlib.suppress(ir.MLIRError):  # The parent meets that error itself.
        module = ir.Module.parse(data, new_context())
        # A local scope writes out aliases, which can nest or multiply far beyond the text.
        expanded = module.operation.get_asm(
            binary=True, print_generic_op_form=True, use_local_scope=True, large_elements_limit=8
        )
        if len(expanded) > 50 * len(data) + 2**20:
            return REFUSED + b"its aliases expand to over 50 times its size"
    return ACCEPTED


def _limit_resources(input_bytes: int) -> None:
    """Have the system end this process if the next input sends MLIR astray."""
    if sys.platform != "win32":
        import resource

        signal.setitimer(signal.ITIMER_PROF, 5 + input_bytes / 2**20)
        for kind, limit in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_DATA, 2**30 + 256 * input_bytes),
        ):
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The end of the input is what stops it.
    send(sys.stdout.buffer, ACCEPTED)
    with contextlib.suppress(EOFError):
        while True:
            data = receive(sys.stdin.buffer)
            _limit_resources(len(data))
            read = _bytecode_as_text if data.startswith(BYTECODE_MAGIC) else _try_text
            send(sys.stdout.buffer, read(data))


if __name__ == "__main__":
    _serve()
