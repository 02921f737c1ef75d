"""Finding what a piece of compiled code defines and needs, whatever its form."""

import contextlib
import functools
import weakref
from collections.abc import Sequence

from cuda.core import Program, ProgramOptions

from numba_ext._binary import linker
from numba_ext._binary._cubin_symbols import cubin_symbols
from numba_ext._binary._ptx_symbols import ptx_symbols
from numba_ext._binary.pieces import Piece
from numba_ext._binary.ptx import Ptx
from numba_ext._binary.symbols import Prototype, Symbols
from numba_ext._toolchain.architectures import supported_capabilities
from numba_ext._toolchain.targets import Arch, Target

AS_PROBED = Prototype(None, ())
"""How `probe` shows a function that its pieces neither define nor call."""

_QUICKLY_READ_BYTES = 64 << 10
_known: "weakref.WeakKeyDictionary[Piece, Symbols]" = weakref.WeakKeyDictionary()


def symbols_of(piece: Piece) -> Symbols:
    """Return every symbol of a piece, by name.

    For LTO-IR this generates code for all of it, and can raise LinkerFailure.
    """
    if piece not in _known:
        if piece.form == "cubin":
            _known[piece] = {each.name: each for each in cubin_symbols(piece.elf)}
        elif piece.form == "ptx":
            _known[piece] = ptx_symbols(piece.ptx, is_unoptimised=False)
        else:
            _known[piece] = _lower([piece], linker.KEEP_UNUSED)
    return _known[piece]


def probe(pieces: Sequence[Piece], functions: set[str]) -> Symbols:
    """Link LTO-IR, and return the symbols of `functions`, their callees and all variables."""
    arch = _earliest_arch(pieces)

    def keeping(names: set[str]) -> Symbols:
        keeper = Piece.of("<probe>", "ltoir", arch, ltoir_that_keeps(tuple(sorted(names)), arch))
        return _lower([*pieces, keeper])

    # To keep a variable as a function fails, and makes LLVM print a line. Finding the variables
    # first means reading everything twice, so large input takes that chance.
    if sum(len(piece.data) for piece in pieces) > _QUICKLY_READ_BYTES:
        with contextlib.suppress(linker.LinkerFailure):
            return keeping(functions)
    return keeping(functions - _variables_in(tuple(pieces)))


@functools.lru_cache(16)
def _variables_in(pieces: tuple[Piece, ...]) -> set[str]:
    return {symbol.name for symbol in _lower(pieces).values() if symbol.role == "variable"}


def _earliest_arch(pieces: Sequence[Piece]) -> str:
    """Return the earliest supported architecture that all the pieces can be linked for.

    The code generator for earlier GPUs tells integers from floats.
    """
    return str(max(Arch(supported_capabilities()[0]), *(piece.arch for piece in pieces)))


def _lower(pieces: Sequence[Piece], *flags: str) -> Symbols:
    target = Target(_earliest_arch(pieces))
    ptx, _ = linker.run_linker(pieces, target, "ptx", linker.UNOPTIMISED, *flags)
    return ptx_symbols(Ptx.from_bytes(ptx), is_unoptimised=True)


@functools.lru_cache(64)
def ltoir_that_keeps(functions: tuple[str, ...], arch: str) -> bytes:
    """Return LTO-IR that makes a link keep `functions`, whatever their types are."""
    from numba_ext._numba.llvm_modules import module_that_keeps

    options = ProgramOptions(arch=arch, link_time_optimization=True)
    return bytes(Program(module_that_keeps(functions), "nvvm", options).compile("ltoir").code)
