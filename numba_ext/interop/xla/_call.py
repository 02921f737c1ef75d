"""`jax_call`, the public name. Importing this module does not import JAX."""

from typing import TYPE_CHECKING, Any

from numba_ext._errors import Error
from numba_ext._numba.api import IN_SIMULATOR

if TYPE_CHECKING:
    from numba_ext._protocols import Launch


def jax_call(launch: "Launch", *args: Any) -> Any:
    """Run a kernel as an operation of JAX's, eagerly or under ``jit``, ``vmap`` and the rest.

    Parameters
    ----------
    launch
        ``kernel[grid, block]`` or ``kernel.forall(n)``, for a kernel from ``nx.jit``.
    *args
        The kernel's arguments, in order. A JAX array is an input, a ``jax.ShapeDtypeStruct`` is a
        new output, and ``cuda.InOut(array)`` is both. An array with no axes is a number, unless it
        is in ``cuda.In``. The value of an ``nx.Constant`` must not be traced.

    Returns
    -------
    A tuple of the outputs in order, or the only one.
    """
    from numba_ext.interop.xla._operands import read_arguments, require_static

    require_static(launch, args)
    values, operands = read_arguments(args)
    if not any(operand.is_output for operand in operands):
        raise TypeError(
            "jax_call was given no output; pass a jax.ShapeDtypeStruct or cuda.InOut(array)"
        )
    outputs = _runner()(launch, values, operands)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _runner() -> Any:
    if IN_SIMULATOR:
        from numba_ext.interop.xla._simulated import simulate

        return simulate
    try:
        import numba_ext.interop.xla._handler  # noqa: F401
    except ImportError:
        raise Error(
            "jax_call's handler was not built; install a C compiler and reinstall"
        ) from None
    from numba_ext.interop.xla._operation import run

    return run
