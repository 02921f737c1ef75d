"""Trying LTO-IR in a child process, since CUDA 12's nvJitLink can crash on a cut file."""

import subprocess
import sys
import weakref

from cuda.bindings import nvjitlink

from numba_ext._binary.pieces import Piece
from numba_ext._toolchain.libraries import library_path
from numba_ext.linking import diagnosis

# ctypes starts several times faster than cuda.core. 3 is NVJITLINK_INPUT_LTOIR.
_SCRIPT = """
import ctypes, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
linker, handle, data = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), sys.stdin.buffer.read()
options = (ctypes.c_char_p * 4)(b"-lto", b"-ptx", b"-O0", sys.argv[2].encode())
if linker.nvJitLinkCreate(ctypes.byref(handle), 4, options) == 0:
    print("started", flush=True)
    failed = linker.nvJitLinkAddData(handle, 3, data, ctypes.c_size_t(len(data)), b"input")
    print("failed" if failed or linker.nvJitLinkComplete(handle) else "linked")
"""
_passed: "weakref.WeakSet[Piece]" = weakref.WeakSet()


def require_readable(piece: Piece, arch: str) -> None:
    if nvjitlink.version() >= (13, 0) or piece in _passed:
        return
    library = library_path("nvJitLink")
    command = [sys.executable, "-I", "-S", "-c", _SCRIPT, library, f"-arch={arch}"]
    said = subprocess.run(command, input=piece.data, capture_output=True).stdout
    if b"started" in said and b"linked" not in said:
        raise diagnosis.unreadable(piece)
    _passed.add(piece)
