"""Constants, Python floats, float8 and nested records in an export."""

import enum
import json
import sys

import numpy as np
import tools
from cuda.pathfinder import find_nvidia_header_directory
from exports import contents, manifest, pieces
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype

import numba_ext as nx

Mode = enum.Enum("Mode", {"FAST": 2})


def fill(x, count: nx.Constant, extras: nx.Constant, last):
    x[0] = count
    x[1] = last


def require_valid_c(folder):
    headers = f"-I{find_nvidia_header_directory('cudart')}"
    tools.run("cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", headers, folder / "kernels.c")


def test_a_constant_is_in_the_code_and_the_json_but_is_no_parameter(tmp_path):
    text = "*/ #error ??/\n\\"
    extras = True, -0.0, np.float32("inf"), text, types.bfloat16, Mode.FAST
    kernels = {"fill": (fill, (types.int32[::1], 123_457, extras, types.int32))}
    nx.export(kernels, tmp_path / "first", arch="sm_80")
    nx.export(kernels, tmp_path / "second", arch="sm_80")
    folder = tmp_path / "first"
    assert contents(folder) == contents(tmp_path / "second")
    require_valid_c(folder)
    header = (folder / "kernels.h").read_text()
    assert "kernels_int32_1d x,\n    int32_t last);" in header
    assert "count: Constant(123457)" in header
    assert b"123457" in pieces(folder)["ptx", "sm_80"]

    json.loads((folder / "kernels.json").read_text(), parse_constant=int)  # It has no bare NaN.
    (kernel,) = manifest(folder)["kernels"]
    _, count, more, last = kernel["parameters"]
    assert count == dict(name="count", kind="constant", type="int", value=123_457, fields=[])  # noqa: C408
    assert [tuple(each.values()) for each in more["value"]] == [
        *(("bool", True), ("float", -0.0), ("float32", "inf"), ("str", text)),
        *(("dtype", "bfloat16"), ("int", 2, "Mode.FAST")),
    ]
    assert (last["fields"][0]["offset"], kernel["parameter_bytes"]) == (56, 60)


def test_float8_and_a_python_float(tmp_path):
    kernel = nx.jit(fill, keep_float32=True)
    nx.export({"fill": (kernel, "void(float8_e4m3fn[::1], 1, (), float)")}, tmp_path, arch="sm_89")
    require_valid_c(tmp_path)
    header = (tmp_path / "kernels.h").read_text()
    assert "kernels_float8_e4m3fn_1d x,\n    double last);" in header
    assert "uint8_t bits;\n} kernels_float8_e4m3fn;" in header
    x, *_, last = manifest(tmp_path)["kernels"][0]["parameters"]
    assert (x["dtype"], x["itemsize"], last["dtype"]) == ("float8_e4m3fn", 1, "float64")


def test_an_array_of_records_that_hold_records(tmp_path):
    def count(x):
        x[0].count = 1

    point = np.dtype([("x", "f4"), ("y", "f8")], align=True)
    item = np.dtype([("first", point), ("rest", point, 2), ("count", "i4")], align=True)
    nx.export({"count": (count, (from_dtype(item)[::1],))}, tmp_path, arch="sm_80")
    require_valid_c(tmp_path)
    (x,) = manifest(tmp_path)["kernels"][0]["parameters"]
    assert (x["itemsize"], x["alignment"]) == (item.itemsize, item.alignment)
    assert np.dtype(x["dtype"]["formats"][0]) == point


def test_the_command_takes_values_in_its_signatures(tmp_path):
    source = "import numba_ext as nx\nWIDE = 4096\ndef fill(x, n: 'nx.Constant'): x[0] = n\n"
    (tmp_path / "project.py").write_text(source)
    signatures = (f"--signature=void(int32[::1], {n})" for n in ("WIDE", 8))
    command = "export", "wide=project.py:fill", "narrow=project.py:fill", *signatures
    tools.run(sys.executable, "-m", "numba_ext", *command, "--arch=sm_80", "-o.", cwd=tmp_path)
    assert [x["parameters"][1]["value"] for x in manifest(tmp_path)["kernels"]] == [4096, 8]
