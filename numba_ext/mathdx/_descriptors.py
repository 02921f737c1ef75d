"""libmathdx's handles, and compiling them to LTO-IR."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from numba_ext.mathdx._libmathdx import bindings

Operators = Mapping[str, int | str | Sequence[int | str]]
"""By libmathdx's names. A str is a member of one of its enums, such as "CufftdxType.C2C"."""


def precision_of(dtype: np.dtype) -> str:
    return f"CommondxPrecision.F{np.finfo(dtype).bits}"


def _number(value: int | str) -> int:
    if isinstance(value, int):
        return value
    enum, member = value.split(".")
    return int(getattr(bindings(), enum)[member])


@contextlib.contextmanager
def descriptor(family: str, operators: Operators, symbol: str | None = None) -> Iterator[int]:
    """Hold a descriptor of `family` ("cufftdx", "cublasdx" or "cusolverdx") for a block."""

    def call(name: str, *arguments: Any) -> Any:
        return getattr(bindings(), f"{family}_{name}")(*arguments)

    handle = call("create_descriptor")
    try:
        for name, value in operators.items():
            operator = _number(f"{family.title()}OperatorType.{name}")
            if isinstance(value, int | str):
                call("set_operator_int64", handle, operator, _number(value))
            else:
                call("set_operator_int64s", handle, operator, len(value), [*map(_number, value)])
        if symbol:
            call("set_option_str", handle, _number("CommondxOption.SYMBOL_NAME"), symbol)
        yield handle
    finally:
        call("destroy_descriptor", handle)


def to_ltoir(finalize: Callable[..., None], handles: Sequence[int], capability: int) -> bytes:
    """Compile the descriptors to LTO-IR, in one run of NVRTC, whose headers take most time."""
    api = bindings()
    code = api.commondx_create_code()
    try:
        api.commondx_set_code_option_int64(code, api.CommondxOption.TARGET_SM, 10 * capability)
        finalize(code, len(handles), list(handles))
        data = bytearray(api.commondx_get_code_ltoir_size(code))
        api.commondx_get_code_ltoir(code, len(data), data)
        return bytes(data)
    finally:
        api.commondx_destroy_code(code)


def functions_to_ltoir(family: str, functions: Mapping[str, Operators], capability: int) -> bytes:
    """Return LTO-IR that defines one function for each symbol in `functions`."""
    with contextlib.ExitStack() as stack:
        handles = [
            stack.enter_context(descriptor(family, operators, symbol))
            for symbol, operators in functions.items()
        ]
        return to_ltoir(getattr(bindings(), f"{family}_finalize_codes"), handles, capability)
