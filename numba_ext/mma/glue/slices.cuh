// Fetching the factors to shared memory, in slices that are each 64 deep.
//
// A slice of a factor is made of lines of 64 items, which run the way the array's own items do.
// Usually a line is one row of `a`, or one column of `b`. In a transposed slice it runs across 64
// of those, and 64 such lines, one for each k, make a square. Either way, chunk c of line l is at
// place c ^ l % 8 in the line. That is wgmma's 128-byte swizzle, and it suits ldmatrix too.

namespace {

enum : int { DEPTH = 64, STEP = 16 };
enum : int { LINE_BYTES = 128, SQUARE_BYTES = 64 * LINE_BYTES, SWIZZLE_BYTES = 8 * LINE_BYTES };
enum : int { CHUNK = 8, CHUNK_BYTES = 16, SECTOR_BYTES = 32, LINES_AT_ONCE = THREADS / 8 };

// Hides how a number was made, or NVVM would make it again in every trip.
INLINE int kept(int number)
{
    asm volatile("" : "+r"(number));
    return number;
}

// Copies the first `count` items of a chunk, and zeroes the rest.
INLINE void copy_part(unsigned target, const char *source, int count)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target),
                 "l"(__cvta_generic_to_global(source)), "r"(2 * count)
                 : "memory");
#endif
}

// The same for a chunk that is whole or missing, in fewer instructions.
template <bool is_cached>
INLINE void copy_whole(unsigned target, const char *source, unsigned is_there)
{
#if __CUDA_ARCH__ >= 800
#define COPY_WHOLE(cache)                                                            \
    asm volatile("{ .reg .pred missing; setp.eq.u32 missing, %2, 0;"                 \
                 "cp.async." cache ".shared.global [%0], [%1], 16, missing; }"       \
                 :                                                                   \
                 : "r"(target), "l"(__cvta_generic_to_global(source)), "r"(is_there) \
                 : "memory")
    if (is_cached)
        COPY_WHOLE("ca");
    else
        COPY_WHOLE("cg");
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
// In each round the block moves LINES_AT_ONCE lines, and each thread one chunk.
template <int size> struct Factor {
    enum : int { ROUNDS = size / LINES_AT_ONCE, IN_SQUARE = 64 / LINES_AT_ONCE };
    const char *next;
    Index line_bytes, item_bytes, square_bytes, slice_bytes;
    int extent, full_slices, rest, place;
    // How many slices come by cp.async, in chunks that are all whole or missing.
    int plain_slices;
    // For a full slice and for the rest, a bit for each round whose chunk the factor has.
    unsigned in_full = 0, in_rest = 0;
    bool is_transposed, has_chunks, is_async, splits_sectors;

    INLINE Factor(View x) : extent(x.rows), is_transposed(x.is_column_major())
    {
        full_slices = size_t(x.columns) / DEPTH, rest = size_t(x.columns) % DEPTH;
        line_bytes = is_transposed ? x.column_bytes : x.row_bytes;
        item_bytes = is_transposed ? x.row_bytes : x.column_bytes;
        square_bytes = 64 * x.row_bytes, slice_bytes = DEPTH * x.column_bytes;
        next = x.data + own_line() * line_bytes + own_item() * item_bytes;
        place = kept(own_line() * LINE_BYTES + (threadIdx.x ^ own_line()) % 8 * CHUNK_BYTES);

        Index starts = reinterpret_cast<Index>(x.data) | line_bytes;
        has_chunks = item_bytes == sizeof(Half) && starts % CHUNK_BYTES == 0;
        is_async = __CUDA_ARCH__ >= 800 && has_chunks && __isGlobal(x.data);
        // A line that starts in the middle of a 32-byte sector would fetch each sector twice from
        // the L2 cache. It is quicker through the L1 cache, which would slow any other line.
        Index line_start = reinterpret_cast<Index>(x.data) + own_line() * line_bytes;
        splits_sectors = kept(__any_sync(~0u, line_start % SECTOR_BYTES));
        bool has_short_steps = line_bytes == int(line_bytes) && square_bytes == int(square_bytes);
        bool is_plain = is_async && has_short_steps && !(is_transposed && extent % CHUNK);
        plain_slices = kept(is_plain ? full_slices + (is_transposed || rest % CHUNK == 0) : 0);
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            in_full |= (count_in(round, DEPTH) > 0) << round;
            in_rest |= (count_in(round, rest) > 0) << round;
        }
        in_full = kept(in_full), in_rest = kept(in_rest);
    }

    // A warp takes every other one of 8 lines, so that all or none of its lines split sectors.
    INLINE static int own_line()
    {
        return threadIdx.x / 64 * 8 + threadIdx.x / 8 % 4 * 2 + threadIdx.x / 32 % 2;
    }
    INLINE static int own_item() { return threadIdx.x % 8 * CHUNK; }
    INLINE static int square_of(unsigned round) { return round / IN_SQUARE; }
    INLINE static int line_of(unsigned round) { return round % IN_SQUARE * LINES_AT_ONCE; }

    // How many items of a round's chunk the factor has, in a slice of this depth.
    INLINE int count_in(int round, int depth) const
    {
        int width = extent - 64 * square_of(round);
        int lines = is_transposed ? depth : width, items = is_transposed ? width : depth;
        return own_line() + line_of(round) < lines ? max(min(items - own_item(), CHUNK), 0) : 0;
    }

    INLINE void fetch(int slice, unsigned start)
    {
        unsigned target = start + place;
        if (slice < plain_slices) {
            // Every instruction here can keep the tensor cores waiting.
            unsigned there = slice < full_slices ? in_full : in_rest;
            splits_sectors ? copy_all<true>(target, there) : copy_all<false>(target, there);
        } else {
#pragma unroll 1
            for (int round = 0; round < ROUNDS; round++, target += LINES_AT_ONCE * LINE_BYTES)
                move(target, source_of(round, square_bytes, line_bytes),
                     count_in(round, slice < full_slices ? DEPTH : rest));
        }
        next += slice_bytes;
    }

    template <bool is_cached> INLINE void copy_all(unsigned target, unsigned there) const
    {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++, target += LINES_AT_ONCE * LINE_BYTES)
            copy_whole<is_cached>(target, source_of(round, int(square_bytes), int(line_bytes)),
                                  there & 1 << round);
    }

    INLINE const char *source_of(int round, Index square_step, Index line_step) const
    {
        return next + square_of(round) * square_step + line_of(round) * line_step;
    }

    INLINE void move(unsigned target, const char *source, int count) const
    {
        auto *words = static_cast<uint4 *>(__cvta_shared_to_generic(target));
        if (is_async)
            copy_part(target, source, count);
        else if (has_chunks && count == CHUNK)
            *words = *reinterpret_cast<const uint4 *>(source);
        else
            *words = gathered(source, item_bytes, count);
    }
};

} // namespace
