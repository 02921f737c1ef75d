"""Reading a file, and recognising device code by its content."""

import os
import re
import stat
from typing import Literal

from numba_ext._binary.source_text import tidy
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
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1f]")
_PTX_START = re.compile(r"(?:\s|//[^\n]*+|/\*.*?\*/)*+\.version\s", re.DOTALL)


def damaged(name: str, problem: str) -> LinkError:
    return LinkError(f"{name} is cut short or damaged: {problem}. Copy it again, or rebuild it.")


def require_bytes(name: str, what: str, needed: int, available: int) -> None:
    if needed > available:
        raise damaged(name, f"{what} needs {needed:,} B, and there are {available:,}")


def _kind_by_magic(start: bytes) -> Kind | None:
    kind = next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None)
    return "cubin" if kind == "object" and start[_ELF_MACHINE] == _CUDA else kind


def check_size(name: str, size: int, start: bytes) -> None:
    """Raise LinkError if an input is too large for the kind that its first bytes show."""
    what, limit = (
        ("binary", MAX_BINARY_BYTES) if _kind_by_magic(start) else ("text", MAX_TEXT_BYTES)
    )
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


def binary_kind(name: str, data: bytes) -> Kind | None:
    """Return the kind of compiled code that `data` is, or None if it may be text."""
    if not data:
        raise LinkError(f"{name} is empty")
    if any(len(data) < len(magic) and magic.startswith(data) for magic in _MAGIC):
        raise damaged(name, f"it ends after {len(data)} B")
    if data.startswith(b"!<thin>\n"):
        raise LinkError(f"{name} is a thin archive, which holds no code; link its objects instead")
    return _kind_by_magic(data)


def recognise_text(name: str, text: str) -> tuple[Kind, bytes]:
    """Return whether `text` is C++ or PTX, and its bytes as the toolkit wants them."""
    text = tidy(text)
    if "\0" in text or _CONTROL_CHARACTER.match(text):
        raise LinkError(f"{name} is not CUDA C++, PTX, LTO-IR, a cubin, fatbin, object or archive")
    if _PTX_START.match(text):
        # ptxas refuses other characters, even in comments.
        return "ptx", text.encode("ascii", "replace")
    return "c++", text.encode("utf-8", "replace")
