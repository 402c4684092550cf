"""Turns what a user hands us into a verified MLIR module, with errors that point into its text."""

import itertools
import json
import re
from typing import BinaryIO

from jaxlib.mlir import ir

from zymase.errors import ModuleError, SourceLine
from zymase.hlo.context import Context
from zymase.hlo.formats.screening import screen
from zymase.hlo.standalone import BYTECODE_MAGIC

MAX_SOURCE_BYTES = 2**30
MAX_BRACKET_DEPTH = 256
UNNAMED = "<module>"

_TOKEN = re.compile(
    r"""
      "(?:[^"\\\n]++|\\.)*+" | //[^\n]* | ->
    | (?P<alias>=\s*loc(?=\())
    | (?P<location>(?<![\w@%#!.$-])loc\s*\()
    | (?P<open>[(\[{<]) | (?P<close>[)\]}>])
    """,
    re.VERBOSE,
)
_RESOURCE_USE = re.compile(r'\bdense_resource<"?([^">]*)"?>')
_RESOURCE_BLOB = re.compile(r'"?([\w.$-]+)"?: "0x[0-9A-Fa-f]{8}([0-9A-Fa-f]*)"')
_POSITION = re.compile(r'loc\("-":(\d+):(\d+)\)')
_QUANTISED = "jaxlib has no quantised types. Export the module with integers and explicit scales."


def read_limited(file: BinaryIO) -> bytes:
    """The contents, or enough of them to be over the size limit: a device may have no end."""
    chunk = 2**20
    chunks = iter(lambda: file.read(chunk), b"")
    return b"".join(itertools.islice(chunks, MAX_SOURCE_BYTES // chunk + 1))


class Source:
    """A module's text. Bytecode is first written out as text, and lines then refer to that."""

    def __init__(self, given: str | bytes, name: str = UNNAMED) -> None:
        if len(given) > MAX_SOURCE_BYTES:
            raise ModuleError(
                f"{name} is over the size limit of {MAX_SOURCE_BYTES:,} bytes. "
                "Export large constants as arguments."
            )
        if isinstance(given, bytes) and given.startswith(BYTECODE_MAGIC):
            given, name = screen(given, name), f"<text of {name.strip('<>')}>"
        if isinstance(given, bytes):
            # JSON's detection of UTF-8, 16 and 32 holds for any text that starts in ASCII.
            given = given.decode(json.detect_encoding(given), errors="replace")
        if not given.lstrip("\ufeff").strip():
            raise ModuleError(f"{name}:1:1: it is empty, so it has no entry point")
        self.name = name
        self._text = given.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def parse(self, context: Context) -> ir.Module:
        data = _with_resources_inline(self._without_locations()).encode(errors="replace")
        screen(data, self.name)
        context.bytes_held += len(data)
        try:
            return ir.Module.parse(data, context.ir)
        except ir.MLIRError as error:
            first = error.error_diagnostics[0]
            is_quantised = first.message.startswith('`!"quant"')
            raise self.error(
                _QUANTISED if is_quantised else first.message, first.location
            ) from None

    def line_of(self, location: ir.Location) -> SourceLine | None:
        found = _POSITION.match(str(location))
        return SourceLine(self.name, int(found[1])) if found else None

    def error(self, message: str, location: ir.Location) -> ModuleError:
        found = _POSITION.match(str(location))
        line, column = map(int, found.groups()) if found else (1, 1)
        return self._error_at(message, max(line, 1), max(column, 1))

    def _error_at(self, message: str, line: int, column: int) -> ModuleError:
        text = "".join(self._text.split("\n", line)[line - 1 : line])
        excerpt = text[max(column - 60, 0) : column + 100].strip()
        printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in excerpt)
        return ModuleError(
            f"{self.name}:{line}:{column}: {message[:1000]}\n"
            f"  at line {line}, column {column}: {printable}"
        )

    def _without_locations(self) -> str:
        """The text with each `loc(...)` blanked, so that ops are located where the text has them.

        The same scan bounds the depth, since MLIR's parser recurses without a limit.
        """
        text, pieces = self._text, []
        depth, copied, location_depth = 0, 0, None
        for token in _TOKEN.finditer(text):
            if token.lastgroup == "location" and location_depth is None:
                pieces.append(text[copied : token.start()])
                copied, location_depth = token.start(), depth
            if token.lastgroup in ("open", "location"):
                depth += 1
            elif token.lastgroup == "close":
                depth = max(depth - 1, 0)
            if depth == location_depth:
                pieces.append(re.sub(r".", " ", text[copied : token.end()]))
                copied, location_depth = token.end(), None
            if depth > MAX_BRACKET_DEPTH:
                end = token.end()
                message = f"brackets nest deeper than the limit of {MAX_BRACKET_DEPTH}"
                column = end - 1 - text.rfind("\n", 0, end)
                raise self._error_at(message, text.count("\n", 0, end) + 1, column)
        return "".join([*pieces, text[copied:]])


def _with_resources_inline(text: str) -> str:
    """Write out the constants that some producers keep at the end: the bindings cannot read them.

    A blob starts with four bytes of alignment.
    """
    body, opening, trailer = text.rpartition("{-#")
    if "dense_resource<" not in body:
        return text
    blobs = dict(_RESOURCE_BLOB.findall(trailer))
    inline = _RESOURCE_USE.sub(
        lambda use: f'dense<"0x{blobs[use[1]]}">' if use[1] in blobs else use[0], body
    )
    return inline + opening + trailer
