"""The debug information in real cubins."""

import functools
import inspect
import re
import runpy
import struct
import sys

import debugged_kernels as kernels
import device_code
import dwarf
import exports
import numpy as np
import pytest
import tools
from numba import cuda, from_dtype
from numba.cuda import types
from numba.cuda.extending import intrinsic

import numba_ext as nx
from numba_ext.debug import DwarfAddressClass

FLOATS = "void(float32[::1])"
SIGNATURES = {
    "spaces": "void(float32[::1], float64[:, ::1], int32[::1], int64, boolean, float64[::1])",
    "values": (from_dtype(kernels.POINT)[::1], types.float16[::1], types.float64[:, ::1]),
    "frames": "void(int64, int64[::1])",
}
SPACES_IN_CPP = """
__constant__ int TABLE[4] = {10, 20, 30, 40};
extern "C" __global__ void spaces(float *a) {
    __shared__ float tile[2][32];
    short scratch[3];
    scratch[threadIdx.x] = TABLE[threadIdx.x];
    float *either = threadIdx.x % 2 ? tile[1] : a;
    a[0] = either[0] + scratch[0];
}"""


@functools.cache
def cubin(name):
    return nx.compile(getattr(kernels, name), SIGNATURES[name]).cubin


def variable(kernel, name):
    return next(x for x in dwarf.variables(cubin(kernel), kernel) if dwarf.name(x) == name)


def own_lines(code, function):
    """Counted from the `def`."""
    path, start = function.__code__.co_filename, function.__code__.co_firstlineno
    end = start + len(inspect.getsourcelines(function)[0])
    return [n - start for file, n in dwarf.lines(code) if file == path and start <= n < end]


def test_address_classes_are_those_of_nvcc(tmp_path):
    flags = "-G", "-cubin", "-arch=sm_90", "-rdc=false"
    theirs = tools.nvcc(SPACES_IN_CPP, tmp_path / "spaces.cubin", *flags).read_bytes()

    def classes(code, *tags):
        found = dwarf.entries(code, *tags)
        return [(dwarf.name(die), dwarf.attribute(die, "address_class")) for die in found]

    ours, nvccs = (dict(classes(x, *dwarf.VARIABLES)) for x in (cubin("spaces"), theirs))
    for name, space in {"tile": 3, "TABLE": 4, "scratch": 5}.items():
        assert ours[f"{name}$storage"] == nvccs[name] == DwarfAddressClass.from_nvvm(space)
    for code in (cubin("spaces"), cubin("values"), theirs):
        pointers = {value for _, value in classes(code, "DW_TAG_pointer_type")}
        assert pointers == {DwarfAddressClass.from_nvvm(0)} == {12}


@pytest.mark.parametrize("is_kernel_debugged", [True, False])
def test_two_tables_in_one_function(is_kernel_debugged):
    first, second = np.arange(5), np.arange(7)

    @nx.jit(device=True, debug=True)
    def look_up(i):
        return first[i] + second[i]

    def kernel(a):
        a[0] = look_up(a[0])

    compiled = nx.compile(kernel, "void(int64[::1])", debug=is_kernel_debugged)
    names = set(map(dwarf.name, dwarf.entries(compiled.cubin, *dwarf.VARIABLES)))
    assert not is_kernel_debugged or {"first$storage", "second$storage"} <= names
    # Later NVVMs repair a dotted symbol, and would hide the fault.
    symbols = set(re.findall(r"^\.b64 (_cudapy_cmem\S*)", compiled.ptx, re.MULTILINE))
    assert symbols == {"_cudapy_cmem", "_cudapy_cmem$1"}


def test_the_enumeration():
    assert [each.value for each in DwarfAddressClass] == list(range(1, 13))
    assert DwarfAddressClass.from_nvvm(1) == DwarfAddressClass.GLOBAL == 5
    with pytest.raises(ValueError, match="got 2"):
        DwarfAddressClass.from_nvvm(2)


@pytest.mark.parametrize("name", SIGNATURES)
def test_each_variable_has_one_entry_and_one_place_in_memory(name):
    code, found = getattr(kernels, name).py_func.__code__, dwarf.variables(cubin(name), name)
    assert sorted(map(dwarf.name, found)) == sorted(code.co_varnames)
    parameters = [dwarf.name(x) for x in found if x.tag == "DW_TAG_formal_parameter"]
    assert parameters == list(code.co_varnames[: code.co_argcount])
    # A list of locations would be an offset into another section.
    places = [tuple(dwarf.attribute(x, "location")) for x in found]
    assert len(set(places)) == len(found)
    assert {dwarf.attribute(x, "address_class") for x in found} == {DwarfAddressClass.LOCAL}


def test_members_are_where_the_program_keeps_them():
    assert dwarf.offsets(dwarf.type_of(variable("values", "mixed"))) == {"f0": 0, "f1": 8, "f2": 16}
    record = dwarf.type_of(dwarf.type_of(variable("values", "point")))
    assert dwarf.offsets(record) == {x: y[1] for x, y in kernels.POINT.fields.items()}
    changing = dwarf.type_of(variable("values", "changing"))
    assert dwarf.offsets(changing) == {"as_int8": 0, "as_complex128": 8, "held": 24}
    matrix = dwarf.type_of(variable("spaces", "matrix"))
    assert dwarf.offsets(matrix) == {"space": 8, "data": 32, "shape": 40, "strides": 56}


@pytest.mark.parametrize(
    ("name", "expected"), [("half", "float16"), ("small", "int8"), ("total", "float64")]
)
def test_a_number_is_a_plain_number(name, expected):
    found = dwarf.type_of(variable("values", name))
    assert (found.tag, dwarf.name(found)) == ("DW_TAG_base_type", expected)
    assert dwarf.attribute(found, "byte_size") == np.dtype(expected).itemsize


def test_functions_have_pythons_names_and_our_own_are_not_described():
    functions = dwarf.entries(cubin("frames"), "DW_TAG_subprogram")
    names = sorted(map(dwarf.name, functions))
    assert names == ["frames", "inner", "outer"]
    symbols = [dwarf.attribute(x, "MIPS_linkage_name") for x in functions]
    assert sorted(tools.run("c++filt", *symbols).split()) == names


def test_each_frame_description_points_at_a_cie():
    section = dwarf.read(cubin("frames")).debug_frame_sec
    data, start, cies, pointers = section.stream.getvalue(), 0, set(), []
    while start < len(data):
        length, cie = struct.unpack_from("<Qq", data, start + 4)
        cies |= {start} if cie == -1 else set()
        pointers += [cie] * (cie != -1)
        start += 12 + length
    assert b"__cuda_sm20_div_s64" in cubin("frames")
    assert len(pointers) > 3
    assert set(pointers) <= cies


def test_lines_come_in_the_order_of_the_source():
    lines = own_lines(cubin("values"), kernels.values.py_func)
    assert lines == list(range(1, len(inspect.getsourcelines(kernels.values.py_func)[0])))


def test_each_copy_of_a_line_has_a_scope_to_break_in():
    def copies(a):
        while a[0] < 3:
            a[0] += 1
        if a[1]:
            a[0] = 1
        else:
            a[1] = 2
        return

    code = nx.compile(copies, FLOATS, debug=True).cubin
    lines = own_lines(code, copies)
    assert lines.count(1) == 2
    assert len(dwarf.entries(code, "DW_TAG_lexical_block")) == len(lines) - len(set(lines))


def test_the_line_where_branches_join_is_no_copy():
    def joining(a):
        if a[1]:
            a[0] = 1
        else:
            a[1] = 2
        a[2] = a[0] + a[1] * a[3]
        a[3] = a[2] + a[1] * a[0]

    code = nx.compile(joining, FLOATS, debug=True).cubin
    assert own_lines(code, joining) == [0, 1, 2, 4, 5, 6]
    assert dwarf.entries(code, "DW_TAG_lexical_block") == []


def test_an_endless_loop_has_its_line():
    def endless(a):
        a[0] = 1
        while True:
            a[1] += 1
            if a[1] < 5:
                continue
            return

    assert 2 in own_lines(nx.compile(endless, FLOATS, debug=True).cubin, endless)


def test_inlined_code_keeps_its_file_and_its_names(tmp_path):
    path = tmp_path / "helpers.py"
    path.write_text("def helper(v):\n    t = v + 1\n    return t if t > 2 and v < 7 else v\n")
    helper = nx.jit(runpy.run_path(path)["helper"], device=True, inline="always")

    def inlining(a):
        t = a[0]
        a[1] = helper(t) + max(t, a[2])

    code = nx.compile(inlining, FLOATS, debug=True).cubin
    assert sorted(map(dwarf.name, dwarf.variables(code, "inlining"))) == ["a", "helper$t", "t", "v"]
    assert {file for file, _ in dwarf.lines(code)} == {__file__, str(path)}
    assert {(str(path), 2), (str(path), 3)} <= set(dwarf.lines(code))


def test_a_nested_function_costs_no_variable_and_no_line():
    def nesting(a, unread):
        def double(v2):
            len_v2_sq = v2 * 2
            len_v2_sq = len_v2_sq + 1
            return len_v2_sq

        t = 111
        a[0] = double(t)
        t = 222

    compiled = nx.compile(nesting, "void(float32[::1], int64)", debug=True)
    names = sorted(map(dwarf.name, dwarf.variables(compiled.cubin, "nesting")))
    assert names == ["a", "len_v2_sq", "t", "unread", "v2"]
    assert re.search(r", 222;", compiled.ptx)


def test_an_intrinsic_still_gets_a_literal_as_a_constant():
    @intrinsic
    def doubled(_, number):
        return types.int64(types.int64), lambda *args: args[-1][0].type(2 * args[-1][0].constant)

    def constant(a):
        n = 4321
        a[0] = doubled(n)

    assert "8642" in nx.compile(constant, "void(int64[::1])", debug=True).ptx


@pytest.mark.parametrize(("bounds", "most"), [(None, 64), (1024, 64), ((512, 4), 32)])
def test_registers_allow_the_blocks_that_other_builds_do(bounds, most):
    @nx.jit(device=True, debug=True)
    def dot(a, i, j):
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * a[k, j]
        return total

    def product(a):
        a[cuda.grid(2)] = dot(a, *cuda.grid(2))

    code = nx.compile(product, "void(float64[:, :])", debug=True, launch_bounds=bounds).cubin
    assert max(dwarf.registers(code)) <= most


def test_a_debug_functions_lto_ir_links():
    def twice(x):
        return 2 * x

    library = nx.Library.from_bytes(nx.compile(twice, "float32(float32)", debug=True).ltoir)
    assert nx.compile(device_code.calling(library, "twice"), device_code.SIGNATURE).cubin


@pytest.mark.parametrize("option", ["debug", "lineinfo", "export"])
@pytest.mark.parametrize(
    "name", ["josé/größe.py", "日本/語.py", "é/🙂x.py", "é/237.py", 'a "b"/c d.py', "a\\b/c.py"]
)
def test_any_path_is_recorded_as_it_is(name, option, tmp_path):
    path = tmp_path / name
    path.parent.mkdir()
    path.write_text("def größe(a):\n    a[0] = 1\n")
    function = runpy.run_path(path)["größe"]
    if option == "export":
        nx.export(
            {"kernel": nx.jit(FLOATS, lineinfo=True)(function)}, tmp_path / "out", arch="sm_90"
        )
        code = exports.pieces(tmp_path / "out")["cubin", "sm_90"]
    else:
        code = nx.compile(function, FLOATS, **{option: True}).cubin
    assert (str(path), 2) in [(file.replace("//", "/"), n) for file, n in dwarf.lines(code)]


def test_variables_of_unusual_types():
    def unusual(a, records, times, scalar, *rest):
        text, function, dtype, empty = "hi", abs, np.float32, ()
        part, span, vector = slice(1, 2), range(3), cuda.float32x2(1, 2)
        record, time, flat = records[0], times[0], a.flat
        for index, item in enumerate(a[part]):
            a[index] = function(dtype(item)) + vector.x + scalar[()] + rest[0] + flat[0]
        print(len(text), len(empty) + len(span), time == time, record.grid[0, 0])

    fields = {"names": ['a "b"', "grid"], "formats": ["S3", ("f4", (2, 2))], "titles": ["T", None]}
    arrays = types.float32, from_dtype(np.dtype(fields, align=True)), types.NPDatetime("s")
    rest = types.Array(types.float32, 0, "C"), types.UniTuple(types.int32, 2)
    code = nx.compile(unusual, (*(x[::1] for x in arrays), *rest), debug=True).cubin
    names = sorted(map(dwarf.name, dwarf.variables(code, "unusual")))
    assert names == sorted(unusual.__code__.co_varnames)


def test_recursion_and_a_lambda():
    @nx.jit("int64(int64)", device=True, debug=True)
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    code = nx.compile(lambda n: print(factorial(n)), "void(int64)", debug=True).cubin
    assert sorted(map(dwarf.name, dwarf.entries(code, "DW_TAG_subprogram"))) == [
        "<lambda>",
        "factorial",
    ]


@pytest.mark.parametrize("options", [{}, {"lto": True}])
@pytest.mark.parametrize("form", ["source", "ltoir", "lto_fatbin", "debug_cubin"])
def test_linked_code_leaves_the_kernel_described(form, options):
    kernel = device_code.calling(nx.Library.from_file(device_code.built(form)))
    code = nx.compile(kernel, device_code.SIGNATURE, debug=True, **options).cubin
    assert [*map(dwarf.name, dwarf.variables(code, "row_sums"))] == ["x", "out", "total"]
    if "lto" not in form:
        assert [*map(dwarf.name, dwarf.variables(code, "triple"))] == ["x"]
    assert not dwarf.entries(code, "DW_TAG_inlined_subroutine")


def test_other_builds_get_nothing():
    def plain(a):
        total = 0
        for item in a:
            total += item
        a[0] = max(total, a[1]) ** 3

    def ptx(**options):
        compiled = nx.compile(plain, FLOATS, **options)
        return re.sub(r"_ZN\w+", "", compiled.ptx)

    before = ptx(), ptx(lineinfo=True)
    assert "isspacep" in ptx(debug=True)
    assert (ptx(), ptx(lineinfo=True)) == before
    assert not re.search(r"isspacep|\.local|\.debug_info", "".join(before))
    modules, _ = cuda.compile_all(
        plain, FLOATS, cc=(9, 0), debug=True, opt=False, output="ptx", device=False, abi="numba"
    )
    assert "isspacep" not in "".join(modules)


UNEDITED = """
import sys
sys.path.insert(0, {support!r})
import dwarf, numba_ext as nx
from numba import cuda

@cuda.jit(device=True, debug=False)
def ratio(a):
    return a[0] / a[1]

@cuda.jit(cache=True, opt=True, lineinfo=True, lto=False)
def kernel(a):
    a[0] = ratio(a)

compiled = nx.compile(kernel, "void(float32[::1])", opt=False)
if b".debug_info" in compiled.cubin:
    print(*sorted(map(dwarf.name, dwarf.entries(compiled.cubin, *dwarf.VARIABLES))))
print("raises" if "errcode" in compiled.ptx else "quiet")
if b".debug_info" in compiled.cubin:
    try:
        nx.export({{"kernel": (kernel, "void(float32[::1])")}}, "unwritten")
    except nx.Error as error:
        print("NUMBA_EXT_DEBUG" in str(error))
"""


def test_the_variable_describes_everything_and_has_its_own_cache_entries(tmp_path, empty_cache):
    script = tmp_path / "unedited.py"
    script.write_text(UNEDITED.format(support=str(tools.ROOT / "tests" / "support")))
    for debug, expected in (("0", "quiet"), ("1", "a a\nquiet\nTrue"), ("0", "quiet")):
        settings = {"NUMBA_EXT_INSTALL": "1", "NUMBA_EXT_DEBUG": debug}
        assert tools.run(sys.executable, script, **settings).strip() == expected
