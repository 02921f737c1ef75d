// FFT. Thread t holds the items t, t + THREADS, and so on, up to SIZE.

GENERATED FORWARD(Aligned *held, void *scratch);
GENERATED INVERSE(Aligned *held, void *scratch);

namespace {

INLINE unsigned place_of(int i) { return threadIdx.x + i * THREADS; }

// Bluestein's algorithm, for a size with large factors, needs more places than there are items.
INLINE bool is_in_row(int i)
{
    return (i + 1) * THREADS <= SIZE || (i * THREADS < SIZE && place_of(i) < SIZE);
}

INLINE bool is_held(View held) { return has_rows("held", held, HELD, true); }

// Every index is a constant, or `held` could not stay in registers.
INLINE int spoil_held(View held)
{
    if (held.rows != HELD) {
        spoil(held, true);
        return -1;
    }
#pragma unroll
    for (int i = 0; i < HELD; i++)
        held.at(i) = not_a_number();
    return -1;
}

template <class Moved> INLINE void load_as(View row, View held)
{
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        Moved value = is_in_row(i) ? reinterpret_cast<Moved &>(row.at(place_of(i))) : Moved{};
        held.at(i) = reinterpret_cast<Item &>(value);
    }
}

template <class Moved> INLINE void store_as(View held, View row)
{
#pragma unroll
    for (int i = 0; i < HELD; i++)
        if (is_in_row(i))
            reinterpret_cast<Moved &>(row.at(place_of(i))) = Moved{held.at(i)};
}

template <bool is_inverse> INLINE int transform(char *scratch, View held)
{
    if (!is_held(held))
        return spoil_held(held);
    Aligned values[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        values[i].item = is_in_row(i) ? held.at(i) : Item{};
    __syncthreads();
    is_inverse ? INVERSE(values, scratch) : FORWARD(values, scratch);
    constexpr decltype(Item::real) scale = is_inverse ? 1.0 / SIZE : 1.0;
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        Item value = values[i].item;
        held.at(i) = is_in_row(i) ? Item{value.real * scale, value.imag * scale} : Item{};
    }
    return 0;
}

} // namespace

METHOD(load, ARRAY(row), ARRAY(held))
{
    View row = VIEW(row), held = VIEW(held);
    if (!has_rows("row", row, SIZE) || !is_held(held))
        return spoil_held(held);
    __syncthreads();
    row.rows_are_aligned_to(sizeof(Item)) ? load_as<Aligned>(row, held) : load_as<Item>(row, held);
    __syncthreads();
    return 0;
}

METHOD(forward, ARRAY(held)) { return transform<false>(scratch, VIEW(held)); }

METHOD(inverse, ARRAY(held)) { return transform<true>(scratch, VIEW(held)); }

METHOD(store, ARRAY(held), ARRAY(row))
{
    View row = VIEW(row), held = VIEW(held);
    bool fits = has_rows("row", row, SIZE) && is_held(held);
    __syncthreads();
    if (!fits)
        spoil(row);
    else if (row.rows_are_aligned_to(sizeof(Item)))
        store_as<Aligned>(held, row);
    else
        store_as<Item>(held, row);
    __syncthreads();
    return fits ? 0 : -1;
}
