"""What a piece of compiled code defines, and as much of each prototype as its format records."""

import contextlib
import ctypes
import functools
import re
import struct
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from cuda.core import Program, ProgramOptions

from numba_ext.linking import _link
from numba_ext.linking._elf import Section, string_at
from numba_ext.linking._formats import COMMENT_OR_STRING
from numba_ext.linking._pieces import Piece
from numba_ext.linking._target import Arch, Target, supported_capabilities

Binding = Literal["global", "weak", "local", "undefined"]


@dataclass(frozen=True)
class Slot:
    """A parameter or result as the machine passes it. None means that it is not recorded."""

    size: int | None
    is_struct: bool = False
    is_float: bool | None = None
    alignment: int | None = None

    def __str__(self) -> str:
        if self.is_struct:
            aligned = f" aligned to {self.alignment}" if self.alignment else ""
            return f"struct of {self.size} B{aligned}" if self.size else "struct"
        assert self.size
        if self.is_float is None:
            return f"{8 * self.size} bits"
        integer = "int64 or pointer" if self.size == 8 else "int32 or smaller"
        return f"float{8 * self.size}" if self.is_float else integer


@dataclass(frozen=True)
class Prototype:
    returns: Slot | None
    parameters: tuple[Slot, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.parameters))}) -> {self.returns or 'void'}"


@dataclass(frozen=True)
class Symbol:
    name: str
    role: Literal["function", "kernel", "variable"]
    binding: Binding
    prototype: Prototype | None = None
    body: object = None
    """Of a weak symbol. Equal bodies mean that either definition will do."""


Symbols = dict[str, Symbol]

INDIRECT_CALL = "<indirect call>"
"""Listed among PTX's symbols if it has one. LTO makes one of a call with the wrong prototype."""
AS_PROBED = Prototype(None, ())
"""How `probe` shows a function that its pieces neither define nor call."""

_QUICKLY_READ_BYTES = 64 << 10
_known: "weakref.WeakKeyDictionary[Piece, Symbols]" = weakref.WeakKeyDictionary()


def symbols_of(piece: Piece) -> Symbols:
    """Every symbol. For LTO-IR this generates code for all of it, and can raise LinkerFailure."""
    if piece not in _known:
        if piece.form == "cubin":
            _known[piece] = {each.name: each for each in _cubin_symbols(piece)}
        elif piece.form == "ptx":
            _known[piece] = _ptx_symbols(piece.data.decode("latin-1"), is_unoptimised=False)
        else:
            _known[piece] = _lower([piece], _link.KEEP_UNUSED)
    return _known[piece]


def probe(pieces: Sequence[Piece], functions: set[str]) -> Symbols:
    """These functions, what they call, and all variables, from pieces of LTO-IR linked together."""
    arch = _earliest_arch(pieces)

    def keeping(names: set[str]) -> Symbols:
        keeper = Piece.of("<probe>", "ltoir", arch, ltoir_that_keeps(tuple(sorted(names)), arch))
        return _lower([*pieces, keeper])

    # To keep a variable as a function fails, and makes LLVM print a line. Finding the variables
    # first means reading everything twice, so large input takes that chance.
    if sum(len(piece.data) for piece in pieces) > _QUICKLY_READ_BYTES:
        with contextlib.suppress(_link.LinkerFailure):
            return keeping(functions)
    return keeping(functions - {x.name for x in _lower(pieces).values() if x.role == "variable"})


def _earliest_arch(pieces: Sequence[Piece]) -> str:
    """The code generator for earlier GPUs tells integers from floats."""
    return str(max(Arch(supported_capabilities()[0]), *(piece.arch for piece in pieces)))


def _lower(pieces: Sequence[Piece], *flags: str) -> Symbols:
    target = Target(_earliest_arch(pieces))
    ptx, _ = _link.run_linker(pieces, target, "ptx", _link.UNOPTIMISED, *flags)
    return _ptx_symbols(ptx.decode("latin-1"), is_unoptimised=True)


@functools.lru_cache(64)
def ltoir_that_keeps(functions: tuple[str, ...], arch: str) -> bytes:
    """LTO-IR that refers to functions whatever their types are."""
    from numba_ext._numba.frontend import module_that_keeps

    options = ProgramOptions(arch=arch, link_time_optimization=True)
    return bytes(Program(module_that_keeps(functions), "nvvm", options).compile("ltoir").code)


_FUNCTION = re.compile(
    r"(?:\.(?P<linkage>visible|weak|extern)\s+)?\.(?P<role>func|entry)\b\s*"
    r"(?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?(?:\((?P<returns>[^()]*)\)\s*)?"
    r"(?P<name>[\w$%]+)\s*(?:\((?P<parameters>[^()]*)\))?[^{;()]*(?P<end>[{;])"
)
_VARIABLE = re.compile(
    r"\.(?P<linkage>visible|weak|extern)\s+\.(?:global|const|shared)\b"
    r"(?:\s*(?:\.attribute\([^)]*\)|\.align\s+\d+|\.\w+))*\s+(?P<name>[\w$%]+)[^;]*"
)
_PRIVATE_VARIABLE = re.compile(
    r"^\.(?:global|const|shared)\b(?:\s*(?:\.align\s+\d+|\.\w+))*\s+(?P<name>[\w$%]+)[^;]*", re.M
)
_NUMBERED_BY_POSITION = re.compile(r"\$L__\w+?\d+|__local_depot\d+|prototype_\d+|\.loc\s.*")
_BINDINGS: dict[str | None, Binding] = {
    "visible": "global",
    "weak": "weak",
    "extern": "undefined",
    None: "local",
}


def _ptx_symbols(ptx: str, is_unoptimised: bool) -> Symbols:
    ptx = COMMENT_OR_STRING.sub(" ", ptx)
    # Optimised code may load an integer as a float, and newer code generators load only bits.
    shows_types = is_unoptimised and bool(re.search(r"(ld|st)\.param\.[uf](32|64)", ptx))
    symbols = {
        found["name"]: Symbol(found["name"], "variable", _BINDINGS[found["linkage"]], body=found[0])
        for found in _VARIABLE.finditer(ptx)
    }
    bodies = {}
    heads = list(_FUNCTION.finditer(ptx))
    for head, end in zip(heads, [*(each.start() for each in heads[1:]), len(ptx)], strict=False):
        name, binding = head["name"], _BINDINGS[head["linkage"]]
        if head["end"] == ";":
            symbols.setdefault(
                name, Symbol(name, "function", "undefined", _ptx_prototype(head, ""))
            )
        elif head["role"] == "entry":
            symbols[name] = Symbol(name, "kernel", binding)
        else:
            body = ptx[head.end() : end].rpartition("\n}")[0]
            prototype = _ptx_prototype(head, body if shows_types else "")
            symbols[name] = Symbol(name, "function", binding, prototype)
            bodies[name] = body
            if ".callprototype" in body:
                symbols[INDIRECT_CALL] = Symbol(INDIRECT_CALL, "function", "local")
    private = {x: body for x, body in bodies.items() if symbols[x].binding == "local"}
    private |= {found["name"]: found[0] for found in _PRIVATE_VARIABLE.finditer(ptx)}
    for name, body in bodies.items():
        if symbols[name].binding == "weak":
            symbols[name] = replace(symbols[name], body=_fingerprint(body, private))
    return symbols


def _fingerprint(body: str, private: dict[str, str]) -> int:
    """Of a function's text, and of the static functions and data that it reaches."""
    texts, seen = [body], set[str]()
    for text in texts:
        reached = sorted(private.keys() & set(re.findall(r"[\w$]+", text)) - seen)
        seen.update(reached)
        texts += (private[name] for name in reached)
    return hash(_NUMBERED_BY_POSITION.sub("", "".join(texts)))


def _ptx_prototype(head: re.Match[str], body: str) -> Prototype | None:
    returns, parameters = (
        [_ptx_slot(each, body) for each in (head[part] or "").split(",") if each.strip()]
        for part in ("returns", "parameters")
    )
    if None in returns + parameters or len(returns) > 1:
        return None
    return Prototype(returns[0] if returns else None, tuple(filter(None, parameters)))


def _ptx_slot(declaration: str, body: str) -> Slot | None:
    found = re.search(r"\.([busf])(\d+)\s+([\w$%]+)\s*(?:\[(\d+)\])?\s*$", declaration)
    if found is None:
        return None
    letter, bits, name, count = found.groups()
    if count:
        alignment = re.search(r"\.align\s+(\d+)", declaration)
        size = int(count) * int(bits) // 8
        return Slot(size, is_struct=True, alignment=int(alignment[1]) if alignment else None)
    slot = Slot(max(4, int(bits) // 8), is_float=True if letter == "f" else None)
    used = re.search(rf"(?:ld|st)\.param\.([busf])\d+\s[^;\[]*\[{re.escape(name)}\b", body)
    return replace(slot, is_float=used[1] == "f") if used else slot


_SYMBOL, _PROTOTYPE_ENTRY = struct.Struct("<IBBHQQ"), struct.Struct("<II")
_ELF_BINDINGS: dict[int, Binding] = {1: "global", 2: "weak"}
_FUNCTION_TYPE, _VARIABLE_TYPES, _KERNEL_FLAG = 2, (1, 13), 0x10


def _cubin_symbols(piece: Piece) -> Iterator[Symbol]:
    numbered = piece.elf.sections
    sections = {section.name: section for section in numbered}
    if ".symtab" not in sections:
        return

    def entries(name: str, layout: struct.Struct) -> Iterator[Any]:
        data = sections[name].data if name in sections else memoryview(b"")
        return layout.iter_unpack(data[: len(data) - len(data) % layout.size])

    strings = bytes(numbered[sections[".symtab"].link].data)
    prototypes = dict(entries(".nv.prototype", _PROTOTYPE_ENTRY))
    for index, (at, info, flags, home, start, size) in enumerate(entries(".symtab", _SYMBOL)):
        name, binding = string_at(strings, at), _ELF_BINDINGS.get(info >> 4, "local")
        if not home and binding == "weak":
            continue
        binding = binding if home else "undefined"
        if info & 0xF == _FUNCTION_TYPE:
            text = string_at(strings, prototypes[index]) if index in prototypes else ""
            body = _machine_code(sections, name) if binding == "weak" else None
            role: Any = "kernel" if flags & _KERNEL_FLAG else "function"
            yield Symbol(name, role, binding, _cubin_prototype(text), body)
        elif info & 0xF in _VARIABLE_TYPES and binding != "local":
            is_compared = binding == "weak" and home < len(numbered)
            value = bytes(numbered[home].data[start : start + size]) if is_compared else b""
            yield Symbol(name, "variable", binding, body=(size, value))


def _machine_code(sections: dict[str, Section], name: str) -> object:
    """Code that refers to other symbols equals no other, since those may differ."""
    code = sections.get(f".text.{name}")
    refers = any(f"{x}.{name}" in sections for x in (".rel.text", ".rela.text", ".nv.constant2"))
    return object() if refers or code is None else bytes(code.data)


@functools.lru_cache(1024)
def _cubin_prototype(text: str) -> Prototype | None:
    """Such as "#vib8": no result, then 32 bits and a struct of 8 bytes."""
    if not re.fullmatch(r"#(v|[ilfd]|b\d+)([ilfd]|b\d+)*", text):
        return None
    slots = [
        Slot(int(code[1:]), is_struct=True) if code[0] == "b" else Slot(8 if code in "ld" else 4)
        for code in re.findall(r"b\d+|[ilfd]", text)
    ]
    return Prototype(None if text[1] == "v" else slots.pop(0), tuple(slots))


@functools.cache
def _demangler() -> Any:
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype, function.argtypes = ctypes.c_void_p, [ctypes.c_char_p, *[ctypes.c_void_p] * 3]
    return function


def demangle(name: str) -> str:
    """The C++ form of a symbol, or else the symbol."""
    with contextlib.suppress(OSError):
        if name.startswith("_Z") and (text := _demangler()(name.encode(), None, None, None)):
            name = ctypes.string_at(text).decode(errors="replace")
            ctypes.CDLL(None).free(ctypes.c_void_p(text))
    return name


def without_template_arguments(text: str) -> str:
    while (shorter := re.sub(r"<[^<>]*>", "", text)) != text:
        text = shorter
    return text


def base_name(name: str) -> str:
    """Of a symbol or a C++ name: no namespace, template arguments or parameters."""
    words = re.findall(
        r"[\w$]+", without_template_arguments(demangle(name).replace("<<", "*")).partition("(")[0]
    )
    return words[-1] if words else name
