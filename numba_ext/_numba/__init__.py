"""Our adapters, patches and passes for numba-cuda. No other package imports Numba."""

# Importing numba.cuda runs our import hook, which needs modules of this package. So it must not be
# one of those that starts the import.
import numba.cuda  # noqa: F401
