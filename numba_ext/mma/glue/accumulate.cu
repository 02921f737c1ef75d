// Tile.accumulate: a pipeline of slices, each 64 deep, through shared memory to the tensor cores.
//
// A slice of a factor is made of lines of 64 items, which run the way the array's own items do.
// Usually a line is one row of `a`, or one column of `b`. In a transposed slice it runs across 64
// of those, and 64 such lines, one for each k, make a square. Either way, chunk c of line l is at
// place c ^ l % 8 in the line. That is wgmma's 128-byte swizzle, and it suits ldmatrix too.

namespace {

enum : int { DEPTH = 64, STEP = 16 };
enum : int { LINE_BYTES = 128, SQUARE_BYTES = 64 * LINE_BYTES, SWIZZLE_BYTES = 8 * LINE_BYTES };
enum : int { CHUNK = 8, CHUNK_BYTES = 16, LINES_AT_ONCE = THREADS / 8 };
enum : int { STAGE_BYTES = (M + N) * LINE_BYTES };
// How many slices the tensor cores may still be reading, and how many are on their way.
#ifndef X_RUN
#define X_RUN 4
#endif
enum : int { RUNNING = HAS_WGMMA && STAGES >= X_RUN, AHEAD = STAGES - 1 - RUNNING };

INLINE void copy_in_background(unsigned target, const char *source, int bytes)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global" X_HINT " [%0], [%1], 16, %2;" ::"r"(target),
                 "l"(__cvta_generic_to_global(source)), "r"(bytes)
                 : "memory");
#endif
}

INLINE uint4 gathered(const char *source, Index step, int count)
{
    unsigned items[CHUNK] = {};
#pragma unroll
    for (int i = 0; i < CHUNK; i++, source += step)
        if (i < count)
            items[i] = reinterpret_cast<const Half *>(source)->bits;
    return {items[0] | items[1] << 16, items[2] | items[3] << 16, items[4] | items[5] << 16,
            items[6] | items[7] << 16};
}

// Fetches the slices of `a`, or of the transpose of `b`, in order. What is missing reads as zero.
template <int size> struct Factor {
    const char *next;
    Index line_bytes, item_bytes;
    int extent;
    bool is_transposed, has_chunks, is_async;

    INLINE Factor(View x) : extent(x.rows), is_transposed(x.is_column_major())
    {
        line_bytes = is_transposed ? x.column_bytes : x.row_bytes;
        item_bytes = is_transposed ? x.row_bytes : x.column_bytes;
        Index starts = reinterpret_cast<Index>(x.data) | line_bytes;
        has_chunks = item_bytes == sizeof(Half) && starts % CHUNK_BYTES == 0;
        is_async = __CUDA_ARCH__ >= 800 && has_chunks && __isGlobal(x.data);
        next = x.data + threadIdx.x / 8 * line_bytes + threadIdx.x % 8 * CHUNK * item_bytes;
    }

    // In each round, the block moves LINES_AT_ONCE lines, and each thread one chunk.
    INLINE void fetch(unsigned slice, int depth)
    {
        int chunk = threadIdx.x % 8, own_line = threadIdx.x / 8;
        unsigned target = slice + own_line * LINE_BYTES + (chunk ^ own_line % 8) * CHUNK_BYTES;
        Index square_bytes = 64 * (is_transposed ? item_bytes : line_bytes);
        if (is_async && extent == size && depth == DEPTH) {
#pragma unroll
            for (int line = 0; line < size; line += LINES_AT_ONCE)
                copy_in_background(target + line * LINE_BYTES,
                                   next + line % 64 * line_bytes + line / 64 * square_bytes,
                                   CHUNK_BYTES);
        } else {
#pragma unroll 1
            for (unsigned line = 0; line < size; line += LINES_AT_ONCE) {
                int width = extent - int(line / 64 * 64);
                int lines = is_transposed ? depth : width, items = is_transposed ? width : depth;
                bool has_line = own_line + int(line % 64) < lines;
                move(target + line * LINE_BYTES,
                     next + line % 64 * line_bytes + line / 64 * square_bytes,
                     has_line ? max(min(items - CHUNK * chunk, CHUNK), 0) : 0);
            }
        }
        next += DEPTH * (is_transposed ? line_bytes : item_bytes);
    }

    INLINE void move(unsigned target, const char *source, int count) const
    {
        auto *place = static_cast<uint4 *>(__cvta_shared_to_generic(target));
        if (is_async)
            copy_in_background(target, source, count * sizeof(Half));
        else if (has_chunks && count == CHUNK)
            *place = *reinterpret_cast<const uint4 *>(source);
        else
            *place = gathered(source, item_bytes, count);
    }
};

#if HAS_WGMMA

INLINE Index descriptor(unsigned slice)
{
    // From the top: the swizzle, the bytes between groups of 8 lines, and those between squares.
    return 1ll << 62 | Index(SWIZZLE_BYTES / 16) << 32 | SQUARE_BYTES / 16 << 16 |
           slice / 16 % (1 << 14);
}

// What a descriptor gains from one k to the next STEP.
template <bool is_transposed> INLINE int step_of()
{
    return STEP * (is_transposed ? LINE_BYTES : sizeof(Half)) / 16;
}

// Starts adding a stage's product. The sums are the tensor cores' own until `finish`.
template <bool a_transposed, bool b_transposed> INLINE void multiply(float *sums, unsigned stage)
{
    Index a = descriptor(stage + threadIdx.x / 128 * SLABS * SQUARE_BYTES);
    Index b = descriptor(stage + M * LINE_BYTES);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < DEPTH / STEP; step++)
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++)
            asm volatile("wgmma.mma_async.sync.aligned.m64n" TEXT(N) "k16.f32." PTX_ITEM
                         "." PTX_ITEM " " WGMMA_OPERANDS ";"
                         : TIED((sums + slab * IN_SLAB))
                         : "l"(a + slab * SQUARE_BYTES / 16 + step * step_of<a_transposed>()),
                           "l"(b + step * step_of<b_transposed>()), "n"(int(a_transposed)),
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
    INLINE void fetch_next(Index left)
    {
        if (left > 0) {
            int depth = min(left, Index(DEPTH));
            a.fetch(fetching, depth);
            b.fetch(fetching + M * LINE_BYTES, depth);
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
    finish<0>(sums);
    constexpr int lead = AHEAD + (X_ORDER == 2 && RUNNING);
    // The first trips only fetch, and the last only multiply.
#pragma unroll 1
    for (Index k = -lead * DEPTH; k < a.columns; k += DEPTH) {
        Index left = a.columns - (k + lead * DEPTH);
        if constexpr (AHEAD == 0) {
            pipeline.fetch_next(left);
            pipeline.wait<0>();
            pipeline.multiply_next(sums);
            finish<0>(sums);
            __syncthreads();
        } else if constexpr (X_ORDER == 2 && RUNNING) {
            if (k >= 0) {
                pipeline.wait<AHEAD>();
                pipeline.multiply_next(sums);
                finish<1>(sums);
                __syncthreads();
            }
            pipeline.fetch_next(left);
        } else if constexpr (X_ORDER == 1) {
            if (k >= 0)
                pipeline.wait<AHEAD - 1>();
            pipeline.fetch_next(left);
            if (k >= 0)
                pipeline.multiply_next(sums);
            finish<RUNNING>(sums);
        } else {
            if (k >= 0) {
                // The barrier also shows that every warp has finished with the stage to refill.
                pipeline.wait<AHEAD - 1>();
                pipeline.multiply_next(sums);
            }
            pipeline.fetch_next(left);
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
