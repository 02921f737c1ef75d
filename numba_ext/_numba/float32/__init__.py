"""`keep_float32=True`: finding where Python's numbers meet float32, and casting them there.

A function is typed once with weak types for Python's floats (`inference`, by `rules`). That shows
which of them reach a float64 or an integer, and so must keep all their bits. `casting` then writes
the casts that a careful user would, and Numba compiles the result as it does any function.
"""
