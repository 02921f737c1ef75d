"""Numba's own IR, its analyses and its lowering, for the code that reads or rewrites them."""

from numba.cuda.core import analysis, ir_utils
from numba.cuda.core import ir as numba_ir
from numba.cuda.lowering import Lower

__all__ = ["Lower", "analysis", "ir_utils", "numba_ir"]
