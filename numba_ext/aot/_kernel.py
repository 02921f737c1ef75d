"""`ExportedKernel`: a kernel under its chosen name, checked for what a C program cannot give it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from numba_ext import _abi
from numba_ext._errors import Error, LinkError
from numba_ext._numba import frontend
from numba_ext._numba.dispatch import declared_signatures
from numba_ext._numba.linkables import has_callbacks, without_history
from numba_ext._numba.modules import with_stable_names
from numba_ext._numba.names import DEBUGS_ALL
from numba_ext.aot import _values
from numba_ext.aot._templates import from_template
from numba_ext.compiler._build import Build
from numba_ext.compiler._compile import function_of, options_of
from numba_ext.compiler._options import Options
from numba_ext.compiler._request import Request
from numba_ext.linking._pieces import Piece
from numba_ext.linking._symbols import symbols_of

_RUN_TIME_FUNCTIONS = ("vprintf", "malloc", "free", "__assertfail")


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
        options = Options() if function is kernel else options_of(kernel)
        if options.device:
            raise TypeError(f"{name} is a device function; nx.compile gives its LTO-IR")
        if DEBUGS_ALL:
            raise _refusal(name, "NUMBA_EXT_DEBUG is set, as it is under `numba-ext debug`")
        if options.debug:
            raise _refusal(name, "debug=True raises its exceptions in Python; use lineinfo=True")
        request = Request.create(function, signature, options._replace(lto=True), arch)
        parameters = request.lay_out()
        try:
            values = tuple(map(_values.of_parameter, parameters))
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        build = Build.start(request)
        lowered = build.lowered
        if cause := frontend.why_not_portable(lowered):
            raise _refusal(name, f"{cause}; pass what it needs as an argument")
        if item := next(filter(has_callbacks, lowered.link), None):
            raise _refusal(name, f"it links {getattr(item, 'name', item)}, with module callbacks")
        if entry in lowered.externals or entry in _RUN_TIME_FUNCTIONS or entry.startswith("__nv"):
            raise _taken(entry, "the code that it calls")
        if lowered.cooperative:
            lowered = frontend.without_cudadevrt(lowered, from_template("grid_sync.cu").encode())
        modules = with_stable_names(lowered.modules, lowered.name, entry)
        link = tuple(map(without_history, lowered.link))
        lowered = lowered._replace(name=entry, modules=modules, link=link)
        build = replace(build, title=name, lowered=lowered)
        require_free(entry, build.plan.pieces)
        return cls(name, entry, request, build, parameters, values)


def require_free(entry: str, pieces: Iterable[Piece]) -> None:
    """The linker would take the kernel for the function of that name."""
    for piece in pieces:
        symbol = symbols_of(piece).get(entry)
        if symbol and symbol.binding != "local":
            raise _taken(entry, piece.name)


def _taken(entry: str, owner: str) -> LinkError:
    return LinkError(f"{entry} is also a symbol in {owner}. Export the kernel under another name.")


def _with_signature(name: str, given: Any) -> tuple[Any, Any]:
    if isinstance(given, tuple | list) and len(given) == 2:
        return given[0], given[1]
    function_of(given)
    if len(signatures := declared_signatures(given)) != 1:
        raise TypeError(f"{name} needs a signature, since its decorator does not give exactly one")
    return given, signatures[0]


def _refusal(name: str, reason: str) -> Error:
    return Error(f"{name} cannot run without Python: {reason}")
