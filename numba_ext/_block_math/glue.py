"""The C++ that a block operation's methods are written in, as something to link."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from numba_ext._binary.linker import run_linker
from numba_ext._binary.pieces import Piece
from numba_ext._binary.symbol_tables import ltoir_that_keeps
from numba_ext._device.block_routines import BlockRoutine
from numba_ext._toolchain.targets import Arch, Target
from numba_ext.linking._library import Library
from numba_ext.linking.content import Content, Linkable

if TYPE_CHECKING:
    from numba_ext._block_math.operation import BlockOperation, Defines

_COMMON = Path(__file__).with_name("common.cuh")
_C_TYPES = {
    "bfloat16": "Half",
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
    feature: str


def common_defines(operation: "BlockOperation", prefix: str, dtype: str) -> "Defines":
    """Return the macros that common.cuh needs. `prefix` starts the symbol of each method."""
    title = f'"{operation._title}"'
    return {
        "PREFIX": prefix,
        "TITLE": title,
        "ITEM": _C_TYPES[dtype],
        "THREADS": operation.block_dim,
    }


def compile_glue(defines: "Defines", files: list[Path], arch: Arch) -> bytes:
    """Return LTO-IR of common.cuh and these files."""
    lines = [f"#define {name} {value}" for name, value in defines.items()]
    lines += [path.read_text() for path in (_COMMON, *files)]
    return Library.from_source("\n".join(lines), name=files[-1].name).to_ltoir(str(arch))


def as_ptx(symbols: Iterable[str], parts: list[Piece]) -> bytes:
    """Link LTO-IR into PTX in which these functions hold all that they call."""
    arch = str(parts[0].arch)
    keeper = Piece.of("<keeper>", "ltoir", arch, ltoir_that_keeps(tuple(symbols), arch))
    return run_linker([*parts, keeper], Target(arch), "ptx", "-optimize-unused-variables")[0]
