"""A library as LTO-IR, or as a fatbin for several architectures."""

import functools
from collections.abc import Sequence

from cuda.bindings import nvjitlink

from numba_ext._errors import Error, LinkError
from numba_ext.linking import _link, _units
from numba_ext.linking._content import Content
from numba_ext.linking._dump import Dump
from numba_ext.linking._pieces import Piece
from numba_ext.linking._plan import Plan
from numba_ext.linking._target import Arch, Target


def _plan(content: Content, arch: str, lto: bool, dump: Dump) -> Plan:
    plan = Plan(content.name, {content: ()}, {}, Target(arch, lto), dump)
    if not plan.pieces or plan.notes:
        raise LinkError("\n".join(plan.notes))
    return plan


def to_ltoir(content: Content, arch: str) -> bytes:
    plan = _plan(content, arch, True, Dump(content.name, arch))
    if not all(piece.is_lto for piece in plan.pieces):
        raise LinkError(f"{content.name} has no LTO-IR for {arch}. Rebuild it with nvcc -dlto.")
    if (ltoir := _ltoir(plan, arch)) is None:
        raise LinkError(
            f"taking LTO-IR out of {content.name} needs nvJitLink 13.3 and cuda.core 1.3. "
            "The file itself can be linked as it is."
        )
    return ltoir.data


def _ltoir(plan: Plan, arch: str) -> Piece | None:
    if len(plan.pieces) == 1 and not plan.pieces[0].is_packed:
        return plan.pieces[0]
    if not _can_link_to_ltoir():
        return None
    data, _ = plan.link(plan.pieces, "ltoir", _link.KEEP_UNUSED)
    return Piece.of(plan.pieces[0].name, "ltoir", arch, data)


@functools.cache
def _can_link_to_ltoir() -> bool:
    from cuda.core import __version__

    core = tuple(map(int, __version__.split(".")[:2]))
    return nvjitlink.version() >= (13, 3) and core >= (1, 3)


def _cubin(content: Content, arch: str, dump: Dump) -> Piece:
    plan = _plan(content, arch, False, dump)
    if len(plan.pieces) == 1 and plan.pieces[0].form == "cubin":
        return plan.pieces[0]
    return plan.as_relocatable(plan.pieces, _link.KEEP_UNUSED)


def _portable_ptx(content: Content, arch: str, dump: Dump) -> Piece | None:
    if content.kind == "c++":
        return _units.unit_for(content, (), Target(arch), dump).as_ptx(dump)
    if len(content.compiled.modules) == 1:
        held = [
            x for x in content.compiled.pieces if x.form == "ptx" and x.serves(Arch.parse(arch))
        ]
        if held:
            return max(held, key=lambda piece: piece.arch)
    try:
        plan = _plan(content, arch, True, dump)
    except LinkError:
        return None  # It has code only for one model of GPU.
    is_lto = all(piece.is_lto for piece in plan.pieces)
    return plan.as_ptx(plan.pieces, _link.KEEP_UNUSED) if is_lto else None


def to_fatbin(content: Content, archs: Sequence[str]) -> bytes:
    """LTO-IR is made for each architecture, as the linker prefers it to a cubin of a later one."""
    latest = str(Arch(max(map(Arch.parse, archs)).capability))
    dump = Dump(content.name, latest)
    pieces: list[Piece | None] = []
    for arch in archs:
        pieces.append(_cubin(content, arch, dump))
        plan = _plan(content, arch, True, dump)
        if all(piece.is_lto for piece in plan.pieces):
            pieces.append(_ltoir(plan, arch))
    pieces.append(_portable_ptx(content, latest, dump))
    packed = pack(list({(x.form, x.arch): x for x in pieces if x}.values()))
    dump.step("nvfatbin")("output.fatbin", packed)
    return packed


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
