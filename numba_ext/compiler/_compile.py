"""`compile`: build a kernel or device function for a named architecture."""

import inspect
from typing import TYPE_CHECKING, Any

from numba.cuda import types

from numba_ext import _abi
from numba_ext._errors import Error
from numba_ext._numba.names import IN_SIMULATOR, global_compiler_lock
from numba_ext.compiler._options import Options
from numba_ext.compiler._request import Request, parse_signature
from numba_ext.linking._target import DEFAULT_ARCH, check_arch

if TYPE_CHECKING:
    from numba_ext.compiler._build import Build
    from numba_ext.compiler._entry import Restored


class Compiled:
    """What `compile` returns."""

    def __init__(self, build: "Build | Restored", parameters: tuple[_abi.Parameter, ...]) -> None:
        self._build = build
        self._parameters = parameters

    @property
    def name(self) -> str:
        """The symbol of the entry point or device function."""
        return self._build.lowered.name

    @property
    def parameters(self) -> tuple[_abi.Parameter, ...]:
        """For each Python parameter, its `name`, `type` and `fields`.

        A field has a `name`, a `dtype` and an `offset` in a kernel's parameter buffer.
        """
        return self._parameters

    @property
    def cubin(self) -> bytes:
        """Machine code, with everything linked in. A device function's is relocatable."""
        return self._build.cubin

    @property
    def ptx(self) -> str:
        """PTX after link-time optimisation. Without LTO, the PTX of the Python code."""
        return self._build.ptx

    @property
    def ltoir(self) -> bytes:
        """LTO-IR of the Python code, without the code that it links."""
        return self._build.own_ltoir

    def __repr__(self) -> str:
        return f"<{self._build.title} compiled for {self._build.arch}>"


def prepare(options: Options) -> None:
    """Before asking about architectures: the cache may know them, which spares loading NVRTC."""
    if options.cache:
        from numba_ext.linking import _toolchain

        _toolchain.recalled()


def build(request: Request) -> "Build | Restored":
    """The one road to a cubin. A hit imports neither the compiler nor the linker."""
    if not request.options.cache:
        return _start(request)
    from numba_ext.compiler import _cache

    with global_compiler_lock:
        return _cache.fetch(request, _start)


def _start(request: Request) -> "Build":
    from numba_ext.compiler._build import Build

    return Build.start(request)


def compile(
    kernel_or_function: Any, signature: Any, arch: str = DEFAULT_ARCH, **jit_options: Any
) -> Compiled:
    """Compile and link for `arch`. This needs no GPU and no driver.

    Parameters
    ----------
    kernel_or_function
        A Python function, or the result of ``nx.jit`` or ``cuda.jit``, whose options are kept.
    signature : str, tuple of Numba types or Numba signature
        A plain function whose signature returns a value is compiled as a device function.
        Device functions get the C convention, under their Python name.
    arch : str
        Such as ``"sm_80"`` or ``"sm_90a"``.
    **jit_options
        As for ``nx.jit``. They override the kernel's own.

    Returns
    -------
    An object with ``cubin``, ``ptx``, ``ltoir``, ``name`` and ``parameters``.
    """
    function = function_of(kernel_or_function)
    if function is kernel_or_function:
        own = Options(device=parse_signature(signature)[1] not in (None, types.void))
    else:
        own = options_of(kernel_or_function)
    if jit_options.get("debug") and not own.debug:
        # A stock kernel's default was settled when it was not a debug build.
        own = own._replace(opt=None)
    options = Options.create({**own.as_dict(), **jit_options})
    prepare(options)
    check_arch(arch)
    request = Request.create(function, signature, options, arch)
    built = build(request)
    # Fail here rather than at first use. A device function may leave symbols for a later link.
    _ = built.own_ltoir if options.device else built.cubin
    return Compiled(built, request.lay_out())


def function_of(kernel_or_function: Any) -> Any:
    """What there is to compile."""
    if IN_SIMULATOR:
        raise Error("nothing can be compiled under NUMBA_ENABLE_CUDASIM=1")
    function = getattr(kernel_or_function, "py_func", kernel_or_function)
    if not inspect.isfunction(function):
        raise TypeError(f"expected a kernel or a Python function, got {kernel_or_function!r}")
    return function


def options_of(dispatcher: Any) -> Options:
    """The options of one of our dispatchers, or of a stock one."""
    return getattr(dispatcher, "_options", None) or Options.from_stock(dispatcher.targetoptions)
