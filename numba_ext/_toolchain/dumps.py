"""Writing to `NUMBA_EXT_DUMP_DIR` what each tool of a build was given, and what it made."""

import contextlib
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

Writer = Callable[[str, bytes | str], None]


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", os.path.basename(name), flags=re.ASCII).strip("_.")[-100:]


class Dump:
    """One build's folder, made when first written to. False if nothing is being dumped."""

    def __init__(self, title: str, arch: str, is_wanted: bool = True) -> None:
        self._root = os.environ.get("NUMBA_EXT_DUMP_DIR") if is_wanted else None
        self._prefix = f"{_file_name(title)}-{arch}-"
        self._folder: Path | None = None
        self._steps = 0

    def __bool__(self) -> bool:
        return bool(self._root)

    def step(self, tool: str, options: Iterable[str | bytes] = ()) -> Writer:
        """Start a subfolder for one run of a tool, and return a function that writes a file in it.

        Inputs are written before the tool runs, in case it crashes.
        """
        self._steps += 1
        subfolder = f"{self._steps:02}-{tool}"

        def write(name: str, data: bytes | str) -> None:
            if self._root:
                self._write(self._root, subfolder, _file_name(name), os.fsencode(data))

        if lines := [os.fsdecode(option) + "\n" for option in options]:
            write("options.txt", "".join(lines))
        return write

    def _write(self, root: str, subfolder: str, name: str, data: bytes) -> None:
        partial = None
        try:
            if self._folder is None:
                os.makedirs(root, exist_ok=True)
                self._folder = Path(tempfile.mkdtemp(prefix=self._prefix, dir=root)).absolute()
            partial = self._folder / subfolder / ".partial"
            partial.parent.mkdir(exist_ok=True)
            partial.write_bytes(data)
            partial.replace(partial.with_name(name))
        except OSError as error:
            self._root = None
            if partial:
                with contextlib.suppress(OSError):
                    partial.unlink()
            warnings.warn(f"cannot write to NUMBA_EXT_DUMP_DIR={root}: {error}", stacklevel=1)


NO_DUMP = Dump("", "", is_wanted=False)
"""A dump that writes nothing, for work outside a build, such as reading a file's symbols."""
