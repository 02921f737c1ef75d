"""Printing the mistakes of a tile that uses wgmma, whose kernel cannot afford to call printf.

The kernel leaves its message in a page of the host's memory: mma/glue/tile.cuh's Mailbox.
"""

import atexit
import contextlib
import functools
import mmap
import os
import threading
import time

import numpy as np
from cuda.bindings import driver
from cuda.core import ObjectCode

from numba_ext._binary.kernel_facts import mailboxes_in
from numba_ext.runtime import streams
from numba_ext.runtime.contexts import Context, call

_MAILBOX = np.dtype([("is_full", "i8"), ("numbers", "i8", 4), ("format", "S216")])
_SECONDS_BETWEEN_LOOKS = 0.2

_boxes: list[np.ndarray] = []


def connect(context: Context, code: ObjectCode) -> None:
    """Point a loaded cubin's mailboxes, if it has any, at the context's page."""
    if not (names := mailboxes_in(code.code)):
        return
    with streams.sparing_captures():
        pointer = np.array(_address_for(context.serial), np.uint64)
        stream = context.device.create_stream()  # The default one may be in a capture.
        for name in names:
            place = call(driver.cuLibraryGetGlobal, code.handle, name.encode())[0]
            call(
                driver.cuMemcpyHtoDAsync, place, pointer.ctypes.data, pointer.nbytes, stream.handle
            )
        stream.sync()


@functools.cache
def _address_for(_serial: int) -> int:
    """Map a page into the context with this serial number. The page outlives the context."""
    box = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), _MAILBOX, 1)
    call(
        driver.cuMemHostRegister,
        box.ctypes.data,
        mmap.PAGESIZE,
        driver.CU_MEMHOSTREGISTER_DEVICEMAP,
    )
    if not _boxes:
        atexit.register(_print_messages)
        os.register_at_fork(after_in_child=_boxes.clear)
        threading.Thread(target=_keep_looking, name="numba_ext mailboxes", daemon=True).start()
    _boxes.append(box)
    return int(call(driver.cuMemHostGetDevicePointer, box.ctypes.data, 0))


def _print_messages() -> None:
    for (box,) in _boxes:
        if box["is_full"]:
            text = box["format"].partition(b"\0")[0].decode().replace("%lld", "{}")
            text = text.format(*box["numbers"])
            box["is_full"] = 0
            with contextlib.suppress(OSError, ValueError):  # Standard output may be closed.
                print(text, end="", flush=True)


def _keep_looking() -> None:
    while True:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        _print_messages()
