"""Each odd way to get a number into a kernel is either in the key, or keeps it out of the cache.

A case is some lines that put N somewhere, and an expression that gets it back.
"""

import textwrap

import numpy as np
import pytest
import tools

import numba_ext as nx

PRELUDE = """
import abc, builtins, collections, contextvars, ctypes, dataclasses, datetime, decimal, enum
import functools, gc, importlib, inspect, itertools, linecache, logging, math, operator, os
import pathlib, random, re, string, sys, threading, time, types, typing, warnings, weakref
import numba, numpy as np, numba_ext as nx
from llvmlite import ir
from numba import cuda
from numba.cuda import extending

def module(text, name="settings"):
    made = types.ModuleType(name)
    exec(text, vars(made))
    return made

def stub(): ...
class Plain: ...
"""
TYPER = """
def f(x): ...
@extending.overload(f)
def typer(x):
    n = np.float32({})
    return lambda x: x * n
def function(x):
    return f(x)
"""
KERNEL = """
def function(x):
    {}
    return x * np.float32(n)
"""
LOGGER = "log = logging.getLogger('odd.case'); log.setLevel(N)"
FILE = "path = str(folder / 'n.txt'); pathlib.Path(path).write_text(str(N))"
ENVIRONMENT = "patch.setenv('ODD', str(N))"
FAMILY = "family = [type('Child', (Plain,), {}) for _ in range(N)]"
DOC = "Plain.__doc__ = str(N)"
HELPER = "helper = cuda.jit(lambda x: x, device=True)"
COMPUTING = """
settings = module(f'''
def __getattr__(name):
    if name in ("n", "TILE"): return {N}
    raise AttributeError(name)''')"""
UNKNOWN, NATIVE = "which is not known to give the same result", "is native code"

# What a typer reads, and the key covers.
IN_THE_KEY = {
    "a logger's level": (LOGGER, "log.level"),
    "its parent's": (f"{LOGGER}; log = log.getChild('child')", "log.parent.level"),
    "a class attribute": ("Plain.n = N", "Plain.n"),
    "an inherited one": ("Plain.n = N\nclass Child(Plain): ...", "Child().n"),
    "a metaclass's": ("class Meta(type): n = N\nclass A(metaclass=Meta): ...", "A.n"),
    "a class's name": ("Plain.__name__ = 'x' * N", "len(Plain.__name__)"),
    "a function's name": ("stub.__name__ = 'x' * N", "len(stub.__name__)"),
    "a function's attribute": ("stub.n = N", "stub.n"),
    "a device function's attribute": (f"{HELPER}; helper.n = N", "helper.n"),
    "an intrinsic's attribute": ("i = extending.intrinsic(lambda c: None); i.n = N", "i.n"),
    "a memo's attribute": ("memo = functools.cache(stub); memo.n = N", "memo.n"),
    "a default argument": ("def get(n=N): return n", "get()"),
    "a keyword default": ("def get(*, n=[N]): return n[0]", "get()"),
    "a partial": ("get = functools.partial(max, N)", "get(0)"),
    "a bound method": ("get = {'n': N}.get", "get('n')"),
    "a slot": ("class A: __slots__ = 'n'\na = A(); a.n = N", "a.n"),
    "a property": ("class A: n = property(lambda self, n=N: n)", "A().n"),
    "an instance's __getattr__": ("class A: __getattr__ = lambda s, _, n=N: n\na = A()", "a.n"),
    "a dictionary's order": ("d = dict.fromkeys([N, 8 - N])", "next(iter(d))"),
    "a dictionary's factory": ("d = collections.defaultdict(lambda n=N: n)", "d.default_factory()"),
    "a dataclass's field": (
        "@dataclasses.dataclass\nclass A: n: int = dataclasses.field(metadata={'n': N})",
        "dataclasses.fields(A)[0].metadata['n']",
    ),
    "an enum member's attribute": ("class E(enum.Enum): A = 1\nE.A.n = N", "E.A.n"),
    "a virtual subclass": (
        "class A(abc.ABC): ...\nif N == 5: A.register(int)",
        "5 if isinstance(1, A) else 3",
    ),
    "a pattern": ("pattern = re.compile('x' * N)", "len(pattern.pattern)"),
    "a dtype's metadata": ("d = np.dtype('f4', metadata={'n': N})", "d.metadata['n']"),
    "a field's metadata": (
        "a = np.zeros(1, [('x', np.dtype('f4', metadata={'n': N}), 2)])",
        "a.dtype['x'].subdtype[0].metadata['n']",
    ),
    "whether an array is writable": (
        "a = np.zeros(1); a.flags.writeable = N == 5",
        "5 if numba.typeof(a).mutable else 3",
    ),
    "getattr by a literal": ("Plain.n = N", "getattr(Plain, 'n', None)"),
    "getattr by a global": ("Plain.a, Plain.b = 3, 5; name = 'ab'[N > 3]", "getattr(Plain, name)"),
    "getattr on a module": ("settings = module(f'n = {N}')", "getattr(settings, 'n')"),
    "a module's version": ("held = [module(f'__version__ = {N}')]", "held[0].__version__"),
    "a list planted in NumPy": ("patch.setattr(np, 'odd', [N], False)", "np.odd[0]"),
    "the same, by an alias": ("patch.setattr(np, 'odd', N, False); held = [np]", "held[0].odd"),
    "the same, imported late": (
        "patch.setattr(np, 'odd', N, False)\ndef get():\n from numpy import odd\n return odd",
        "get()",
    ),
    "one function for another": (
        "patch.setattr(math, 'odd', math.ceil if N == 5 else math.floor, False)",
        "2 * math.odd(1.5) + 1",
    ),
    "a planted builtin": ("patch.setattr(builtins, 'odd', N, False)", "odd"),
    "Numba's configuration": ("patch.setattr(cuda.config, 'odd', N, False)", "cuda.config.odd"),
    "either of two modules": ("a, b = module(f'n = {N}'), module('n = 0')", "(a if x else b).n"),
    "an attribute of a Numba type": ("t = numba.types.Opaque('mine'); t.n = N", "t.n"),
    "NumPy's way of printing": ("np.set_printoptions(N)", "str(np.array([1 / 3])).count('3')"),
    "an enum's method": ("class E(enum.Enum):\n A = 1\n def get(self, n=N): return n", "E.A.get()"),
    "a method that NumPy calls": (
        "class A(tuple):\n def sum(self, n=N, **_): return n\na = A()",
        "np.sum(a)",
    ),
    "an overloaded function's body": (
        "def get(n=N): return n\nextending.overload(get)(lambda n=0: lambda n=0: n)",
        "get()",
    ),
}
# What a typer reads or does, and the reason that is logged.
NEVER_CACHED = {
    "a logger's method": (LOGGER, "log.getEffectiveLevel()", ".getEffectiveLevel"),
    "a logger by its name": (LOGGER, "logging.getLogger('odd.case').level", "logging.getLogger"),
    "a class's annotations": (
        "Plain.__annotations__ = {'n': N}",
        "Plain.__annotations__['n']",
        ".__annotations__",
    ),
    "a function's": ("def get(a: N): ...", "get.__annotations__['a']", ".__annotations__"),
    "a signature": (
        "def get() -> N: ...",
        "inspect.signature(get).return_annotation",
        "inspect.signature",
    ),
    "type hints": (
        "def get() -> typing.Literal[N]: ...",
        "typing.get_args(typing.get_type_hints(get)['return'])[0]",
        UNKNOWN,
    ),
    "subclasses": (FAMILY, "len(Plain.__subclasses__())", ".__subclasses__"),
    "the same, by a literal": (FAMILY, "len(getattr(Plain, '__subclasses__')())", "__subclasses__"),
    "a docstring": (DOC, "int(Plain.__doc__)", ".__doc__"),
    "by a computed name": (DOC, "int(getattr(Plain, '__do' + 'C__'.lower()))", "not a constant"),
    "by an alias of getattr": (f"{DOC}; get = [getattr]", "int(get[0](Plain, '__doc__'))", UNKNOWN),
    "by attrgetter": (f"{DOC}; get = operator.attrgetter('__doc__')", "int(get(Plain))", UNKNOWN),
    "by vars": (DOC, "int(vars(Plain)['__doc__'])", "builtins.vars"),
    "by __dict__": (DOC, "int(Plain.__dict__['__doc__'])", ".__dict__"),
    "by a format string": (f"{DOC}; text = '{{0.__doc__}}'", "int(text.format(Plain))", ".__doc__"),
    "by a pattern": (
        f"{DOC}\ndef get():\n match Plain():\n  case Plain(__doc__=n): return int(n)",
        "get()",
        ".__doc__",
    ),
    "a function's globals": ("", "stub.__globals__['N']", ".__globals__"),
    "globals()": ("", "globals()['N']", "builtins.globals"),
    "a frame": ("", "sys._getframe().f_globals['N']", NATIVE),
    "a generator's frame": ("", "(x for x in ()).gi_frame.f_globals['N']", ".gi_frame"),
    "eval": ("", "eval('N')", "builtins.eval"),
    "a line number": (
        "exec('\\n' * (N - 1) + 'def get(): ...')",
        "get.__code__.co_firstlineno",
        ".__code__",
    ),
    "an array subclass": (
        "class A(np.ndarray): ...\na = np.zeros(1).view(A); a.n = N",
        "a.n",
        "a subclass of NumPy's array",
    ),
    "a masked array": ("a = np.ma.array([1], fill_value=N)", "a.fill_value", "a subclass of NumPy"),
    "an array's base": ("a = np.array([0, N])[:1]", "a.base[1]", ".base"),
    "memory by its address": (
        "a = np.array([N], 'i4'); address = a.ctypes.data",
        "ctypes.c_int.from_address(address).value",
        "ctypes.c_int",
    ),
    "a ctypes value": ("held = ctypes.c_int(N)", "held.value", "ctypes"),
    "a module that computes": (COMPUTING, "settings.n", "which its module computes"),
    "an alias of one": (f"{COMPUTING}; held = [settings]", "held[0].n", "computes its attributes"),
    "a module's file": ("held = [module(f'__file__ = {N}')]", "held[0].__file__", ".__file__"),
    "sys.modules": (
        "patch.setitem(sys.modules, 'odd', module(f'n = {N}'))",
        "importlib.import_module('odd').n",
        "importlib.import_module",
    ),
    "the environment": (ENVIRONMENT, "int(os.environ['ODD'])", "os.environ"),
    "getenv": (ENVIRONMENT, "int(os.getenv('ODD'))", "os.getenv"),
    "by way of Numba": (ENVIRONMENT, "int(numba.core.config.os.environ['ODD'])", "os.environ"),
    "a file": (FILE, "int(pathlib.Path(path).read_text())", "pathlib.Path"),
    "a file, by NumPy": (FILE, "np.loadtxt(path)", "numpy.loadtxt"),
    "by an alias of NumPy": (f"{FILE}; held = [np]", "held[0].loadtxt(path)", "numpy.loadtxt"),
    "by a name in NumPy": (FILE, "getattr(np, 'load' + 'TXT'.lower())(path)", "not a constant"),
    "by a late import": (
        f"{FILE}\ndef get():\n import numpy as a\n return (lambda: a.loadtxt(path))()",
        "get()",
        "numpy.loadtxt",
    ),
    "by its alias": (
        f"{FILE}\ndef get():\n import numpy as a\n b = a\n return b.loadtxt(path)",
        "get()",
        "numpy.loadtxt",
    ),
    "a file, by Numba": (FILE, "int(cuda.CUSource.from_path(path + '.cu').data)", ".from_path"),
    "an overloaded function's file": (
        f"{FILE}\ndef get(): return np.loadtxt(path)\nextending.overload(get)(lambda: lambda: 1)",
        "get()",
        "numpy.loadtxt",
    ),
    "a device function's": (
        f"{FILE}\nget = cuda.jit(lambda: np.loadtxt(path), device=True)",
        "get.py_func()",
        "numpy.loadtxt",
    ),
    "the clock": ("", "N + 0 * time.time()", NATIVE),
    "the date": ("", "N + 0 * datetime.date.today().day", NATIVE),
    "NumPy's clock": ("", "N + 0 * np.datetime64('now').astype(int)", "numpy.datetime64"),
    "a random number": ("", "N + 0 * random.random()", NATIVE),
    "a generator of them": ("g = np.random.default_rng(1)", "N + 0 * g.random()", "numpy.random"),
    "an address": ("", "N + 0 * id(stub)", "builtins.id"),
    "a string's hash": ("", "N + 0 * hash('x')", "builtins.hash"),
    "the GPU": ("", "N + 0 * cuda.is_available()", "is_available"),
    "NumPy's settings": ("np.set_printoptions(N)", "np.get_printoptions()['precision']", UNKNOWN),
    "a thread's own": ("own = threading.local(); own.n = N", "own.n", NATIVE),
    "a context's": ("v = contextvars.ContextVar('v'); v.set(N)", "v.get()", NATIVE),
    "a weak set": (
        "held = {frozenset([n]) for n in range(N)}; w = weakref.WeakSet(held)",
        "len(w)",
        "",
    ),
    "an iterator": ("numbers = iter([N])", "next(numbers)", UNKNOWN),
    "a generator": ("numbers = (n for n in [N])", "next(numbers)", UNKNOWN),
    "single dispatch": (
        "get = functools.singledispatch(stub); get.register(int, lambda _, n=N: n)",
        "get(1)",
        "singledispatch",
    ),
    "a device function's state": (HELPER, "N + len(helper.signatures)", ".signatures"),
    "code for the CPU": (
        "old = N; get = numba.njit(lambda: old); get(); old = 0",
        "get()",
        "has code for the CPU",
    ),
    "an old memo": (
        "old = N; get = functools.cache(lambda: old); get(); old = 0",
        "get()",
        "remembers results",
    ),
    "a list that it empties": ("queue = [N]", "queue.pop()", "changed a value that it reads"),
    "a global that it sets": (
        "def get():\n global seen\n seen = True\n return N",
        "get()",
        "changed a value that it reads",
    ),
}
# What a kernel reads. With no reason, it is in the key.
BY_KERNELS = {
    "an alias of a module": ("settings = module(f'TILE = {N}')", "s = settings; n = s.TILE", None),
    "its special name": ("settings = module(f'__n = {N}')", "s = settings; n = s.__n", ".__n"),
    "one that computes": (COMPUTING, "n = settings.TILE", "which its module computes"),
    "an alias of that": (COMPUTING, "s = settings; n = s.TILE", "computes its attributes"),
    "a module with a class": (
        "class M(types.ModuleType): TILE = property(lambda self, n=N: n)\nsettings = M('settings')",
        "n = settings.TILE",
        "which its module computes",
    ),
    "an alias of NumPy": ("patch.setattr(np, 'odd', N, False)", "s = np; n = s.odd", None),
    "a planted function": (
        "patch.setattr(math, 'odd', max if N == 5 else min, False)",
        "n = math.odd(3, 5)",
        None,
    ),
    "an array subclass": (
        "class A(np.ndarray): ...\na = np.array([N], 'f4').view(A)",
        "n = a[0]",
        "a subclass of NumPy's array",
    ),
}
GIVEN_A_FUNCTION = """
def op(): return N
op.identity = N
extending.overload(op)(lambda: lambda: 1)
def f(x, g): ...
@extending.overload(f)
def typer(x, g):
    n = np.float32({})
    return lambda x, g: x * n
def function(x):
    return f(x, op)
"""
CASES = {
    **{x: (GIVEN_A_FUNCTION.format(x), None) for x in ("g.typing_key.identity", "g.typing_key()")},
    **{name: (x + TYPER.format(y), None) for name, (x, y) in IN_THE_KEY.items()},
    **{name: (x + TYPER.format(y), why) for name, (x, y, why) in NEVER_CACHED.items()},
    **{f"kernel: {name}": (x + KERNEL.format(y), why) for name, (x, y, why) in BY_KERNELS.items()},
}


@pytest.fixture
def define(empty_cache, tmp_path, monkeypatch):
    def run(text, n):
        (tmp_path / "n.txt.cu").write_text(str(n))
        scope = {"__name__": "__main__", "N": n, "patch": monkeypatch, "folder": tmp_path}
        exec(PRELUDE + textwrap.dedent(text), scope)
        return scope

    with np.printoptions():
        yield run


def build(scope, name="function"):
    """Whether it was a hit, and the factor in its code."""
    compiled = nx.compile(scope[name], "float32(float32)", cache=True)
    (factor,) = (n for n, bits in [(3, "0f40400000"), (5, "0f40A00000")] if bits in compiled.ptx)
    return compiled._build.from_cache, factor


@pytest.mark.parametrize("case", CASES)
def test_no_stale_code(case, define, caplog):
    text, reason = CASES[case]
    assert [build(define(text, n)) for n in (3, 5)] == [(False, 3), (False, 5)]
    if reason is None:
        assert build(define(text, 3)) == (True, 3), caplog.text
    else:
        assert caplog.text.count("function is compiled without the cache") == 2
        assert reason in caplog.text


def test_a_typer_that_has_used_up_what_it_read(define):
    """Numba keeps its code, and both programs are then left with an empty list."""
    for n in (3, 5):
        scope = define("queue = [N]" + TYPER.format("queue.pop()"), n)
        nx.compile(scope["function"], "float32(float32)")
        assert build(scope) == (False, n)


@pytest.mark.parametrize("memo", ["functools.cache", "functools.lru_cache(4)"])
def test_a_memo_whose_result_is_changed(memo, define, caplog):
    text = f"settings = {memo}(lambda: dict(n=3))" + TYPER.format("settings()['n']")
    scope = define(text, 3)
    assert build(scope) == (False, 3)
    scope["settings"]()["n"] = 5
    exec(TYPER.format("settings()['n']"), scope)
    assert build(scope) == (False, 5)
    assert "remembers results" in caplog.text


def test_an_extension_that_no_code_names(empty_cache):
    script = """
        import os, numpy as np, numba_ext as nx
        from numba.cuda import extending, types

        @extending.overload_method(types.Array, "tile")
        def _(array):
            size = np.float32(int(os.environ["TILE"]))
            return lambda array: size

        @extending.intrinsic
        def tile_of(context, array):
            method = context.resolve_getattr(array, "TILE".lower())
            signature = method.get_call_type(context, (), {})
            def generate(context, builder, _, arguments):
                return context.get_function(method, signature)(builder, arguments)
            return types.float32(array), generate

        print(nx.compile(lambda x: x[0] * tile_of(x), "f4(f4[::1])", cache=True).ptx)
    """
    assert "may have used an extension for tile" in tools.python(script, TILE="3")
    assert "0f40A00000" in tools.python(script, TILE="5")
