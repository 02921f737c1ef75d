"""What `nx.jit` returns. The launch path is imported at its first use, so defining is quick."""

from __future__ import annotations

import functools
import inspect
import math
import pickle
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from numba_ext._numba import dispatch, frontend
from numba_ext._numba.names import NumbaPerformanceWarning, Type, config, global_compiler_lock
from numba_ext.compiler._options import Options
from numba_ext.compiler._request import parse_signature
from numba_ext.debug._selection import lowering_for
from numba_ext.linking._target import check_arch
from numba_ext.runtime._native_path import WHY_UNAVAILABLE, Configurable

if TYPE_CHECKING:
    from numba_ext.runtime._configuration import Configuration
    from numba_ext.runtime._kernel import Kernel
    from numba_ext.runtime._launch import Launch

_SMALL_GRID = 128


def _portable(link: Sequence[object]) -> tuple[object, ...]:
    if not link:
        return ()
    from numba_ext.linking._library import portable_link_item

    return tuple(map(portable_link_item, link))


class Dispatcher(Configurable, dispatch.DispatcherBase):
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        # Users append to `kernel.extensions`, and stock shares that list with later kernels.
        options = options._replace(extensions=list(options.extensions or ()))
        super().__init__(function, options.for_stock())
        self._options = options
        self._name = function.__name__
        self._signature = inspect.signature(function)
        self._parameter_names = tuple(map(sys.intern, self._signature.parameters))
        self._is_positional = all(
            each.kind == each.POSITIONAL_OR_KEYWORD for each in self._signature.parameters.values()
        )
        self._kernels: dict[tuple[Type, ...], Kernel] = {}
        self._callbacks: dict[Any, list[Any]] = {}
        self._table: Any = None
        self._has_judged_grid = False

    def __repr__(self) -> str:
        return f"CUDADispatcher({self.py_func}, by numba_ext)"

    def _sibling(self) -> Self:
        return type(self)(self.py_func, self._options)

    # Compiling

    @global_compiler_lock
    def compile(self, sig: Any) -> Kernel:
        """Compile the kernel for a signature and, where there is a GPU, load it."""
        from numba_ext.runtime import _context
        from numba_ext.runtime._kernel import Kernel

        if self._options.device:
            raise RuntimeError("Cannot compile a device function as a kernel")
        argument_types, _ = parse_signature(sig)
        if argument_types not in self._kernels:
            if self._is_fixed:
                raise RuntimeError("Compilation disabled")
            kernel = Kernel(self.py_func, sig, self._options)
            if _context.has_gpu():
                kernel.bind()
            self._count_build(argument_types, kernel.first_build.from_cache)
            self._kernels[argument_types] = kernel
            self.overloads.setdefault(argument_types, kernel)
        return self._kernels[argument_types]

    @global_compiler_lock
    def compile_device(self, args: tuple[Type, ...], return_type: Type | None = None) -> Any:
        from numba_ext.runtime._kernel import current_choice

        if args in self.overloads:
            return self.overloads[args]
        capability = frontend.capability_being_compiled_for() or divmod(
            check_arch(current_choice().arch), 10
        )
        with frontend.compiling_for(capability, lowering_for):
            result = super().compile_device(args, return_type)
        for item in _portable(self._options.link):
            dispatch.link_into_callers(result, item)
        return result

    def enable_caching(self) -> None:
        self._options = self._options._replace(cache=True)

    def recompile(self) -> None:
        self._kernels.clear()
        self._forget_plans()
        super().recompile()

    def typeof_pyval(self, val: Any) -> Type:
        from numba_ext.runtime import _arguments

        return _arguments.type_of(_arguments.resolve(val), bool(self._options.extensions))

    # Configuring

    def _subscript(self, key: Any) -> Configuration:
        if not isinstance(key, tuple | list) or not 2 <= len(key) <= 4:
            raise ValueError("must specify at least the griddim and blockdim")
        configuration = self.configure(*key)
        self._warn_if_small(configuration.griddim)
        return configuration

    def _warn_if_small(self, grid: tuple[int, ...]) -> None:
        """Stock's hint, for a kernel's first grid only: the native path sees no later ones."""
        is_first, self._has_judged_grid = not self._has_judged_grid, True
        is_wanted = config.CUDA_LOW_OCCUPANCY_WARNINGS and not config.DISABLE_PERFORMANCE_WARNINGS
        if is_first and is_wanted and (blocks := math.prod(grid)) < _SMALL_GRID:
            hint = "will likely result in GPU under-utilization due to low occupancy."
            warnings.warn(NumbaPerformanceWarning(f"Grid size {blocks} {hint}"), stacklevel=2)

    def configure(
        self, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
    ) -> Configuration:
        from numba_ext.runtime._configuration import Configuration

        return Configuration(self, griddim, blockdim, stream, sharedmem)

    def _configure_forall(
        self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
    ) -> Configuration:
        from numba_ext.runtime._configuration import Configuration

        return Configuration.for_tasks(self, ntasks, tpb, stream, sharedmem)

    def _callbacks_for(self, key: Any) -> list[Any]:
        self._forget_plans()
        return self._callbacks.setdefault(key, [])

    # Launching

    def call(self, args: tuple[Any, ...], launch_config: Configuration) -> None:
        self._launch(launch_config, args, {})

    def _launch(
        self, configuration: Configuration, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        from numba_ext.runtime import _arguments, _context, _launch, _selection

        values = self._bind(args, kwargs)
        resolved, argument_types = [], []
        for name, value in zip(self._parameter_names, values, strict=True):
            try:
                resolved.append(_arguments.resolve(value))
                if not self._is_fixed:
                    has_extensions = bool(self._options.extensions)
                    argument_types.append(_arguments.type_of(resolved[-1], has_extensions))
            except (TypeError, OverflowError) as error:
                raise _arguments.blame(error, self._name, name) from None
        if self._is_fixed:
            kernel = _selection.select(list(self._kernels.values()), resolved)
        else:
            owner, key = self._for_configuration(configuration), tuple(argument_types)
            kernel = owner._kernels.get(key) or owner._compile_for_launch(
                key, values, configuration
            )
        if self._callbacks and self._callbacks.get(configuration.key):
            dispatch.run_pre_launch_callbacks(kernel, configuration, values)

        context = _context.current()
        launch = _launch.Launch(kernel, context, configuration, values, resolved)
        if not self._has_judged_grid:
            self._warn_if_small(launch.config.grid)
        launch.run()
        if self._can_go_native(kernel) and launch.is_plain and configuration.core_config is None:
            self._teach(kernel, launch, configuration, values)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if self._is_positional and not kwargs and len(args) == len(self._parameter_names):
            return args
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}({', '.join(self._parameter_names)}): {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _can_go_native(self, kernel: Kernel) -> bool:
        needs_python = kernel.debug or kernel.cooperative or self._depends_on_configuration
        is_plain = self._is_positional and not self._callbacks and not needs_python
        return WHY_UNAVAILABLE is None and is_plain

    def _teach(
        self, kernel: Kernel, launch: Launch, configuration: Configuration, values: tuple[Any, ...]
    ) -> None:
        from numba_ext.runtime import _plans

        loaded, context = launch.loaded, launch.loaded.context
        if self._table is None:
            self._table = _plans.packer.Table(
                self._parameter_names, self.py_func.__defaults__ or ()
            )
        _plans.connect_driver()
        _plans.introduce_stream(configuration.named_stream)
        context.dispatchers.add(self)
        _plans.teach(
            self._table,
            values,
            launch.leaves,
            kernel.parameters,
            context=context.driver_id,
            device=context.device_id,
            function=loaded.function,
            event=context.ordering_event,
            max_threads=loaded.max_threads,
            max_shared=loaded.max_dynamic_shared - loaded.needs.reserved_shared,
            required_threads=loaded.needs.threads,
            reserved_shared=loaded.needs.reserved_shared,
            forall_shared=loaded.forall[0],
            forall_block=loaded.forall[1],
        )

    def _forget_plans(self) -> None:
        if self._table is not None:
            self._table.clear()

    # Pickling. Compiled code is left out; linked files go in by content.

    def __reduce__(self) -> tuple[Any, ...]:
        from numba_ext._numba import pickling

        return _load_v3, (pickling.dumps(self, _portable), self._uuid)

    def _reduce_states(self) -> dict[str, Any]:
        options = self._options._replace(link=_portable(self._options.link))
        fixed = [each.signature for each in self.overloads.values()] if self._is_fixed else None
        return {
            "version": 1,
            "function": self.py_func,
            "options": options.as_dict(),
            "signatures": fixed,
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
        """Stored pickles name this class and these parameters: keep them."""
        dispatcher = cls(function, Options(**options))
        if signatures is not None:
            dispatcher._compile_only(signatures, specialized)
        return dispatcher


@functools.lru_cache(128)
def _load_v3(pickled: bytes, identity: str) -> Dispatcher:
    """Stored pickles name this function: keep its place and its parameters.

    A worker is sent the same kernel with every task, and must not compile it every time.
    """
    return pickle.loads(pickled)
