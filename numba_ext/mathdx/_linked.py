"""An operation as something to link. Its code is made only when a link needs it."""

import functools
import json
import time
from pathlib import Path

from numba_ext._binary.containers import Compiled
from numba_ext._binary.pieces import Piece
from numba_ext._block_math.glue import as_ptx, common_defines, compile_glue
from numba_ext._block_math.operation import Defines
from numba_ext._errors import LinkError
from numba_ext._toolchain import store
from numba_ext._toolchain.libraries import digest_of_tool, library_path
from numba_ext._toolchain.targets import Arch
from numba_ext.linking.content import Content
from numba_ext.mathdx import _libmathdx
from numba_ext.mathdx._recipe import Recipe

_GLUE = Path(__file__).with_name("glue")
_NOTHING = Piece.of("<nothing>", "ptx", "sm_75", b".version 8.0\n.target sm_75\n.address_size 64\n")
"""What a link without LTO takes of libmathdx's own code, since the glue's PTX holds that."""


def symbol_of(operation: Recipe, method: str) -> str:
    """Return the name of a method's function in the glue."""
    return f"__nx_{operation._label}_{method.strip('_')}"


@functools.cache
def contents(operation: Recipe) -> list[Content]:
    """Return what an operation links, each like a fatbin whose entries are made when read.

    A link without LTO takes the PTX, where the glue holds all that it calls. From LTO-IR, such
    a link would compile the whole solver, for minutes.
    """
    title, fatbin, codes = operation._title, operation._fatbin(), [_NOTHING]
    glues: list[Piece] = []
    symbols = [symbol_of(operation, name) for name in operation._methods()]
    support = [_support(fatbin)] if fatbin else []
    for capability in operation._capabilities:
        arch = Arch(capability)
        glue = Piece(title, "ltoir", arch, functools.partial(_glue, operation, capability))
        code = functools.partial(_code, operation, capability)
        codes.append(Piece(f"libmathdx's {title}", "ltoir", arch, code))
        parts = [glue, codes[-1], *(each.compiled.pieces[0] for each in support)]
        glues += glue, Piece(title, "ptx", arch, functools.partial(as_ptx, symbols, parts))
    content = Content(title, "fatbin", repr(operation).encode(), is_generated=True)
    content.compiled = Compiled([glues, codes])
    return [content, *support]


@functools.cache
def _support(fatbin: bytes) -> Content:
    content = Content.from_bytes(fatbin, "libmathdx's fatbin")
    for module in content.compiled.modules:
        module.append(_NOTHING)
    return content


def _code(operation: Recipe, capability: int) -> bytes:
    return _generated(operation, capability)[0]


def _glue(operation: Recipe, capability: int) -> bytes:
    defines = common_defines(operation, symbol_of(operation, ""), operation._dtype.name)
    defines |= operation._defines() | _generated(operation, capability)[1]
    return compile_glue(defines, [_GLUE / operation._glue], Arch(capability))


@functools.cache
def _generated(operation: Recipe, capability: int) -> tuple[bytes, Defines]:
    def generate() -> list[bytes]:
        api, start = _libmathdx.bindings(), time.monotonic()
        store.log.warning(
            "libmathdx is generating %s for sm_%d and later. That can take a minute, "
            "and the result is cached.",
            *(operation._title, capability),
        )
        try:
            code, defines = operation._generate(capability)
        except api.LibMathDxError as error:
            raise LinkError(
                f"libmathdx cannot generate {operation!r} for sm_{capability}: {_reason(error)}"
            ) from error
        store.log.info("generating %s took %.0f s", operation._title, time.monotonic() - start)
        return [code, json.dumps(defines).encode()]

    nvrtc = digest_of_tool(library_path("nvrtc"))
    question = repr((operation._recipe(capability), capability, nvrtc))
    code, defines = _libmathdx.remembered(question, generate)
    return code, json.loads(defines)


def _reason(error: Exception) -> str:
    """Return the error's first complaint, without its pages of template instantiations."""
    lines = str(error).splitlines() or ["it gives no reason"]
    return next((line for line in lines if "error:" in line), lines[0])
