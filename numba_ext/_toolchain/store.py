"""The cache on disk: lists of byte strings, under keys that are digests of content."""

import functools
import hashlib
import logging
import os
import stat
import struct
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from cuda.core.utils import FileStreamProgramCache

MAX_BYTES = 1 << 30
_FORMAT = b"numba-ext cache 2\n"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LENGTH = struct.Struct("<Q")

log = logging.getLogger("numba_ext")
_warned: set[Path] = set()


class Uncacheable(Exception):
    """Something that can change the code has no fingerprint. The message says what."""


def digest(parts: Iterable[bytes | str]) -> bytes:
    hashed = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hashed.update(_LENGTH.pack(len(data)))
        hashed.update(data)
    return hashed.digest()


def folder() -> Path:
    """Return the cache's folder, a subfolder for this user.

    It is never the folder that the user names: cuda.core deletes what it finds in `entries` and
    `tmp`.
    """
    root = os.environ.get("NUMBA_EXT_CACHE_DIR")
    if not root:
        shared = os.environ.get("XDG_CACHE_HOME", "")
        root = os.path.join(shared if os.path.isabs(shared) else "~/.cache", "numba-ext")
    return Path(os.path.expanduser(root), f"user-{os.getuid()}").absolute()


def _private(path: Path) -> Path:
    """Return `path`, or raise PermissionError if another user owns it or can write to it.

    Whoever can write an entry chooses what runs on the GPU.
    """
    status = path.stat()
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("another user owns it or can write to it")
    return path


@functools.cache
def _opened(path: Path, max_bytes: int | None) -> FileStreamProgramCache:
    """Open the cache in `path`. Only writers give `max_bytes`, which visits every entry."""
    return FileStreamProgramCache(path, max_size_bytes=max_bytes)


def read(key: bytes) -> list[bytes] | None:
    """Return the parts stored under `key`.

    None if the entry is absent, damaged, in another format, or another key's.
    """
    try:
        entry = _opened(_private(folder()), None).get(key)
    except OSError:
        return None
    if entry is None:
        return None
    start = len(_FORMAT) + _CHECKSUM_BYTES
    if entry[:start] != _FORMAT + digest([key, entry[start:]]):
        log.info("an entry in %s is damaged or foreign, and will be rebuilt", folder())
        return None
    parts = []
    while start + _LENGTH.size <= len(entry):
        end = start + _LENGTH.size + _LENGTH.unpack_from(entry, start)[0]
        parts.append(entry[start + _LENGTH.size : end])
        start = end
    return parts


def write(key: bytes, parts: Sequence[bytes]) -> None:
    """Store `parts` under `key`, if they fit. Warn once if the folder is unwritable."""
    body = b"".join(_LENGTH.pack(len(part)) + part for part in parts)
    if len(body) > MAX_BYTES // 4:
        log.info("%s B is too much for one entry of the cache", f"{len(body):,}")
        return
    path = folder()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        _opened(_private(path), MAX_BYTES)[key] = _FORMAT + digest([key, body]) + body
    except OSError as error:
        if path not in _warned:
            _warned.add(path)
            warnings.warn(
                f"cannot write the cache in {path}: {error.strerror or error}. Code will be "
                "compiled every time; NUMBA_EXT_CACHE_DIR chooses another folder.",
                stacklevel=1,
            )


def is_read_only() -> bool:
    return os.path.exists(folder()) and not os.access(folder(), os.W_OK)


def usage() -> tuple[int, int]:
    """The number of entries, and the bytes of all files. Raises OSError."""
    path = folder()
    if not path.exists():
        return 0, 0
    size = 0
    for directory, _, names in os.walk(path):
        for name in names:
            try:
                size += os.lstat(os.path.join(directory, name)).st_size
            except FileNotFoundError:
                continue  # Another process was writing or evicting it.
    return len(_opened(_private(path), None)), size


def clear() -> None:
    """Remove every entry. Raises OSError."""
    if folder().exists():
        _opened(_private(folder()), None).clear()
