"""The file that cuda-gdb loads, with `source` or `-x`. It is not for importing.

cuda-gdb has a Python of its own, 3.8 or later, which may lack NumPy and this package. So the
extension uses only the standard library, and is loaded by its path.
"""


def _load_numba_ext(path: str) -> None:
    import importlib
    import os
    import sys
    import types

    name = "_numba_ext_gdb"
    if name not in sys.modules:
        package = sys.modules[name] = types.ModuleType(name)
        package.__path__ = [os.path.join(os.path.dirname(os.path.abspath(path)), "_gdb")]
        importlib.import_module(f"{name}.commands").register()


if __name__ == "__main__":
    _load_numba_ext(__file__)
