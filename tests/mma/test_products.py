"""What a tile computes: by wgmma, by both forms of mma.sync, and in the simulator."""

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numba.cuda import types
from tile_kernels import exact_product, product_with, small_integers

import numba_ext as nx
from numba_ext import mma
from numba_ext._numba.api import IN_SIMULATOR
from numba_ext._toolchain.architectures import Choice

pytestmark = [pytest.mark.gpu, pytest.mark.simulator]

F16, BF16 = np.float16, ml_dtypes.bfloat16
ARCHS = ["simulator"] if IN_SIMULATOR else ["sm_90a", "sm_90", "sm_75"]
MARGIN = 8


@pytest.fixture(params=ARCHS)
def arch(request, monkeypatch):
    """Has kernels compiled for it. The driver finishes those for an older GPU."""
    if not IN_SIMULATOR:
        from numba_ext.runtime import contexts

        choice = Choice(request.param, as_ptx=request.param == "sm_75")
        monkeypatch.setitem(vars(contexts.current()), "choice", choice)
    return request.param


def matrix_type(dtype):
    return getattr(types, np.dtype(dtype).name)[:, :]


def any_layouts(tile, result):
    factors = matrix_type(tile._dtype)

    def kernel(a, b, c, cuts):
        def cut(whole, at):
            return whole[at[0, 0] : at[0, 1] : at[0, 2], at[1, 0] : at[1, 1] : at[1, 2]]

        held = cuda.local.array(tile.elements_per_thread, np.float32)
        tile.clear(held)
        tile.accumulate(cut(a, cuts[0]), cut(b, cuts[1]), held)
        tile.store(held, cut(c, cuts[2]))

    return nx.jit((factors, factors, matrix_type(result), types.int64[:, :, ::1]))(kernel)


def random_view(rng, shape, dtype, fill):
    """Return an array in either order, and the slices of a view that is mostly aligned."""
    is_plain = rng.random() < 0.6
    starts = rng.choice([0, 0, MARGIN, 40] if is_plain else [0, 1, 2, MARGIN], 2)
    steps = rng.choice([1] if is_plain else [1, 1, 2], 2)
    stops = starts + steps * np.array(shape)
    multiple = rng.choice([MARGIN, 64] if is_plain else [1, MARGIN])
    extents = (stops // multiple + 1) * multiple
    whole = np.full(extents, fill, dtype, order=rng.choice(["C", "F"]))
    return whole, np.stack([starts, stops, steps], 1)


def view_of(whole, cuts):
    return whole[slice(*cuts[0]), slice(*cuts[1])]


@pytest.mark.parametrize(
    ("m", "n", "dtype", "result", "options"),
    [
        (64, 64, F16, np.float32, {}),
        (64, 128, BF16, np.float64, {"stages": 1}),
        (64, 256, F16, F16, {"stages": 3}),
        (128, 64, BF16, BF16, {"block_dim": 128, "stages": 6}),
        (128, 128, F16, BF16, {}),
        (128, 192, F16, np.float32, {}),
        (128, 256, BF16, np.float32, {}),
        (256, 64, F16, np.float32, {"stages": 2}),
        (256, 128, F16, F16, {}),
        (256, 128, BF16, np.float32, {"block_dim": 512}),
    ],
    ids=lambda x: getattr(x, "__name__", str(x)),
)
def test_any_shape_layout_and_offset_is_exact(arch, m, n, dtype, result, options):
    tile = mma.Tile(m, n, dtype, **options)
    kernel = any_layouts(tile, result)
    rng = np.random.default_rng(m + n)
    for _ in range(2 if IN_SIMULATOR else 60):
        rows, columns = (rng.choice([x, x, x, x - 8, rng.integers(x), 1]) for x in (m, n))
        inner = rng.choice([0, 1, 16, 64, 128, 200, 448, rng.integers(600)])
        shapes = (rows, inner), (inner, columns), (rows, columns)
        # A NaN that is read spoils the result, and a 7 that is overwritten shows.
        views = list(
            map(random_view, [rng] * 3, shapes, (dtype, dtype, result), (np.nan, np.nan, 7))
        )
        for view, shape in zip(views[:2], shapes, strict=False):
            view_of(*view)[...] = small_integers(shape, dtype)
        (a, b, c), cuts = zip(*views, strict=True)
        expected = c.astype(np.float64)
        product = exact_product(view_of(*views[0]), view_of(*views[1]))
        view_of(expected, cuts[2])[...] = product.astype(np.float32).astype(result)
        kernel[1, tile.block_dim](a, b, c, np.stack(cuts))
        np.testing.assert_array_equal(c.astype(np.float64), expected, str(cuts))


@pytest.mark.parametrize(("dtype", "order"), [(F16, "C"), (BF16, "F")])
def test_reals_are_summed_in_float32_over_a_grid(arch, dtype, order):
    tile, rng = mma.Tile(64, 128, dtype), np.random.default_rng(0)
    a, b = (rng.standard_normal(x).astype(dtype, order) for x in ((72, 1000), (1000, 136)))
    nx.jit(product_with(tile))[(2, 2), tile.block_dim](a, b, c := np.zeros((72, 136), "f4", order))
    np.testing.assert_allclose(c, exact_product(a, b), atol=1e-3)


def test_positions_second_products_and_shared_memory(arch):
    tile = mma.Tile(128, 64, F16, block_dim=128)

    @nx.jit(keep_float32=True)
    def kernel(a, b, bias, c):
        hidden = cuda.shared.array((128, 64), F16, alignment=16)
        held = cuda.local.array(tile.elements_per_thread, np.float32)
        tile.clear(held)
        tile.accumulate(a[:, :40], b[:40], held)
        tile.accumulate(a[:, 40:], b[40:], held)
        for i in range(tile.elements_per_thread):
            row, column = tile.position(i)
            held[i] = max(held[i] + bias[row, column], 0)
        tile.store(held, hidden)
        tile.accumulate(hidden, b[:64], held)
        for i in range(len(held)):
            c[tile.position(i)] = held[i]

    a, b, bias = small_integers((128, 96)), small_integers((96, 64)), small_integers((128, 64))
    kernel[1, tile.block_dim](a, b, bias, c := np.zeros((128, 64), np.float32))
    hidden = np.maximum(exact_product(a, b) + bias, 0)
    np.testing.assert_array_equal(c, hidden + exact_product(hidden, b[:64]))


def test_a_store_rounds_to_nearest_even_and_keeps_what_is_not_finite(arch):
    tile = mma.Tile(64, 64, F16)

    @nx.jit
    def kernel(x, halves, brains):
        held = cuda.local.array(tile.elements_per_thread, np.float32)
        for i in range(len(held)):
            held[i] = x[tile.position(i)]
        tile.store(held, halves)
        tile.store(held, brains)

    x = np.random.default_rng(0).normal(0, 300, (64, 64)).astype(np.float32)
    x[0, :8] = np.nan, np.inf, -np.inf, 257, 259, 2049, 2051, 3.4e38
    kernel[1, tile.block_dim](x, *(results := [np.zeros_like(x, dtype) for dtype in (F16, BF16)]))
    for result in results:
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(result.astype("f4"), x.astype(result.dtype).astype("f4"))


def test_a_wrong_block_is_refused():
    kernel = nx.jit(product_with(mma.Tile(64, 64, F16)))
    with pytest.raises(nx.LaunchError, match=r"Tile\(64, 64, float16\) needs exactly 128"):
        kernel[1, (64, 2)](*np.zeros((3, 64, 64), F16))
