"""`Plan`: everything that one build links, chosen, compiled and checked.

Most kernels link nothing, so what reads and checks libraries is imported only for those that do.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from cuda.bindings import nvjitlink
from llvmlite import ir

from numba_ext._binary import negations
from numba_ext._binary.linker import KEEP_UNUSED, RELOCATABLE, LinkerFailure, Output, run_linker
from numba_ext._binary.pieces import Piece, best
from numba_ext._errors import LinkError
from numba_ext._toolchain.dumps import Dump
from numba_ext._toolchain.targets import Arch, Target

if TYPE_CHECKING:
    from numba_ext._binary.symbols import Symbols
    from numba_ext.linking.abi.calls import Call
    from numba_ext.linking.content import Content
    from numba_ext.linking.cxx.units import Unit


def read_items(items: Iterable[object]) -> dict[Content, list[Call]]:
    """Read ``link=`` items, and return each distinct input once, with the calls into it."""
    from numba_ext.linking.abi.calls import Call
    from numba_ext.linking.content import content_of

    inputs: dict[Content, list[Call]] = {}
    for item in items:
        calls = inputs.setdefault(content_of(item), [])
        if isinstance(item, Call):
            calls.append(item)
    # numba-cuda collects linked code in a set, and the order must not vary from run to run.
    ordered = sorted(inputs.items(), key=lambda item: item[0].digest)
    return {content: sorted(calls, key=str) for content, calls in ordered}


class Plan:
    """The pieces that one build links, checked against the calls into them, and ways to link them.

    `externals` are the functions that the Python code calls and does not define.

    Without `takes_cubins`, it links only what a later GPU can use too. `entry` is the kernel's
    symbol, to look for among the pieces.
    """

    def __init__(
        self,
        title: str,
        inputs: Mapping[Content, Sequence[Call]],
        externals: Mapping[str, ir.FunctionType],
        target: Target,
        dump: Dump,
        takes_cubins: bool = True,
        entry: str | None = None,
    ) -> None:
        self._title, self._target, self._dump, self._entry = title, target, dump, entry
        self.defines_entry = False
        """Whether the pieces have a symbol of their own with the kernel's name."""
        self.pieces: list[Piece] = []
        self.notes: list[str] = []
        """Why an input gave less than the user may expect. A failed link's error has them."""
        write = dump.step("inputs")
        if not (inputs or externals):
            return
        from numba_ext.linking.cxx.units import kept_apart, shared_unit_for

        units: list[Unit] = []
        unchecked: list[Call] = []
        for number, (content, calls) in enumerate(inputs.items()):
            write(f"{number}-{os.path.basename(content.name)}", content.data)
            if content.kind != "c++":
                self._choose(content, takes_cubins)
                unchecked += calls
                continue
            units.append(shared_unit_for(content, calls, target, dump))
            unchecked += units[-1].unchecked(calls)
        ours = {call.symbol for calls in inputs.values() for call in calls}
        try:
            sources = dict(zip(kept_apart(units, dump), units, strict=True))
            self.pieces += sources
            foreign = {name: externals[name] for name in externals if name not in ours}
            self._check(unchecked, foreign, ours, sources)
        except LinkerFailure as failure:
            raise self._explain(failure) from None

    def link(self, pieces: Sequence[Piece], output: Output, *flags: str) -> tuple[bytes, str]:
        try:
            return run_linker(pieces, self._target, output, *flags, dump=self._dump)
        except LinkerFailure as failure:
            raise self._explain(failure) from None

    def as_cubin(self, pieces: Sequence[Piece]) -> tuple[bytes, str]:
        """Link a kernel, and also return the log."""
        code, log = self._in_few_registers(pieces)
        fixed = [piece for piece in pieces if not piece.is_lto]
        if len(fixed) < len(pieces) and negations.may_have_lost_one(code):
            # LTO runs the assembler itself, so its PTX can be mended only in a link of its own.
            mended = self.as_ptx(pieces, *([KEEP_UNUSED] if fixed else []))
            if negations.is_respelled(mended.data):
                from numba_ext.linking.whole_programs import as_ltoir

                whole = as_ltoir(self._title, mended.ptx.without_opening(), self._target.arch)
                return self._in_few_registers([whole, *fixed])
        return code, log

    def _in_few_registers(self, pieces: Sequence[Piece]) -> tuple[bytes, str]:
        """Link a kernel, in the preferred number of registers if it can."""
        if registers := self._target.preferred_registers:
            try:
                limit = f"-maxrregcount={registers}"
                return run_linker(pieces, self._target, "cubin", limit, dump=self._dump)
            except LinkerFailure as failure:
                if not re.search("regcount|register", str(failure), re.IGNORECASE):
                    raise self._explain(failure) from None
        return self.link(pieces, "cubin")

    def as_ptx(self, pieces: Sequence[Piece], *flags: str) -> Piece:
        """Link those of `pieces` that are LTO-IR into PTX."""
        code, _ = self.link([piece for piece in pieces if piece.is_lto], "ptx", *flags)
        return Piece.of(self._title, "ptx", self._target.arch, code)

    def as_relocatable(self, pieces: Sequence[Piece], *lto_flags: str) -> Piece:
        if nvjitlink.version() < (13, 0):
            raise LinkError(f"a relocatable cubin of {self._title} needs CUDA 13; use its LTO-IR")
        fixed = [piece for piece in pieces if not piece.is_lto]
        if len(fixed) < len(pieces):
            # An LTO link straight to a cubin drops functions that no kernel calls.
            fixed.insert(0, self.as_ptx(pieces, *lto_flags))
        code, _ = self.link(fixed, "cubin", RELOCATABLE)
        return Piece.of(self._title, "cubin", self._target.arch, code)

    def _explain(self, failure: LinkerFailure) -> LinkError:
        from numba_ext.linking import diagnosis

        arch = self._target.arch
        return diagnosis.explain(self._title, arch, str(failure), self.pieces, self.notes)

    def _choose(self, content: Content, takes_cubins: bool) -> None:
        from numba_ext.linking import crash_guard, diagnosis

        arch, compiled = Arch.parse(self._target.arch), content.compiled
        forms = ("ltoir", "ptx", "cubin") if takes_cubins else ("ltoir", "ptx")
        usable = ([x for x in module if x.form in forms] for module in compiled.modules)
        chosen = [best(module, arch, self._target.lto) for module in usable]
        if chosen and not any(chosen):
            raise diagnosis.wrong_architecture(content.name, compiled.pieces, arch)
        for module, piece in zip(compiled.modules, chosen, strict=True):
            if piece is None:
                # Other members of an archive may be all that is needed.
                self.notes.append(str(diagnosis.wrong_architecture(module[0].name, module, arch)))
            elif not piece.is_relocatable:
                self.notes.append(diagnosis.not_relocatable(piece.name))
            else:
                self.pieces.append(piece)
        if content.kind == "ltoir":
            crash_guard.require_readable(self.pieces[-1], self._target.arch)
        if not compiled.pieces:
            self.notes.append(f"{content.name} holds no device code. Build it with nvcc -rdc=true.")
        elif not chosen:
            self.notes.append(diagnosis.not_relocatable(content.name))

    def _check(
        self,
        calls: Sequence[Call],
        externals: Mapping[str, ir.FunctionType],
        ours: set[str],
        sources: Mapping[Piece, Unit],
    ) -> None:
        from numba_ext.linking._definitions import Definitions
        from numba_ext.linking.cxx import source_search
        from numba_ext.linking.cxx.adapters import adapter
        from numba_ext.linking.cxx.source_types import typed_symbols

        def ask_source(piece: Piece, names: set[str]) -> Symbols:
            return typed_symbols(sources[piece], names, self._dump) if piece in sources else {}

        wanted = {*externals, *(call.name for call in calls)}
        # Wrappers lead to the calls that one input makes into another.
        found = Definitions(
            self.pieces, wanted | ours if len(self.pieces) > 1 else wanted, ask_source, self._entry
        )
        self.defines_entry = found.has_entry
        for name, declared in externals.items():
            found.check_foreign_call(name, declared)
        adapters = {}
        for call in calls:
            real = found.check_call(call)
            if real is None and call._content.kind == "c++":
                self.notes += source_search.hints(call._content, call.name)
            if call.symbol != call.name:
                adapters[call.symbol] = adapter(call, real, self._target, self._dump)
        self.pieces += adapters.values()
