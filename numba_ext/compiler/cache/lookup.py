"""``cache=True``: a build's key, and the choice between the store and the compiler."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from numba_ext._numba.api import config
from numba_ext._toolchain import identity, store
from numba_ext._toolchain.store import Uncacheable
from numba_ext.compiler.cache import _numba_objects, records, stored_builds
from numba_ext.compiler.cache._registrations import registrations
from numba_ext.compiler.cache.fingerprint import Fingerprint, link_digest, snapshot_of
from numba_ext.compiler.request import Request

if TYPE_CHECKING:
    from numba_ext.compiler.pipeline import Build


def fetch(
    request: Request, compile: Callable[[Request], "Build"]
) -> "Build | stored_builds.Restored":
    title = request.title
    try:
        fingerprint, ingredients = _examine(request)
        entry = store.read(store.digest([ingredients, identity.recalled()]))
        if entry and (restored := stored_builds.restore(entry, request, fingerprint)):
            store.log.debug("%s for %s comes from the cache", title, request.arch)
            return restored
    except Uncacheable as reason:
        store.log.warning("%s is compiled without the cache: %s", title, reason)
        fingerprint = None
    if fingerprint is None:  # Out here, an error of the user's has no cause of ours attached.
        return compile(request)
    store.log.debug("%s for %s is not in the cache", title, request.arch)
    build = compile(request)
    try:
        entry = stored_builds.make(build, request, fingerprint, _unseen_files(build, fingerprint))
        _check_afterwards(request, fingerprint)
        store.write(store.digest([ingredients, identity.noted()]), entry)
    except Uncacheable as reason:
        store.log.warning("%s is compiled without the cache: %s", title, reason)
    return build


def _examine(request: Request) -> tuple[Fingerprint, bytes]:
    """Return the request's fingerprint, and a digest for its key.

    The digest covers all that can change the code, bar the toolchain.
    """
    config.reload_config()  # The compiler would, before it began.
    settings = {"EXT_DUMP_DIR": os.environ.get("NUMBA_EXT_DUMP_DIR"), **_numba_objects.settings()}
    dumps = [
        x for x in settings if x.startswith(("DUMP_", "EXT_DUMP_", "ANNOTATE")) and settings[x]
    ]
    if dumps:
        raise Uncacheable(f"NUMBA_{dumps[0]} asks to see the compiler's work")
    fingerprint = _fingerprint(request)
    return fingerprint, store.digest([fingerprint.digest, *_earlier_values(fingerprint)])


def _fingerprint(request: Request) -> Fingerprint:
    options = _numba_objects.code_options(request.options.for_lowering())
    signature = request.arguments, request.returns if request.options.device else None
    subject = records.DeviceCode(request.function), signature, options, request.arch, request.as_ptx
    while True:
        fingerprint = Fingerprint(subject)
        # A module that a typer imports may register more.
        if fingerprint.registered is registrations():
            return fingerprint


def _check_afterwards(request: Request, before: Fingerprint) -> None:
    """Raise Uncacheable if compiling did what a hit would not, or used what the key lacks."""
    after = _fingerprint(request)
    if after.linked != before.linked:
        raise Uncacheable("a linked file changed while it compiled")
    if after.digest != before.digest:
        raise Uncacheable("compiling it changed a value that it reads, and a hit would not")
    for registration, aside in after.unnamed:
        is_used = after.registered.may_have_been_used(registration)
        if is_used and (aside is None or any(_earlier_values(aside))):
            raise Uncacheable(
                f"Numba's own code may have used an extension for {registration.word}, "
                "which the key does not cover"
            )


def _earlier_values(fingerprint: Fingerprint) -> Iterator[bytes | str]:
    """Yield what compiled callees had read, for those whose values have since changed."""
    for memo in fingerprint.memos:
        from numba_ext.compiler.cache import _memos

        if not _memos.is_current(memo, snapshot_of):
            raise Uncacheable(f"{memo.__name__} remembers results that may be out of date")
    reached = [*fingerprint.objects, *fingerprint.codes]
    numbers = {id(each): number for number, each in enumerate(reached)}
    for number, each in enumerate(reached):
        for label, subject, earlier, is_dropped in list(records.records_of(each)):
            name = getattr(each, "__name__", None) or each.co_name
            if earlier is None:
                raise Uncacheable(
                    f"Numba has compiled {name} already, from values that are not known. "
                    "Import numba_ext before that happens, and keep large objects out of its reach."
                )
            if earlier.is_same(snapshot_of(subject)):
                continue
            if is_dropped:
                raise Uncacheable(
                    f"{name} was recompiled with other values, which its callers may not have. "
                    "Define it and them again."
                )
            callees = [numbers.get(id(callee)) for callee in earlier.callees]
            if None in callees:
                raise Uncacheable(
                    f"Numba has compiled {name} already, with a function that has been replaced "
                    f"since. Define {name} again."
                )
            yield from (str(number), label, earlier.digest, repr(callees))


def _unseen_files(build: "Build", fingerprint: Fingerprint) -> dict[str, str]:
    """Return, by path, a digest of each linked file that the fingerprint does not cover.

    Lowering can link more than the kernel refers to, and a hit must check those that are files.
    Raises Uncacheable for a build that cannot be stored.
    """
    from numba_ext.linking.content import content_of

    if cause := build.lowered.why_not_portable:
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
