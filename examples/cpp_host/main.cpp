// Runs a kernel that was written in Python. This program needs only the CUDA driver.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "kernels.h"

static void check(CUresult status) {
    if (status != CUDA_SUCCESS) {
        const char *name = "an unknown error";
        cuGetErrorName(status, &name);
        std::fprintf(stderr, "CUDA failed with %s\n", name);
        std::exit(1);
    }
}

int main() {
    const unsigned rows = 4, columns = 1000;
    std::vector<float> matrix(rows * columns), norms(rows);
    for (unsigned i = 0; i < matrix.size(); i++) matrix[i] = i / columns + 1;

    CUcontext context;
    CUdeviceptr matrix_on_gpu, norms_on_gpu;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    check(cuMemAlloc(&matrix_on_gpu, matrix.size() * sizeof(float)));
    check(cuMemAlloc(&norms_on_gpu, norms.size() * sizeof(float)));
    check(cuMemcpyHtoD(matrix_on_gpu, matrix.data(), matrix.size() * sizeof(float)));

    kernels_handle kernels;
    check(kernels_load(&kernels));
    check(kernels_launch_row_norms(
        &kernels, {rows, 1, 1}, {32, 1, 1}, 0, nullptr,
        kernels_float32_2d_contiguous(reinterpret_cast<float *>(matrix_on_gpu), rows, columns),
        0.5f,
        kernels_float32_1d_contiguous(reinterpret_cast<float *>(norms_on_gpu), rows)));
    check(cuMemcpyDtoH(norms.data(), norms_on_gpu, norms.size() * sizeof(float)));
    check(kernels_unload(&kernels));

    bool is_right = true;
    for (unsigned row = 0; row < rows; row++) {
        std::printf("row %u: %g\n", row, norms[row]);
        is_right &= norms[row] == 0.5f * columns * (row + 1) * (row + 1);
    }
    std::puts(is_right ? "The result matches the CPU's." : "The result is wrong.");
    return !is_right;
}
