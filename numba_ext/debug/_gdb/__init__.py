"""The cuda-gdb extension: the standard library only, relative imports, and Python 3.8."""
