"""`numba-ext cache`."""

from numba_ext._errors import Error
from numba_ext._toolchain import store


def run(action: str) -> int:
    try:
        count, size = store.usage()
        if action == "clear":
            store.clear()
            print(f"removed {count:,} entries ({size:,} B) from {store.folder()}")
            return 0
    except OSError as error:
        raise Error(
            f"cannot use the cache in {store.folder()}: {error.strerror or error}"
        ) from None
    print(f"folder   {store.folder()}")
    print(f"entries  {count:,}")
    print(f"size     {size:,} B of at most {store.MAX_BYTES:,} B")
    return 0
