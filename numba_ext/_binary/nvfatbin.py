"""Making a fatbin."""

from collections.abc import Sequence

from numba_ext._binary.pieces import Piece
from numba_ext._errors import Error, LinkError


def pack(pieces: Sequence[Piece]) -> bytes:
    try:
        from cuda.bindings import nvfatbin

        # Uncompressed LTO-IR can be taken out again with any toolkit.
        handle = nvfatbin.create(["-compress=false"], 1)
    except (ImportError, RuntimeError) as error:
        raise Error(
            "making a fatbin needs nvFatbin. Install the CUDA toolkit, or this package's cu13 or "
            "cu12 extra, and upgrade cuda-bindings."
        ) from error
    try:
        for piece in pieces:
            arch = str(piece.arch).removeprefix("sm_")
            data = piece.data + b"\0" * (piece.form == "ptx")
            options = () if piece.form == "cubin" else ("",)
            getattr(nvfatbin, f"add_{piece.form}")(handle, data, len(data), arch, "code", *options)
        packed = bytearray(nvfatbin.size(handle))
        nvfatbin.get(handle, packed)
    except nvfatbin.nvFatbinError as error:
        raise LinkError(f"nvFatbin cannot pack {pieces[0].name}: {error}") from None
    finally:
        nvfatbin.destroy(handle)
    return bytes(packed)
