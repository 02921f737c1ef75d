// Tile.accumulate: a pipeline of slices, each 64 deep, through shared memory to the tensor cores.
//
// A slice of a factor is made of lines of 64 items, which run the way the array's own items do.
// Usually a line is one row of `a`, or one column of `b`. In a transposed slice it runs across 64
// of those, and 64 such lines, one for each k, make a square. Either way, chunk c of line l is at
// place c ^ l % 8 in the line. That is wgmma's 128-byte swizzle, and it suits ldmatrix too.

namespace {

constexpr int DEPTH = 64, STEP = 16;
constexpr int LINE_BYTES = 128, SQUARE_BYTES = 64 * LINE_BYTES, SWIZZLE_BYTES = 8 * LINE_BYTES;
constexpr int CHUNK = 8, CHUNK_BYTES = 16, LINES_AT_ONCE = THREADS / 8;
constexpr int STAGE_BYTES = (M + N) * LINE_BYTES;
// How many slices the tensor cores may still be reading, and how many are on their way.
#ifndef X_RUN
#define X_RUN 4
#endif
constexpr int RUNNING = HAS_WGMMA && STAGES >= X_RUN, AHEAD = STAGES - 1 - RUNNING;

// Fetches the slices of `a`, or of the transpose of `b`, in order. What is missing reads as zero.
template <int size> class Factor {
    const char *next;
    Index line_bytes, item_bytes, left;
    int extent;
    bool has_chunks;

    // Calls `move` with a chunk's target and source, and the number of its items that are there.
    template <class Move> INLINE void for_chunk(int round, unsigned slice, Move move) const
    {
        int chunk = threadIdx.x % 8, first = threadIdx.x / 8;
        int square = round * LINES_AT_ONCE / 64, line = round * LINES_AT_ONCE % 64;
        int deep = min(left, Index(DEPTH)), wide = extent - 64 * square;
        int lines = is_transposed ? deep : wide, items = is_transposed ? wide : deep;
        int count = first < lines - line ? max(min(items - CHUNK * chunk, CHUNK), 0) : 0;
        Index square_bytes = 64 * (is_transposed ? item_bytes : line_bytes);
        unsigned place = first * LINE_BYTES + (chunk ^ first % 8) * CHUNK_BYTES;
        move(slice + round * LINES_AT_ONCE * LINE_BYTES + place,
             next + line * line_bytes + square * square_bytes, count);
    }

    INLINE void through_registers(unsigned target, const char *source, int count) const
    {
        uint4 words = {};
        if (has_chunks && count == CHUNK) {
            words = *reinterpret_cast<const uint4 *>(source);
        } else {
            unsigned items[CHUNK] = {};
#pragma unroll
            for (int i = 0; i < CHUNK; i++, source += item_bytes)
                if (i < count)
                    items[i] = reinterpret_cast<const Half *>(source)->bits;
            words = {items[0] | items[1] << 16, items[2] | items[3] << 16,
                     items[4] | items[5] << 16, items[6] | items[7] << 16};
        }
        *static_cast<uint4 *>(__cvta_shared_to_generic(target)) = words;
    }

  public:
    bool is_transposed;

    INLINE Factor(View x) : left(x.columns), extent(x.rows), is_transposed(x.is_column_major())
    {
        line_bytes = is_transposed ? x.column_bytes : x.row_bytes;
        item_bytes = is_transposed ? x.row_bytes : x.column_bytes;
        Index starts = reinterpret_cast<Index>(x.data) | line_bytes;
        has_chunks = item_bytes == sizeof(Half) && starts % CHUNK_BYTES == 0;
        next = x.data + threadIdx.x / 8 * line_bytes + threadIdx.x % 8 * CHUNK * item_bytes;
        is_async = __CUDA_ARCH__ >= 800 && has_chunks && __isGlobal(x.data);
    }
    bool is_async;

    INLINE void fetch(unsigned slice)
    {
        constexpr int rounds = size / LINES_AT_ONCE;
        if (is_async) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
            for (int round = 0; round < rounds; round++)
                for_chunk(round, slice, [](unsigned target, const char *source, int count) {
                    asm volatile("cp.async.cg.shared.global" X_HINT " [%0], [%1], 16, %2;" ::"r"(target),
                                 "l"(__cvta_generic_to_global(source)), "r"(2 * count)
                                 : "memory");
                });
#endif
        } else {
#pragma unroll 1
            for (int round = 0; round < rounds; round++)
                for_chunk(round, slice, [&](unsigned target, const char *source, int count) {
                    through_registers(target, source, count);
                });
        }
        next += DEPTH * (is_transposed ? line_bytes : item_bytes);
        left -= DEPTH;
    }

    INLINE bool has_more() const { return left > 0; }
};

#if HAS_WGMMA

template <bool is_transposed> INLINE unsigned long long descriptor(unsigned slice, int k)
{
    unsigned start = slice + k * (is_transposed ? LINE_BYTES : sizeof(Half));
    // From the top: the swizzle, the bytes between groups of 8 lines, and those between squares.
    return 1ull << 62 | Index(SWIZZLE_BYTES / 16) << 32 | SQUARE_BYTES / 16 << 16 |
           start / 16 % (1 << 14);
}

// Starts adding a stage's product. The sums are the tensor cores' own until `finish`.
template <bool a_transposed, bool b_transposed> INLINE void multiply(float *sums, unsigned stage)
{
    // The shuffle tells ptxas that the warp agrees, so descriptors stay in uniform registers.
    unsigned group = __shfl_sync(~0u, threadIdx.x / 128, 0);
    unsigned a = stage + group * SLABS * SQUARE_BYTES, b = stage + M * LINE_BYTES;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < DEPTH; k += STEP)
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++)
            asm volatile("wgmma.mma_async.sync.aligned.m64n" TEXT(N) "k16.f32." PTX_ITEM
                         "." PTX_ITEM " " WGMMA_OPERANDS ";"
                         : TIED((sums + slab * IN_SLAB))
                         : "l"(descriptor<a_transposed>(a + slab * SQUARE_BYTES, k)),
                           "l"(descriptor<b_transposed>(b, k)), "n"(int(a_transposed)),
                           "n"(int(b_transposed))
                         : "memory");
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int running> INLINE void finish(float *sums)
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(running) : "memory");
    // NVVM must not use a sum before this.
#pragma unroll
    for (int slab = 0; slab < SLABS * !running; slab++)
        asm volatile("" : TIED((sums + slab * IN_SLAB))::"memory");
}

#else

// Four matrices of 8 by 8: two neighbours at one k, and then the same two at the next 8.
struct Patch {
    unsigned words[4];
};

template <bool is_transposed> INLINE Patch load_patch(unsigned slice, int start, int k)
{
    int within = lane() % 8, across = start + (lane() & 8), deep = k + lane() / 16 * 8;
    int line = (is_transposed ? across / 64 * 64 + deep : across) + within;
    int chunk = (is_transposed ? across % 64 : deep) / CHUNK;
    unsigned address = slice + line * LINE_BYTES + (chunk ^ within) * CHUNK_BYTES;
    Patch patch;
    unsigned *words = patch.words;
#define LOAD_MATRICES(form)                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])            \
                 : "r"(address)                                                              \
                 : "memory")
    if (is_transposed)
        LOAD_MATRICES(".trans");
    else
        LOAD_MATRICES("");
    return patch;
}

#define FOUR_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])

#if __CUDA_ARCH__ < 800
INLINE void multiply_8_deep(float *sums, unsigned upper, unsigned lower, unsigned b)
{
#if IS_BFLOAT
    // These tensor cores lack bfloat16. Each lane gathers the pairs that its own sums need.
#pragma unroll 1
    for (int pair = 0; pair < 4; pair++)
#pragma unroll
        for (int i = 0; i < 4; i++) {
            unsigned x = __shfl_sync(~0u, i < 2 ? upper : lower, pair, 4);
            unsigned y = __shfl_sync(~0u, b, (lane() % 4 * 2 + i % 2) * 4 + pair);
            sums[i] += __uint_as_float(x << 16) * __uint_as_float(y << 16);
            sums[i] += __uint_as_float(x & 0xffff0000) * __uint_as_float(y & 0xffff0000);
        }
#else
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : FOUR_SUMS
                 : "r"(upper), "r"(lower), "r"(b));
#endif
}
#endif

INLINE void multiply_16_deep(float *sums, Patch a, unsigned near, unsigned far)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." PTX_ITEM "." PTX_ITEM ".f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : FOUR_SUMS
                 : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(near),
                   "r"(far));
#else
    multiply_8_deep(sums, a.words[0], a.words[1], near);
    multiply_8_deep(sums, a.words[2], a.words[3], far);
#endif
}

template <bool a_transposed, bool b_transposed> INLINE void multiply(float *sums, unsigned stage)
{
#pragma unroll 1
    for (int k = 0; k < DEPTH; k += STEP) {
        Patch a[SLABS];
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++)
            a[slab] = load_patch<a_transposed>(stage, top_row(slab), k);
#pragma unroll
        for (int column = 0; column < N; column += 16) {
            Patch b = load_patch<b_transposed>(stage + M * LINE_BYTES, column, k);
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++) {
                float *own = sums + slab * IN_SLAB + column / 2;
                multiply_16_deep(own, a[slab], b.words[0], b.words[2]);
                multiply_16_deep(own + 4, a[slab], b.words[1], b.words[3]);
            }
        }
    }
}

template <int running> INLINE void finish(float *) {}

#endif

class Pipeline {
    Factor<M> a;
    Factor<N> b;
    unsigned first, fetching, multiplying;

    INLINE unsigned after(unsigned stage) const
    {
        return stage == first + (STAGES - 1) * STAGE_BYTES ? first : stage + STAGE_BYTES;
    }

  public:
    INLINE Pipeline(char *scratch, View a, View b)
        : a(a), b(View{b.data, b.columns, b.rows, b.column_bytes, b.row_bytes})
    {
        first = (int(__cvta_generic_to_shared(scratch)) + SWIZZLE_BYTES - 1) & -SWIZZLE_BYTES;
        fetching = multiplying = first;
    }

    // Past the last slice it still makes a group, so that waits can count back.
    INLINE void fetch_next()
    {
        if (a.has_more()) {
            a.fetch(fetching);
            b.fetch(fetching + M * LINE_BYTES);
            fetching = after(fetching);
        }
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.commit_group;" ::: "memory");
#endif
    }

    // Makes all but the latest `pending` slices visible to the tensor cores.
    template <int pending> INLINE void wait() const
    {
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
#if HAS_WGMMA && !defined(X_NOFENCE)
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
        __syncthreads();
    }

    INLINE void multiply_next(float *sums)
    {
        if (a.is_transposed)
            b.is_transposed ? multiply<true, true>(sums, multiplying)
                            : multiply<true, false>(sums, multiplying);
        else
            b.is_transposed ? multiply<false, true>(sums, multiplying)
                            : multiply<false, false>(sums, multiplying);
        multiplying = after(multiplying);
    }
};

INLINE void add_product(char *scratch, View a, View b, float *sums)
{
    Pipeline pipeline(scratch, a, b);
#pragma unroll 1
    for (int slice = 0; slice < AHEAD + (X_ORDER == 2 && RUNNING); slice++)
        pipeline.fetch_next();
    finish<0>(sums);
#pragma unroll 1
    for (Index left = a.columns; left > 0; left -= DEPTH) {
        if constexpr (AHEAD == 0) {
            pipeline.fetch_next();
            pipeline.wait<0>();
            pipeline.multiply_next(sums);
            finish<0>(sums);
            __syncthreads();
        } else if constexpr (X_ORDER == 2 && RUNNING) {
            pipeline.wait<AHEAD>();
            pipeline.multiply_next(sums);
            finish<1>(sums);
            __syncthreads();
            pipeline.fetch_next();
        } else {
            // The barrier also shows that every warp has finished with the stage to refill.
            pipeline.wait<AHEAD - 1>();
            if (X_ORDER == 1) pipeline.fetch_next();
            pipeline.multiply_next(sums);
            if (X_ORDER != 1) pipeline.fetch_next();
            finish<RUNNING>(sums);
        }
    }
    finish<0>(sums);
}

INLINE bool are_factors(View a, View b)
{
    if (__isLocal(a.data) || __isLocal(b.data))
        report(MISTAKE("'a' and 'b' must be in global or shared memory, not local arrays"), 0);
    else if (a.rows > M || b.columns > N || a.columns != b.rows)
        report(MISTAKE("'a' is %lld by %lld and 'b' is %lld by %lld, expected up to " TEXT(M)
                       " by k and k by up to " TEXT(N)),
               a.rows, a.columns, b.rows, b.columns);
    else
        return true;
    return false;
}

} // namespace

// It needs no closing barrier: the last slice has landed before the one in its last trip.
METHOD(accumulate, ARRAY(a), ARRAY(b), ARRAY(held))
{
    View a = VIEW(a), b = VIEW(b), held = VIEW(held);
    __syncthreads();
    if (!is_a_threads_share(held)) {
        spoil<float>(held);
        return -1;
    }
    bool is_right = are_factors(a, b);
    float sums[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        sums[i] = is_right ? held.at<float>(i) : not_a_number<float>();
    if (!is_right)
        a.columns = 0;
    add_product(scratch, a, b, sums);
#pragma unroll
    for (int i = 0; i < HELD; i++)
        held.at<float>(i) = sums[i];
    return is_right ? 0 : -1;
}
