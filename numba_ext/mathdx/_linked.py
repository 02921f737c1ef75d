"""An operation as something to link. Its code is made only when a link needs it."""

import functools
import json
import time
from dataclasses import dataclass, field
from pathlib import Path

from cuda import pathfinder

from numba_ext import _store
from numba_ext._errors import LinkError
from numba_ext._numba.block_setup import BlockRoutine
from numba_ext.linking._containers import Compiled
from numba_ext.linking._content import Content, Linkable
from numba_ext.linking._library import Library
from numba_ext.linking._pieces import Piece
from numba_ext.linking._target import Arch
from numba_ext.mathdx import _libmathdx
from numba_ext.mathdx._operation import Defines, Operation

_GLUE = Path(__file__).with_name("glue")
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
    owner: str = field()
    threads: int = field()
    scratch_bytes: int = field()


def routines(operation: Operation, scratch_bytes: int) -> list[Routine]:
    """What a call must link."""
    return [
        Routine(content, operation._title, operation.block_dim, scratch_bytes)
        for content in _contents(operation)
    ]


def prefix_of(operation: Operation) -> str:
    """Of the glue's symbols."""
    return f"__nx_{type(operation).__name__}_{_store.digest([repr(operation)]).hex()[:16]}_"


@functools.cache
def _contents(operation: Operation) -> list[Content]:
    """The first is like a fatbin whose entries are made when they are read."""
    content = Content(operation._title, "fatbin", repr(operation).encode())
    content.compiled = Compiled(
        [
            [
                Piece(name, "ltoir", Arch(each), functools.partial(make, operation, each))
                for each in operation._capabilities
            ]
            for name, make in ((content.name, _glue), (f"libmathdx's {content.name}", _code))
        ]
    )
    fatbin = operation._fatbin()
    return [content, Content.from_bytes(fatbin, "libmathdx's fatbin")] if fatbin else [content]


def _code(operation: Operation, capability: int) -> bytes:
    return _generated(operation, capability)[0]


def _glue(operation: Operation, capability: int) -> bytes:
    defines = {
        "PREFIX": prefix_of(operation),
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
def _generated(operation: Operation, capability: int) -> tuple[bytes, Defines]:
    def generate() -> list[bytes]:
        api, start = _libmathdx.bindings(), time.monotonic()
        _store.log.warning(
            "libmathdx is generating %s for sm_%d and later. That can take up to a minute, "
            "and the result is cached.",
            *(operation._title, capability),
        )
        try:
            code, defines = operation._generate(capability)
        except api.LibMathDxError as error:
            raise LinkError(
                f"libmathdx cannot generate {operation!r} for sm_{capability}: {_reason(error)}"
            ) from error
        _store.log.info("generating %s took %.0f s", operation._title, time.monotonic() - start)
        return [code, json.dumps(defines).encode()]

    nvrtc = _libmathdx.digest_of_file(str(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path))
    question = repr((operation._recipe(capability), capability, nvrtc))
    code, defines = _libmathdx.remembered(question, generate)
    return code, json.loads(defines)


def _reason(error: Exception) -> str:
    """The first complaint, without its pages of template instantiations."""
    lines = str(error).splitlines() or ["it gives no reason"]
    return next((line for line in lines if "error:" in line), lines[0])
