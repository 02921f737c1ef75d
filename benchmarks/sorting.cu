// CUB's stable block sorts, for sorting.py, which defines THREADS, ITEMS, ROUNDS and DIGIT_BITS.
// With DIGIT_BITS at 0 it is the merge sort.
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>

__device__ void sort(float (&keys)[ITEMS], int (&values)[ITEMS])
{
#if DIGIT_BITS
    using Sort = cub::BlockRadixSort<float, THREADS, ITEMS, int, DIGIT_BITS>;
    __shared__ Sort::TempStorage storage;
    Sort(storage).Sort(keys, values);
#else
    using Sort = cub::BlockMergeSort<float, THREADS, ITEMS, int>;
    __shared__ Sort::TempStorage storage;
    Sort(storage).StableSort(keys, values, [](float a, float b) { return a < b; });
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS)
    sort_rows(const float *__restrict__ x, float *__restrict__ sorted, int *__restrict__ order)
{
    int first = threadIdx.x * ITEMS, columns[ITEMS];
    size_t at = size_t(blockIdx.x) * THREADS * ITEMS + first;
    float keys[ITEMS];
    for (int i = 0; i < ITEMS; i++)
        keys[i] = x[at + i], columns[i] = first + i;
    sort(keys, columns);
    for (int i = 0; i < ITEMS; i++)
        sorted[at + i] = keys[i], order[at + i] = columns[i];
}

extern "C" __global__ void __launch_bounds__(THREADS) sort_repeatedly(int *seeds)
{
    int *own = seeds + (size_t(blockIdx.x) * THREADS + threadIdx.x) * ITEMS, values[ITEMS];
    float keys[ITEMS];
    for (int i = 0; i < ITEMS; i++)
        values[i] = own[i];
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < ITEMS; i++)
            keys[i] = values[i] = values[i] * 1664525u + 1013904223u;
        sort(keys, values);
        __syncthreads(); // CUB needs this before its storage is used again.
    }
    for (int i = 0; i < ITEMS; i++)
        own[i] = values[i];
}
