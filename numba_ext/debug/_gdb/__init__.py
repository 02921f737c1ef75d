"""The cuda-gdb extension, which shows a kernel's values as Python would.

It uses only the standard library and relative imports, and must run on Python 3.8.
"""
