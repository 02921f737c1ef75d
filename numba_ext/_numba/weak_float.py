"""`weak_float`: the type of a Python float under `keep_float32=True`.

Stored pickles name this module.
"""

from typing import Any

from numba_ext._numba.api import IN_SIMULATOR, types


class WeakFloat(types.Float):
    """It has float64's bits, but takes the type of the number that it meets."""

    def __init__(self) -> None:
        super().__init__("float64")
        self.name = "float"  # As in Python, and NumPy reads it as float64.

    def cast_python_value(self, value: Any) -> float:
        return float(value)

    def can_convert_to(self, context: Any, other: Any) -> Any:
        """For code that knows nothing of the mode, such as a collective that calls an `op`."""
        return context.can_convert(types.float64, other)


weak_float = WeakFloat()

if not IN_SIMULATOR:
    from numba.cuda.extending import register_model
    from numba.cuda.models import FloatModel

    register_model(WeakFloat)(lambda manager, _: FloatModel(manager, types.float64))
