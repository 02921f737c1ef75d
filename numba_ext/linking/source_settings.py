"""`SourceSettings`: what a C++ source is compiled with."""

import os
import re
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from numba_ext._numba.linkables import extra_directories
from numba_ext._toolchain import store
from numba_ext.linking.headers import Header, outside_headers, read_headers

StrPath = str | os.PathLike[str]

# NVRTC trims other spellings of a path, by rules of its own.
_PATH = r"([^\s=](?:.*\S)?)"
_INCLUDE_PATH = re.compile(rf"(?:-I[ =]?|--include-path=){_PATH}")
_PRE_INCLUDE = re.compile(rf'(?:-include|--pre-include)=(?!.*"){_PATH}')
# The options that are known to make NVRTC read no file, less their dashes and values.
_SELF_CONTAINED = """G Ofast-compile Ofc Wreorder arch brief-diag brief-diagnostics
    builtin-initializer-list builtin-move-forward dc default-device define-macro
    device-as-default-execution-space device-c device-debug device-float128 device-int128
    device-stack-protector diag-error diag-suppress diag-warn disable-warnings display-error-number
    dlink-time-opt dlto dopt err-no extra-device-vectorization fmad frandom-seed ftz gen-opt-lto
    generate-line-info gpu-architecture jtd jump-table-density lineinfo maxrregcount minimal
    modify-stack-limit no-cache no-display-error-number no-err-no no-source-include opt-info
    optimization-info prec-div prec-sqrt rdc relocatable-device-code restrict split-compile std
    undefine-macro use_fast_math w warning-as-error Werror"""
_PLAIN_VALUE = re.compile(r"-[DU].*|(-Xptxas|--ptxas-options)[ =](-O\d|-v|--verbose)", re.DOTALL)
_PATH_WORDS = (b"_FILE", b"source_location", b"assert")


@dataclass(frozen=True)
class SourceSettings:
    """A source's own NVRTC arguments and headers. Each argument reaches NVRTC whole."""

    include_dirs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    path: str | None = None
    headers: tuple[Header, ...] = ()
    """The headers that it *holds*: those found beside it or in `include_dirs`, read with it."""
    has_all_headers: bool = False
    """Whether it surely reaches no other file in those folders."""

    @classmethod
    def create(
        cls,
        include_dirs: StrPath | Iterable[StrPath],
        defines: Mapping[str, object] | None,
        options: str | Iterable[str],
    ) -> "SourceSettings":
        if isinstance(include_dirs, str | os.PathLike):
            include_dirs = [include_dirs]
        if defines is not None and not isinstance(defines, Mapping):
            raise TypeError(f"defines must map macro names to values, got {defines!r}")
        flags = [_define(name, value) for name, value in (defines or {}).items()]
        for option in [options] if isinstance(options, str) else options:
            if not isinstance(option, str) or not option.startswith("-") or "\0" in option:
                raise TypeError(f"options must be NVRTC flags such as '-std=c++20', got {option!r}")
            flags.append(option.rstrip(string.whitespace))  # As NVRTC does.
        return cls(tuple(map(os.path.abspath, include_dirs)), tuple(flags))

    def with_headers(
        self, text: bytes, path: str | None
    ) -> tuple["SourceSettings", tuple[str, ...]]:
        """Read a source's own headers. Also return the paths of any with an ambiguous encoding."""
        path = path and os.path.abspath(path)
        directories = (os.path.dirname(path), *self.include_dirs) if path else self.include_dirs
        held, is_complete, ambiguous = read_headers(text, directories)
        is_complete &= all(map(_reads_no_file, self.flags)) and not any(
            map(_is_trimmed, directories)
        )
        return SourceSettings(directories, self.flags, path, held, is_complete), ambiguous

    @property
    def identity(self) -> tuple[object, ...]:
        """The settings that can change the code.

        The include directories count only where some headers could not be read.
        """
        texts = tuple((header.spelling, header.text) for header in self.headers)
        return self.flags, texts, () if self.has_all_headers else self.include_dirs

    def outside(self, name: str, text: bytes) -> list[bytes | str]:
        """Read from disk the headers that a source reaches and does not hold.

        Raises Uncacheable if they cannot be known.
        """
        for flag in self.flags:
            if not (
                _reads_no_file(flag)
                or _INCLUDE_PATH.fullmatch(flag)
                or _PRE_INCLUDE.fullmatch(flag)
            ):
                raise store.Uncacheable(f"{name} has the option {flag}, which may read any file")
        first = "".join(f'#include "{x}"\n' for x in self._values(_PRE_INCLUDE))
        first += "\n".join(filter(_reads_no_file, self.flags))  # Macros can ask for headers.
        directories = [*self.include_dirs, *extra_directories(), *self._values(_INCLUDE_PATH)]
        if odd := next(filter(_is_trimmed, directories), None):
            raise store.Uncacheable(f"{name} has the folder {odd!r}, whose name NVRTC would trim")
        directories += dict.fromkeys(os.path.dirname(header.path) for header in self.headers)
        beside = os.path.dirname(self.path or name)
        try:
            return [
                *outside_headers(os.fsencode(first), "", (), [beside, *directories]),
                *outside_headers(text, beside, self.headers, directories),
            ]
        except store.Uncacheable as reason:
            raise store.Uncacheable(f"in {name}, {reason}") from None

    def fingerprint(
        self, name: str, text: bytes, outside: list[bytes | str], has_positions: bool
    ) -> bytes:
        """Return a digest of a source, of the headers that are held, and of those `outside`."""
        texts = [text, *(header.text for header in self.headers), *outside]
        if has_positions or any(map(_may_show_its_path, [*texts, *map(os.fsencode, self.flags)])):
            texts += [self.path or name, *(header.path for header in self.headers)]
        return store.digest([repr(self.flags), *(x.spelling for x in self.headers), *texts])

    def _values(self, option: re.Pattern[str]) -> list[str]:
        return [found[1] for found in map(option.fullmatch, self.flags) if found]


def _reads_no_file(flag: str) -> bool:
    name = flag.lstrip("-").partition("=")[0]
    return name in _SELF_CONTAINED.split() or bool(_PLAIN_VALUE.fullmatch(flag))


def _is_trimmed(directory: str) -> bool:
    return not re.fullmatch(_PATH, directory)


def _may_show_its_path(text: bytes | str) -> bool:
    code = text.replace(b"static_assert", b"") if isinstance(text, bytes) else b""
    return any(word in code for word in _PATH_WORDS)


def _define(name: str, value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if not (isinstance(name, str) and name.isidentifier()) or re.search(r"[\0\r\n]", text):
        raise ValueError(f"defines needs a macro name and a one-line value, got {name!r}: {text!r}")
    return f"-D{name}" if value is None else f"-D{name}={text}"
