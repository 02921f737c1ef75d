"""An operation as something to link. Its code is made only when a link needs it."""

import functools
import json
import time
from dataclasses import dataclass
from pathlib import Path

from numba_ext._binary.containers import Compiled
from numba_ext._binary.linker import run_linker
from numba_ext._binary.pieces import Piece
from numba_ext._binary.symbol_tables import ltoir_that_keeps
from numba_ext._device.block_routines import BlockRoutine
from numba_ext._errors import LinkError
from numba_ext._toolchain import store
from numba_ext._toolchain.libraries import digest_of_tool, library_path
from numba_ext._toolchain.targets import Arch, Target
from numba_ext.linking._library import Library
from numba_ext.linking.content import Content, Linkable
from numba_ext.linking.plain_links import link_plain_kernels_too
from numba_ext.mathdx import _libmathdx
from numba_ext.mathdx._recipe import Defines, Recipe

_GLUE = Path(__file__).with_name("glue")
_NOTHING = Piece.of("<nothing>", "ptx", "sm_75", b".version 8.0\n.target sm_75\n.address_size 64\n")
_C_TYPES = {
    "float16": "Half",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


@dataclass(frozen=True)
class Routine(Linkable, BlockRoutine):
    _content: Content
    owner: str
    threads: int
    scratch_bytes: int
    feature: str = "mathdx"


def routines(operation: Recipe, scratch_bytes: int) -> list[Routine]:
    """Return what a call must link."""
    link_plain_kernels_too()
    return [
        Routine(content, operation._title, operation.block_dim, scratch_bytes)
        for content in _contents(operation)
    ]


def symbol_of(operation: Recipe, method: str) -> str:
    """Return the name of a method's function in the glue."""
    return f"__nx_{operation._label}_{method.strip('_')}"


@functools.cache
def _contents(operation: Recipe) -> list[Content]:
    """Return what an operation links, each like a fatbin whose entries are made when read.

    A link without LTO takes the PTX, where the glue holds all that it calls. From LTO-IR, such
    a link would compile the whole solver, for minutes.
    """
    title, fatbin, codes = operation._title, operation._fatbin(), [_NOTHING]
    glues: list[Piece] = []
    support = [_support(fatbin)] if fatbin else []
    for capability in operation._capabilities:
        arch = Arch(capability)
        glue = Piece(title, "ltoir", arch, functools.partial(_glue, operation, capability))
        code = functools.partial(_code, operation, capability)
        codes.append(Piece(f"libmathdx's {title}", "ltoir", arch, code))
        parts = [glue, codes[-1], *(each.compiled.pieces[0] for each in support)]
        glues += glue, Piece(title, "ptx", arch, functools.partial(_as_ptx, operation, parts))
    content = Content(title, "fatbin", repr(operation).encode(), is_generated=True)
    content.compiled = Compiled([glues, codes])
    return [content, *support]


@functools.cache
def _support(fatbin: bytes) -> Content:
    content = Content.from_bytes(fatbin, "libmathdx's fatbin")
    for module in content.compiled.modules:
        module.append(_NOTHING)
    return content


def _as_ptx(operation: Recipe, parts: list[Piece]) -> bytes:
    arch = str(parts[0].arch)
    kept = tuple(symbol_of(operation, name) for name in operation._methods())
    keeper = Piece.of("<keeper>", "ltoir", arch, ltoir_that_keeps(kept, arch))
    return run_linker([*parts, keeper], Target(arch), "ptx", "-optimize-unused-variables")[0]


def _code(operation: Recipe, capability: int) -> bytes:
    return _generated(operation, capability)[0]


def _glue(operation: Recipe, capability: int) -> bytes:
    defines = {
        "PREFIX": symbol_of(operation, ""),
        "TITLE": f'"{operation._title}"',
        "ITEM": _C_TYPES[operation._dtype.name],
        "THREADS": operation.block_dim,
        **operation._defines(),
        **_generated(operation, capability)[1],
    }
    lines = [f"#define {name} {value}" for name, value in defines.items()]
    lines += [(_GLUE / name).read_text() for name in ("common.cuh", operation._glue)]
    return Library.from_source("\n".join(lines), name=operation._glue).to_ltoir(f"sm_{capability}")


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
