"""A hit in a new process compiles nothing, and behaves as the build that it came from."""

import shutil
import textwrap
from pathlib import Path

import pytest
import tools

import numba_ext

pytestmark = pytest.mark.usefixtures("empty_cache")

PREAMBLE = """
        import hashlib, io, sys, warnings
        import numpy as np
        from numba import cuda
        from numba.cuda.descriptor import cuda_target
        import numba_ext as nx
        from numba_ext import warp

        warnings.simplefilter("ignore")

        def report(*kernels):
            hits = [len(each.stats.cache_hits) for each in kernels]
            contexts = cuda_target.typing_context, cuda_target.target_context
            maps = open("/proc/self/maps").read()
            compilers = [x for x in ("nvrtc", "nvvm", "nvJitLink") if f"lib{x}.so" in maps]
            print("STATE", hits, any(each._registries for each in contexts), compilers)
"""


def cold_then_warm(script, kernels=1):
    """What the script prints, which must be the same both times."""
    runs = [tools.python(PREAMBLE + script).partition("STATE ") for _ in range(2)]
    (cold, _, cold_state), (warm, _, warm_state) = runs
    assert cold_state.startswith(f"{[0] * kernels} True"), cold + cold_state
    assert warm_state.startswith(f"{[1] * kernels} False []\n"), warm + warm_state
    assert warm == cold
    assert cold_state.partition("\n")[2] == warm_state.partition("\n")[2]
    return warm + warm_state.partition("\n")[2]


def test_everything_that_was_built_is_restored():
    output = cold_then_warm("""
        library = nx.Library.from_source("__device__ float triple(float x) { return 3 * x; }")
        triple = library.declare("triple")
        halve = nx.jit(lambda x: x / 2, device=True)

        @nx.jit("void(float32[::1], float16, CPointer(int32))", cache=True)
        def kernel(x, h, p):
            x[0] = warp.sum(triple(x[0])) + halve(h * h)

        (built,) = kernel.overloads.values()
        kernel.inspect_types()
        print(*kernel.inspect_llvm().values(), kernel.signatures, built.entry_name)
        report(kernel)
        print(*built.inspect_asm((9, 0)).split()[:300])
        compiled = nx.compile(kernel, built.signature, built.request.arch)
        print(compiled.name, compiled.parameters, compiled.ptx)
        print(hashlib.sha256(compiled.cubin + compiled.ltoir).hexdigest())
    """)
    assert "x[0] = warp.sum(triple(x[0])) + halve(h * h)" in output
    assert "define void" in output
    assert "0f40400000" in output


def test_the_packages_files_are_read_once_after_each_change(tmp_path):
    copy = shutil.copytree(Path(numba_ext.__file__).parent, tmp_path / "site/numba_ext")
    script = """
        import sys
        import numba_ext as nx

        opened = []
        sys.addaudithook(lambda event, details: event == "open" and opened.append(str(details[0])))
        is_hit = nx.compile(lambda x: None, "void(int32)", cache=True)._build.from_cache
        is_read = any(path.endswith("mathdx/glue/fft.cu") for path in opened)
        print("hit" if is_hit else "miss", "read" if is_read else "unread", end="")
    """

    def twice():
        return [tools.python(script, PYTHONPATH=str(copy.parent)) for _ in range(2)]

    assert twice() == ["miss read", "hit unread"]
    (copy / "block.py").touch()
    assert twice() == ["hit read", "hit unread"]
    (copy / "unreadable.py").symlink_to("nowhere")
    assert twice() == ["miss read", "hit read"]


def test_every_kind_of_parameter_is_laid_out_on_a_hit():
    output = cold_then_warm(
        """
        from numba import from_dtype
        from numba.cuda import types

        record = from_dtype(np.dtype([("x", "f4")]))
        others = types.bfloat16, types.voidptr, record, types.none, types.NPDatetime("s")
        kernel = nx.jit([(types.Tuple(others), types.bfloat16[:])], cache=True)(lambda a, b: None)
        print(*(built.parameters for built in kernel.overloads.values()))
        report(kernel)
        """
    )
    assert "name='b.strides[0]', dtype=dtype('int64'), offset=88" in output


def test_a_device_function_keeps_the_error_of_a_form_that_it_lacks():
    script = """
        import numba_ext as nx
        from numba import cuda

        missing = cuda.declare_device("missing", "int32(int32)", abi="c")

        def kernel(x):
            x[0] = missing(x[0])

        def function(x):
            return missing(x) + 1

        compiled = nx.compile(function, "int32(int32)", cache=True)
        print(compiled._build.from_cache, compiled.name, len(compiled.ltoir) > 100)
        for form in ("ptx", "cubin"):
            try:
                print(len(getattr(compiled, form)))
            except nx.LinkError as error:
                print(error)
        try:
            nx.compile(kernel, "void(int32[::1])", cache=True)
        except nx.LinkError as error:
            print("refused", "missing" in str(error))
    """
    cold, warm = tools.python(script), tools.python(script)
    assert cold.startswith("False function True\n")
    assert cold.endswith("refused True\n")
    assert warm == cold.replace("False", "True", 1)


@pytest.mark.gpu
def test_linked_code_float16_and_every_way_to_launch():
    output = cold_then_warm("""
        triple = nx.Library.from_source(
            'extern "C" __device__ float triple(float x) { return 3 * x; }'
        ).declare("triple", "float32(float32)")

        @nx.jit(cache=True)
        def kernel(x, h):
            i = cuda.grid(1)
            x[i] = triple(x[i]) + cuda.fp16.hexp2(h * h)

        x = cuda.to_device(np.ones(64, np.float32))
        for launch in (kernel[2, 32], kernel[1, 64], kernel.forall(64, 32)):
            launch(x, np.float16(2))
        print(set(x.copy_to_host().tolist()))
        report(kernel)
        print(kernel.get_regs_per_thread())
        for method in (kernel.inspect_sass, kernel.inspect_lto_ptx, kernel.inspect_asm):
            (text,) = method().values()
            print(len(text) > 500, hashlib.sha256(text.encode()).hexdigest())
    """)
    assert output.startswith("{235.0}\n")
    assert output.count("\nTrue ") == 3


@pytest.mark.gpu
def test_a_cooperative_launch():
    output = cold_then_warm("""
        @nx.jit(cache=True)
        def reverse(x):
            i = cuda.grid(1)
            value = x[x.size - 1 - i]
            cuda.cg.this_grid().sync()
            x[i] = value

        x = np.arange(4096)
        reverse[32, 128](x)
        print((x == np.arange(4096)[::-1]).all())
        try:
            reverse[2**20, 128](x)
        except nx.LaunchError as error:
            print(error)
        report(reverse)
    """)
    assert output.startswith("True\n")
    assert "blocks in a cooperative launch" in output


@pytest.mark.gpu
def test_exceptions_from_a_debug_kernel():
    script = """
        class TooLarge(ValueError):
            pass

        @nx.jit(cache=True, debug=True)
        def check(n):
            if n == 1:
                raise TooLarge("one", 2.5)
            assert n != 2
            print(6 // (n - 3))

        for n in (1, 2, 3):
            try:
                check[1, 1](n)
            except Exception as error:
                print(type(error) is TooLarge, repr(error))
        report(check)
    """
    # Its path is part of a debug kernel, so that must be the same both times.
    source = textwrap.dedent(script)
    output = cold_then_warm(f"        exec(compile({source!r}, '/checks.py', 'exec'))")
    first, second, third = output.splitlines()
    assert first.startswith("True TooLarge(\"In function 'check', file")
    assert first.endswith('tid=[0, 0, 0] ctaid=[0, 0, 0]: one", 2.5)')
    assert second.startswith("False AssertionError")
    assert third.startswith("False ZeroDivisionError")


@pytest.mark.gpu
def test_module_callbacks():
    output = cold_then_warm("""
        from cuda.bindings import driver

        def setup(module):
            _, address, _ = driver.cuLibraryGetGlobal(module.handle, b"secret")
            value = np.array([42], np.int32)
            driver.cuMemcpyHtoD(address, value.ctypes.data, 4)
            print("setup")

        source = cuda.CUSource(
            '__device__ int secret; extern "C" __device__ int get() { return secret; }',
            setup_callback=setup,
            teardown_callback=lambda module: print("teardown"),
        )
        get = cuda.declare_device("get", "int32()", link=source, abi="c")

        @nx.jit(cache=True)
        def kernel(x):
            x[0] = get()

        x = np.zeros(1, np.int32)
        kernel[1, 1](x)
        print(x[0])
        report(kernel)
        cuda.current_context().reset()
    """)
    assert output.split() == ["setup", "42", "teardown"]


@pytest.mark.gpu
def test_a_read_only_array_for_a_signature_needs_no_compiling_either():
    output = cold_then_warm("""
        @nx.jit("void(float64[::1], float64[::1])", cache=True)
        def copy(x, out):
            out[0] = x[0]

        x, out = np.ones(1), np.zeros(1)
        x.flags.writeable = False
        copy[1, 1](x, out)
        print(out)
        report(copy)
    """)
    assert output == "[1.]\n"
