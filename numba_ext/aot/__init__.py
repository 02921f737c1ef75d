"""Export: kernels as a fatbin and a C library. Private."""
