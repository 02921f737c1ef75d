// What numba-cuda asks of libcudadevrt for a grid's barrier. That library has PTX only for the
// newest GPU, so an export that linked it could hold none.
#include <cooperative_groups.h>

extern "C" __device__ unsigned long long __nx_grid_handle(unsigned) { return 1; }

extern "C" __device__ int __nx_grid_sync(unsigned long long, unsigned) {
    cooperative_groups::this_grid().sync();
    return 0;
}
