"""``cache=True``: a build's key, and the choice between the store and the compiler."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from numba_ext import _store
from numba_ext._numba import frontend, parts, reuse
from numba_ext._store import Uncacheable
from numba_ext.compiler import _entry
from numba_ext.compiler._fingerprint import Fingerprint, digest_of, link_digest
from numba_ext.compiler._request import Request
from numba_ext.linking import _toolchain

if TYPE_CHECKING:
    from numba_ext.compiler._build import Build


def fetch(request: Request, compile: Callable[[Request], "Build"]) -> "Build | _entry.Restored":
    title = request.title
    try:
        fingerprint, ingredients = _examine(request)
        entry = _store.read(_store.digest([ingredients, _toolchain.recalled()]))
        if entry and (restored := _entry.restore(entry, request, fingerprint)):
            _store.log.debug("%s for %s comes from the cache", title, request.arch)
            return restored
    except Uncacheable as reason:
        _store.log.warning("%s is compiled without the cache: %s", title, reason)
        return compile(request)
    _store.log.debug("%s for %s is not in the cache", title, request.arch)
    build = compile(request)
    try:
        entry = _entry.make(build, request, fingerprint, _unseen_files(build, fingerprint))
        if fingerprint.read_links() != fingerprint.linked:
            raise Uncacheable("a linked file changed while it compiled")
        _store.write(_store.digest([ingredients, _toolchain.noted()]), entry)
    except Uncacheable as reason:
        _store.log.warning("%s is compiled without the cache: %s", title, reason)
    return build


def _examine(request: Request) -> tuple[Fingerprint, bytes]:
    """The second result covers all that can change the code, bar the toolchain."""
    settings = {"EXT_DUMP_DIR": os.environ.get("NUMBA_EXT_DUMP_DIR"), **parts.settings()}
    dumps = [
        x for x in settings if x.startswith(("DUMP_", "EXT_DUMP_", "ANNOTATE")) and settings[x]
    ]
    if dumps:
        raise Uncacheable(f"NUMBA_{dumps[0]} asks to see the compiler's work")
    options = parts.code_options(request.options.for_lowering())
    signature = request.arguments, request.returns if request.options.device else None
    fingerprint = Fingerprint((request.function, signature, options, request.arch, request.as_ptx))
    return fingerprint, _store.digest([fingerprint.digest, *_earlier_values(fingerprint)])


def _earlier_values(fingerprint: Fingerprint) -> Iterator[bytes | str]:
    """For callees that Numba has compiled already, from values that have since changed."""
    for number, reached in enumerate([*fingerprint.objects, *fingerprint.codes]):
        present: dict[int, bytes | None] = {}
        for label, subject, digest in list(reuse.records_of(reached)):
            if digest is None:
                name = getattr(reached, "__name__", None) or reached.co_name
                raise Uncacheable(
                    f"Numba has compiled {name} already, from values that are not known. "
                    "Import numba_ext before that happens, and keep large objects out of its reach."
                )
            if id(subject) not in present:
                present[id(subject)] = digest_of(subject)
            if digest != present[id(subject)]:
                yield from (str(number), label, digest)


def _unseen_files(build: "Build", fingerprint: Fingerprint) -> dict[str, str]:
    """Lowering can link more than the kernel refers to. A hit must check those that are files."""
    from numba_ext.linking._content import content_of

    if cause := frontend.why_not_portable(build.lowered):
        raise Uncacheable(cause)
    seen: set[Any] = {content_of(item) for item in fingerprint.links}
    files = {}
    for item in build.lowered.link:
        content = content_of(item)
        if content not in build.libraries:
            raise Uncacheable(f"{content.name} changed while it compiled")
        if content in seen:
            continue
        if isinstance(item, str | os.PathLike):
            files[os.fsdecode(item)] = link_digest(item, has_positions=True).hex()
        elif content.kind == "c++" and (
            content.settings.headers or content.settings.outside(content.name, content.data)
        ):
            raise Uncacheable(f"an extension made {content.name}, which has headers of its own")
    return files
