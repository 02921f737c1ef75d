"""`Content`: what a library holds, and how each kind of `link=` item is read."""

import functools
import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cuda.core import ObjectCode

from numba_ext._binary import formats
from numba_ext._binary.source_text import decode, warn_of_ambiguity
from numba_ext._numba.linkables import LinkableCode
from numba_ext.linking.nvidia_headers import with_nvidia_headers
from numba_ext.linking.source_settings import SourceSettings, StrPath

if TYPE_CHECKING:
    from numba_ext._binary.containers import Compiled
    from numba_ext.linking.abi.calls import Call
    from numba_ext.linking.cxx.units import Unit

_NO_SETTINGS = SourceSettings()


@dataclass(eq=False)
class Content:
    """The bytes of one input, with their kind and the settings that C++ is compiled with.

    Equal contents give equal code, whatever their names and paths are.
    """

    name: str
    kind: formats.Kind
    data: bytes
    settings: SourceSettings = _NO_SETTINGS
    doubts: tuple[str, ...] = ()
    """What a compile error must add about files that may have been misread."""
    is_generated: bool = False
    """Whether a tool made it for us. If so, its variables that no kernel uses can be dropped."""
    units: "list[Unit]" = field(default_factory=list)
    """What `cxx.units` has compiled from this source."""
    declared: "list[Call]" = field(default_factory=list)
    """The calls that have been declared with a signature."""

    @classmethod
    def from_file(
        cls, path: StrPath, name: str | None = None, settings: SourceSettings = _NO_SETTINGS
    ) -> "Content":
        path = os.fsdecode(path)
        return cls._read(name or path, formats.read_file(path), settings, path)

    @classmethod
    def from_text(cls, text: str, name: str, settings: SourceSettings = _NO_SETTINGS) -> "Content":
        formats.check_size(name, len(text), b"")
        return cls._with_settings(name, *formats.recognise_text(name, text), settings)

    @classmethod
    def from_bytes(cls, data: Any, name: str, settings: SourceSettings = _NO_SETTINGS) -> "Content":
        view = memoryview(data)
        start = view.cast("B")[:8] if view.c_contiguous and view.nbytes else view[:8]
        formats.check_size(name, view.nbytes, bytes(start))
        return cls._read(name, bytes(data), settings)

    @classmethod
    def _read(
        cls, name: str, data: bytes, settings: SourceSettings, path: str | None = None
    ) -> "Content":
        file = path or name
        if kind := formats.binary_kind(file, data):
            return cls._with_settings(name, kind, data, settings)
        text, is_ambiguous = decode(data)
        recognised = formats.recognise_text(file, text)
        return cls._with_settings(name, *recognised, settings, path, (file,) * is_ambiguous)

    @classmethod
    def _with_settings(
        cls,
        name: str,
        kind: formats.Kind,
        data: bytes,
        settings: SourceSettings,
        path: str | None = None,
        ambiguous: tuple[str, ...] = (),
    ) -> "Content":
        if kind == "c++":
            settings, ambiguous_headers = settings.with_headers(data, path)
            ambiguous += ambiguous_headers
        elif settings != _NO_SETTINGS:
            raise TypeError(
                f"{name} is {kind}; include_dirs, defines and options are for C++ source"
            )
        return cls(str(name), kind, data, settings, tuple(map(warn_of_ambiguity, ambiguous)))

    @functools.cached_property
    def compiled(self) -> "Compiled":
        """The compiled device code that it holds. Raises LinkError for a damaged file."""
        from numba_ext._binary.containers import unpack

        return unpack(self.name, self.kind, self.data)

    @functools.cached_property
    def digest(self) -> str:
        identity = ascii(self.settings.identity).encode()
        return hashlib.sha256(hashlib.sha256(self.data).digest() + identity).hexdigest()

    def fingerprint(self, has_positions: bool) -> bytes:
        """Return a digest like `digest` that also covers the headers that are not held.

        Raises Uncacheable.
        """
        if self.kind != "c++":
            return self.digest.encode()
        outside = with_nvidia_headers(self.settings, self.data).outside(self.name, self.data)
        return self.settings.fingerprint(self.name, self.data, outside, has_positions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Content) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


class Linkable:
    """A library, or a call into one."""

    _content: Content


def link_items(link: object) -> tuple[object, ...]:
    """Check a ``link=`` option, one item or many. Files are read later, when a kernel compiles."""
    single = (Linkable, str, os.PathLike, bytes, bytearray, memoryview, ObjectCode, LinkableCode)
    many = isinstance(link, Iterable) and not isinstance(link, single)
    items = () if link is None else tuple(link) if many else (link,)  # type: ignore[arg-type]
    for item in items:
        if not isinstance(item, single):
            raise TypeError(
                "Expected path to file or a LinkableCode object, Library, ObjectCode or bytes "
                f"in link=, got {type(item).__name__}"
            )
    # A mutable buffer is copied now.
    return tuple(bytes(x) if isinstance(x, bytearray | memoryview) else x for x in items)


def content_of(item: Any) -> Content:
    """Read one of `link_items`."""
    if isinstance(item, Linkable):
        return item._content
    if isinstance(item, ObjectCode):
        if isinstance(item.code, bytes | bytearray):
            return Content.from_bytes(item.code, item.name or "<ObjectCode>")
        return Content.from_file(item.code)
    if isinstance(item, LinkableCode):
        read = Content.from_text if isinstance(item.data, str) else Content.from_bytes
        return read(item.data, item.name)
    if isinstance(item, str | os.PathLike):
        return Content.from_file(item)
    return Content.from_bytes(item, "<bytes>")
