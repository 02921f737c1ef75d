"""Estimate pi with cuRAND's device functions, called from Python kernels with no C++ of their own.

A state is a NumPy record. The compiler checks its layout against cuRAND's struct, and chooses each
function's overload by it.
"""

import numpy as np
from numba import cuda

import numba_ext as nx

curand = nx.Library.from_source("#include <curand_kernel.h>")
curand_init, curand_uniform = curand.declare("curand_init"), curand.declare("curand_uniform")

# curandState_t, the state of cuRAND's default generator.
STATE = np.dtype(
    [
        ("d", np.uint32),
        ("v", np.uint32, 5),
        ("boxmuller_flag", np.int32),
        ("boxmuller_flag_double", np.int32),
        ("boxmuller_extra", np.float32),
        ("boxmuller_extra_double", np.float64),
    ],
    align=True,
)
BLOCKS, THREADS, DARTS, ROUNDS = 64, 256, 1000, 4


@nx.jit
def seed_states(states, seed):
    i = cuda.grid(1)
    curand_init(seed, i, 0, states[i])


@nx.jit
def throw_darts(states, hits):
    i = cuda.grid(1)
    # cuRAND advances the record in place, so the next launch goes on with the sequence.
    state, inside = states[i], 0
    for _ in range(DARTS):
        x, y = curand_uniform(state), curand_uniform(state)
        inside += x * x + y * y <= 1
    hits[i] += inside


def main():
    states = cuda.device_array(BLOCKS * THREADS, STATE)
    hits = cuda.to_device(np.zeros(states.size, np.int64))
    seed_states[BLOCKS, THREADS](states, 2024)
    for _ in range(ROUNDS):
        throw_darts[BLOCKS, THREADS](states, hits)

    darts, chance = states.size * DARTS * ROUNDS, np.pi / 4
    estimate = 4 * hits.copy_to_host().sum() / darts
    standard_error = 4 * np.sqrt(chance * (1 - chance) / darts)
    assert abs(estimate - np.pi) < 4 * standard_error
    print(f"{darts:,} darts give {estimate:.4f} ± {standard_error:.4f}: matches pi")


if __name__ == "__main__":
    main()
