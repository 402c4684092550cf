"""Writes a file by way of a draft beside it, so that no reader sees half of it."""

import contextlib
import os
import secrets
import stat
from pathlib import Path


def write_atomically(
    path: str | os.PathLike[str], *parts: bytes | memoryview, is_cache: bool = False
) -> None:
    """Whenever the process or the machine stops, the file has its old contents or its new ones.

    A file that exists keeps its mode, and its owner and group as far as we may set them.
    A cache entry is private to its user, and replaces a link instead of following it. It has a
    checksum, so nothing waits for it to reach the disk.
    """
    target = Path(path) if is_cache else Path(path).resolve()
    draft = target.with_name(f".zymase-{secrets.token_hex(8)}.draft")
    try:
        old = target.stat() if not is_cache and target.exists() else None
        mode = 0o600 if is_cache or old else 0o666
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(parts)
            if old:
                _copy_access(old, draft)
            if not is_cache:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, draft: Path) -> None:
    mode = stat.S_IMODE(old.st_mode)
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(draft, owner, group)
    if draft.stat().st_gid != old.st_gid:  # Another group gets only what everyone has.
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        draft.chmod(mode)
