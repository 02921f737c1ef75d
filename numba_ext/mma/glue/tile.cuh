// What a tile's methods share: the layout of _layout.py, and the reporting of mistakes.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HAS_WGMMA 1
#else
#define HAS_WGMMA 0
#endif

#if IS_BFLOAT
#define PTX_ITEM "bf16"
#else
#define PTX_ITEM "f16"
#endif

#define TEXT_NOW(x) #x
#define TEXT(x) TEXT_NOW(x)
#define MISTAKE(text) "numba_ext: " TITLE ": " text ". The result is NaN.\n"

#if HAS_WGMMA
// ptxas serialises wgmma in a kernel that calls printf. So runtime/_mailboxes.py prints this.
struct Mailbox {
    Index is_full, numbers[4];
    char format[216];
};
extern "C" {
__device__ volatile Mailbox *MAILBOX;
}
#endif

namespace {

// A constexpr would become a variable of the module, which could then have only one variant.
enum : int { HELD = M * N / THREADS };
enum : int { SLAB = 64, IN_SLAB = N / 2, SLABS = HELD / IN_SLAB, MARK_BYTES = 16 };

INLINE int lane()
{
    return threadIdx.x % 32;
}

// The first of the 16 rows that the caller's warp has in one of its slabs.
INLINE int top_row(int slab)
{
    return (threadIdx.x / 128 * SLABS + slab) * SLAB + threadIdx.x / 32 % 4 * 16;
}

INLINE void report(const char *format, Index a, Index b = 0, Index c = 0, Index d = 0)
{
    if (!is_first_report())
        return;
#if HAS_WGMMA
    volatile Mailbox *box = MAILBOX;
    if (!box || box->is_full)
        return;
    box->numbers[0] = a, box->numbers[1] = b, box->numbers[2] = c, box->numbers[3] = d;
    volatile char *letter = box->format;
#pragma unroll 1
    do
        *letter++ = *format;
    while (*format++);
    __threadfence_system();
    box->is_full = 1;
#else
    printf(format, a, b, c, d);
#endif
}

// Work on the sums, such as a `max`, can turn NaN into a number. So a mistake in `accumulate` also
// leaves this mark at the start of the scratch area, for `store`. Nothing clears the area, so the
// mark is one that only this block of this launch makes.
INLINE unsigned long long mark_of_a_mistake()
{
    unsigned long long block = blockIdx.x | Index(blockIdx.y) << 32 | size_t(blockIdx.z) << 48;
    return block ^ (launch_number() + 1) * 0x9e3779b97f4a7c15;
}

INLINE volatile unsigned long long &mark_in(char *scratch)
{
    return *reinterpret_cast<unsigned long long *>(scratch);
}

INLINE bool is_a_threads_share(View held)
{
    if (!__isLocal(held.data))
        report(MISTAKE("'held' must be a local array"), 0);
    else if (held.rows != HELD)
        report(MISTAKE("'held' has length %lld, expected %lld"), held.rows, HELD);
    else
        return true;
    return false;
}

} // namespace
