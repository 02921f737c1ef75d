"""Reading a file, and recognising device code by its content."""

import codecs
import os
import re
import stat
from typing import Literal

from numba_ext._errors import LinkError

Kind = Literal["c++", "ptx", "ltoir", "cubin", "fatbin", "object", "archive"]

MAX_BINARY_BYTES = 1 << 30
MAX_TEXT_BYTES = 64 << 20

LTOIR_MAGIC = b"\xedCN\x7f"
FATBIN_MAGIC = b"\x50\xed\x55\xba"
ARCHIVE_MAGIC = b"!<arch>\n"
ELF_MAGIC = b"\x7fELF"
_MAGIC: dict[bytes, Kind] = {
    LTOIR_MAGIC: "ltoir",
    FATBIN_MAGIC: "fatbin",
    ARCHIVE_MAGIC: "archive",
    ELF_MAGIC: "object",
}
_ELF_MACHINE, _CUDA = slice(18, 20), b"\xbe\0"
# How text starts in wide encodings. UTF-32's little-endian mark starts with UTF-16's.
_WIDE_STARTS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    rb"([\t-~]\0){2}": "utf-16-le",
    rb"(\0[\t-~]){2}": "utf-16-be",
}
COMMENT_OR_STRING = re.compile(
    r"""'(?:\\.|[^'\n])'|"(?:\\.|[^"\n])*"|//[^\n]*|/\*.*?(?:\*/|\Z)""", re.DOTALL
)
_PTX_START = re.compile(r"(?:\s|//[^\n]*+|/\*.*?\*/)*+\.version\s", re.DOTALL)


def damaged(name: str, problem: str) -> LinkError:
    return LinkError(f"{name} is cut short or damaged: {problem}. Copy it again, or rebuild it.")


def require_bytes(name: str, what: str, needed: int, available: int) -> None:
    if needed > available:
        raise damaged(name, f"{what} needs {needed:,} B, and there are {available:,}")


def _binary_kind(start: bytes) -> Kind | None:
    kind = next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None)
    return "cubin" if kind == "object" and start[_ELF_MACHINE] == _CUDA else kind


def check_size(name: str, size: int, start: bytes) -> None:
    what, limit = ("binary", MAX_BINARY_BYTES) if _binary_kind(start) else ("text", MAX_TEXT_BYTES)
    if size > limit:
        raise LinkError(f"{name} is {size:,} B; the limit for {what} input is {limit:,} B")


def read_file(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise LinkError(f"{path} is not a regular file")
        with open(path, "rb") as file:
            check_size(path, status.st_size, file.read(len(ARCHIVE_MAGIC)))
            file.seek(0)
            return file.read()
    except FileNotFoundError:
        raise LinkError(f"{path} not found") from None
    except OSError as error:
        raise LinkError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError:
        raise LinkError(f"{path!r} is not a path") from None


def recognise(name: str, data: bytes) -> tuple[Kind, bytes]:
    """The kind of `data`, and its bytes as the toolkit wants them: text as plain UTF-8."""
    if not data:
        raise LinkError(f"{name} is empty")
    if any(len(data) < len(magic) and magic.startswith(data) for magic in _MAGIC):
        raise damaged(name, f"it ends after {len(data)} B")
    if data.startswith(b"!<thin>\n"):
        raise LinkError(f"{name} is a thin archive, which holds no code; link its objects instead")
    kind = _binary_kind(data)
    return (kind, data) if kind else recognise_text(name, decode(data))


def recognise_text(name: str, text: str) -> tuple[Kind, bytes]:
    text = tidy(text)
    if "\0" in text:
        raise LinkError(f"{name} is not CUDA C++, PTX, LTO-IR, a cubin, fatbin, object or archive")
    if _PTX_START.match(text):
        # ptxas refuses other characters, even in comments.
        return "ptx", text.encode("ascii", "replace")
    return "c++", text.encode("utf-8", "replace")


def tidy(text: str) -> str:
    # NVRTC and NVVM end their output with a NUL, and DOS editors with Ctrl-Z.
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").rstrip("\0\x1a"))


def decode(data: bytes) -> str:
    wide = (encoding for start, encoding in _WIDE_STARTS.items() if re.match(start, data))
    try:
        return data.decode(next(wide, "utf-8"))
    except UnicodeDecodeError:
        # Older code pages differ only in comments and strings. In Shift JIS and Big5 a character
        # can end with a backslash's byte, which would turn the next line into a comment.
        return re.sub(r"(?<=[\x81-\xfe])\\(?=[\r\n])", "", data.decode("latin-1"))
