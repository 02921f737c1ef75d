"""Floating-point numbers as text, with the digits that their own type needs."""

from __future__ import annotations

import math
import struct

_CODES = {"float16": "e", "float32": "f", "float64": "d"}
PARTS = {"complex64": "float32", "complex128": "float64"}
FLOATS = (*_CODES, "bfloat16")


def rounded(value: float, dtype: str) -> float:
    """The nearest value of that type."""
    if dtype == "bfloat16":
        (bits,) = struct.unpack("<I", struct.pack("<f", rounded(value, "float32")))
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
        return value if math.isnan(value) else struct.unpack("<f", struct.pack("<I", bits))[0]
    try:
        return struct.unpack(f"<{_CODES[dtype]}", struct.pack(f"<{_CODES[dtype]}", value))[0]
    except OverflowError:
        return math.copysign(math.inf, value)


def shortest(value: float, dtype: str) -> float:
    """The number of fewest digits that rounds to `value`: 0.1 for float32's 0.10000000149."""
    if dtype != "float64" and math.isfinite(value):
        for count in range(9):
            digits, exponent = f"{abs(value):.{count}e}".replace(".", "").split("e")
            # Above a power of two the gap is wider, so the next decimal up may be the one.
            for step in (0, 1):
                candidate = float(f"{int(digits) + step}e{int(exponent) - count}")
                if rounded(candidate, dtype) == abs(value):
                    return math.copysign(candidate, value)
    return value


class Real(float):
    dtype: str

    def __new__(cls, value: float, dtype: str) -> Real:
        self = super().__new__(cls, value)
        self.dtype = dtype
        return self

    def __repr__(self) -> str:
        return repr(shortest(float(self), self.dtype))


class Complex(complex):
    part: str

    def __new__(cls, value: complex, dtype: str) -> Complex:
        self = super().__new__(cls, value)
        self.part = PARTS[dtype]
        return self

    def __repr__(self) -> str:
        return repr(complex(shortest(self.real, self.part), shortest(self.imag, self.part)))
