"""What people usually write is cached: each case hits in a new process."""

import json

import tools

PRELUDE = """
import abc, cmath, collections, dataclasses, enum, fractions, functools, itertools, logging, math
import operator, re, struct, textwrap, typing, warnings
import numba, numpy as np, numba_ext as nx
from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, libdevice, random, types
from numba.cuda import extending as ex
from numba.cuda.core.errors import TypingError
from numba_ext import block, cluster, warp

def f(x): ...
"""
# Definitions, and what the kernel then stores.
KERNELS = {
    "constants": ("A, B, C = 2, (1.5, 2j), np.float32(3)", "A * B[0] * C * math.pi * np.e"),
    "a module's attribute": ("import os, sys", "os.O_CREAT + sys.maxsize"),
    "a module's alias": ("s = type(np)('s'); s.N = 2\nf = cuda.jit(lambda m: m.N)", "f(s)"),
    "an alias of NumPy": ("f = cuda.jit(lambda xp, x: xp.float32(x))", "f(np, x[0])"),
    "arrays": ("T = np.arange(9.0); R = np.zeros(2, [('base', 'f4')])", "T[x.size] + R[1].base"),
    "enums": (
        "class A(enum.IntEnum): N = enum.auto()\nclass B(enum.Enum): N = 2",
        "A.N.value + B.N.value",
    ),
    "named tuples": (
        "A = collections.namedtuple('A', 'n')\nclass B(typing.NamedTuple):\n n: int = 1\nb = B()",
        "A(x[0]).n + b.n",
    ),
    "methods for the host": (
        "import json\nclass A(enum.IntEnum):\n N = 1\n"
        " parse = classmethod(lambda kind, name: getattr(kind, name))\n"
        "class B(typing.NamedTuple):\n n: int = 1\n def dump(self): return json.dumps(self)\n"
        "b = B()",
        "A.N.value + b.n",
    ),
    "closures": ("f = (lambda n: nx.jit(lambda x, by=2: x * n * by, device=True))(3)", "f(x[0])"),
    "a function for the CPU too": ("f = numba.njit(lambda x: x + 1); f(1)", "f(x[0])"),
    "numba-cuda's names": (
        "",
        "cuda.atomic.add(cuda.shared.array(4, types.int32), cuda.grid(1), cuda.laneid)"
        " + libdevice.sinf(x[0]) + cuda.float32x2(x[0], x[1]).y + cuda.fp16.hsin(np.float16(1))",
    ),
    "our intrinsics": (
        "add = nx.inline_ptx('add.f32 %0, %1, %1;', 'f4(f4)')",
        "warp.sum(x[0]) + block.max(x[1]) + cluster.rank() + add(x[2])",
    ),
    "a library": (
        "f = nx.Library.from_source('__device__ float f(float x) { return -x; }').declare('f')",
        "f(x[0])",
    ),
}
# Each defines `f`.
EXTENSIONS = {
    "a choice by type": """
        @ex.overload(f)
        def _(x) -> typing.Optional[typing.Callable]:
            if not isinstance(x, (types.Float, types.Integer)) or hasattr(x, "ndim"):
                raise TypingError(f"f() cannot take {x!r}, a {type(x).__name__}")
            wide = getattr(types, f"float{2 * x.bitwidth}")
            def impl(x) -> typing.Optional[float]:
                return wide(x) + math.pi
            return impl
    """,
    "an implementation that uses the GPU": """
        helper = cuda.jit(lambda x: x + 1, device=True)
        add = nx.inline_ptx("add.f32 %0, %1, %1;", "f4(f4)")
        g = nx.Library.from_source("__device__ float g(float x) { return -x; }").declare("g")
        @ex.overload(f, inline="always")
        def _(x):
            def impl(x):
                tile = cuda.shared.array(32, np.float32)
                tile[cuda.threadIdx.x] = warp.sum(x) + block.sum(x) + helper(x) + add(x) + g(x)
                cuda.syncthreads()
                cuda.atomic.max(tile, 0, libdevice.expf(x) + cuda.fp16.hsin(np.float16(x)))
                return min(tile[cuda.grid(1)], np.sin(abs(x)), cuda.float32x2(x, x).x)
            return impl
    """,
    "a table made by NumPy": """
        WEIGHTS = np.linspace(0, 1, 8)
        @ex.overload(f)
        def _(x):
            from numba.cuda.np.numpy_support import as_dtype
            import numpy
            table = (np.cumsum(WEIGHTS) / WEIGHTS.sum()).astype(as_dtype(x))
            tiny = numpy.finfo(table.dtype).eps * np.dtype("f4").itemsize
            return lambda x: table[int(x)] + tiny
    """,
    "other tables, and Numba's helpers": """
        import argparse
        from numba.cpython.unsafe.tuple import tuple_setitem
        from numba.np.arrayobj import make_array
        flags = argparse.Namespace(n=4)
        @ex.overload(f)
        def _(x):
            assert tuple_setitem and make_array
            table = np.empty(flags.n)
            table[:] = np.hanning(4) + np.fft.fftfreq(4) + np.polynomial.legendre.leggauss(4)[0]
            return lambda x: table[int(x)] * random.uint64_to_unit_float32(np.uint64(x))
    """,
    "settings in objects": """
        @dataclasses.dataclass(frozen=True)
        class Tuning:
            tile: int = 4
            sizes: list[int] = dataclasses.field(default_factory=list)
            scale: typing.Optional[float] = None
        class Mode(enum.Enum):
            FAST = "fast"
        class Base(abc.ABC):
            @abc.abstractmethod
            def get(self): ...
        class Plan(Base):
            def __init__(self, mode):
                super().__init__()
                self._by_mode = {mode: Tuning(8)}
            def get(self):
                return dataclasses.replace(self._by_mode[Mode("fast")], scale=2.0)
        PLAN = Plan(Mode.FAST)
        @ex.overload(f)
        def _(x):
            n = PLAN.get().tile
            return lambda x: x * n
    """,
    "the standard library": """
        log, DIGITS = logging.getLogger("mine"), re.compile("[0-9]+")
        @ex.overload(f)
        def _(x):
            log.debug("typing for %s", x)
            n = functools.reduce(operator.mul, itertools.chain([1], range(2, 4)))
            n += int(DIGITS.search(str(x))[0]) + struct.calcsize("f") + len("{}".format(x))
            n += float(fractions.Fraction(1, 3)) + math.comb(5, 2) + sum(sorted({1, 2}))
            return lambda x: x * n
    """,
    "a memoised factory": """
        @functools.cache
        def make(kind, n):
            return cuda.jit(lambda x: kind(x * n), device=True)
        @ex.overload(f)
        def _(x):
            made = make(x, 3)
            return lambda x: made(x)
    """,
    "a body for the host": """
        import os
        def f(x): return os.getpid()
        ex.overload(f)(lambda x: lambda x: x + 1)
    """,
    "jitable functions": """
        g = ex.register_jitable(lambda x: np.sin(x) + abs(x))
        f = ex.register_jitable(lambda x: g(x) * 2)
    """,
    "intrinsics": """
        F32, NAME = ir.FloatType(), "fmul"
        TWO = ir.Constant(F32, 2)
        @ex.intrinsic
        def f(context, x):
            def generate(context, builder, signature, arguments):
                import numpy
                assert numpy.float32(2) == 2
                slot = cgutils.alloca_once_value(builder, getattr(builder, NAME)(arguments[0], TWO))
                asm = ir.InlineAsm(ir.FunctionType(F32, [F32]), "abs.f32 $0, $1;", "=f,f")
                value = builder.call(asm, [builder.load(slot)])
                return context.compile_internal(builder, lambda x: x + 1, signature, [value])
            return x(x), generate
    """,
    "a library made by a typer": """
        SOURCE = "__device__ {0} g({0} x) {{ return -x; }}"
        @ex.overload(f)
        def _(x):
            g = nx.Library.from_source(SOURCE.format("float")).declare("g", x(x))
            return lambda x: g(x)
    """,
    "a new type": """
        from numba.cuda.typing.templates import ConcreteTemplate
        from numba.cuda.cudadecl import registry
        class Interval:
            def __init__(self, low, high): self.low, self.high = low, high
        class IntervalType(types.Type):
            def __init__(self): super().__init__(name="Interval")
            def __hash__(self): return hash(self.name)
        interval = IntervalType()
        ex.typeof_impl.register(Interval)(lambda value, context: interval)
        ex.type_callable(Interval)(lambda context: lambda low, high: interval)
        @ex.register_model(IntervalType)
        class Model(ex.core_models.StructModel):
            def __init__(self, manager, kind):
                super().__init__(manager, kind, [("low", types.float32), ("high", types.float32)])
        for name in ("low", "high"):
            ex.make_attribute_wrapper(IntervalType, name, name)
        @ex.lower_builtin(Interval, types.float32, types.float32)
        def _(context, builder, signature, arguments):
            made = cgutils.create_struct_proxy(signature.return_type)(context, builder)
            made.low, made.high = arguments
            return made._getvalue()
        ex.overload_attribute(IntervalType, "width")(lambda a: lambda a: a.high - a.low)
        ex.overload_method(IntervalType, "has")(lambda a, x: lambda a, x: a.low <= x < a.high)
        @ex.overload(operator.neg)
        def _(a):
            if isinstance(a, IntervalType):
                return lambda a: Interval(-a.high, -a.low)
        def lowest(a): ...
        class Lowest(ConcreteTemplate):
            key, cases = lowest, [types.float32(interval)]
        registry.register_global(lowest, types.Function(Lowest))
        ex.lower_builtin(lowest, IntervalType)(lambda c, b, s, args: b.extract_value(args[0], 0))
        @cuda.jit(device=True)
        def f(x):
            a = -Interval(x, x + x)
            return a.width + a.has(x) + lowest(a)
    """,
}
CASES = {**KERNELS, **{name: (text, "f(x[0])") for name, text in EXTENSIONS.items()}}
SCRIPT = """
    import json, textwrap
    import numba_ext as nx

    hits = {{}}
    for name, (text, value) in {cases!r}.items():
        scope = {{"__name__": "__main__"}}
        exec({prelude!r} + textwrap.dedent(text) + f"\\ndef kernel(x): x[0] = {{value}}", scope)
        built = nx.compile(scope["kernel"], "void(float32[::1])", "sm_90", cache=True)
        hits[name] = built._build.from_cache
    print(json.dumps(hits))
"""


def test_each_hits_in_a_new_process(empty_cache):
    for is_hit in (False, True):
        output = tools.python(SCRIPT.format(cases=CASES, prelude=PRELUDE))
        assert "without the cache" not in output
        assert json.loads(output.splitlines()[-1]) == dict.fromkeys(CASES, is_hit)
