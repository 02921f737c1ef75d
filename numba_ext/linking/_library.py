"""`Library`: one piece of device code that kernels can link."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from numba_ext._binary import formats
from numba_ext._numba.linkables import LinkableCode
from numba_ext._toolchain.architectures import check_arch
from numba_ext.linking._declaration import Declaration
from numba_ext.linking.content import Content, Linkable, content_of
from numba_ext.linking.headers import Header
from numba_ext.linking.plain_links import link_plain_kernels_too
from numba_ext.linking.source_settings import SourceSettings, StrPath

if TYPE_CHECKING:
    from numba_ext._protocols import Signature


class Library(Linkable):
    """Device code to link: LTO-IR, a fatbin, CUDA C++, PTX, a cubin, an object or an archive.

    Make one with a ``from_*`` constructor. The format is recognised by content, and the content
    is read once, there, headers included. C++ is compiled when a kernel first needs it.

    Every constructor takes these keywords:

    name : str
        What messages call the library.
    include_dirs : path or list of paths
        C++ only. Searched before the toolkit's headers.
    defines : dict
        C++ only. Macros; ``None`` defines one with no value given.
    options : list of str
        C++ only. Further NVRTC flags, one to an item.
    """

    __module__ = "numba_ext"

    def __init__(self) -> None:
        raise TypeError("use Library.from_file, Library.from_source or Library.from_bytes")

    @classmethod
    def from_file(
        cls,
        path: StrPath,
        *,
        name: str | None = None,
        include_dirs: StrPath | Iterable[StrPath] = (),
        defines: Mapping[str, object] | None = None,
        options: Iterable[str] = (),
    ) -> "Library":
        """Read a file. C++ also sees the headers beside it."""
        settings = SourceSettings.create(include_dirs, defines, options)
        return _holding(Content.from_file(path, name, settings))

    @classmethod
    def from_source(
        cls,
        text: str,
        *,
        name: str | None = None,
        include_dirs: StrPath | Iterable[StrPath] = (),
        defines: Mapping[str, object] | None = None,
        options: Iterable[str] = (),
    ) -> "Library":
        """Take CUDA C++ or PTX as a string."""
        if not isinstance(text, str):
            raise TypeError(f"from_source takes a str, got {type(text).__name__}")
        settings = SourceSettings.create(include_dirs, defines, options)
        return _holding(Content.from_text(text, name or "<source>", settings))

    @classmethod
    def from_bytes(
        cls,
        data: bytes | bytearray | memoryview,
        *,
        name: str | None = None,
        include_dirs: StrPath | Iterable[StrPath] = (),
        defines: Mapping[str, object] | None = None,
        options: Iterable[str] = (),
    ) -> "Library":
        """Take the content of a file."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"from_bytes takes bytes, got {type(data).__name__}")
        settings = SourceSettings.create(include_dirs, defines, options)
        return _holding(Content.from_bytes(data, name or "<bytes>", settings))

    @property
    def kind(self) -> str:
        """One of "c++", "ptx", "ltoir", "cubin", "fatbin", "object" and "archive"."""
        return self._content.kind

    @property
    def architectures(self) -> tuple[str, ...]:
        """The architectures it holds code for, such as ``("sm_80", "sm_90a")``. C++ has none."""
        return tuple(map(str, sorted({piece.arch for piece in self._content.compiled.pieces})))

    def declare(
        self,
        name: str,
        signature: "Signature | None" = None,
        simulate: Callable[..., Any] | None = None,
    ) -> Callable[..., Any]:
        """Return a function that kernels can call. A kernel that calls it links this library.

        Parameters
        ----------
        name : str
            For C++, any device function, such as ``"ns::name<4>"``. Otherwise a symbol.
        signature : str or Numba signature, optional for C++
            Such as ``"float32(float32, CPointer(int32))"``, called with the C convention. It is
            checked against the real prototype when a kernel links: fully for C++, and otherwise
            as far as the format records. Without one, each call's types choose the function.
        simulate : callable, optional
            What runs instead under ``NUMBA_ENABLE_CUDASIM=1``.
        """
        return Declaration(self, name, signature, simulate)

    def to_ltoir(self, arch: str) -> bytes:
        """LTO-IR that links for `arch` and later architectures.

        It holds the library's own symbols, so no template that the source does not instantiate.
        """
        from numba_ext.linking._shipping import to_ltoir

        check_arch(arch)
        return to_ltoir(self._content, arch)

    def to_fatbin(self, archs: str | Iterable[str]) -> bytes:
        """A fatbin with a relocatable cubin for each of `archs`, and PTX and LTO-IR for later GPUs.

        A library that was read from PTX or a cubin gives only the forms that can be made of it.
        """
        from numba_ext.linking._shipping import to_fatbin

        archs = [archs] if isinstance(archs, str) else list(archs)
        if not archs:
            raise ValueError("to_fatbin needs at least one architecture, such as ['sm_90']")
        for arch in archs:
            check_arch(arch)
        return to_fatbin(self._content, sorted(set(archs)))

    def __eq__(self, other: object) -> bool:
        return self._content == other._content if isinstance(other, Library) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._content)

    def __repr__(self) -> str:
        return f"<Library {self._content.name!r}, {self.kind}, {len(self._content.data):,} B>"

    def __reduce__(self) -> tuple[Any, ...]:
        content, settings = self._content, self._content.settings
        as_in_v1 = content.name, content.kind, content.data, settings.include_dirs, settings.flags
        headers = tuple(map(tuple, settings.headers))
        return _load_v2, (*as_in_v1, settings.path, headers, settings.has_all_headers)


def _load_v1(
    name: str,
    kind: formats.Kind,
    data: bytes,
    include_dirs: tuple[str, ...],
    flags: tuple[str, ...],
) -> Library:
    """Rebuild a library from a pickle of format 1, which holds no headers.

    Stored pickles name this function and the next: keep their places and their parameters.
    """
    return _load_v2(name, kind, data, include_dirs, flags, None, (), False)


def _load_v2(
    name: str,
    kind: formats.Kind,
    data: bytes,
    include_dirs: tuple[str, ...],
    flags: tuple[str, ...],
    path: str | None,
    headers: tuple[tuple[str, str, bytes], ...],
    has_all_headers: bool,
) -> Library:
    held = tuple(Header(*header) for header in headers)
    settings = SourceSettings(include_dirs, flags, path, held, has_all_headers)
    return _holding(Content(name, kind, data, settings))


def _holding(content: Content) -> Library:
    if content.kind != "c++":
        _ = content.compiled
    link_plain_kernels_too()
    library = object.__new__(Library)
    library._content = content
    return library


def portable_link_item(item: object) -> object:
    """Return a ``link=`` item in a form that numba-cuda can hash, pickle and link.

    numba-cuda's own items stay as they are, and so keep their callbacks.
    """
    return item if isinstance(item, LinkableCode | Library) else _holding(content_of(item))
