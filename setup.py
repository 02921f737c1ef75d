"""The two parts of the build that pyproject.toml cannot express."""

from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py


class BuildWithStartupHook(build_py):
    """Put the .pth and .start files, and the module that they run, at the top of site-packages.

    The module is a copy of _boot.py, so that starting Python does not import the package.
    """

    def run(self):
        super().run()
        # An editable wheel holds only what is written to install_lib.
        install = self.get_finalized_command("install")
        top = Path(install.install_lib if self.editable_mode else self.build_lib)
        top.mkdir(parents=True, exist_ok=True)
        (top / "_numba_ext_boot.py").write_bytes(Path("numba_ext/_boot.py").read_bytes())
        (top / "numba_ext.pth").write_text("import _numba_ext_boot; _numba_ext_boot.start()\n")
        # From Python 3.15, this takes the place of the .pth file with the same name (PEP 829).
        (top / "numba_ext.start").write_text("_numba_ext_boot:start\n")


def extension(module):
    """Build the C in a module's folder. With no compiler, all but `jax_call` does without."""
    folder = Path(*module.split(".")[:-1])
    return Extension(
        module,
        sources=sorted(map(str, folder.glob("*.c"))),
        depends=sorted(map(str, folder.glob("*.h"))),
        extra_compile_args=["-std=c11", "-O2", "-fvisibility=hidden", "-fno-plt"],
        optional=True,
    )


setup(
    cmdclass={"build_py": BuildWithStartupHook},
    ext_modules=[
        extension("numba_ext.runtime.native._packer"),
        extension("numba_ext.interop.xla._handler"),
    ],
)
