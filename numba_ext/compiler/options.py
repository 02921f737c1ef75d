"""The one list of compile options."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from numba_ext._numba.api import NumbaInvalidConfigWarning, config
from numba_ext._toolchain.targets import Target

_DEBUGS_ALL = os.environ.get("NUMBA_EXT_DEBUG", "0") not in ("", "0")
# Unoptimised code otherwise takes so many that a large block would not launch.
_DEBUG_REGISTERS = 64
_ADDED_IN_0_2 = ("keep_float32", "boundscheck")
_CARVEOUTS = {"default": -1, "maxl1": 0, "maxshared": 100}


class Options(NamedTuple):
    """Every ``cuda.jit`` option, in its positional order, and ours. None means "by default"."""

    device: bool = False
    inline: Any = "never"
    forceinline: bool = False
    link: tuple[object, ...] = ()
    debug: bool | None = None
    opt: bool | None = None
    lineinfo: bool = False
    cache: bool = False
    launch_bounds: int | tuple[int, ...] | None = None
    lto: bool | None = None
    shared_memory_carveout: int | str | None = None
    fastmath: Any = False
    max_registers: int | None = None
    extensions: Any = ()
    fma: bool = True
    keep_float32: bool = False
    boundscheck: bool = False

    @classmethod
    def create(cls, given: Mapping[str, Any]) -> "Options":
        """Return the options that a user passed, checked and normalised."""
        given = dict(given)
        given["boundscheck"] = bool(given.get("boundscheck"))
        if unknown := [name for name in given if name not in NAMES]:
            raise TypeError(f"unknown option {unknown[0]!r}; the options are {', '.join(NAMES)}")
        if isinstance(given.get("inline"), bool):
            given["inline"] = "always" if given["inline"] else "never"
        if given.get("debug") is None:
            given["debug"] = bool(config.CUDA_DEBUGINFO_DEFAULT)
        given["link"] = _link_items(given.get("link"))
        given["launch_bounds"] = _launch_bounds(given.get("launch_bounds"))
        options = cls(**given)
        options._check()
        return options

    @classmethod
    def of(cls, dispatcher: Any) -> "Options":
        """Return the options of our dispatcher or numba-cuda's, with no second warning."""
        if ours := getattr(dispatcher, "_options", None):
            return ours
        known = {name: x for name, x in dispatcher.targetoptions.items() if name in NAMES}
        known["link"] = _link_items(known.get("link"))
        known["launch_bounds"] = _launch_bounds(known.get("launch_bounds"))
        return cls(**known)

    def _check(self) -> None:
        self.carveout_percent()
        registers = self.max_registers
        if registers is not None and (not isinstance(registers, int) or registers < 0):
            raise ValueError(f"max_registers must be a whole number, got {registers!r}")
        if self.debug and self.opt:
            _warn("debug=True with opt=True is not supported by CUDA; leave opt out")
        if self.debug and self.lineinfo:
            _warn("debug and lineinfo are mutually exclusive; debug includes line information")

    @property
    def debugs_all(self) -> bool:
        """Whether every function is built for a debugger. Unlike `debug`, that adds no checks."""
        return _DEBUGS_ALL

    @property
    def checks_bounds(self) -> bool:
        return self.boundscheck or os.environ.get("NUMBA_EXT_BOUNDSCHECK", "0") not in ("", "0")

    @property
    def has_debug_info(self) -> bool:
        return bool(self.debug) or self.debugs_all

    @property
    def optimises(self) -> bool:
        if self.debugs_all:
            return False
        return (config.OPT != 0 and not self.debug) if self.opt is None else bool(self.opt)

    @property
    def uses_optimiser(self) -> bool:
        """Whether our own optimiser runs before NVVM's."""
        is_allowed = os.environ.get("NUMBA_EXT_OPTIMIZE") != "0"
        return is_allowed and self.optimises and not self.has_debug_info

    @property
    def uses_lto(self) -> bool:
        return not self.has_debug_info and (self.lto is None or bool(self.lto))

    @property
    def most_threads(self) -> int:
        """The block size in `launch_bounds`, or 0 if there is none."""
        return int(np.ravel(self.launch_bounds or 0)[0])

    def carveout_percent(self) -> int | None:
        carveout = self.shared_memory_carveout
        if isinstance(carveout, str):
            if carveout.lower() not in _CARVEOUTS:
                raise ValueError(
                    f"Invalid carveout value: {carveout}. Use -1 to 100, or one of {[*_CARVEOUTS]}"
                )
            return _CARVEOUTS[carveout.lower()]
        if not isinstance(carveout, int | None):
            kind = type(carveout).__name__
            raise TypeError(f"shared_memory_carveout must be str or int, got {kind}")
        if carveout is not None and not -1 <= carveout <= 100:
            raise ValueError(f"Carveout must be between -1 and 100, got {carveout}")
        return carveout

    def for_pickle(self) -> dict[str, Any]:
        """Return them without a later option that is off, so that earlier releases can read it."""
        return {name: x for name, x in self._asdict().items() if x or name not in _ADDED_IN_0_2}

    def for_numba(self) -> dict[str, Any]:
        """Return them as the `targetoptions` of numba-cuda's dispatcher."""
        options = {**self._asdict(), "opt": self.optimises, "lto": self.uses_lto}
        del options["cache"], options["fma"], options["keep_float32"], options["boundscheck"]
        if self.debugs_all:
            options["lineinfo"] = not self.debug  # So that paths and lines are in the cache's key.
        return options

    def for_lowering(self) -> dict[str, Any]:
        """Return all that the Python code's IR depends on."""
        ours = ("fma", "keep_float32", "checks_bounds", "has_debug_info", "uses_optimiser")
        return {**self.for_numba(), **{name: getattr(self, name) for name in ours}}

    def target(self, arch: str, links: bool = False, block: int = 0) -> Target:
        """Return the `Target` that these options give for `arch`.

        `links` says whether other code is linked. `block` is the number of threads that the code
        requires, if it does.
        """
        debug = self.has_debug_info
        is_in_parts = debug or (links and not self.uses_lto)
        limits = self.max_registers, self._bound_on_registers(block) if is_in_parts else None
        limit = min(filter(None, limits), default=None)
        return Target(
            arch,
            lto=self.uses_lto,
            debug=debug,
            lineinfo=bool(self.lineinfo),
            fastmath=bool(self.fastmath),
            fma=bool(self.fma),
            max_registers=limit,
            preferred_registers=_DEBUG_REGISTERS if debug and not limit else None,
        )

    def _bound_on_registers(self, block: int) -> int | None:
        """Return the most registers a thread can have for the block or launch bounds to fit.

        It is None if there are neither. Functions that are assembled apart need this limit, since
        they know nothing of the kernel's block.
        """
        bounds = self.launch_bounds
        threads, blocks, *_ = (*bounds, 1) if isinstance(bounds, tuple) else (bounds, 1)
        threads = block or threads
        if not (isinstance(threads, int) and isinstance(blocks, int) and min(threads, blocks) > 0):
            return None
        # Each quarter of a multiprocessor has 16,384 registers, given out in eights to whole warps.
        warps = math.ceil(math.ceil(threads / 32) * blocks / 4)
        return min(255, max(24, 16_384 // (32 * warps) // 8 * 8))


NAMES = Options._fields


def _link_items(link: object) -> tuple[object, ...]:
    if link is None or (isinstance(link, list | tuple) and not link):
        return ()
    from numba_ext.linking.content import link_items

    return link_items(link)


def _launch_bounds(given: Any) -> int | tuple[int, ...] | None:
    """Return them as Python integers. NVIDIA's compiler kills the process for a negative one."""
    if given is None:
        return None
    bounds = tuple(given) if np.iterable(given) else (given,)
    if not all(isinstance(each, int | np.integer) and 0 <= each < 2**31 for each in bounds):
        raise ValueError(f"launch_bounds must be a whole number or a tuple of them, got {given!r}")
    return (tuple(map(int, bounds)) or None) if np.iterable(given) else int(given)


def _warn(message: str) -> None:
    warnings.warn(NumbaInvalidConfigWarning(message), stacklevel=5)
