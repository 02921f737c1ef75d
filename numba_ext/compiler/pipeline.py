"""The one road from Python to a cubin: every stage, by name and in order.

`lower` makes IR that suits every architecture. A `Build` takes it on for one: it plans the link,
runs NVVM, links, and repairs the debug tables. The passes themselves are in `passes`.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal

from numba_ext._binary.linker import KEEP_UNUSED
from numba_ext._binary.pieces import Form, Piece
from numba_ext._binary.ptx import Ptx
from numba_ext._device.block_routines import BlockRoutine
from numba_ext._errors import LinkError
from numba_ext._numba.api import config, global_compiler_lock
from numba_ext._numba.linkables import is_for_halves
from numba_ext._toolchain.dumps import Dump
from numba_ext.compiler._nvvm import run_nvvm
from numba_ext.compiler.assumptions import Assumptions, Variant, Writes
from numba_ext.compiler.lowered import Lowered
from numba_ext.compiler.options import Options
from numba_ext.compiler.passes import (
    block_shape,
    bounds,
    constant_tables,
    corrections,
    debug_info,
    entry_point,
    optimisation,
    python,
    support_code,
    symbol_names,
)
from numba_ext.compiler.passes.draft import Draft
from numba_ext.compiler.request import Request
from numba_ext.linking.plan import Plan, read_items

if TYPE_CHECKING:
    from numba_ext.linking.abi.calls import Call
    from numba_ext.linking.content import Content


@global_compiler_lock
def lower(request: Request) -> Lowered:
    """Take a Python function to NVVM IR."""
    draft = python.compile_python(request)

    # On llvmlite's objects
    bounds.check_bounds(draft)
    corrections.correct_faults(draft)
    entry_point.make_entry_point(draft)
    block_shape.settle_block(draft)
    block_shape.hide_reserved_shared(draft)
    support_code.link_support_code(draft)
    debug_info.match_nvrtc_debug_flag(draft)
    debug_info.hide_quotes_in_paths(draft)
    optimisation.optimise(draft)
    return _finish(draft, request.variant)


@global_compiler_lock
def lower_again(draft: Draft, variant: Variant, rare_line: int) -> Lowered:
    """Repeat `lower` from the optimiser on, for a draft from `number_statements`.

    The copies of loops that hardly any thread takes get `rare_line`, so that hints pass them over.
    """
    optimisation.optimise(draft)
    if draft.program:
        draft.program.move_rare_code(rare_line)
    return _finish(draft, variant)


@global_compiler_lock
def _finish(draft: Draft, variant: Variant) -> Lowered:
    """Run the stages that each variant has for itself."""
    lowered = optimisation.write_variant(draft, variant)

    # On text
    lowered = bounds.drop_needless_looks(lowered)
    lowered = support_code.define_atomics(lowered)
    lowered = support_code.mark_as_convergent(lowered)
    lowered = constant_tables.fit_tables(lowered)
    if draft.request.options.device:
        return symbol_names.name_by_content(lowered)
    if not draft.request.options.has_debug_info:
        lowered = symbol_names.name_entry(lowered, draft.request.title)
    if not draft.has_line_tables:
        return lowered
    return symbol_names.name_storage_for_ptx(symbol_names.name_as_in_python(lowered))


def make_exportable(lowered: Lowered, entry: str, grid_sync: object) -> Lowered:
    """Go on from `lower` to IR that is the same in every run, and that needs no cudadevrt."""
    lowered = support_code.replace_cudadevrt(lowered, grid_sync)
    lowered = support_code.forget_history(lowered)
    return symbol_names.name_stably(lowered, entry)


@dataclass(eq=False)
class Build:
    """The stages for one architecture, in order. Each runs when its product is first asked for."""

    title: str
    """What messages call the function."""
    lowered: Lowered
    options: Options
    arch: str
    takes_cubins: bool = True
    """Whether it may link cubins. If not, it links only what a later GPU can use."""
    log: str = ""
    from_cache: ClassVar[Literal[False]] = False

    def __post_init__(self) -> None:
        links, block = bool(self.lowered.link), self.lowered.needs.threads
        self._target = self.options.target(self.arch, links, block)
        self._dump = Dump(self.title, self.arch)
        self._variants = {self.lowered.variant: self}

    @functools.cached_property
    def libraries(self) -> "dict[Content, list[Call]]":
        """Read what is to be linked."""
        return read_items(self.lowered.link) if self.lowered.link else {}

    @functools.cached_property
    def plan(self) -> Plan:
        """Choose a form of each library, compile the sources, and check every call."""
        externals, target = self.lowered.externals, self._target
        # Looking for the name takes a link of its own, and only users' code could have it.
        is_known = (isinstance(x, BlockRoutine) or is_for_halves(x) for x in self.lowered.link)
        entry = None if self.options.device or all(is_known) else self.lowered.name
        return Plan(
            self.title, self.libraries, externals, target, self._dump, self.takes_cubins, entry
        )

    @property
    def entry(self) -> str:
        """Its symbol. A kernel's is not that of any linked code, which a link would confuse."""
        return self.lowered.name + "_kernel" * self.plan.defines_entry

    @functools.cached_property
    def inputs(self) -> list[Piece]:
        """Run NVVM, and put the Python code before the rest."""
        return ([self._ltoir] if self._target.lto else self._ptx_modules) + self.plan.pieces

    @functools.cached_property
    def cubin(self) -> bytes:
        """Link, and repair the debug tables. A device function's cubin is relocatable."""
        if config.DUMP_ASSEMBLY:
            self._print_assembly()
        try:
            return self._link()
        except LinkError as error:
            if not self.makes_room_after(error):
                raise
        return self._link()

    def makes_room_after(self, error: Exception) -> bool:
        """Move all captured arrays out of constant memory, if the error says that it is full."""
        if constant_tables.OUT_OF_ROOM not in str(error):
            return False
        before, self.lowered = self.lowered, constant_tables.fit_tables(self.lowered, room=0)
        for product in "inputs", "ptx", "own_ltoir", "_ltoir", "_ptx_modules":
            vars(self).pop(product, None)
        return self.lowered.modules != before.modules

    def _link(self) -> bytes:
        if self.options.device:
            # Only Python code that is itself LTO-IR keeps alive the LTO-IR that it calls.
            flags = [] if self._target.lto else [KEEP_UNUSED]
            return self.plan.as_relocatable(self.inputs, *flags).data
        code, self.log = self.plan.as_cubin(self.inputs)
        return debug_info.repair_debug_tables(self.title, code, self._target)

    # Other products

    @functools.cached_property
    def ptx(self) -> str:
        """PTX after LTO, with the linked code that takes part in it."""
        return _as_text([self.plan.as_ptx(self.inputs)] if self._target.lto else self._ptx_modules)

    @functools.cached_property
    def own_ltoir(self) -> bytes:
        """LTO-IR of the Python code alone."""
        _ = self.plan  # Making it checks the calls.
        calls = (call for calls in self.libraries.values() for call in calls)
        modules = symbol_names.call_directly(self.lowered, calls).modules
        is_same = modules == self.lowered.modules
        return (self._ltoir if is_same else self._run_nvvm(modules, "ltoir")).data

    @functools.cached_property
    def whole_program_ptx(self) -> str:
        """One PTX module with all linked code inside, for a GPU newer than the toolkit."""
        if not self._target.lto and (len(self.lowered.modules) > 1 or self.libraries):
            whole = self._copy(self.arch, self.takes_cubins)
            whole._target = whole._target._replace(lto=True)
            return whole.whole_program_ptx
        if fixed := [piece.name for piece in self.plan.pieces if not piece.is_lto]:
            raise LinkError(
                f"this GPU is newer than the toolkit, so {self.title} can link only LTO-IR and "
                f"C++ source, not {', '.join(fixed)}. Upgrade the toolkit."
            )
        return self.ptx if self._target.fma else Ptx(self.ptx).unfused().text

    # Variants

    @functools.cached_property
    def assumptions(self) -> Assumptions:
        """What its best variant assumes. Variables in linked code must exist only once."""
        assumptions = optimisation.most_assumed(self.lowered.draft)
        if not (assumptions.is_small and self.libraries):
            return assumptions
        from numba_ext._binary.kernel_facts import has_variables

        return Assumptions() if has_variables(self.cubin) else assumptions

    @functools.cached_property
    def writes(self) -> Writes:
        return optimisation.writes_of(self.lowered.draft)

    def for_variant(self, wanted: Variant) -> "Build":
        """Return a build of the same draft: that variant, or else the next that it has."""
        variant = self.assumptions.nearest_variant(wanted)
        if variant not in self._variants:
            other = replace(self, lowered=_finish(self.lowered.draft, variant), log="")
            other.libraries, other.plan = self.libraries, self.plan
            other.assumptions, other._variants = self.assumptions, self._variants
            self._variants[variant] = other
        return self._variants[variant]

    def for_arch(self, arch: str, takes_cubins: bool = True) -> "Build":
        """Return a build from the same IR and libraries, so with the same values of globals."""
        is_same = (arch, takes_cubins) == (self.arch, self.takes_cubins)
        return self if is_same else self._copy(arch, takes_cubins)

    def _copy(self, arch: str, takes_cubins: bool) -> "Build":
        other = replace(self, arch=arch, takes_cubins=takes_cubins, log="")
        other.libraries = self.libraries
        return other

    @functools.cached_property
    def _ltoir(self) -> Piece:
        return self._run_nvvm(self.lowered.modules, "ltoir")

    @functools.cached_property
    def _ptx_modules(self) -> list[Piece]:
        modules = self.lowered.modules
        # NVVM takes one debug compile unit at a time.
        groups = [(module,) for module in modules] if self._target.debug else [modules]
        return [self._run_nvvm(group, "ptx") for group in groups]

    def _run_nvvm(self, modules: Sequence[str], output: Form) -> Piece:
        optimises = self.options.optimises
        if self.plan.defines_entry:
            modules = symbol_names.renamed(modules, {self.lowered.name: self.entry})
        return run_nvvm(self.title, modules, output, self._target, optimises, self._dump)

    def _print_assembly(self) -> None:
        """Print the PTX, as NUMBA_DUMP_ASSEMBLY=1 asks."""
        stages = {"ASSEMBLY": _as_text(self._ptx_modules)}
        if self._target.lto:
            stages["ASSEMBLY (AFTER LTO)"] = self.ptx
        for stage, text in stages.items():
            print(f"{stage} {self.title}".center(80, "-"), text, "=" * 80, sep="\n")


def _as_text(pieces: Iterable[Piece]) -> str:
    return "\n".join(piece.ptx.text.strip("\0\n") for piece in pieces)
