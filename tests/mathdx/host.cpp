// Factors 4 times the identity through an export, and tries blocks that must be refused.
#include <cstdio>

#include "kernels.h"

constexpr int N = 120, THREADS = 256;

int main() {
    static float a[N * N];
    for (int i = 0; i < N; i++)
        a[i * N + i] = 4;
    CUcontext context;
    CUdeviceptr address;
    kernels_handle k;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        kernels_load(&k) || cuMemAlloc(&address, sizeof a) || cuMemcpyHtoD(address, a, sizeof a))
        return 1;
    auto matrix = kernels_float32_2d_contiguous(reinterpret_cast<float *>(address), N, N);
    const kernels_dim3 blocks[] = {{THREADS / 2, 1, 1}, {THREADS / 2, 2, 1}, {THREADS, 1, 1}};
    for (kernels_dim3 block : blocks)
        std::printf("%d ", kernels_launch_factor(&k, {1, 1, 1}, block, 0, nullptr, matrix));
    if (cuMemcpyDtoH(a, address, sizeof a))
        return 1;
    std::printf("%g %g\n", a[0], a[N * N - 1]);
}
