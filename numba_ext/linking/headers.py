"""Finding and reading the headers that a source includes. Its own are part of what a library is."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from numba_ext._binary import formats
from numba_ext._binary.source_text import decode, warn_of_ambiguity, without_comments
from numba_ext._errors import LinkError
from numba_ext._toolchain.store import Uncacheable

_INCLUDE = re.compile(
    r"(?:^[ \t]*(?:#|%:)[ \t]*include(?:_next)?|__has_include(?:_next)?[ \t]*\()[ \t]*"
    r'(?:"([^"\n]+)"|<([^>\n]+)>|(\S+))',
    re.MULTILINE,
)


class Header(NamedTuple):
    spelling: str
    """Its name as the #include line has it."""
    path: str
    text: bytes


class _Include(NamedTuple):
    spelling: str
    is_quoted: bool
    is_macro: bool


@functools.lru_cache(256)
def _includes(text: bytes) -> tuple[_Include, ...]:
    """Return the headers that a text includes or asks about, whichever way its conditions go."""
    joined = text.replace(b"\\\n", b"")
    if b"include" not in joined:
        return ()
    code = without_comments(joined.decode())
    return tuple(_Include(a or b or c, bool(a), bool(c)) for a, b, c in _INCLUDE.findall(code))


class Reached(NamedTuple):
    headers: tuple[Header, ...]
    is_complete: bool
    """Whether these are surely all the headers that the source reaches in the directories."""
    ambiguous: tuple[str, ...]
    """The paths of the headers whose encoding is ambiguous."""


def read_headers(text: bytes, directories: Sequence[str]) -> Reached:
    """Read the headers that `text` reaches in `directories`."""
    found: dict[str, Header] = {}
    ambiguous = []
    is_complete = True
    waiting: list[tuple[bytes, tuple[str, ...]]] = [(text, ())] if directories else []
    while waiting:
        text, beside = waiting.pop()
        is_complete &= b"__has_include" not in text
        for spelling, quoted, is_macro in _includes(text):
            is_complete &= not is_macro
            places = (
                os.path.join(x, spelling) for x in (*(beside if quoted else ()), *directories)
            )
            path = next(filter(os.path.isfile, places), None)
            if path is None or (plain := os.path.normpath(path)) in found:
                continue
            if not os.path.isfile(plain) or not os.path.samefile(path, plain):
                # ".." leads out of a symbolic link, so a copy would not be found there.
                is_complete = False
                continue
            decoded = decode(formats.read_file(path))
            found[plain] = Header(spelling, plain, decoded.text.encode())
            ambiguous += [plain] * decoded.is_ambiguous
            waiting.append((found[plain].text, (os.path.dirname(plain),)))
    return Reached(tuple(found.values()), is_complete, tuple(ambiguous))


def outside_headers(
    text: bytes, beside: str, held: Sequence[Header], directories: Sequence[str]
) -> list[bytes | str]:
    """Return the spelling and bytes of each header not in `held` that NVRTC might read for `text`.

    They are read as they are on disk, and the toolkit's are left out. Raises Uncacheable if a macro
    names a header.
    """
    seen = {header.path for header in held}
    waiting = [(text, beside), *((x.text, os.path.dirname(x.path)) for x in held)]
    found: list[bytes | str] = []
    for text, beside in waiting:
        for spelling, is_quoted, is_macro in _includes(text):
            if is_macro:
                raise Uncacheable(f"a macro, {spelling}, names a header")
            is_beside = is_quoted or os.path.isabs(spelling)
            for directory in (beside, *directories) if is_beside else directories:
                path = os.path.join(directory, spelling)
                if not os.path.isfile(path) or _place(path) in seen:
                    continue
                seen.add(_place(path))
                data = formats.read_file(path)
                found += [spelling, data]
                decoded = decode(data)
                if decoded.is_ambiguous:
                    warn_of_ambiguity(path)
                waiting.append((decoded.text.encode(), os.path.dirname(path)))
    return found


def _place(path: str) -> str:
    """Return a path that is the same for every spelling of one file in one folder."""
    plain = os.path.abspath(path)
    is_same = os.path.isfile(plain) and os.path.samefile(path, plain)
    return plain if is_same else os.path.realpath(path)


def _is_on_disk(header: Header) -> bool:
    try:
        return formats.read_file(header.path) == header.text
    except LinkError:
        return False


def line_marker(path: str) -> bytes:
    """Return a #line directive that makes messages and debug information name `path`."""
    escaped = re.sub(rb'["\\?\0-\x1f]', lambda x: b"\\%03o" % ord(x[0]), os.fsencode(path))
    return b'#line 1 "%s"\n' % escaped.decode(errors="replace").encode()


@contextlib.contextmanager
def copies_if_needed(headers: Sequence[Header], directories: Sequence[str]) -> Iterator[str]:
    """Yield a folder that mirrors the headers as they were read, or "" if the disk still has them.

    NVRTC reads headers from disk, where they may have changed, gone, or be in another encoding.
    """
    if all(map(_is_on_disk, headers)):
        yield ""
        return
    with tempfile.TemporaryDirectory(prefix="numba-ext-") as root:
        for directory in directories:
            Path(root + os.path.abspath(directory)).mkdir(parents=True, exist_ok=True)
        for header in headers:
            copy = Path(root + os.path.abspath(header.path))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(line_marker(header.path) + header.text)
        yield root
