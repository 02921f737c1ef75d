// Tile.accumulate: a pipeline of slices, through a ring of stages in shared memory.

namespace {

enum : int { STAGE_BYTES = (M + N) * LINE_BYTES };
// How many slices the tensor cores may still be reading when a warp goes on.
enum : int { RUNNING = HAS_WGMMA && STAGES > 2 };
// Whether half of the groups fetch while the others multiply. That takes a stage more.
enum : int { TAKES_TURNS = HAS_WGMMA && STAGES > 3 && THREADS > 128 };
enum : int { AHEAD = STAGES - RUNNING - TAKES_TURNS };

// Unlike __syncthreads, groups may call it from different places.
INLINE void meet() { asm volatile("barrier.sync 0;" ::: "memory"); }

// Makes the oldest slice visible to the tensor cores.
INLINE void wait_for_slice()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
#endif
#if HAS_WGMMA
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    meet();
}

INLINE void add_product(char *scratch, View left, View right, float *sums)
{
    Factor<M> a(left);
    Factor<N> b({right.data, right.columns, right.rows, right.column_bytes, right.row_bytes});
    // The next multiple of the swizzle's size, which is past the mark.
    unsigned first = (int(__cvta_generic_to_shared(scratch)) + SWIZZLE_BYTES) & -SWIZZLE_BYTES;
    unsigned last = first + (STAGES - 1) * STAGE_BYTES, fetching = first, multiplying = first;
    auto after = [=](unsigned stage) { return stage == last ? first : stage + STAGE_BYTES; };
    // The shuffle tells ptxas that the warp agrees on it.
    int group = __shfl_sync(~0u, threadIdx.x / 128, 0), slices = a.full_slices + (a.rest > 0);
    bool fetches_first = TAKES_TURNS && group % 2;
    // At the edge of a product, some groups may have no rows.
    int products = group * SLABS * SLAB < a.extent ? slices : 0;
    auto make_trip = [&](int trip, bool multiplies) {
        bool waits = unsigned(trip) < slices;
        if (waits && !fetches_first)
            wait_for_slice();
        if (multiplies) {
            multiply(a.is_transposed, b.is_transposed, sums, multiplying, group);
            multiplying = after(multiplying);
            finish<RUNNING>(sums);
        }
        if (waits && fetches_first)
            wait_for_slice();
        // No warp may still need the stage to refill. With turns, the other barrier shows that.
        if (waits && !TAKES_TURNS)
            meet();
        if (trip + AHEAD < slices) {
            a.fetch(trip + AHEAD, fetching);
            b.fetch(trip + AHEAD, fetching + M * LINE_BYTES);
            fetching = after(fetching);
        }
#if __CUDA_ARCH__ >= 800
        // Every trip makes a group of copies, so that waits can count back.
        asm volatile("cp.async.commit_group;" ::: "memory");
#endif
    };
    finish<0>(sums);
    // The first trips only fetch, and the last only multiply. Those that multiply have a loop of
    // their own: from 13.4, ptxas runs wgmmas one at a time in a loop that may skip them all.
#pragma unroll 1
    for (int trip = -AHEAD; trip < slices + TAKES_TURNS;) {
        if (trip == fetches_first && products > 0) {
#pragma unroll 1
            do
                make_trip(trip++, true);
            while (trip - fetches_first < products);
            finish<0>(sums);
        } else {
            make_trip(trip++, false);
        }
    }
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

// It needs no closing barrier: all of `a` and `b` has been read before the last `wait_for_slice`.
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
    if (!is_right) {
        a.columns = 0;
        if (threadIdx.x == 0)
            mark_in(scratch) = mark_of_a_mistake();
    }
    add_product(scratch, a, b, sums);
#pragma unroll
    for (int i = 0; i < HELD; i++)
        held.at<float>(i) = sums[i];
    return is_right ? 0 : -1;
}
