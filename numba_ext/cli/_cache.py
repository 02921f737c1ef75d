"""`numba-ext cache`."""

from numba_ext import _store
from numba_ext._errors import Error


def run(action: str) -> int:
    try:
        count, size = _store.usage()
        if action == "clear":
            _store.clear()
            print(f"removed {count:,} entries ({size:,} B) from {_store.folder()}")
            return 0
    except OSError as error:
        raise Error(
            f"cannot use the cache in {_store.folder()}: {error.strerror or error}"
        ) from None
    print(f"folder   {_store.folder()}")
    print(f"entries  {count:,}")
    print(f"size     {size:,} B of at most {_store.MAX_BYTES:,} B")
    return 0
