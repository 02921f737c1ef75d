"""Send a kernel that calls C++ to dask.distributed workers, which never see the C++ files.

With a GPU the workers launch it. Without one they compile it.
"""

import tempfile
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster
from numba import cuda

import numba_ext as nx


def make_kernel():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "slope.h").write_text("constexpr float slope = 0.125f;")
        Path(folder, "leaky.cu").write_text(
            '#include "slope.h"\n__device__ float leaky(float x) { return x > 0 ? x : slope * x; }'
        )
        leaky = nx.Library.from_file(Path(folder, "leaky.cu")).declare("leaky")

    @nx.jit(cache=True)
    def activate(x):
        i = cuda.grid(1)
        if i < x.size:
            x[i] = leaky(x[i])

    return activate


def launch(chunk, kernel):
    on_gpu = cuda.to_device(chunk)
    kernel.forall(chunk.size)(on_gpu)
    return on_gpu.copy_to_host()


def build(arch, kernel):
    return nx.compile(kernel, "void(float32[::1])", arch).ptx


def main():
    kernel = make_kernel()
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        if cuda.is_available():
            x = np.random.default_rng(0).standard_normal((8, 1 << 16), np.float32)
            chunks = client.gather(client.map(launch, client.scatter(list(x)), kernel=kernel))
            np.testing.assert_array_equal(chunks, np.where(x > 0, x, x / 8))
            print(f"{len(chunks)} chunks ran on the workers' GPU, and the result matches NumPy")
        else:
            archs = ["sm_80", "sm_90"]
            texts = client.gather(client.map(build, archs, kernel=kernel))
            for arch, ptx in zip(archs, texts, strict=True):
                assert f".target {arch}" in ptx
                assert "0f3E000000" in ptx  # The slope, 0.125.
            print("There is no GPU here. The workers compiled the kernel, with its C++ inlined")


if __name__ == "__main__":
    main()
