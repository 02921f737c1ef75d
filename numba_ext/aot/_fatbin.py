"""The machine code of an export."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from numba_ext._binary import nvfatbin
from numba_ext._binary.linker import KEEP_UNUSED, LinkerFailure, run_linker
from numba_ext._binary.pieces import Piece
from numba_ext._binary.ptx import Ptx
from numba_ext._binary.symbol_tables import symbols_of
from numba_ext._errors import Error, LinkError
from numba_ext._toolchain.architectures import check_arch, for_gpu, supported_capabilities
from numba_ext._toolchain.dumps import Dump
from numba_ext._toolchain.targets import Arch, Target
from numba_ext.aot import _joining
from numba_ext.aot._kernel import ExportedKernel, require_free
from numba_ext.compiler.passes.debug_info import repair_debug_tables
from numba_ext.compiler.pipeline import Build
from numba_ext.linking import diagnosis
from numba_ext.linking.whole_programs import as_ltoir

_TURING, _LAST_BLACKWELL_MAJOR = 75, 12


class Architectures(NamedTuple):
    """The architectures of a fatbin's cubins and of its PTX, in order, named as in sm_90."""

    cubins: list[str]
    ptx: list[str]
    needs_ptx: bool = False
    """The user named it, so it is an error if it cannot be made."""

    @classmethod
    def parse(cls, given: str | Iterable[str] | None) -> "Architectures":
        if given is None:
            return cls._for_every_gpu()
        names = [given] if isinstance(given, str) else list(given)
        if not names:
            raise ValueError("arch needs at least one architecture, such as ['sm_90']")
        virtual = [x for x in names if isinstance(x, str) and x.startswith("compute_")]
        ptx = _in_order(name.replace("compute", "sm") for name in virtual)
        cubins = _in_order(name for name in names if name not in virtual)
        return cls(cubins, ptx or [f"sm_{check_arch(cubins[-1])}"], needs_ptx=bool(ptx))

    @classmethod
    def _for_every_gpu(cls) -> "Architectures":
        """Return the first of each major architecture, and PTX for the GPUs that load no cubin."""
        supported = supported_capabilities()
        gpus = [x for x in supported if x >= _TURING and x // 10 <= _LAST_BLACKWELL_MAJOR]
        first = sorted({x // 10: x for x in reversed(gpus)}.values())
        choices = (for_gpu(gpu, first) for gpu in gpus)
        ptx = [f"sm_{first[-1]}", *(choice.arch for choice in choices if choice.as_ptx)]
        return cls([f"sm_{capability}" for capability in first], _in_order(ptx))

    @property
    def earliest(self) -> str:
        return min([*self.cubins, *self.ptx], key=Arch.parse)


def _in_order(names: Iterable[str]) -> list[str]:
    checked = {name for name in names if check_arch(name)}
    return sorted(checked, key=Arch.parse)


def build_fatbin(
    name: str, kernels: Sequence[ExportedKernel], wanted: Architectures
) -> tuple[bytes, Architectures]:
    """Return one fatbin of all the kernels, and the architectures that it holds."""
    pieces = []
    for arch in wanted.cubins:
        builds = {each.entry: each.build.for_arch(arch) for each in kernels}
        pieces.append(Piece.of(name, "cubin", arch, _join_and_link(name, builds)[1]))
    portable = []
    for arch in wanted.ptx:
        try:
            pieces.append(_whole_ptx(name, kernels, arch))
            portable.append(arch)
        except Error as error:
            if wanted.needs_ptx:
                raise
            loss = f"{name} holds no PTX for {arch}, so it runs on no later GPU that lacks a cubin"
            warnings.warn(f"{loss}. Making PTX failed: {error}", stacklevel=3)
    return nvfatbin.pack(pieces), wanted._replace(ptx=portable)


def _whole_ptx(name: str, kernels: Sequence[ExportedKernel], arch: str) -> Piece:
    builds = {each.entry: each.build.for_arch(arch, takes_cubins=False) for each in kernels}
    # The cubin is not kept. Making it finds errors now that the driver would find only at load.
    program, _ = _join_and_link(name, builds)
    return Piece.of(name, "ptx", arch, bytes(program.whole(arch)))


def _join_and_link(name: str, builds: dict[str, Build]) -> tuple[_joining.Program, bytes]:
    """Return the kernels as one program, and its cubin. They share the room for constants."""
    arch = next(iter(builds.values())).arch
    program, cubins = _gather(builds)
    try:
        return program, _link(name, arch, program, cubins)
    except LinkerFailure as failure:
        made_room = [build.makes_room_after(failure) for build in builds.values()]
        if any(made_room):
            return _join_and_link(name, builds)
        for build in builds.values():
            _ = build.cubin  # One kernel's own fault gets a better message this way.
        error = diagnosis.explain(name, arch, str(failure), cubins)
        raise LinkError(f"{error}\nEach kernel links alone, so export them apart.") from None


def _gather(builds: dict[str, Build]) -> tuple[_joining.Program, list[Piece]]:
    """Join all that is PTX or can be, and list the cubins that it needs, each once."""
    texts, symbols, cubins = {}, {}, {}
    for entry, build in builds.items():
        fixed = [piece for piece in build.plan.pieces if not piece.is_lto]
        own = [_optimised(build, fixed), *(x.ptx for x in fixed if x.form == "ptx")]
        options = build.options.fma, build.options.max_registers
        texts[entry] = [_joining.with_options(text, entry, *options) for text in own]
        machine_code = [piece for piece in fixed if piece.form == "cubin"]
        found = [symbol for piece in machine_code for symbol in symbols_of(piece).values()]
        symbols[entry] = {x.name: x for x in sorted(found, key=lambda x: x.is_defined)}
        cubins.update({piece.data: piece for piece in machine_code})
    linked = list(cubins.values())
    diagnosis.require_single_definitions(linked)
    for entry in builds:
        require_free(entry, linked)
    return _joining.Program(texts, symbols), linked


def _optimised(build: Build, fixed: Sequence[Piece]) -> Ptx:
    """Take one kernel through LTO, to PTX that can still be linked with `fixed`.

    Left to itself, LTO would drop or hide what the kernel has in common with inputs that it
    cannot see.
    """
    symbols = (symbol for piece in fixed for symbol in symbols_of(piece).values())
    outside = {x.name for x in symbols if x.binding in ("undefined", "weak")}
    lto = [piece for piece in build.plan.pieces if piece.is_lto]
    is_entangled = outside and any(outside & symbols_of(piece).keys() for piece in lto)
    flags = [KEEP_UNUSED] if is_entangled else []
    ptx = build.plan.as_ptx(build.inputs, *flags).ptx
    is_generated = any(content.is_generated for content in build.libraries)
    return ptx.without_unused_variables() if is_generated and not is_entangled else ptx


def _link(name: str, arch: str, program: _joining.Program, cubins: list[Piece]) -> bytes:
    target, dump = Target(arch, lineinfo=program.has_lines), Dump(name, arch)
    dump.step("join")("program.ptx", bytes(program.body))
    joined = as_ltoir(name, program.body, arch)
    code, _ = run_linker([joined, *cubins], target, "cubin", dump=dump)
    return repair_debug_tables(name, code, target)
