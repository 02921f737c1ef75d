// Cholesky. Shared memory holds the matrix, and after it the status or some columns of b.

GENERATED FACTOR(Item *a, int *info);
GENERATED SOLVE_ONE(const Item *a, Item *b);
GENERATED SOLVE_MANY(const Item *a, Item *b);

namespace {

constexpr int MATRIX_BYTES = (N * STRIDE * sizeof(Item) + 15) / 16 * 16;

INLINE Item &in_tile(Item *tile, int row, int column) { return tile[column * STRIDE + row]; }

template <class Action> INLINE void for_each_place(View a, Action action)
{
    if (a.is_column_major())
        for_each_of<N, N>(a, action);
    else
        for_each<N, N>(action);
}

INLINE void start_loading(View a, Item *tile)
{
    bool is_global = __isGlobal(a.data);
    for_each_place(a, [&](int row, int column) {
        if (column <= row)
            start_copy<sizeof(Item)>(&in_tile(tile, row, column), &a.at(row, column), is_global);
    });
}

// Columns past the end of b are solved as zeros.
template <int count> INLINE void solve_columns(Item *tile, Item *sides, View b, Index first)
{
    for_each_of<N, count>(b, [&](int row, int column) {
        sides[column * STRIDE + row] = first + column < b.columns ? b.at(row, first + column) : 0;
    });
    finish_copies();
    count == 1 ? SOLVE_ONE(tile, sides) : SOLVE_MANY(tile, sides);
    __syncthreads();
    for_each_of<N, count>(b, [&](int row, int column) {
        if (first + column < b.columns)
            b.at(row, first + column) = sides[column * STRIDE + row];
    });
    __syncthreads();
}

} // namespace

METHOD(factor, ARRAY(a))
{
    View a = VIEW(a);
    __syncthreads();
    if (!is_matrix("a", a, N, N)) {
        spoil(a);
        __syncthreads();
        return -1;
    }
    auto tile = reinterpret_cast<Item *>(scratch);
    auto status = reinterpret_cast<int *>(scratch + MATRIX_BYTES);
    start_loading(a, tile);
    if (threadIdx.x == 0)
        status[0] = 0, status[1] = N;
    finish_copies();
    FACTOR(tile, status);
    __syncthreads();

    // LAPACK also fails at a NaN.
    for (int i = threadIdx.x; i < N; i += THREADS)
        if (!(in_tile(tile, i, i) > 0) || i + 1 == status[0])
            atomicMin(&status[1], i);
    __syncthreads();
    int good_rows = status[1];
    for_each_place(a, [&](int row, int column) {
        if (column <= row)
            a.at(row, column) = row < good_rows ? in_tile(tile, row, column) : not_a_number();
    });
    __syncthreads();
    return good_rows == N ? 0 : good_rows + 1;
}

METHOD(solve, ARRAY(a), ARRAY(b))
{
    View a = VIEW(a), b = VIEW(b);
    __syncthreads();
    if (!is_matrix("a", a, N, N) || !has_rows("b", b, N)) {
        spoil(b);
        __syncthreads();
        return -1;
    }
    if (b.columns == 0)
        return 0;
    auto tile = reinterpret_cast<Item *>(scratch), sides = reinterpret_cast<Item *>(scratch + MATRIX_BYTES);
    start_loading(a, tile);
    if (b.columns == 1)
        solve_columns<1>(tile, sides, b, 0);
    else
        for (Index first = 0; first < b.columns; first += MANY)
            solve_columns<MANY>(tile, sides, b, first);
    return 0;
}
