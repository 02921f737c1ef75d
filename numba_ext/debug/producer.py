"""How our debug information names its compiler, by which later passes know it."""

# gdb trusts the end of a prologue only if this starts with "clang ".
PRODUCER = "clang (numba_ext)"
