/* Describing a PyTorch tensor. DLPack always can; PyTorch's stable C functions are faster. */
#include "packer.h"

/* The parts of DLPack 1.x's C exchange API that are used here. */
typedef struct {
    uint32_t major, minor;
    void *previous, *allocate, *export_managed, *import_managed;
    int (*describe)(void *object, DLTensor *out);
    int (*current_stream)(int32_t device_type, int32_t device_id, void **out);
} DLPackExchange;

typedef int32_t (*Getter)(const void *tensor, void *out);

enum { MAX_DTYPES = 64, MAX_DEVICE_TYPES = 2 };

static const DLPackExchange *exchange;
static Py_ssize_t offset; /* of the at::Tensor inside the Python object; 0 means unknown */
static Py_ssize_t keys_offset; /* of the dispatch keys inside the TensorImpl */
static unsigned long long plain_keys;
static struct {
    Getter dtype, device_type, device_index, dim, sizes, strides, data_ptr;
    Getter storage_offset, storage_size;
} aten;

/* What DLPack calls each of PyTorch's device types and dtypes, learned from the first of each. */
static DLTensor first_seen[MAX_DEVICE_TYPES][MAX_DTYPES];

static bool is_true(PyObject *tensor, PyObject *method)
{
    PyObject *answer = PyObject_CallMethodNoArgs(tensor, method);
    Py_XDECREF(answer);
    return answer != Py_False;
}

/* DLPack gives one code to several dtypes: uint4 looks like uint8. */
static bool has_usable_dtype(PyObject *tensor)
{
    Element element;
    PyObject *dtype = PyObject_GetAttr(tensor, names.dtype.name);
    bool is_usable = dtype && look_up_dtype(dtype, &element);
    Py_XDECREF(dtype);
    return is_usable;
}

/* DLPack does not show that a view is lazily negated or conjugated. */
static bool describe_by_dlpack(PyObject *object, DLTensor *out)
{
    if (!has_usable_dtype(object) || is_true(object, names.is_neg))
        return false;
    if (exchange->describe(object, out))
        return decline_on(PyExc_RuntimeError) || decline_on(PyExc_BufferError);
    if (out->code == DL_COMPLEX && is_true(object, names.is_conj))
        return false;
    /* A view of a freed storage has its offset for an address. The GPU's memory lies higher. */
    return out->device_type != DL_CUDA || !out->data || (uintptr_t)out->data >> 33 != 0;
}

/* Other keys mark a tensor that is sparse, nested, batched, or lazily negated or conjugated. A
 * getter that fails on one would print a C++ stack trace. */
static bool is_plain(const void *tensor)
{
    const char *implementation = *(const char *const *)tensor;
    return !(*(const uint64_t *)(implementation + keys_offset) & ~plain_keys);
}

/* A storage can be shrunk or freed under its views. */
static bool fits_storage(const void *tensor, const DLTensor *view)
{
    int64_t last, available;
    if (aten.storage_offset(tensor, &last) || aten.storage_size(tensor, &available))
        return false;
    for (int axis = 0; axis < view->ndim; axis++) {
        if (view->shape[axis] == 0)
            return true;
        last += (view->shape[axis] - 1) * view->strides[axis];
    }
    return (last + 1) * (view->bits / 8) <= available;
}

bool describe_tensor(PyObject *object, DLTensor *out)
{
    if (!offset)
        return describe_by_dlpack(object, out);
    const void *tensor = (char *)object + offset;
    uint32_t device_type, dtype;
    if (!is_plain(tensor) || aten.device_type(tensor, &device_type) ||
        device_type >= MAX_DEVICE_TYPES || aten.dtype(tensor, &dtype) || dtype >= MAX_DTYPES)
        return false;
    DLTensor *known = &first_seen[device_type][dtype];
    if (!known->bits) {
        if (!describe_by_dlpack(object, out))
            return false;
        *known = *out;
    }
    *out = *known;
    out->byte_offset = 0;
    int64_t ndim;
    if (aten.device_index(tensor, &out->device_id) || aten.dim(tensor, &ndim) ||
        aten.sizes(tensor, &out->shape) || aten.strides(tensor, &out->strides))
        return false;
    out->ndim = (int32_t)ndim;
    return fits_storage(tensor, out) && !aten.data_ptr(tensor, &out->data);
}

/* Takes the exchange capsule, the two offsets, `plain_keys`, and the addresses of the functions in `aten`. */
PyObject *set_torch(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    Py_ssize_t found_offset = 0;
    unsigned long long at[9] = {0};
    if (!PyArg_ParseTuple(args, "O|nnK(KKKKKKKKK)", &capsule, &found_offset, &keys_offset,
                          &plain_keys, at, at + 1, at + 2, at + 3, at + 4, at + 5, at + 6, at + 7,
                          at + 8))
        return NULL;
    const DLPackExchange *found = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    if (!found || found->major != 1 || !found->describe)
        return PyBool_FromLong(decline_on(PyExc_ValueError));
    exchange = found;
    torch_current_stream = found->current_stream;
    offset = found_offset;
    _Static_assert(sizeof aten == sizeof at, "one address for each function");
    memcpy(&aten, at, sizeof aten);
    Py_RETURN_TRUE;
}
