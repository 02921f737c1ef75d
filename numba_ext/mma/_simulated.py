"""A tile's methods in the simulator, by NumPy."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from numba_ext._block_math.operation import Operand
from numba_ext._device.messages import one_of
from numba_ext._device.simulator import arrays, scheduler
from numba_ext._device.simulator.shared_arrays import check_use
from numba_ext._errors import Error, LaunchError
from numba_ext._numba.api import TypingError

if TYPE_CHECKING:
    from numba_ext.mma._tile import Tile

_SPOILED = "a tile's sums are wrong"


def clear(tile: "Tile", held: Any) -> None:
    with _calling(tile, "clear"):
        _array(tile, tile._methods()["accumulate"].operands[-1], held)[:] = 0


def position(tile: "Tile", i: Any) -> tuple[int, int]:
    with _calling(tile, "position"):
        return tile._layout.position(scheduler.thread_index(), arrays.integer("i", i))


def accumulate(tile: "Tile", *given: Any) -> None:
    (m, n), (a, b, held) = tile._sizes, _arrays(tile, "accumulate", given)
    _meet(tile, "accumulate", [a, b])
    shapes = "'a' is {} by {} and 'b' is {} by {}".format(*a.shape, *b.shape)
    is_right = len(a) <= m and b.shape[1] <= n and a.shape[1] == len(b)
    mistake = "" if is_right else f"{shapes}, expected up to {m} by k and k by up to {n}"
    product = None
    if not _can_go_on(tile, given[2], mistake, held):
        scheduler.block_storage()[_SPOILED] = True
    elif scheduler.thread_index() == 0:
        product = np.zeros((m, n), np.float32)
        with np.errstate(all="ignore"):
            product[: len(a), : b.shape[1]] = a.astype(np.float32) @ b.astype(np.float32)
    product = scheduler.meet_block(f"{tile._title}.accumulate", product)[0]
    if product is not None:
        with np.errstate(all="ignore"):
            held += product[_places(tile)]


def store(tile: "Tile", *given: Any) -> None:
    (m, n), (held, c) = tile._sizes, _arrays(tile, "store", given)
    _meet(tile, "store", [c])
    is_right = len(c) <= m and c.shape[1] <= n
    mistake = "" if is_right else "'c' is {} by {}, expected up to {} by {}".format(*c.shape, m, n)
    if _SPOILED in scheduler.block_storage():
        c[...] = np.nan
    elif _can_go_on(tile, given[0], mistake, c):
        rows, columns = _places(tile)
        inside = (rows < len(c)) & (columns < c.shape[1])
        with np.errstate(all="ignore"):
            c[rows[inside], columns[inside]] = held[inside].astype(c.dtype)
    scheduler.meet_block(f"{tile._title}.store", None)


@contextlib.contextmanager
def _calling(tile: "Tile", method: str) -> Iterator[None]:
    with arrays.checking(f"{tile._title}.{method}"):
        if (shape := scheduler.block_shape()) != (tile.block_dim, 1, 1):
            raise LaunchError(
                f"the block is {shape}; {tile._title} needs exactly {tile.block_dim}, "
                "all along x. Launch with its block_dim."
            )
        yield


def _arrays(tile: "Tile", method: str, given: tuple[Any, ...]) -> list[np.ndarray]:
    with _calling(tile, method):
        operands = tile._methods()[method].operands
        return [_array(tile, *each) for each in zip(operands, given, strict=True)]


def _array(tile: "Tile", operand: Operand, value: Any) -> np.ndarray:
    array = arrays.array(operand.name, value, [len(operand.shape)], operand.is_written)
    if array.dtype.name not in (names := operand.dtypes or [tile._dtype]):
        raise TypingError(f"'{operand.name}' is {arrays.describe(array)}, expected {one_of(names)}")
    check_use(array, "written" if operand.is_written else "read")
    return np.asarray(array)


def _meet(tile: "Tile", method: str, views: list[np.ndarray]) -> None:
    """Wait for the block, and raise unless all its threads gave the same views."""
    name, own = f"{tile._title}.{method}", arrays.places_of(*views)
    places = scheduler.meet_block(name, own)
    if len(places) < tile.block_dim or any(each != own for each in places.values()):
        raise Error(
            f"{name} at {scheduler.source_line()} needs every thread of the block to call it, "
            "with the same views of global or shared memory"
        )


def _can_go_on(tile: "Tile", held: Any, mistake: str, result: np.ndarray) -> bool:
    """Return whether there is no mistake. If there is, say so and spoil the result."""
    if type(held) is not np.ndarray:  # Arguments and shared arrays have classes of their own.
        mistake = "'held' must be a local array"
    elif len(held) != (count := tile.elements_per_thread):
        mistake = f"'held' has length {len(held)}, expected {count}"
    if mistake:
        result[...] = np.nan
        if scheduler.thread_index() == 0:
            print(f"numba_ext: {tile._title}: {mistake}. The result is NaN.")
    return not mistake


def _places(tile: "Tile") -> tuple[np.ndarray, np.ndarray]:
    return tile._layout.position(scheduler.thread_index(), np.arange(tile.elements_per_thread))
