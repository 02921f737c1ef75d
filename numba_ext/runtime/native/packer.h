/* The native packer: recognise arguments of kinds seen before, fill the parameter buffer, launch.
 *
 * It decides nothing. The Python path checks a launch and then leaves a plan, keyed by the kinds
 * of its arguments. Whatever is unfamiliar or doubtful here is declined, with no exception set,
 * and takes the Python path. A false result with an exception set ends the launch instead: any
 * Python code that the packer calls may run a signal's handler, whose exception must not be lost.
 */
#ifndef NUMBA_EXT_PACKER_H
#define NUMBA_EXT_PACKER_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

enum { MAX_VALUES = 256, MAX_WORDS = 512, MAX_BUFFER_BYTES = 8 * MAX_WORDS };

enum { DL_CUDA = 2, DL_COMPLEX = 5 };

/* The driver's handle for the legacy default stream. */
#define LEGACY_STREAM ((uintptr_t)1)

/* How instances of one Python type are read. plans.py has the same lists. */
typedef enum {
    READ_NONE, READ_INT, READ_FLOAT, READ_COMPLEX, READ_TUPLE,
    READ_NUMPY_SIGNED, READ_NUMPY_UNSIGNED, READ_NUMPY_BITS,
    READ_NUMBA, READ_TORCH, READ_CUPY,
} ReadMethod;

typedef enum { COPY, CHECKED_INT, INT_TO_FLOAT32, INT_TO_FLOAT64, FLOAT64_TO_FLOAT32 } Conversion;

/* As in compiler/assumptions.py. */
typedef enum { ALIGNED = 1, DISJOINT, SMALL, GENERAL } Variant;

/* The arguments of one launch. Equal kinds mean that the Python path would pick the same kernel
 * and pass the same checks; the words are what differs from launch to launch. */
typedef struct {
    int kind_count, word_count;
    bool has_torch, has_cupy;
    bool has_unbound;       /* a Numba array that has no stream of its own */
    uintptr_t bound_stream; /* the stream of the other Numba arrays, or 0 */
    uint64_t kinds[MAX_VALUES];
    int64_t words[MAX_WORDS];
} Reading;

/* Moves words into the parameter buffer. */
typedef struct {
    Conversion conversion;
    int word, offset, size;
    int64_t lowest, highest;
} Step;

typedef struct {
    uint64_t context;
    int device;
    void *function, *event;
    unsigned max_threads, max_shared, forall_block, forall_shared;
    /* The only block size that will do, or 0; and what is added to the user's shared memory. */
    unsigned required_threads, reserved_shared;
    /* What the checks must give; and the smallest block, if a better build serves smaller ones. */
    unsigned variant, min_threads;
    int may_be_captured; /* Python has seen to it that the code outlives any graph. */
    size_t size;
} LaunchFacts;

typedef struct {
    LaunchFacts facts;
    int kind_count, step_count;
    uint64_t *kinds;
    Step *steps;
    PyObject *checks; /* bytes, for variant_for */
    PyObject *owner;  /* keeps the function loaded */
} Plan;

enum { MAX_PLANS = 64 };

/* The plans of one dispatcher. If it has constants, they are in an inner table for each value. */
typedef struct {
    PyObject_HEAD
    PyObject *names, *defaults;
    Py_ssize_t positional_count; /* The other parameters are keyword-only. */
    PyObject *are_constant; /* bytes, one for each name; NULL if none is */
    PyObject *inner;        /* a dictionary of the inner tables, by what read_constants gives */
    PyObject *constants;    /* an inner table's; holding them keeps their addresses taken */
    int count, next_to_replace;
    unsigned long long launches;
    Plan plans[MAX_PLANS];
} Table;

/* An instance attribute, and where it last stood in an instance's dictionary. */
typedef struct {
    PyObject *name;
    Py_ssize_t position;
} Attribute;

typedef struct {
    Attribute shape, strides, dtype, gpu_data, stream, checked, table;
    PyObject *field_names, *data, *ptr, *device_id, *is_neg, *is_conj, *cuda_stream;
    PyObject *configure, *configure_forall;
} Names;

extern Names names;

/* read.c */
bool read_arguments(Reading *reading, PyObject *const *values, Py_ssize_t count);
bool read_constants(Reading *reading, PyObject *const *values, Py_ssize_t count);
int init_readers(PyObject *module);

/* dtypes.c */
typedef struct {
    uint32_t code;
    int64_t itemsize, alignment;
} Element;

typedef struct {
    PyObject *dtype;
    PyObject *field_names; /* of a record, or NULL */
    Element element;
} RecentDtype;

enum { RECENT_DTYPES = 13 };

extern RecentDtype recent_dtypes[RECENT_DTYPES];
bool find_dtype(PyObject *dtype, RecentDtype *memo, Element *element);
int init_dtypes(PyObject *module);

/* torch.c */
typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

bool describe_tensor(PyObject *object, DLTensor *out);
PyObject *set_torch(PyObject *module, PyObject *args);

/* streams.c */
extern int (*torch_current_stream)(int32_t device_type, int32_t device, void **out);
bool set_cupy_stream(PyObject *capsule);
bool read_stream(PyObject *stream, uintptr_t *handle);
bool read_library_stream(const Reading *reading, int device, uintptr_t *handle);
int init_streams(PyObject *module);

/* table.c */
extern PyTypeObject TableType;
const Table *read_call(const Table *table, Reading *reading, PyObject *const *args,
                       Py_ssize_t count, PyObject *keywords);
const Plan *find_plan(const Table *table, const Reading *reading, uint64_t context,
                      const Plan *after);
bool fill_buffer(const Plan *plan, const Reading *reading, unsigned char *buffer);

/* constants.c */
const Table *read_with_constants(const Table *table, Reading *reading, PyObject *const *values);
Table *table_to_teach(Table *table, Reading *reading, PyObject *const *values);

/* checks.c */
Variant variant_for(PyObject *checks, const unsigned char *buffer, uint64_t blocks,
                    const unsigned *block);
PyObject *check_buffer(PyObject *module, PyObject *args);

/* launch.c */
typedef struct {
    unsigned grid[3], block[3], shared;
    int64_t tasks;    /* forall's count, or 0; a block[0] of 0 then means "by occupancy" */
    PyObject *stream; /* NULL when none is named */
} Request;

/* UNORDERED: the kernel was launched, but its arrays' stream could not be made to wait for it. */
typedef enum { DECLINED, LAUNCHED, UNORDERED } Outcome;

Outcome launch(Table *table, const Request *request, PyObject *const *args, Py_ssize_t count,
               PyObject *keywords);
PyObject *set_driver(PyObject *module, PyObject *args);

/* Declines, and drops the exception if it is the one that an unsuitable value gives. */
static inline bool decline_on(PyObject *expected)
{
    if (PyErr_ExceptionMatches(expected))
        PyErr_Clear();
    return false;
}

static inline bool look_up_dtype(PyObject *dtype, Element *element)
{
    RecentDtype *memo = &recent_dtypes[(uintptr_t)dtype / 16 % RECENT_DTYPES];
    if (memo->dtype != dtype || memo->field_names)
        return find_dtype(dtype, memo, element);
    *element = memo->element;
    return true;
}

/* Instances of a class set their attributes in one order, and a position is faster than a hash.
 * Returns a borrowed reference, or NULL with no exception. Attribute names are interned. */
static inline PyObject *find_attribute(PyObject *dictionary, Attribute *wanted)
{
    PyObject *name, *value;
    Py_ssize_t next = wanted->position;
    if (PyDict_Next(dictionary, &next, &name, &value) && name == wanted->name)
        return value;
    for (Py_ssize_t here = next = 0; PyDict_Next(dictionary, &next, &name, &value); here = next)
        if (name == wanted->name) {
            wanted->position = here;
            return value;
        }
    return NULL;
}

/* A new reference to what the instance itself holds, or NULL with no exception. */
static inline PyObject *own_attribute(PyObject *object, Attribute *wanted)
{
    PyObject *dictionary = PyObject_GenericGetDict(object, NULL);
    if (!dictionary) {
        PyErr_Clear(); /* No Python code has run. */
        return NULL;
    }
    PyObject *value = Py_XNewRef(find_attribute(dictionary, wanted));
    Py_DECREF(dictionary);
    return value;
}

static inline bool read_indices(PyObject *tuple, int64_t *out)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, i);
        if (!PyLong_CheckExact(item))
            return false;
#if PY_VERSION_HEX >= 0x030C0000
        if (PyUnstable_Long_IsCompact((PyLongObject *)item)) {
            out[i] = PyUnstable_Long_CompactValue((PyLongObject *)item);
            continue;
        }
#endif
        out[i] = PyLong_AsSsize_t(item);
        if (out[i] == -1 && PyErr_Occurred())
            return decline_on(PyExc_OverflowError);
    }
    return true;
}

/* Takes over `value`, which is NULL if getting it failed. */
static inline bool take_integer(PyObject *value, Py_ssize_t *out)
{
    PyObject *number = value ? PyNumber_Long(value) : NULL;
    *out = number ? PyLong_AsSsize_t(number) : -1;
    Py_XDECREF(value);
    Py_XDECREF(number);
    return *out != -1 || !PyErr_Occurred() || decline_on(PyExc_OverflowError);
}

#endif
