"""Keeps compiled code between processes. Whatever goes wrong here costs only a recompile.

An entry is one file: a header, a checksum of its key and contents, and the contents. It appears by
a rename, so there are no locks, and a reader never sees half of one.
"""

import contextlib
import hashlib
import os
import re
import stat
import sys
import time
import warnings
from pathlib import Path

import platformdirs

from zymase.files import write_atomically

_HEADER = b"zymase cache 1\n"
_DEFAULT_BYTES = 1 << 30
_MAX_ENTRIES = 4096
_OURS = re.compile(r"[0-9a-f]{64}\.zymase|(\.zymase-|[0-9a-f]{64}\.)[0-9a-f]{16}\.draft")
_DRAFT_SECONDS = 3600
"""An older draft is what a killed process left."""
_SLACK = 1 / 16
"""The part of the limits that a process may write before it looks at the whole folder again."""

_room: dict[tuple[Path, int], tuple[float, float]] = {}
"""By folder and limit, the bytes and entries that this process may still write without looking."""


def cache_folder() -> Path | None:
    """The folder, or None if the cache is off."""
    given = os.environ.get("ZYMASE_CACHE_DIR", "")
    if given.lower() == "off":
        return None
    return Path(os.path.expanduser(given or platformdirs.user_cache_dir("zymase", False)))


def read(key: bytes) -> bytes | None:
    """What was written under `key`, if it is intact."""
    path = _path_of(key)
    if path is None:
        return None
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would block.
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            front, contents = file.read(len(_front(key, b""))), file.read()
    except OSError:
        return None
    if front != _front(key, contents):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The least recently used go first.
    return contents


def write(key: bytes, contents: bytes) -> None:
    path = _path_of(key)
    if path is None:
        return
    front, limit = _front(key, contents), _byte_limit()
    if len(front) + len(contents) > limit:
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        _make_room(path.parent, len(front) + len(contents), limit)
        write_atomically(path, front, contents, is_cache=True)


def _path_of(key: bytes) -> Path | None:
    folder = cache_folder()
    return folder and folder / f"{hashlib.sha256(key).hexdigest()}.zymase"


def _front(key: bytes, contents: bytes) -> bytes:
    checksum = hashlib.sha256(hashlib.sha256(key).digest())
    checksum.update(contents)
    return _HEADER + checksum.digest()


def _is_private(status: os.stat_result) -> bool:
    """Loading an executable runs its code, so nobody else may have been able to write it."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _byte_limit() -> int:
    given = os.environ.get("ZYMASE_CACHE_BYTES", "")
    if given.isdecimal():
        return int(given)
    if given:
        message = f"ZYMASE_CACHE_BYTES must be a number of bytes, not {given!r}. Using 1 GiB."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return _DEFAULT_BYTES


def _make_room(folder: Path, size: int, limit: int) -> None:
    free_bytes, free_entries = _room.get((folder, limit), (0, 0))
    if size > free_bytes or free_entries < 1:
        free_bytes, free_entries = max(size, limit * _SLACK), max(1, _MAX_ENTRIES * _SLACK)
        _trim(folder, limit - free_bytes, _MAX_ENTRIES - free_entries)
    _room[folder, limit] = free_bytes - size, free_entries - 1


def _trim(folder: Path, max_bytes: float, max_entries: float) -> None:
    """Remove the least recently used entries. Files that are not ours stay."""
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(folder)):
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            status = os.stat(os.path.join(folder, name))
            if not name.endswith(".draft"):
                entries.append((status.st_mtime_ns, status.st_size, name))
            elif time.time() - status.st_mtime > _DRAFT_SECONDS:
                (folder / name).unlink()
    total = 0
    for count, (_, size, name) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if total > max_bytes or count > max_entries:
            with contextlib.suppress(OSError):
                (folder / name).unlink()
