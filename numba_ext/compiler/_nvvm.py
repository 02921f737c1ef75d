"""Running NVVM, which compiles IR to PTX or LTO-IR."""

import functools
import io
import warnings
from collections.abc import Sequence
from typing import Any

from cuda.core import Program, ProgramOptions

from numba_ext._binary import negations
from numba_ext._binary.pieces import Form, Piece
from numba_ext._errors import Error
from numba_ext._numba.frontend import nvvm_has_numba_debug
from numba_ext._toolchain.dumps import Dump
from numba_ext._toolchain.targets import Target

_has_numba_debug = functools.cache(nvvm_has_numba_debug)


def run_nvvm(
    title: str, modules: Sequence[str], output: Form, target: Target, optimises: bool, dump: Dump
) -> Piece:
    """Compile modules of IR, with libdevice, to one piece of PTX or LTO-IR."""
    # CUDA 13.5 cannot read LTO-IR that has full debug information.
    debug = target.debug and output == "ptx"
    settings: dict[str, Any] = target.shared_options()
    # Line information is already in the IR.
    settings.pop("lineinfo", None)
    options = ProgramOptions(
        name=title,
        extra_sources=[(f"callee{n}", ir) for n, ir in enumerate(modules[1:])] or None,
        use_libdevice=True,
        link_time_optimization=output == "ltoir" or None,
        device_code_optimize=optimises,
        debug=debug or None,
        numba_debug=(debug and _has_numba_debug()) or None,
        **settings,
    )
    write = dump.step("nvvm", options.as_bytes("nvvm", output) if dump else ())
    for number, module in enumerate(modules):
        write(f"input{number}.ll", module)
    log = io.StringIO()
    try:
        code = bytes(Program(modules[0], "nvvm", options).compile(output, logs=log).code)
    except Exception as error:  # cuda.core's error classes are private.
        write("log.txt", str(error))
        raise Error(f"NVVM cannot compile {title} for {target.arch}:\n{error}") from error
    code = negations.respelled(code) if output == "ptx" else code
    write(f"output.{output}", code)
    if messages := log.getvalue().strip("\0 \n"):
        write("log.txt", messages)
        warnings.warn(f"NVVM, compiling {title}:\n{messages}", stacklevel=2)
    return Piece.of(title, output, target.arch, code)
