"""Waiting for a launch, and raising the exception that its kernel left in its module's globals."""

import contextlib
import json
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.core import ObjectCode, Stream

from numba_ext._errors import Error
from numba_ext.compiler.lowered import Lowered
from numba_ext.compiler.sites import RAISED_WITHIN, RECORD, RECORD_SYMBOL, Site
from numba_ext.runtime.contexts import call

_DEBUGGERS_FILE = "_NUMBA_EXT_SITES"
"""The variable in which debug/_gdb/faults.py names the file that it reads messages from."""


class Exceptions:
    """The exceptions of one loaded kernel that has `boundscheck=True` or `debug=True`."""

    def __init__(self, code: ObjectCode, entry: str, lowered: Lowered) -> None:
        self._code, self._entry = code, entry
        self._sites, self._call_helper = lowered.sites, lowered.result.call_helper
        # A module has one record, so its launches take turns.
        self._lock = threading.Lock()
        self._blank = np.zeros((), RECORD)
        if self._sites is not None:
            self._record = self._address(RECORD_SYMBOL)
            if path := os.environ.get(_DEBUGGERS_FILE):
                self._tell_debugger(path, self._sites)

    def launch_and_raise(self, launch: Callable[[], None], stream: Stream) -> None:
        with self._lock:
            if self._sites is None:
                call(driver.cuMemsetD32Async, self._numbas_global("errcode"), 0, 1, stream.handle)
                launch()
                error = self._numbas_error(stream)
            else:
                blank = self._blank.ctypes.data, RECORD.itemsize
                call(driver.cuMemcpyHtoDAsync, self._record, *blank, stream.handle)
                launch()
                error = error_in(_read(self._record, RECORD, stream), self._sites)
                if error is not None:  # A debugger would take it for the cause of a later stop.
                    call(driver.cuMemsetD32Async, self._record, 0, 1, stream.handle)
                    stream.sync()
        if error is not None:
            raise error

    def _numbas_error(self, stream: Stream) -> BaseException | None:
        """Return the exception that numba-cuda's own code for `debug=True` has left, if any."""

        def read(name: str) -> int:
            return int(_read(self._numbas_global(name), np.int32, stream))

        if not (code := read("errcode")):
            return None
        thread, block = ([read(name + axis) for axis in "zyx"] for name in ("tid", "ctaid"))
        kind, arguments, location = self._call_helper.get_exception(code)
        where = f"tid={thread} ctaid={block}"
        if location is not None:
            function, path, line = location
            where = f"In function {function!r}, file {os.path.abspath(path)}, line {line}, {where}"
        return kind(f"{where}: {arguments[0]}", *arguments[1:]) if arguments else kind(where)

    def _numbas_global(self, name: str) -> Any:
        return self._address(f"{self._entry}__{name}__")

    def _address(self, symbol: str) -> Any:
        return call(driver.cuLibraryGetGlobal, self._code.handle, symbol.encode())[0]

    def _tell_debugger(self, path: str, sites: tuple[Site, ...]) -> None:
        """Have a failing thread stop, and give cuda-gdb the words: Python is stopped too."""
        texts = [
            f"{(x.error or Error).__name__}: "
            + x.describe("\0number" if x.is_signed else "\0unsigned", "\0size")
            for x in sites
        ]
        # The debugger may have gone, and it does not follow a child, which inherits the variable.
        with contextlib.suppress(OSError), open(path, "r+") as file:
            if file.readline() == f"{os.getppid()}\n":
                file.seek(0, os.SEEK_END)
                print(json.dumps([int(self._record), texts]), file=file)
                self._blank["stops"] = 1


def error_in(record: Any, sites: tuple[Site, ...]) -> BaseException | None:
    """Return the exception for what a checked kernel has left in its record, if anything."""
    if not record["site"]:
        return None
    site, number = sites[record["site"] - 1], int(record["number"])
    if site.error is None and 0 < number - RAISED_WITHIN <= len(sites):
        site = sites[number - RAISED_WITHIN - 1]._replace(place=site.place)
    block, thread = (tuple(record[name].tolist()) for name in ("block", "thread"))
    what = site.describe(number if site.is_signed else number % 2**64, record["size"])
    error = (site.error or Error)(*site.arguments)  # A user's class may take no message.
    error.args = f"{what} (block {block}, thread {thread})", *site.arguments[1:]
    return error


def _read(address: Any, dtype: Any, stream: Stream) -> Any:
    value = np.zeros((), dtype)
    call(driver.cuMemcpyDtoHAsync, value.ctypes.data, address, value.nbytes, stream.handle)
    stream.sync()
    return value
