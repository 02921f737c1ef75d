"""`Unsigned`: an LLVM integer with Python's operators, for code that is written only once.

The simulator runs such code on Python's ints. On the device, running it emits its instructions,
with every Python loop unrolled. The two agree as long as every number that is compared, divided,
shifted right or stored is neither negative nor too wide.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from numba_ext._numba.api import Value


def _operator(instruction: str, *before: str, is_reflected: bool = False) -> Callable[..., Any]:
    def apply(self: "Unsigned", other: Any) -> "Unsigned":
        operands = self.value, lowered(other, self.value.type)
        ordered = operands[::-1] if is_reflected else operands
        return Unsigned(self.builder, getattr(self.builder, instruction)(*before, *ordered))

    return apply


class Unsigned:
    """A number or, with one bit, a condition."""

    def __init__(self, builder: ir.IRBuilder, value: Value) -> None:
        self.builder, self.value = builder, value

    __add__ = __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", is_reflected=True)
    __mul__ = __rmul__ = _operator("mul")
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", is_reflected=True)
    __rshift__ = _operator("lshr")
    __lt__, __le__ = _operator("icmp_unsigned", "<"), _operator("icmp_unsigned", "<=")
    __gt__, __ge__ = _operator("icmp_unsigned", ">"), _operator("icmp_unsigned", ">=")

    def __bool__(self) -> bool:
        raise TypeError("this value is known only on the device; use select")


def lowered(number: Any, kind: ir.IntType) -> Value:
    """Return the LLVM value of an `Unsigned`, or of an int as a constant of this kind."""
    return number.value if isinstance(number, Unsigned) else kind(number)


def select(condition: Any, then: Any, otherwise: Any) -> Any:
    """Return one of two numbers. On the device, at least one must be an `Unsigned`."""
    if not isinstance(condition, Unsigned):
        return then if condition else otherwise
    kind = (then if isinstance(then, Unsigned) else otherwise).value.type
    builder, choices = condition.builder, (lowered(each, kind) for each in (then, otherwise))
    return Unsigned(builder, builder.select(condition.value, *choices))


def least(one: Any, other: Any) -> Any:
    return select(one < other, one, other)


def greatest(one: Any, other: Any) -> Any:
    return select(one > other, one, other)


def resized(number: Any, bits: int) -> Any:
    """Return the low bits of a number, with that width on the device."""
    if not isinstance(number, Unsigned):
        return number & (1 << bits) - 1
    builder = number.builder
    resize = builder.trunc if bits < number.value.type.width else builder.zext
    return Unsigned(builder, resize(number.value, ir.IntType(bits)))


def split(number: Any, bits: int) -> list[Any]:
    """Return the 32-bit words of a number that has this many bits, the highest first."""
    return [resized(number >> shift, 32) for shift in reversed(range(0, bits, 32))]


def joined(words: list[Any]) -> Any:
    """Return the number whose words these are: the inverse of `split`."""
    if len(words) == 1:
        return words[0]
    high, low = (resized(word, 64) for word in words)
    return high << 32 | low


def exceeds(one: list[Any], other: list[Any]) -> Any:
    """Whether one list of words is the greater, as Python compares lists."""
    # The GPU compares two words with two instructions, if it sees them as one number.
    first, second = joined(one[:2]), joined(other[:2])
    if len(one) <= 2:
        return first > second
    return (first > second) | ((first >= second) & exceeds(one[2:], other[2:]))
