"""Keeping the value of `(name := value)` for the expression around it.

numba-cuda stores a new value straight to the variable, and forgets that it is also on the stack.
"""

import functools
from typing import Any

from numba_ext._numba.typed_ir import analysis


def has_lost_a_value(function_ir: Any) -> bool:
    found = analysis.compute_use_defs(function_ir.blocks)
    undefined = set().union(*found.usemap.values()).difference(*found.defmap.values())
    return any(name.startswith("$") for name in undefined)


@functools.cache
def keeping_values(interpreter: type) -> type:
    """Return a kind of that interpreter for which no value is safe to store straight away."""
    return type(interpreter.__name__, (interpreter,), {"_var_used_in_binop": lambda *_: True})
