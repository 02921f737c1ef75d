"""Reading a PTX module as its top-level statements."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from numba_ext.linking._formats import COMMENT_OR_STRING

_NAME = r"[A-Za-z_$%][\w$]*"
_HEADER = re.compile(
    r"\.version\s+(\d+)\.(\d+)|\.target\s+\w+(?:\s*,\s*\w+)*|\.address_size\s+\d+"
    r'|\.file\s+(?P<number>\d+)\s+"(?P<path>[^"\n]*)"(?:\s*,\s*\w+)*'
)
_FILE_NUMBER = re.compile(r"(\.loc\s+|\binlined_at\s+)(\d+)")
_PUNCTUATION = re.compile(r'"[^"\n]*"|[{};=]')
_LINKAGE = re.compile(r"(?:\.(visible|weak|common|extern)\s+)?")
_ATTRIBUTE = r"\.attribute\s*\((?:[^()]|\([^()]*\))*\)"
_FUNCTION = re.compile(rf"\.(?:func|entry)\b\s*(?:{_ATTRIBUTE}\s*)?(?:\([^()]*\)\s*)?({_NAME})")
_VARIABLE = re.compile(rf"\.(global|const|shared)\b(?:\s*(?:{_ATTRIBUTE}|\.align\s+\d+|\.\w+))+")
# What is skipped: a string, an instruction that has no modifier, and an initialiser's operator.
_TOKEN = re.compile(
    r'"[^"\n]*"|(?:[;{}:]|@!?%?\w+|^)\s*(?:bra|brkpt|call|exit|ret|trap)\b(?!,)|\bgeneric\('
    rf"|(?<![\w$.%:])({_NAME})(?![\w$.])",
    re.MULTILINE,
)


class Statement(NamedTuple):
    kind: Literal["function", "prototype", "variable", "strings", "other"]
    linkage: str | None
    names: tuple[str, ...]
    """Those that it declares."""
    text: str

    def renamed(self, names: Mapping[str, str]) -> "Statement":
        text = _TOKEN.sub(lambda found: names.get(found[1], found[0]), self.text)
        return self._replace(names=tuple(names.get(x, x) for x in self.names), text=text)

    def renumbered(self, files: Mapping[str, int]) -> "Statement":
        text = _FILE_NUMBER.sub(lambda found: f"{found[1]}{files[found[2]]}", self.text)
        return self._replace(text=text)

    @property
    def is_entry(self) -> bool:
        return bool(re.match(r"(\.\w+\s+)?\.entry\b", self.text))

    @property
    def is_external(self) -> bool:
        """Every external shared array is the start of dynamic shared memory, not a reference."""
        return self.linkage == "extern" and not re.match(r"\.extern\s+\.shared", self.text)


class Module(NamedTuple):
    version: tuple[int, int]
    files: dict[str, str]
    """The paths of its line information, by number."""
    statements: list[Statement]

    @classmethod
    def parse(cls, ptx: str) -> "Module":
        text = COMMENT_OR_STRING.sub(lambda x: " " if x[0].startswith("/") else x[0], ptx)
        head = list(_HEADER.finditer(text))
        version = next((int(x[1]), int(x[2])) for x in head if x[1])
        files = {found["number"]: found["path"] for found in head if found["number"]}
        statements = filter(None, map(_classified, _split(_HEADER.sub("", text))))
        return cls(version, files, list(statements))


def _split(text: str) -> Iterator[str]:
    start, depth, has_initialiser = 0, 0, False
    for found in _PUNCTUATION.finditer(text):
        mark = found[0]
        depth += {"{": 1, "}": -1}.get(mark, 0)
        has_initialiser |= mark == "=" and not depth
        if not depth and (mark == ";" or (mark == "}" and not has_initialiser)):
            yield re.sub(r"\s*\n", "\n", text[start : found.end()].strip())
            start, has_initialiser = found.end(), False


def _classified(text: str) -> Statement | None:
    """None for the tables of a debug build, which cannot be joined."""
    start = _LINKAGE.match(text)
    assert start
    if function := _FUNCTION.match(text, start.end()):
        kind: Literal["function", "prototype"] = "function" if text.endswith("}") else "prototype"
        return Statement(kind, start[1], (function[1],), text)
    if variable := _VARIABLE.match(text, start.end()):
        declarators = text[variable.end() :]
        while (shorter := re.sub(r"\{[^{}]*\}", "", declarators)) != declarators:
            declarators = shorter
        names = re.findall(rf"(?:^|,)\s*({_NAME})", declarators)
        return Statement("variable", start[1], tuple(names), text)
    if re.match(r"\.section\s+\.debug_str\b", text):
        return Statement("strings", None, tuple(re.findall(rf"({_NAME}):", text)), text)
    return None if text.startswith(".section") else Statement("other", None, (), text)
