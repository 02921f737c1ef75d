"""GPU time of kernels.py's kernels with bounds checks, beside debug=True and compute-sanitizer.

Needs a GPU, CuPy, PyTorch and compute-sanitizer. Exits with 1 on a wrong result, or if the target
is missed. Arguments name the kernels to run, by default all.
"""

import json
import statistics
import subprocess
import sys
import warnings

import cupy
from kernel_pairs import PAIRS
from numba import cuda

import numba_ext as nx

MEAN_TARGET = 1.3
WAYS = {"unchecked": {}, "checked": {"boundscheck": True}, "debug": {"debug": True}}
ROUNDS = 5
KEPT = []
"""The profiler can give a kernel the name of one that has been unloaded, so none may be."""
UNDER_SANITIZER = "--under-sanitizer"


def launches_of(name, ways=WAYS):
    """Return the output, and an action for each way."""
    function, grid, block, make, _ = PAIRS[name]
    arguments, _ = make()
    # CuPy hides records.
    own = [
        cuda.to_device(x.get()) if getattr(x, "dtype", cupy.dtype(int)).names else x
        for x in arguments
    ]
    kernels = [nx.jit(function, cache=True, **WAYS[way])[grid, block] for way in ways]
    KEPT.extend(kernels)
    return arguments[-1], [lambda kernel=kernel: kernel(*own) for kernel in kernels]


def compare(name):
    """Return each way's milliseconds, and whether checks left the result as it was.

    The profiler times the kernels alone. Events would take in the host's wait for an error.
    """
    from torch.profiler import ProfilerActivity, profile

    out, launches = launches_of(name)
    initial, results = out.copy(), []
    for launch in launches:
        out[...] = initial
        launch()
        results.append(out.astype("float64"))
    with profile(activities=[ProfilerActivity.CUDA]) as profiled:
        for launch in [*launches[:2] * ROUNDS, launches[2]]:
            launch()
        cupy.cuda.Device().synchronize()
    events = sorted(
        (x for x in profiled.events() if x.name == name), key=lambda x: x.time_range.start
    )
    *turns, debug = (each.time_range.elapsed_us() / 1000 for each in events)
    assert len(turns) == 2 * ROUNDS, [each.name for each in profiled.events()]
    error = abs(results[1] - results[0]).mean()
    is_right = error <= PAIRS[name].tolerance * abs(results[0]).mean()
    return statistics.median(turns[::2]), statistics.median(turns[1::2]), debug, bool(is_right)


def time_by_events(names):
    times = {}
    for name in names:
        _, (launch,) = launches_of(name, ["unchecked"])
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        launch()
        start.record()
        launch()
        end.record()
        end.synchronize()
        times[name] = cupy.cuda.get_elapsed_time(start, end)
    return times


def under_sanitizer(names):
    only = [each for name in names for each in ("--kernel-name", f"kne={name}")]
    command = ["compute-sanitizer", *only, sys.executable, __file__, UNDER_SANITIZER, *names]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return json.loads(next(line for line in lines if line.startswith("{")))


def main(names):
    print(cuda.get_current_device().name)
    found = {name: compare(name) for name in names}
    sanitized = under_sanitizer(names)
    print(f"{'':24}{'unchecked, ms':>14}{'boundscheck':>13}{'debug':>8}{'sanitizer':>11}")
    ratios = []
    for name, (unchecked, checked, debug, _) in found.items():
        ratios.append([x / unchecked for x in (checked, debug, sanitized[name])])
        print("{:24}{:14.3f}{:13.2f}{:8.1f}{:11.1f}".format(name, unchecked, *ratios[-1]))
    means = list(map(statistics.geometric_mean, zip(*ratios, strict=True)))
    print("{:38}{:13.2f}{:8.1f}{:11.1f}".format("geometric mean", *means))
    missed = [f"{name} is wrong" for name, (*_, is_right) in found.items() if not is_right]
    missed += ["the mean"] * (means[0] > MEAN_TARGET)
    print("missed:", "; ".join(missed) or "nothing")
    return bool(missed)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cupy.random.seed(0)
    if sys.argv[1:2] == [UNDER_SANITIZER]:
        print(json.dumps(time_by_events(sys.argv[2:])))
    else:
        sys.exit(main(sys.argv[1:] or list(PAIRS)))
