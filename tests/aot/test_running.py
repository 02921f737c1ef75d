"""An export gives the same bytes as the Python launch: from C++, and from its JSON alone."""

import json
from pathlib import Path

import c_programs
import numpy as np
import pytest
import tools
from cuda import core
from exported_kernels import KERNELS, PARTICLE, Colour, Range
from exports import TABLE, reading
from numba import cuda

import numba_ext as nx

HOST = Path(__file__).with_name("host.cpp")
X = np.arange(1, 65, dtype=np.float32) / np.float32(7)


def test_the_program_builds_with_no_gpu(tmp_path):
    nx.export(KERNELS, tmp_path, arch=["sm_75", "sm_90"])
    c_programs.compile_strictly(tmp_path / "kernels.c")
    assert c_programs.build_program(HOST, tmp_path, *c_programs.NO_DRIVER).exists()
    assert json.loads((tmp_path / "kernels.json").read_text())["ptx"] == ["compute_90"]


@pytest.fixture(scope="module")
def from_python():
    shorts = np.arange(64, dtype=np.int16)
    particles = np.array([(1, 2.5, (3, 4, 5)), (6, 7.5, (8, 9, 10))], PARTICLE)
    on_gpu = cuda.to_device(X)
    integers = (True, -128, 255, -32768, 65535, -2_000_000_000, 4_000_000_000, -(2**62), 2**63)
    reals = (1.5, 2.5, 0.1, 0.1, 1.5 - 2.5j, 3.25 - 4.75j)
    launches = {
        "numbers": ((1, 1), *integers, *reals, Colour.RED, np.timedelta64(7, "s")),
        "arrays": (
            (1, 1),
            *(X[:15].reshape(3, 5).copy(), X[:15].reshape(3, 5, order="F").copy("F")),
            np.lib.stride_tricks.as_strided(shorts[40:], (2, 2, 3), (-64, 16, 4)),
            *(np.array(X[9]), np.array([1, 2.5], np.float16), np.array([False, True]), X[:0]),
        ),
        "nested": (
            (1, 1),
            *((-3, (on_gpu, None, 1 + 2j)), None, Range(-7, 2.5)),
            *(on_gpu.__cuda_array_interface__["data"][0], particles[0], particles),
        ),
        **dict.fromkeys(["collectives", "plain", "fast", "exact"], ((1, 64), on_gpu)),
        "large_shared": ((1, 64, 0, 100_000),),
        "cooperative": ((2, 32, 0, 8),),
    }
    results = {"idle": np.zeros(64)}
    for name, (configuration, *arguments) in launches.items():
        kernel, signature = KERNELS[name]
        kernel.compile(signature)
        kernel.disable_compile()
        kernel[configuration](results.setdefault(name, np.zeros(64)), *arguments)
        assert results[name].any()
    np.testing.assert_array_equal(results["numbers"][:9], np.array(integers, np.float64))
    # Otherwise an option that was lost would not show.
    assert len({results[name].tobytes() for name in ("plain", "fast", "exact")}) == 3
    return {name: result.tobytes().hex() for name, result in results.items()}


@pytest.mark.gpu
@pytest.mark.parametrize("arch", [None, "sm_90a", "sm_80", "compute_75"])
def test_a_cpp_program(arch, from_python, tmp_path):
    nx.export(KERNELS, tmp_path, arch=arch)
    output = tools.run(c_programs.build_program(HOST, tmp_path, "-l:libcuda.so.1"))
    assert dict(line.split() for line in output.splitlines()) == {**from_python, "limits": "kept"}


def fields_for(kernel, *arrays):
    """What a reader in another language would write, from docs/exporting.md."""
    for parameter, array in zip(kernel["parameters"], arrays, strict=True):
        assert (parameter["dtype"], parameter["ndim"]) == (array.dtype.name, array.ndim)
        known = {"zero": 0, "size": array.size, "itemsize": array.itemsize, "data": array.data.ptr}
        for field in parameter["fields"]:
            role = field["role"]
            value = getattr(array, role)[field["axis"]] if "axis" in field else known[role]
            yield np.dtype(field["dtype"]).type(value)


@pytest.mark.gpu
@pytest.mark.parametrize("loader", ["cuda.core", "CuPy"])
def test_loading_by_the_json_alone(loader, from_python, tmp_path):
    import cupy

    nx.export({"λ": KERNELS["collectives"], "idle": KERNELS["idle"]}, tmp_path, arch="sm_90")
    manifest = json.loads((tmp_path / "kernels.json").read_text())
    kernel, fatbin = manifest["kernels"][0], tmp_path / manifest["fatbin"]
    out, x = cupy.zeros(64), cupy.asarray(X)
    fields = tuple(fields_for(kernel, out, x))
    if loader == "CuPy":
        cupy.RawModule(path=str(fatbin)).get_function(kernel["entry"])((1,), (64,), fields)
    else:
        device = core.Device()
        device.set_current()
        function = core.ObjectCode.from_fatbin(fatbin.read_bytes()).get_kernel(kernel["entry"])
        core.launch(device.default_stream, core.LaunchConfig(1, block=64), function, *fields)
    cupy.cuda.Device().synchronize()
    assert out.get().tobytes().hex() == from_python["collectives"]


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ["sm_90", "compute_80"])
def test_tables_that_do_not_fit_together_hold_their_values(arch, tmp_path):
    import cupy

    nx.export({"up": reading(TABLE), "down": reading(-TABLE)}, tmp_path, arch=arch)
    module, x = cupy.RawModule(path=str(tmp_path / "kernels.fatbin")), cupy.zeros(1, np.float32)
    kernels = json.loads((tmp_path / "kernels.json").read_text())["kernels"]
    for kernel, wanted in zip(kernels, (9_999, -9_999), strict=True):
        fields = fields_for({"parameters": kernel["parameters"][1:]}, x)
        module.get_function(kernel["entry"])((1,), (1,), (np.float32(9_999), *fields))
        assert x.item() == wanted


@pytest.mark.gpu
def test_the_cmake_example(tmp_path):
    tools.run("cmake", "-S", tools.ROOT / "examples/cpp_host", "-B", tmp_path, tools.CMAKE_PYTHON)
    tools.run("cmake", "--build", tmp_path)
    assert "matches" in tools.run(tmp_path / "cpp_host")


def test_the_cmake_example_builds_with_no_gpu(tmp_path):
    toolkit = tmp_path / "toolkit.cmake"
    toolkit.write_text(f"""
        add_library(CUDA::cuda_driver INTERFACE IMPORTED)
        target_include_directories(CUDA::cuda_driver INTERFACE "{c_programs.CUDA_INCLUDE}")
        target_link_options(CUDA::cuda_driver INTERFACE {" ".join(c_programs.NO_DRIVER)})
    """)
    source, build = tools.ROOT / "examples/cpp_host", tmp_path / "a build"
    settings = tools.CMAKE_PYTHON, f"-DCMAKE_PROJECT_INCLUDE={toolkit}"
    tools.run("cmake", "-S", source, "-B", build, *settings)
    assert "Built target cpp_host" in tools.run("cmake", "--build", build)
