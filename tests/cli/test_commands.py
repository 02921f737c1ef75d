import re
import shutil
import sys

import pytest
import tools
from device_code import built
from exports import manifest

from numba_ext.cli._main import main

COMMAND = [sys.executable, "-m", "numba_ext"]


def test_demo_with_no_gpu():
    output = tools.run(*COMMAND, "demo", CUDA_VISIBLE_DEVICES="")
    assert "There is no GPU here" in output
    assert re.search(r"gelu is inlined: the PTX has [1-9]\d* call.* and 0 with", output)
    assert "5 x shfl.sync.bfly.b32" in output
    assert "in the simulator: matches NumPy" in output


@pytest.mark.gpu
def test_demo_on_a_gpu():
    output = tools.run(*COMMAND, "demo")
    assert ": matches NumPy" in output
    assert re.search(r"numba_ext +[\d.]+ us +\(native path\)\s+numba-cuda +[\d.]+ us", output)
    assert re.search(r"blur .*\s+numba_ext +[\d.]+ us +\(the same result\)\s+numba-cuda", output)


def test_info():
    output = tools.run(*COMMAND, "info")
    for line in (
        r"numba-cuda +0\.30",
        r"NVRTC +1\d\.\d+, /",
        "architectures .*sm_90",
        "path +native",
    ):
        assert re.search(line, output)
    assert "Python: NUMBA_EXT_NATIVE=0" in tools.run(*COMMAND, "info", NUMBA_EXT_NATIVE="0")


@pytest.mark.gpu
def test_info_lists_the_gpu():
    assert re.search(r"GPU 0 +NVIDIA .*; runs \w+ for sm_", tools.run(*COMMAND, "info"))


def test_a_build_with_no_c_compiler_uses_the_python_path(tmp_path):
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(tools.ROOT / "numba_ext", tmp_path / "numba_ext", ignore=ignored)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(tools.ROOT / name, tmp_path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    tools.run(sys.executable, "-c", build, cwd=tmp_path, CC="no-such-compiler")
    (wheel,) = (tmp_path / "dist").iterdir()
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    assert (tmp_path / "site" / "numba_ext.pth").exists()
    assert (tmp_path / "site" / "numba_ext" / "py.typed").exists()
    output = tools.run(*COMMAND, "info", PYTHONPATH=str(tmp_path / "site"))
    assert "Python: the native packer was not built" in output


def test_export_pairs_signatures_with_kernels_in_the_order_given(tmp_path):
    (tmp_path / "pair.py").write_text("def first(x): pass\ndef second(x): pass\n")
    signatures = "--signature=void(int8)", "--signature=void(float64)"
    words = "--arch", "compute_80", "pair.py:first", "-o.", "pair.py:second"
    tools.run(*COMMAND, "export", *signatures, *words, cwd=tmp_path)
    found = {x["name"]: x["parameters"][0]["dtype"] for x in manifest(tmp_path)["kernels"]}
    assert found == {"first": "int8", "second": "float64"}


INSPECTED = """
extern "C" __device__ int elsewhere(int);
extern "C" __device__ double half_of(double x) { return x / 2 + elsewhere(1); }
extern "C" __global__ void entry() {}
namespace ns { __device__ int counter; __device__ float twice(float x) { return 2 * x; } }
"""


@pytest.mark.parametrize(
    ("form", "kind", "architectures", "prototype"),
    [
        ("source", "c++", "any", "(float64) -> float64"),
        ("ltoir", "ltoir", "sm_75 (ltoir)", "(float64) -> float64"),
        ("mixed_fatbin", "fatbin", "sm_75 (ltoir, ptx)", "(float64) -> float64"),
        (
            "object",
            "object",
            "sm_80 (cubin), sm_90 (cubin), sm_120 (cubin)",
            "(64 bits) -> 64 bits",
        ),
        ("archive", "archive", "sm_90 (cubin, ptx)", "(64 bits) -> 64 bits"),
        ("ptx", "ptx", "sm_75 (ptx)", "(64 bits) -> 64 bits"),
    ],
)
def test_inspect(form, kind, architectures, prototype, capfd):
    assert main(["inspect", str(built(form, INSPECTED))]) == 0
    out, err = capfd.readouterr()
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert not err
    assert f"kind {kind}" in lines
    assert lines[2].startswith(f"architectures {architectures}")
    if form not in ("source", "mixed_fatbin"):
        release = re.search(r"release ([\d.]+),", tools.run(tools.NVCC, "--version"))[1]
        assert lines[3].startswith(f"toolkit CUDA {release}")
    assert [line.partition("(")[0] for line in lines[-5:]] == [
        "function _ZN2ns5twiceEf",
        "function half_of",
        "kernel entry",
        "needs elsewhere",
        "variable _ZN2ns7counterE [ns::counter]",
    ]
    assert f"function half_of{prototype}" in lines
    assert "[ns::twice(float)]" in out


def test_inspect_refuses_a_bad_file(tmp_path, capfd):
    for form in ("cubin", "ltoir"):
        (cut := tmp_path / "cut").write_bytes(built(form).read_bytes()[:1000])
        assert main(["inspect", str(cut)]) == 1
        assert capfd.readouterr().err.startswith(f"numba-ext: {cut} is cut short")
