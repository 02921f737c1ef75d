"""Reading a signature, in any form that numba-cuda takes."""

from typing import Any

from numba.cuda.core.sigutils import is_signature, normalize_signature

from numba_ext._numba.api import Type

__all__ = ["is_signature", "parse_signature"]


def parse_signature(signature: Any) -> tuple[tuple[Type, ...], Type | None]:
    """Return the argument types, and the return type if it has one. Raises TypeError."""
    if not is_signature(signature):
        raise TypeError(f"expected a signature such as 'void(float32[::1])', got {signature!r}")
    try:
        arguments, returns = normalize_signature(signature)
    except Exception as error:  # Numba evaluates the text.
        reason = str(error) or "it needs Numba's types, such as int32 and float32[::1]"
        raise TypeError(f"cannot read the signature {signature!r}: {reason}") from None
    return tuple(arguments), returns
