"""Finding the headers of NVIDIA's libraries, whose wheels may each have a folder of their own.

Only the libraries that a source names are looked for: a search that fails starts a process.
"""

import os
import re
from dataclasses import replace

from cuda import pathfinder

from numba_ext.linking.source_settings import SourceSettings

# These are cuda.pathfinder's names, and each library's headers start with its name.
_LIBRARIES = "cublas|cufft|curand|cusolver|cusparse|cute|cutlass|nccl|nvshmem"
_INCLUDE = re.compile(rf'include[ \t(]*[<"](({_LIBRARIES})[^>"\n]*)')
_NOT_OPENED = re.compile(rf'open source file "({_LIBRARIES})[_./]')


def with_nvidia_headers(settings: SourceSettings, text: bytes) -> SourceSettings:
    """Return `settings` with an -I for each library that the source or a held header includes.

    The folders belong to this machine, so they are no part of a library or of its pickle.
    """
    held = {header.spelling for header in settings.headers}
    texts = (text, *(header.text for header in settings.headers))
    included = (found for each in texts for found in _INCLUDE.findall(each.decode()))
    folders = {
        folder
        for spelling, library in included
        if spelling not in held
        and (folder := pathfinder.find_nvidia_header_directory(library))
        and os.path.isfile(os.path.join(folder, spelling))
        and folder != pathfinder.find_nvidia_header_directory("cudart")
        # A system's own folder would put the host's C library in front of ours.
        and not os.path.exists(os.path.join(folder, "stdint.h"))
    }
    return replace(settings, flags=(*settings.flags, *(f"-I{each}" for each in sorted(folders))))


def missing_libraries(log: str) -> list[str]:
    """Return a remedy for each library whose header NVRTC's log says is missing."""
    return [
        f"That header comes with NVIDIA's {library}. Install its wheel, or give include_dirs=."
        for library in _NOT_OPENED.findall(log)
    ]
