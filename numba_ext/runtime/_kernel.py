"""A kernel for one set of argument types, and each variant's module in each context."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver
from cuda.core import ObjectCode

from numba_ext import _abi
from numba_ext._errors import LaunchError
from numba_ext._numba.api import global_compiler_lock
from numba_ext._numba.dispatch import KernelBase
from numba_ext._toolchain.architectures import Choice
from numba_ext._toolchain.targets import DEFAULT_ARCH, Arch
from numba_ext.compiler import builder
from numba_ext.compiler.assumptions import BEST, Variant
from numba_ext.compiler.options import Options
from numba_ext.compiler.request import Request
from numba_ext.runtime import contexts, streams
from numba_ext.runtime.arguments.checks import Checks
from numba_ext.runtime.contexts import Context, call

if TYPE_CHECKING:
    from numba_ext.compiler.cache.stored_builds import Restored
    from numba_ext.compiler.pipeline import Build
    from numba_ext.compiler.report.reports import Report

_Attribute = driver.CUfunction_attribute


def current_choice() -> Choice:
    """Return what to compile for: the current context's choice, or else the default architecture.

    With no GPU, kernels are still typed, so mistakes show.
    """
    return contexts.current().choice if contexts.has_gpu() else Choice(DEFAULT_ARCH, False)


class Kernel(KernelBase):
    """A function compiled for one set of argument types. Its variants are built on demand."""

    def __init__(self, function: Callable[..., Any], signature: Any, options: Options) -> None:
        self.name = function.__name__
        self.options = options
        builder.prepare(options)
        arch, _ = choice = current_choice()
        request = Request.create(function, signature, options, *choice)
        self.request = request._replace(variant=BEST)
        self.first_build = builder.build(self.request)
        self.parameters = self.request.lay_out()
        self.buffer_size = _abi.buffer_size(self.parameters)
        limit = 32_764 if Arch.parse(arch).capability >= 70 else 4096
        if self.buffer_size > limit:
            raise LaunchError(
                f"{self.name} needs {self.buffer_size:,} B of parameters; this GPU allows "
                f"{limit:,}. Pass large tuples as arrays."
            )
        self.compiles_read_only: dict[tuple[int, Any], bool] = {}
        """Whether the kernel also compiles with a read-only type at an index."""
        self.loading_kernels: dict[Any, Kernel] = {}
        """The forms of it that `jax_call` has made to take numbers from the GPU's memory."""
        self.causes: dict[Variant, str] = {}
        """For each variant but the best, what last made the Python path take it."""
        self._builds = {choice: self.first_build}
        self._loaded: dict[tuple[Context, Variant], Loaded] = {}
        lowered = self.first_build.lowered
        self.why_it_waits = ""
        """The option for which a launch must wait, to raise exceptions, if it has one."""
        if lowered.sites is not None:
            self.why_it_waits = "boundscheck=True"
        elif options.debug:
            self.why_it_waits = "debug=True"
        super().__init__(function, lowered.result, lowered.name, options.for_numba())

    def build_for(self, context: Context, variant: Variant) -> "Build | Restored":
        choice, first = context.choice, self.first_build
        if choice not in self._builds:
            request = self.request._replace(**choice._asdict())
            self._builds[choice] = (
                builder.build(request) if first.from_cache else first.for_arch(choice.arch)
            )
        return self._builds[choice].for_variant(variant)

    def load(self, context: Context, variant: Variant = BEST) -> "Loaded":
        """Return a variant or, if the kernel lacks it, the next that it has."""
        if (context, variant) not in self._loaded:
            with global_compiler_lock:
                build = self.build_for(context, variant)
                live = {key: code for key, code in self._loaded.items() if key[0].is_open}
                nearest = context, build.lowered.variant
                live[nearest] = live.get(nearest) or Loaded(self, context, build)
                self._loaded = {**live, (context, variant): live[nearest]}
        return self._loaded[context, variant]

    def reports(self) -> list["Report"]:
        """Return one for each variant that has been loaded, or else for the first build."""
        from numba_ext.compiler.report.reports import Report

        builds = {
            (context.choice, loaded.variant): self.build_for(context, loaded.variant)
            for (context, _), loaded in self._loaded.items()
        }
        return [
            Report(self.request, build, self.causes.get(build.lowered.variant, ""))
            for build in [builds[key] for key in sorted(builds)] or [self.first_build]
        ]

    def bind(self) -> None:
        self.load(contexts.current())

    def _optimised_ir(self) -> tuple[str, ...]:
        lowered = self.first_build.lowered
        return lowered.modules if self.first_build.from_cache or lowered.draft.program else ()

    def _numba_function(self, is_general: bool) -> Any:
        loaded = self.load(contexts.current(), Variant.GENERAL if is_general else BEST)
        if is_general:  # This is the handle that other code launches.
            loaded.context.never_unloaded.add(loaded)
        return loaded.numba_function

    def _current_build(self, is_general: bool) -> "Build | Restored":
        return self.build_for(contexts.current(), Variant.GENERAL if is_general else BEST)


class Loaded:
    """One variant of a kernel in one context."""

    def __init__(self, kernel: Kernel, context: Context, build: "Build | Restored") -> None:
        self.name, self.context, self.variant = kernel.name, context, build.lowered.variant
        self.checks = Checks(build.assumptions, kernel.parameters)
        if context.choice.as_ptx:
            code = ObjectCode.from_ptx(build.whole_program_ptx.encode() + b"\0")
        else:
            code = ObjectCode.from_cubin(build.cubin)
        lowered = build.lowered
        modules, linked = context.modules, dict.fromkeys(lowered.link)
        self.numba_function = modules.load(
            code, build.entry, linked, kernel.target_context.enable_nrt
        )
        modules.keep_for(self, self.numba_function, lowered.result)
        self.kernel = self.numba_function.kernel
        self.function = int(call(driver.cuKernelGetFunction, self.kernel.handle))
        if modules.can_unload:
            # Unloading waits for all running work. So does loading, so here it costs no more.
            with streams.sparing_captures():
                modules.unload()
        attributes = self.kernel.attributes
        self.max_threads: int = attributes.max_threads_per_block
        self.static_shared: int = attributes.shared_size_bytes
        self.max_dynamic_shared: int = attributes.max_dynamic_shared_size_bytes
        self.needs = lowered.needs
        if self.needs.threads and not context.choice.as_ptx:
            from numba_ext.runtime import _mailboxes

            _mailboxes.connect(context, code)
        self.launch_bound = kernel.options.most_threads
        self.latest_forall = (0, 0)
        """The latest amount of shared memory that `forall` was given, and its block size."""
        if (carveout := kernel.options.carveout_percent()) is not None:
            self._set(_Attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, carveout)
        self.code = code
        self.exceptions = None
        if kernel.why_it_waits:
            from numba_ext.runtime._exceptions import Exceptions

            self.exceptions = Exceptions(code, build.entry, lowered)

    def _set(self, attribute: Any, value: int) -> None:
        call(
            driver.cuKernelSetAttribute,
            attribute,
            value,
            self.kernel.handle,
            self.context.device_id,
        )

    def allow_dynamic_shared(self, size: int) -> None:
        self._set(_Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, size)
        self.max_dynamic_shared = size

    def allow_large_clusters(self) -> None:
        self._set(_Attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)

    def forall_block(self, shared: int) -> int:
        known_shared, block = self.latest_forall
        if not block or known_shared != shared:
            best = self.kernel.occupancy.max_potential_block_size
            block = self.needs.threads or best(shared, self.max_threads).max_block_size
            self.latest_forall = (shared, block)
        return block
