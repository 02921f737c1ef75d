"""These need no nvcc, so CI also runs them on CUDA 12, whose linker differs."""

import pytest
from device_code import SIGNATURE, SOURCE, calling, has_call
from exports import pieces
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_ext as nx
from numba_ext import warp
from numba_ext._toolchain.architectures import supported_capabilities


def test_cut_ltoir_never_crashes(capfd):
    data = nx.Library.from_source(SOURCE).to_ltoir("sm_80")
    # CUDA 12 crashes on whole words, mostly near the end.
    words = len(data) // 4

    @settings(max_examples=20)
    @given(st.integers(1, words - 1) | st.integers(words * 7 // 8, words - 1))
    def cut(count):
        with pytest.raises(nx.LinkError, match="mine is cut short"):
            nx.compile(calling(nx.Library.from_bytes(data[: 4 * count], name="mine")), SIGNATURE)

    cut()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("lto", [True, False])
def test_a_packed_library_links_and_is_checked(lto):
    packed = nx.Library.from_bytes(nx.Library.from_source(SOURCE).to_fatbin(["sm_80", "sm_90a"]))
    assert packed.architectures == ("sm_80", "sm_90", "sm_90a")
    for arch in ("sm_86", "sm_90a", f"sm_{supported_capabilities()[-1]}"):
        assert has_call(nx.compile(calling(packed), SIGNATURE, arch, lto=lto).ptx) != lto
    wrong = packed.declare("triple", "float64(float64)")
    with pytest.raises(nx.LinkError, match="argument 1 differs"):
        nx.compile(lambda x: wrong(x), "float64(float64)", "sm_80", lto=lto)


def test_a_template_takes_and_returns_structs():
    source = """
        #include <cstdint>
        struct Halves { std::uint32_t low, high; };
        template <class T> __device__ Halves join(T low, int2 both) { return {low, T(both.y)}; }"""
    join = nx.Library.from_source(source).declare("join")

    def kernel(x, y):
        x[0] = join(x[1], (y[0], y[1]))[1]

    assert not has_call(nx.compile(kernel, "void(uint32[::1], int32[::1])").ptx)


def test_a_default_export_has_code_for_every_gpu_from_turing_on(tmp_path):
    def matching(x):
        x[0] = warp.match_any(x[1])

    nx.export({"matching": (matching, "void(uint32[::1])")}, tmp_path)
    held = {"cubin": set(), "ptx": set()}
    for form, arch in pieces(tmp_path):
        held[form].add(int(arch.removeprefix("sm_")))
    assert min(held["cubin"]) == 75
    embedded = {87, 88, 101, 110}
    for gpu in (each for each in supported_capabilities() if each >= 75):
        loads = {gpu} if gpu in embedded else set(range(gpu - gpu % 10, gpu + 1)) - embedded
        assert loads & held["cubin"] or min(held["ptx"]) <= gpu, gpu
