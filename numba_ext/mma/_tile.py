"""`Tile`. Stored pickles name this module."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numba_ext._block_math.arguments import whole
from numba_ext._block_math.operation import MAX_SHARED, BlockOperation, Method, Operand
from numba_ext._device.messages import one_of
from numba_ext._errors import checking_limits
from numba_ext._numba.api import IN_SIMULATOR, Type
from numba_ext._numba.constant_type import dtype_name
from numba_ext._numba.constant_values import plain_constant
from numba_ext.mma._layout import COLUMNS, ROWS, Layout, blocks_for

if TYPE_CHECKING:
    from numba_ext.linking.content import Content

_FACTORS = ("float16", "bfloat16")
_RESULTS = (*_FACTORS, "float32", "float64")
_USUAL_BLOCK = 256
_STAGES_BY_SIZE = {64 + 64: 2, 64 + 128: 3, 128 + 128: 3}
"""By m + n. Small tiles hide their loads behind other blocks' work, and leave room for those."""
_USUAL_STAGES = 4


class Tile(BlockOperation):
    """An (m, n) part of a matrix product, whose float32 sums a block holds in its registers.

    Parameters
    ----------
    m : int
        64, 128 or 256.
    n : int
        64, 128, 192 or 256. With an `m` of 256, at most 128.
    dtype
        That of the factors: float16 or bfloat16.
    block_dim : int, optional
        128, 256 or 512, as the tile allows.
    stages : int, optional
        How many slices of the factors shared memory holds, each of ``128 * (m + n)`` bytes.
    """

    __module__ = "numba_ext.mma"
    _feature = "mma"
    _kernel_constants = ("block_dim", "elements_per_thread")

    @checking_limits()
    def __init__(
        self, m: int, n: int, dtype: Any, *, block_dim: int | None = None, stages: int | None = None
    ) -> None:
        self._sizes = m, n = whole("Tile", "m", m), whole("Tile", "n", n)
        self._dtype = _factor_name(dtype)
        if not (m in ROWS and n in COLUMNS and (blocks := blocks_for(m, n))):
            sizes = (f"{x} by {one_of([y for y in COLUMNS if blocks_for(x, y)])}" for x in ROWS)
            raise ValueError(f"there is no Tile of {m} by {n}. The sizes are {'; '.join(sizes)}.")
        if block_dim is None:
            block_dim = max(each for each in blocks if each <= _USUAL_BLOCK)
        self._threads = whole("Tile", "block_dim", block_dim)
        if self._threads not in blocks:
            raise ValueError(f"{self._title}: block_dim must be {one_of(blocks)}, got {block_dim}")
        self._layout = layout = Layout(m, n, self._threads)
        usual = _STAGES_BY_SIZE.get(m + n, _USUAL_STAGES)
        self._stages = whole("Tile", "stages", usual if stages is None else stages)
        most = (MAX_SHARED - layout.accumulate_bytes(0)) // layout.stage_bytes
        self._require_room(f"Choose stages from 1 to {most}.")

    @property
    def elements_per_thread(self) -> int:
        """The length of each thread's `held`, a local array of float32."""
        return self._layout.held

    def clear(self, held: Any) -> None:
        """Set the caller's sums to zero."""
        self._simulated("clear")(self, held)

    def accumulate(self, a: Any, b: Any, held: Any) -> None:
        """Add ``a @ b`` to the sums. The whole block makes the same call.

        `a` has at most m rows, and `b` at most n columns. They may have any strides.
        """
        self._simulated("accumulate")(self, a, b, held)

    def position(self, i: int) -> tuple[int, int]:
        """The row and the column in the tile of the caller's ``held[i]``, for an `i` from 0."""
        return self._simulated("position")(self, i)

    def store(self, held: Any, c: Any) -> None:
        """Convert the sums, and write those that `c` has a place for. The whole block calls it."""
        self._simulated("store")(self, held, c)

    def _simulated(self, method: str) -> Any:
        if not IN_SIMULATOR:
            self._on_host(f".{method}")
        from numba_ext.mma import _simulated

        return getattr(_simulated, method)

    def _methods(self) -> dict[str, Method]:
        layout, (rows, columns) = self._layout, (f"up to {size}" for size in self._sizes)
        held = Operand("held", (layout.held,), dtypes=("float32",))
        factors = Operand("a", (rows, "k")), Operand("b", ("k", columns))
        result = Operand("c", (rows, columns), is_written=True, dtypes=_RESULTS)
        return {
            "accumulate": Method(
                (*factors, held._replace(is_written=True)), layout.accumulate_bytes(self._stages)
            ),
            "store": Method((held, result), layout.store_bytes),
        }

    def _code(self, method: str, dtypes: Sequence[str]) -> "tuple[str, list[Content]]":
        from numba_ext.mma._on_device import code_of

        # The second array is `b` or `c`: the one whose dtype the glue is compiled for.
        return code_of(self, method, dtypes[1])

    def _intrinsics(self) -> dict[str, Type]:
        from numba_ext.mma._on_device import intrinsics_of

        return intrinsics_of(self)

    def _options(self) -> dict[str, int]:
        return {"block_dim": self._threads, "stages": self._stages}

    def _ingredients(self) -> tuple[object, ...]:
        """Return what stands for this object in a cached kernel's key."""
        return (repr(self),)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_v1, (*self._sizes, self._dtype, self._options())


def _load_v1(m: int, n: int, dtype: str, options: dict[str, int]) -> Tile:
    """Rebuild a tile. Stored pickles name this function: keep its place and parameters."""
    return Tile(m, n, dtype, **options)


def _factor_name(dtype: Any) -> str:
    with contextlib.suppress(TypeError, OverflowError, AttributeError):
        name = dtype if isinstance(dtype, str) else dtype_name(plain_constant(dtype))
        if name in _FACTORS:
            return name
    raise TypeError(
        f"Tile: dtype must be {one_of(_FACTORS)}, got {getattr(dtype, '__name__', dtype)}"
    )
