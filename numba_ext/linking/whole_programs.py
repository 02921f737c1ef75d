"""Wrapping PTX in LTO-IR, so that it is assembled as a whole program.

nvJitLink assembles bare PTX as one part of a program, which can treble a kernel's registers. LTO
passes a module's assembly through.
"""

from cuda import core

from numba_ext._binary.pieces import Piece
from numba_ext._binary.ptx import Ptx
from numba_ext._numba.llvm_modules import module_that_keeps


def as_ltoir(name: str, body: Ptx, arch: str) -> Piece:
    """`body` is a module without its three opening lines, which LTO writes."""
    escaped = body.text.replace("\\", "\\5C").replace('"', "\\22")
    lines = (f'module asm "{line}"' for line in escaped.split("\n"))
    options = core.ProgramOptions(name=name, arch=arch, link_time_optimization=True)
    source = "\n".join([module_that_keeps([]), *lines]).encode(errors="surrogateescape")
    code = core.Program(source, "nvvm", options).compile("ltoir").code
    return Piece.of(name, "ltoir", arch, bytes(code))
