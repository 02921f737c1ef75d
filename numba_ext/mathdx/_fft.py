"""`FFT`, on cuFFTDx."""

import functools
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from numba_ext._block_math.arguments import whole
from numba_ext._block_math.operation import WARP, Defines, Method, Operand
from numba_ext.mathdx import _descriptors, _libmathdx
from numba_ext.mathdx._descriptors import Operators
from numba_ext.mathdx._operation import Operation, dtype_among

# This only chooses among implementations, all of which run on any GPU. It has the most sizes.
_TUNED_FOR = 900
_BEST_HELD = 16
_DIRECTIONS = ("FORWARD", "INVERSE")
"""cuFFTDx's names, which are also the glue's macros."""


class _Variant(NamedTuple):
    held: int
    threads: int
    scratch_bytes: int


class FFT(Operation):
    """A complex FFT of one row, whose values are spread over the threads of a block.

    Thread ``t`` keeps item ``t + i * block_dim`` in ``held[i]``, a local array of
    `elements_per_thread` values. Places past the end of the row hold zero.

    Parameters
    ----------
    size : int
        Any from 2 to 8,192, and a few larger ones such as 10,000 and 16,384.
    dtype
        complex64 or complex128.
    block_dim, elements_per_thread : int, optional
        Either one settles the other. A size has only a few choices, which an error lists.
    """

    __module__ = "numba_ext.mathdx"
    _glue = "fft.cu"
    _kernel_constants = ("block_dim", "elements_per_thread")

    def __init__(
        self,
        size: int,
        dtype: Any,
        *,
        block_dim: int | None = None,
        elements_per_thread: int | None = None,
    ) -> None:
        self._sizes = (whole("FFT", "size", size, least=2),)
        self._dtype = dtype_among("FFT", dtype, ("complex64", "complex128"))
        self._variant = self._choose(block_dim, elements_per_thread)
        self._threads = self._variant.threads
        self._require_room()

    @property
    def elements_per_thread(self) -> int:
        """The length of ``held``. It is a constant in kernels, so it can size a local array."""
        return self._variant.held

    def load(self, row: Any, held: Any) -> None:
        """Give each thread its part of `row`, a 1-D array of `size` items with any stride."""
        self._on_host(".load")

    def forward(self, held: Any) -> None:
        """Transform in place, as ``numpy.fft.fft`` does."""
        self._on_host(".forward")

    def inverse(self, held: Any) -> None:
        """Transform in place, as ``numpy.fft.ifft`` does: the result is divided by `size`."""
        self._on_host(".inverse")

    def store(self, held: Any, row: Any) -> None:
        """The opposite of `load`."""
        self._on_host(".store")

    def _choose(self, threads: Any, held: Any) -> _Variant:
        variants = _variants(*self._sizes, self._dtype)
        if not variants:
            raise ValueError(
                f"libmathdx has no {self._title}: it would not fit in one block's registers and "
                "shared memory. It has every size up to 8,192, and a few larger such as 16,384."
            )
        if threads is not None:
            threads = whole("FFT", "block_dim", threads)
        if held is not None:
            held = whole("FFT", "elements_per_thread", held)
        fitting = [x for x in variants if threads in (None, x.threads) and held in (None, x.held)]
        if not fitting:
            asked = {"block_dim": threads, "elements_per_thread": held}
            raise ValueError(
                f"libmathdx has no {self._title} with "
                f"{' and '.join(f'{name}={value}' for name, value in asked.items() if value)}. "
                f"Its pairs of block_dim and elements_per_thread are {_pairs(variants)}."
            )
        return min(fitting, key=self._cost)

    def _cost(self, variant: _Variant) -> tuple[int, bool, int]:
        """Return a key that sorts the best variant first.

        Idle lanes cost most. One warp is best, where registers allow: it waits for no other.
        """
        is_one_warp = variant.threads == WARP and variant.held * self._dtype.itemsize <= 256
        return max(WARP - variant.threads, 0), not is_one_warp, abs(variant.held - _BEST_HELD)

    def _options(self) -> dict[str, int]:
        return {"elements_per_thread": self.elements_per_thread}

    def _methods(self) -> dict[str, Method]:
        row, held = Operand("row", self._sizes), Operand("held", (self.elements_per_thread,))
        transform = Method((held._replace(is_written=True),), self._variant.scratch_bytes)
        return {
            "load": Method((row, held._replace(is_written=True))),
            "forward": transform,
            "inverse": transform,
            "store": Method((held, row._replace(is_written=True))),
        }

    def _defines(self) -> Defines:
        sizes: Defines = {"SIZE": self._sizes[0], "HELD": self.elements_per_thread}
        return {**sizes, **{direction: self._symbol(direction) for direction in _DIRECTIONS}}

    def _symbol(self, direction: str) -> str:
        return f"__nx_{self._label}_{direction}"

    def _recipe(self, capability: int) -> dict[str, Operators]:
        return {
            self._symbol(direction): _operators(
                self._sizes[0], self._dtype, direction, self.elements_per_thread
            )
            for direction in _DIRECTIONS
        }

    def _generate(self, capability: int) -> tuple[bytes, Defines]:
        return _descriptors.functions_to_ltoir("cufftdx", self._recipe(capability), capability), {}


def _pairs(variants: Iterable[_Variant]) -> str:
    return ", ".join(f"({each.threads}, {each.held})" for each in variants)


def _operators(size: int, dtype: np.dtype, direction: str, held: int | None) -> Operators:
    return {
        "API": "CufftdxApi.LMEM",
        "EXECUTION": "CommondxExecution.BLOCK",
        "TYPE": "CufftdxType.C2C",
        "SM": _TUNED_FOR,
        "SIZE": size,
        "PRECISION": _descriptors.precision_of(dtype),
        "DIRECTION": f"CufftdxDirection.{direction}",
        **({"ELEMENTS_PER_THREAD": held, "FFTS_PER_BLOCK": 1} if held else {}),
    }


@functools.cache
def _variants(size: int, dtype: np.dtype) -> list[_Variant]:
    def ask() -> list[bytes]:
        found = (_variant(size, dtype, held) for held in _numbers_held(size, dtype))
        return [json.dumps([each for each in found if each]).encode()]

    question = f"variants of {_operators(size, dtype, 'FORWARD', 1)}"
    return [_Variant(*each) for each in json.loads(_libmathdx.remembered(question, ask)[0])]


def _numbers_held(size: int, dtype: np.dtype) -> list[int]:
    api = _libmathdx.bindings()
    knobs = [api.CufftdxKnobType.ELEMENTS_PER_THREAD]
    with _descriptors.descriptor("cufftdx", _operators(size, dtype, "FORWARD", None)) as handle:
        values = np.zeros(api.cufftdx_get_knob_int64size(handle, 1, knobs), np.int64)
        if values.size:
            api.cufftdx_get_knob_int64s(handle, 1, knobs, values.size, values.ctypes.data)
    return sorted(set(values.tolist()))


def _variant(size: int, dtype: np.dtype, held: int) -> _Variant | None:
    """Ask cuFFTDx about an FFT with `held` values to a thread.

    Return None unless both directions lay their values out as the glue does.
    """
    api = _libmathdx.bindings()
    traits, layouts, scratch = api.CufftdxTraitType, set(), 0
    for direction in _DIRECTIONS:
        with _descriptors.descriptor("cufftdx", _operators(size, dtype, direction, held)) as handle:
            trait, block = functools.partial(api.cufftdx_get_trait_int64, handle), np.zeros(3, int)
            try:
                api.cufftdx_get_trait_int64s(handle, traits.BLOCK_DIM, 3, block.ctypes.data)
            except api.LibMathDxError:
                return None
            layouts.add((trait(traits.STORAGE_SIZE), trait(traits.STRIDE), *block.tolist()))
            scratch = max(scratch, trait(traits.SHARED_MEMORY_SIZE))
    threads = int(block[0])
    return _Variant(held, threads, scratch) if layouts == {(held, threads, threads, 1, 1)} else None
