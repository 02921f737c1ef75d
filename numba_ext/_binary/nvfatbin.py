"""Making a fatbin.

This calls nvFatbin itself, since the releases of cuda.bindings that PyTorch 2.10 pins lack it.
"""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p

from cuda import pathfinder

from numba_ext._binary.pieces import Piece
from numba_ext._errors import Error, LinkError
from numba_ext._toolchain.libraries import library_path

_ADDERS = {"cubin": "AddCubin", "ptx": "AddPTX", "ltoir": "AddLTOIR"}


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(library_path("nvfatbin"))
    except pathfinder.DynamicLibNotFoundError as error:
        raise Error(
            "making a fatbin needs nvFatbin. Install CUDA 12.4 or later, or this package's cu13 or "
            "cu12 extra."
        ) from error
    library.nvFatbinGetErrorString.restype = c_char_p
    return library


def pack(pieces: Sequence[Piece]) -> bytes:
    library, handle, size = _library(), c_void_p(), c_size_t()

    def call(name: str, *arguments: object) -> None:
        if status := getattr(library, f"nvFatbin{name}")(*arguments):
            reason = (library.nvFatbinGetErrorString(status) or b"error %d" % status).decode()
            raise LinkError(f"nvFatbin cannot pack {pieces[0].name}: {reason}")

    # Uncompressed LTO-IR can be taken out again with any toolkit.
    call("Create", byref(handle), (c_char_p * 1)(b"-compress=false"), c_size_t(1))
    try:
        for piece in pieces:
            arch = str(piece.arch).removeprefix("sm_").encode()
            data = piece.data + b"\0" * (piece.form == "ptx")
            options = () if piece.form == "cubin" else (b"",)
            call(_ADDERS[piece.form], handle, data, c_size_t(len(data)), arch, b"code", *options)
        call("Size", handle, byref(size))
        packed = ctypes.create_string_buffer(size.value)
        call("Get", handle, packed)
    finally:
        library.nvFatbinDestroy(byref(handle))
    return packed.raw
