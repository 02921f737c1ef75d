"""Repairs to numba-cuda's front end, where it compiles Python to something else than it means.

They serve plain kernels too: Numba compiles a device function once, for whichever kernel calls it
first. Each leaves alone the functions that cannot have its fault.
"""
