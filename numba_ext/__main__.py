"""Runs the command line, for ``python -m numba_ext``."""

from numba_ext.cli._main import main

raise SystemExit(main())
