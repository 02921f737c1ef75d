"""`compile`: build a kernel or device function for a named architecture.

Stored pickles name this module.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack

from numba_ext import _abi
from numba_ext._numba.api import types
from numba_ext._numba.signatures import signature_of
from numba_ext._toolchain.architectures import check_arch
from numba_ext._toolchain.targets import DEFAULT_ARCH
from numba_ext.compiler import builder
from numba_ext.compiler.options import Options
from numba_ext.compiler.request import Request, function_of

if TYPE_CHECKING:
    from numba_ext._protocols import JitOptions, Signature
    from numba_ext.compiler.cache.stored_builds import Restored
    from numba_ext.compiler.pipeline import Build
    from numba_ext.compiler.report.reports import Report


class Compiled:
    """What `compile` returns."""

    def __init__(self, build: "Build | Restored", request: Request) -> None:
        self._build, self._request = build, request
        self._parameters = request.lay_out()

    @property
    def name(self) -> str:
        """The symbol of the entry point or device function."""
        return self._build.entry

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

    def report(self) -> "Report":
        """Return what a kernel uses, writes and assumes, with hints. It prints as a table."""
        from numba_ext.compiler.report.reports import Report

        return Report(self._request, self._build, "nx.compile gives code for any arguments")

    def __repr__(self) -> str:
        return f"<{self._build.title} compiled for {self._build.arch}>"


def compile(
    kernel_or_function: Callable[..., Any],
    signature: "Signature",
    arch: str = DEFAULT_ARCH,
    **jit_options: "Unpack[JitOptions]",
) -> Compiled:
    """Compile and link for `arch`. This needs no GPU and no driver.

    Parameters
    ----------
    kernel_or_function
        A Python function, or the result of ``nx.jit`` or ``cuda.jit``, whose options are kept.
    signature : str, tuple of Numba types or Numba signature
        A plain function whose signature returns a value is compiled as a device function.
        Device functions get the C convention, under their Python name. A parameter that is
        annotated ``nx.Constant`` has its value in its place.
    arch : str
        Such as ``"sm_80"`` or ``"sm_90a"``.
    **jit_options
        As for ``nx.jit``. They override the kernel's own.

    Returns
    -------
    An object with ``cubin``, ``ptx``, ``ltoir``, ``name``, ``parameters`` and ``report()``.
    """
    function = function_of(kernel_or_function)
    if function is kernel_or_function:
        _, returns = signature_of(function, signature, bool(jit_options.get("keep_float32")))
        own = Options(device=returns not in (None, types.void))
    else:
        own = Options.of(kernel_or_function)
    if jit_options.get("debug") and not own.debug:
        # A cuda.jit kernel's default was settled when it was not a debug build.
        own = own._replace(opt=None)
    options = Options.create({**own._asdict(), **jit_options})
    builder.prepare(options)
    check_arch(arch)
    request = Request.create(function, signature, options, arch)
    built = builder.build(request)
    # Fail here rather than at first use. A device function may leave symbols for a later link.
    _ = built.own_ltoir if options.device else built.cubin
    return Compiled(built, request)
