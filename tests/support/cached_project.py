"""A program whose kernel has one of every ingredient, each with a number that can be changed.

As a script it builds the project once for each JSON list of changed ingredients on its command
line, with the cache and without. Each build has a forked process to itself.
"""

import hashlib
import io
import json
import multiprocessing
import os
import re
import sys
import textwrap
from pathlib import Path

FILES = {
    "program.py": """
        import collections, enum, math, operator, os, sys
        import numpy as np
        from numba import cuda
        from numba.cuda import types
        import numba_ext as nx
        from numba_ext import warp
        import extensions, helpers, settings
        from settings import deep

        cuda.config.CUDA_ENABLE_NRT = {numba_setting}
        GLOBAL = {a_global}
        TABLE = np.array([1, 2, 3, {constant_array}], np.float32)
        Pair = collections.namedtuple("Pair", "a b")
        PAIR = Pair(1, {named_tuple})
        RECORDS = np.array([(1, 0)], [("a", "i4"), ("b", "{record_dtype}4")])
        ZERO = {negative_zero}.0

        class Mode(enum.IntEnum):
            FAST = {enum_member}

        library = nx.Library.from_file(
            "linked.cu", defines={{"DEFINED": {define}}}, options=["-Iflagged"]
        )
        linked = library.declare("linked", "float32(float32)")
        inferred = library.declare("times<{template_argument}>")
        declared = cuda.declare_device("declared", "float32(float32)", link="declared.cu", abi="c")
        listed = cuda.declare_device("listed", "float32(float32)", abi="c")
        assembly = nx.inline_ptx("add.s32 %0, %1, {inline_ptx};", "int32(int32)")

        def make(cell):
            def kernel(x, n):
                def inner(value):
                    return value * GLOBAL
                aliased = settings
                i = cuda.grid(1)
                x[0] = inner(x[0]) + {function_body}
                x[1] *= cell
                x[2] *= settings.ATTRIBUTE * aliased.deep.NESTED
                x[3] = TABLE[i] + RECORDS[i].b
                x[4] *= PAIR.b + Mode.FAST
                x[5] = helpers.outer(x[5]) + helpers.for_the_cpu(x[6]) + helpers.inlined(x[7])
                x[6] = extensions.overloaded(x[6]) + extensions.jitable(x[7]) + x.second()
                x[7] = extensions.by_hand(n) + extensions.lowered(n) + assembly(n)
                x[8] = linked(x[8]) + inferred(x[9]) + declared(x[10]) + listed(x[11])
                x[9] = math.{math_function}(x[9]) / x[10] + x[11] * x[12]
                x[10] = warp.reduce(x[10], helpers.combine)
                x[11] = ZERO
                x[12] = extensions.Box(x[12]).scaled
                if n > 9:
                    x[13] = cuda.local.array(4, np.float32)[n] + x[n].real
            return kernel

        def build(cache):
            return nx.compile(
                make({closure_cell}), "void(float32[{argument_layout}], int32)",
                "sm_{architecture}", cache=cache, link="listed.ptx", fastmath={fastmath},
                fma={fma}, launch_bounds={launch_bounds}, lineinfo={lineinfo},
            )
    """,
    "settings/__init__.py": "ATTRIBUTE = {module_attribute}",
    "settings/deep.py": "NESTED = {nested_attribute}",
    "late.py": """
        from numba.cuda import extending

        LATE = {imported_by_a_typer}

        def later(x): ...

        extending.overload(later, target="gpu")(lambda x: lambda x: x * {overload_imported_late})
    """,
    "helpers.py": """
        import numba
        from numba import cuda

        SCALE = {global_of_a_callee}

        @cuda.jit(device=True, fastmath={option_of_a_callee})
        def innermost(x, by={default_argument}):
            return numba.float32(x * SCALE + by) / x + {second_callee}

        @cuda.jit(device=True)
        def outer(x):
            return innermost(x) * {first_callee}

        @cuda.jit(device=True, inline="always")
        def inlined(x):
            return x * {inlined_callee}

        @numba.njit
        def for_the_cpu(x):
            return x * {cpu_function}

        @cuda.jit(device=True)
        def combine(a, b):
            return a + b * {reduction_operator}
    """,
    "extensions.py": """
        import dataclasses
        from numba.cuda import cgutils, types
        from numba.cuda import extending as ex

        @dataclasses.dataclass
        class Tuning:
            factor: int

        TUNING = Tuning({object_read_by_a_typer})

        def overloaded(x): ...

        @ex.overload(overloaded)
        def _(x):
            from late import LATE, later
            factor = TUNING.factor * LATE
            return lambda x: later(x) * factor + {overload}

        @ex.register_jitable
        def jitable(x):
            return x * {jitable}

        @ex.overload_method(types.Array, "second")
        def _(array):
            return lambda array: array[{overloaded_method}]

        @ex.intrinsic
        def by_hand(context, n):
            return n(n), lambda c, builder, s, args: builder.mul(args[0], args[0].type({intrinsic}))

        def lowered(n): ...

        ex.type_callable(lowered)(lambda context: lambda n: n)

        @ex.lower_builtin(lowered, types.int32)
        def _(context, builder, signature, args):
            return builder.xor(args[0], args[0].type({lowering}))

        class Box: ...

        class BoxType(types.Type): ...

        box = BoxType("Box")
        ex.type_callable(Box)(lambda context: lambda value: box)

        @ex.register_model(BoxType)
        class _(ex.core_models.StructModel):
            def __init__(self, manager, kind):
                super().__init__(manager, kind, [("value", types.{data_model})])

        ex.make_attribute_wrapper(BoxType, "value", "value")

        @ex.lower_builtin(Box, types.float32)
        def _(context, builder, signature, args):
            held = cgutils.create_struct_proxy(box)(context, builder)
            kind = context.data_model_manager[box].get_type(0)
            held.value = context.cast(builder, args[0], types.float32, kind)
            return held._getvalue()

        @ex.overload_attribute(BoxType, "scaled")
        def _(box):
            return lambda box: box.value * {attribute_of_a_new_type}
    """,
    "linked.cu": """
        #include "first.h"
        #include <by_flag.h>
        #include <by_setting.h>
        extern "C" __device__ float linked(float x) {{
            return x * {linked_source} + FIRST * SECOND * DEFINED * BY_FLAG * BY_SETTING;
        }}
        template <int N> __device__ float times(float x) {{ return N * x; }}
    """,
    "first.h": '#include "sub/second.h"\n#define FIRST {header}',
    "sub/second.h": "#define SECOND {nested_header}",
    "flagged/by_flag.h": "#define BY_FLAG {header_by_flag}",
    "extra/by_setting.h": "#define BY_SETTING {header_by_setting}",
    "declared.cu": 'extern "C" __device__ float declared(float x) {{ return x * {declared}; }}',
    "listed.ptx": """
        .version 7.0
        .target sm_75
        .address_size 64
        .visible .func (.param .b32 out) listed(.param .b32 x) {{
            .reg .f32 %f;
            ld.param.f32 %f, [x];
            mul.f32 %f, %f, {listed_file}.0;
            st.param.f32 [out], %f;
            ret;
        }}
    """,
}
_OTHER_VALUES = {
    "architecture": (90, 80),
    "argument_layout": ("::1", ":"),
    "data_model": ("float32", "int32"),
    "fastmath": (False, True),
    "fma": (True, False),
    "launch_bounds": (256, 128),
    "lineinfo": (False, True),
    "math_function": ("sin", "cos"),
    "negative_zero": ("0", "-0"),
    "numba_setting": (False, True),
    "option_of_a_callee": (False, True),
    "record_dtype": ("f", "i"),
}
_NAMES = re.findall(r"(?<!\{)\{(\w+)\}", "".join(FILES.values()).replace("{{", ""))
INGREDIENTS = {**dict.fromkeys(_NAMES, (3, 5)), **_OTHER_VALUES}


def write(changed):
    """Every file keeps its size where it can, and always its time."""
    values = {name: both[name in changed] for name, both in INGREDIENTS.items()}
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(textwrap.dedent(text).format(**values) + "\n")
        os.utime(name, (1e9, 1e9))


def _build(cache):
    import program
    from elftools.elf.elffile import ELFFile

    compiled = program.build(cache)
    # Numba numbers its symbols, so the whole file differs from process to process.
    sections = ELFFile(io.BytesIO(compiled.cubin)).iter_sections()
    code = sorted(x.data() for x in sections if re.match(r"\.text\.|\.nv\.constant3", x.name))
    ptx = re.sub(r"_ZN\w+|\.file.*", "", compiled.ptx)
    return compiled._build.from_cache, hashlib.sha256(repr((code, ptx)).encode()).hexdigest()


def _load_the_compilers():
    """So that each fork need not. This kernel has none of the project's ingredients."""
    import numba_ext as nx

    same = nx.Library.from_source("__device__ float same(float x) { return x; }").declare("same")
    assert nx.compile(lambda x: same(nx.warp.sum(x)), "float32(float32)", cache=True).ptx


def _in_new_process(cache):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(_build, [cache])


if __name__ == "__main__":
    os.environ["NUMBA_CUDA_NVRTC_EXTRA_SEARCH_PATHS"] = "extra"
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.getcwd())
    _load_the_compilers()
    own_cache = os.environ["NUMBA_EXT_CACHE_DIR"]
    uncached = {}
    for number, argument in enumerate(sys.argv[1:]):
        write(json.loads(argument))
        os.environ["NUMBA_EXT_CACHE_DIR"] = own_cache
        is_hit, cached = _in_new_process(True)
        os.environ["NUMBA_EXT_CACHE_DIR"] = f"empty{number}"
        if argument not in uncached:
            uncached[argument] = _in_new_process(False)[1]
        print("RESULT", json.dumps([is_hit, cached, uncached[argument]]))
