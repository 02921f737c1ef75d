"""What each way into the package changes in Numba, found by comparing its modules and classes."""

import json

import pytest
import tools

from numba_ext._numba.patches import Patch, Trigger

OBSERVE = """
import functools, json, pkgutil, sys
from numba import cuda

def everything():
    found = {}
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] in ("numba", "numba_cuda", "llvmlite"):
            for owner in module, *(x for x in vars(module).values() if isinstance(x, type)):
                found.update({(id(owner), key): (owner, x) for key, x in vars(owner).items()})
    for key in "__code__", "__defaults__", "__kwdefaults__":
        found[id(cuda.jit), key] = cuda.jit, getattr(cuda.jit, key)
    return found

def is_ours(value):
    is_partial = isinstance(value, functools.partial)
    value = value.func if is_partial else getattr(value, "__func__", value)
    code = getattr(value, "__code__", None)
    return "numba_ext" in str(code.co_filename if code else getattr(value, "__module__", ""))

def is_code(value):
    return callable(value) or hasattr(type(value), "__get__") or isinstance(value, type(sys))

owners = {id(pkgutil.resolve_name(name)): name for name in OWNERS}
before = everything()
exec(ACTION)
changed = []
for (number, key), (owner, value) in everything().items():
    if isinstance(value, type(sys)) and value.__name__ == f"{owner.__name__}.{key}":
        is_patch = False  # Importing a submodule binds it to its package.
    elif (number, key) in before:
        earlier = before[number, key][1]
        is_patch = earlier is not value and (owner is cuda.jit or is_code(earlier))
    else:
        is_module = isinstance(owner, type(sys))
        is_patch = is_ours(value) and (is_module or (number, "__doc__") in before)
    changed += [f"{owners.get(number, owner.__name__)} {key}"] * is_patch
print(json.dumps(changed))
"""
IMPORT = "import numba_ext as nx\n"
BUILT = Trigger.BUILD, Trigger.LOWERING
COMPILE = "nx.compile(lambda x: None, 'void(int32)')"
LONG_KERNEL = """
exec("def kernel(x):" + "x[0] += 1;" * 200)
nx.compile(kernel, "void(int32[:])")
"""
NESTED_FUNCTION = """
def kernel(x):
    def twice(value):
        return 2 * value
    x[0] = twice(x[1])
nx.compile(kernel, "void(int32[:])")
"""
BLOCK_ROUTINE = """
solver = nx.mathdx.Cholesky(8, "float32")
def kernel(a):
    solver.factor(a)
nx.compile(kernel, "void(float32[:, :])")
"""


def changed_by(action, triggers, **environment):
    in_simulator = Trigger.SIMULATOR in triggers
    rows = [x for x in Patch if (x.trigger is Trigger.SIMULATOR) == in_simulator]
    # The flag is patched only where our build is the first to import its module.
    owners = [owner for patch in rows if patch is not Patch.BLAS_FLAG for owner in patch.owners]
    script = f"OWNERS, ACTION = {owners!r}, {IMPORT + action!r}{OBSERVE}"
    return set(json.loads(tools.python(script, **environment).splitlines()[-1]))


def listed(triggers):
    rows = (patch for patch in Patch if patch.trigger in triggers)
    return {f"{owner} {name}" for x in rows for owner in x.owners for name in x.attributes}


@pytest.mark.parametrize(
    ("action", "triggers"),
    [
        ("", []),
        ("[getattr(nx, name) for name in nx.__all__]", []),
        ("nx.jit(lambda: None)", [Trigger.KERNEL]),
        (COMPILE, [*BUILT]),
        (LONG_KERNEL, [*BUILT, Trigger.LONG_FUNCTION]),
        (NESTED_FUNCTION, [*BUILT, Trigger.NESTED_FUNCTION]),
        ("nx.Library.from_source('__device__ void f() {}')", [Trigger.LIBRARY]),
        (BLOCK_ROUTINE, [*BUILT, Trigger.LIBRARY, Trigger.BLOCK_ROUTINE]),
        ("nx.autotune(n=[1])(lambda n: None)()", [Trigger.TUNING]),
        ("nx.install()", [Trigger.INSTALL]),
        ("nx.install(); nx.install(); nx.uninstall()", []),
    ],
    ids=[
        "import",
        "names",
        "jit",
        "compile",
        "long kernel",
        "nested function",
        "library",
        "block routine",
        "tuning",
        "install",
        "uninstall",
    ],
)
def test_a_way_in_patches_what_the_table_says(action, triggers):
    assert changed_by(action, triggers) == listed([Trigger.IMPORT, *triggers])


def test_the_simulator_has_patches_of_its_own():
    triggers = [Trigger.SIMULATOR]
    found = changed_by("nx.jit(lambda: None)", triggers, NUMBA_ENABLE_CUDASIM="1")
    assert found == listed(triggers)
