#!/usr/bin/env bash
# Builds and installs the package, with no network, and runs the GPU tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
python -m pip install --quiet --force-reinstall --no-deps --no-build-isolation .
# A signal cannot interrupt a test that is stuck in the driver.
python -P -m pytest -m gpu --require-gpu -n auto --timeout 120 --timeout-method thread "$@"
