"""What the sorts compile to, the memory that they take, and what they refuse."""

import itertools
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tools
from cuda.pathfinder import find_nvidia_binary_utility
from numba import cuda
from numba.core.errors import TypingError
from numba.cuda import types

import numba_ext as nx
from numba_ext import block, warp
from numba_ext._device import ranks
from numba_ext._device.sorting import _networks

SIGNATURE = "void(float32[::1], int32[::1])"


@cuda.jit(device=True)
def sort_held(held):
    block.sort(*held)


def sorting(items):
    def kernel(x, y):
        keys, values = cuda.local.array(items, x.dtype), cuda.local.array(items, y.dtype)
        first = items * cuda.threadIdx.x
        for i in range(items):
            keys[i], values[i] = x[first + i], y[first + i]
        sort_held((keys, values))
        for i in range(items):
            x[first + i], y[first + i] = keys[i], values[i]

    return kernel


def shared_bytes(ptx):
    return sum(map(int, re.findall(r"\.shared \.align \d+ \.b8 \S+\[(\d+)\]", ptx)))


@pytest.fixture
def compile_plain(monkeypatch):
    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    return lambda *args, **options: cuda.compile_ptx(*args, cc=(9, 0), **options)[0]


@pytest.mark.parametrize("count", range(1, 15))
def test_the_network_sorts_all_zeros_and_ones_and_so_anything(count):
    rows = np.array(list(itertools.product((0, 1), repeat=count)))
    for low, high in _networks.for_any_order(count):
        rows[:, [low, high]] = np.sort(rows[:, [low, high]])
    assert (np.diff(rows) >= 0).all()


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("infinity", [0x7C00, 0x7F80], ids=["float16", "bfloat16"])
def test_both_ranks_order_every_number_alike(infinity, descending):
    form = ranks.Format(16, True, infinity)
    places = [
        np.unique([rank(bits, form, descending) for bits in range(2**16)], return_inverse=True)[1]
        for rank in (ranks.rank, ranks.quick_rank)
    ]
    np.testing.assert_array_equal(*places)


def everything(x, y):
    held = cuda.local.array(3, x.dtype)
    held[0], held[1] = warp.sort(x[cuda.laneid]), warp.sort((x[cuda.laneid], 1), y[0], y[1])[0]
    held[2] = warp.max((x[cuda.laneid], cuda.laneid))[0]
    block.sort(held, descending=y[0])
    x[cuda.laneid] = held[1]


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a", "sm_100", "sm_120"])
@pytest.mark.parametrize("debug", [False, True])
def test_all_compile_for_every_architecture(arch, debug):
    compiled = nx.compile(everything, (types.bfloat16[::1], types.int32[::1]), arch, debug=debug)
    assert compiled.cubin
    assert ("redux" in compiled.ptx) == (arch != "sm_75")


def test_a_warp_sorts_lone_numbers_in_straight_line_code():
    def kernel(x, y):
        x[cuda.laneid] = warp.sort(x[cuda.laneid])
        y[cuda.laneid] = warp.sort(y[cuda.laneid], descending=True, width=4)

    ptx = nx.compile(kernel, SIGNATURE).ptx
    assert re.findall(r"\b(shfl|bra|call)\b", ptx) == ["shfl"] * (15 + 3)


@pytest.mark.parametrize("pick", [warp.min, warp.max])
def test_the_extreme_of_pairs_shuffles_each_word_once(pick):
    def kernel(x, y):
        x[0], y[0] = pick((x[cuda.laneid], y[cuda.laneid]))

    ptx = nx.compile(kernel, SIGNATURE).ptx
    assert re.findall(r"\b(shfl|redux|call)\b", ptx) == ["redux", "redux", "shfl", "shfl"]


def test_a_tuple_of_one_word_has_an_extreme():
    ptx = nx.compile(lambda x: warp.max((x,))[0], "int32(int32)", device=True).ptx
    assert ptx.count("redux") == 1


@pytest.mark.parametrize("is_plain", [False, True])
def test_each_kernel_sizes_the_scratch_area_and_keeps_its_items_in_registers(
    is_plain, compile_plain
):
    for items, bounds, threads in (4, 64, 64), (4, None, 1024), (16, (256, 2), 256), (4, 33, 64):
        if is_plain:
            ptx = compile_plain(sorting(items), SIGNATURE, launch_bounds=bounds)
        else:
            ptx = nx.compile(sorting(items), SIGNATURE, launch_bounds=bounds).ptx
        assert shared_bytes(ptx) == 2 * (4 + 4 * threads * (items + 1))
        assert (".maxntid" in ptx) == bool(bounds)
        body = re.search(r"\.entry .*?^}", ptx, re.DOTALL | re.MULTILINE)[0]
        assert "bar.sync" in body
        assert not re.search(r"\bcall\b|\.local|\btrap\b", body)


def test_where_memory_is_short_it_takes_half():
    assert shared_bytes(nx.compile(sorting(8), SIGNATURE).ptx) == 4 + 4 * 1024 * 9


def test_what_does_not_fit_is_refused_with_a_bound_that_does(compile_plain):
    remedy = r"16 items in each of 1,024 threads.*Set launch_bounds .*\(up to 704 fits\)"
    for compile in nx.compile, compile_plain:
        with pytest.raises(nx.Error, match=remedy):
            compile(sorting(16), SIGNATURE)
    assert nx.compile(sorting(16), SIGNATURE, launch_bounds=704).cubin
    with pytest.raises(nx.Error, match="Lower launch_bounds"):
        nx.compile(sorting(16), SIGNATURE, launch_bounds=705)


def test_the_kernels_own_arrays_count():
    def kernel(x, y):
        tile, held = cuda.shared.array(12_250, np.float32), cuda.local.array(2, np.float32)
        held[0] = held[1] = tile[y[0]]
        block.sort(held)
        x[0] = held[0]

    with pytest.raises(nx.Error, match=r"its other arrays 49,0\d\d B.*Give each thread fewer"):
        nx.compile(kernel, SIGNATURE)


@pytest.mark.parametrize("debug", [False, True])
def test_arrays_are_followed_through_variables(debug):
    def kernel(x, y):
        held = 1.5
        x[0] = held
        held = cuda.local.array(9, np.int32)
        held[0] = y[0]
        y[1] = held[y[2]]
        held = cuda.local.array(2, np.float32) if y[0] else cuda.local.array(3, np.float32)
        held[0] = x[1]
        block.sort(held)
        x[1] = held[0]

    ptx = nx.compile(kernel, SIGNATURE, debug=debug, launch_bounds=32).ptx
    assert shared_bytes(ptx) == 2 * (4 + 4 * 32 * (3 + 1))


def test_a_device_function_that_is_compiled_alone_allows_any_block():
    ptx = nx.compile(sorting(2), SIGNATURE, device=True, launch_bounds=32).ptx
    assert shared_bytes(ptx) == 2 * (4 + 4 * 1024 * 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: warp.sort(x), r"warp.sort: 'value' must be a number or a tuple"),
        (lambda x: warp.sort(1, x[0]), r"'descending' must be a bool, got float32"),
        (lambda x: warp.sort(1, width=3), r"'width' must be a power of two up to 32, got 3"),
        (lambda x: block.sort(x[0]), r"block.sort: 'keys' must be a 1-D local array of numbers"),
        (lambda x: block.sort(cuda.local.array((2, 2), np.int32)), r"'keys' must be a 1-D"),
        (lambda x: block.sort(cuda.local.array(2, np.int32), True), r"'values' must be a 1-D"),
        (lambda x: block.sort(x, descending="yes"), r"'descending' must be a bool"),
        (lambda x: block.sort(x), r"'keys' must be a whole cuda.local.array"),
        (lambda x: block.sort(cuda.shared.array(2, np.int32)), r"'keys' must be a whole"),
        (lambda x: block.sort(cuda.local.array(4, np.int32)[:2]), r"'keys' must be a whole"),
        (lambda x: block.sort(cuda.local.array(2, np.int32), x), r"'values' must be a whole"),
        (
            lambda x: block.sort(x if x[0] else cuda.local.array(2, np.float32)),
            r"'keys' must be a whole",
        ),
        (
            lambda x: block.sort(cuda.local.array(2, np.int32), cuda.local.array(3, np.int8)),
            r"'keys' has 2 items and 'values' has 3",
        ),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(TypingError, match=message):
        nx.compile(call, (types.float32[::1],), device=True)


@pytest.mark.gpu
@pytest.mark.parametrize("check", ["racecheck", "synccheck"])
def test_compute_sanitizer_finds_nothing_in_sorts(check, tmp_path):
    script = tmp_path / "sorts.py"
    script.write_text(
        """
import numpy as np
from numba import cuda
import numba_ext as nx
from numba_ext import block, warp

@nx.jit
def kernel(x):
    i = cuda.threadIdx.x
    keys, values = cuda.local.array(4, np.float32), cuda.local.array(4, np.float64)
    lone = cuda.local.array(1, np.int32)
    for n in range(4):
        keys[n] = values[n] = x[4 * i + n]
    for turn in range(2):
        block.sort(keys, values, turn)
        block.sort(values, keys, 1 - turn)
        lone[0] = keys[0] * 100
        block.sort(lone)
    if i < cuda.blockDim.x // 32 * 32:
        keys[0] = warp.sort(keys[0]) + warp.max((lone[0], i))[1]
    x[4 * i] = keys[0] + values[1] + lone[0]

for threads in (1, 33, 100, 256):
    kernel[1, threads](np.random.default_rng(0).random(4 * threads))
print("finished")
"""
    )
    sanitizer = find_nvidia_binary_utility("compute-sanitizer")
    output = tools.run(sanitizer, "--tool", check, "--error-exitcode=1", sys.executable, script)
    assert "finished" in output
    assert re.search(r"SUMMARY: 0 (hazards|errors)", output)
