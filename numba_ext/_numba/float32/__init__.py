"""`keep_float32=True`: finding where Python's numbers meet float32, and casting them there.

A function is typed once with weak types for Python's floats (`inference`, by `rules`). That shows
which of them reach a float64 or an integer, and so must keep all their bits. `casting` then writes
the casts that a careful user would, and Numba compiles the result as it does any function.

*Narrow* is float32 or less, and *wide* is float64; complex numbers go by their parts. A *weak* type
is that of Python's float or complex, which becomes either. A *twin* is a function's copy for one
build, and its *mode* is the object that marks it.
"""
