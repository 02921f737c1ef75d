"""Compiling CUDA C++ with NVRTC."""

import functools
import io
import json
import os
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from cuda.bindings import nvrtc
from cuda.core import Program, ProgramOptions

from numba_ext._binary.pieces import Form, Piece, printable
from numba_ext._numba.linkables import extra_directories
from numba_ext._toolchain import identity, store
from numba_ext._toolchain.architectures import nvrtc_version
from numba_ext._toolchain.driver_state import needs_no_cache
from numba_ext._toolchain.dumps import Dump
from numba_ext._toolchain.libraries import toolkit_directories
from numba_ext._toolchain.targets import Target
from numba_ext.linking import headers
from numba_ext.linking.nvidia_headers import with_nvidia_headers
from numba_ext.linking.source_settings import SourceSettings

INCLUDE = Path(__file__).with_name("include")
_PLAIN_DEFINE = re.compile(r"-D(?!NDEBUG)([A-Za-z]\w*)(?:=((?:(?!/\*)[^\\\r\n])+))?")

_Output = tuple[bytes, dict[str, str], str]
"""The code, the symbol of each name expression, and the log."""


class CompiledSource(NamedTuple):
    piece: Piece
    symbols: dict[str, str]
    """The symbol that each name expression stands for."""
    outside: object
    """The headers that it read and that its library does not hold."""


class CompilerFailure(Exception):
    """A failed compilation. The message is NVRTC's own words."""


@dataclass
class _OptionsWithFlags(ProgramOptions):
    """NVRTC's options with raw flags added, for which cuda.core has no field."""

    flags: tuple[str, ...] = ()

    def as_bytes(self, *args: Any, **kwargs: Any) -> list[bytes]:
        return [*super().as_bytes(*args, **kwargs), *map(os.fsencode, self.flags)]


def compile_source(
    name: str,
    text: bytes,
    settings: SourceSettings,
    target: Target,
    dump: Dump,
    *,
    as_ptx: bool = False,
    expressions: Sequence[str] = (),
) -> CompiledSource:
    """Compile to LTO-IR or a relocatable cubin, as `target` wants, or take it from the store."""
    target = target._replace(lto=False) if as_ptx else target
    form: Form = "ptx" if as_ptx else "ltoir" if target.lto else "cubin"
    outside, key, place = outside_headers_of(name, text, settings), None, settings.path or name
    if outside is not None and not dump:
        source = settings.fingerprint(name, text, outside, target.debug or target.lineinfo)
        key = store.digest(["nvrtc", identity.loaded(), source, repr(target), form, *expressions])
    if key and (entry := store.read(key)):
        code, (symbols, log, earlier_place) = entry[0], json.loads(entry[1])
        log = log.replace(f"{earlier_place}(", f"{place}(")
    else:
        run = functools.partial(
            _compile, name, target=target, dump=dump, form=form, expressions=expressions
        )
        code, symbols, log = _with_late_macros(run, text, settings)
        # A header may have been saved while NVRTC ran.
        if key and outside == outside_headers_of(name, text, settings):
            store.write(key, [code, json.dumps([symbols, log, place]).encode()])
    if log:
        warnings.warn(f"NVRTC log messages for {name}:\n{log}", stacklevel=2)
    return CompiledSource(Piece.of(name, form, target.arch, code), symbols, outside)


def outside_headers_of(
    name: str, text: bytes, settings: SourceSettings
) -> list[bytes | str] | None:
    """Read the headers that a source reaches and does not hold. None if they cannot be known."""
    try:
        return with_nvidia_headers(settings, text).outside(name, text)
    except store.Uncacheable as reason:
        store.log.info("%s is compiled without the cache: %s", name, reason)
        return None


def _with_late_macros(
    run: Callable[[bytes, SourceSettings], _Output], text: bytes, settings: SourceSettings
) -> _Output:
    """Compile, and if NVRTC's built-in header fails, try again with plain -D flags as #defines.

    A macro such as T breaks that header, unless it is defined after it.
    """
    try:
        return run(text, settings)
    except CompilerFailure as failure:
        late = [found for flag in settings.flags if (found := _PLAIN_DEFINE.fullmatch(flag))]
        if not late or "__nv_nvrtc_builtin_header.h" not in str(failure):
            raise
    lines = "".join(f"#define {found[1]} {found[2] or 1}\n" for found in late)
    flags = tuple(flag for flag in settings.flags if not _PLAIN_DEFINE.fullmatch(flag))
    text = f"{lines}#line 1\n".encode() + text
    return run(text, replace(settings, flags=flags))


def _compile(
    name: str,
    text: bytes,
    settings: SourceSettings,
    target: Target,
    dump: Dump,
    form: Form,
    expressions: Sequence[str],
) -> _Output:
    with headers.copies_if_needed(settings.headers, settings.include_dirs) as mirror:
        options = _options(name, with_nvidia_headers(settings, text), target, mirror)
        if mirror:
            text = headers.line_marker(settings.path or name) + text
        write = dump.step("nvrtc", [*options.as_bytes("nvrtc"), *expressions])
        write(f"input-{os.path.basename(name)}.cu".replace(".cu.cu", ".cu"), text)
        for number, header in enumerate(settings.headers):
            write(f"header{number}-{os.path.basename(header.path)}", header.text)
        try:
            code, symbols, log = (
                _make_ptx(text, options)
                if form == "ptx"
                else _make(text, options, form, expressions)
            )
        except CompilerFailure as failure:
            write("log.txt", str(failure))
            raise
    write(f"output.{form}", code)
    write("log.txt", log)
    return code, symbols, log


def _options(name: str, settings: SourceSettings, target: Target, mirror: str) -> _OptionsWithFlags:
    toolkit = toolkit_directories(nvrtc_version()[0])
    directories = [*settings.include_dirs, *toolkit, *extra_directories()]
    if mirror:
        directories[:0] = [mirror + directory for directory in settings.include_dirs]
        directories += dict.fromkeys(os.path.dirname(header.path) for header in settings.headers)
        name = f"{mirror}/{settings.path or os.path.basename(name)}"
    return _OptionsWithFlags(
        # NVRTC looks for headers beside this name first.
        name=printable(name if mirror else settings.path or name),
        relocatable_device_code=True,
        link_time_optimization=target.lto or None,
        debug=(target.debug and not target.lto) or None,
        max_register_count=target.max_registers,
        use_fast_math=target.fastmath or None,
        no_cache=needs_no_cache(nvrtc_version()) or None,
        flags=(*(f"-I{each}" for each in directories), *settings.flags, f"-I{INCLUDE}/std"),
        **{
            **target.shared_options(),
            **({"lineinfo": True} if target.debug and target.lto else {}),
        },
    )


def _make(text: bytes, options: ProgramOptions, form: Form, expressions: Sequence[str]) -> _Output:
    log = io.StringIO()
    try:
        program = Program(text.decode(), "c++", options)
        code = program.compile(form, name_expressions=expressions, logs=log)
    except Exception as error:  # cuda.core's error classes are private.
        reason = str(error).partition("compilation log:")[2] or str(error)
        raise CompilerFailure(reason.replace("\0", "").strip()) from None
    symbols = {each: os.fsdecode(code.symbol_mapping[each]) for each in expressions}
    return bytes(code.code), symbols, log.getvalue().strip("\0 \n")


def _make_ptx(text: bytes, options: ProgramOptions) -> _Output:
    """Compile to PTX by calling NVRTC directly, since cuda.core makes no PTX without a driver.

    The source has compiled already in another form, so its symbols and warnings are not wanted.
    """
    flags = [re.sub(rb"^(-arch=)sm", rb"\1compute", flag) for flag in options.as_bytes("nvrtc")]
    _, program = nvrtc.nvrtcCreateProgram(text, options.name.encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise CompilerFailure(log.decode(errors="replace").strip("\0 \n"))
        ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, ptx)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return ptx.rstrip(b"\0"), {}, ""
