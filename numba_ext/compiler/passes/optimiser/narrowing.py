"""Choosing the instructions for each value: 32-bit ones, wherever they give the same result.

A 64-bit integer has three forms, and each is written only if something asks for it. `FULL` is the
value. `LOW` is its low half, which addition and multiplication can get from their operands' low
halves. `INDEX` is the low half of one that indexes a small array, and so is known to fit.
"""

from collections.abc import Callable

from numba_ext.compiler.passes.optimiser import division, spans
from numba_ext.compiler.passes.optimiser.extremes import Extremes
from numba_ext.compiler.passes.optimiser.graph import Value, integer
from numba_ext.compiler.passes.optimiser.intervals import Intervals
from numba_ext.compiler.passes.optimiser.lines import Lines
from numba_ext.compiler.passes.optimiser.spans import INT32, UINT32, Span, fits_32_bits, within

FULL, LOW, INDEX = "", "low", "index"
_EXACT = ("add", "sub", "mul")
_BITWISE = ("and", "or", "xor")
_SHIFTS = ("shl", "ashr", "lshr")
_POSITIVE: Span = (1, INT32[1])
_NEAR: Span = (-(2**16), 2**16)

Reference = Callable[[Value, str], str]
"""Takes a value and a form, has that written, and returns its name."""


class Narrowing:
    def __init__(self, intervals: Intervals, reference: Reference) -> None:
        self._intervals, self._reference = intervals, reference
        self._extremes = Extremes(intervals, lambda value: self.name(value, LOW))

    def name(self, value: Value, form: str = FULL) -> str:
        """Return the text of an operand."""
        if value.bits:
            low, high = self._intervals.of(value)
            if low == high:
                return str(integer(32 if form else value.bits, low).data)
        if value.op == "constant":
            return value.data
        operands = self._intervals.operands.get(value)
        if operands and value.op == "wrap" and operands[0][0] >= 0:
            return self.name(value.args[0], form)
        if operands and value.op == "stride" and not within(operands[0], _POSITIVE):
            return self.name(value.args[0], form)
        if operands and value.op == "select" and operands[0][0] == operands[0][1]:
            return self.name(value.args[2 - operands[0][0]], form)
        if form and value.op in ("sext", "zext") and value.args[0].bits == 32:
            return self.name(value.args[0])
        if form == INDEX and not self._has_index_form(value):
            form = LOW
        return self._reference(value, form)

    def is_narrow(self, value: Value) -> bool:
        """Whether a 64-bit value is computed in 32 bits, and extended where it is needed whole."""
        span = self._intervals.of(value) if value.bits == 64 else None
        return bool(span and fits_32_bits(span) and self.has_low_form(value))

    def is_wide_counter(self, index: Value) -> bool:
        """Whether it is a variable that stays 64 bits wide, by which NVVM can step a pointer."""
        if index.op == "wrap" and self._intervals.operands[index][0][0] >= 0:
            index = index.args[0]
        return index.op == "phi" and not self.is_narrow(index)

    def forms(self, value: Value) -> tuple[str, ...]:
        """Return its forms, with the one that the others may be made from first."""
        starts_low = self.is_narrow(value) or value in self._extremes
        return (LOW, FULL, INDEX) if starts_low else (FULL, LOW, INDEX)

    def has_low_form(self, value: Value) -> bool:
        """Whether its low half can be computed without the whole."""
        op, operands = value.op, self._intervals.operands.get(value, [])
        if op == "phi":
            return fits_32_bits(self._intervals.of(value))
        if op in _SHIFTS:
            return within(operands[1], (0, 31)) and (op == "shl" or _shifts_low(op, operands[0]))
        if op in division.OPS:
            return self._low_operands(value) is not None
        if op == "wrap":
            return within(operands[0], INT32)
        return op in (*_EXACT, *_BITWISE, "select", "stride", "picked")

    def _has_index_form(self, value: Value) -> bool:
        """Whether knowing that it fits proves more than its span does.

        If a sum or product of terms that are not negative fits, so do they, or else they are
        multiplied by 0. So does what is only a little away.
        """
        if value.op == "wrap":
            return True
        if value.op not in _EXACT or within(self._intervals.of(value), INT32):
            return False
        operands = self._intervals.operands[value]
        if not within(spans.BINARY[value.op](*operands) or _NEAR, spans.whole(64)):
            return False
        is_offset = value.op != "mul" and any(within(each, _NEAR) for each in operands)
        return is_offset or (value.op != "sub" and min(operands)[0] >= 0)

    def _low_operands(self, value: Value) -> tuple[Span, Span] | None:
        """Return the spans of the operands with which a division can be done in 32 bits."""
        dividend, divisor = self._intervals.operands[value]
        if within(dividend, (0, INT32[1])) and divisor[0] >= 0:
            # Any divisor above the dividend gives the same.
            return dividend, spans.overlap((min(divisor[0], 2**31), divisor[1]), UINT32)
        for each in dividend, self._intervals.reduced.get(value, dividend):
            if division.fits_32_bits(value.op, each, divisor):
                return each, divisor
        return None

    def write(self, out: Lines, value: Value, form: str) -> bool:
        """Write the instructions for an integer. Return False if it is no arithmetic of ours."""
        op, args = value.op, value.args
        if form == INDEX:
            self._write_index(out, value)
        elif form == LOW and op in ("sext", "zext") and args[0].bits < 32:
            out.assign(f"{op} {args[0].type} {self.name(args[0])} to i32")
        elif form == LOW and not self.has_low_form(value):
            out.assign(f"trunc i64 {self.name(value)} to i32")
        elif form == FULL and self.is_narrow(value):
            extend = "sext" if within(self._intervals.of(value), INT32) else "zext"
            out.assign(f"{extend} i32 {self.name(value, LOW)} to i64")
        elif op in (*_EXACT, *_BITWISE, *_SHIFTS):
            self._write_binary(out, value, form)
        elif op in division.OPS:
            self._write_division(out, value, form)
        elif value in self._extremes:
            (self._extremes.write_low if form else self._extremes.write_full)(out, value)
        elif op == "select":
            out.select(self.name(args[0]), self.name(args[1], form), self.name(args[2], form))
        elif op == "wrap":
            index, extent = (self.name(each, form) for each in args)
            out.select(out.compare("slt", index, 0), out.op("add", index, extent), index)
        elif op == "stride":
            step = self.name(args[0], form)
            out.select(out.compare("sgt", step, 1), step, 1)
        elif op == "picked":
            out.op("or", self.name(args[0], form), 0)
        elif op == "trips":
            start, stop, step = map(self.name, args)
            division.count_trips(out, start, stop, step, self._intervals.operands[value][2])
        elif op == "icmp" and args[0].bits:
            self._write_comparison(out, value.data, args, self._intervals.operands[value])
        elif op == "in_range":
            self._write_range_test(out, value)
        elif op == "trunc" and args[0].bits == 64 and value.bits <= 32:
            cast = "bitcast" if value.bits == 32 else "trunc"
            out.assign(f"{cast} i32 {self.name(args[0], LOW)} to {value.type}")
        else:
            return False
        return True

    def _write_index(self, out: Lines, value: Value) -> None:
        if value.op != "wrap":
            out.op(f"{value.op} nsw", *(self.name(each, INDEX) for each in value.args))
            return
        # Of an index and its sum with the extent, the one in bounds is the lower, unsigned.
        index = self.name(value.args[0], INDEX)
        wrapped = out.op("add", index, self.name(value.args[1], LOW))
        out.select(out.compare("ult", wrapped, index), wrapped, index)

    def _write_binary(self, out: Lines, value: Value, form: str) -> None:
        op, operands, limits = value.op, self._intervals.operands[value], spans.whole(out.bits)
        if op in _EXACT and out.bits > 1:
            # numba-cuda says nsw of all signed arithmetic, which lets LLVM break what wraps around.
            exact = spans.BINARY[op](*operands)
            is_proved = exact and within(exact, spans.whole(value.bits))
            if is_proved and all(within(x, limits) for x in (*operands, self._intervals.of(value))):
                op += " nsw"
        elif op == "ashr" and operands[0][0] >= 0:
            op = "lshr"
        out.op(op, *(self.name(each, form) for each in value.args))

    def _write_division(self, out: Lines, value: Value, form: str) -> None:
        (x, d), given = value.args, self._intervals.operands[value]
        dividend, divisor = (form and self._low_operands(value)) or given
        bottom, top = self.name(d, form), self.name(x, form)
        if divisor != given[1]:
            is_low = out.assign(f"icmp ule i64 {self.name(d)}, {UINT32[1]}")
            bottom = out.select(is_low, bottom, -1)
        if dividend != given[0]:
            top = out.op("sub", top, bottom)  # As in (i + n) % n, where only i fits.
        division.divide(out, value.op, top, bottom, dividend, divisor)

    def _write_comparison(
        self, out: Lines, predicate: str, args: list[Value], operands: list[Span]
    ) -> None:
        form, both = FULL, spans.hull(operands)
        if args[0].bits == 64 and fits_32_bits(both):
            form, predicate = LOW, predicate if within(both, INT32) else predicate.replace("s", "u")
        left, right = (self.name(each, form) for each in args)
        out.assign(f"icmp {predicate} {'i32' if form else args[0].type} {left}, {right}")

    def _write_range_test(self, out: Lines, test: Value) -> None:
        count, variable, trips = test.args
        if test not in self._intervals.stepped:
            out.assign(f"icmp sgt {count.type} {self.name(count)}, 0")
            return
        _, stop, step = self._intervals.operands[test]
        predicate, operands = "sgt" if step[0] < 0 else "slt", [self._intervals.of(variable), stop]
        self._write_comparison(out, predicate, [variable, trips.args[1]], operands)


def _shifts_low(op: str, operand: Span) -> bool:
    return within(operand, UINT32) or (op == "ashr" and within(operand, INT32))
