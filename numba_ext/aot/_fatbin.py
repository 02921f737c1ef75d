"""The machine code of an export."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cuda import core

from numba_ext._errors import Error, LinkError
from numba_ext._numba.block_needs import needs_of
from numba_ext._numba.frontend import module_that_keeps
from numba_ext.aot import _ptx
from numba_ext.aot._kernel import ExportedKernel, require_free
from numba_ext.compiler._build import Build
from numba_ext.compiler._tables import with_sound_tables
from numba_ext.linking import _diagnosis, _packing
from numba_ext.linking._dump import Dump
from numba_ext.linking._link import KEEP_UNUSED, LinkerFailure, run_linker
from numba_ext.linking._pieces import Piece
from numba_ext.linking._symbols import symbols_of
from numba_ext.linking._target import Arch, Target, check_arch, supported_capabilities

_BLACKWELL = 12
_OPEN = ("undefined", "weak")


class Architectures(NamedTuple):
    """Each in order, and named as in sm_90."""

    cubins: list[str]
    ptx: list[str]
    needs_ptx: bool = False
    """The user named it, so it is an error if it cannot be made."""

    @classmethod
    def parse(cls, given: str | Iterable[str] | None) -> "Architectures":
        if given is None:
            newest_first = reversed(supported_capabilities())
            first = {x // 10: x for x in newest_first if x // 10 <= _BLACKWELL}
            given = [f"sm_{capability}" for capability in first.values()]
        names = [given] if isinstance(given, str) else list(given)
        if not names:
            raise ValueError("arch needs at least one architecture, such as ['sm_90']")
        virtual = [x for x in names if isinstance(x, str) and x.startswith("compute_")]
        ptx = _in_order(name.replace("compute", "sm") for name in virtual)
        cubins = _in_order(name for name in names if name not in virtual)
        return cls(cubins, ptx or [f"sm_{check_arch(cubins[-1])}"], needs_ptx=bool(ptx))

    @property
    def earliest(self) -> str:
        return min([*self.cubins, *self.ptx], key=Arch.parse)


def _in_order(names: Iterable[str]) -> list[str]:
    checked = {name for name in names if check_arch(name)}
    return sorted(checked, key=Arch.parse)


def build_fatbin(
    name: str, kernels: Sequence[ExportedKernel], wanted: Architectures
) -> tuple[bytes, Architectures]:
    """Also returns the architectures that it holds."""
    pieces = []
    for arch in wanted.cubins:
        builds = {each.entry: each.build.for_arch(arch) for each in kernels}
        pieces.append(Piece.of(name, "cubin", arch, _link(name, builds, *_gather(builds))))
    portable = []
    for arch in wanted.ptx:
        try:
            pieces.append(_whole_ptx(name, kernels, arch))
            portable.append(arch)
        except Error as error:
            if wanted.needs_ptx:
                raise
            problem = f"{name} holds no PTX, so it runs on no later GPU. Making PTX failed: {error}"
            warnings.warn(problem, stacklevel=3)
    return _packing.pack(pieces), wanted._replace(ptx=portable)


def _whole_ptx(name: str, kernels: Sequence[ExportedKernel], arch: str) -> Piece:
    builds = {each.entry: each.build.without_cubins(arch) for each in kernels}
    program, _ = _gather(builds)
    _link(name, builds, program, [])  # The driver's own attempt would come too late.
    head = ".version {}.{}\n.target {}\n.address_size 64\n".format(*program.version, arch)
    return Piece.of(name, "ptx", arch, (head + program.body()).encode("latin-1"))


def _gather(builds: dict[str, Build]) -> tuple[_ptx.Program, list[Piece]]:
    """All that is PTX or can be, and the cubins that it needs, each once."""
    texts, symbols, cubins = {}, {}, {}
    for entry, build in builds.items():
        fixed = [piece for piece in build.plan.pieces if not piece.is_lto]
        own = [
            _optimised(build, fixed),
            *(x.data.decode("latin-1") for x in fixed if x.form == "ptx"),
        ]
        options = build.options.fma, build.options.max_registers
        texts[entry] = [_ptx.with_options(text, entry, *options) for text in own]
        machine_code = [piece for piece in fixed if piece.form == "cubin"]
        found = [symbol for piece in machine_code for symbol in symbols_of(piece).values()]
        symbols[entry] = {x.name: x for x in sorted(found, key=lambda x: x.binding != "undefined")}
        cubins.update({piece.data: piece for piece in machine_code})
    linked = list(cubins.values())
    _diagnosis.require_single_definitions(linked)
    for entry in builds:
        require_free(entry, linked)
    return _ptx.Program(texts, symbols), linked


def _optimised(build: Build, fixed: Sequence[Piece]) -> str:
    """LTO that cannot see the other inputs would drop or hide what it has in common with them."""
    outside = {x.name for piece in fixed for x in symbols_of(piece).values() if x.binding in _OPEN}
    lto = [piece for piece in build.plan.pieces if piece.is_lto]
    is_entangled = outside and any(outside & symbols_of(piece).keys() for piece in lto)
    flags = [KEEP_UNUSED] if is_entangled else []
    ptx = build.plan.as_ptx(build.inputs, *flags).data.decode("latin-1")
    uses_mathdx = needs_of(build.lowered).threads
    return _ptx.without_unused_variables(ptx) if uses_mathdx and not is_entangled else ptx


def _link(name: str, builds: dict[str, Build], program: _ptx.Program, cubins: list[Piece]) -> bytes:
    arch = next(iter(builds.values())).arch
    target, dump = Target(arch, lineinfo=program.has_lines), Dump(name, arch)
    dump.step("join")("program.ptx", program.body().encode("latin-1"))
    try:
        code, _ = run_linker([_as_ltoir(name, program, arch), *cubins], target, "cubin", dump=dump)
    except LinkerFailure as failure:
        for build in builds.values():
            _ = build.cubin  # One kernel's own fault gets a better message this way.
        error = _diagnosis.explain(name, arch, str(failure), cubins, [])
        raise LinkError(f"{error}\nEach kernel links alone, so export them apart.") from None
    return with_sound_tables(name, code, target)


def _as_ltoir(name: str, program: _ptx.Program, arch: str) -> Piece:
    """nvJitLink assembles PTX as one part of a program, which can treble a kernel's registers.

    It assembles what LTO gives it as a whole, and LTO passes a module's assembly through.
    """
    escaped = program.body().replace("\\", "\\5C").replace('"', "\\22")
    lines = (f'module asm "{line}"' for line in escaped.split("\n"))
    options = core.ProgramOptions(name=name, arch=arch, link_time_optimization=True)
    source = "\n".join([module_that_keeps([]), *lines]).encode("latin-1")
    code = core.Program(source, "nvvm", options).compile("ltoir").code
    return Piece.of(name, "ltoir", arch, bytes(code))
