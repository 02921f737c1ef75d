"""Building a library as LTO-IR, or as a fatbin for several architectures."""

import functools
from collections.abc import Sequence

from cuda.bindings import nvjitlink

from numba_ext._binary import linker, nvfatbin
from numba_ext._binary.pieces import Piece
from numba_ext._errors import LinkError
from numba_ext._toolchain.dumps import Dump
from numba_ext._toolchain.targets import Arch, Target
from numba_ext.linking.content import Content
from numba_ext.linking.cxx import units
from numba_ext.linking.plan import Plan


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
    data, _ = plan.link(plan.pieces, "ltoir", linker.KEEP_UNUSED)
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
    return plan.as_relocatable(plan.pieces, linker.KEEP_UNUSED)


def _portable_ptx(content: Content, arch: str, dump: Dump) -> Piece | None:
    if content.kind == "c++":
        return units.unit_for(content, (), Target(arch), dump).as_ptx(dump)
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
    return plan.as_ptx(plan.pieces, linker.KEEP_UNUSED) if is_lto else None


def to_fatbin(content: Content, archs: Sequence[str]) -> bytes:
    """Return a fatbin with a cubin for each of `archs`, and LTO-IR and PTX if they can be made.

    LTO-IR is made for each architecture, as the linker prefers it to a cubin of a later one.
    """
    latest = str(Arch(max(map(Arch.parse, archs)).capability))
    dump = Dump(content.name, latest)
    pieces: list[Piece | None] = []
    for arch in archs:
        pieces.append(_cubin(content, arch, dump))
        plan = _plan(content, arch, True, dump)
        if all(piece.is_lto for piece in plan.pieces):
            pieces.append(_ltoir(plan, arch))
    pieces.append(_portable_ptx(content, latest, dump))
    packed = nvfatbin.pack(list({(x.form, x.arch): x for x in pieces if x}.values()))
    dump.step("nvfatbin")("output.fatbin", packed)
    return packed
