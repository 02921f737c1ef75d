"""The Numba types of PyTorch's and ml_dtypes' two 8-bit floats.

numba-cuda's own are private, saturate, and compile a C++ header to convert. Stored pickles name
this module.
"""

from typing import Any

from llvmlite import ir
from numba.cuda.typeconv import Conversion

from numba_ext._numba.api import IN_SIMULATOR, Type, types
from numba_ext._numba.type_kinds import is_number


class Float8(types.Number):
    """A number that is only stored and converted. `float8_calls` has the rules."""

    bitwidth = 8

    def can_convert_to(self, context: Any, other: Type) -> Any:
        return Conversion.unsafe if is_number(other) else None

    def can_convert_from(self, context: Any, other: Type) -> Any:
        is_real = is_number(other) and not isinstance(other, types.Complex)
        return Conversion.unsafe if is_real else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Float8, (self.name,)


FLOAT8_TYPES = {name: Float8(name) for name in ("float8_e4m3fn", "float8_e5m2")}

if not IN_SIMULATOR:
    from numba.cuda.datamodel.models import PrimitiveModel
    from numba.cuda.extending import register_model

    register_model(Float8)(lambda manager, kind: PrimitiveModel(manager, kind, ir.IntType(8)))
