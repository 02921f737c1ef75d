"""Explaining the errors of code that needs a new array or list, which a kernel cannot allocate."""

import contextlib
import os
import re
import traceback
from collections.abc import Iterator

import numba
import numpy as np
from numba import cuda
from numba.cuda.core.typeinfer import CallConstraint

from numba_ext._numba.api import NumbaError, TypingError
from numba_ext._numba.typed_ir import Lower

_NO_HEAP = "NRT required but not enabled"
_NEW_ARRAY = re.compile(r"File: numba/cuda/np/.*\n.*\n.*\n.*\n *Only accept returning of array")
"""One of NumPy's functions, such as `np.zeros`, was refused for its result."""
_REMEDY = """\
{place} needs a new array, list or string, and a kernel has no heap ({cause}).
Write a loop over the items: `for i in range(len(a)): a[i] = b[i]` for `a[:] = b`, and likewise \
for `a + b` and `a.copy()`. Keep items in `cuda.local.array(...)`, and constants in a tuple."""
_STEP = re.compile(r"During: .* at (.+) \((\d+)\)$", re.MULTILINE)
_NUMBAS_OWN = tuple(os.path.dirname(each.__file__) + os.sep for each in (numba, cuda))


@contextlib.contextmanager
def explaining_allocations() -> Iterator[None]:
    """Raise such an error again, with the user's line and the remedy."""
    try:
        yield
    except NumbaError as error:
        if _NO_HEAP not in str(error) and not _NEW_ARRAY.search(str(error)):
            raise
        raise type(error)(_REMEDY.format(place=_place_of(error), cause=_NO_HEAP)) from None
    except KeyError as error:
        # The lowering of arithmetic on whole arrays fails to find the operator in a table.
        if not isinstance(ufunc := next(iter(error.args), None), np.ufunc):
            raise
        raise TypingError(
            f"{_place_of(error)} applies {ufunc.__name__!r} to a whole array, which "
            "a kernel cannot do. Write a loop over the items."
        ) from None


def _place_of(error: Exception) -> str:
    """Return the innermost line of the user's that was being typed or lowered."""
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    under_way = [x.loc for x in reversed(owners) if isinstance(x, Lower | CallConstraint)]
    places = [*_STEP.findall(str(error)), *((loc.filename, loc.line) for loc in under_way)]
    found = (f"{path}:{line}" for path, line in places if not path.startswith(_NUMBAS_OWN))
    return next(found, "This code")
