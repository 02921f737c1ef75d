"""`jit` and `launch`: the public ways to define and run a kernel.

Stored pickles name this module.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

from cuda.core import LaunchConfig

from numba_ext._numba.api import IN_SIMULATOR
from numba_ext._numba.signatures import is_signature, without_dispatcher
from numba_ext.compiler.options import NAMES, Options

if IN_SIMULATOR:
    from numba_ext.runtime._simulated import SimulatedKernel
else:
    from numba_ext._numba.dispatch import PlainDispatcher, twin_of
    from numba_ext.runtime._dispatcher import Dispatcher


if TYPE_CHECKING:
    from numba_ext._protocols import JitOptions, Kernel, Signature


@overload
def jit(
    func_or_sig: Callable[..., Any], *positional_options: Any, **options: "Unpack[JitOptions]"
) -> "Kernel": ...
@overload
def jit(
    func_or_sig: "Signature | Sequence[Signature] | None" = None,
    *positional_options: Any,
    **options: "Unpack[JitOptions]",
) -> "Callable[[Callable[..., Any]], Kernel]": ...
def jit(func_or_sig: Any = None, *positional_options: Any, **options: Any) -> Any:
    """Compile a Python function for the GPU, as ``numba.cuda.jit`` does.

    Use it bare, with options, with a signature or with a list of signatures. It takes every
    option of ``cuda.jit``, and changes nothing for other kernels in the process. A parameter
    that is annotated ``nx.Constant`` is compiled in; a signature has its value in its place.

    Parameters
    ----------
    link : item or list
        Device code to link: paths, bytes, `Library` objects, cuda.core ``ObjectCode`` or
        numba-cuda's linkables.
    fma : bool
        False stops multiplies and adds from being fused, in Python and in linked C++.
    keep_float32 : bool
        Compute in float64 only where an array, a cast or a NumPy scalar has it. A Python float, as
        a literal or as an argument, takes the type of the number that it meets.
    boundscheck : bool
        Check every index. A launch waits, and raises for the first that is out of bounds, and for
        ``raise``, ``assert`` and a linked function's error status.
    debug : bool
        Build for cuda-gdb, and raise exceptions. Turns ``lto`` off, and ``opt`` unless it is given.
    cache : bool
        Keep the compiled kernel on disk, keyed by the content of all that it reaches.
    """
    if len(positional_options) > len(NAMES):
        raise TypeError(f"jit() has only {len(NAMES)} options, got {len(positional_options)}")
    for name, value in zip(NAMES, positional_options, strict=False):
        if name in options:
            raise TypeError(f"jit() got multiple values for argument {name!r}")
        options[name] = value
    checked = Options.create(options)
    is_single = is_signature(func_or_sig)
    signatures = (
        [func_or_sig] if is_single else func_or_sig if isinstance(func_or_sig, list) else None
    )
    if signatures == []:
        raise TypeError("jit was given an empty list of signatures")

    def decorate(function: Callable[..., Any]) -> Any:
        function = without_dispatcher(function)
        if not inspect.isfunction(function):
            raise TypeError(f"jit takes a Python function or a signature, got {function!r}")
        if IN_SIMULATOR:
            return SimulatedKernel(function, checked, signatures)
        dispatcher = Dispatcher(function, checked)
        if signatures is not None:
            dispatcher._compile_only(signatures, specialized=is_single)
        return dispatcher

    return decorate if func_or_sig is None or signatures is not None else decorate(func_or_sig)


def launch(stream: object, config: LaunchConfig, kernel: "Kernel", *args: Any) -> None:
    """Launch a kernel as ``cuda.core.launch`` does, with all of a ``LaunchConfig``.

    Parameters
    ----------
    stream
        Anything that ``kernel[grid, block, stream]`` takes.
    config : cuda.core.LaunchConfig
        With ``cluster=``, its grid counts clusters.
    kernel
        From ``nx.jit`` or ``cuda.jit``. The latter is compiled again, with its own options.
    """
    if not isinstance(config, LaunchConfig):
        raise TypeError(f"config must be a cuda.core.LaunchConfig, got {type(config).__name__}")
    if IN_SIMULATOR:
        if config.cluster is not None:
            raise NotImplementedError(
                "the simulator runs one block at a time, so it has no clusters"
            )
        kernel[config.grid, config.block, stream, config.shmem_size](*args)
        return
    dispatcher = _ours(kernel)
    if config == LaunchConfig(config.grid, block=config.block, shmem_size=config.shmem_size):
        dispatcher[config.grid, config.block, stream, config.shmem_size](*args)
        return
    grid = tuple(n * m for n, m in zip(config.grid, config.cluster or (1, 1, 1), strict=True))
    configuration = dispatcher.configure(grid, config.block, stream, config.shmem_size)
    configuration.core_config = config
    configuration(*args)


def _ours(kernel: Any) -> "Dispatcher":
    if isinstance(kernel, Dispatcher):
        return kernel
    if not isinstance(kernel, PlainDispatcher):
        raise TypeError(f"kernel must come from nx.jit or cuda.jit, got {type(kernel).__name__}")
    return twin_of(kernel, _make_twin)


def _make_twin(kernel: Any) -> "Dispatcher":
    return Dispatcher(kernel.py_func, Options.of(kernel))
