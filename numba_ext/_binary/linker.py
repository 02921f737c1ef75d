"""Running nvJitLink."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cuda.bindings import nvjitlink
from cuda.core import Linker, LinkerOptions

from numba_ext._binary import negations
from numba_ext._binary.pieces import Piece
from numba_ext._numba.api import NumbaPerformanceWarning
from numba_ext._toolchain.driver_state import needs_no_cache
from numba_ext._toolchain.dumps import NO_DUMP, Dump
from numba_ext._toolchain.targets import Target

Output = Literal["cubin", "ptx", "ltoir"]

RELOCATABLE = "-r"
UNOPTIMISED = "-O0"
KEEP_UNUSED = "-Xnvvm=--force-device-c"
"""Keeps the functions that no kernel calls, which LTO otherwise drops. nvlink does the same."""

_SLOWER = re.compile(r"Potential Performance Loss: ([^\n\0]*)")
_CALL_REMEDY = " Beside an mma.Tile, print(), mathdx or a function that is not inlined causes it."


class LinkerFailure(Exception):
    """A failed link, in the linker's own words. `linking.diagnosis` makes a LinkError of it."""


@dataclass
class _Options(LinkerOptions):
    flags: Sequence[str] = ()

    def _prepare_nvjitlink_options(self, as_bytes: bool = False) -> list[Any]:
        # cuda.core 1.2 writes -ftz=true where nvJitLink needs -ftz=1, and takes no raw flags.
        flags = [
            re.sub("=false$", "=0", re.sub("=true$", "=1", flag))
            for flag in super()._prepare_nvjitlink_options()
        ]
        flags += self.flags
        return [flag.encode() for flag in flags] if as_bytes else flags


def run_linker(
    pieces: Sequence[Piece], target: Target, output: Output, *flags: str, dump: Dump = NO_DUMP
) -> tuple[bytes, str]:
    """Link `pieces` with nvJitLink, and return the code and the log. Raises LinkerFailure."""
    options = _Options(
        link_time_optimization=any(piece.is_lto for piece in pieces) or None,
        ptx=output == "ptx" or None,
        max_register_count=target.max_registers,
        no_cache=needs_no_cache(nvjitlink.version()) or None,
        # LTO does not pass -fma on to the assembler, which then fuses inline PTX, as float16's is.
        flags=flags if target.fma else (*flags, "-Xptxas=--fmad=false"),
        # LTO ignores the floating-point mode that its inputs were compiled with.
        **target.shared_options(),
    )
    codes = [piece.object_code() for piece in pieces]
    write = dump.step("nvjitlink", options._prepare_nvjitlink_options() if dump else ())
    for number, piece in enumerate(pieces):
        form = "fatbin" if piece.is_packed else piece.form
        write(f"input{number}-{os.path.basename(piece.name)[-60:]}.{form}", piece.data)
    try:
        linker = Linker(*codes, options=options)
        code = bytes(linker.link(output).code)
    except Exception as error:  # cuda.core's error classes are private.
        log = str(error).replace("\0", "").strip()
        write("log.txt", log)
        raise LinkerFailure(log) from None
    log = linker.get_info_log()
    for note in _SLOWER.findall(log):
        remedy = _CALL_REMEDY * ("call" in note.partition("in the function")[0])
        warnings.warn(f"ptxas: {note}.{remedy}", NumbaPerformanceWarning, stacklevel=2)
    code = negations.respelled(code.rstrip(b"\0")) if output == "ptx" else code
    write(f"output.{output}", code)
    write("log.txt", log.rstrip("\0"))
    return code, log
