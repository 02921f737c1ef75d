// What all the glue has in common. glue.py defines PREFIX, TITLE, ITEM and THREADS.
//
// Every function starts with a barrier, so it sees the block's earlier writes and can take the
// scratch area. One that touches the caller's shared or global arrays also ends with one.

#pragma nv_diag_suppress 177 // No file uses all that is here.

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
// Returns -1 if an array has the wrong shape, or is in the wrong memory.
#define METHOD(name, ...) extern "C" __device__ int JOIN(PREFIX, name)(char *scratch, __VA_ARGS__)
#define GENERATED extern "C" __device__ void
#define INLINE __device__ __forceinline__

// An array comes as the fields of a View.
#define ARRAY(x) char *x##_0, Index x##_1, Index x##_2, Index x##_3, Index x##_4
#define VIEW(x) View{x##_0, x##_1, x##_2, x##_3, x##_4}

namespace {

using Index = long long;

struct Half {
    unsigned short bits;
};

// As in Numba, it is aligned only as its parts are.
template <class Part> struct Complex {
    Part real, imag;
};

using Item = ITEM;

// As libmathdx wants it, and as one instruction can move it.
struct alignas(sizeof(Item)) Aligned {
    Item item;
};

struct View {
    char *data;
    Index rows, columns, row_bytes, column_bytes;

    template <class Number = Item> INLINE Number &at(Index row, Index column = 0) const
    {
        return *reinterpret_cast<Number *>(data + row * row_bytes + column * column_bytes);
    }

    INLINE bool rows_are_aligned_to(unsigned bytes) const
    {
        return ((reinterpret_cast<Index>(data) | row_bytes) & (bytes - 1)) == 0;
    }

    // Then neighbouring threads should take neighbouring rows.
    INLINE bool is_column_major() const
    {
        return column_bytes != sizeof(Item) && row_bytes == sizeof(Item);
    }
};

// With all bits set, a float of any width is a NaN.
template <class Number = Item> INLINE Number not_a_number()
{
    Number item;
    memset(&item, 0xff, sizeof item);
    return item;
}

// Fills it with NaN, so that no caller can take it for a result.
template <class Number = Item> INLINE void spoil(View x, bool alone = false)
{
    alone |= __isLocal(x.data);
#pragma unroll 1
    for (Index row = alone ? 0 : threadIdx.x; row < x.rows; row += alone ? 1 : THREADS)
#pragma unroll 1
        for (Index column = 0; column < x.columns; column++)
            x.at<Number>(row, column) = not_a_number<Number>();
}

#ifndef LAST_REPORTED
#define LAST_REPORTED last_reported
#endif
__device__ unsigned long long LAST_REPORTED = ~0ull;

INLINE unsigned long long launch_number()
{
    unsigned long long launch;
    asm("mov.u64 %0, %%gridid;" : "=l"(launch));
    return launch;
}

// Once for each launch, however many blocks make the mistake.
INLINE bool is_first_report()
{
    unsigned long long launch = launch_number();
    return threadIdx.x == 0 && atomicExch(&LAST_REPORTED, launch) != launch;
}

// Each thread moves only a share of the block's array, and all of its own. Numba's types do not
// say where an array is.
INLINE bool is_in_place(const char *name, View x, bool is_per_thread)
{
    if (bool(__isLocal(x.data)) == is_per_thread)
        return true;
    if (is_first_report())
        printf("numba_ext: " TITLE ": '%s' must be %s. The result is NaN.\n", name,
               is_per_thread ? "a local array" : "in global or shared memory, not a local array");
    return false;
}

INLINE bool is_matrix(const char *name, View x, Index rows, Index columns)
{
    if (x.rows == rows && x.columns == columns)
        return is_in_place(name, x, false);
    if (is_first_report())
        printf("numba_ext: " TITLE ": '%s' is %lld by %lld, expected %lld by %lld. "
               "The result is NaN.\n", name, x.rows, x.columns, rows, columns);
    return false;
}

INLINE bool has_rows(const char *name, View x, Index rows, bool is_per_thread = false)
{
    if (x.rows == rows)
        return is_in_place(name, x, is_per_thread);
    if (is_first_report())
        printf("numba_ext: " TITLE ": '%s' has length %lld, expected %lld. The result is NaN.\n",
               name, x.rows, rows);
    return false;
}

// Shares the places of a matrix among the threads. Small ones get straight-line code.
template <unsigned rows, unsigned columns, class Action> INLINE void for_each(Action action)
{
    constexpr unsigned count = rows * columns, rounds = (count + THREADS - 1) / THREADS;
#pragma unroll(rounds <= 32 ? rounds : 8)
    for (unsigned round = 0; round < rounds; round++) {
        unsigned place = round * THREADS + threadIdx.x;
        if (count % THREADS != 0 && place >= count)
            break;
        if (THREADS % columns == 0)
            action(round * (THREADS / columns) + threadIdx.x / columns, threadIdx.x % columns);
        else
            action(place / columns, place % columns);
    }
}

// The same, in the order that suits `x`, and in few registers.
template <unsigned rows, unsigned columns, class Action>
INLINE void for_each_of(View x, Action action)
{
    bool down = x.is_column_major();
#pragma unroll 4
    for (unsigned place = threadIdx.x; place < rows * columns; place += THREADS)
        action(down ? place % rows : place / columns, down ? place / rows : place % columns);
}

// Into shared memory. It is complete only after `finish_copies`.
template <int bytes> INLINE void start_copy(void *to, const void *from, bool is_global)
{
#if __CUDA_ARCH__ >= 800
    if (is_global) {
        unsigned target = __cvta_generic_to_shared(to);
        auto source = __cvta_generic_to_global(from);
        if (bytes == 16)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
        else
            asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(source), "n"(bytes) : "memory");
        return;
    }
#endif
    struct alignas(bytes) Bits {
        unsigned words[bytes / 4];
    };
    *static_cast<Bits *>(to) = *static_cast<const Bits *>(from);
}

INLINE void finish_copies()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

} // namespace
