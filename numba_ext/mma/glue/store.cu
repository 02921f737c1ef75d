// Tile.store. A thread holds pairs, so each warp turns its rows into wide chunks in shared memory.

namespace {

// A warp moves 16 rows of 128 bytes at a time. The padding puts rows in different banks.
enum : int { ROWS = 16, COLUMNS = 128 / sizeof(Item), PITCH = COLUMNS + 8 };
enum : int { CHUNK = 16 / sizeof(Item) };
static_assert(MARK_BYTES + THREADS / 32 * ROWS * PITCH * sizeof(Item) <= STORE_BYTES);

template <class Number> INLINE void put_pair(Number *target, float first, float second)
{
    struct alignas(2 * sizeof(Number)) Pair {
        Number first, second;
    };
    *reinterpret_cast<Pair *>(target) = {first, second};
}

INLINE unsigned rounded(float number)
{
#if IS_BFLOAT
    unsigned bits = __float_as_uint(number);
    return isnan(number) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#else
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number));
    return bits;
#endif
}

INLINE void put_pair(Half *target, float first, float second)
{
    unsigned pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn." PTX_ITEM "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
#else
    pair = rounded(first) | rounded(second) << 16;
#endif
    *reinterpret_cast<unsigned *>(target) = pair;
}

// Writes the staged items that `c` has places for, from its row `top` and its column `left`.
INLINE void write_out(const Item *staged, View c, int top, int left)
{
    int rows = int(c.rows) - top, columns = int(c.columns) - left;
    if (c.column_bytes == sizeof(Item) && c.rows_are_aligned_to(16) && columns >= COLUMNS) {
        int column = lane() % 8 * CHUNK;
#pragma unroll
        for (int pass = 0; pass < ROWS / 4; pass++)
            if (int row = 4 * pass + lane() / 8; row < rows)
                c.at<uint4>(top + row, left + column) =
                    *reinterpret_cast<const uint4 *>(staged + row * PITCH + column);
    } else if (rows > 0 && columns > 0) {
        bool down = c.is_column_major();
#pragma unroll 1
        for (unsigned place = lane(); place < ROWS * COLUMNS; place += 32) {
            int row = down ? place % ROWS : place / COLUMNS;
            int column = down ? place / ROWS : place % COLUMNS;
            if (row < rows && column < columns)
                c.at(top + row, left + column) = staged[row * PITCH + column];
        }
    }
}

INLINE bool is_result(View c)
{
    if (__isLocal(c.data))
        report(MISTAKE("'c' must be in global or shared memory, not a local array"), 0);
    else if (c.rows > M || c.columns > N)
        report(MISTAKE("'c' is %lld by %lld, expected up to %lld by %lld"),
               c.rows, c.columns, M, N);
    else
        return true;
    return false;
}

} // namespace

METHOD(store, ARRAY(held), ARRAY(c))
{
    View held = VIEW(held), c = VIEW(c);
    __syncthreads();
    if (!is_a_threads_share(held) || !is_result(c) || mark_in(scratch) == mark_of_a_mistake()) {
        spoil(c);
        __syncthreads();
        return -1;
    }
    Item *staged = reinterpret_cast<Item *>(scratch + MARK_BYTES) + threadIdx.x / 32 * ROWS * PITCH;
    Item *own = staged + lane() / 4 * PITCH + lane() % 4 * 2;
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++)
#pragma unroll
        for (int left = 0; left < N; left += COLUMNS) {
#pragma unroll
            for (int pair = 0; pair < COLUMNS / 4; pair++) {
                int i = slab * IN_SLAB + left / 2 + 2 * pair;
                put_pair(own + pair % 2 * 8 * PITCH + pair / 2 * 8, held.at<float>(i),
                         held.at<float>(i + 1));
            }
            __syncwarp();
            write_out(staged, c, top_row(slab), left);
            __syncwarp();
        }
    __syncthreads();
    return 0;
}
