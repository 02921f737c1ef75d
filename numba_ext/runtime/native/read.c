/* Reading arguments. Nothing about an array is remembered between launches. */
#include "packer.h"

#include <string.h>

typedef struct {
    PyTypeObject *type;
    ReadMethod method;
    int size;
} Reader;

enum { MAX_READERS = 96, MAX_RANK = 32, MAX_NESTING = 8 };

/* The kinds of constants that have no reader. No reader's kind has these bits. */
enum { TEXT_KIND = 4, OBJECT_KIND = 8 };

static Reader readers[MAX_READERS];
static int reader_count;
static PyObject *check_numba_array;
static PyObject *zero; /* Python has only one 0, so its address identifies it. */
static struct {
    /* Which of an array's words these are. Its strides follow its shape, and the rest are zero. */
    int size, itemsize, data, shape;
} layout;
static struct {
    /* Where fields lie in an array and in its MemoryPointer. A `data` of 0 means unknown. */
    Py_ssize_t data, dtype, shape, strides, address, device;
} cupy;

static bool add_kind(Reading *reading, uint64_t kind)
{
    if (reading->kind_count == MAX_VALUES)
        return false;
    reading->kinds[reading->kind_count++] = kind;
    return true;
}

static int64_t *add_words(Reading *reading, Py_ssize_t count)
{
    if (reading->word_count + count > MAX_WORDS)
        return NULL;
    reading->word_count += (int)count;
    return reading->words + reading->word_count - count;
}

static int64_t *add_array_words(Reading *reading, Py_ssize_t ndim)
{
    return ndim > MAX_RANK ? NULL : add_words(reading, layout.shape + 2 * ndim);
}

/* Completes an array whose shape and byte strides are in place. */
static bool finish_array(Reading *reading, int64_t *words, int ndim, uintptr_t data,
                         Element element, uint32_t place)
{
    const int64_t *shape = words + layout.shape, *strides = shape + ndim;
    int64_t c_step = element.itemsize, f_step = element.itemsize, size = 1;
    uint64_t address_bits = data;
    bool is_c = true, is_f = true;
    for (int axis = 0, mirrored = ndim - 1; axis < ndim; axis++, mirrored--) {
        is_f &= shape[axis] == 1 || strides[axis] == f_step;
        is_c &= shape[mirrored] == 1 || strides[mirrored] == c_step;
        f_step *= shape[axis];
        c_step *= shape[mirrored];
        size *= shape[axis];
        if (shape[axis] != 1)
            address_bits |= (uint64_t)strides[axis];
    }
    if (size == 0)
        is_c = is_f = true;
    else if (size < 0 || data == 0 || (address_bits & (uint64_t)(element.alignment - 1)))
        return false;
    memset(words, 0, (size_t)layout.shape * sizeof *words);
    words[layout.size] = size;
    words[layout.itemsize] = element.itemsize;
    words[layout.data] = (int64_t)data;
    return add_kind(reading, 1u | is_c << 1 | is_f << 2 | (size == 0) << 3 | (unsigned)ndim << 4 |
                                 (uint64_t)element.code << 10 | (uint64_t)place << 32);
}

static bool read_numpy_style(Reading *reading, PyObject *shape, PyObject *strides, PyObject *dtype,
                             uintptr_t data, uint32_t place)
{
    Element element;
    if (!PyTuple_CheckExact(shape) || !PyTuple_CheckExact(strides))
        return false;
    Py_ssize_t ndim = PyTuple_GET_SIZE(shape);
    int64_t *words = add_array_words(reading, ndim);
    return words && ndim == PyTuple_GET_SIZE(strides) &&
           read_indices(shape, words + layout.shape) &&
           read_indices(strides, words + layout.shape + ndim) &&
           look_up_dtype(dtype, &element) &&
           finish_array(reading, words, (int)ndim, data, element, place);
}

static bool note_numba_stream(Reading *reading, PyObject *stream)
{
    uintptr_t handle;
    if (stream == Py_None || stream == zero) {
        reading->has_unbound = true;
        return true;
    }
    if (!read_stream(stream, &handle) || (reading->bound_stream && reading->bound_stream != handle))
        return false;
    reading->bound_stream = handle;
    return true;
}

/* (address, context serial), which Python leaves on the memory once it has checked it. */
static PyObject *checked_memory(PyObject *array, PyObject *attributes)
{
    PyObject *memory = find_attribute(attributes, &names.gpu_data);
    PyObject *checked = memory ? own_attribute(memory, &names.checked) : NULL;
    if (checked || !memory || !check_numba_array)
        return checked;
    /* A new array or slice needs just this check, not the whole Python path. */
    return PyObject_CallOneArg(check_numba_array, array);
}

static bool read_numba_attributes(Reading *reading, PyObject *attributes, PyObject *checked)
{
    PyObject *shape = find_attribute(attributes, &names.shape);
    PyObject *strides = find_attribute(attributes, &names.strides);
    PyObject *dtype = find_attribute(attributes, &names.dtype);
    PyObject *stream = find_attribute(attributes, &names.stream);
    int64_t found[2];
    if (!shape || !strides || !dtype || !stream || !PyTuple_CheckExact(checked) ||
        PyTuple_GET_SIZE(checked) != 2 || !read_indices(checked, found))
        return false;
    Py_INCREF(stream);
    bool is_read = read_numpy_style(reading, shape, strides, dtype, (uintptr_t)found[0],
                                    1u << 31 | (uint32_t)found[1]) &&
                   note_numba_stream(reading, stream);
    Py_DECREF(stream);
    return is_read;
}

static bool read_numba(Reading *reading, PyObject *array)
{
    PyObject *attributes = PyObject_GenericGetDict(array, NULL);
    PyObject *checked = attributes ? checked_memory(array, attributes) : NULL;
    bool is_read = checked && read_numba_attributes(reading, attributes, checked);
    Py_XDECREF(attributes);
    Py_XDECREF(checked);
    return is_read;
}

#define FIELD(type, object, offset) (*(type *)((char *)(object) + (offset)))

/* CuPy builds a new tuple for every `.shape`, so its C++ vectors are read where they lie. */
static bool read_cupy_fields(Reading *reading, PyObject *array)
{
    PyObject *memory = FIELD(PyObject *, array, cupy.data);
    int64_t *const *shape = &FIELD(int64_t *, array, cupy.shape);
    int64_t *const *strides = &FIELD(int64_t *, array, cupy.strides);
    Py_ssize_t ndim = shape[1] - shape[0];
    int64_t *words = add_array_words(reading, ndim);
    if (!words || memory == Py_None || strides[1] - strides[0] != ndim)
        return false;
    for (Py_ssize_t axis = 0; axis < ndim; axis++) {
        words[layout.shape + axis] = shape[0][axis];
        words[layout.shape + ndim + axis] = strides[0][axis];
    }
    uintptr_t data = FIELD(uintptr_t, memory, cupy.address);
    int device = FIELD(int, memory, cupy.device);
    Element element;
    return look_up_dtype(FIELD(PyObject *, array, cupy.dtype), &element) &&
           finish_array(reading, words, (int)ndim, data, element, DL_CUDA << 16 | (uint16_t)device);
}

static bool read_cupy_attributes(Reading *reading, PyObject *array)
{
    PyObject *memory = PyObject_GetAttr(array, names.data);
    PyObject *shape = memory ? PyObject_GetAttr(array, names.shape.name) : NULL;
    PyObject *strides = shape ? PyObject_GetAttr(array, names.strides.name) : NULL;
    PyObject *dtype = strides ? PyObject_GetAttr(array, names.dtype.name) : NULL;
    Py_ssize_t data, device;
    bool is_read = dtype && take_integer(PyObject_GetAttr(memory, names.ptr), &data) &&
                   take_integer(PyObject_GetAttr(memory, names.device_id), &device) &&
                   read_numpy_style(reading, shape, strides, dtype, (uintptr_t)data,
                                    DL_CUDA << 16 | (uint16_t)device);
    Py_XDECREF(memory);
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    Py_XDECREF(dtype);
    return is_read;
}

static bool read_torch(Reading *reading, PyObject *object)
{
    DLTensor tensor;
    if (!describe_tensor(object, &tensor))
        return false;
    int64_t *words = add_array_words(reading, tensor.ndim);
    if (!words || tensor.lanes != 1 || tensor.bits < 8 || (tensor.ndim && !tensor.strides))
        return false;
    Element element = {
        .code = 1u << 21 | (unsigned)tensor.code << 8 | tensor.bits,
        .itemsize = tensor.bits / 8,
        .alignment = tensor.bits / (tensor.code == DL_COMPLEX ? 16 : 8),
    };
    for (int axis = 0; axis < tensor.ndim; axis++) {
        words[layout.shape + axis] = tensor.shape[axis];
        words[layout.shape + tensor.ndim + axis] = tensor.strides[axis] * element.itemsize;
    }
    reading->has_torch = true;
    return finish_array(reading, words, tensor.ndim, (uintptr_t)tensor.data + tensor.byte_offset,
                        element, (uint32_t)tensor.device_type << 16 | (uint16_t)tensor.device_id);
}

static inline Py_ALWAYS_INLINE bool read_scalar(Reading *reading, PyObject *value,
                                                const Reader *reader, uint64_t kind)
{
    int64_t *words = add_words(reading, reader->size > 8 ? 2 : 1);
    if (!words)
        return false;
    words[0] = 0;
    bool is_past_int64 = false;
    if (reader->method == READ_INT) {
        int overflow;
        words[0] = PyLong_AsLongLongAndOverflow(value, &overflow);
        is_past_int64 = overflow != 0;
        if (overflow) {
            words[0] = (int64_t)PyLong_AsUnsignedLongLong(value);
            if (PyErr_Occurred())
                return decline_on(PyExc_OverflowError);
        }
    } else if (reader->method == READ_FLOAT) {
        double number = PyFloat_AS_DOUBLE(value);
        memcpy(words, &number, sizeof number);
    } else if (reader->method == READ_COMPLEX) {
        Py_complex number = PyComplex_AsCComplex(value);
        memcpy(words, &number, sizeof number);
    } else if (reader->method != READ_NONE) {
        /* A NumPy scalar holds its value straight after the object header. */
        memcpy(words, (char *)value + sizeof(PyObject), (size_t)reader->size);
        int unused_bits = 64 - 8 * reader->size;
        if (reader->method == READ_NUMPY_SIGNED)
            words[0] = (int64_t)((uint64_t)words[0] << unused_bits) >> unused_bits;
        is_past_int64 = reader->method == READ_NUMPY_UNSIGNED && words[0] < 0;
    }
    return add_kind(reading, kind | is_past_int64 << 1);
}

static bool read_values(Reading *reading, PyObject *const *values, Py_ssize_t count, int nesting);

/* Gives `reader_count` if there is none. */
static inline int find_reader(PyObject *value)
{
    int index = 0;
    while (index < reader_count && readers[index].type != Py_TYPE(value))
        index++;
    return index;
}

static bool read_value(Reading *reading, PyObject *value, int nesting)
{
    int index = find_reader(value);
    if (index == reader_count)
        return false;
    uint64_t kind = (uint64_t)index << 8; /* An array's kind is odd. */
    switch (readers[index].method) {
    case READ_NUMBA:
        return read_numba(reading, value);
    case READ_TORCH:
        return read_torch(reading, value);
    case READ_CUPY:
        reading->has_cupy = true;
        return cupy.data ? read_cupy_fields(reading, value) : read_cupy_attributes(reading, value);
    case READ_TUPLE:
        return nesting < MAX_NESTING &&
               add_kind(reading, kind | (uint64_t)PyTuple_GET_SIZE(value) << 32) &&
               read_values(reading, &PyTuple_GET_ITEM(value, 0), PyTuple_GET_SIZE(value),
                           nesting + 1);
    default:
        return read_scalar(reading, value, &readers[index], kind);
    }
}

static bool read_values(Reading *reading, PyObject *const *values, Py_ssize_t count, int nesting)
{
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_value(reading, values[i], nesting))
            return false;
    return true;
}

bool read_arguments(Reading *reading, PyObject *const *values, Py_ssize_t count)
{
    reading->kind_count = reading->word_count = 0;
    reading->has_torch = reading->has_cupy = reading->has_unbound = false;
    reading->bound_stream = 0;
    return read_values(reading, values, count, 0);
}

static bool read_text(Reading *reading, PyObject *text)
{
    Py_ssize_t size;
    const char *bytes = PyUnicode_AsUTF8AndSize(text, &size);
    if (!bytes)
        return decline_on(PyExc_UnicodeEncodeError);
    bool has_room = add_kind(reading, TEXT_KIND | (uint64_t)size << 8);
    for (Py_ssize_t at = 0; has_room && at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, (size_t)Py_MIN(8, size - at));
        has_room = add_kind(reading, word);
    }
    return has_room;
}

/* Each kind tells how many words of value follow it, so different constants never read alike. */
static bool read_constant(Reading *reading, PyObject *value, int nesting)
{
    if (PyUnicode_CheckExact(value))
        return read_text(reading, value);
    int index = find_reader(value);
    /* A dtype or a member of an enum never changes, so it is known by its address. */
    if (index == reader_count || readers[index].method >= READ_NUMBA)
        return add_kind(reading, OBJECT_KIND) && add_kind(reading, (uintptr_t)value);
    uint64_t kind = (uint64_t)index << 8;
    if (readers[index].method == READ_TUPLE) {
        Py_ssize_t count = PyTuple_GET_SIZE(value);
        bool is_read = nesting < MAX_NESTING && add_kind(reading, kind | (uint64_t)count << 32);
        for (Py_ssize_t i = 0; is_read && i < count; i++)
            is_read = read_constant(reading, PyTuple_GET_ITEM(value, i), nesting + 1);
        return is_read;
    }
    reading->word_count = 0;
    return read_scalar(reading, value, &readers[index], kind) && reading->word_count == 1 &&
           add_kind(reading, (uint64_t)reading->words[0]);
}

/* Reads values into the kinds alone, so equal kinds mean the same constants. Runs no Python. */
bool read_constants(Reading *reading, PyObject *const *values, Py_ssize_t count)
{
    reading->kind_count = 0;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_constant(reading, values[i], 0))
            return false;
    return true;
}

static PyObject *add_reader(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *type;
    int method, size;
    if (!PyArg_ParseTuple(args, "O!ii", &PyType_Type, &type, &method, &size))
        return NULL;
    if (reader_count < MAX_READERS)
        readers[reader_count++] = (Reader){(PyTypeObject *)Py_NewRef(type), method, size};
    Py_RETURN_NONE;
}

static PyObject *set_cupy(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    if (!PyArg_ParseTuple(args, "Onnnnnn", &capsule, &cupy.data, &cupy.dtype, &cupy.shape,
                          &cupy.strides, &cupy.address, &cupy.device))
        return NULL;
    return PyBool_FromLong(set_cupy_stream(capsule));
}

static PyObject *set_array_layout(PyObject *Py_UNUSED(module), PyObject *args)
{
    if (!PyArg_ParseTuple(args, "iiii", &layout.size, &layout.itemsize, &layout.data, &layout.shape))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *set_numba_check(PyObject *Py_UNUSED(module), PyObject *function)
{
    Py_XSETREF(check_numba_array, Py_NewRef(function));
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"set_numba_check", set_numba_check, METH_O, NULL},
    {"set_array_layout", set_array_layout, METH_VARARGS, NULL},
    {"add_reader", add_reader, METH_VARARGS, NULL},
    {"set_torch", set_torch, METH_VARARGS, NULL},
    {"set_cupy", set_cupy, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int init_readers(PyObject *module)
{
    zero = PyLong_FromLong(0);
    return PyModule_AddFunctions(module, functions);
}
