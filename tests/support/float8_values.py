"""Numbers that try a conversion to float8, and running its code on the CPU for either GPU."""

import ctypes
import re

import ml_dtypes
import numpy as np
from host_runs import HostKernel
from llvmlite import binding

FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def all_codes(float8):
    return np.arange(256, dtype=np.uint8).view(float8)


def hard_numbers(float8, dtype):
    """Each float8, each tie, the neighbours of both, the special values, and random bits."""
    whole = np.dtype(f"u{np.dtype(dtype).itemsize}")
    exact = all_codes(float8)[:128].astype(dtype)
    exact = exact[np.isfinite(exact)]
    exact = np.append(exact, 2 * exact[-1] - exact[-2])
    special = np.array([np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).tiny], dtype)
    centres = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, special]).view(whole)
    near = np.concatenate([centres, centres + 1, centres[1:] - 1]).view(dtype)
    random = np.random.default_rng(0).integers(0, np.iinfo(whole).max, 2000, whole).view(dtype)
    return np.concatenate([near, -near, random])


def rounded(numbers, float8):
    """ml_dtypes' result. Some releases round a float64 twice, so that is rounded to odd first."""
    with np.errstate(all="ignore"):
        single = numbers.astype(np.float32)
        bits = single.view(np.uint32) - (np.abs(single) > np.abs(numbers)).astype(np.uint32)
        is_exact = (single == numbers) | np.isnan(numbers)
        return np.where(is_exact, single, (bits | 1).view(np.float32)).astype(float8)


def _saturating(float8):
    def convert(number):
        largest = float(ml_dtypes.finfo(float8).max)
        clipped = np.array(min(max(number, -largest), largest), np.float32)
        return 0x0101 * (int(clipped.astype(float8).view(np.uint8)) if number == number else 0x7F)

    return convert


def _to_halves(float8):
    def convert(pair):
        halves = np.array([pair], np.uint16).view(float8).astype(np.float16)
        return int(np.where(np.isnan(halves), 0x7FFF, halves.view(np.uint16)).view(np.uint32)[0])

    return convert


_C_TYPES = {"i16": ctypes.c_uint16, "i32": ctypes.c_uint32, "float": ctypes.c_float}
# As the PTX manual describes them.
_INSTRUCTIONS = {
    "cvt.f32.f16": ("float", "i16", lambda bits: np.uint16(bits).view(np.float16)),
}
for _suffix, _float8 in zip(("e4m3", "e5m2"), FLOAT8, strict=True):
    _INSTRUCTIONS[f"cvt.rn.satfinite.{_suffix}x2.f32"] = "i16", "float", _saturating(_float8)
    _INSTRUCTIONS[f"cvt.rn.f16x2.{_suffix}x2"] = "i32", "i16", _to_halves(_float8)
_CALLBACKS = {
    name: ctypes.CFUNCTYPE(_C_TYPES[result], _C_TYPES[given])(model)
    for name, (result, given, model) in _INSTRUCTIONS.items()
}


def on_the_cpu(lowered, capability):
    """Return a kernel that takes the branches of that architecture."""
    declarations = ""
    for name, (result, given, _) in _INSTRUCTIONS.items():
        binding.add_symbol(name, ctypes.cast(_CALLBACKS[name], ctypes.c_void_p).value)
        declarations += f"\ndeclare {result} @{name}({given})"

    def portable(text):
        text = re.sub(r'call i32 @"__nvvm_reflect"\(.*\)', f"add i32 0, {10 * capability}", text)
        return re.sub(r'asm +"(\S+) [^"]*", "[^"]*" *\(', r"@\1(", text) + declarations

    return HostKernel(lowered._replace(modules=tuple(map(portable, lowered.modules))), False)
