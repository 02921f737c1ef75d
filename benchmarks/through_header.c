/* For launch.py: what a C program does for each launch, in a loop. */
#include "kernels.h"

static kernels_handle kernels;

CUfunction load(void)
{
    return kernels_load(&kernels) == CUDA_SUCCESS ? kernels.function.add : 0;
}

int launch_many(float *data, unsigned grid, unsigned block, unsigned count)
{
    CUresult status = CUDA_SUCCESS;
    while (count-- && status == CUDA_SUCCESS) {
        kernels_float32_1d array = kernels_float32_1d_contiguous(data, grid * block);
        status = kernels_launch_add(&kernels, (kernels_dim3){grid, 1, 1},
                                    (kernels_dim3){block, 1, 1}, 0, 0, array, array, array);
    }
    return status;
}
