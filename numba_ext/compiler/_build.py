"""From NVVM IR and linked code to PTX, LTO-IR and a cubin, for one architecture."""

import contextlib
import functools
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from cuda.core import Program, ProgramOptions

from numba_ext._errors import Error, LinkError
from numba_ext._numba import frontend
from numba_ext._numba.block_needs import SCRATCH, needs_of
from numba_ext._numba.names import config
from numba_ext.compiler._options import Options
from numba_ext.compiler._request import Request
from numba_ext.compiler._tables import with_sound_tables
from numba_ext.debug._selection import lowering_for
from numba_ext.linking._calls import C_SYMBOL, Call
from numba_ext.linking._content import Content
from numba_ext.linking._declaration import inferring_for
from numba_ext.linking._dump import Dump
from numba_ext.linking._link import KEEP_UNUSED
from numba_ext.linking._pieces import Form, Piece
from numba_ext.linking._plan import Plan, read_items

_has_numba_debug = functools.cache(frontend.nvvm_has_numba_debug)
_MAY_FUSE = r"(?<![\w.])(mul|add|sub)((?:\.ftz)?(?:\.sat)?\.(?:b?f16|f32|f64)(?:x2)?\s)"


def unfused(ptx: str) -> str:
    """fma=False for an assembler that takes no options from us. Inline PTX names no rounding."""
    return re.sub(_MAY_FUSE, r"\1.rn\2", ptx)


def _as_text(modules: Iterable[bytes]) -> str:
    return "\n".join(module.decode().strip("\0\n") for module in modules)


@dataclass(eq=False)
class Build:
    """Each product is made when it is first asked for."""

    title: str
    """What messages call the function."""
    lowered: frontend.Lowered
    options: Options
    arch: str
    log: str = ""
    from_cache: ClassVar[bool] = False

    @classmethod
    def start(cls, request: Request) -> "Build":
        """Python to NVVM IR."""
        function, arguments, returns, options, arch, _ = request
        settings = options.for_lowering()
        target = options.target(arch)
        capability = divmod(target.capability, 10)
        with inferring_for(target):
            lowered = frontend.lower(
                function, arguments, returns, capability, settings, lowering_for
            )
        if options.device and SCRATCH in lowered.externals:
            raise Error(
                f"{request.title} uses numba_ext.mathdx, so it cannot be compiled alone: its "
                "kernel must know the block size and shared memory it needs. Call it from Python."
            )
        return cls(request.title, lowered, options, arch)

    def __post_init__(self) -> None:
        links, block = bool(self.lowered.link), needs_of(self.lowered).threads
        self._target = self.options.target(self.arch, links, block)
        self._dump = Dump(self.title, self.arch)

    def for_arch(self, arch: str) -> "Build":
        """From the same IR, so with the same values of globals."""
        return self if arch == self.arch else self._copy(arch)

    def _copy(self, arch: str) -> "Build":
        other = replace(self, arch=arch, log="")
        other.libraries = self.libraries
        return other

    @functools.cached_property
    def libraries(self) -> dict[Content, list[Call]]:
        return read_items(self.lowered.link)

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan(self.title, self.libraries, self.lowered.externals, self._target, self._dump)

    def without_cubins(self, arch: str) -> "Build":
        """One that links only what a later GPU can use."""
        other = self._copy(arch)
        other._target = other._target._replace(takes_cubins=False)
        return other

    @functools.cached_property
    def own_ltoir(self) -> bytes:
        """The Python code alone. A later link has no wrappers, so it calls C symbols directly."""
        _ = self.plan  # Making it checks the calls.
        modules = self.lowered.modules
        for call in (call for calls in self.libraries.values() for call in calls):
            wrapper, symbol = f'@"{call.symbol}"', f'@"{call.name}"'
            if call.has_c_convention and C_SYMBOL.fullmatch(call.name):
                modules = tuple(x if symbol in x else x.replace(wrapper, symbol) for x in modules)
        is_same = modules == self.lowered.modules
        return (self._ltoir if is_same else self._run_nvvm(modules, "ltoir")).data

    @functools.cached_property
    def ptx(self) -> str:
        """After LTO, with the linked code that takes part in it."""
        if self._target.lto:
            return _as_text([self.plan.as_ptx(self.inputs).data])
        return _as_text(piece.data for piece in self._ptx_modules)

    @functools.cached_property
    def cubin(self) -> bytes:
        if config.DUMP_ASSEMBLY:
            self._print_assembly()
        if self.options.device:
            # Only Python code that is itself LTO-IR keeps alive the LTO-IR that it calls.
            flags = [] if self._target.lto else [KEEP_UNUSED]
            return self.plan.as_relocatable(self.inputs, *flags).data
        code, self.log = self._link()
        return with_sound_tables(self.title, code, self._target)

    def _link(self) -> tuple[bytes, str]:
        if self._target.debug and not self._target.max_registers:
            # Unoptimised code takes so many registers that a large block would not launch.
            with contextlib.suppress(LinkError):  # Linked code may need more.
                return self.plan.link(self.inputs, "cubin", "-maxrregcount=64")
        return self.plan.link(self.inputs, "cubin")

    def _print_assembly(self) -> None:
        """For NUMBA_DUMP_ASSEMBLY=1."""
        stages = {"ASSEMBLY": _as_text(piece.data for piece in self._ptx_modules)}
        if self._target.lto:
            stages["ASSEMBLY (AFTER LTO)"] = self.ptx
        for stage, text in stages.items():
            print(f"{stage} {self.title}".center(80, "-"), text, "=" * 80, sep="\n")

    @functools.cached_property
    def whole_program_ptx(self) -> str:
        """One PTX module with all linked code inside, for a GPU newer than the toolkit."""
        if not self._target.lto and (len(self.lowered.modules) > 1 or self.libraries):
            whole = self._copy(self.arch)
            whole._target = whole._target._replace(lto=True)
            return whole.whole_program_ptx
        if fixed := [piece.name for piece in self.plan.pieces if not piece.is_lto]:
            raise LinkError(
                f"this GPU is newer than the toolkit, so {self.title} can link only LTO-IR and "
                f"C++ source, not {', '.join(fixed)}. Upgrade the toolkit."
            )
        return self.ptx if self._target.fma else unfused(self.ptx)

    @functools.cached_property
    def inputs(self) -> list[Piece]:
        return ([self._ltoir] if self._target.lto else self._ptx_modules) + self.plan.pieces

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
        # CUDA 13.5 cannot read LTO-IR that has full debug information.
        debug = self._target.debug and output == "ptx"
        settings: dict[str, Any] = self._target.shared_options()
        # Line information is already in the IR.
        settings.pop("lineinfo", None)
        options = ProgramOptions(
            name=self.title,
            extra_sources=[(f"callee{n}", ir) for n, ir in enumerate(modules[1:])] or None,
            use_libdevice=True,
            link_time_optimization=output == "ltoir" or None,
            device_code_optimize=self.options.optimises,
            debug=debug or None,
            numba_debug=(debug and _has_numba_debug()) or None,
            **settings,
        )
        write = self._dump.step("nvvm", options.as_bytes("nvvm", output) if self._dump else ())
        for number, module in enumerate(modules):
            write(f"input{number}.ll", module)
        log = io.StringIO()
        try:
            code = bytes(Program(modules[0], "nvvm", options).compile(output, logs=log).code)
        except Exception as error:  # cuda.core's error classes are private.
            write("log.txt", str(error))
            raise Error(f"NVVM cannot compile {self.title} for {self.arch}:\n{error}") from error
        write(f"output.{output}", code)
        if messages := log.getvalue().strip("\0 \n"):
            write("log.txt", messages)
            warnings.warn(f"NVVM, compiling {self.title}:\n{messages}", stacklevel=2)
        return Piece.of(self.title, output, self.arch, code)
