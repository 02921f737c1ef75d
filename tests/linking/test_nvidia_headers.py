"""The headers of NVIDIA's libraries are found. These need no nvcc."""

import runpy

import numpy as np
import pytest
import tools
from device_code import SOURCE, has_call
from numba import cuda, from_dtype
from numba.cuda import types

import numba_ext as nx

# cuda.pathfinder searches the user's site-packages, so a wheel can be laid out there.
WITH_A_WHEEL = """
import pickle, site
from pathlib import Path
import numba_ext as nx

site.ENABLE_USER_SITE = True
folder = Path(site.getusersitepackages(), "nvidia/nvshmem/include")
folder.mkdir(parents=True)
Path("mine.h").write_text("#include <nvshmem.h>")

for number in (1234567, 7654321):
    (folder / "nvshmem.h").write_text(f"__device__ int answer() {{ return {number}; }}")
    for source in ("#include <nvshmem.h>", '#include "mine.h"'):
        library = nx.Library.from_source(source, include_dirs=".")
        assert b"site-packages" not in pickle.dumps(library)
        answer = library.declare("answer", "int32()")

        def kernel(x):
            x[0] = answer()

        print(number.to_bytes(4, "little") in nx.compile(kernel, "void(i4[::1])", cache=True).cubin)
"""


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(tools.ROOT / "examples/monte_carlo.py")


def test_a_wheel_with_a_folder_of_its_own_is_found_and_tracked(tmp_path):
    assert tools.python(WITH_A_WHEEL, PYTHONUSERBASE=str(tmp_path)).split() == ["True"] * 4


def test_a_systems_own_folder_is_not_searched(tmp_path):
    (tmp_path / "include").mkdir()
    for name in ("nccl.h", "stdint.h"):
        (tmp_path / "include" / name).write_text("#error This is for the host.")
    source = "#include <stdint.h>\n#ifdef WITH_NCCL\n#include <nccl.h>\n#endif\n" + SOURCE
    script = f"import numba_ext as nx; print(nx.Library.from_source({source!r}).to_ltoir('sm_80'))"
    assert "#error" not in tools.python(script, NCCL_HOME=str(tmp_path))


def test_a_missing_header_names_its_library():
    with pytest.raises(nx.LinkError, match=r"comes with NVIDIA's cute\. Install"):
        nx.Library.from_source("#include <cute/no_such_header.hpp>").to_ltoir("sm_80")


def test_curand_is_inlined(example):
    signature = from_dtype(example["STATE"])[::1], types.int64[::1]
    assert not has_call(nx.compile(example["throw_darts"], signature).ptx)


def test_a_refusal_lists_the_overloads_in_nvidias_header(example):
    uniform = example["curand_uniform"]
    with pytest.raises(nx.LinkError, match="no form of it takes these arguments") as info:
        nx.compile(lambda x: uniform(x), "float32(uint64[::1])")
    for state in ("curandStateXORWOW_t", "curandStatePhilox4_32_10_t"):
        assert f"): curand_uniform({state} *)" in str(info.value)


@pytest.mark.gpu
@pytest.mark.parametrize("lto", [True, False])
def test_a_kernel_draws_what_cxx_draws(example, lto):
    state_type, init, uniform = (example[x] for x in ("STATE", "curand_init", "curand_uniform"))
    nth = nx.Library.from_source("""#include <curand_kernel.h>
        __device__ float nth(int sequence, int n) {
            curandState_t state;
            curand_init(7, sequence, n, &state);
            return curand_uniform(&state);
        }""").declare("nth", "float32(int32, int32)")

    @nx.jit(lto=lto)
    def from_python(out):
        state = cuda.local.array(1, state_type)
        init(7, cuda.grid(1), 0, state)
        for n in range(out.shape[1]):
            out[cuda.grid(1), n] = uniform(state)

    @nx.jit
    def from_cxx(out):
        out[cuda.blockIdx.x, cuda.threadIdx.x] = nth(cuda.blockIdx.x, cuda.threadIdx.x)

    ours, theirs = np.zeros((2, 32, 8), np.float32)
    from_python[1, 32](ours)
    from_cxx[32, 8](theirs)
    assert len(np.unique(ours)) == ours.size
    np.testing.assert_array_equal(ours, theirs)
