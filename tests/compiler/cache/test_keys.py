"""What hits, what misses, and what is compiled without the cache. See also test_staleness.py."""

import collections
import functools
import logging
import math
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tools
from gpu_arrays import OnTheGpu
from numba import cuda
from numba.cuda import extending, launchconfig, types

import numba_ext as nx
from numba_ext._toolchain import store
from numba_ext.compiler.cache.fingerprint import Fingerprint, snapshot_of
from numba_ext.compiler.cache.records import DeviceCode

pytestmark = pytest.mark.usefixtures("empty_cache")
SIGNATURE = "void(float32[::1])"
SOURCE = 'extern "C" __device__ float scale(float x) { return x * FACTOR; }'
THREE, FIVE = "0f40400000", "0f40A00000"


def build(kernel, **options):
    """Whether it was a hit, and the PTX."""
    compiled = nx.compile(kernel, SIGNATURE, cache=True, **options)
    return compiled._build.from_cache, compiled.ptx


def hits(*kernels, **options):
    return [build(kernel, **options)[0] for kernel in kernels]


def run_cell(text, file="<cell>", **names):
    """As a notebook does: there is no file, and no importable module."""
    scope = {"__name__": "__main__", "cuda": cuda, "np": np, **names}
    exec(compile(text, file, "exec"), scope)
    return scope["kernel"]


def calling(function):
    def kernel(x):
        x[0] = function(x[0])

    return kernel


@pytest.mark.filterwarnings("ignore:.*Could not find source")
def test_a_notebook_cell_hits_under_any_name_and_with_any_comments():
    cell = "def kernel(x):\n    x[0] *= np.float32(N)"
    first = run_cell(cell, "/tmp/ipykernel_1/1.py", N=3)
    moved = run_cell(f"# Again\n\n{cell}  # the same", "/tmp/ipykernel_2/7.py", N=3)
    assert hits(first, moved, run_cell(cell, N=5)) == [False, True, False]
    # Line information is part of the code.
    assert hits(first, first, moved, lineinfo=True) == [False, True, False]


def test_values_that_compare_equal_are_told_apart():
    values = [1, True, 1.0, 1 + 0j, np.int8(1), np.float32(1), (1,), (1.0,), np.ones(1)]
    cell = "def kernel(x):\n    print(x[0]); y = N"
    kernels = [run_cell(cell, N=value) for value in values]
    assert hits(*kernels, *kernels) == [False] * len(values) + [True] * len(values)


def test_a_constant_array_changed_in_place():
    table = np.arange(4, dtype=np.float32)
    kernel = run_cell("def kernel(x):\n    x[0] = TABLE[cuda.grid(1)]", TABLE=table)
    assert hits(kernel, kernel) == [False, True]
    table[2] = 7
    assert hits(kernel) == [False]


def test_what_the_kernel_does_not_read_does_not_count():
    settings = type(os)("settings")
    settings.N, settings.started, settings.log = 3, time.time(), logging.getLogger("x")
    cell = "def kernel(x):\n    x[0] = settings.N"
    assert hits(run_cell(cell, settings=settings, other=1)) == [False]
    settings.started = 0

    @extending.overload(lambda: None)
    def unrelated():
        return os.environ["HOME"]

    assert hits(run_cell(cell, settings=settings, other=os)) == [True]


def test_a_file_counts_by_content_and_not_by_time_or_place(tmp_path):
    def kernel(path):
        return calling(cuda.declare_device("scale", "float32(float32)", link=str(path), abi="c"))

    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "scale.cu").write_text(f'#include "factor.h"\n{SOURCE}')
        (tmp_path / name / "factor.h").write_text("#define FACTOR 3")
    os.utime(tmp_path / "b/scale.cu", (0, 0))
    one, other = kernel(tmp_path / "a/scale.cu"), kernel(tmp_path / "b/scale.cu")
    assert hits(one, other) == [False, True]
    assert hits(one, other, lineinfo=True) == [False, False]


def test_a_source_that_shows_its_path_is_kept_by_path(tmp_path):
    for name in ("first.cu", "second.cu"):
        path = tmp_path / name
        path.write_text('__device__ float f(float x) { printf("%s", __FILE__); return x; }')
        _, ptx = build(calling(nx.Library.from_file(path).declare("f", "float32(float32)")))
        assert ", ".join(map(str, name.encode())) in ptx


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('#include "{folder}/factor.h"', []),
        ('#include "factor.h"', []),
        ("/* first */ # \\\n include /* then */ <factor.h>", ["--include-path={folder}"]),
        ("enum {{ q = '\"' }}; /* \" */\n#include <factor.h>", ["-I."]),
        ("", ["--pre-include={folder}/factor.h"]),
    ],
    ids=["absolute", "working folder", "odd spelling", "after a quote", "pre-include"],
)
def test_a_header_that_the_library_does_not_hold(text, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = f"{text.format(folder=tmp_path)}\n{SOURCE}"
    library = nx.Library.from_source(source, options=[x.format(folder=tmp_path) for x in options])
    kernel = calling(library.declare("scale", "float32(float32)"))
    for factor, constant, is_hit in [(3, THREE, False), (5, FIVE, False), (3, THREE, True)]:
        Path("factor.h").write_text(f"#define FACTOR {factor}")
        outcome = build(kernel)
        assert outcome[0] == is_hit
        assert constant in outcome[1]


def test_a_header_that_appears(tmp_path):
    text = '#if __has_include("factor.h")\n#define FACTOR 5\n#else\n#define FACTOR 3\n#endif\n'
    (tmp_path / "scale.cu").write_text(text + SOURCE)
    library = nx.Library.from_file(tmp_path / "scale.cu")
    kernel = calling(library.declare("scale", "float32(float32)"))
    assert THREE in build(kernel)[1]
    (tmp_path / "factor.h").write_text("")
    assert FIVE in build(kernel)[1]


def test_a_file_that_only_lowering_names(tmp_path):
    path = str(tmp_path / "scale.cu")

    @extending.intrinsic
    def scale(context, x):
        def generate(context, builder, signature, arguments):
            from llvmlite import ir

            context.active_code_library.add_linking_file(path)
            prototype = ir.FunctionType(ir.FloatType(), [ir.FloatType()])
            return builder.call(ir.Function(builder.module, prototype, "scale"), arguments)

        return x(x), generate

    outcomes = []
    for factor in (3, 3, 5):
        Path(path).write_text(SOURCE.replace("FACTOR", str(factor)))
        is_hit, ptx = build(calling(scale))
        outcomes.append((is_hit, THREE in ptx, FIVE in ptx))
    assert outcomes == [(False, True, False), (True, True, False), (False, False, True)]


CALLEES = {
    "device function": "f = cuda.jit(lambda x: x * np.float32(N), device=True)",
    "with a signature": "f = nx.jit('f4(f4)', device=True)(lambda x: x * np.float32(N))",
    "ours": "f = nx.jit(lambda x: x * np.float32(N), device=True)",
    "for the CPU": "f = __import__('numba').njit(lambda x: x * np.float32(N))",
    "jitable": "f = extending.register_jitable(lambda x: x * np.float32(N))",
    "overload": """
def f(x): ...
@extending.overload(f)
def _(x):
    n = np.float32(N)
    return lambda x: x * n""",
    "intrinsic": """
@extending.intrinsic
def f(context, x):
    n = N
    return x(x), lambda c, builder, s, args: builder.fmul(args[0], args[0].type(n))""",
    "subroutine": """
def generate(context, builder, signature, arguments):
    return context.compile_internal(builder, lambda x: x * np.float32(N), signature, arguments)
f = extending.intrinsic(lambda context, x: (x(x), generate))""",
}


@pytest.mark.parametrize("callee", CALLEES)
def test_a_callee_that_was_compiled_before_its_global_changed(callee):
    """Numba goes on using the old code. It must not be filed under the new value."""

    def define(n):
        cell = f"{CALLEES[callee]}\ndef kernel(x):\n    x[0] = f(x[0])"
        return run_cell(cell, N=n, nx=nx, extending=extending)

    early = define(3)
    nx.compile(early, SIGNATURE)
    early.__globals__["N"] = 5
    assert THREE in nx.compile(early, SIGNATURE).ptx
    assert THREE in build(early)[1]
    if callee != "subroutine":  # Numba shares that one between equal definitions, cache or not.
        assert FIVE in build(define(5))[1]
        assert THREE in build(early)[1]
    else:
        cell = f"{CALLEES[callee]}\ndef kernel(x):\n    x[0] = f(x[0])"
        assert FIVE in tools.python(f"""
            import numpy as np, numba_ext as nx
            from numba.cuda import extending
            N = 5
            exec({cell!r})
            print(nx.compile(kernel, {SIGNATURE!r}, cache=True).ptx)
        """)


@pytest.mark.parametrize("inner", ["device function", "jitable", "overload"])
@pytest.mark.parametrize("outer", ["cuda.jit(device=True)", "extending.register_jitable"])
def test_a_change_behind_a_compiled_callee(inner, outer, caplog):
    """A record stops at the callees that have their own, so each level must be checked."""
    cell = f"{CALLEES[inner]}\ng = {outer}(lambda x: f(x))\ndef kernel(x):\n    x[0] = g(x[0])"

    def compiled_with(n):
        kernel = run_cell(cell, N=n, extending=extending)
        nx.compile(kernel, SIGNATURE)
        return kernel

    changed, replaced = compiled_with(3), compiled_with(3)
    changed.__globals__["N"] = 5
    assert THREE in build(changed)[1]
    assert "without the cache" not in caplog.text
    replaced.__globals__["f"] = compiled_with(5).__globals__["f"]
    assert THREE in build(replaced)[1]
    assert "with a function that has been replaced" in caplog.text
    assert FIVE in build(compiled_with(5))[1]


@pytest.mark.parametrize("is_called_again", [False, True])
def test_a_recompiled_callee_does_not_file_its_callers_old_code(is_called_again, caplog):
    cell = """if True:
        def store(x): x[0] = np.float32(N)
        inner = nx.jit(store)
        outer = nx.jit(lambda x: inner(x), device=True)
        def kernel(x): outer(x)
    """
    kernel = run_cell(cell, N=3, nx=nx)
    nx.compile(kernel, SIGNATURE)
    kernel.__globals__["N"] = 5
    inner = kernel.__globals__["inner"]
    inner.recompile()
    if is_called_again:
        inner.overloads.clear()
        nx.compile(lambda x: inner(x), SIGNATURE)
    build(kernel)
    assert "store was recompiled with other values" in caplog.text
    is_hit, ptx = build(run_cell(cell, N=5, nx=nx))
    assert not is_hit
    assert str(np.float32(5).view(np.int32)) in ptx or "0x40A00000" in ptx


def test_what_a_subclass_keeps_beside_its_base_counts():
    class Ordered(collections.OrderedDict): ...

    class Queue(collections.deque): ...

    ordered, queue = Ordered(a=1, b=2), Queue([1])

    def reads():
        return ordered, queue

    changes = [
        lambda: None,
        lambda: ordered.move_to_end("a"),
        lambda: queue.append(2),
    ]
    assert len({change() or Fingerprint(reads).digest for change in changes}) == len(changes)


def test_compiling_one_kernel_leaves_the_key_of_the_next_alone():
    script = """
        import math, numpy as np, numba_ext as nx
        from numba import cuda
        from numba.cuda import extending, types
        from numba_ext import block, warp

        halve = cuda.jit(lambda x: x / 2, device=True)
        double = extending.register_jitable(lambda x: 2 * x)
        same = extending.intrinsic(lambda context, x: (x(x), lambda c, b, s, args: args[0]))
        extending.overload_method(types.Array, "first")(lambda a: lambda a: a[0])
        f = nx.Library.from_source("__device__ float f(float x) { return -x; }").declare("f")

        def first(x):
            x[0] = halve(x.first()) + double(x[1]) + same(x[2]) + f(x[3]) + warp.sum(x[4])

        def second(x):
            half = cuda.fp16.hsin(np.float16(x[0]))
            tile = cuda.shared.array(32, types.float32)
            cuda.atomic.add(tile, cuda.threadIdx.x, cuda.float32x2(x[0], x[1]).y)
            x[0] = halve(half) + double(x[1]) + same(x.first()) + f(x[3]) + block.max(tile[0])
            x[1] = cuda.libdevice.sinf(x[1]) + np.sin(math.pi) + x.reshape(2, 2)[0, 0]

        for kernel in first, second:
            print(nx.compile(kernel, "void(float32[::1])", cache=True)._build.from_cache, end=" ")
    """
    assert [tools.python(script, PYTHONHASHSEED=x) for x in "12"] == ["False False ", "True True "]


def typer_that(action):
    def function(x): ...

    def typer(x):
        action()
        return lambda x: x * np.float32(3)

    extending.overload(function)(typer)
    return calling(function)


def importing_numpy():
    import numpy

    return numpy.random.rand()


def by_macro():
    text = f"#define HEADER <stdint.h>\n#include HEADER\n#define FACTOR 3\n{SOURCE}"
    return calling(nx.Library.from_source(text).declare("scale", "float32(float32)"))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: typer_that(lambda: os.environ.get("TILE")), "os.environ"),
        (lambda: typer_that(lambda: open(__file__).close()), "action -> open is native code"),
        (lambda: typer_that(lambda: Path(__file__).read_text()), "action -> Path"),
        (lambda: typer_that(lambda: time.time()), "time.time is native code"),
        (lambda: typer_that(lambda: np.random.rand()), "numpy.random"),
        (lambda: typer_that(lambda: eval("1")), "builtins.eval"),
        (lambda: typer_that(lambda: nx.Library.from_file(__file__)), ".from_file"),
        (lambda: typer_that(importing_numpy), "numpy.random"),
        (lambda: typer_that(launchconfig.current_launch_config), "current_launch_config"),
        (by_macro, "the file that `#include HEADER` reads is not known"),
        (
            lambda: run_cell("def kernel(x):\n    x[0] = A[0] * np.float32(3)", A=OnTheGpu()),
            "A is an array on the GPU",
        ),
    ],
)
def test_what_has_no_fingerprint_is_compiled_and_the_log_says_why(make, reason, caplog):
    kernel = make()
    outcomes = [build(kernel), build(kernel)]
    assert [(is_hit, THREE in ptx) for is_hit, ptx in outcomes] == [(False, True)] * 2
    assert "kernel is compiled without the cache" in caplog.text
    assert reason in caplog.text


def test_a_build_itself_knows_that_its_launch_configuration_was_asked_for():
    compiled = nx.compile(typer_that(launchconfig.current_launch_config), "void(float32[::1])")
    assert "asked for its launch config" in compiled._build.lowered.why_not_portable


def test_an_extension_that_the_kernel_does_not_use_need_have_no_fingerprint():
    script = """
        import os, zlib, numpy as np, numba_ext as nx
        from numba.cuda import extending, types

        @extending.overload_method(types.Array, "tile")
        def _(array):
            size = int(os.environ["TILE"])
            return lambda array: size

        extending.overload(np.cross)(lambda a, b: eval("lambda a, b: 1"))

        def checksum(x):
            return zlib.crc32(x)

        extending.overload(checksum)(lambda x: lambda x: x + 1)

        def plain(x):
            x[0] = checksum(x[0])

        def tiled(x):
            x[0] = x.tile()

        for kernel in plain, plain, tiled, tiled:
            print(nx.compile(kernel, "void(int32[::1])", cache=True)._build.from_cache)
    """
    lines = tools.python(script, TILE="4").splitlines()
    assert [x for x in lines if "cache" not in x] == ["False", "True", "False", "False"]


@pytest.mark.parametrize("namespace", [dict(vars(math)), vars(math), dict(vars(np))], ids="abc")
def test_generated_code_in_a_borrowed_namespace(namespace):
    for factor, constant in [(3, "0d4008"), (5, "0d4014")]:
        function = cuda.jit(eval(f"lambda x: x * {factor}.0 + 0.1", namespace), device=True)
        assert constant in build(calling(function))[1]


def test_a_memoised_factory_keeps_old_values():
    cell = """
@functools.cache
def make():
    return cuda.jit(lambda x: x * np.float32(N), device=True)
def typer(x):
    made = make()
    return lambda x: made(x)
def f(x): ...
def g(x): ...
extending.overload(f)(typer), extending.overload(g)(typer)
def first(x):
    x[0] = f(x[0])
def kernel(x):
    x[0] = g(x[0])"""
    early = run_cell(cell, N=3, functools=functools, extending=extending)
    build(early.__globals__["first"])
    early.__globals__["N"] = 5
    assert THREE in build(early)[1]
    assert FIVE in build(run_cell(cell, N=5, functools=functools, extending=extending))[1]


def test_overloads_that_call_each_other_at_depth():
    links = (
        f"def f{n}(x): return f{n - 1}(x) + f{n - 2}(x) + f29(x)\n"
        f"extending.overload(f{n})(lambda x: lambda x: f{n - 1}(x))"
        for n in range(2, 30)
    )
    start = "f0 = f1 = cuda.jit(lambda x: x * np.float32(N), device=True)"
    cell = "\n".join([start, *links, "def kernel(x):\n    x[0] = f29(x[0])"])
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)  # For Numba, which types each within its caller.
    try:
        kernels = [run_cell(cell, N=n, extending=extending) for n in (3, 3, 5)]
        assert hits(*kernels) == [False, True, False]
    finally:
        sys.setrecursionlimit(limit)


def test_the_padding_of_a_constant_record_does_not_count():
    dtype = np.dtype([("a", "i1"), ("b", "f8")], align=True)
    tables = [np.full(16, fill, np.uint8).view(dtype) for fill in (1, 2)]
    for table in tables:
        table["a"], table["b"] = 1, 3
    kernels = [run_cell("def kernel(x):\n    x[0] = T[0].b", T=table) for table in tables]
    assert hits(*kernels) == [False, True]


def test_device_functions_from_different_processes_link_together():
    script = """
        import os, sys, numpy as np, numba_ext as nx
        from numba import cuda

        def make(n):
            helper = cuda.jit(lambda x: x * np.float32(n), device=True)
            def function(x):
                return helper(x)
            function.__name__ = function.__qualname__ = f"times{n}"
            return nx.compile(function, "float32(float32)", cache=True)

        built = [make(int(n)) for n in os.environ["FACTORS"]]
        a, b = (nx.Library.from_bytes(x.ltoir).declare(x.name, "f4(f4)") for x in (built * 2)[:2])
        print(nx.compile(lambda x: a(x) / b(x + x), "float32(float32)").ptx)
    """
    *_, both = (tools.python(script, FACTORS=factors) for factors in ("3", "5", "35"))
    assert THREE in both
    assert FIVE in both


def test_a_callee_compiled_before_the_package_was_imported():
    output = tools.python("""
        import numpy as np
        from numba import cuda
        from numba.cuda import dispatcher
        from types import SimpleNamespace

        if not cuda.is_available():
            dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
        N = 3
        early = cuda.jit("f4(f4)", device=True)(lambda x: x * np.float32(N))
        N = 5
        import numba_ext as nx

        print(nx.compile(lambda x: early(x), "f4(f4)", cache=True).ptx)
    """)
    assert "Numba has compiled <lambda> already" in output
    assert THREE in output


def test_another_release_of_the_package_or_toolkit_misses(tmp_path):
    from cuda import pathfinder

    copy = shutil.copytree(Path(nx.__file__).parent, tmp_path / "site/numba_ext")
    libdevice = tmp_path / "libdevice.bc"
    shutil.copy(pathfinder.find_bitcode_lib("device"), libdevice)

    def is_hit():
        script = f"""
            import numba_ext as nx
            from cuda import pathfinder
            pathfinder.find_bitcode_lib = lambda name: {str(libdevice)!r}
            assert nx.__file__.startswith({str(copy)!r})
            print(nx.compile(lambda x: None, "void(int32)", cache=True)._build.from_cache)
        """
        return tools.python(script, PYTHONPATH=str(copy.parent)) == "True\n"

    outcomes = [is_hit(), is_hit()]
    for changed in (copy / "_device/collectives/_redux.py", libdevice):
        with changed.open("ab") as file:
            file.write(b"\n" * 4)
        outcomes.append(is_hit())
    assert outcomes == [False, True, False, False]

    source = copy / "_device/collectives/_redux.py"
    text, before = source.read_bytes(), source.stat()
    source.write_bytes(text[:-2] + b"#\n")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not is_hit(), "an edit that keeps the size and the time"
    source.write_bytes(text)
    assert is_hit(), "the same content, written again"


def test_a_dump_bypasses_the_cache(tmp_path, monkeypatch):
    kernel = run_cell("def kernel(x):\n    x[0] = 1")
    assert hits(kernel, kernel) == [False, True]
    monkeypatch.setenv("NUMBA_EXT_DUMP_DIR", str(tmp_path / "dump"))
    assert hits(kernel) == [False]
    assert list((tmp_path / "dump").rglob("output.cubin"))


def test_cpp_is_cached_without_being_asked_and_once_for_all_its_declarations():
    def entries_after(name):
        library = nx.Library.from_source(
            "#include <stdint.h>\n"
            "__device__ float a(float x) { int unused; return 3 * x; }\n"
            "__device__ float b(float x) { return 5 * x; }"
        )
        declared = {x: library.declare(x, "float32(float32)") for x in "ab"}
        with pytest.warns(UserWarning, match="unused"):
            ptx = nx.compile(calling(declared[name]), SIGNATURE).ptx
        assert (THREE in ptx, FIVE in ptx) == (name == "a", name == "b")
        return {(x, x.stat().st_ino) for x in store.folder().rglob("*") if x.is_file()}

    first = entries_after("a")
    assert len(first) == 1
    assert entries_after("b") == first


def test_a_wrong_declaration_fails_only_the_kernel_that_calls_it():
    library = nx.Library.from_source(f"#include <stdint.h>\n#define FACTOR 3\n{SOURCE}")
    wrong = [library.declare("scale", "f8(f8)"), library.declare("no::such", "f4(f4)")]
    right = library.declare("scale", types.float32(types.float32))
    assert THREE in build(calling(right))[1]
    for each in wrong:
        with pytest.raises(nx.LinkError):
            build(calling(each))


def record_of_caller(callee, line=1):
    def caller(x):
        return callee(x)

    caller.__code__ = caller.__code__.replace(co_firstlineno=line)
    return snapshot_of(DeviceCode(caller)).digest


def identity(*kinds, **options):
    callee = nx.jit(*[kind(kind) for kind in kinds], device=True, **options)(lambda x: x)
    callee.disable_compile(bool(kinds))
    return callee


def test_a_record_tells_its_callees_options_and_signatures_apart():
    vector = types.float32[::1]
    arrays = vector, vector.copy(layout="A"), vector.copy(ndim=2), vector.copy(readonly=True)
    callees = [*map(identity, (types.float32, types.int32, *arrays))]
    callees += identity(), identity(fastmath=True), identity(keep_float32=True)
    digests = list(map(record_of_caller, callees))
    assert len(set(digests)) == len(digests)
    assert record_of_caller(identity(types.float32)) == digests[0]


@pytest.mark.parametrize("lineinfo", [False, True])
def test_a_record_has_lines_if_its_callee_does(lineinfo):
    callee = identity(lineinfo=lineinfo)
    assert (record_of_caller(callee) != record_of_caller(callee, line=2)) == lineinfo


def test_a_record_covers_the_file_that_its_callee_links(tmp_path):
    path, digests = tmp_path / "linked.cu", set()
    for number in 1, 2:
        path.write_text(f"__device__ int number = {number};")
        digests.add(record_of_caller(identity(link=[str(path)])))
    assert len(digests) == 2
