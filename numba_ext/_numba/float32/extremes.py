"""`min` and `max` of two floats of one type, which give NaN only if it comes first, as Python's do.

numba-cuda's do that for mixed types, but ignore NaN for two float32 or float64. So casting the
operands to one type would change the result.
"""

from collections.abc import Sequence
from typing import Any

from numba_ext._numba.api import Value
from numba_ext._numba.callables import function_type
from numba_ext._numba.statements import Typed


def _comparing(name: str, comparison: str) -> Typed:
    def lower(context: Any, builder: Any, signature: Any, values: Sequence[Value]) -> Value:
        first, second = values
        return builder.select(builder.fcmp_ordered(comparison, second, first), second, first)

    return Typed(function_type(lower, name, None, lambda given: given[0], lower))


AS_IN_PYTHON = {min: _comparing("min", "<"), max: _comparing("max", ">")}
