"""Keeping Python's garbage collector away from bulk imports, whose objects all stay alive."""

import contextlib
import gc
from collections.abc import Iterator

# Python 3.12 starts with a few hundred frozen objects. After `gc.freeze` there are thousands.
_MOST_FROZEN_BY_PYTHON = 1000


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Collect nothing within, and then count what was made as old. Settings are left as found."""
    if not (gc.isenabled() and gc.get_threshold()[0]):
        yield
        return
    gc.collect(1)  # The program's own young garbage must not be counted as old.
    gc.disable()
    try:
        yield
    finally:
        if gc.get_freeze_count() <= _MOST_FROZEN_BY_PYTHON:
            # This moves everything to the oldest generation, which takes two passes otherwise.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
