"""The cheapest instructions for a division, given what its operands can be.

As in numba-cuda, a zero divisor gives 0, and so does the lowest integer divided by -1.
"""

from numba_ext.compiler.passes.optimiser.lines import Lines
from numba_ext.compiler.passes.optimiser.spans import INT32, UINT32, Span, within

UNSIGNED = ("udiv", "urem")
OPS = ("floordiv", "mod", *UNSIGNED)


def fits_32_bits(op: str, dividend: Span, divisor: Span) -> bool:
    """Whether a 64-bit division can be done on the low halves."""
    if within(dividend, UINT32) and within(divisor, UINT32):
        return True
    is_signed = op not in UNSIGNED and within(dividend, INT32) and within(divisor, INT32)
    # The lowest number divided by -1 is the only quotient that does not fit.
    return is_signed and (op == "mod" or dividend[0] > INT32[0] or divisor[0] >= 0)


def divide(out: Lines, op: str, x: str, d: str, dividend: Span, divisor: Span) -> None:
    wants_quotient = op in ("floordiv", "udiv")
    is_unsigned = op in UNSIGNED or min(dividend[0], divisor[0]) >= 0
    if divisor[0] == divisor[1] > 0 and divisor[0].bit_count() == 1:
        if wants_quotient:
            out.op("lshr" if is_unsigned else "ashr", x, divisor[0].bit_length() - 1)
        else:
            out.op("and", x, divisor[0] - 1)
        return

    is_void = out.compare("eq", d, 0) if divisor[0] <= 0 <= divisor[1] else None
    lowest = -(1 << out.bits - 1)
    can_overflow = not is_unsigned and divisor[0] < 0 and dividend[0] == lowest
    if can_overflow and wants_quotient:
        overflows = out.logic("and", out.compare("eq", x, lowest), out.compare("eq", d, -1))
        is_void = out.logic("or", is_void, overflows) if is_void else overflows
    elif can_overflow:
        is_void = out.compare("ule", out.op("add", d, 1), 1)  # Nothing divided by -1 leaves any.
    d = out.select(is_void, 1, d) if is_void else d
    is_low = within(dividend, (~UINT32[1], UINT32[1])) and within(divisor, UINT32)
    if is_unsigned:
        result = out.op("udiv" if wants_quotient else "urem", x, d)
    elif divisor[0] < 0:
        result = _by_any(out, wants_quotient, x, d)
    elif is_low or divisor[0] == divisor[1]:
        result = _by_complement(out, wants_quotient, x, d, is_low and out.bits == 64)
    else:
        result = _by_positive(out, wants_quotient, x, d)
    # Dividing by 1 leaves no remainder already.
    if is_void and wants_quotient:
        out.select(is_void, 0, result)


def _by_complement(out: Lines, wants_quotient: bool, x: str, d: str, in_halves: bool) -> str:
    """For a negative x, x // d is ~(~x // d), and ~x is not negative."""
    sign = out.op("ashr", x, out.bits - 1)
    top = out.op("xor", x, sign)
    if in_halves:
        top, bottom = (out.assign(f"trunc i64 {each} to i32") for each in (top, d))
        quotient = out.assign(f"zext i32 {out.assign(f'udiv i32 {top}, {bottom}')} to i64")
    else:
        quotient = out.op("udiv", top, d)
    quotient = out.op("xor", quotient, sign)
    return quotient if wants_quotient else out.op("sub", x, out.op("mul", quotient, d))


def _by_positive(out: Lines, wants_quotient: bool, x: str, d: str) -> str:
    """NVVM gives this a 32-bit shortcut at run time, which it denies to the result of an xor."""
    remainder = out.op("srem", x, d)
    borrow = out.op("ashr", remainder, out.bits - 1)
    if wants_quotient:
        return out.op("add", out.op("sdiv", x, d), borrow)
    return out.op("add", remainder, out.op("and", d, borrow))


def _by_any(out: Lines, wants_quotient: bool, x: str, d: str) -> str:
    quotient, remainder = out.op("sdiv", x, d), out.op("srem", x, d)
    signs_differ = out.compare("slt", out.op("xor", remainder, d), 0)
    is_rounded_up = out.logic("and", out.compare("ne", remainder, 0), signs_differ)
    if wants_quotient:
        return out.select(is_rounded_up, out.op("sub", quotient, 1), quotient)
    return out.select(is_rounded_up, out.op("add", remainder, d), remainder)


def count_trips(out: Lines, start: str, stop: str, step: str, steps: Span) -> None:
    """Count a range's values as numba-cuda does, even where its length wraps around."""
    distance = out.op("sub", stop, start)
    is_ahead = out.compare("sgt", distance, 0)
    if steps[0] > 0:
        whole_steps = out.op("udiv", out.op("sub", distance, 1), step)
        out.select(is_ahead, out.op("add", whole_steps, 1), 0)
        return
    remainder = out.op("srem", distance, step)
    is_uneven = out.compare("sgt", out.select(is_ahead, remainder, out.op("sub", 0, remainder)), 0)
    count = out.op("add", out.op("sdiv", distance, step), out.select(is_uneven, 1, 0))
    out.select(out.logic("xor", is_ahead, out.compare("sgt", step, 0)), 0, count)
