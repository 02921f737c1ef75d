"""Small kernels to export, and reading what an export wrote."""

import json

import numpy as np
from numba import cuda

import numba_ext as nx

SIGNATURE = "void(float32, float32[::1])"
TRIPLE = 'extern "C" __device__ float triple(float x) { return 3 * x; }'
TABLE = np.arange(10_000, dtype=np.float32)  # Constant memory has room for one of these.


def scale(a, x):
    x[cuda.grid(1)] *= a


def calling(function):
    def kernel(a, x):
        x[0] = function(a)

    return kernel, SIGNATURE


def reading(table):
    def kernel(a, x):
        x[0] = table[int(a)]

    return kernel, SIGNATURE


def contents(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def manifest(folder):
    return json.loads((folder / "kernels.json").read_text())


def pieces(folder):
    held = nx.Library.from_file(folder / "kernels.fatbin")._content.compiled.pieces
    return {(piece.form, str(piece.arch)): piece.data for piece in held}
