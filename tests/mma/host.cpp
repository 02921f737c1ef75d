// Multiplies matrices of ones through an export, and then two that do not fit each other.
#include <cmath>
#include <cstdio>

#include "kernels.h"

constexpr int N = 72, HALF_ONE = 0x3c00;

int main() {
    CUcontext context;
    CUdeviceptr ones, sums;
    kernels_handle k;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        kernels_load(&k) || cuMemAlloc(&ones, 2 * N * N) || cuMemAlloc(&sums, 4 * N * N) ||
        cuMemsetD16(ones, HALF_ONE, N * N))
        return 1;
    auto a = kernels_float16_2d_contiguous(reinterpret_cast<kernels_float16 *>(ones), N, N);
    auto c = kernels_float32_2d_contiguous(reinterpret_cast<float *>(sums), N, N);
    for (int rows = N; rows >= N - 1; rows--) {
        auto b = kernels_float16_2d_contiguous(reinterpret_cast<kernels_float16 *>(ones), rows, N);
        float last;
        if (kernels_launch_product(&k, {1, 1, 1}, {256, 1, 1}, 0, nullptr, a, b, c) ||
            cuMemcpyDtoH(&last, sums + 4 * (N * N - 1), 4))
            return 1;
        std::printf("%g\n", std::fabs(last));
    }
}
