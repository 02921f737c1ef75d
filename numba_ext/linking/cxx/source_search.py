"""Reading C++ as text, for what the compiler cannot be asked: where a name is declared."""

import difflib
import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from numba_ext._binary.demangling import base_name
from numba_ext._binary.source_text import COMMENT_OR_STRING
from numba_ext.linking.content import Content

_SCOPE_TOKEN = re.compile(r"\bnamespace\s+([\w:]+)\s*\{|[{}]")

NEXT_DEFINITION = "\n" + " " * len("  defined: ")
"""What goes between two definitions in a message, so that they line up."""


class _Declaration(NamedTuple):
    file: str
    code: str
    position: int
    wording: str


def _texts(content: Content, word: str = "") -> Iterator[tuple[str, str]]:
    """Yield the name and code of the source and of each of its headers, if it contains `word`.

    The code has no comments or strings, and every line is in its place.
    """
    headers = ((header.path, header.text) for header in content.settings.headers)
    for file, text in ((content.name, content.data), *headers):
        if word.encode() in text:
            yield file, _code_of(text)


@functools.lru_cache(32)
def _code_of(text: bytes) -> str:
    return COMMENT_OR_STRING.sub(lambda found: "\n" * found[0].count("\n") or " ", text.decode())


def _declarations(content: Content, name: str) -> Iterator[_Declaration]:
    """Yield whatever seems to declare `name`."""
    pattern = re.compile(rf"(?<![\w$]){re.escape(base_name(name))}(?![\w$])")
    for file, text in _texts(content, base_name(name)):
        for found in pattern.finditer(text):
            before = re.split(
                r"[;{}]|^\s*#.*", text[max(0, found.start() - 300) : found.start()], flags=re.M
            )[-1]
            if (
                re.search(r"__(device|global|constant)__", before)
                and "=" not in before.rpartition("__")[2]
            ):
                after = re.split(r"[;{]", text[found.start() :][:300])[0]
                yield _Declaration(file, text, found.start(), " ".join((before + after).split()))


def definitions(content: Content, name: str) -> str:
    found = [
        f"{os.path.basename(file)}({text.count(chr(10), 0, position) + 1}): {wording}"
        for file, text, position, wording in _declarations(content, name)
    ]
    return NEXT_DEFINITION.join(found[:8]) or "by a macro, or in a header of the toolkit"


def is_kernel(content: Content, name: str) -> bool:
    """Whether the source declares `name`, and only as __global__.

    NVRTC lets a template call a kernel as if it were a function.
    """
    return {"__global__" in found.wording for found in _declarations(content, name)} == {True}


def qualified(content: Content, name: str) -> str:
    """Return `name` with the namespaces that its first declaration is in."""
    for _, text, position, _ in _declarations(content, name):
        scopes: list[str] = []
        for token in _SCOPE_TOKEN.finditer(text, 0, position):
            scopes[:] = scopes[:-1] if token[0] == "}" else [*scopes, token[1] or ""]
        return "::".join([*filter(None, scopes), name])
    return name


def hints(content: Content, name: str) -> list[str]:
    """Return "Did you mean" lines for a name that C++ does not know."""
    if (whole := qualified(content, base_name(name))) != base_name(name):
        return [f"Did you mean '{whole}'?"]
    called = {x for _, text in _texts(content) for x in re.findall(r"\b(\w+)\s*\(", text)}
    similar = difflib.get_close_matches(base_name(name), called)
    return [f"Did you mean '{each}'?" for each in similar if each != name]
