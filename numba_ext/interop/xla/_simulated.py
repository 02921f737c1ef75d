"""`jax_call` in the simulator: a callback that runs the kernel on NumPy's copies of the arrays."""

from typing import Any

import jax
import numpy as np

from numba_ext.interop.xla._operands import Operand, replacing


def simulate(launch: Any, values: tuple[Any, ...], operands: list[Operand]) -> list[Any]:
    inputs = [operand for operand in operands if operand.is_input]
    outputs = [operand for operand in operands if operand.is_output]
    keeps_float32 = hasattr(launch, "_options") and launch._options.keep_float32

    def run(*given: Any) -> list[np.ndarray]:
        held = {operand: np.empty(operand.shape, operand.dtype) for operand in operands}
        for operand, array in zip(inputs, given, strict=True):
            held[operand][...] = array
            held[operand].flags.writeable = operand.is_output

        def argument(operand: Operand) -> Any:
            if not operand.is_number:
                return held[operand]
            number = held[operand][()]
            return float(number) if keeps_float32 and operand.is_python_float else number

        launch(*replacing(values, argument))
        return [held[operand] for operand in outputs]

    structs, arrays = [each.struct for each in outputs], [each.array for each in inputs]
    return jax.pure_callback(run, structs, *arrays, vmap_method="sequential")
