"""Turning a number's bits into its rank: an unsigned integer that compares as the number sorts.

This serves the device and the simulator alike; see `unsigned`. NaN ranks last in either direction.
"""

from typing import Any, NamedTuple

import numpy as np

from numba_ext._device import values
from numba_ext._device.emitter import Emitter
from numba_ext._device.simulator import lane_values
from numba_ext._device.unsigned import Unsigned, least, resized, select
from numba_ext._numba.api import Type, Value, types
from numba_ext._numba.type_kinds import is_real

_INFINITIES = {16: 0x7C00, 32: 0x7F80 << 16, 64: 0x7FF0 << 48}


class Format(NamedTuple):
    """How a bool, an integer or a real is stored."""

    bits: int
    is_signed: bool
    infinity: int = 0
    """The bits of infinity, if it has one."""

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def ones(self) -> int:
        return (1 << self.bits) - 1


_BFLOAT16 = Format(16, True, 0x7F80)


def format_of_type(part: Type) -> Format:
    if part == types.bfloat16:
        return _BFLOAT16
    if is_real(part):
        return Format(part.bitwidth, True, _INFINITIES[part.bitwidth])
    return Format(part.bitwidth, part.signed) if part != types.boolean else Format(8, False)


def formats_of_dtype(dtype: np.dtype) -> tuple[Format, ...]:
    """Return the format of each part of a number, or nothing for any other dtype."""
    parts = 2 if dtype.kind == "c" else 1
    bits = 8 * dtype.itemsize // parts
    if dtype.kind in "biu":
        return (Format(bits, dtype.kind == "i"),)
    if dtype.kind in "fc" and bits in _INFINITIES:
        return (Format(bits, True, _INFINITIES[bits]),) * parts
    return (_BFLOAT16,) * (dtype.name == "bfloat16")


def parts_on_device(emit: Emitter, kind: Type, value: Value) -> list[tuple[Any, Format]]:
    """Return the bits and the format of each part of a number or a tuple."""
    found = []
    for part in values.parts(emit, kind, value):
        form, bits = format_of_type(part[0]), Unsigned(emit.builder, values.bits_of(emit, part))
        found.append((resized(bits, form.bits), form))
    return found


def parts_in_simulator(value: Any) -> list[tuple[Any, Format]]:
    found: list[tuple[Any, Format]] = []
    for number in map(np.atleast_1d, lane_values.numbers(value)):
        forms = formats_of_dtype(number.dtype)
        found += zip(number.view(f"u{forms[0].bits // 8}").tolist(), forms, strict=True)
    return found


def is_nan(bits: Any, form: Format) -> Any:
    return bits & form.sign - 1 > form.infinity


def rank(bits: Any, form: Format, descending: Any) -> Any:
    """Return the rank, in which the two zeros tie, and so do all NaNs.

    For an integer, the rank of the rank is the integer again.
    """
    if not form.infinity:
        ascending = bits ^ form.sign * form.is_signed
        return select(descending, ascending ^ form.ones, ascending)
    turned = select(descending, bits ^ form.sign, bits)
    ordered = select(turned >= form.sign, 0 - turned & form.ones, turned ^ form.sign)
    return select(is_nan(bits, form), form.ones, ordered)


def quick_rank(bits: Any, form: Format, descending: bool) -> Any:
    """Return a number that orders and ties as `rank` does, for `warp.min` and `max` of tuples.

    It clamps NaN with a minimum, where `rank` tests for it and selects. That takes fewer
    instructions for up to 32 bits, but with this form an ascending `block.sort` of float64 is
    longer. Nor is NaN's rank all ones here, as `complex_ranks` needs.
    """
    if not form.infinity:
        return rank(bits, form, descending)
    if_negative, if_not = (bits, form.sign - bits) if descending else (0 - bits, bits + form.sign)
    ordered = select(bits >= form.sign, if_negative, if_not)
    # From the first infinity, the NaNs before it wrap round to join those after the second.
    return least(ordered - (form.sign - form.infinity) & form.ones, 2 * form.infinity + 1)


def complex_ranks(real: Any, imag: Any, form: Format, descending: Any) -> list[Any]:
    """Return two ranks that give NumPy's order, in which a NaN in either part comes last."""
    first, second = rank(real, form, descending), rank(imag, form, descending)
    only_imag_is_nan = is_nan(imag, form) & (first < form.ones)
    return [select(only_imag_is_nan, form.ones - 1, first), select(only_imag_is_nan, first, second)]


def unique_rank(bits: Any, form: Format, descending: Any) -> Any:
    """Return a rank that `from_unique_rank` can undo. In it, -0.0 is below 0.0."""
    if not form.infinity:
        return rank(bits, form, descending)
    bits = select(descending, bits ^ form.sign, bits)
    with_nans_at_both_ends = select(bits >= form.sign, bits ^ form.ones, bits ^ form.sign)
    return with_nans_at_both_ends - _nans_of_one_sign(form) & form.ones


def from_unique_rank(unique: Any, form: Format, descending: Any) -> Any:
    if not form.infinity:
        return rank(unique, form, descending)
    shifted = unique + _nans_of_one_sign(form) & form.ones
    bits = select(shifted >= form.sign, shifted ^ form.sign, shifted ^ form.ones)
    return select(descending, bits ^ form.sign, bits)


def _nans_of_one_sign(form: Format) -> int:
    return form.sign - 1 - form.infinity
