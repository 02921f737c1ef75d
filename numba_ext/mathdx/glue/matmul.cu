// Matmul. Both factors go into shared memory, in cuBLASDx's own layouts. The sums are made in
// registers, and leave through shared memory so that whole lines are written.

struct Tensor {
    void *data;
};

GENERATED EXECUTE(Tensor a, Tensor b, Tensor sums);
GENERATED PLACE_IN_A(Tensor a, int *row, int *column, int *index, void *address);
GENERATED PLACE_IN_B(Tensor b, int *row, int *column, int *index, void *address);
GENERATED PLACE_IN_C(int *index, int *row, int *column);
GENERATED IS_ACTIVE(int *answer);
GENERATED IS_IN_BOUNDS(int *index, int *answer);

namespace {

template <class T> INLINE T widen(T x) { return x; }

INLINE float widen(Half x)
{
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

template <class T> INLINE void narrow(T x, T &to) { to = x; }

INLINE void narrow(float x, Half &to) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }

// Arithmetic on sums and on alpha and beta, which come as two parts whatever their type is.
template <class T> struct Number {
    using Part = T;
    static INLINE T times(Part real, Part, T x) { return real * x; }
    static INLINE T plus(T x, T y) { return x + y; }
};

template <class T> struct Number<Complex<T>> {
    using Part = T;
    static INLINE Complex<T> times(Part real, Part imag, Complex<T> x)
    {
        if (imag == 0) // Or one infinite part would make the other a NaN.
            return {real * x.real, real * x.imag};
        return {real * x.real - imag * x.imag, real * x.imag + imag * x.real};
    }
    static INLINE Complex<T> plus(Complex<T> x, Complex<T> y)
    {
        return {x.real + y.real, x.imag + y.imag};
    }
};

using Sum = decltype(widen(Item{}));
using Math = Number<Sum>;
using Part = Math::Part;

constexpr int CHUNK = 16, PER_CHUNK = CHUNK / sizeof(Item), SUMS = C_BYTES / sizeof(Sum);
constexpr int B_START = (A_BYTES + CHUNK - 1) / CHUNK * CHUNK;
static_assert(B_START + B_BYTES <= SCRATCH_BYTES, "cuBLASDx pads these factors");

template <int columns> INLINE bool moves_in_chunks(View x)
{
    return columns % PER_CHUNK == 0 && x.column_bytes == sizeof(Item) && x.rows_are_aligned_to(CHUNK);
}

template <bool is_a> INLINE int index_in(Item *tile, int row, int column)
{
    int index;
    void *address;
    is_a ? PLACE_IN_A({tile}, &row, &column, &index, &address)
         : PLACE_IN_B({tile}, &row, &column, &index, &address);
    return index;
}

template <bool is_a, int rows, int columns> INLINE void start_loading(View x, Item *tile)
{
    auto copy_item = [&](int row, int column) {
        tile[index_in<is_a>(tile, row, column)] = x.at(row, column);
    };
    if (!moves_in_chunks<columns>(x)) {
        for_each_of<rows, columns>(x, copy_item);
        return;
    }
    bool is_global = __isGlobal(x.data);
    for_each<rows, (columns + PER_CHUNK - 1) / PER_CHUNK>([&](int row, int chunk) {
        int column = chunk * PER_CHUNK, first = index_in<is_a>(tile, row, column);
        // The layout is not documented to keep a chunk together.
        int last = index_in<is_a>(tile, row, column + PER_CHUNK - 1);
        if (first % PER_CHUNK == 0 && last == first + PER_CHUNK - 1)
            start_copy<CHUNK>(tile + first, x.data + row * x.row_bytes + chunk * CHUNK, is_global);
        else
#pragma unroll 1
            for (int i = 0; i < PER_CHUNK; i++)
                copy_item(row, column + i);
    });
}

// Hands each of this thread's sums to `finish`, and puts what that returns in the tile.
template <class Finish> INLINE void lay_out(const Sum *sums, Aligned *tile, Finish finish)
{
    int is_active;
    IS_ACTIVE(&is_active);
    if (!is_active)
        return;
#pragma unroll
    for (int i = 0; i < SUMS; i++) {
        int index = i, row, column, is_in_bounds;
        IS_IN_BOUNDS(&index, &is_in_bounds);
        PLACE_IN_C(&index, &row, &column);
        if (is_in_bounds) {
            Aligned result;
            narrow(finish(sums[i], row, column), result.item);
            tile[row * RESULT_STRIDE + column] = result;
        }
    }
}

INLINE void store(const Aligned *tile, View c)
{
    if (!moves_in_chunks<N>(c)) {
        for_each_of<M, N>(c, [&](int row, int column) {
            c.at(row, column) = tile[row * RESULT_STRIDE + column].item;
        });
        return;
    }
    for_each<M, (N + PER_CHUNK - 1) / PER_CHUNK>([&](int row, int chunk) {
        auto from = reinterpret_cast<const uint4 *>(tile + row * RESULT_STRIDE);
        reinterpret_cast<uint4 *>(c.data + row * c.row_bytes)[chunk] = from[chunk];
    });
}

} // namespace

METHOD(call, ARRAY(a), ARRAY(b), ARRAY(c), Part alpha, Part alpha_imag, Part beta, Part beta_imag)
{
    View a = VIEW(a), b = VIEW(b), c = VIEW(c);
    __syncthreads();
    if (!is_matrix("a", a, M, K) || !is_matrix("b", b, K, N) || !is_matrix("c", c, M, N)) {
        spoil(c);
        __syncthreads();
        return -1;
    }
    auto tile_a = reinterpret_cast<Item *>(scratch), tile_b = reinterpret_cast<Item *>(scratch + B_START);
    start_loading<true, M, K>(a, tile_a);
    start_loading<false, K, N>(b, tile_b);
    finish_copies();

    alignas(CHUNK) Sum sums[SUMS] = {};
    EXECUTE({tile_a}, {tile_b}, {sums});
    __syncthreads();

    auto tile_c = reinterpret_cast<Aligned *>(scratch);
    if (beta == 0 && beta_imag == 0)
        lay_out(sums, tile_c, [&](Sum sum, int, int) { return Math::times(alpha, alpha_imag, sum); });
    else
        lay_out(sums, tile_c, [&](Sum sum, int row, int column) {
            Sum kept = Math::times(beta, beta_imag, widen(c.at(row, column)));
            return Math::plus(Math::times(alpha, alpha_imag, sum), kept);
        });
    __syncthreads();
    store(tile_c, c);
    __syncthreads();
    return 0;
}
