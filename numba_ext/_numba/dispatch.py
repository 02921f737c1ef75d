"""numba-cuda's dispatcher, kernel and launch configuration, opened up for subclassing.

Ours derive from numba-cuda's so that Numba can type calls to them, and so that `inspect_*`,
pickling and launch-sensitive compiler extensions keep working.
"""

import abc
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, SimpleNamespace
from typing import Any, Self, TypeVar

from cuda.core import ObjectCode
from numba.cuda import dispatcher
from numba.cuda.core import typeinfer

from numba_ext._numba.api import Type
from numba_ext._numba.compile_results import is_for_one_configuration
from numba_ext._numba.patches import Patch
from numba_ext._numba.signatures import Parsed, signature_of

PlainDispatcher = dispatcher.CUDADispatcher
"""What numba-cuda's own `cuda.jit` returns."""

_ASKS_FOR_CHECKS = "numba_ext_asks_for_checks"
_Twin = TypeVar("_Twin", bound="DispatcherBase")


class ConfigurationBase(dispatcher._LaunchConfiguration):
    """The launch configuration that compiler extensions find in `numba.cuda.launchconfig`."""

    _kernel_launch_config_sensitive = None


class StandIn:
    """An argument of which only the type is known."""

    def __init__(self, numba_type: Type) -> None:
        self._numba_type_ = numba_type


def _of_best_variant(name: str) -> Any:
    """Return one of numba-cuda's reports on a kernel, about the variant that most launches use."""
    inherited = getattr(dispatcher._Kernel, name)
    if isinstance(inherited, property):
        return property(lambda self: inherited.__get__(self._best))
    return functools.wraps(inherited)(lambda self, *args, **kw: inherited(self._best, *args, **kw))


class KernelBase(dispatcher._Kernel):
    """A kernel whose machine code does not come from numba-cuda's linker.

    Its library has the code for any arguments, since whoever launches that checks nothing.
    """

    regs_per_thread = _of_best_variant("regs_per_thread")
    const_mem_size = _of_best_variant("const_mem_size")
    shared_mem_per_block = _of_best_variant("shared_mem_per_block")
    max_threads_per_block = _of_best_variant("max_threads_per_block")
    local_mem_per_thread = _of_best_variant("local_mem_per_thread")
    inspect_asm = _of_best_variant("inspect_asm")
    inspect_lto_ptx = _of_best_variant("inspect_lto_ptx")
    inspect_sass = _of_best_variant("inspect_sass")
    inspect_sass_cfg = _of_best_variant("inspect_sass_cfg")

    def __init__(self, function: Any, result: Any, entry: str, options: dict[str, Any]) -> None:
        self.py_func, self.signature = function, result.signature
        self.argtypes = tuple(result.signature.args)
        self.entry_name, self.cooperative = entry, result.library.use_cooperative
        for name in ("debug", "lineinfo", "launch_bounds", "shared_memory_carveout"):
            setattr(self, name, options[name])
        self.extensions = options["extensions"] or []
        for name in ("call_helper", "target_context", "fndesc", "environment"):
            setattr(self, name, getattr(result, name))
        self._type_annotation = result.type_annotation
        self.objectmode, self.entry_point = False, None
        self.launch_config_sensitive = is_for_one_configuration(result)
        self._codelibrary = self._connected(result.library, is_general=True)

    @property
    def captured_arrays(self) -> list[Any]:
        """The arrays on the GPU whose addresses are in its code."""
        return list(self._codelibrary.referenced_objects.values())

    @functools.cached_property
    def _best(self) -> SimpleNamespace:
        library = self._codelibrary
        twin = library.codegen.create_library(library.name, nvvm_options=library._nvvm_options)
        twin._llvm_strs = list(self._optimised_ir() or library.llvm_strs)
        return SimpleNamespace(_codelibrary=self._connected(twin, is_general=False))

    def _connected(self, library: Any, is_general: bool) -> Any:
        """Give a library our machine code. Every inherited method reaches it through these."""
        build = functools.partial(self._current_build, is_general)
        library.get_cufunc = functools.partial(self._numba_function, is_general)
        library.get_cubin = lambda cc=None: ObjectCode.from_cubin(build().cubin)
        library.get_lto_ptx = lambda cc=None: build().ptx
        library.get_linkerinfo = lambda cc=None: build().log
        return library

    @abc.abstractmethod
    def _optimised_ir(self) -> tuple[str, ...]:
        """The modules of the best variant, or none if the optimiser did not run."""

    @abc.abstractmethod
    def _numba_function(self, is_general: bool) -> Any:
        """numba-cuda's handle on this kernel in the current context."""

    @abc.abstractmethod
    def _current_build(self, is_general: bool) -> Any:
        """The build for the current GPU."""


class DispatcherBase(dispatcher.CUDADispatcher):
    @abc.abstractmethod
    def _sibling(self) -> Self:
        """A new dispatcher with the same function and options."""

    def _parse(self, signature: Any) -> Parsed:
        return signature_of(self.py_func, signature)

    def _types_of(self, args: Sequence[Any]) -> tuple[Type, ...]:
        """The types that a launch gives these arguments."""
        return tuple(map(self.typeof_pyval, args))

    def specialize(self, *args: Any) -> Self:
        """A dispatcher compiled for the types of `args` alone."""
        # numba-cuda's would make its own dispatcher, as would the next method.
        if self.specialized:
            raise RuntimeError("Dispatcher already specialized")
        argument_types = self._types_of(args)
        if argument_types not in self.specializations:
            sibling = self._sibling()
            sibling._compile_only([argument_types], specialized=True)
            self.specializations[argument_types] = sibling
        return self.specializations[argument_types]

    def _get_launch_config_specialization(self, key: Any) -> Any:
        if key not in self._launch_config_specializations:
            sibling = self._launch_config_specializations[key] = self._sibling()
            sibling._launch_config_sensitive = sibling._launch_config_is_specialized = True
            sibling._launch_config_specialization_key = sibling._launch_config_default_key = key
        return self._launch_config_specializations[key]

    def _compile_only(self, signatures: list[Any], specialized: bool) -> None:
        """Compile these signatures now, and no others later."""
        for signature in signatures:
            if self.targetoptions["device"]:
                # This lets a device function call itself.
                with typeinfer.register_dispatcher(self):
                    self.compile_device(*self._parse(signature))
            else:
                self.compile(signature)
        self._specialized = specialized
        self.disable_compile()

    def _forget_siblings(self) -> None:
        self.specializations.clear()
        self._launch_config_specializations.clear()

    def compile_device(self, args: tuple[Type, ...], return_type: Type | None = None) -> Any:
        result = super().compile_device(args, return_type)
        self._entry_points.add(result.entry_point)
        return result

    @functools.cached_property
    def _entry_points(self) -> set[int]:
        """The keys under which Numba's context lists this function's code, for its callers."""
        return set()

    def _make_finalizer(self) -> Callable[[], None]:
        # numba-cuda's holds each kernel, whose globals may hold this dispatcher: none would go.
        return functools.partial(_remove_entry_points, self.targetctx, self._entry_points)

    @property
    def _is_fixed(self) -> bool:
        return not self._can_compile

    @property
    def _depends_on_configuration(self) -> bool:
        return bool(self._launch_config_sensitive)

    def _for_configuration(self, configuration: ConfigurationBase) -> Self:
        return self._select_launch_config_dispatcher(configuration)

    def _compile_for_launch(
        self, argument_types: tuple[Type, ...], values: Any, configuration: ConfigurationBase
    ) -> Any:
        """Compile with `launchconfig.current_launch_config()` set, as only numba-cuda's C can.

        Our kernels never enter its table, so it always finds no match and calls `compile`.
        """
        stand_ins = map(StandIn, argument_types)
        with _showing(configuration, values):
            kernel = self._cuda_call(*stand_ins, **{dispatcher._LAUNCH_CONFIG_KW: configuration})
        self._update_launch_config_sensitivity(kernel, configuration)
        return kernel

    def _count_build(self, signature: Any, from_cache: bool) -> None:
        (self._cache_hits if from_cache else self._cache_misses)[signature] += 1


def _remove_entry_points(context: Any, entry_points: set[int]) -> None:
    while entry_points:
        context.remove_user_function(entry_points.pop())


@contextlib.contextmanager
def _showing(configuration: ConfigurationBase, values: Any) -> Iterator[None]:
    earlier = configuration._push_args(values)
    try:
        yield
    finally:
        configuration._pop_args(earlier)


def run_pre_launch_callbacks(kernel: Any, configuration: ConfigurationBase, values: Any) -> None:
    with _showing(configuration, values):
        for callback in configuration.pre_launch_callbacks:
            callback(kernel, configuration)


def before_plain_launches(action: Callable[[CodeType | None, Any, tuple[Any, ...]], None]) -> None:
    """Call `action` before each launch of numba-cuda's.

    It gets the function's code, the stream, and the arguments with the captured arrays.
    """

    def telling(launch: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(launch)
        def tell_and_launch(
            kernel: Any, args: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
        ) -> Any:
            code = getattr(getattr(kernel, "py_func", None), "__code__", None)
            action(code, stream, (*args, *kernel.library.referenced_objects.values()))
            return launch(kernel, args, griddim, blockdim, stream, sharedmem)

        return tell_and_launch

    Patch.PLAIN_LAUNCHES.wrap(telling)


def twin_of(kernel: Any, make: Callable[[Any], _Twin]) -> _Twin:
    """Return our dispatcher for one of numba-cuda's, made anew whenever that one has changed.

    The twin is kept in the kernel's cache, since flushing that is the only trace of `recompile`.
    """
    cache, signatures = kernel._cache, None if kernel._can_compile else kernel.signatures
    state = signatures, list(kernel.targetoptions.get("extensions") or ())
    known_state, twin = vars(cache).get("_numba_ext_twin", (None, None))
    if state != known_state:
        twin = make(kernel)
        if signatures is not None:
            twin._compile_only(signatures, kernel.specialized)
        cache._numba_ext_twin = state, twin
        cache.flush = functools.partial(_flush_with_twin, cache)
    return twin


def _flush_with_twin(cache: Any) -> None:
    vars(cache).pop("_numba_ext_twin", None)
    type(cache).flush(cache)


def declared_signatures(kernel: Any) -> list[Any] | None:
    """Return the signatures that a dispatcher is fixed to, or None if it is no fixed dispatcher."""
    is_fixed = not getattr(kernel, "_can_compile", True)
    return [each.signature for each in kernel.overloads.values()] if is_fixed else None


def check_callers(result: Any) -> None:
    """Mark a compiled device function, so that each of our kernels that calls it is checked."""
    setattr(result.library._module, _ASKS_FOR_CHECKS, True)


def asks_for_checks(module: Any) -> bool:
    return hasattr(module, _ASKS_FOR_CHECKS)


def link_into_callers(result: Any, linkable: object) -> None:
    """Link `linkable` into every caller of a compiled device function.

    numba-cuda ignores ``link=`` on a device function.
    """
    result.library.add_linking_file(linkable)
