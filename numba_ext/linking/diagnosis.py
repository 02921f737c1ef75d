"""Saying which input a link failed on, why, and what to do."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence

from cuda.bindings import nvjitlink

from numba_ext._binary import formats
from numba_ext._binary.demangling import base_name, demangle
from numba_ext._binary.linker import LinkerFailure
from numba_ext._binary.pieces import Piece
from numba_ext._binary.symbol_tables import symbols_of
from numba_ext._errors import LinkError, past_limit
from numba_ext._toolchain.targets import Arch

_FORM_NAMES = {"ltoir": "LTO-IR", "ptx": "PTX", "cubin": "a cubin"}
_LIMITS = r"uses too much|max regcount|Insufficient registers|Register allocation failed"
_REMEDIES = {
    "too much shared data": "Use dynamic shared memory, which is allowed more.",
    "max regcount": (
        "Raise max_registers, allow fewer threads a block, or link that function as LTO-IR. "
        "nx.jit also fits source, PTX and block math to the block."
    ),
    r"[Ss]yntax error|Parsing error": "That PTX is cut short or damaged; copy it again.",
}
_MISSING = r"(?:Unresolved extern \w+|Undefined reference to) '([^']+)'"


def wrong_architecture(name: str, pieces: Iterable[Piece], target: Arch) -> LinkError:
    held = dict.fromkeys(f"{_FORM_NAMES[piece.form]} for {piece.arch}" for piece in pieces)
    return LinkError(
        f"{name} has no code for {target}: it holds {', '.join(held)}. Rebuild it with "
        f"nvcc -rdc=true -arch={target}, or as LTO-IR or PTX for that or an earlier architecture."
    )


def not_relocatable(name: str) -> str:
    return f"{name} was built without -rdc=true, so nothing can call into it. Rebuild it with that."


def defined_twice(symbol: str, first: Piece, second: Piece) -> LinkError:
    return LinkError(
        f"{_quoted(symbol)} is defined twice: in {first.name} and in {second.name}. "
        "Link only one of them, or make one definition static."
    )


def require_single_definitions(pieces: Iterable[Piece]) -> None:
    """Raise LinkError if two pieces define the same global symbol.

    nvJitLink keeps one of two, and at most prints a line, unless both are LTO-IR.
    """
    owners: dict[str, Piece] = {}
    for piece in pieces:
        for name, symbol in symbols_of(piece).items():
            if symbol.binding == "global" and owners.setdefault(name, piece) is not piece:
                raise defined_twice(name, owners[name], piece)


def unreadable(piece: Piece) -> LinkError:
    return _too_new(piece) or formats.damaged(
        piece.name, "nvJitLink cannot read its LTO-IR, or is older than the toolkit that built it"
    )


def _too_new(piece: Piece) -> LinkError | None:
    toolkit, installed = piece.toolkit, nvjitlink.version()
    if toolkit is None or toolkit.version <= installed:
        return None
    return LinkError(
        f"{piece.name} comes from a newer toolkit ({toolkit}) than the installed nvJitLink "
        f"({installed[0]}.{installed[1]}). Upgrade nvJitLink (the nvidia-nvjitlink package), or "
        "rebuild it with an older toolkit."
    )


def explain(
    title: str, arch: str, log: str, pieces: Sequence[Piece], notes: Iterable[str] = ()
) -> LinkError:
    """Return the error for a failed link, with the cause that its log and inputs show.

    `notes` say why an input gave the link less than the user may think.
    """
    for piece in pieces:
        try:
            symbols_of(piece)
        except LinkerFailure:
            return unreadable(piece)
    require_single_definitions(pieces)
    inputs = ", ".join(dict.fromkeys(piece.name for piece in pieces)) or "none"
    if missing := dict.fromkeys(re.findall(_MISSING, log)):
        lines = [line for name in missing for line in _missing(title, name, inputs, pieces)]
        remedy = 'Define it as extern "C" __device__, in code built with -rdc=true, and link that.'
        return LinkError("\n".join([*lines, *(list(notes) or [remedy])]))
    if re.search("bad input|Unsupported .version|OUTDATED|newer", log):
        for piece in pieces:
            if error := _too_new(piece):
                return error
    remedies = [text for sign, text in _REMEDIES.items() if re.search(sign, log)]
    remedies += (
        f"{piece.name} is LTO-IR for {piece.arch}, and may use what {arch} lacks. "
        f"Rebuild it for {arch}, or compile for {piece.arch}."
        for piece in pieces
        if not piece.serves(Arch.parse(arch))
    )
    heading = f"{title} does not link for {arch} (inputs: {inputs}):"
    error = LinkError("\n".join([heading, log, *remedies]))
    return past_limit(error) if re.search(_LIMITS, log) else error


def _missing(title: str, name: str, inputs: str, pieces: Sequence[Piece]) -> Iterator[str]:
    users = (x.name for x in pieces if name in symbols_of(x) and not symbols_of(x)[name].is_defined)
    yield f"{next(users, title)} needs {_quoted(name)}, which no input defines (inputs: {inputs})."
    yield from _suggestions(name, pieces)


def _suggestions(name: str, pieces: Sequence[Piece]) -> Iterator[str]:
    defined = [
        (piece, symbol)
        for piece in pieces
        for symbol in symbols_of(piece).values()
        if symbol.is_defined and not symbol.name.startswith(("__nx_", "_ZN4__nx"))
    ]
    wanted = base_name(name)
    namesakes = [(piece, symbol) for piece, symbol in defined if base_name(symbol.name) == wanted]
    for piece, symbol in namesakes[:5]:
        found = f"{piece.name} has {_quoted(symbol.name)}"
        if symbol.binding == "local":
            yield f"{found}, but it is static or was built without -rdc=true."
        elif demangle(symbol.name) == demangle(name).replace("long long", "long"):
            yield f'{found}. int64_t is long to nvcc, and long long to NVRTC: make both extern "C".'
        else:
            yield f'{found}: use that name, or make both extern "C".'
    if not namesakes:
        by_base = {base_name(symbol.name): (piece, symbol) for piece, symbol in defined}
        for similar in difflib.get_close_matches(wanted, by_base):
            piece, symbol = by_base[similar]
            yield f"Did you mean {_quoted(symbol.name)}, in {piece.name}?"


def _quoted(symbol: str) -> str:
    readable = demangle(symbol)
    return f"'{symbol}'" if readable == symbol else f"'{symbol}' ({readable})"
