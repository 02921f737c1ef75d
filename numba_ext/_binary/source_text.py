"""C++ and PTX as text: decoding a file, and telling its comments from its code."""

import json
import re
import warnings
from typing import NamedTuple

COMMENT_OR_STRING = re.compile(
    r"""'(?:\\.|[^'\n])'|"(?<=R")([^()\\\s]{0,16})\(.*?\)\1"|"(?:\\.|[^"\n])*"|"""
    r"//[^\n]*|/\*.*?(?:\*/|\Z)",
    re.DOTALL,
)


class Decoded(NamedTuple):
    text: str
    is_ambiguous: bool = False
    """Whether it is not Unicode, and what its code means depends on which code page it is in."""


def decode(data: bytes) -> Decoded:
    """Read UTF-8, UTF-16 or UTF-32. Any other file names no encoding, and is read as Latin-1."""
    try:
        # Like JSON, source starts with ASCII, so its first bytes tell even with no byte-order mark.
        return Decoded(tidy(data.decode(json.detect_encoding(data))))
    except UnicodeDecodeError:
        # In Shift JIS and Big5 a character can end with a backslash's byte, which would turn the
        # next line into a comment.
        text = re.sub(r"(?<=[\x81-\xfe])\\(?=\n)", "", tidy(data.decode("latin-1")))
        return Decoded(text, is_ambiguous=not without_comments(text).isascii())


def warn_of_ambiguity(file: str) -> str:
    """Warn that a file may be misread, and return the warning's text."""
    message = (
        f"{file} is not Unicode, and has text that is not ASCII outside its comments, which may "
        "be misread. Save the file as UTF-8."
    )
    warnings.warn(message, stacklevel=1)
    return message


def tidy(text: str) -> str:
    """Drop a byte-order mark and an end-of-file mark, and end every line with a line feed."""
    # NVRTC and NVVM end their output with a NUL, and DOS editors with Ctrl-Z.
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").rstrip("\0\x1a"))


def without_comments(text: str) -> str:
    """Put a space in place of each comment."""
    return COMMENT_OR_STRING.sub(lambda found: " " if found[0][0] == "/" else found[0], text)
