import pickle
import pkgutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tools
from numba import cuda

import numba_ext as nx

SOURCE = 'extern "C" __device__ float triple(float x) { return FACTOR * x; }'
SIGNATURE = "void(float32[::1])"
STORED = Path(__file__).with_name("stored")


def test_a_kernel_carries_its_linked_code_to_another_process(tmp_path):
    path = tmp_path / "other.cu"
    path.write_text('extern "C" __device__ float other(float x) { return 5 * x; }')
    triple = nx.Library.from_source(SOURCE, defines={"FACTOR": 3}).declare("triple", "f4(f4)")

    @nx.jit(link=path, fma=False)
    def kernel(x):
        x[0] = triple(x[0])

    stored = pickle.dumps(kernel)
    assert path.read_bytes() in stored
    path.unlink()
    code = f"""
        import pickle
        import numba_ext as nx
        print(nx.compile(pickle.loads({stored!r}), {SIGNATURE!r}).ptx)
    """
    assert "mul.rn.f32" in tools.python(code)


SPAWNING = """
    import multiprocessing, pathlib, pickle, tempfile
    import numpy as np
    from numba import cuda
    import numba_ext as nx

    def work(kernel):
        x = np.ones(1, np.float32)
        if LAUNCHES:
            kernel[1, 1](x)
            return x[0] == 105
        ptx = nx.compile(kernel, "void(float32[::1])").ptx
        return all(factor in ptx for factor in ("0f40400000", "0f40A00000", "0f40E00000"))

    if __name__ == "__main__":
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "code.cu")
            path.with_name("five.h").write_text("#define FIVE 5")
            path.write_text(
                '#include "five.h"\\n'
                'extern "C" __device__ int declared(float *y, float x) { *y = FIVE*x; return 0; }'
            )
            declared = cuda.declare_device("declared", "float32(float32)", link=str(path))
            text = cuda.CUSource('extern "C" __device__ float seven(float x) { return 7 * x; }')
            seven = cuda.declare_device("seven", "float32(float32)", link=text, abi="c")
            library = nx.Library.from_source("__device__ float f(float x) { return 3 * x; }")
            three = library.declare("f")
            helper = cuda.jit(lambda x: declared(seven(x)), device=True)

            @nx.jit(cache=True)
            def kernel(x):
                x[0] = three(helper(x[0]))

            sent = pickle.loads(pickle.dumps(kernel))
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            print(all(pool.map(work, [sent] * 4, chunksize=1)))
"""


@pytest.mark.parametrize("launches", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_spawned_workers_get_every_kind_of_declaration(launches):
    assert tools.python(f"    LAUNCHES = {launches}{SPAWNING}").endswith("True\n")


def test_a_kernel_that_arrives_twice_is_one_kernel():
    def sent(kernel):
        return pickle.loads(pickle.dumps(kernel))

    factor = 1
    kernel = nx.jit(lambda x: x.fill(factor))
    first = sent(kernel)
    assert sent(kernel) is first
    assert sent(nx.jit(kernel.py_func)) is not first
    factor = 2
    assert sent(kernel) is not first


def test_a_recursive_device_function():
    @nx.jit("int64(int64)", device=True)
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    def kernel(x):
        x[0] = factorial(x[0])

    arrived = pickle.loads(pickle.dumps(nx.jit(kernel)))
    assert "factorial" in nx.compile(arrived, "void(int64[::1])", cache=True).ptx


def test_what_format_1_stored_still_opens():
    """Never regenerate this file: it stands for users' own."""
    with (STORED / "format_1.pickle").open("rb") as file:
        configured, over_tasks, declared, ptx = pickle.load(file)
    assert (configured.griddim, configured.blockdim) == ((2, 1, 1), (4, 1, 1))
    assert over_tasks.tasks == 8
    assert configured.dispatcher.specialized
    assert "0f40400000" in nx.compile(configured.dispatcher, SIGNATURE).ptx
    assert "neg.f32" in nx.compile(lambda x: ptx(declared(x)), "float32(float32)").ptx


def test_what_format_2_stored_still_opens():
    """Never regenerate this file either. The header that it includes exists nowhere else."""
    with (STORED / "format_2.pickle").open("rb") as file:
        inferred = pickle.load(file)
    assert "0f40E00000" in nx.compile(lambda x: inferred(x), "float32(float32)").ptx


def test_what_format_3_stored_still_opens():
    """Nor this one. The source of its numba-cuda declaration exists nowhere else."""
    with (STORED / "format_3.pickle").open("rb") as file:
        kernel = pickle.load(file)
    assert "0f40400000" in nx.compile(kernel, SIGNATURE).ptx
    # It is held there since a closure would be bytecode, which suits one version of Python.
    (declared,) = kernel.extensions
    assert "0f41100000" in nx.compile(lambda x: declared(x), "float32(float32)").ptx


def test_public_names_stored_under_private_modules_still_open():
    """Nor this one, in which `warp.sum` is `warp._collectives.sum`."""
    names, parameters = pickle.loads((STORED / "public_names.pickle").read_bytes())
    assert "numba_ext.warp.sum" in names
    assert names == {name: pkgutil.resolve_name(name) for name in names}
    assert [(x.name, x.fields[-1].offset) for x in parameters] == [("a", 0), ("x", 56)]


def test_a_stored_kernel_that_imported_intrinsics_by_name_still_opens():
    """Nor these. They hold bytecode, so there is one for each version of Python."""
    path = STORED / "imported_names_py{}{}.pickle".format(*sys.version_info)
    if not path.exists():
        pytest.skip("no release stored a sample with this version of Python")
    ptx = nx.compile(pickle.loads(path.read_bytes()), SIGNATURE).ptx
    assert all(word in ptx for word in ("shfl.sync.bfly", "vote.sync.ballot", "cluster_ctarank"))


def test_new_pickles_use_public_names():
    names, _ = pickle.loads((STORED / "public_names.pickle").read_bytes())
    for name, value in names.items():
        assert pickle.dumps(pkgutil.resolve_name(name), 0).split()[:2] == [
            f"c{name.rpartition('.')[0]}".encode(),
            value.__name__.encode(),
        ]


@pytest.mark.gpu
def test_a_configured_launch_round_trips():
    @nx.jit
    def fill(x):
        x[cuda.grid(1)] = 1

    x = np.zeros(8)
    pickle.loads(pickle.dumps(fill[2, 3]))(x)
    assert x.sum() == 6
    with pytest.raises(pickle.PicklingError, match="stream of this process"):
        pickle.dumps(fill[2, 3, cuda.stream()])
