"""`ExportedKernel`: a kernel under its chosen name, checked for what a C program cannot give it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from numba_ext import _abi
from numba_ext._binary.names import RUN_TIME_FUNCTIONS
from numba_ext._binary.pieces import Piece
from numba_ext._binary.symbol_tables import symbols_of
from numba_ext._errors import Error, LinkError
from numba_ext._numba.dispatch import declared_signatures
from numba_ext._numba.linkables import has_callbacks
from numba_ext.aot import _values
from numba_ext.aot._templates import from_template
from numba_ext.compiler import pipeline
from numba_ext.compiler.options import Options
from numba_ext.compiler.pipeline import Build
from numba_ext.compiler.request import Request, function_of


class ExportedKernel(NamedTuple):
    name: str
    entry: str
    """The name, in the letters that PTX has."""
    request: Request
    build: Build
    parameters: tuple[_abi.Parameter, ...]
    values: tuple[_values.Value, ...]
    """One for each parameter."""

    @classmethod
    def create(cls, name: str, entry: str, given: Any, arch: str) -> "ExportedKernel":
        kernel, signature = _with_signature(name, given)
        function = function_of(kernel)
        options = Options() if function is kernel else Options.of(kernel)
        if options.device:
            raise TypeError(f"{name} is a device function; nx.compile gives its LTO-IR")
        if options.debugs_all:
            raise _refusal(name, "NUMBA_EXT_DEBUG is set, as it is under `numba-ext debug`")
        if options.debug:
            raise _refusal(name, "debug=True raises its exceptions in Python; use lineinfo=True")
        request = Request.create(function, signature, options._replace(lto=True), arch)
        parameters = request.lay_out()
        try:
            values = tuple(map(_values.of_parameter, parameters))
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        lowered = pipeline.lower(request)
        if lowered.sites is not None:
            raise _refusal(
                name, "boundscheck=True or NUMBA_EXT_BOUNDSCHECK raises errors in Python"
            )
        if cause := lowered.why_not_portable:
            raise _refusal(name, f"{cause}; pass what it needs as an argument")
        if item := next(filter(has_callbacks, lowered.link), None):
            raise _refusal(name, f"it links {getattr(item, 'name', item)}, with module callbacks")
        if entry in lowered.externals or entry in RUN_TIME_FUNCTIONS or entry.startswith("__nv"):
            raise _taken(entry, "the code that it calls")
        lowered = pipeline.make_exportable(lowered, entry, from_template("grid_sync.cu").encode())
        build = Build(name, lowered, request.options, arch)
        require_free(entry, build.plan.pieces)
        return cls(name, entry, request, build, parameters, values)


def require_free(entry: str, pieces: Iterable[Piece]) -> None:
    """Raise an error if linked code uses the entry's name, which the linker would confuse."""
    for piece in pieces:
        symbol = symbols_of(piece).get(entry)
        if symbol and symbol.binding != "local":
            raise _taken(entry, piece.name)


def _taken(entry: str, owner: str) -> LinkError:
    return LinkError(f"{entry} is also a symbol in {owner}. Export the kernel under another name.")


def _with_signature(name: str, given: Any) -> tuple[Any, Any]:
    if isinstance(given, tuple | list) and len(given) == 2:
        return given[0], given[1]
    function_of(given)  # Raises TypeError for what is no kernel.
    if len(signatures := declared_signatures(given) or []) != 1:
        raise TypeError(f"{name} needs a signature, since its decorator does not give exactly one")
    return given, signatures[0]


def _refusal(name: str, reason: str) -> Error:
    return Error(f"{name} cannot run without Python: {reason}")
