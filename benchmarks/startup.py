"""The time to a first kernel's result and to later ones', beside numba-cuda and Triton.

It also times what importing the package costs a program that only uses plain `cuda.jit`.
Needs a GPU, PyTorch, Triton and SciPy. Exits with 1 if a target is missed.
"""

import importlib.util
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROCESSES = 7  # Single ones differ by more than the targets allow.
COMPARED = "numba_ext", "numba-cuda"
LATER_DTYPES = ["float64", "int32", "int64", "uint32", "uint64"]  # Each makes a new kernel.
NUMBA = """
    import statistics, time, warnings
    import numpy as np
    from numba import cuda

    warnings.simplefilter("ignore")
    started = time.perf_counter()
    {setup}

    @{jit}(cache={cache})
    def add(a, b, c):
        i = cuda.grid(1)
        if i < c.size:
            c[i] = {total}

    defined = time.perf_counter()
    {arrays}
    cuda.synchronize()
    ready = time.perf_counter()
    add[4, 256](a, b, c)
    cuda.synchronize()
    done = time.perf_counter()
    assert len(add.stats.cache_hits) == HITS and c[1000] == 3

    later = []
    for dtype in {later_dtypes}:
        a, b, c = (cuda.to_device(np.full(1024, n, dtype)) for n in (1, 2, 0))
        cuda.synchronize()
        before = time.perf_counter()
        add[4, 256](a, b, c)
        cuda.synchronize()
        later.append(time.perf_counter() - before)
        assert c[1000] == 3
    print([defined - started, done - ready, statistics.median(later or [0])])
"""
TRITON = """
    import time
    import torch

    started = time.perf_counter()
    import triton
    import triton.language as tl

    @triton.jit
    def add(a, b, c, size):
        i = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(c + i, tl.load(a + i, i < size) + tl.load(b + i, i < size), i < size)

    defined = time.perf_counter()
    a, b, c = (torch.full([1024], float(n), device="cuda") for n in (1, 2, 0))
    torch.cuda.synchronize()
    ready = time.perf_counter()
    add[(4,)](a, b, c, 1024)
    torch.cuda.synchronize()
    done = time.perf_counter()
    assert c[1000] == 3
    print([defined - started, done - ready])
"""
PLAIN = {
    "setup": "",
    "jit": "cuda.jit",
    "total": "a[i] + b[i]",
    "arrays": "a, b, c = (cuda.to_device(np.full(1024, n, np.float32)) for n in (1, 2, 0))",
}
OURS = {**PLAIN, "setup": "import numba_ext as nx", "jit": "nx.jit"}
TENSORS = 'import torch; a, b, c = (torch.full([1024], n, device="cuda") for n in (1., 2., 0.))'
CUB = """
#include <cub/block/block_reduce.cuh>
__device__ float largest(float x) {
    using Reduce = cub::BlockReduce<float, 256>;
    __shared__ Reduce::TempStorage room;
    return fmaxf(x, Reduce(room).Reduce(x, [](float a, float b) { return fmaxf(a, b); }) - 9);
}"""
LINKED = f"{OURS['setup']}; largest = nx.Library.from_source({CUB!r}).declare('largest', 'f4(f4)')"
PROGRAMS = {
    "numba_ext": OURS,
    "numba_ext, tensors": {**OURS, "arrays": TENSORS},
    "numba_ext, calling CUB": {**OURS, "setup": LINKED, "total": "largest(a[i] + b[i])"},
    "numba-cuda": PLAIN,
    "Triton": None,
}
CHAIN_LENGTH = 400
# Each function has a signature and calls the one before, so each is compiled where it is defined.
CHAIN = f"""
    import sys, time
    from numba import cuda

    started = time.perf_counter()
    if sys.argv[1] == "imported":
        import numba_ext

    def after(earlier):
        return cuda.jit("float32(float32)", device=True)(lambda x: earlier(x) + x)

    function = abs
    for _ in range({CHAIN_LENGTH}):
        function = after(function)
    cuda.compile_ptx(lambda x: function(x), "float32(float32)", device=True)
    print(time.perf_counter() - started)
"""


def run(folder, name, cache=True, hits=0, later_dtypes=()):
    """Milliseconds to import and define, for the first launch, and for a later kernel's.

    Caches are in `folder`.
    """
    fields, settings = PROGRAMS[name], {"cache": cache, "later_dtypes": later_dtypes}
    text = textwrap.dedent(NUMBA).format(**fields, **settings) if fields else TRITON
    script = Path(folder, "program.py")
    if not script.exists():  # numba-cuda's key has the file's time.
        Path(folder).mkdir(exist_ok=True)
        script.write_text(f"import sys; HITS = int(sys.argv[1])\n{textwrap.dedent(text)}")
    environment = {**os.environ, "CUDA_CACHE_DISABLE": "1"}
    for variable in ("NUMBA_EXT_CACHE_DIR", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR"):
        environment[variable] = str(Path(folder, variable))
    output = subprocess.check_output([sys.executable, script, str(hits)], env=environment)
    return [1e3 * seconds for seconds in json.loads(output)]


def fill(folder, count):
    """With real entries of other keys."""
    script = f"""if True:
        from numba_ext._toolchain import store
        entry = max((x.read_bytes() for x in store.folder().glob("entries/*/*")), key=len)
        for number in range({count} - store.usage()[0]):
            store.write(b"%d" % number, [entry])
        assert store.usage()[0] == {count}
    """
    environment = {**os.environ, "NUMBA_EXT_CACHE_DIR": str(Path(folder, "NUMBA_EXT_CACHE_DIR"))}
    subprocess.run([sys.executable, "-P", "-c", script], env=environment, check=True)


def measure(root, pool):
    """Return the cold samples by program, and the hits by folder."""

    def cold(name):
        later = LATER_DTYPES if name in COMPARED else ()
        return lambda n: run(root / f"cold {name} {n}", name, cache=False, later_dtypes=later)

    def warm(folder, name):
        return lambda n: run(root / folder, name, hits=1)

    folders = {**{name: name for name in PROGRAMS}, "10": "numba_ext", "1000": "numba_ext"}
    list(pool.map(lambda item: run(root / item[0], item[1]), folders.items()))
    for count in (10, 1000):
        fill(root / str(count), count)
    jobs = [*map(cold, PROGRAMS), *map(warm, folders, folders.values())]
    # Each round has them all in a new order, so that load and neighbours fall on all alike.
    shuffled, turns = random.Random(0).sample, {job: [] for job in jobs}
    for n in range(PROCESSES):
        for job in shuffled(jobs, len(jobs)):
            turns[job].append(pool.submit(job, n))
    samples = ([turn.result() for turn in turns[job]] for job in jobs)
    return {name: next(samples) for name in PROGRAMS}, {name: next(samples) for name in folders}


def time_chains():
    """Median seconds to compile the chain without the package and with it, all at once."""

    def seconds(way):
        return float(subprocess.check_output([sys.executable, "-c", textwrap.dedent(CHAIN), way]))

    ways = ["alone", "imported"] * PROCESSES
    with ThreadPoolExecutor(len(ways)) as pool:
        times = list(pool.map(seconds, ways))
    return statistics.median(times[::2]), statistics.median(times[1::2])


def main():
    if not importlib.util.find_spec("scipy"):
        sys.exit("Install SciPy: the target for a first kernel is set with it.")
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(4) as pool:
        colds, hits = measure(Path(root), pool)
    alone, imported = time_chains()

    def median(samples, column):
        return statistics.median(sample[column] for sample in samples)

    print(f"{'ms':24}{'import, define':>16}{'cold launch':>14}{'on a hit':>10}{'ratio':>8}")
    ratios, their_cold = {}, median(colds["numba-cuda"], 1)
    for name in PROGRAMS:
        cold, hit = median(colds[name], 1), median(hits[name], 1)
        ratios[name] = their_cold / hit
        print(f"{name:24}{median(hits[name], 0):16.1f}{cold:14.1f}{hit:10.1f}{ratios[name]:8.1f}")
    print("The ratio is numba-cuda's cold launch over the hit.")
    shares = {}
    for column, kernel in enumerate(["first", "later"], 1):
        ours, theirs = (median(colds[name], column) for name in COMPARED)
        shares[kernel] = ours / theirs
        print(f"a {kernel} kernel: {ours:.0f} ms, numba-cuda {theirs:.0f} ({ours / theirs:.2f})")
    few, many = (sorted(sample[1] for sample in hits[count]) for count in ("10", "1000"))
    for count, times in (("10", few), ("1,000", many)):
        spread = f"{times[0]:.1f} to {times[-1]:.1f}"
        print(f"a hit at {count} entries: {statistics.median(times):.1f} ms ({spread})")
    print(
        f"{CHAIN_LENGTH} plain device functions: {alone:.1f} s, and {imported:.1f} s "
        f"with the package imported ({imported / alone:.2f})"
    )

    met = {f"{x}: a hit in 1/20": ratios[x] >= 20 for x in PROGRAMS if x.startswith("numba_ext")}
    met["a first kernel in 0.5 of numba-cuda's time"] = shares["first"] <= 0.5
    met["a later kernel in 1.1 of numba-cuda's time"] = shares["later"] <= 1.1
    met["import and define in 30 ms"] = median(hits["numba_ext"], 0) <= 30
    # Equal times differ by noise, so this asks whether the runs at 10 reach the median at 1,000.
    met["1,000 entries as fast as 10"] = statistics.median(many) <= few[-1]
    met["importing costs a plain program 5%"] = imported <= 1.05 * alone
    print("missed:", "; ".join(name for name in met if not met[name]) or "nothing")
    return not all(met.values())


if __name__ == "__main__":
    sys.exit(main())
