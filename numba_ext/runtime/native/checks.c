/* Which variant of a kernel a launch's arguments allow. arguments/checks.py does the same. */
#include "packer.h"

#include <string.h>

/* What Checks.for_packer writes: this, the Smalls, the Regions in the same order, and the Factors. */
typedef struct {
    uint32_t best, unaligned, small, most_blocks, most_bytes;
    uint32_t warp; /* 0 if any block will do */
    uint32_t small_count, compact_count, apart_count, written_count, factor_count;
} Header;

typedef struct {
    uint32_t offset, size, lowest;
} Small;

typedef struct {
    uint32_t data, size, itemsize, shape, axes;
} Region;

typedef struct {
    uint32_t offset, power_of_two;
} Factor;

typedef struct {
    uint64_t start, stop;
} Bytes;

static inline uint64_t word_at(const unsigned char *buffer, uint32_t offset)
{
    uint64_t word;
    memcpy(&word, buffer + offset, sizeof word);
    return word;
}

/* Read as unsigned, a negative number is not small. */
static inline uint64_t number_at(const unsigned char *buffer, const Small *small)
{
    uint32_t half;
    memcpy(&half, buffer + small->offset, sizeof half);
    return small->size == sizeof half ? half : word_at(buffer, small->offset);
}

static inline Bytes bytes_of(const Region *region, const unsigned char *buffer)
{
    uint64_t data = word_at(buffer, region->data), size = word_at(buffer, region->size);
    uint64_t itemsize = word_at(buffer, region->itemsize);
    if (!size || !region->axes)
        return (Bytes){data, data + size * itemsize};
    Bytes bytes = {data, data + itemsize};
    for (uint32_t axis = 0; axis < region->axes; axis++) {
        uint64_t stride = word_at(buffer, region->shape + 8 * (region->axes + axis));
        uint64_t reach = (word_at(buffer, region->shape + 8 * axis) - 1) * stride;
        *((int64_t)stride < 0 ? &bytes.start : &bytes.stop) += reach;
    }
    return bytes;
}

static inline bool is_aligned(const Header *header, const Factor *factors,
                              const unsigned char *buffer, const unsigned *block)
{
    if (header->warp && (block[0] % header->warp || block[1] * block[2] > 1))
        return false;
    /* A field starts with its lowest byte. */
    for (uint32_t i = 0; i < header->factor_count; i++) {
        if (buffer[factors[i].offset] & (factors[i].power_of_two - 1))
            return false;
    }
    return true;
}

Variant variant_for(PyObject *checks, const unsigned char *buffer, uint64_t blocks,
                    const unsigned *block)
{
    const Header *header = (const Header *)PyBytes_AS_STRING(checks);
    if (header->best == GENERAL || blocks > header->most_blocks || blocks * block[0] > header->small)
        return GENERAL;
    const Small *smalls = (const Small *)(header + 1);
    for (uint32_t i = 0; i < header->small_count; i++) {
        uint64_t number = number_at(buffer, smalls + i);
        if (number < smalls[i].lowest || number > header->small)
            return GENERAL;
    }
    const Region *compact = (const Region *)(smalls + header->small_count);
    for (uint32_t i = 0; i < header->compact_count; i++) {
        Bytes bytes = bytes_of(compact + i, buffer);
        if (bytes.stop - bytes.start > header->most_bytes)
            return GENERAL;
    }

    const Region *apart = compact + header->compact_count;
    const Region *written = apart + header->apart_count;
    for (uint32_t w = 0; w < header->written_count; w++) {
        Bytes one = bytes_of(written + w, buffer);
        for (uint32_t a = 0; a < header->apart_count; a++) {
            Bytes other = bytes_of(apart + a, buffer);
            if (Py_MAX(one.start, other.start) < Py_MIN(one.stop, other.stop)
                && apart[a].data != written[w].data)
                return SMALL;
        }
    }
    const Factor *factors = (const Factor *)(written + header->written_count);
    return is_aligned(header, factors, buffer, block) ? header->best : header->unaligned;
}

PyObject *check_buffer(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *checks, *buffer;
    unsigned blocks, block[3];
    if (!PyArg_ParseTuple(args, "SSI(III)", &checks, &buffer, &blocks, block, block + 1, block + 2))
        return NULL;
    const unsigned char *bytes = (const unsigned char *)PyBytes_AS_STRING(buffer);
    return PyLong_FromLong(variant_for(checks, bytes, blocks, block));
}
