/* `kernel[grid, block, stream, shared]` and `kernel.forall(n)`, and the objects that they return. */
#include "packer.h"

#include <stddef.h>

Names names;

/* A configured launch. Its Python twin, made on demand, serves all but the fast call. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *dispatcher;
    Table *table; /* NULL until the dispatcher has one */
    Request request;
    PyObject *weak_references; /* torch.compile takes them */
} Configured;

static PyTypeObject ConfiguredType;

/* Most launches free their object at once, and the next can take it over. */
static Configured *spare;

static Table *table_of(PyObject *dispatcher)
{
    PyObject *table = own_attribute(dispatcher, &names.table);
    if (table && Py_IS_TYPE(table, &TableType))
        return (Table *)table;
    Py_XDECREF(table);
    return NULL;
}

static PyObject *python_twin(Configured *self)
{
    const Request *request = &self->request;
    const unsigned *grid = request->grid, *block = request->block;
    PyObject *stream = request->stream ? request->stream : Py_None;
    PyObject *method =
        PyObject_GetAttr(self->dispatcher, request->tasks ? names.configure_forall : names.configure);
    if (!method)
        return NULL;
    PyObject *twin = request->tasks
        ? PyObject_CallFunction(method, "LIOI", (long long)request->tasks, block[0], stream,
                                request->shared)
        : PyObject_CallFunction(method, "(III)(III)OI", grid[0], grid[1], grid[2], block[0],
                                block[1], block[2], stream, request->shared);
    Py_DECREF(method);
    return twin;
}

static PyObject *raise_ordering_error(void)
{
    PyObject *package = PyImport_ImportModule("numba_ext");
    PyObject *error = package ? PyObject_GetAttrString(package, "LaunchError") : NULL;
    if (error)
        PyErr_SetString(error, "the kernel was launched, but the driver refused to make its "
                               "arrays' stream wait for it; earlier GPU work has probably failed");
    Py_XDECREF(package);
    Py_XDECREF(error);
    return NULL;
}

static PyObject *configured_call(PyObject *object, PyObject *const *args, size_t flagged_count,
                                 PyObject *keywords)
{
    Configured *self = (Configured *)object;
    if (!self->table)
        self->table = table_of(self->dispatcher);
    Outcome outcome = DECLINED;
    if (self->table)
        outcome = launch(self->table, &self->request, args, PyVectorcall_NARGS(flagged_count),
                         keywords);
    if (outcome == LAUNCHED)
        Py_RETURN_NONE;
    if (outcome == UNORDERED)
        return raise_ordering_error();
    if (PyErr_Occurred())
        return NULL;

    PyObject *twin = python_twin(self);
    PyObject *result = twin ? PyObject_Vectorcall(twin, args, flagged_count, keywords) : NULL;
    Py_XDECREF(twin);
    return result;
}

static PyObject *get_twin(PyObject *self, void *Py_UNUSED(closure))
{
    return python_twin((Configured *)self);
}

static PyGetSetDef configured_attributes[] = {
    {"_twin", get_twin, NULL, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyObject *configured_getattr(PyObject *self, PyObject *name)
{
    /* torch.compile would take the twin's dictionary for this object's. */
    if (!PyUnicode_CompareWithASCIIString(name, "_twin") ||
        !PyUnicode_CompareWithASCIIString(name, "__dict__"))
        return PyObject_GenericGetAttr(self, name);
    PyObject *twin = python_twin((Configured *)self);
    PyObject *value = twin ? PyObject_GetAttr(twin, name) : NULL;
    Py_XDECREF(twin);
    return value;
}

static int configured_traverse(Configured *self, visitproc visit, void *arg)
{
    Py_VISIT(self->dispatcher);
    Py_VISIT(self->request.stream);
    Py_VISIT(self->table);
    return 0;
}

static void configured_dealloc(Configured *self)
{
    PyObject_GC_UnTrack(self);
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    Py_DECREF(self->dispatcher);
    Py_XDECREF(self->request.stream);
    Py_XDECREF(self->table);
    if (spare)
        PyObject_GC_Del(self);
    else
        spare = self;
}

static PyTypeObject ConfiguredType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "numba_ext.runtime.native._packer.Configured",
    .tp_basicsize = sizeof(Configured),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Configured, vectorcall),
    .tp_weaklistoffset = offsetof(Configured, weak_references),
    .tp_call = PyVectorcall_Call,
    .tp_getattro = configured_getattr,
    .tp_getset = configured_attributes,
    .tp_traverse = (traverseproc)configured_traverse,
    .tp_dealloc = (destructor)configured_dealloc,
};

static PyObject *new_configured(PyObject *dispatcher, const Request *request)
{
    Table *table = table_of(dispatcher);
    if (!table && !request->tasks) {
        const unsigned *grid = request->grid;
        PyObject *done =
            PyObject_CallMethod(dispatcher, "_warn_if_small", "((III))", grid[0], grid[1], grid[2]);
        if (!done)
            return NULL;
        Py_DECREF(done);
    }
    Configured *self = spare;
    spare = NULL;
    if (self)
        PyObject_Init((PyObject *)self, &ConfiguredType);
    else
        self = PyObject_GC_New(Configured, &ConfiguredType);
    if (!self) {
        Py_XDECREF(table);
        return NULL;
    }
    self->table = table;
    self->weak_references = NULL;
    self->vectorcall = configured_call;
    self->dispatcher = Py_NewRef(dispatcher);
    self->request = *request;
    Py_XINCREF(request->stream);
    PyObject_GC_Track(self);
    return (PyObject *)self;
}

/* The Python path explains what is wrong with a count. */
static bool decline_count(void)
{
    return decline_on(PyExc_TypeError) || decline_on(PyExc_OverflowError);
}

/* Gives -1 for a size that PyTorch is tracing. Asking for its value would fix it in the graph. */
static Py_ssize_t count_in(PyObject *value)
{
    if (PyLong_CheckExact(value))
        return PyLong_AsSsize_t(value);
    return strcmp(Py_TYPE(value)->tp_name, "SymInt") ? PyNumber_AsSsize_t(value, PyExc_OverflowError) : -1;
}

static bool parse_count(PyObject *value, Py_ssize_t lowest, unsigned *out)
{
    Py_ssize_t count = count_in(value);
    *out = (unsigned)count;
    return (count >= lowest && count <= INT32_MAX) || decline_count();
}

static bool parse_dimensions(PyObject *value, unsigned *out)
{
    if (!PyTuple_CheckExact(value))
        return parse_count(value, 1, out);
    Py_ssize_t count = PyTuple_GET_SIZE(value);
    for (Py_ssize_t i = 0; i < count; i++)
        if (i == 3 || !parse_count(PyTuple_GET_ITEM(value, i), 1, out + i))
            return false;
    return true;
}

static bool parse_stream(PyObject *value, PyObject **out)
{
    if (PyLong_CheckExact(value))
        return !PyObject_IsTrue(value);
    *out = value == Py_None ? NULL : value;
    return true;
}

static PyObject *subscript(PyObject *self, PyObject *key)
{
    Request request = {.grid = {1, 1, 1}, .block = {1, 1, 1}};
    Py_ssize_t count = PyTuple_CheckExact(key) ? PyTuple_GET_SIZE(key) : 0;
    if (count >= 2 && count <= 4 && parse_dimensions(PyTuple_GET_ITEM(key, 0), request.grid) &&
        parse_dimensions(PyTuple_GET_ITEM(key, 1), request.block) &&
        (count < 3 || parse_stream(PyTuple_GET_ITEM(key, 2), &request.stream)) &&
        (count < 4 || parse_count(PyTuple_GET_ITEM(key, 3), 0, &request.shared)))
        return new_configured(self, &request);
    return PyErr_Occurred() ? NULL : PyObject_CallMethod(self, "_subscript", "(O)", key);
}

static PyObject *forall(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    static const char *const parameters[] = {"ntasks", "tpb", "stream", "sharedmem"};
    PyObject *given[4] = {NULL};
    Py_ssize_t keyword_count = keywords ? PyTuple_GET_SIZE(keywords) : 0, used = 0;
    for (Py_ssize_t i = 0; i < 4; i++) {
        given[i] = i < count ? args[i] : NULL;
        for (Py_ssize_t k = 0; !given[i] && k < keyword_count; k++)
            if (!PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, k), parameters[i]))
                given[i] = args[count + k];
        used += given[i] != NULL;
    }

    Request request = {.grid = {1, 1, 1}, .block = {0, 1, 1}};
    if (given[0] && used == count + keyword_count &&
        ((request.tasks = count_in(given[0])) > 0 || decline_count()) &&
        (!given[1] || parse_count(given[1], 0, request.block)) &&
        (!given[2] || parse_stream(given[2], &request.stream)) &&
        (!given[3] || parse_count(given[3], 0, &request.shared)))
        return new_configured(self, &request);
    if (PyErr_Occurred())
        return NULL;

    PyObject *method = PyObject_GetAttr(self, names.configure_forall);
    PyObject *twin = method ? PyObject_Vectorcall(method, args, (size_t)count, keywords) : NULL;
    Py_XDECREF(method);
    return twin;
}

static PyMethodDef configurable_methods[] = {
    {"forall", (PyCFunction)(void (*)(void))forall, METH_FASTCALL | METH_KEYWORDS,
     "forall($self, ntasks, tpb=0, stream=0, sharedmem=0)\n--\n\n"
     "Configure a 1-D launch of at least `ntasks` threads. A `tpb` of 0 goes by occupancy."},
    {NULL, NULL, 0, NULL},
};

/* As numba-cuda's `__get__`. PyTorch 2.11 cannot trace an attribute whose class has it in Python. */
static PyObject *bind(PyObject *self, PyObject *owner, PyObject *Py_UNUSED(type))
{
    return owner && owner != Py_None ? PyMethod_New(self, owner) : Py_NewRef(self);
}

static PyMappingMethods configurable_mapping = {.mp_subscript = subscript};

/* A mixin with no fields, since the dispatcher's other base is a C type too. */
static PyTypeObject ConfigurableType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "numba_ext.runtime.native._packer.Configurable",
    .tp_basicsize = sizeof(PyObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_as_mapping = &configurable_mapping,
    .tp_methods = configurable_methods,
    .tp_descr_get = bind,
};

/* Puts a method in a class's dictionary, where a tracer looks, and leaves the slot that runs. */
static PyObject *show_method(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyTypeObject *type;
    PyObject *name, *method;
    if (!PyArg_ParseTuple(args, "O!UO", &PyType_Type, &type, &name, &method) ||
        PyDict_SetItem(type->tp_dict, name, method))
        return NULL;
    PyType_Modified(type);
    Py_RETURN_NONE;
}

static PyObject *call_forall(PyObject *function, PyObject *const *args, size_t flagged_count,
                             PyObject *keywords)
{
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    if (count && PyObject_TypeCheck(args[0], &ConfigurableType))
        return forall(args[0], args + 1, count - 1, keywords);
    return PyErr_Format(PyExc_TypeError, "%R needs a kernel", function);
}

/* Has calls of a Python function run `forall`, while a tracer reads its code. Python 3.11 often
 * runs that code too. */
static PyObject *run_as_forall(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyFunctionObject *function;
    if (!PyArg_ParseTuple(args, "O!", &PyFunction_Type, &function))
        return NULL;
#if PY_VERSION_HEX >= 0x030C0000
    PyFunction_SetVectorcall(function, call_forall);
#else
    function->vectorcall = call_forall;
#endif
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"run_as_forall", run_as_forall, METH_VARARGS, NULL},
    {"show_method", show_method, METH_VARARGS, NULL},
    {"set_driver", set_driver, METH_VARARGS, NULL},
    {"check_buffer", check_buffer, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "numba_ext.runtime.native._packer",
    .m_size = -1,
    .m_methods = functions,
};

static bool intern_names(void)
{
#define INTERN(field, text) (names.field = PyUnicode_InternFromString(text))
    return INTERN(shape.name, "shape") && INTERN(strides.name, "strides") &&
           INTERN(dtype.name, "dtype") && INTERN(gpu_data.name, "gpu_data") &&
           INTERN(stream.name, "stream") && INTERN(checked.name, "_numba_ext_checked") &&
           INTERN(field_names, "names") && INTERN(data, "data") && INTERN(ptr, "ptr") &&
           INTERN(device_id, "device_id") && INTERN(is_neg, "is_neg") &&
           INTERN(is_conj, "is_conj") && INTERN(cuda_stream, "__cuda_stream__") &&
           INTERN(table.name, "_table") && INTERN(configure, "configure") &&
           INTERN(configure_forall, "_configure_forall");
#undef INTERN
}

PyMODINIT_FUNC PyInit__packer(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (!intern_names() || init_readers(module) || init_dtypes(module) ||
                   init_streams(module) || PyModule_AddType(module, &ConfiguredType) ||
                   PyModule_AddType(module, &TableType) ||
                   PyModule_AddType(module, &ConfigurableType)))
        Py_CLEAR(module);
    return module;
}
