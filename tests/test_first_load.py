"""The quicker load of numba-cuda's registries, against the load that numba-cuda does itself."""

import os
import textwrap

import numba.extending
import pytest
import tools
from numba.cuda import extending, types
from numba.cuda.core import imputils
from numba.cuda.descriptor import cuda_target
from numba.cuda.typing import templates

import numba_ext as nx

START = """
import gc, math, re, sys
import numpy as np
from numba import cuda
from numba.cuda import extending, libdevice, types
from numba.cuda.descriptor import cuda_target
import numba_ext as nx
from numba_ext._numba import first_load

def first_kernel():
    nx.compile(lambda x: None, "void(int32)")

def outcome(function, signature):
    try:
        return nx.compile(function, signature).ptx
    except Exception as error:
        return re.sub(r"0x[0-9a-f]+|/\\S*script.py", "", str(error))
"""
STOCK = "first_load.load_registries = lambda: None\n"


def run(code, **environment):
    return tools.python(START + textwrap.dedent(code), **environment)


def same_as_stock(code, **environment):
    """Returns the output, once it has been compared."""
    code, environment = textwrap.dedent(code), {"PYTHONHASHSEED": "0", **environment}
    ours = run(f"\n{code}", **environment)
    assert ours.splitlines() == run(STOCK + code, **environment).splitlines()
    return ours


def test_the_contexts_hold_the_same_in_the_same_order():
    output = same_as_stock("""
        from numba.cuda.compiler import ExternFunction

        extending.overload(abs)(lambda x: None)
        first_kernel()
        typing, target = cuda_target.typing_context, cuda_target.target_context
        for function in filter(callable, vars(libdevice).values()):
            typing._lookup_global(function)

        def name(x):
            x = getattr(x, "_overload_func", x)
            text = f"{getattr(x, '__module__', '')} {getattr(x, '__qualname__', x)}"
            return re.sub(r"0x[0-9a-f]+", "", f"{text} {getattr(x, 'cases', '')}")

        def show(table, entries):
            rows = ((key() if type(key).__name__ == "ReferenceType" else key, table[key])
                    for key in list(table))
            print(*sorted(f"{name(key)}: {[*map(name, entries(value))]}" for key, value in rows
                          if not isinstance(key, ExternFunction)), sep="\\n")

        show(typing._globals, lambda x: getattr(x, "templates", [x]))
        for table in typing._functions, typing._attributes:
            show(table, lambda x: map(type, x))
        selectors = {"casts": target._casts, "constants": target._get_constants}
        for table in target._defns, target._getattrs, target._setattrs, selectors:
            show(table, lambda x: (part for version in x.versions for part in version))
    """)
    assert len(output.splitlines()) > 2000


def test_rare_features_compile_to_the_same_code():
    output = same_as_stock("""
        first_kernel()
        from numba.cuda import bf16, fp16

        def halves(x):
            x[0] = fp16.hfma(x[1], x[2], x[3]) + math.sin(x[1]) * x[2]

        def brain_floats(x):
            x[0] = bf16.bfloat16(x[1]) * bf16.bfloat16(x[2])

        def from_libdevice(x):
            x[0] = libdevice.fast_sinf(x[1]) + cuda.libdevice.sincosf(x[2])[1]

        def misuse(x):
            libdevice.cbrt(x)

        print(outcome(halves, "void(float16[:])"), outcome(misuse, "void(float32[:])"))
        print(outcome(brain_floats, "void(float32[:])"))
        print(cuda.compile_ptx(from_libdevice, "void(float32[:])", cc=(8, 0))[0])
    """)
    assert output.count(".entry") == 3
    assert output.count("No implementation of function") == 1
    assert all(each in output for each in ("fma.rn.f16", "bf16", "sin.approx"))


@pytest.mark.parametrize("is_early", [True, False], ids=["before", "after"])
def test_an_overload_of_a_libdevice_function_comes_after_its_own_typing(is_early):
    steps = ["first_kernel()", "extending.overload(libdevice.abs)(lambda x: lambda x: 12345)"]
    output = same_as_stock(f"""
        {"; ".join(reversed(steps) if is_early else steps)}
        assert "12345" in outcome(lambda x: libdevice.abs(x), "int32(int32[:])")
        for template in cuda_target.typing_context.resolve_value_type(libdevice.abs).templates:
            print(hasattr(template, "_overload_func"))
    """)
    assert output.split() == ["False", "True"]


def test_another_typing_context_finds_what_the_first_has_declared():
    run("""
        first_kernel()
        other = type(cuda_target.typing_context)()
        other.refresh()
        first = cuda_target.typing_context.resolve_value_type(libdevice.cbrt)
        assert other.resolve_value_type(libdevice.cbrt) is first
    """)


def test_a_plain_kernel_declares_nothing_rare():
    run("""
        first_kernel()
        from numba.cuda import compiler, libdevicedecl
        assert libdevicedecl.registry.globals == []
        assert compiler.ExternFunction not in map(type, cuda_target.target_context._defns)
    """)


@pytest.mark.parametrize("has_blas", [True, False])
def test_scipy_is_imported_by_the_first_function_that_asks_for_blas(tmp_path, has_blas):
    (tmp_path / "scipy" / "linalg").mkdir(parents=True)
    (tmp_path / "scipy" / "__init__.py").write_text("__version__ = '1.16.0'")
    (tmp_path / "scipy" / "linalg" / "__init__.py").touch()
    if has_blas:
        (tmp_path / "scipy" / "linalg" / "cython_blas.py").touch()
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    run("first_kernel(); assert 'scipy.linalg' not in sys.modules", PYTHONPATH=path)
    code = """
        first_kernel()
        from numba.cuda.np import arraymath, linalg

        def correlate(x):
            x[0] = np.correlate(x, x)[0]

        print(*outcome(correlate, "void(float32[::1])").splitlines()[:20], sep="\\n")
        for module in arraymath, linalg:
            try:
                module.ensure_blas()
            except ImportError as error:
                print(error)
    """
    output = same_as_stock(code, PYTHONPATH=path, NUMBA_CUDA_ENABLE_NRT="1")
    assert ("dot" in output) == has_blas
    assert output.count("is required for linear algebra") == (0 if has_blas else 2)


@pytest.mark.parametrize("before", ["", "gc.disable()", "gc.set_threshold(0)", "gc.freeze()"])
def test_the_collector_is_left_as_it_was(before):
    run(f"""
        old = []
        {before}

        def state():
            return gc.isenabled(), gc.get_threshold(), any(x is old for x in gc.get_objects())

        earlier, passes = state(), []
        gc.callbacks.append(lambda phase, _: passes.append(phase) if phase == "start" else None)
        first_load.load_registries()
        assert len(passes) <= 2 * bool(earlier[0] and earlier[1][0]), passes
        assert state() == earlier
    """)


def test_a_load_that_fails_leaves_nothing_behind():
    run("""
        from numba.cuda import libdevicefuncs
        from numba.cuda.typing import templates

        registry, templates.Registry = templates.Registry, None
        try:
            first_kernel()
        except TypeError:
            templates.Registry = registry
        assert templates.Registry and gc.isenabled() and libdevicefuncs.functions
        first_kernel()
        assert "sin.approx" in outcome(lambda x: libdevice.fast_sinf(x), "float32(float32)")
    """)


def lower_constant(context, *_):
    return context.get_constant(types.int32, 12345)


def by_overload(api):
    def register(function):
        api.overload(function, target="cuda")(lambda x: lambda x: 12345)

    return register


def by_lowering(lower):
    def register(function):
        extending.type_callable(function)(lambda context: lambda x: types.int32)
        lower(function, types.int32)(lower_constant)

    return register


def by_own_registries(function):
    typing, lowering = templates.Registry(), imputils.Registry()
    for _ in range(2):
        cuda_target.typing_context.install_registry(typing)
        cuda_target.target_context.install_registry(lowering)
    template = templates.make_concrete_template("late", function, [types.int32(types.int32)])
    typing.register_global(function, types.Function(template))
    lowering.lower(function, types.int32)(lower_constant)
    cuda_target.typing_context.install_registry(typing)
    cuda_target.target_context.install_registry(lowering)


@pytest.mark.parametrize(
    "register",
    [
        by_overload(extending),
        by_overload(numba.extending),
        by_lowering(extending.lower_builtin),
        by_lowering(numba.extending.lower_builtin),
        by_own_registries,
    ],
    ids=["overload", "CPU's overload", "lowering", "CPU's lowering", "own registries"],
)
def test_a_later_registration_is_seen(register):
    def late(x):
        pass

    nx.compile(lambda x: x, "int32(int32)")
    register(late)
    assert "12345" in nx.compile(lambda x: late(x), "int32(int32)").ptx


def test_a_later_method_is_seen():
    nx.compile(lambda x: x, "int32(int32)")
    extending.overload_method(types.Integer, "defined_late")(lambda x: lambda x: 12345)
    assert "12345" in nx.compile(lambda x: x.defined_late(), "int32(int32)").ptx


def test_a_refresh_reads_no_registry_that_has_not_grown(monkeypatch):
    nx.compile(lambda x: x, "int32(int32)")
    for _ in range(3):
        cuda_target.target_context.refresh()
    read = []
    for loader in templates.RegistryLoader, imputils.RegistryLoader:
        monkeypatch.setattr(loader, "new_registrations", lambda self, _: read.append(self) or ())
    cuda_target.target_context.refresh()
    assert len(set(read)) == 1  # That of the CPU's lowerings, which is installed another way.
