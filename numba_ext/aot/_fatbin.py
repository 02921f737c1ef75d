"""The machine code of an export."""

import re
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from numba_ext._errors import Error
from numba_ext.aot import _ptx
from numba_ext.aot._kernel import ExportedKernel, require_free
from numba_ext.compiler._build import Build
from numba_ext.linking import _diagnosis, _packing
from numba_ext.linking._dump import Dump
from numba_ext.linking._link import LinkerFailure, run_linker
from numba_ext.linking._pieces import Piece
from numba_ext.linking._symbols import symbols_of
from numba_ext.linking._target import Arch, Target, check_arch, supported_capabilities

_BLACKWELL = 12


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
    text = _ptx.joined(_gather(builds)[0], arch)
    _link(name, builds, [text], [])  # The driver's own attempt would come too late.
    return Piece.of(name, "ptx", arch, text.encode("latin-1"))


def _gather(builds: dict[str, Build]) -> tuple[list[str], list[Piece]]:
    """Modules of PTX that can be linked together, and the cubins that they need, each once."""
    texts, cubins = {}, {}
    for entry, build in builds.items():
        fixed = [piece for piece in build.plan.pieces if not piece.is_lto]
        own = [build.ptx, *(x.data.decode("latin-1") for x in fixed if x.form == "ptx")]
        options = build.options.fma, build.options.max_registers
        texts[entry] = [_ptx.with_options(_ptx.without_comments(x), entry, *options) for x in own]
        cubins.update({piece.data: piece for piece in fixed if piece.form == "cubin"})
    linked = list(cubins.values())
    _diagnosis.require_single_definitions(linked)
    symbols = [symbol for piece in linked for symbol in symbols_of(piece).values()]
    defined = [each.name for each in symbols if each.binding in ("global", "weak")]
    for entry in builds:
        require_free(entry, linked)
    needed = [each.name for each in symbols if each.binding == "undefined"]
    return _ptx.kept_apart(texts, defined, needed), linked


def _link(name: str, builds: dict[str, Build], texts: list[str], cubins: list[Piece]) -> bytes:
    first = next(iter(builds.values()))
    modules = [Piece.of(name, "ptx", first.arch, text.encode("latin-1")) for text in texts]
    has_lines = any(re.search(r"^\s*\.loc\s", text, re.MULTILINE) for text in texts)
    target = Target(first.arch, lto=False, lineinfo=has_lines)
    try:
        return run_linker([*modules, *cubins], target, "cubin", dump=Dump(name, first.arch))[0]
    except LinkerFailure as failure:
        for build in builds.values():
            _ = build.cubin  # One kernel's own fault gets a better message this way.
        raise _diagnosis.explain(name, first.arch, str(failure), cubins, []) from None
