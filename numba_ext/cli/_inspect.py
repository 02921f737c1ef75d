"""`numba-ext inspect FILE`: what a file of device code holds."""

from collections.abc import Iterator

from numba_ext._binary.demangling import demangle
from numba_ext._binary.linker import LinkerFailure
from numba_ext._binary.pieces import Piece, printable
from numba_ext._binary.symbol_tables import symbols_of
from numba_ext._binary.symbols import Symbol
from numba_ext._errors import LinkError
from numba_ext._toolchain.dumps import Dump
from numba_ext._toolchain.targets import DEFAULT_ARCH, Target
from numba_ext.linking import crash_guard, diagnosis
from numba_ext.linking.content import Content
from numba_ext.linking.cxx import units

# Every cubin has these, for the linker's own use.
_INTERNAL = (".nv.", "__UFT", "__UDT", "__cuda_", "$")


def _show(label: str, text: object) -> None:
    print(f"{label:14} {printable(str(text))}")


def _symbols(module: list[Piece]) -> Iterator[Symbol]:
    """Yield a module's symbols from the form that tells most: LTO-IR has parameters' types."""
    failure = None
    for piece in sorted(module, key=lambda each: (not each.is_lto, each.arch)):
        try:
            if piece.is_lto:
                crash_guard.require_readable(piece, str(piece.arch))
            found = symbols_of(piece).values()
        except (LinkerFailure, LinkError):
            failure = failure or diagnosis.unreadable(piece)
        else:
            return (x for x in found if x.binding != "local" and not x.name.startswith(_INTERNAL))
    raise failure or LinkError("it holds no code")


def _line(symbol: Symbol) -> str:
    readable = demangle(symbol.name)
    line = f"{symbol.name}{symbol.prototype or ''}"
    return line if readable == symbol.name else f"{line}  [{readable}]"


def run(file: str) -> int:
    content = Content.from_file(file)
    compiled = content.compiled
    _show("file", f"{content.name}, {len(content.data):,} B")
    _show("kind", content.kind)
    modules = compiled.modules + compiled.whole_programs
    if content.kind == "c++":
        _show("architectures", f"any; the symbols are those for {DEFAULT_ARCH}")
        dump = Dump(content.name, DEFAULT_ARCH)
        modules = [[units.unit_for(content, (), Target(DEFAULT_ARCH), dump).piece]]
    else:
        pieces = sorted(compiled.pieces, key=lambda piece: piece.arch)
        forms = {str(x.arch): {y.form for y in pieces if y.arch == x.arch} for x in pieces}
        held = (f"{arch} ({', '.join(sorted(each))})" for arch, each in forms.items())
        _show("architectures", ", ".join(held) or "none: it holds no device code")
        toolkits = {piece.toolkit for piece in pieces if piece.toolkit}
        shown = sorted({each for each in toolkits if not each.or_later} or toolkits)
        _show("toolkit", ", ".join(map(str, shown)) or "not recorded")
        if compiled.whole_programs or not all(piece.is_relocatable for piece in pieces):
            _show("warning", diagnosis.not_relocatable("this code"))
    symbols = [symbol for module in modules for symbol in _symbols(module)]
    defined = {symbol.name for symbol in symbols if symbol.is_defined}
    lines = {
        (symbol.role if symbol.name in defined else "needs", _line(symbol))
        for symbol in symbols
        if symbol.is_defined or symbol.name not in defined
    }
    for role, line in sorted(lines):
        _show(role, line)
    return 0
