
/* A kernel for contiguous arrays ignores strides, and would read the wrong items. */
static bool is_sound(const void *data, const int64_t *shape, const int64_t *strides, int ndim,
                     uint64_t step, uint64_t alignment, char layout)
{
    uint64_t bits = (uint64_t)(uintptr_t)data;
    bool is_empty = false, is_contiguous = true;
    int index;
    for (index = 0; index < ndim; index++) {
        int axis = layout == 'F' ? index : ndim - 1 - index;
        if (shape[axis] < 0)
            return false;
        is_empty = is_empty || shape[axis] == 0;
        if (shape[axis] > 1) {
            bits |= (uint64_t)strides[axis];
            is_contiguous = is_contiguous && (uint64_t)strides[axis] == step;
        }
        step *= (uint64_t)shape[axis];
    }
    return is_empty || (data && bits % alignment == 0 && (is_contiguous || layout == 'A'));
}
