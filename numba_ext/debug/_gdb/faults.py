"""What cuda-gdb says of errors: a bounds check's message, a warning about the focus, no noise."""

from __future__ import annotations

import contextlib
import json
import os
import re
import tempfile

import gdb

# Its first line is cuda-gdb's process ID. runtime/_exceptions.py adds one for each checked kernel.
_sites = tempfile.NamedTemporaryFile("w+", prefix="numba-ext-sites-")  # noqa: SIM115
_VARIABLE = "_NUMBA_EXT_SITES"
# The offsets in compiler/sites.py's RECORD.
_SITE, _NUMBER, _SIZE = 0, 8, 16
_WARP_FAULT = re.compile(r"CUDA_EXCEPTION_\d+, Warp ")
_MAY_BE_INNOCENT = (
    "The GPU names only the warp, so the thread in focus may be innocent. `lanes EXPR` shows each "
    "lane's index.\nWith `set environment NUMBA_EXT_BOUNDSCHECK=1`, the next `run` stops in the "
    "thread that goes out of bounds.\n"
)


def hide_driver_logs() -> None:
    """Libraries probe the driver as they start, and it logs each failure as an error."""
    with contextlib.suppress(gdb.error):  # Before 13.0, cuda-gdb shows no such logs.
        gdb.execute("set cuda driver_logs off")


def invite_checked_kernels() -> None:
    """Name the file to the program, so that a failed check stops here and has a message."""
    print(os.getpid(), file=_sites, flush=True)
    gdb.execute(f"set environment {_VARIABLE}={_sites.name}")


def explain_stop() -> None:
    state = gdb.execute("info program", to_string=True)
    if _WARP_FAULT.search(state):
        gdb.write(_MAY_BE_INNOCENT)
    elif "SIGTRAP" in state:
        _sites.seek(0)
        # The latest first, since an address may have served an earlier run.
        for address, texts in map(json.loads, _sites.readlines()[:0:-1]):
            if message := _message(address, texts):
                gdb.write(f"{message}\n")
                break


def _message(record: int, texts: list[str]) -> str | None:
    def read(kind: str, offset: int) -> int:
        return int(gdb.parse_and_eval(f"*(@global {kind} *){record + offset:#x}"))

    try:
        site, number, size = read("int", _SITE), read("long", _NUMBER), read("long", _SIZE)
    except gdb.error:  # That kernel is no longer loaded.
        return None
    if not 0 < site <= len(texts):
        return None
    block, thread = (
        tuple(int(gdb.parse_and_eval(f"{name}.{axis}")) for axis in "xyz")
        for name in ("blockIdx", "threadIdx")
    )
    text = texts[site - 1]
    for blank, value in ("number", number), ("unsigned", number % 2**64), ("size", size):
        text = text.replace(f"\0{blank}", str(value))
    return f"{text} (block {block}, thread {thread})"
