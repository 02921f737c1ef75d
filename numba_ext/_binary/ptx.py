"""`Ptx`: one module of PTX, its top-level statements, and the edits that we make to it."""

import collections
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from numba_ext._binary.source_text import without_comments

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = r"//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)"
_VERSION = r"\.version\s+(\d+)\.(\d+)"
_TARGET = r"\.target\s+(?:sm|compute)(_\d+[af]?)"
_OPENING = r"\.version\s+\d+\.\d+|\.target\s+\w+(?:\s*,\s*\w+)*|\.address_size\s+\d+"
_HEADER = re.compile(rf'{_OPENING}|\.file\s+(?P<number>\d+)\s+"(?P<path>[^"\n]*)"(?:\s*,\s*\w+)*')
_FILE_NUMBER = re.compile(r"(\.loc\s+|\binlined_at\s+)(\d+)")
_PUNCTUATION, _BRACE = re.compile(r'"[^"\n]*"|[{};=]'), re.compile(r'"[^"\n]*"|[{}]')
_LINKAGE = r"(?:\.(?P<linkage>visible|weak|common|extern)\s+)?"
_ATTRIBUTE = r"\.attribute\s*\((?:[^()]|\([^()]*\))*\)"
_FUNCTION = re.compile(
    rf"{_LINKAGE}\.(?P<directive>func|entry)\b\s*(?:{_ATTRIBUTE}\s*)?"
    rf"(?:\((?P<results>[^()]*)\)\s*)?(?P<name>{_NAME})\s*(?:\((?P<parameters>[^()]*)\))?"
)
_VARIABLE = re.compile(
    rf"{_LINKAGE}\.(?P<directive>global|const|shared)\b"
    rf"(?:\s*(?:{_ATTRIBUTE}|\.align\s+\d+|\.\w+))+"
)
# What is skipped: a string, an instruction that has no modifier, and an initialiser's operator.
_TOKEN = re.compile(
    r'"[^"\n]*"|(?:[;{}:]|@!?%?\w+|^)\s*(?:bra|brkpt|call|exit|ret|trap)\b(?!,)|\bgeneric\('
    rf"|(?<![\w$.%:])({_NAME})(?![\w$.])",
    re.MULTILINE,
)
_MAY_FUSE = r"(?<![\w.])(mul|add|sub)((?:\.ftz)?(?:\.sat)?\.(?:b?f16|f32|f64)(?:x2)?\s)"
_OWN_VARIABLE = r"(?m)^(?:\.weak )?\.(?:global|const) [^\n=]*?\b(_Z\w+)[^\n]*;\n"


class Statement(NamedTuple):
    kind: Literal["function", "prototype", "variable", "strings", "other"]
    text: str
    names: tuple[str, ...] = ()
    """The names that it declares."""
    linkage: str | None = None
    directive: str | None = None
    """For a function, "func" or "entry"; for a variable, its state space."""

    def renamed(self, names: Mapping[str, str]) -> "Statement":
        text = _TOKEN.sub(lambda found: names.get(found[1], found[0]), self.text)
        return self._replace(names=tuple(names.get(x, x) for x in self.names), text=text)

    def renumbered(self, files: Mapping[str, int]) -> "Statement":
        """Return it with its line information referring to files by their new numbers."""
        text = _FILE_NUMBER.sub(lambda found: f"{found[1]}{files[found[2]]}", self.text)
        return self._replace(text=text)

    def declarations(self, part: Literal["results", "parameters"]) -> list[str]:
        """Return the declaration of each result or parameter of a function."""
        head = _FUNCTION.search(self.text)
        assert head
        return [each for each in (head[part] or "").split(",") if each.strip()]

    @property
    def body(self) -> str:
        return self.text.partition("{")[2]

    @property
    def is_entry(self) -> bool:
        return self.directive == "entry"

    @property
    def is_external(self) -> bool:
        """Whether it refers to another module. An external shared array is dynamic memory."""
        return self.linkage == "extern" and self.directive != "shared"


class Ptx:
    """The text of one module of PTX.

    It is parsed only as far as it is asked about. An edit returns a new module.
    """

    def __init__(self, text: str) -> None:
        self.text = text

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ptx":
        # A path in the line information can be any bytes, and must come back as it was.
        return cls(data.decode(errors="surrogateescape"))

    def __bytes__(self) -> bytes:
        return self.text.encode(errors="surrogateescape")

    @property
    def version(self) -> tuple[int, int] | None:
        found = self._first(_VERSION)
        return (int(found[1]), int(found[2])) if found else None

    @property
    def target(self) -> str | None:
        """Its architecture, such as "sm_90a"."""
        found = self._first(_TARGET)
        return f"sm{found[1]}" if found else None

    @property
    def files(self) -> dict[str, str]:
        """The paths of its line information, by number."""
        return {x["number"]: x["path"] for x in _HEADER.finditer(self._code) if x["number"]}

    @functools.cached_property
    def statements(self) -> list[Statement]:
        """Its top-level statements, less its header, its files and the tables of a debug build."""
        return list(filter(None, map(_classified, _split(_HEADER.sub("", self._code)))))

    def _first(self, directive: str) -> re.Match[str] | None:
        """Find a directive outside comments. Unlike `_code`, this reads no further than that."""
        matches = re.finditer(f"{_COMMENT}|{directive}", self.text)
        return next((found for found in matches if found[1]), None)

    @functools.cached_property
    def _code(self) -> str:
        return without_comments(self.text)

    def unfused(self) -> "Ptx":
        """Return it with explicit rounding on each multiply, add and subtract, so that none fuse.

        This is fma=False for an assembler that takes no options.
        """
        return Ptx(re.sub(_MAY_FUSE, r"\1.rn\2", self.text))

    def with_register_limit(self, entry: str, registers: int) -> "Ptx":
        """Limit one kernel's registers, unless its launch bounds do."""
        head = rf"(\.entry\s+{re.escape(entry)}\s*\([^()]*\))(?![^{{]*\.maxntid)"
        return Ptx(re.sub(head, rf"\1\n.maxnreg {registers}", self.text))

    def without_opening(self) -> "Ptx":
        """Drop the lines that give its version, target and address size, as NVVM writes them."""
        return Ptx(re.sub(rf"(?m)^(?:{_OPENING})", "", self.text, count=3))

    def without_unused_variables(self) -> "Ptx":
        """Drop the C++ variables that nothing here uses, and that no other module can need."""
        uses = collections.Counter(re.findall(r"\b_Z\w+", self.text))
        return Ptx(re.sub(_OWN_VARIABLE, lambda x: x[0] if uses[x[1]] > 1 else "", self.text))

    def with_private(self, variables: Iterable[str]) -> "Ptx":
        """Make all weak functions, and these weak variables, private to the module."""
        text = re.sub(r"(?m)^\.weak\s+(?=\.func)", "", self.text)
        for name in variables:
            text = re.sub(rf"(?m)^\.weak\s+(?=.*\s{re.escape(name)}\b)", "", text)
        return Ptx(text)


def _split(text: str) -> Iterator[str]:
    """Yield each top-level statement, without blank lines or spaces at the ends of lines."""
    start, position, depth, has_initialiser = 0, 0, 0, False
    while found := (_BRACE if depth else _PUNCTUATION).search(text, position):
        mark, position = found[0], found.end()
        depth += {"{": 1, "}": -1}.get(mark, 0)
        has_initialiser |= mark == "="
        if not depth and (mark == ";" or (mark == "}" and not has_initialiser)):
            lines = map(str.rstrip, text[start:position].lstrip().split("\n"))
            yield "\n".join(filter(None, lines))
            start, has_initialiser = position, False


def _classified(text: str) -> Statement | None:
    head = text.partition("{")[0]
    if found := _FUNCTION.search(head):
        kind: Literal["function", "prototype"] = "function" if text.endswith("}") else "prototype"
        return Statement(kind, text, (found["name"],), found["linkage"], found["directive"])
    if found := _VARIABLE.search(head):
        declarators = text[found.end() :]
        while (shorter := re.sub(r"\{[^{}]*\}", "", declarators)) != declarators:
            declarators = shorter
        names = tuple(re.findall(rf"(?:^|,)\s*({_NAME})", declarators))
        return Statement("variable", text, names, found["linkage"], found["directive"])
    if re.match(r"\.section\s+\.debug_str\b", text):
        return Statement("strings", text, tuple(re.findall(rf"({_NAME}):", text)))
    return None if text.startswith(".section") else Statement("other", text)
