"""`Dispatcher`, which `nx.jit` returns: a function and the kernels compiled from it.

The launch path is imported at its first use, so defining a kernel is quick.
"""

from __future__ import annotations

import functools
import math
import pickle
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from numba_ext._numba import dispatch
from numba_ext._numba.api import NumbaPerformanceWarning, Type, config, global_compiler_lock
from numba_ext._numba.device_reset import survive_resets
from numba_ext._numba.signatures import Parsed, as_written, signature_of
from numba_ext.compiler.options import Options
from numba_ext.runtime import tracers
from numba_ext.runtime.arguments.binding import Parameters
from numba_ext.runtime.native.availability import Configurable

if TYPE_CHECKING:
    from numba_ext._tables import Several
    from numba_ext.compiler.report.reports import Report
    from numba_ext.runtime._configuration import Configuration
    from numba_ext.runtime._kernel import Kernel

_SMALL_GRID = 128


def _portable(link: Sequence[object]) -> tuple[object, ...]:
    if not link:
        return ()
    from numba_ext.linking._library import portable_link_item

    return tuple(map(portable_link_item, link))


@functools.cache
def _configuration_class() -> type[Configuration]:
    """Return `Configuration`, importing it once: an import statement costs over a microsecond."""
    from numba_ext.runtime._configuration import Configuration

    return Configuration


class Dispatcher(Configurable, dispatch.DispatcherBase):
    # Users hold this object, so even the names that the rest of the package uses have underscores.

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        # Users append to `kernel.extensions`, and numba-cuda shares that list with later kernels.
        options = options._replace(extensions=list(options.extensions or ()))
        function = as_written(function)
        survive_resets()  # From the first kernel on, launched or not.
        tracers.await_pytorch(Dispatcher, _configuration_class)
        super().__init__(function, options.for_numba())
        self._options = options
        self._name = function.__name__
        self._parameters = Parameters(function)
        self._kernels: dict[tuple[Type, ...], Kernel] = {}
        self._callbacks: dict[Any, list[Any]] = {}
        self._table: Any = None
        """The native packer's plans, from the first launch that leaves one."""
        self._has_judged_grid = False
        self._build_count = 0
        """It tells PyTorch's graphs that a kernel is new, and may write to other arguments."""
        self._edition = tracers.new_edition(self)

    def __repr__(self) -> str:
        return f"CUDADispatcher({self.py_func}, by numba_ext)"

    def _sibling(self) -> Self:
        return type(self)(self.py_func, self._options)

    # Compiling

    def _parse(self, signature: Any) -> Parsed:
        return signature_of(self.py_func, signature, self._options.keep_float32)

    @global_compiler_lock
    def compile(self, sig: Any) -> Kernel:
        """Compile the kernel for a signature and, where there is a GPU, load it."""
        from numba_ext.runtime import contexts
        from numba_ext.runtime._kernel import Kernel

        if self._options.device:
            raise RuntimeError("Cannot compile a device function as a kernel")
        argument_types, _ = self._parse(sig)
        if argument_types not in self._kernels:
            if self._is_fixed:
                raise RuntimeError("Compilation disabled")
            kernel = Kernel(self.py_func, sig, self._options)
            if contexts.has_gpu():
                kernel.bind()
            self._count_build(argument_types, kernel.first_build.from_cache)
            self._kernels[argument_types] = kernel
            self._build_count += 1
            self.overloads.setdefault(argument_types, kernel)
        return self._kernels[argument_types]

    @global_compiler_lock
    def compile_device(self, args: tuple[Type, ...], return_type: Type | None = None) -> Any:
        if args in self.overloads:
            return self.overloads[args]
        from numba_ext._numba.build_hooks import capability_being_built_for
        from numba_ext._toolchain.architectures import check_arch
        from numba_ext.compiler.passes.python import building
        from numba_ext.runtime._kernel import current_choice

        capability = capability_being_built_for() or divmod(check_arch(current_choice().arch), 10)
        with building(capability, self._options):
            result = super().compile_device(args, return_type)
        for item in _portable(self._options.link):
            dispatch.link_into_callers(result, item)
        if self._options.boundscheck:
            dispatch.check_callers(result)
        return result

    def report(self) -> Several[Report]:
        """Return what each compiled variant uses, writes and assumes, with hints.

        They print as tables.
        """
        from numba_ext._tables import Several

        reports = (each for kernel in list(self._kernels.values()) for each in kernel.reports())
        return Several(reports, f"{self._name} has not been compiled yet; launch it first")

    def enable_caching(self) -> None:
        self._options = self._options._replace(cache=True)

    def recompile(self) -> None:
        self._kernels.clear()
        self._edition = tracers.new_edition(self)
        self._forget_plans()
        self._forget_siblings()
        super().recompile()

    def typeof_pyval(self, val: Any) -> Type:
        if type(val) is dispatch.StandIn:
            return val._numba_type_
        from numba_ext.runtime.arguments import matching, readers

        resolved = readers.resolve(val, bool(self._options.extensions))
        return matching.type_of(resolved, self._options.keep_float32)

    def _types_of(self, args: Sequence[Any]) -> tuple[Type, ...]:
        return super()._types_of(self._parameters.with_constants(args))

    # Configuring

    def _subscript(self, key: Any) -> Configuration:
        if tracers.TracedLaunch and tracers.TracedLaunch.is_tracing(key):
            return tracers.TracedLaunch(self, key, is_forall=False)
        configuration = _configuration_class().for_subscript(self, key)
        self._warn_if_small(configuration.griddim)
        return configuration

    def _warn_if_small(self, grid: tuple[int, ...]) -> None:
        """Warn of a grid too small to fill the GPU, as numba-cuda does.

        Only a kernel's first grid is judged: the native path sees no later ones.
        """
        is_first, self._has_judged_grid = not self._has_judged_grid, True
        is_wanted = config.CUDA_LOW_OCCUPANCY_WARNINGS and not config.DISABLE_PERFORMANCE_WARNINGS
        if is_first and is_wanted and (blocks := math.prod(grid)) < _SMALL_GRID:
            hint = "will likely result in GPU under-utilization due to low occupancy."
            warnings.warn(NumbaPerformanceWarning(f"Grid size {blocks} {hint}"), stacklevel=2)

    def configure(
        self, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
    ) -> Configuration:
        return _configuration_class()(self, griddim, blockdim, stream, sharedmem)

    def _configure_forall(
        self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
    ) -> Configuration:
        key = ntasks, tpb, stream, sharedmem
        if tracers.TracedLaunch and tracers.TracedLaunch.is_tracing(key):
            return tracers.TracedLaunch(self, key, is_forall=True)
        return _configuration_class().for_tasks(self, *key)

    def _callbacks_for(self, key: Any) -> list[Any]:
        self._forget_plans()
        return self._callbacks.setdefault(key, [])

    # Launching

    def call(self, args: tuple[Any, ...], launch_config: Configuration) -> None:
        from numba_ext.runtime._launch import launch_in_python

        launch_in_python(self, launch_config, args, {})

    def _forget_plans(self) -> None:
        if self._table is not None:
            self._table.clear()

    # Pickling. Compiled code is left out; linked files go in by content.

    def __reduce__(self) -> tuple[Any, ...]:
        from numba_ext._numba import pickling

        return _load_v3, (pickling.dumps(self, _portable), self._uuid)

    def _reduce_states(self) -> dict[str, Any]:
        options = self._options._replace(link=_portable(self._options.link))
        return {
            "version": 1,
            "function": self.py_func,
            "options": options.for_pickle(),
            "signatures": dispatch.declared_signatures(self),
            "specialized": self.specialized,
        }

    @classmethod
    def _rebuild(
        cls,
        version: int,
        function: Callable[..., Any],
        options: dict[str, Any],
        signatures: list[Any] | None,
        specialized: bool,
    ) -> Self:
        """Make a dispatcher from what `_reduce_states` returned.

        Stored pickles name this class and these parameters: keep them.
        """
        dispatcher = cls(function, Options(**options))
        if signatures is not None:
            dispatcher._compile_only(signatures, specialized)
        return dispatcher


@functools.lru_cache(128)
def _load_v3(pickled: bytes, identity: str) -> Dispatcher:
    """Unpickle a dispatcher, or return the one already made from the same pickle.

    A worker is sent the same kernel with every task, and must not compile it every time. `identity`
    keeps apart two dispatchers that pickle alike. Stored pickles name this function: keep its place
    and its parameters.
    """
    return pickle.loads(pickled)
