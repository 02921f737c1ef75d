"""Making numba-cuda's IR as easy for NVVM to optimise as a C++ compiler's. See `program`."""
