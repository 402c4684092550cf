"""Reads and writes checkpoint files: safetensors, with all else that we store as metadata."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from zymase import hlo
from zymase.errors import Error, located
from zymase.files import write_atomically

FilePath = str | os.PathLike[str]
_T = TypeVar("_T")

_VERSIONS = ("1", "2")
_VERSION, _CHECKSUM = "zymase_format_version", "zymase_checksum"
_VALUES, _CONTAINERS, _DTYPES = "zymase_values", "zymase_containers", "zymase_dtypes"
_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_WRITTEN: dict[str, Any] = {
    **{f"{kind.upper()}{8 * n}": f"<{kind}{n}" for kind in "iu" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": f"<f{n}" for n in (2, 4, 8)},
    "BOOL": np.bool_,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
}
"""The dtypes that every supported release of safetensors has."""
_READ = _WRITTEN | {
    "C64": "<c8",
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
_NATIVE = set(map(np.dtype, _WRITTEN.values()))
_BY_NAME = {dtype.name: dtype for dtype in hlo.ELEMENT_NAMES}


class CheckpointError(Error, ValueError):
    """A checkpoint is damaged, or does not fit the object that it is loaded into."""


class Contents(NamedTuple):
    """What a file holds, by dotted names."""

    tensors: dict[str, hlo.Array]
    values: dict[str, Any]
    """What JSON can hold."""
    containers: dict[str, Any]
    """The outline of each list, tuple and dict."""
    is_foreign: bool = False
    """Whether another program wrote it, which stores only tensors."""

    def below(self, prefix: str) -> "Contents":
        """The part of that name, as if it had been saved alone."""
        tables = (below(prefix, table) for table in (self.tensors, self.values, self.containers))
        return Contents(next(tables), next(tables), next(tables), self.is_foreign)


def below(prefix: str, entries: Mapping[str, _T]) -> dict[str, _T]:
    start = prefix and prefix.removesuffix(".") + "."
    return {k[len(start) :]: v for k, v in entries.items() if f"{k}.".startswith(start)}


def joined(name: str, key: object) -> str:
    return f"{name}.{key}" if name else str(key)


def write(path: FilePath, contents: Contents) -> None:
    if _METADATA in contents.tensors:
        raise located(CheckpointError(f"safetensors reserves the name {_METADATA}. Use another."))
    tensors = {name: _encoded(x) for name, x in contents.tensors.items()}
    dtypes = {
        name: x.dtype.name
        for name, x in contents.tensors.items()
        if x.dtype.name != tensors[name].dtype.name
    }
    tables = {_VALUES: contents.values, _CONTAINERS: contents.containers, _DTYPES: dtypes}
    metadata = {key: json.dumps(table, sort_keys=True) for key, table in tables.items() if table}
    metadata[_VERSION] = _VERSIONS[-1]
    metadata[_CHECKSUM] = _checksum(tensors, metadata)
    data = safetensors.numpy.save(tensors, metadata)
    header, end = _header(data)
    # safetensors writes the metadata in random order, and equal objects should give equal files.
    text = json.dumps(header | {_METADATA: metadata}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    length = len(text).to_bytes(_LENGTH_BYTES, "little")
    write_atomically(path, length, text, memoryview(data)[end:])


def _encoded(x: hlo.Array) -> hlo.Array:
    """In a dtype of safetensors: complex numbers as pairs on a new last axis, others as bytes."""
    x = np.asarray(x, x.dtype.newbyteorder("="), order="C")
    if hlo.is_complex(x.dtype):
        return x.reshape(-1).view(hlo.real_dtype(x.dtype)).reshape(*x.shape, 2)
    return x if x.dtype in _NATIVE else x.view(np.uint8)


def decoded(x: hlo.Array, dtype: hlo.DType) -> hlo.Array:
    """The inverse of `_encoded`."""
    return x.reshape(-1).view(dtype).reshape(x.shape[:-1] if hlo.is_complex(dtype) else x.shape)


def _checksum(tensors: Mapping[str, hlo.Array], metadata: Mapping[str, str]) -> str:
    """Of the contents and not of their layout, so it survives a rewrite by another tool."""
    names = sorted(tensors)
    outline = [
        [metadata.get(key) for key in (_VERSION, _VALUES, _CONTAINERS, _DTYPES)],
        [[name, tensors[name].dtype.name, tensors[name].shape] for name in names],
    ]
    total = zlib.crc32(json.dumps(outline).encode())
    for name in names:
        total = zlib.crc32(tensors[name].reshape(-1).view(np.uint8).data, total)
    return f"crc32:{total:08x}"


def _header(data: bytes) -> tuple[dict[str, Any], int]:
    """The parsed header of a valid file, and where it ends."""
    end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    return json.loads(data[_LENGTH_BYTES:end]), end


def read(path: FilePath) -> Contents:
    data = Path(path).read_bytes()
    try:
        entries = safetensors.deserialize(data)
    except safetensors.SafetensorError as error:
        is_cut = data[_LENGTH_BYTES : _LENGTH_BYTES + 1] in (b"", b"{")
        problem = "it is truncated or damaged" if is_cut else "it is not a safetensors file"
        raise failure(path, f"{problem} ({error})") from None
    metadata = _header(data)[0].get(_METADATA) or {}
    version = metadata.get(_VERSION)
    if version not in (None, *_VERSIONS):
        problem = f"its format version is {version[:20]!r}, and this zymase reads {_VERSIONS}"
        raise failure(path, f"{problem}. Upgrade zymase")
    tensors = {name: _tensor(path, name, **entry) for name, entry in sorted(entries)}
    is_summed = _CHECKSUM in metadata or version not in (None, "1")
    if is_summed and metadata.get(_CHECKSUM) != _checksum(tensors, metadata):
        advice = "Use another copy. If you edited it on purpose, save it without its metadata"
        raise failure(path, f"it is damaged, since it does not match its checksum. {advice}")
    values, containers, dtypes = (
        _table(path, metadata, k) for k in (_VALUES, _CONTAINERS, _DTYPES)
    )
    try:
        tensors |= {name: decoded(tensors[name], _BY_NAME[x]) for name, x in dtypes.items()}
    except (LookupError, TypeError, ValueError):
        raise failure(path, f"its metadata {_DTYPES} is damaged") from None
    return Contents(tensors, values, containers, version is None)


def _tensor(path: FilePath, name: str, dtype: str, shape: list[int], data: bytes) -> hlo.Array:
    try:
        return np.frombuffer(data, _READ[dtype]).reshape(shape)
    except (KeyError, ValueError):
        raise failure(path, f"{name!r} is {dtype} of shape {shape}, which is unsupported") from None


def _table(path: FilePath, metadata: Mapping[str, str], key: str) -> dict[str, Any]:
    try:
        table = json.loads(metadata.get(key, "{}"))
    except (ValueError, RecursionError):
        table = None
    if not isinstance(table, dict):
        raise failure(path, f"its metadata {key} is damaged")
    return table


def failure(path: FilePath, problem: str) -> CheckpointError:
    return located(
        CheckpointError(f"cannot load {os.fspath(path)}: {problem}. Nothing was changed.")
    )
