/* Finding the handles of stream objects, and of the libraries' current streams. */
#include "packer.h"

typedef struct {
    PyObject *reference; /* the stream, or a weak reference to it */
    uintptr_t handle;
} RecentStream;

/* stream type -> (a function that gives its handle, whether it may be kept alive), or None */
static PyObject *stream_access;
int (*torch_current_stream)(int32_t device_type, int32_t device, void **out);
static struct {
    /* CuPy 13 has only the second, which must first ask which device is current. */
    intptr_t (*of_device)(int device);
    intptr_t (*of_current_device)(void);
} cupy_stream;

/* Cython names a capsule after its function's C type. */
bool set_cupy_stream(PyObject *capsule)
{
    static const char with_device[] = "intptr_t (int)", without[] = "intptr_t (void)";
    if (PyCapsule_IsValid(capsule, with_device))
        cupy_stream.of_device = PyCapsule_GetPointer(capsule, with_device);
    else if (PyCapsule_IsValid(capsule, without))
        cupy_stream.of_current_device = PyCapsule_GetPointer(capsule, without);
    else
        return false;
    return true;
}

static bool refers_to(PyObject *reference, PyObject *stream)
{
    if (!reference || !PyWeakref_CheckRefExact(reference))
        return reference == stream;
    /* A dead reference points to None. */
    return ((PyWeakReference *)reference)->wr_object == stream && stream != Py_None;
}

/* The streams of Numba, PyTorch and CuPy keep one handle for life. */
static bool read_fixed_handle(PyObject *stream, PyObject *access, RecentStream *memo,
                              uintptr_t *handle)
{
    Py_ssize_t found;
    if (!take_integer(PyObject_CallOneArg(PyTuple_GET_ITEM(access, 0), stream), &found))
        return false;
    *handle = found ? (uintptr_t)found : LEGACY_STREAM;
    bool may_be_held = PyTuple_GET_ITEM(access, 1) == Py_True;
    PyObject *reference = may_be_held ? Py_NewRef(stream) : PyWeakref_NewRef(stream, NULL);
    if (!reference) {
        PyErr_Clear(); /* No Python code has run. */
        return true;
    }
    memo->handle = *handle;
    Py_XSETREF(memo->reference, reference);
    return true;
}

bool read_stream(PyObject *stream, uintptr_t *handle)
{
    static RecentStream recent[13];
    RecentStream *memo = &recent[(uintptr_t)stream / 16 % 13];
    if (refers_to(memo->reference, stream)) {
        *handle = memo->handle;
        return true;
    }
    PyObject *access = PyDict_GetItemWithError(stream_access, (PyObject *)Py_TYPE(stream));
    if (!access)
        return false;
    if (access != Py_None)
        return read_fixed_handle(stream, access, memo, handle);
    PyObject *answer = PyObject_CallMethodNoArgs(stream, names.cuda_stream);
    int64_t found[2];
    /* A closed cuda.core stream raises, or answers 0. The Python path reports it. */
    if (!answer)
        return decline_on(PyExc_RuntimeError);
    bool is_read = PyTuple_CheckExact(answer) && PyTuple_GET_SIZE(answer) == 2 &&
                   read_indices(answer, found) && found[0] == 0 && found[1] > 0;
    Py_DECREF(answer);
    if (is_read)
        *handle = (uintptr_t)found[1];
    return is_read;
}

/* The current stream of the arrays' libraries, or 0 if they have none. Declines if they differ. */
bool read_library_stream(const Reading *reading, int device, uintptr_t *handle)
{
    *handle = 0;
    if (reading->has_torch) {
        void *stream;
        if (torch_current_stream(DL_CUDA, device, &stream))
            return decline_on(PyExc_RuntimeError);
        *handle = stream ? (uintptr_t)stream : LEGACY_STREAM;
    }
    if (reading->has_cupy) {
        uintptr_t stream = (uintptr_t)(cupy_stream.of_device ? cupy_stream.of_device(device)
                                                             : cupy_stream.of_current_device());
        stream = stream ? stream : LEGACY_STREAM;
        if (PyErr_Occurred() || (*handle && *handle != stream))
            return false;
        *handle = stream;
    }
    return true;
}

int init_streams(PyObject *module)
{
    stream_access = PyDict_New();
    return PyModule_AddObjectRef(module, "stream_access", stream_access);
}
