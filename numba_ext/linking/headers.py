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
from numba_ext._binary.source_text import decode, warn_of_ambiguity
from numba_ext._errors import LinkError
from numba_ext._toolchain.store import Uncacheable

# Nothing here tells comments or strings from code, so no mistake about them can hide a header.
_GAP = r"(?:[^!-~\n]|(?>/\*(?s:.*?)\*/))*+"
_WORD = re.compile(r"(?:include(?:_next)?|embed)\b")
_NAME = re.compile(rf'{_GAP}(?:\({_GAP})?(?:"([^"\n]+)"|<([^>\n]+)>)')
_DIRECTIVE = re.compile(r"(?:^|\*/)[^!-~]*(?:#|%:|\?\?=)[^!-~]*$|\*/[^!-~]*$")
_QUESTION = re.compile(r"(?:(defined|ifn?def|//|/\*)[ \t(]*)?__has_$")
_UNKNOWABLE = ("??/\n", "__DATE__", "__TIME__", "__TIMESTAMP__")


class Header(NamedTuple):
    spelling: str
    """Its name as the #include line has it."""
    path: str
    text: bytes


class _Include(NamedTuple):
    spelling: str
    is_quoted: bool


class _Scan(NamedTuple):
    includes: tuple[_Include, ...]
    doubt: str | None
    """Why the text may depend on something else, if it may."""


@functools.lru_cache(256)
def _scan(text: bytes) -> _Scan:
    """Return every header that a text may include or ask about, and perhaps more."""
    code = text.replace(b"\\\n", b"").decode(errors="replace")
    includes = []
    doubt = next((f"it uses {word.strip()}" for word in _UNKNOWABLE if word in code), None)
    for word in _WORD.finditer(code):
        if word[0] != "embed" and (name := _NAME.match(code, word.end())):
            includes.append(_Include(name[1] or name[2], bool(name[1])))
            continue
        before = code[code.rfind("\n", 0, word.start()) + 1 : word.start()]
        question = _QUESTION.search(before)
        if not question[1] if question else _DIRECTIVE.search(before):
            line = before + code[word.start() :].partition("\n")[0]
            doubt = doubt or f"the file that `{line.strip()}` reads is not known"
    return _Scan(tuple(includes), doubt)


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
        includes, doubt = _scan(text)
        is_complete &= b"__has_include" not in text and not doubt
        for spelling, quoted in includes:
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

    They are read as they are on disk, and the toolkit's are left out. Raises Uncacheable on any
    doubt, as when a macro names a header.
    """
    seen = {header.path for header in held}
    waiting = [(text, beside), *((x.text, os.path.dirname(x.path)) for x in held)]
    found: list[bytes | str] = []
    for text, beside in waiting:
        includes, doubt = _scan(text)
        if doubt:
            raise Uncacheable(doubt)
        for spelling, is_quoted in includes:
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
