"""Which stream a launch goes to, and how it is ordered with its arrays' streams."""

import contextlib
import itertools
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from cuda.bindings import driver
from cuda.core import Event, Stream
from cuda.core.graph import GraphBuilder

from numba_ext._errors import LaunchError
from numba_ext._numba.memory import NumbaStream
from numba_ext.runtime.contexts import Context, call

LEGACY = 1
_PER_THREAD = 2
_PER_THREAD_SWITCH = "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM"
DEFAULT = LEGACY if os.environ.get(_PER_THREAD_SWITCH, "0") in ("", "0") else _PER_THREAD
"""Numba's default stream."""


class StreamAccess(NamedTuple):
    """How to read a known library's streams, whose older versions lack `__cuda_stream__`."""

    handle: Callable[[Any], Any]
    """Gives a stream's handle, which it keeps for life."""
    may_be_held: bool = False
    """Whether the packer may keep such a stream alive. Others are held weakly.

    That costs nothing if the stream does not own its handle.
    """


def _handle_of_any_device(stream: Any) -> int:
    """Return the handle of a `torch.Stream`, which may be of any kind of device."""
    if stream.device.type != "cuda":
        raise TypeError(f"expected a stream of a GPU, got one of the {stream.device.type} device")
    identity = {key: getattr(stream, key) for key in ("stream_id", "device_index", "device_type")}
    return sys.modules["torch"].cuda.Stream(**identity).cuda_stream


_NUMBA = StreamAccess(operator.attrgetter("handle"))
# Each has its package, and an attribute that such streams have. PyTorch leaves weak references to
# its streams dangling.
_LIBRARIES = (
    ("torch", "cuda_stream", StreamAccess(operator.attrgetter("cuda_stream"), may_be_held=True)),
    ("torch", "stream_id", StreamAccess(_handle_of_any_device, may_be_held=True)),
    ("cupy", "ptr", StreamAccess(operator.attrgetter("ptr"))),
)


def access_to(stream: object) -> StreamAccess | None:
    if isinstance(stream, NumbaStream):
        return _NUMBA
    packages = {each.__module__.partition(".")[0] for each in type(stream).__mro__}
    for package, attribute, access in _LIBRARIES:
        if package in packages and hasattr(stream, attribute):
            return access
    return None


def handle_of(stream: Any) -> int | None:
    """The driver's handle, or None where no stream is named."""
    if stream is None or (isinstance(stream, int) and stream == 0):
        return None
    if isinstance(stream, GraphBuilder):
        stream = stream.stream
    if isinstance(stream, Stream):
        if stream.is_closed:
            raise ValueError("the stream is closed")
    elif access := access_to(stream):
        return int(access.handle(stream)) or LEGACY
    elif not hasattr(stream, "__cuda_stream__"):
        raise TypeError(
            f"expected a stream, a GraphBuilder or 0, got {type(stream).__name__}. "
            "Wrap a raw handle in cuda.core.Stream.from_handle."
        )
    version, handle = stream.__cuda_stream__()
    if version != 0:
        raise TypeError(f"version {version} of the __cuda_stream__ protocol is not supported")
    return int(handle) or LEGACY


def capture_id(stream: int) -> int | None:
    """Return the number of the graph capture that a stream is in, or None if it is in none."""
    # The legacy stream cannot capture, and asking it fails while a blocking stream does.
    if stream == LEGACY:
        return None
    status, identifier, *_ = call(driver.cuStreamGetCaptureInfo, stream)
    is_idle = status == driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
    return None if is_idle else int(identifier or 0)


@contextlib.contextmanager
def sparing_captures() -> Iterator[None]:
    """Allow the calls that would otherwise spoil a capture on any stream, even an unrelated one."""
    exchange, modes = driver.cuThreadExchangeStreamCaptureMode, driver.CUstreamCaptureMode
    earlier = call(exchange, modes.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        call(exchange, modes(earlier))


def count_happened(events: Iterable[Event]) -> int:
    """Return how many events, from the first, have happened."""
    with sparing_captures():
        return len(list(itertools.takewhile(lambda event: event.is_done, events)))


def _context_of(stream: int) -> int:
    return int(call(driver.cuStreamGetCtx, stream))


def make_wait(waiter: int, producer: int) -> None:
    """Have one stream wait for the work that another has now, on whichever GPUs they are."""
    # An event must be of its stream's context. cuda.core makes it in the current one.
    call(driver.cuCtxPushCurrent, _context_of(producer))
    try:
        event = call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    finally:
        call(driver.cuCtxPopCurrent)
    try:
        call(driver.cuEventRecord, event, producer)
        call(driver.cuStreamWaitEvent, waiter, event, 0)
    finally:
        call(driver.cuEventDestroy, event)


def check_device(kernel: str, stream: int, context: Context) -> None:
    """Raise LaunchError if the stream belongs to another GPU than the context's.

    The driver would run the kernel on the stream's GPU, with this one's addresses.
    """
    if stream in (LEGACY, _PER_THREAD) or capture_id(stream) is not None:
        return
    if _context_of(stream) == context.handle:
        return
    if (device_id := Stream.from_handle(stream).device.device_id) != context.device_id:
        raise LaunchError(
            f"{kernel} is given a stream of GPU {device_id}, but GPU {context.device_id} is "
            "current. Make the stream's GPU current."
        )


def choose(current_streams: Iterable[int]) -> int:
    """Return the stream for a launch that names none, from the libraries' current streams.

    One that is capturing comes first, then one that was set. With none, it is the default stream.
    """
    streams = list(dict.fromkeys(current_streams))
    if len(streams) <= 1:
        return streams[0] if streams else DEFAULT
    return max(streams, key=lambda stream: (capture_id(stream) is not None, stream != LEGACY))


def _are_ordered(one: int, other: int) -> bool:
    """Whether two streams wait for each other already.

    The legacy stream and a blocking one do, within one context.
    """
    if LEGACY not in (one, other) or _context_of(one) != _context_of(other):
        return False
    flags = call(driver.cuStreamGetFlags, other if one == LEGACY else one)
    return not flags & driver.CUstream_flags.CU_STREAM_NON_BLOCKING


def needing_events(kernel: str, stream: int, others: Iterable[int]) -> list[int]:
    """The streams that must be ordered with a launch on `stream`, before it and after."""
    # Captures come first: even asking for its flags would spoil a stream's capture.
    captures = {other: capture_id(other) for other in others if other != stream}
    if captures and (capture := capture_id(stream)) is not None:
        # Nothing runs during a capture, and no event may cross its edge.
        return [other for other in captures if captures[other] == capture]
    if stream == LEGACY and any(each is not None for each in captures.values()):
        raise LaunchError(
            f"{kernel} would run on the default stream, which cannot join the capture on its "
            "arrays' stream. Launch it on that stream."
        )
    return [other for other in captures if not _are_ordered(stream, other)]
