// Multiplying a slice of `a` by the slice of `b` that follows it, by wgmma or else by mma.sync.

namespace {

#if HAS_WGMMA

template <bool is_transposed> INLINE Index descriptor(unsigned stage, int offset, int k)
{
    unsigned sixteens = stage / 16 % (1 << 14) + offset / 16;
    sixteens += k * (is_transposed ? LINE_BYTES : sizeof(Half)) / 16;
    // From the top: the swizzle, the bytes between groups of 8 lines, and those between squares.
    return 1ll << 62 | Index(SWIZZLE_BYTES / 16) << 32 | (sixteens + (SQUARE_BYTES / 16 << 16));
}

// Starts adding a stage's product. The sums are the tensor cores' own until `finish`.
template <bool a_transposed, bool b_transposed>
INLINE void multiply(float *sums, unsigned stage, int group)
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < DEPTH; k += STEP)
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            Index a = descriptor<a_transposed>(stage, (group * SLABS + slab) * SQUARE_BYTES, k);
            Index b = descriptor<b_transposed>(stage, M * LINE_BYTES, k);
            asm volatile("wgmma.mma_async.sync.aligned.m64n" TEXT(N) "k16.f32." PTX_ITEM
                         "." PTX_ITEM " " WGMMA_OPERANDS ";"
                         : TIED((sums + slab * IN_SLAB))
                         : "l"(a), "l"(b), "n"(int(a_transposed)), "n"(int(b_transposed))
                         : "memory");
        }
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

template <bool a_transposed, bool b_transposed>
INLINE void multiply(float *sums, unsigned stage, int)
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

INLINE void multiply(bool a_transposed, bool b_transposed, float *sums, unsigned stage, int group)
{
    if (a_transposed && b_transposed)
        multiply<true, true>(sums, stage, group);
    else if (a_transposed)
        multiply<true, false>(sums, stage, group);
    else if (b_transposed)
        multiply<false, true>(sums, stage, group);
    else
        multiply<false, false>(sums, stage, group);
}

} // namespace
