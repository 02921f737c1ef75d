"""The startup hook. These need the package to be installed, editable or not."""

import sys
import sysconfig
from pathlib import Path

import tools

COMPILE = """
import numpy as np
had = hasattr(np, "row_stack")
from numba import cuda
assert ".entry" in cuda.compile_ptx(lambda x: None, "void(int32[:])", cc=(8, 0))[0]
assert hasattr(np, "row_stack") == had
"""


def test_a_program_that_never_imports_us_can_compile():
    code = COMPILE + "import sys; print('numba_ext' in sys.modules)"
    assert tools.python(code).strip().endswith("False")


def test_a_child_process_can_compile():
    code = f"""
import multiprocessing
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=exec, args=({COMPILE!r}, {{}}))
    child.start()
    child.join()
    print(child.exitcode)
"""
    assert tools.python(code).strip().endswith("0")


def test_importing_us_repairs_numpy_where_pth_files_do_not_run():
    unhook = "import sys; sys.meta_path.remove(sys.modules['_numba_ext_boot']._hook)\n"
    assert "ok" in tools.python(f"{unhook}import numba_ext\n{COMPILE}print('ok')")


def test_the_start_file_does_what_the_pth_file_does():
    """From 3.15, Python calls each entry point in it, and skips the imports of its namesake."""
    folder = Path(sysconfig.get_path("platlib"))
    assert (folder / "numba_ext.pth").is_file()
    code = f"""
import pkgutil, sys
sys.meta_path.remove(sys.modules.pop("_numba_ext_boot")._hook)
pkgutil.resolve_name({(folder / "numba_ext.start").read_text().strip()!r})()
print(*sys.meta_path[0].wrappers)
"""
    assert tools.python(code).split() == ["numba.cuda.np.arrayobj"]


def test_the_hook_imports_nothing_new():
    boot = tools.ROOT / "numba_ext" / "_boot.py"
    code = f"""
import os, sys
before = set(sys.modules)
exec(open({str(boot)!r}).read() + "start()", {{}})
print(set(sys.modules) - before)
"""
    assert tools.run(sys.executable, "-S", "-c", code).strip() == "set()"


def test_importing_the_package_is_lazy():
    code = "import numba_ext, sys; print({'numba', 'numpy', 'cuda.core'} & set(sys.modules))"
    assert tools.python(code).strip() == "set()"


def test_defining_a_kernel_leaves_the_launch_path_for_later():
    code = """
import sys, numba_ext as nx
nx.jit(lambda x: None, cache=True)
print(*sorted(x.rpartition(".")[2] for x in sys.modules if x.startswith("numba_ext.runtime.")))
"""
    assert tools.python(code).split() == [
        *("_dispatcher", "_jit", "_packer", "arguments", "availability", "binding", "native"),
        "tracers",
    ]


def test_every_public_name_resolves():
    import numba_ext as nx

    assert all(getattr(nx, name) for name in nx.__all__)
    assert not hasattr(nx, "nonsense")
